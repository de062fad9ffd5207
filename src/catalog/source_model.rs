//! What a source says of the tables behind an imported or cached one, beyond their columns. Tools are shown it, and no
//! query depends on it. The catalog stores it as JSON, so these names are part of the data folder's format.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::sql::{IndexDefinition, OnChange};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct SourceModel {
    /// By the name of their column. The table's own has the empty name.
    pub comments: BTreeMap<String, String>,
    /// Without the primary key's.
    pub indexes: Vec<IndexDefinition>,
    /// The keys of source tables that are unique here too.
    pub keys: Vec<SourceColumns>,
    pub foreign_keys: Vec<SourceForeignKey>,
    pub rows: Option<u64>,
    /// The columns that the source fills in, each with its own words for how.
    #[serde(default)]
    pub defaults: BTreeMap<String, String>,
}

/// Local columns, each paired with a column of one table at a source.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct SourceColumns {
    /// The server, the database, the schema and the table.
    pub table: [String; 4],
    /// The local name, and the source's.
    pub pairs: Vec<(String, String)>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct SourceForeignKey {
    pub name: String,
    /// The columns that refer, and those that they refer to.
    pub columns: SourceColumns,
    pub on_update: OnChange,
    pub on_delete: OnChange,
}

impl SourceColumns {
    /// The same, with other local names. It is `None` unless each column has one.
    pub fn renamed(&self, local: impl Fn(&str) -> Option<String>) -> Option<Self> {
        let pairs = self.pairs.iter().map(|(own, theirs)| Some((local(own)?, theirs.clone())));
        Some(Self { table: self.table.clone(), pairs: pairs.collect::<Option<_>>()? })
    }

    /// If this is the key that `foreign` refers to, its local columns in that one's order.
    pub fn referred_by(&self, foreign: &Self) -> Option<Vec<&str>> {
        let local =
            |(_, wanted): &(_, String)| self.pairs.iter().find(|(_, own)| own == wanted).map(|(name, _)| &**name);
        (self.table == foreign.table && self.pairs.len() == foreign.pairs.len())
            .then(|| foreign.pairs.iter().map(local).collect())?
    }
}
