//! The statements with which T-SQL scripts choose and prepare their database.

use datafusion::sql::sqlparser::tokenizer::Token;

use super::reader::Reader;
use super::{Ddl, SessionCommand, Setting, Statement};
use crate::bail;
use crate::error::Result;

const SETTINGS: [&str; 8] = [
    "auto_create_statistics",
    "auto_shrink",
    "auto_update_statistics",
    "recovery",
    "compatibility_level",
    "memory_optimized_elevate_to_snapshot",
    "allow_snapshot_isolation",
    "read_committed_snapshot",
];

impl Reader<'_> {
    pub fn database_statement(&mut self) -> Result<Option<Statement>> {
        if self.take("USE") {
            self.note_tsql();
            let name = self.name()?;
            let values =
                vec![if name.matches("linkwire") || name.matches("postgres") { String::new() } else { name.text }];
            return Ok(Some(Statement::Setting(Setting::Set {
                name: "linkwire.database".into(),
                values,
                local: false,
            })));
        }
        if self.take("DROP DATABASE") {
            return Ok(Some(Statement::Ddl(Ddl::DropDatabase(self.dropped(Self::name)?))));
        }
        if self.dialect().is_tsql() && self.take("CREATE DATABASE") {
            let message = format!("database \"{}\" is what is created after USE of that name", self.name()?);
            return Ok(Some(Statement::Session(SessionCommand::Needless { tag: "CREATE DATABASE", message })));
        }
        if !self.take("ALTER DATABASE") {
            return Ok(None);
        }
        self.name()?;
        let subject = match self.take_any(&["SET", "ADD FILEGROUP", "ADD FILE"]) {
            Some("SET") if let Some(state) = self.take_any(&["ONLINE", "OFFLINE", "SINGLE_USER", "MULTI_USER"]) => {
                format!("state {state}")
            }
            Some("SET") => match self.option()?.0 {
                name if SETTINGS.contains(&name.as_str()) => name.to_uppercase(),
                name => bail!(FEATURE_NOT_SUPPORTED, "ALTER DATABASE ... SET {} is not supported", name.to_uppercase()),
            },
            Some("ADD FILEGROUP") => {
                self.name()?;
                self.take("CONTAINS MEMORY_OPTIMIZED_DATA");
                "filegroup".into()
            }
            Some(_) => {
                self.list(|reader| reader.list_in_parentheses(Self::file_option))?;
                self.take("TO FILEGROUP").then(|| self.name()).transpose()?;
                "data file".into()
            }
            None => bail!(FEATURE_NOT_SUPPORTED, "this form of ALTER DATABASE is not supported"),
        };
        self.take_any(&["WITH NO_WAIT", "WITH ROLLBACK IMMEDIATE"]);
        let message = format!("linkwire needs no {subject}, so nothing is changed");
        Ok(Some(Statement::Session(SessionCommand::Needless { tag: "ALTER DATABASE", message })))
    }

    /// Such as `NAME = 'data'` or `SIZE = 64 MB`.
    fn file_option(&mut self) -> Result<()> {
        self.option()?;
        let _ = self.take_any(&["KB", "MB", "GB", "TB"]).is_some() || self.take_token(&Token::Mod);
        Ok(())
    }
}
