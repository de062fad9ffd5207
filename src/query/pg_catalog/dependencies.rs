//! `pg_depend` and `pg_rewrite`, from which dbt and pg_dump learn what must come before what.
//!
//! What only linkwire has belongs to an extension of that name, so that pg_dump leaves it out.

use super::objects::{Class, Objects, Owner, named_oid, relation_oid};
use super::rows::{default_oid, rows};
use super::scan::Cell;
use super::scan::Fill;
use super::sequences;
use crate::catalog::RelationKind;
use crate::error::Result;

/// The OIDs of catalogs.
pub const PG_CLASS: i64 = 1259;
pub const PG_CONSTRAINT: i64 = 2606;
pub const PG_NAMESPACE: i64 = 2615;
pub const PG_PROC: i64 = 1255;
const PG_ATTRDEF: i64 = 2604;
const PG_EXTENSION: i64 = 3079;
const PG_FOREIGN_DATA_WRAPPER: i64 = 2328;
const PG_FOREIGN_SERVER: i64 = 1417;
const PG_REWRITE: i64 = 2618;

/// Among the OIDs of PostgreSQL's own objects.
pub const EXTENSION: i64 = 13_000;

/// An object and the one that it depends on, each by its catalog and its OID, the number of that one's column, and
/// PostgreSQL's letter for the kind of dependency.
type Dependency = ([i64; 2], [i64; 2], usize, &'static str);

/// A view's rule has the view's own OID.
fn views(objects: &Objects) -> impl Iterator<Item = &Class> {
    objects.classes.iter().filter(|class| matches!(class.kind, "v" | "m") && class.relation().is_some())
}

fn all(objects: &Objects) -> Vec<Dependency> {
    let mut all = Vec::new();
    for view in views(objects) {
        let reads = view.relation().into_iter().flat_map(|view| &view.reads.relations).map(|id| relation_oid(*id));
        all.push(([PG_REWRITE, view.oid], [PG_CLASS, view.oid], 0, "i"));
        let listed = reads.filter(|oid| objects.class(*oid).is_some());
        all.extend(listed.map(|oid| ([PG_REWRITE, view.oid], [PG_CLASS, oid], 0, "n")));
    }
    for counter in sequences::counters(objects) {
        let table = [PG_CLASS, relation_oid(counter.relation.id)];
        all.extend(
            counter
                .column
                .map(|(at, it)| ([PG_CLASS, counter.oid], table, at + 1, if it.is_serial { "a" } else { "i" })),
        );
    }
    for (class, table) in objects.classes.iter().filter_map(|class| Some((class, class.table()?))) {
        for (number, rule) in (1..).zip(class.rules()) {
            let default = |sequence| ([PG_ATTRDEF, default_oid(class, number)], [PG_CLASS, sequence], 0, "n");
            all.extend(sequences::behind_default(objects, table, rule).map(default));
        }
    }
    all.extend(own_objects(objects).map(|member| (member, [PG_EXTENSION, EXTENSION], 0, "e")));
    all
}

fn own_objects(objects: &Objects) -> impl Iterator<Item = [i64; 2]> {
    let views = objects.classes.iter().filter(|class| matches!(class.owner, Owner::System(_)));
    let procedures = objects.definitions.relations.values().filter(|it| it.kind == RelationKind::Procedure);
    let wrappers = crate::source::wrapper_names().map(|name| [PG_FOREIGN_DATA_WRAPPER, named_oid("wrapper", name)]);
    [[PG_NAMESPACE, named_oid("schema", "linkwire")]]
        .into_iter()
        .chain(views.map(|view| [PG_CLASS, view.oid]))
        .chain(procedures.map(|procedure| [PG_PROC, relation_oid(procedure.id)]))
        .chain(objects.servers.iter().map(|(name, _)| [PG_FOREIGN_SERVER, named_oid("server", name)]))
        .chain(wrappers)
}

pub fn fill(table: &str, objects: &Objects, fill: &mut Fill) -> Result<()> {
    if table == "pg_rewrite" {
        rows!(fill, views(objects), |view| {
            oid: view.oid,
            rulename: "_RETURN",
            ev_class: view.oid,
            ev_type: "1",
            ev_enabled: "O",
            is_instead: true,
        });
    } else {
        rows!(fill, all(objects), |(object, referred, column, kind)| {
            classid: object[0],
            objid: object[1],
            refclassid: referred[0],
            refobjid: referred[1],
            refobjsubid: *column,
            deptype: *kind,
        });
    }
    Ok(())
}

/// `pg_describe_object`, given the OIDs of a catalog and of an object in it.
pub fn describe(objects: &Objects, args: &super::lookup::Args) -> Result<Cell<'static>> {
    let oid = args.oid(1);
    let servers = objects.servers.iter().map(|(name, _)| ("server", "server", name.as_str()));
    let mut others =
        servers.chain(crate::source::wrapper_names().map(|name| ("wrapper", "foreign-data wrapper", name)));
    Ok(match args.oid(0) {
        PG_NAMESPACE => objects.schema(oid).map(|name| format!("schema {name}")),
        PG_CLASS | PG_PROC => objects.relation(oid).map(|it| it.label()).or_else(|| {
            objects.class(oid).map(|class| {
                format!("{} {}", if class.kind == "v" { "view" } else { "relation" }, objects.qualified(class))
            })
        }),
        _ => {
            others.find(|(kind, _, name)| named_oid(kind, name) == oid).map(|(_, noun, name)| format!("{noun} {name}"))
        }
    }
    .into())
}
