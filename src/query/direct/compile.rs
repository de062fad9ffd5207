//! From an optimized plan to the steps of a program. Each function returns `None` for what a program cannot do.

use datafusion::arrow::compute::SortOptions;
use datafusion::common::DFSchema;
use datafusion::logical_expr::utils::split_conjunction;
use datafusion::logical_expr::{
    Expr, ExprSchemable, FetchType, Filter, LogicalPlan, Operator, SkipType, SortExpr, Window,
};
use datafusion::scalar::ScalarValue;

use super::Table;
use super::formula::Formula;
use super::groups::is_key_layout;
use super::node::{First, Node, Order};
use crate::query::barrier::Barrier;
use crate::query::nodes;
use crate::query::optimize::zeros::with_zeros_tied;
use crate::storage::{Comparison, Rows};

/// The most steps and parts of expressions in a program, and the most scans.
const MAX_STEPS: usize = 4_096;
const MAX_SCANS: usize = 32;

pub struct Compiler {
    /// What each scan reads.
    pub sources: Vec<Rows>,
    pub tables: Vec<Table>,
    /// The id of the placeholder at each position of a run's values.
    pub placeholders: Vec<String>,
    pub samples: Vec<ScalarValue>,
    steps: usize,
}

/// A step and its columns, which may stand in another order than the plan's, and may be more.
pub struct Compiled {
    pub node: Node,
    pub schema: DFSchema,
}

impl Compiler {
    pub fn new(samples: &[ScalarValue]) -> Self {
        let placeholders = (1..=samples.len()).map(|number| format!("${number}")).collect();
        Self { sources: Vec::new(), tables: Vec::new(), placeholders, samples: samples.to_vec(), steps: 0 }
    }

    pub fn count_step(&mut self) -> Option<()> {
        self.steps += 1;
        (self.steps <= MAX_STEPS && self.tables.len() <= MAX_SCANS).then_some(())
    }

    /// A step with exactly the plan's columns.
    pub fn query(&mut self, plan: &LogicalPlan) -> Option<Node> {
        let input = self.step(plan)?;
        self.project(input, &nodes::columns(plan))
    }

    pub fn step(&mut self, plan: &LogicalPlan) -> Option<Compiled> {
        self.count_step()?;
        let node = match plan {
            LogicalPlan::TableScan(scan) => self.scan(scan, Vec::new())?,
            LogicalPlan::Filter(filter) => return self.filter(filter),
            LogicalPlan::Projection(projection) => {
                let input = self.step(&projection.input)?;
                self.project(input, &projection.expr)?
            }
            LogicalPlan::Join(join) => return self.join(plan, join),
            LogicalPlan::Aggregate(aggregate) => self.aggregate(aggregate)?,
            LogicalPlan::Window(window) => self.number(window)?,
            LogicalPlan::Sort(sort) => {
                let Compiled { mut node, schema } = self.step(&sort.input)?;
                let order = self.order(&sort.expr, &schema)?;
                if let Some(first) = sort.fetch.and_then(|fetch| First::of(&order, 0, fetch)) {
                    node.keep_first(&first);
                }
                let input = Box::new(Node::Sort(Box::new(node), order));
                return Some(Compiled {
                    node: Node::Limit { input, skip: 0, fetch: sort.fetch.unwrap_or(usize::MAX) },
                    schema,
                });
            }
            LogicalPlan::Limit(limit) => {
                let (SkipType::Literal(skip), FetchType::Literal(fetch)) =
                    (limit.get_skip_type().ok()?, limit.get_fetch_type().ok()?)
                else {
                    return None;
                };
                let Compiled { mut node, schema } = self.step(&limit.input)?;
                if let Some(first) = fetch.and_then(|fetch| First::of(&[], 0, fetch.saturating_add(skip))) {
                    node.keep_first(&first);
                }
                let node = Node::Limit { input: Box::new(node), skip, fetch: fetch.unwrap_or(usize::MAX) };
                return Some(Compiled { node, schema });
            }
            LogicalPlan::Union(union) => {
                Node::Union(union.inputs.iter().map(|input| self.query(input)).collect::<Option<_>>()?)
            }
            LogicalPlan::EmptyRelation(empty) if !empty.produce_one_row => {
                Node::Empty(empty.schema.fields().iter().map(|field| field.data_type().clone()).collect())
            }
            LogicalPlan::EmptyRelation(empty) if empty.schema.fields().is_empty() => Node::Values(vec![Vec::new()]),
            LogicalPlan::Values(values) if !values.values.is_empty() => Node::Values(
                values.values.iter().map(|row| self.formulas(row, &DFSchema::empty())).collect::<Option<_>>()?,
            ),
            _ if Barrier::of(plan).is_some() => return self.step(plan.inputs().first()?),
            _ => return None,
        };
        Some(Compiled { node, schema: DFSchema::clone(plan.schema()) })
    }

    fn project(&mut self, Compiled { mut node, schema }: Compiled, exprs: &[Expr]) -> Option<Node> {
        let formulas = self.formulas(exprs, &schema)?;
        let picks = formulas.iter().map(|formula| if let Formula::Column(at) = formula { Some(*at) } else { None });
        match (picks.collect::<Option<Vec<_>>>(), &mut node) {
            (Some(picks), _) if picks.iter().copied().eq(0..schema.fields().len()) => {}
            (Some(picks), Node::Scan(scan)) => scan.pick(&picks),
            _ => return Some(Node::Project(Box::new(node), formulas)),
        }
        Some(node)
    }

    fn filter(&mut self, filter: &Filter) -> Option<Compiled> {
        let conditions = split_conjunction(&filter.predicate);
        if let LogicalPlan::TableScan(scan) = &*filter.input {
            return Some(Compiled {
                node: self.scan(scan, conditions)?,
                schema: DFSchema::clone(&scan.projected_schema),
            });
        }
        let Compiled { mut node, schema } = self.step(&filter.input)?;
        for Comparison { column, operator, operands } in conditions.into_iter().filter_map(Comparison::of) {
            if let (Operator::Eq | Operator::Lt | Operator::LtEq, [Expr::Literal(most, _)]) = (operator, &operands[..])
                && most.data_type().is_integer()
                && let Ok(most) = most.to_string().parse()
            {
                node.limit_number(schema.maybe_index_of_column(column)?, most);
            }
        }
        Some(Compiled { node: Node::Filter(Box::new(node), self.formula(&filter.predicate, &schema, true)?), schema })
    }

    fn order(&mut self, keys: &[SortExpr], input: &DFSchema) -> Option<Order> {
        let key = |key: &SortExpr| {
            let formula = self.formula(&with_zeros_tied(key.expr.clone(), input).ok()?, input, false)?;
            Some((formula, SortOptions::new(!key.asc, key.nulls_first)))
        };
        keys.iter().map(key).collect()
    }

    /// A lone `row_number()`, which is what a limit for each outer row becomes.
    fn number(&mut self, window: &Window) -> Option<Node> {
        let [call] = &window.window_expr[..] else { return None };
        let Expr::WindowFunction(call) = call.clone().unalias() else { return None };
        let (schema, per) = (window.input.schema(), &call.params.partition_by);
        if call.fun.name() != "row_number"
            || !per.iter().all(|key| key.get_type(schema).is_ok_and(|it| is_key_layout(&it)))
        {
            return None;
        }
        let keys: Vec<SortExpr> =
            per.iter().map(|key| key.clone().sort(true, false)).chain(call.params.order_by.clone()).collect();
        Some(Node::Number {
            input: Box::new(self.query(&window.input)?),
            order: self.order(&keys, schema)?,
            partitioned_by: per.len(),
            width: schema.fields().len(),
        })
    }
}
