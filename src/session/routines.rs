//! Defining procedures and jobs. The catalog keeps their text, which is read again at each run.

use std::sync::Arc;

use super::Session;
use super::objects::{Kind, occupant};
use crate::cache::Schedule;
use crate::catalog::{Object, Relation, RelationKind};
use crate::error::Result;
use crate::query::Caller;
use crate::sql::{Procedure, QualifiedName};
use crate::{bail, error};

impl Session {
    pub(super) fn create_procedure(
        &self,
        caller: &Caller,
        procedure: &Procedure,
        text: &str,
        or_replace: bool,
        must_exist: bool,
    ) -> Result<()> {
        if procedure.name.is_temporary() {
            bail!(FEATURE_NOT_SUPPORTED, "a temporary procedure is not supported");
        }
        self.validate(procedure)?;
        if must_exist {
            self.instance.engine.catalog.definitions().get(&procedure.name, &caller.search_path)?;
        }
        self.put_routine(caller, &procedure.name, or_replace, text, Kind::Procedure, RelationKind::Procedure)
    }

    pub(super) fn create_job(
        &self,
        caller: &Caller,
        name: &QualifiedName,
        or_replace: bool,
        schedule: String,
        text: &str,
    ) -> Result<()> {
        if matches!(Schedule::parse(schedule.trim()), Err(_) | Ok(Schedule::Manual)) {
            return Err(error!(INVALID_PARAMETER_VALUE, "invalid schedule \"{schedule}\"")
                .hint("Give an interval above zero such as '30s', or a cron line such as '0 3 * * *'."));
        }
        let kind = RelationKind::Job { schedule: schedule.trim().into(), zone: caller.zone.to_string() };
        self.put_routine(caller, name, or_replace, text, Kind::Job, kind)?;
        self.instance.schedule_jobs();
        Ok(())
    }

    /// One that is replaced keeps its owner and its grants.
    fn put_routine(
        &self,
        caller: &Caller,
        name: &QualifiedName,
        or_replace: bool,
        text: &str,
        noun: Kind,
        kind: RelationKind,
    ) -> Result<()> {
        self.instance.edit(|definitions| {
            let (id, owner, (schema, name)) = match occupant(definitions, caller, name)? {
                Some(old) if or_replace => {
                    definitions.rights(&caller.user).require_owner(&Object::Relation(old.id))?;
                    noun.check(&old)?;
                    (old.id, old.owner.clone(), (old.schema.clone(), old.name.clone()))
                }
                Some(old) => bail!(DUPLICATE_OBJECT, "{} already exists", old.label()),
                None => (definitions.new_id(), caller.user.clone(), definitions.place(name, &caller.search_path)?),
            };
            // As in SQL Server, a procedure looks in its own schema first.
            let own = (noun == Kind::Procedure).then(|| schema.clone());
            let (search_path, (columns, reads)) =
                (own.into_iter().chain(caller.search_path.clone()).collect(), Default::default());
            let routine = Relation { id, schema, name, owner, query: text.into(), search_path, columns, reads, kind };
            definitions.relations.insert(id, Arc::new(routine));
            Ok(())
        })
    }
}
