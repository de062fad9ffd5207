//! Rows as `COPY` has them: text with backslash escapes, CSV, or binary.

mod files;
mod read;

pub use files::{Encoding, Files};
pub use read::{CopyReader, at_line};

use super::{Column, Encoder, Format};

pub const BINARY_SIGNATURE: &[u8] = b"PGCOPY\n\xff\r\n\0";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CopyKind {
    Text,
    Csv,
    Binary,
}

#[derive(Clone, Debug)]
pub struct CopyFormat {
    pub kind: CopyKind,
    pub delimiter: u8,
    pub null: String,
    pub header: bool,
    pub quote: u8,
    pub escape: u8,
}

impl CopyFormat {
    pub fn new(kind: CopyKind) -> Self {
        let (delimiter, null) = if kind == CopyKind::Csv { (b',', "") } else { (b'\t', "\\N") };
        Self { kind, delimiter, null: null.into(), header: false, quote: b'"', escape: b'"' }
    }

    /// The format that the values are encoded in.
    pub fn values(&self) -> Format {
        if self.kind == CopyKind::Binary { Format::Binary } else { Format::Text }
    }
}

pub struct CopyWriter {
    pub format: CopyFormat,
    /// For each column, whether CSV quotes it whatever it holds.
    forced: Vec<bool>,
    /// The bytes that cannot stand in a field as they are.
    special: [bool; 256],
}

impl CopyWriter {
    pub fn new(format: CopyFormat, forced: Vec<bool>) -> Self {
        let own: &[u8] = if format.kind == CopyKind::Csv { &[format.quote] } else { b"\\\t\x08\x0b\x0c" };
        let mut special = [false; 256];
        own.iter().chain(b"\r\n").chain([&format.delimiter]).for_each(|byte| special[usize::from(*byte)] = true);
        Self { format, forced, special }
    }

    /// What comes before the first row.
    pub fn start(&self, columns: &[Column]) -> Vec<u8> {
        let mut out = Vec::new();
        if self.format.kind == CopyKind::Binary {
            // No flags, and no extension.
            out.extend(BINARY_SIGNATURE.iter().chain(&[0; 8]));
        } else if self.format.header {
            for (position, column) in columns.iter().enumerate() {
                out.extend((position > 0).then_some(self.format.delimiter));
                let start = out.len();
                out.extend(column.name.as_bytes());
                self.protect(&mut out, start, false);
            }
            out.push(b'\n');
        }
        out
    }

    pub fn row(&self, columns: &[Encoder], row: usize, out: &mut Vec<u8>) {
        if self.format.kind == CopyKind::Binary {
            out.extend_from_slice(&(columns.len() as u16).to_be_bytes());
            return columns.iter().for_each(|column| column.write_with_length(row, out));
        }
        let start = out.len();
        if self.format.kind == CopyKind::Text && self.plain_row(columns, row, out) {
            return;
        }
        out.truncate(start);
        for (column, forced) in columns.iter().zip(&self.forced) {
            if column.is_null(row) {
                out.extend_from_slice(self.format.null.as_bytes());
            } else {
                let start = out.len();
                column.write(row, out);
                self.protect(out, start, *forced);
            }
            out.push(self.format.delimiter);
        }
        out.truncate(out.len() - usize::from(!columns.is_empty()));
        out.push(b'\n');
    }

    /// Writes a row of the text format as if nothing in it needed an escape, and says whether that was so.
    /// One pass over the whole row, which the compiler vectorizes, is much cheaper than one for each value.
    fn plain_row(&self, columns: &[Encoder], row: usize, out: &mut Vec<u8>) -> bool {
        let (start, CopyFormat { delimiter, null, .. }) = (out.len(), &self.format);
        let suspects = |bytes: &[u8]| -> u32 {
            bytes.iter().map(|byte| u32::from((*byte <= b'\r') | (*byte == b'\\') | (byte == delimiter))).sum()
        };
        let mut expected = columns.len() as u32;
        for column in columns {
            if column.is_null(row) {
                out.extend_from_slice(null.as_bytes());
                expected += suspects(null.as_bytes());
            } else {
                column.write(row, out);
            }
            out.push(*delimiter);
        }
        let is_plain = suspects(&out[start..]) == expected;
        out.truncate(out.len() - usize::from(!columns.is_empty()));
        out.push(b'\n');
        is_plain
    }

    /// What comes after the last row.
    pub fn end(&self) -> &'static [u8] {
        if self.format.kind == CopyKind::Binary { b"\xff\xff" } else { b"" }
    }

    /// Escapes or quotes the field that begins at `start`, if it needs that.
    fn protect(&self, out: &mut Vec<u8>, start: usize, forced: bool) {
        let (field, CopyFormat { kind, quote, escape, null, .. }) = (&out[start..], &self.format);
        let is_plain = !field.iter().fold(false, |found, byte| found | self.special[usize::from(*byte)]);
        if *kind == CopyKind::Text {
            if !is_plain {
                out.split_off(start).into_iter().for_each(|byte| self.push_escaped(byte, out));
            }
        } else if forced || !is_plain || field == null.as_bytes() || field == b"\\." && self.forced.len() == 1 {
            let field = out.split_off(start);
            out.push(*quote);
            for byte in field {
                out.extend((byte == *quote || byte == *escape).then_some(*escape).into_iter().chain([byte]));
            }
            out.push(*quote);
        }
    }

    fn push_escaped(&self, byte: u8, out: &mut Vec<u8>) {
        match ESCAPES.iter().find(|(raw, _)| *raw == byte) {
            Some((_, letter)) => out.extend([b'\\', *letter]),
            None if self.special[usize::from(byte)] => out.extend([b'\\', byte]),
            None => out.push(byte),
        }
    }
}

/// Control characters, and the letters that stand for them after a backslash.
pub const ESCAPES: [(u8, u8); 6] = [(8, b'b'), (9, b't'), (10, b'n'), (11, b'v'), (12, b'f'), (13, b'r')];
