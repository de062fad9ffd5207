//! PostgreSQL's types, and how their values are held in Arrow.
//!
//! Every value in linkwire has a [`SqlType`], and each type has exactly one Arrow layout
//! ([`SqlType::arrow`]). Values come in through a [`Builder`], from a source or from a client's
//! parameter, and go out through an [`Encoder`], as text or in binary.

pub use datetime::{note_clock_read, reads_clock};
mod array;
mod binary;
mod builder;
pub mod calendar;
mod catalog_type;
mod collation;
pub mod copy;
mod datetime;
mod decimal;
mod duration;
mod encode;
mod facets;
mod foreign;
mod interval;
pub mod json;
mod number;
mod octets;
mod offset;
mod scan;
mod size;
mod sql_type;
mod value;
mod width;
mod zone;

pub use binary::{Reader, utf8};
pub use builder::Builder;
pub use catalog_type::CatalogType;
pub use collation::{COLLATION_KEY, Collation};
pub use datetime::{DateOrder, parse_zoned_time};
pub use duration::parse_duration;
pub use encode::{Encoder, Format};
pub use facets::{Declared, Dialect, Facets, Subtype};
pub use foreign::{Casing, Choice, EQUALITY_KEY, Foreign, Network, Range, RangeOf, record, zoned_time_text};
pub use number::{parse_bool, parse_oid};
pub use offset::OffsetTime;
pub use size::parse_size;
pub use sql_type::{Column, Numeric, NumericForm, SqlType, arrow_schema};
pub use value::Value;
pub use width::{array_bytes, batch_bytes, widest_padding, widest_value};
pub use zone::Zone;

/// Arrow batches on their way from a source or a plan to whoever reads them.
pub type Batches = futures::stream::BoxStream<'static, crate::error::Result<datafusion::arrow::array::RecordBatch>>;

/// The clock as a `timestamptz` holds it: microseconds since 1970.
pub fn now() -> i64 {
    std::time::UNIX_EPOCH.elapsed().map_or(0, |since| since.as_micros() as i64)
}

/// The byte that comes before the text in the binary form of `jsonb`.
const JSONB_VERSION: u8 = 1;
pub use array::parse as parse_array;
