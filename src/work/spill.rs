//! Files for rows that do not fit in memory. They lie in the data folder, and count against `limits.spill_size`.

use std::fs::File;
use std::io::{self, Read, Write};
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use bytes::Bytes;
use datafusion::error::Result as DataFusionResult;
use datafusion::execution::{SpillFile as DataFusionFile, SpillWriter, TempFileFactory};
use futures::{Stream, stream};
use tempfile::{NamedTempFile, TempPath};

use super::Account;
use super::account::size;
use super::machine::free_disk;
use crate::error;
use crate::error::Result;

/// The disk is asked how full it is each time that this many more bytes are spilled.
const DISK_CHECK_BYTES: usize = 4 << 20;

const READ_BYTES: usize = 128 << 10;

/// A file that is removed when its last clone is dropped. It is open only while it is written or read.
#[derive(Clone)]
pub struct SpillFile(Arc<Space>);

struct Space {
    path: TempPath,
    bytes: AtomicUsize,
    account: Arc<Account>,
}

pub struct Writer {
    file: File,
    space: Arc<Space>,
}

impl SpillFile {
    pub fn new(account: Arc<Account>) -> Result<Self> {
        let path = NamedTempFile::new_in(&account.resources.spill_folder)?.into_temp_path();
        Ok(Self(Arc::new(Space { path, bytes: 0.into(), account })))
    }

    pub fn bytes(&self) -> usize {
        self.0.bytes.load(Relaxed)
    }

    pub fn writer(&self) -> io::Result<Writer> {
        Ok(Writer { file: File::options().append(true).open(&self.0.path)?, space: self.0.clone() })
    }

    pub fn reader(&self) -> io::Result<File> {
        File::open(&self.0.path)
    }

    /// What makes a query's files.
    pub fn factory(account: Arc<Account>) -> Arc<dyn TempFileFactory> {
        Arc::new(Factory(account))
    }
}

impl Space {
    fn grow(&self, file: &File, bytes: usize) -> Result<()> {
        let Account { resources, share, is_admin, .. } = &*self.account;
        self.bytes.fetch_add(bytes, Relaxed);
        let own = share.spilled.fetch_add(bytes, Relaxed) + bytes;
        let all = resources.spilled.fetch_add(bytes, Relaxed) + bytes;
        let limit = resources.limits.spill_size;
        if all + if *is_admin { 0 } else { own } > limit {
            return Err(error!(CONFIGURATION_LIMIT_EXCEEDED, "the statement's spill files pass their limit")
                .detail(format!("All may hold {}, and a user no more than is left for the others.", size(limit)))
                .hint("Narrow the query, or raise limits.spill_size in the config."));
        }
        if all % DISK_CHECK_BYTES < bytes && free_disk(file).is_some_and(|free| all > free) {
            return Err(error!(DISK_FULL, "spill files have taken half of the free space in the data folder"));
        }
        Ok(())
    }
}

impl Drop for Space {
    fn drop(&mut self) {
        let bytes = *self.bytes.get_mut();
        self.account.share.spilled.fetch_sub(bytes, Relaxed);
        self.account.resources.spilled.fetch_sub(bytes, Relaxed);
    }
}

impl Write for Writer {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.space.grow(&self.file, bytes.len()).map_err(io::Error::other)?;
        self.file.write_all(bytes).map(|()| bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl SpillWriter for Writer {
    fn finish(&mut self) -> DataFusionResult<()> {
        Ok(())
    }
}

struct Factory(Arc<Account>);

impl TempFileFactory for Factory {
    fn create_temp_file(&self, _description: &str) -> DataFusionResult<Arc<dyn DataFusionFile>> {
        Ok(Arc::new(SpillFile::new(self.0.clone())?))
    }
}

impl DataFusionFile for SpillFile {
    fn size(&self) -> Option<u64> {
        Some(self.bytes() as u64)
    }

    /// It reads on the query's own thread, which is offloaded, so that the query's meter counts the bytes.
    fn read_stream(&self) -> DataFusionResult<Pin<Box<dyn Stream<Item = DataFusionResult<Bytes>> + Send>>> {
        let next = async |(mut file, kept): (File, Self)| {
            super::check_interrupt()?;
            let mut bytes = Vec::with_capacity(READ_BYTES);
            (&mut file).take(READ_BYTES as u64).read_to_end(&mut bytes)?;
            Ok((!bytes.is_empty()).then(|| (bytes.into(), (file, kept))))
        };
        Ok(Box::pin(stream::try_unfold((self.reader()?, self.clone()), next)))
    }

    fn open_writer(&self) -> DataFusionResult<Box<dyn SpillWriter>> {
        Ok(Box::new(self.writer()?))
    }
}
