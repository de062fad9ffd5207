//! The binder: a query's syntax tree to a logical plan, by the rules of its dialect.
//!
//! It resolves names, gives every expression a PostgreSQL type through `functions`, and spells out
//! each conversion. A statement is bound twice: once with placeholders, to infer the types of its
//! parameters, and at each execution with their values as literals, which sources can then be sent.

mod arguments;
mod call;
mod carried;
mod catalogs;
mod conflict;
mod cte;
mod dml;
mod expr;
mod formulas;
mod from;
mod grouping;
mod hypothetical;
mod json_records;
mod literal;
mod locking;
mod merge;
mod naming;
mod open_json;
mod pivot;
mod postponed;
mod predicate;
mod query;
mod records;
mod remote_dml;
mod returning;
mod rights;
mod sample;
mod scope;
mod select;
mod sequences;
mod session_functions;
mod set_operation;
mod stand_in;
mod stored;
mod subqueries;
mod table;
mod table_function;
mod target;
mod user_functions;
mod validate;
mod values;
mod window;

use std::cell::{Cell, OnceCell, RefCell};
use std::collections::HashMap;
use std::fmt::Display;
use std::rc::Rc;
use std::sync::Arc;

use datafusion::common::DFSchema;
use datafusion::logical_expr::{Expr, LogicalPlan};
use datafusion::physical_expr::PhysicalExpr;
use parking_lot::Mutex;

pub use user_functions::{FunctionCalls, RunFunction};
pub use validate::validate;

use super::metadata::Metadata;
use super::nodes::{self, Names};
use super::pg_catalog::Objects;
use super::plan_cache::{Placeholders, Source};
use super::subquery::Outer;
use super::{Caller, Engine, Locks, Plan, Subject, Writing, moment};
use crate::catalog::{Definitions, Reads, Relation};
use crate::error::{Error, Result};
use crate::functions::{Context, Typed, placeholders};
use crate::sql::{QueryHints, name_parts};
use crate::types::{Column, SqlType, Value};
use crate::types::{Declared, Dialect, Facets, reads_clock};
use crate::{bail, error, work};
use cte::Cte;
use locking::{Locking, Uncollected};
use scope::{Field, Label, Level};
use stored::Recorder;

/// Expressions and queries inside one another. Runs of `AND`, `OR` and `UNION` count as one.
const MAX_DEPTH: usize = 1_000;
/// Tables in one statement, counting each use of a view or of a `WITH` query anew.
const MAX_TABLES: usize = 10_000;
/// PostgreSQL's limit on a select list.
const MAX_COLUMNS: usize = 1_664;

#[derive(Clone, Copy)]
pub enum Parameters<'a> {
    Types(&'a [SqlType]),
    Values(&'a [Value]),
    /// For a plan that is to be kept, and run with other values.
    Placeholders(&'a Placeholders),
}

pub struct Bound {
    pub plan: Plan,
    /// With the types that binding inferred.
    pub parameters: Vec<SqlType>,
}

/// A bound query. Its plan has exactly these fields.
#[derive(Clone)]
struct Rows {
    plan: LogicalPlan,
    fields: Vec<Field>,
}

pub struct Binder<'a> {
    engine: &'a Engine,
    caller: &'a Caller,
    definitions: Arc<Definitions>,
    metadata: &'a mut Metadata,
    parameters: Parameters<'a>,
    cx: Context,
    names: Names,
    place: Place,
    /// For each subquery that is being bound, outermost first, the outer columns that it uses.
    frames: Vec<Vec<Outer>>,
    /// Made when a statement first needs the system catalogs.
    objects: OnceCell<Result<Arc<Objects>>>,
    /// The plan's columns that are a table's own, unchanged.
    origins: RefCell<HashMap<String, Column>>,
    reads: Reads,
    /// Only for the query of a view or cached table.
    recorder: Option<RefCell<Recorder>>,
    locks: Locks,
    locking: Vec<Locking>,
    uncollected: Vec<Uncollected>,
    carried: carried::Carried,
    /// By a table's first column, the one that is NULL where an outer join found no row of it, if the plan has such.
    markers: HashMap<String, Option<String>>,
    /// The depth of a query whose select list does not matter, as in `EXISTS`.
    unread_at: Option<usize>,
    /// The imported table that the statement changes, while its FROM is bound.
    written_import: Option<crate::catalog::RelationId>,
    /// The id of a linked server, each time that one is used.
    servers: Vec<u64>,
    /// Whether the statement changes a table at a linked server.
    writes_remotely: bool,
    moved: sequences::MovedCounters,
    /// Whether it calls `lastval()`, which has one value for a statement.
    reads_last_value: Cell<bool>,
    stand_ins: std::collections::BTreeSet<String>,
    warnings: Vec<Error>,
    depth: usize,
    tables: usize,
}

/// What names mean where the binder stands. The query of a view starts from a new one.
struct Place {
    /// The enclosing selects, outermost first.
    levels: Vec<Level>,
    ctes: Vec<Rc<Cte>>,
    search_path: Vec<String>,
    /// The views being expanded, outermost first. Inside one, its owner's rights apply.
    views: Vec<Arc<Relation>>,
    /// The view or cached table whose query this is.
    stored: Option<Arc<Relation>>,
    /// The binder's depth outside that query.
    depth: usize,
    /// Who `current_user` and the like tell of, where a cached table's query stands in for its rows.
    loader: Option<Rc<Caller>>,
    /// What `$1`... mean in the body of a catalog function.
    arguments: Option<Vec<Typed>>,
    /// The parameters of the user's function whose body this is, and how many subqueries enclose its call.
    parameters: Option<(HashMap<String, Typed>, usize)>,
    dialect: Dialect,
    hints: QueryHints,
}

impl Place {
    fn new(search_path: Vec<String>, dialect: Dialect) -> Self {
        let (levels, ctes, views) = Default::default();
        Self {
            levels,
            ctes,
            search_path,
            views,
            stored: None,
            depth: 0,
            loader: None,
            arguments: None,
            parameters: None,
            dialect,
            hints: QueryHints::default(),
        }
    }

    fn of_stored(relation: &Arc<Relation>) -> Self {
        Self { stored: Some(relation.clone()), ..Self::new(relation.search_path.clone(), relation.dialect) }
    }
}

impl<'a> Binder<'a> {
    pub fn bind(
        engine: &'a Engine,
        caller: &'a Caller,
        parameters: Parameters<'a>,
        metadata: &'a mut Metadata,
        subject: Subject,
    ) -> Result<Bound> {
        let mut bind = || Binder::bind_once(engine, caller, parameters, metadata, subject);
        let Parameters::Placeholders(slots) = parameters else { return bind() };
        let ((bound, wanted), has_read_clock) = reads_clock(|| placeholders::watch(bind));
        slots.want(wanted);
        if has_read_clock {
            slots.forbid_keeping();
        }
        bound
    }

    fn bind_once(
        engine: &'a Engine,
        caller: &'a Caller,
        parameters: Parameters<'a>,
        metadata: &'a mut Metadata,
        subject: Subject,
    ) -> Result<Bound> {
        let types = match parameters {
            Parameters::Types(types) => types.to_vec(),
            Parameters::Placeholders(slots) => slots.types(),
            Parameters::Values(_) => Vec::new(),
        };
        let mut binder = Self {
            engine,
            caller,
            definitions: caller.state.definitions.clone(),
            metadata,
            parameters,
            cx: Context {
                zone: caller.zone,
                date_order: caller.date_order,
                dialect: subject.dialect(),
                first_weekday: caller.first_weekday,
                literal_zone: None,
                now: caller.now,
                clock: None,
                parameters: Arc::new(Mutex::new(types)),
            },
            names: Names::default(),
            place: Place { hints: subject.hints(), ..Place::new(caller.lookup_path(), subject.dialect()) },
            objects: OnceCell::new(),
            origins: RefCell::default(),
            frames: Vec::new(),
            reads: Reads::default(),
            recorder: matches!(subject, Subject::Definition(_) | Subject::Stored(_)).then(RefCell::default),
            locks: Locks::default(),
            locking: Vec::new(),
            uncollected: Vec::new(),
            carried: Default::default(),
            markers: HashMap::new(),
            unread_at: None,
            written_import: None,
            servers: Vec::new(),
            writes_remotely: false,
            moved: Default::default(),
            reads_last_value: Cell::new(false),
            stand_ins: Default::default(),
            warnings: Vec::new(),
            depth: 0,
            tables: 0,
        };
        if let Parameters::Placeholders(slots) = parameters {
            binder.cx.clock = slots.get(&binder.cx, &Source::Clock);
        }
        let (mut writing, mut returned) = (None::<Writing>, None);
        let mut remote_write = None;
        let rows = match subject {
            Subject::Rows(captured) => {
                let (rows, written) = binder.captured(captured)?;
                (writing, returned) = (Some(written), Some(Vec::new()));
                rows
            }
            Subject::Conversion(value, to) => binder.converted(value.clone(), to)?,
            Subject::Formula(table, formula) => binder.formula_type(table, formula)?,
            Subject::Dml(dml) if caller.is_remote(name_parts(&dml.table))? => {
                binder.writes_remotely = true;
                let (rows, write) = binder.remote_dml(dml)?;
                returned = Some(write.returning.as_ref().map(|it| it.columns.clone()).unwrap_or_default());
                remote_write = Some(Arc::new(write));
                rows
            }
            Subject::Dml(dml) => {
                let rows;
                (rows, writing, returned) =
                    binder.dml(dml).map(|(rows, writing, columns)| (rows, Some(writing), Some(columns)))?;
                rows
            }
            Subject::Copy(copy) => {
                (writing, returned) = (Some(binder.copy(copy)?), Some(Vec::new()));
                Rows { plan: nodes::one_row(), fields: Vec::new() }
            }
            Subject::Padding(table, given, conversions) => {
                (writing, returned) = (Some(binder.padding(table, given, conversions)?), Some(Vec::new()));
                Rows { plan: nodes::one_row(), fields: Vec::new() }
            }
            Subject::Query(query) if query.dialect.is_tsql() => binder.tsql_result(&query.tree)?,
            Subject::Query(query) | Subject::Definition(query) => binder.query(&query.tree)?,
            Subject::Stored(relation) => {
                relation.check_reviewed()?;
                let query = crate::sql::parse_query(&relation.query, relation.dialect)?;
                binder.place = Place { hints: query.hints, ..Place::of_stored(relation) };
                binder.query(&query.tree)?
            }
            Subject::Values(values, types) => binder.one_row(&values.trees, types)?,
        };
        if !binder.moved.is_empty() && binder.reads_last_value.get() {
            return Err(unsupported("lastval() in a statement that moves a sequence or an identity"));
        }
        let Rows { plan: logical, fields } = binder.for_client(rows)?;
        let column = |field: Field| {
            // A `COLLATE` beats others only within its own query.
            let facets = Facets { is_explicit: false, ..field.facets };
            Column { origin: binder.origin(&field.typed()), facets, ..Column::new(field.label.text, field.ty) }
        };
        let columns = returned.unwrap_or_else(|| fields.into_iter().map(column).collect());
        binder.metadata.reads_catalogs = binder.objects.get().is_some();
        let plan = Plan {
            logical,
            columns,
            reads: binder.reads,
            bindings: binder.recorder.map(|recorder| recorder.into_inner().finish()).unwrap_or_default(),
            locks: binder.locks,
            warnings: binder.warnings,
            stand_ins: binder.stand_ins,
            pushdown: caller.pushdown,
            short_path: caller.short_path,
            distribute: caller.distribute,
            bulk: false,
            user: caller.user.clone(),
            process_id: caller.process_id,
            writing: writing.map(Arc::new),
            remote_write,
        };
        Ok(Bound { plan, parameters: std::mem::take(&mut binder.cx.parameters.lock()) })
    }

    /// To be called for an expression that is evaluated or compiled here. No later run can put its own values into that.
    fn note_outside_plan(&self, expr: &Expr) {
        let Parameters::Placeholders(slots) = self.parameters else { return };
        if moment::is_read_by(expr) {
            slots.forbid_keeping();
        }
        nodes::contains(expr, |part| {
            placeholders::want(placeholders::position(part).map(|_| part));
            false
        });
    }

    /// Compiles an expression that runs apart from the plan.
    fn compile(&self, expr: &Expr, schema: &DFSchema) -> Result<Arc<dyn PhysicalExpr>> {
        self.note_outside_plan(expr);
        nodes::compile(expr, schema)
    }

    /// A client is sent the name that a `regclass` stands for.
    fn for_client(&self, rows: Rows) -> Result<Rows> {
        let shown = |field: &Field| Ok((field.label.clone(), self.by_name(field.typed())?));
        let values = rows.fields.iter().map(shown).collect::<Result<Vec<_>>>()?;
        let unchanged = values.iter().zip(&rows.fields).all(|((_, value), field)| value.ty == field.ty);
        if unchanged { Ok(rows) } else { self.project(rows.plan, values) }
    }

    fn origin(&self, value: &Typed) -> Option<(u32, i16)> {
        let origins = self.origins.borrow();
        origins.get(value.expr.try_as_col()?.name()).filter(|column| column.ty == value.ty)?.origin
    }

    fn note_origin(&self, field: &Field, origin: (u32, i16)) {
        let column = Column { origin: Some(origin), ..Column::new("", field.ty.clone()) };
        self.origins.borrow_mut().insert(field.column.clone(), column);
    }

    /// Binds the query of a view, which sees nothing of the one that uses it.
    fn in_place<T>(&mut self, inside: Place, bind: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        self.cx.dialect = inside.dialect;
        let outside = std::mem::replace(&mut self.place, inside);
        let result = bind(self);
        self.cx.dialect = outside.dialect;
        self.place = outside;
        result
    }

    /// Binds a part of a relation's definition, whose literals mean what they did when it was typed.
    fn as_typed<T>(&mut self, relation: &Relation, bind: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        let zone = relation.zone().map(crate::types::Zone::parse).transpose()?;
        let own_zone = std::mem::replace(&mut self.cx.literal_zone, zone);
        let own_order = std::mem::replace(&mut self.cx.date_order, relation.date_order());
        let result = bind(self);
        (self.cx.literal_zone, self.cx.date_order) = (own_zone, own_order);
        result
    }

    /// Binds something one level further in.
    fn nested<T>(&mut self, bind: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        work::check()?;
        self.depth += 1;
        if self.depth > MAX_DEPTH {
            bail!(STATEMENT_TOO_COMPLEX, "the statement has operators or queries more than {MAX_DEPTH} deep");
        }
        let result = bind(self);
        self.depth -= 1;
        result
    }

    fn count_table(&mut self) -> Result<()> {
        self.tables += 1;
        if self.tables > MAX_TABLES {
            return Err(error!(STATEMENT_TOO_COMPLEX, "the statement reads more than {MAX_TABLES} tables")
                .detail("Each use of a view or of a WITH query counts all the tables in it."));
        }
        Ok(())
    }

    /// A new column.
    fn field(&self, label: Label, ty: impl Into<Declared>) -> Field {
        let Declared { ty, facets } = ty.into();
        Field { column: self.names.fresh(&label.text), label, ty, facets, untyped: None }
    }

    fn is_tsql(&self) -> bool {
        self.cx.dialect.is_tsql()
    }

    /// The rows of `input` as these values.
    fn project(&self, input: LogicalPlan, values: Vec<(Label, Typed)>) -> Result<Rows> {
        work::check()?;
        let (mut fields, mut exprs) = (Vec::new(), Vec::new());
        for (label, value) in values {
            let untyped = (value.ty == SqlType::Unknown).then(|| value.expr.clone());
            let field = Field { untyped, ..self.field(label, value.declaration()) };
            if let Some(origin) = self.origin(&value) {
                self.note_origin(&field, origin);
            }
            self.record_copy(&value, &field);
            self.carried.note_copy(&value, &field);
            exprs.push(value.expr.alias(&field.column));
            fields.push(field);
        }
        exprs.extend(self.carried.columns_in(&input));
        Ok(Rows { plan: nodes::project(input, exprs)?, fields })
    }
}

fn unsupported(what: impl Display) -> Error {
    error!(FEATURE_NOT_SUPPORTED, "{what} is not supported")
}

/// Refuses the first of these clauses that is present.
fn refuse(clauses: &[(bool, &str)]) -> Result<()> {
    clauses.iter().find(|(present, _)| *present).map_or(Ok(()), |(_, name)| Err(unsupported(name)))
}
