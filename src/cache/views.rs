//! The views `linkwire.caches`, `linkwire.columns` and `linkwire.control_table`.

use std::sync::Arc;

use datafusion::scalar::ScalarValue;

use super::table::State;
use super::{Caches, Summary};
use crate::catalog::{LoadRecord, LoadType, Origin, Rights};
use crate::error::Result;
use crate::query::{Field, SystemView, instant};
use crate::types::{Column, SqlType};

pub fn register(caches: &Arc<Caches>) {
    add(caches, "caches", caches_fields(), |caches, rights| Ok(caches.summaries(rights)));
    add(caches, "columns", columns_fields(), |caches, rights| Ok(caches.each_table(rights, CachedColumn::all_of)));
    add(caches, "control_table", control_fields(), Caches::load_records);
}

fn add<T: 'static>(
    caches: &Arc<Caches>,
    name: &'static str,
    fields: Vec<Field<T>>,
    items: fn(&Caches, &Rights) -> Result<Vec<T>>,
) {
    caches.engine.add_system_view(SystemView::of(caches, name, fields, items));
}

impl Caches {
    pub fn summaries(&self, rights: &Rights) -> Vec<Summary> {
        self.each_table(rights, |state| vec![Summary::of(state, rights)])
    }

    /// Those that the user may read, or is creating.
    fn each_table<T>(&self, rights: &Rights, items: impl Fn(&State) -> Vec<T>) -> Vec<T> {
        let shown = |state: &State| {
            let relation = &state.definition.relation;
            if rights.may_read(relation.id) || !state.in_catalog && relation.owner == rights.user {
                items(state)
            } else {
                vec![]
            }
        };
        self.all_tables().iter().flat_map(|table| shown(&table.state.lock())).collect()
    }

    /// The catalog's rows, with what only memory knows: a running load's counts, and unwritten endings.
    fn load_records(&self, rights: &Rights) -> Result<Vec<LoadRecord>> {
        let running = self.each_table(rights, |state| {
            state.running.iter().map(|load| (load.id.sno, load.load_progress.lock().counts)).collect()
        });
        let unrecorded = self.each_table(rights, |state| state.unrecorded.clone());
        let mut records = self.engine.catalog.loads()?;
        records.retain(|record| record.load_type != LoadType::Job.name() && rights.may_read(record.table));
        for record in records.iter_mut().filter(|record| record.duration_ms.is_none()) {
            if let Some(load_outcome) = unrecorded.iter().find(|load_outcome| load_outcome.sno == record.id.sno) {
                (record.status, record.error) = (load_outcome.status().into(), load_outcome.error.clone());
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
    fn all_of(state: &State) -> Vec<Self> {
        let relation = &state.definition.relation;
        let metadata = state.versions.last().map(|version| &version.metadata);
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
