//! The query builder: a remote statement under construction, which stands for one node of the plan.
//!
//! What the statement can select are its *slots*. The node's columns are *outputs*: local
//! expressions over the slots. A projection only rewrites the outputs, so an expression goes to the
//! source when a later step needs it there, and one that cannot go does not hold back a limit.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use datafusion::arrow::datatypes::{Field, FieldRef, Schema};
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::common::{Column as PlanColumn, DFSchema, DFSchemaRef};
use datafusion::logical_expr::{Expr, TableScan};

use super::select::Select;
use super::size::Size;
use super::translate::Scope;
use super::window::Unreduced;
use super::{Local, Pushed, RemoteRelation, RemoteRows};
use crate::error::Result;
use crate::query::barrier::may_leak;
use crate::source::dialect::{Dialect, Form, SortKey, Sql, Stored, Term};
use crate::source::{Passthrough, RemoteColumn, Server};
use crate::types::{Column, SqlType, Value};
use crate::{sql, work};

#[derive(Clone, Debug)]
pub struct QueryBuilder {
    pub server: Arc<Server>,
    pub database: Option<String>,
    pub select: Select,
    pub slots: Slots,
    /// An expression over the slots for each field of `schema`.
    pub outputs: Vec<Expr>,
    pub schema: DFSchemaRef,
    /// Conditions over the slots that the source does not apply, or not exactly.
    pub recheck: Vec<Expr>,
    /// What stays local, and why.
    pub notes: Vec<String>,
    pub size: Size,
    /// How many tables the source may have to join for it.
    pub tables: usize,
    /// How many selects its unions have.
    pub branches: usize,
    /// Whether the statement holds an `OPENQUERY` text.
    pub passthrough: bool,
    /// Whether the statement reads a table's `timestamptz`, which needs the session that linkwire sets up.
    pub zoned: bool,
    /// Whether `select.from` is an `OPENQUERY` text that has to be sent as it is.
    pub verbatim: bool,
    /// Why no further step may be added, if that is so.
    pub sealed: Option<Local>,
    /// Whether it holds a security barrier. A source may test conditions in any order, so none may now be added that
    /// can fail.
    pub hides_rows: bool,
    /// The columns of its joins that have a [`Dialect::key_guard`].
    pub guarded_keys: Vec<Arc<RemoteColumn>>,
    pub unreduced_windows: Vec<Unreduced>,
    pub counters: Arc<Counters>,
}

/// A statement's slots, each under a name that is unique in the plan.
pub type Slots = BTreeMap<String, Slot>;

#[derive(Clone, Debug)]
pub struct Slot {
    pub term: Term,
    /// The column that the slot is decoded as.
    pub column: Column,
    /// Whether the plan considers the slot nullable. The term may know better.
    pub nullable: bool,
    /// Slots are selected in this order.
    pub number: usize,
}

/// Counters for table aliases and slot names that are unique throughout a plan.
#[derive(Debug, Default)]
pub struct Counters {
    tables: AtomicUsize,
    slots: AtomicUsize,
}

impl Counters {
    pub fn table(&self) -> Sql {
        sql!("t{}", self.tables.fetch_add(1, Ordering::Relaxed) + 1)
    }

    pub fn slot(&self) -> usize {
        self.slots.fetch_add(1, Ordering::Relaxed) + 1
    }
}

impl QueryBuilder {
    pub fn scan(scan: &TableScan, relation: &RemoteRelation, counters: &Arc<Counters>) -> Self {
        Self::scan_as(scan, relation, counters, counters.table())
    }

    pub fn scan_as(scan: &TableScan, relation: &RemoteRelation, counters: &Arc<Counters>, alias: Sql) -> Self {
        let dialect = relation.server.dialect();
        let mut built = Self {
            server: Arc::clone(&relation.server),
            database: None,
            select: Select::default(),
            slots: Slots::new(),
            outputs: Vec::new(),
            schema: Arc::clone(&scan.projected_schema),
            recheck: Vec::new(),
            notes: Vec::new(),
            size: Size::default(),
            tables: 1,
            branches: 1,
            passthrough: matches!(relation.rows, RemoteRows::Passthrough { .. }),
            zoned: false,
            verbatim: false,
            sealed: None,
            hides_rows: false,
            guarded_keys: Vec::new(),
            unreduced_windows: Vec::new(),
            counters: Arc::clone(counters),
        };
        let verbatim = matches!(&relation.rows, RemoteRows::Passthrough { query, .. } if query.unwrappable.is_some());
        let is_read = |at: &usize| verbatim || scan.projection.as_ref().is_none_or(|read| read.contains(at));
        let mut columns = BTreeMap::new();
        for (position, column) in relation.columns().iter().enumerate().filter(|(at, _)| is_read(at)) {
            let sql = sql!(dialect.form(Form::Column), alias, Sql::name(dialect, &column.name));
            let stored = Stored { sql, column: Arc::new(column.clone()), passthrough: built.passthrough };
            let decoded = Column::new(&column.name, column.ty.clone());
            columns.insert(position, built.add(Term::column(dialect, stored), decoded, true));
        }
        let pick =
            |at: &[usize]| at.iter().map(|at| columns.get(at).cloned()).collect::<Option<Vec<_>>>().unwrap_or_default();
        built.outputs = scan.projection.as_deref().map_or_else(|| columns.values().cloned().collect(), pick);
        match &relation.rows {
            RemoteRows::Table(table) => {
                let path = Sql::join(".", table.path.iter().map(|part| Sql::name(dialect, part)));
                built.select = Select::from(sql!(dialect.form(Form::Table), path, alias, table.hint));
                built.select.table = Some((table.clone(), alias));
                built.database.clone_from(&table.database);
                built.size = Size::of_table(table.rows, slots_in(&pick(&table.primary_key)));
                built.zoned = built.slots.values().any(|slot| slot.term.ty == SqlType::TimestampTz);
            }
            RemoteRows::Passthrough { query, arguments } => {
                let text = with_arguments(dialect, query, arguments);
                built.verbatim = verbatim;
                built.sealed = query.unwrappable.map(|why| Local(format!("the OPENQUERY is sent as it is: {why}")));
                built.select = Select::from(if built.verbatim {
                    text
                } else {
                    sql!(dialect.form(Form::DerivedText), text, alias)
                });
            }
        }
        built
    }

    pub fn dialect(&self) -> &'static dyn Dialect {
        self.server.dialect()
    }

    pub fn scope(&self) -> Scope<'_> {
        Scope::new(self.dialect(), &self.slots, &self.select.passed).after_local_filter(!self.recheck.is_empty())
    }

    /// Makes a slot, and returns the expression that reads it.
    pub fn add(&mut self, term: Term, column: Column, nullable: bool) -> Expr {
        let number = self.counters.slot();
        let name = format!("{}#{number}", column.name);
        self.slots.insert(name.clone(), Slot { term, column, nullable, number });
        Expr::Column(PlanColumn::new_unqualified(name))
    }

    /// Makes a slot for a computed field of the plan.
    pub fn add_computed(&mut self, term: Term, field: &Field) -> Pushed<Expr> {
        let layout = field.data_type();
        let ty = if term.ty.arrow() == *layout { Some(term.ty.clone()) } else { SqlType::from_arrow(layout) };
        let ty = ty.ok_or_else(|| Local(format!("the source has no type for {layout}")))?;
        let name = term.stored.as_ref().map_or("expression", |stored| &stored.column.name).to_owned();
        Ok(self.add(term, Column::new(name, ty), field.is_nullable()))
    }

    /// Rewrites an expression over the node's columns as one over the slots.
    pub fn resolve(&self, expr: &Expr) -> Pushed<Expr> {
        substitute(expr, |column| self.output(column))
    }

    pub fn output(&self, column: &PlanColumn) -> Option<&Expr> {
        self.outputs.get(self.schema.maybe_index_of_column(column)?)
    }

    /// The names of the slots that the outputs or the rechecks read, in select-list order.
    pub fn used(&self) -> Vec<String> {
        // Without any of its aggregates, a select of all rows would no longer be one row.
        let all = self.verbatim || self.select.group.as_ref().is_some_and(Vec::is_empty);
        let read = &slots_in(&self.outputs) | &slots_in(&self.recheck);
        let mut used: Vec<_> = self.slots.iter().filter(|(name, _)| all || read.contains(*name)).collect();
        used.sort_by_key(|(_, slot)| slot.number);
        used.into_iter().map(|(name, _)| name.clone()).collect()
    }

    /// The layout of the statement's rows.
    pub fn slot_schema(&self) -> Result<DFSchemaRef> {
        let field =
            |name: &String| self.slots.get(name).map(|slot| Field::new(name, slot.column.ty.arrow(), slot.nullable));
        schema_of(self.used().iter().filter_map(field).map(Arc::new).collect())
    }

    /// Fails unless the source's rows are exactly the node's, as an aggregate or a limit needs.
    pub fn require_exact(&self) -> Pushed<()> {
        match &self.sealed {
            Some(reason) => Err(reason.clone()),
            None if !self.dialect().limits().computes => {
                Err(Local::because("its dialect has only column lists and conditions"))
            }
            None if !self.recheck.is_empty() => Err(Local::because("it comes after a local filter")),
            None => Ok(()),
        }
    }

    /// Fails if a condition over the slots could raise an error on a row that a view hides.
    pub fn require_leakproof(&self, condition: &Expr) -> Pushed<()> {
        if self.hides_rows && may_leak(condition) {
            return Err(Local::because("it could fail on a row that a view hides"));
        }
        Ok(())
    }

    /// Fails unless the two builders can be parts of one statement.
    pub fn require_together(&self, other: &Self) -> Pushed<()> {
        if !Arc::ptr_eq(&self.server, &other.server) {
            return Err(Local::because("its inputs are on different servers"));
        }
        if self.database != other.database {
            return Err(Local::because("its inputs are in different databases"));
        }
        if (self.passthrough && other.zoned) || (self.zoned && other.passthrough) {
            return Err(Local::because("an OPENQUERY runs in the source's time zone, and the table is read in UTC"));
        }
        self.require_exact().and(other.require_exact())
    }

    /// Makes the select able to take a filter, a join or a grouping, by wrapping it if it is grouped or limited.
    pub fn open(&mut self) {
        if self.select.is_closed() {
            self.wrap();
        }
    }

    /// Wraps the select as a derived table in a new select, with the same slots and order.
    pub fn wrap(&mut self) {
        self.wrap_as(self.counters.table());
    }

    pub fn wrap_as(&mut self, alias: Sql) {
        let (dialect, used) = (self.dialect(), self.used());
        let mut derived = Derived::new(dialect, alias);
        self.slots.retain(|name, _| used.contains(name));
        for name in &used {
            self.slots.entry(name.clone()).and_modify(|slot| slot.term = derived.export_term(&slot.term));
        }
        let order = self.select.order.iter().map(|key| SortKey { sql: derived.export(&key.sql), ..key.clone() });
        self.select = Select { order: order.collect(), ..derived.of(&self.select) };
    }

    pub fn note(&mut self, step: &str, reason: &Local) {
        self.notes.push(format!("{step}, as {}", reason.0));
    }
}

/// A derived table, whose columns are added as they are needed.
pub struct Derived {
    dialect: &'static dyn Dialect,
    alias: Sql,
    exported: Vec<Sql>,
}

impl Derived {
    pub fn new(dialect: &'static dyn Dialect, alias: Sql) -> Self {
        Self { dialect, alias, exported: Vec::new() }
    }

    /// Adds an expression to the derived table's select list, and returns the outer select's name for it.
    pub fn export(&mut self, inner: &Sql) -> Sql {
        let position = self.exported.iter().position(|earlier| earlier == inner).unwrap_or_else(|| {
            self.exported.push(inner.clone());
            self.exported.len() - 1
        });
        sql!("{}.c{}", self.alias, position + 1)
    }

    /// Exports a term. A column is exported as it is stored, so that its index still serves the outer select.
    pub fn export_term(&mut self, term: &Term) -> Term {
        let outer = match &term.stored {
            Some(stored) => Term::column(self.dialect, Stored { sql: self.export(&stored.sql), ..stored.clone() }),
            None => Term { opaque: term.opaque, ..Term::new(self.export(&term.sql), term.ty.clone()) },
        };
        Term { nullable: term.nullable, ..outer }
    }

    /// A select from the derived table, whose body is `inner`.
    pub fn of(self, inner: &Select) -> Select {
        Select::from(sql!(
            self.dialect.form(Form::Derived),
            inner.subquery(self.dialect, &numbered(self.dialect, &self.exported)),
            self.alias
        ))
    }
}

/// A derived table's select list, with the names that [`Derived::export`] gives.
pub fn numbered(dialect: &dyn Dialect, list: &[Sql]) -> Vec<Sql> {
    list.iter()
        .enumerate()
        .map(|(position, item)| sql!(dialect.form(Form::Named), item, sql!("c{}", position + 1)))
        .collect()
}

pub fn schema_of(fields: Vec<FieldRef>) -> Result<DFSchemaRef> {
    Ok(Arc::new(DFSchema::try_from(Schema::new(fields))?))
}

pub fn slots_in(exprs: &[Expr]) -> BTreeSet<String> {
    exprs.iter().flat_map(Expr::column_refs).map(|column| column.name.clone()).collect()
}

/// Replaces the columns of an expression, and drops its aliases.
pub fn substitute<'a>(expr: &Expr, find: impl Fn(&PlanColumn) -> Option<&'a Expr>) -> Pushed<Expr> {
    let replaced = expr.clone().transform_up(|node| match node {
        Expr::Column(column) => match find(&column) {
            Some(replacement) => Ok(work::check().map(|()| Transformed::yes(replacement.clone()))?),
            None => datafusion::common::plan_err!("no column {column}"),
        },
        Expr::Alias(alias) => Ok(Transformed::yes(*alias.expr)),
        other => Ok(Transformed::no(other)),
    });
    replaced.map(|replaced| replaced.data).map_err(|_| Local::because("it reads a column from outside"))
}

pub fn with_arguments(dialect: &dyn Dialect, query: &Passthrough, arguments: &[Value]) -> Sql {
    let part = |range| Sql::verbatim(query.text.get(range).map(str::to_owned).unwrap_or_default());
    let (mut parts, mut start) = (Vec::new(), 0);
    for (number, (marker, argument)) in query.markers.iter().zip(arguments).enumerate() {
        let place = query.places.get(number).map_or("", String::as_str);
        parts.extend([part(start..marker.start), dialect.argument(argument, place)]);
        start = marker.end;
    }
    parts.push(part(start..query.text.len()));
    Sql::join("", parts)
}
