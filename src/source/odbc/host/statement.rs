//! A host's one statement: its parameters, its results, and cancelling it.

use std::ptr::{null, null_mut};

use datafusion::arrow::array::RecordBatch;
use parking_lot::Mutex;

use super::api::{Api, Handle, NO_DATA, Room, STATEMENT, TERMINATED};
use super::database::Database;
use super::row::Row;
use crate::error::Result;
use crate::source::RemoteStatement;
use crate::source::odbc::messages::{Listing, Reply, Task, Wanted};
use crate::source::odbc::types::{c_type, code};
use crate::source::odbc::{Call, Field, read_cells};
use crate::source::sink::{Sink, abandoned};

const INPUT: i16 = 1;
pub const NULL_DATA: isize = -1;
/// The numbers of a column's attributes.
const UNSIGNED: u16 = 8;
const TYPE_NAME: u16 = 14;
const BASE_COLUMN: u16 = 22;
/// `SQLStatistics` lists all indexes, and gathers nothing.
const ALL_INDEXES: u16 = 1;
const QUICK: u16 = 0;

/// A length or a count, with the sign that it has lost if the driver writes only 32 bits of it, as IBM's does.
pub fn widened(told: isize) -> isize {
    // Only NULL and "unknown" are negative.
    if [u32::MAX, u32::MAX - 3].iter().any(|low| *low as isize == told) { told as i32 as isize } else { told }
}

enum Running {
    Nothing,
    /// The address of a statement's handle, which is not freed while this is locked.
    Statement(&'static Api, usize),
    Cancelled,
}

static RUNNING: Mutex<Running> = Mutex::new(Running::Nothing);

/// Cancels the statement, if there is one, and keeps any other from starting.
pub fn cancel() {
    let mut running = RUNNING.lock();
    if let Running::Statement(api, handle) = std::mem::replace(&mut *running, Running::Cancelled) {
        // SAFETY: the handle is alive, and ODBC lets any thread cancel.
        unsafe { (api.cancel)(handle as Handle) };
    }
}

pub struct Statement<'a> {
    pub database: &'a Database,
    pub handle: Handle,
    /// The parameters' values and lengths, which the driver reads until the handle is freed.
    bound: Vec<(Vec<u8>, isize)>,
}

impl<'a> Statement<'a> {
    pub fn new(database: &'a Database) -> Result<Self> {
        let (mut running, mut handle) = (RUNNING.lock(), null_mut());
        if matches!(*running, Running::Cancelled) {
            return Err(abandoned());
        }
        // SAFETY: the connection's handle is alive.
        database.check(unsafe { (database.api.allocate)(STATEMENT, database.handle, &mut handle) })?;
        *running = Running::Statement(database.api, handle as usize);
        Ok(Self { database, handle, bound: Vec::new() })
    }

    /// Takes a call's outcome, and returns false if that says that there is no more.
    pub fn check(&self, outcome: i16) -> Result<bool> {
        if outcome < 0 {
            return Err((self.database.product.failure)(self.database.api.diagnose(STATEMENT, self.handle)));
        }
        Ok(outcome != NO_DATA)
    }

    fn bind(&mut self, call: &Call) -> Result<()> {
        let api = self.database.api;
        for parameter in &call.parameters {
            let bytes = parameter.bytes();
            let (mut value, end) = match (&bytes, parameter.c_type) {
                (Some(text), c_type::WCHAR) => (api.encode(&String::from_utf8_lossy(text)), api.unit()),
                (bytes, _) => ([bytes.as_deref().unwrap_or_default(), &[0]].concat(), 1),
            };
            let length = bytes.map_or(NULL_DATA, |_| (value.len() - end) as isize);
            // Some drivers read a whole number even for a NULL.
            value.resize(value.len().max(16), 0);
            self.bound.push((value, length));
        }
        for (number, (parameter, (value, length))) in (1..).zip(call.parameters.iter().zip(&self.bound)) {
            let c_type =
                if parameter.c_type == c_type::WCHAR && !api.is_wide { c_type::CHAR } else { parameter.c_type };
            let (code, size, digits) = (parameter.code, parameter.size, parameter.digits);
            // SAFETY: the value and its length stay where they are until the handle is freed.
            self.check(unsafe {
                (api.bind)(
                    self.handle,
                    number,
                    INPUT,
                    c_type,
                    code,
                    size,
                    digits,
                    value.as_ptr(),
                    value.len() as isize,
                    length,
                )
            })?;
        }
        Ok(())
    }

    pub fn describe(mut self, call: &Call) -> Result<Vec<Field>> {
        let api = self.database.api;
        self.bind(call)?;
        // SAFETY: the handle is alive, and the text ends in a zero.
        self.check(unsafe { (api.prepare)(self.handle, api.encode(&call.text).as_ptr(), TERMINATED.into()) })?;
        self.fields()
    }

    fn fields(&self) -> Result<Vec<Field>> {
        let (api, mut count) = (self.database.api, 0);
        // SAFETY: the handle is alive.
        self.check(unsafe { (api.column_count)(self.handle, &mut count) })?;
        let field = |number: u16| {
            let (mut name, mut type_name, mut origin) = (Room::new(), Room::new(), Room::new());
            let (mut kind, mut size, mut scale, mut is_unsigned) = (0, 0, 0, 0);
            // SAFETY: the handle is alive, and each buffer has the room that is stated.
            unsafe {
                self.check((api.describe)(
                    self.handle,
                    number,
                    name.pointer(),
                    Room::SIZE,
                    &mut 0,
                    &mut kind,
                    &mut size,
                    &mut scale,
                    &mut 0,
                ))?;
                (api.column_attribute)(self.handle, number, TYPE_NAME, type_name.pointer(), Room::SIZE, &mut 0, &mut 0);
                (api.column_attribute)(self.handle, number, BASE_COLUMN, origin.pointer(), Room::SIZE, &mut 0, &mut 0);
                (api.column_attribute)(self.handle, number, UNSIGNED, null_mut(), 0, &mut 0, &mut is_unsigned);
            }
            let mut type_name = api.text_in(&type_name).to_lowercase();
            if is_unsigned == 1 && code::INTEGERS.contains(&kind) && !type_name.contains("unsigned") {
                type_name += " unsigned";
            }
            let size = u32::try_from(size).ok().filter(|size| *size > 0);
            Ok(Field {
                name: api.text_in(&name),
                type_name,
                code: kind,
                size,
                scale: Some(scale),
                is_computed: api.text_in(&origin).is_empty(),
            })
        };
        (1..=count.unsigned_abs()).map(field).collect()
    }

    /// Runs a task to its end. An error can follow the rows, so every result is gone through.
    pub fn run(
        mut self,
        task: &Task,
        wanted: Wanted,
        mut send: impl FnMut(RecordBatch) -> Result<()>,
    ) -> Result<Reply> {
        let (api, mut columns) = (self.database.api, wanted.columns.clone());
        let is_packed = matches!(task, Task::Statement(call) if call.is_packed);
        self.start(task)?;
        let (mut rows, mut had_result) = (0, false);
        loop {
            let fields = self.fields()?;
            let is_wanted = |first: &Field| wanted.first_column.as_ref().is_none_or(|name| *name == first.name);
            if fields.is_empty() {
                let mut count = 0;
                // SAFETY: the handle is alive.
                unsafe { (api.row_count)(self.handle, &mut count) };
                rows = u64::try_from(widened(count)).unwrap_or(rows);
            } else if let Some(columns) = columns.take_if(|_| is_wanted(&fields[0])) {
                let (bulk, passthrough) = (wanted.bulk, wanted.passthrough);
                let shape = RemoteStatement {
                    columns: columns.into(),
                    bulk,
                    passthrough,
                    ..RemoteStatement::new(String::new(), Vec::new())
                };
                let (mut sink, _) = Sink::new(&shape, wanted.max_row_bytes);
                let mut row = Row::new(&self, &fields, wanted.max_row_bytes);
                if !is_packed {
                    sink.expect_columns(fields.len())?;
                }
                while row.next()? {
                    let is_full = match (self.database.product.unpack, is_packed) {
                        (Some(unpack), true) => unpack(&mut row, &mut sink)?,
                        _ => read_cells(&mut row, &mut sink, self.database.product.push)?,
                    };
                    if is_full {
                        sink.take()?.map_or(Ok(()), &mut send)?;
                    }
                }
                sink.take()?.map_or(Ok(()), &mut send)?;
            } else {
                had_result = true;
                let mut row = Row::new(&self, &fields, 0);
                while row.next()? {}
            }
            if !self.has_more()? {
                return Ok(Reply::Done { rows, had_result });
            }
        }
    }

    fn has_more(&self) -> Result<bool> {
        // SAFETY: the handle is alive.
        let outcome = unsafe { (self.database.api.more_results)(self.handle) };
        // A driver that has no such function has no further results.
        if outcome < 0 {
            let diagnostic = self.database.api.diagnose(STATEMENT, self.handle);
            return if diagnostic.state == "IM001" {
                Ok(false)
            } else {
                Err((self.database.product.failure)(diagnostic))
            };
        }
        Ok(outcome != NO_DATA)
    }

    fn start(&mut self, task: &Task) -> Result<bool> {
        let (api, handle) = (self.database.api, self.handle);
        let (listing, names) = match task {
            Task::Catalog(listing, names) => (listing, names.each_ref().map(|name| Some(api.encode(name.as_ref()?)))),
            Task::Statement(call) => {
                self.bind(call)?;
                // SAFETY: the handle is alive, and the text ends in a zero.
                return self
                    .check(unsafe { (api.execute)(handle, api.encode(&call.text).as_ptr(), TERMINATED.into()) });
            }
        };
        let argument = |name: &Option<Vec<u8>>| name.as_ref().map_or((null(), 0), |name| (name.as_ptr(), TERMINATED));
        let [(a, a_end), (b, b_end), (c, c_end)] = names.each_ref().map(argument);
        // SAFETY: the handle is alive, and each name is null or ends in a zero.
        self.check(unsafe {
            match listing {
                Listing::Tables => (api.tables)(handle, a, a_end, b, b_end, c, c_end, null(), 0),
                Listing::Columns => (api.columns)(handle, a, a_end, b, b_end, c, c_end, null(), 0),
                Listing::PrimaryKey => (api.primary_keys)(handle, a, a_end, b, b_end, c, c_end),
                Listing::ForeignKeys => {
                    (api.foreign_keys)(handle, null(), 0, null(), 0, null(), 0, a, a_end, b, b_end, c, c_end)
                }
                Listing::Indexes => (api.statistics)(handle, a, a_end, b, b_end, c, c_end, ALL_INDEXES, QUICK),
            }
        })
    }
}

impl Drop for Statement<'_> {
    fn drop(&mut self) {
        let mut running = RUNNING.lock();
        if matches!(*running, Running::Statement(..)) {
            *running = Running::Nothing;
        }
        drop(running);
        // SAFETY: the handle is alive, and no other thread can reach it any more.
        unsafe { (self.database.api.free)(STATEMENT, self.handle) };
    }
}
