//! Adding `GROUP BY`, `DISTINCT` and aggregates to a query builder.
//!
//! Keys that are more than columns are computed in an inner select, because SQL Server and MySQL
//! cannot tell that two expressions with parameters are the same:
//!
//! ```text
//! SELECT <name from t2.c1>, SUM(t2.c2)
//! FROM (SELECT <key of t1.name> AS c1, t1.qty AS c2 FROM parts AS t1) AS t2 GROUP BY t2.c1
//! ```

use std::sync::Arc;

use datafusion::common::DFSchemaRef;
use datafusion::logical_expr::expr::AggregateFunction;
use datafusion::logical_expr::{Expr, when};

use super::builder::{Derived, QueryBuilder, slots_in};
use super::translate::{Scope, can_fail};
use super::{Local, Pushed};
use crate::source::dialect::{Form, Key, Purpose, Sql, Term, standard};
use crate::sql;
use crate::types::SqlType;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Groups {
    Whole,
    /// The source may split a group into several, since linkwire merges them afterwards.
    Split,
}

/// An aggregate, with the term that it takes from each row.
pub enum Fold {
    CountRows,
    Count {
        counted: Sql,
        distinct: bool,
    },
    Sum(Term),
    /// `min` or `max`. If `key` is only approximate, `odd` is the condition that finds the values that it misplaces.
    Extreme {
        function: Form,
        key: Key,
        odd: Option<Sql>,
        ty: SqlType,
    },
}

impl QueryBuilder {
    /// Adds a grouping. `keys` and `aggregates` are expressions over the slots, and `schema` has a field for each.
    pub fn aggregate(
        mut self,
        keys: &[Expr],
        aggregates: &[Expr],
        schema: &DFSchemaRef,
        groups: Groups,
    ) -> Pushed<Self> {
        self.require_exact()?;
        // A source may move a later condition on a key to the rows.
        keys.iter().try_for_each(|key| self.require_leakproof(key))?;
        self.forget_order();
        self.open();
        self.select.order.clear();
        let scope = self.scope();
        let terms: Vec<Term> = keys.iter().map(|key| scope.operand(key)).collect::<Pushed<_>>()?;
        let mut group: Vec<Key> = terms.iter().map(|term| scope.key(term, Purpose::Group)).collect::<Pushed<_>>()?;
        let mut folds: Vec<Fold> =
            aggregates.iter().map(|aggregate| Fold::of(&scope, aggregate, groups)).collect::<Pushed<_>>()?;
        group.extend(folds.iter().filter_map(Fold::set_apart));

        let is_column = |(term, key): (&Term, &Key)| term.stored.as_ref().is_some_and(|stored| stored.sql == key.sql);
        let direct = terms.len() == group.len() && terms.iter().zip(&group).all(is_column);
        if !direct {
            let mut derived = Derived::new(self.dialect(), self.counters.table());
            let inputs = group.iter_mut().map(|key| &mut key.sql).chain(folds.iter_mut().filter_map(Fold::input));
            inputs.for_each(|input| *input = derived.export(input));
            self.select = derived.of(&self.select);
        }

        let values = terms.into_iter().zip(&group).map(|(term, key)| match direct {
            true => term,
            false => Term { nullable: term.nullable, ..Term::new(sql!(key.back, key.sql), term.ty) },
        });
        let results: Vec<Term> =
            folds.into_iter().map(|fold| self.result(fold, &Sql::default())).collect::<Pushed<_>>()?;
        self.slots.clear();
        let columns = values.chain(results).zip(schema.fields());
        self.outputs = columns.map(|(term, field)| self.add_computed(term, field)).collect::<Pushed<_>>()?;
        self.schema = Arc::clone(schema);
        self.size.group(slots_in(&self.outputs[..keys.len()]));
        self.select.group = Some(group.into_iter().map(|key| key.sql).collect());
        self.select.passed.clear();
        self.unreduced_windows.clear();
        Ok(self)
    }

    /// `over` is the window that the aggregate is computed over, or is empty.
    pub fn result(&self, fold: Fold, over: &Sql) -> Pushed<Term> {
        let form = |form| self.dialect().form(form);
        let count = |counted| Term {
            nullable: false,
            ..Term::new(sql!("{}{}", self.dialect().count(&counted), over), SqlType::Int8)
        };
        Ok(match fold {
            Fold::CountRows => count(sql!(form(Form::AllRows))),
            Fold::Count { counted, distinct: true } => count(sql!(form(Form::Distinct), counted)),
            Fold::Count { counted, distinct: false } => count(counted),
            Fold::Sum(term) => (self.dialect().sum(&term, over))
                .ok_or_else(|| Local(format!("the source could round or overflow a sum of {}", term.ty)))?,
            Fold::Extreme { function, key, ty, .. } => {
                Term::new(sql!(key.back, sql!("{}{}", sql!(form(function), key.sql), over)), ty)
            }
        })
    }
}

impl Fold {
    pub fn of(scope: &Scope, aggregate: &Expr, groups: Groups) -> Pushed<Self> {
        let unknown = |name: &str| Local(format!("the aggregate {name} is not sent to sources"));
        let Expr::AggregateFunction(AggregateFunction { func, params }) = aggregate else {
            return Err(unknown("here"));
        };
        let [argument] = params.args.as_slice() else { return Err(unknown(func.name())) };
        let filtered = |value: Expr| match &params.filter {
            Some(filter) => when((**filter).clone(), value).end().map_err(|_| unknown(func.name())),
            None => Ok(value),
        };
        let operand = || scope.operand(&filtered(argument.clone())?);
        let extreme = |function| {
            let term = operand()?;
            let (key, odd) = match scope.key(&term, Purpose::Extreme) {
                Err(_)
                    if groups == Groups::Split
                        && let Some((key, odd)) = scope.rough_order(&term) =>
                {
                    (key, Some(odd))
                }
                exact => (exact?, None),
            };
            Ok(Self::Extreme { function, key, odd, ty: term.ty })
        };
        match (func.name(), params.distinct) {
            ("count", true) => Ok(Self::Count { counted: scope.key(&operand()?, Purpose::Equal)?.sql, distinct: true }),
            ("count", false) => {
                let term = scope.operand(argument).ok();
                let always = term.as_ref().is_some_and(|term| !term.nullable && !can_fail(argument));
                // Not every type of text can be counted.
                if let Some(term) = term.filter(|term| !always && term.ty.is_number() && params.filter.is_none()) {
                    return Ok(Self::Count { counted: term.sql, distinct: false });
                }
                let present = (!always).then(|| argument.clone().is_not_null());
                let Some(counts) = params.filter.as_deref().cloned().into_iter().chain(present).reduce(Expr::and)
                else {
                    return Ok(Self::CountRows);
                };
                let counted = standard::only_if(&scope.condition(&counts).exact?, 1_u8);
                Ok(Self::Count { counted, distinct: false })
            }
            ("sum", false) => Ok(Self::Sum(operand()?)),
            ("min" | "bool_and", _) => extreme(Form::Min),
            ("max" | "bool_or", _) => extreme(Form::Max),
            // Any value of the group will do.
            ("first_value", false) if groups == Groups::Split && params.order_by.is_empty() => extreme(Form::Min),
            (name, _) => Err(unknown(name)),
        }
    }

    /// An extra grouping key, which puts each misplaced value in a group of its own.
    fn set_apart(&self) -> Option<Key> {
        let Self::Extreme { key, odd: Some(odd), .. } = self else { return None };
        Some(Key::plain(&standard::only_if(odd, &key.sql)))
    }

    fn input(&mut self) -> Option<&mut Sql> {
        match self {
            Self::CountRows => None,
            Self::Count { counted, .. } => Some(counted),
            Self::Sum(term) => Some(&mut term.sql),
            Self::Extreme { key, .. } => Some(&mut key.sql),
        }
    }
}
