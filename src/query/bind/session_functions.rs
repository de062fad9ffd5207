//! Functions that tell of the connection. Their values are known when the statement is bound, and a kept plan takes anew
//! those that its key does not settle.

use datafusion::scalar::ScalarValue;
use datafusion::sql::sqlparser::ast::Ident;

use super::{Binder, Parameters, unsupported};
use crate::bail;
use crate::error::Result;
use crate::functions::{Coercion, Typed};
use crate::query::pg_catalog::SCHEMAS;
use crate::query::plan_cache::Source;
use crate::types::Collation;
use crate::types::Facets;
use crate::types::{SqlType, Value};

/// The names of all of them.
pub const NAMES: &str = "app_name current_catalog current_database current_role current_schema current_setting \
    current_user db_name error_line error_message error_number error_procedure error_severity error_state lastval \
    original_login pg_advisory_unlock_all pg_backend_pid scope_identity serverproperty session_user suser_name suser_sname \
    user user_name version xact_state";

impl Binder<'_> {
    /// The functions that SQL writes without parentheses, and that sqlparser takes for columns.
    pub(super) fn keyword_value(&mut self, word: &Ident) -> Result<Option<Typed>> {
        let name = word.value.to_lowercase();
        if word.quote_style.is_none() && name.starts_with('@') {
            if let Some((parameters, frame)) = &self.place.parameters
                && let Some(value) = parameters.get(&name).cloned()
            {
                let frame = if value.constant().is_some() { self.frames.len() } else { *frame };
                return Ok(Some(self.passed_in(&format!("{name} {}", self.place.views.len()), value, frame)));
            }
            let own =
                self.caller.variables.as_ref().filter(|_| self.place.views.is_empty()).and_then(|all| all.get(&name));
            let (source, value, facets) = match (own, self.variable(&name)) {
                (Some((value, facets)), _) => (Source::Variable(name), value.clone(), *facets),
                (None, Some(value)) => (Source::System(name), value, Facets::NONE),
                (None, None) => return Ok(None),
            };
            return Ok(match self.parameters {
                Parameters::Placeholders(slots) => slots.variable(&self.cx, source, &value, facets),
                _ => Some(Typed::from(value).with(facets)),
            });
        }
        if word.quote_style.is_none() && self.is_tsql() && name == "system_user" {
            return self.session_function("session_user", &[]);
        }
        if word.quote_style.is_some() || !matches!(name.as_str(), "current_schema" | "current_role") {
            return Ok(None);
        }
        self.session_function(&name, &[])
    }

    /// A system variable. A stored query must mean the same to every connection, and so has none.
    fn variable(&self, name: &str) -> Option<Value> {
        self.caller.backend.system_variable(name).filter(|_| self.place.stored.is_none())
    }

    /// What stands in the plan for something that now has this value.
    fn varying(&self, source: Source, value: Value) -> Option<Typed> {
        let is_fixed =
            self.place.loader.is_some() || self.place.stored.is_some() && matches!(source, Source::System(_));
        match self.parameters {
            Parameters::Placeholders(slots) if !is_fixed => slots.variable(&self.cx, source, &value, Facets::NONE),
            _ => Some(value.into()),
        }
    }

    pub(super) fn session_function(&self, name: &str, args: &[Typed]) -> Result<Option<Typed>> {
        let caller = self.place.loader.as_deref().unwrap_or(self.caller);
        let system = |name: &str, ty| -> Result<Option<Typed>> {
            let name = format!("@@{name}");
            let value = self.variable(&name).unwrap_or(Value::null(ty));
            Ok(self.varying(Source::System(name), value))
        };
        let setting = |name: String, is_required: bool| match caller.backend.setting(&name) {
            None if is_required => bail!(UNDEFINED_OBJECT, "unrecognized configuration parameter \"{name}\""),
            value => Ok(self
                .varying(Source::Setting { name, is_required }, value.map_or(Value::null(SqlType::Text), Value::text))),
        };
        let as_name = |text: Value| Value { ty: SqlType::NAME, ..text };
        let text = |text: Option<String>| text.map_or(Value::null(SqlType::Text), Value::text);
        let value = match (name, args) {
            // These are variables under another name, which only a script has, and only at times.
            ("error_message" | "error_procedure", []) => return system(name, SqlType::Text),
            ("error_number" | "error_severity" | "error_state" | "error_line" | "xact_state", []) => {
                return system(name, SqlType::Int4);
            }
            ("scope_identity", []) => return system(name, SqlType::Int8),
            ("lastval", []) => {
                self.reads_last_value.set(true);
                return system("last value", SqlType::Int8)?
                    .map(|last| self.cx.call("last value", vec![last]))
                    .transpose();
            }
            ("session_user" | "suser_name" | "suser_sname" | "original_login", []) => {
                as_name(Value::text(&caller.login))
            }
            ("current_user" | "current_role" | "user" | "user_name", []) => as_name(Value::text(&caller.user)),
            ("current_database" | "current_catalog", []) => as_name(Value::text("linkwire")),
            ("db_name", []) => as_name(Value::text(caller.database.as_deref().unwrap_or("linkwire"))),
            ("serverproperty", [property]) => {
                match self.known_argument(name, property, SqlType::Text)?.to_string().to_lowercase().as_str() {
                    "servername" | "machinename" => Value::text("linkwire"),
                    "collation" => Value::text(Collation::default().name()),
                    // Every table is held in memory, and text is not searched by words.
                    "isxtpsupported" => Value::number("1")?,
                    "isfulltextinstalled" => Value::number("0")?,
                    other => return Err(unsupported(format_args!("the server property \"{other}\""))),
                }
            }
            ("app_name", []) => return setting("application_name".into(), false),
            ("current_schema", []) => {
                let exists =
                    |name: &&String| self.definitions.schemas.contains_key(*name) || SCHEMAS.contains(&name.as_str());
                as_name(text(caller.search_path.iter().find(exists).cloned()))
            }
            ("pg_backend_pid", []) => {
                return Ok(
                    self.varying(Source::ProcessId, Value { ty: SqlType::Int4, scalar: caller.process_id.into() })
                );
            }
            // There are no such locks to let go of. Pools call it before they lend a connection again.
            ("pg_advisory_unlock_all", []) => Value::text(""),
            ("version", []) => {
                let version = caller.backend.setting("server_version").unwrap_or_default();
                let number = version.split(' ').next().unwrap_or_default();
                Value::text(format!("PostgreSQL {number} (linkwire {})", env!("CARGO_PKG_VERSION")))
            }
            // The catalogs look up a name that varies by row.
            ("current_setting", [wanted, ..]) if wanted.expr.any_column_refs() && self.place.loader.is_none() => {
                return Ok(None);
            }
            ("current_setting", [wanted, missing_ok @ ..]) if missing_ok.len() < 2 => {
                let missing_ok =
                    missing_ok.first().map(|flag| self.known_argument(name, flag, SqlType::Bool)).transpose()?;
                match self.known_argument(name, wanted, SqlType::Text)? {
                    ScalarValue::Utf8(Some(wanted)) => {
                        return setting(wanted.to_lowercase(), missing_ok.is_none_or(|flag| flag == false.into()));
                    }
                    _ => text(None),
                }
            }
            _ => return Ok(None),
        };
        Ok(Some(value.into()))
    }

    /// An argument's value. While a statement is only described, a parameter passes for NULL.
    fn known_argument(&self, function: &str, arg: &Typed, ty: SqlType) -> Result<ScalarValue> {
        match self.constant(&self.cx.cast(arg.clone(), &ty, Coercion::Implicit)?)? {
            Some(value) => Ok(value.scalar),
            None if matches!(self.parameters, Parameters::Types(_)) => Ok(Value::null(ty).scalar),
            None => Err(unsupported(format_args!("{function} of a column"))),
        }
    }
}
