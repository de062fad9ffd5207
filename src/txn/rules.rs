//! What a table demands of each value and each row, beyond its columns' types.

use datafusion::arrow::array::{Array, ArrayRef, AsArray};
use datafusion::arrow::datatypes::Int16Type;

use crate::bail;
use crate::catalog::Relation;
use crate::error::Result;
use crate::sql::{Capacity, ColumnRule};
use crate::storage::Part;
use crate::types::arrow_schema;
use datafusion::arrow::array::RecordBatch;
use datafusion::physical_expr::PhysicalExpr;
use std::sync::Arc;

pub fn of(table: &Relation) -> &[ColumnRule] {
    table.shape().map(|shape| &shape.rules[..]).unwrap_or_default()
}

pub fn check_values(table: &Relation, position: usize, values: &ArrayRef) -> Result<()> {
    let (rule, name) = (&of(table)[position], &table.columns[position].name);
    if rule.not_null && values.null_count() > 0 {
        return Err(table.null_violation(position));
    }
    match rule.capacity {
        Some(Capacity::Tinyint)
            if values.as_primitive::<Int16Type>().iter().flatten().any(|it| u8::try_from(it).is_err()) =>
        {
            bail!(NUMERIC_VALUE_OUT_OF_RANGE, "column \"{name}\": tinyint out of range")
        }
        Some(Capacity::Bytes(most)) if values.as_binary::<i32>().iter().flatten().any(|it| it.len() as u64 > most) => {
            bail!(STRING_DATA_RIGHT_TRUNCATION, "column \"{name}\": value too long for type varbinary({most})")
        }
        _ => Ok(()),
    }
}

/// Holds rows that were stored under the rules of `earlier`, which has the same columns, to those of `table`.
pub fn check_parts<'a>(table: &Relation, earlier: &Relation, parts: impl IntoIterator<Item = &'a Part>) -> Result<()> {
    let is_stricter = |(new, old): (&ColumnRule, &ColumnRule)| {
        new.not_null && !old.not_null || new.capacity.is_some() && new.capacity != old.capacity
    };
    let stricter =
        Vec::from_iter((0..).zip(of(table).iter().zip(of(earlier))).filter(|(_, rules)| is_stricter(*rules)));
    for part in parts {
        for (position, _) in &stricter {
            part.live_rows().try_for_each(|rows| check_values(table, *position, rows?.column(*position)))?;
        }
    }
    Ok(())
}

/// A table's expressions over its own columns, bound for one statement.
#[derive(Default)]
pub struct RowRules {
    /// Each with the position of its column.
    pub computed: Vec<(usize, Arc<dyn PhysicalExpr>)>,
    /// The enforced ones, each with its name.
    pub checks: Vec<(String, Arc<dyn PhysicalExpr>)>,
}

impl RowRules {
    /// Fills in the computed columns of new rows.
    pub(super) fn compute(&self, table: &Relation, columns: &mut [ArrayRef]) -> Result<()> {
        if !self.computed.is_empty() {
            let rows = RecordBatch::try_new(arrow_schema(&table.columns), columns.to_vec())?;
            for (position, formula) in &self.computed {
                columns[*position] = formula.evaluate(&rows)?.into_array(rows.num_rows())?;
            }
        }
        Ok(())
    }

    /// Fails if a row makes a `CHECK` false. `columns` start with the table's.
    pub fn check(&self, table: &Relation, columns: &[ArrayRef]) -> Result<()> {
        for (name, condition) in &self.checks {
            let rows = RecordBatch::try_new(arrow_schema(&table.columns), columns[..table.columns.len()].to_vec())?;
            if condition.evaluate(&rows)?.into_array(rows.num_rows())?.as_boolean().false_count() > 0 {
                bail!(CHECK_VIOLATION, "a row of relation \"{}\" violates check constraint \"{name}\"", table.name);
            }
        }
        Ok(())
    }
}
