//! `NEXT VALUE FOR`, which is `nextval('name')`.

use std::sync::Arc;

use datafusion::arrow::array::Int64Array;
use datafusion::logical_expr::Expr;
use datafusion::sql::sqlparser::ast;
use futures::FutureExt;

use super::{Binder, unsupported};
use crate::bail;
use crate::catalog::Object;
use crate::error::Result;
use crate::functions::Typed;
use crate::query::waiting;
use crate::sql::{self, Kind, LockMode, OnLocked, Privilege};
use crate::types::SqlType;

const NAME: &str = "nextval";

pub fn is_call(expr: &Expr) -> bool {
    matches!(expr, Expr::ScalarFunction(call) if call.name() == NAME)
}

impl Binder<'_> {
    pub(super) fn next_value(&mut self, args: &[std::borrow::Cow<ast::Expr>]) -> Result<Typed> {
        let name = match args.iter().map(|arg| &**arg).collect::<Vec<_>>()[..] {
            [ast::Expr::Cast { expr, data_type: ast::DataType::Regclass, .. }] => expr.as_ref(),
            [name] => name,
            _ => bail!(UNDEFINED_FUNCTION, "nextval takes the name of a sequence"),
        };
        let name = sql::parse_qualified_name(&self.constant_text(name, "the name of a sequence")?)?;
        if self.recorder.is_some() || self.place.stored.is_some() || self.place.parameters.is_some() {
            return Err(unsupported("a sequence in a view, a cached table or a function"));
        }
        let missing = || self.definitions.missing_relation(&name, &self.place.search_path);
        let (sequence, _) = self.find_relation(&name)?.ok_or_else(missing)?;
        sequence.expect_kind(Kind::Sequence)?;
        if !self.definitions.rights(self.acting_user()).holds(Privilege::Update, &Object::Relation(sequence.id)) {
            self.check(Privilege::Usage, &sequence)?;
        }
        // In T-SQL, the two would have to give one value.
        if self.is_tsql() && self.level()?.sequences.contains(&sequence.id) {
            return Err(unsupported("a second NEXT VALUE FOR one sequence in a row"));
        }
        self.level()?.sequences.push(sequence.id);
        self.locks.tables.push((sequence.id, LockMode::RowExclusive, OnLocked::Wait));
        let (database, own) = (self.engine.database.clone(), self.caller.state.memory_table(&sequence)?.clone());
        let ty = if self.is_tsql() { sequence.columns[0].declaration() } else { SqlType::Int8.into() };
        let next = waiting::call(NAME, self.names.number(), Vec::new(), SqlType::Int8.arrow(), move |_, rows| {
            let (database, sequence, own) = (database.clone(), sequence.clone(), own.clone());
            async move { Ok(Arc::new(Int64Array::from(database.next_values(&sequence, &own, rows).await?)) as _) }
                .boxed()
        });
        Ok(self.cx.convert(Typed::new(next, SqlType::Int8), &ty.ty)?.with(ty.facets))
    }
}
