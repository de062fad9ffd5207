//! `WITH` queries.
//!
//! A `WITH` query is bound anew wherever it is used, so each use gets its own filters pushed to the source. The
//! exception is one that must be evaluated only once, because it is volatile or `MATERIALIZED`. The uses of
//! one that groups stored rows may still come to [share](crate::query::shared) its result.

use std::cell::{Cell, OnceCell};
use std::rc::Rc;
use std::sync::Arc;

use datafusion::common::tree_node::TreeNode;
use datafusion::datasource::cte_worktable::CteWorkTable;
use datafusion::datasource::{provider_as_source, source_as_provider};
use datafusion::logical_expr::{Expr, JoinType, LogicalPlan, RecursiveQuery};
use datafusion::sql::sqlparser::ast::{self, CteAsMaterialized, SetExpr, SetOperator};

use super::query::{Ending, layout};
use super::scope::{Field, Label, best};
use super::set_operation::{as_fields, keeps_all, value_of};
use super::{Binder, Rows};
use crate::error::Result;
use crate::functions::{Coercion, Typed};
use crate::query::nodes;
use crate::query::shared::Uses;
use crate::query::subquery::{self, Kind, Subplan};
use crate::sql::Name;
use crate::types::Declared;
use crate::types::{NumericForm, SqlType};
use crate::{bail, error};

/// How many rounds a recursive query may take in T-SQL, unless a hint says otherwise.
const MAX_RECURSION: u16 = 100;

pub struct Cte {
    label: Label,
    body: Body,
}

enum Body {
    Query {
        definition: Box<ast::Cte>,
        recursive: bool,
        /// How many `WITH` queries its definition sees: those before it, or if it is recursive, all of its list too.
        visible: usize,
        /// Whether its definition is being bound.
        is_open: Cell<bool>,
        /// How many selects enclose the definition. It cannot see those that enclose only its uses.
        levels: usize,
        /// The call that yields its rows, if all uses share one.
        shared: OnceCell<(Expr, Vec<Field>)>,
        uses: Arc<Uses>,
    },
    /// The query as its own recursive term sees it: the rows of the last round.
    LastRound {
        name: String,
        fields: Vec<Field>,
        uses: Cell<usize>,
        /// If the rounds are counted, the last field has the count, and this is its column in the recursive term.
        counter: Option<OnceCell<String>>,
    },
}

impl Binder<'_> {
    pub(super) fn declare_ctes(&mut self, with: &ast::With) -> Result<()> {
        let first = self.place.ctes.len();
        for cte in &with.cte_tables {
            let label = Label::of(&cte.alias.name);
            if self.place.ctes[first..].iter().any(|earlier| earlier.label.text == label.text) {
                bail!(DUPLICATE_ALIAS, "WITH query name \"{}\" specified more than once", label.text);
            }
            let (definition, levels) = (Box::new(cte.clone()), self.place.levels.len());
            let (shared, uses) = (OnceCell::new(), Uses::new(&label.text));
            let (recursive, is_open) = (with.recursive, Cell::new(false));
            let visible = if recursive { first + with.cte_tables.len() } else { self.place.ctes.len() };
            let body = Body::Query { definition, recursive, visible, is_open, levels, shared, uses };
            self.place.ctes.push(Rc::new(Cte { label, body }));
        }
        Ok(())
    }

    pub(super) fn is_cte(&self, name: &Name) -> bool {
        !best(name, &self.place.ctes, |cte| &cte.label).is_empty()
    }

    /// The rows of the `WITH` query of this name, if there is one.
    pub(super) fn cte(&mut self, name: &Name) -> Result<Option<(Label, Rows)>> {
        let Some(cte) = best(name, self.place.ctes.iter().cloned(), |cte| &cte.label).pop() else {
            return Ok(None);
        };
        let rows = match &cte.body {
            Body::LastRound { name, fields, uses, counter } => {
                uses.set(uses.get() + 1);
                let source = provider_as_source(Arc::new(CteWorkTable::new(name, layout(fields))));
                let mut rows =
                    self.scan(name, source, fields.iter().map(|field| (field.label.clone(), field.declaration())))?;
                if let Some((counter, field)) = counter.as_ref().and_then(|counter| Some((counter, rows.fields.pop()?)))
                {
                    self.carried.columns.push(counter.get_or_init(|| field.column).clone());
                }
                rows
            }
            Body::Query { shared, .. } if let Some((call, fields)) = shared.get() => {
                self.spread(call.clone(), fields)?
            }
            Body::Query { is_open, .. } if is_open.get() => {
                let name = &cte.label.text;
                return Err(error!(INVALID_RECURSION, "query \"{name}\" refers to itself outside its recursive term")
                    .hint("Write it as a first term, UNION [ALL], and a term that names the query itself."));
            }
            Body::Query { definition, recursive, visible, is_open, levels, shared, uses } => {
                let hidden = (self.place.ctes.split_off(*visible), self.place.levels.split_off(*levels));
                is_open.set(true);
                let bound = self.in_frame(|binder| binder.cte_rows(definition, *recursive));
                is_open.set(false);
                let (rows, outer) = bound?;
                self.place.ctes.extend(hidden.0);
                self.place.levels.extend(hidden.1);

                let once = definition.materialized == Some(CteAsMaterialized::Materialized)
                    || subquery::is_volatile(&rows.plan);
                let stands_alone = self.carried.columns_in(&rows.plan).is_empty() && outer.is_empty();
                if once && stands_alone && !rows.fields.is_empty() {
                    let call = Subplan::call(&self.names, Kind::Rows, rows.plan, Vec::new(), Vec::new());
                    shared.get_or_init(|| (call.clone(), rows.fields.clone()));
                    self.spread(call, &rows.fields)?
                } else if stands_alone && !once && self.recorder.is_none() && definition.materialized.is_none() {
                    Rows { plan: uses.add(rows.plan), ..rows }
                } else {
                    rows
                }
            }
        };
        Ok(Some((cte.label.clone(), rows)))
    }

    /// The rows that a `Rows` or `Passthrough` call yields, under new names.
    pub(super) fn spread(&self, call: Expr, inner: &[Field]) -> Result<Rows> {
        let fields: Vec<_> = inner.iter().map(|field| self.field(field.label.clone(), field.declaration())).collect();
        let columns: Vec<_> =
            inner.iter().zip(&fields).map(|(old, new)| (old.column.clone(), new.column.clone())).collect();
        Ok(Rows { plan: subquery::spread(&self.names, nodes::one_row(), call, &columns, false)?, fields })
    }

    fn cte_rows(&mut self, cte: &ast::Cte, recursive: bool) -> Result<Rows> {
        let mut rows = match self.recursion(cte, recursive)? {
            Some(rows) => rows,
            None => self.query(&cte.query)?,
        };
        super::from::rename_columns(&mut rows.fields, &cte.alias)?;
        Ok(rows)
    }

    /// Binds a recursive query, `first UNION [ALL] next`, where `next` may read the rows of the round before.
    fn recursion(&mut self, cte: &ast::Cte, recursive: bool) -> Result<Option<Rows>> {
        let query = &cte.query;
        let is_bare = query.order_by.is_none() && query.limit_clause.is_none() && query.fetch.is_none();
        let SetExpr::SetOperation { op: SetOperator::Union, set_quantifier, left, right } = query.body.as_ref() else {
            return Ok(None);
        };
        // T-SQL has no word for it, and a query that names itself is recursive.
        if !(recursive || self.is_tsql()) || !is_bare {
            return Ok(None);
        }
        let (outer_ctes, all) = (self.place.ctes.len(), keeps_all(set_quantifier)?);
        if let Some(with) = &query.with {
            self.declare_ctes(with)?;
        }
        let first = self.body(left, Ending::default())?;
        let mut fields: Vec<_> = first
            .fields
            .iter()
            .map(|field| self.field(field.label.clone(), self.steady(field.declaration())))
            .collect();
        super::from::rename_columns(&mut fields, &cte.alias)?;

        let name = self.names.fresh(&cte.alias.name.value);
        let limit = Some(self.place.hints.max_recursion.unwrap_or(MAX_RECURSION))
            .filter(|limit| !recursive && all && *limit > 0);
        let counted =
            [&fields[..], limit.map(|_| self.field(Label::exact("round"), SqlType::Int4)).as_slice()].concat();
        let body = Body::LastRound {
            name: name.clone(),
            fields: counted.clone(),
            uses: Cell::new(0),
            counter: limit.map(|_| OnceCell::new()),
        };
        let last_round = Rc::new(Cte { label: Label::of(&cte.alias.name), body });
        self.place.ctes.push(last_round.clone());
        let next = self.body(right, Ending::default())?;
        self.place.ctes.truncate(outer_ctes);

        match &last_round.body {
            Body::LastRound { uses, .. } if uses.get() == 1 => {}
            Body::LastRound { uses, .. } if uses.get() == 0 => return self.union(vec![first, next], all).map(Some),
            _ => bail!(
                INVALID_RECURSION,
                "recursive reference to query \"{}\" must not appear more than once",
                last_round.label.text
            ),
        }
        if is_padded(&next.plan, &name) {
            let name = &last_round.label.text;
            bail!(INVALID_RECURSION, "recursive reference to query \"{name}\" must not appear within an outer join");
        }
        let (mut first, mut next) = (first, next);
        if let (Some(limit), Body::LastRound { counter: Some(counter), .. }) = (limit, &last_round.body) {
            let Some(counter) =
                counter.get().filter(|column| next.plan.schema().has_column_with_unqualified_name(column))
            else {
                bail!(INVALID_RECURSION, "the recursive part of \"{}\" cannot group its rows", last_round.label.text);
            };
            let count = vec![Typed::new(nodes::column(counter), SqlType::Int4), self.cx.number(&limit.to_string())?];
            self.add_column(&mut first, self.cx.number("0")?)?;
            self.add_column(&mut next, self.cx.call("next round", count)?)?;
            self.carried.columns.retain(|column| column != counter);
        }
        let (first, next) = (self.round(first, &counted)?, self.round(next, &counted)?);
        let plan = LogicalPlan::RecursiveQuery(RecursiveQuery::try_new(name, first, next, !all)?);
        Ok(Some(Rows { plan: self.keep_only(plan, &fields)?, fields }))
    }

    fn add_column(&self, rows: &mut Rows, value: Typed) -> Result<()> {
        let field = self.field(Label::exact("round"), value.ty);
        rows.plan = nodes::extend(rows.plan.clone(), vec![value.expr.alias(&field.column)])?;
        rows.fields.push(field);
        Ok(())
    }

    /// The type of a recursive query's column, given that of its first term. T-SQL's exact numbers keep their scale.
    fn steady(&self, Declared { ty, facets }: Declared) -> Declared {
        Declared { ty: if self.is_tsql() && ty.is_number() { ty } else { steady(&ty) }, facets }
    }

    /// Converts a term of a recursive query to the types that its first term set.
    fn round(&self, term: Rows, fields: &[Field]) -> Result<Arc<LogicalPlan>> {
        if term.fields.len() != fields.len() {
            bail!(SYNTAX_ERROR, "each UNION query must have the same number of columns");
        }
        let mut values = Vec::new();
        for (own, field) in term.fields.iter().zip(fields) {
            let common = steady(&self.cx.unify("UNION", vec![field.typed(), value_of(own)])?[0].ty);
            if common.postgres() != field.ty.postgres() && !(common.is_text() && field.ty.is_text()) {
                let (name, ty) = (&field.label.text, &field.ty);
                return Err(error!(
                    DATATYPE_MISMATCH,
                    "column \"{name}\" has type {ty} in the non-recursive term but type {common} overall"
                )
                .hint("Cast the output of the non-recursive term to the correct type."));
            }
            values.push(if self.is_tsql() {
                self.cx.convert(self.cx.cast_to(value_of(own), &field.declaration(), Coercion::Implicit)?, &field.ty)?
            } else {
                self.cx.convert(value_of(own), &field.ty)?
            });
        }
        as_fields(term.plan, values, fields).map(Arc::new)
    }
}

/// Whether an outer join may pad the rows of a recursive query's last round, which would then never run out.
fn is_padded(term: &LogicalPlan, name: &str) -> bool {
    let is_last_round = |node: &LogicalPlan| {
        let LogicalPlan::TableScan(scan) = node else { return Ok(false) };
        Ok(source_as_provider(&scan.source)
            .is_ok_and(|rows| rows.downcast_ref().is_some_and(|own: &CteWorkTable| own.name() == name)))
    };
    let pads = |node: &LogicalPlan| {
        let LogicalPlan::Join(join) = node else { return Ok(false) };
        Ok(matches!(join.join_type, JoinType::Left | JoinType::Full) && join.right.exists(is_last_round)?
            || matches!(join.join_type, JoinType::Right | JoinType::Full) && join.left.exists(is_last_round)?)
    };
    term.exists(pads).unwrap_or(false)
}

/// Widens the type of a first term's column so that it holds whatever later rounds compute from it.
fn steady(ty: &SqlType) -> SqlType {
    match ty {
        SqlType::Unknown => SqlType::Text,
        SqlType::Varchar(_) => SqlType::Varchar(None),
        SqlType::Numeric(number) if number.form != NumericForm::Bare => SqlType::NUMERIC,
        SqlType::Array(element) => SqlType::Array(Box::new(steady(element))),
        other => other.clone(),
    }
}
