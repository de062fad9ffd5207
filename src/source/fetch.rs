//! A driver's own small queries, such as those of a catalog, read through the driver itself as text.

use datafusion::arrow::array::AsArray;
use datafusion::scalar::ScalarValue;

use super::driver::Connection;
use super::sink::Sink;
use super::{Clock, RemoteStatement};
use crate::error;
use crate::error::Result;
use crate::types::{Column, SqlType, Value, Zone};

/// Runs a query, and returns the first `N` columns of all its rows. NULL reads as empty.
pub async fn fetch<const N: usize>(
    connection: &mut (dyn Connection + '_),
    text: &str,
    parameters: &[&str],
) -> Result<Vec<[String; N]>> {
    fetch_rows(connection, RemoteStatement::new(text.into(), parameters.iter().copied().map(Value::text).collect()))
        .await
}

/// As [`fetch`], for any statement.
pub async fn fetch_rows<const N: usize>(
    connection: &mut (dyn Connection + '_),
    statement: RemoteStatement,
) -> Result<Vec<[String; N]>> {
    collect(statement, async |statement, sink| connection.run(statement, sink).await).await
}

/// The first `N` columns of all the rows that `run` puts into a sink.
pub async fn collect<const N: usize>(
    statement: RemoteStatement,
    run: impl AsyncFnOnce(&RemoteStatement, &mut Sink) -> Result<()>,
) -> Result<Vec<[String; N]>> {
    let statement = RemoteStatement { columns: vec![Column::new("catalog", SqlType::Text); N].into(), ..statement };
    let (mut sink, mut batches) = Sink::new(&statement, usize::MAX);
    let run = async move {
        run(&statement, &mut sink).await?;
        sink.flush().await
    };
    let collect = async move {
        let mut rows = Vec::new();
        while let Some(batch) = batches.recv().await {
            let field = |column: usize, row| batch.column(column).as_string::<i32>().value(row).to_owned();
            rows.extend((0..batch.num_rows()).map(|row| std::array::from_fn(|column| field(column, row))));
        }
        Ok(rows)
    };
    Ok(futures::try_join!(run, collect)?.1)
}

/// As [`fetch`], for the first row. If there is none, all its fields are empty.
pub async fn fetch_one<const N: usize>(
    connection: &mut dyn Connection,
    text: &str,
    parameters: &[&str],
) -> Result<[String; N]> {
    let first = fetch(connection, text, parameters).await?.into_iter().next();
    Ok(first.unwrap_or_else(|| std::array::from_fn(|_| String::new())))
}

/// As [`fetch`], for a single column.
pub async fn fetch_names(connection: &mut dyn Connection, text: &str) -> Result<Vec<String>> {
    Ok(fetch::<1>(connection, text, &[]).await?.into_flattened())
}

/// As [`fetch`], but a query that this edition or login cannot run has no rows.
pub async fn fetch_if_there<const N: usize>(
    connection: &mut dyn Connection,
    text: &str,
    parameters: &[&str],
) -> Result<Vec<[String; N]>> {
    match fetch(connection, text, parameters).await {
        Err(why) if !why.is_connection_failure() => Ok(Vec::new()),
        outcome => outcome,
    }
}

/// Reads a query of the time in UTC and by the source's wall clock, as microseconds since 1970.
pub async fn fetch_clock(connection: &mut dyn Connection, text: &str) -> Result<Clock> {
    let micros = |time: &str| match Value::from_text(&SqlType::Timestamp, time, Zone::UTC)?.scalar {
        ScalarValue::TimestampMicrosecond(Some(micros), _) => Ok(micros),
        _ => Err(error!(INVALID_DATETIME_FORMAT, "the source's clock says \"{time}\"")),
    };
    let [utc, local] = fetch_one(connection, text, &[]).await?;
    Ok(Clock { utc: micros(&utc)?, local: micros(&local)?, min_active_rowversion: None })
}
