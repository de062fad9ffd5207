//! A table by name: on a linked server, a `WITH` query, a system view, a view or a cached table.

use std::sync::Arc;

use datafusion::common::TableReference;
use datafusion::datasource::provider_as_source;
use datafusion::logical_expr::{LogicalPlanBuilder, TableSource};
use datafusion::sql::sqlparser::ast::{self, ObjectName, TableAlias};

use super::carried::Base;
use super::from::Joined;
use super::locking::cannot_lock;
use super::scope::Field;
use super::scope::{Label, Table};
use super::stored::as_written;
use super::{Binder, Place, Rows};
use crate::catalog::{Relation, RelationKind};
use crate::error::Result;
use crate::functions::Typed;
use crate::query::barrier::Barrier;
use crate::query::moment::OfRun;
use crate::query::nodes;
use crate::query::pg_catalog::{SystemTable, relation_oid};
use crate::query::pushdown::{RemoteRelation, RemoteRows};
use crate::query::system_view::Seen;
use crate::source::TablePath;
pub use crate::sql::name_parts;
use crate::sql::{self, Hints, IndexRole, Name, QualifiedName};
use crate::storage::{self, Version};
use crate::txn::{OnStale, Reading};
use crate::types::{Column, Zone};
use crate::types::{Declared, Facets};
use crate::{bail, error};

/// The hints in T-SQL's older form, `orders (NOLOCK)`, if that is what a function's arguments are.
pub fn bare_hints(arguments: &[&ast::Expr]) -> Option<Hints> {
    Hints::of(arguments.iter().copied()).ok().filter(|_| !arguments.is_empty())
}

pub fn labelled(columns: &[Column]) -> impl Iterator<Item = (Label, Declared)> {
    columns.iter().map(|column| (Label::any_case(&column.name), column.declaration()))
}

pub fn four_parts(parts: &[Name]) -> Option<(&Name, TablePath)> {
    let [server, database, schema, table] = parts else { return None };
    let given = |part: &Name| (!part.text.is_empty()).then(|| part.clone());
    Some((server, TablePath { database: given(database), schema: given(schema), table: table.clone() }))
}

/// All the columns of a source's table, of which the first `visible` are in `*`.
pub(super) struct SourceRows {
    pub rows: Rows,
    pub name: String,
    pub visible: usize,
    pub key: Vec<usize>,
}

fn own_names(relation: &Relation) -> Vec<String> {
    relation.columns.iter().map(|column| column.name.clone()).collect()
}

/// A table known as `path`, with the columns at `key` as its primary key.
pub(super) fn named(rows: Rows, mut path: Vec<String>, key: &[usize], alias: Option<&TableAlias>) -> Result<Joined> {
    let key = key.iter().map(|position| rows.fields[*position].column.clone()).collect();
    let label = Label::any_case(path.pop().unwrap_or_default());
    let own_names = rows.fields.iter().map(|field| field.label.text.clone()).collect();
    Joined::of(
        rows.plan,
        Table { label, path, fields: rows.fields, own_names, hidden: Vec::new(), key, is_scalar: false },
        alias,
    )
}

impl Binder<'_> {
    pub(super) fn table(&mut self, name: &ObjectName, hints: Hints, alias: Option<&TableAlias>) -> Result<Joined> {
        let parts = name_parts(name);
        let label = alias.map(|alias| Name::from(&alias.name)).or_else(|| parts.last().cloned());
        let (hints, alias) = match alias.filter(|alias| !alias.columns.is_empty()) {
            Some(alias) if let Some(more) = self.hints_after(alias)? => {
                (hints.and(more), Some(&TableAlias { columns: Vec::new(), ..alias.clone() }))
            }
            _ => (hints, alias),
        };
        let first = self.carried.bases.len();
        let joined = self.locking_item(label.as_ref(), hints, |binder| binder.named_table(parts, hints, alias))?;
        self.carried.bases[first..]
            .iter_mut()
            .for_each(|base| base.item.clone_from(&joined.scope.tables[0].label.text));
        Ok(joined)
    }

    /// The hints in `orders o (NOLOCK)`, which looks like a list of column names. T-SQL has no such list for a table, and
    /// PostgreSQL's dialect takes for hints only words that no column is likely to be called.
    fn hints_after(&self, alias: &TableAlias) -> Result<Option<Hints>> {
        let words: Vec<_> = alias.columns.iter().map(|column| ast::Expr::Identifier(column.name.clone())).collect();
        let is_ordinary = |column: &ast::TableAliasColumnDef| {
            ["snapshot", "serializable", "nowait"].iter().any(|word| column.name.value.eq_ignore_ascii_case(word))
        };
        match Hints::of(&words) {
            hints if self.is_tsql() => hints.map(Some),
            hints => Ok(hints.ok().filter(|_| !alias.columns.iter().all(is_ordinary))),
        }
    }

    /// `hints` are the table's own, without what a locking clause asks for.
    fn named_table(&mut self, parts: Vec<Name>, hints: Hints, alias: Option<&TableAlias>) -> Result<Joined> {
        if let Some((server, path)) = four_parts(&parts) {
            return self.remote_table(as_written(&parts), server, path, alias);
        }
        if let [only] = &parts[..]
            && let Some((label, rows)) = self.cte(only)?
        {
            if !hints.are_plain() {
                return Err(cannot_lock("a WITH query"));
            }
            return Joined::of_rows(rows, label, alias);
        }
        let target = self.through_synonym(parts.clone())?;
        if target != parts {
            let mut joined = match four_parts(&target) {
                Some((server, path)) => self.remote_table(as_written(&target), server, path, alias)?,
                None => self.relation(&QualifiedName::from_parts(target)?, None, alias)?,
            };
            if let (None, Some((name, path))) = (alias, parts.split_last()) {
                let table = &mut joined.scope.tables[0];
                (table.label, table.path) =
                    (Label::any_case(&name.text), path.iter().map(|part| part.text.clone()).collect());
            }
            return Ok(joined);
        }
        let name = QualifiedName::from_parts(parts)?;
        if let Some(table) = SystemTable::find(name.schema.as_ref(), &name.name, &self.place.search_path)?
            && table.arguments.is_none()
        {
            return self.catalog_table(table, Vec::new(), alias);
        }
        if let Some(joined) = self.system_view(&name, alias)? {
            return Ok(joined);
        }
        if let Some(joined) = self.sequence_state(&name, alias)? {
            return Ok(joined);
        }
        self.relation(&name, None, alias)
    }

    /// Reads every column of a source, each under a new name.
    pub(super) fn scan(
        &self,
        name: &str,
        source: Arc<dyn TableSource>,
        columns: impl Iterator<Item = (Label, Declared)>,
    ) -> Result<Rows> {
        let scan = LogicalPlanBuilder::scan(TableReference::bare(self.names.fresh(name)), source, None)?.build()?;
        let values = columns
            .zip(nodes::columns(&scan))
            .map(|((label, ty), column)| (label, Typed::declared(column, ty)))
            .collect();
        self.project(scan, values)
    }

    pub(super) fn remote_scan(&mut self, name: &str, relation: RemoteRelation) -> Result<Rows> {
        self.carry(None);
        if !self.hints().are_plain() {
            return Err(cannot_lock(format_args!("linked server \"{}\"", relation.server.name())));
        }
        let columns: Vec<_> = relation
            .columns()
            .iter()
            .map(|column| {
                (
                    Label::any_case(&column.name),
                    Declared { ty: column.ty.clone(), facets: relation.server.dialect().facets(column) },
                )
            })
            .collect();
        self.scan(name, relation.into_source(), columns.into_iter())
    }

    fn remote_table(
        &mut self,
        written: Vec<String>,
        server: &Name,
        mut path: TablePath,
        alias: Option<&TableAlias>,
    ) -> Result<Joined> {
        let server = self.server(server)?;
        let part = |name: &Option<Name>| name.as_ref().map(|name| name.text.clone()).unwrap_or_default();
        let mut known_as = vec![server.name().to_owned(), part(&path.database), part(&path.schema)];
        let bound = self.bound_remote(&written);
        if let Some(spelling) = bound.as_ref().and_then(|bound| bound.table.as_ref()) {
            path.table = Name::exact(spelling);
        }
        let SourceRows { mut rows, name, visible, mut key } = match self.stand_in(&server, &path)? {
            Some(cached) => cached,
            None => self.source_rows(server, path)?,
        };
        known_as.push(name.clone());
        let hidden: Vec<String> = rows.fields[visible..].iter().map(|field| field.column.clone()).collect();
        if let Some(bound) = bound {
            (rows, key) = self.as_bound(rows, &bound.columns, &key)?;
        }
        self.record_remote(written, Some(&name), &rows.fields);
        let key = key.iter().map(|position| rows.fields[*position].column.clone()).collect();
        let hidden = rows.fields.extract_if(.., |field| hidden.contains(&field.column)).collect();
        let mut joined = named(rows, known_as, &[], alias)?;
        (joined.scope.tables[0].key, joined.scope.tables[0].hidden) = (key, hidden);
        Ok(joined)
    }

    fn source_rows(&mut self, server: Arc<crate::source::Server>, path: TablePath) -> Result<SourceRows> {
        let table = self.metadata.table(&server, path)?;
        if table.has_children && self.place.hints.has_only {
            return Err(super::unsupported(format_args!(
                "ONLY in a statement on \"{}\", which has child tables at its source,",
                table.path.join(".")
            )));
        }
        let (name, visible, key) =
            (table.path.last().cloned().unwrap_or_default(), table.visible().len(), table.primary_key.clone());
        let rows = self.remote_scan(&name, RemoteRelation { server, rows: RemoteRows::Table(table) })?;
        Ok(SourceRows { rows, name, visible, key })
    }

    fn system_view(&self, name: &QualifiedName, alias: Option<&TableAlias>) -> Result<Option<Joined>> {
        let views = self.engine.system_views.read();
        let found = name.name.find(views.values(), |view| view.name)?;
        let view = match (&name.schema, found) {
            (Some(schema), Some(view)) if schema.matches("linkwire") => view,
            (Some(schema), None) if schema.matches("linkwire") => {
                return Err(error!(UNDEFINED_TABLE, "relation \"{name}\" does not exist")
                    .suggest(&name.name.text, views.keys()));
            }
            (None, Some(view))
                if self.place.search_path.iter().any(|schema| schema == "linkwire")
                    && self.find_relation(name)?.is_none() =>
            {
                view
            }
            _ => return Ok(None),
        };
        let seen = Seen { view: view.clone(), state: OfRun::new(&self.caller.state), user: self.acting_user().into() };
        let rows = self.scan(view.name, provider_as_source(Arc::new(seen)), labelled(&view.columns))?;
        named(rows, ["linkwire", "linkwire", view.name].map(String::from).into(), &[], alias).map(Some)
    }

    /// A view, or a cached table as of its last load or of `batch`.
    pub(super) fn relation(
        &mut self,
        name: &QualifiedName,
        batch: Option<i64>,
        alias: Option<&TableAlias>,
    ) -> Result<Joined> {
        let missing = || self.definitions.missing_relation(name, &self.place.search_path);
        let (relation, bound) = self.find_relation(name)?.ok_or_else(missing)?;
        if !relation.has_rows() {
            bail!(WRONG_OBJECT_TYPE, "{} has no rows", relation.label());
        }
        self.check_select(&relation)?;
        if self.place.views.is_empty() {
            self.reads.relations.insert(relation.id);
        }
        if self.written_import == Some(relation.id) && self.place.views.is_empty() {
            return self.imported_table(&relation, alias);
        }
        let (mut rows, mut key) = match &relation.kind {
            RelationKind::View { .. } | RelationKind::Foreign { .. } | RelationKind::Table(_) if batch.is_some() => {
                bail!(WRONG_OBJECT_TYPE, "\"{name}\" is not a cached table")
            }
            RelationKind::Table(_) => self.memory_table(&relation)?,
            RelationKind::View { outputs, .. } => (self.expand(&relation, outputs)?, Vec::new()),
            RelationKind::Foreign { primary_key, .. } => {
                (self.expand(&relation, &own_names(&relation))?, primary_key.clone())
            }
            RelationKind::Cache { zone, .. } => self.cached(&relation, batch, Zone::parse(zone)?)?,
            _ => bail!(INTERNAL_ERROR, "{} has rows of no known kind", relation.label()),
        };
        let row_id = relation.shape().and_then(|_| rows.fields.pop());
        for (field, number) in rows.fields.iter().zip(1..) {
            self.note_origin(field, (relation_oid(relation.id) as u32, number));
        }
        let mut path = vec!["linkwire".into(), relation.schema.clone(), relation.name.clone()];
        if let Some(bound) = bound {
            (rows, key) = self.as_bound(rows, &bound.columns, &key)?;
            path.splice(1.., [bound.schema, bound.name]);
        }
        self.record_relation(&relation, &rows.fields);
        let mut joined = named(rows, path, &key, alias)?;
        joined.scope.tables[0].hidden.extend(row_id);
        Ok(joined)
    }

    /// Binds something that an imported table does on its owner's behalf.
    pub(super) fn in_import<T>(
        &mut self,
        table: &Arc<Relation>,
        bind: impl FnOnce(&mut Self) -> Result<T>,
    ) -> Result<T> {
        table.check_reviewed()?;
        self.in_place(
            Place { views: vec![table.clone()], hints: self.place.hints, ..Place::new(Vec::new(), self.cx.dialect) },
            bind,
        )
    }

    /// An imported table with all of its source's columns in their places. No name finds those that were not imported.
    fn imported_table(&mut self, table: &Arc<Relation>, alias: Option<&TableAlias>) -> Result<Joined> {
        let name = table.imported_name()?;
        let mut joined = self.in_import(table, |binder| binder.named_table(name, Hints::default(), None))?;
        let mut own = joined.scope.tables.remove(0);
        for field in own.fields.iter_mut().chain(&mut own.hidden) {
            field.label.is_added_later = table.columns.iter().all(|column| column.name != field.label.text);
        }
        let path = vec!["linkwire".into(), table.schema.clone()];
        Joined::of(joined.plan, Table { label: Label::any_case(&table.name), path, ..own }, alias)
    }

    /// Its last field is the rows' id.
    fn memory_table(&mut self, table: &Arc<Relation>) -> Result<(Rows, Vec<usize>)> {
        let rows = self.caller.state.memory_table(table)?.rows.clone();
        let stored = storage::Rows { current_of: Some(table.id), ..storage::Rows::new(rows.clone()) };
        let primary =
            table.indexes().iter().filter(|index| index.role == IndexRole::PrimaryKey).flat_map(|index| &index.keys);
        let key = primary
            .map(|key| storage::find_column("the primary key", &key.column, &table.columns))
            .collect::<Result<_>>()?;
        let Rows { plan, fields } = self.scan(
            &table.name,
            provider_as_source(Arc::new(stored)),
            labelled(&table.columns).chain(labelled(&rows.layout.columns[table.columns.len()..])),
        )?;
        let plan = self.lock_scan(table, plan, fields[table.columns.len()].typed().expr)?;
        self.carry(Some((table.clone(), fields.clone())));
        Ok((Rows { plan, fields }, key))
    }

    /// Notes a table that a write through a view may be meant for, or with `None`, one that cannot be written.
    pub(super) fn carry(&mut self, table: Option<(Arc<Relation>, Vec<Field>)>) {
        if self.carried.is_on {
            self.carried.columns.extend(table.iter().flat_map(|(_, fields)| fields).map(|field| field.column.clone()));
            self.carried.bases.push(Base { item: String::new(), table });
        }
    }

    /// Whether a cached table cannot be as fresh as the statement asks. If it can catch up, that is asked for.
    pub(super) fn is_too_old(&mut self, id: crate::catalog::RelationId) -> bool {
        let (state, is_run) = (&self.caller.state, matches!(self.parameters, super::Parameters::Values(_)));
        let Some(wanted) = self.caller.freshness.filter(|_| is_run && self.recorder.is_none()) else { return false };
        if wanted.is_exact && state.rests_on_deltas(id) {
            return true;
        }
        let is_behind = state.cache(id).is_some_and(|cache| cache.is_older_than(wanted.since));
        if is_behind && wanted.may_wait {
            self.metadata.behind.insert(id);
        }
        is_behind && !wanted.may_wait
    }

    pub(super) fn cached(
        &mut self,
        table: &Arc<Relation>,
        batch: Option<i64>,
        zone: Zone,
    ) -> Result<(Rows, Vec<usize>)> {
        if !self.hints().are_plain() {
            return Err(cannot_lock(table.label()));
        }
        self.carry(None);
        if (!self.caller.use_cache || self.place.hints.bypasses_caches) && batch.is_none() {
            self.check_source_of(table)?;
        } else if batch.is_some() || !self.is_too_old(table.id) {
            let Reading { version, stale } = self.caller.state.read_cache(table, batch)?;
            if let Some((age, action @ (OnStale::Warn | OnStale::Error))) = stale {
                let age = humantime::format_duration(std::time::Duration::from_secs(age.as_secs()));
                let problem = error!(OBJECT_NOT_IN_PREREQUISITE_STATE, "cached table \"{}\" is stale", table.name)
                    .detail(format!(
                        "Its last load is {age} old, which is past its max_staleness or three of its refreshes."
                    ))
                    .hint("See last_error in linkwire.caches, or SET linkwire.use_cache = off to read the source.");
                if action == OnStale::Error {
                    return Err(problem);
                }
                self.warnings.push(problem);
            }
            if !matches!(stale, Some((_, OnStale::Source))) {
                let Version { metadata, snapshot, .. } = version.clone();
                let current_of = batch.is_none().then_some(table.id);
                let stored =
                    storage::Rows { current_of, metadata: Some(metadata.clone()), ..storage::Rows::new(snapshot) };
                let rows = self.scan(&table.name, provider_as_source(Arc::new(stored)), labelled(&metadata.columns))?;
                return Ok((rows, metadata.primary_key.clone()));
            }
        }
        let own_zone = std::mem::replace(&mut self.cx.zone, zone);
        let rows = self.expand(table, &own_names(table))?;
        self.cx.zone = own_zone;
        // A query that groups by the key must be valid with and without the cache.
        let last_load = self.caller.state.read_cache(table, None).ok();
        let alike =
            last_load.map(|reading| &reading.version.metadata).filter(|metadata| metadata.columns == table.columns);
        Ok((rows, alike.map(|metadata| metadata.primary_key.clone()).unwrap_or_default()))
    }

    /// Binds a relation's query in its place. Its columns are picked by the names in `outputs`, so
    /// that one added or moved at the source shifts nothing.
    fn expand(&mut self, relation: &Arc<Relation>, outputs: &[String]) -> Result<Rows> {
        let name = &relation.name;
        if self.place.views.iter().any(|view| view.id == relation.id) {
            bail!(INVALID_OBJECT_DEFINITION, "infinite recursion detected in the definition of \"{name}\"");
        }
        relation.check_reviewed()?;
        let query = sql::parse_query(&relation.query, relation.dialect)?;
        let views = [&self.place.views[..], std::slice::from_ref(relation)].concat();
        let inside = Place {
            views,
            depth: self.depth,
            loader: self.loader_of(relation),
            hints: self.place.hints.and(query.hints),
            ..Place::of_stored(relation)
        };
        let bind = |binder: &mut Self| binder.in_place(inside, |binder| binder.query(&query.tree));
        let Rows { plan, mut fields } = self.as_typed(relation, bind)?;
        let mut values = Vec::new();
        for (output, column) in outputs.iter().zip(&relation.columns) {
            let Some(at) = fields.iter().position(|field| field.label.text == *output) else {
                return Err(error!(
                    UNDEFINED_COLUMN,
                    "column \"{output}\" of \"{name}\" no longer exists at its source"
                )
                .hint(format!("Create or import \"{name}\" again.")));
            };
            let value = fields.remove(at).typed();
            let facets = Facets { is_explicit: false, ..value.facets };
            values.push((Label::any_case(&column.name), value.with(facets)));
        }
        let rows = self.project(plan, values)?;
        if self.definitions.rights(self.acting_user()).acts_as(&relation.owner) {
            return Ok(rows);
        }
        Ok(Rows { plan: Barrier::over_view(rows.plan)?, ..rows })
    }
}
