//! The tables and columns that a name can mean, and finding the one it does.

use datafusion::logical_expr::Expr;
use datafusion::sql::sqlparser::ast::{self, Ident, NamedWindowDefinition};

use super::Binder;
use crate::catalog::RelationId;
use crate::catalog::Usage;
use crate::error::SqlState;
use crate::error::{Error, Result};
use crate::functions::Typed;
use crate::query::nodes;
use crate::query::subquery::{Outer, outer_reference};
use crate::sql::{Name, Quoting};
use crate::storage::ROW_ID;
use crate::types::SqlType;
use crate::types::{Declared, Facets};
use crate::{bail, error};

/// What a column or table is called.
#[derive(Clone, Debug)]
pub struct Label {
    pub text: String,
    /// Whether an unquoted name finds it in any letter case, as it does a source's names.
    any_case: bool,
    /// Whether its table gained it after a stored query was created, so that no name in that query finds it.
    pub is_added_later: bool,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Fit {
    OtherCase,
    Exact,
}

impl Label {
    pub fn any_case(text: impl Into<String>) -> Self {
        Self { text: text.into(), any_case: true, is_added_later: false }
    }

    pub fn exact(text: impl Into<String>) -> Self {
        Self { text: text.into(), any_case: false, is_added_later: false }
    }

    pub fn of(alias: &Ident) -> Self {
        let name = Name::from(alias);
        Self { text: name.spelling(), any_case: name.quoting == Quoting::Brackets, is_added_later: false }
    }

    pub fn added_later(text: &str) -> Self {
        Self { is_added_later: true, ..Self::any_case(text) }
    }

    /// A name that finds this label, and its like elsewhere.
    pub fn as_name(&self) -> Name {
        Name { text: self.text.clone(), quoting: if self.any_case { Quoting::Brackets } else { Quoting::Double } }
    }

    fn fit(&self, name: &Name) -> Option<Fit> {
        if self.is_added_later {
            return None;
        }
        if self.text == if self.any_case { name.text.clone() } else { name.spelling() } {
            return Some(Fit::Exact);
        }
        let loose = self.any_case || name.quoting == Quoting::Brackets;
        (loose && name.matches(&self.text)).then_some(Fit::OtherCase)
    }
}

/// The items whose labels fit `name` best. More than one means that the name is ambiguous.
pub fn best<T>(name: &Name, items: impl IntoIterator<Item = T>, label: impl Fn(&T) -> &Label) -> Vec<T> {
    let fitting: Vec<_> = items.into_iter().filter_map(|item| Some((label(&item).fit(name)?, item))).collect();
    let closest = fitting.iter().map(|(fit, _)| *fit).max();
    fitting.into_iter().filter(|(fit, _)| Some(*fit) == closest).map(|(_, item)| item).collect()
}

#[derive(Clone, Debug)]
pub struct Field {
    pub label: Label,
    /// Its name in the plan.
    pub column: String,
    pub ty: SqlType,
    pub facets: Facets,
    /// The literal or parameter behind it, while its type is `Unknown`.
    pub untyped: Option<Expr>,
}

impl Field {
    pub fn typed(&self) -> Typed {
        Typed::declared(nodes::column(&self.column), self.declaration())
    }

    pub fn declaration(&self) -> Declared {
        Declared { ty: self.ty.clone(), facets: self.facets }
    }
}

/// One item of a FROM clause.
#[derive(Clone)]
pub struct Table {
    pub label: Label,
    /// The names that may stand before its own, such as its schema.
    pub path: Vec<String>,
    pub fields: Vec<Field>,
    /// A relation's own names for them, which its row keeps under any aliases. Empty for other items.
    pub own_names: Vec<String>,
    /// Those that `*` leaves out.
    pub hidden: Vec<Field>,
    /// The plan's names for the columns of its primary key.
    pub key: Vec<String>,
    /// Whether it is a function's values, so that its name stands for its one column.
    pub is_scalar: bool,
}

#[derive(Clone, Default)]
pub struct Scope {
    pub tables: Vec<Table>,
    /// What `*` and unqualified names see: a `USING` column is here once.
    pub columns: Vec<Field>,
}

impl Scope {
    pub fn of(table: Table) -> Self {
        Self { columns: table.fields.clone(), tables: vec![table] }
    }

    /// The tables and columns of both.
    pub fn beside(mut self, other: Self) -> Result<Self> {
        let clash = |new: &&Table| {
            let same_name = |old: &&Table| old.label.text == new.label.text;
            self.tables
                .iter()
                .filter(same_name)
                .any(|old| old.path == new.path || old.path.is_empty() || new.path.is_empty())
        };
        if let Some(table) = other.tables.iter().find(clash) {
            return Err(error!(DUPLICATE_ALIAS, "table name \"{}\" specified more than once", table.label.text)
                .hint("Give one of them an alias."));
        }
        self.tables.extend(other.tables);
        self.columns.extend(other.columns);
        Ok(self)
    }

    /// The table that a qualifier such as `o` or `public.orders` means.
    pub fn table(&self, qualifier: &[Name]) -> Result<Option<&Table>> {
        let Some((name, path)) = qualifier.split_last() else { return Ok(None) };
        let fits = |(given, own): (&Name, &String)| {
            given.text.is_empty() || own.is_empty() || given.matches(own) || own == "public" && given.matches("dbo")
        };
        let on_path =
            |table: &&Table| path.len() <= table.path.len() && path.iter().rev().zip(table.path.iter().rev()).all(fits);
        match best(name, self.tables.iter().filter(on_path), |table| &table.label)[..] {
            [_, _, ..] => bail!(AMBIGUOUS_ALIAS, "table reference \"{name}\" is ambiguous"),
            ref found => Ok(found.first().copied()),
        }
    }
}

/// The field that `name` means among these, if any.
pub fn find<'a>(name: &Name, fields: impl IntoIterator<Item = &'a Field>) -> Result<Option<&'a Field>> {
    match best(name, fields, |field| &field.label)[..] {
        [_, _, ..] => Err(error!(AMBIGUOUS_COLUMN, "column reference \"{name}\" is ambiguous")
            .hint("Put its table's name before it, or spell it in the letter case of the one you mean.")),
        ref found => Ok(found.first().copied()),
    }
}

/// Where an expression stands, which decides what it may hold.
#[derive(Clone, Copy)]
pub struct Clause {
    pub name: &'static str,
    pub aggregates: bool,
    /// Also functions that return sets.
    pub windows: bool,
}

impl Clause {
    pub const SELECT_LIST: Self = Self { name: "the select list", aggregates: true, windows: true };

    pub const fn plain(name: &'static str) -> Self {
        Self { name, aggregates: false, windows: false }
    }

    pub const fn grouped(name: &'static str) -> Self {
        Self { name, aggregates: true, windows: false }
    }
}

/// A select that is being bound. Calls that need a plan node of their own gather here, each under
/// the name of the column that will hold its result.
pub struct Level {
    pub scope: Scope,
    pub clause: Clause,
    pub named_windows: Vec<NamedWindowDefinition>,
    pub aggregates: Vec<(String, Expr)>,
    /// The arguments of each `GROUPING(...)`.
    pub groupings: Vec<(String, Vec<Expr>)>,
    pub windows: Vec<(String, Expr)>,
    /// Each set-returning call, as an array.
    pub sets: Vec<(String, Expr)>,
    /// The sequences whose next values it takes.
    pub sequences: Vec<RelationId>,
    /// How many subqueries enclose it.
    pub frame: usize,
}

impl Binder<'_> {
    /// Binds with `scope` as the innermost, and returns what gathered meanwhile.
    pub(super) fn in_scope<T>(
        &mut self,
        scope: Scope,
        clause: Clause,
        bind: impl FnOnce(&mut Self) -> Result<T>,
    ) -> Result<(T, Level)> {
        self.place.levels.push(Level {
            scope,
            clause,
            named_windows: Vec::new(),
            aggregates: Vec::new(),
            groupings: Vec::new(),
            windows: Vec::new(),
            sets: Vec::new(),
            sequences: Vec::new(),
            frame: self.frames.len(),
        });
        let was_carrying = std::mem::take(&mut self.carried.is_on);
        let result = bind(self)?;
        self.carried.is_on = was_carrying;
        Ok((result, self.place.levels.pop().ok_or_else(no_level)?))
    }

    pub(super) fn level(&mut self) -> Result<&mut Level> {
        self.place.levels.last_mut().ok_or_else(no_level)
    }

    pub(super) fn in_clause<T>(&mut self, clause: Clause, bind: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        let before = std::mem::replace(&mut self.level()?.clause, clause);
        let result = bind(self)?;
        self.level()?.clause = before;
        Ok(result)
    }

    /// An expression that sees no table of its own select, such as a `LIMIT`.
    pub(super) fn lone_expr(&mut self, expr: &ast::Expr, clause: &'static str) -> Result<Typed> {
        Ok(self.in_scope(Scope::default(), Clause::plain(clause), |binder| binder.expr(expr))?.0)
    }

    /// Binds a subquery, and returns the outer columns that it used.
    pub(super) fn in_frame<T>(&mut self, bind: impl FnOnce(&mut Self) -> Result<T>) -> Result<(T, Vec<Outer>)> {
        self.frames.push(Vec::new());
        let locking = std::mem::take(&mut self.locking);
        let result = bind(self)?;
        self.locking = locking;
        Ok((result, self.frames.pop().unwrap_or_default()))
    }

    /// The field that a column reference means, and how many subqueries enclose its table.
    pub(super) fn locate(&self, parts: &[Ident]) -> Result<(Field, usize)> {
        let names: Vec<Name> = parts.iter().map(Name::from).collect();
        let Some((name, qualifier)) = names.split_last() else { return Err(no_level()) };
        let missing = |fields: Vec<&Field>| {
            let shown = names.iter().map(Name::spelling).collect::<Vec<_>>().join(".");
            error!(UNDEFINED_COLUMN, "column \"{shown}\" does not exist")
                .suggest(&name.text, fields.iter().map(|field| &field.label.text))
        };
        for level in self.place.levels.iter().rev() {
            if let Some(table) = level.scope.table(qualifier)? {
                let field = find(name, &table.fields)?
                    .or(find(name, &table.hidden)?)
                    .ok_or_else(|| missing(table.fields.iter().collect()))?;
                return Ok((field.clone(), level.frame));
            }
            if qualifier.is_empty() {
                let hidden = || {
                    level.scope.tables.iter().flat_map(|table| &table.hidden).filter(|field| field.label.text != ROW_ID)
                };
                let found = match find(name, &level.scope.columns)? {
                    None => find(name, hidden())?,
                    found => found,
                };
                if let Some(field) = found {
                    return Ok((field.clone(), level.frame));
                }
            }
        }
        for level in self.place.levels.iter().rev().filter(|_| qualifier.is_empty()) {
            if let Some(Table { fields, is_scalar: true, .. }) = level.scope.table(&names)? {
                return Ok((fields[0].clone(), level.frame));
            }
        }
        let scopes = || self.place.levels.iter().rev().map(|level| &level.scope);
        Err(match qualifier.last() {
            Some(table) => self.missing_table(table),
            None => missing(scopes().flat_map(|scope| &scope.columns).collect()),
        })
    }

    /// The innermost table that a qualifier means, and how many subqueries enclose it.
    pub(super) fn visible_table(&self, qualifier: &[Name]) -> Result<Option<(Table, usize)>> {
        let levels = self.place.levels.iter().rev();
        let found = levels.map(|level| Ok(level.scope.table(qualifier)?.map(|table| (table.clone(), level.frame))));
        found.filter_map(Result::<_>::transpose).next().transpose()
    }

    pub(super) fn missing_table(&self, name: &Name) -> Error {
        let tables = self.place.levels.iter().flat_map(|level| &level.scope.tables);
        error!(UNDEFINED_TABLE, "missing FROM-clause entry for table \"{}\"", name.spelling())
            .suggest(&name.text, tables.map(|table| &table.label.text))
    }

    /// A column's value here. Each subquery between its table and here gets it as an argument.
    pub(super) fn column(&mut self, parts: &[Ident]) -> Result<Typed> {
        let (field, frame) = match self.locate(parts) {
            Err(missing)
                if !self.is_tsql()
                    && [SqlState::UNDEFINED_COLUMN, SqlState::UNDEFINED_TABLE].contains(missing.state()) =>
            {
                return self.whole_row(&parts.iter().map(Name::from).collect::<Vec<_>>())?.ok_or(missing);
            }
            found => found?,
        };
        self.record_use(&field, Usage::Named);
        let value = self.passed_in(&field.column, field.typed(), frame);
        // PostgreSQL has no type that keeps an offset.
        if value.ty.is_offset_time() && !self.is_tsql() {
            self.cx.convert(value, &SqlType::TimestampTz)
        } else {
            Ok(value)
        }
    }

    /// A value that belongs outside the subqueries from number `frame` on, as it is known inside them under `name`.
    pub(super) fn passed_in(&mut self, name: &str, mut value: Typed, frame: usize) -> Typed {
        for outer in &mut self.frames[frame..] {
            let passed = std::mem::replace(&mut value.expr, outer_reference(name, value.ty.arrow()));
            if !outer.iter().any(|(known, _)| known == name) {
                outer.push((name.into(), passed));
            }
        }
        value
    }
}

fn no_level() -> Error {
    error!(INTERNAL_ERROR, "an expression was bound outside any select")
}
