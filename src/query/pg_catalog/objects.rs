//! One statement's picture of the schemas, relations, users and servers, each with its OID.
//!
//! An OID must be the same after a restart, since tools keep them. A relation's follows from its
//! number in the catalog, and the others' from their names.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use super::sequences::Counter;
use super::{SCHEMAS, SystemTable};
use crate::catalog::SourceModel;
use crate::catalog::{Definitions, Relation, RelationId, RelationKind};
use crate::error::Result;
use crate::query::{Caller, Clients, Engine, SystemView};
use crate::sql::{ColumnRule, IndexDefinition, IndexKey, IndexRole, Name};
use crate::storage::find_column;
use crate::txn::{Locks, State};
use crate::types::Column;

/// PostgreSQL's own objects are below this.
const FIRST_USER_OID: i64 = 16_384;

/// The next three are the relation's index, its constraint and its identity's sequence.
pub fn relation_oid(id: RelationId) -> i64 {
    FIRST_USER_OID + 4 * i64::from(id.0)
}

/// Between 2^30 and 2^31, out of the way of relations and safe for tools that read a signed integer.
pub fn named_oid(kind: &str, name: &str) -> i64 {
    match (kind, name) {
        ("schema", "pg_catalog") => 11,
        ("schema", "public") => 2_200,
        _ => i64::from(crc32fast::hash(format!("{kind} {name}").as_bytes()) >> 2 | 1 << 30),
    }
}

pub struct Objects {
    pub definitions: Arc<Definitions>,
    pub caller: Caller,
    pub clients: Clients,
    pub locks: Arc<Locks>,
    pub schemas: Vec<String>,
    /// Each linked server's name and wrapper.
    pub servers: Vec<(String, &'static str)>,
    pub classes: Vec<Class>,
    by_oid: HashMap<i64, usize>,
    roles: HashMap<i64, String>,
    /// By the name in lower case.
    by_name: HashMap<String, Vec<usize>>,
    pub(super) constraints: std::sync::OnceLock<super::constraints::Constraints>,
}

/// A row of `pg_class`.
#[derive(Clone)]
pub struct Class {
    pub oid: i64,
    pub schema: String,
    pub name: String,
    /// `r` for a table, `v` for a view, `m` for a materialized one, `S` for a sequence and `i` for an index.
    pub kind: &'static str,
    pub owner: Owner,
    /// The positions in the table of the primary key's columns, or of an index's.
    pub key: Vec<usize>,
    /// For an index, its table's OID and what it is.
    pub index: Option<(i64, IndexDefinition)>,
    pub not_null: Vec<usize>,
    /// Rows and bytes, for a cached table that is loaded.
    pub size: Option<(usize, usize)>,
    pub model: Option<Arc<SourceModel>>,
}

/// What a class stands for. An index has its table's.
#[derive(Clone)]
pub enum Owner {
    Relation(Arc<Relation>),
    Catalog(&'static SystemTable),
    System(Arc<SystemView>),
}

impl Class {
    fn new(oid: i64, schema: &str, name: &str, kind: &'static str, owner: Owner) -> Self {
        Self {
            oid,
            schema: schema.into(),
            name: name.into(),
            kind,
            owner,
            key: Vec::new(),
            index: None,
            not_null: Vec::new(),
            size: None,
            model: None,
        }
    }

    fn of_relation(state: &State, relation: &Arc<Relation>) -> Self {
        let owner = Owner::Relation(relation.clone());
        let mut class = Self::new(relation_oid(relation.id), &relation.schema, &relation.name, "v", owner);
        match &relation.kind {
            RelationKind::Table(shape) => {
                class.kind = "r";
                class.size = state.rows(relation.id).map(|rows| (rows.rows(), rows.bytes()));
                class.not_null = (0..shape.rules.len()).filter(|at| shape.rules[*at].not_null).collect();
            }
            RelationKind::Foreign { primary_key, not_null, model } => {
                (class.kind, class.key, class.not_null) = ("r", primary_key.clone(), not_null.clone());
                class.model = Some(model.clone());
            }
            RelationKind::Cache { is_view, .. } => {
                class.kind = if *is_view { "m" } else { "r" };
                if let Some(version) = state
                    .cache(relation.id)
                    .and_then(|cache| cache.versions.last())
                    .filter(|last| last.metadata.columns == relation.columns)
                {
                    let bytes = crate::storage::Version::bytes(std::slice::from_ref(version));
                    class.size = Some((version.snapshot.rows(), bytes));
                    // A materialized view has only the indexes that are created on it, or dbt would drop the others.
                    if !is_view {
                        class.key = version.metadata.primary_key.clone();
                    }
                    class.model = Some(version.metadata.model.clone());
                    let never_null = |at: &usize| {
                        class.key.contains(at)
                            || matches!(version.metadata.origins.get(*at), Some(Some(origin)) if origin.not_null)
                    };
                    class.not_null = (0..relation.columns.len()).filter(never_null).collect();
                }
            }
            _ => {}
        }
        class
    }

    /// The indexes of a table, of which the primary key's comes first.
    fn indexes(&self, table: &Relation) -> Vec<Self> {
        let key = |at: &usize| {
            Some(IndexKey { column: Name::exact(&table.columns.get(*at)?.name), descending: false, collation: None })
        };
        let primary = IndexDefinition {
            id: table.id.0,
            keys: self.key.iter().filter_map(key).collect(),
            ..IndexDefinition::new(Some(Name::exact(format!("{}_pkey", self.name))), IndexRole::PrimaryKey)
        };
        let class = |index: IndexDefinition| Self {
            key: index.keys.iter().filter_map(|key| find_column("", &key.column, &table.columns).ok()).collect(),
            index: Some((self.oid, index.clone())),
            ..Self::new(relation_oid(RelationId(index.id)) + 1, &self.schema, &index.name, "i", self.owner.clone())
        };
        (!self.key.is_empty())
            .then_some(primary)
            .into_iter()
            .chain(table.indexes().iter().chain(table.imported_indexes()).cloned())
            .map(class)
            .collect()
    }

    pub fn has_index(&self) -> bool {
        !self.key.is_empty() && self.index.is_none()
            || self.table().is_some_and(|table| !table.indexes().is_empty() || !table.imported_indexes().is_empty())
    }

    pub fn columns(&self) -> Vec<&Column> {
        let all = match &self.owner {
            _ if self.kind == "S" => &*super::sequences::COLUMNS,
            Owner::Relation(relation) => &relation.columns,
            Owner::Catalog(table) => &table.definition.columns,
            Owner::System(view) => &view.columns,
        };
        if self.kind == "i" {
            self.key.iter().filter_map(|position| all.get(*position)).collect()
        } else {
            all.iter().collect()
        }
    }

    /// Those of a memory table's columns. Any other class has none.
    pub fn rules(&self) -> &[ColumnRule] {
        let shape = self.table().and_then(Relation::shape);
        shape.map(|shape| &shape.rules[..]).unwrap_or_default()
    }

    /// Its relation, unless it is only an index or a sequence of that.
    pub fn table(&self) -> Option<&Relation> {
        self.relation().filter(|_| !matches!(self.kind, "i" | "S"))
    }

    /// The number of its rows, as counted here or estimated at its source.
    pub fn rows(&self) -> Option<usize> {
        self.size.map(|(rows, _)| rows).or_else(|| Some(self.model.as_ref()?.rows? as usize))
    }

    pub fn relation(&self) -> Option<&Relation> {
        if let Owner::Relation(relation) = &self.owner { Some(relation) } else { None }
    }
}

impl Objects {
    pub fn new(engine: &Engine, caller: &Caller) -> Result<Self> {
        let definitions = caller.state.definitions.clone();
        let mut classes = Vec::new();
        let is_listed = |table: &&SystemTable| table.arguments.is_none() && SCHEMAS.contains(&table.schema.as_str());
        for table in SystemTable::all()?.iter().filter(is_listed) {
            let oid = table.oid.unwrap_or_else(|| named_oid(&table.schema, table.name()));
            let class = Class::new(
                oid,
                &table.schema,
                table.name(),
                if table.oid.is_some() { "r" } else { "v" },
                Owner::Catalog(table),
            );
            classes.push(Class { not_null: table.definition.not_null.clone(), ..class });
        }
        for view in engine.system_views.read().values() {
            classes.push(Class::new(
                named_oid("linkwire", view.name),
                "linkwire",
                view.name,
                "v",
                Owner::System(view.clone()),
            ));
        }
        for relation in definitions.relations.values().filter(|relation| relation.has_rows()) {
            let class = Class::of_relation(&caller.state, relation);
            classes.extend(class.indexes(relation).into_iter().chain([class]));
        }
        let mut taken = HashSet::new();
        for (relation, counter) in definitions.relations.values().filter_map(|it| Some((it, Counter::of(it)?))) {
            classes.push(Class::new(
                counter.oid,
                &relation.schema,
                &counter.name(&definitions, &mut taken),
                "S",
                Owner::Relation(relation.clone()),
            ));
        }
        let mut by_name = HashMap::<_, Vec<_>>::new();
        for (position, class) in classes.iter().enumerate() {
            by_name.entry(class.name.to_lowercase()).or_default().push(position);
        }
        let own = SCHEMAS.into_iter().chain(["linkwire"]).map(String::from);
        Ok(Self {
            schemas: own.chain(definitions.schemas.keys().cloned()).collect(),
            servers: caller
                .state
                .servers
                .all()
                .iter()
                .map(|server| (server.name().to_owned(), server.status().wrapper))
                .collect(),
            by_oid: classes.iter().enumerate().map(|(position, class)| (class.oid, position)).collect(),
            roles: definitions.users.keys().map(|name| (named_oid("role", name), name.clone())).collect(),
            by_name,
            constraints: Default::default(),
            classes,
            definitions,
            caller: Caller { state: Arc::new(caller.state.with_rows_of([])), ..caller.clone() },
            locks: engine.database.locks.clone(),
            clients: engine.clients.clone(),
        })
    }

    pub fn class(&self, oid: i64) -> Option<&Class> {
        self.by_oid.get(&oid).map(|position| &self.classes[*position])
    }

    /// What SQL made, also if it has no rows.
    pub fn relation(&self, oid: i64) -> Option<&Relation> {
        let id = RelationId(u32::try_from(oid.checked_sub(FIRST_USER_OID)? / 4).ok()?);
        self.definitions.relations.get(&id).filter(|_| relation_oid(id) == oid).map(|relation| &**relation)
    }

    /// Those of a schema that have this name in any letter case.
    pub fn classes_like<'a>(&'a self, schema: &'a str, name: &str) -> impl Iterator<Item = &'a Class> + use<'a> {
        let positions = self.by_name.get(&name.to_lowercase()).into_iter().flatten();
        positions.map(|position| &self.classes[*position]).filter(move |class| class.schema == schema)
    }

    /// Each with its table's OID and its definition.
    pub fn indexes(&self) -> impl Iterator<Item = (&Class, i64, &IndexDefinition)> {
        self.classes.iter().filter_map(|class| class.index.as_ref().map(|(table, index)| (class, *table, index)))
    }

    pub fn schema(&self, oid: i64) -> Option<&str> {
        self.schemas.iter().map(String::as_str).find(|name| named_oid("schema", name) == oid)
    }

    pub fn role(&self, oid: i64) -> Option<&str> {
        self.roles.get(&oid).map(String::as_str)
    }

    /// Who is shown as the owner of what has none of its own.
    pub fn first_admin(&self) -> &str {
        let admins = self.definitions.users.values().filter(|user| user.admin);
        admins.min_by_key(|user| user.id).map_or("", |user| &user.name)
    }

    /// The schemas that are searched for a bare name, of those that exist.
    pub fn search_path(&self, implicit: bool) -> Vec<&str> {
        let path = if implicit { self.caller.lookup_path() } else { self.caller.search_path.clone() };
        let named = path.iter().filter_map(|name| self.schemas.iter().find(|it| *it == name)).map(String::as_str);
        let first = (implicit && !self.caller.search_path.iter().any(|name| name == SCHEMAS[0])).then_some(SCHEMAS[0]);
        first.into_iter().chain(named).collect()
    }
}
