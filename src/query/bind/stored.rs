//! The names in the query of a view or cached table.
//!
//! When one is created, the binder records what each table name stood for, the columns that the table had, and which
//! of those the query used. From then on the query sees only that record: the same tables by id, and the same columns
//! under the names that they had.

use std::collections::HashMap;
use std::sync::Arc;

use super::scope::{Field, Label};
use super::{Binder, Rows};
use crate::catalog::RelationKind;
use crate::catalog::{Bindings, BoundColumn, BoundRelation, BoundRemote, Relation, Usage};
use crate::error::Result;
use crate::functions::Typed;
use crate::sql::{Name, QualifiedName, Quoting};
use crate::types::{SqlType, Value};
use crate::{bail, error};

#[derive(Default)]
pub struct Recorder {
    relations: Vec<BoundRelation>,
    remote: Vec<BoundRemote>,
    /// For each column of the plan that is a table's own: the table, and the column's position in it.
    origins: HashMap<String, (Recorded, usize)>,
}

/// A position in one of the recorder's lists.
#[derive(Clone, Copy)]
enum Recorded {
    Relation(usize),
    Remote(usize),
}

impl Recorder {
    pub fn finish(self) -> Bindings {
        Bindings { relations: self.relations, remote: Some(self.remote) }
    }

    fn note_fields(&mut self, table: Recorded, fields: &[Field]) {
        self.origins
            .extend(fields.iter().enumerate().map(|(position, field)| (field.column.clone(), (table, position))));
    }
}

/// A four-part name in the form of [`BoundRemote::written`].
pub fn as_written(parts: &[Name]) -> Vec<String> {
    let written = |part: &Name| if part.quoting == Quoting::Double { format!("\"{part}\"") } else { part.text.clone() };
    parts.iter().map(written).collect()
}

impl Binder<'_> {
    /// The relation that a name means here, and how a stored query knows it.
    pub(super) fn find_relation(&self, name: &QualifiedName) -> Result<Option<(Arc<Relation>, Option<BoundRelation>)>> {
        let path = &self.place.search_path;
        let Some(stored) = &self.place.stored else {
            // Within a function or a table's definition, it is their owner's name.
            let routine = self.place.views.last().or(self.caller.routine.as_ref());
            let database = self.place.views.last().map_or(&self.caller.database, |own| &own.database);
            let found = self.definitions.find(routine.map(|it| &**it), database.as_deref(), name, path)?;
            return Ok(found.map(|relation| (relation.clone(), None)));
        };
        let bound = stored.bindings.find(name, path)?;
        Ok(bound.and_then(|bound| Some((self.definitions.relations.get(&bound.id)?.clone(), Some(bound.clone())))))
    }

    /// The name that a synonym stands for here, and any other name as it is.
    pub(super) fn through_synonym(&mut self, name: Vec<Name>) -> Result<Vec<Name>> {
        let Ok(local) = QualifiedName::from_parts(name.clone()) else { return Ok(name) };
        let Some((relation, _)) = self.find_relation(&local)? else { return Ok(name) };
        let RelationKind::Synonym { target } = &relation.kind else { return Ok(name) };
        self.note_read(&relation);
        Ok(target.clone())
    }

    /// Notes that the statement names a relation which has no columns to record.
    pub(super) fn note_read(&mut self, relation: &Relation) {
        if self.place.views.is_empty() {
            self.reads.relations.insert(relation.id);
        }
        self.record_relation(relation, &[]);
    }

    /// What a stored query knows of a remote table or an `OPENQUERY`.
    pub(super) fn bound_remote(&self, written: &[String]) -> Option<BoundRemote> {
        self.place.stored.as_ref()?.bindings.remote.as_ref()?.iter().find(|bound| bound.written == written).cloned()
    }

    /// A table's rows with the columns that the stored query knows, and the new positions of the `key`'s columns.
    pub(super) fn as_bound(&self, rows: Rows, known: &[BoundColumn], key: &[usize]) -> Result<(Rows, Vec<usize>)> {
        let Rows { mut plan, fields } = rows;
        let mut unknown: Vec<&Field> = fields.iter().collect();
        let mut shown = Vec::new();
        let mut stand_ins = Vec::new();
        for BoundColumn { label, name, usage } in known {
            let exact = unknown.iter().position(|field| field.label.text == *name);
            let found = exact.or_else(|| unknown.iter().position(|field| field.label.text.eq_ignore_ascii_case(name)));
            match (found, usage) {
                (Some(at), _) => shown.push(Field { label: Label::any_case(label), ..unknown.remove(at).clone() }),
                (None, Usage::Named) => {
                    return Err(error!(UNDEFINED_COLUMN, "column \"{name}\" no longer exists at its source")
                        .hint("Restore the column, or create the view or cached table again."));
                }
                (None, Usage::Wildcard) => {}
                // It keeps the others in their places, for a list of column aliases.
                (None, Usage::Unused) => {
                    let field = self.field(Label::any_case(label), SqlType::Text);
                    stand_ins.push(Typed::from(Value::null(SqlType::Text)).expr.alias(&field.column));
                    shown.push(field);
                }
            }
        }
        plan = crate::query::nodes::extend(plan, stand_ins)?;
        unknown.retain(|field| known.iter().all(|column| column.label != field.label.text));
        shown.extend(
            unknown.into_iter().map(|field| Field { label: Label::added_later(&field.label.text), ..field.clone() }),
        );
        let moved = |old: &usize| shown.iter().position(|field| field.column == fields[*old].column);
        let key = key.iter().filter_map(moved).collect();
        Ok((Rows { plan, fields: shown }, key))
    }

    /// Whether `*` in the select that is being bound includes the columns that its tables have gained. Only a cached
    /// table gains columns, and only by its outermost select, where they change nothing else.
    pub(super) fn shows_added_columns(&self) -> bool {
        self.place.stored.as_ref().is_some_and(|stored| stored.cache_options().is_some())
            && self.depth == self.place.depth + 1
    }

    /// The linked server's name as a stored query found it.
    pub(super) fn bound_server(&self, name: &Name) -> Result<Name> {
        let Some(stored) = &self.place.stored else { return Ok(name.clone()) };
        match name.find_local(&stored.reads.servers, |server| server)? {
            Some(server) => Ok(Name::exact(server)),
            None => bail!(UNDEFINED_OBJECT, "linked server \"{name}\" does not exist"),
        }
    }

    /// Runs `record` if the statement is a stored query, and the binder stands in that query's own text.
    fn recording(&self, record: impl FnOnce(&mut Recorder)) {
        if let Some(recorder) = self.recorder.as_ref().filter(|_| self.place.views.is_empty()) {
            record(&mut recorder.borrow_mut());
        }
    }

    pub(super) fn record_relation(&self, relation: &Relation, fields: &[Field]) {
        self.recording(|recorder| {
            let at = recorder.relations.iter().position(|bound| bound.id == relation.id).unwrap_or_else(|| {
                recorder.relations.push(BoundRelation::of(relation, Usage::Unused));
                recorder.relations.len() - 1
            });
            recorder.note_fields(Recorded::Relation(at), fields);
        });
    }

    pub(super) fn record_remote(&self, written: Vec<String>, table: Option<&String>, fields: &[Field]) {
        self.recording(|recorder| {
            let at = recorder.remote.iter().position(|bound| bound.written == written).unwrap_or_else(|| {
                let columns = fields.iter().map(|field| BoundColumn::new(&field.label.text, Usage::Unused)).collect();
                recorder.remote.push(BoundRemote { written, table: table.cloned(), columns });
                recorder.remote.len() - 1
            });
            recorder.note_fields(Recorded::Remote(at), fields);
        });
    }

    /// Notes that a new column of the plan is a copy of another.
    pub(super) fn record_copy(&self, value: &Typed, copy: &Field) {
        self.recording(|recorder| {
            if let Some(origin) = value.expr.try_as_col().and_then(|column| recorder.origins.get(column.name())) {
                recorder.origins.insert(copy.column.clone(), *origin);
            }
        });
    }

    pub(super) fn record_use(&self, field: &Field, usage: Usage) {
        self.recording(|recorder| {
            let Some((table, position)) = recorder.origins.get(&field.column).copied() else { return };
            let columns = match table {
                Recorded::Relation(at) => &mut recorder.relations[at].columns,
                Recorded::Remote(at) => &mut recorder.remote[at].columns,
            };
            if let Some(column) = columns.get_mut(position) {
                column.usage = column.usage.max(usage);
            }
        });
    }
}
