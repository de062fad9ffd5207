//! Memory tables: rows that SQL writes, on the same store as cached tables.
//!
//! A transaction reads all tables as of one moment, and each statement that writes makes it a private
//! next snapshot ([`edit`]). At commit that snapshot becomes the table's. If others have committed
//! meanwhile, the changes are carried over to theirs ([`pending`]), which fails if both changed one row.

mod edit;
mod pending;
mod rules;

use std::collections::HashMap;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicI64, Ordering};
use std::time::Duration;

use datafusion::arrow::array::{AsArray, RecordBatch};
use datafusion::arrow::compute::max;
use datafusion::arrow::datatypes::Int64Type;
pub use edit::Edit;
use parking_lot::Mutex;
pub use pending::WriteSet;
use tokio::sync::OwnedMutexGuard;

use crate::catalog::{Definitions, Relation, RelationId, VersionMetadata};
use crate::error::Result;
use crate::query::Engine;
use crate::storage::{
    Budget, Change, Disk, IndexedSnapshot, Layout, MemoryTable, MemoryTables, PhysicalLayout, ROW_ID, Snapshot,
    Version, compact,
};
use crate::types::{Column, SqlType, Zone};
use crate::{bail, error};

/// How long a statement waits for its turn before it takes its chances.
const PATIENCE: Duration = Duration::from_secs(5);

/// How a table's rows get other columns.
pub struct Rewrite<'a> {
    /// The positions of the columns that stay, which come first afterwards.
    pub kept: &'a [usize],
    /// From those to what [`Edit::absorb`] takes.
    pub padded: &'a dyn Fn(&RecordBatch) -> Result<RecordBatch>,
}

pub struct Tables {
    engine: Arc<Engine>,
    budget: Arc<Budget>,
    disk: Disk,
    /// Held while the committed tables are changed.
    changing: Mutex<()>,
    turns: Mutex<HashMap<RelationId, Arc<tokio::sync::Mutex<()>>>>,
    next_row: Arc<AtomicI64>,
}

impl Tables {
    /// Reads the tables from their files. One that cannot be read is reported to whoever uses it.
    pub fn open(engine: Arc<Engine>, budget: Arc<Budget>, data_folder: &Path) -> Result<Self> {
        let disk = Disk::open(engine.catalog.clone(), data_folder, crate::storage::TABLES)?;
        let tables = Self {
            engine,
            budget,
            disk,
            changing: Mutex::default(),
            turns: Mutex::default(),
            next_row: Arc::default(),
        };
        let definitions = tables.engine.catalog.definitions();
        let restore = |table: &Arc<Relation>| {
            let restored = tables.restore(table).map_err(|error| error.about(table.label()));
            (table.id, restored.inspect_err(|error| tracing::error!("{}", error.one_line())))
        };
        tables
            .engine
            .store
            .memory
            .store(Arc::new(definitions.relations.values().filter(|it| it.shape().is_some()).map(restore).collect()));
        Ok(tables)
    }

    fn restore(&self, table: &Relation) -> Result<MemoryTable> {
        let Some(Version { snapshot, metadata, .. }) = self.disk.restore(table.id, &self.budget)?.pop() else {
            return self.empty(table);
        };
        for part in &snapshot.parts {
            let ids = part.keys_gone(None, &snapshot.layout.key)?;
            let greatest = ids.iter().filter_map(|ids| max(ids.column(0).as_primitive::<Int64Type>())).max();
            self.next_row.fetch_max(greatest.unwrap_or(0) + 1, Ordering::Relaxed);
        }
        let rows = IndexedSnapshot::new(Snapshot::clone(&snapshot), &physical_layout_of(table)?, &[], &self.budget)?;
        Ok(MemoryTable { rows: Arc::new(rows), identities: Arc::new(metadata.identities.into()) })
    }

    pub fn empty(&self, table: &Relation) -> Result<MemoryTable> {
        let columns = table.columns.iter().cloned().chain([Column::new(ROW_ID, SqlType::Int8)]).collect();
        let snapshot = Snapshot::empty(Layout::new(columns, vec![table.columns.len()]));
        Ok(MemoryTable {
            rows: Arc::new(IndexedSnapshot::new(snapshot, &physical_layout_of(table)?, &[], &self.budget)?),
            identities: Arc::default(),
        })
    }

    /// Adds a table to the definitions, unless `check` finds something against it.
    pub fn create(
        &self,
        table: Arc<Relation>,
        rows: MemoryTable,
        check: impl FnOnce(&Definitions) -> Result<()>,
    ) -> Result<()> {
        let _alone = self.changing.lock();
        self.publish([(table.id, rows)]);
        self.engine
            .catalog
            .change(|definitions| check(definitions).map(|()| drop(definitions.relations.insert(table.id, table))))
    }

    /// Gives a table another definition, unless its present one is no longer `old`.
    pub fn redefine(&self, old: &Relation, table: &Arc<Relation>, rewrite: Option<Rewrite>) -> Result<()> {
        let _alone = self.changing.lock();
        let (present, current) = self.current(old.id)?;
        if present.shape() != old.shape() || present.columns != old.columns {
            bail!(T_R_SERIALIZATION_FAILURE, "{} was altered meanwhile", old.label());
        }
        let next = self.rearranged(old, table, &current, rewrite)?;
        self.save(&[(present, current, next)], |definitions| {
            let mut changed = definitions.clone();
            let kept = Arc::make_mut(changed.relations.get_mut(&old.id).ok_or_else(dropped)?);
            (kept.kind, kept.columns) = (table.kind.clone(), table.columns.clone());
            Ok(Some(changed))
        })
    }

    /// The rows of `old` under the definition of `table`.
    pub fn rearranged(
        &self,
        old: &Relation,
        table: &Arc<Relation>,
        rows: &MemoryTable,
        rewrite: Option<Rewrite>,
    ) -> Result<MemoryTable> {
        if let Some(Rewrite { kept, padded }) = rewrite {
            let mut empty = self.empty(table)?;
            if kept.iter().any(|position| rules::of(old)[*position].identity.is_some()) {
                empty.identities = rows.identities.clone();
            }
            let mut edit = self.edit(WriteSet::new(table.clone(), empty));
            for part in &rows.rows.parts {
                part.keys_gone(None, kept)?.iter().try_for_each(|batch| edit.absorb(&padded(batch)?).map(drop))?;
            }
            return Ok(edit.finish()?.rows);
        }
        rules::check_parts(table, old, &rows.rows.parts)?;
        let arranged = IndexedSnapshot::new(
            Snapshot::clone(&rows.rows),
            &physical_layout_of(table)?,
            &[&rows.rows],
            &self.budget,
        )?;
        Ok(MemoryTable { rows: Arc::new(arranged), ..rows.clone() })
    }

    /// Makes a transaction's changes last and then visible, all or none.
    pub fn commit<'a>(&self, changes: impl IntoIterator<Item = &'a WriteSet>) -> Result<()> {
        let _alone = self.changing.lock();
        let (mut states, definitions) = (Vec::new(), self.engine.catalog.definitions());
        // What was written to a table that is gone has gone with it.
        for pending in changes.into_iter().filter(|pending| definitions.relations.contains_key(&pending.table.id)) {
            let (table, current) = self.current(pending.table.id)?;
            let mut next = pending.on_top_of(&table, &current, &self.budget)?;
            while let Some(compacted) = compact(&next.rows, &self.budget)? {
                next.rows = Arc::new(compacted);
            }
            states.push((table, current, next));
        }
        self.save(&states, |_| Ok(None))
    }

    /// Fails now if the commit would, as things stand.
    pub fn check(&self, pending: &WriteSet) -> Result<()> {
        self.current(pending.table.id).and_then(|(_, current)| pending.check_against(&current))
    }

    /// Statements outside a transaction block change a table's rows in turn, so that none has to be repeated.
    pub async fn turn(&self, table: RelationId) -> Option<OwnedMutexGuard<()>> {
        let turn = self.turns.lock().entry(table).or_default().clone();
        tokio::time::timeout(PATIENCE, turn.lock_owned()).await.ok()
    }

    /// Frees the rows and files of each table that the catalog no longer has.
    pub fn forget_dropped(&self) -> Result<()> {
        let _alone = self.changing.lock();
        let (definitions, mut kept) =
            (self.engine.catalog.definitions(), MemoryTables::clone(&self.engine.store.memory.load()));
        let gone: Vec<RelationId> =
            kept.extract_if(|id, _| !definitions.relations.contains_key(id)).map(|(id, _)| id).collect();
        self.engine.store.memory.store(Arc::new(kept));
        self.turns.lock().retain(|id, _| definitions.relations.contains_key(id));
        gone.into_iter().try_for_each(|id| self.engine.catalog.forget_table(id).and_then(|()| self.disk.remove(id)))
    }

    fn current(&self, id: RelationId) -> Result<(Arc<Relation>, MemoryTable)> {
        let table = self.engine.catalog.definitions().relations.get(&id).cloned().ok_or_else(dropped)?;
        Ok((table, self.engine.store.memory.load().get(&id).cloned().ok_or_else(dropped)??))
    }

    /// Takes each table with its rows before and after.
    fn save(
        &self,
        states: &[(Arc<Relation>, MemoryTable, MemoryTable)],
        edit: impl FnOnce(&Definitions) -> Result<Option<Definitions>>,
    ) -> Result<()> {
        let versions: Vec<_> = states.iter().map(|(table, old, new)| (table, [version(old)], [version(new)])).collect();
        let changes = versions.iter().map(|(table, old, new)| {
            let durable = table.shape().is_some_and(|shape| !shape.schema_only);
            Change { table: table.id, old, new, durable, load_outcome: None }
        });
        self.disk.commit(&changes.collect::<Vec<_>>(), edit)?;
        self.publish(states.iter().map(|(table, _, new)| (table.id, new.clone())));
        Ok(())
    }

    fn publish(&self, changed: impl IntoIterator<Item = (RelationId, MemoryTable)>) {
        let mut all = MemoryTables::clone(&self.engine.store.memory.load());
        all.extend(changed.into_iter().map(|(id, rows)| (id, Ok(rows))));
        self.engine.store.memory.store(Arc::new(all));
    }
}

/// A memory table has only ever one version on disk.
fn version(table: &MemoryTable) -> Version {
    let Layout { columns, key, .. } = &*table.rows.layout;
    let metadata = VersionMetadata {
        columns: columns.clone(),
        primary_key: key.clone(),
        origins: vec![None; columns.len()],
        fingerprint: 0,
        read_at: 0,
        verified_at: 0,
        checkpoint: None,
        identities: table.identities.load(Ordering::Relaxed),
    };
    Version { batch: 0, metadata: Arc::new(metadata), snapshot: table.rows.clone() }
}

fn physical_layout_of(table: &Relation) -> Result<Arc<PhysicalLayout>> {
    let Some(shape) = table.shape() else { bail!(WRONG_OBJECT_TYPE, "{} is not a table", table.label()) };
    PhysicalLayout::new(
        &table.columns,
        &shape.indexes,
        shape.partitioning.as_ref(),
        &shape.distribution,
        Zone::parse(&shape.zone)?,
    )
    .map(Arc::new)
}

fn dropped() -> crate::error::Error {
    error!(T_R_SERIALIZATION_FAILURE, "the table was dropped meanwhile")
}
