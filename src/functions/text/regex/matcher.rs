//! Runs a regular expression so that it can be stopped.
//!
//! The crate's search cannot be interrupted, and at worst takes the text's length times the pattern's. Where that could
//! be long, the crate's automaton is run here, one byte at a time.

use std::cell::OnceCell;
use std::ops::Range;
use std::rc::Rc;

use regex_automata::nfa::thompson::{self, NFA, State};
use regex_automata::util::primitives::{NonMaxUsize, StateID};
use regex_automata::{Input, meta};
use regex_syntax::hir::{Hir, HirKind};

use super::posix;
use super::syntax::{Kind, Pattern, too_complex};
use crate::error::Result;
use crate::work;

/// The most steps that are left to the crate in one call, which at worst take some tenths of a second.
const MAX_UNCHECKED_STEPS: usize = 20_000_000;

/// The crate keeps the bounds of each group for each state of the automaton.
const MAX_UNCHECKED_BYTES: usize = 16 << 20;

pub struct Matcher {
    regex: meta::Regex,
    syntax: Hir,
    pattern: Pattern,
    /// Whether the crate matches exactly the texts that PostgreSQL does, and whether it also finds the same spans.
    is_exact: bool,
    is_plain: bool,
    /// The longest text that the crate may search, if any.
    quick_length: Option<usize>,
    automaton: OnceCell<NFA>,
}

/// The start and the end of each group, of which the whole match is the first.
#[derive(Clone)]
pub struct Match(Vec<Option<NonMaxUsize>>);

impl Match {
    pub fn groups(&self) -> usize {
        self.0.len() / 2
    }

    pub fn group(&self, number: usize) -> Option<Range<usize>> {
        let [start, end] = self.0.as_chunks::<2>().0.get(number)?;
        Some((*start)?.get()..(*end)?.get())
    }

    pub fn whole(&self) -> Range<usize> {
        self.group(0).unwrap_or_default()
    }
}

impl Matcher {
    pub fn new(pattern: Pattern) -> Result<Self> {
        let syntax = pattern.root.to_hir(false);
        let is_exact = pattern.root.all(&|node| !matches!(node.kind, Kind::Around { .. } | Kind::Reference(..)));
        // Where only single characters repeat, and all with one greed, the first way to match is the longest or the shortest.
        let is_plain = is_exact
            && pattern.root.all(&|node| match &node.kind {
                Kind::Repeat { inner, .. } => {
                    matches!(inner.kind, Kind::Class(_))
                        && node.is_greedy.is_none_or(|own| Some(own) == pattern.root.is_greedy)
                }
                kind => !matches!(kind, Kind::Choice(_)),
            });
        let regex = meta::Builder::new().build_from_hir(&syntax).map_err(|_| too_complex())?;
        let is_small = regex.memory_usage().saturating_mul(regex.captures_len()) <= MAX_UNCHECKED_BYTES;
        let quick_length = is_small.then(|| MAX_UNCHECKED_STEPS / positions(&syntax).max(1));
        Ok(Self { regex, syntax, pattern, is_exact, is_plain, quick_length, automaton: OnceCell::new() })
    }

    fn is_quick(&self, length: usize) -> bool {
        self.quick_length.is_some_and(|longest| length <= longest)
    }

    pub fn is_match(&self, text: &str) -> Result<bool> {
        Ok(match self.is_exact {
            true if self.is_quick(text.len()) => self.regex.is_match(text),
            true => self.first_way(text, 0)?.is_some(),
            false => self.find(text, 0)?.is_some(),
        })
    }

    /// The first match that starts at or after a byte offset.
    pub fn find(&self, text: &str, mut from: usize) -> Result<Option<Match>> {
        if self.is_plain && self.regex.captures_len() == self.pattern.groups + 1 {
            return self.first_way(text, from);
        }
        while let Some(candidate) = self.first_way(text, from)? {
            let start = candidate.whole().start;
            if let Some(spans) = posix::match_at(&self.pattern, text, start)? {
                let bounds =
                    spans.into_iter().flat_map(|span| [span.as_ref().map(|it| it.start), span.map(|it| it.end)]);
                return Ok(Some(Match(bounds.map(|bound| bound.and_then(NonMaxUsize::new)).collect())));
            }
            let Some(first) = text[start..].chars().next() else { break };
            from = start + first.len_utf8();
        }
        Ok(None)
    }

    /// The match that the crate would find.
    fn first_way(&self, text: &str, from: usize) -> Result<Option<Match>> {
        work::check()?;
        let mut found = Match(vec![None; self.regex.captures_len() * 2]);
        if self.is_quick(text.len() - from) {
            return Ok(self.regex.search_slots(&Input::new(text).range(from..), &mut found.0).map(|_| found));
        }
        let automaton = match self.automaton.get() {
            Some(automaton) => automaton,
            None => {
                let built = thompson::Compiler::new().build_from_hir(&self.syntax).map_err(|_| too_complex())?;
                self.automaton.get_or_init(|| built)
            }
        };
        Search::new(automaton, text).run(from, found.into())
    }
}

/// How many places in a pattern a search may be at, at once.
fn positions(syntax: &Hir) -> usize {
    let inside = syntax.kind().subs().iter().map(positions).fold(1, usize::saturating_add);
    match syntax.kind() {
        HirKind::Literal(literal) => literal.0.len(),
        HirKind::Repetition(repeat) => inside.saturating_mul(repeat.max.unwrap_or(repeat.min).max(1) as usize),
        _ => inside,
    }
}

/// A way to match the text so far.
type Thread = (StateID, Rc<Match>);

/// Follows all the ways at once, the preferred ones first.
struct Search<'a> {
    automaton: &'a NFA,
    text: &'a str,
    /// For each state, one more than the last offset at which a thread reached it.
    reached: Vec<usize>,
    threads: Vec<Thread>,
    pending: Vec<Thread>,
}

impl<'a> Search<'a> {
    fn new(automaton: &'a NFA, text: &'a str) -> Self {
        Self { automaton, text, reached: vec![0; automaton.states().len()], threads: Vec::new(), pending: Vec::new() }
    }

    fn run(mut self, from: usize, empty: Rc<Match>) -> Result<Option<Match>> {
        let (bytes, mut current, mut found) = (self.text.as_bytes(), Vec::new(), None);
        for at in from..=bytes.len() {
            if found.is_none() && self.text.is_char_boundary(at) {
                self.add((self.automaton.start_anchored(), empty.clone()), at)?;
            } else if found.is_some() && self.threads.is_empty() {
                break;
            }
            std::mem::swap(&mut current, &mut self.threads);
            for (state, groups) in current.drain(..) {
                let next = match self.automaton.state(state) {
                    State::ByteRange { trans } => trans.matches(bytes, at).then_some(trans.next),
                    State::Sparse(transitions) => transitions.matches(bytes, at),
                    State::Dense(transitions) => transitions.matches(bytes, at),
                    State::Match { .. } => {
                        found = Some(groups);
                        break;
                    }
                    _ => None,
                };
                if let Some(next) = next {
                    self.add((next, groups), at + 1)?;
                }
            }
        }
        Ok(found.map(Rc::unwrap_or_clone))
    }

    /// Adds the threads that one leads to without reading a byte.
    fn add(&mut self, thread: Thread, at: usize) -> Result<()> {
        self.pending.push(thread);
        while let Some((state, mut groups)) = self.pending.pop() {
            work::check()?;
            if std::mem::replace(&mut self.reached[state.as_usize()], at + 1) == at + 1 {
                continue;
            }
            match self.automaton.state(state) {
                State::Look { look, next } => {
                    if self.automaton.look_matcher().matches(*look, self.text.as_bytes(), at) {
                        self.pending.push((*next, groups));
                    }
                }
                State::Union { alternates } => {
                    self.pending.extend(alternates.iter().rev().map(|next| (*next, groups.clone())));
                }
                State::BinaryUnion { alt1, alt2 } => self.pending.extend([(*alt2, groups.clone()), (*alt1, groups)]),
                State::Capture { next, slot, .. } => {
                    Rc::make_mut(&mut groups).0[slot.as_usize()] = NonMaxUsize::new(at);
                    self.pending.push((*next, groups));
                }
                _ => self.threads.push((state, groups)),
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use rand::prelude::*;

    use super::*;

    fn matcher(pattern: &str) -> Matcher {
        Matcher::new(super::super::syntax::parse(pattern, "").unwrap()).unwrap()
    }

    #[test]
    fn a_plain_pattern_has_the_same_groups_by_either_rule() {
        let parts = ["a", ".", "a*", "(b*)", "(.?)", "[ab]+", "(a.{1,2})", "b{2}", "$"];
        let mut random = StdRng::seed_from_u64(2);
        for round in 0..1_000 {
            let pattern: String = (0..4).map(|_| *parts.choose(&mut random).unwrap()).collect();
            let pattern = if round % 2 == 0 {
                pattern
            } else {
                pattern.replace('?', "??").replace('*', "*?").replace('+', "+?").replace(",2}", ",2}?")
            };
            let (plain, divided) = (matcher(&pattern), Matcher { is_plain: false, ..matcher(&pattern) });
            assert!(plain.is_plain);
            for length in 0..8 {
                let text: String = (0..length).map(|_| *['a', 'b'].choose(&mut random).unwrap()).collect();
                let [plain, divided] = [&plain, &divided].map(|it| it.find(&text, 0).unwrap().map(|it| it.0));
                assert_eq!(plain, divided, "{pattern} in {text:?}");
            }
        }
    }

    #[test]
    fn the_checked_search_finds_what_the_crate_does() {
        let parts = ["a", "b", "é", ".", "(a|ab)", "(b*)", "(a)?", "a+?", "(é|b){2}", "^", "$", r"\y", "[^a]*", "|"];
        let mut random = StdRng::seed_from_u64(1);
        for _ in 0..1_000 {
            let pattern: String = (0..4).map(|_| *parts.choose(&mut random).unwrap()).collect();
            let quick = matcher(&pattern);
            let checked = Matcher { quick_length: None, ..matcher(&pattern) };
            for length in 0..8 {
                let text: String = (0..length).map(|_| *['a', 'b', 'é', ' '].choose(&mut random).unwrap()).collect();
                for (from, _) in text.char_indices().take(2).chain([(text.len(), ' ')]) {
                    let [quick, checked] = [&quick, &checked].map(|it| it.find(&text, from).unwrap().map(|it| it.0));
                    assert_eq!(checked, quick, "{pattern} in {text:?} from {from}");
                }
            }
        }
    }
}
