//! Putting other profiles in force while the server runs.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::Caches;
use super::options::{Given, Options};
use super::table::Definition;
use crate::catalog::Relation;
use crate::error::Result;

/// Default options by profile name.
pub type Profiles = BTreeMap<String, Given>;

impl Caches {
    /// Changes nothing if a table could not live under the new profiles. Otherwise each table that they concern
    /// is altered in the background, which takes a full load where `ALTER CACHED TABLE` would.
    pub fn set_profiles(self: &Arc<Self>, profiles: Profiles) -> Result<()> {
        let (old, mut concerned) = (self.profiles.load_full(), Vec::new());
        for Definition { relation, .. } in self.all_tables().iter().map(|table| table.definition()) {
            let Some(given) = relation.cache_options() else { continue };
            let mut names = given.get("profile").map(String::as_str).into_iter().chain(["default"]);
            if names.all(|name| old.get(name) == profiles.get(name)) {
                continue;
            }
            let definition = |options| Definition { relation: relation.clone(), options: Arc::new(options) };
            Options::resolve(given, &profiles)
                .and_then(|options| definition(options).physical_layout(&relation.columns))
                .map_err(|error| error.about(relation.label()))?;
            concerned.push(relation.clone());
        }
        self.profiles.store(Arc::new(profiles));
        for relation in concerned {
            let caches = Arc::clone(self);
            self.spawn(async move {
                if let Err(error) = caches.redefine(&relation, |_: &mut Relation| Ok(()), Arc::new(drop)).await {
                    tracing::error!(table = relation.name, error = error.one_line(), "the table keeps its old options");
                }
            });
        }
        Ok(())
    }
}
