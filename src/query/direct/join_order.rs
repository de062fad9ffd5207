//! Which side of a join runs first, by the estimated work. Each input of a run of inner joins is tried as the first, and
//! is followed each time by the one that adds the least.

use datafusion::common::{DFSchema, NullEquality};
use datafusion::logical_expr::{self, Expr, ExprSchemable, JoinType, LogicalPlan, Operator};

use super::compile::{Compiled, Compiler};
use super::groups::is_key_layout;
use super::join::{Join, Kind, joined};
use super::node::{Estimate, Node};
use crate::query::nodes;
use crate::query::optimize::stored::JoinRun;
use crate::storage::unwidened;

/// The most inputs that are ordered together.
const MAX_INPUTS: usize = 12;

type Equality = (Expr, Expr);

impl Compiler {
    pub fn join(&mut self, plan: &LogicalPlan, join: &logical_expr::Join) -> Option<Compiled> {
        if join.null_aware || join.null_equality == NullEquality::NullEqualsNull {
            return None;
        }
        if let Some(run) = JoinRun::of(plan) {
            return self.inner_joins(run);
        }
        let (mut sides, mut keys) = ([self.step(&join.left)?, self.step(&join.right)?], join.on.clone());
        let mut kind = match join.join_type {
            JoinType::Inner => Kind::Inner,
            JoinType::Left | JoinType::Right => Kind::Outer,
            JoinType::LeftSemi | JoinType::RightSemi => Kind::Semi,
            JoinType::LeftAnti | JoinType::RightAnti => Kind::Anti,
            JoinType::Full | JoinType::LeftMark | JoinType::RightMark => return None,
        };
        let mut swaps = matches!(join.join_type, JoinType::Right | JoinType::RightSemi | JoinType::RightAnti);
        let work = |first: usize| self.work_in_order(&sides, &keys, first).0;
        if matches!(kind, Kind::Inner | Kind::Semi) && work(usize::from(!swaps)) < work(usize::from(swaps)) {
            swaps = !swaps;
            kind = if kind == Kind::Semi { Kind::SemiOfSecond } else { kind };
        }
        if swaps {
            sides.reverse();
            keys.iter_mut().for_each(|(left, right)| std::mem::swap(left, right));
        }
        let [first, second] = sides;
        self.pair(kind, first, second, &keys, join.filter.as_ref())
    }

    fn inner_joins(&mut self, JoinRun { inputs, mut keys, mut conditions }: JoinRun) -> Option<Compiled> {
        if inputs.len() > MAX_INPUTS {
            return None;
        }
        let inputs = inputs.iter().map(|input| self.step(input)).collect::<Option<Vec<_>>>()?;
        let orders = (0..inputs.len()).map(|first| self.work_in_order(&inputs, &keys, first));
        let (_, order) = orders.min_by(|a, b| a.0.total_cmp(&b.0))?;
        let mut inputs: Vec<_> = inputs.into_iter().map(Some).collect();
        let mut tree = inputs[order[0]].take()?;
        for next in &order[1..] {
            let next = inputs[*next].take()?;
            let own: Vec<Equality> = keys.iter().filter_map(|key| between(key, &[&tree], &next)).collect();
            keys.retain(|key| between(key, &[&tree], &next).is_none());
            let is_known = |expr: &Expr| reads_only(expr, &[&tree, &next]);
            let others = keys.extract_if(.., |(a, b)| is_known(a) && is_known(b)).map(|(a, b)| a.eq(b));
            let filter = others.chain(conditions.extract_if(.., |it| is_known(it))).collect();
            tree = self.pair(Kind::Inner, tree, next, &own, nodes::chain(Operator::And, filter).as_ref())?;
        }
        (keys.is_empty() && conditions.is_empty()).then_some(tree)
    }

    /// The least work that is found for joining all inputs if one is the first, and their order for that.
    fn work_in_order(&self, inputs: &[Compiled], keys: &[Equality], first: usize) -> (f64, Vec<usize>) {
        let (mut order, mut so_far) = (vec![first], inputs[first].node.estimate(&self.tables, &[], 0.0));
        loop {
            let tree: Vec<&Compiled> = order.iter().map(|input| &inputs[*input]).collect();
            let with = |next: usize| -> (usize, Estimate) {
                let Compiled { node, schema } = &inputs[next];
                let own: Vec<Equality> = keys.iter().filter_map(|key| between(key, &tree, &inputs[next])).collect();
                let columns =
                    own.iter().filter_map(|(_, key)| schema.maybe_index_of_column(unwidened(key).try_as_col()?));
                let second = node.estimate(&self.tables, &columns.collect::<Vec<_>>(), so_far.rows);
                (next, joined(so_far, second, !own.is_empty()))
            };
            let others = (0..inputs.len()).filter(|input| !order.contains(input));
            let Some((next, estimate)) = others.map(with).min_by(|a, b| a.1.work.total_cmp(&b.1.work)) else {
                return (so_far.work, order);
            };
            so_far = estimate;
            order.push(next);
        }
    }

    fn pair(
        &mut self,
        kind: Kind,
        first: Compiled,
        second: Compiled,
        keys: &[Equality],
        filter: Option<&Expr>,
    ) -> Option<Compiled> {
        let layout = |key: &Expr, side: &Compiled| key.get_type(&side.schema).ok().filter(is_key_layout);
        for (own, other) in keys {
            layout(own, &first).filter(|own| Some(own) == layout(other, &second).as_ref())?;
        }
        let both = first.schema.join(&second.schema).ok()?;
        let join = Join {
            kind,
            keys: [
                self.formulas(keys.iter().map(|(own, _)| own), &first.schema)?,
                self.formulas(keys.iter().map(|(_, other)| other), &second.schema)?,
            ],
            filter: filter.map_or(Some(None), |filter| self.formula(filter, &both, true).map(Some))?,
            first_width: first.schema.fields().len(),
            second_layouts: second.schema.fields().iter().map(|field| field.data_type().clone()).collect(),
            first: first.node,
            second: second.node,
        };
        let schema: DFSchema = match kind {
            Kind::Inner | Kind::Outer => both,
            Kind::Semi | Kind::Anti => first.schema,
            Kind::SemiOfSecond => second.schema,
        };
        Some(Compiled { node: Node::Join(Box::new(join)), schema })
    }
}

fn reads_only(expr: &Expr, inputs: &[&Compiled]) -> bool {
    expr.column_refs().iter().all(|column| inputs.iter().any(|input| input.schema.has_column(column)))
}

/// An equality with its side in the tree first, if it has one side there and one in the next input.
fn between((a, b): &Equality, tree: &[&Compiled], next: &Compiled) -> Option<Equality> {
    let fits = |(own, other): &(&Expr, &Expr)| reads_only(own, tree) && reads_only(other, &[next]);
    [(a, b), (b, a)].into_iter().find(fits).map(|(own, other)| (own.clone(), other.clone()))
}
