//! `CHECK` and `FOREIGN KEY`. The catalog stores these, so their names are part of the data folder's format.

use datafusion::sql::sqlparser::ast::Expr;
use datafusion::sql::sqlparser::tokenizer::Token;
use serde::{Deserialize, Serialize};

use super::reader::Reader;
use super::{Name, QualifiedName, TableChange};
use crate::bail;
use crate::error::Result;
use crate::types::Dialect;

/// An expression over a table's columns, as it was typed.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Formula {
    pub text: String,
    pub dialect: Dialect,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Check {
    /// If the statement gives none, it is empty until the constraint is added.
    pub name: String,
    pub formula: Formula,
    pub is_enforced: bool,
    /// Whether rows that were never held to it may break it.
    #[serde(default)]
    pub is_unproven: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ForeignKey {
    pub name: String,
    /// In the order of the keys of the index that they refer to.
    pub columns: Vec<String>,
    /// The ids of the table that is referred to, and of its unique index.
    pub table: u32,
    pub index: u32,
    pub on_delete: OnChange,
    pub on_update: OnChange,
    pub is_enforced: bool,
    /// Whether rows that were never held to it may break it.
    #[serde(default)]
    pub is_unproven: bool,
    #[serde(default)]
    pub deferral: Deferral,
}

/// Whether a foreign key may be checked at the commit, and whether it is unless `SET CONSTRAINTS` says otherwise.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Deferral {
    #[default]
    Never,
    InitiallyImmediate,
    InitiallyDeferred,
}

impl Deferral {
    /// As it follows a foreign key.
    pub fn clause(self) -> &'static str {
        match self {
            Self::Never => "",
            Self::InitiallyImmediate => " DEFERRABLE",
            Self::InitiallyDeferred => " DEFERRABLE INITIALLY DEFERRED",
        }
    }
}

impl OnChange {
    /// The `ON UPDATE` and `ON DELETE` that follow a foreign key.
    pub fn clauses(on_update: Self, on_delete: Self) -> String {
        let clause = |event: &str, action| match action {
            Self::Refuse => String::new(),
            Self::Restrict => format!(" ON {event} RESTRICT"),
            Self::Cascade => format!(" ON {event} CASCADE"),
            Self::SetNull => format!(" ON {event} SET NULL"),
        };
        clause("UPDATE", on_update) + &clause("DELETE", on_delete)
    }
}

impl ForeignKey {
    pub fn has_action(&self) -> bool {
        [self.on_delete, self.on_update].iter().any(|action| matches!(action, OnChange::Cascade | OnChange::SetNull))
    }
}

/// A foreign key as a statement gives it.
#[derive(Clone)]
pub struct NewForeignKey {
    /// Without its `columns`, `table` and `index`.
    pub key: ForeignKey,
    pub columns: Vec<Name>,
    pub table: QualifiedName,
    /// None stand for the primary key's.
    pub referred: Vec<Name>,
    pub dialect: Dialect,
}

/// What becomes of the rows that refer to a key which goes.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum OnChange {
    Refuse,
    /// As `Refuse`, but it is never deferred.
    Restrict,
    Cascade,
    SetNull,
}

impl Reader<'_> {
    pub fn formula(&mut self, read: impl FnOnce(&mut Self) -> Result<Expr>) -> Result<Formula> {
        match self.spanned(read)? {
            (_, text, 0) => Ok(Formula { text: text.to_string(), dialect: self.dialect() }),
            _ => bail!(UNDEFINED_PARAMETER, "a definition cannot have parameters such as $1"),
        }
    }

    /// Reads a `CHECK` or a foreign key, if one comes next. After a `column`, a foreign key needs no list of its own.
    pub fn row_constraint(&mut self, column: Option<&Name>) -> Result<Option<TableChange>> {
        let start = self.mark();
        let name = self.constraint_name()?.unwrap_or_default();
        if self.take("CHECK") {
            self.take("NOT FOR REPLICATION");
            self.expect_token(&Token::LParen)?;
            let formula = self.formula(Self::expression)?;
            self.expect_token(&Token::RParen)?;
            let (is_enforced, validates) = self.enforcement()?;
            return Ok(Some(TableChange::AddCheck {
                check: Check { name, formula, is_enforced, is_unproven: false },
                validates,
            }));
        }
        if !self.take("FOREIGN KEY") && !self.at("REFERENCES") {
            self.rewind(start);
            return Ok(None);
        }
        let columns = match column {
            Some(column) if *self.peek() != Token::LParen => vec![column.clone()],
            _ => self.list_in_parentheses(Self::name)?,
        };
        self.expect("REFERENCES")?;
        let table = self.qualified_name()?;
        let referred = if *self.peek() == Token::LParen { self.list_in_parentheses(Self::name)? } else { Vec::new() };
        self.take("MATCH SIMPLE");
        let [mut on_delete, mut on_update] = [OnChange::Refuse; 2];
        while let Some(event) = self.take_any(&["ON DELETE", "ON UPDATE"]) {
            *(if event == "ON DELETE" { &mut on_delete } else { &mut on_update }) = self.on_change()?;
        }
        let mut deferral = Deferral::Never;
        while let Some(words) = self.take_any(&["DEFERRABLE", "INITIALLY DEFERRED"]) {
            let is_deferred = words != "DEFERRABLE" || deferral == Deferral::InitiallyDeferred;
            deferral = if is_deferred { Deferral::InitiallyDeferred } else { Deferral::InitiallyImmediate };
        }
        let (is_enforced, validates) = self.enforcement()?;
        let key = ForeignKey {
            name,
            columns: Vec::new(),
            table: 0,
            index: 0,
            on_delete,
            on_update,
            is_enforced,
            is_unproven: false,
            deferral,
        };
        let new = NewForeignKey { key, columns, table, referred, dialect: self.dialect() };
        Ok(Some(TableChange::AddForeignKey { new: Box::new(new), validates }))
    }

    fn on_change(&mut self) -> Result<OnChange> {
        match self.take_any(&["NO ACTION", "RESTRICT", "CASCADE", "SET NULL", "SET DEFAULT"]) {
            Some("CASCADE") => Ok(OnChange::Cascade),
            Some("SET NULL") => Ok(OnChange::SetNull),
            Some("RESTRICT") => Ok(OnChange::Restrict),
            Some("SET DEFAULT") => bail!(FEATURE_NOT_SUPPORTED, "SET DEFAULT in a foreign key is not supported"),
            Some(_) => Ok(OnChange::Refuse),
            None => Err(self.expected("NO ACTION, RESTRICT, CASCADE or SET NULL")),
        }
    }

    /// Whether new rows are held to a constraint, and whether those that are there already are.
    fn enforcement(&mut self) -> Result<(bool, bool)> {
        let (mut is_enforced, mut validates) = (true, true);
        let words =
            ["NOT ENFORCED", "ENFORCED", "NOT VALID", "NOT FOR REPLICATION", "NOT DEFERRABLE", "INITIALLY IMMEDIATE"];
        while let Some(word) = self.take_any(&words) {
            is_enforced &= word != "NOT ENFORCED";
            validates &= word != "NOT VALID";
        }
        if let Some(word) = self.take_any(&["DEFERRABLE", "INITIALLY DEFERRED", "MATCH FULL", "MATCH PARTIAL"]) {
            bail!(FEATURE_NOT_SUPPORTED, "a constraint with {word} is not supported");
        }
        Ok((is_enforced, is_enforced && validates))
    }
}
