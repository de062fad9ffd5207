//! `pg_proc`: the functions that read and print types, and the users' procedures.

use super::lookup::Args;
use super::objects::named_oid;
use super::rows::rows;
use super::scan::{Cell, Fill};
use super::{Objects, relation_oid, types};
use crate::catalog::{Relation, RelationKind};
use crate::error::Result;
use crate::sql::{self, script::Parameter};

struct Routine<'a> {
    oid: i64,
    name: &'a str,
    schema: &'a str,
    owner: &'a str,
    /// `None` for a function.
    parameters: Option<Vec<Parameter>>,
}

fn parameters(relation: &Relation) -> Option<Vec<Parameter>> {
    let text = Some(&relation.query).filter(|_| relation.kind == RelationKind::Procedure)?;
    sql::parse_procedure(text).ok().map(|procedure| procedure.parameters)
}

/// A procedure's body is not shown, since it may hold a password.
pub fn fill(objects: &Objects, fill: &mut Fill) -> Result<()> {
    let owner = objects.first_admin();
    let functions = types::FUNCTIONS.iter().map(|(oid, name)| Routine {
        oid: *oid,
        name,
        schema: "pg_catalog",
        owner,
        parameters: None,
    });
    let procedures = objects.definitions.relations.values().filter_map(|relation| {
        let Relation { id, name, schema, owner, .. } = &**relation;
        Some(Routine { oid: relation_oid(*id), name, schema, owner, parameters: Some(parameters(relation)?) })
    });
    rows!(fill, functions.chain(procedures), |it| {
        oid: it.oid,
        proname: it.name,
        pronamespace: named_oid("schema", it.schema),
        proowner: named_oid("role", it.owner),
        prokind: if it.parameters.is_some() { "p" } else { "f" },
        provolatile: if it.parameters.is_some() { "v" } else { "i" },
        proparallel: if it.parameters.is_some() { "u" } else { "s" },
        pronargs: it.parameters.iter().flatten().count(),
        proargtypes: Cell::list(it.parameters.iter().flatten().map(|parameter| types::oid(&parameter.ty.ty))),
        proargnames: it.parameters.as_ref().map(|all| Cell::list(all.iter().map(|parameter| &parameter.name))),
        prosrc: if it.parameters.is_some() { "" } else { it.name },
    });
    Ok(())
}

pub fn arguments(objects: &Objects, args: &Args) -> Result<Cell<'static>> {
    let spelt =
        |Parameter { name, ty, output, .. }| format!("{} {name} {}", if output { "INOUT" } else { "IN" }, ty.ty);
    let all = objects.relation(args.oid(0)).and_then(parameters);
    Ok(all.map(|all| all.into_iter().map(spelt).collect::<Vec<_>>().join(", ")).into())
}
