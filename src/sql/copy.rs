//! `COPY`, with its options in either of PostgreSQL's two notations.

use datafusion::sql::sqlparser::tokenizer::Token;

use super::reader::Reader;
use super::{Name, QualifiedName, Query, Statement, Write, parse_query};
use crate::error::Result;
use crate::types::copy::{CopyFormat, CopyKind};
use crate::types::parse_bool;
use crate::{bail, error};

#[derive(Clone)]
pub struct CopyTo {
    pub query: Query,
    /// `None` for the client.
    pub export: Option<Export>,
    pub format: CopyFormat,
    pub forced: Forced,
}

/// A file or a folder on the server's machine.
#[derive(Clone)]
pub struct Export {
    pub path: String,
    pub kind: FileKind,
    pub partitioned_by: Vec<Name>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum FileKind {
    /// One of PostgreSQL's formats.
    Copy,
    Json,
    Parquet,
}

impl Export {
    pub fn is_folder(&self) -> bool {
        !self.partitioned_by.is_empty() || self.path.ends_with('/')
    }
}

/// `COPY ... FROM STDIN`.
#[derive(Clone)]
pub struct CopyFrom {
    pub table: QualifiedName,
    /// Empty for all.
    pub columns: Vec<Name>,
    pub format: CopyFormat,
}

/// The columns of `FORCE_QUOTE`.
#[derive(Clone)]
pub enum Forced {
    All,
    Columns(Vec<Name>),
}

// `freeze` spares PostgreSQL a later vacuum, which no table here needs.
const OPTIONS: [&str; 9] =
    ["format", "freeze", "delimiter", "null", "header", "quote", "escape", "encoding", "force_quote"];

struct Given {
    values: Vec<(String, String)>,
    forced: Forced,
    partitioned_by: Vec<Name>,
}

impl Reader<'_> {
    pub fn copy(&mut self) -> Result<Statement> {
        let query = if self.take_token(&Token::LParen) {
            let query = self.query()?;
            self.expect_token(&Token::RParen)?;
            query
        } else {
            let (name, table, _) = self.spanned(Self::object_name)?;
            let (mut columns, mut list) = (Vec::new(), "*".into());
            if self.take_token(&Token::LParen) {
                (columns, list, _) = self.spanned(|reader| reader.list(Self::name))?;
                self.expect_token(&Token::RParen)?;
            }
            if self.take("FROM") {
                return self.copy_from(QualifiedName::of(&name)?, columns);
            }
            parse_query(&format!("SELECT {list} FROM {table}"), self.dialect())
                .map_err(|error| error.without_position())?
        };
        self.expect("TO")?;
        if self.at("PROGRAM") {
            bail!(FEATURE_NOT_SUPPORTED, "COPY with PROGRAM is not supported");
        }
        let path = if self.take("STDOUT") { None } else { Some(self.string()?) };
        let mut given = self.copy_options()?;
        let export = path.map(|path| given.export(path)).transpose()?;
        Ok(Statement::CopyTo(CopyTo { query, export, format: given.format()?, forced: given.forced }))
    }

    fn copy_from(&mut self, table: QualifiedName, columns: Vec<Name>) -> Result<Statement> {
        if !self.take("STDIN") {
            return Err(error!(FEATURE_NOT_SUPPORTED, "COPY FROM a file or a program on the server is not supported")
                .hint("Send the file from the client, as psql's \\copy does."));
        }
        let given = self.copy_options()?;
        if !matches!(&given.forced, Forced::Columns(names) if names.is_empty()) {
            bail!(FEATURE_NOT_SUPPORTED, "COPY option \"force_quote\" applies only to COPY TO");
        }
        Ok(Statement::Write(Write::CopyFrom(CopyFrom { table, columns, format: given.format()? })))
    }

    fn copy_options(&mut self) -> Result<Given> {
        let mut given = Given { values: Vec::new(), forced: Forced::Columns(Vec::new()), partitioned_by: Vec::new() };
        let old = ["BINARY", "CSV", "HEADER", "DELIMITER", "NULL", "QUOTE", "ESCAPE", "ENCODING", "FORCE QUOTE"];
        let of_files = ["PARTITIONED BY", "STORED AS", "FORMAT", "WITH"];
        loop {
            if *self.peek() == Token::LParen {
                self.list_in_parentheses(|reader| reader.copy_option(&mut given))?;
            }
            let Some(word) = self.take_any(&old).or_else(|| self.take_any(&of_files)) else { break };
            match word {
                "WITH" => {}
                "PARTITIONED BY" => given.partitioned_by.extend(self.list_in_parentheses(Self::name)?),
                "STORED AS" | "FORMAT" => given.values.push(("format".into(), self.value()?)),
                "BINARY" | "CSV" => given.values.push(("format".into(), word.to_lowercase())),
                "HEADER" => given.values.push(("header".into(), "on".into())),
                "FORCE QUOTE" if self.take_token(&Token::Mul) => given.forced = Forced::All,
                "FORCE QUOTE" => given.forced = Forced::Columns(self.list(Self::name)?),
                _ => {
                    self.take("AS");
                    given.values.push((word.to_lowercase(), self.string()?));
                }
            }
        }
        Ok(given)
    }

    fn copy_option(&mut self, given: &mut Given) -> Result<()> {
        if self.take_any(&["PARTITIONED BY", "PARTITION_BY"]).is_some() {
            given.partitioned_by.extend(self.list_in_parentheses(Self::name)?);
            return Ok(());
        }
        match self.option_name()? {
            name if !OPTIONS.contains(&name.as_str()) => {
                return Err(error!(SYNTAX_ERROR, "COPY option \"{name}\" is not supported").suggest(&name, OPTIONS));
            }
            name if name == "force_quote" && self.take_token(&Token::Mul) => given.forced = Forced::All,
            name if name == "force_quote" => given.forced = Forced::Columns(self.list_in_parentheses(Self::name)?),
            name if matches!(self.peek(), Token::Comma | Token::RParen) => given.values.push((name, "on".into())),
            name => given.values.push((name, self.value()?)),
        }
        Ok(())
    }
}

impl Given {
    fn get(&self, wanted: &str) -> Result<Option<&str>> {
        let mut values = self.values.iter().filter(|(name, _)| name == wanted).map(|(_, value)| value.as_str());
        match (values.next(), values.next()) {
            (_, Some(_)) => bail!(SYNTAX_ERROR, "COPY option \"{wanted}\" is given more than once"),
            (value, None) => Ok(value),
        }
    }

    fn byte(&self, name: &str) -> Result<Option<u8>> {
        match self.get(name)?.map(str::as_bytes) {
            None => Ok(None),
            Some([byte]) if !b"\r\n".contains(byte) => Ok(Some(*byte)),
            Some(_) => {
                bail!(FEATURE_NOT_SUPPORTED, "COPY {name} must be a single one-byte character, and no line break")
            }
        }
    }

    /// Takes the options that only files have, and leaves those of PostgreSQL's formats.
    fn export(&mut self, path: String) -> Result<Export> {
        let mut export =
            Export { path, kind: FileKind::Copy, partitioned_by: std::mem::take(&mut self.partitioned_by) };
        let extension = export.path.rsplit_once('.').map(|(_, extension)| extension);
        let implied = match extension.filter(|it| ["parquet", "csv", "json"].contains(it)) {
            Some(format) => format,
            None if export.is_folder() => "parquet",
            None => "text",
        };
        let format = self.get("format")?.unwrap_or(implied).to_lowercase();
        self.values.retain(|(name, _)| name != "format");
        export.kind = match format.as_str() {
            "parquet" => FileKind::Parquet,
            "json" => FileKind::Json,
            _ => FileKind::Copy,
        };
        if export.kind == FileKind::Copy {
            // Readers of a folder expect names.
            if format == "csv" && export.is_folder() && self.get("header")?.is_none() {
                self.values.push(("header".into(), "on".into()));
            }
            self.values.push(("format".into(), format));
        } else if let Some((name, _)) = self.values.first() {
            bail!(FEATURE_NOT_SUPPORTED, "COPY option \"{name}\" does not apply to this format");
        }
        Ok(export)
    }

    fn format(&self) -> Result<CopyFormat> {
        if !self.partitioned_by.is_empty() {
            bail!(FEATURE_NOT_SUPPORTED, "PARTITIONED BY applies only to COPY TO a folder");
        }
        let (kind, unfit): (_, &[&str]) = match self.get("format")?.map(str::to_lowercase).as_deref() {
            None | Some("text") => (CopyKind::Text, &["quote", "escape"]),
            Some("csv") => (CopyKind::Csv, &[]),
            Some("binary") => (CopyKind::Binary, &["quote", "escape", "delimiter", "null", "header"]),
            Some(other @ ("parquet" | "json")) => {
                bail!(FEATURE_NOT_SUPPORTED, "COPY format \"{other}\" applies only to COPY TO a file or a folder")
            }
            Some(other) => bail!(INVALID_PARAMETER_VALUE, "COPY format \"{other}\" not recognized"),
        };
        let forces = !matches!(&self.forced, Forced::Columns(names) if names.is_empty());
        let named = self.values.iter().map(|(name, _)| name.as_str()).find(|name| unfit.contains(name));
        if let Some(name) = named.or((forces && kind != CopyKind::Csv).then_some("force_quote")) {
            bail!(FEATURE_NOT_SUPPORTED, "COPY option \"{name}\" does not apply to this format");
        }
        if self.get("encoding")?.is_some_and(|name| !name.replace('-', "").eq_ignore_ascii_case("utf8")) {
            bail!(FEATURE_NOT_SUPPORTED, "COPY option \"encoding\" can only be UTF8");
        }
        let default = CopyFormat::new(kind);
        let quote = self.byte("quote")?.unwrap_or(default.quote);
        let format = CopyFormat {
            delimiter: self.byte("delimiter")?.unwrap_or(default.delimiter),
            null: self.get("null")?.map_or(default.null, String::from),
            header: self.get("header")?.map(parse_bool).transpose()?.unwrap_or(false),
            escape: self.byte("escape")?.unwrap_or(quote),
            quote,
            kind,
        };
        let clashes = match (kind, format.delimiter) {
            (CopyKind::Text, b'\\' | b'.' | b'a'..=b'z' | b'0'..=b'9') => true,
            (_, delimiter) => kind == CopyKind::Csv && delimiter == quote,
        };
        if clashes || format.null.bytes().any(|byte| [b'\r', b'\n', format.delimiter].contains(&byte)) {
            bail!(INVALID_PARAMETER_VALUE, "with this COPY delimiter and NULL text, the rows could not be read back");
        }
        Ok(format)
    }
}
