//! A join that runs one side first, and passes the keys of those rows to the other.

use datafusion::arrow::array::{AsArray, UInt32Array};
use datafusion::arrow::datatypes::DataType;

use super::formula::Formula;
use super::groups::Groups;
use super::node::{Estimate, Key, Node};
use super::{Batch, Run, Table};
use crate::error::Result;
use crate::storage::Row;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    Inner,
    /// It keeps each row of the first side.
    Outer,
    /// The rows of the first side that have a partner, or that have none.
    Semi,
    Anti,
    /// The rows of the second side that have a partner.
    SemiOfSecond,
}

pub struct Join {
    pub kind: Kind,
    pub first: Node,
    pub second: Node,
    /// What must be equal, over each side's own columns.
    pub keys: [Vec<Formula>; 2],
    /// Over the columns of both sides.
    pub filter: Option<Formula>,
    pub first_width: usize,
    pub second_layouts: Vec<DataType>,
}

/// For each pair of rows, its row of the first side and of the second, by the first and then the second.
type Pairs = Vec<(u32, u32)>;

impl Join {
    pub fn passes(&self, column: usize) -> Option<usize> {
        (self.kind != Kind::SemiOfSecond && column < self.first_width).then_some(column)
    }

    pub fn keeps_all_of_first(&self) -> bool {
        self.kind == Kind::Outer
    }

    /// The columns of the second side that are given keys.
    pub fn keyed_columns(&self) -> Vec<usize> {
        self.keys[1].iter().filter_map(Formula::source).collect()
    }

    pub fn estimate(&self, tables: &[Table], keyed: &[usize], count: f64) -> Estimate {
        let first = self.first.estimate(tables, keyed, count);
        let second = self.second.estimate(tables, &self.keyed_columns(), first.rows);
        let both = joined(first, second, !self.keys[0].is_empty());
        match self.kind {
            Kind::Inner | Kind::Outer => both,
            Kind::Semi | Kind::Anti => Estimate { rows: first.rows, ..both },
            Kind::SemiOfSecond => Estimate { rows: second.rows, ..both },
        }
    }

    pub fn run(&self, run: Run, keys: &[Key]) -> Result<Batch> {
        let first = self.first.run(run, keys)?;
        let (second, mut pairs) = match first.rows {
            0 => (Batch::empty(&self.second_layouts), Vec::new()),
            _ => self.pair_up(run, &first)?,
        };
        if let Some(filter) = self.filter.as_ref().filter(|_| !pairs.is_empty()) {
            let both = side_by_side(&first, &second, pairs.iter().map(|(own, other)| (*own, Some(*other))))?;
            let truths = filter.column(run, &both)?;
            let mut truths = truths.as_boolean().iter();
            pairs.retain(|_| truths.next() == Some(Some(true)));
        }
        let where_paired = |batch: &Batch, row_of: fn(&(u32, u32)) -> u32, wanted: bool| {
            let mut is_paired = vec![false; batch.rows];
            pairs.iter().for_each(|pair| is_paired[row_of(pair) as usize] = true);
            (0..batch.rows as u32).filter(move |row| is_paired[*row as usize] == wanted)
        };
        let paired = pairs.iter().map(|(own, other)| (*own, Some(*other)));
        match self.kind {
            Kind::Inner => side_by_side(&first, &second, paired),
            Kind::Outer => {
                let mut all: Vec<_> =
                    paired.chain(where_paired(&first, |it| it.0, false).map(|row| (row, None))).collect();
                all.sort_by_key(|(own, _)| *own);
                side_by_side(&first, &second, all.into_iter())
            }
            Kind::Semi | Kind::Anti => {
                first.take(&UInt32Array::from_iter_values(where_paired(&first, |it| it.0, self.kind == Kind::Semi)))
            }
            Kind::SemiOfSecond => second.take(&UInt32Array::from_iter_values(where_paired(&second, |it| it.1, true))),
        }
    }

    /// Runs the second side, and finds the pairs of rows whose keys are equal.
    fn pair_up(&self, run: Run, first: &Batch) -> Result<(Batch, Pairs)> {
        let own_keys = Formula::columns(&self.keys[0], run, first)?;
        let groups = Groups::new(&own_keys.columns, first.rows);
        let distinct = if groups.count() < first.rows { own_keys.take(&groups.firsts())? } else { own_keys.clone() };
        let passed =
            self.keys[1].iter().zip(distinct.columns).filter_map(|(key, values)| Some((key.source()?, values)));
        let second = self.second.run(run, &passed.collect::<Vec<_>>())?;
        let other_keys = Formula::columns(&self.keys[1], run, &second)?.columns;

        let has_nulls = other_keys.iter().any(|values| values.null_count() > 0);
        let found = groups.find(&other_keys, second.rows).enumerate().filter_map(|(at, group)| {
            Some((group.filter(|_| !has_nulls || Row { columns: &other_keys, at }.is_whole())?, at as u32))
        });
        let mut partners: Vec<(usize, u32)> = found.collect();
        partners.sort_unstable();
        if self.filter.is_none() && matches!(self.kind, Kind::Semi | Kind::Anti) {
            partners.dedup_by_key(|(group, _)| *group);
        }
        let mut starts = vec![0; groups.count() + 1];
        partners.iter().for_each(|(group, _)| starts[group + 1] += 1);
        (1..starts.len()).for_each(|group| starts[group] += starts[group - 1]);
        let of_group = |group: &usize| &partners[starts[*group]..starts[group + 1]];
        let count = groups.of_rows.iter().map(|group| of_group(group).len()).sum();
        run.spend(count, || first.width() + second.width())?;
        let mut pairs = Vec::with_capacity(count);
        for (row, group) in (0..).zip(&groups.of_rows) {
            pairs.extend(of_group(group).iter().map(|(_, partner)| (row, *partner)));
        }
        Ok((second, pairs))
    }
}

/// The estimate for an inner join, given that of its second side for the first one's keys.
pub fn joined(first: Estimate, second: Estimate, has_keys: bool) -> Estimate {
    let rows = if has_keys { first.rows.max(second.rows) } else { first.rows * second.rows };
    Estimate { rows, work: first.work + second.work + if has_keys { first.rows } else { rows } }
}

fn side_by_side(
    first: &Batch,
    second: &Batch,
    pairs: impl Iterator<Item = (u32, Option<u32>)> + Clone,
) -> Result<Batch> {
    let mut both = first.take(&UInt32Array::from_iter_values(pairs.clone().map(|(own, _)| own)))?;
    both.columns.extend(second.take(&pairs.map(|(_, other)| other).collect())?.columns);
    Ok(both)
}
