//! The primary key of a cached table: the one that its options name, or else its source table's.

use std::hash::BuildHasher;
use std::sync::Arc;

use datafusion::arrow::array::{AsArray, RecordBatch};
use datafusion::common::hash_utils::{RandomState, create_hashes};
use foldhash::fast::FixedState;
use unicode_normalization::UnicodeNormalization;
use unicode_normalization::char::is_combining_mark;

use super::lineage::Lineage;
use super::options::Options;
use super::watermark::IncrementalColumn;
use crate::error::{Error, Result};
use crate::source::dialect::{Sql, Stored};
use crate::sql::Name;
use crate::storage::Repeats;
use crate::types::{Column, Foreign, SqlType};
use crate::{bail, error};

pub struct Key {
    /// The key's positions in the table's columns. Empty if the table has no key.
    pub columns: Vec<usize>,
    /// Whether the source guarantees that no two rows share a key, with or without the query's filters.
    pub enforced: bool,
    /// Whether the source may take two different texts for one key, as it does `ab` and `AB` under most collations.
    pub is_folded: bool,
    /// Whether a statement at the source can meet one row twice.
    is_unsteady: bool,
}

impl Key {
    pub fn choose(
        options: &Options,
        columns: &[Column],
        lineage: &Lineage,
        incremental: Option<&IncrementalColumn>,
    ) -> Result<Self> {
        let is_exact = |key: &Vec<usize>| key.iter().all(|column| arrives_whole(&columns[*column].ty));
        let guaranteed = lineage.key_of(0).filter(|key| lineage.one_to_one && is_exact(key));
        let chosen = match (&options.primary_key, incremental) {
            (Some(names), _) => named(names, columns)?,
            (None, None) if options.is_streamed() => lineage.key_of(0).unwrap_or_default(),
            (None, None) => guaranteed.clone().unwrap_or_default(),
            // In a join, the key comes from the table that has the incremental column.
            (None, Some(incremental)) => {
                lineage.key_of(lineage.traces[incremental.column].map_or(0, |trace| trace.input)).unwrap_or_default()
            }
        };
        if chosen.is_empty() && (incremental.is_some() || options.is_streamed()) {
            return Err(no_key(options, lineage));
        }
        if let Some(column) = chosen.iter().map(|column| &columns[*column]).find(|column| !can_be_key(&column.ty)) {
            bail!(DATATYPE_MISMATCH, "column \"{}\" of type {} cannot be in a primary key", column.name, column.ty);
        }
        let enforced = guaranteed.is_some_and(|key| key.iter().all(|column| chosen.contains(column)));
        let is_folded = chosen.iter().any(|column| may_fold(&columns[*column].ty, lineage, *column));
        Ok(Self { columns: chosen, enforced, is_folded, is_unsteady: lineage.is_unsteady() })
    }

    pub fn repeats(&self) -> Repeats {
        if self.enforced && self.is_unsteady { Repeats::KeepLast } else { Repeats::Refuse }
    }
}

/// The position of the result column that an option names.
pub fn position(option: &str, name: &Name, columns: &[Column]) -> Result<usize> {
    let found = name.find(columns.iter().enumerate(), |(_, column)| &column.name)?;
    found.map(|(position, _)| position).ok_or_else(|| {
        error!(UNDEFINED_COLUMN, "{option} column \"{name}\" is not in the query's result")
            .hint("The query must return it.")
            .suggest(&name.text, columns.iter().map(|column| &column.name))
    })
}

fn named(names: &[Name], columns: &[Column]) -> Result<Vec<usize>> {
    let mut key = Vec::new();
    for name in names {
        let column = position("primary_key", name, columns)?;
        if key.contains(&column) {
            bail!(DUPLICATE_COLUMN, "column \"{name}\" appears twice in primary_key");
        }
        key.push(column);
    }
    Ok(key)
}

/// Whether values of this type that differ at the source still differ here. Times may lose a digit or become NULL.
fn arrives_whole(ty: &SqlType) -> bool {
    ty.is_integer()
        || ty.is_text()
        || matches!(ty, SqlType::Numeric(_) | SqlType::Uuid | SqlType::Bytea | SqlType::Bool | SqlType::Foreign(_))
}

fn may_fold(ty: &SqlType, lineage: &Lineage, column: usize) -> bool {
    let is_exact = lineage.remote_column(column).is_some_and(|(server, column)| {
        let stored = Stored { sql: Sql::default(), column: Arc::new(column.clone()), passthrough: false };
        server.dialect().value(&stored) == Some(Sql::default())
    });
    ty.is_text() && !is_exact || matches!(ty.foreign(), Some(Foreign::CiText { .. }))
}

/// For each key, a hash that is the same for texts which a collation may find equal: those that differ in case, accents,
/// width, spaces or punctuation. Keys that it confuses are only looked up in vain.
pub fn folded_hashes(keys: &RecordBatch) -> Result<Vec<u64>> {
    let (mut hashes, state) = (vec![0; keys.num_rows()], FixedState::default());
    let (texts, others): (Vec<_>, Vec<_>) =
        keys.columns().iter().partition(|column| column.as_string_opt::<i32>().is_some());
    create_hashes(others, &RandomState::default(), &mut hashes)?;
    let mut folded = String::new();
    for column in texts {
        for (hash, text) in hashes.iter_mut().zip(column.as_string::<i32>()) {
            fold(text.unwrap_or_default(), &mut folded);
            *hash = state.hash_one((*hash, &folded));
        }
    }
    Ok(hashes)
}

fn fold(text: &str, folded: &mut String) {
    folded.clear();
    let mut keep = |letter: char| {
        let plain = match letter {
            'ß' | 's' if folded.ends_with('s') => "",
            'ß' => "s",
            'æ' => "ae",
            'œ' => "oe",
            'ø' => "o",
            'đ' | 'ð' => "d",
            'ł' => "l",
            'ı' => "i",
            'ς' => "σ",
            // Katakana is taken for hiragana.
            'ァ'..='ヶ' => return folded.extend(char::from_u32(letter as u32 - 0x60)),
            _ => {
                return folded
                    .extend(Some(letter).filter(|letter| letter.is_alphanumeric() && !is_combining_mark(*letter)));
            }
        };
        folded.push_str(plain);
    };
    if text.is_ascii() {
        text.chars().for_each(|letter| keep(letter.to_ascii_lowercase()));
    } else {
        text.nfkd().flat_map(char::to_lowercase).for_each(keep);
    }
}

fn can_be_key(ty: &SqlType) -> bool {
    !matches!(ty, SqlType::Array(_) | SqlType::Json | SqlType::Jsonb | SqlType::Interval)
}

fn no_key(options: &Options, lineage: &Lineage) -> Error {
    let cause = match lineage.inputs.iter().any(|input| !input.primary_key().is_empty()) {
        true => "The query does not return the whole primary key of the table that it follows.",
        false => "The source declares none for the rows that the query reads.",
    };
    let kind = if options.is_streamed() { "a streamed" } else { "an incremental" };
    error!(INVALID_TABLE_DEFINITION, "{kind} cached table needs a primary key to merge changes on")
        .detail(cause)
        .hint("Name the columns that identify a row in the option primary_key.")
}
