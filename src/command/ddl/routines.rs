//! Defining procedures, functions and jobs. The catalog keeps their text, which is read again at each run.

use super::relations::occupant;
use crate::cache::Schedule;
use crate::catalog::{Editor, Object, Relation, RelationKind};
use crate::error::Result;
use crate::query::Caller;
use crate::sql::Kind;
use crate::sql::script::Returns;
use crate::sql::{Procedure, QualifiedName};
use crate::types::{Column, Dialect};
use crate::{bail, error};

pub fn create_procedure(
    editor: &mut Editor,
    caller: &Caller,
    procedure: &Procedure,
    text: &str,
    or_replace: bool,
    must_exist: bool,
) -> Result<()> {
    if procedure.name.is_temporary() {
        bail!(FEATURE_NOT_SUPPORTED, "a temporary procedure is not supported");
    }
    if must_exist {
        caller.get(&procedure.name)?;
    }
    let kind = if procedure.returns.is_some() { RelationKind::Function } else { RelationKind::Procedure };
    let types = procedure
        .parameters
        .iter()
        .map(|parameter| &parameter.ty)
        .chain(procedure.body.variables.iter().map(|(_, ty)| ty));
    types.into_iter().try_for_each(|ty| caller.resolve_type(ty).map(drop))?;
    let mut columns = if let Some(Returns::Table(columns)) = &procedure.returns { columns.clone() } else { Vec::new() };
    for column in &mut columns {
        *column = Column::declared(&column.name, caller.resolve_type(&column.declaration())?.0);
    }
    let routine = revised(editor, caller, &procedure.name, or_replace, text, kind)?;
    editor.put_relation(Relation { columns, dialect: Dialect::Tsql, ..routine });
    Ok(())
}

pub fn create_job(
    editor: &mut Editor,
    caller: &Caller,
    name: &QualifiedName,
    or_replace: bool,
    schedule: &str,
    text: &str,
    dialect: Dialect,
) -> Result<()> {
    if matches!(Schedule::parse(schedule.trim()), Err(_) | Ok(Schedule::Manual)) {
        return Err(error!(INVALID_PARAMETER_VALUE, "invalid schedule \"{schedule}\"")
            .hint("Give an interval above zero such as '30s', or a cron line such as '0 3 * * *'."));
    }
    let kind = RelationKind::Job { schedule: schedule.trim().into(), zone: caller.zone.to_string() };
    let job = revised(editor, caller, name, or_replace, text, kind)?;
    editor.put_relation(Relation { dialect, ..job });
    Ok(())
}

/// The routine with its new text. One that is replaced keeps its owner and its grants.
fn revised(
    editor: &Editor,
    caller: &Caller,
    name: &QualifiedName,
    or_replace: bool,
    text: &str,
    kind: RelationKind,
) -> Result<Relation> {
    let routine = match occupant(caller, name)? {
        Some(old) if or_replace => {
            editor.rights(&caller.user).require_owner(&Object::Relation(old.id))?;
            let new = Relation { kind, ..Relation::clone(&old) };
            old.expect_kind(new.bare_kind())?;
            new
        }
        Some(old) => bail!(DUPLICATE_OBJECT, "{} already exists", old.label()),
        None => caller.new_relation(name, kind)?,
    };
    // As in SQL Server, a procedure looks in its own schema first.
    let own = (routine.bare_kind() != Kind::Job).then(|| routine.schema.clone());
    let search_path = own.into_iter().chain(caller.search_path.clone()).collect();
    Ok(Relation { query: text.into(), search_path, unreviewed: false, ..routine })
}
