//! What indexes find, against a plain scan of the same rows, under seeded changes.

use std::cmp::Ordering;
use std::collections::BTreeMap;
use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, AsArray, Int64Array, RecordBatch};
use datafusion::arrow::datatypes::Int64Type;
use datafusion::logical_expr::Operator::{self, Eq, Gt, GtEq, Lt, LtEq};
use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};

use super::physical_layout::{IndexLayout, Partitions};
use super::*;
use crate::types::{Column, SqlType};

/// The key, and three columns of few values.
type Row = [Option<i64>; 4];

fn sort_keys(random: &mut StdRng) -> Vec<SortKey> {
    let (first, count) = (random.random_range(0..3), random.random_range(1..=3));
    (0..count).map(|at| SortKey { column: 1 + (first + at) % 3, descending: random.random() }).collect()
}

fn physical_layout(random: &mut StdRng) -> PhysicalLayout {
    let index = |ordered| IndexLayout {
        name: String::new(),
        keys: sort_keys(random),
        ordered,
        unique: false,
        collations: Vec::new(),
        nulls_equal: false,
        filters: Vec::new(),
    };
    let indexes = [false, true, true].map(index).map(Arc::new).into();
    let partitions =
        Partitions { column: 1, right: random.random(), boundaries: Arc::new(Int64Array::from(vec![1, 4])) };
    let distribution = if random.random() { Distribution::Hash(2) } else { Distribution::RoundRobin };
    PhysicalLayout { indexes, partitions: random.random_bool(0.5).then_some(partitions), distribution }
}

fn test(random: &mut StdRng) -> Test {
    let operator: Operator = *[Eq, Eq, Eq, Lt, LtEq, Gt, GtEq].choose(random).unwrap();
    let count = if operator == Eq { random.random_range(1..=3) } else { 1 };
    let values = Arc::new(Int64Array::from_iter_values((0..count).map(|_| random.random_range(-1..7))));
    Test { column: random.random_range(0..4), operator, values, is_zipped: false }
}

fn passes(row: &Row, test: &Test) -> bool {
    let holds = |own: i64, given: i64| match test.operator {
        Lt => own < given,
        LtEq => own <= given,
        Gt => own > given,
        GtEq => own >= given,
        _ => own == given,
    };
    row[test.column]
        .is_some_and(|own| test.values.as_primitive::<Int64Type>().values().iter().any(|given| holds(own, *given)))
}

fn order(keys: &[SortKey], a: &Row, b: &Row) -> Ordering {
    let by = |key: &SortKey| {
        let [a, b] = [a, b].map(|row| row[key.column].unwrap_or(i64::MAX));
        if key.descending { b.cmp(&a) } else { a.cmp(&b) }
    };
    keys.iter().map(by).fold(Ordering::Equal, Ordering::then)
}

fn rows_of(found: Found, layout: &Layout) -> Vec<Row> {
    let rows = |batch: RecordBatch| {
        let columns: Vec<Vec<_>> =
            batch.columns().iter().map(|column| column.as_primitive::<Int64Type>().iter().collect()).collect();
        (0..batch.num_rows()).map(move |at| std::array::from_fn(|column| columns[column][at]))
    };
    found.batches([0, 1, 2, 3].into(), layout.schema.clone()).map(Result::unwrap).flat_map(rows).collect()
}

#[test]
fn an_index_finds_just_the_rows_that_a_scan_does() {
    let layout = Layout::new(["id", "a", "b", "c"].map(|name| Column::new(name, SqlType::Int8)).into(), vec![0]);
    let (mut random, budget, mut served) = (StdRng::seed_from_u64(11), Budget::new(1 << 30), [0; 2]);
    for _ in 0..12 {
        let (physical_layout, mut model) = (Arc::new(physical_layout(&mut random)), BTreeMap::<i64, Row>::new());
        let mut table = Arc::new(IndexedSnapshot::plain(Snapshot::empty(layout.clone())));
        for size in [120, 15, 15, 3, 15, 40] {
            let mut changed = BTreeMap::new();
            for _ in 0..size {
                let (id, mut row): (i64, Row) = (
                    random.random_range(0..150),
                    std::array::from_fn(|_| random.random_bool(0.9).then(|| random.random_range(0..6))),
                );
                row[0] = Some(id);
                changed.insert(id, row);
            }
            let column = |at: usize| Arc::new(Int64Array::from_iter(changed.values().map(|row| row[at]))) as ArrayRef;
            let mut builder = SnapshotBuilder::new(Snapshot::clone(&table), &budget, Repeats::Refuse);
            builder.begin_read();
            builder.upsert(&[0, 1, 2, 3].map(column)).and_then(|()| builder.end_read()).unwrap();
            model.extend(changed);
            let next = IndexedSnapshot::new(builder.snapshot(), &physical_layout, &[&table], &budget).unwrap();
            table = Arc::new(compact(&next, |_| true, &budget).unwrap().unwrap_or(next));

            for _ in 0..40 {
                let tests: Vec<Test> = (0..random.random_range(0..4)).map(|_| test(&mut random)).collect();
                let keys = sort_keys(&mut random);
                for (sorted, found) in [(false, table.seek(&tests)), (true, table.seek_in_order(&tests, &keys))] {
                    let Some(found) = found else { continue };
                    served[usize::from(sorted)] += 1;
                    let is_wanted = |row: &&Row| found.answered.iter().all(|at| passes(row, &tests[*at]));
                    let wanted: Vec<Row> = model.values().filter(is_wanted).copied().collect();
                    let mut rows = rows_of(found, &layout);
                    let passing = rows.iter().filter(|row| tests.iter().all(|test| passes(row, test)));
                    assert!(!sorted || passing.is_sorted_by(|a, b| order(&keys, a, b).is_le()), "{keys:?} {tests:?}");
                    rows.sort();
                    assert_eq!(rows, wanted, "{physical_layout:?} {tests:?}");
                }
            }
        }
    }
    assert!(served.iter().all(|count| *count > 200), "{served:?}");
}
