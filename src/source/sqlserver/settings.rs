//! Where an SQL Server is, from a URL, an ADO.NET string or a JDBC string.
//!
//! All three come down to the same named settings, so each is accepted in any of the forms.

use std::time::Duration;

use tiberius::{AuthMethod, Config, EncryptionLevel};

use crate::catalog::Login;
use crate::error::Result;
use crate::source::address::{self, Address, Parameters, invalid_url, pairs};
use crate::source::tls::{Mode, Tls};

const DEFAULT_PORT: u16 = 1433;

#[derive(Clone, Copy, PartialEq)]
enum Encrypt {
    Never,
    Optional,
    Mandatory,
    /// TDS 8.0, where TLS starts before anything else.
    Strict,
}

const ENCRYPT: &[(&str, Encrypt)] = &[
    ("true", Encrypt::Mandatory),
    ("yes", Encrypt::Mandatory),
    ("mandatory", Encrypt::Mandatory),
    ("strict", Encrypt::Strict),
    ("false", Encrypt::Optional),
    ("no", Encrypt::Optional),
    ("optional", Encrypt::Optional),
    ("disable", Encrypt::Never),
];

#[derive(Clone)]
pub struct Settings {
    host: String,
    port: Option<u16>,
    instance: Option<String>,
    user: String,
    password: String,
    pub database: Option<String>,
    pub connect_timeout: Option<Duration>,
    pub tls: Tls,
    strict: bool,
    certificate_name: Option<String>,
    application: String,
    read_intent: bool,
    multi_subnet: bool,
}

impl Settings {
    pub fn parse(text: &str) -> Result<Self> {
        let Address { host, port, user, password, database, mut parameters } = address(text.trim())?;
        let integrated = parameters.take(&["integratedSecurity", "trusted connection"]);
        if integrated.is_some_and(|value| !["false", "no"].contains(&value.to_lowercase().as_str())) {
            return Err(invalid_url("integrated security is not supported").hint("Give an SQL login and its password."));
        }
        // Generated strings often spell out these defaults, which are how linkwire works.
        for name in ["persistSecurityInfo", "multipleActiveResultSets"] {
            parameters.choose(&[name], &[("false", ()), ("no", ())])?;
        }
        let (host, instance) = host.split_once('\\').map_or((host.as_str(), None), |(host, name)| (host, Some(name)));
        let encrypt = parameters.choose(&["encrypt"], ENCRYPT)?;
        let user = parameters.take(&["user", "user id", "uid", "username"]).or(user);
        let intents = [("ReadOnly", true), ("ReadWrite", false)];
        let settings = Self {
            host: if matches!(host, "." | "(local)") { "localhost" } else { host }.into(),
            port: parameters.take(&["port", "portNumber"]).as_deref().map(parse_port).transpose()?.or(port),
            instance: parameters.take(&["instanceName", "instance"]).or(instance.map(str::to_owned)),
            user: user.ok_or_else(|| invalid_url("it names no user"))?,
            password: parameters.take(&["password", "pwd"]).or(password).unwrap_or_default(),
            database: parameters.take(&["database", "databaseName", "initial catalog"]).or(database),
            connect_timeout: parameters.seconds(&["connectTimeout", "connection timeout", "loginTimeout"])?,
            tls: tls(encrypt, &mut parameters)?,
            strict: encrypt == Some(Encrypt::Strict),
            certificate_name: parameters.take(&["hostNameInCertificate"]),
            application: parameters.take(&["applicationName", "app"]).unwrap_or("linkwire".into()),
            read_intent: parameters.choose(&["applicationIntent"], &intents)?.unwrap_or(false),
            multi_subnet: parameters.flag(&["multiSubnetFailover"])?.unwrap_or(false),
        };
        parameters.finish()?;
        Ok(settings)
    }

    pub fn with_login(self, login: Option<&Login>) -> Self {
        let (user, password) = address::credentials(login, self.user, Some(self.password));
        Self { user, password: password.unwrap_or_default(), ..self }
    }

    pub fn address(&self) -> String {
        match (&self.instance, self.port) {
            (Some(instance), None) => {
                let database = self.database.as_ref().map(|name| format!("/{name}")).unwrap_or_default();
                format!("{}\\{instance}{database}", self.host)
            }
            (_, port) => address::display(&self.host, port.unwrap_or(DEFAULT_PORT), self.database.as_deref()),
        }
    }

    /// The same settings for the host and port that a server has redirected the client to.
    pub fn redirected(&self, host: &str, port: u16) -> Self {
        Self { host: host.split('\\').next().unwrap_or(host).into(), port: Some(port), ..self.clone() }
    }

    pub fn config(&self, database: Option<&str>) -> Result<Config> {
        let mut config = Config::new();
        config.host(if self.host.contains(':') { format!("[{}]", self.host) } else { self.host.clone() });
        // As in Microsoft's drivers, a port makes asking the browser service for the instance needless.
        match (&self.instance, self.port) {
            (Some(instance), None) => config.instance_name(instance),
            (_, port) => config.port(port.unwrap_or(DEFAULT_PORT)),
        }
        config.authentication(AuthMethod::sql_server(&self.user, self.password.clone()));
        if let Some(database) = database.or(self.database.as_deref()) {
            config.database(database);
        }
        config.application_name(&self.application);
        config.readonly(self.read_intent);
        config.multi_subnet_failover(self.multi_subnet);
        // The pool enforces the timeouts, and the library's own limit would end any query silent for 30 seconds.
        config.handshake_timeout(None);
        config.command_timeout(None);
        config.lossy_utf16_decoding(true);
        config.encryption(match self.tls.mode {
            Mode::Disable => EncryptionLevel::NotSupported,
            _ if self.strict => EncryptionLevel::Strict,
            _ => EncryptionLevel::Required,
        });
        config.hostname_in_certificate(self.certificate_name.as_ref().unwrap_or(&self.host));
        if !self.tls.verifies() {
            config.trust_cert();
        } else if self.tls.authority.is_some() {
            self.tls.roots()?.into_iter().for_each(|root| config.trust_cert_ca_bundle(root.to_vec()));
        }
        Ok(config)
    }
}

/// Chooses the TLS mode. Asking for encryption also asks for the certificate to be checked, unless
/// `trustServerCertificate` is set.
fn tls(encrypt: Option<Encrypt>, parameters: &mut Parameters) -> Result<Tls> {
    let trust = parameters.flag(&["trustServerCertificate"])?;
    let authority = parameters.take(&["trustServerCertificateCA", "serverCertificate", "sslrootcert"]);
    let mode = match (encrypt, trust) {
        (_, Some(true)) if authority.is_some() => {
            return Err(invalid_url("it both names a CA file and trusts any certificate"));
        }
        (Some(Encrypt::Never), _) => Mode::Disable,
        (Some(Encrypt::Mandatory), Some(true)) => Mode::Require,
        (Some(Encrypt::Mandatory | Encrypt::Strict), _) | (None, Some(false)) => Mode::VerifyFull,
        (None, None) if authority.is_some() => Mode::VerifyFull,
        (Some(Encrypt::Optional) | None, _) => Mode::Prefer,
    };
    Tls::new(Some(mode), authority)
}

fn address(text: &str) -> Result<Address> {
    const JDBC: &str = "jdbc:sqlserver://";
    let is_url = text.split_once("://").is_some_and(|(scheme, _)| !scheme.contains(['=', ';']));
    let (server, separator, mut parameters) = match text.split_at_checked(JDBC.len()) {
        Some((prefix, rest)) if prefix.eq_ignore_ascii_case(JDBC) => {
            let (server, properties) = rest.split_once(';').unwrap_or((rest, ""));
            (Some(server.to_owned()), ':', Parameters::new(pairs(properties, &[('{', '}')])?))
        }
        _ if is_url => return Address::parse(text, &["sqlserver", "mssql"]),
        _ => (None, ',', Parameters::new(pairs(text, &[('{', '}'), ('"', '"'), ('\'', '\'')])?)),
    };
    let server = parameters.take(&["server", "data source", "address", "addr", "serverName"]).or(server);
    let server = server.filter(|server| !server.is_empty() && !server.contains('@'));
    let server = server.ok_or_else(|| invalid_url("it names no server"))?;
    let server = server.strip_prefix("tcp:").unwrap_or(&server);
    let (host, port) = match server.rsplit_once(separator).filter(|_| !server.ends_with(']')) {
        Some((host, port)) => (host, Some(parse_port(port)?)),
        None => (server, None),
    };
    let host = host.trim().trim_matches(['[', ']']).into();
    Ok(Address { host, port, user: None, password: None, database: None, parameters })
}

fn parse_port(text: &str) -> Result<u16> {
    text.trim().parse().map_err(|_| invalid_url("invalid port number"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_three_forms_say_the_same() {
        let forms = [
            "sqlserver://sa:p%3B%3D%7D%27%C3%A9@db.example:1444/Sales%20EU",
            "mssql://db.example:1444?database=Sales%20EU&user%20id=sa&password=p%3B=%7D'%C3%A9",
            "Server=tcp:db.example,1444; Initial Catalog=Sales EU;User ID=sa;Password='p;=}''é';Persist Security Info=False",
            "data source = db.example, 1444\r\n;UID=sa;PWD={p;=}}'é};Database=\"Sales EU\";",
            "jdbc:sqlserver://db.example:1444;databaseName=Sales EU;user=sa;password={p;=}}'é}",
        ];
        for form in forms {
            let settings = Settings::parse(form).unwrap();
            let read = (settings.address(), settings.user.as_str(), settings.password.as_str());
            assert_eq!(read, ("db.example:1444/Sales EU".into(), "sa", "p;=}'é"), "{form}");
        }
    }

    #[test]
    fn an_instance_is_looked_up_unless_a_port_is_given() {
        let address = |text| Settings::parse(text).unwrap().config(None).unwrap().get_addr();
        assert_eq!(address(r"Server=.\EXPRESS;User=sa"), "localhost:1434");
        assert_eq!(address(r"jdbc:sqlserver://db\EXPRESS:1500;user=sa"), "db:1500");
        assert_eq!(address("sqlserver://sa@[::1]"), "[::1]:1433");
    }

    #[test]
    fn asking_for_encryption_checks_the_certificate() {
        let modes = [
            ("", Mode::Prefer),
            ("encrypt=false", Mode::Prefer),
            ("encrypt=disable", Mode::Disable),
            ("encrypt=true", Mode::VerifyFull),
            ("encrypt=true&trustServerCertificate=true", Mode::Require),
            ("encrypt=strict&trustServerCertificate=true", Mode::VerifyFull),
            ("trustServerCertificate=false", Mode::VerifyFull),
            ("trustServerCertificateCA=ca.pem", Mode::VerifyFull),
        ];
        for (query, mode) in modes {
            assert_eq!(Settings::parse(&format!("sqlserver://sa@db?{query}")).unwrap().tls.mode, mode, "{query}");
        }
    }

    #[test]
    fn a_query_may_be_silent_for_as_long_as_it_likes() {
        assert_eq!(Settings::parse("sqlserver://sa@db").unwrap().config(None).unwrap().get_command_timeout(), None);
    }
}
