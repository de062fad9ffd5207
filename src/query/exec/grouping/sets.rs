//! The groups of a `ROLLUP` or `CUBE`. The rows are grouped once by all keys, and each set is made from a finer one's groups.

use datafusion::arrow::array::{ArrayRef, RecordBatch, new_null_array};
use datafusion::common::ScalarValue;
use datafusion::error::Result;
use datafusion::logical_expr::{EmitTo, GroupsAccumulator};
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::aggregates::{AggregateExec, evaluate_group_by};

use super::keys::Keys;
use super::{GroupingExec, Groups, accumulators_of, merge};

const MAX_SETS: usize = 64;

/// The groups of one set. It has NULL for each key that is `absent` from the set.
struct Level<'a> {
    absent: &'a [bool],
    keys: Vec<ArrayRef>,
    /// For each aggregate.
    states: Vec<Vec<ArrayRef>>,
}

/// Without a set of all keys, the finest groups could be far more than those of any set.
pub fn cascade(stage: &AggregateExec) -> bool {
    let sets = stage.group_expr().groups();
    sets.len() <= MAX_SETS && sets.iter().any(|absent| !absent.is_empty() && !absent.contains(&true))
}

/// What tells the sets apart in the result. `row` is any of the input's.
pub fn ids(stage: &AggregateExec, row: &RecordBatch) -> Result<Vec<ScalarValue>> {
    let sets = evaluate_group_by(stage.group_expr(), row)?;
    sets.iter().filter_map(|keys| keys.last()).map(|id| ScalarValue::try_from_array(id, 0)).collect()
}

pub fn states(accumulators: &mut [Box<dyn GroupsAccumulator>]) -> Result<Vec<Vec<ArrayRef>>> {
    accumulators.iter_mut().map(|it| it.state(EmitTo::All)).collect()
}

impl GroupingExec {
    /// A batch for each set, from the groups by all keys.
    pub(super) fn all_sets(&self, finest: &mut Groups) -> Result<Vec<RecordBatch>> {
        let mut sets: Vec<_> = self.stage.group_expr().groups().iter().zip(&finest.set_ids).collect();
        sets.sort_by_key(|(absent, _)| absent.iter().filter(|is_absent| **is_absent).count());
        let keys = std::mem::replace(&mut finest.keys, Keys::new(Vec::new())).columns()?;
        let mut levels = vec![Level { absent: sets[0].0, keys, states: states(&mut finest.accumulators)? }];
        for (absent, _) in &sets[1..] {
            let is_finer = |level: &&Level| level.absent.iter().zip(*absent).all(|(there, here)| !there || *here);
            let finer = levels.iter().filter(is_finer).min_by_key(|level| level.keys[0].len()).unwrap_or(&levels[0]);
            levels.push(self.merged(finer, absent)?);
        }
        let batch = |(Level { mut keys, states, .. }, (_, id)): (Level, (_, &ScalarValue))| {
            let numbers = Vec::from_iter(0..keys[0].len());
            keys.push(id.to_array_of_size(numbers.len())?);
            for (mut accumulator, state) in accumulators_of(&self.stage)?.into_iter().zip(states) {
                accumulator.merge_batch(&state, &numbers, numbers.len())?;
                keys.push(accumulator.evaluate(EmitTo::All)?);
            }
            Ok(RecordBatch::try_new(self.schema(), keys)?)
        };
        levels.into_iter().zip(sets).map(batch).collect()
    }

    fn merged<'a>(&self, finer: &Level, absent: &'a [bool]) -> Result<Level<'a>> {
        let present = Vec::from_iter((0..absent.len()).filter(|at| !absent[*at]));
        let mut groups = Keys::new(present.iter().map(|at| self.widths[*at]).collect());
        let mut accumulators = accumulators_of(&self.stage)?;
        let kept = Vec::from_iter(present.iter().map(|at| finer.keys[*at].clone()));
        merge((&mut groups, &mut accumulators), (&kept, &finer.states), finer.keys[0].len())?;
        let mut keys = Vec::from_iter(finer.keys.iter().map(|it| new_null_array(it.data_type(), groups.count.max(1))));
        present.into_iter().zip(groups.columns()?).for_each(|(at, column)| keys[at] = column);
        Ok(Level { absent, keys, states: states(&mut accumulators)? })
    }
}
