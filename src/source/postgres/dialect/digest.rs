//! Row digests at PostgreSQL: the row in the binary form of a record, which linkwire writes for its
//! clients anyway and no setting of the session changes.

use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, AsArray, BinaryArray};

use super::foreign::printed;
use super::{PostgresDialect, type_name};
use crate::error::Result;
use crate::source::dialect::digest::{Digester, unadorned};
use crate::source::dialect::{Dialect, Sql, Term};
use crate::sql;
use crate::types::{Encoder, Foreign, Format, Range, SqlType, Zone};

#[derive(Debug)]
pub struct Record;

impl Digester for Record {
    fn sql(&self, values: &[(Term, SqlType)]) -> Option<Sql> {
        let field = |(term, ty): &(Term, SqlType)| {
            let stored = term.stored.as_ref().filter(|_| term.opaque);
            let value = stored.map_or_else(|| term.sql.clone(), |stored| PostgresDialect::of(0).fetch(stored));
            Some(match (ty.foreign(), ty.foreign_element()) {
                (Some(Foreign::Range(_)), _) => sql!("pg_catalog.range_send({})", value),
                (_, Some(_)) => printed(&value),
                _ => sql!("CAST({} AS {})", value, full_name(ty)?),
            })
        };
        let fields = Sql::join(", ", values.iter().map(field).collect::<Option<Vec<_>>>()?);
        let hash = sql!("pg_catalog.sha256(pg_catalog.record_send(ROW({})))", fields);
        Some(sql!("('x' || pg_catalog.encode(pg_catalog.substr({}, 1, 7), 'hex'))::bit(56)::int8", hash))
    }

    fn write(&self, columns: &[(ArrayRef, SqlType)], rows: &mut [Vec<u8>]) -> Result<()> {
        rows.iter_mut().for_each(|row| row.extend((columns.len() as u32).to_be_bytes()));
        for (values, ty) in columns {
            let (ty, ranges) = (unadorned(ty), binary_ranges(values, ty)?);
            let (values, ty) = ranges.as_ref().map_or((values, ty), |ranges| (ranges, SqlType::Bytea));
            let (format, sent_as) =
                if ty.foreign_element().is_some() { (Format::Text, &SqlType::Text) } else { (Format::Binary, &ty) };
            let (encoder, oid) = (Encoder::new(values, &ty, format, Zone::UTC)?, sent_as.postgres().oid());
            for (at, row) in rows.iter_mut().enumerate() {
                row.extend(oid.to_be_bytes());
                encoder.write_with_length(at, row);
            }
        }
        Ok(())
    }
}

/// The binary form of each value, if they are ranges. Their text depends on the session.
fn binary_ranges(values: &ArrayRef, ty: &SqlType) -> Result<Option<ArrayRef>> {
    let (Some(Foreign::Range(subtype)), Some(texts)) = (ty.foreign(), values.as_string_opt::<i32>()) else {
        return Ok(None);
    };
    let binary = |text: Option<&str>| text.map(|text| Range::held(text, *subtype)?.to_binary()).transpose();
    Ok(Some(Arc::new(texts.iter().map(binary).collect::<Result<BinaryArray>>()?)))
}

/// A type's name, with a decimal's scale, which is part of its binary form.
fn full_name(ty: &SqlType) -> Option<Sql> {
    Some(match ty {
        SqlType::Numeric(numeric) => sql!("numeric({}, {})", numeric.precision, numeric.scale),
        SqlType::Array(element) => sql!("{}[]", full_name(element)?),
        _ => sql!(type_name(ty)?),
    })
}
