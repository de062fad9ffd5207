//! A session's cache of prepared statements, for those that are sent repeatedly.
//!
//! PostgreSQL refuses to run a statement whose result types have changed since it was prepared. The types are checked
//! here when it is prepared, so a changed table can never be misread.

use std::collections::HashMap;

use tokio_postgres::types::Type;
use tokio_postgres::{Client, Statement};

use super::failure;
use crate::bail;
use crate::error::Result;
use crate::source::RemoteStatement;
use crate::types::{Column, SqlType};

const MAX_KEPT: usize = 128;

#[derive(Default)]
pub struct Kept(HashMap<String, Statement>);

impl Kept {
    pub async fn get(&mut self, client: &Client, statement: &RemoteStatement, types: &[Type]) -> Result<Statement> {
        let fits = |prepared: &Statement| {
            let same = |(delivered, wanted): (&tokio_postgres::Column, &Column)| {
                SqlType::from_postgres(delivered.type_().oid(), delivered.type_modifier()).as_ref() == Some(&wanted.ty)
            };
            prepared.params() == types && prepared.columns().iter().zip(&statement.columns).all(same)
        };
        if let Some(prepared) = self.0.get(&statement.text).filter(|prepared| fits(prepared)) {
            return Ok(prepared.clone());
        }
        let prepared = client.prepare_typed(&statement.text, types).await.map_err(failure)?;
        if !fits(&prepared) {
            bail!(DATATYPE_MISMATCH, "a column no longer has the type that it was described with");
        }
        if self.0.len() >= MAX_KEPT {
            self.0.clear();
        }
        self.0.insert(statement.text.clone(), prepared.clone());
        Ok(prepared)
    }
}
