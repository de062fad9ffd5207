//! `INSERT`, `UPDATE`, `DELETE` and `MERGE`, in PostgreSQL's forms and T-SQL's.

use std::ops::ControlFlow;
use std::sync::Arc;

use datafusion::sql::sqlparser::ast::helpers::attached_token::AttachedToken;
use datafusion::sql::sqlparser::ast::{
    self, Expr, ObjectName, TableAlias, TableFactor, TableWithJoins, visit_expressions,
};
use datafusion::sql::sqlparser::parser::Parser;
use datafusion::sql::sqlparser::tokenizer::Token;

use super::reader::Reader;
use super::tokens::is_one_of;
use super::{Hints, Name, QualifiedName, QueryHints, name_parts};
use crate::error::Result;
use crate::types::Dialect;
use crate::{bail, error};

pub struct Dml {
    pub with: Option<ast::With>,
    /// The table that is written.
    pub table: ObjectName,
    pub alias: Option<TableAlias>,
    /// Those after the name of the table that is written.
    pub hints: Hints,
    pub action: Action,
    pub on_conflict: Option<OnConflict>,
    /// The list of `RETURNING` or of `OUTPUT`.
    pub returning: Vec<ast::SelectItem>,
    pub output: Option<Output>,
    pub dialect: Dialect,
    pub query_hints: QueryHints,
    /// The highest `$n` in it.
    pub parameters: usize,
}

/// Where the rows of T-SQL's `OUTPUT` go.
pub enum Output {
    Client,
    /// A table, and the columns that they are for.
    Into(QualifiedName, Vec<Name>),
}

/// `None` stands for `DEFAULT`.
pub type Cell = Option<Expr>;

pub enum Action {
    /// No columns stand for all.
    Insert {
        columns: Vec<Name>,
        rows: Insertion,
    },
    Update {
        set: Vec<(Name, Cell)>,
        rows: Selection,
    },
    Delete(Selection),
    Merge {
        source: Box<TableWithJoins>,
        on: Box<Expr>,
        clauses: Vec<MergeClause>,
    },
}

pub enum Insertion {
    Values(Vec<Vec<Cell>>),
    Query(Box<ast::Query>),
}

pub struct OnConflict {
    /// The unique index, by its columns or its name. Neither stands for all.
    pub columns: Vec<Name>,
    /// The `WHERE` after the columns. A partial index counts if all its conditions are among these.
    pub index_filters: Vec<super::IndexFilter>,
    pub constraint: Option<Name>,
    /// Empty for `DO NOTHING`.
    pub set: Vec<(Name, Cell)>,
    pub filter: Option<Expr>,
}

pub struct Selection {
    /// With the table that is written among them.
    pub from: Vec<TableWithJoins>,
    pub filter: Option<Box<Expr>>,
    pub top: Option<Box<Expr>>,
}

pub struct MergeClause {
    pub when: Match,
    pub condition: Option<Expr>,
    pub then: MergeAction,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Match {
    Both,
    SourceOnly,
    TargetOnly,
}

pub enum MergeAction {
    Insert { columns: Vec<Name>, values: Vec<Cell> },
    Update(Vec<(Name, Cell)>),
    Delete,
    Nothing,
}

impl Dml {
    /// Whether the table that it writes is the alias of a subquery in its FROM.
    pub fn writes_subquery(&self) -> bool {
        let (Action::Update { rows, .. } | Action::Delete(rows)) = &self.action else { return false };
        factors(&rows.from).any(
            |factor| matches!(factor, TableFactor::Derived { alias, .. } if alias.is_some() && *alias == self.alias),
        )
    }

    pub fn returns_rows(&self) -> bool {
        !self.returning.is_empty() && !matches!(self.output, Some(Output::Into(..)))
    }

    /// What the statement calls the table that it writes.
    pub fn known_as(&self) -> Vec<Name> {
        self.alias.as_ref().map_or_else(|| name_parts(&self.table), |alias| vec![Name::from(&alias.name)])
    }
}

impl Reader<'_> {
    pub fn dml(&mut self) -> Result<Option<Arc<Dml>>> {
        let start = self.mark();
        let (dml, _, parameters) = self.spanned(|reader| {
            let with = if reader.at("WITH") && reader.leads_to_dml() && reader.take("WITH") {
                Some(reader.with_queries()?)
            } else {
                None
            };
            let Some(verb) = reader.take_any(&["INSERT", "UPDATE", "DELETE", "MERGE"]) else {
                reader.rewind(start);
                return Ok(None);
            };
            reader.write(verb, with).map(Some)
        })?;
        Ok(dml.map(|dml| Arc::new(Dml { parameters, query_hints: self.hints_since(start), ..dml })))
    }

    /// Whether the first verb outside parentheses is one that writes.
    fn leads_to_dml(&self) -> bool {
        let mut depth = 0;
        for token in self.tokens_ahead() {
            match token {
                Token::LParen => depth += 1,
                Token::RParen => depth -= 1,
                Token::SemiColon | Token::EOF => break,
                Token::Word(word) if depth == 0 && super::tokens::starts_statement(word) => {
                    return !word.value.eq_ignore_ascii_case("SELECT");
                }
                _ => {}
            }
        }
        false
    }

    fn with_queries(&mut self) -> Result<ast::With> {
        let recursive = self.take("RECURSIVE");
        let cte_tables = self.list(|reader| reader.with_parser(Parser::parse_cte))?;
        Ok(ast::With { with_token: AttachedToken::empty(), recursive, cte_tables })
    }

    fn write(&mut self, verb: &str, with: Option<ast::With>) -> Result<Dml> {
        let mut top = None;
        if matches!(verb, "UPDATE" | "DELETE") && *self.peek_nth(1) == Token::LParen && self.take("TOP") {
            top = self.list_in_parentheses(Self::expression)?.pop().map(Box::new);
            if self.at("PERCENT") {
                bail!(FEATURE_NOT_SUPPORTED, "{verb} TOP ... PERCENT is not supported");
            }
        }
        if *self.peek_nth(1) == Token::LParen && self.at("TOP") {
            bail!(FEATURE_NOT_SUPPORTED, "{verb} TOP is not supported");
        }
        self.take(if verb == "DELETE" { "FROM" } else { "INTO" });

        if self.at("OPENQUERY") {
            return Err(error!(FEATURE_NOT_SUPPORTED, "{verb} through OPENQUERY is not supported")
                .hint("Use a four-part name, or EXEC ('...') AT server."));
        }
        let mut table = self.object_name()?;
        let mut hints = Hints::default();
        self.write_hints(&mut hints)?;
        let mut alias = self.written_alias(verb)?;
        self.write_hints(&mut hints)?;
        let (mut output, mut owners) = (None, Vec::new());
        let action = match verb {
            "INSERT" => {
                let columns = self.inserted_columns()?;
                output = self.output()?;
                Action::Insert { columns, rows: self.insertion()? }
            }
            "MERGE" => self.merge(&mut owners)?,
            _ => {
                let set = if verb == "UPDATE" { Some(self.assignments(&mut owners)?) } else { None };
                output = self.output()?;
                let rows =
                    Selection { top, ..self.selection(&mut table, &mut alias, set.as_deref().unwrap_or_default())? };
                match set {
                    Some(set) => Action::Update { set, rows },
                    None => Action::Delete(rows),
                }
            }
        };
        if verb == "MERGE" {
            output = self.output()?;
        }
        let has_on_conflict = verb == "INSERT" && self.take("ON CONFLICT");
        let on_conflict = has_on_conflict.then(|| self.on_conflict(&mut owners)).transpose()?;
        check_owners(&owners, &table, alias.as_ref())?;
        let (returning, output) = match output {
            Some((items, output)) => (items, Some(output)),
            None if self.take("RETURNING") => (self.with_parser(Parser::parse_projection)?, None),
            None => (Vec::new(), None),
        };
        let (dialect, query_hints) = (self.dialect(), QueryHints::default());
        Ok(Dml {
            with,
            table,
            alias,
            hints,
            action,
            on_conflict,
            returning,
            output,
            dialect,
            query_hints,
            parameters: 0,
        })
    }

    /// It names no columns. A list after an `INSERT`'s is that of the columns which get values.
    fn written_alias(&mut self, verb: &str) -> Result<Option<TableAlias>> {
        if verb == "INSERT" {
            let name = self.take("AS").then(|| self.with_parser(Parser::parse_identifier)).transpose()?;
            return Ok(name.map(|name| TableAlias { explicit: true, name, columns: Vec::new(), at: None }));
        }
        let alias = if self.at("OUTPUT") { None } else { self.with_parser(Parser::maybe_parse_table_alias)? };
        if alias.as_ref().is_some_and(|alias| !alias.columns.is_empty()) {
            bail!(SYNTAX_ERROR, "the alias of the table that {verb} writes cannot name columns");
        }
        Ok(alias)
    }

    fn on_conflict(&mut self, owners: &mut Vec<Name>) -> Result<OnConflict> {
        let columns = if *self.peek() == Token::LParen { self.list_in_parentheses(Self::name)? } else { Vec::new() };
        let index_filters = if !columns.is_empty() && self.take("WHERE") { self.index_filters()? } else { Vec::new() };
        let constraint = (columns.is_empty() && self.take("ON CONSTRAINT")).then(|| self.name()).transpose()?;
        if self.take("DO NOTHING") {
            return Ok(OnConflict { columns, index_filters, constraint, set: Vec::new(), filter: None });
        }
        self.expect("DO UPDATE")?;
        if columns.is_empty() && constraint.is_none() {
            bail!(SYNTAX_ERROR, "ON CONFLICT DO UPDATE needs the columns or the name of a unique constraint");
        }
        let (set, filter) = (self.assignments(owners)?, self.take("WHERE").then(|| self.expression()).transpose()?);
        Ok(OnConflict { columns, index_filters, constraint, set, filter })
    }

    pub fn write_hints(&mut self, hints: &mut Hints) -> Result<()> {
        if *self.peek_nth(1) == Token::LParen && self.take("WITH") {
            self.list_in_parentheses(Self::option_name)?.iter().try_for_each(|hint| hints.add(hint))?;
        }
        Ok(())
    }

    fn output(&mut self) -> Result<Option<(Vec<ast::SelectItem>, Output)>> {
        if !self.take("OUTPUT") {
            return Ok(None);
        }
        let items = self.as_script(|reader| reader.with_parser(Parser::parse_projection))?;
        let output = if self.take("INTO") {
            Output::Into(self.qualified_name()?, self.inserted_columns()?)
        } else {
            Output::Client
        };
        if self.at("OUTPUT") {
            bail!(FEATURE_NOT_SUPPORTED, "a second OUTPUT clause is not supported");
        }
        Ok(Some((items, output)))
    }

    fn insertion(&mut self) -> Result<Insertion> {
        let start = self.mark();
        Ok(match self.take_any(&["DEFAULT VALUES", "VALUES", "OVERRIDING"]) {
            Some("DEFAULT VALUES") => Insertion::Values(vec![Vec::new()]),
            Some("VALUES") => {
                let rows = self.list(|reader| reader.list_in_parentheses(Self::cell))?;
                if !self.query_goes_on() {
                    return Ok(Insertion::Values(rows));
                }
                self.rewind(start);
                Insertion::Query(self.with_parser(Parser::parse_query)?)
            }
            Some(word) => bail!(FEATURE_NOT_SUPPORTED, "INSERT ... {word} is not supported"),
            None if self.reads_output() => {
                return Err(error!(FEATURE_NOT_SUPPORTED, "a write with OUTPUT in FROM is not supported")
                    .hint("Use OUTPUT ... INTO a table variable, and insert from that."));
            }
            None => Insertion::Query(self.with_parser(Parser::parse_query)?),
        })
    }

    /// Whether a further clause of a query comes next, and not a label or a cursor's `FETCH`.
    fn query_goes_on(&self) -> bool {
        let clauses = ["ORDER BY", "LIMIT", "OFFSET", "FETCH FIRST", "FETCH NEXT", "UNION", "INTERSECT", "EXCEPT"];
        clauses.iter().any(|words| self.at(words))
            && *self.peek_nth(1) != Token::Colon
            && !super::tokens::is_one_of(self.peek_nth(2), "FROM")
    }

    /// Whether the `SELECT` that comes next has `FROM (MERGE ...)` or its like.
    fn reads_output(&self) -> bool {
        let mut from = self
            .tokens_ahead()
            .skip(1)
            .skip_while(|token| !matches!(token, Token::SemiColon | Token::EOF) && !is_one_of(token, "FROM INSERT"))
            .skip(1);
        self.dialect().is_tsql()
            && from.next() == Some(&Token::LParen)
            && from.next().is_some_and(|verb| is_one_of(verb, "MERGE UPDATE DELETE INSERT"))
    }

    pub fn inserted_columns(&mut self) -> Result<Vec<Name>> {
        let is_list = *self.peek() == Token::LParen && matches!(self.peek_nth(2), Token::Comma | Token::RParen);
        if is_list { self.list_in_parentheses(Self::name) } else { Ok(Vec::new()) }
    }

    fn cell(&mut self) -> Result<Cell> {
        if self.take("DEFAULT") { Ok(None) } else { self.expression().map(Some) }
    }

    /// Adds to `owners` each table that a column is named by.
    fn assignments(&mut self, owners: &mut Vec<Name>) -> Result<Vec<(Name, Cell)>> {
        self.expect("SET")?;
        let lists = self.list(|reader| match reader.peek() {
            Token::LParen => reader.row_assignment(),
            _ => reader.assignment(owners).map(|one| vec![one]),
        })?;
        Ok(lists.into_iter().flatten().collect())
    }

    /// `(a, b) = (1, 2)`.
    fn row_assignment(&mut self) -> Result<Vec<(Name, Cell)>> {
        let names = self.list_in_parentheses(Self::name)?;
        self.expect_token(&Token::Eq)?;
        self.take("ROW");
        if matches!(self.peek_nth(1), Token::Word(word) if super::tokens::is_word(word, "SELECT")) {
            bail!(FEATURE_NOT_SUPPORTED, "SET of a list of columns to a subquery is not supported");
        }
        let cells = self.list_in_parentheses(Self::cell)?;
        if cells.len() != names.len() {
            bail!(SYNTAX_ERROR, "number of columns does not match number of values");
        }
        Ok(names.into_iter().zip(cells).collect())
    }

    fn assignment(&mut self, owners: &mut Vec<Name>) -> Result<(Name, Cell)> {
        if super::tokens::variable(self.peek()).is_some() {
            bail!(FEATURE_NOT_SUPPORTED, "SET of a variable is not supported in UPDATE");
        }
        let ObjectName(parts) = self.object_name()?;
        let path: Vec<ast::Ident> = parts.iter().filter_map(|part| part.as_ident().cloned()).collect();
        let name = path.last().map(Name::from).ok_or_else(|| self.expected("a column"))?;
        owners.extend(path.iter().nth_back(1).map(Name::from));
        let cell = if self.take_token(&Token::Eq) {
            self.cell()?
        } else {
            Some(self.assigned(Expr::CompoundIdentifier(path))?)
        };
        Ok((name, cell))
    }

    /// The new value of `target` in `= value`, or in T-SQL's `+= value` and its kin.
    pub fn assigned(&mut self, target: Expr) -> Result<Expr> {
        let operator = super::grammar::assigning_operator(self.peek());
        if operator.is_some() {
            self.with_parser(|parser| Ok(parser.next_token()))?;
        }
        self.expect_token(&Token::Eq)?;
        let value = self.expression()?;
        Ok(match operator {
            Some(op) => Expr::BinaryOp { left: Box::new(target), op, right: Box::new(value) },
            None => value,
        })
    }

    /// PostgreSQL adds the written table to those in FROM. T-SQL means one that is there already.
    fn selection(
        &mut self,
        table: &mut ObjectName,
        alias: &mut Option<TableAlias>,
        set: &[(Name, Cell)],
    ) -> Result<Selection> {
        let joins = self.take_any(&["FROM", "USING"]).is_some();
        let mut from =
            if joins { self.list(|reader| reader.with_parser(Parser::parse_table_and_joins))? } else { Vec::new() };
        if self.at("WHERE CURRENT OF") {
            bail!(FEATURE_NOT_SUPPORTED, "WHERE CURRENT OF is not supported: name the row by its key");
        }
        let filter = self.take("WHERE").then(|| self.expression().map(Box::new)).transpose()?;
        let written = name_parts(table);
        let is_named = |expr: &Expr| mentions(expr, &written);
        let is_used =
            filter.as_deref().into_iter().chain(set.iter().filter_map(|(_, cell)| cell.as_ref())).any(is_named);
        match find_written(&from, &written, is_used).filter(|_| alias.is_none()) {
            Some(found) => (*table, *alias) = found,
            None => from
                .insert(0, TableWithJoins { relation: plain_table(table.clone(), alias.clone()), joins: Vec::new() }),
        }
        Ok(Selection { from, filter, top: None })
    }

    fn merge(&mut self, owners: &mut Vec<Name>) -> Result<Action> {
        self.expect("USING")?;
        let source = Box::new(self.with_parser(Parser::parse_table_and_joins)?);
        self.expect("ON")?;
        let (on, mut clauses) = (Box::new(self.expression()?), Vec::new());
        while clauses.is_empty() || self.at("WHEN") {
            self.expect("WHEN")?;
            let when =
                match self.take_any(&["MATCHED", "NOT MATCHED BY SOURCE", "NOT MATCHED BY TARGET", "NOT MATCHED"]) {
                    Some("MATCHED") => Match::Both,
                    Some("NOT MATCHED BY SOURCE") => Match::TargetOnly,
                    Some(_) => Match::SourceOnly,
                    None => return Err(self.expected("MATCHED or NOT MATCHED")),
                };
            let condition = self.take("AND").then(|| self.expression()).transpose()?;
            self.expect("THEN")?;
            clauses.push(MergeClause { when, condition, then: self.merge_action(when, owners)? });
        }
        Ok(Action::Merge { source, on, clauses })
    }

    fn merge_action(&mut self, when: Match, owners: &mut Vec<Name>) -> Result<MergeAction> {
        let verbs: &[&str] =
            if when == Match::SourceOnly { &["DO NOTHING", "INSERT"] } else { &["DO NOTHING", "UPDATE", "DELETE"] };
        Ok(match self.take_any(verbs) {
            Some("INSERT") if self.take("DEFAULT VALUES") => {
                MergeAction::Insert { columns: Vec::new(), values: Vec::new() }
            }
            Some("INSERT") => {
                let columns = self.inserted_columns()?;
                self.expect("VALUES")?;
                MergeAction::Insert { columns, values: self.list_in_parentheses(Self::cell)? }
            }
            Some("UPDATE") => MergeAction::Update(self.assignments(owners)?),
            Some("DELETE") => MergeAction::Delete,
            Some(_) => MergeAction::Nothing,
            None => return Err(self.expected(&verbs.join(" or "))),
        })
    }
}

/// T-SQL may name a column in `SET` by its table, which must be the one that is written.
fn check_owners(owners: &[Name], table: &ObjectName, alias: Option<&TableAlias>) -> Result<()> {
    let own = || name_parts(table).pop().into_iter().chain(alias.map(|alias| Name::from(&alias.name)));
    match owners.iter().find(|owner| !own().any(|name| owner.matches(&name.text))) {
        Some(other) => {
            bail!(UNDEFINED_COLUMN, "SET names a column of \"{other}\", which is not the table that is written")
        }
        None => Ok(()),
    }
}

/// Whether an expression has a column that it names by this table's name.
fn mentions(expr: &Expr, table: &[Name]) -> bool {
    let found = visit_expressions(expr, |part| match part {
        Expr::CompoundIdentifier(path) if matches!((&path[..], table), ([.., by, _], [.., own]) if own.matches(&by.value)) => {
            ControlFlow::Break(())
        }
        _ => ControlFlow::Continue(()),
    });
    found.is_break()
}

/// The table in FROM that has this alias, or else the one that has this name. If the statement
/// uses the name for itself, a table of that name under an alias is another one, as in PostgreSQL.
fn find_written(from: &[TableWithJoins], written: &[Name], is_used: bool) -> Option<(ObjectName, Option<TableAlias>)> {
    let tables: Vec<_> = factors(from)
        .filter_map(|factor| match factor {
            TableFactor::Table { name, alias, args: None, .. } => Some((name.clone(), alias)),
            TableFactor::Derived { alias: own @ Some(alias), .. } => Some((alias.name.clone().into(), own)),
            _ => None,
        })
        .collect();
    let has_alias = |alias: &Option<TableAlias>| matches!((alias, written), (Some(alias), [only]) if only.matches(&alias.name.value));
    let has_name = |name: &ObjectName| {
        let parts = name_parts(name);
        (parts.len() == 4) == (written.len() == 4)
            && parts.iter().rev().zip(written.iter().rev()).all(|(own, given)| given.matches(&own.text))
    };
    let namesakes = || tables.iter().filter(|(name, _)| has_name(name));
    let only_namesake = || namesakes().next().filter(|_| !is_used && namesakes().count() == 1);
    let found = tables
        .iter()
        .find(|(_, alias)| has_alias(alias))
        .or_else(|| namesakes().find(|(_, alias)| alias.is_none()))
        .or_else(only_namesake);
    found.map(|(name, alias)| (name.clone(), Option::clone(alias)))
}

fn factors(from: &[TableWithJoins]) -> impl Iterator<Item = &TableFactor> {
    from.iter().flat_map(|item| std::iter::once(&item.relation).chain(item.joins.iter().map(|join| &join.relation)))
}

fn plain_table(name: ObjectName, alias: Option<TableAlias>) -> TableFactor {
    TableFactor::Table {
        name,
        alias,
        args: None,
        with_hints: Vec::new(),
        version: None,
        with_ordinality: false,
        partitions: Vec::new(),
        json_path: None,
        sample: None,
        index_hints: Vec::new(),
    }
}
