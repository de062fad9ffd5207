//! The short path: a query that is planned once, and then runs for any values without a planner.
//!
//! Planning costs a hundred times what a key lookup does. So a query that comes again is bound with
//! placeholders for its values and optimized into a [`GenericPlan`]. If that is a few plain [`steps`] on top of one
//! stored table, [`lookup`] serves it from an index. If one source can do all but such steps, [`relay`]
//! sends it there. For anything else there is no generic plan, and where a generic plan cannot be sure of the
//! answer for some values, it declines. Both take the long path.

mod entries;
mod lookup;
mod placeholders;
mod relay;
mod steps;

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use datafusion::common::tree_node::TreeNode;
use datafusion::logical_expr::{Expr, LogicalPlan};
pub use entries::{Entry, PlanCache, PlanKey, Prepared};
use futures::{StreamExt, stream};
pub use lookup::Sought;

use super::bind::Parameters;
use super::metadata::Metadata;
use super::optimize::optimize;
use super::{Backend, Caller, Engine, nodes};
use crate::error::{Error, Result};
use crate::functions::Builtin;
use crate::sql::Query;
use crate::txn::State;
use crate::types::{Batches, Column, SqlType, Value};

/// A time that differs from any other in every field.
const LONG_AGO: i64 = ((400 * 24 + 1) * 3600 + 61) * 1_000_000 + 1001;

/// It holds its user's rights and logins and the definitions as they were, so whoever keeps one must
/// drop it when any of those change. It must also be short-lived, since `'today'` is folded in.
pub struct GenericPlan {
    pub query: Query,
    /// A value must have the type at its place.
    pub parameters: Vec<SqlType>,
    pub columns: Arc<[Column]>,
    /// Such as that a cached table is stale.
    pub warnings: Vec<Error>,
    /// Whether it calls no function that may take long over one row.
    pub is_light: bool,
    way: Way,
}

enum Way {
    Lookup(Arc<lookup::Lookup>),
    Relay(Arc<relay::Relay>),
}

/// A generic plan with its values. Nothing has run yet.
pub enum Quick {
    Lookup(Sought),
    Relay(relay::BuiltQuery),
}

/// Stands in for a connection, and notes whether it was asked for a setting.
#[derive(Default)]
struct Watch(AtomicBool);

impl Backend for Watch {
    fn setting(&self, _name: &str) -> Option<String> {
        self.0.store(true, Ordering::Relaxed);
        None
    }
}

impl Engine {
    /// `sample` are values that the query came with. Those of type `Unknown` take the type that their place asks for.
    pub async fn generic_plan(
        self: &Arc<Self>,
        query: &Query,
        caller: &Caller,
        sample: &[Value],
    ) -> Option<GenericPlan> {
        let (mut metadata, mut parameters) =
            (Metadata::default(), sample.iter().map(|value| value.ty.clone()).collect::<Vec<_>>());
        if parameters.contains(&SqlType::Unknown) {
            let inferred = self
                .bind(query.into(), caller, Parameters::Placeholders(&parameters), &mut metadata)
                .await
                .ok()?
                .parameters;
            parameters
                .iter_mut()
                .zip(inferred)
                .filter(|(ty, _)| **ty == SqlType::Unknown)
                .for_each(|(ty, new)| *ty = new.unlimited());
        }
        let bound =
            self.bind(query.into(), caller, Parameters::Placeholders(&parameters), &mut metadata).await.ok()?.plan;
        let plan = optimize(bound.logical.clone()).ok()?;
        if !bound.locks.tables.is_empty()
            || !is_pure(&plan)
            || !placeholders::are_only_compared(&plan, parameters.len())
        {
            return None;
        }
        // A plan that is the same at another time, and asks for no setting, holds for any connection.
        let watch = Arc::<Watch>::default();
        let other = Caller { now: caller.now - LONG_AGO, process_id: 0, backend: watch.clone(), ..caller.clone() };
        let again =
            self.bind(query.into(), &other, Parameters::Placeholders(&parameters), &mut metadata).await.ok()?.plan;
        if watch.0.load(Ordering::Relaxed) || expressions(&again.logical) != expressions(&bound.logical) {
            return None;
        }
        let is_light = !nodes::plan_contains(&plan, may_take_long);
        let way = match lookup::Lookup::new(&plan, !bound.warnings.is_empty()) {
            Some(lookup) => Way::Lookup(Arc::new(lookup)),
            None => {
                let values = placeholders::typed(sample.to_vec(), &parameters, caller.zone, caller.date_order)?;
                let long = self.bind(query.into(), caller, Parameters::Values(&values), &mut metadata).await.ok()?.plan;
                Way::Relay(Arc::new(relay::Relay::new(self, plan, &long, &values, &metadata).await?))
            }
        };
        Some(GenericPlan {
            query: query.clone(),
            parameters,
            columns: bound.columns.into(),
            warnings: bound.warnings,
            is_light,
            way,
        })
    }
}

impl GenericPlan {
    pub fn is_remote(&self) -> bool {
        matches!(self.way, Way::Relay(_))
    }

    /// The values with the generic plan's types, if they can have those and none is NULL.
    pub fn typed(
        &self,
        values: Vec<Value>,
        zone: crate::types::Zone,
        order: crate::types::DateOrder,
    ) -> Option<Vec<Value>> {
        placeholders::typed(values, &self.parameters, zone, order)
    }

    /// As [`GenericPlan::fill`], if that gives a lookup of a few rows.
    pub fn seek_few(&self, state: &State, values: &[Value]) -> Option<Sought> {
        let Way::Lookup(lookup) = &self.way else { return None };
        lookup.seek(state, values).filter(|sought| sought.is_few() && self.is_light && self.warnings.is_empty())
    }

    /// Takes what [`GenericPlan::typed`] returned.
    pub async fn fill(&self, state: &State, values: &[Value]) -> Option<Quick> {
        match &self.way {
            Way::Lookup(lookup) => lookup.seek(state, values).map(Quick::Lookup),
            Way::Relay(relay) => Box::pin(relay.build(values)).await.map(Quick::Relay),
        }
    }
}

impl Quick {
    /// Whether it takes only microseconds.
    pub fn is_slight(&self) -> bool {
        matches!(self, Self::Lookup(sought) if sought.is_few())
    }

    /// `None` if the source's table is no longer what the generic plan was made for.
    pub async fn run(self, values: &[Value]) -> Result<Option<Batches>> {
        match self {
            Self::Lookup(sought) => Ok(Some(stream::iter(sought.rows(values)?).map(Ok).boxed())),
            Self::Relay(built) => Box::pin(built.send()).await,
        }
    }
}

/// Whether it calls only functions whose results follow from their arguments.
fn is_pure(plan: &LogicalPlan) -> bool {
    !nodes::plan_contains(plan, |expr| {
        expr.is_volatile_node() || matches!(expr, Expr::ScalarFunction(_)) && Builtin::of(expr).is_none()
    })
}

/// Whether an expression works on values of any length.
fn may_take_long(expr: &Expr) -> bool {
    let is_long = |ty: &SqlType| ty.size() < 0 && !ty.is_number();
    Builtin::of(expr).is_some_and(|(call, _)| call.args.iter().chain([&call.returns]).any(is_long))
}

fn expressions(plan: &LogicalPlan) -> Vec<Expr> {
    let mut all = Vec::new();
    // Nothing in the walk can fail.
    let _ = plan.exists(|node| {
        all.extend(node.expressions());
        Ok(false)
    });
    all
}
