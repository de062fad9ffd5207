//! Writes a statement's messages, and keeps the statements that are sent again and again prepared.

use std::sync::{Arc, LazyLock};

use foldhash::HashMap;
use postgres_protocol::IsNull;
use postgres_protocol::message::frontend::{self, BindError};

use super::values::{Reading, parameter_type, write_parameter};
use super::wire::{Wire, unsendable};
use crate::error;
use crate::error::Result;
use crate::source::RemoteStatement;
use crate::source::model::ResultColumns;
use crate::types::{Column, SqlType, Value};

const MAX_PREPARED: usize = 128;

pub static NO_COLUMNS: LazyLock<ResultColumns> = LazyLock::new(ResultColumns::default);

/// A session's named statements. PostgreSQL refuses to run one whose result types have changed since it was prepared,
/// so they need to be checked only then.
pub struct Prepared {
    /// False behind a pooler, where a name would stay in a session that goes to other clients.
    pub is_allowed: bool,
    by_text: HashMap<String, Statement>,
    last_number: u64,
}

struct Statement {
    name: String,
    parameters: Vec<u32>,
    columns: ResultColumns,
    readings: Arc<[Reading]>,
}

/// A statement whose messages have been written.
pub struct Written {
    /// The name that it is being prepared under, if any.
    name: Option<String>,
    /// `None` if the server will describe its columns.
    pub readings: Option<Arc<[Reading]>>,
}

impl Prepared {
    pub fn new(is_allowed: bool) -> Self {
        Self { is_allowed, by_text: HashMap::default(), last_number: 0 }
    }

    /// Writes a statement without parameters or rows. One that is `constant` is kept prepared.
    pub fn write_command(&mut self, wire: &mut Wire, text: &str, constant: bool) -> Result<Written> {
        self.write_parts(wire, text, &[], &NO_COLUMNS, constant)
    }

    pub fn write(&mut self, wire: &mut Wire, statement: &RemoteStatement) -> Result<Written> {
        if let Some(copy) = super::copy::text_for(statement) {
            // `COPY` does not tell its columns' types.
            wire.parse("", &statement.text, &[])?;
            frontend::describe(b'S', "", &mut wire.outbound).map_err(unsendable)?;
            return Ok(Written { readings: None, ..self.write_command(wire, &copy, false)? });
        }
        self.write_parts(wire, &statement.text, &statement.parameters, &statement.columns, statement.repeated)
    }

    fn write_parts(
        &mut self,
        wire: &mut Wire,
        text: &str,
        values: &[Value],
        columns: &ResultColumns,
        repeated: bool,
    ) -> Result<Written> {
        let types = || values.iter().map(|value| parameter_type(&value.ty));
        let known = repeated.then(|| self.by_text.get(text)).flatten();
        if let Some(known) = known.filter(|it| it.parameters.iter().copied().eq(types()) && it.columns == *columns) {
            bind_and_execute(wire, &known.name, values, columns)?;
            return Ok(Written { name: None, readings: Some(known.readings.clone()) });
        }
        self.last_number += 1;
        let name = (repeated && self.is_allowed).then(|| format!("linkwire_{}", self.last_number));
        let sent_name = name.as_deref().unwrap_or_default();
        wire.parse(sent_name, text, &types().collect::<Vec<_>>())?;
        if !columns.is_empty() {
            frontend::describe(b'S', sent_name, &mut wire.outbound).map_err(unsendable)?;
        }
        bind_and_execute(wire, sent_name, values, columns)?;
        Ok(Written { name, readings: columns.is_empty().then(Arc::default) })
    }

    /// Notes a statement that the server has prepared.
    pub fn keep(&mut self, written: Written, text: &str, values: &[Value], columns: &ResultColumns) {
        if let Written { name: Some(name), readings: Some(readings) } = written {
            let parameters = values.iter().map(|value| parameter_type(&value.ty)).collect();
            self.by_text.insert(text.into(), Statement { name, parameters, columns: columns.clone(), readings });
        }
    }

    /// Closes all statements once there are too many. It must be the first thing that a request does.
    pub fn make_room(&mut self, wire: &mut Wire) -> Result<()> {
        if self.by_text.len() >= MAX_PREPARED {
            for (_, statement) in self.by_text.drain() {
                frontend::close(b'S', &statement.name, &mut wire.outbound).map_err(unsendable)?;
            }
        }
        Ok(())
    }
}

fn bind_and_execute(wire: &mut Wire, name: &str, values: &[Value], columns: &[Column]) -> Result<()> {
    let formats = values.iter().map(|value| i16::from(parameter_type(&value.ty) != parameter_type(&SqlType::Unknown)));
    let results = || columns.iter().map(|column| i16::from(Reading::is_binary(&column.ty)));
    // A single format stands for all columns, of which there may be more than are wanted.
    let count = if results().min() == results().max() { 1 } else { columns.len() };
    let write = |value: &Value, out: &mut _| match value.is_null() {
        true => Ok(IsNull::Yes),
        false => Ok(write_parameter(value, out).map(|()| IsNull::No)?),
    };
    let bound = frontend::bind("", name, formats, values, write, results().take(count), &mut wire.outbound);
    bound.map_err(|why| match why {
        BindError::Conversion(why) => error!(INVALID_PARAMETER_VALUE, "a parameter cannot be sent: {why}"),
        BindError::Serialization(why) => unsendable(why),
    })?;
    frontend::execute("", 0, &mut wire.outbound).map_err(unsendable)
}
