//! `ALTER TABLE`, `CREATE INDEX` and `DROP INDEX`.

use datafusion::sql::sqlparser::tokenizer::Token;

use super::ColumnRule;
use super::reader::Reader;
use super::{
    Check, Ddl, Expressions, Formula, IndexDefinition, IndexRole, Name, NewForeignKey, NewTable, QualifiedName,
    SessionCommand, Statement, Target, Write,
};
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
    /// With `validates`, the rows that are there already are held to it.
    AddCheck {
        check: Check,
        validates: bool,
    },
    AddForeignKey {
        new: Box<NewForeignKey>,
        validates: bool,
    },
    /// Turns one `CHECK` or foreign key on or off, or without a name, all.
    Enforce {
        name: Option<Name>,
        is_enforced: bool,
        validates: bool,
    },
    Partition {
        scheme: Name,
        column: Name,
    },
    /// `None` takes it away.
    SetDefault {
        column: Name,
        default: Option<Formula>,
        name: Option<String>,
    },
    SetNotNull {
        column: Name,
        not_null: bool,
    },
    SetType {
        /// A table of that one column.
        column: Box<NewTable>,
        /// What makes a new value of the old row.
        using: Formula,
        /// Whether the column's `NOT NULL` is stated anew too, as it is in T-SQL.
        restates_nulls: bool,
    },
    /// A table of that one column.
    AddColumn {
        column: Box<NewTable>,
        if_not_exists: bool,
        /// Whether the rows that are there get its default. In T-SQL they get NULL where they can.
        fills: bool,
    },
    DropColumn {
        name: Name,
        if_exists: bool,
        /// Whether the views and cached tables that read it go too. Its own indexes and constraints always do.
        cascade: bool,
    },
    /// Adds a boundary between partitions.
    Split(String),
    /// Takes one away.
    Merge(String),
}

/// `ALTER TABLE ... SWITCH`. Partitions are counted from 1.
#[derive(Clone)]
pub struct Switch {
    pub from: (QualifiedName, Option<Expressions>),
    pub to: (QualifiedName, Option<Expressions>),
    pub truncate_target: bool,
}

impl Reader<'_> {
    pub fn table_alteration(&mut self) -> Result<Option<Statement>> {
        if self.take("ALTER TABLE") {
            return self.alter_table().map(Some);
        }
        let columnstores = ["CREATE CLUSTERED COLUMNSTORE", "CREATE NONCLUSTERED COLUMNSTORE", "CREATE COLUMNSTORE"];
        if let Some(words) = self.take_any(&columnstores) {
            return self.columnstore(words == columnstores[0]).map(Some);
        }
        if self.take("DROP INDEX") {
            return self.drop_index().map(|ddl| Some(Statement::Ddl(ddl)));
        }
        let unique = self.at("CREATE UNIQUE");
        let starts = ["CREATE UNIQUE", "CREATE INDEX", "CREATE CLUSTERED", "CREATE NONCLUSTERED"];
        if !starts.iter().any(|words| self.at(words)) {
            return Ok(None);
        }
        self.take_any(&["CREATE UNIQUE", "CREATE"]);
        let is_clustered = self.take_any(&["CLUSTERED", "NONCLUSTERED"]) == Some("CLUSTERED");
        self.expect("INDEX")?;
        // No reader ever waits for an index to be built.
        self.take("CONCURRENTLY");
        let if_not_exists = self.take("IF NOT EXISTS");
        let own_name = if self.at("ON") { None } else { Some(self.name()?) };
        self.expect("ON")?;
        let name = self.qualified_name()?;
        let index = IndexDefinition::new(own_name, if unique { IndexRole::Unique } else { IndexRole::Plain });
        let changes = vec![TableChange::AddIndex {
            index: self.index_body(IndexDefinition { is_clustered, ..index }, None)?,
            if_not_exists,
        }];
        Ok(Some(Statement::Ddl(Ddl::AlterTable { tag: "CREATE INDEX", name, if_exists: false, changes })))
    }

    /// Every table is stored by columns, so such an index at most puts its table on a partition scheme.
    fn columnstore(&mut self, is_clustered: bool) -> Result<Statement> {
        const TAG: &str = "CREATE INDEX";
        self.expect("INDEX")?;
        self.name()?;
        self.expect("ON")?;
        let name = self.qualified_name()?;
        if !is_clustered {
            self.list_in_parentheses(Self::name)?;
        }
        if *self.peek_nth(1) == Token::LParen && self.take("WITH") {
            self.options(Self::option)?;
        }
        Ok(match self.filegroup("ON")?.filter(|_| is_clustered) {
            Some((scheme, column)) => {
                let changes = vec![TableChange::Partition { scheme, column }];
                Statement::Ddl(Ddl::AlterTable { tag: TAG, name, if_exists: false, changes })
            }
            None => {
                let message = format!("table \"{name}\" is stored by columns already");
                Statement::Session(SessionCommand::Needless { tag: TAG, message })
            }
        })
    }

    fn alter_table(&mut self) -> Result<Statement> {
        let if_exists = self.take("IF EXISTS");
        self.take("ONLY");
        let name = self.qualified_name()?;
        if self.take("RENAME") {
            return self.rename_in("ALTER TABLE", None, name, if_exists).map(Statement::Ddl);
        }
        if if_exists && (self.at("OWNER") || self.at("SWITCH")) {
            bail!(FEATURE_NOT_SUPPORTED, "ALTER TABLE IF EXISTS is not supported with OWNER TO or SWITCH");
        }
        if self.at("OWNER") {
            return Ok(Statement::Ddl(Ddl::Access(self.new_owner("ALTER TABLE", Target::Relations(vec![name]))?)));
        }
        if self.take("SWITCH") {
            return self.switch(name);
        }
        let checking = self.take_any(&["WITH CHECK", "WITH NOCHECK"]);
        // T-SQL says ADD or DROP COLUMN once for a whole list.
        let mut verb = None;
        let mut changes = self.list(|reader| reader.table_change(&name, &mut verb))?;
        for change in &mut changes {
            if let Some(checking) = checking
                && let TableChange::AddCheck { validates, .. }
                | TableChange::AddForeignKey { validates, .. }
                | TableChange::Enforce { validates, .. } = change
            {
                *validates = checking == "WITH CHECK";
            }
        }
        Ok(Statement::Ddl(Ddl::AlterTable { tag: "ALTER TABLE", name, if_exists, changes }))
    }

    fn switch(&mut self, source: QualifiedName) -> Result<Statement> {
        let partition = |reader: &mut Self| reader.take("PARTITION").then(|| reader.lone(Self::expression)).transpose();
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
        Ok(Statement::Write(Write::Switch(Box::new(Switch { from, to, truncate_target }))))
    }

    fn table_change(&mut self, table: &QualifiedName, verb: &mut Option<&'static str>) -> Result<TableChange> {
        if let Some(verb) = self.take_any(&["SPLIT RANGE", "MERGE RANGE"]) {
            self.expect_token(&Token::LParen)?;
            let boundary = self.boundary()?;
            self.expect_token(&Token::RParen)?;
            return Ok(if verb == "SPLIT RANGE" { TableChange::Split(boundary) } else { TableChange::Merge(boundary) });
        }
        if let Some(words) = self.take_any(&["CHECK CONSTRAINT", "NOCHECK CONSTRAINT", "VALIDATE CONSTRAINT"]) {
            let name = if self.take("ALL") { None } else { Some(self.name()?) };
            return Ok(TableChange::Enforce {
                name,
                is_enforced: words != "NOCHECK CONSTRAINT",
                validates: words == "VALIDATE CONSTRAINT",
            });
        }
        if self.take_any(&["ALTER COLUMN", "ALTER"]).is_some() {
            let column = self.name()?;
            return match self.take_any(&["SET DEFAULT", "DROP DEFAULT", "SET NOT NULL", "DROP NOT NULL"]) {
                Some(words @ ("SET NOT NULL" | "DROP NOT NULL")) => {
                    Ok(TableChange::SetNotNull { column, not_null: words == "SET NOT NULL" })
                }
                Some(words) => Ok(TableChange::SetDefault {
                    name: None,
                    column,
                    default: (words == "SET DEFAULT").then(|| self.formula(Self::operand)).transpose()?,
                }),
                None if self.at("SET") && !self.at("SET DATA")
                    || self.at("DROP")
                    || self.at("ADD")
                    || self.at("RESTART") =>
                {
                    bail!(FEATURE_NOT_SUPPORTED, "ALTER COLUMN can change only a column's type, DEFAULT and NOT NULL")
                }
                None => self.new_type(table, &column),
            };
        }
        if self.take_any(&["DROP INDEX", "DROP CONSTRAINT"]).is_some() {
            return Ok(TableChange::DropIndex { if_exists: self.take("IF EXISTS"), name: self.name()? });
        }
        *verb = self.take_any(&["ADD COLUMN", "ADD", "DROP COLUMN", "DROP"]).or(*verb);
        match verb {
            None => {
                bail!(FEATURE_NOT_SUPPORTED, "ALTER TABLE ... {} is not supported", self.name()?.text.to_uppercase())
            }
            Some("ADD" | "ADD COLUMN") => self.addition(table),
            Some(_) => {
                let (if_exists, name) = (self.take("IF EXISTS"), self.name()?);
                let cascade = self.take_any(&["CASCADE", "RESTRICT"]) == Some("CASCADE");
                Ok(TableChange::DropColumn { name, if_exists, cascade })
            }
        }
    }

    fn new_type(&mut self, table: &QualifiedName, name: &Name) -> Result<TableChange> {
        let restates_nulls = self.take_any(&["SET DATA TYPE", "TYPE"]).is_none();
        let mut column = Box::new(NewTable::named(table.clone(), false));
        self.column_named(name, &mut column)?;
        let ColumnRule { default, computed, identity, .. } = &column.shape.rules[0];
        if default.is_some()
            || computed.is_some()
            || identity.is_some()
            || !column.changes.is_empty()
            || !column.shape.indexes.is_empty()
        {
            bail!(SYNTAX_ERROR, "ALTER COLUMN takes no default, identity or constraint after a type");
        }
        let using = match self.take("USING") {
            true => self.formula(Self::expression)?,
            false => Formula { text: name.to_sql(), dialect: self.dialect() },
        };
        Ok(TableChange::SetType { column, using, restates_nulls })
    }

    fn addition(&mut self, table: &QualifiedName) -> Result<TableChange> {
        let start = self.mark();
        let name = self.constraint_name()?;
        if self.take("DEFAULT") {
            let default = Some(self.formula(Self::operand)?);
            self.expect("FOR")?;
            return Ok(TableChange::SetDefault { column: self.name()?, default, name });
        }
        self.rewind(start);
        let (if_not_exists, mut added) = (self.take("IF NOT EXISTS"), NewTable::named(table.clone(), false));
        self.table_element(&mut added)?;
        if !added.columns.is_empty() {
            let fills = self.take("WITH VALUES") || !self.dialect().is_tsql() || added.shape.rules[0].not_null;
            return Ok(TableChange::AddColumn { column: Box::new(added), if_not_exists, fills });
        }
        if let Some(constraint) = added.changes.pop() {
            return Ok(constraint);
        }
        let index = added.shape.indexes.pop().ok_or_else(|| self.expected("a column, an index or a constraint"))?;
        Ok(TableChange::AddIndex { index, if_not_exists })
    }

    fn drop_index(&mut self) -> Result<Ddl> {
        self.take("CONCURRENTLY");
        let (if_exists, first) = (self.take("IF EXISTS"), self.qualified_name()?);
        if self.take("ON") {
            let changes = vec![TableChange::DropIndex { name: first.name, if_exists }];
            return Ok(Ddl::AlterTable { tag: "DROP INDEX", name: self.qualified_name()?, if_exists, changes });
        }
        let mut names: Vec<QualifiedName> = vec![first];
        if self.take_token(&Token::Comma) {
            names.extend(self.list(Self::qualified_name)?);
        }
        // Nothing can depend on an index.
        self.take_any(&["CASCADE", "RESTRICT"]);
        Ok(Ddl::DropIndex { names, if_exists })
    }
}
