//! Reading what a client sends for `COPY FROM`, which may be cut anywhere.

use datafusion::arrow::array::RecordBatch;

use super::{BINARY_SIGNATURE, CopyFormat, CopyKind, ESCAPES};
use crate::error::{Error, Result};
use crate::types::{Builder, Column, Reader, Zone, arrow_schema, utf8};
use crate::{bail, error, work};

/// The size limit of a row, which also bounds what an unclosed quote can make the server hold.
const LONGEST_ROW: usize = 256 << 20;

pub struct CopyReader {
    format: CopyFormat,
    /// The columns to read, which are all text unless the format is binary.
    columns: Vec<Column>,
    builders: Vec<Builder>,
    /// Bytes that do not yet make a row, and how many of them are known to hold no row's end.
    rest: Vec<u8>,
    searched: usize,
    in_quotes: bool,
    /// The line on which the last row began, and the next one does. In the binary format each row is a line.
    line: usize,
    next_line: usize,
    /// The byte that ends lines, as the first has shown. A CR before an LF goes with it.
    line_end: Option<u8>,
    started: bool,
    ended: bool,
    /// The line of each row in the builders.
    lines: Vec<usize>,
}

impl CopyReader {
    pub fn new(format: CopyFormat, columns: Vec<Column>) -> Self {
        let builders = columns.iter().map(|column| Builder::new(&column.ty)).collect();
        Self {
            format,
            columns,
            builders,
            rest: Vec::new(),
            searched: 0,
            in_quotes: false,
            line: 0,
            next_line: 1,
            line_end: None,
            started: false,
            ended: false,
            lines: Vec::new(),
        }
    }

    pub fn push(&mut self, bytes: &[u8]) -> Result<()> {
        work::require(if self.rest.len() + bytes.len() > self.rest.capacity() { self.rest.len() } else { 0 })?;
        let mut input = std::mem::take(&mut self.rest);
        input.extend(bytes);
        let mut used = 0;
        while !self.ended {
            let read = if self.format.kind == CopyKind::Binary {
                self.binary_row(&input[used..])
            } else {
                self.text_row(&input[used..])
            };
            match read? {
                Some(length) => used += length,
                None => break,
            }
        }
        input.drain(..if self.ended { input.len() } else { used });
        if input.len() > LONGEST_ROW {
            bail!(
                PROGRAM_LIMIT_EXCEEDED,
                "COPY, line {}: a row is longer than {} MB",
                self.next_line,
                LONGEST_ROW >> 20
            );
        }
        self.rest = input;
        Ok(())
    }

    /// Ends the input. The last row of text needs no line break.
    pub fn end(&mut self) -> Result<()> {
        if self.format.kind != CopyKind::Binary && !self.rest.is_empty() {
            self.push(&[self.line_end.unwrap_or(b'\n')])?;
        }
        if self.rest.is_empty() {
            Ok(())
        } else {
            Err(at_line(malformed("the data ends in the middle of a row, or of a quoted field"), self.next_line, None))
        }
    }

    pub fn bytes(&self) -> usize {
        self.builders.iter().map(Builder::bytes).sum()
    }

    pub fn rows(&self) -> usize {
        self.lines.len()
    }

    /// The rows that have been read, and the line of each.
    pub fn take(&mut self) -> Result<(RecordBatch, Vec<usize>)> {
        let arrays = self.builders.iter_mut().map(Builder::finish).collect();
        Ok((RecordBatch::try_new(arrow_schema(&self.columns), arrays)?, std::mem::take(&mut self.lines)))
    }

    /// Reads a row if all of it has come, and returns its length.
    fn binary_row(&mut self, input: &[u8]) -> Result<Option<usize>> {
        let mut reader = Reader(input);
        if !self.started {
            let (Ok(signature), Ok(_flags), Ok(_extension)) = (reader.array::<11>(), reader.int(), reader.value())
            else {
                return Ok(None);
            };
            self.started = true;
            return if signature == BINARY_SIGNATURE {
                Ok(Some(input.len() - reader.0.len()))
            } else {
                Err(malformed("COPY file signature not recognized"))
            };
        }
        let Ok(count) = reader.array().map(i16::from_be_bytes) else { return Ok(None) };
        self.ended = count == -1;
        let Ok(fields) = (0..count).map(|_| reader.value()).collect::<Result<Vec<_>>>() else { return Ok(None) };
        if !self.ended {
            (self.line, self.next_line) = (self.next_line, self.next_line + 1);
            self.add(fields, Builder::push_binary)?;
        }
        Ok(Some(input.len() - reader.0.len()))
    }

    fn text_row(&mut self, input: &[u8]) -> Result<Option<usize>> {
        let Some((end, length)) = self.find_line_end(input)? else { return Ok(None) };
        let mut line = &input[..end];
        self.line = self.next_line;
        self.next_line += 1 + memchr::memchr_iter(self.line_end.unwrap_or(b'\n'), line).count();
        if self.line == 1 {
            line = line.strip_prefix("\u{feff}".as_bytes()).unwrap_or(line);
        }
        self.ended = line == b"\\.";
        if !(self.ended || self.line == 1 && self.format.header) {
            let fields = if self.format.kind == CopyKind::Csv { self.csv_fields(line) } else { self.text_fields(line) };
            self.add(fields, |builder, field| match utf8(field)? {
                text if text.contains('\0') => {
                    bail!(CHARACTER_NOT_IN_REPERTOIRE, "invalid byte sequence for encoding \"UTF8\": 0x00")
                }
                text => builder.push_text(text, Zone::UTC),
            })?;
        }
        Ok(Some(end + length))
    }

    /// Where the first line of the input ends, if all of it has come, and how many bytes its end takes.
    fn find_line_end(&mut self, input: &[u8]) -> Result<Option<(usize, usize)>> {
        let CopyFormat { kind, quote, escape, .. } = self.format;
        while let Some(byte) = input.get(self.searched).copied() {
            let escapes = if kind == CopyKind::Text {
                byte == b'\\'
            } else {
                self.in_quotes && byte == escape && escape != quote
            };
            if escapes {
                let Some(&next) = input.get(self.searched + 1) else { return Ok(None) };
                self.searched += usize::from(kind == CopyKind::Text || next == quote || next == escape);
            } else if kind == CopyKind::Csv && byte == quote {
                self.in_quotes = !self.in_quotes;
            } else if matches!(byte, b'\r' | b'\n') && !self.in_quotes {
                let (last, length) = match (byte, input.get(self.searched + 1)) {
                    (b'\r', _) if self.line_end == Some(b'\r') => (byte, 1),
                    (b'\r', None) => return Ok(None),
                    (b'\r', Some(b'\n')) => (b'\n', 2),
                    _ => (byte, 1),
                };
                if *self.line_end.get_or_insert(last) != last {
                    let found = if last == b'\r' { "carriage return" } else { "newline" };
                    let error = malformed(&format!("literal {found} found in data")).hint(
                        "End all lines alike. Within a value, quote a line break in CSV, and write \\r or \\n in text.",
                    );
                    return Err(at_line(error, self.next_line, None));
                }
                return Ok(Some((std::mem::take(&mut self.searched), length)));
            }
            self.searched += 1;
        }
        Ok(None)
    }

    fn text_fields(&self, mut line: &[u8]) -> Vec<Option<Vec<u8>>> {
        let mut fields = Vec::new();
        loop {
            let (mut field, mut at) = (Vec::new(), 0);
            while let Some(byte) = line.get(at).filter(|byte| **byte != self.format.delimiter) {
                let (byte, length) = if *byte == b'\\' { unescape(&line[at + 1..]) } else { (*byte, 0) };
                field.push(byte);
                at += length + 1;
            }
            fields.push((line[..at] != *self.format.null.as_bytes()).then_some(field));
            let Some(rest) = line.get(at + 1..) else { return fields };
            line = rest;
        }
    }

    fn csv_fields(&self, line: &[u8]) -> Vec<Option<Vec<u8>>> {
        let CopyFormat { delimiter, quote, escape, ref null, .. } = self.format;
        let (mut fields, mut field, mut bytes) = (Vec::new(), Vec::new(), line.iter().copied().peekable());
        let (mut in_quotes, mut was_quoted) = (false, false);
        loop {
            match bytes.next() {
                Some(byte)
                    if in_quotes
                        && byte == escape
                        && let Some(next) = bytes.next_if(|next| [quote, escape].contains(next)) =>
                {
                    field.push(next)
                }
                Some(byte) if byte == quote => (in_quotes, was_quoted) = (!in_quotes, true),
                Some(byte) if in_quotes || byte != delimiter => field.push(byte),
                end => {
                    let is_null = !std::mem::take(&mut was_quoted) && field == null.as_bytes();
                    fields.push(Some(std::mem::take(&mut field)).filter(|_| !is_null));
                    if end.is_none() {
                        return fields;
                    }
                }
            }
        }
    }

    fn add(
        &mut self,
        fields: Vec<Option<impl AsRef<[u8]>>>,
        push: impl Fn(&mut Builder, &[u8]) -> Result<()>,
    ) -> Result<()> {
        let miscount = match self.columns.get(fields.len()) {
            Some(column) => Some(format!("missing data for column \"{}\"", column.name)),
            None => (fields.len() > self.columns.len()).then(|| "extra data after last expected column".into()),
        };
        if let Some(why) = miscount {
            return Err(at_line(malformed(&why), self.line, None));
        }
        self.lines.push(self.line);
        for ((builder, field), column) in self.builders.iter_mut().zip(fields).zip(&self.columns) {
            match field {
                Some(bytes) => {
                    push(builder, bytes.as_ref()).map_err(|why| at_line(why, self.line, Some(&column.name)))?
                }
                None => builder.push_null(),
            }
        }
        Ok(())
    }
}

/// Says where in the data an error is.
pub fn at_line(error: Error, line: usize, column: Option<&str>) -> Error {
    let column = column.map(|name| format!(", column {name}")).unwrap_or_default();
    error.about(format_args!("COPY, line {line}{column}"))
}

/// Decodes the escape after a backslash. Returns the byte that it stands for, and the escape's length.
fn unescape(after: &[u8]) -> (u8, usize) {
    let number = |digits: &[u8], radix: u32, most: usize| {
        let values = digits.iter().take(most).map_while(|digit| char::from(*digit).to_digit(radix));
        values.fold((0_u32, 0), |(value, length), digit| (value * radix + digit, length + 1))
    };
    match after {
        [] => (b'\\', 0),
        [b'0'..=b'7', ..] => Some(number(after, 8, 3)).map(|(value, length)| (value as u8, length)).unwrap_or_default(),
        [b'x', digits @ ..] if let (value, length @ 1..) = number(digits, 16, 2) => (value as u8, length + 1),
        [letter, ..] => (ESCAPES.iter().find(|(_, known)| known == letter).map_or(*letter, |(raw, _)| *raw), 1),
    }
}

fn malformed(why: &str) -> Error {
    error!(BAD_COPY_FILE_FORMAT, "{why}")
}
