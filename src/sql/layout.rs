//! The definition of a table's physical layout: its indexes, partitions and distribution.
//!
//! The catalog keeps these as JSON, so their names are part of the data folder's format.

use datafusion::sql::sqlparser::tokenizer::Token;
use serde::{Deserialize, Serialize};

use super::Name;
use super::reader::Reader;
use crate::bail;
use crate::error::Result;
use crate::types::Collation;

/// Options that tune SQL Server's and PostgreSQL's pages and index builds, and never change a result.
pub const STORAGE_OPTIONS: [&str; 14] = [
    "allow_page_locks",
    "allow_row_locks",
    "bucket_count",
    "data_compression",
    "deduplicate_items",
    "fillfactor",
    "maxdop",
    "online",
    "optimize_for_sequential_key",
    "pad_index",
    "resumable",
    "sort_in_tempdb",
    "statistics_incremental",
    "statistics_norecompute",
];

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct IndexDefinition {
    /// The index's id, from the counter that numbers relations. It is set when the index is created.
    pub id: u32,
    /// The index's name. If the statement gives none, it is empty until the index is created.
    pub name: String,
    pub keys: Vec<IndexKey>,
    pub hash: bool,
    pub role: IndexRole,
    /// Whether a NULL in a unique key equals another, as it does in T-SQL.
    #[serde(default)]
    pub nulls_equal: bool,
    /// The conditions, all of which a row must meet for its key to have to be unique.
    #[serde(default)]
    pub filters: Vec<IndexFilter>,
    #[serde(skip)]
    pub is_clustered: bool,
    /// The partition scheme and the column that a clustered index puts its table on.
    #[serde(skip)]
    pub scheme: Option<(Name, Name)>,
    /// Whether the statement had storage options, which mean nothing here.
    #[serde(skip)]
    pub tuned: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct IndexKey {
    pub column: Name,
    pub descending: bool,
    /// The collation under which a unique key is unique. It is its column's, as of when the index was created.
    #[serde(default)]
    pub collation: Option<Collation>,
}

/// A column compared with constants.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct IndexFilter {
    pub column: Name,
    /// The outcomes that pass: whether the column is less than a value, equal to it, or greater.
    pub passes: [bool; 3],
    /// In their text forms. Without any, the test is `IS NULL` if being equal passes, and otherwise `IS NOT NULL`.
    pub values: Vec<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum IndexRole {
    Plain,
    Unique,
    UniqueConstraint,
    PrimaryKey,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Partitioning {
    pub column: Name,
    /// Whether a boundary belongs to the partition on its right.
    pub right: bool,
    /// The boundary values, in their text forms.
    pub boundaries: Vec<String>,
    /// The id of the partition function that it follows, if any.
    #[serde(default)]
    pub function: Option<u32>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Distribution {
    #[default]
    RoundRobin,
    Hash(Name),
    Replicate,
}

/// Parses `column RANGE [LEFT | RIGHT] FOR VALUES (...)`, given as a string.
pub fn parse_partitioning(text: &str) -> Result<Partitioning> {
    Reader::read(text, |reader| reader.partitioning())
}

/// Parses `HASH(column)`, `ROUND_ROBIN` or `REPLICATE`, given as a string.
pub fn parse_distribution(text: &str) -> Result<Distribution> {
    Reader::read(text, |reader| reader.distribution())
}

impl IndexDefinition {
    pub fn new(name: Option<Name>, role: IndexRole) -> Self {
        let name = name.map(|name| name.spelling()).unwrap_or_default();
        Self {
            id: 0,
            name,
            keys: Vec::new(),
            hash: false,
            role,
            nulls_equal: false,
            filters: Vec::new(),
            is_clustered: false,
            scheme: None,
            tuned: false,
        }
    }

    /// Its keys in parentheses, with each name as `quote` gives it.
    pub fn key_list(&self, quote: fn(&str) -> String) -> String {
        let key = |key: &IndexKey| quote(&key.column.text) + if key.descending { " DESC" } else { "" };
        format!("({})", self.keys.iter().map(key).collect::<Vec<_>>().join(", "))
    }

    /// What follows its `WHERE`, if it has one.
    pub fn condition(&self, quote: fn(&str) -> String) -> Option<String> {
        let test = |IndexFilter { column, passes, values }: &IndexFilter| {
            let constants = values.iter().map(|value| super::string_literal(value)).collect::<Vec<_>>().join(", ");
            let test = match (passes, values.len()) {
                ([_, true, _], 0) => "IS NULL".into(),
                (_, 0) => "IS NOT NULL".into(),
                (_, 2..) => format!("IN ({constants})"),
                _ => {
                    ["<", ">", "="]
                        .iter()
                        .zip([passes[0], passes[2], passes[1]])
                        .filter(|(_, is_in)| *is_in)
                        .map(|(sign, _)| *sign)
                        .collect::<String>()
                        + " "
                        + &constants
                }
            };
            format!("{} {test}", quote(&column.text))
        };
        (!self.filters.is_empty()).then(|| self.filters.iter().map(test).collect::<Vec<_>>().join(" AND "))
    }

    pub fn is_constraint(&self) -> bool {
        matches!(self.role, IndexRole::UniqueConstraint | IndexRole::PrimaryKey)
    }
}

impl Reader<'_> {
    pub fn partitioning(&mut self) -> Result<Partitioning> {
        let column = self.name()?;
        self.expect("RANGE")?;
        let right = self.take_any(&["LEFT", "RIGHT"]) == Some("RIGHT");
        self.expect("FOR VALUES")?;
        self.expect_token(&Token::LParen)?;
        let boundaries = if *self.peek() == Token::RParen { Vec::new() } else { self.list(Self::boundary)? };
        self.expect_token(&Token::RParen)?;
        Ok(Partitioning { column, right, boundaries, function: None })
    }

    /// Reads a partition boundary: a number or a string, which may have a type before it as in `DATE '2024-01-01'`.
    pub fn boundary(&mut self) -> Result<String> {
        if matches!(self.peek_nth(1), Token::SingleQuotedString(_)) {
            self.take_any(&["DATE", "TIMESTAMP", "TIMESTAMPTZ"]);
        }
        if matches!(self.peek(), Token::Word(_)) && !self.at("TRUE") && !self.at("FALSE") {
            bail!(
                FEATURE_NOT_SUPPORTED,
                "a partition's boundary or an index's filter takes a number or a string, and not {}",
                self.peek()
            );
        }
        self.value()
    }

    pub fn distribution(&mut self) -> Result<Distribution> {
        Ok(match self.take_any(&["HASH", "ROUND_ROBIN", "REPLICATE"]) {
            Some("HASH") => match <[Name; 1]>::try_from(self.list_in_parentheses(Self::name)?) {
                Ok([column]) => Distribution::Hash(column),
                Err(_) => bail!(FEATURE_NOT_SUPPORTED, "a distribution by HASH of several columns is not supported"),
            },
            Some("ROUND_ROBIN") => Distribution::RoundRobin,
            Some(_) => Distribution::Replicate,
            None => return Err(self.expected("HASH(column), ROUND_ROBIN or REPLICATE")),
        })
    }

    /// `INDEX name ...` or `[CONSTRAINT name] {UNIQUE | PRIMARY KEY} ...`, if one of them comes next.
    /// After a `column`, it needs no list of its own.
    pub fn index_clause(&mut self, column: Option<&Name>) -> Result<Option<IndexDefinition>> {
        let name = if self.take("CONSTRAINT") { Some(self.name()?) } else { None };
        let index = match self.take_any(&["PRIMARY KEY", "UNIQUE", "INDEX"]) {
            Some("PRIMARY KEY") => IndexDefinition::new(name, IndexRole::PrimaryKey),
            Some("UNIQUE") => IndexDefinition::new(name, IndexRole::UniqueConstraint),
            Some(_) => {
                let name = self.name()?;
                IndexDefinition::new(Some(name), if self.take("UNIQUE") { IndexRole::Unique } else { IndexRole::Plain })
            }
            None if self.at("EXCLUDE USING") => bail!(FEATURE_NOT_SUPPORTED, "an EXCLUDE constraint is not supported"),
            None if name.is_some() => return Err(self.expected("PRIMARY KEY, UNIQUE, CHECK or FOREIGN KEY")),
            None => return Ok(None),
        };
        let index = self.index_body(index, column)?;
        self.take("NOT DEFERRABLE");
        if self.at("DEFERRABLE") {
            bail!(FEATURE_NOT_SUPPORTED, "only a foreign key can be DEFERRABLE");
        }
        Ok(Some(index))
    }

    /// An index's kind, columns and options.
    pub fn index_body(&mut self, mut index: IndexDefinition, column: Option<&Name>) -> Result<IndexDefinition> {
        let clustering = self.take_any(&["CLUSTERED", "NONCLUSTERED"]);
        index.is_clustered |= clustering.map_or(index.role == IndexRole::PrimaryKey, |it| it == "CLUSTERED");
        index.nulls_equal = self.dialect().is_tsql();
        index.hash = match self.take("USING").then(|| self.option_name()).transpose()?.as_deref() {
            None => self.take("HASH"),
            Some(method @ ("hash" | "btree")) => method == "hash",
            Some(other) => {
                bail!(FEATURE_NOT_SUPPORTED, "the index method \"{other}\" is not supported: use btree or hash")
            }
        };
        index.keys = match column {
            Some(column) if *self.peek() != Token::LParen => {
                vec![IndexKey { column: column.clone(), descending: false, collation: None }]
            }
            _ => self.list_in_parentheses(Self::index_key)?,
        };
        // A data warehouse's NOT ENFORCED key promises no uniqueness, but still serves lookups.
        if self.take("NOT ENFORCED") {
            index.role = IndexRole::Plain;
        }
        // An index leads to the whole row, so it includes every column.
        if self.take("INCLUDE") {
            self.list_in_parentheses(Self::name)?;
        }
        if self.take("WHERE") {
            index.filters = self.index_filters()?;
        }
        if self.at("WITH") && *self.peek_nth(1) == Token::LParen && self.take("WITH") {
            index.tuned = true;
            for (name, value) in self.options(Self::option)? {
                let is_off = ["ignore_dup_key", "drop_existing"].contains(&&*name) && value.as_deref() == Some("off");
                if !is_off && !STORAGE_OPTIONS.contains(&&*name) {
                    bail!(FEATURE_NOT_SUPPORTED, "the index option \"{name}\" is not supported");
                }
            }
        }
        index.scheme = self.filegroup("ON")?.filter(|_| index.is_clustered);
        Ok(index)
    }

    /// Comparisons of columns with constants, joined by `AND`.
    pub(super) fn index_filters(&mut self) -> Result<Vec<IndexFilter>> {
        let mut filters = Vec::new();
        while filters.is_empty() || self.take("AND") {
            if self.take_token(&Token::LParen) {
                filters.extend(self.index_filters()?);
                self.expect_token(&Token::RParen)?;
            } else {
                filters.push(self.index_filter()?);
            }
        }
        Ok(filters)
    }

    fn index_filter(&mut self) -> Result<IndexFilter> {
        const EQUAL: [bool; 3] = [false, true, false];
        const UNEQUAL: [bool; 3] = [true, false, true];
        let operators = [
            (Token::Eq, EQUAL),
            (Token::Neq, UNEQUAL),
            (Token::Lt, [true, false, false]),
            (Token::LtEq, [true, true, false]),
            (Token::Gt, [false, false, true]),
            (Token::GtEq, [false, true, true]),
        ];
        let constant = |reader: &mut Self| match reader.peek() {
            Token::LParen => reader.list_in_parentheses(Self::boundary),
            _ => reader.boundary().map(|value| vec![value]),
        };
        let column = self.name()?;
        let (passes, values) = match self.take_any(&["IS NULL", "IS NOT NULL", "IN"]) {
            Some("IN") => (EQUAL, constant(self)?),
            Some(test) => (if test == "IS NULL" { EQUAL } else { UNEQUAL }, Vec::new()),
            None => match operators.into_iter().find(|(token, _)| self.take_token(token)) {
                Some((_, passes)) => (passes, constant(self)?),
                None => bail!(FEATURE_NOT_SUPPORTED, "the WHERE of an index can only compare columns with constants"),
            },
        };
        Ok(IndexFilter { column, passes, values })
    }

    /// Reads T-SQL's `ON scheme (column)`. It skips `ON [PRIMARY]`, since there is no filegroup to choose.
    pub fn filegroup(&mut self, word: &str) -> Result<Option<(Name, Name)>> {
        if self.at("ON COMMIT") || !self.take(word) {
            return Ok(None);
        }
        let name = self.name()?;
        let columns = if *self.peek() == Token::LParen { self.list_in_parentheses(Self::name)? } else { Vec::new() };
        Ok(columns.into_iter().next().map(|column| (name, column)))
    }

    fn index_key(&mut self) -> Result<IndexKey> {
        if [self.peek(), self.peek_nth(1)].contains(&&Token::LParen) {
            bail!(FEATURE_NOT_SUPPORTED, "an index on an expression is not supported");
        }
        let column = self.name()?;
        // These order text by its bytes, as every index here does.
        self.take_any(&["TEXT_PATTERN_OPS", "VARCHAR_PATTERN_OPS", "BPCHAR_PATTERN_OPS"]);
        let descending = self.take_any(&["ASC", "DESC"]) == Some("DESC");
        match self.take_any(&["NULLS FIRST", "NULLS LAST"]) {
            Some(nulls) if (nulls == "NULLS FIRST") != descending => {
                bail!(FEATURE_NOT_SUPPORTED, "an index with {nulls} in this direction is not supported")
            }
            _ => Ok(IndexKey { column, descending, collation: None }),
        }
    }
}
