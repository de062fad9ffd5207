//! Relations: tables, cached tables, views, routines, jobs, and the other objects that have a name in a schema.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use super::SourceModel;
use super::{Bindings, TEMPORARY_SCHEMA};
use crate::error::{Error, Result};
use crate::sql::{Check, ForeignKey, Name, Property};
use crate::sql::{IndexDefinition, Kind, TableShape};
use crate::types::Dialect;
use crate::types::{Column, DateOrder};
use crate::{bail, error};
use std::sync::Arc;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct RelationId(pub u32);

/// Anything that has a name in a schema.
#[derive(Clone, Debug, PartialEq)]
pub struct Relation {
    pub id: RelationId,
    pub schema: String,
    pub name: String,
    /// When it got that name, on the counter that gives out ids. See [`super::Definitions::find`].
    pub named_at: RelationId,
    pub owner: String,
    pub query: String,
    /// The search path that the query was written under.
    pub search_path: Vec<String>,
    /// A view's as they were when it was created, and a cached table's as of its last load.
    pub columns: Vec<Column>,
    pub reads: Reads,
    /// What the names in a view's or a cached table's query stood for when it was created.
    pub bindings: Bindings,
    pub kind: RelationKind,
    /// Whether `REASSIGN OWNED` has given another user's SQL an admin's rights, which it may not use until it is adopted.
    pub unreviewed: bool,
    /// That of its query.
    pub dialect: Dialect,
    /// The name that `USE` had given when it was created.
    pub database: Option<String>,
    pub properties: Vec<Property>,
}

impl Relation {
    /// A relation that has no query and no columns yet.
    pub fn new(id: RelationId, (schema, name): (String, String), owner: &str, kind: RelationKind) -> Self {
        let (query, search_path, columns, reads, bindings) = Default::default();
        Self {
            id,
            schema,
            name,
            named_at: id,
            owner: owner.into(),
            query,
            search_path,
            columns,
            reads,
            bindings,
            kind,
            unreviewed: false,
            dialect: Dialect::Postgres,
            database: None,
            properties: Vec::new(),
        }
    }

    /// Whether a name with this database part means it, while `in_use` is the database that `USE` has named.
    /// A relation that was created under no `USE` is in whichever is in use.
    pub fn is_in(&self, named: Option<&Name>, in_use: Option<&str>) -> bool {
        match (named, self.database.as_deref()) {
            (Some(named), own) => own.or(in_use).is_some_and(|own| named.matches(own)),
            (None, own) => own.zip(in_use).is_none_or(|(own, in_use)| Name::plain(in_use).matches(own)),
        }
    }

    /// To be called before its SQL runs.
    pub fn check_reviewed(&self) -> Result<()> {
        if !self.unreviewed {
            return Ok(());
        }
        let (label, owner) = (self.label(), &self.owner);
        Err(error!(
            INSUFFICIENT_PRIVILEGE,
            "{label} was written by another user, and would now run as admin \"{owner}\""
        )
        .hint("Read it, and then adopt it with ALTER ... OWNER TO."))
    }

    pub fn null_violation(&self, column: usize) -> Error {
        let (column, table) = (&self.columns[column].name, &self.name);
        error!(
            NOT_NULL_VIOLATION,
            "null value in column \"{column}\" of relation \"{table}\" violates not-null constraint"
        )
    }

    /// The relation's kind and full name, for messages.
    pub fn label(&self) -> String {
        format!("{} {}.{}", self.noun(), self.schema, self.name)
    }

    pub fn noun(&self) -> &'static str {
        self.stated_kind().noun()
    }

    /// Its kind, as the statement that creates it names it.
    pub fn stated_kind(&self) -> Kind {
        if let RelationKind::Cache { is_view: true, .. } = self.kind {
            Kind::MaterializedView
        } else {
            self.bare_kind()
        }
    }

    /// Its kind, without what [`RelationKind`] holds.
    pub fn bare_kind(&self) -> Kind {
        match self.kind {
            RelationKind::View { .. } => Kind::View,
            RelationKind::Cache { .. } => Kind::Cache,
            RelationKind::Foreign { .. } => Kind::Foreign,
            RelationKind::Table(TableShape { sequence: Some(_), .. }) => Kind::Sequence,
            RelationKind::Table(_) => Kind::Table,
            RelationKind::Function => Kind::Function,
            RelationKind::Synonym { .. } => Kind::Synonym,
            RelationKind::Type { .. } => Kind::Type,
            RelationKind::PartitionFunction { .. } => Kind::PartitionFunction,
            RelationKind::PartitionScheme => Kind::PartitionScheme,
            RelationKind::Procedure => Kind::Procedure,
            RelationKind::Job { .. } => Kind::Job,
        }
    }

    pub fn expect_kind(&self, kind: Kind) -> Result<()> {
        if self.bare_kind() != kind && self.stated_kind() != kind {
            bail!(WRONG_OBJECT_TYPE, "\"{}\" is a {}, not a {}", self.name, self.noun(), kind.noun());
        }
        Ok(())
    }

    pub fn indexes(&self) -> &[IndexDefinition] {
        match &self.kind {
            RelationKind::Cache { indexes, .. } | RelationKind::Table(TableShape { indexes, .. }) => indexes,
            _ => &[],
        }
    }

    /// The indexes that an imported table has at its source.
    pub fn imported_indexes(&self) -> &[IndexDefinition] {
        if let RelationKind::Foreign { model, .. } = &self.kind { &model.indexes } else { &[] }
    }

    /// The four-part name that an imported table stands for.
    pub fn imported_name(&self) -> Result<Vec<Name>> {
        let query = crate::sql::parse_query(&self.query, self.dialect)?;
        Ok(crate::sql::table_references(&query).pop().map(|table| table.parts).unwrap_or_default())
    }

    /// The indexes, or `None` for a kind of relation that cannot have any.
    pub fn indexes_mut(&mut self) -> Option<&mut Vec<IndexDefinition>> {
        match &mut self.kind {
            RelationKind::Cache { indexes, .. } | RelationKind::Table(TableShape { indexes, .. }) => Some(indexes),
            _ => None,
        }
    }

    /// The time zone that it was created in, if that is kept.
    pub fn zone(&self) -> Option<&str> {
        match &self.kind {
            RelationKind::View { zone, .. } => zone.as_deref(),
            RelationKind::Cache { zone, .. } | RelationKind::Job { zone, .. } => Some(zone),
            RelationKind::Table(shape) => Some(shape.zone.as_str()).filter(|zone| !zone.is_empty()),
            _ => None,
        }
    }

    /// How the dates in its definition are read.
    pub fn date_order(&self) -> DateOrder {
        match self.kind {
            RelationKind::View { date_order, .. }
            | RelationKind::Cache { date_order, .. }
            | RelationKind::Table(TableShape { date_order, .. }) => date_order,
            _ => DateOrder::default(),
        }
    }

    /// The options that it was given, if it is a cached table.
    pub fn cache_options(&self) -> Option<&BTreeMap<String, String>> {
        match &self.kind {
            RelationKind::Cache { options, .. } => Some(options),
            _ => None,
        }
    }

    /// A memory table's column rules, indexes and partitions. Other relations have none.
    pub fn shape(&self) -> Option<&TableShape> {
        if let RelationKind::Table(shape) = &self.kind { Some(shape) } else { None }
    }

    /// Whether it is a memory table whose rows outlast the server.
    pub fn is_logged(&self) -> bool {
        self.shape().is_some_and(|shape| !shape.schema_only) && !self.is_temporary()
    }

    pub fn has_rows(&self) -> bool {
        matches!(self.bare_kind(), Kind::Table | Kind::View | Kind::Cache | Kind::Foreign)
    }

    /// The names of its indexes and constraints.
    pub fn part_names(&self) -> impl Iterator<Item = &String> {
        let constraints =
            self.checks().iter().map(|check| &check.name).chain(self.foreign_keys().iter().map(|key| &key.name));
        self.indexes().iter().map(|index| &index.name).chain(constraints)
    }

    pub fn checks(&self) -> &[Check] {
        self.shape().map(|shape| &shape.checks[..]).unwrap_or_default()
    }

    pub fn foreign_keys(&self) -> &[ForeignKey] {
        self.shape().map(|shape| &shape.foreign_keys[..]).unwrap_or_default()
    }

    /// Makes a memory table's `reads` those that its foreign keys and its partitioning refer to.
    pub fn note_references(&mut self) {
        if let Some(shape) = self.shape() {
            let function = shape.partitioning.iter().filter_map(|by| by.function);
            let ids = shape.foreign_keys.iter().map(|key| key.table).chain(function).map(RelationId);
            self.reads.relations = ids.filter(|id| *id != self.id).collect();
        }
    }

    pub fn is_temporary(&self) -> bool {
        self.schema == TEMPORARY_SCHEMA
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "kind", rename_all = "lowercase")]
#[expect(clippy::large_enum_variant, reason = "each relation is behind an Arc")]
pub enum RelationKind {
    View {
        /// The names of the query's result columns at creation, so that `SELECT *` never shifts.
        outputs: Vec<String>,
        /// The time zone that its literals are read in. A view of format 1 has none, and takes its reader's.
        #[serde(default)]
        zone: Option<String>,
        #[serde(default)]
        date_order: DateOrder,
    },
    Cache {
        options: BTreeMap<String, String>,
        /// The time zone that it was created under, which its query always runs in.
        zone: String,
        #[serde(default)]
        indexes: Vec<IndexDefinition>,
        #[serde(default)]
        date_order: DateOrder,
        /// Whether it was created as a materialized view.
        #[serde(default)]
        is_view: bool,
    },
    /// An imported table, whose query reads all of it. Both lists hold positions in its columns.
    Foreign {
        primary_key: Vec<usize>,
        not_null: Vec<usize>,
        #[serde(default)]
        model: Arc<SourceModel>,
    },
    /// A memory table, which has no query.
    Table(TableShape),
    /// Its query is all that follows `CREATE PROCEDURE`.
    Procedure,
    /// Its query is its statement. A cron line is read in `zone`.
    Job {
        schedule: String,
        zone: String,
    },
    /// Its query is all that follows `CREATE FUNCTION`.
    Function,
    Synonym {
        target: Vec<Name>,
    },
    /// An alias of the type of its one column.
    Type {
        not_null: bool,
    },
    /// The boundaries are values of its one column's type, in their text forms.
    PartitionFunction {
        right: bool,
        boundaries: Vec<String>,
    },
    /// It reads its partition function.
    PartitionScheme,
}

/// What a query names itself, leaving out what it reaches through views.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Reads {
    pub servers: BTreeSet<String>,
    pub relations: BTreeSet<RelationId>,
}
