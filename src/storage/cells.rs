//! Single values of Arrow arrays, hashed and compared by their bytes.
//!
//! Each SQL type has one layout, so two values are the same value exactly when their bytes agree. That is stricter than
//! SQL's `=` for `0.0` and `-0.0`, as it must be to detect a changed row.

use std::hash::{BuildHasher, Hasher};
use std::sync::{LazyLock, OnceLock};

use crate::types::Collation;
use datafusion::arrow::array::{Array, ArrayRef, AsArray, RecordBatch, downcast_primitive_array};
use datafusion::arrow::datatypes::{DataType, ToByteSlice};
use foldhash::SharedSeed;
use foldhash::quality::SeedableRandomState;
use std::borrow::Cow;

/// A secret, so that nobody can choose keys that collide.
static SEED: OnceLock<u64> = OnceLock::new();
static SHARED_SEED: LazyLock<SharedSeed> = LazyLock::new(|| SharedSeed::from_u64(seed(None)));
static HASHER: LazyLock<SeedableRandomState> =
    LazyLock::new(|| SeedableRandomState::with_seed(seed(None), &SHARED_SEED));

/// The seed of all hashes. It becomes the `saved` one, if that is given before anything has been hashed.
pub fn seed(saved: Option<u64>) -> u64 {
    *SEED.get_or_init(|| saved.unwrap_or_else(rand::random))
}

/// A row of some columns.
#[derive(Clone, Copy)]
pub struct Row<'a> {
    pub columns: &'a [ArrayRef],
    pub at: usize,
}

impl Row<'_> {
    pub fn hash(self) -> u64 {
        self.columns.iter().fold(0, |hash, column| mix(hash, bytes(column.as_ref(), self.at).unwrap_or_default()))
    }

    /// Whether the row has a single column, whose value has these bytes.
    pub fn is_only(self, value: &[u8]) -> bool {
        matches!(self.columns, [only] if bytes(only.as_ref(), self.at) == Some(value))
    }

    /// Whether two rows hold the same values. NULL is the same as NULL.
    pub fn same_as(self, other: Row) -> bool {
        self.columns
            .iter()
            .zip(other.columns)
            .all(|(left, right)| same(left.as_ref(), self.at, right.as_ref(), other.at))
    }
}

impl<'a> Row<'a> {
    /// The form of a column's text that it shares with all that are equal under a collation.
    fn folded(self, column: usize, collation: Option<Collation>) -> Option<Cow<'a, str>> {
        let texts = self.columns[column].as_string_opt::<i32>().filter(|texts| texts.is_valid(self.at))?;
        Some(collation?.key(texts.value(self.at)))
    }

    /// As [`Self::hash`], where each column may have a collation. An empty list stands for none.
    pub fn hash_under(self, collations: &[Option<Collation>]) -> u64 {
        if collations.is_empty() {
            return self.hash();
        }
        collations.iter().enumerate().fold(0, |hash, (column, collation)| match self.folded(column, *collation) {
            Some(text) => mix(hash, text.as_bytes()),
            None => mix(hash, bytes(self.columns[column].as_ref(), self.at).unwrap_or_default()),
        })
    }

    /// As [`Self::same_as`], under the collations that [`Self::hash_under`] takes.
    pub fn equals_under(self, other: Row, collations: &[Option<Collation>]) -> bool {
        self.columns.iter().zip(other.columns).enumerate().all(|(column, (left, right))| {
            let collation = collations.get(column).copied().flatten();
            same(left.as_ref(), self.at, right.as_ref(), other.at)
                || self.folded(column, collation).is_some_and(|own| Some(own) == other.folded(column, collation))
        })
    }

    /// Whether it has no NULL in it.
    pub fn is_whole(self) -> bool {
        self.columns.iter().all(|column| column.is_valid(self.at))
    }
}

/// [`Row::hash`] of a row of one column, whose value has these bytes.
pub fn hash_value(value: &[u8]) -> u64 {
    mix(0, value)
}

/// Appends [`Row::hash`] of each row of some columns. It looks at each column's type only once.
pub fn hash_rows(columns: &[ArrayRef], hashes: &mut Vec<u64>) {
    let start = hashes.len();
    hashes.resize(start + columns.first().map_or(0, |column| column.len()), 0);
    for array in columns.iter().map(AsRef::as_ref) {
        let hashes = &mut hashes[start..];
        if array.null_count() > 0 {
            mix_each(hashes, |row| bytes(array, row).unwrap_or_default());
            continue;
        }
        downcast_primitive_array! {
            array => mix_each(hashes, |row| array.values()[row].to_byte_slice()),
            DataType::Utf8 => {
                let texts = array.as_string::<i32>();
                mix_each(hashes, |row| texts.value(row).as_bytes());
            }
            _ => mix_each(hashes, |row| bytes(array, row).unwrap_or_default()),
        }
    }
}

fn mix_each<'a>(hashes: &mut [u64], value: impl Fn(usize) -> &'a [u8]) {
    hashes.iter_mut().enumerate().for_each(|(row, hash)| *hash = mix(*hash, value(row)));
}

/// Mixes one more value into the hash of a row's columns so far.
#[inline]
fn mix(hash: u64, value: &[u8]) -> u64 {
    let mut hasher = HASHER.build_hasher();
    hasher.write_u64(hash);
    hasher.write(value);
    hasher.finish()
}

/// Starts to load some of a row's values into the processor's cache. They lie far apart in memory, and this lets their
/// cache misses overlap.
pub fn prefetch((chunk, row): (&RecordBatch, usize), columns: &[usize]) {
    for value in columns.iter().filter_map(|column| bytes(chunk.column(*column), row)) {
        cfg_select! {
            // SAFETY: it is only a hint, and every such processor has the instruction.
            target_arch = "x86_64" => unsafe {
                std::arch::x86_64::_mm_prefetch::<{ std::arch::x86_64::_MM_HINT_T0 }>(value.as_ptr().cast());
            },
            _ => _ = std::hint::black_box(value.first().copied()),
        }
    }
}

fn same(left: &dyn Array, i: usize, right: &dyn Array, j: usize) -> bool {
    match (bytes(left, i), bytes(right, j)) {
        (Some(left), Some(right)) => left == right,
        _ if left.is_null(i) || right.is_null(j) => left.is_null(i) == right.is_null(j),
        _ => left.slice(i, 1).as_ref() == right.slice(j, 1).as_ref(),
    }
}

/// The bytes of a value. `None` for NULL, and for a list, whose value is not one run of bytes.
pub fn bytes(array: &dyn Array, row: usize) -> Option<&[u8]> {
    if array.is_null(row) {
        return None;
    }
    downcast_primitive_array! {
        array => Some(array.values()[row].to_byte_slice()),
        DataType::Utf8 => Some(array.as_string::<i32>().value(row).as_bytes()),
        DataType::Binary => Some(array.as_binary::<i32>().value(row)),
        DataType::FixedSizeBinary(_) => Some(array.as_fixed_size_binary().value(row)),
        DataType::Boolean => Some(if array.as_boolean().value(row) { &[1] } else { &[0] }),
        _ => None,
    }
}
