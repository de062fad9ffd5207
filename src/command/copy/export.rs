//! `COPY ... TO` a file or a folder on the server.

use std::sync::Arc;

use datafusion::logical_expr::{LogicalPlan, Projection};
use futures::TryStreamExt;
use tokio::task::block_in_place;

use crate::bail;
use crate::command::ddl::name_columns;
use crate::command::{Context, read};
use crate::error::{Error, Result};
use crate::functions::{self, Coercion};
use crate::query::Plan;
use crate::sql::{Export, FileKind};
use crate::storage::find_column;
use crate::types::Dialect;
use crate::types::copy::{CopyFormat, CopyWriter, Encoding, Files};
use crate::types::{Column, SqlType};

/// Returns the number of rows. `forced` says for each column whether CSV always quotes it.
pub async fn export(cx: &Context, to: &Export, format: CopyFormat, forced: &[bool], plan: Plan) -> Result<usize> {
    let mut keys = Vec::new();
    for name in &to.partitioned_by {
        match find_column("the copied rows", name, &plan.columns)? {
            key if keys.contains(&key) => bail!(DUPLICATE_COLUMN, "column \"{name}\" specified more than once"),
            key => keys.push(key),
        }
    }
    let kept: Vec<usize> = (0..plan.columns.len()).filter(|position| !keys.contains(position)).collect();
    if kept.is_empty() {
        bail!(INVALID_PARAMETER_VALUE, "no column is left for the files, as those of PARTITIONED BY name folders");
    }
    let encoding = match to.kind {
        FileKind::Parquet => Encoding::Parquet,
        FileKind::Json => Encoding::Json,
        FileKind::Copy => {
            Encoding::Copy(Box::new(CopyWriter::new(format, kept.iter().map(|at| forced[*at]).collect())))
        }
    };
    let plan = for_files(cx, plan, to.kind, &kept, &keys)?;
    let (columns, keys) = plan.columns.split_at(kept.len());
    let (keys, zone) = (keys.iter().map(|key| key.name.clone()).collect(), cx.settings.zone);
    let about = |error: Error| error.about(format_args!("COPY to \"{}\"", to.path));
    let mut files = Files::new(&to.path, to.is_folder(), encoding, columns.to_vec(), keys, zone).map_err(about)?;
    let (mut batches, mut count) = (read::rows(cx, &plan).await?, 0);
    while let Some(batch) = batches.try_next().await? {
        block_in_place(|| files.push(&batch)).map_err(about)?;
        count += batch.num_rows();
    }
    block_in_place(|| files.finish()).map_err(about)?;
    Ok(count)
}

/// The `kept` columns in types that the files can hold, and then the `keys` as text.
fn for_files(cx: &Context, plan: Plan, kind: FileKind, kept: &[usize], keys: &[usize]) -> Result<Plan> {
    let (zone, date_order, now) = (cx.settings.zone, cx.settings.date_order, cx.now);
    let cx = functions::Context {
        zone,
        date_order,
        now,
        dialect: Dialect::Postgres,
        first_weekday: 7,
        clock: None,
        literal_zone: None,
        parameters: Default::default(),
    };
    let (mut exprs, mut columns) = (Vec::new(), Vec::new());
    for position in kept.iter().chain(keys) {
        let value = plan.output(*position);
        let value = match kind {
            _ if keys.contains(position) => cx.cast(value, &SqlType::Text, Coercion::Explicit)?,
            FileKind::Json => cx.call("to_json", vec![value])?,
            FileKind::Parquet if !fits_parquet(&value.ty) => cx.cast(value, &SqlType::Text, Coercion::Explicit)?,
            _ => value,
        };
        exprs.push(value.expr.alias(format!("exported{position}")));
        columns.push(Column::new(&plan.columns[*position].name, value.ty));
    }
    // Readers of these formats find a column by its name.
    let columns = if kind == FileKind::Copy { columns } else { name_columns(columns, &[])? };
    let logical = LogicalPlan::Projection(Projection::try_new(exprs, Arc::new(plan.logical))?);
    Ok(Plan { logical, columns, ..plan })
}

/// Parquet's interval cannot hold ours, and a reader would take a `uuid` for bytes.
fn fits_parquet(ty: &SqlType) -> bool {
    match ty {
        SqlType::Array(element) => fits_parquet(element),
        _ => !matches!(ty, SqlType::Interval | SqlType::Uuid),
    }
}
