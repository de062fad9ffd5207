//! The SQL that is sent to this source.

use crate::source::dialect::Dialect;

pub struct MySqlDialect;

impl Dialect for MySqlDialect {
    fn quote(&self, name: &str) -> String {
        format!("`{}`", name.replace('`', "``"))
    }

    fn marker(&self, number: usize) -> String {
        "?".into()
    }
}
