//! A large segment's rows as the bytes of its file, in a [`Region`].
//!
//! The file's footer lists the checksum of each chunk. Those add up to the checksum that the catalog has for the whole
//! file, so a start need read only the footer, and a chunk is checked when it is first used.

use std::ops::Range;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use crc32fast::Hasher;
use datafusion::arrow::array::{ArrayData, RecordBatch, make_array};
use datafusion::arrow::buffer::{BooleanBuffer, Buffer, NullBuffer};
use datafusion::arrow::ipc::reader::{FileDecoder, read_footer_length};
use datafusion::arrow::ipc::writer::FileWriter;
use datafusion::arrow::ipc::{Block, MetadataVersion, convert, root_as_footer};
use serde::{Deserialize, Serialize};

use super::files::{self, WRONG_CHECKSUM, damaged};
use super::paging::{Draft, Pager, Region};
use super::segment::Layout;
use super::summary::Summary;
use crate::error;
use crate::error::Result;

/// The key in a file's footer under which its [`Contents`] are.
const CONTENTS_KEY: &str = "linkwire.contents";

/// The footer's length and the magic word, which end a file.
const TRAILER_BYTES: usize = 10;

#[derive(Default, Serialize, Deserialize)]
struct Contents {
    /// The rows and the CRC-32 of each chunk.
    chunks: Vec<(usize, u32)>,
    summary: Summary,
}

pub struct Image {
    pub region: Arc<Region>,
    /// The CRC-32 of the whole file.
    pub checksum: u32,
    pub layout: Arc<Layout>,
    blocks: Vec<Block>,
    contents: Contents,
    /// The file that it was mapped from, if it was not written in this run.
    origin: Option<PathBuf>,
}

pub struct ImageWriter {
    writer: FileWriter<Draft>,
    chunks: Vec<(usize, u32)>,
    layout: Arc<Layout>,
}

impl ImageWriter {
    pub fn new(layout: &Arc<Layout>, capacity: usize) -> Result<Self> {
        Ok(Self { writer: files::writer(Draft::new(capacity)?, layout)?, chunks: Vec::new(), layout: layout.clone() })
    }

    pub fn push(&mut self, rows: &RecordBatch) -> Result<()> {
        let start = self.writer.get_ref().bytes().len();
        self.writer.write(rows)?;
        self.chunks.push((rows.num_rows(), crc32fast::hash(&self.writer.get_ref().bytes()[start..])));
        Ok(())
    }

    pub fn finish(mut self, summary: Summary, pager: &Arc<Pager>) -> Result<Image> {
        let contents =
            serde_json::to_string(&Contents { chunks: self.chunks, summary }).map_err(std::io::Error::from)?;
        self.writer.write_metadata(CONTENTS_KEY, contents);
        Image::read(self.writer.into_inner()?.finish(pager)?, &self.layout, None)
            .ok_or_else(|| error!(INTERNAL_ERROR, "a new segment cannot be read"))
    }
}

impl Image {
    /// Maps a segment's file. `None` if it does not list its chunks, or is not as the catalog says.
    pub fn open(pager: &Arc<Pager>, path: PathBuf, checksum: u32, layout: &Arc<Layout>) -> Option<Self> {
        let region = Region::open(pager, &path, checksum).ok()?;
        Self::read(region, layout, Some((path, checksum)))
    }

    fn read(region: Arc<Region>, layout: &Arc<Layout>, saved: Option<(PathBuf, u32)>) -> Option<Self> {
        let (origin, expected) = saved.unzip();
        let bytes = region.bytes();
        let (body, trailer) = bytes.split_last_chunk::<TRAILER_BYTES>()?;
        let footer = root_as_footer(&body[body.len().checked_sub(read_footer_length(*trailer).ok()?)?..]).ok()?;
        let contents = footer.custom_metadata()?.iter().find(|pair| pair.key() == Some(CONTENTS_KEY))?.value()?;
        let contents: Contents = serde_json::from_str(contents).ok()?;
        let blocks: Vec<Block> = footer.recordBatches()?.iter().copied().collect();
        let mut end = usize::try_from(blocks.first()?.offset()).ok()?;
        let mut whole = Hasher::new();
        whole.update(bytes.get(..end)?);
        for (block, (_, checksum)) in blocks.iter().zip(&contents.chunks) {
            let range = range_of(block).filter(|range| range.start == end)?;
            whole.combine(&Hasher::new_with_initial_len(*checksum, range.len() as u64));
            end = range.end;
        }
        whole.update(bytes.get(end..)?);
        let checksum = whole.finalize();
        // Only a footer that is known to be whole is given to Arrow, which panics on a strange type.
        let is_whole = expected.is_none_or(|expected| expected == checksum);
        let fits = is_whole && convert::fb_to_schema(footer.schema()?) == *layout.schema;
        fits.then(|| Self { region: region.clone(), checksum, layout: layout.clone(), blocks, contents, origin })
    }

    pub fn summary(&self) -> &Summary {
        &self.contents.summary
    }

    /// The number of rows in each chunk.
    pub fn lengths(&self) -> impl Iterator<Item = usize> {
        self.contents.chunks.iter().map(|(rows, _)| *rows)
    }

    /// A chunk's rows, which are not copied.
    pub fn chunk(&self, number: usize) -> Result<RecordBatch> {
        let lost = || error!(INTERNAL_ERROR, "a chunk lies outside its segment");
        let block = &self.blocks[number];
        let range = range_of(block).ok_or_else(lost)?;
        if let Some(path) = &self.origin {
            let cause = match self.region.checksum_in_file(range.clone()) {
                Ok(found) => found.filter(|it| *it != self.contents.chunks[number].1).map(|_| WRONG_CHECKSUM.into()),
                Err(cause) => Some(cause.to_string()),
            };
            if let Some(cause) = cause {
                self.region.is_damaged.store(true, Relaxed);
                return Err(damaged(path, cause));
            }
        }
        let message = self.region.buffer(&self.region.bytes()[range]).ok_or_else(lost)?;
        // SAFETY: these bytes were written from valid arrays, and have their checksum.
        let decoder =
            unsafe { FileDecoder::new(self.layout.schema.clone(), MetadataVersion::V5).with_skip_validation(true) };
        let rows = decoder.read_record_batch(block, &message)?.ok_or_else(lost)?;
        let columns = rows.columns().iter().map(|column| make_array(self.apart(column.to_data())));
        Ok(RecordBatch::try_new(rows.schema(), columns.collect())?)
    }

    /// The same array in buffers of its own. As decoded, each column would be counted at the size of its whole chunk.
    fn apart(&self, array: ArrayData) -> ArrayData {
        let own = |buffer: &Buffer| self.region.buffer(buffer).unwrap_or_else(|| buffer.clone());
        let nulls = |nulls: &NullBuffer| {
            let bits = BooleanBuffer::new(own(nulls.buffer()), nulls.offset(), nulls.len());
            // SAFETY: the bits are the same.
            unsafe { NullBuffer::new_unchecked(bits, nulls.null_count()) }
        };
        let builder = array.clone().into_builder().buffers(array.buffers().iter().map(own).collect());
        let children = array.child_data().iter().map(|child| self.apart(child.clone())).collect();
        // SAFETY: only the owners of the buffers differ.
        unsafe { builder.nulls(array.nulls().map(nulls)).child_data(children).build_unchecked() }
    }
}

fn range_of(block: &Block) -> Option<Range<usize>> {
    let length = usize::try_from(block.bodyLength()).ok()?.checked_add(block.metaDataLength().try_into().ok()?)?;
    let start = usize::try_from(block.offset()).ok()?;
    Some(start..start.checked_add(length)?)
}
