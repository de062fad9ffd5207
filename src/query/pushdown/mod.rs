//! Pushdown: which part of a plan goes to which source, and as what SQL.
//!
//! [`push_down`] walks an optimized plan from its leaves. Each remote scan starts a *query builder*, and each step
//! above is added to the builder if the source can do it with PostgreSQL's result. The first step that it cannot do
//! ends the statement, with a reason that `EXPLAIN` shows.
//!
//! ```text
//! Limit 10                                   Projection: upper(name)
//!   Sort: placed DESC                  =>      Remote: SELECT TOP (@P1) t1.[name] FROM ...
//!     Projection: upper(name), placed                  WHERE t1.[kind] = @P2 AND <exact test>
//!       Filter: kind = 'web'                           ORDER BY t1.[placed] DESC
//!         Scan: erp.sales.dbo.orders
//! ```
//!
//! `translate` turns expressions into SQL by way of the source's dialect, `QueryBuilder` and its steps build
//! statements, `rewrite` walks the plan, and `scan` and `key_join` run the result. `write` has the statements that
//! change rows.

mod aggregate;
mod builder;
mod digest;
mod history;
mod join;
mod key_join;
mod order;
mod partial;
mod profile;
mod relation;
mod request;
mod rewrite;
mod scan;
mod select;
mod size;
mod steps;
mod translate;
mod unreadable;
mod unset;
mod window;
mod write;

use std::sync::Arc;

use async_trait::async_trait;
use datafusion::catalog::Session;
use datafusion::logical_expr::physical_planning_context::PhysicalPlanningContext;
use datafusion::logical_expr::{LogicalPlan, UserDefinedLogicalNode};
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_planner::{ExtensionPlanner, PhysicalPlanner};
use key_join::{KeyJoinExec, ReplayExec};

use crate::source::{RemoteStatement, Server};

pub use digest::Digest;
pub use history::{History, Sent, Traffic, describe_parameters, shortened};
pub use order::order_joins;
pub use partial::regroup;
pub use relation::{RemoteRelation, RemoteRows};
pub use rewrite::push_down;
pub use scan::{Bulk, RemoteExec};
pub use size::rows_of;
pub use translate::without_cast;
pub use unset::is_unset;
pub use write::{Returning, Verb, Write, command};

/// A step that a source can take, or why it cannot.
type Pushed<T> = Result<T, Local>;

/// Why something stays local, as the end of a sentence.
#[derive(Clone, Debug)]
struct Local(String);

impl Local {
    fn because(reason: impl Into<String>) -> Self {
        Self(reason.into())
    }
}

/// The statement that a leaf of `push_down`'s result sends, and the server that it goes to, unless it is sent in parts.
pub fn request(leaf: &LogicalPlan) -> Option<(Arc<Server>, RemoteStatement)> {
    let LogicalPlan::Extension(extension) = leaf else { return None };
    let request::Leaf::Remote(request) = extension.node.as_any().downcast_ref()? else { return None };
    let is_whole = request.divisible().is_none_or(|read| !read.is_large);
    is_whole.then(|| (request.query.server.clone(), request.query.statement(Vec::new())))
}

/// Turns the nodes that `push_down` makes into operators, which record what they send in `history`.
pub fn planner(history: Arc<History>) -> Arc<dyn ExtensionPlanner + Send + Sync> {
    Arc::new(Planner { history })
}

struct Planner {
    history: Arc<History>,
}

#[async_trait]
impl ExtensionPlanner for Planner {
    async fn plan_extension(
        &self,
        planner: &dyn PhysicalPlanner,
        node: &dyn UserDefinedLogicalNode,
        _logical_inputs: &[&LogicalPlan],
        inputs: &[Arc<dyn ExecutionPlan>],
        session: &dyn Session,
        context: &PhysicalPlanningContext,
    ) -> datafusion::error::Result<Option<Arc<dyn ExecutionPlan>>> {
        Ok(match node.as_any().downcast_ref() {
            Some(request::Leaf::Remote(request)) => Some(Arc::new(RemoteExec::new(request, &self.history))),
            Some(request::Leaf::Replay { join, schema, rows }) => Some(Arc::new(ReplayExec::new(*join, schema, *rows))),
            None => match node.as_any().downcast_ref::<key_join::KeyJoin>() {
                Some(join) => {
                    let key = planner.create_physical_expr(&join.key, join.small.schema(), session, context)?;
                    Some(Arc::new(KeyJoinExec::new(join, key, inputs)?))
                }
                None => None,
            },
        })
    }
}
