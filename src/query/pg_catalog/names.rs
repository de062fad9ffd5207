//! Between an object's OID and its name, as casts to and from `regclass` and its kin go.

use super::objects::{Class, named_oid};
use super::{Objects, types};
use crate::error;
use crate::error::Result;
use crate::functions::quote_ident;
use crate::sql;
use crate::types::CatalogType;

impl Objects {
    /// Whether the class's bare name finds it.
    pub fn is_visible(&self, class: &Class) -> bool {
        let path = self.search_path(true);
        let Some(place) = path.iter().position(|schema| *schema == class.schema) else { return false };
        !path[..place].iter().any(|schema| self.has_class(schema, &class.name))
    }

    pub fn qualified(&self, class: &Class) -> String {
        format!("{}.{}", quote_ident(&class.schema), quote_ident(&class.name))
    }

    /// The shortest name that finds the object. An OID that no object has is its own name.
    pub fn name_of(&self, ty: CatalogType, oid: i64) -> String {
        let name = match ty {
            _ if oid == 0 => Some("-".into()),
            CatalogType::RegClass => self
                .class(oid)
                .map(|class| if self.is_visible(class) { quote_ident(&class.name) } else { self.qualified(class) }),
            CatalogType::RegType => types::with_oid(oid, -1)
                .map(|ty| ty.to_string())
                .or_else(|| Some(types::pseudo_types().find(|it| i64::from(it.oid()) == oid)?.name().into())),
            CatalogType::RegOperator => None,
            CatalogType::RegProc | CatalogType::RegProcedure => {
                let own = types::FUNCTIONS.iter().find(|(own, _)| *own == oid).map(|(_, name)| name.clone());
                own.or_else(|| self.relation(oid).map(|procedure| quote_ident(&procedure.name)))
            }
            CatalogType::RegNamespace => self.schema(oid).map(quote_ident),
            _ => self.role(oid).map(quote_ident),
        };
        name.unwrap_or_else(|| oid.to_string())
    }

    /// The OID of the object that `text` names, as SQL would name it.
    pub fn oid_of(&self, ty: CatalogType, text: &str) -> Result<i64> {
        if let Ok(oid) = text.parse::<u32>() {
            return Ok(oid.into());
        }
        if ty == CatalogType::RegType {
            if let Some(pseudo) = types::pseudo_types().find(|it| text.trim_start_matches("pg_catalog.") == it.name()) {
                return Ok(pseudo.oid().into());
            }
            return Ok(types::oid(&sql::parse_type(text).map_err(|error| error.without_position())?));
        }
        let name =
            sql::parse_qualified_name(text).map_err(|_| error!(INVALID_NAME, "invalid name syntax: \"{text}\""))?;
        let named = |kind: &str, known: Option<&String>| known.map(|name| named_oid(kind, name));
        match ty {
            CatalogType::RegClass => {
                self.find_class(&name)?.ok_or_else(|| error!(UNDEFINED_TABLE, "relation \"{name}\" does not exist"))
            }
            CatalogType::RegOperator => Err(error!(UNDEFINED_FUNCTION, "operator \"{name}\" does not exist")),
            CatalogType::RegProc | CatalogType::RegProcedure => {
                let found = types::FUNCTIONS.iter().find(|(_, own)| name.name.matches(own));
                found
                    .map(|(oid, _)| *oid)
                    .ok_or_else(|| error!(UNDEFINED_FUNCTION, "function \"{name}\" does not exist"))
            }
            CatalogType::RegNamespace => named("schema", name.name.find_local(&self.schemas, |own| own.as_str())?)
                .ok_or_else(|| error!(INVALID_SCHEMA_NAME, "schema \"{name}\" does not exist")),
            _ if name.name.matches(crate::catalog::PUBLIC) => Ok(0),
            // PostgreSQL's predefined roles, of which only admins have the rights.
            _ if name.name.text.starts_with("pg_") => Ok(named_oid("role", &name.name.text)),
            _ => named("role", name.name.find_local(self.definitions.users.keys(), |own| own.as_str())?)
                .ok_or_else(|| error!(UNDEFINED_OBJECT, "role \"{name}\" does not exist")),
        }
    }

    pub fn find_class(&self, name: &sql::QualifiedName) -> Result<Option<i64>> {
        let schemas = match &name.schema {
            Some(schema) => self.schemas.iter().map(String::as_str).filter(|own| schema.matches(own)).collect(),
            None => self.search_path(true),
        };
        for schema in schemas {
            if let Some(class) =
                name.name.find_local(self.classes_like(schema, &name.name.text), |class| &class.name)?
            {
                return Ok(Some(class.oid));
            }
        }
        Ok(None)
    }

    fn has_class(&self, schema: &str, name: &str) -> bool {
        self.classes_like(schema, name).any(|class| class.name == name)
    }
}
