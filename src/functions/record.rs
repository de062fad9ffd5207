//! Rows as values. One is held as its text, and its type has the names and types of its fields.

use datafusion::arrow::array::{ArrayRef, BinaryArray};
use datafusion::arrow::compute::SortOptions;
use datafusion::arrow::row::{RowConverter, SortField};
use datafusion::logical_expr::{Expr, when};
use datafusion::scalar::ScalarValue;

use super::builtin::{Builtin, Call, Implementation, Kernel};
use super::rows::{Int4, Many, Maybe, Text};
use super::table::Table;
use super::{Context, Typed};
use crate::bail;
use crate::error::Result;
use crate::types::{Column, Foreign, SqlType, record};

const ROW: &str = "row";

pub fn define(table: &mut Table) {
    functions! { table;
        try "row field"(row: Text, at: Int4) -> Maybe<Text> = record::read(row)?.into_iter().nth(at as usize).flatten();
    }
    table.generic(ROW, 0, anonymous);
    table.variadic(ROW, anonymous);
}

fn anonymous(cx: &Context, values: Vec<Typed>) -> Result<Typed> {
    cx.record((1..).map(|number: usize| format!("f{number}")).zip(values).collect())
}

impl Context {
    pub fn record(&self, fields: Vec<(String, Typed)>) -> Result<Typed> {
        let (mut columns, mut texts) = (Vec::new(), Vec::new());
        for (name, value) in fields {
            let value = self.known(value)?;
            columns.push(Column::new(name, value.ty.clone()));
            texts.push(self.shown(value)?);
        }
        let kernel: Kernel = |call| each_row!(call, (texts: Many<Text>) -> Text = record::write(texts));
        let implementation = Implementation { strict: false, can_fail: false, ..Implementation::new(kernel) };
        Ok(Builtin::new(ROW, &texts, Foreign::Record(columns).into(), self.zone, implementation).call(texts))
    }

    /// The fields of a row with their names, or none for another value.
    pub fn fields(&self, row: &Typed) -> Result<Vec<(String, Typed)>> {
        let field = |(column, at): (&Column, i32)| {
            let text = match Builtin::of(&row.expr) {
                Some((Builtin { name: ROW, .. }, texts)) => Typed::new(texts[at as usize].clone(), SqlType::Text),
                _ => self.call("row field", vec![Typed::new(row.expr.clone(), SqlType::Text), Typed::int(at)])?,
            };
            Ok((column.name.clone(), self.convert(text, &column.ty)?))
        };
        row.ty.fields().unwrap_or_default().iter().zip(0..).map(field).collect()
    }

    /// Bytes that are ordered and equal as the row is, in which a NULL field comes last and equals another.
    pub(super) fn record_key(&self, row: &Typed, key: fn(&Self, &Typed) -> Result<Expr>) -> Result<Expr> {
        let typed = |(_, field): (String, Typed)| Ok(Typed::new(key(self, &field)?, SqlType::Unknown));
        let mut keys = self.fields(row)?.into_iter().map(typed).collect::<Result<Vec<_>>>()?;
        keys.push(Typed::int(0));
        let implementation = Implementation { strict: false, can_fail: false, ..Implementation::new(joint_key) };
        let joint = Builtin::new("row key", &keys, SqlType::Bytea, self.zone, implementation).call(keys);
        Ok(unless_null(row, joint)?.expr)
    }

    /// Gives rows the same types field by field, and the names of the first. Other values stay as they are.
    pub(super) fn alike_records(&self, construct: &str, mut values: Vec<Typed>) -> Result<Vec<Typed>> {
        let mut rows: Vec<&mut Typed> = values.iter_mut().filter(|value| value.ty.fields().is_some()).collect();
        if rows.iter().all(|row| row.ty == rows[0].ty) {
            return Ok(values);
        }
        let mut fields = rows.iter().map(|row| self.fields(row)).collect::<Result<Vec<_>>>()?;
        if fields.iter().any(|row| row.len() != fields[0].len()) {
            bail!(DATATYPE_MISMATCH, "cannot compare record types with different numbers of columns");
        }
        for at in 0..fields[0].len() {
            let (name, column) = (fields[0][at].0.clone(), fields.iter().map(|row| row[at].1.clone()).collect());
            fields
                .iter_mut()
                .zip(self.unify(construct, column)?)
                .for_each(|(row, value)| row[at] = (name.clone(), value));
        }
        for (row, fields) in rows.iter_mut().zip(fields) {
            **row = unless_null(row, self.record(fields)?)?;
        }
        Ok(values)
    }
}

fn unless_null(row: &Typed, value: Typed) -> Result<Typed> {
    Ok(match Builtin::of(&row.expr) {
        Some((Builtin { name: ROW, .. }, _)) => value,
        _ => Typed { expr: when(row.expr.clone().is_not_null(), value.expr).end()?, ..value },
    })
}

fn joint_key(call: Call) -> Result<ArrayRef> {
    let (mut fields, mut columns) = (Vec::new(), Vec::new());
    for arg in call.args {
        let column = match arg.repeated {
            true => ScalarValue::try_from_array(arg.array, 0)?.to_array_of_size(call.rows)?,
            false => arg.array.clone(),
        };
        fields.push(SortField::new_with_options(
            column.data_type().clone(),
            SortOptions { descending: false, nulls_first: false },
        ));
        columns.push(datafusion::common::utils::normalize_float_zero(&column));
    }
    let rows = RowConverter::new(fields)?.convert_columns(&columns)?;
    Ok(std::sync::Arc::new(BinaryArray::from_iter_values(rows.iter())))
}
