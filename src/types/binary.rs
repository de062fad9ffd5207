//! What PostgreSQL's binary forms share: big-endian fields, and values that follow their length.

use crate::error;
use crate::error::{Error, Result};

/// The bytes that are still to be read.
pub struct Reader<'a>(pub &'a [u8]);

impl<'a> Reader<'a> {
    pub fn array<const N: usize>(&mut self) -> Result<[u8; N]> {
        exactly(self.0.split_off(..N).ok_or_else(malformed)?)
    }

    #[inline]
    pub fn int(&mut self) -> Result<i32> {
        self.array().map(i32::from_be_bytes)
    }

    /// A length and that many bytes, or `None` for the length -1, which stands for NULL.
    #[inline]
    pub fn value(&mut self) -> Result<Option<&'a [u8]>> {
        match self.int()? {
            -1 => Ok(None),
            length => self.0.split_off(..length as usize).map(Some).ok_or_else(malformed),
        }
    }

    #[inline]
    pub fn end(self) -> Result<()> {
        if self.0.is_empty() { Ok(()) } else { Err(malformed()) }
    }
}

pub fn exactly<const N: usize>(bytes: &[u8]) -> Result<[u8; N]> {
    bytes.try_into().map_err(|_| malformed())
}

#[cold]
pub fn malformed() -> Error {
    error!(INVALID_BINARY_REPRESENTATION, "incorrect binary data format")
}

#[inline]
pub fn utf8(bytes: &[u8]) -> Result<&str> {
    std::str::from_utf8(bytes).map_err(|why| {
        let byte = bytes.get(why.valid_up_to()).copied().unwrap_or_default();
        error!(CHARACTER_NOT_IN_REPERTOIRE, "invalid byte sequence for encoding \"UTF8\": {byte:#04x}")
    })
}
