//! Grouping of one batch, with DataFusion's accumulators.

use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, AsArray, UInt32Array, new_empty_array};
use datafusion::arrow::compute::SortOptions;
use datafusion::arrow::datatypes::{Field, Schema};
use datafusion::common::DFSchema;
use datafusion::logical_expr::{self, EmitTo, Expr, ExprSchemable};
use datafusion::physical_expr::PhysicalExpr;
use datafusion::physical_expr::aggregate::{AggregateExprBuilder, AggregateFunctionExpr};
use datafusion::physical_expr::expressions::Column;
use datafusion::scalar::ScalarValue;

use super::compile::{Compiled, Compiler};
use super::formula::Formula;
use super::groups::{Groups, is_key_layout};
use super::node::{First, Key, Node};
use super::{Batch, Run};
use crate::error::Result;

pub struct Aggregate {
    pub input: Node,
    pub keys: Vec<Formula>,
    calls: Vec<Call>,
}

struct Call {
    function: AggregateFunctionExpr,
    args: Vec<Formula>,
    filter: Option<Formula>,
}

impl Compiler {
    pub fn aggregate(&mut self, plan: &logical_expr::Aggregate) -> Option<Node> {
        let Compiled { node: input, schema } = self.step(&plan.input)?;
        let is_key = |key: &Expr| {
            !matches!(key, Expr::GroupingSet(_)) && key.get_type(&schema).is_ok_and(|it| is_key_layout(&it))
        };
        let keys = self.formulas(Some(&plan.group_expr).filter(|keys| keys.iter().all(is_key))?, &schema)?;
        let calls = plan.aggr_expr.iter().map(|call| self.call(call, &schema)).collect::<Option<_>>()?;
        let mut aggregate = Aggregate { input, keys, calls };
        if let Some(first) = aggregate.needs_only_first() {
            aggregate.input.keep_first(&first);
        }
        Some(Node::Aggregate(Box::new(aggregate)))
    }

    fn call(&mut self, call: &Expr, input: &DFSchema) -> Option<Call> {
        let Expr::AggregateFunction(call) = call.clone().unalias() else { return None };
        let params = Some(call.params).filter(|it| it.order_by.is_empty() && it.null_treatment.is_none())?;
        let field = |(at, arg): (usize, &Expr)| Some(Field::new(at.to_string(), arg.get_type(input).ok()?, true));
        let fields = params.args.iter().enumerate().map(field).collect::<Option<Vec<_>>>()?;
        let column = |(at, field): (usize, &Field)| Arc::new(Column::new(field.name(), at)) as Arc<dyn PhysicalExpr>;
        let function = AggregateExprBuilder::new(call.func, fields.iter().enumerate().map(column).collect())
            .schema(Arc::new(Schema::new(fields)))
            .alias("aggregate")
            .with_distinct(params.distinct);
        Some(Call {
            function: function.build().ok()?,
            args: self.formulas(&params.args, input)?,
            filter: params.filter.map_or(Some(None), |filter| self.formula(&filter, input, true).map(Some))?,
        })
    }
}

impl Aggregate {
    /// A lone `min` or `max` needs one row of each group.
    fn needs_only_first(&self) -> Option<First> {
        let [Call { function, args, filter: None }] = &self.calls[..] else { return None };
        let descending = ["min", "max"].iter().position(|name| *name == function.fun().name())? == 1;
        Some(First {
            per: self.keys.iter().map(Formula::source).collect::<Option<_>>()?,
            order: vec![(args.first()?.source()?, SortOptions { descending, nulls_first: false })],
            count: 1,
        })
    }

    pub fn run(&self, run: Run, keys: &[Key]) -> Result<Batch> {
        let input = self.input.run(run, keys)?;
        let keys = Formula::columns(&self.keys, run, &input)?;
        let groups = (!self.keys.is_empty()).then(|| Groups::new(&keys.columns, input.rows));
        let mut result = groups.as_ref().map_or(Ok(Batch::ONE_ROW), |groups| keys.take(&groups.firsts()))?;
        for call in &self.calls {
            result.columns.push(match &groups {
                None => call.of_all(run, input.clone())?.to_array()?,
                Some(groups) => call.of_groups(run, &input, groups)?,
            });
        }
        Ok(result)
    }
}

impl Call {
    fn of_all(&self, run: Run, mut rows: Batch) -> Result<ScalarValue> {
        if let Some(filter) = &self.filter {
            rows = filter.keep(run, rows)?;
        }
        let mut accumulator = self.function.create_accumulator()?;
        if rows.rows > 0 {
            accumulator.update_batch(&Formula::columns(&self.args, run, &rows)?.columns)?;
        }
        Ok(accumulator.evaluate()?)
    }

    fn of_groups(&self, run: Run, rows: &Batch, groups: &Groups) -> Result<ArrayRef> {
        if groups.count() == 0 {
            return Ok(new_empty_array(self.function.field().data_type()));
        }
        if self.function.groups_accumulator_supported() {
            let filter = self.filter.as_ref().map(|filter| filter.column(run, rows)).transpose()?;
            let args = Formula::columns(&self.args, run, rows)?.columns;
            let mut accumulator = self.function.create_groups_accumulator()?;
            accumulator.update_batch(
                &args,
                &groups.of_rows,
                filter.as_ref().map(AsArray::as_boolean),
                groups.count(),
            )?;
            return Ok(accumulator.evaluate(EmitTo::All)?);
        }
        let mut members = vec![Vec::new(); groups.count()];
        (0..).zip(&groups.of_rows).for_each(|(row, group)| members[*group].push(row));
        let values = members.into_iter().map(|own: Vec<u32>| self.of_all(run, rows.take(&UInt32Array::from(own))?));
        Ok(ScalarValue::iter_to_array(values.collect::<Result<Vec<_>>>()?)?)
    }
}
