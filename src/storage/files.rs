//! Segments on disk: one Arrow IPC file each, with a record batch for each chunk.
//!
//! A file is written once and never changed. It counts only when the catalog lists it, together
//! with the checksum of its bytes, so a file cut short by a crash is merely litter. Indexes are not
//! saved: they are built again when a file is read.

use std::fs::{self, File};
use std::io::{self, BufRead, BufReader, BufWriter, ErrorKind, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::mpsc::sync_channel;
use std::thread;

use datafusion::arrow::ipc::reader::FileReader;
use datafusion::arrow::ipc::writer::FileWriter;

use super::budget::{Budget, Overdraft};
use super::segment::{Chunk, Layout, Segment};
use crate::error;
use crate::error::{Error, Result};

/// After this many bytes, the disk starts on a file while the rest is still being written.
const FLUSH_BYTES: usize = 16 << 20;

/// Writes a segment, flushes it to the disk and returns its checksum. See also [`flush_folder`].
pub fn write(folder: &Path, segment: &Segment, layout: &Layout) -> Result<u32> {
    let path = path_of(folder, segment.name());
    let write = || -> Result<u32> {
        let file = File::create(&path)?;
        let checksum = if segment.bytes() < 2 * FLUSH_BYTES {
            encode(&file, segment, layout, || {})?
        } else {
            encode_while_flushing(&file, segment, layout)?
        };
        file.sync_all()?;
        Ok(checksum)
    };
    write().map_err(|error| error.about(format_args!("could not write \"{}\"", path.display())))
}

fn encode_while_flushing(file: &File, segment: &Segment, layout: &Layout) -> Result<u32> {
    thread::scope(|scope| {
        let (ask, asked) = sync_channel(1);
        let flusher =
            thread::Builder::new().spawn_scoped(scope, || asked.into_iter().try_for_each(|()| file.sync_data()))?;
        let checksum = encode(file, segment, layout, move || _ = ask.try_send(()))?;
        // The system reports a failed write once, so the last flush would not tell of it again.
        flusher.join().map_err(|_| error!(INTERNAL_ERROR, "the flush panicked"))??;
        Ok(checksum)
    })
}

/// Returns the checksum of what it wrote. It calls `flush` every [`FLUSH_BYTES`].
fn encode(file: &File, segment: &Segment, layout: &Layout, flush: impl Fn()) -> Result<u32> {
    let summing = Summing { file, hasher: crc32fast::Hasher::new(), unflushed: 0 };
    let mut writer = FileWriter::try_new(BufWriter::new(summing), &layout.schema)?;
    for chunk in &segment.chunks {
        writer.write(&chunk.rows)?;
        let unflushed = &mut writer.get_mut().get_mut().unflushed;
        if *unflushed >= FLUSH_BYTES {
            *unflushed = 0;
            flush();
        }
    }
    Ok(writer.into_inner()?.into_inner().map_err(io::Error::from)?.hasher.finalize())
}

/// A file, and the checksum of what has been written to it.
struct Summing<'a> {
    file: &'a File,
    hasher: crc32fast::Hasher,
    unflushed: usize,
}

impl Write for Summing<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let written = self.file.write(bytes)?;
        self.hasher.update(&bytes[..written]);
        self.unflushed += written;
        Ok(written)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.file.flush()
    }
}

/// Reads a segment back. Nothing is decoded unless the file has this checksum.
pub fn read(folder: &Path, name: &str, checksum: u32, layout: &Layout, budget: &Arc<Budget>) -> Result<Segment> {
    let path = path_of(folder, name);
    match checksum_of(&path) {
        Ok(found) if found == checksum => {}
        Ok(_) => return Err(damaged(&path, "its checksum does not match")),
        Err(cause) => return Err(damaged(&path, cause)),
    }
    let reader = FileReader::try_new_buffered(File::open(&path)?, None)?;
    if reader.schema() != layout.schema {
        return Err(damaged(&path, "its columns are not those in the catalog"));
    }
    let chunks = reader.map(|rows| Chunk::new(rows?, layout, budget, Overdraft::Refused)).collect::<Result<_>>()?;
    Ok(Segment::new(name.to_string(), chunks, budget, Overdraft::Refused)?.0)
}

/// Gives a segment's file a second name in another folder, without copying it.
pub fn link(from: &Path, to: &Path, name: &str) -> Result<()> {
    Ok(fs::hard_link(path_of(from, name), path_of(to, name))?)
}

/// Copies a segment's file and checks the copy. False if the file is not there.
pub fn copy(from: &Path, to: &Path, name: &str, checksum: u32) -> Result<bool> {
    let (original, path) = (path_of(from, name), path_of(to, name));
    let mut source = match File::open(&original) {
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(false),
        source => source?,
    };
    fs::create_dir_all(to)?;
    let mut copy = File::create(&path)?;
    io::copy(&mut source, &mut copy)?;
    copy.sync_all()?;
    if checksum_of(&path)? == checksum { Ok(true) } else { Err(damaged(&original, "its checksum does not match")) }
}

/// Makes the names of new files in a folder last through a power cut.
pub fn flush_folder(folder: &Path) -> Result<()> {
    // Windows cannot open a folder as a file, and flushes names with the files themselves.
    if cfg!(unix) {
        File::open(folder)?.sync_all()?;
    }
    Ok(())
}

/// Removes each entry of a folder, file or folder, whose name without its extension is not kept.
pub fn prune(folder: &Path, keep: impl Fn(&str) -> bool) -> Result<()> {
    let entries = match fs::read_dir(folder) {
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(()),
        entries => entries?,
    };
    for entry in entries {
        let path = entry?.path();
        if !path.file_stem().and_then(|stem| stem.to_str()).is_some_and(&keep) {
            if path.is_dir() { fs::remove_dir_all(path) } else { fs::remove_file(path) }?;
        }
    }
    Ok(())
}

fn path_of(folder: &Path, name: &str) -> PathBuf {
    folder.join(name).with_extension("arrow")
}

fn checksum_of(path: &Path) -> io::Result<u32> {
    let mut reader = BufReader::with_capacity(1 << 16, File::open(path)?);
    let mut hasher = crc32fast::Hasher::new();
    while let bytes @ [_, ..] = reader.fill_buf()? {
        hasher.update(bytes);
        let read = bytes.len();
        reader.consume(read);
    }
    Ok(hasher.finalize())
}

fn damaged(path: &Path, cause: impl std::fmt::Display) -> Error {
    error!(DATA_CORRUPTED, "file \"{}\" is damaged: {cause}", path.display())
}
