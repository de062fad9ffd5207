//! The system procedures that run or describe text: `sp_executesql`, `sp_prepare` and their kin.

use futures::{StreamExt, stream};

use super::call::Passed;
use super::definitions;
use super::{Execution, Interpreter, ResultSet, description, linked};
use crate::command::results;
use crate::error::Result;
use crate::sql::Name;
use crate::types::Facets;
use crate::types::{Column, Value};
use crate::work::{self, Meter};
use crate::{bail, error};

pub struct SystemProcedure {
    pub name: &'static str,
    /// Its own parameters. Any further arguments are for the text that it runs.
    parameters: &'static [&'static str],
    takes_more: bool,
}

pub const fn procedure(name: &'static str, parameters: &'static [&'static str], takes_more: bool) -> SystemProcedure {
    SystemProcedure { name, parameters, takes_more }
}

const EXECUTE_SQL: SystemProcedure = procedure("sp_executesql", &["@stmt", "@params"], true);
const PROCEDURES: &[SystemProcedure] = &[
    EXECUTE_SQL,
    procedure("sp_prepare", &["@handle", "@params", "@stmt", "@options"], false),
    procedure("sp_execute", &["@handle"], true),
    procedure("sp_prepexec", &["@handle", "@params", "@stmt"], true),
    procedure("sp_unprepare", &["@handle"], false),
    procedure("sp_describe_first_result_set", &["@tsql", "@params", "@browse_information_mode"], false),
];

pub fn names<'a>() -> impl Iterator<Item = &'a str> {
    PROCEDURES.iter().chain(linked::PROCEDURES).chain(definitions::PROCEDURES).map(|procedure| procedure.name)
}

/// They are in every schema and database, as in `master.sys.sp_executesql`.
pub fn find(name: &[Name]) -> Option<&'static SystemProcedure> {
    PROCEDURES
        .iter()
        .chain(linked::PROCEDURES)
        .chain(definitions::PROCEDURES)
        .find(|procedure| name.last().is_some_and(|name| name.matches(procedure.name)))
}

/// A system procedure's arguments.
pub struct Arguments {
    pub procedure: &'static SystemProcedure,
    own: Vec<Option<Passed>>,
    more: Vec<Passed>,
}

impl Arguments {
    fn new(procedure: &'static SystemProcedure, passed: Vec<Passed>) -> Result<Self> {
        let (mut own, mut more) = (vec![None; procedure.parameters.len()], Vec::new());
        for (position, argument) in passed.into_iter().enumerate() {
            let name = argument.name.as_deref().map(|name| if name == "@statement" { "@stmt" } else { name });
            let place =
                name.map_or(Some(position), |name| procedure.parameters.iter().position(|known| *known == name));
            match (place.and_then(|place| own.get_mut(place)).filter(|slot| slot.is_none()), name) {
                (Some(slot), _) => *slot = Some(argument),
                (None, _) if procedure.takes_more => more.push(argument),
                (None, Some(name)) => {
                    return Err(error!(UNDEFINED_PARAMETER, "{} has no parameter {name}", procedure.name)
                        .suggest(name, procedure.parameters));
                }
                (None, None) => bail!(TOO_MANY_ARGUMENTS, "{} takes at most {position} arguments", procedure.name),
            }
        }
        Ok(Self { procedure, own, more })
    }

    fn get(&self, name: &str) -> Option<&Passed> {
        self.own[self.procedure.parameters.iter().position(|known| *known == name)?].as_ref()
    }

    pub fn text(&self, name: &str) -> Option<String> {
        self.get(name)?.value.as_ref()?.0.to_text(crate::types::Zone::UTC)
    }

    pub fn required(&self, name: &str) -> Result<String> {
        self.text(name).ok_or_else(|| error!(UNDEFINED_PARAMETER, "{} needs a value for {name}", self.procedure.name))
    }
}

impl Interpreter<'_> {
    /// `EXEC ('text')`.
    pub(super) async fn execute_sql(
        &mut self,
        execution: &mut Execution,
        passed: Vec<Passed>,
    ) -> Result<Option<ResultSet>> {
        self.system_call(execution, &EXECUTE_SQL, passed).await
    }

    pub(super) async fn system_call(
        &mut self,
        execution: &mut Execution,
        procedure: &'static SystemProcedure,
        passed: Vec<Passed>,
    ) -> Result<Option<ResultSet>> {
        let arguments = Arguments::new(procedure, passed)?;
        if linked::PROCEDURES.iter().any(|linked| linked.name == procedure.name) {
            return Box::pin(self.linked_call(&arguments)).await;
        }
        if definitions::PROCEDURES.iter().any(|own| own.name == procedure.name) {
            return Box::pin(self.definition_call(&arguments)).await.map(|()| None);
        }
        let mut declarations = arguments.text("@params").unwrap_or_default();
        let text = match procedure.name {
            "sp_describe_first_result_set" => return self.describe_first_result(execution, &arguments).await.map(Some),
            "sp_unprepare" if execution.probe.is_some() => return Ok(None),
            "sp_execute" | "sp_unprepare" => {
                let handle = arguments.required("@handle")?;
                let scripts = self.host.scripts_mut();
                let found = handle
                    .parse()
                    .ok()
                    .and_then(|number| scripts.handles.get_key_value(&number).map(|(key, kept)| (*key, kept.clone())));
                let (number, kept) = found.ok_or_else(|| {
                    error!(INVALID_SQL_STATEMENT_NAME, "there is no prepared statement with handle {handle}")
                })?;
                if procedure.name == "sp_unprepare" {
                    scripts.handles.remove(&number);
                    return Ok(None);
                }
                declarations = kept.0;
                kept.1
            }
            // As in SQL Server, NULL is no text, and nothing is run.
            "sp_executesql" => arguments.text("@stmt").unwrap_or_default(),
            _ => arguments.required("@stmt")?,
        };
        let only_prepares = procedure.name == "sp_prepare";
        let frame =
            self.dynamic(execution, &text, &declarations, (!only_prepares).then(|| arguments.more.clone())).await?;
        if procedure.name.starts_with("sp_prep") && execution.probe.is_none() {
            let handle = self.keep_handle(declarations, text)?;
            if let Some(variable) = arguments.get("@handle").and_then(|handle| handle.output.clone()) {
                self.assign(execution, &variable, (Value::int(handle.into()), Facets::NONE)).await?;
            }
        }
        if !only_prepares {
            return self.descend(execution, frame).await;
        }
        if arguments.text("@options").is_some_and(|options| options == "0") {
            return Ok(None);
        }
        Ok(self.probe(frame, &[], execution.level() + 1).await?.map(|columns| (stream::empty().boxed(), columns)))
    }

    fn keep_handle(&mut self, declarations: String, text: String) -> Result<i32> {
        let most = self.host.context().instance.limits.prepared_statements;
        let scripts = self.host.scripts_mut();
        if scripts.handles.len() >= most {
            bail!(CONFIGURATION_LIMIT_EXCEEDED, "a connection can have at most {most} prepared statements");
        }
        scripts.last_handle = scripts.last_handle.wrapping_add(1);
        let handle = scripts.last_handle;
        let meter = Meter::holding(declarations.len() + text.len());
        work::check_held()?;
        scripts.handles.insert(handle, (declarations, text, meter));
        Ok(handle)
    }

    async fn describe_first_result(&mut self, execution: &mut Execution, arguments: &Arguments) -> Result<ResultSet> {
        if arguments.text("@browse_information_mode").is_some_and(|mode| mode != "0") {
            bail!(FEATURE_NOT_SUPPORTED, "@browse_information_mode other than 0 is not supported");
        }
        let mut described = None;
        if execution.probe.is_none() {
            let frame = self
                .dynamic(execution, &arguments.required("@tsql")?, &arguments.text("@params").unwrap_or_default(), None)
                .await?;
            described = self.probe(frame, &[], execution.level() + 1).await?;
        }
        let columns = description::DESCRIPTION.map(|(name, ty)| Column::new(name, ty));
        results::rows_of_text(
            &columns,
            described.iter().flat_map(|all| all.iter()).zip(1..).map(description::describe_column),
        )
    }
}
