//! Segments on disk: one Arrow IPC file each, with a record batch for each chunk.
//!
//! A file is written once and never changed. It counts only when the catalog lists it, together
//! with the checksum of its bytes, so a file cut short by a crash is merely litter.

use std::fs::{self, File};
use std::io::{self, BufRead, BufReader, BufWriter, ErrorKind, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::mpsc::sync_channel;
use std::thread;

use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::ipc::reader::FileReader;
use datafusion::arrow::ipc::writer::FileWriter;

use super::budget::{Budget, Overdraft};
use super::image::Image;
use super::segment::{Layout, Segment};
use super::writer::Writer;
use crate::catalog::SegmentFile;
use crate::error;
use crate::error::{Error, Result};
use crate::types::Column;

/// The key in a file's footer under which its columns are described, for a salvage without the catalog.
const COLUMNS_KEY: &str = "linkwire.columns";
const EXTENSION: &str = "arrow";

/// After this many bytes, the disk starts on a file while the rest is still being written.
const FLUSH_BYTES: usize = 16 << 20;

/// Linux caches a larger write in pages of up to 2 MB. A virtual machine may have handed the free ones of that size back
/// to its host, and then the write takes ten times as long.
const WRITE_BYTES: usize = 256 << 10;

pub(super) const WRONG_CHECKSUM: &str = "its checksum does not match";

/// Writes a segment, flushes it to the disk and returns its checksum. See also [`flush_folder`].
pub fn write(path: &Path, segment: &Segment, layout: &Layout) -> Result<u32> {
    let write = || -> Result<u32> {
        if let Some(image) = segment.image() {
            return image.region.save(path).map(|()| image.checksum);
        }
        let file = File::create(path)?;
        let mut writer = writer(BufWriter::new(Summing { file: &file, hasher: crc32fast::Hasher::new() }), layout)?;
        segment.chunks.iter().try_for_each(|chunk| writer.write(chunk.rows()))?;
        let checksum = writer.into_inner()?.into_inner().map_err(io::Error::from)?.hasher.finalize();
        file.sync_all()?;
        Ok(checksum)
    };
    write().map_err(|error| error.about(format_args!("could not write \"{}\"", path.display())))
}

pub(super) fn writer<W: Write>(out: W, layout: &Layout) -> Result<FileWriter<W>> {
    let mut writer = FileWriter::try_new(out, &layout.schema)?;
    writer.write_metadata(COLUMNS_KEY, serde_json::to_string(&layout.columns).map_err(io::Error::from)?);
    Ok(writer)
}

pub(super) fn write_in_pieces(mut file: &File, bytes: &[u8]) -> io::Result<()> {
    bytes.chunks(WRITE_BYTES).try_for_each(|piece| file.write_all(piece))
}

pub(super) fn write_flushed(file: &File, bytes: &[u8]) -> Result<()> {
    thread::scope(|scope| {
        let (ask, asked) = sync_channel(1);
        let flush = move || asked.into_iter().try_for_each(|()| file.sync_data());
        let flusher = thread::Builder::new().spawn_scoped(scope, flush)?;
        for part in bytes.chunks(FLUSH_BYTES) {
            write_in_pieces(file, part)?;
            if part.len() == FLUSH_BYTES {
                let _ = ask.try_send(());
            }
        }
        drop(ask);
        // The system reports a failed write once, so the last flush would not tell of it again.
        flusher.join().map_err(|_| error!(INTERNAL_ERROR, "the flush panicked"))??;
        Ok(file.sync_all()?)
    })
}

/// A file, and the checksum of what has been written to it.
struct Summing<'a> {
    file: &'a File,
    hasher: crc32fast::Hasher,
}

impl Write for Summing<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        write_in_pieces(self.file, bytes)?;
        self.hasher.update(bytes);
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        self.file.flush()
    }
}

/// Reads a segment back, or only maps it if the budget has no room. Nothing is decoded unless it has its checksum.
pub fn read(data_folder: &Path, file: &SegmentFile, layout: &Arc<Layout>, budget: &Arc<Budget>) -> Result<Segment> {
    let path = path_of(data_folder, file);
    if let Some(image) = budget.pager().and_then(|pager| Image::open(pager, path.clone(), file.checksum, layout)) {
        // Elsewhere a mapped range cannot be moved to memory.
        let fits = cfg!(target_os = "linux") && budget.has_room(image.region.bytes().len());
        if !fits {
            return Ok(Segment::paged(file.name.clone(), image, budget));
        }
        image.region.load().map_err(|cause| damaged(&path, cause))?;
        return Segment::paged(file.name.clone(), image, budget).indexed(Overdraft::Allowed);
    }
    if !verify(data_folder, file)? {
        return Err(missing(data_folder, file));
    }
    let reader = FileReader::try_new_buffered(File::open(&path)?, None)?;
    if reader.schema() != layout.schema {
        return Err(damaged(&path, "its columns are not those in the catalog"));
    }
    let mut writer = Writer::new(layout, budget, Overdraft::Refused);
    for rows in reader {
        writer.push_chunk(rows?)?;
    }
    writer.finish_as(file.name.clone())
}

/// Reads a file that no catalog describes: its rows, and its columns unless it is of format 1.
pub fn read_unlisted(path: &Path) -> Result<(Option<Vec<Column>>, Vec<RecordBatch>)> {
    let reader = FileReader::try_new_buffered(File::open(path)?, None)?;
    let columns = reader.custom_metadata().get(COLUMNS_KEY).and_then(|json| serde_json::from_str(json).ok());
    Ok((columns, reader.collect::<Result<_, _>>()?))
}

/// Fails if a file does not have its checksum, and returns false if it is not there.
pub fn verify(data_folder: &Path, file: &SegmentFile) -> Result<bool> {
    let path = path_of(data_folder, file);
    match checksum_of(&path) {
        Ok(found) if found == file.checksum => Ok(true),
        Ok(_) => Err(damaged(&path, WRONG_CHECKSUM)),
        Err(cause) if cause.kind() == ErrorKind::NotFound => Ok(false),
        Err(cause) => Err(damaged(&path, cause)),
    }
}

/// Copies a file to another data folder and checks the copy. Returns false if the file is not there.
pub fn copy(from: &Path, to: &Path, file: &SegmentFile) -> Result<bool> {
    let original = path_of(from, file);
    let path = path_of(to, file);
    let mut source = match File::open(&original) {
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(false),
        source => source?,
    };
    fs::create_dir_all(to.join(&file.folder))?;
    let mut copy = File::create(&path)?;
    io::copy(&mut source, &mut copy)?;
    copy.sync_all()?;
    if checksum_of(&path)? == file.checksum { Ok(true) } else { Err(damaged(&original, WRONG_CHECKSUM)) }
}

/// Makes the names of new files in a folder last through a power cut.
pub fn flush_folder(folder: &Path) -> Result<()> {
    // Windows cannot open a folder as a file, and flushes names with the files themselves.
    if cfg!(unix) {
        File::open(folder)?.sync_all()?;
    }
    Ok(())
}

/// The segment files in the folders of one kind of table, such as `tables`.
pub fn list(kind_folder: &Path) -> Result<Vec<PathBuf>> {
    let mut found = Vec::new();
    for folder in entries(kind_folder)?.into_iter().filter(|entry| entry.is_dir()) {
        found.extend(entries(&folder)?.into_iter().filter(|path| path.extension().is_some_and(|it| it == EXTENSION)));
    }
    Ok(found)
}

/// What a folder holds, which is nothing if it is not there.
pub fn entries(folder: &Path) -> io::Result<Vec<PathBuf>> {
    match fs::read_dir(folder) {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(Vec::new()),
        entries => entries?.map(|entry| Ok(entry?.path())).collect(),
    }
}

pub fn path_of(data_folder: &Path, file: &SegmentFile) -> PathBuf {
    data_folder.join(&file.folder).join(&file.name).with_extension(EXTENSION)
}

pub fn missing(data_folder: &Path, file: &SegmentFile) -> Error {
    damaged(&path_of(data_folder, file), "it is missing")
}

pub fn checksum_of(path: &Path) -> io::Result<u32> {
    let mut reader = BufReader::with_capacity(1 << 16, File::open(path)?);
    let mut hasher = crc32fast::Hasher::new();
    while let bytes @ [_, ..] = reader.fill_buf()? {
        hasher.update(bytes);
        let read = bytes.len();
        reader.consume(read);
    }
    Ok(hasher.finalize())
}

pub(super) fn damaged(path: &Path, cause: impl std::fmt::Display) -> Error {
    error!(DATA_CORRUPTED, "file \"{}\" is damaged: {cause}", path.display())
}
