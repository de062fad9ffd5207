//! Statements on servers, schemas, views and cached tables.

use datafusion::sql::sqlparser::tokenizer::Token;

use super::reader::Reader;
use super::{Import, Options, Statement, Target};
use crate::bail;
use crate::error::Result;

impl Reader<'_> {
    pub fn definition(&mut self) -> Result<Option<Statement>> {
        if self.take("IMPORT FOREIGN SCHEMA") {
            return self.import().map(Some);
        }
        if let Some(access) = self.access()? {
            return Ok(Some(Statement::Access(access)));
        }
        for read in [Self::table_alteration, Self::create_table, Self::routine_definition, Self::database_statement] {
            if let Some(statement) = read(self)? {
                return Ok(Some(statement));
            }
        }
        for tag in ["ALTER VIEW", "ALTER FOREIGN TABLE"] {
            if self.take(tag) {
                let of = Target::Relations(vec![self.qualified_name()?]);
                return Ok(Some(Statement::Access(self.new_owner(tag, of)?)));
            }
        }
        let verbs = ["CREATE OR REPLACE", "CREATE OR ALTER", "CREATE", "ALTER", "DROP", "REFRESH", "VERIFY"];
        let Some(verb) = self.take_any(&verbs) else { return Ok(None) };
        let objects = ["CACHED TABLE", "TABLE", "FOREIGN TABLE", "SERVER", "SCHEMA", "VIEW"];
        Ok(Some(match (verb, self.take_any(&objects)) {
            ("CREATE", Some("SERVER")) => self.create_server()?,
            ("ALTER", Some("SERVER")) => {
                let name = self.name()?;
                self.expect("OPTIONS")?;
                Statement::AlterServer { name, options: self.options(Self::changed_option)? }
            }
            ("DROP", Some("SERVER")) => {
                let (if_exists, names, cascade) = self.dropped(Self::name)?;
                Statement::DropServer { names, if_exists, cascade }
            }

            ("CREATE", Some("SCHEMA")) => {
                let (if_not_exists, name) = (self.take("IF NOT EXISTS"), self.name()?);
                let owner = if self.take("AUTHORIZATION") { Some(self.role()?) } else { None };
                Statement::CreateSchema { name, if_not_exists, owner }
            }
            ("ALTER", Some("SCHEMA")) => {
                let of = Target::Schemas(vec![self.name()?]);
                Statement::Access(self.new_owner("ALTER SCHEMA", of)?)
            }
            ("DROP", Some("SCHEMA")) => {
                let (if_exists, names, cascade) = self.dropped(Self::name)?;
                Statement::DropSchema { names, if_exists, cascade }
            }

            ("CREATE" | "CREATE OR REPLACE" | "CREATE OR ALTER", Some("VIEW")) => self.create_view(verb != "CREATE")?,
            ("DROP", Some("VIEW")) => {
                let (if_exists, names, cascade) = self.dropped(Self::qualified_name)?;
                Statement::DropView { names, if_exists, cascade }
            }

            ("DROP", Some("FOREIGN TABLE")) => {
                let (if_exists, names, cascade) = self.dropped(Self::qualified_name)?;
                Statement::DropForeignTable { names, if_exists, cascade }
            }

            ("DROP", Some("TABLE")) => {
                let (if_exists, names, cascade) = self.dropped(Self::qualified_name)?;
                Statement::DropTable { names, if_exists, cascade }
            }
            ("CREATE", Some("CACHED TABLE")) => self.create_cache()?,
            ("ALTER", Some("CACHED TABLE")) => self.alter_cache()?,
            ("REFRESH", Some("CACHED TABLE")) => {
                Statement::RefreshCache { name: self.qualified_name()?, full: self.take("FULL") }
            }
            ("VERIFY", Some("CACHED TABLE")) => Statement::VerifyCache { name: self.qualified_name()? },
            ("DROP", Some("CACHED TABLE")) => {
                let (if_exists, names, cascade) = self.dropped(Self::qualified_name)?;
                Statement::DropCache { names, if_exists, cascade }
            }

            ("REFRESH" | "VERIFY", _) => return Err(self.expected("CACHED TABLE")),
            (_, Some(object)) => bail!(FEATURE_NOT_SUPPORTED, "{verb} {object} is not supported"),
            (_, None) => {
                let object = self.name()?.text.to_uppercase();
                return Err(crate::error!(FEATURE_NOT_SUPPORTED, "{verb} {object} is not supported")
                    .hint("linkwire has servers, schemas, tables, cached tables, indexes, views, procedures, jobs, users and roles."));
            }
        }))
    }

    fn create_server(&mut self) -> Result<Statement> {
        let (if_not_exists, name) = (self.take("IF NOT EXISTS"), self.name()?);
        self.expect("FOREIGN DATA WRAPPER")?;
        let wrapper = self.name()?.text.to_lowercase();
        let options = if self.take("OPTIONS") { self.options(Self::option)? } else { Vec::new() };
        Ok(Statement::CreateServer { name, if_not_exists, wrapper, options })
    }

    fn import(&mut self) -> Result<Statement> {
        let first = self.name()?;
        let (database, schema) =
            if self.take_token(&Token::Period) { (Some(first), self.name()?) } else { (None, first) };
        let filter = self.take_any(&["LIMIT TO", "EXCEPT"]);
        let listed = if filter.is_some() { self.list_in_parentheses(Self::name)? } else { Vec::new() };
        self.expect("FROM SERVER")?;
        let server = self.name()?;
        self.expect("INTO")?;
        let into = self.name()?;
        if self.take("OPTIONS") {
            bail!(FEATURE_NOT_SUPPORTED, "IMPORT FOREIGN SCHEMA takes no OPTIONS");
        }
        Ok(Statement::Import(Import {
            database,
            schema,
            listed,
            only_listed: filter == Some("LIMIT TO"),
            server,
            into,
        }))
    }

    fn create_view(&mut self, or_replace: bool) -> Result<Statement> {
        let name = self.qualified_name()?;
        let columns = if *self.peek() == Token::LParen { self.list_in_parentheses(Self::name)? } else { Vec::new() };
        self.expect("AS")?;
        Ok(Statement::CreateView { name, or_replace, columns, query: self.stored_query()? })
    }

    fn create_cache(&mut self) -> Result<Statement> {
        let (if_not_exists, name) = (self.take("IF NOT EXISTS"), self.qualified_name()?);
        let options = if self.take("WITH") { self.options(Self::option)? } else { Vec::new() };
        self.expect("AS")?;
        Ok(Statement::CreateCache { name, if_not_exists, options, query: self.stored_query()? })
    }

    fn alter_cache(&mut self) -> Result<Statement> {
        let name = self.qualified_name()?;
        if self.at("OWNER") {
            return self.new_owner("ALTER CACHED TABLE", Target::Relations(vec![name])).map(Statement::Access);
        }
        let options = match self.take_any(&["SET", "RESET"]) {
            Some("SET") => self.options(Self::option)?,
            Some(_) => self.options(|reader| Ok((reader.option_name()?, None)))?,
            None => return Err(self.expected("SET, RESET or OWNER TO")),
        };
        Ok(Statement::AlterCache { name, options })
    }

    fn stored_query(&mut self) -> Result<super::Query> {
        let query = self.query()?;
        if query.parameters > 0 {
            bail!(UNDEFINED_PARAMETER, "a view or cached table cannot have parameters such as ${}", query.parameters);
        }
        Ok(query)
    }

    /// `[IF EXISTS] names [CASCADE | RESTRICT]`.
    fn dropped<T>(&mut self, name: impl FnMut(&mut Self) -> Result<T>) -> Result<(bool, Vec<T>, bool)> {
        Ok((self.take("IF EXISTS"), self.list(name)?, self.take_any(&["CASCADE", "RESTRICT"]) == Some("CASCADE")))
    }

    pub fn options(&mut self, option: impl FnMut(&mut Self) -> Result<(String, Option<String>)>) -> Result<Options> {
        let options = self.list_in_parentheses(option)?;
        let mut seen = std::collections::HashSet::new();
        if let Some((key, _)) = options.iter().find(|(key, _)| !seen.insert(key)) {
            bail!(DUPLICATE_OBJECT, "option \"{key}\" is given more than once");
        }
        Ok(options)
    }

    pub fn option_name(&mut self) -> Result<String> {
        Ok(self.name()?.text.to_lowercase())
    }

    /// `key 'value'` or `key = 'value'`.
    pub fn option(&mut self) -> Result<(String, Option<String>)> {
        let key = self.option_name()?;
        self.take_token(&Token::Eq);
        Ok((key, Some(self.value()?)))
    }

    fn changed_option(&mut self) -> Result<(String, Option<String>)> {
        match self.take_any(&["ADD", "SET", "DROP"]) {
            Some("DROP") => Ok((self.option_name()?, None)),
            _ => self.option(),
        }
    }
}
