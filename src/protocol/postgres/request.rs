//! The messages that a client sends.
//!
//! pgwire's decoders are not used for these, because they silently replace bytes that are not UTF-8, and copy each text.

use crate::error::{Error, Result};
use crate::types::{Format, Reader, utf8};
use crate::{bail, error};

/// The first message of a connection.
pub enum Opening {
    Tls,
    Gss,
    Cancel { process_id: i32, secret: i32 },
    Startup { minor_version: u16, parameters: Vec<(String, String)> },
}

pub enum Request<'a> {
    Query(&'a str),
    Parse { name: &'a str, text: &'a str, types: Vec<u32> },
    Bind(Bind<'a>),
    Describe(Target<'a>),
    Execute { portal: &'a str, max_rows: Option<usize> },
    Close(Target<'a>),
    Flush,
}

pub struct Bind<'a> {
    pub portal: &'a str,
    pub statement: &'a str,
    pub value_formats: Formats,
    pub values: Vec<Option<&'a [u8]>>,
    pub result_formats: Formats,
}

pub enum Target<'a> {
    Statement(&'a str),
    Portal(&'a str),
}

/// The format codes of a Bind message: none if all values are text, one for all values, or one for each.
#[derive(Default)]
pub struct Formats(Vec<Format>);

impl Formats {
    pub fn all(format: Format) -> Self {
        Self(vec![format])
    }
    pub fn get(&self, position: usize) -> Format {
        self.0.get(position).or(self.0.first()).copied().unwrap_or(Format::Text)
    }

    pub fn check(&self, count: usize, what: &str) -> Result<()> {
        if self.0.len() > 1 && self.0.len() != count {
            bail!(PROTOCOL_VIOLATION, "bind message has {} formats for {count} {what}", self.0.len());
        }
        Ok(())
    }
}

impl Opening {
    pub fn read(body: &[u8]) -> Result<Self> {
        let mut body = Body(Reader(body));
        Ok(match (body.short()?, body.short()?) {
            (1234, 5678) => Self::Cancel { process_id: body.int()?, secret: body.int()? },
            (1234, 5679) => Self::Tls,
            (1234, 5680) => Self::Gss,
            (3, minor_version) => {
                let mut parameters = Vec::new();
                while let Some(name) = Some(body.string()?).filter(|name| !name.is_empty()) {
                    parameters.push((name.into(), body.string()?.into()));
                }
                Self::Startup { minor_version, parameters }
            }
            (major, minor) => bail!(FEATURE_NOT_SUPPORTED, "unsupported frontend protocol {major}.{minor}"),
        })
    }
}

impl<'a> Request<'a> {
    pub fn read(tag: u8, body: &'a [u8]) -> Result<Self> {
        let mut body = Body(Reader(body));
        let request = match tag {
            b'Q' => Self::Query(body.string()?),
            b'P' => Self::Parse {
                name: body.string()?,
                text: body.string()?,
                types: body.list(|body| body.int().map(i32::cast_unsigned))?,
            },
            b'B' => Self::Bind(Bind {
                portal: body.string()?,
                statement: body.string()?,
                value_formats: body.formats()?,
                values: body.list(Body::value)?,
                result_formats: body.formats()?,
            }),
            b'D' => Self::Describe(body.target()?),
            b'E' => {
                Self::Execute { portal: body.string()?, max_rows: body.int()?.try_into().ok().filter(|max| *max > 0) }
            }
            b'C' => Self::Close(body.target()?),
            b'H' => Self::Flush,
            _ => bail!(FEATURE_NOT_SUPPORTED, "the protocol's message \"{}\" is not supported", tag.escape_ascii()),
        };
        body.0.end().map_err(cut_short)?;
        Ok(request)
    }
}

/// The mechanism that a client chose, and its first message.
pub fn read_sasl_start(body: &[u8]) -> Result<(&str, &str)> {
    let mut body = Body(Reader(body));
    Ok((body.string()?, utf8(body.value()?.unwrap_or_default())?))
}

struct Body<'a>(Reader<'a>);

impl<'a> Body<'a> {
    fn short(&mut self) -> Result<u16> {
        self.0.array().map(u16::from_be_bytes).map_err(cut_short)
    }

    fn int(&mut self) -> Result<i32> {
        self.0.int().map_err(cut_short)
    }

    fn value(&mut self) -> Result<Option<&'a [u8]>> {
        self.0.value().map_err(cut_short)
    }

    fn string(&mut self) -> Result<&'a str> {
        let text = std::ffi::CStr::from_bytes_until_nul(self.0.0).map_err(cut_short)?.to_bytes();
        self.0.0 = &self.0.0[text.len() + 1..];
        utf8(text)
    }

    fn list<T>(&mut self, item: impl Fn(&mut Self) -> Result<T>) -> Result<Vec<T>> {
        (0..self.short()?).map(|_| item(self)).collect()
    }

    fn formats(&mut self) -> Result<Formats> {
        let format = |body: &mut Self| match body.short()? {
            0 => Ok(Format::Text),
            1 => Ok(Format::Binary),
            code => bail!(INVALID_PARAMETER_VALUE, "unsupported format code: {code}"),
        };
        self.list(format).map(Formats)
    }

    fn target(&mut self) -> Result<Target<'a>> {
        match self.0.array().map_err(cut_short)? {
            [b'S'] => self.string().map(Target::Statement),
            [b'P'] => self.string().map(Target::Portal),
            other => Err(cut_short(other)),
        }
    }
}

fn cut_short<E>(_: E) -> Error {
    error!(PROTOCOL_VIOLATION, "invalid message format")
}
