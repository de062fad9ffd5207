//! What a statement that is logged as text may have done to a table. All text here is in lower case.

use crate::source::changes::Scope;

pub enum Statement<'a> {
    Begin,
    End,
    Savepoint,
    /// Each of these has the transaction's name.
    XaEnd(&'a str),
    XaCommit(&'a str),
    XaRollback(&'a str),
    /// With its first word.
    Other(&'a str),
}

impl<'a> Statement<'a> {
    /// The source writes the statements that control a transaction itself, so each has one form.
    pub fn of(text: &'a str) -> Self {
        match text.splitn(3, ' ').collect::<Vec<_>>()[..] {
            ["begin"] | ["xa", "start", _] => Self::Begin,
            ["commit" | "rollback"] => Self::End,
            ["savepoint", ..] | ["rollback", "to", _] | ["release", "savepoint", _] => Self::Savepoint,
            ["xa", "end", xid] => Self::XaEnd(xid),
            ["xa", "commit", xid] => Self::XaCommit(xid),
            ["xa", "rollback", xid] => Self::XaRollback(xid),
            _ => Self::Other(first_word(text)),
        }
    }
}

/// A comment that starts with `/*!` holds code.
fn first_word(mut text: &str) -> &str {
    loop {
        text = text.trim_start_matches(|c: char| c.is_whitespace() || c.is_ascii_digit() || c == '(');
        text = if let Some(code) = text.strip_prefix("/*!").or(text.strip_prefix("/*m!")) {
            code
        } else if text.starts_with("/*") {
            text.split_once("*/").unwrap_or_default().1
        } else if text.starts_with('#') || text.starts_with("--") {
            text.split_once('\n').unwrap_or_default().1
        } else {
            return text.split(|c: char| !c.is_ascii_alphabetic()).next().unwrap_or_default();
        };
    }
}

/// `database` is the one that the statement ran in. It errs on the side of doing too much.
pub fn effect(verb: &str, text: &str, database: &str, [schema, table]: &[String; 2]) -> Option<Scope> {
    let is_named = mentions(text, table) && (database == schema || mentions(text, schema));
    match verb {
        "analyze" | "optimize" | "flush" | "grant" | "revoke" => None,
        // One that names another table can still reach this one, by a trigger, a view or a function.
        "insert" | "update" | "delete" | "replace" | "load" | "select" | "do" | "call" | "with" => {
            Some(if is_named { Scope::Compare } else { Scope::Doubtful })
        }
        // MariaDB's `SET STATEMENT ... FOR` can have any statement in it.
        "set" => Some(if is_named { Scope::Redefined } else { Scope::Doubtful }),
        "truncate" => is_named.then_some(Scope::All),
        _ => {
            let drops_database = ["database", "schema"].iter().any(|word| mentions(text, word))
                && (verb == "drop" || mentions(text, "replace"))
                && mentions(text, schema);
            (is_named || drops_database).then_some(Scope::Redefined)
        }
    }
}

/// A name with a quote, or beyond ASCII in a text that is not UTF-8, may be spelt otherwise.
fn mentions(text: &str, name: &str) -> bool {
    let is_part = |c: char| c.is_alphanumeric() || c == '_' || c == '$';
    name.contains(['`', '"'])
        || !name.is_ascii() && text.contains(char::REPLACEMENT_CHARACTER)
        || text
            .match_indices(name)
            .any(|(at, _)| !text[..at].ends_with(is_part) && !text[at + name.len()..].starts_with(is_part))
}
