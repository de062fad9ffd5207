//! Sets of row ids. Most statements have a few, which meet their transaction's many.
//!
//! A bitmap takes three allocations for one id, its operations walk both sets, and each savepoint would make the next
//! statement copy it. So a set keeps its latest few ids in a list, beside a bitmap that its copies share.

use std::sync::Arc;

use roaring::RoaringTreemap;

const FEW: usize = 16;

#[derive(Clone, Default)]
pub struct RowIds {
    /// None of these is in `many`.
    few: Vec<u64>,
    many: Option<Arc<RoaringTreemap>>,
}

impl From<RoaringTreemap> for RowIds {
    fn from(ids: RoaringTreemap) -> Self {
        match ids.len() < FEW as u64 {
            true => Self { few: ids.into_iter().collect(), many: None },
            false => Self { few: Vec::new(), many: Some(Arc::new(ids)) },
        }
    }
}

impl RowIds {
    pub fn len(&self) -> u64 {
        self.few.len() as u64 + self.many.as_ref().map_or(0, |many| many.len())
    }

    pub fn is_empty(&self) -> bool {
        self.few.is_empty() && self.many.as_ref().is_none_or(|many| many.is_empty())
    }

    fn contains(&self, id: u64) -> bool {
        self.few.contains(&id) || self.many.as_ref().is_some_and(|many| many.contains(id))
    }

    /// The ids, in no particular order.
    pub fn iter(&self) -> impl Iterator<Item = u64> {
        self.many.iter().flat_map(|many| many.iter()).chain(self.few.iter().copied())
    }

    pub fn to_bitmap(&self) -> RoaringTreemap {
        let mut all = self.many.as_deref().cloned().unwrap_or_default();
        all.extend(&self.few);
        all
    }

    /// Returns whether the id is new.
    pub fn insert(&mut self, id: u64) -> bool {
        if let Some(many) = self.many.as_mut().and_then(Arc::get_mut) {
            return !self.few.contains(&id) && many.insert(id);
        }
        if self.contains(id) {
            return false;
        }
        self.few.push(id);
        if self.few.len() >= FEW {
            Arc::make_mut(self.many.get_or_insert_default()).extend(self.few.drain(..));
        }
        true
    }

    pub fn add(&mut self, other: &Self) {
        if let Some(added) = &other.many {
            self.few.retain(|id| !added.contains(*id));
            match &mut self.many {
                Some(many) => *Arc::make_mut(many) |= &**added,
                None => self.many = Some(added.clone()),
            }
        }
        for id in &other.few {
            self.insert(*id);
        }
    }

    pub fn remove(&mut self, other: &Self) {
        self.few.retain(|id| !other.contains(*id));
        if self.many.is_some() && self.overlaps(other) {
            let many = Arc::make_mut(self.many.get_or_insert_default());
            for id in &other.few {
                many.remove(*id);
            }
            if let Some(removed) = &other.many {
                *many -= &**removed;
            }
        }
    }

    pub fn overlaps(&self, other: &Self) -> bool {
        self.few.iter().any(|id| other.contains(*id))
            || other.few.iter().any(|id| self.contains(*id))
            || self.many.as_ref().zip(other.many.as_ref()).is_some_and(|(own, others)| !own.is_disjoint(others))
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use rand::rngs::StdRng;
    use rand::{RngExt, SeedableRng};

    use super::*;

    #[test]
    fn a_set_and_its_copies_hold_what_plain_sets_do() {
        let mut random = StdRng::seed_from_u64(7);
        let mut sets = vec![(RowIds::default(), BTreeSet::new()); 4];
        for _ in 0..20_000 {
            let (other, others) = sets[random.random_range(0..4)].clone();
            let (own, model) = &mut sets[random.random_range(0..4)];
            assert_eq!(own.overlaps(&other), !model.is_disjoint(&others));
            match random.random_range(0..24) {
                0 => (*own, *model) = (other, others),
                1 => {
                    *model = (0..random.random_range(0..40)).map(|_| random.random_range(0..200)).collect();
                    *own = RoaringTreemap::from_iter(&*model).into();
                }
                2 => {
                    own.add(&other);
                    model.extend(others);
                }
                3 | 4 => {
                    own.remove(&other);
                    model.retain(|id| !others.contains(id));
                }
                _ => {
                    let id = random.random_range(0..200);
                    assert_eq!(own.insert(id), model.insert(id));
                }
            }
            assert!(own.to_bitmap().iter().eq(model.iter().copied()));
            assert_eq!((own.len(), own.iter().count()), (model.len() as u64, model.len()));
            assert_eq!(own.is_empty(), model.is_empty());
        }
    }
}
