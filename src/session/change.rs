//! The statements that change something for everyone: what they all check, and where each goes.

use super::Session;
use super::objects::Kind;
use crate::bail;
use crate::error::Result;
use crate::sql::Statement;

impl Session {
    pub(super) async fn change(&mut self, statement: Statement) -> Result<&'static str> {
        let (tag, caller) = (change_tag(&statement)?, self.caller()?);
        // The others check their rights on the objects that they name.
        if let Statement::CreateServer { .. }
        | Statement::AlterServer { .. }
        | Statement::DropServer { .. }
        | Statement::CreateSchema { .. } = statement
        {
            self.instance.engine.catalog.definitions().rights(&self.user).require_admin(format_args!("run {tag}"))?;
        }
        let is_temporary = matches!(&statement, Statement::AlterTable { name, .. } if self.memory_table(&caller, name).is_ok_and(|it| it.is_temporary()));
        if !self.may_change(tag, is_temporary)? {
            return Ok(tag);
        }
        let caches = self.instance.caches.clone();
        match statement {
            Statement::CreateProcedure { procedure, text, or_replace, must_exist } => {
                self.create_procedure(&caller, &procedure, &text, or_replace, must_exist)?;
            }
            Statement::DropProcedure { names, if_exists } => {
                self.drop_relations(&caller, Kind::Procedure, &names, if_exists, false).await?
            }
            Statement::CreateJob { name, or_replace, if_not_exists, schedule, text, .. } => {
                if !(if_not_exists && self.skips_existing(&caller, &name)?) {
                    self.create_job(&caller, &name, or_replace, schedule, &text)?;
                }
            }
            Statement::DropJob { names, if_exists } => {
                self.drop_relations(&caller, Kind::Job, &names, if_exists, false).await?
            }
            Statement::CreateServer { name, if_not_exists, wrapper, options } => {
                self.create_server(&name, if_not_exists, wrapper, &options)?;
            }
            Statement::AlterServer { name, options } => self.alter_server(&name, &options)?,
            Statement::DropServer { names, if_exists, cascade } => {
                self.drop_servers(&names, if_exists, cascade, cascade).await?
            }
            Statement::CreateSchema { name, if_not_exists, owner } => {
                self.create_schema(&name, if_not_exists, owner)?
            }
            Statement::DropSchema { names, if_exists, cascade } => {
                self.drop_schemas(&names, if_exists, cascade).await?
            }
            Statement::CreateView { name, or_replace, columns, query } => {
                self.create_view(&caller, &name, or_replace, &columns, &query).await?;
            }
            Statement::DropView { names, if_exists, cascade } => {
                self.drop_relations(&caller, Kind::View, &names, if_exists, cascade).await?;
            }
            Statement::Import(import) => self.import(&caller, &import).await?,
            Statement::DropForeignTable { names, if_exists, cascade } => {
                self.drop_relations(&caller, Kind::Foreign, &names, if_exists, cascade).await?;
            }
            Statement::Access(access) => self.access(&caller, &access)?,
            Statement::AlterTable { name, changes, .. } => self.alter_table(&caller, &name, changes).await?,
            Statement::DropIndex { names, if_exists } => self.drop_indexes(&caller, &names, if_exists).await?,
            Statement::CreateCache { name, if_not_exists, options, query } => {
                if !(if_not_exists && self.skips_existing(&caller, &name)?) {
                    caches.create(&name, &options, &query, &caller, self.progress()).await?;
                }
            }
            Statement::AlterCache { name, options } => {
                caches.alter(&*self.cached_table(&caller, &name)?, &options, self.progress()).await?;
            }
            Statement::RefreshCache { name, full } => {
                return caches.refresh(&*self.cached_table(&caller, &name)?, full, self.progress()).await.map(|()| tag);
            }
            Statement::VerifyCache { name } => {
                return caches.verify(&*self.cached_table(&caller, &name)?, self.progress()).await.map(|()| tag);
            }
            Statement::DropCache { names, if_exists, cascade } => {
                self.drop_relations(&caller, Kind::Cache, &names, if_exists, cascade).await?;
            }
            _ => bail!(INTERNAL_ERROR, "{tag} has no implementation"),
        }
        if !is_temporary {
            self.note_change(tag);
        }
        Ok(tag)
    }

    /// False if the statement is to be passed over. What is `temporary` may be changed in a read-only transaction too.
    pub(super) fn may_change(&self, tag: &str, temporary: bool) -> Result<bool> {
        if self.settings().read_only && !temporary {
            bail!(READ_ONLY_SQL_TRANSACTION, "cannot execute {tag} in a read-only transaction");
        }
        if self.settings().fmtonly {
            self.notice(format!("FMTONLY is on, so {tag} is not run"));
        }
        Ok(!self.settings().fmtonly)
    }
}

fn change_tag(statement: &Statement) -> Result<&'static str> {
    Ok(match statement {
        Statement::CreateServer { .. } => "CREATE SERVER",
        Statement::AlterServer { .. } => "ALTER SERVER",
        Statement::DropServer { .. } => "DROP SERVER",
        Statement::CreateSchema { .. } => "CREATE SCHEMA",
        Statement::DropSchema { .. } => "DROP SCHEMA",
        Statement::CreateView { .. } => "CREATE VIEW",
        Statement::DropView { .. } => "DROP VIEW",
        Statement::Import(_) => "IMPORT FOREIGN SCHEMA",
        Statement::DropForeignTable { .. } => "DROP FOREIGN TABLE",
        Statement::Access(access) => access.tag(),
        Statement::AlterTable { tag, .. } => tag,
        Statement::DropIndex { .. } => "DROP INDEX",
        Statement::CreateProcedure { must_exist: true, .. } => "ALTER PROCEDURE",
        Statement::CreateProcedure { .. } => "CREATE PROCEDURE",
        Statement::DropProcedure { .. } => "DROP PROCEDURE",
        Statement::CreateJob { .. } => "CREATE JOB",
        Statement::DropJob { .. } => "DROP JOB",
        Statement::CreateCache { .. } => "CREATE CACHED TABLE",
        Statement::AlterCache { .. } => "ALTER CACHED TABLE",
        Statement::RefreshCache { .. } => "REFRESH CACHED TABLE",
        Statement::VerifyCache { .. } => "VERIFY CACHED TABLE",
        Statement::DropCache { .. } => "DROP CACHED TABLE",
        _ => bail!(INTERNAL_ERROR, "the statement changes no definition"),
    })
}
