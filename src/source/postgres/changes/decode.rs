//! The messages of `pgoutput`, version 1, as the keys that each transaction has touched.

use std::collections::HashMap;

use crate::catalog::{LogPosition, Subscription};
use crate::error::Result;
use crate::source::changes::{Changes, Inbox, Scope};
use crate::source::datum::Datum;
use crate::types::{Reader, SqlType};

pub struct Decoder<'a> {
    tables: &'a [Subscription],
    /// The OID of each table or partition, with the table that it belongs to.
    members: Vec<(u32, usize)>,
    /// By OID, the tables that a relation's rows concern.
    relations: HashMap<u32, Vec<Target>>,
    transaction: u32,
    changes: Changes,
}

struct Target {
    table: usize,
    /// Where a row has the key's columns. `None` unless the replica identity has them all.
    key: Option<Vec<usize>>,
}

impl<'a> Decoder<'a> {
    pub fn new(tables: &'a [Subscription], members: Vec<(u32, usize)>) -> Self {
        Self { tables, members, relations: HashMap::new(), transaction: 0, changes: Changes::new() }
    }

    pub fn take(&mut self, mut message: Reader, inbox: &Inbox) -> Result<()> {
        match message.array()? {
            [b'B'] => {
                message.array::<16>()?;
                self.transaction = message.int()?.cast_unsigned();
            }
            [b'C'] => {
                message.array::<9>()?;
                let end = LogPosition { number: u64::from_be_bytes(message.array()?), file_time: 0 };
                inbox.push(std::mem::take(&mut self.changes), end, self.transaction, true);
            }
            [b'R'] => self.relation(message)?,
            [b'I' | b'U' | b'D'] => self.row(message)?,
            [b'T'] => {
                message.array::<5>()?;
                while !message.0.is_empty() {
                    for target in self.relations.get(&message.int()?.cast_unsigned()).into_iter().flatten() {
                        self.changes.entry(target.table).or_default().widen(Scope::All);
                    }
                }
            }
            // A type, an origin or a message.
            [b'Y' | b'O' | b'M'] => {}
            _ => (0..self.tables.len()).for_each(|table| self.changes.entry(table).or_default().widen(Scope::Compare)),
        }
        Ok(())
    }

    fn relation(&mut self, mut message: Reader) -> Result<()> {
        let oid = message.int()?.cast_unsigned();
        let _path = [text(&mut message), text(&mut message)];
        message.array::<1>()?;
        let mut identity = Vec::new();
        for position in 0..u16::from_be_bytes(message.array()?) {
            let ([flags], name) = (message.array()?, text(&mut message));
            message.array::<8>()?;
            if flags & 1 == 1 {
                identity.push((name, usize::from(position)));
            }
        }
        let position = |name: &str| Some(identity.iter().find(|(own, _)| *own == name.as_bytes())?.1);
        let target =
            |table: usize| Target { table, key: self.tables[table].key.iter().map(|it| position(&it.name)).collect() };
        let targets = self.members.iter().filter(|(own, _)| *own == oid).map(|(_, table)| target(*table)).collect();
        self.relations.insert(oid, targets);
        Ok(())
    }

    /// An update has the old row before the new one if its identity changed, or has a value that is stored out of line.
    fn row(&mut self, mut message: Reader) -> Result<()> {
        let Some(targets) = self.relations.get(&message.int()?.cast_unsigned()).filter(|it| !it.is_empty()) else {
            return Ok(());
        };
        let mut fields: Vec<Option<Option<&[u8]>>> = Vec::new();
        while !message.0.is_empty() {
            message.array::<1>()?;
            let count = u16::from_be_bytes(message.array()?).into();
            fields.resize(count, None);
            for field in &mut fields {
                match message.array()? {
                    [b'n'] => *field = Some(None),
                    // It is unchanged, so the old row's value stays.
                    [b'u'] => {}
                    _ => *field = Some(message.value()?),
                }
            }
            for Target { table, key } in targets {
                let (dirty, columns) = (self.changes.entry(*table).or_default(), &self.tables[*table].key);
                let Some(key) = key else {
                    dirty.widen(Scope::Compare);
                    continue;
                };
                let mut bytes = Vec::new();
                for (column, at) in columns.iter().zip(key).filter(|(column, _)| column.ty == SqlType::Bytea) {
                    let digits = fields.get(*at).copied().flatten().flatten().and_then(|text| text.get(2..));
                    bytes.push((&column.name, digits.and_then(|digits| hex::decode(digits).ok())));
                }
                let value = |(column, at): (&crate::types::Column, &usize)| match (*fields.get(*at)?)? {
                    None => Some(Datum::Null),
                    Some(_) if let Some((_, raw)) = bytes.iter().find(|(name, _)| **name == column.name) => {
                        raw.as_deref().map(Datum::Bytes)
                    }
                    Some(text) => std::str::from_utf8(text).ok().map(|text| Datum::Text(text.into())),
                };
                dirty.note(columns, columns.iter().zip(key).map(value));
            }
        }
        Ok(())
    }
}

fn text<'a>(message: &mut Reader<'a>) -> &'a [u8] {
    let length = memchr::memchr(0, message.0).unwrap_or(message.0.len());
    let text = &message.0[..length];
    message.0 = message.0.get(length + 1..).unwrap_or_default();
    text
}
