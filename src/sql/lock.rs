//! `LOCK TABLE`, PostgreSQL's lock modes, and T-SQL's table hints that ask for locks.

use datafusion::sql::sqlparser::ast::Expr;

use super::reader::Reader;
use super::{QualifiedName, Write};
use crate::bail;
use crate::error::Result;

/// From the weakest to the strongest.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum LockMode {
    AccessShare,
    RowShare,
    RowExclusive,
    ShareUpdateExclusive,
    Share,
    ShareRowExclusive,
    Exclusive,
    AccessExclusive,
}

/// Longer names come before those that they start with.
const MODES: [(&str, LockMode); 8] = [
    ("ACCESS SHARE", LockMode::AccessShare),
    ("ROW SHARE", LockMode::RowShare),
    ("ROW EXCLUSIVE", LockMode::RowExclusive),
    ("SHARE UPDATE EXCLUSIVE", LockMode::ShareUpdateExclusive),
    ("SHARE ROW EXCLUSIVE", LockMode::ShareRowExclusive),
    ("SHARE", LockMode::Share),
    ("EXCLUSIVE", LockMode::Exclusive),
    ("ACCESS EXCLUSIVE", LockMode::AccessExclusive),
];

impl LockMode {
    pub fn conflicts_with(self, other: Self) -> bool {
        use LockMode::*;
        match (self.min(other), self.max(other)) {
            (AccessShare, stronger) => stronger == AccessExclusive,
            (RowShare, stronger) => stronger >= Exclusive,
            (RowExclusive, stronger) => stronger >= Share,
            (Share, Share) => false,
            _ => true,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum RowLockMode {
    Share,
    Update,
}

/// What a statement does about a lock that another transaction holds.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum OnLocked {
    #[default]
    Wait,
    /// Leaves the row out.
    Skip,
    Fail,
}

/// What T-SQL's hints on one table ask for.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Hints {
    pub rows: Option<RowLockMode>,
    /// Whether no other transaction may add a row that would have been read.
    pub holds_range: bool,
    /// Whether the whole table is to be locked in place of its rows.
    pub whole_table: bool,
    pub on_locked: OnLocked,
}

impl Hints {
    pub fn of<'a>(hints: impl IntoIterator<Item = &'a Expr>) -> Result<Self> {
        let mut all = Self::default();
        for hint in hints {
            all.add(&hint.to_string())?;
        }
        Ok(all)
    }

    pub(super) fn add(&mut self, hint: &str) -> Result<()> {
        match hint.to_lowercase().as_str() {
            // These allow a read less care than it gets anyway, so the answer is still right.
            "snapshot" | "nolock" | "readuncommitted" | "readcommitted" | "rowlock" | "paglock" | "noexpand" => {}
            // The planner chooses its own indexes.
            "forcescan" | "forceseek" | "readcommittedlock" => {}
            index if index.starts_with("index(") || index.starts_with("index = ") => {}
            "holdlock" | "serializable" => self.holds_range = true,
            "repeatableread" => self.rows = self.rows.max(Some(RowLockMode::Share)),
            "updlock" | "xlock" => self.rows = Some(RowLockMode::Update),
            "tablock" => self.whole_table = true,
            "tablockx" => (self.whole_table, self.rows) = (true, Some(RowLockMode::Update)),
            "readpast" => self.on_locked = OnLocked::Skip,
            "nowait" => self.on_locked = OnLocked::Fail,
            _ => bail!(FEATURE_NOT_SUPPORTED, "the table hint {hint} is not supported"),
        }
        Ok(())
    }

    /// The stronger of the two in each respect.
    pub fn and(self, other: Self) -> Self {
        Self {
            rows: self.rows.max(other.rows),
            holds_range: self.holds_range || other.holds_range,
            whole_table: self.whole_table || other.whole_table,
            on_locked: self.on_locked.max(other.on_locked),
        }
    }

    /// Whether they ask for no lock.
    pub fn are_plain(self) -> bool {
        self.rows.is_none() && !self.holds_range && self.on_locked != OnLocked::Skip
    }

    /// The lock on the table that they call for. There are no range locks, so a range is held by holding the table.
    pub fn table_mode(self) -> Option<LockMode> {
        match self.rows {
            Some(RowLockMode::Update) if self.whole_table => Some(LockMode::Exclusive),
            Some(RowLockMode::Update) if self.holds_range => Some(LockMode::ShareRowExclusive),
            _ if self.holds_range => Some(LockMode::Share),
            rows => rows.map(|_| LockMode::RowShare),
        }
    }
}

impl Reader<'_> {
    /// All that follows `LOCK`.
    pub fn lock_table(&mut self) -> Result<Write> {
        self.take("TABLE");
        let names: Vec<QualifiedName> = self.list(|reader| {
            reader.take("ONLY");
            reader.qualified_name()
        })?;
        let mut mode = LockMode::AccessExclusive;
        if self.take("IN") {
            mode = MODES.iter().find(|(words, _)| self.take(words)).ok_or_else(|| self.expected("a lock mode"))?.1;
            self.expect("MODE")?;
        }
        let on_locked = if self.take("NOWAIT") { OnLocked::Fail } else { OnLocked::Wait };
        Ok(Write::Lock { names, mode, on_locked })
    }
}
