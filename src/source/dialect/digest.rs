//! Row digests: a number that a source computes from a row's values, and linkwire from its copy.
//!
//! Both write the values as one string of bytes and take the first seven bytes of its SHA-256. How
//! the values are written is up to each source, so each has a [`Digester`] with two halves that must
//! agree: SQL, and its twin in Rust. Where they do not, rows seem to differ and are read again.

use std::fmt::Debug;

use aws_lc_rs::digest::{SHA256, digest};
use datafusion::arrow::array::ArrayRef;
use datafusion::arrow::compute::cast;

use super::Term;
use super::fragment::Sql;
use crate::error::Result;
use crate::types::{Encoder, Format, Numeric, SqlType, Zone};

/// A digest is below two to this power, so it is a `bigint` everywhere.
pub const DIGEST_BITS: u32 = 56;

pub trait Digester: Debug + Send + Sync {
    /// The digest of values, each with its type in the plan. A term may be opaque.
    fn sql(&self, values: &[(Term, SqlType)]) -> Option<Sql>;

    /// Writes, for each row of these columns, the bytes that `sql` hashes.
    fn write(&self, columns: &[(ArrayRef, SqlType)], rows: &mut [Vec<u8>]) -> Result<()>;
}

pub fn sha256(bytes: &[u8]) -> impl AsRef<[u8]> + use<> {
    digest(&SHA256, bytes)
}

pub fn digest_of(bytes: &[u8]) -> i64 {
    let hash = sha256(bytes);
    hash.as_ref().iter().take(DIGEST_BITS as usize / 8).fold(0, |number, byte| number << 8 | i64::from(*byte))
}

/// The type whose values print with no padding, and with all the places that they are held with.
pub fn unadorned(ty: &SqlType) -> SqlType {
    match ty {
        SqlType::Numeric(numeric) => SqlType::Numeric(Numeric::computed(numeric.precision, numeric.scale)),
        SqlType::Array(element) => SqlType::Array(Box::new(unadorned(element))),
        _ if ty.is_text() => SqlType::Text,
        _ => ty.clone(),
    }
}

/// Hands `append` each value as text, or `None` for NULL, with its row's bytes. A boolean is 0 or 1,
/// a date its days since 1970, and a time its microseconds, which every source can count.
pub fn each_text(
    values: &ArrayRef,
    ty: &SqlType,
    rows: &mut [Vec<u8>],
    mut append: impl FnMut(Option<&[u8]>, &mut Vec<u8>),
) -> Result<()> {
    let (values, ty) = match ty {
        SqlType::Bool | SqlType::Date | SqlType::Time | SqlType::Timestamp | SqlType::TimestampTz => {
            (cast(values, &SqlType::Int8.arrow())?, SqlType::Int8)
        }
        _ => (values.clone(), unadorned(ty)),
    };
    let format = if ty == SqlType::Bytea { Format::Binary } else { Format::Text };
    let (encoder, mut text) = (Encoder::new(&values, &ty, format, Zone::UTC)?, Vec::new());
    for (at, row) in rows.iter_mut().enumerate() {
        text.clear();
        let present = (!encoder.is_null(at)).then(|| encoder.write(at, &mut text));
        append(present.map(|()| text.as_slice()), row);
    }
    Ok(())
}
