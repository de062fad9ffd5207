//! The SQL that is sent to this source.

use crate::source::dialect::Dialect;

pub struct SqlServerDialect;

impl Dialect for SqlServerDialect {
    fn quote(&self, name: &str) -> String {
        format!("[{}]", name.replace(']', "]]"))
    }

    fn marker(&self, number: usize) -> String {
        format!("@P{number}")
    }
}
