//! `COMMENT ON`.

use super::reader::Reader;
use super::{Ddl, Kind, Name, QualifiedName};
use crate::bail;
use crate::error::Result;

/// What a comment is about.
#[derive(Clone)]
pub enum Commented {
    Schema(Name),
    Relation(Kind, QualifiedName),
    Column(QualifiedName, Name),
    Constraint(QualifiedName, Name),
    Index(QualifiedName),
}

impl Reader<'_> {
    /// All that follows `COMMENT ON`.
    pub fn comment(&mut self) -> Result<Ddl> {
        let on = match self.take_any(&["SCHEMA", "COLUMN", "CONSTRAINT", "INDEX"]) {
            Some("SCHEMA") => Commented::Schema(self.name()?),
            Some("COLUMN") => match self.dotted_names()?.split_last() {
                Some((column, table @ [_, ..])) => {
                    Commented::Column(QualifiedName::from_parts(table.into())?, column.clone())
                }
                _ => bail!(SYNTAX_ERROR, "column name must be qualified"),
            },
            Some("CONSTRAINT") => {
                let name = self.name()?;
                self.expect("ON")?;
                Commented::Constraint(self.qualified_name()?, name)
            }
            Some(_) => Commented::Index(self.qualified_name()?),
            None => match Kind::ALL.into_iter().find(|kind| self.take(kind.noun())) {
                Some(kind) => Commented::Relation(kind, self.qualified_name()?),
                None => {
                    bail!(FEATURE_NOT_SUPPORTED, "COMMENT ON {} is not supported", self.name()?.text.to_uppercase())
                }
            },
        };
        self.expect("IS")?;
        let text = if self.take("NULL") { String::new() } else { self.string()? };
        Ok(Ddl::Comment { on, text })
    }
}
