//! Cutting a row event into its values. An image has only the columns that its bitmap lists, which one session can narrow.

use std::borrow::Cow;

use super::events::inflate;

pub const TIMESTAMP: u8 = 17;
pub const DATETIME: u8 = 18;
pub const DECIMAL: u8 = 246;
const JSON: u8 = 245;
const PARTIAL_UPDATE: u8 = 39;

/// Bytes that are read from the front. Numbers are little-endian.
pub struct Cursor<'a>(pub &'a [u8]);

impl<'a> Cursor<'a> {
    pub fn take(&mut self, count: usize) -> Option<&'a [u8]> {
        self.0.split_off(..count)
    }

    pub fn number(&mut self, bytes: usize) -> Option<u64> {
        Some(self.take(bytes)?.iter().rfold(0, |number, byte| number << 8 | u64::from(*byte)))
    }

    /// A number whose first byte tells its length.
    fn packed(&mut self) -> Option<usize> {
        let number = match self.number(1)? {
            252 => self.number(2)?,
            253 => self.number(3)?,
            254 => self.number(8)?,
            small => small,
        };
        number.try_into().ok()
    }
}

/// How the columns of a table are stored.
pub struct TableMap {
    pub path: [String; 2],
    columns: Vec<Stored>,
}

#[derive(Clone, Copy, PartialEq)]
pub struct Stored {
    pub ty: u8,
    pub metadata: [u8; 2],
}

#[derive(Clone, Copy, PartialEq)]
pub enum Field<'a> {
    Absent,
    Null,
    /// Without its length.
    Value(Stored, &'a [u8]),
}

impl TableMap {
    pub fn read(path: [String; 2], mut body: Cursor) -> Option<Self> {
        let count = body.packed()?;
        let types = body.take(count)?;
        body.packed()?;
        let column = |ty: &u8| {
            let length = match *ty {
                4 | 5 | 17..=19 | 140 | 242 | JSON | 249..=252 | 255 => 1,
                15 | 16 | 141 | 246..=248 | 253 | 254 => 2,
                _ => 0,
            };
            Some(Stored { ty: *ty, metadata: (body.number(length)? as u16).to_le_bytes() })
        };
        Some(Self { path, columns: types.iter().map(column).collect::<Option<_>>()? })
    }
}

impl Stored {
    fn take<'a>(self, row: &mut Cursor<'a>) -> Option<&'a [u8]> {
        let [first, second] = self.metadata.map(usize::from);
        let mut prefixed = |longest: usize| row.number(if longest > 255 { 2 } else { 1 }).map(|length| length as usize);
        let length = match self.ty {
            1 | 13 => 1,
            2 => 2,
            9..=11 | 14 => 3,
            3 | 4 | 7 => 4,
            5 | 8 | 12 => 8,
            16 => second + usize::from(first > 0),
            TIMESTAMP => 4 + first.div_ceil(2),
            DATETIME => 5 + first.div_ceil(2),
            19 => 3 + first.div_ceil(2),
            DECIMAL => decimal_bytes(first.checked_sub(second)?) + decimal_bytes(second),
            15 | 141 | 253 => prefixed(first | second << 8)?,
            // An ENUM or a SET.
            247 | 248 | 254 if matches!(first, 247 | 248) => second,
            // Two bits of a CHAR's length are kept in its first byte.
            254 => prefixed((!first & 0x30) << 4 | second)?,
            140 | 242 | JSON | 249..=252 | 255 => row.number(first.min(4))? as usize,
            _ => return None,
        };
        row.take(length)
    }
}

/// Nine digits take four bytes.
pub fn decimal_bytes(digits: usize) -> usize {
    digits / 9 * 4 + (digits % 9).div_ceil(2)
}

#[derive(Clone, Copy, PartialEq)]
pub enum Verb {
    Insert,
    Update,
    Delete,
}

impl Verb {
    /// Those from 166 on are MariaDB's compressed ones.
    pub fn of(event: u8) -> Option<Self> {
        match event {
            23 | 30 | 166 | 169 => Some(Self::Insert),
            24 | 31 | PARTIAL_UPDATE | 167 | 170 => Some(Self::Update),
            25 | 32 | 168 | 171 => Some(Self::Delete),
            _ => None,
        }
    }
}

pub struct RowsEvent<'a> {
    verb: Verb,
    has_partial_json: bool,
    /// The columns of each row's first image, and of an update's second.
    present: [&'a [u8]; 2],
    rows: Cow<'a, [u8]>,
}

impl<'a> RowsEvent<'a> {
    /// `body` follows the table's number.
    pub fn read(verb: Verb, kind: u8, mut body: Cursor<'a>) -> Option<Self> {
        body.take(2)?;
        if matches!(kind, 30..=39 | 169..) {
            let extra = body.number(2)? as usize;
            body.take(extra.checked_sub(2)?)?;
        }
        let bitmap_bytes = body.packed()?.div_ceil(8);
        let present = [body.take(bitmap_bytes)?, body.take(if verb == Verb::Update { bitmap_bytes } else { 0 })?];
        let rows = if kind >= 166 { inflate(body)?.into() } else { body.0.into() };
        Some(Self { verb, has_partial_json: kind == PARTIAL_UPDATE, present, rows })
    }

    /// Calls `visit` with each row as it was and as it is, either of which is empty if there was or is none.
    pub fn each_row(&self, map: &TableMap, mut visit: impl FnMut(&[Field], &[Field])) -> Option<()> {
        let (mut rows, mut first, mut second) = (Cursor(&self.rows), Vec::new(), Vec::new());
        while !rows.0.is_empty() {
            let left = rows.0.len();
            read_image(map, self.present[0], &mut rows, &mut first)?;
            if self.has_partial_json && rows.packed()? & 1 == 1 {
                rows.take(map.columns.iter().filter(|column| column.ty == JSON).count().div_ceil(8))?;
            }
            match self.verb {
                Verb::Insert => visit(&[], &first),
                Verb::Delete => visit(&first, &[]),
                Verb::Update => {
                    read_image(map, self.present[1], &mut rows, &mut second)?;
                    visit(&first, &second);
                }
            }
            if rows.0.len() == left {
                return None;
            }
        }
        // An insert of defaults alone can have an image of no bytes.
        (!self.rows.is_empty()).then_some(())
    }
}

fn read_image<'a>(map: &TableMap, present: &[u8], rows: &mut Cursor<'a>, fields: &mut Vec<Field<'a>>) -> Option<()> {
    let is_set = |bitmap: &[u8], at: usize| bitmap.get(at / 8).is_some_and(|byte| byte >> (at % 8) & 1 == 1);
    let nulls = rows.take((0..map.columns.len()).filter(|at| is_set(present, *at)).count().div_ceil(8))?;
    let mut listed = 0..;
    fields.clear();
    for (at, column) in map.columns.iter().enumerate() {
        fields.push(if !is_set(present, at) {
            Field::Absent
        } else if is_set(nulls, listed.next()?) {
            Field::Null
        } else {
            Field::Value(*column, column.take(rows)?)
        });
    }
    Some(())
}
