//! Row digests at PostgreSQL: the row in the binary form of a record, which linkwire writes for its
//! clients anyway and no setting of the session changes.

use datafusion::arrow::array::ArrayRef;

use super::{PostgresDialect, type_name};
use crate::error::Result;
use crate::source::dialect::digest::{Digester, unadorned};
use crate::source::dialect::{Dialect, Sql, Term};
use crate::sql;
use crate::types::{Encoder, Format, SqlType, Zone};

#[derive(Debug)]
pub struct Record;

impl Digester for Record {
    fn sql(&self, values: &[(Term, SqlType)]) -> Option<Sql> {
        let field = |(term, ty): &(Term, SqlType)| {
            let stored = term.stored.as_ref().filter(|_| term.opaque);
            let value = stored.map_or_else(|| term.sql.clone(), |stored| PostgresDialect.fetch(stored));
            Some(sql!("CAST({} AS {})", value, full_name(ty)?))
        };
        let fields = Sql::join(", ", values.iter().map(field).collect::<Option<Vec<_>>>()?);
        let hash = sql!("pg_catalog.sha256(pg_catalog.record_send(ROW({})))", fields);
        Some(sql!("('x' || pg_catalog.encode(pg_catalog.substr({}, 1, 7), 'hex'))::bit(56)::int8", hash))
    }

    fn write(&self, columns: &[(ArrayRef, SqlType)], rows: &mut [Vec<u8>]) -> Result<()> {
        rows.iter_mut().for_each(|row| row.extend((columns.len() as u32).to_be_bytes()));
        for (values, ty) in columns {
            let ty = unadorned(ty);
            let (encoder, oid) = (Encoder::new(values, &ty, Format::Binary, Zone::UTC)?, ty.postgres().oid());
            for (at, row) in rows.iter_mut().enumerate() {
                row.extend(oid.to_be_bytes());
                encoder.write_with_length(at, row);
            }
        }
        Ok(())
    }
}

/// A type's name, with a decimal's scale, which is part of its binary form.
fn full_name(ty: &SqlType) -> Option<Sql> {
    Some(match ty {
        SqlType::Numeric(numeric) => sql!("numeric({}, {})", numeric.precision, numeric.scale),
        SqlType::Array(element) => sql!("{}[]", full_name(element)?),
        _ => sql!(type_name(ty)?),
    })
}
