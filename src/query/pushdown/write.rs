//! The statements that write to a table at a source.
//!
//! An `UPDATE` or a `DELETE` is one statement if the source can do all of it exactly. Otherwise linkwire
//! finds the rows as a `SELECT` would, and names each to the source by its primary key and by the values that
//! the statement read of it. A row that has changed meanwhile is then missed, which the count shows.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use datafusion::arrow::array::RecordBatch;
use datafusion::logical_expr::{Expr, LogicalPlan, LogicalPlanBuilder};
use datafusion::scalar::ScalarValue;

use super::draft::{QueryBuilder, slots_in};
use super::size::slot_of;
use super::{RemoteRelation, RemoteRows};
use crate::error;
use crate::error::{Error, Result};
use crate::source::dialect::Sql;
use crate::source::{Passthrough, RemoteStatement, RemoteTable, Server};
use crate::sql;
use crate::types::{Column, Value};

/// SQL Server's limit on the rows of `VALUES`.
const MAX_INSERTED: usize = 1_000;
/// Rows that one statement names. Each adds a level to SQLite's expression tree.
const MAX_NAMED: usize = 200;
/// Well below the smallest packet that MySQL is usually set to take.
const MAX_BYTES: usize = 1 << 20;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Verb {
    Insert,
    Update,
    Delete,
}

/// What to do with a plan's rows, which hold the new values of `assigned` and then the old values of `read`.
pub struct Write {
    pub server: Arc<Server>,
    pub table: Arc<RemoteTable>,
    pub verb: Verb,
    /// Positions among the table's columns.
    pub assigned: Vec<usize>,
    /// The primary key's columns come first.
    pub read: Vec<usize>,
    /// Whether the table is all that `FROM` holds.
    pub is_alone: bool,
    /// Whether an outer join may give rows that are none of the table's.
    pub is_padded: bool,
    /// Whether rows that hold the same values always fare alike.
    pub is_steady: bool,
    /// Whether the plan reads the server elsewhere too.
    pub rereads: bool,
}

type Row = Vec<ScalarValue>;

impl Write {
    /// All of an optimized plan as one statement, if it can be.
    pub fn whole(&self, plan: &LogicalPlan) -> Option<RemoteStatement> {
        let draft = self.draft(plan).filter(|draft| self.is_alone && draft.recheck.is_empty())?;
        let (dialect, mut values) = (draft.dialect(), Vec::new());
        for (done, (output, position)) in draft.outputs.iter().zip(&self.assigned).enumerate() {
            let is_assigned = |slot: &String| {
                let name = draft.slots.get(slot).map(|slot| &slot.column.name);
                self.assigned[..done].iter().any(|at| Some(&self.table.columns[*at].name) == name)
            };
            if !dialect.assigns_at_once() && slots_in(std::slice::from_ref(output)).iter().any(is_assigned) {
                return None;
            }
            values.push(match output.as_literal() {
                Some(scalar) => self.written(*position, scalar),
                None if self.is_stored_as_read(*position) => draft.scope().operand(output).ok()?.sql,
                None => return None,
            });
        }
        Some(self.change(values, draft.select.filters))
    }

    /// Whether the source would store a computed value as it stores that value when it is sent.
    fn is_stored_as_read(&self, position: usize) -> bool {
        let column = self
            .scan()
            .ok()
            .and_then(|scan| scan.slots.get(slot_of(scan.outputs.get(position)?)?).map(|slot| slot.term.clone()));
        let is_plain = |stored| !self.server.dialect().adds_nulls(stored);
        column.as_ref().is_some_and(|term| !term.opaque && term.stored.as_ref().is_some_and(is_plain))
    }

    fn draft(&self, plan: &LogicalPlan) -> Option<QueryBuilder> {
        match plan {
            LogicalPlan::Projection(projection) => self.draft(&projection.input)?.project(projection).ok(),
            LogicalPlan::Filter(filter) => self.draft(&filter.input)?.filter(&filter.predicate).ok(),
            LogicalPlan::TableScan(scan) => {
                // Sources differ in how such a statement takes an alias, and all let the table's name stand for one.
                let name = Sql::name(self.server.dialect(), self.table.path.last()?);
                Some(QueryBuilder::scan_as(scan, RemoteRelation::of(scan.source.as_ref())?, &Arc::default(), name))
            }
            _ => None,
        }
    }

    /// A draft of all the table's columns.
    fn scan(&self) -> Result<QueryBuilder> {
        let relation = RemoteRelation { server: self.server.clone(), rows: RemoteRows::Table(self.table.clone()) };
        let plan = LogicalPlanBuilder::scan("written", relation.into_source(), None)?.build()?;
        self.draft(&plan).ok_or_else(|| error!(INTERNAL_ERROR, "the table has no name"))
    }

    pub fn insertions(&self, batch: &RecordBatch) -> Result<Vec<RemoteStatement>> {
        let most = (self.server.dialect().limits().parameters / self.assigned.len().max(1)).clamp(1, MAX_INSERTED);
        let insertion = |rows: &[Row]| {
            let row = |row: &Row| sql!("({})", Sql::join(", ", self.values(row)));
            let (names, rows) = (Sql::join(", ", self.names()), Sql::join(", ", rows.iter().map(row)));
            self.statement(&sql!("INSERT INTO {} ({}) VALUES {}", self.path(), names, rows))
        };
        Ok(portions(&rows_of(batch)?, most).map(insertion).collect())
    }

    /// The statements that change these rows of the plan, each with the fewest rows that it must find.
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
        // Rows that get the same values in the same turn share statements.
        let (mut groups, mut places) = (Vec::<(usize, Row, Vec<Row>)>::new(), HashMap::new());
        for (turn, mut new) in self.turns(&rows)?.into_iter().zip(rows) {
            let old = new.split_off(width);
            let place = *places.entry((turn, new.clone())).or_insert(groups.len());
            groups.extend((place == groups.len()).then(|| (turn, new, Vec::new())));
            groups[place].2.push(old);
        }
        groups.sort_by_key(|(turn, ..)| *turn);
        let (scan, mut statements) = (self.scan()?, Vec::new());
        for (_, new, olds) in &groups {
            for olds in portions(olds, MAX_NAMED) {
                let named = olds.iter().map(|old| self.naming(&scan, old)).collect::<Result<Vec<_>>>()?;
                let filter = (!self.read.is_empty()).then(|| Sql::connect(" OR ", named));
                statements
                    .push((self.change(self.values(new).collect(), filter.into_iter().collect()), olds.len() as u64));
            }
        }
        Ok(statements)
    }

    /// When each row is updated. One that takes on another's identity waits until that has moved on.
    fn turns(&self, rows: &[Row]) -> Result<Vec<usize>> {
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
        let mut turns = vec![None; rows.len()];
        for start in 0..rows.len() {
            let (mut chain, mut next) = (Vec::new(), Some(start));
            while let Some(at) = next.filter(|at| turns[*at].is_none()) {
                if chain.len() == rows.len() {
                    return Err(self.indistinct("some rows would trade their values"));
                }
                chain.push(at);
                next = awaited(at);
            }
            let first = next.and_then(|at| turns[at]).map_or(0, |turn: usize| turn + 1);
            chain.into_iter().rev().zip(first..).for_each(|(at, turn)| turns[at] = Some(turn));
        }
        Ok(turns.into_iter().flatten().collect())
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
                Err(_) if (1..=place).contains(&key) => {}
                Err(reason) => {
                    let name = &self.table.columns[*position].name;
                    return Err(self.indistinct(&format!("column \"{name}\" is needed, and {}", reason.0)));
                }
            }
        }
        Ok(Sql::connect(" AND ", parts))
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

    /// An `UPDATE` or a `DELETE`.
    fn change(&self, values: Vec<Sql>, filters: Vec<Sql>) -> RemoteStatement {
        let filter = (!filters.is_empty()).then(|| sql!(" WHERE {}", Sql::join(" AND ", filters)));
        let set = Sql::join(", ", self.names().zip(values).map(|(name, value)| sql!("{} = {}", name, value)));
        let generic_plan = if self.verb == Verb::Delete { "DELETE FROM {0}{2}" } else { "UPDATE {0} SET {1}{2}" };
        self.statement(&sql!(generic_plan, self.path(), set, filter))
    }

    fn path(&self) -> Sql {
        Sql::join(".", self.table.path.iter().map(|part| Sql::name(self.server.dialect(), part)))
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
        RemoteStatement { database: self.table.database.clone(), ..statement(&self.server, sql) }
    }
}

/// The text of `EXEC ... AT`, with its arguments.
pub fn command(server: &Server, text: &Passthrough, arguments: &[Value]) -> RemoteStatement {
    let columns = text.columns.iter().map(|column| Column::new(&column.name, column.ty.clone())).collect();
    let sql = super::draft::with_arguments(server.dialect(), text, arguments);
    RemoteStatement { columns, passthrough: true, ..statement(server, &sql) }
}

fn statement(server: &Server, sql: &Sql) -> RemoteStatement {
    let (text, parameters) = sql.render(server.dialect());
    RemoteStatement {
        database: None,
        text,
        parameters,
        bulk: false,
        columns: Vec::new(),
        passthrough: false,
        repeated: false,
    }
}

fn rows_of(batch: &RecordBatch) -> Result<Vec<Row>> {
    let row = |at| batch.columns().iter().map(|array| ScalarValue::try_from_array(array, at)).collect();
    Ok((0..batch.num_rows()).map(row).collect::<Result<_, _>>()?)
}

/// Runs of at most `most` rows, and fewer where they are large.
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
