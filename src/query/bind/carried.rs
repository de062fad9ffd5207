//! Columns that pass unseen through the selects between their table and whoever needs them.
//!
//! A write through a view or a `WITH` query needs the whole row behind each result row, and a recursive query needs the
//! number of its round. A projection keeps such a column, but a grouping or a union loses it, just where it would have
//! no meaning any more.

use std::cell::RefCell;
use std::collections::HashMap;
use std::sync::Arc;

use datafusion::logical_expr::{Expr, LogicalPlan};

use super::scope::Field;
use crate::catalog::Relation;
use crate::functions::Typed;
use crate::query::nodes;

#[derive(Default)]
pub struct Carried {
    /// Whether the rows of the tables that are bound now are to be carried.
    pub is_on: bool,
    pub bases: Vec<Base>,
    /// The names in the plan of all that are carried.
    pub columns: Vec<String>,
    /// For each column that is a copy of a carried one, that one's name.
    copies: RefCell<HashMap<String, String>>,
}

/// A table under an item of FROM.
#[derive(Clone, Default)]
pub struct Base {
    /// What that item is called.
    pub item: String,
    /// For a memory table, also its columns and then its rows' id.
    pub table: Option<(Arc<Relation>, Vec<Field>)>,
}

impl Carried {
    pub fn note_copy(&self, value: &Typed, copy: &Field) {
        if !self.columns.is_empty()
            && let Some(original) = value.expr.try_as_col().and_then(|column| self.original_of(column.name()))
        {
            self.copies.borrow_mut().insert(copy.column.clone(), original);
        }
    }

    /// The carried column that this one is, or is a copy of.
    pub fn original_of(&self, column: &str) -> Option<String> {
        self.copies.borrow().get(column).or_else(|| self.columns.iter().find(|own| *own == column)).cloned()
    }

    pub fn columns_in(&self, plan: &LogicalPlan) -> Vec<Expr> {
        let present = self.columns.iter().filter(|name| plan.schema().has_column_with_unqualified_name(name));
        present.map(|name| nodes::column(name)).collect()
    }
}
