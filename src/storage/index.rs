//! A hash index that is built once and never changed: from a key's hash to the rows that may have it.
//!
//! It holds no keys, only row addresses sorted into buckets of about four, in one array with no
//! empty slots. That is five bytes a row at any size, where a table that can grow takes up to eleven.
//! The spare bits of an entry hold more of the hash, so a probe seldom looks at a row in vain.

/// Bits of an entry that hold the address.
pub const ADDRESS_BITS: u32 = 24;

const ROWS_PER_BUCKET: usize = 4;

/// Where each bucket starts in this array, and where the last one ends. Then come the entries.
#[derive(Clone, Copy)]
pub struct Index<'a>(pub &'a [u32]);

impl<'a> Index<'a> {
    /// Indexes `addresses`, each under the hash at the same position. A bucket keeps their order.
    pub fn build(hashes: &[u64], addresses: impl DoubleEndedIterator<Item = u32>) -> Vec<u32> {
        let buckets = hashes.len() / ROWS_PER_BUCKET + 1;
        let mut words = vec![0; buckets + 1 + hashes.len()];
        words[0] = buckets as u32 + 1;
        hashes.iter().for_each(|hash| words[bucket(*hash, buckets)] += 1);
        for next in 1..=buckets {
            words[next] += words[next - 1];
        }
        // Each bucket is filled from its end, which leaves its counter at its start.
        for (hash, address) in hashes.iter().rev().zip(addresses.rev()) {
            let start = &mut words[bucket(*hash, buckets)];
            *start -= 1;
            let at = *start as usize;
            words[at] = tag(*hash) << ADDRESS_BITS | address;
        }
        words
    }

    fn starts(self) -> &'a [u32] {
        &self.0[..self.0[0] as usize]
    }

    /// Every address that was indexed under this hash, with an occasional false positive.
    #[inline]
    pub fn candidates(self, hash: u64) -> impl Iterator<Item = u32> + 'a {
        let bucket = bucket(hash, self.starts().len() - 1);
        let entries = &self.0[self.0[bucket] as usize..self.0[bucket + 1] as usize];
        let tagged = entries.iter().filter(move |entry| *entry >> ADDRESS_BITS == tag(hash));
        tagged.map(|entry| address(*entry))
    }

    /// The addresses that have the `same` key as a later address. This reads the index from end to end, which is far
    /// cheaper than a probe for each row.
    pub fn repeats(self, same: impl Fn(u32, u32) -> bool) -> Vec<u32> {
        let mut repeats = Vec::new();
        for bounds in self.starts().windows(2) {
            let entries = &self.0[bounds[0] as usize..bounds[1] as usize];
            // A bit for each tag seen in the bucket. Four tags that share their low bits share a bit.
            let mut met = 0_u64;
            for (at, entry) in entries.iter().enumerate() {
                let bit = 1 << ((entry >> ADDRESS_BITS) % u64::BITS);
                let is_twin =
                    |other: &u32| (other ^ entry) >> ADDRESS_BITS == 0 && same(address(*other), address(*entry));
                if met & bit != 0 {
                    repeats.extend(entries[..at].iter().copied().rev().find(is_twin).map(address));
                }
                met |= bit;
            }
        }
        repeats
    }
}

/// Scales the hash's upper half to any number of buckets, without a division.
fn bucket(hash: u64, buckets: usize) -> usize {
    (((hash >> 32) * buckets as u64) >> 32) as usize
}

fn address(entry: u32) -> u32 {
    entry & ((1 << ADDRESS_BITS) - 1)
}

fn tag(hash: u64) -> u32 {
    u32::from(hash as u8)
}
