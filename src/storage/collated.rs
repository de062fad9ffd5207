//! Index seeks for T-SQL, which compares text under a collation.
//!
//! A text column of any index gets one more hash table for each segment, when such a query first needs it. That is
//! blind to case, accents and trailing spaces, and so serves every collation.

use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, StringArray};
use datafusion::common::{Column, ScalarValue};
use datafusion::logical_expr::{Expr, Operator};

use super::budget::Overdraft;
use super::cells::Row;
use super::derived::Words;
use super::index::Index;
use super::seek::Found;
use super::snapshot::RowId;
use super::{Comparison, IndexedSnapshot, Layout, Segment};
use crate::functions::Builtin;
use crate::types::{COLLATION_KEY, Collation};

const BLINDEST: [Option<Collation>; 1] = [Some(Collation::CiAi)];

/// A text column that is to equal one of some texts, under some collation.
pub struct CollatedTest {
    pub column: usize,
    pub values: ArrayRef,
}

impl CollatedTest {
    /// Recognises `=`, `IN`, and several of those on one column joined by `OR`.
    pub fn of(filter: &Expr, layout: &Layout) -> Option<Self> {
        let Comparison { column, operands, .. } =
            Comparison::among(filter, Self::column, |expr| expr.as_literal().is_some())
                .filter(|found| found.operator == Operator::Eq)?;
        let texts = operands.iter().map(|value| value.as_literal().and_then(ScalarValue::try_as_str).flatten());
        let values = Arc::new(StringArray::from(texts.collect::<Option<Vec<_>>>()?));
        Some(Self { column: layout.schema.index_of(&column.name).ok()?, values })
    }

    /// The column, if an expression is the collation key of one.
    pub fn column(key: &Expr) -> Option<&Column> {
        let (_, [text, _]) = Builtin::of(key).filter(|(call, _)| call.name == COLLATION_KEY)? else { return None };
        text.try_as_col()
    }
}

impl IndexedSnapshot {
    /// Finds the rows that may pass a test, if its column is in an index and they are few enough to beat a scan.
    pub fn seek_collated(self: &Arc<Self>, CollatedTest { column, values }: &CollatedTest) -> Option<Found> {
        let index = self.physical_layout.indexes.iter().position(|index| index.columns().any(|own| own == *column));
        if index.is_none() && !self.layout.key.contains(column) {
            return None;
        }
        let (most, mut ids) = (self.most_rows_to_pick(), Vec::new());
        for at in 0..values.len() {
            let hash = Row { columns: std::slice::from_ref(values), at }.hash_under(&BLINDEST);
            for (number, (part, indexed)) in self.parts.iter().zip(&self.segment_indexes).enumerate() {
                let table = indexed.zone_maps[*column].folded.get_or_init(|| hash_table(&part.segment, *column));
                let live = Index(table).candidates(hash).filter(|address| !part.deleted.contains(*address));
                ids.extend(live.take(most + 1).map(|address| RowId { part: number, address }));
                if ids.len() > most {
                    return None;
                }
            }
        }
        Some(self.at_ids(index, Vec::new(), ids))
    }
}

fn hash_table(segment: &Segment, column: usize) -> Words {
    let build = || {
        let addresses: Vec<u32> = segment.addresses().iter().collect();
        let hash = |address: &u32| {
            let (rows, at) = segment.locate(*address);
            Row { columns: &rows.columns()[column..=column], at }.hash_under(&BLINDEST)
        };
        Ok(Index::build(&addresses.iter().map(hash).collect::<Vec<_>>(), addresses.iter().copied()))
    };
    crate::work::check_or_unwind(segment.derive(|| format!("folded {column}"), Overdraft::Allowed, build))
}
