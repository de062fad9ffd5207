//! A change to a memory table as the bytes of a log entry, and the replay of such entries.
//!
//! Each row has an id in a last, hidden column. It is the row's key in storage, and stays the same through updates and
//! compaction. An entry removes some ids and then adds some rows, so the last change of an id wins.

use std::sync::Arc;

use datafusion::arrow::array::{AsArray, BooleanArray, RecordBatch};
use datafusion::arrow::compute::filter_record_batch;
use datafusion::arrow::datatypes::Int64Type;
use datafusion::arrow::ipc::MetadataVersion;
use datafusion::arrow::ipc::reader::StreamReader;
use datafusion::arrow::ipc::writer::{IpcWriteOptions, StreamWriter};
use roaring::RoaringTreemap;

use super::budget::Overdraft;
use super::cells::hash_value;
use super::writer::Writer;
use super::{Budget, Layout, Part, Snapshot, plain_rows};
use crate::catalog::LogEntry;
use crate::error::Result;
use crate::types::{Column, SqlType};

/// The name of the hidden column. No name that a user can type holds a NUL.
pub const ROW_ID: &str = "\0row";

/// The layout of a memory table with these columns.
pub fn layout_with_row_id(columns: &[Column]) -> Arc<Layout> {
    Layout::new([columns, &[Column::new(ROW_ID, SqlType::Int8)]].concat(), vec![columns.len()])
}

pub(super) fn encode_ids(mut ids: RoaringTreemap) -> Result<Vec<u8>> {
    ids.optimize();
    let mut bytes = Vec::with_capacity(ids.serialized_size());
    ids.serialize_into(&mut bytes)?;
    Ok(bytes)
}

/// The live rows of some parts as plain rows or an Arrow IPC stream, or no bytes for no parts.
pub(super) fn encode_rows(layout: &Layout, parts: &[&Part]) -> Result<Vec<u8>> {
    if parts.is_empty() {
        return Ok(Vec::new());
    }
    if let Some(bytes) = plain_rows::encode(layout, parts) {
        return Ok(bytes);
    }
    let tightly_packed = IpcWriteOptions::try_new(8, false, MetadataVersion::V5)?;
    let mut writer = StreamWriter::try_new_with_options(Vec::new(), &layout.schema, tightly_packed)?;
    for rows in parts.iter().flat_map(|part| part.live_rows()) {
        writer.write(&rows?)?;
    }
    Ok(writer.into_inner()?)
}

fn decode_rows(layout: &Layout, bytes: &[u8]) -> Result<Vec<RecordBatch>> {
    match plain_rows::decode(layout, bytes)? {
        Some(rows) => Ok(vec![rows]),
        None if bytes.is_empty() => Ok(Vec::new()),
        None => Ok(StreamReader::try_new(bytes, None)?.collect::<Result<_, _>>()?),
    }
}

/// Applies entries, oldest first, to a checkpoint. Each comes with the parts that its segment files hold.
pub(super) fn replay(
    mut table: Snapshot,
    entries: Vec<(LogEntry, Vec<Part>)>,
    budget: &Arc<Budget>,
) -> Result<Snapshot> {
    // Going backward, a row is dead if any entry seen so far removes its id. So each row is looked at once.
    let mut removed = RoaringTreemap::new();
    let mut added = Vec::new();
    for (entry, mut parts) in entries.into_iter().rev() {
        parts.iter_mut().for_each(|part| part.delete_ids(&removed));
        let mut batches = Vec::new();
        for rows in decode_rows(&table.layout, &entry.added)? {
            let is_live: BooleanArray = row_ids(&rows).map(|id| Some(!removed.contains(id))).collect();
            batches.push(filter_record_batch(&rows, &is_live)?);
        }
        added.push((parts, batches));
        removed |= RoaringTreemap::deserialize_from(entry.removed.as_slice())?;
    }
    table.parts.iter_mut().for_each(|part| part.delete_ids(&removed));

    let mut writer = Writer::new(&table.layout, budget, Overdraft::Refused);
    for (parts, batches) in added.into_iter().rev() {
        if !parts.is_empty() || writer.is_full() {
            table.parts.extend(writer.finish_part()?);
        }
        table.parts.extend(parts);
        batches.into_iter().try_for_each(|rows| writer.push_all(rows.into_parts().1))?;
    }
    table.parts.extend(writer.finish_part()?);
    table.parts.retain(|part| part.rows() > 0);
    Ok(table)
}

fn row_ids(rows: &RecordBatch) -> impl Iterator<Item = u64> {
    let ids = rows.columns().last().into_iter().flat_map(|ids| ids.as_primitive::<Int64Type>().values());
    ids.map(|id| id.cast_unsigned())
}

impl Part {
    fn delete_ids(&mut self, ids: &RoaringTreemap) {
        let Some((least, greatest)) = self.segment.summary.key_span else { return };
        let within = ids.rank(greatest.cast_unsigned())
            - least.cast_unsigned().checked_sub(1).map_or(0, |below| ids.rank(below));
        if within == 0 {
            return;
        }
        // The index leaves most chunks unread.
        if within < self.segment.rows() as u64 / 8 {
            let mut later = ids.iter();
            later.advance_to(least.cast_unsigned());
            for id in later.take(within as usize).map(u64::to_ne_bytes) {
                let found = self.segment.find(hash_value(&id), &self.deleted, |key| key.is_only(&id));
                Arc::make_mut(&mut self.deleted).extend(found);
            }
            return;
        }
        for (number, chunk) in self.segment.chunks.iter().enumerate() {
            let rows = chunk.addresses(number).zip(row_ids(chunk.rows()));
            Arc::make_mut(&mut self.deleted)
                .extend(rows.filter(|(_, id)| ids.contains(*id)).map(|(address, _)| address));
        }
    }
}

impl Snapshot {
    /// Deletes a memory table's row, if it is there.
    pub(super) fn delete_id(&mut self, id: u64) {
        let (span, key) = (Some((id.cast_signed(), id.cast_signed())), id.to_ne_bytes());
        let hash = hash_value(&key);
        for Part { segment, deleted } in self.parts.iter_mut().rev().filter(|part| part.segment.summary.may_hold(span))
        {
            if let Some(address) = segment.find(hash, deleted, |row| row.is_only(&key)) {
                Arc::make_mut(deleted).insert(address);
                return;
            }
        }
    }

    /// The greatest id of any row that a memory table stores, deleted or not.
    pub fn greatest_row_id(&self) -> i64 {
        self.parts.iter().filter_map(|part| Some(part.segment.summary.key_span?.1)).max().unwrap_or(0)
    }
}
