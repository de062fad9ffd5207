//! The views `linkwire.caches`, `linkwire.columns`, `linkwire.streams` and `linkwire.control_table`.

use std::sync::Arc;

use datafusion::scalar::ScalarValue;

use super::table::{Definition, Status};
use super::{Caches, Summary};
use crate::catalog::{LoadRecord, LoadType, Origin};
use crate::error::Result;
use crate::query::{Field, SystemView, Viewer, instant};
use crate::txn::CachedTable;
use crate::types::{Column, SqlType};

pub fn register(caches: &Arc<Caches>) {
    add(caches, "caches", caches_fields(), |caches, viewer| Ok(caches.summaries(viewer)));
    add(caches, "columns", columns_fields(), |caches, viewer| {
        Ok(caches.each_table(viewer, |definition, rows, _| CachedColumn::all_of(definition, rows)))
    });
    add(caches, "streams", super::stream::fields(), |caches, viewer| Ok(caches.feed_summaries(viewer)));
    add(caches, "control_table", control_fields(), Caches::load_records);
}

fn add<T: 'static>(
    caches: &Arc<Caches>,
    name: &'static str,
    fields: Vec<Field<T>>,
    items: fn(&Caches, &Viewer) -> Result<Vec<T>>,
) {
    caches.engine.add_system_view(SystemView::of(caches, name, fields, items));
}

impl Caches {
    pub fn summaries(&self, viewer: &Viewer) -> Vec<Summary> {
        self.each_table(viewer, |definition, rows, status| vec![Summary::of(definition, rows, status, &viewer.rights)])
    }

    /// The items of each table that the viewer may read. Its owner can also watch a table's first load.
    fn each_table<T>(
        &self,
        Viewer { state, rights, .. }: &Viewer,
        items: impl Fn(&Definition, Option<&CachedTable>, &Status) -> Vec<T>,
    ) -> Vec<T> {
        let mut all = Vec::new();
        for table in self.all_tables() {
            let status = table.status.lock();
            match (Definition::in_state(state, table.id), &status.running) {
                (Some((definition, rows)), _) if rights.may_read(table.id) => {
                    all.extend(items(&definition, Some(&rows), &status))
                }
                (None, Some(first)) if !status.has_scheduler && rights.acts_as(&first.definition.relation.owner) => {
                    all.extend(items(&first.definition, None, &status));
                }
                _ => {}
            }
        }
        all
    }

    /// The catalog's rows, with what only memory knows: a running load's counts, and outcomes that are not yet written.
    fn load_records(&self, viewer: &Viewer) -> Result<Vec<LoadRecord>> {
        let running = self.each_table(viewer, |_, _, status| {
            status.running.iter().map(|load| (load.id.sno, load.progress.lock().counts)).collect()
        });
        let unrecorded = self.each_table(viewer, |_, _, status| status.unrecorded.clone());
        let catalog = &self.database.disk.catalog;
        let tables = catalog.reader().loaded_tables()?;
        let mut records = Vec::new();
        for id in tables.into_iter().filter(|id| viewer.rights.may_read(*id)) {
            let table = viewer.state.definitions.relations.get(&id);
            if table.is_none_or(|table| table.has_rows() && viewer.wants("table_name", &table.name)) {
                let loads = catalog.reader().loads(id, usize::MAX)?;
                records.extend(loads.into_iter().map(|load| load.named_after(table)));
            }
        }
        records.retain(|record| record.load_type != LoadType::Job.name());
        records.sort_by_key(|record| record.id.sno);
        for record in records.iter_mut().filter(|record| record.duration_ms.is_none()) {
            if let Some(outcome) = unrecorded.iter().find(|outcome| outcome.sno == record.id.sno) {
                (record.status, record.error) = (outcome.status().into(), outcome.error.clone());
            } else if let Some((_, counts)) = running.iter().find(|(sno, _)| *sno == record.id.sno) {
                record.counts = *counts;
            }
        }
        Ok(records)
    }
}

fn caches_fields() -> Vec<Field<Summary>> {
    use SqlType::{Int8, Json, Text, TimestampTz};
    vec![
        ("name", Text, |table| table.name.as_str().into()),
        ("mode", Text, |table| table.mode.into()),
        ("state", Text, |table| table.state.into()),
        ("row_count", Int8, |table| count(table.rows())),
        ("bytes", Int8, |table| count(Some(table.bytes))),
        ("watermark", Text, |table| ScalarValue::Utf8(table.watermark())),
        ("refreshed_at", TimestampTz, |table| instant(table.metadata().map(|metadata| metadata.read_at))),
        ("next_refresh_at", TimestampTz, |table| instant(table.next_refresh_at)),
        ("last_error", Text, |table| table.last_error.as_deref().into()),
        ("verified_at", TimestampTz, |table| instant(table.metadata().map(|metadata| metadata.verified_at))),
        ("next_verify_at", TimestampTz, |table| instant(table.next_verify_at)),
        ("batch_id", Int8, |table| table.current.as_ref().map(|version| version.batch).into()),
        ("segments", Int8, |table| count(table.current.as_ref().map(|version| version.snapshot.parts.len()))),
        ("schema_name", Text, |table| table.schema.as_str().into()),
        ("options", Json, |table| table.options.as_deref().into()),
        ("query", Text, |table| table.query.as_str().into()),
        ("resident_bytes", Int8, |table| count(Some(table.resident_bytes))),
    ]
}

struct CachedColumn {
    schema: String,
    table: String,
    position: usize,
    column: Column,
    in_key: bool,
    origin: Option<Origin>,
}

impl CachedColumn {
    fn all_of(Definition { relation, .. }: &Definition, rows: Option<&CachedTable>) -> Vec<Self> {
        let metadata = rows.and_then(|rows| rows.versions.last()).map(|version| &version.metadata);
        let describe = |(position, column): (usize, &Column)| Self {
            schema: relation.schema.clone(),
            table: relation.name.clone(),
            position,
            column: column.clone(),
            in_key: metadata.is_some_and(|metadata| metadata.primary_key.contains(&position)),
            origin: metadata.and_then(|metadata| metadata.origins.get(position)?.clone()),
        };
        relation.columns.iter().enumerate().map(describe).collect()
    }

    fn origin<'a>(&'a self, part: impl Fn(&'a Origin) -> Option<&'a str>) -> ScalarValue {
        self.origin.as_ref().and_then(part).into()
    }
}

fn columns_fields() -> Vec<Field<CachedColumn>> {
    use SqlType::{Bool, Int8, Text};
    vec![
        ("table_name", Text, |it| it.table.as_str().into()),
        ("column_name", Text, |it| it.column.name.as_str().into()),
        ("ordinal_position", Int8, |it| count(Some(it.position + 1))),
        ("data_type", Text, |it| it.column.ty.to_string().into()),
        ("native_type", Text, |it| it.origin(|origin| Some(&origin.native_type))),
        ("source_server", Text, |it| it.origin(|origin| Some(&origin.server))),
        ("source_table", Text, |it| it.origin(|origin| origin.table.as_deref())),
        ("source_column", Text, |it| it.origin(|origin| Some(&origin.column))),
        ("in_primary_key", Bool, |it| it.in_key.into()),
        ("schema_name", Text, |it| it.schema.as_str().into()),
    ]
}

fn control_fields() -> Vec<Field<LoadRecord>> {
    use SqlType::{Int8, Text, TimestampTz};
    vec![
        ("sno", Int8, |load| load.id.sno.into()),
        ("batch_id", Int8, |load| load.id.batch.into()),
        ("table_name", Text, |load| load.name.as_str().into()),
        ("source", Text, |load| load.source.as_str().into()),
        ("load_type", Text, |load| load.load_type.as_str().into()),
        ("status", Text, |load| load.status.as_str().into()),
        ("curr_etl_run_datetime", TimestampTz, |load| instant(Some(load.started_at))),
        ("last_etl_run_datetime", TimestampTz, |load| instant(load.previous_at)),
        ("insert_count", Int8, |load| load.counts.inserted.into()),
        ("update_count", Int8, |load| load.counts.updated.into()),
        ("delete_count", Int8, |load| load.counts.deleted.into()),
        ("duration_ms", Int8, |load| load.duration_ms.into()),
        ("error", Text, |load| load.error.as_deref().into()),
        ("schema_name", Text, |load| load.schema.as_str().into()),
    ]
}

fn count(number: Option<usize>) -> ScalarValue {
    number.map(|number| number as i64).into()
}
