//! The statements with which T-SQL scripts choose and prepare their database. linkwire needs none of them.

use datafusion::sql::sqlparser::tokenizer::Token;

use super::reader::Reader;
use super::{SessionCommand, Statement};
use crate::bail;
use crate::error::Result;

const SETTINGS: [&str; 4] = [
    "compatibility_level",
    "memory_optimized_elevate_to_snapshot",
    "allow_snapshot_isolation",
    "read_committed_snapshot",
];

impl Reader<'_> {
    pub fn database_statement(&mut self) -> Result<Option<Statement>> {
        if self.take("USE") {
            let message = format!("linkwire has one database, which stands in for \"{}\"", self.name()?);
            return Ok(Some(Statement::Session(SessionCommand::Needless { tag: "USE", message })));
        }
        if !self.take("ALTER DATABASE") {
            return Ok(None);
        }
        self.name()?;
        let subject = match self.take_any(&["SET", "ADD FILEGROUP", "ADD FILE"]) {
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
