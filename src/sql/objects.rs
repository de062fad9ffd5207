//! Synonyms, alias types, partition functions and schemes, and what sequences share with them.

use datafusion::sql::sqlparser::tokenizer::Token;
use serde::{Deserialize, Serialize};

use super::reader::Reader;
use super::{Ddl, Expressions, Kind, Name, Sequence, SessionCommand, Statement};
use crate::bail;
use crate::error::Result;
use crate::types::Declared;

#[derive(Clone)]
pub enum NewObject {
    Sequence(Declared, Sequence),
    Synonym(Vec<Name>),
    Type { base: Declared, not_null: bool },
    PartitionFunction { ty: Declared, right: bool, boundaries: Expressions },
    PartitionScheme { function: Name },
}

/// An extended property, which is a comment with a name.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Property {
    /// `None` for the object itself.
    pub part: Option<Part>,
    pub name: String,
    pub value: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Part {
    Column(String),
    /// An index, a constraint or a parameter.
    Other(String),
}

impl Part {
    /// The index, constraint or parameter of this name.
    pub fn of_named(name: &str) -> Self {
        Self::Other(name.to_lowercase())
    }
}

impl Property {
    /// The name of the property that `COMMENT ON` sets.
    pub const COMMENT: &str = "MS_Description";

    /// Whether PostgreSQL's tools are shown it as a comment.
    pub fn is_comment(&self) -> bool {
        [Self::COMMENT, "Description"].iter().any(|name| self.name.eq_ignore_ascii_case(name))
    }
}

impl Reader<'_> {
    pub fn object_definition(&mut self) -> Result<Option<Statement>> {
        let start = self.mark();
        let verb = self.take_any(&["CREATE", "ALTER", "DROP"]);
        let kinds = [Kind::Sequence, Kind::Synonym, Kind::Type, Kind::PartitionFunction, Kind::PartitionScheme];
        let ddl = match (verb, kinds.into_iter().find(|kind| self.take(kind.noun()))) {
            (Some("DROP"), Some(kind)) => Ddl::DropRelation(kind, self.dropped(Self::qualified_name)?),
            (Some("CREATE"), Some(kind)) => {
                let (if_not_exists, name) = (self.take("IF NOT EXISTS"), self.qualified_name()?);
                Ddl::CreateObject { name, if_not_exists, object: Box::new(self.new_object(kind)?) }
            }
            (Some(_), Some(Kind::Sequence)) => {
                let (if_exists, name) = (self.take("IF EXISTS"), self.qualified_name()?);
                if self.take("AS") {
                    return Ok(Some(Statement::Ddl(Ddl::RetypeSequence { name, if_exists, ty: self.data_type()? })));
                }
                if if_exists || !self.take("RESTART") {
                    bail!(FEATURE_NOT_SUPPORTED, "ALTER SEQUENCE is not supported, except with RESTART or AS");
                }
                let has_value = self.take("WITH") || !self.at_boundary();
                Ddl::RestartSequence { name, first: has_value.then(|| self.whole_number()).transpose()? }
            }
            (Some(_), Some(Kind::PartitionFunction)) => {
                let name = self.qualified_name()?;
                self.expect_token(&Token::LParen)?;
                self.expect_token(&Token::RParen)?;
                let splits = self.take("SPLIT RANGE");
                if !splits {
                    self.expect("MERGE RANGE")?;
                }
                Ddl::AlterPartitionFunction { name, splits, boundary: self.lone(Self::expression)? }
            }
            (Some(_), Some(Kind::PartitionScheme)) => {
                self.name()?;
                self.expect("NEXT USED")?;
                (!self.at_boundary()).then(|| self.name()).transpose()?;
                let message = "linkwire needs no filegroup, so nothing is changed".into();
                return Ok(Some(Statement::Session(SessionCommand::Needless {
                    tag: "ALTER PARTITION SCHEME",
                    message,
                })));
            }
            _ => {
                self.rewind(start);
                return Ok(None);
            }
        };
        Ok(Some(Statement::Ddl(ddl)))
    }

    fn new_object(&mut self, kind: Kind) -> Result<NewObject> {
        Ok(match kind {
            Kind::Sequence => self.sequence()?,
            Kind::Synonym => NewObject::Synonym(self.expect("FOR").and_then(|()| self.dotted_names())?),
            Kind::Type if self.take("FROM") => NewObject::Type {
                base: self.as_tsql(Self::declared_type)?,
                not_null: self.take_any(&["NOT NULL", "NULL"]) == Some("NOT NULL"),
            },
            Kind::Type => bail!(FEATURE_NOT_SUPPORTED, "CREATE TYPE is not supported, except with FROM and a type"),
            Kind::PartitionFunction => {
                self.expect_token(&Token::LParen)?;
                let ty = self.declared_type()?;
                self.expect_token(&Token::RParen)?;
                self.expect("AS RANGE")?;
                let right = self.take_any(&["LEFT", "RIGHT"]) == Some("RIGHT");
                self.expect("FOR VALUES")?;
                self.expect_token(&Token::LParen)?;
                let boundaries =
                    if *self.peek() == Token::RParen { Expressions::default() } else { self.expressions()? };
                self.expect_token(&Token::RParen)?;
                NewObject::PartitionFunction { ty, right, boundaries }
            }
            _ => {
                self.expect("AS PARTITION")?;
                let function = self.name()?;
                self.take("ALL");
                self.expect("TO")?;
                self.list_in_parentheses(Self::value)?;
                NewObject::PartitionScheme { function }
            }
        })
    }
}
