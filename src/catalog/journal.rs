//! The journal: small commits on their way into the catalog's log.
//!
//! A SQLite transaction rewrites three pages for one row, and costs more than the flush does. So a group of commits that
//! only adds log entries is one record in a file of fixed size. The next SQLite transaction takes in all those entries,
//! and once it is flushed, the journal starts over. `docs/data-folder.md` has the format.

use std::fs::{self, File};
use std::io;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use rusqlite::Connection;

use super::file::{FILE, SALVAGE_HINT, open_private};
use super::log::{self, LogEntry};
use super::{Position, Record, RelationId, TableRecord, rows};
use crate::error;
use crate::error::Result;
use crate::types::Reader;

pub const JOURNAL: &str = "journal";

/// It bounds the pause in which SQLite takes in the entries, and the room that this needs on a full disk.
const JOURNAL_BYTES: usize = 256 << 10;

const PAGE: usize = 4 << 10;

/// A record's checksum and length.
const HEADER_BYTES: usize = 8;

pub struct Journal {
    path: PathBuf,
    /// Made for the first record.
    file: Option<File>,
    /// The records since it last started over, as they are in the file.
    records: Vec<u8>,
    /// How many of those bytes SQLite has taken in, perhaps without a flush.
    absorbed: usize,
    /// The catalog's position when it last started over. `None` before that, when the file is an earlier run's.
    base: Option<Position>,
}

/// A record's commits.
struct Group<'a> {
    base: Position,
    first: i64,
    last: i64,
    entries: Reader<'a>,
}

impl Journal {
    /// Reads the file, if there is one. Beside a running server, do this before the catalog is read.
    pub fn read(folder: &Path) -> Result<Self> {
        let path = folder.join(JOURNAL);
        let records = match fs::read(&path) {
            Err(why) if why.kind() == io::ErrorKind::NotFound => Vec::new(),
            bytes => bytes?,
        };
        Ok(Self { path, file: None, records, absorbed: 0, base: None })
    }

    /// The journal without the records that a catalog has already. It fails if they cannot follow that catalog.
    pub fn after(&self, catalog: Position) -> Result<Self> {
        let (mut start, mut end) = (0, 0);
        for (group, group_end) in groups(&self.records) {
            if group.base.folder_id != catalog.folder_id || group.base.commit > catalog.commit {
                let finding = "is from another data folder, is an older copy, or has lost";
                return Err(error!(DATA_CORRUPTED, "{FILE} {finding} {FILE}-wal: {JOURNAL} has later commits")
                    .detail("Nothing has been changed or deleted.")
                    .hint(SALVAGE_HINT));
            }
            end = group_end;
            if group.first <= catalog.commit {
                start = end;
            }
        }
        Ok(Self {
            path: self.path.clone(),
            file: None,
            records: self.records[start..end].into(),
            absorbed: 0,
            base: None,
        })
    }

    /// Flushes what an earlier run may only have written.
    pub fn flush(&self) -> Result<()> {
        if self.is_empty() { Ok(()) } else { Ok(File::open(&self.path)?.sync_data()?) }
    }

    /// Whether SQLite has all its commits.
    pub fn is_empty(&self) -> bool {
        self.absorbed == self.records.len()
    }

    /// The number of its last commit that SQLite lacks.
    pub fn last_commit(&self) -> Option<i64> {
        groups(&self.records[self.absorbed..]).last().map(|(group, _)| group.last)
    }

    /// The entries that SQLite lacks, oldest first, each with its commit and its table.
    pub fn entries(&self) -> impl Iterator<Item = (i64, RelationId, LogEntry)> {
        let groups = groups(&self.records[self.absorbed..]);
        groups.flat_map(|(mut group, _)| std::iter::from_fn(move || read_entry(&mut group.entries).ok()))
    }

    /// Makes a group of commits last, or returns false if that is for SQLite to do.
    pub fn append(&mut self, group: &[(i64, &Record)]) -> bool {
        let start = self.records.len();
        let is_written = self.encode(group).is_some() && self.write_from(start).is_ok();
        if !is_written {
            self.records.truncate(start);
        }
        is_written
    }

    fn encode(&mut self, group: &[(i64, &Record)]) -> Option<()> {
        let (base, start) = (self.base?, self.records.len());
        let out = &mut self.records;
        out.extend([0; HEADER_BYTES]);
        for number in [base.folder_id, base.commit, group.first()?.0, group.last()?.0] {
            out.extend(number.to_be_bytes());
        }
        for (number, Record { changes, tables, loads }) in group {
            (changes.is_empty() && loads.is_empty()).then_some(())?;
            for (table, record) in tables {
                let TableRecord::Append(entry, segments) = record else { return None };
                (segments.is_empty() && out.len() + entry.bytes() <= JOURNAL_BYTES).then_some(())?;
                write_entry(out, *number, *table, entry);
            }
        }
        (out.len() <= JOURNAL_BYTES).then_some(())?;
        let length = (out.len() - start - HEADER_BYTES) as u32;
        out[start + 4..][..4].copy_from_slice(&length.to_be_bytes());
        let checksum = crc32fast::hash(&out[start + 4..]);
        out[start..][..4].copy_from_slice(&checksum.to_be_bytes());
        Some(())
    }

    fn write_from(&mut self, start: usize) -> io::Result<()> {
        let file = match &self.file {
            Some(file) => file,
            None => self.file.insert(create(&self.path)?),
        };
        let written = file.write_all_at(&self.records[start..], start as u64).and_then(|()| file.sync_data());
        if written.is_err() {
            // The commits may yet fail, and a start must not find them then.
            let _ = file.write_all_at(&[0; HEADER_BYTES], start as u64).and_then(|()| file.sync_data());
        }
        written
    }

    /// Adds its entries to the log, within a transaction that must then be reported to [`Self::note_absorbed`].
    pub fn write_to(&self, database: &Connection) -> rusqlite::Result<()> {
        self.entries().try_for_each(|(number, table, entry)| log::append(database, table, number, &entry))?;
        self.last_commit().map_or(Ok(()), |last| rows::advance_counter(database, "commit", last))
    }

    /// `flushed` is the catalog's position, if that is on the disk.
    pub fn note_absorbed(&mut self, flushed: Option<Position>) {
        if flushed.is_some() {
            self.records.clear();
            self.base = flushed;
        }
        self.absorbed = self.records.len();
    }

    /// Removes the file, whose commits SQLite must have flushed.
    pub fn remove(&mut self) {
        self.file = None;
        self.records.clear();
        (self.absorbed, self.base) = (0, None);
        // One that stays holds nothing that a start would use.
        let _ = fs::remove_file(&self.path);
    }
}

/// A file that has all its blocks, so that a record's flush writes no metadata. It is filled a page at a time, since Linux
/// would keep one large write as one unit in its cache, and go over all of that at each flush.
fn create(path: &Path) -> io::Result<File> {
    let file = open_private(path)?;
    (0..JOURNAL_BYTES).step_by(PAGE).try_for_each(|start| file.write_all_at(&[0; PAGE], start as u64))?;
    file.sync_all()?;
    File::open(path.parent().unwrap_or(path))?.sync_all().map(|()| file)
}

/// Each record with the offset of its end, up to one that is torn or is left from before the journal started over.
fn groups(bytes: &[u8]) -> impl Iterator<Item = (Group<'_>, usize)> {
    let (mut reader, mut last) = (Reader(bytes), 0);
    std::iter::from_fn(move || {
        let group = read_group(&mut reader).filter(|group| group.first > last)?;
        last = group.last;
        Some((group, bytes.len() - reader.0.len()))
    })
}

fn read_group<'a>(reader: &mut Reader<'a>) -> Option<Group<'a>> {
    let checksum = u32::from_be_bytes(reader.array().ok()?);
    let checked = reader.0;
    let mut body = Reader(reader.value().ok()??);
    (crc32fast::hash(&checked[..checked.len() - reader.0.len()]) == checksum).then_some(())?;
    let mut number = || body.array().ok().map(i64::from_be_bytes);
    let base = Position { folder_id: number()?, commit: number()? };
    Some(Group { base, first: number()?, last: number()?, entries: body })
}

fn write_entry(out: &mut Vec<u8>, number: i64, table: RelationId, entry: &LogEntry) {
    out.extend(number.to_be_bytes());
    out.extend(table.0.to_be_bytes());
    out.extend(entry.identities.to_be_bytes());
    for blob in [&entry.removed, &entry.added] {
        out.extend((blob.len() as u32).to_be_bytes());
        out.extend(blob);
    }
}

fn read_entry(reader: &mut Reader) -> Result<(i64, RelationId, LogEntry)> {
    let number = i64::from_be_bytes(reader.array()?);
    let table = RelationId(u32::from_be_bytes(reader.array()?));
    let identities = i64::from_be_bytes(reader.array()?);
    let removed = reader.value()?.unwrap_or_default().into();
    let added = reader.value()?.unwrap_or_default().into();
    Ok((number, table, LogEntry { identities, removed, added, segments: Vec::new() }))
}
