//! Rows as files on the server: one file, or a folder for each value of some columns, named as Hive names them.
//!
//! Everything is written in a hidden folder first, so a failed export leaves nothing. No export replaces a file.

use std::collections::{BTreeMap, HashMap};
use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use datafusion::arrow::array::{AsArray, RecordBatch, UInt32Array};
use datafusion::arrow::compute::take_record_batch;
use parquet::arrow::ArrowWriter;
use parquet::basic::Compression;
use parquet::errors::ParquetError;
use parquet::file::properties::WriterProperties;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use tempfile::TempDir;

use super::{CopyKind, CopyWriter};
use crate::error::{Error, Result};
use crate::types::{Column, Encoder, Format, Zone, arrow_schema};
use crate::{bail, error};

const MAX_FOLDERS: usize = 10_000;
/// Rows wait in memory up to this many bytes, so that Parquet's row groups are not tiny.
const MAX_WAITING: usize = 64 << 20;
const NULL_FOLDER: &str = "__HIVE_DEFAULT_PARTITION__";
const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.');
/// The longest name that file systems allow.
const LONGEST_NAME: usize = 255;

pub enum Encoding {
    Copy(Box<CopyWriter>),
    /// An object on each line. Every column is of type `json`.
    Json,
    Parquet,
}

pub struct Files {
    target: PathBuf,
    is_folder: bool,
    staging: TempDir,
    contents: Contents,
    /// The names of the partition columns: text columns that follow those of the files, and choose a row's folder.
    keys: Vec<String>,
    /// The files being written, by their folder's path under the target.
    files: BTreeMap<PathBuf, Output>,
    waiting: usize,
}

struct Contents {
    encoding: Encoding,
    columns: Vec<Column>,
    zone: Zone,
}

struct Output {
    file: Appender,
    parquet: Option<ArrowWriter<Appender>>,
    waiting: Vec<RecordBatch>,
}

/// A file that is open only during a write, since there may be more folders than descriptors.
#[derive(Clone)]
struct Appender(PathBuf);

impl Files {
    pub fn new(
        target: &str,
        is_folder: bool,
        encoding: Encoding,
        columns: Vec<Column>,
        keys: Vec<String>,
        zone: Zone,
    ) -> Result<Self> {
        let target = std::path::absolute(target)?;
        let home = if is_folder { &target } else { target.parent().unwrap_or(&target) };
        if target.exists() && !(is_folder && target.is_dir() && fs::read_dir(&target)?.next().is_none()) {
            return Err(error!(DUPLICATE_FILE, "it exists already, and COPY replaces nothing")
                .hint("Name a new file, or a folder that is new or empty."));
        }
        fs::create_dir_all(home)?;
        let staging = tempfile::Builder::new().prefix(".linkwire-").tempdir_in(home)?;
        let contents = Contents { encoding, columns, zone };
        let mut files = Self { target, is_folder, staging, contents, keys, files: BTreeMap::new(), waiting: 0 };
        if files.keys.is_empty() {
            files.output(PathBuf::new())?;
        }
        Ok(files)
    }

    pub fn push(&mut self, batch: &RecordBatch) -> Result<()> {
        let width = self.contents.columns.len();
        let rows = RecordBatch::try_new(arrow_schema(&self.contents.columns), batch.columns()[..width].to_vec())?;
        let keys: Vec<_> = batch.columns()[width..].iter().map(|key| key.as_string::<i32>()).collect();
        let (mut values, mut groups) = (Vec::from_iter(keys.iter().map(|key| key.iter())), HashMap::<_, Vec<_>>::new());
        for row in 0..batch.num_rows() as u32 {
            groups.entry(Vec::from_iter(values.iter_mut().map(|key| key.next().flatten()))).or_default().push(row);
        }
        for (values, places) in groups {
            let folder =
                self.keys.iter().zip(values).map(|(key, value)| folder_name(key, value)).collect::<Result<_>>();
            let group = take_record_batch(&rows, &UInt32Array::from(places))?;
            self.waiting += group.get_array_memory_size();
            self.output(folder?)?.waiting.push(group);
        }
        if self.waiting > MAX_WAITING {
            self.waiting = 0;
            self.files.values_mut().try_for_each(|output| output.drain(&self.contents))?;
        }
        Ok(())
    }

    pub fn finish(mut self) -> Result<()> {
        for output in self.files.values_mut() {
            output.drain(&self.contents)?;
            if let Encoding::Copy(writer) = &self.contents.encoding {
                output.file.write_all(writer.end())?;
            }
            output.parquet.take().map(ArrowWriter::close).transpose().map_err(from_parquet)?;
            File::open(&output.file.0)?.sync_all()?;
        }
        for entry in fs::read_dir(self.staging.path())?.collect::<io::Result<Vec<_>>>()? {
            let place = if self.is_folder { self.target.join(entry.file_name()) } else { self.target.clone() };
            // Neither call replaces what has appeared there meanwhile.
            if entry.path().is_dir() { fs::rename(entry.path(), place) } else { fs::hard_link(entry.path(), place) }?;
        }
        Ok(())
    }

    fn output(&mut self, folder: PathBuf) -> Result<&mut Output> {
        use std::collections::btree_map::Entry;
        let is_full = self.files.len() >= MAX_FOLDERS;
        match self.files.entry(folder) {
            Entry::Occupied(known) => Ok(known.into_mut()),
            Entry::Vacant(_) if is_full => bail!(PROGRAM_LIMIT_EXCEEDED, "COPY writes at most {MAX_FOLDERS} folders"),
            Entry::Vacant(new) => {
                let output = Output::create(&self.staging.path().join(new.key()), &self.contents)?;
                Ok(new.insert(output))
            }
        }
    }
}

impl Output {
    fn create(folder: &Path, Contents { encoding, columns, .. }: &Contents) -> Result<Self> {
        let extension = match encoding {
            Encoding::Parquet => "parquet",
            Encoding::Json => "json",
            Encoding::Copy(writer) => match writer.format.kind {
                CopyKind::Text => "txt",
                CopyKind::Csv => "csv",
                CopyKind::Binary => "bin",
            },
        };
        fs::create_dir_all(folder)?;
        let (file, mut parquet) = (Appender(folder.join("part-0").with_extension(extension)), None);
        fs::write(&file.0, if let Encoding::Copy(writer) = encoding { writer.start(columns) } else { Vec::new() })?;
        if let Encoding::Parquet = encoding {
            let properties = WriterProperties::builder().set_compression(Compression::SNAPPY).build();
            let writer = ArrowWriter::try_new(file.clone(), arrow_schema(columns), Some(properties));
            parquet = Some(writer.map_err(from_parquet)?);
        }
        Ok(Self { file, parquet, waiting: Vec::new() })
    }

    fn drain(&mut self, contents: &Contents) -> Result<()> {
        let batches = std::mem::take(&mut self.waiting);
        match &mut self.parquet {
            Some(writer) => {
                batches.iter().try_for_each(|batch| writer.write(batch)).map_err(from_parquet)?;
                writer.flush().map_err(from_parquet)
            }
            None => batches.iter().try_for_each(|batch| Ok(self.file.write_all(&contents.lines(batch)?)?)),
        }
    }
}

impl Contents {
    fn lines(&self, batch: &RecordBatch) -> Result<Vec<u8>> {
        let format = if let Encoding::Copy(writer) = &self.encoding { writer.format.values() } else { Format::Text };
        let encoders = batch.columns().iter().zip(&self.columns);
        let encoders = encoders.map(|(array, column)| Encoder::new(array, &column.ty, format, self.zone));
        let (encoders, mut out) = (encoders.collect::<Result<Vec<_>>>()?, Vec::new());
        let names =
            Vec::from_iter(self.columns.iter().map(|column| serde_json::Value::from(&*column.name).to_string()));
        for row in 0..batch.num_rows() {
            match &self.encoding {
                Encoding::Copy(writer) => writer.row(&encoders, row, &mut out),
                _ => write_object(&names, &encoders, row, &mut out),
            }
        }
        Ok(out)
    }
}

fn write_object(names: &[String], values: &[Encoder], row: usize, out: &mut Vec<u8>) {
    let start = out.len();
    out.push(b'{');
    for (position, (name, value)) in names.iter().zip(values).enumerate() {
        out.extend((position > 0).then_some(b','));
        out.extend(name.bytes().chain(*b":"));
        if value.is_null(row) { out.extend(b"null") } else { value.write(row, out) }
    }
    // A `json` value keeps its spacing, and only there can a line break be.
    out[start..].iter_mut().filter(|byte| b"\r\n".contains(byte)).for_each(|byte| *byte = b' ');
    out.extend(b"}\n");
}

/// The name `column=value` of a partition's folder, escaped so that it is one path component whatever they hold.
fn folder_name(column: &str, value: Option<&str>) -> Result<String> {
    let value = match value {
        None => NULL_FOLDER.into(),
        Some(NULL_FOLDER) => NULL_FOLDER.replace('_', "%5F"),
        Some(value) => utf8_percent_encode(value, ESCAPED).to_string(),
    };
    let name = format!("{}={value}", utf8_percent_encode(column, ESCAPED));
    if name.len() > LONGEST_NAME {
        bail!(NAME_TOO_LONG, "a value of column \"{column}\" is too long for the name of a folder");
    }
    Ok(name)
}

impl Write for Appender {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        File::options().append(true).open(&self.0)?.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

fn from_parquet(error: ParquetError) -> Error {
    error!(IO_ERROR, "could not write Parquet: {error}")
}
