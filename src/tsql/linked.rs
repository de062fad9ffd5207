//! The system procedures that define linked servers, each as the statement that it stands for.

use super::system::{Arguments, SystemProcedure, procedure};
use super::{Interpreter, ResultSet};
use crate::command::{grantee, server_name};
use crate::error::Result;
use crate::source::Link;
use crate::sql::{Access, Ddl, Dropped, Name, Quoting, Role, Statement, Verb};
use crate::types::parse_bool;
use crate::{bail, error};

pub const PROCEDURES: &[SystemProcedure] = &[
    procedure(
        "sp_addlinkedserver",
        &["@server", "@srvproduct", "@provider", "@datasrc", "@location", "@provstr", "@catalog"],
        false,
    ),
    procedure("sp_addlinkedsrvlogin", &["@rmtsrvname", "@useself", "@locallogin", "@rmtuser", "@rmtpassword"], false),
    procedure("sp_droplinkedsrvlogin", &["@rmtsrvname", "@locallogin"], false),
    procedure("sp_serveroption", &["@server", "@optname", "@optvalue"], false),
    procedure("sp_dropserver", &["@server", "@droplogins"], false),
    procedure("sp_testlinkedserver", &["@servername"], false),
    procedure("sp_linkedservers", &[], false),
    procedure(
        "sp_tables_ex",
        &["@table_server", "@table_name", "@table_schema", "@table_catalog", "@table_type", "@fusepattern"],
        false,
    ),
    procedure(
        "sp_columns_ex",
        &["@table_server", "@table_name", "@table_schema", "@table_catalog", "@column_name"],
        false,
    ),
];

/// Those that Management Studio scripts for every server, and that set what linkwire does not have.
const IDLE_OPTIONS: [&str; 11] = [
    "collation compatible",
    "collation name",
    "dist",
    "lazy schema validation",
    "pub",
    "remote proc transaction promotion",
    "rpc",
    "rpc out",
    "sub",
    "system",
    "use remote collation",
];

impl Arguments {
    /// It matches in any letter case, and keeps its spelling.
    pub fn name(&self, parameter: &str) -> Result<Name> {
        self.required(parameter).map(|text| Name { text, quoting: Quoting::Brackets })
    }

    fn local_login(&self) -> Role {
        self.name("@locallogin").map_or(Role::Public, Role::Named)
    }
}

impl Interpreter<'_> {
    pub(super) async fn linked_call(&mut self, arguments: &Arguments) -> Result<Option<ResultSet>> {
        let ddl = match arguments.procedure.name {
            "sp_linkedservers" => return self.list_servers().map(Some),
            "sp_tables_ex" => return self.list_tables(arguments).await.map(Some),
            "sp_columns_ex" => return self.list_columns(arguments).await.map(Some),
            _ if self.settings().fmtonly => return Ok(None),
            "sp_testlinkedserver" => {
                let server = self.host.context().usable_server(self.host.txn(), &arguments.name("@servername")?)?;
                let product = server.check().await?;
                self.notice(format!("connected to {product}"));
                return Ok(None);
            }
            "sp_dropserver" => Some(dropping(arguments)?),
            "sp_addlinkedserver" => Some(self.linking(arguments)?),
            "sp_addlinkedsrvlogin" => Some(self.mapping(arguments)?),
            "sp_droplinkedsrvlogin" => Some(Ddl::Access(Access::Mapping {
                verb: Verb::Drop,
                lenient: true,
                role: arguments.local_login(),
                server: arguments.name("@rmtsrvname")?,
                options: Vec::new(),
            })),
            _ => self.server_option(arguments)?,
        };
        if let Some(ddl) = ddl {
            self.host.run_step(Statement::Ddl(ddl), &[]).await?;
        }
        Ok(None)
    }

    fn linking(&self, arguments: &Arguments) -> Result<Ddl> {
        let name = arguments.name("@server")?;
        let [product, provider, source, settings, catalog, location] =
            ["@srvproduct", "@provider", "@datasrc", "@provstr", "@catalog", "@location"]
                .map(|it| arguments.text(it).unwrap_or_default());
        if !location.is_empty() {
            bail!(FEATURE_NOT_SUPPORTED, "@location is not supported");
        }
        let link = Link {
            server: name.text.clone(),
            product,
            provider,
            source,
            settings,
            catalog,
            user: self.host.context().user,
        };
        let (wrapper, url) = link.wrapper_and_url()?;
        Ok(Ddl::CreateServer {
            name,
            if_not_exists: false,
            wrapper: wrapper.into(),
            options: vec![("url".into(), Some(url))],
        })
    }

    /// It replaces the mapping that the login has.
    fn mapping(&self, arguments: &Arguments) -> Result<Ddl> {
        if arguments.text("@useself").map_or(Ok(true), |text| parse_bool(&text))? {
            return Err(error!(
                FEATURE_NOT_SUPPORTED,
                "@useself must be 'false', since linkwire does not keep its users' passwords"
            )
            .hint("Give @rmtuser and @rmtpassword."));
        }
        let (role, server) = (arguments.local_login(), arguments.name("@rmtsrvname")?);
        let definitions = &self.host.txn().view().definitions;
        let key = (server_name(definitions, &server)?, grantee(&self.host.context(), definitions, &role)?);
        let verb = if definitions.mappings.contains_key(&key) { Verb::Alter } else { Verb::Create };
        let login = [
            ("user", arguments.required("@rmtuser")?),
            ("password", arguments.text("@rmtpassword").unwrap_or_default()),
        ];
        let options = login.map(|(key, value)| (key.into(), Some(value))).into();
        Ok(Ddl::Access(Access::Mapping { verb, lenient: false, role, server, options }))
    }

    fn server_option(&self, arguments: &Arguments) -> Result<Option<Ddl>> {
        let (name, option, value) =
            (arguments.name("@server")?, arguments.required("@optname")?, arguments.text("@optvalue"));
        let definitions = &self.host.txn().view().definitions;
        definitions.rights(&self.host.context().user).require_admin("run sp_serveroption")?;
        let old = definitions.servers.get(&server_name(definitions, &name)?).filter(|server| !server.configured);
        let option = option.trim().to_lowercase();
        let is_on = value.as_deref().is_some_and(|value| parse_bool(value).unwrap_or(false));
        if IDLE_OPTIONS.contains(&option.as_str()) || option == "data access" && is_on {
            self.notice(format!("linkwire has no need of the server option \"{option}\""));
            return Ok(None);
        }
        // For a timeout, 0 asks for the default.
        let value = value.filter(|value| !(option.ends_with(" timeout") && value == "0"));
        let key = option.replace(' ', "_");
        let changes = value.is_some() || old.is_none_or(|old| old.options.contains_key(&key));
        if key == "url" {
            bail!(FEATURE_NOT_SUPPORTED, "a server's URL can only be changed by ALTER SERVER");
        }
        Ok(changes.then(|| Ddl::AlterServer { name, options: vec![(key, value)] }))
    }
}

fn dropping(arguments: &Arguments) -> Result<Ddl> {
    let logins = arguments.text("@droplogins");
    if logins.as_ref().is_some_and(|word| !word.eq_ignore_ascii_case("droplogins")) {
        bail!(INVALID_PARAMETER_VALUE, "@droplogins must be 'droplogins' or NULL");
    }
    let servers = Dropped { names: vec![arguments.name("@server")?], if_exists: false, cascade: false };
    Ok(Ddl::DropServer { servers, mappings: logins.is_some() })
}
