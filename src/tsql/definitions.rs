//! The system procedures that change definitions, each as the statement that it stands for.

use super::Interpreter;
use super::system::{Arguments, SystemProcedure, procedure};
use crate::catalog::DEFAULT_SCHEMA;
use crate::error::Result;
use crate::sql::{self, Ddl, Dropped, Kind, Name, NewObject, Part, Property, QualifiedName, Renamed, Statement, Verb};
use crate::{bail, error};

const LEVELS: &[&str] =
    &["@name", "@value", "@level0type", "@level0name", "@level1type", "@level1name", "@level2type", "@level2name"];

pub const PROCEDURES: &[SystemProcedure] = &[
    procedure("sp_rename", &["@objname", "@newname", "@objtype"], false),
    procedure("sp_addtype", &["@typename", "@phystype", "@nulltype"], false),
    procedure("sp_droptype", &["@typename"], false),
    procedure("sp_addextendedproperty", LEVELS, false),
    procedure("sp_updateextendedproperty", LEVELS, false),
    procedure(
        "sp_dropextendedproperty",
        &["@name", "@level0type", "@level0name", "@level1type", "@level1name", "@level2type", "@level2name"],
        false,
    ),
];

impl Interpreter<'_> {
    pub(super) async fn definition_call(&mut self, arguments: &Arguments) -> Result<()> {
        let type_name = || sql::parse_qualified_name(&arguments.required("@typename")?);
        let ddl = match arguments.procedure.name {
            _ if self.settings().fmtonly => return Ok(()),
            "sp_rename" => self.renaming(arguments)?,
            "sp_addtype" => {
                let base = sql::parse_declared_type(&arguments.required("@phystype")?)?;
                let not_null = arguments.text("@nulltype").is_some_and(|words| !words.eq_ignore_ascii_case("null"));
                Ddl::CreateObject {
                    name: type_name()?,
                    if_not_exists: false,
                    object: Box::new(NewObject::Type { base, not_null }),
                }
            }
            "sp_droptype" => {
                Ddl::DropRelation(Kind::Type, Dropped { names: vec![type_name()?], if_exists: false, cascade: false })
            }
            "sp_addextendedproperty" => property(arguments, Verb::Create)?,
            "sp_updateextendedproperty" => property(arguments, Verb::Alter)?,
            _ => property(arguments, Verb::Drop)?,
        };
        self.host.run_step(Statement::Ddl(ddl), &[]).await.map(drop)
    }

    fn renaming(&self, arguments: &Arguments) -> Result<Ddl> {
        let text = arguments.required("@objname")?;
        let parts = sql::parse_dotted_name(&text).unwrap_or_else(|_| text.split('.').map(Name::plain).collect());
        let caller = self.host.context().caller(self.host.txn())?;
        let find = |parts: &[Name]| {
            let name = QualifiedName::from_parts(parts.into()).ok()?;
            Some((caller.find(&name).ok()??.clone(), name))
        };
        let (last, whole, table) = (parts[parts.len() - 1].clone(), find(&parts), find(&parts[..parts.len() - 1]));
        let kind = arguments.text("@objtype").map(|kind| kind.to_lowercase());
        let object = match (kind.as_deref(), whole, table) {
            (None | Some("object" | "userdatatype"), Some((found, name)), _) => {
                Renamed::Relation(Some(found.bare_kind()), name)
            }
            (None | Some("column"), _, Some((table, name)))
                if kind.is_some() || table.columns.iter().any(|column| last.matches(&column.name)) =>
            {
                Renamed::Column(None, name, last)
            }
            (None | Some("index" | "object"), _, Some((_, name))) => Renamed::IndexOf(name, last),
            (None | Some("object"), None, None) => Renamed::Index(QualifiedName::from_parts(parts)?),
            (Some("column" | "index" | "userdatatype"), ..) => bail!(UNDEFINED_OBJECT, "\"{text}\" does not exist"),
            (Some(other), ..) => bail!(FEATURE_NOT_SUPPORTED, "sp_rename of a {other} is not supported"),
        };
        Ok(Ddl::Rename { tag: "ALTER TABLE", object, if_exists: false, to: arguments.name("@newname")? })
    }
}

/// A property of the database is kept as one of its default schema.
fn property(arguments: &Arguments, verb: Verb) -> Result<Ddl> {
    let kind = |parameter| arguments.text(parameter).map(|kind| kind.to_lowercase());
    let schema = match kind("@level0type").as_deref() {
        None => Name::exact(DEFAULT_SCHEMA),
        Some("schema" | "user") => arguments.name("@level0name")?,
        Some(other) => return Err(error!(FEATURE_NOT_SUPPORTED, "an extended property of a {other} is not supported")),
    };
    let part = match kind("@level2type").as_deref() {
        None => None,
        Some("column") => Some(Part::Column(arguments.required("@level2name")?)),
        Some(_) => Some(Part::of_named(&arguments.required("@level2name")?)),
    };
    let relation = kind("@level1type").map(|_| arguments.name("@level1name")).transpose()?;
    Ok(Ddl::SetProperty {
        schema,
        relation,
        verb,
        property: Property { part, name: arguments.required("@name")?, value: arguments.text("@value") },
    })
}
