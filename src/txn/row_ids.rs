//! Sets of row ids. Roaring's own operations walk both sets, and a statement's few ids meet a transaction's many.

use roaring::RoaringTreemap;

const FEW: u64 = 16;

pub fn add(all: &mut RoaringTreemap, ids: &RoaringTreemap) {
    if ids.len() > FEW {
        return *all |= ids;
    }
    for id in ids {
        all.insert(id);
    }
}

pub fn remove(ids: &mut RoaringTreemap, others: &RoaringTreemap) {
    if ids.len().min(others.len()) > FEW {
        return *ids -= others;
    }
    let common: Vec<u64> = common(ids, others).collect();
    for id in common {
        ids.remove(id);
    }
}

pub fn overlap(one: &RoaringTreemap, other: &RoaringTreemap) -> bool {
    if one.len().min(other.len()) > FEW { !one.is_disjoint(other) } else { common(one, other).next().is_some() }
}

fn common<'a>(one: &'a RoaringTreemap, other: &'a RoaringTreemap) -> impl Iterator<Item = u64> {
    let (few, many) = if one.len() <= other.len() { (one, other) } else { (other, one) };
    few.iter().filter(|id| many.contains(*id))
}
