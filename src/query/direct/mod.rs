//! The direct executor: a plan that handles few rows runs on the caller's thread, one whole batch at a time.
//!
//! Setting up DataFusion's operators costs far more than such a plan's work. A [`Program`] is compiled once from an
//! optimized plan, holds no rows, and takes its values and its tables when it runs.
//!
//! A join runs one side, and hands the keys of those rows to the other. They travel down to a scan, which looks them
//! up in an index. So an index nested-loop join and a decorrelated subquery read only the rows that they need:
//!
//! ```text
//! Join: c.id = o.customer           2. passes these ids down
//!   Scan: customers, id < 1000      1. finds 1,000 rows
//!   Aggregate: by o.customer
//!     Scan: orders                  3. looks up 1,000 keys
//! ```
//!
//! Each run has a [`Budget`] of rows. A run has no effects, so one that passes its budget or fails is given up, and
//! DataFusion runs the plan.

mod aggregate;
mod batch;
mod compile;
mod describe;
mod formula;
mod groups;
mod join;
mod join_order;
mod node;
mod scan;
mod subquery;

use std::cell::Cell;
use std::ops::Range;
use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, RecordBatch};
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::common::DFSchema;
use datafusion::logical_expr::{Expr, LogicalPlan};
use datafusion::scalar::ScalarValue;

pub use batch::Batch;
use compile::Compiler;
pub use describe::Described;
use formula::Formula;
use node::Node;
use subquery::Subquery;

use super::subquery::Subplan;
use crate::error::Result;
use crate::storage::{IndexedSnapshot, Rows};
use crate::{bail, work};

pub type Table = Arc<IndexedSnapshot>;

/// The most rows that a run may handle, by where it runs. Each is what takes about as long as leaving that place would.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Budget {
    /// On a thread that other connections' lookups wait for.
    Few = 48,
    /// On a thread that serves sockets.
    Brief = 8_192,
    /// On a thread of its own. DataFusion has all cores, and can spill.
    Most = 131_072,
}

/// The most bytes in one batch.
const MAX_BYTES: usize = 16 << 20;

/// An index pays if it reads less than one row in this many.
const INDEX_GAIN: f64 = 16.0;

pub struct Program {
    root: Node,
    schema: SchemaRef,
}

/// What a program needs to run.
#[derive(Clone, Copy)]
pub struct Inputs<'a> {
    /// In the order in which the compiler listed them.
    pub tables: &'a [Table],
    /// For the placeholders `$1`, `$2`...
    pub values: &'a [ScalarValue],
}

#[derive(Clone, Copy)]
struct Run<'a> {
    tables: &'a [Table],
    values: &'a [ScalarValue],
    /// The rows that it may still handle.
    left: &'a Cell<usize>,
}

impl<'a> Run<'a> {
    fn new(Inputs { tables, values }: Inputs<'a>, left: &'a Cell<usize>) -> Self {
        Self { tables, values, left }
    }

    /// To be called before so many rows are made, none of which is wider than this.
    fn spend(self, rows: usize, width: impl FnOnce() -> usize) -> Result<()> {
        let bytes = if rows > 1 { rows.saturating_mul(width()) } else { 0 };
        if rows > self.left.get() || bytes > MAX_BYTES {
            bail!(PROGRAM_LIMIT_EXCEEDED, "the plan handles too many rows to run directly");
        }
        self.left.set(self.left.get() - rows);
        if rows > Budget::Few as usize { work::require(bytes) } else { Ok(()) }
    }
}

impl Program {
    /// Also returns the tables that it reads. `values` are samples, which only guide the choice of a join order.
    pub fn compile(plan: &LogicalPlan, values: &[ScalarValue]) -> Option<(Self, Vec<Rows>)> {
        let mut compiler = Compiler::new(values);
        let root = compiler.query(plan)?;
        Some((Self { root, schema: plan.schema().inner().clone() }, compiler.sources))
    }

    /// Whether it has a join, whose order was chosen for tables of the sizes that they then had.
    pub fn has_join(&self) -> bool {
        self.root.has_join()
    }

    /// Whether its joins are expected to read so little of the tables that it beats DataFusion.
    pub fn beats_scans(&self, tables: &[Table]) -> bool {
        let stored: usize = tables.iter().map(|table| table.rows()).sum();
        self.has_join()
            && stored > Budget::Brief as usize
            && self.work(tables) < (stored as f64 / INDEX_GAIN).min(Budget::Most as usize as f64)
    }

    /// Whether a join is expected to pass the largest budget. A lone scan knows that before it has done any work.
    pub fn is_likely_to_fail(&self, tables: impl FnOnce() -> Vec<Table>) -> bool {
        self.has_join() && self.work(&tables()) >= Budget::Most as usize as f64
    }

    /// The rows that a run is expected to handle.
    fn work(&self, tables: &[Table]) -> f64 {
        self.root.estimate(tables, &[], 0.0).work
    }

    /// `None` if the run was given up.
    pub fn run(&self, inputs: Inputs, budget: Budget) -> Option<RecordBatch> {
        let left = Cell::new(budget as usize);
        self.root.run(Run::new(inputs, &left), &[]).and_then(|rows| rows.into_record(&self.schema)).ok()
    }

    /// Runs within [`Budget::Few`], and shows the result as some columns and rows of batches. Those are the table's
    /// own where that will do. `None` if the run was given up, or `visit` failed.
    pub fn visit(
        &self,
        inputs: Inputs,
        mut visit: impl FnMut(&[ArrayRef], &[usize], Range<usize>) -> Result<()>,
    ) -> Option<()> {
        let left = Cell::new(Budget::Few as usize);
        let run = Run::new(inputs, &left);
        if let Node::Scan(scan) = &self.root
            && let Some((found, columns)) = scan.in_place(run).ok()?
        {
            return found.visit(columns, |chunk, at| visit(chunk.columns(), columns, at..at + 1)).ok();
        }
        let Batch { columns, rows } = self.root.run(run, &[]).ok()?;
        visit(&columns, &Vec::from_iter(0..columns.len()), 0..rows).ok()
    }
}

/// A correlated subquery, planned once for all the outer rows that DataFusion calls it with.
pub struct PlannedSubquery {
    subquery: Subquery,
    tables: Vec<Table>,
}

impl PlannedSubquery {
    pub fn compile(subplan: &Subplan) -> Option<Self> {
        let mut compiler = Compiler::new(&[]);
        let subquery = Subquery::compile(&mut compiler, subplan)?;
        Some(Self { subquery, tables: compiler.tables })
    }

    /// Its value for each row of its arguments, or `None` if it was given up.
    pub fn evaluate(&self, arguments: &Batch) -> Option<ArrayRef> {
        let left = Cell::new(0);
        let run = Run::new(Inputs { tables: &self.tables, values: &[] }, &left);
        self.subquery.evaluate(run, arguments, || left.set(Budget::Most as usize)).ok()
    }
}

/// An expression over the rows of any batch with one schema.
#[derive(Clone)]
pub struct Expression(Arc<Formula>);

impl Expression {
    /// With `only_truth`, NULL may come out as false.
    pub fn compile(expr: &Expr, input: &DFSchema, only_truth: bool) -> Option<Self> {
        let mut compiler = Compiler::new(&[]);
        let formula = compiler.formula(expr, input, only_truth).filter(|_| compiler.tables.is_empty())?;
        Some(Self(Arc::new(formula)))
    }

    pub fn evaluate(&self, rows: &Batch) -> Result<ArrayRef> {
        self.0.column(Run { tables: &[], values: &[], left: &Cell::new(usize::MAX) }, rows)
    }
}
