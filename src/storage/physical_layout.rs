//! The physical layout of a table: its indexes, partitions and distribution, with columns resolved and values parsed.

use std::cmp::Ordering;
use std::sync::{Arc, LazyLock};

use datafusion::arrow::array::{Array, ArrayRef};
use datafusion::arrow::compute::sort;

use super::order::compare;
use crate::error::Result;
use crate::sql::{self, IndexDefinition, IndexRole, Name, Partitioning};
use crate::types::{Builder, Column, SqlType, Zone};
use crate::types::{Collation, Value};
use crate::{bail, error};
use datafusion::arrow::array::AsArray;

/// Each partition has segments of its own, and a key lookup tries every segment.
const MAX_PARTITIONS: usize = 1_000;
const MAX_INDEXES: usize = 64;
const MAX_KEY_COLUMNS: usize = 32;

/// How many buckets a table has. Cores and workers each take some of them, so it has many divisors.
pub const BUCKETS: usize = 24;

/// How many streams a query runs in.
pub static STREAMS: LazyLock<usize> = LazyLock::new(|| std::thread::available_parallelism().map_or(1, usize::from));

#[derive(Debug, Default, PartialEq)]
pub struct PhysicalLayout {
    pub indexes: Vec<Arc<IndexLayout>>,
    pub partitions: Option<Partitions>,
    pub distribution: Distribution,
}

#[derive(Clone, Debug, PartialEq)]
pub struct IndexLayout {
    pub name: String,
    pub keys: Vec<SortKey>,
    pub ordered: bool,
    pub unique: bool,
    /// Those under which a unique key is unique, one for each column. It is empty if no column has one.
    pub collations: Vec<Option<Collation>>,
    /// Whether a key with a NULL in it must be unique too.
    pub nulls_equal: bool,
    /// A row's key must be unique only if the row passes all of these.
    pub filters: Vec<RowFilter>,
}

/// An [`sql::IndexFilter`] with its values in its column's layout.
#[derive(Clone, Debug, PartialEq)]
pub struct RowFilter {
    pub column: usize,
    collation: Option<Collation>,
    passes: [bool; 3],
    values: Vec<ArrayRef>,
}

/// A column of an index or of a sort order. NULL sorts as the greatest value.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct SortKey {
    pub column: usize,
    pub descending: bool,
}

#[derive(Debug)]
pub struct Partitions {
    pub column: usize,
    /// Whether a boundary belongs to the partition on its right.
    pub right: bool,
    /// The boundary values, in ascending order.
    pub boundaries: ArrayRef,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Distribution {
    #[default]
    RoundRobin,
    Hash(usize),
    Replicate,
}

impl PhysicalLayout {
    /// Resolves the definitions against a table's columns. A boundary without a time zone is read in `zone`.
    pub fn new(
        columns: &[Column],
        indexes: &[IndexDefinition],
        partitioning: Option<&Partitioning>,
        distribution: &sql::Distribution,
        zone: Zone,
    ) -> Result<Self> {
        if indexes.len() > MAX_INDEXES {
            bail!(PROGRAM_LIMIT_EXCEEDED, "a table can have at most {MAX_INDEXES} indexes");
        }
        Ok(Self {
            indexes: indexes
                .iter()
                .map(|index| IndexLayout::new(index, columns, zone).map(Arc::new))
                .collect::<Result<_>>()?,
            partitions: partitioning.map(|given| Partitions::new(given, columns, zone)).transpose()?,
            distribution: match distribution {
                sql::Distribution::RoundRobin => Distribution::RoundRobin,
                sql::Distribution::Replicate => Distribution::Replicate,
                sql::Distribution::Hash(name) => Distribution::Hash(plain_column("the distribution", name, columns)?),
            },
        })
    }

    pub fn partition_count(&self) -> usize {
        self.partitions.as_ref().map_or(1, |partitions| partitions.boundaries.len() + 1)
    }
}

impl IndexLayout {
    /// The columns of its key and of its filters.
    pub fn inputs(&self) -> impl Iterator<Item = usize> {
        self.columns().chain(self.filters.iter().map(|filter| filter.column))
    }

    fn new(index: &IndexDefinition, columns: &[Column], zone: Zone) -> Result<Self> {
        if index.keys.len() > MAX_KEY_COLUMNS {
            bail!(TOO_MANY_COLUMNS, "an index can have at most {MAX_KEY_COLUMNS} columns");
        }
        let (subject, unique) = (format!("index \"{}\"", index.name), index.role != IndexRole::Plain);
        let key = |key: &sql::IndexKey| {
            let column = find_column(&subject, &key.column, columns)?;
            match &columns[column].ty {
                ty @ (SqlType::Array(_) | SqlType::Json | SqlType::Jsonb | SqlType::Interval) => {
                    bail!(DATATYPE_MISMATCH, "{subject} cannot have column \"{}\" of type {ty}", key.column)
                }
                _ => Ok(SortKey { column, descending: key.descending }),
            }
        };
        let keys = index.keys.iter().map(key).collect::<Result<_>>()?;
        let mut collations: Vec<_> = index.keys.iter().map(|key| key.collation).collect();
        if collations.iter().all(Option::is_none) {
            collations.clear();
        }
        let filters = index.filters.iter().map(|filter| RowFilter::new(filter, columns, index.nulls_equal, zone));
        let (filters, nulls_equal) = (filters.collect::<Result<_>>()?, unique && index.nulls_equal);
        Ok(Self { name: index.name.clone(), keys, ordered: !index.hash, unique, collations, nulls_equal, filters })
    }

    /// Whether a row's key must differ from that of every other row of which this holds.
    pub fn constrains(&self, columns: &[ArrayRef], at: usize) -> bool {
        self.unique
            && (self.nulls_equal || self.columns().all(|column| columns[column].is_valid(at)))
            && self.filters.iter().all(|filter| filter.admits(&columns[filter.column], at))
    }

    pub fn columns(&self) -> impl Iterator<Item = usize> {
        self.keys.iter().map(|key| key.column)
    }
}

impl RowFilter {
    fn new(filter: &sql::IndexFilter, columns: &[Column], is_tsql: bool, zone: Zone) -> Result<Self> {
        let column = find_column("the index's filter", &filter.column, columns)?;
        if !filter.values.is_empty() {
            plain_column("the index's filter", &filter.column, columns)?;
        }
        let Column { ty, facets, .. } = &columns[column];
        let value = |text: &String| Ok(Value::from_text(ty, text, zone)?.scalar.cast_to(&ty.arrow())?.to_array()?);
        let collation = (is_tsql && ty.is_text()).then(|| facets.collation.unwrap_or_default());
        Ok(Self {
            column,
            collation,
            passes: filter.passes,
            values: filter.values.iter().map(value).collect::<Result<_>>()?,
        })
    }

    /// Whether a value of its column passes.
    pub fn admits(&self, values: &ArrayRef, at: usize) -> bool {
        if self.values.is_empty() {
            return values.is_null(at) == self.passes[1];
        }
        let order = |wanted: &ArrayRef| match (self.collation, values.as_string_opt::<i32>()) {
            (Some(by), Some(texts)) => {
                by.sort_key(texts.value(at)).cmp(&by.sort_key(wanted.as_string::<i32>().value(0)))
            }
            _ => compare(values, at, wanted, 0),
        };
        values.is_valid(at) && self.values.iter().any(|wanted| self.passes[(order(wanted) as i8 + 1) as usize])
    }
}

impl Partitions {
    fn new(given: &Partitioning, columns: &[Column], zone: Zone) -> Result<Self> {
        if given.boundaries.len() >= MAX_PARTITIONS {
            bail!(PROGRAM_LIMIT_EXCEEDED, "a table can have at most {MAX_PARTITIONS} partitions");
        }
        let column = plain_column("the partitioning", &given.column, columns)?;
        let mut values = Builder::new(&columns[column].ty);
        for text in &given.boundaries {
            values.push_text(text, zone).map_err(|error| error.about("a partition's boundary"))?;
        }
        let boundaries = sort(&values.finish(), None)?;
        if (1..boundaries.len()).any(|at| compare(&boundaries, at - 1, &boundaries, at).is_eq()) {
            bail!(INVALID_OBJECT_DEFINITION, "a partition's boundary is given twice");
        }
        Ok(Self { column, right: given.right, boundaries })
    }

    /// The partition of a value, counted from 0. NULL is in the first, as in SQL Server.
    pub fn of(&self, values: &dyn Array, at: usize) -> usize {
        let is_passed = |boundary: usize| match compare(&self.boundaries, boundary, values, at) {
            Ordering::Equal => self.right,
            order => order.is_lt(),
        };
        if values.is_null(at) { 0 } else { super::order::partition_point(self.boundaries.len(), is_passed) }
    }
}

impl PartialEq for Partitions {
    fn eq(&self, other: &Self) -> bool {
        (self.column, self.right) == (other.column, other.right) && *self.boundaries == *other.boundaries
    }
}

/// Whether values of a type are equal and ordered in SQL exactly as they are in their layout.
pub fn is_plainly_ordered(ty: &SqlType) -> bool {
    !ty.is_float() && !matches!(ty, SqlType::Array(_) | SqlType::Json | SqlType::Jsonb | SqlType::Interval)
}

fn plain_column(subject: &str, name: &Name, columns: &[Column]) -> Result<usize> {
    let column = find_column(subject, name, columns)?;
    if !is_plainly_ordered(&columns[column].ty) {
        bail!(DATATYPE_MISMATCH, "{subject} cannot be by column \"{name}\" of type {}", columns[column].ty);
    }
    Ok(column)
}

pub fn find_column(subject: &str, name: &Name, columns: &[Column]) -> Result<usize> {
    let found = name.find(columns.iter().enumerate(), |(_, column)| &column.name)?;
    found.map(|(position, _)| position).ok_or_else(|| {
        error!(UNDEFINED_COLUMN, "column \"{name}\" of {subject} does not exist")
            .suggest(&name.text, columns.iter().map(|column| &column.name))
    })
}
