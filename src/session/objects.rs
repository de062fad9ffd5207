//! Schemas and views, and the dependencies that decide what may be dropped.
//!
//! Each view and cached table records the servers and relations that its query names. Dropping one
//! of those is refused, or with `CASCADE` takes along all that is built on it.

use std::collections::BTreeSet;
use std::sync::Arc;

use super::Session;
use crate::catalog::{Definitions, Object, Relation, RelationId, RelationKind, Schema};
use crate::error::Result;
use crate::query::Caller;
use crate::sql::{Name, Privilege, QualifiedName, Query, Role};
use crate::types::Column;
use crate::{bail, error};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    View,
    Cache,
    Foreign,
    Table,
    Procedure,
    Job,
}

impl Kind {
    fn of(relation: &Relation) -> Self {
        match relation.kind {
            RelationKind::View { .. } => Self::View,
            RelationKind::Cache { .. } => Self::Cache,
            RelationKind::Foreign { .. } => Self::Foreign,
            RelationKind::Table(_) => Self::Table,
            RelationKind::Procedure => Self::Procedure,
            RelationKind::Job { .. } => Self::Job,
        }
    }

    fn noun(self) -> &'static str {
        match self {
            Self::View => "view",
            Self::Cache => "cached table",
            Self::Foreign => "foreign table",
            Self::Table => "table",
            Self::Procedure => "procedure",
            Self::Job => "job",
        }
    }

    pub fn check(self, relation: &Relation) -> Result<()> {
        if Self::of(relation) != self {
            bail!(WRONG_OBJECT_TYPE, "\"{}\" is a {}, not a {}", relation.name, relation.noun(), self.noun());
        }
        Ok(())
    }
}

impl Session {
    pub(super) fn create_schema(&self, name: &Name, if_not_exists: bool, owner: Option<Role>) -> Result<()> {
        let lower = name.text.to_lowercase();
        if lower.starts_with("pg_") || ["linkwire", "information_schema"].contains(&lower.as_str()) {
            bail!(RESERVED_NAME, "the schema name \"{name}\" is reserved for the system");
        }
        self.instance.edit(|definitions| {
            if definitions.schema(name)?.is_some() {
                return self.skip_if(if_not_exists, error!(DUPLICATE_SCHEMA, "schema \"{name}\" already exists"));
            }
            let owner = match self.role(definitions, owner.as_ref().unwrap_or(&Role::Current)) {
                // SQL Server's scripts give a schema to the database's owner, which here is the admins.
                Err(_) if matches!(&owner, Some(Role::Named(name)) if name.matches("dbo")) => None,
                role => Some(role?),
            };
            definitions.schemas.insert(name.spelling(), Schema { owner });
            Ok(())
        })
    }

    pub(super) async fn drop_schemas(&self, names: &[Name], if_exists: bool, cascade: bool) -> Result<()> {
        self.instance.edit(|definitions| {
            for name in names {
                let Some(schema) = definitions.schema(name)?.map(String::from) else {
                    let missing = error!(INVALID_SCHEMA_NAME, "schema \"{name}\" does not exist");
                    self.skip_if(if_exists, missing.suggest(&name.text, definitions.schemas.keys()))?;
                    continue;
                };
                definitions.rights(&self.user).require_owner(&Object::Schema(schema.clone()))?;
                if schema == "public" {
                    bail!(DEPENDENT_OBJECTS_STILL_EXIST, "schema \"public\" cannot be dropped");
                }
                let subject = format!("schema \"{schema}\"");
                self.drop_dependents(definitions, &subject, cascade, |relation| relation.schema == schema)?;
                definitions.schemas.remove(&schema);
            }
            Ok(())
        })?;
        self.instance.forget_dropped().await
    }

    pub(super) async fn create_view(
        &self,
        caller: &Caller,
        name: &QualifiedName,
        or_replace: bool,
        column_names: &[Name],
        query: &Query,
    ) -> Result<()> {
        if query.parameters > 0 {
            bail!(UNDEFINED_PARAMETER, "a view cannot have parameters such as $1");
        }
        // It must mean the same to every connection, so it sees no temporary table and no variable.
        let plan = self.instance.engine.plan(query, &caller.unattached(), &[]).await?;
        let outputs = plan.columns.iter().map(|column| column.name.clone()).collect();
        let (columns, reads) = (name_columns(plan.columns, column_names)?, plan.reads);
        self.instance.edit(|definitions| {
            let has_server =
                |name| definitions.servers.contains_key(name) || self.instance.configured.load().contains_key(name);
            if !reads.servers.iter().all(has_server)
                || !reads.relations.iter().all(|id| definitions.relations.contains_key(id))
            {
                bail!(T_R_SERIALIZATION_FAILURE, "something that view \"{name}\" reads was dropped meanwhile");
            }
            let mut owner = caller.user.clone();
            let (id, (schema, name)) = match occupant(definitions, caller, name)? {
                Some(old) if or_replace => {
                    definitions.rights(&caller.user).require_owner(&Object::Relation(old.id))?;
                    owner.clone_from(&old.owner);
                    check_replacement(definitions, &old, &columns, &reads.relations)?;
                    (old.id, (old.schema.clone(), old.name.clone()))
                }
                Some(old) => bail!(DUPLICATE_TABLE, "relation \"{}\" already exists", old.name),
                None => (definitions.new_id(), definitions.place(name, &caller.search_path)?),
            };
            let search_path = caller.search_path.clone();
            let (query, kind) = (query.text.to_string(), RelationKind::View { outputs, date_order: caller.date_order });
            let view = Relation { id, schema, name, owner, query, search_path, columns, reads, kind };
            definitions.relations.insert(id, Arc::new(view));
            Ok(())
        })
    }

    /// Whether the name is taken, which `IF NOT EXISTS` answers with a notice.
    pub(super) fn skips_existing(&self, caller: &Caller, name: &QualifiedName) -> Result<bool> {
        let old = occupant(&self.instance.engine.catalog.definitions(), caller, name)?;
        Ok(old.inspect(|old| self.notice(format!("relation \"{}\" already exists, skipping", old.name))).is_some())
    }

    /// One that the caller owns.
    pub(super) fn cached_table(&self, caller: &Caller, name: &QualifiedName) -> Result<Arc<Relation>> {
        let definitions = self.instance.engine.catalog.definitions();
        let table = definitions.get(name, &caller.search_path)?.clone();
        definitions.rights(&caller.user).require_owner(&Object::Relation(table.id))?;
        Kind::Cache.check(&table).map(|()| table)
    }

    pub(super) async fn drop_relations(
        &self,
        caller: &Caller,
        kind: Kind,
        names: &[QualifiedName],
        if_exists: bool,
        cascade: bool,
    ) -> Result<()> {
        self.instance.edit(|definitions| {
            let mut named = Vec::new();
            for name in names {
                if if_exists && definitions.find(name, &caller.search_path)?.is_none() {
                    self.notice(format!("{} \"{name}\" does not exist, skipping", kind.noun()));
                    continue;
                }
                let relation = definitions.get(name, &caller.search_path)?;
                definitions.rights(&caller.user).require_owner(&Object::Relation(relation.id))?;
                kind.check(relation)?;
                named.push(relation.clone());
            }
            // Those named together may depend on each other.
            named.iter().for_each(|relation| drop(definitions.relations.remove(&relation.id)));
            named.iter().try_for_each(|dropped| {
                self.drop_dependents(definitions, &dropped.label(), cascade, |other| {
                    other.reads.relations.contains(&dropped.id)
                })
            })
        })?;
        self.instance.forget_dropped().await
    }

    /// Removes the relations that depend on `subject`, directly or not, if `cascade` allows it.
    pub(super) fn drop_dependents(
        &self,
        definitions: &mut Definitions,
        subject: &str,
        cascade: bool,
        depends: impl Fn(&Relation) -> bool,
    ) -> Result<()> {
        let doomed = with_readers(definitions, depends);
        if cascade {
            let rights = definitions.rights(&self.user);
            let owned = doomed.iter().try_for_each(|id| rights.require_owner(&Object::Relation(*id)));
            owned
                .map_err(|refusal| refusal.about(format_args!("cannot drop {subject} with all that depends on it")))?;
        }
        let labels: Vec<String> =
            doomed.iter().filter_map(|id| definitions.relations.remove(id)).map(|r| r.label()).collect();
        if !cascade && !labels.is_empty() {
            return Err(error!(
                DEPENDENT_OBJECTS_STILL_EXIST,
                "cannot drop {subject} because other objects depend on it"
            )
            .detail(format!("It is needed by {}.", labels.join(", ")))
            .hint("Use DROP ... CASCADE to drop the dependent objects too."));
        }
        labels.iter().for_each(|label| self.notice(format!("drop cascades to {label}")));
        Ok(())
    }
}

/// The chosen relations, and all that read them however indirectly.
fn with_readers(definitions: &Definitions, chosen: impl Fn(&Relation) -> bool) -> BTreeSet<RelationId> {
    let mut found = BTreeSet::new();
    loop {
        let before = found.len();
        for relation in definitions.relations.values() {
            if chosen(relation) || !relation.reads.relations.is_disjoint(&found) {
                found.insert(relation.id);
            }
        }
        if found.len() == before {
            return found;
        }
    }
}

/// The relation that has this name in the schema where a new one would go, if the caller may create there.
pub fn occupant(definitions: &Definitions, caller: &Caller, name: &QualifiedName) -> Result<Option<Arc<Relation>>> {
    let (schema, _) = definitions.place(name, &caller.search_path)?;
    definitions.rights(&caller.user).require(Privilege::Create, &Object::Schema(schema.clone()))?;
    let placed = QualifiedName { schema: Some(Name::exact(schema)), name: name.name.clone() };
    Ok(definitions.find(&placed, &[])?.cloned())
}

pub fn name_columns(mut columns: Vec<Column>, names: &[Name]) -> Result<Vec<Column>> {
    if names.len() > columns.len() {
        bail!(SYNTAX_ERROR, "there are more column names than columns");
    }
    columns.iter_mut().zip(names).for_each(|(column, name)| column.name = name.spelling());
    let mut seen = BTreeSet::new();
    if let Some(repeated) = columns.iter().find(|column| !seen.insert(&column.name)) {
        return Err(error!(DUPLICATE_COLUMN, "column \"{}\" specified more than once", repeated.name)
            .hint("Give each column a name of its own."));
    }
    Ok(columns)
}

/// A view that others read may gain columns at its end, and otherwise keeps its shape.
fn check_replacement(
    definitions: &Definitions,
    old: &Relation,
    columns: &[Column],
    reads: &BTreeSet<RelationId>,
) -> Result<()> {
    Kind::View.check(old)?;
    let above = with_readers(definitions, |relation| relation.id == old.id);
    if !above.is_disjoint(reads) {
        bail!(INVALID_OBJECT_DEFINITION, "view \"{}\" would read itself", old.name);
    }
    let kept = |(position, was): &(usize, &Column)| {
        columns.get(*position).is_some_and(|new| new.name == was.name && new.ty.postgres() == was.ty.postgres())
    };
    match old.columns.iter().enumerate().find(|column| !kept(column)) {
        Some((_, lost)) if above.len() > 1 => Err(error!(
            INVALID_TABLE_DEFINITION,
            "cannot drop, move or retype column \"{}\" of view \"{}\", which other objects read", lost.name, old.name
        )
        .hint("Add new columns at the end, or drop the view with CASCADE and create it again.")),
        _ => Ok(()),
    }
}
