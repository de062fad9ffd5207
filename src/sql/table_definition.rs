//! `CREATE TABLE name (columns) [WITH (options)] [AS query]`, in which the system catalogs are written.

use super::reader::Reader;
use super::{Options, QualifiedName, Query};
use crate::error::Result;
use crate::types::Column;

pub struct TableDefinition {
    pub name: QualifiedName,
    pub columns: Vec<Column>,
    /// Positions in `columns`.
    pub not_null: Vec<usize>,
    pub options: Options,
    pub query: Option<Query>,
}

pub fn parse_tables(script: &str) -> Result<Vec<TableDefinition>> {
    Reader::read(script, |reader| {
        let mut tables = Vec::new();
        while reader.next_statement() {
            tables.push(reader.table_definition()?);
        }
        Ok(tables)
    })
}

impl Reader<'_> {
    fn table_definition(&mut self) -> Result<TableDefinition> {
        self.expect("CREATE TABLE")?;
        let name = self.qualified_name()?;
        let declared = self.list_in_parentheses(|reader| {
            let (name, ty) = (reader.name()?.spelling(), reader.data_type()?);
            Ok((Column::new(name, ty), reader.take("NOT NULL")))
        })?;
        let not_null = (0..declared.len()).filter(|position| declared[*position].1).collect();
        let columns = declared.into_iter().map(|(column, _)| column).collect();
        let options = if self.take("WITH") { self.options(Self::option)? } else { Vec::new() };
        let query = self.take("AS").then(|| self.query()).transpose()?;
        Ok(TableDefinition { name, columns, not_null, options, query })
    }
}
