//! `COPY`.

use super::{Outcome, Session};
use crate::engine::Plan;
use crate::error::Result;
use crate::sql::{CopyTo, Forced};
use crate::types::copy::CopyWriter;
use crate::{bail, error};

impl Session {
    pub(super) async fn copy_to(&self, copy: CopyTo, plan: Plan) -> Result<Outcome> {
        let mut forced = vec![matches!(copy.forced, Forced::All); plan.columns.len()];
        if let Forced::Columns(names) = &copy.forced {
            for name in names {
                let found = name.find(plan.columns.iter().enumerate(), |(_, column)| &column.name)?;
                let missing = || error!(UNDEFINED_COLUMN, "FORCE_QUOTE column \"{name}\" is not among those copied");
                forced[found.ok_or_else(missing)?.0] = true;
            }
        }
        if copy.path.is_some() {
            self.instance.engine.catalog.definitions().rights(&self.user).require_admin("COPY to a file")?;
            bail!(FEATURE_NOT_SUPPORTED, "COPY to a file is not supported");
        }
        let writer = Box::new(CopyWriter::new(copy.format, forced));
        Ok(Outcome::CopyOut(self.rows_of(&plan).await?, plan.columns.into(), writer))
    }
}
