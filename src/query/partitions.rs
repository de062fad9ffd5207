//! The view `linkwire.partitions`.

use std::sync::Arc;

use datafusion::scalar::ScalarValue;

use super::{SystemView, Viewer};
use crate::catalog::Relation;
use crate::error::Result;
use crate::storage::{IndexedSnapshot, Part};
use crate::types::{Column, SqlType, Value, Zone};

pub fn view() -> SystemView {
    use SqlType::{Int8, Text};
    let columns = [
        ("table_name", Text),
        ("partition_number", Int8),
        ("row_count", Int8),
        ("bounds", Text),
        ("lower_bound", Text),
        ("upper_bound", Text),
        ("segments", Int8),
        ("schema_name", Text),
    ];
    let rows = |Viewer { state, rights, .. }: &Viewer| {
        let readable = state.definitions.relations.values().filter(|table| rights.may_read(table.id));
        let stored = readable.filter_map(|table| Some((table, state.rows(table.id)?)));
        let each = |(table, rows): (&Arc<Relation>, &Arc<IndexedSnapshot>)| {
            (0..rows.physical_layout.partition_count()).map(|number| row(table, rows, number)).collect::<Vec<_>>()
        };
        stored.flat_map(each).collect()
    };
    SystemView {
        name: "partitions",
        columns: columns.map(|(name, ty)| Column::new(name, ty)).into(),
        rows: Box::new(rows),
    }
}

fn row(table: &Relation, rows: &IndexedSnapshot, number: usize) -> Result<Vec<Value>> {
    let (mut ends, mut bounds) = ([None, None], None);
    if let Some(by) = &rows.physical_layout.partitions {
        let column = &rows.layout.columns[by.column];
        for (end, at) in ends.iter_mut().zip([number.checked_sub(1), (number < by.boundaries.len()).then_some(number)])
        {
            let scalar = at.map(|at| ScalarValue::try_from_array(&by.boundaries, at)).transpose()?;
            *end = scalar.and_then(|scalar| Value { ty: column.ty.clone(), scalar }.to_text(Zone::UTC));
        }
        let signs = if by.right { [">=", "<"] } else { [">", "<="] };
        let tests =
            ends.iter().zip(signs).filter_map(|(end, sign)| Some(format!("{} {sign} {}", column.name, end.as_ref()?)));
        bounds = Some(tests.collect::<Vec<_>>().join(" AND "));
    }
    let text = |text: Option<String>| text.map_or(Value::null(SqlType::Text), Value::text);
    let [lower, upper] = ends.map(text);
    Ok(vec![
        Value::text(&table.name),
        Value::int(number as i64 + 1),
        Value::int(rows.partition(number).map(Part::rows).sum::<usize>() as i64),
        text(bounds),
        lower,
        upper,
        Value::int(rows.partition(number).count() as i64),
        Value::text(&table.schema),
    ])
}
