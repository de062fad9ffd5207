//! The store against a plain map, under seeded changes.

use std::collections::BTreeMap;
use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, AsArray, BooleanArray, Int64Array, RecordBatch, StringArray};
use datafusion::arrow::datatypes::Int64Type;
use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};

use super::*;
use crate::error::{Result, SqlState};
use crate::types::{Column, SqlType};

type Model = BTreeMap<i64, Option<String>>;

fn empty() -> Snapshot {
    Snapshot::empty(Layout::new(vec![Column::new("id", SqlType::Int8), Column::new("word", SqlType::Text)], vec![0]))
}

fn ids(ids: impl IntoIterator<Item = i64>) -> ArrayRef {
    Arc::new(Int64Array::from_iter_values(ids))
}

fn read(builder: &mut SnapshotBuilder, rows: &[(i64, Option<String>)]) -> Result<()> {
    builder.begin_read();
    builder.upsert(&[
        ids(rows.iter().map(|row| row.0)),
        Arc::new(StringArray::from_iter(rows.iter().map(|row| row.1.clone()))),
    ])?;
    builder.end_read()
}

fn numbered(rows: i64) -> Vec<(i64, Option<String>)> {
    (0..rows).map(|id| (id, Some(id.to_string()))).collect()
}

fn contents(snapshot: &Snapshot, keys: i64) -> Model {
    let all = [ids(0..keys)];
    let pair = |row: RecordBatch| {
        let word = row.column(1).as_string::<i32>().iter().next().flatten().map(str::to_string);
        (row.column(0).as_primitive::<Int64Type>().value(0), word)
    };
    (0..keys as usize).filter_map(|at| snapshot.lookup(&all, at)).map(pair).collect()
}

#[test]
fn endless_changes_keep_the_rows_right_and_the_table_small() {
    const KEYS: i64 = 3000;
    let (mut random, budget) = (StdRng::seed_from_u64(7), Budget::new(1 << 30));
    let (mut snapshot, mut model) = (empty(), Model::new());
    for round in 0..600 {
        let mut builder = SnapshotBuilder::new(snapshot, &budget, Repeats::Refuse);
        let word = |random: &mut StdRng| random.random_bool(0.9).then(|| random.random_range(0..3).to_string());
        let changed: Model = (0..40).map(|_| (random.random_range(0..KEYS), word(&mut random))).collect();
        read(&mut builder, &changed.clone().into_iter().collect::<Vec<_>>()).unwrap();
        let updates = changed.iter().filter(|(id, word)| model.get(*id).is_some_and(|old| old != *word)).count();
        assert_eq!(builder.counts().updated, updates as i64);

        let gone: Vec<i64> = (0..5).map(|_| random.random_range(0..KEYS)).collect();
        builder.delete_unseen_of(&RecordBatch::try_from_iter([("id", ids(gone.clone()))]).unwrap());
        model.retain(|id, _| !gone.contains(id));
        model.extend(changed);

        snapshot = builder.snapshot();
        while let Some(compacted) = compact(&IndexedSnapshot::plain(snapshot.clone()), |_| true, &budget).unwrap() {
            snapshot = Snapshot::clone(&compacted);
        }
        assert_eq!(snapshot.rows(), model.len());
        // These sizes span three tiny classes of seven segments, and three larger ones of three.
        assert!(snapshot.parts.len() <= 3 * 7 + 3 * 3, "{} segments", snapshot.parts.len());
        assert!(snapshot.parts.iter().map(|part| part.segment.rows()).sum::<usize>() * 4 <= model.len() * 5);
        if round % 100 == 99 {
            assert_eq!(contents(&snapshot, KEYS), model);
        }
    }
    drop(snapshot);
    assert_eq!(budget.used(), 0);
}

#[test]
fn a_repeated_key_is_found_within_a_segment_and_across_segments() {
    for rows in [10, 150_000] {
        let mut repeated = numbered(rows);
        repeated.push((3, None));
        let budget = Budget::new(16 << 20);
        let error = read(&mut SnapshotBuilder::new(empty(), &budget, Repeats::Refuse), &repeated).unwrap_err();
        assert_eq!(error.report().detail.as_deref(), Some("Key (id)=(3) is duplicated."));

        let mut builder = SnapshotBuilder::new(empty(), &budget, Repeats::KeepLast);
        read(&mut builder, &repeated).unwrap();
        assert_eq!((builder.snapshot().rows() as i64, builder.counts().inserted), (rows, rows));
        assert_eq!(builder.snapshot().parts.len() > 1, rows > 10);
        assert_eq!(contents(&builder.snapshot(), 10), numbered(10).into_iter().chain([(3, None)]).collect());
    }
}

#[test]
fn the_index_takes_five_bytes_a_row_and_rows_read_again_take_none() {
    let (budget, rows) = (Budget::new(1 << 30), numbered(20_000));
    let mut builder = SnapshotBuilder::new(empty(), &budget, Repeats::Refuse);
    read(&mut builder, &rows).unwrap();
    let loaded = builder.snapshot();
    let arrow: usize = rows.iter().map(|(id, _)| 8 + 4 + id.to_string().len()).sum();
    assert!(budget.used() <= arrow + rows.len() * 5 + 100);

    read(&mut builder, &rows).unwrap();
    builder.delete_unseen();
    assert!(builder.snapshot().is_same_as(&loaded));
}

#[test]
fn rows_past_the_budget_are_refused_and_their_memory_returned() {
    let budget = Budget::new(200_000);
    let error = read(&mut SnapshotBuilder::new(empty(), &budget, Repeats::Refuse), &numbered(20_000)).unwrap_err();
    assert_eq!((error.state(), budget.used()), (&SqlState::OUT_OF_MEMORY, 0));
}

#[test]
fn columns_hash_as_their_rows_do() {
    let columns: [ArrayRef; 4] = [
        ids(0..4).slice(1, 3),
        Arc::new(StringArray::from(vec!["", "a", "a word of more than sixteen bytes"])),
        Arc::new(Int64Array::from(vec![Some(1), None, Some(3)])),
        Arc::new(BooleanArray::from(vec![true, false, true])),
    ];
    let mut hashes = vec![7];
    cells::hash_rows(&columns, &mut hashes);
    assert_eq!(hashes[1..], [0, 1, 2].map(|at| cells::Row { columns: &columns, at }.hash()));
}

#[test]
fn a_whole_chunk_is_kept_and_a_part_of_a_larger_array_is_copied() {
    let rows = chunk::CHUNK_ROWS;
    let columns = [ids(0..rows as i64), Arc::new(StringArray::from(vec!["word"; 2 * rows]).slice(0, rows))];
    let mut builder = SnapshotBuilder::new(empty(), &Budget::new(1 << 30), Repeats::Refuse);
    builder.upsert(&columns).and_then(|()| builder.end_read()).unwrap();
    let snapshot = builder.snapshot();
    let kept = snapshot.parts[0].segment.chunks[0].rows().columns();
    let is_shared = |at: usize| kept[at].to_data().buffers()[0].as_ptr() == columns[at].to_data().buffers()[0].as_ptr();
    assert_eq!([0, 1].map(is_shared), [true, false]);
}

#[test]
fn a_large_file_is_read_back_by_the_checksum_from_writing_it() {
    let (budget, folder) = (Budget::new(1 << 32), tempfile::tempdir().unwrap());
    let mut builder = SnapshotBuilder::new(empty(), &budget, Repeats::Refuse);
    read(&mut builder, &(0..20_000).map(|id| (id, Some("x".repeat(2000)))).collect::<Vec<_>>()).unwrap();
    let Snapshot { layout, parts } = builder.snapshot();
    let mut file =
        crate::catalog::SegmentFile { folder: ".".into(), name: parts[0].segment.name().into(), checksum: 0 };
    file.checksum = files::write(&files::path_of(folder.path(), &file), &parts[0].segment, &layout).unwrap();
    assert_eq!(files::read(folder.path(), &file, &layout, &budget).unwrap().rows(), 20_000);
}
