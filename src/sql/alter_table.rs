//! `ALTER TABLE`, `CREATE INDEX` and `DROP INDEX`.

use datafusion::sql::sqlparser::tokenizer::Token;

use super::reader::Reader;
use super::{IndexDefinition, IndexRole, Name, QualifiedName, Statement, Target};
use crate::bail;
use crate::error::Result;

#[derive(Clone)]
pub enum TableChange {
    AddIndex {
        index: IndexDefinition,
        if_not_exists: bool,
    },
    DropIndex {
        name: Name,
        if_exists: bool,
    },
    /// `None` takes it away.
    SetDefault {
        column: Name,
        default: Option<String>,
    },
    /// Adds a boundary between partitions.
    Split(String),
    /// Takes one away.
    Merge(String),
}

/// `ALTER TABLE ... SWITCH`. Partitions are counted from 1.
#[derive(Clone)]
pub struct Switch {
    pub from: (QualifiedName, Option<i64>),
    pub to: (QualifiedName, Option<i64>),
    pub truncate_target: bool,
}

impl Reader<'_> {
    pub fn table_alteration(&mut self) -> Result<Option<Statement>> {
        if self.take("ALTER TABLE") {
            return self.alter_table().map(Some);
        }
        if self.take("CREATE CLUSTERED COLUMNSTORE INDEX") {
            self.name()?;
            self.expect("ON")?;
            let message = format!("table \"{}\" is stored by columns already", self.qualified_name()?);
            return Ok(Some(Statement::Needless { tag: "CREATE INDEX", message }));
        }
        if self.take("DROP INDEX") {
            return self.drop_index().map(Some);
        }
        let unique = self.at("CREATE UNIQUE");
        let starts = ["CREATE UNIQUE", "CREATE INDEX", "CREATE CLUSTERED", "CREATE NONCLUSTERED"];
        if !starts.iter().any(|words| self.at(words)) {
            return Ok(None);
        }
        self.take_any(&["CREATE UNIQUE", "CREATE"]);
        self.take_any(&["CLUSTERED", "NONCLUSTERED"]);
        self.expect("INDEX")?;
        // No reader ever waits for an index to be built.
        self.take("CONCURRENTLY");
        let if_not_exists = self.take("IF NOT EXISTS");
        let own_name = if self.at("ON") { None } else { Some(self.name()?) };
        self.expect("ON")?;
        let name = self.qualified_name()?;
        let index = IndexDefinition::new(own_name, if unique { IndexRole::Unique } else { IndexRole::Plain });
        let changes = vec![TableChange::AddIndex { index: self.index_body(index, None)?, if_not_exists }];
        Ok(Some(Statement::AlterTable { tag: "CREATE INDEX", name, changes }))
    }

    fn alter_table(&mut self) -> Result<Statement> {
        self.take("ONLY");
        let name = self.qualified_name()?;
        if self.at("OWNER") {
            return self.new_owner("ALTER TABLE", Target::Relations(vec![name])).map(Statement::Access);
        }
        if self.take("SWITCH") {
            return self.switch(name);
        }
        self.take("WITH CHECK");
        // T-SQL says ADD once for a whole list.
        let mut adding = false;
        let changes = self.list(|reader| reader.table_change(&mut adding))?;
        Ok(Statement::AlterTable { tag: "ALTER TABLE", name, changes })
    }

    fn switch(&mut self, source: QualifiedName) -> Result<Statement> {
        let partition = |reader: &mut Self| reader.take("PARTITION").then(|| reader.whole_number()).transpose();
        let from = (source, partition(self)?);
        self.expect("TO")?;
        let (to, mut truncate_target) = ((self.qualified_name()?, partition(self)?), false);
        if *self.peek_nth(1) == Token::LParen && self.take("WITH") {
            for (name, value) in self.options(Self::option)? {
                if name != "truncate_target" {
                    bail!(FEATURE_NOT_SUPPORTED, "the option \"{name}\" of SWITCH is not supported");
                }
                truncate_target = crate::types::parse_bool(&value.unwrap_or_default())?;
            }
        }
        Ok(Statement::Switch(Box::new(Switch { from, to, truncate_target })))
    }

    fn table_change(&mut self, adding: &mut bool) -> Result<TableChange> {
        if let Some(verb) = self.take_any(&["SPLIT RANGE", "MERGE RANGE"]) {
            self.expect_token(&Token::LParen)?;
            let boundary = self.value()?;
            self.expect_token(&Token::RParen)?;
            return Ok(if verb == "SPLIT RANGE" { TableChange::Split(boundary) } else { TableChange::Merge(boundary) });
        }
        if self.take_any(&["ALTER COLUMN", "ALTER"]).is_some() {
            let column = self.name()?;
            return match self.take_any(&["SET DEFAULT", "DROP DEFAULT"]) {
                Some(words) => Ok(TableChange::SetDefault {
                    column,
                    default: (words == "SET DEFAULT").then(|| self.default_value()).transpose()?,
                }),
                None => bail!(FEATURE_NOT_SUPPORTED, "ALTER COLUMN is supported only for defaults"),
            };
        }
        if self.take_any(&["DROP INDEX", "DROP CONSTRAINT"]).is_some() {
            return Ok(TableChange::DropIndex { if_exists: self.take("IF EXISTS"), name: self.name()? });
        }
        *adding |= self.take("ADD");
        let start = self.mark();
        if self.take("CONSTRAINT") {
            self.name()?;
        }
        if *adding && self.take("DEFAULT") {
            let default = Some(self.default_value()?);
            self.expect("FOR")?;
            return Ok(TableChange::SetDefault { column: self.name()?, default });
        }
        self.rewind(start);
        match if *adding { self.index_clause(None)? } else { None } {
            Some(index) => Ok(TableChange::AddIndex { index, if_not_exists: false }),
            None if *adding => bail!(FEATURE_NOT_SUPPORTED, "ALTER TABLE ... ADD COLUMN is not supported"),
            None => {
                bail!(FEATURE_NOT_SUPPORTED, "ALTER TABLE ... {} is not supported", self.name()?.text.to_uppercase())
            }
        }
    }

    fn drop_index(&mut self) -> Result<Statement> {
        self.take("CONCURRENTLY");
        let (if_exists, first) = (self.take("IF EXISTS"), self.qualified_name()?);
        if self.take("ON") {
            let changes = vec![TableChange::DropIndex { name: first.name, if_exists }];
            return Ok(Statement::AlterTable { tag: "DROP INDEX", name: self.qualified_name()?, changes });
        }
        let mut names: Vec<QualifiedName> = vec![first];
        if self.take_token(&Token::Comma) {
            names.extend(self.list(Self::qualified_name)?);
        }
        // Nothing can depend on an index.
        self.take_any(&["CASCADE", "RESTRICT"]);
        Ok(Statement::DropIndex { names, if_exists })
    }
}
