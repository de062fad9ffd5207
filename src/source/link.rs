//! Converts the arguments of `sp_addlinkedserver` to a wrapper and a URL.

use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};

use super::address::{Parameters, pairs};
use crate::error;
use crate::error::Result;

/// The words in a scheme, a provider, a product or an ODBC driver's name that identify its wrapper.
const NAMES: [(&str, &[&str]); 4] = [
    ("mysql", &["mysql", "mariadb"]),
    ("postgres", &["postgres", "pgnp"]),
    ("sqlite", &["sqlite"]),
    ("sqlserver", &["sqlserver", "sql server", "mssql", "sqlncli", "sqloledb", "msoledbsql"]),
];

/// The arguments of `sp_addlinkedserver`. Each is empty if it was not given.
pub struct Link {
    pub server: String,
    pub product: String,
    pub provider: String,
    pub source: String,
    pub settings: String,
    pub catalog: String,
    /// The name to log in with where nothing gives one. As in SQL Server, it is the caller's.
    pub user: String,
}

impl Link {
    pub fn wrapper_and_url(&self) -> Result<(&'static str, String)> {
        for url in [&self.source, &self.settings] {
            if let Some(wrapper) = url.split_once("://").and_then(|(scheme, _)| wrapper_in(scheme)) {
                if !self.catalog.is_empty() {
                    return Err(error!(INVALID_PARAMETER_VALUE, "@catalog cannot be given with a URL")
                        .hint("Name the database in the URL."));
                }
                return Ok((wrapper, url.clone()));
            }
        }
        let mut settings = Parameters::new(pairs::with_semicolons(&self.settings, pairs::QUOTES)?);
        let driver = settings.take(&["driver"]).unwrap_or_default();
        let is_plain = self.provider.is_empty() && self.product.is_empty();
        let named = [&driver, &self.provider, &self.product].into_iter().find_map(|name| wrapper_in(name));
        let wrapper = named.or(is_plain.then_some("sqlserver")).ok_or_else(|| {
            error!(FEATURE_NOT_SUPPORTED, "provider \"{}\" with product \"{}\" is not supported", self.provider, self.product)
                .hint("Give a URL as @datasrc, or name SQL Server, MySQL, PostgreSQL or SQLite in @srvproduct or as the Driver in @provstr.")
        })?;
        let given = |text: &String| Some(text.clone()).filter(|text| !text.is_empty());
        let database = settings.take(&["database", "initial catalog"]).or(given(&self.catalog));
        let place = settings.take(&["server", "data source", "host", "servername"]);
        if wrapper == "sqlite" {
            let path = database.or(place).or(given(&self.source)).unwrap_or_default();
            return settings.finish().map(|_| (wrapper, path));
        }
        if place.is_none() && self.provider.eq_ignore_ascii_case("MSDASQL") {
            return Err(error!(FEATURE_NOT_SUPPORTED, "an ODBC data source name cannot be looked up")
                .hint("Give a URL as @datasrc, or Server, Port and Database in @provstr."));
        }
        let place = place.or(given(&self.source)).unwrap_or(self.server.clone());
        let place = place.trim_start_matches("tcp:").replace(',', ":");
        let (place, instance) = match place.split_once('\\') {
            Some((host, rest)) => {
                let (instance, port) = rest.split_at(rest.find(':').unwrap_or(rest.len()));
                (format!("{host}{port}"), Some(("instance".to_owned(), instance.to_owned())))
            }
            None => (place, None),
        };
        if place.contains(['@', '/', '?', '#']) {
            return Err(error!(INVALID_PARAMETER_VALUE, "the data source is neither a URL nor a host and port"));
        }
        let encoded = |text: &str| utf8_percent_encode(text, NON_ALPHANUMERIC).to_string();
        let port = settings.take(&["port"]).map(|port| format!(":{}", encoded(&port))).unwrap_or_default();
        let user = encoded(&settings.take(&["user", "uid", "user id", "username"]).unwrap_or(self.user.clone()));
        let password = encoded(&settings.take(&["password", "pwd"]).unwrap_or_default());
        // These only tell an ODBC driver how to present results.
        settings.take(&["option", "charset"]);
        let rest = settings.rest().into_iter().chain(instance);
        let query: Vec<_> = rest.map(|(name, value)| format!("{}={}", encoded(&name), encoded(&value))).collect();
        let database = encoded(&database.unwrap_or_default());
        Ok((wrapper, format!("{wrapper}://{user}:{password}@{place}{port}/{database}?{}", query.join("&"))))
    }
}

fn wrapper_in(name: &str) -> Option<&'static str> {
    let name = name.to_lowercase();
    NAMES.iter().find(|(_, words)| words.iter().any(|word| name.contains(word))).map(|(wrapper, _)| *wrapper)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_usual_forms_become_urls() {
        let forms = [
            (["SQL Server", "", "", "", ""], "sqlserver://ann:@ERP/?"),
            (
                ["", "MSOLEDBSQL", r"tcp:db\EU,1500", "Encrypt=yes", "a b"],
                "sqlserver://ann:@db:1500/a%20b?Encrypt=yes&instance=EU",
            ),
            (
                [
                    "MySQL",
                    "MSDASQL",
                    "",
                    "DRIVER={MySQL ODBC 8.0 Driver};SERVER=db;PORT=3307;DATABASE=shop;UID=u;PWD={p;@};OPTION=3",
                    "",
                ],
                "mysql://u:p%3B%40@db:3307/shop?",
            ),
            (["", "MSDASQL", "postgresql://u@db/x", "", ""], "postgresql://u@db/x"),
            (["sqlite", "", "/data/a.db", "", ""], "/data/a.db"),
        ];
        for (given, url) in forms {
            let [product, provider, source, settings, catalog] = given.map(String::from);
            let link = Link { server: "ERP".into(), product, provider, source, settings, catalog, user: "ann".into() };
            assert_eq!(link.wrapper_and_url().unwrap().1, url);
        }
    }
}
