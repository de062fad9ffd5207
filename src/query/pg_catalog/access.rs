//! Rights as the catalogs show them: access lists, the tables of roles and grants, and the
//! functions such as `has_table_privilege`. All ask `catalog::rights`, as the binder does.

use std::collections::{BTreeMap, BTreeSet};

use super::Objects;
use super::lookup::Args;
use super::objects::{Class, named_oid};
use super::rows::rows;
use super::scan::{Cell, Fill};
use crate::catalog::{Object, PUBLIC, Rights};
use crate::error::Result;
use crate::sql::Privilege;
use crate::{bail, error};

const TABLE_PRIVILEGES: [&str; 7] = ["SELECT", "INSERT", "UPDATE", "DELETE", "TRUNCATE", "REFERENCES", "TRIGGER"];

impl Objects {
    fn rights(&self) -> Rights<'_> {
        self.definitions.rights(&self.caller.user)
    }

    /// The rights of the user with this OID, where 0 is `PUBLIC`.
    fn rights_of(&self, oid: i64) -> Rights<'_> {
        self.definitions.rights(if oid == 0 { PUBLIC } else { self.role(oid).unwrap_or_default() })
    }

    pub fn owner(&self, object: &Object) -> &str {
        self.definitions.owner(object).unwrap_or_else(|| self.first_admin())
    }

    /// Whether the caller may read it. The system's own are open to all, and filter their rows.
    pub fn may_select(&self, class: &Class) -> bool {
        class.relation().is_none_or(|relation| self.rights().may_read(relation.id))
    }

    /// Who holds what on an object, with its owner, and with what a relation has from its schema.
    fn holders(&self, object: &Object) -> BTreeMap<&str, BTreeSet<Privilege>> {
        let mut holders =
            BTreeMap::from([(self.owner(object), self.definitions.privileges(object).iter().copied().collect())]);
        let schema = match object {
            Object::Relation(id) => {
                self.definitions.relations.get(id).map(|found| Object::Schema(found.schema.clone()))
            }
            _ => None,
        };
        let handed_down = schema.iter().flat_map(|schema| {
            self.definitions
                .grants_on(schema)
                .filter(|grant| self.definitions.privileges(object).contains(&grant.privilege))
        });
        for grant in self.definitions.grants_on(object).chain(handed_down) {
            holders.entry(&grant.role).or_insert_with(BTreeSet::new).insert(grant.privilege);
        }
        holders
    }

    /// As in `{ann=r/admin}`. It is NULL while the owner is the only holder.
    pub fn access_list(&self, object: &Object) -> Cell<'static> {
        let (owner, holders) = (self.owner(object), self.holders(object));
        if holders.len() == 1 {
            return Cell::Null;
        }
        let (first, others): (Vec<_>, Vec<_>) = holders.into_iter().partition(|(role, _)| *role == owner);
        Cell::list(first.into_iter().chain(others).map(|(role, held)| access_item(role, held, owner)))
    }

    /// The owner, holder and privilege of each grant on an object that the caller has a part in.
    fn visible_grants(&self, object: &Object) -> Vec<(&str, &str, Privilege)> {
        let (rights, owner) = (self.rights(), self.owner(object));
        let holders =
            self.holders(object).into_iter().filter(|(role, _)| rights.owns(object) || rights.belongs_to(role));
        let shown = |role| if role == PUBLIC { "PUBLIC" } else { role };
        holders
            .flat_map(|(role, held)| held.into_iter().map(move |privilege| (owner, shown(role), privilege)))
            .collect()
    }
}

fn access_item(role: &str, held: impl IntoIterator<Item = Privilege>, owner: &str) -> String {
    let quoted = |role: &str| match role {
        PUBLIC => String::new(),
        _ if role.chars().all(|c| c.is_ascii_alphanumeric() || c == '_') => role.into(),
        _ => crate::sql::quoted(role),
    };
    format!("{}={}/{}", quoted(role), held.into_iter().map(Privilege::letter).collect::<String>(), quoted(owner))
}

/// `acldefault`: what an owner holds on the kind of object that has this letter.
pub fn default_list(objects: &Objects, args: &Args) -> Result<Cell<'static>> {
    use Privilege::{Create, Delete, Execute, Insert, Select, Truncate, Update, Usage};
    let held: &[Privilege] = match args.text(0) {
        "r" => &[Select, Insert, Update, Delete, Truncate],
        "s" => &[Update, Usage],
        "n" => &[Usage, Create],
        "f" => &[Execute],
        _ => &[Usage],
    };
    Ok(Cell::list(objects.role(args.oid(1)).map(|owner| access_item(owner, held.iter().copied(), owner))))
}

/// No password is shown, and the name of a login only to those whose it is.
pub fn fill(table: &str, objects: &Objects, fill: &mut Fill) -> Result<()> {
    let (definitions, rights) = (&objects.definitions, objects.rights());
    let yes_if = |yes: bool| if yes { "YES" } else { "NO" };
    match table {
        "pg_roles" => rows!(fill, definitions.users.values(), |user| {
            oid: named_oid("role", &user.name),
            rolname: &user.name,
            rolsuper: user.admin,
            rolinherit: true,
            rolcreaterole: user.admin,
            rolcreatedb: false,
            rolcanlogin: user.login,
            rolreplication: false,
            rolconnlimit: user.connection_limit.map_or(-1, |limit| limit.try_into().unwrap_or(i32::MAX)),
            rolconfig: (!user.settings.is_empty() && rights.acts_as(&user.name))
                .then(|| Cell::list(user.settings.iter().map(|(name, value)| format!("{name}={value}")))),
            rolpassword: "********",
            rolbypassrls: false,
        }),
        "pg_auth_members" => {
            let pairs = definitions.users.values().flat_map(|user| user.member_of.iter().map(move |of| (user, of)));
            rows!(fill, pairs, |(user, group)| {
                roleid: named_oid("role", group),
                member: named_oid("role", &user.name),
                grantor: named_oid("role", objects.first_admin()),
            })
        }
        "pg_user_mappings" => rows!(fill, &definitions.mappings, |((server, role), login)| {
            umid: named_oid("mapping", &format!("{server}\0{role}")),
            srvid: named_oid("server", server),
            srvname: server,
            umuser: if role == PUBLIC { 0 } else { named_oid("role", role) },
            usename: role,
            umoptions: (rights.admin || role == rights.user).then(|| Cell::list([format!("user={}", login.user)])),
        }),
        "table_privileges" => {
            let grants = definitions.relations.values().flat_map(|relation| {
                objects.visible_grants(&Object::Relation(relation.id)).into_iter().map(move |grant| (relation, grant))
            });
            rows!(fill, grants, |(relation, (owner, holder, privilege))| {
                grantor: *owner,
                grantee: *holder,
                table_catalog: "linkwire",
                table_schema: &relation.schema,
                table_name: &relation.name,
                privilege_type: privilege.name(),
                is_grantable: yes_if(owner == holder),
                with_hierarchy: yes_if(*privilege == Privilege::Select),
            })
        }
        "usage_privileges" => {
            let grants = objects.servers.iter().flat_map(|(server, _)| {
                objects.visible_grants(&Object::Server(server.clone())).into_iter().map(move |grant| (server, grant))
            });
            rows!(fill, grants, |(server, (owner, holder, privilege))| {
                grantor: *owner,
                grantee: *holder,
                object_catalog: "linkwire",
                object_schema: "",
                object_name: *server,
                object_type: "FOREIGN SERVER",
                privilege_type: privilege.name(),
                is_grantable: yes_if(owner == holder),
            })
        }
        _ => {}
    }
    Ok(())
}

pub fn on_table(objects: &Objects, args: &Args) -> Result<Cell<'static>> {
    on_class(objects, args, args.text(2))
}

/// The column is given by its name or its number.
pub fn on_column(objects: &Objects, args: &Args) -> Result<Cell<'static>> {
    let Some(class) = objects.class(args.oid(1)) else { return Ok(Cell::Null) };
    let (columns, name) = (class.columns(), args.text(2));
    match name.parse::<i16>() {
        _ if columns.iter().any(|column| column.name == name) => on_class(objects, args, args.text(3)),
        Ok(number) if (1..=columns.len() as i64).contains(&number.into()) => on_class(objects, args, args.text(3)),
        Ok(_) => Ok(Cell::Null),
        Err(_) => bail!(UNDEFINED_COLUMN, "column \"{name}\" of relation \"{}\" does not exist", class.name),
    }
}

fn on_class(objects: &Objects, args: &Args, asked: &str) -> Result<Cell<'static>> {
    let Some(class) = objects.class(args.oid(1)) else { return Ok(Cell::Null) };
    let object = class.relation().map(|relation| Object::Relation(relation.id));
    on_object(&objects.rights_of(args.oid(0)), object, asked, &TABLE_PRIVILEGES)
}

pub fn on_schema(objects: &Objects, args: &Args) -> Result<Cell<'static>> {
    let Some(schema) = objects.schema(args.oid(1)) else { return Ok(Cell::Null) };
    let object = objects.definitions.schemas.contains_key(schema).then(|| Object::Schema(schema.into()));
    on_object(&objects.rights_of(args.oid(0)), object, args.text(2), &["USAGE", "CREATE"])
}

/// The server is given by its name or its OID.
pub fn on_server(objects: &Objects, args: &Args) -> Result<Cell<'static>> {
    let given = args.text(1);
    let mut names = objects.servers.iter().map(|(name, _)| name);
    let server = names.find(|name| *name == given || given.parse() == Ok(named_oid("server", name)));
    let server = server.ok_or_else(|| error!(UNDEFINED_OBJECT, "server \"{given}\" does not exist"))?;
    on_object(&objects.rights_of(args.oid(0)), Some(Object::Server(server.clone())), args.text(2), &["USAGE"])
}

/// No object stands for one of the system's, on which all hold the first of `known` and no more.
fn on_object(rights: &Rights, object: Option<Object>, asked: &str, known: &[&str]) -> Result<Cell<'static>> {
    any_of(asked, known, |name, to_grant| match &object {
        Some(object) => Privilege::named(name)
            .is_some_and(|privilege| rights.holds(privilege, object) && (!to_grant || rights.owns(object))),
        None => name == known[0] && !to_grant,
    })
}

pub fn on_database(objects: &Objects, args: &Args) -> Result<Cell<'static>> {
    let admin = objects.rights_of(args.oid(0)).admin;
    any_of(args.text(2), &["CONNECT", "CREATE", "TEMPORARY", "TEMP"], |name, to_grant| {
        !to_grant && (name == "CONNECT" || name == "CREATE" && admin)
    })
}

pub fn on_role(objects: &Objects, args: &Args) -> Result<Cell<'static>> {
    let (rights, role) = (objects.rights_of(args.oid(0)), objects.role(args.oid(1)).unwrap_or_default());
    any_of(args.text(2), &["MEMBER", "USAGE"], |_, to_grant| rights.admin || !to_grant && rights.belongs_to(role))
}

/// Whether any right in the list `asked` is held. `held` is also told if the right to grant it is meant.
fn any_of(asked: &str, known: &[&str], held: impl Fn(&str, bool) -> bool) -> Result<Cell<'static>> {
    let mut any = false;
    for right in asked.to_uppercase().split(',').map(str::trim) {
        let bare = right.trim_end_matches(" WITH GRANT OPTION").trim_end_matches(" WITH ADMIN OPTION");
        if !known.contains(&bare) {
            bail!(INVALID_PARAMETER_VALUE, "unrecognized privilege type: \"{right}\"");
        }
        any |= held(bare, bare != right);
    }
    Ok(any.into())
}
