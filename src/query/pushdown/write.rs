//! The statements that write to a table at a source.
//!
//! An `UPDATE` or a `DELETE` is one statement if the source can do all of it exactly. Otherwise linkwire finds the rows
//! as a `SELECT` would, and identifies each to the source by its primary key and by the values that the statement read
//! from it. A row that has changed meanwhile is then missed, which the count shows.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use datafusion::arrow::array::RecordBatch;
use datafusion::logical_expr::{Expr, LogicalPlan, LogicalPlanBuilder};
use datafusion::scalar::ScalarValue;

use super::builder::{QueryBuilder, slots_in};
use super::select::where_clause;
use super::size::slot_of;
use super::{RemoteRelation, RemoteRows};
use crate::error;
use crate::error::{Error, Result};
use crate::source::RemoteColumn;
use crate::source::dialect::{Form, Sql, Stored, standard};
use crate::source::{Passthrough, RemoteStatement, RemoteTable, Server};
use crate::sql;
use crate::types::{Column, Value};

/// The most rows that one statement identifies. Each adds a level to SQLite's expression tree.
const MAX_NAMED: usize = 200;
/// The size limit of a statement's values, well below the smallest packet that MySQL is usually set to take.
const MAX_BYTES: usize = 1 << 20;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Verb {
    Insert,
    Update,
    Delete,
}

/// A write to a remote table. The rows of its plan hold the new values of `assigned` and then the old values of `read`.
#[derive(Clone)]
pub struct Write {
    pub server: Arc<Server>,
    pub table: Arc<RemoteTable>,
    pub verb: Verb,
    /// The columns that the statement may name, as positions in the table.
    pub known: Vec<usize>,
    pub returning: Option<Returning>,
    /// The columns that are written, as positions in the table.
    pub assigned: Vec<usize>,
    /// The columns whose old values are read, as positions in the table. The primary key's come first.
    pub read: Vec<usize>,
    /// Whether the table is all that `FROM` holds.
    pub is_alone: bool,
    /// Whether an outer join may produce rows that belong to no row of the table.
    pub is_padded: bool,
    /// Whether rows that hold the same values are always treated alike.
    pub is_steady: bool,
    /// Whether the plan reads the server elsewhere too.
    pub rereads: bool,
}

#[derive(Clone)]
pub struct Returning {
    /// The columns that the source returns, as positions in the table.
    pub fetched: Vec<usize>,
    /// Over those, one for each of `columns`.
    pub values: Vec<Arc<dyn datafusion::physical_expr::PhysicalExpr>>,
    pub columns: Vec<Column>,
}

type Row = Vec<ScalarValue>;

impl Write {
    /// Translates all of an optimized plan to one statement, if the source can run it exactly.
    pub fn whole(&self, plan: &LogicalPlan) -> Option<RemoteStatement> {
        let query = self.query(plan).filter(|query| self.is_alone && query.recheck.is_empty())?;
        let (dialect, mut values) = (query.dialect(), Vec::new());
        for (done, (output, position)) in query.outputs.iter().zip(&self.assigned).enumerate() {
            let is_assigned = |slot: &String| {
                let name = query.slots.get(slot).map(|slot| &slot.column.name);
                self.assigned[..done].iter().any(|at| Some(&self.table.columns[*at].name) == name)
            };
            if !dialect.assigns_at_once() && slots_in(std::slice::from_ref(output)).iter().any(is_assigned) {
                return None;
            }
            values.push(match output.as_literal() {
                Some(scalar) => self.written(*position, scalar),
                None if self.is_stored_as_read(*position) => query.scope().operand(output).ok()?.sql,
                None => return None,
            });
        }
        Some(self.change(values, query.select.filters))
    }

    /// Whether the source would store a computed value as it stores that value when it is sent.
    fn is_stored_as_read(&self, position: usize) -> bool {
        let column = self
            .scan()
            .ok()
            .and_then(|scan| scan.slots.get(slot_of(scan.outputs.get(position)?)?).map(|slot| slot.term.clone()));
        let dialect = self.server.dialect();
        let is_plain = |stored: &Stored| {
            dialect.can_assign(stored) && (stored.column.ty.is_number() || !dialect.adds_nulls(stored))
        };
        column.as_ref().is_some_and(|term| !term.opaque && term.stored.as_ref().is_some_and(is_plain))
    }

    fn query(&self, plan: &LogicalPlan) -> Option<QueryBuilder> {
        match plan {
            LogicalPlan::Projection(projection) => self.query(&projection.input)?.project(projection).ok(),
            LogicalPlan::Filter(filter) => self.query(&filter.input)?.filter(&filter.predicate).ok(),
            LogicalPlan::TableScan(scan) => {
                // Sources differ in how an UPDATE or DELETE takes an alias, but all accept the table's name in place of
                // one.
                let name = Sql::name(self.server.dialect(), self.table.path.last()?);
                Some(QueryBuilder::scan_as(scan, RemoteRelation::of(scan.source.as_ref())?, &Arc::default(), name))
            }
            _ => None,
        }
    }

    /// A query builder that reads all the table's columns.
    fn scan(&self) -> Result<QueryBuilder> {
        let relation = RemoteRelation { server: self.server.clone(), rows: RemoteRows::Table(self.table.clone()) };
        let plan = LogicalPlanBuilder::scan("written", relation.into_source(), None)?.build()?;
        self.query(&plan).ok_or_else(|| error!(INTERNAL_ERROR, "the table has no name"))
    }

    pub fn insertions(&self, batch: &RecordBatch) -> Result<Vec<RemoteStatement>> {
        let dialect = self.server.dialect();
        let most = (dialect.limits().parameters / self.assigned.len().max(1)).clamp(1, dialect.limits().inserted_rows);
        let insertion = |rows: &[Row]| {
            let row = |row: &Row| sql!("({})", Sql::join(", ", self.values(row)));
            let (names, rows) = (Sql::join(", ", self.names()), Sql::join(", ", rows.iter().map(row)));
            self.statement(&sql!(dialect.form(Form::Insert), self.path(), names, rows, self.returning_clause()))
        };
        Ok(portions(&rows_of(batch)?, most).map(insertion).collect())
    }

    /// The statements that change these rows of the plan, each with the least number of rows that it must match.
    pub fn row_by_row(&self, batches: &[RecordBatch]) -> Result<Vec<(RemoteStatement, u64)>> {
        let (width, key) = (self.assigned.len(), self.table.primary_key.len());
        let (mut rows, mut seen) = (Vec::new(), HashSet::new());
        for batch in batches {
            let is_real = |row: &Row| !self.is_padded || row[width..].iter().any(|value| !value.is_null());
            rows.extend(rows_of(batch)?.into_iter().filter(|row| is_real(row) && seen.insert(row[width..].to_vec())));
        }
        if key == 0 && batches.iter().any(|batch| batch.num_rows() > 0) && (self.is_padded || !self.is_steady) {
            return Err(self.indistinct("the statement treats rows with the same values differently"));
        }
        // Rows that get the same values in the same round share statements.
        let (mut groups, mut places) = (Vec::<(usize, Row, Vec<Row>)>::new(), HashMap::new());
        for (round, mut new) in self.rounds(&rows)?.into_iter().zip(rows) {
            let old = new.split_off(width);
            let place = *places.entry((round, new.clone())).or_insert(groups.len());
            groups.extend((place == groups.len()).then(|| (round, new, Vec::new())));
            groups[place].2.push(old);
        }
        groups.sort_by_key(|(round, ..)| *round);
        let (scan, mut statements) = (self.scan()?, Vec::new());
        for (_, new, olds) in &groups {
            for olds in portions(olds, MAX_NAMED) {
                let named = olds.iter().map(|old| self.naming(&scan, old)).collect::<Result<Vec<_>>>()?;
                let filter = (!self.read.is_empty()).then(|| standard::any(named));
                statements
                    .push((self.change(self.values(new).collect(), filter.into_iter().collect()), olds.len() as u64));
            }
        }
        Ok(statements)
    }

    /// The round in which each row is updated. A row that takes over another row's key waits until that row has
    /// changed.
    fn rounds(&self, rows: &[Row]) -> Result<Vec<usize>> {
        let (width, key) = (self.assigned.len(), self.table.primary_key.len());
        let identity = &self.read[..if key == 0 { self.read.len() } else { key }];
        if !identity.iter().any(|position| self.assigned.contains(position)) {
            return Ok(vec![0; rows.len()]);
        }
        let by_old: HashMap<_, _> =
            rows.iter().enumerate().map(|(at, row)| (&row[width..][..identity.len()], at)).collect();
        let awaited = |at: usize| {
            let place = |(old, position)| self.assigned.iter().position(|it| it == position).unwrap_or(width + old);
            let new: Row = identity.iter().enumerate().map(|column| rows[at][place(column)].clone()).collect();
            by_old.get(&new[..]).copied().filter(|other| *other != at)
        };
        let mut rounds = vec![None; rows.len()];
        for start in 0..rows.len() {
            let (mut chain, mut next) = (Vec::new(), Some(start));
            while let Some(at) = next.filter(|at| rounds[*at].is_none()) {
                if chain.len() == rows.len() {
                    return Err(self.indistinct("some rows would trade their values"));
                }
                chain.push(at);
                next = awaited(at);
            }
            let first = next.and_then(|at| rounds[at]).map_or(0, |round: usize| round + 1);
            chain.into_iter().rev().zip(first..).for_each(|(at, round)| rounds[at] = Some(round));
        }
        Ok(rounds.into_iter().flatten().collect())
    }

    /// The condition that a row still holds its old values.
    fn naming(&self, scan: &QueryBuilder, old: &Row) -> Result<Sql> {
        let (key, mut parts) = (self.table.primary_key.len(), Vec::new());
        for (place, (position, value)) in self.read.iter().zip(old).enumerate() {
            let column = scan.outputs[*position].clone();
            let test = if value.is_null() { column.is_null() } else { column.eq(Expr::Literal(value.clone(), None)) };
            let condition = scan.scope().condition(&test);
            match condition.exact {
                Ok(exact) => parts.extend(condition.superset.into_iter().chain([exact])),
                Err(_)
                    if key > 0
                        && let Some(own) = self.still_holds(*position, value) =>
                {
                    parts.push(own)
                }
                Err(_) if (1..=place).contains(&key) => {}
                Err(reason) => {
                    let name = &self.table.columns[*position].name;
                    return Err(self.indistinct(&format!("column \"{name}\" is needed, and {}", reason.0)));
                }
            }
        }
        Ok(standard::all(parts))
    }

    fn still_holds(&self, position: usize, scalar: &ScalarValue) -> Option<Sql> {
        let (dialect, column) = (self.server.dialect(), &self.table.columns[position]);
        let stored =
            Stored { sql: Sql::name(dialect, &column.name), column: Arc::new(column.clone()), passthrough: false };
        dialect.still_holds(&stored, &Value { ty: column.ty.clone(), scalar: scalar.clone() })
    }

    fn indistinct(&self, reason: &str) -> Error {
        error!(
            FEATURE_NOT_SUPPORTED,
            "the rows to write in \"{}\" cannot be named to the source",
            self.table.path.join(".")
        )
        .detail(format!("The source cannot run the whole statement exactly, and {reason}."))
        .hint("Give the table a primary key, simplify the statement, or use EXEC ('...') AT server.")
    }

    /// Builds an `UPDATE` or a `DELETE`.
    fn change(&self, values: Vec<Sql>, filters: Vec<Sql>) -> RemoteStatement {
        let dialect = self.server.dialect();
        let set = Sql::join(", ", self.names().zip(values).map(|(name, value)| sql!("{} = {}", name, value)));
        let name = self.table.path.last().map(|name| Sql::name(dialect, name));
        let template = dialect.form(if self.verb == Verb::Delete { Form::Delete } else { Form::Update });
        self.statement(&sql!(
            template,
            self.path(),
            set,
            where_clause(dialect, &filters),
            self.returning_clause(),
            name
        ))
    }

    fn fetched(&self) -> impl Iterator<Item = &RemoteColumn> {
        self.returning.iter().flat_map(|returning| &returning.fetched).map(|at| &self.table.columns[*at])
    }

    fn returning_clause(&self) -> Option<Sql> {
        let dialect = self.server.dialect();
        let form = if self.verb == Verb::Delete { Form::OldColumn } else { Form::NewColumn };
        let fetch = |column: &RemoteColumn| {
            let sql = sql!(dialect.form(form), Sql::name(dialect, &column.name));
            dialect.fetch(&Stored { sql, column: Arc::new(column.clone()), passthrough: false })
        };
        self.returning.as_ref().map(|_| sql!(dialect.form(Form::Returning), Sql::join(", ", self.fetched().map(fetch))))
    }

    fn path(&self) -> Sql {
        let path = Sql::join(".", self.table.path.iter().map(|part| Sql::name(self.server.dialect(), part)));
        sql!("{}{}", path, self.table.hint)
    }

    fn names(&self) -> impl Iterator<Item = Sql> {
        self.assigned.iter().map(|position| Sql::name(self.server.dialect(), &self.table.columns[*position].name))
    }

    fn values(&self, row: &Row) -> impl Iterator<Item = Sql> {
        self.assigned.iter().zip(row).map(|(position, scalar)| self.written(*position, scalar))
    }

    fn written(&self, position: usize, scalar: &ScalarValue) -> Sql {
        self.server.dialect().written(&Value { ty: self.table.columns[position].ty.clone(), scalar: scalar.clone() })
    }

    fn statement(&self, sql: &Sql) -> RemoteStatement {
        let columns = self.fetched().map(|column| Column::new(&column.name, column.ty.clone())).collect();
        RemoteStatement { database: self.table.database.clone(), columns, writes: true, ..statement(&self.server, sql) }
    }
}

/// The text of `EXEC ... AT`, with its arguments.
pub fn command(server: &Server, text: &Passthrough, arguments: &[Value]) -> RemoteStatement {
    let columns = text.columns.iter().map(|column| Column::new(&column.name, column.ty.clone())).collect();
    let sql = super::builder::with_arguments(server.dialect(), text, arguments);
    RemoteStatement { columns, passthrough: true, ..statement(server, &sql) }
}

fn statement(server: &Server, sql: &Sql) -> RemoteStatement {
    let (text, parameters) = sql.render(server.dialect());
    RemoteStatement::new(text, parameters)
}

fn rows_of(batch: &RecordBatch) -> Result<Vec<Row>> {
    let row = |at| batch.columns().iter().map(|array| ScalarValue::try_from_array(array, at)).collect();
    Ok((0..batch.num_rows()).map(row).collect::<Result<_, _>>()?)
}

/// Splits rows into runs of at most `most`, and fewer where the rows are large.
fn portions(mut rows: &[Row], most: usize) -> impl Iterator<Item = &[Row]> {
    std::iter::from_fn(move || {
        let mut bytes = 0;
        let has_room = |row: &&Row| {
            let before = bytes;
            bytes += row.iter().map(ScalarValue::size).sum::<usize>();
            before < MAX_BYTES
        };
        let count = rows.iter().take(most).take_while(has_room).count();
        rows.split_off(..count).filter(|portion| !portion.is_empty())
    })
}
