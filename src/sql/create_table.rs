//! `CREATE TABLE` and `SELECT ... INTO`, in PostgreSQL's forms, SQL Server's and those of its warehouses.

use std::sync::Arc;

use datafusion::sql::sqlparser::ast::{DataType, Expr, SetExpr, TimezoneInfo};
use datafusion::sql::sqlparser::parser::Parser;
use datafusion::sql::sqlparser::tokenizer::Token;
use serde::{Deserialize, Serialize};

use super::reader::Reader;
use super::{
    Check, Ddl, Distribution, ForeignKey, Formula, IndexDefinition, Name, Partitioning, QualifiedName, Query, Sequence,
    Statement, TableChange, data_type, fraction_digits,
};
use crate::error::Error;
use crate::error::Result;
use crate::types::{Collation, Column, Declared, Dialect, SqlType, Subtype, parse_bool};
use crate::{bail, error};
use datafusion::sql::sqlparser::ast::SelectItem;

#[derive(Clone)]
pub struct NewTable {
    pub name: QualifiedName,
    pub if_not_exists: bool,
    pub temporary: bool,
    /// Whether it is a T-SQL table variable, which is also `temporary`.
    pub is_variable: bool,
    /// With a query, these only rename its columns.
    pub columns: Vec<Column>,
    pub shape: TableShape,
    pub query: Option<Query>,
    /// The column of its query that was `IDENTITY(int, 1, 1)`.
    pub numbered: Option<(String, Identity)>,
    /// False for `WITH NO DATA`.
    pub filled: bool,
    /// What the statement asks for that linkwire does otherwise.
    pub notices: Vec<String>,
    /// Its other constraints and its partition scheme, which are added once it has its columns and indexes.
    pub changes: Vec<TableChange>,
}

/// All that defines a memory table but its columns' names and types. The catalog keeps it as JSON.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct TableShape {
    /// One for each column.
    pub rules: Vec<ColumnRule>,
    pub indexes: Vec<IndexDefinition>,
    pub partitioning: Option<Partitioning>,
    pub distribution: Distribution,
    /// Whether its rows are lost when the server stops.
    pub schema_only: bool,
    /// The time zone of a boundary or a literal that names none.
    pub zone: String,
    #[serde(default)]
    pub date_order: crate::types::DateOrder,
    #[serde(default)]
    pub checks: Vec<Check>,
    #[serde(default)]
    pub foreign_keys: Vec<ForeignKey>,
    /// A sequence is a table without rows, whose one column is an identity that counts the values given.
    #[serde(default)]
    pub sequence: Option<Sequence>,
    #[serde(skip)]
    pub on_commit: OnCommit,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct ColumnRule {
    pub not_null: bool,
    /// Whether its definition says `NULL`, which beats an alias type's `NOT NULL`.
    #[serde(skip)]
    pub is_nullable: bool,
    /// As typed.
    pub default: Option<String>,
    #[serde(default)]
    pub default_dialect: Dialect,
    /// A computed column's expression. Its values are stored.
    #[serde(default)]
    pub computed: Option<Formula>,
    /// T-SQL names a default as a constraint.
    #[serde(default)]
    pub default_name: Option<String>,
    /// The digits of a second that a time is rounded to, if fewer than six.
    pub digits: Option<u64>,
    pub identity: Option<Identity>,
    #[serde(default)]
    pub capacity: Option<Capacity>,
}

impl ColumnRule {
    /// Whether the column gets its values when a row is stored: it is an identity, or computed.
    pub fn is_generated(&self) -> bool {
        self.identity.is_some() || self.computed.is_some()
    }

    /// Fails if the column is to get its values in two ways. The default of a `serial` takes the place of its counter.
    pub fn check_one_source(&self, column: &Name) -> Result<()> {
        let is_counted = self.identity.is_some_and(|identity| !identity.is_serial || self.default.is_none());
        if [is_counted, self.default.is_some(), self.computed.is_some()].iter().filter(|is_so| **is_so).count() > 1 {
            bail!(SYNTAX_ERROR, "column \"{column}\" can have only one of a default, an identity and a formula");
        }
        Ok(())
    }
}

/// A T-SQL type's limit, where the type that stands for it has none or a wider one.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Capacity {
    Tinyint,
    Bytes(u64),
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Identity {
    pub start: i64,
    pub step: i64,
    /// Whether a value of one's own needs `SET IDENTITY_INSERT`.
    pub always: bool,
    /// Whether `TRUNCATE` starts it over, as T-SQL's does.
    pub restarts: bool,
    /// Whether it was declared as `serial`, which tools expect to see as a default.
    #[serde(default)]
    pub is_serial: bool,
}

/// What becomes of a temporary table at the end of a transaction.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum OnCommit {
    #[default]
    Preserve,
    DeleteRows,
    Drop,
}

pub const COUNTING: Identity = Identity { start: 1, step: 1, always: false, restarts: false, is_serial: false };

impl NewTable {
    pub fn named(name: QualifiedName, temporary: bool) -> Self {
        let temporary =
            temporary || name.is_temporary() || name.schema.as_ref().is_some_and(|schema| schema.matches("pg_temp"));
        let (columns, shape, notices, changes) = Default::default();
        Self {
            name,
            if_not_exists: false,
            temporary,
            is_variable: false,
            columns,
            shape,
            query: None,
            numbered: None,
            filled: true,
            notices,
            changes,
        }
    }
}

impl TableShape {
    /// The column that has one, and its identity.
    pub fn identity(&self) -> Option<(usize, Identity)> {
        self.rules.iter().enumerate().find_map(|(position, rule)| Some((position, rule.identity?)))
    }
}

/// A query, or if it has `INTO`, the statement that makes that table of its rows.
pub fn query_or_new_table(mut query: Query) -> Result<Statement> {
    let mut body = &mut *Arc::make_mut(&mut query.tree).body;
    while let SetExpr::SetOperation { left, .. } = body {
        body = left;
    }
    let SetExpr::Select(select) = body else { return Ok(Statement::Query(query)) };
    let Some(into) = select.into.take() else { return Ok(Statement::Query(query)) };
    let numbered = select.projection.iter_mut().find_map(take_identity).transpose()?;
    let mut table =
        NewTable { query: Some(query), numbered, ..NewTable::named(QualifiedName::of(&into.name)?, into.temporary) };
    table.shape.schema_only = into.unlogged;
    Ok(Statement::Ddl(Ddl::CreateTable(Box::new(table))))
}

/// Makes a NULL of an item that is `IDENTITY(type, start, step)`, and returns its name and its numbering.
fn take_identity(item: &mut SelectItem) -> Option<Result<(String, Identity)>> {
    let (call, alias) = match item {
        SelectItem::ExprWithAlias { expr, alias } => (expr, &*alias),
        SelectItem::UnnamedExpr(Expr::BinaryOp { left, right, .. }) => match &**left {
            Expr::Identifier(alias) => (&mut **right, alias),
            _ => return None,
        },
        _ => return None,
    };
    if !matches!(call, Expr::Function(function) if function.name.to_string().eq_ignore_ascii_case("identity")) {
        return None;
    }
    let read = Reader::read(&call.to_string(), |reader| {
        reader.expect("IDENTITY")?;
        reader.expect_token(&Token::LParen)?;
        let ty = reader.with_parser(Parser::parse_data_type)?;
        let numbers = if reader.take_token(&Token::Comma) { reader.list(Reader::whole_number)? } else { vec![1, 1] };
        reader.expect_token(&Token::RParen)?;
        Ok((super::parse_expression(&format!("CAST(NULL AS {ty})"), Dialect::Tsql)?, numbering(&numbers)?))
    });
    Some(read.map_err(Error::without_position).map(|(null, identity)| {
        *call = null;
        (Name::from(alias).spelling(), identity)
    }))
}

fn numbering(numbers: &[i64]) -> Result<Identity> {
    match *numbers {
        [start, step] if step != 0 => Ok(Identity { start, step, always: true, restarts: true, is_serial: false }),
        _ => bail!(INVALID_PARAMETER_VALUE, "IDENTITY takes a first value, and a step that is not 0"),
    }
}

impl Reader<'_> {
    pub fn create_table(&mut self) -> Result<Option<Statement>> {
        let start = self.mark();
        let created = self.take("CREATE");
        self.take_any(&["LOCAL", "GLOBAL"]);
        let manner = self.take_any(&["TEMPORARY", "TEMP", "UNLOGGED"]);
        if !(created && self.take("TABLE")) {
            self.rewind(start);
            return Ok(None);
        }
        let if_not_exists = self.take("IF NOT EXISTS");
        let temporary = manner.is_some_and(|word| word != "UNLOGGED");
        let mut table = NewTable { if_not_exists, ..NewTable::named(self.qualified_name()?, temporary) };
        table.shape.schema_only = manner == Some("UNLOGGED");
        let only_names = *self.peek() == Token::LParen && matches!(self.peek_nth(2), Token::Comma | Token::RParen);
        if only_names {
            table.columns =
                self.list_in_parentheses(|reader| Ok(Column::new(reader.name()?.spelling(), SqlType::Unknown)))?;
        } else if *self.peek() == Token::LParen {
            self.table_elements(&mut table)?;
        }
        self.table_clauses(&mut table)?;
        if only_names || table.columns.is_empty() {
            self.expect("AS")?;
            table.query = Some(self.query()?);
            table.filled = self.take_any(&["WITH DATA", "WITH NO DATA"]) != Some("WITH NO DATA");
        }
        Ok(Some(Statement::Ddl(Ddl::CreateTable(Box::new(table)))))
    }

    /// Columns and constraints in parentheses. T-SQL allows a comma after the last.
    pub fn table_elements(&mut self, table: &mut NewTable) -> Result<()> {
        self.expect_token(&Token::LParen)?;
        while table.columns.is_empty() || !self.take_token(&Token::RParen) {
            self.placing_errors(|reader| reader.table_element(table))?;
            if *self.peek() != Token::RParen
                && !super::tokens::is_one_of(self.peek(), "CONSTRAINT PRIMARY FOREIGN UNIQUE")
            {
                self.expect_token(&Token::Comma)?;
            }
        }
        Ok(())
    }

    pub fn table_element(&mut self, table: &mut NewTable) -> Result<()> {
        let start = self.mark();
        if self.take("INDEX") {
            self.name()?;
            if self.take("CLUSTERED COLUMNSTORE") {
                return Ok(());
            }
            // In PostgreSQL a column may have this name, as pandas likes to.
            let has_keys = *self.peek() == Token::LParen && matches!(self.peek_nth(1), Token::Word(_));
            let is_index =
                has_keys || self.take_any(&["UNIQUE", "CLUSTERED", "NONCLUSTERED", "HASH", "USING"]).is_some();
            self.rewind(start);
            if !is_index {
                return self.column_definition(table);
            }
        }
        if self.constraint(None, table)? { Ok(()) } else { self.column_definition(table) }
    }

    /// Reads a constraint or an index, if one comes next.
    fn constraint(&mut self, column: Option<&Name>, table: &mut NewTable) -> Result<bool> {
        if let Some(change) = self.row_constraint(column)? {
            table.changes.push(change);
            return Ok(true);
        }
        Ok(self.index_clause(column)?.map(|index| table.shape.indexes.push(index)).is_some())
    }

    fn column_definition(&mut self, table: &mut NewTable) -> Result<()> {
        let (is_like, name) = (self.at("LIKE"), self.name()?);
        if is_like {
            bail!(FEATURE_NOT_SUPPORTED, "LIKE in CREATE TABLE is not supported");
        }
        self.column_named(&name, table)
    }

    /// All that follows a column's name.
    pub fn column_named(&mut self, name: &Name, table: &mut NewTable) -> Result<()> {
        let mut rule = ColumnRule::default();
        let mut declared = match self.take_any(&["SMALLSERIAL", "SERIAL", "BIGSERIAL", "AS"]) {
            // Its type is its expression's.
            Some("AS") => {
                rule.computed = Some(self.formula(Self::operand)?);
                self.take("PERSISTED");
                SqlType::Unknown.into()
            }
            Some(serial) => {
                rule.identity = Some(Identity { is_serial: true, ..COUNTING });
                [("SMALLSERIAL", SqlType::Int2), ("BIGSERIAL", SqlType::Int8)]
                    .into_iter()
                    .find(|(word, _)| *word == serial)
                    .map_or(SqlType::Int4, |(_, ty)| ty)
                    .into()
            }
            None => {
                let declared = self.with_parser(Parser::parse_data_type)?;
                (rule.digits, rule.capacity) = (fraction_digits(&declared), super::data_type::capacity(&declared));
                if self.dialect().is_tsql() && matches!(declared, DataType::Timestamp(None, TimezoneInfo::None)) {
                    table.notices.push(format!("column \"{name}\" holds a date and a time, and is no rowversion"));
                }
                data_type::declared_type(&declared, self.dialect())?
            }
        };
        if self.dialect().is_tsql() && (declared.ty.is_text() || declared.facets.is(Subtype::Alias)) {
            declared.facets.collation = Some(Collation::default());
        }
        while self.column_clause(name, &mut declared, &mut rule, table)? {}
        let is_whole =
            declared.ty.is_integer() || matches!(declared.ty, SqlType::Numeric(numeric) if numeric.scale == 0);
        if rule.identity.is_some() && (!is_whole || table.shape.identity().is_some()) {
            bail!(INVALID_TABLE_DEFINITION, "a table can have one identity column, and it must be an integer");
        }
        rule.check_one_source(name)?;
        rule.not_null |= rule.identity.is_some();
        table.columns.push(Column::declared(name.spelling(), declared));
        table.shape.rules.push(rule);
        Ok(())
    }

    /// Reads one of the clauses after a column's type, if one comes.
    fn column_clause(
        &mut self,
        column: &Name,
        declared: &mut Declared,
        rule: &mut ColumnRule,
        table: &mut NewTable,
    ) -> Result<bool> {
        let start = self.mark();
        let name = self.constraint_name()?;
        // These say how SQL Server stores or replicates it.
        if self.take_any(&["NOT FOR REPLICATION", "ROWGUIDCOL", "SPARSE"]).is_some() {
            return Ok(true);
        }
        match self.take_any(&["NOT NULL", "NULL", "DEFAULT", "IDENTITY", "GENERATED", "COLLATE"]) {
            Some("NOT NULL") => rule.not_null = true,
            Some("DEFAULT") => {
                (rule.default, rule.default_name, rule.default_dialect) =
                    (Some(self.formula(Self::operand)?.text), name, self.dialect())
            }
            Some("GENERATED")
                if super::tokens::is_one_of(self.peek_nth(1), "AS") && *self.peek_nth(2) == Token::LParen =>
            {
                self.expect("ALWAYS AS")?;
                rule.computed = Some(self.formula(Self::operand)?);
                self.take_any(&["STORED", "VIRTUAL"]);
            }
            Some("IDENTITY") => rule.identity = Some(self.tsql_identity()?),
            Some("GENERATED") => rule.identity = Some(self.generated_identity(declared)?),
            Some("COLLATE") => {
                let collation = self.dotted_names()?.pop().map(|name| name.text).unwrap_or_default();
                declared.facets.collation = Some(Collation::named(&collation)?);
            }
            Some(_) => rule.is_nullable = true,
            None => {
                self.rewind(start);
                return self.constraint(Some(column), table);
            }
        }
        Ok(true)
    }

    pub fn constraint_name(&mut self) -> Result<Option<String>> {
        self.take("CONSTRAINT").then(|| self.name().map(|name| name.spelling())).transpose()
    }

    /// An expression without `IS` or what binds less, so that in `DEFAULT 0 NOT NULL` the last two words are no test.
    pub fn operand(&mut self) -> Result<Expr> {
        self.with_parser(|parser| parser.parse_subexpr(parser_precedence()))
    }

    fn tsql_identity(&mut self) -> Result<Identity> {
        numbering(&if *self.peek() == Token::LParen {
            self.list_in_parentheses(Self::whole_number)?
        } else {
            vec![1, 1]
        })
    }

    pub fn whole_number(&mut self) -> Result<i64> {
        self.take_token(&Token::Plus);
        let text = self.value()?;
        text.parse().map_err(|_| error!(SYNTAX_ERROR, "\"{text}\" is not a whole number"))
    }

    fn table_clauses(&mut self, table: &mut NewTable) -> Result<()> {
        loop {
            match self.take_any(&["ON COMMIT PRESERVE ROWS", "ON COMMIT DELETE ROWS", "ON COMMIT DROP"]) {
                Some(_) if !table.temporary => {
                    bail!(INVALID_TABLE_DEFINITION, "ON COMMIT can only be used on temporary tables")
                }
                Some("ON COMMIT DELETE ROWS") => table.shape.on_commit = OnCommit::DeleteRows,
                Some("ON COMMIT DROP") => table.shape.on_commit = OnCommit::Drop,
                Some(_) => {}
                None if *self.peek_nth(1) == Token::LParen && self.take("WITH") => {
                    self.list_in_parentheses(|reader| reader.placing_errors(|reader| reader.table_option(table)))?;
                }
                None if self.at("PARTITION BY") => {
                    return Err(error!(FEATURE_NOT_SUPPORTED, "PARTITION BY is not supported")
                        .hint("Write WITH (PARTITION (column RANGE RIGHT FOR VALUES (...)))."));
                }
                None => match ["ON", "TEXTIMAGE_ON"].into_iter().find(|word| self.at(word)) {
                    Some(word) => table.changes.extend(
                        self.filegroup(word)?.map(|(scheme, column)| TableChange::Partition { scheme, column }),
                    ),
                    None => return Ok(()),
                },
            }
        }
    }

    fn table_option(&mut self, table: &mut NewTable) -> Result<()> {
        const OPTIONS: [&str; 4] = ["memory_optimized", "durability", "distribution", "partition"];
        // Every table is stored by columns.
        if self.take_any(&["CLUSTERED COLUMNSTORE INDEX", "HEAP"]).is_some() {
            if self.take("ORDER") {
                self.list_in_parentheses(Self::name)?;
                table.notices.push("rows are stored in the order that they come, whatever ORDER says".into());
            }
            return Ok(());
        }
        if self.take("CLUSTERED INDEX") {
            table.shape.indexes.push(self.index_body(IndexDefinition::new(None, super::IndexRole::Plain), None)?);
            return Ok(());
        }
        let name = self.option_name()?;
        self.take_token(&Token::Eq);
        match name.as_str() {
            "partition" => table.shape.partitioning = self.list_in_parentheses(Self::partitioning)?.pop(),
            "distribution" => table.shape.distribution = self.distribution()?,
            "durability" => match self.value()?.to_lowercase().as_str() {
                durability @ ("schema_only" | "schema_and_data") => {
                    table.shape.schema_only = durability == "schema_only"
                }
                other => {
                    bail!(INVALID_PARAMETER_VALUE, "DURABILITY is SCHEMA_AND_DATA or SCHEMA_ONLY, not \"{other}\"")
                }
            },
            "memory_optimized" if parse_bool(&self.value()?)? => {}
            "memory_optimized" => {
                table.notices.push("every table is held in memory, whatever MEMORY_OPTIMIZED says".into())
            }
            _ if super::layout::STORAGE_OPTIONS.contains(&name.as_str()) => {
                self.value()?;
                table.notices.push(format!("a table has no pages, so it needs no option {name}"));
            }
            _ => {
                return Err(error!(FEATURE_NOT_SUPPORTED, "the table option \"{name}\" is not supported")
                    .suggest(&name, OPTIONS));
            }
        }
        Ok(())
    }
}

fn parser_precedence() -> u8 {
    use datafusion::sql::sqlparser::dialect::{Dialect, PostgreSqlDialect, Precedence};
    PostgreSqlDialect {}.prec_value(Precedence::Is)
}
