//! How each source spells what linkwire means.

pub trait Dialect: Send + Sync {
    /// A name, quoted so that any text is only a name.
    fn quote(&self, name: &str) -> String;

    /// The marker of a statement's parameter, counted from 1.
    fn marker(&self, number: usize) -> String;
}
