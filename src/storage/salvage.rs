//! Making a data folder usable again when its catalog has lost commits or its tables have lost files.
//!
//! Nothing is deleted. A catalog that cannot be read and the files that the catalog does not list are moved aside, and
//! the rows that can still be read are handed to the caller, which stores them as new tables.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use datafusion::arrow::array::RecordBatch;

use super::disk::TABLES;
use super::recovery::{self, CommitMarker};
use super::restore::OnDamage;
use super::{Budget, Disk, Layout, Repeats, Snapshot, SnapshotBuilder, files, layout_with_row_id};
use crate::catalog::{self, FILE, JOURNAL, Relation, RelationId, in_folder};
use crate::error::{Result, SqlState};
use crate::types::{Column, SqlType};

pub struct Salvage {
    pub disk: Disk,
    /// Where files were moved to, if any were.
    pub set_aside: Option<PathBuf>,
    pub catalog_is_new: bool,
    pub tables: Vec<SalvagedRows>,
    /// The files whose rows could not be read, or whose columns are not known.
    pub skipped: Vec<PathBuf>,
}

pub struct SalvagedRows {
    pub id: RelationId,
    /// The table of that id, if the catalog still has it.
    pub known: Option<Arc<Relation>>,
    pub rows: Snapshot,
}

pub fn salvage(folder: &Path, budget: &Arc<Budget>) -> Result<Salvage> {
    salvage_in(folder, budget).map_err(in_folder(folder))
}

fn salvage_in(folder: &Path, budget: &Arc<Budget>) -> Result<Salvage> {
    if !folder.join(TABLES).exists() {
        catalog::require(folder)?;
    }
    let lock = catalog::lock(folder)?;
    let catalog = match recovery::existing_catalog(folder) {
        Err(error) if *error.state() == SqlState::DATA_CORRUPTED => None,
        catalog => catalog?,
    };
    let journal_fits = catalog.as_ref().is_some_and(|catalog| catalog.position().is_ok());
    let listed = catalog.map(|catalog| catalog.reader().files()).transpose()?;
    let catalog_is_new = listed.is_none();
    let mut strays = recovery::unlisted(folder, TABLES, &listed.unwrap_or_default())?;
    if catalog_is_new {
        strays.extend(recovery::unlisted(folder, super::disk::CACHES, &[])?);
        strays.extend(
            ["", "-wal", "-shm"].map(|end| folder.join(format!("{FILE}{end}"))).into_iter().filter(|it| it.exists()),
        );
    }
    strays.extend(Some(folder.join(JOURNAL)).filter(|journal| !journal_fits && journal.exists()));
    let set_aside = recovery::set_aside(folder, &strays)?;
    CommitMarker::remove(folder)?;
    let disk = Disk::open_locked(folder, lock)?;

    let mut by_table = BTreeMap::<RelationId, Vec<PathBuf>>::new();
    for path in set_aside.as_ref().map_or(Ok(Vec::new()), |place| files::list(&place.join(TABLES)))? {
        if let Some(id) = recovery::table_of(&path) {
            by_table.entry(id).or_default().push(path);
        }
    }
    let definitions = disk.catalog.reader().definitions()?;
    let known = definitions.relations.values().filter(|relation| relation.is_logged());
    let damaged = known.filter(|table| disk.restore_table(table, budget).is_err()).map(|table| table.id);
    let ids: BTreeSet<RelationId> = damaged.chain(by_table.keys().copied()).collect();
    let mut tables = Vec::new();
    let mut skipped = Vec::new();
    for id in ids {
        let known = definitions.relations.get(&id).filter(|relation| relation.is_logged()).cloned();
        let listed = known.as_ref().map(|table| disk.read_table(table, budget, OnDamage::Skip)).transpose()?;
        let paths = by_table.remove(&id).unwrap_or_default();
        let rows = merge_files(listed.map(|table| table.rows), paths, budget, &mut skipped)?;
        tables.extend(rows.map(|rows| SalvagedRows { id, known, rows }));
    }
    Ok(Salvage { disk, set_aside, catalog_is_new, tables, skipped })
}

/// Adds the rows of files to a snapshot, oldest file first, so that the newest copy of a row wins. If the table's
/// columns were changed on the way, it starts over with the new ones.
fn merge_files(
    mut rows: Option<Snapshot>,
    mut paths: Vec<PathBuf>,
    budget: &Arc<Budget>,
    skipped: &mut Vec<PathBuf>,
) -> Result<Option<Snapshot>> {
    paths.sort_by_cached_key(|path| path.metadata().and_then(|file| file.modified()).ok());
    for path in paths {
        let (columns, batches) = files::read_unlisted(&path).unwrap_or_default();
        let layout_of = |columns: Vec<Column>| columns.split_last().map(|(_, columns)| layout_with_row_id(columns));
        let fits = |layout: &Arc<Layout>| batches.first().is_some_and(|batch| batch.schema() == layout.schema);
        let candidates = [
            columns.and_then(layout_of),
            rows.as_ref().map(|rows| rows.layout.clone()),
            batches.first().and_then(plain_columns).and_then(layout_of),
        ];
        let Some(layout) = candidates.into_iter().flatten().find(fits) else {
            skipped.push(path);
            continue;
        };
        let base = rows.take().filter(|rows| rows.layout == layout).unwrap_or_else(|| Snapshot::empty(layout));
        let mut builder = SnapshotBuilder::new(base, budget, Repeats::KeepLast);
        batches.iter().try_for_each(|batch| builder.upsert(batch.columns()))?;
        builder.end_read()?;
        rows = Some(builder.snapshot());
    }
    Ok(rows)
}

/// The columns as far as Arrow's types tell them: `varchar` and `json` come back as `text`.
fn plain_columns(rows: &RecordBatch) -> Option<Vec<Column>> {
    let fields = rows.schema_ref().fields().iter();
    fields.map(|field| Some(Column::new(field.name(), SqlType::from_arrow(field.data_type())?))).collect()
}
