//! Statements on who may do what: users and roles, `GRANT` and `REVOKE`, owners, and source logins.

use datafusion::sql::sqlparser::tokenizer::Token;
use serde::{Deserialize, Serialize};

use super::reader::Reader;
use super::{Name, Options, QualifiedName, Setting};
use crate::error::Result;
use crate::{bail, error};

/// It has no `Debug`, since it holds passwords.
#[derive(Clone)]
pub enum Access {
    CreateRole {
        name: Name,
        if_not_exists: bool,
        attributes: Attributes,
        member_of: Vec<Role>,
    },
    AlterRole {
        role: Role,
        attributes: Attributes,
    },
    DropRole {
        names: Vec<Name>,
        if_exists: bool,
    },
    /// `GRANT`, or without `grant`, `REVOKE`. No privileges stand for `ALL`.
    Privileges {
        grant: bool,
        privileges: Vec<Privilege>,
        on: Target,
        roles: Vec<Role>,
    },
    Membership {
        grant: bool,
        groups: Vec<Role>,
        members: Vec<Role>,
    },
    /// `ALTER ... OWNER TO`, with the statement's tag.
    Owner {
        tag: &'static str,
        of: Target,
        owner: Role,
    },
    Reassign {
        from: Vec<Role>,
        to: Role,
    },
    /// `lenient` is `IF NOT EXISTS` or `IF EXISTS`.
    Mapping {
        verb: Verb,
        lenient: bool,
        role: Role,
        server: Name,
        options: Options,
    },
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Verb {
    Create,
    Alter,
    Drop,
}

/// What is left out stays as it is.
#[derive(Clone, Default)]
pub struct Attributes {
    /// `Some(None)` is `PASSWORD NULL`.
    pub password: Option<Option<String>>,
    pub admin: Option<bool>,
    pub login: Option<bool>,
    /// `Some(None)` is no limit of its own.
    pub connection_limit: Option<Option<u32>>,
    /// A default for the role's connections.
    pub setting: Option<Setting>,
}

#[derive(Clone)]
pub enum Role {
    Public,
    Current,
    Named(Name),
}

#[derive(Clone)]
pub enum Target {
    Relations(Vec<QualifiedName>),
    /// The relations that these schemas hold now.
    AllTablesIn(Vec<Name>),
    Schemas(Vec<Name>),
    Servers(Vec<Name>),
}

/// The catalog keeps these by name.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Privilege {
    Select,
    Insert,
    Update,
    Delete,
    Truncate,
    Execute,
    Usage,
    Create,
}

impl Privilege {
    const ALL: [Self; 8] = [
        Self::Select,
        Self::Insert,
        Self::Update,
        Self::Delete,
        Self::Truncate,
        Self::Execute,
        Self::Usage,
        Self::Create,
    ];

    pub fn name(self) -> &'static str {
        self.spellings().0
    }

    /// How PostgreSQL writes it in an access list.
    pub fn letter(self) -> char {
        self.spellings().1
    }

    pub fn named(name: &str) -> Option<Self> {
        Self::ALL.into_iter().find(|privilege| privilege.name().eq_ignore_ascii_case(name))
    }

    fn spellings(self) -> (&'static str, char) {
        match self {
            Self::Select => ("SELECT", 'r'),
            Self::Insert => ("INSERT", 'a'),
            Self::Update => ("UPDATE", 'w'),
            Self::Delete => ("DELETE", 'd'),
            Self::Truncate => ("TRUNCATE", 'D'),
            Self::Execute => ("EXECUTE", 'X'),
            Self::Usage => ("USAGE", 'U'),
            Self::Create => ("CREATE", 'C'),
        }
    }
}

impl Access {
    pub fn tag(&self) -> &'static str {
        match self {
            Self::CreateRole { .. } => "CREATE ROLE",
            Self::AlterRole { .. } => "ALTER ROLE",
            Self::DropRole { .. } => "DROP ROLE",
            Self::Privileges { grant: true, .. } => "GRANT",
            Self::Privileges { grant: false, .. } => "REVOKE",
            Self::Membership { grant: true, .. } => "GRANT ROLE",
            Self::Membership { grant: false, .. } => "REVOKE ROLE",
            Self::Owner { tag, .. } => tag,
            Self::Reassign { .. } => "REASSIGN OWNED",
            Self::Mapping { verb: Verb::Create, .. } => "CREATE USER MAPPING",
            Self::Mapping { verb: Verb::Alter, .. } => "ALTER USER MAPPING",
            Self::Mapping { verb: Verb::Drop, .. } => "DROP USER MAPPING",
        }
    }
}

/// Attributes that every role has, so that saying them changes nothing.
const GIVEN: [&str; 5] = ["INHERIT", "NOCREATEDB", "NOCREATEROLE", "NOREPLICATION", "NOBYPASSRLS"];
const UNSUPPORTED_ATTRIBUTES: [&str; 9] =
    ["NOINHERIT", "CREATEDB", "CREATEROLE", "REPLICATION", "BYPASSRLS", "VALID UNTIL", "ROLE", "ADMIN", "RENAME"];
const UNSUPPORTED_TARGETS: [&str; 6] =
    ["DATABASE", "FOREIGN DATA WRAPPER", "ALL SEQUENCES", "ALL FUNCTIONS", "ALL PROCEDURES", "ALL ROUTINES"];

impl Reader<'_> {
    pub fn access(&mut self) -> Result<Option<Access>> {
        for (verb, word) in [(Verb::Create, "CREATE"), (Verb::Alter, "ALTER"), (Verb::Drop, "DROP")] {
            if self.take(&format!("{word} USER MAPPING")) {
                return self.mapping(verb).map(Some);
            }
        }
        if self.take("ALTER DEFAULT PRIVILEGES") {
            return Err(error!(FEATURE_NOT_SUPPORTED, "ALTER DEFAULT PRIVILEGES is not supported")
                .hint("GRANT SELECT ON SCHEMA covers a schema's tables and views, also those made later."));
        }
        Ok(Some(if let Some(verb) = self.take_any(&["GRANT", "REVOKE"]) {
            self.grant(verb == "GRANT")?
        } else if let Some(words) = self.take_any(&["CREATE USER", "CREATE ROLE"]) {
            let if_not_exists = self.take("IF NOT EXISTS");
            let (name, mut member_of) = (self.name()?, Vec::new());
            let mut attributes = self.attributes(Some(&mut member_of))?;
            attributes.login.get_or_insert(words == "CREATE USER");
            Access::CreateRole { name, if_not_exists, attributes, member_of }
        } else if self.take_any(&["ALTER USER", "ALTER ROLE"]).is_some() {
            self.alter_role()?
        } else if self.take_any(&["DROP USER", "DROP ROLE"]).is_some() {
            Access::DropRole { if_exists: self.take("IF EXISTS"), names: self.list(Self::name)? }
        } else if self.take("REASSIGN OWNED BY") {
            let from = self.list(Self::role)?;
            self.expect("TO")?;
            Access::Reassign { from, to: self.role()? }
        } else {
            return Ok(None);
        }))
    }

    /// What follows the name in `ALTER ... OWNER TO`.
    pub fn new_owner(&mut self, tag: &'static str, of: Target) -> Result<Access> {
        if !self.take("OWNER TO") {
            bail!(FEATURE_NOT_SUPPORTED, "{tag} is not supported, except with RENAME or OWNER TO");
        }
        Ok(Access::Owner { tag, of, owner: self.role()? })
    }

    pub fn role(&mut self) -> Result<Role> {
        Ok(match self.take_any(&["PUBLIC", "CURRENT_USER", "CURRENT_ROLE", "SESSION_USER", "USER"]) {
            Some("PUBLIC") => Role::Public,
            Some(_) => Role::Current,
            None => match self.name()? {
                name if name.matches("public") => Role::Public,
                name => Role::Named(name),
            },
        })
    }

    fn alter_role(&mut self) -> Result<Access> {
        let role = self.role()?;
        Ok(match self.take_any(&["ADD MEMBER", "DROP MEMBER"]) {
            Some(words) => {
                Access::Membership { grant: words == "ADD MEMBER", groups: vec![role], members: vec![self.role()?] }
            }
            None => {
                let attributes = match self.role_setting()? {
                    None => self.attributes(None)?,
                    setting => Attributes { setting, ..Attributes::default() },
                };
                Access::AlterRole { role, attributes }
            }
        })
    }

    fn role_setting(&mut self) -> Result<Option<Setting>> {
        if self.take("IN DATABASE") && !self.name()?.matches("linkwire") {
            bail!(UNDEFINED_DATABASE, "there is only the database \"linkwire\"");
        }
        Ok(match self.take_any(&["SET", "RESET ALL", "RESET"]) {
            Some("SET") => Some(self.new_setting(false)?),
            Some("RESET") => Some(Setting::Set { name: self.setting_name()?, values: Vec::new(), local: false }),
            Some(_) => Some(Setting::ResetAll),
            None => None,
        })
    }

    fn attributes(&mut self, mut member_of: Option<&mut Vec<Role>>) -> Result<Attributes> {
        let mut attributes = Attributes::default();
        self.take("WITH");
        while !self.at_end() {
            if let Some(word) = self.take_any(&["SUPERUSER", "NOSUPERUSER"]) {
                attributes.admin = Some(word == "SUPERUSER");
            } else if let Some(word) = self.take_any(&["LOGIN", "NOLOGIN"]) {
                attributes.login = Some(word == "LOGIN");
            } else if self.take_any(&["ENCRYPTED PASSWORD", "PASSWORD"]).is_some() {
                self.take_token(&Token::Eq);
                attributes.password = Some(if self.take("NULL") { None } else { Some(self.secret()?) });
            } else if self.take("CONNECTION LIMIT") {
                let limit = self.value()?;
                let invalid = |_| error!(INVALID_PARAMETER_VALUE, "invalid connection limit: {limit}");
                attributes.connection_limit =
                    Some((limit != "-1").then(|| limit.parse().map_err(invalid)).transpose()?);
            } else if let Some(groups) = &mut member_of
                && self.take("IN ROLE")
            {
                groups.extend(self.list(Self::role)?);
            } else if let Some(words) = self.take_any(&UNSUPPORTED_ATTRIBUTES) {
                bail!(FEATURE_NOT_SUPPORTED, "{words} is not supported for a user or role");
            } else if self.take_any(&GIVEN).is_none() {
                return Err(self.expected("PASSWORD, LOGIN, NOLOGIN, SUPERUSER, NOSUPERUSER or CONNECTION LIMIT"));
            }
        }
        Ok(attributes)
    }

    /// A string. The usual syntax error would repeat a password that lacks its quotes.
    fn secret(&mut self) -> Result<String> {
        self.string().map_err(|_| error!(SYNTAX_ERROR, "syntax error: the value must be in single quotes"))
    }

    fn grant(&mut self, grant: bool) -> Result<Access> {
        let direction = if grant { "TO" } else { "FROM" };
        self.refuse_passing_on(&["GRANT OPTION", "ADMIN OPTION"])?;
        let all = self.take_any(&["ALL PRIVILEGES", "ALL"]).is_some();
        let names = if all { Vec::new() } else { self.list(Self::name)? };
        if *self.peek() == Token::LParen {
            return Err(error!(FEATURE_NOT_SUPPORTED, "privileges on columns are not supported")
                .hint("Grant SELECT on a view of those columns."));
        }
        let access = if all || self.at("ON") {
            self.expect("ON")?;
            let on = self.target()?;
            let privileges = names.iter().map(privilege).collect::<Result<_>>()?;
            self.expect(direction)?;
            Access::Privileges { grant, privileges, on, roles: self.list(Self::role)? }
        } else {
            self.expect(direction)?;
            let groups = names.into_iter().map(Role::Named).collect();
            Access::Membership { grant, groups, members: self.list(Self::role)? }
        };
        self.refuse_passing_on(&["WITH GRANT OPTION", "WITH ADMIN OPTION", "GRANTED BY"])?;
        if !grant {
            // Nobody can pass a privilege on, so the two come to the same.
            self.take_any(&["CASCADE", "RESTRICT"]);
        }
        Ok(access)
    }

    fn refuse_passing_on(&mut self, clauses: &[&'static str]) -> Result<()> {
        let Some(clause) = self.take_any(clauses) else { return Ok(()) };
        Err(error!(FEATURE_NOT_SUPPORTED, "{clause} is not supported")
            .hint("Only admins and an object's owner grant. Let a role own it, and each member can."))
    }

    /// T-SQL writes `SCHEMA::name` and `OBJECT::name`.
    fn target(&mut self) -> Result<Target> {
        let names_a_table = |reader: &Self| {
            *reader.peek_nth(1) == Token::Period
                || ["TO", "FROM"].iter().any(|word| reader.peek_nth(1).to_string().eq_ignore_ascii_case(word))
                || *reader.peek_nth(1) == Token::Comma
        };
        if names_a_table(self) {
            return self.list(Self::qualified_name).map(Target::Relations);
        }
        if let Some(kind) = self.take_any(&UNSUPPORTED_TARGETS) {
            return Err(error!(FEATURE_NOT_SUPPORTED, "privileges ON {kind} are not supported")
                .hint("Tables, views, schemas and foreign servers have privileges. Every user may connect."));
        }
        let kind = self.take_any(&[
            "ALL TABLES IN SCHEMA",
            "SCHEMA",
            "FOREIGN SERVER",
            "TABLE",
            "OBJECT",
            "PROCEDURE",
            "FUNCTION",
            "SEQUENCE",
        ]);
        self.take_token(&Token::DoubleColon);
        Ok(match kind {
            Some("ALL TABLES IN SCHEMA") => Target::AllTablesIn(self.list(Self::name)?),
            Some("SCHEMA") => Target::Schemas(self.list(Self::name)?),
            Some("FOREIGN SERVER") => Target::Servers(self.list(Self::name)?),
            _ => Target::Relations(self.list(Self::qualified_name)?),
        })
    }

    fn mapping(&mut self, verb: Verb) -> Result<Access> {
        let lenient = match verb {
            Verb::Create => self.take("IF NOT EXISTS"),
            Verb::Alter => false,
            Verb::Drop => self.take("IF EXISTS"),
        };
        self.expect("FOR")?;
        let role = self.role()?;
        self.expect("SERVER")?;
        let server = self.name()?;
        let option = |reader: &mut Self| {
            let action = if verb == Verb::Alter { reader.take_any(&["ADD", "SET", "DROP"]) } else { None };
            let key = reader.option_name()?;
            reader.take_token(&Token::Eq);
            Ok((key, if action == Some("DROP") { None } else { Some(reader.secret()?) }))
        };
        let options = if verb != Verb::Drop && self.take("OPTIONS") { self.options(option)? } else { Vec::new() };
        Ok(Access::Mapping { verb, lenient, role, server, options })
    }
}

fn privilege(name: &Name) -> Result<Privilege> {
    Privilege::named(&name.text).or(name.matches("exec").then_some(Privilege::Execute)).ok_or_else(|| {
        error!(FEATURE_NOT_SUPPORTED, "the privilege {} is not supported", name.text.to_uppercase())
            .hint(format!("The privileges are {}.", Privilege::ALL.map(Privilege::name).join(", ")))
    })
}
