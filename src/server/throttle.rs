//! Slows the guessing of passwords.
//!
//! Tries for one user from one address get their verdicts in turn, and a wrong one makes its turn
//! last. A right one waits for its turn too: otherwise a guesser could open many connections and
//! take each silence for a no. Other users and other addresses are not held up, so nobody can be
//! locked out from elsewhere.

use std::hash::{BuildHasher, RandomState};
use std::net::IpAddr;
use std::time::Duration;

use dashmap::DashMap;
use tokio::time::Instant;

use crate::error;
use crate::error::Result;

/// The wait after a first failure. It doubles with each further one.
const FIRST_WAIT: Duration = Duration::from_millis(250);
const LONGEST_WAIT: Duration = Duration::from_secs(2);
/// A try whose turn is further off than this is refused, right or wrong.
const LONGEST_QUEUE: Duration = Duration::from_secs(30);
const REMEMBERED_FOR: Duration = Duration::from_secs(600);
/// Past this many, only those with a turn still running are remembered.
const CAPACITY: usize = 10_000;

#[derive(Default)]
pub struct Throttle {
    /// A client chooses the name, so only a hash of it is kept.
    hasher: RandomState,
    failing: DashMap<u64, Failures>,
}

#[derive(Clone, Copy)]
struct Failures {
    next_wait: Duration,
    /// When the last turn ends.
    until: Instant,
}

pub struct Attempt<'a> {
    throttle: &'a Throttle,
    key: u64,
}

impl Throttle {
    pub fn attempt(&self, address: IpAddr, user: &str) -> Attempt<'_> {
        // One IPv6 host can use every address of its /64.
        let network = match address.to_canonical() {
            IpAddr::V6(address) => IpAddr::V6((address.to_bits() >> 64 << 64).into()),
            address => address,
        };
        Attempt { throttle: self, key: self.hasher.hash_one((network, user)) }
    }
}

impl Attempt<'_> {
    /// Returns when the client may learn whether its password was right.
    pub async fn wait(self, right: bool) -> Result<()> {
        let now = Instant::now();
        match self.turn(right, now) {
            Some(end) if end > now => tokio::time::sleep_until(end).await,
            Some(_) => {}
            None => {
                return Err(error!(INVALID_AUTHORIZATION_SPECIFICATION, "too many failed logins from this address")
                    .hint("Try again in a minute."));
            }
        }
        Ok(())
    }

    /// When its turn ends, unless too many are waiting.
    fn turn(&self, right: bool, now: Instant) -> Option<Instant> {
        let (failing, none) = (&self.throttle.failing, Failures { next_wait: FIRST_WAIT, until: now });
        let mut entry = failing.entry(self.key).or_insert(none);
        let last = if now < entry.until + REMEMBERED_FOR { *entry } else { none };
        let (start, wait) = (last.until.max(now), last.next_wait);
        if start > now + LONGEST_QUEUE {
            return None;
        }
        if right {
            drop(entry);
            failing.remove_if(&self.key, |_, failures| failures.until <= now);
            return Some(start);
        }
        *entry = Failures { next_wait: (wait * 2).min(LONGEST_WAIT), until: start + wait };
        drop(entry);
        if failing.len() > CAPACITY {
            failing.retain(|_, failures| failures.until > now);
        }
        Some(start + wait)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn guesses_made_at_once_are_answered_in_turn() {
        let (throttle, now) = (Throttle::default(), Instant::now());
        let waits = |address: &str, user, right, at: Instant| {
            throttle.attempt(address.parse().unwrap(), user).turn(right, at).map(|end| (end - at).as_millis())
        };
        let wrong = [(); 5].map(|()| waits("::1", "ann", false, now));
        assert_eq!(wrong, [250, 750, 1_750, 3_750, 5_750].map(Some));
        assert_eq!(waits("::2", "ann", true, now), Some(5_750));
        assert_eq!([waits("::1", "bob", true, now), waits("127.0.0.1", "ann", true, now)], [Some(0); 2]);

        while waits("::1", "ann", false, now).is_some() {}
        assert_eq!(waits("::1", "ann", true, now), None);
        let later = now + Duration::from_secs(60);
        assert_eq!([waits("::1", "ann", true, later), waits("::1", "ann", false, later)], [Some(0), Some(250)]);
    }
}
