//! Reading a stored table by the cheapest way that its conditions and a join's keys allow, which is chosen at each run.

use std::cell::Cell;

use datafusion::arrow::array::{Array, ArrayRef, AsArray};
use datafusion::arrow::compute::concat;
use datafusion::common::{Column, DFSchema};
use datafusion::logical_expr::{Expr, Operator, TableScan};
use datafusion::scalar::ScalarValue;

use super::compile::Compiler;
use super::formula::Formula;
use super::node::{Estimate, First, Key, Node, SHARE};
use super::{Batch, Budget, Run, Table};
use crate::error::Result;
use crate::functions::Builtin;
use crate::query::nodes;
use crate::query::optimize::guard::can_fail;
use crate::storage::{CollatedTest, Comparison, Found, Rows, SortKey, Test, unwidened};

/// Testing this many rows of a chunk costs about as much as fetching one through an index.
const SCANNED_PER_ROW: usize = 4;

pub struct Scan {
    /// Its position among the run's tables.
    pub table: usize,
    pub name: String,
    /// The table's columns that the conditions are over.
    read: Vec<usize>,
    /// The table's columns that it gives, and their positions in `read`.
    pub output: Vec<usize>,
    picks: Vec<usize>,
    /// Those that can fail come last.
    conditions: Vec<Condition>,
    /// With the table's columns.
    pub first: Option<First>,
    /// For a run without keys.
    alone: Estimate,
}

struct Condition {
    formula: Formula,
    seek: Option<Seek>,
}

/// A condition that an index may answer: a column of the table compared with operands that depend on no row.
struct Seek {
    column: usize,
    operator: Operator,
    operands: Vec<Formula>,
    form: Form,
}

#[derive(Clone, Copy, PartialEq)]
enum Form {
    Plain,
    /// The operand is an array of values.
    Array,
    /// The column's collation key is compared.
    Collated,
}

/// How the rows are found.
enum Access {
    /// `is_exact` says that they all pass the conditions, and `is_in_order` that they come as [`Scan::first`] asks.
    Index {
        found: Found,
        is_exact: bool,
        is_in_order: bool,
    },
    Chunks(Vec<(usize, usize)>),
}

impl Compiler {
    pub fn scan(&mut self, plan: &TableScan, mut filters: Vec<&Expr>) -> Option<Node> {
        let source = Rows::behind(plan).filter(|rows| rows.found.is_none())?;
        let (table, layout, schema) = (self.tables.len(), source.table.layout.clone(), &plan.projected_schema);
        self.tables.push(source.table.clone());
        self.sources.push(source);
        let position = |column: &Column| layout.schema.index_of(&column.name).ok();
        let is_key = |expr: &Expr| expr.try_as_col().and_then(position).is_some_and(|at| layout.key.contains(&at));
        filters.retain(|filter| !matches!(filter, Expr::IsNotNull(value) if is_key(value)));
        filters.sort_by_key(|filter| can_fail(filter));
        let mut conditions = Vec::new();
        for filter in filters {
            let seek = seek_of(filter).and_then(|(Comparison { column, operator, operands }, form)| {
                Some(Seek {
                    column: position(column)?,
                    operator,
                    operands: self.formulas(operands, &DFSchema::empty())?,
                    form,
                })
            });
            conditions.push(Condition { formula: self.formula(filter, schema, true)?, seek });
        }
        let read = plan.projection.clone().unwrap_or_else(|| (0..layout.columns.len()).collect());
        let name = plan.table_name.table();
        let mut scan = Scan {
            table,
            name: name.rsplit_once('_').map_or(name, |(stem, _)| stem).into(),
            output: read.clone(),
            picks: (0..read.len()).collect(),
            read,
            conditions,
            first: None,
            alone: Estimate { rows: 0.0, work: 0.0 },
        };
        scan.alone = scan.sampled(&self.tables, &self.samples);
        Some(Node::Scan(Box::new(scan)))
    }
}

fn seek_of(filter: &Expr) -> Option<(Comparison<'_>, Form)> {
    let is_fixed =
        |expr: &Expr| !nodes::contains(expr, |part| matches!(part, Expr::Column(_)) || part.is_volatile_node());
    if let Some((Builtin { name: "op any", args, .. }, [symbol, value, array])) = Builtin::of(filter) {
        let is_equality = symbol.as_literal()?.try_as_str()? == Some("=") && args[1].foreign().is_none();
        let column = unwidened(value).try_as_col().filter(|_| is_equality && is_fixed(array))?;
        return Some((Comparison { column, operator: Operator::Eq, operands: vec![array] }, Form::Array));
    }
    let plain = Comparison::among(filter, |expr| unwidened(expr).try_as_col(), is_fixed).map(|it| (it, Form::Plain));
    let collated =
        || Comparison::among(filter, CollatedTest::column, is_fixed).filter(|it| it.operator == Operator::Eq);
    plain.or_else(|| Some((collated()?, Form::Collated)))
}

impl Seek {
    fn values(&self, run: Run) -> Result<ArrayRef> {
        let mut values = Formula::columns(&self.operands, run, &Batch::ONE_ROW)?.columns;
        Ok(match (values.len(), self.form) {
            (_, Form::Array) => values[0].as_list::<i32>().value(0),
            (1, _) => values.swap_remove(0),
            _ => concat(&values.iter().map(AsRef::as_ref).collect::<Vec<_>>())?,
        })
    }
}

impl Scan {
    /// Gives only these of its columns from now on.
    pub fn pick(&mut self, picks: &[usize]) {
        self.picks = picks.iter().map(|at| self.picks[*at]).collect();
        self.output = self.picks.iter().map(|at| self.read[*at]).collect();
    }

    /// The estimate for these values. Those that are missing are taken for any one value.
    fn sampled(&self, tables: &[Table], values: &[ScalarValue]) -> Estimate {
        let table = &tables[self.table];
        let share = SHARE.powi(self.conditions.len() as i32);
        let scanned =
            |rows: usize| Estimate { rows: (rows as f64 * share).max(1.0), work: (rows / SCANNED_PER_ROW) as f64 };
        match self.access(Run { tables, values, left: &Cell::new(Budget::Most as usize) }, &[]) {
            Ok(Access::Index { found, .. }) => Estimate { rows: found.rows.max(1) as f64, work: found.rows as f64 },
            Ok(Access::Chunks(chunks)) => scanned(chunks.iter().map(|chunk| table.chunk_rows(*chunk)).sum()),
            Err(_) => match table.rows_per_key(&self.fixed_columns()) {
                Some((_, rows)) => Estimate { rows, work: rows },
                None => scanned(table.rows()),
            },
        }
    }

    /// The columns that conditions hold to a few values.
    pub fn fixed_columns(&self) -> Vec<usize> {
        let seeks = self.conditions.iter().filter_map(|condition| condition.seek.as_ref());
        seeks
            .filter(|seek| seek.operator == Operator::Eq && seek.form != Form::Collated)
            .map(|seek| seek.column)
            .collect()
    }

    pub fn estimate(&self, tables: &[Table], keyed: &[usize], count: f64) -> Estimate {
        let table = &tables[self.table];
        let columns = [keyed, &self.fixed_columns()].concat();
        let Some((_, mut rows)) = (!keyed.is_empty()).then(|| table.rows_per_key(&columns)).flatten() else {
            return self.alone;
        };
        if let Some(first) = &self.first
            && table.orders_keys(&columns, &first.per, &sort_keys(first))
        {
            rows = rows.min(first.count as f64);
        }
        let keyed = Estimate { rows: count * rows, work: count * (rows + 1.0) };
        if keyed.work < self.alone.work {
            keyed
        } else {
            Estimate { rows: keyed.rows.min(self.alone.rows), ..self.alone }
        }
    }

    /// The rows where they are stored, and the columns to take of them, if an index finds exactly those.
    pub fn in_place(&self, run: Run) -> Result<Option<(Found, &[usize])>> {
        let Access::Index { found, is_exact: true, .. } = self.access(run, &[])? else { return Ok(None) };
        run.spend(found.rows, || run.tables[self.table].widest_row(self.output.iter().copied()))?;
        Ok(Some((found, &self.output)))
    }

    pub fn run(&self, run: Run, keys: &[Key]) -> Result<Batch> {
        let table = &run.tables[self.table];
        let width = || table.widest_row(self.read.iter().copied());
        let mut batches = Vec::new();
        match self.access(run, keys)? {
            Access::Index { mut found, is_exact, is_in_order } => {
                let (mut wanted, columns) =
                    (self.wanted(is_in_order), if is_exact { &self.output } else { &self.read });
                let mut size = wanted.min(found.rows);
                while wanted > 0 && found.rows > 0 {
                    run.spend(size.min(found.rows), width)?;
                    let Some((columns, rows)) = found.next_rows(columns, size)? else { break };
                    let batch =
                        if is_exact { Batch { columns, rows } } else { self.keep(run, Batch { columns, rows })? };
                    (wanted, size) = (wanted.saturating_sub(batch.rows), size.saturating_mul(2));
                    batches.push(batch);
                }
            }
            Access::Chunks(chunks) => {
                let mut wanted = self.wanted(false);
                let cost = |chunk: &(usize, usize)| table.chunk_rows(*chunk) / SCANNED_PER_ROW;
                let stops_early = wanted < usize::MAX;
                run.spend(if stops_early { 0 } else { chunks.iter().map(cost).sum() }, || 0)?;
                for chunk in &chunks {
                    run.spend(if stops_early { cost(chunk) } else { 0 }, || 0)?;
                    let batch = self.keep(run, table.read_chunk(*chunk, &self.read)?.into())?.slice(0, wanted);
                    run.spend(batch.rows, width)?;
                    wanted -= batch.rows;
                    batches.push(batch);
                    if wanted == 0 {
                        break;
                    }
                }
            }
        }
        if batches.is_empty() {
            return Ok(Batch::empty(self.output.iter().map(|at| table.layout.schema.field(*at).data_type())));
        }
        Batch::concat(batches)
    }

    /// After how many rows it may stop.
    fn wanted(&self, is_in_order: bool) -> usize {
        let stops = |first: &&First| first.per.is_empty() && (is_in_order || first.order.is_empty());
        self.first.as_ref().filter(stops).map_or(usize::MAX, |first| first.count)
    }

    /// From the columns that are read to those that it gives, for the rows that pass the conditions.
    fn keep(&self, run: Run, batch: Batch) -> Result<Batch> {
        let Batch { columns, rows } = self.conditions.iter().try_fold(batch, |rows, it| it.formula.keep(run, rows))?;
        Ok(Batch { columns: self.picks.iter().map(|at| columns[*at].clone()).collect(), rows })
    }

    fn access(&self, run: Run, keys: &[Key]) -> Result<Access> {
        let table = &run.tables[self.table];
        if let Some(found) = self.by_integer_key(run) {
            return Ok(Access::Index { found, is_exact: true, is_in_order: false });
        }
        let (mut tests, mut collated) = (Vec::new(), None);
        for seek in self.conditions.iter().filter_map(|condition| condition.seek.as_ref()) {
            let values = seek.values(run)?;
            run.spend(values.len().saturating_sub(1), || 0)?;
            match seek.form {
                _ if values.null_count() == values.len() => return Ok(Access::Chunks(Vec::new())),
                Form::Collated => collated = table.seek_collated(&CollatedTest { column: seek.column, values }),
                _ => tests.extend(Test::of_values(&table.layout, seek.column, seek.operator, values)),
            }
        }
        let own = tests.len();
        tests.extend(keys.iter().filter_map(|(column, values)| Test::of_keys(&table.layout, *column, values)));
        let is_exact =
            |found: &Found| own == self.conditions.len() && (0..own).all(|test| found.answered.contains(&test));
        let index = |found: Found, is_in_order| Access::Index { is_exact: is_exact(&found), found, is_in_order };
        if let Some(first) =
            self.first.as_ref().filter(|first| !first.order.is_empty() && index_has_order(table, first))
        {
            let order = sort_keys(first);
            if let Some(found) = table.seek_first(&tests, &first.per, &order, first.count, is_exact) {
                return Ok(index(found, false));
            }
            if let Some(found) = first.per.is_empty().then(|| table.seek_in_order(&tests, &order)).flatten() {
                return Ok(index(found, true));
            }
        }
        let most = run.left.get();
        let found = table.seek_within(&tests, most).or_else(|| table.seek_each_integer(&tests, most));
        Ok(match found.into_iter().chain(collated).min_by_key(|found| found.rows) {
            Some(found) => index(found, false),
            None => Access::Chunks(table.chunks_passing(&tests[..own]).0),
        })
    }

    /// The commonest lookup needs no array for its value.
    fn by_integer_key(&self, run: Run) -> Option<Found> {
        let table = &run.tables[self.table];
        let [Condition { seek: Some(Seek { column, operator: Operator::Eq, operands, form: Form::Plain }), .. }] =
            &self.conditions[..]
        else {
            return None;
        };
        let [operand] = &operands[..] else { return None };
        let Formula::Value(position) = operand.unwidened() else { return None };
        match run.values.get(*position)? {
            ScalarValue::Int32(key) => table.seek_integer(*column, (*key)?.into(), &self.output),
            ScalarValue::Int64(key) => table.seek_integer(*column, (*key)?, &self.output),
            _ => None,
        }
    }
}

fn sort_keys(first: &First) -> Vec<SortKey> {
    first.order.iter().map(|(column, options)| SortKey { column: *column, descending: options.descending }).collect()
}

/// An index has NULL as its greatest value, so an order that has it as the least needs a column without any.
fn index_has_order(table: &Table, first: &First) -> bool {
    first.order.iter().all(|(column, options)| {
        options.nulls_first == options.descending || table.parts.iter().all(|part| !part.segment.has_nulls(*column))
    })
}
