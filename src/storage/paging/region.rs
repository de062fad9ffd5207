//! Bytes that never change, and that are either resident or read from a mapped file.

use std::fs::File;
use std::io::{self, Write};
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::panic::RefUnwindSafe;
use std::path::{Path, PathBuf};
use std::ptr::NonNull;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};

use datafusion::arrow::buffer::Buffer;
use parking_lot::Mutex;
use tempfile::TempPath;

use super::Pager;
use super::leased::LeasedFile;
use super::memory::Memory;
use crate::error::Result;
use crate::storage::files;
use crate::work;

const READ_BYTES: usize = 256 << 10;

pub struct Region {
    memory: Memory,
    pager: Arc<Pager>,
    state: Mutex<State>,
    /// The file that is mapped. `state` is locked while this changes.
    mapped: Mutex<Option<Arc<LeasedFile>>>,
    is_mapped: AtomicBool,
    /// Whether a file has been found not to hold the right bytes.
    pub(in crate::storage) is_damaged: AtomicBool,
    pub(super) used_at: AtomicU64,
}

#[derive(Default)]
struct State {
    /// Where the bytes have been saved. The file may be gone or damaged by now.
    saved_at: Option<PathBuf>,
    /// The mapped file, if it was written for that alone.
    scratch: Option<TempPath>,
    /// The CRC-32 of all the bytes, if they have been mapped without being read.
    unread_checksum: Option<u32>,
}

impl RefUnwindSafe for Region {}

/// A region that is being written.
pub struct Draft {
    memory: Memory,
    length: usize,
}

impl Draft {
    /// It grows past `capacity` if it must, by a copy.
    pub fn new(capacity: usize) -> Result<Self> {
        Ok(Self { memory: Memory::zeros(capacity.max(1))?, length: 0 })
    }

    pub fn bytes(&self) -> &[u8] {
        &self.memory.bytes()[..self.length]
    }

    pub fn finish(mut self, pager: &Arc<Pager>) -> Result<Arc<Region>> {
        let mut memory = std::mem::replace(&mut self.memory, Memory::zeros(1)?);
        memory.truncate(self.length);
        let region = Region::new(memory, pager, State::default(), None);
        pager.count_resident(region.bytes().len().cast_signed());
        Ok(region)
    }
}

impl Write for Draft {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let end = self.length + bytes.len();
        if end > self.memory.bytes().len() {
            let mut larger = Memory::zeros(end * 2)?;
            // SAFETY: it is new.
            (unsafe { larger.bytes_mut() })[..self.length].copy_from_slice(self.bytes());
            self.memory = larger;
        }
        // SAFETY: a draft's memory is never a file's.
        (unsafe { self.memory.bytes_mut() })[self.length..end].copy_from_slice(bytes);
        self.length = end;
        work::allocated(bytes.len().cast_signed());
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl Drop for Draft {
    fn drop(&mut self) {
        work::unmetered(|| work::allocated(-self.length.cast_signed()));
    }
}

impl Region {
    fn new(memory: Memory, pager: &Arc<Pager>, state: State, file: Option<LeasedFile>) -> Arc<Self> {
        let region = Arc::new(Self {
            memory,
            pager: pager.clone(),
            state: Mutex::new(state),
            is_mapped: file.is_some().into(),
            mapped: Mutex::new(file.map(Arc::new)),
            is_damaged: false.into(),
            used_at: pager.next_moment().into(),
        });
        pager.add(&region);
        region
    }

    /// Maps a file without reading it. `checksum` is the CRC-32 that it should have, which the caller must check before it
    /// trusts any byte.
    pub fn open(pager: &Arc<Pager>, path: &Path, checksum: u32) -> io::Result<Arc<Self>> {
        let leased = LeasedFile::open(path)?;
        // SAFETY: the lease keeps the file as it is.
        let memory = unsafe { Memory::of_file(&leased.file, leased.file.metadata()?.len() as usize) }?;
        let state = State { saved_at: Some(path.into()), scratch: None, unread_checksum: Some(checksum) };
        pager.mapped.fetch_add(1, Relaxed);
        let region = Self::new(memory, pager, state, Some(leased));
        region.used_at.store(0, Relaxed);
        Ok(region)
    }

    pub fn bytes(&self) -> &[u8] {
        self.memory.bytes()
    }

    /// Some of its own bytes, as a buffer that keeps it alive and has no larger capacity.
    pub fn buffer(self: &Arc<Self>, bytes: &[u8]) -> Option<Buffer> {
        let (own, wanted) = (self.bytes().as_ptr_range(), bytes.as_ptr_range());
        // SAFETY: the bytes lie within the region, and so stay valid and unchanged for as long as it lives.
        (own.start <= wanted.start && wanted.end <= own.end)
            .then(|| unsafe { Buffer::from_custom_allocation(NonNull::from(bytes).cast(), bytes.len(), self.clone()) })
    }

    pub fn is_mapped(&self) -> bool {
        self.is_mapped.load(Relaxed)
    }

    pub fn resident_bytes(&self) -> usize {
        if self.is_mapped() { 0 } else { self.bytes().len() }
    }

    /// Notes a use, by which it stays resident for longer.
    #[inline]
    pub fn touch(&self) {
        let now = self.pager.clock.load(Relaxed);
        if self.used_at.load(Relaxed) != now {
            self.used_at.store(now, Relaxed);
        }
    }

    /// The CRC-32 of some bytes if they are mapped. They are read by a call, so that a fault of the disk is an error.
    pub fn checksum_in_file(&self, range: Range<usize>) -> io::Result<Option<u32>> {
        let Some(mapped) = self.mapped.lock().clone() else { return Ok(None) };
        let mut hasher = crc32fast::Hasher::new();
        each_piece(&mapped.file, range, |_, piece| {
            hasher.update(piece);
            true
        })?;
        Ok(Some(hasher.finalize()))
    }

    /// Makes it a flushed file at this path.
    pub fn save(&self, path: &Path) -> Result<()> {
        let mut state = self.state.lock();
        match state.scratch.take().map(|scratch| scratch.persist(path)) {
            Some(Ok(())) => File::open(path)?.sync_all()?,
            unmoved => {
                state.scratch = unmoved.and_then(Result::err).map(|failure| failure.path);
                // A file that is still there may be mapped.
                let _ = std::fs::remove_file(path);
                let file = File::create(path)?;
                self.pager.check_disk(&file, self.bytes().len())?;
                files::write_flushed(&file, self.bytes())?;
            }
        }
        state.saved_at = Some(path.into());
        Ok(())
    }

    /// Notes a file that has been given the same bytes.
    pub fn note_saved(&self, path: PathBuf) {
        self.state.lock().saved_at = Some(path);
    }

    /// Gives up its memory.
    pub(super) fn evict(&self) -> Result<()> {
        let mut state = self.state.lock();
        if self.is_mapped() {
            return Ok(());
        }
        let saved = state.saved_at.as_ref().and_then(|path| LeasedFile::open(path).ok());
        let is_same = |at: usize, piece: &[u8]| self.bytes()[at..].starts_with(piece);
        match saved.filter(|saved| each_piece(&saved.file, 0..self.bytes().len(), is_same).unwrap_or(false)) {
            Some(saved) => self.map(saved)?,
            None => self.map_copy(&mut state)?,
        }
        self.is_mapped.store(true, Relaxed);
        self.pager.mapped.fetch_add(1, Relaxed);
        self.pager.count_resident(-self.bytes().len().cast_signed());
        Ok(())
    }

    /// Reads it into memory. This fails if its file is damaged.
    pub fn load(&self) -> io::Result<()> {
        let mut state = self.state.lock();
        let Some(mapped) = self.mapped.lock().clone() else { return Ok(()) };
        let mut copy = Memory::zeros(self.bytes().len())?;
        // SAFETY: it is new.
        let read = mapped.file.read_exact_at(unsafe { copy.bytes_mut() }, 0);
        if read.is_err() || state.unread_checksum.is_some_and(|checksum| checksum != crc32fast::hash(copy.bytes())) {
            self.is_damaged.store(true, Relaxed);
            return read.and(Err(io::Error::other(files::WRONG_CHECKSUM)));
        }
        // SAFETY: the copy has just been read from the mapped file.
        unsafe { self.memory.move_to_memory(copy) }?;
        (state.scratch, state.unread_checksum, *self.mapped.lock()) = (None, None, None);
        self.is_mapped.store(false, Relaxed);
        self.pager.mapped.fetch_sub(1, Relaxed);
        self.pager.count_resident(self.bytes().len().cast_signed());
        Ok(())
    }

    /// If another process is about to change its file, it moves to a copy.
    pub(super) fn give_way_to_writer(&self) -> Result<()> {
        if !self.mapped.lock().as_ref().is_some_and(|mapped| mapped.is_wanted()) {
            return Ok(());
        }
        let mut state = self.state.lock();
        let path = state.saved_at.take().unwrap_or_default();
        tracing::error!(
            "another program writes to \"{}\", so run linkwire check before the next start",
            path.display()
        );
        let copied = if self.is_mapped() { self.map_copy(&mut state) } else { Ok(()) };
        drop(state);
        copied.or_else(|_| Ok(self.load()?))
    }

    fn map_copy(&self, state: &mut State) -> Result<()> {
        let copy = self.pager.scratch_file(self.bytes().len())?;
        files::write_in_pieces(copy.as_file(), self.bytes())?;
        let path = copy.into_temp_path();
        self.map(LeasedFile::open(&path)?)?;
        state.scratch = Some(path);
        Ok(())
    }

    /// The caller knows that the file holds the same bytes.
    fn map(&self, leased: LeasedFile) -> io::Result<()> {
        // SAFETY: the lease keeps the file as it is.
        unsafe { self.memory.move_to_file(&leased.file) }?;
        *self.mapped.lock() = Some(Arc::new(leased));
        Ok(())
    }
}

impl Drop for Region {
    fn drop(&mut self) {
        self.pager.mapped.fetch_sub(self.is_mapped().into(), Relaxed);
        self.pager.count_resident(-self.resident_bytes().cast_signed());
    }
}

/// Shows each piece of a range with its position, and says whether `visit` accepted all.
fn each_piece(file: &File, range: Range<usize>, mut visit: impl FnMut(usize, &[u8]) -> bool) -> io::Result<bool> {
    let mut buffer = vec![0; READ_BYTES.min(range.len())];
    for at in range.clone().step_by(READ_BYTES) {
        let piece = &mut buffer[..READ_BYTES.min(range.end - at)];
        file.read_exact_at(piece, at as u64)?;
        if !visit(at, piece) {
            return Ok(false);
        }
    }
    Ok(true)
}
