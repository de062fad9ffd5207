//! Part of the migration to format 2: writes out the TLS mode that each stored URL had by default in format 1.

use regex::Regex;
use rusqlite::Connection;

use super::file::failure;
use crate::error;
use crate::error::Result;

pub fn write_out(database: &Connection) -> Result<()> {
    let mut query = database.prepare("SELECT name, wrapper, url FROM servers").map_err(failure)?;
    let rows = query.query_map([], |row| Ok([row.get(0)?, row.get(1)?, row.get(2)?]));
    let servers: Vec<[String; 3]> = rows.and_then(Iterator::collect).map_err(failure)?;
    for [name, wrapper, url] in servers {
        let url = with_mode(&wrapper.to_lowercase(), url.trim())?;
        database.execute("UPDATE servers SET url = ? WHERE name = ?", [url, name]).map_err(failure)?;
    }
    Ok(())
}

fn with_mode(wrapper: &str, url: &str) -> Result<String> {
    let is_url = url.split_once("://").is_some_and(|(scheme, _)| !scheme.contains(['=', ';', ':']));
    // A setting's name starts after a separator, and may have any of these between its letters.
    let setting = |name: &str, value: &str| {
        let name = name.chars().map(String::from).collect::<Vec<_>>().join("(?:[-_ ]|%20)*");
        let start = if is_url { "[?&]" } else { "^|;" };
        Regex::new(&format!(r"(?i)({start})\s*{name}\s*=\s*{value}")).map_err(|why| error!(INTERNAL_ERROR, "{why}"))
    };
    // This name meant an authority then, and means the server's own certificate now.
    let url = match wrapper {
        "sqlserver" => setting("servercertificate", "")?.replace_all(url, "${1}trustServerCertificateCA="),
        _ => url.into(),
    };
    let has = |name: &str, value: &str| setting(name, value).map(|pattern| pattern.is_match(&url));
    let mode = match wrapper {
        "postgres" if has("sslmode", "")? || has("sslrootcert", "system(&|$)")? => None,
        "postgres" => Some(if has("sslrootcert", "")? { "sslmode=verify-ca" } else { "sslmode=prefer" }),
        "mysql" if !has("sslmode", "")? => {
            Some(if has("sslca", "")? { "ssl-mode=VERIFY_CA" } else { "ssl-mode=PREFERRED" })
        }
        "sqlserver" if has("encrypt", "")? || has("trustservercertificate", "(false|no)")? => None,
        "sqlserver" if !has("trustservercertificateca", "")? && !has("sslrootcert", "")? => Some("encrypt=false"),
        _ => None,
    };
    let separator = match is_url {
        true if url.contains('?') => '&',
        true => '?',
        false => ';',
    };
    Ok(mode.map_or(url.to_string(), |mode| format!("{url}{separator}{mode}")))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_url_keeps_the_mode_that_it_had() {
        let cases = [
            ("postgres", "postgresql://u:sslmode=x@db/d", "?sslmode=prefer"),
            ("postgres", "postgresql://u@db/d?sslrootcert=ca.pem", "&sslmode=verify-ca"),
            ("postgres", "postgresql://u@db/d?sslrootcert=system", ""),
            ("postgres", "postgresql://u@db/d?SSL_Mode=require", ""),
            ("mysql", "mysql://u@db", "?ssl-mode=PREFERRED"),
            ("mysql", "mysql://u@db?ssl-ca=ca.pem", "&ssl-mode=VERIFY_CA"),
            ("sqlserver", "sqlserver://u@db?trustServerCertificate=true", "&encrypt=false"),
            ("sqlserver", "jdbc:sqlserver://db;user=u", ";encrypt=false"),
            ("sqlserver", "Server=db;User ID=u; Trust Server Certificate = False", ""),
            ("sqlserver", "Encrypt=yes;Server=db", ""),
            ("sqlite", "/data/a.db", ""),
        ];
        for (wrapper, url, added) in cases {
            assert_eq!(with_mode(wrapper, url).unwrap(), format!("{url}{added}"));
        }
        let renamed = with_mode("sqlserver", "Server=db;Server Certificate=ca.pem").unwrap();
        assert_eq!(renamed, "Server=db;trustServerCertificateCA=ca.pem");
    }
}
