//! The steps of a program: how each runs, and what it is expected to cost.

use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, UInt64Array};
use datafusion::arrow::compute::{SortColumn, SortOptions, lexsort_to_indices};
use datafusion::arrow::datatypes::DataType;

use super::aggregate::Aggregate;
use super::formula::Formula;
use super::join::Join;
use super::scan::Scan;
use super::{Batch, Run, Table};
use crate::error::Result;
use crate::storage::Row;

/// The share of rows that a condition is assumed to pass.
pub const SHARE: f64 = 0.25;

pub enum Node {
    Scan(Box<Scan>),
    Empty(Vec<DataType>),
    Values(Vec<Vec<Formula>>),
    Filter(Box<Node>, Formula),
    Project(Box<Node>, Vec<Formula>),
    Join(Box<Join>),
    Aggregate(Box<Aggregate>),
    Sort(Box<Node>, Order),
    /// Adds `row_number()` as a last column. The first `partitioned_by` keys are those of the partition.
    Number {
        input: Box<Node>,
        order: Order,
        partitioned_by: usize,
        width: usize,
    },
    Limit {
        input: Box<Node>,
        skip: usize,
        fetch: usize,
    },
    Union(Vec<Node>),
}

pub type Order = Vec<(Formula, SortOptions)>;

/// A column, and values for it. Given some of these, a step may leave out any row that differs from each of their rows.
pub type Key = (usize, ArrayRef);

/// A step may leave out any row that has `count` others before it, among those with its values in the columns `per`.
#[derive(Clone)]
pub struct First {
    pub per: Vec<usize>,
    pub order: Vec<(usize, SortOptions)>,
    pub count: usize,
}

#[derive(Clone, Copy)]
pub struct Estimate {
    pub rows: f64,
    /// The rows that all its steps handle.
    pub work: f64,
}

impl First {
    /// `None` unless all keys are columns.
    pub fn of(order: &[(Formula, SortOptions)], partitioned_by: usize, count: usize) -> Option<Self> {
        let mut order =
            order.iter().map(|(key, options)| Some((key.source()?, *options))).collect::<Option<Vec<_>>>()?;
        let per = order.drain(..partitioned_by).map(|(column, _)| column).collect();
        Some(Self { per, order, count })
    }

    pub fn mapped(&self, map: impl Fn(usize) -> Option<usize>) -> Option<Self> {
        let per = self.per.iter().map(|column| map(*column)).collect::<Option<_>>()?;
        let order =
            self.order.iter().map(|(column, options)| Some((map(*column)?, *options))).collect::<Option<_>>()?;
        Some(Self { per, order, ..*self })
    }
}

impl Node {
    pub fn run(&self, run: Run, keys: &[Key]) -> Result<Batch> {
        let passed = keys.iter().filter_map(|(column, values)| Some((self.passes(*column)?, values.clone())));
        let keys = &passed.collect::<Vec<_>>();
        match self {
            Self::Scan(scan) => scan.run(run, keys),
            Self::Empty(layouts) => Ok(Batch::empty(layouts)),
            Self::Values(rows) if let [only] = &rows[..] => {
                run.spend(1, || 0)?;
                Formula::columns(only, run, &Batch::ONE_ROW)
            }
            Self::Values(rows) => {
                run.spend(rows.len(), || 0)?;
                Batch::concat(
                    rows.iter().map(|row| Formula::columns(row, run, &Batch::ONE_ROW)).collect::<Result<_>>()?,
                )
            }
            Self::Filter(input, condition) => condition.keep(run, input.run(run, keys)?),
            Self::Project(input, formulas) => Formula::columns(formulas, run, &input.run(run, keys)?),
            Self::Join(join) => join.run(run, keys),
            Self::Aggregate(aggregate) => aggregate.run(run, keys),
            Self::Sort(input, order) => sorted(run, input.run(run, keys)?, order),
            Self::Number { input, order, partitioned_by, .. } => {
                let mut batch = sorted(run, input.run(run, keys)?, order)?;
                let partition = order[..*partitioned_by].iter().map(|(key, _)| key.column(run, &batch));
                let columns = &partition.collect::<Result<Vec<_>>>()?;
                let numbers = (0..batch.rows).scan(0, |number, at| {
                    let goes_on = at > 0 && Row { columns, at }.same_as(Row { columns, at: at - 1 });
                    *number = if goes_on { *number + 1 } else { 1 };
                    Some(*number)
                });
                batch.columns.push(Arc::new(UInt64Array::from(numbers.collect::<Vec<u64>>())));
                Ok(batch)
            }
            Self::Limit { input, skip, fetch } => Ok(input.run(run, &[])?.slice(*skip, *fetch)),
            Self::Union(inputs) => Batch::concat(inputs.iter().map(|it| it.run(run, keys)).collect::<Result<_>>()?),
        }
    }

    /// The column of its first input that a [`Key`] on one of its own can be passed to.
    fn passes(&self, column: usize) -> Option<usize> {
        match self {
            Self::Filter(..) | Self::Sort(..) | Self::Union(_) => Some(column),
            Self::Scan(scan) => Some(scan.output[column]),
            Self::Project(_, formulas) => formulas[column].source(),
            Self::Join(join) => join.passes(column),
            Self::Aggregate(aggregate) => aggregate.keys.get(column)?.source(),
            Self::Number { order, partitioned_by, .. } => {
                order[..*partitioned_by].iter().filter_map(|(key, _)| key.source()).find(|key| *key == column)
            }
            Self::Empty(_) | Self::Values(_) | Self::Limit { .. } => None,
        }
    }

    /// Lets a scan below stop early.
    pub fn keep_first(&mut self, first: &First) {
        let Some(mapped) = first.mapped(|column| self.passes(column)) else { return };
        match self {
            Self::Scan(scan) => scan.first = Some(mapped),
            Self::Project(input, _) => input.keep_first(&mapped),
            Self::Join(join) if join.keeps_all_of_first() => join.first.keep_first(&mapped),
            Self::Union(inputs) => inputs.iter_mut().for_each(|input| input.keep_first(&mapped)),
            _ => {}
        }
    }

    /// Tells it that no row is wanted in which a column is above `most`. That helps if the column numbers rows.
    pub fn limit_number(&mut self, column: usize, most: usize) {
        match self {
            Self::Project(input, formulas) if let Some(below) = formulas[column].source() => {
                input.limit_number(below, most)
            }
            Self::Number { input, order, partitioned_by, width } if column == *width => {
                if let Some(first) = First::of(order, *partitioned_by, most) {
                    input.keep_first(&first);
                }
            }
            _ => {}
        }
    }

    /// For a run with `count` rows of keys on these columns.
    pub fn estimate(&self, tables: &[Table], keyed: &[usize], count: f64) -> Estimate {
        let keyed: &Vec<usize> = &keyed.iter().filter_map(|column| self.passes(*column)).collect();
        let of = |input: &Self| input.estimate(tables, keyed, count);
        let reduced = |input: &Self, rows: &dyn Fn(f64) -> f64| {
            let below = of(input);
            Estimate { rows: rows(below.rows).max(1.0), ..below }
        };
        match self {
            Self::Scan(scan) => scan.estimate(tables, keyed, count),
            Self::Empty(_) => Estimate { rows: 1.0, work: 0.0 },
            Self::Values(rows) => Estimate { rows: rows.len() as f64, work: rows.len() as f64 },
            Self::Filter(input, _) => reduced(input, &|rows| rows * SHARE),
            Self::Project(input, _) | Self::Sort(input, _) | Self::Number { input, .. } => of(input),
            Self::Join(join) => join.estimate(tables, keyed, count),
            Self::Aggregate(groups) => reduced(&groups.input, &|rows| if groups.keys.is_empty() { 1.0 } else { rows }),
            Self::Limit { input, fetch, .. } => reduced(input, &|rows| rows.min(*fetch as f64)),
            Self::Union(inputs) => inputs.iter().map(of).fold(Estimate { rows: 0.0, work: 0.0 }, |all, one| Estimate {
                rows: all.rows + one.rows,
                work: all.work + one.work,
            }),
        }
    }

    pub fn inputs(&self) -> Vec<&Self> {
        match self {
            Self::Scan(_) | Self::Empty(_) | Self::Values(_) => Vec::new(),
            Self::Filter(input, _) | Self::Project(input, _) | Self::Sort(input, _) => vec![input],
            Self::Number { input, .. } | Self::Limit { input, .. } => vec![input],
            Self::Join(join) => vec![&join.first, &join.second],
            Self::Aggregate(aggregate) => vec![&aggregate.input],
            Self::Union(inputs) => inputs.iter().collect(),
        }
    }

    pub fn has_join(&self) -> bool {
        matches!(self, Self::Join(_)) || self.inputs().into_iter().any(Self::has_join)
    }

    /// For each input, the columns on which it is given keys, if this step is given keys on `keyed`.
    pub fn keyed_inputs(&self, keyed: &[usize]) -> Vec<Vec<usize>> {
        let passed: Vec<usize> = keyed.iter().filter_map(|column| self.passes(*column)).collect();
        match self {
            Self::Join(join) => vec![passed, join.keyed_columns()],
            _ => vec![passed; self.inputs().len().max(1)],
        }
    }
}

fn sorted(run: Run, batch: Batch, order: &Order) -> Result<Batch> {
    if batch.rows < 2 || order.is_empty() {
        return Ok(batch);
    }
    let column =
        |(key, options): &(Formula, _)| Ok(SortColumn { values: key.column(run, &batch)?, options: Some(*options) });
    batch.take(&lexsort_to_indices(&order.iter().map(column).collect::<Result<Vec<_>>>()?, None)?)
}
