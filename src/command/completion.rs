//! How a statement ended, as a client is told.

use crate::sql::Dml;
use crate::sql::dml::Action;

/// The kind of statement. All but `Other` come with a count of rows.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Tag {
    Select,
    Insert,
    Update,
    Delete,
    Merge,
    Copy,
    Fetch,
    Move,
    Other(&'static str),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Completion {
    pub tag: Tag,
    pub rows: usize,
}

impl Tag {
    pub fn of(dml: &Dml) -> Self {
        match dml.action {
            Action::Insert { .. } => Self::Insert,
            Action::Update { .. } => Self::Update,
            Action::Delete(_) => Self::Delete,
            Action::Merge { .. } => Self::Merge,
        }
    }

    pub fn after(self, rows: usize) -> Completion {
        Completion { tag: self, rows }
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Select => "SELECT",
            Self::Insert => "INSERT",
            Self::Update => "UPDATE",
            Self::Delete => "DELETE",
            Self::Merge => "MERGE",
            Self::Copy => "COPY",
            Self::Fetch => "FETCH",
            Self::Move => "MOVE",
            Self::Other(name) => name,
        }
    }
}
