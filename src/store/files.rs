//! Segments on disk: one Arrow IPC file each, with a record batch for each chunk.
//!
//! A file is written once and never changed. It counts only when the catalog lists it, together
//! with the checksum of its bytes, so a file cut short by a crash is merely litter. Indexes are not
//! saved: they are built again when a file is read.

use std::fs::{self, File};
use std::io::{self, BufRead, BufReader, BufWriter, ErrorKind};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use datafusion::arrow::ipc::reader::FileReader;
use datafusion::arrow::ipc::writer::FileWriter;

use super::budget::{Budget, Overdraft};
use super::segment::{Chunk, Layout, Segment};
use crate::error;
use crate::error::{Error, Result};

/// Writes a segment, flushes it to the disk and returns its checksum. See also [`flush_folder`].
pub fn write(folder: &Path, segment: &Segment, layout: &Layout) -> Result<u32> {
    let path = path_of(folder, segment.name());
    let write = || -> Result<u32> {
        let file = File::create(&path)?;
        let mut writer = FileWriter::try_new(BufWriter::new(&file), &layout.schema)?;
        segment.chunks.iter().try_for_each(|chunk| writer.write(&chunk.rows))?;
        writer.finish()?;
        file.sync_all()?;
        Ok(checksum_of(&path)?)
    };
    write().map_err(|error| error.about(format_args!("could not write \"{}\"", path.display())))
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
