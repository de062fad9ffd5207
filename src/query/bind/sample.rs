//! `TABLESAMPLE`. Every method picks each row on its own, as `BERNOULLI` does.

use datafusion::scalar::ScalarValue;
use datafusion::sql::sqlparser::ast::{TableSample, TableSampleKind, TableSampleQuantity, TableSampleUnit};

use super::from::Joined;
use super::{Binder, unsupported};
use crate::bail;
use crate::error::Result;
use crate::functions::Coercion;
use crate::query::nodes;
use crate::types::{SqlType, Value};

impl Binder<'_> {
    pub(super) fn sampled(&mut self, table: Joined, sample: &TableSampleKind) -> Result<Joined> {
        let (TableSampleKind::BeforeTableAlias(sample) | TableSampleKind::AfterTableAlias(sample)) = sample;
        let TableSample {
            quantity: Some(TableSampleQuantity { value, unit: None | Some(TableSampleUnit::Percent), .. }),
            offset: None,
            seed,
            ..
        } = &**sample
        else {
            return Err(unsupported("TABLESAMPLE of other than a percentage"));
        };
        let share = self.lone_expr(value, "TABLESAMPLE")?;
        let share = self.cx.cast(share, &SqlType::Float8, Coercion::Implicit)?;
        if self.constant(&share)?.is_some_and(|share| !matches!(share.scalar, ScalarValue::Float64(Some(0.0..=100.0))))
        {
            bail!(INVALID_TABLESAMPLE_ARGUMENT, "sample percentage must be between 0 and 100");
        }
        let chance = match seed {
            None => self.cx.call("random", Vec::new())?,
            // The row's key decides, or without one, all of its values.
            Some(seed) => {
                let own =
                    table.scope.tables.iter().flat_map(|own| {
                        own.fields.iter().filter(|it| own.key.is_empty() || own.key.contains(&it.column))
                    });
                let values = own.map(|field| field.typed()).chain([Value::text(seed.value.to_string()).into()]);
                let row = self.cx.convert(self.cx.call("row", values.collect())?, &SqlType::Text)?;
                self.cx.call("chance of", vec![row])?
            }
        };
        let hundredths = self.cx.operator("*", chance, self.cx.number("100")?)?;
        Ok(Joined { plan: nodes::filter(table.plan, vec![hundredths.expr.lt(share.expr)])?, ..table })
    }
}
