//! Matching by PostgreSQL's rules, where the `regex` crate's would give another text or other groups.
//!
//! The crate takes the first way that matches. PostgreSQL takes the longest or the shortest match, and then gives each
//! part in turn as much or as little as leaves the rest a match. So this works on sets of offsets: those that a part
//! can reach going forward, and those from which the rest can reach the end.

use std::collections::HashSet;
use std::ops::Range;
use std::rc::Rc;

use regex_automata::util::look::{Look, LookMatcher};
use regex_syntax::hir::ClassUnicode;

use super::syntax::{Kind, Node, Pattern};
use crate::error::Result;
use crate::work;

/// Byte offsets in rising order.
type Offsets = Vec<usize>;

/// The span of each group, of which the whole match is the first.
pub type Spans = Vec<Option<Range<usize>>>;

#[derive(Clone, Copy, PartialEq)]
enum Way {
    Forward,
    Backward,
}

struct Search<'a> {
    text: &'a str,
    ignores_case: bool,
    spans: Spans,
}

/// The match that starts exactly at a byte offset, if there is one.
pub fn match_at(pattern: &Pattern, text: &str, start: usize) -> Result<Option<Spans>> {
    let mut search = Search { text, ignores_case: pattern.ignores_case, spans: vec![None; pattern.groups + 1] };
    let mut ends = preferred_last(search.reach(&pattern.root, &[start], Way::Forward, false)?, &pattern.root);
    while let Some(end) = ends.pop() {
        if search.divide(&pattern.root, start..end)? {
            search.spans[0] = Some(start..end);
            return Ok(Some(search.spans));
        }
    }
    Ok(None)
}

fn preferred_last(mut ends: Offsets, node: &Node) -> Vec<usize> {
    if node.is_greedy == Some(false) {
        ends.reverse();
    }
    ends
}

fn sorted(mut offsets: Vec<usize>) -> Offsets {
    offsets.sort_unstable();
    offsets.dedup();
    offsets
}

impl Search<'_> {
    fn step(&self, class: &ClassUnicode, at: usize, way: Way) -> Option<usize> {
        let c = if way == Way::Forward { self.text[at..].chars().next() } else { self.text[..at].chars().next_back() }?;
        let range = class.ranges().get(class.ranges().partition_point(|range| range.end() < c))?;
        (range.start() <= c).then(|| if way == Way::Forward { at + c.len_utf8() } else { at - c.len_utf8() })
    }

    /// The offsets that a node leads to. A back reference counts as any text that its group could have captured, for
    /// which `is_copy` lifts the anchors.
    fn reach(&self, node: &Node, from: &[usize], way: Way, is_copy: bool) -> Result<Offsets> {
        work::check()?;
        Ok(match &node.kind {
            _ if from.is_empty() => Vec::new(),
            Kind::Class(class) => from.iter().filter_map(|at| self.step(class, *at, way)).collect(),
            Kind::Anchor(_) | Kind::Around { .. } if is_copy => from.to_vec(),
            Kind::Anchor(look) => {
                let (look, matcher) = (Look::from_repr(look.as_repr()), LookMatcher::new());
                from.iter()
                    .copied()
                    .filter(|at| look.is_some_and(|look| matcher.matches(look, self.text.as_bytes(), *at)))
                    .collect()
            }
            Kind::Around { is_behind, is_negated, inner } => {
                let (mut kept, way) = (Vec::new(), if *is_behind { Way::Backward } else { Way::Forward });
                for at in from {
                    kept.extend((self.reach(inner, &[*at], way, false)?.is_empty() == *is_negated).then_some(*at));
                }
                kept
            }
            Kind::Sequence(parts) => {
                let next = |offsets: Offsets, part: &Rc<Node>| self.reach(part, &offsets, way, is_copy);
                if way == Way::Forward {
                    parts.iter().try_fold(from.to_vec(), next)
                } else {
                    parts.iter().try_rfold(from.to_vec(), next)
                }?
            }
            Kind::Choice(parts) => {
                let each = parts.iter().map(|part| self.reach(part, from, way, is_copy));
                sorted(each.collect::<Result<Vec<_>>>()?.concat())
            }
            Kind::Repeat { min, max, inner } => self.repeat(inner, (*min, *max), from, way, is_copy)?,
            Kind::Group(_, inner) => self.reach(inner, from, way, is_copy)?,
            Kind::Reference(_, inner) => self.reach(inner, from, way, true)?,
        })
    }

    fn repeat(
        &self,
        inner: &Node,
        (min, max): (u32, Option<u32>),
        from: &[usize],
        way: Way,
        is_copy: bool,
    ) -> Result<Offsets> {
        let mut front = (0..min).try_fold(from.to_vec(), |offsets, _| self.reach(inner, &offsets, way, is_copy))?;
        if let (Kind::Class(class), None) = (&inner.kind, max) {
            return self.run_through(class, front, way);
        }
        let mut all: HashSet<usize> = front.iter().copied().collect();
        for _ in min..max.unwrap_or(u32::MAX) {
            front = self.reach(inner, &front, way, is_copy)?;
            front.retain(|at| all.insert(*at));
            if front.is_empty() {
                break;
            }
        }
        Ok(sorted(all.into_iter().collect()))
    }

    /// `class*`, in one pass.
    fn run_through(&self, class: &ClassUnicode, mut from: Offsets, way: Way) -> Result<Offsets> {
        let (mut all, is_forward) = (Vec::<usize>::new(), way == Way::Forward);
        if !is_forward {
            from.reverse();
        }
        for start in from {
            let is_passed = all.last().is_some_and(|last| if is_forward { start <= *last } else { start >= *last });
            for at in std::iter::successors((!is_passed).then_some(start), |at| self.step(class, *at, way)) {
                work::check()?;
                all.push(at);
            }
        }
        if !is_forward {
            all.reverse();
        }
        Ok(all)
    }

    /// Sets the groups of a node that [`Self::reach`] has found to span this text. Only a back reference can fail it, and
    /// then no group is changed.
    fn divide(&mut self, node: &Node, span: Range<usize>) -> Result<bool> {
        let before = node.refers_back.then(|| self.spans.clone());
        let holds = match &node.kind {
            _ if !node.captures => true,
            Kind::Group(number, inner) => {
                self.spans[*number] = Some(span.clone());
                self.divide(inner, span)?
            }
            Kind::Reference(number, _) => self.spans[*number].clone().is_some_and(|group| {
                let (captured, here) = (&self.text[group], &self.text[span]);
                captured == here || self.ignores_case && captured.to_lowercase() == here.to_lowercase()
            }),
            Kind::Choice(parts) => self.divide_choice(parts, span)?,
            Kind::Sequence(parts) => self.divide_sequence(parts, span)?,
            Kind::Repeat { min: min @ 1.., max, inner } if !node.refers_back => {
                // The groups are those of the last round, and the rounds before it are one part.
                let last = self.reach(inner, &[span.end], Way::Backward, false)?;
                let mut cuts =
                    self.repeat(inner, (min - 1, max.map(|max| max - 1)), &[span.start], Way::Forward, false)?;
                cuts.retain(|cut| last.binary_search(cut).is_ok());
                self.divide(inner, preferred_last(cuts, node).pop().unwrap_or(span.start)..span.end)?
            }
            Kind::Repeat { min, max, inner } => self.divide_rounds(inner, (*min, *max), span)?,
            Kind::Class(_) | Kind::Anchor(_) | Kind::Around { .. } => true,
        };
        if let Some(before) = before.filter(|_| !holds) {
            self.spans = before;
        }
        Ok(holds)
    }

    fn spans_exactly(&self, node: &Node, span: &Range<usize>) -> Result<bool> {
        Ok(self.reach(node, &[span.start], Way::Forward, false)?.binary_search(&span.end).is_ok())
    }

    fn divide_choice(&mut self, parts: &[Rc<Node>], span: Range<usize>) -> Result<bool> {
        for part in parts {
            if self.spans_exactly(part, &span)? && self.divide(part, span.clone())? {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// The ends that a part can have from `start` and that are `allowed`, the preferred one last.
    fn cuts(&self, part: &Node, start: usize, allowed: &Offsets) -> Result<Vec<usize>> {
        let mut ends = self.reach(part, &[start], Way::Forward, false)?;
        ends.retain(|end| allowed.binary_search(end).is_ok());
        Ok(preferred_last(ends, part))
    }

    fn clear(&mut self, node: &Node) {
        match &node.kind {
            Kind::Reference(..) => return,
            Kind::Group(number, _) => self.spans[*number] = None,
            _ => {}
        }
        node.kind.parts().iter().filter(|part| part.captures).for_each(|part| self.clear(part));
    }

    fn divide_sequence(&mut self, parts: &[Rc<Node>], span: Range<usize>) -> Result<bool> {
        // For each part, the offsets from which those after it can reach the end.
        let mut allowed = vec![vec![span.end]; parts.len()];
        for at in (1..parts.len()).rev() {
            allowed[at - 1] = self.reach(&parts[at], &allowed[at], Way::Backward, false)?;
        }
        let mut tried = vec![(span.start, self.cuts(&parts[0], span.start, &allowed[0])?)];
        while let Some((start, cuts)) = tried.last_mut() {
            let (start, cut, at) = (*start, cuts.pop(), tried.len() - 1);
            self.clear(&parts[at]);
            match cut {
                None => drop(tried.pop()),
                Some(cut) if !self.divide(&parts[at], start..cut)? => {}
                Some(_) if at + 1 == parts.len() => return Ok(true),
                Some(cut) => tried.push((cut, self.cuts(&parts[at + 1], cut, &allowed[at + 1])?)),
            }
        }
        Ok(false)
    }

    /// Cuts a text into rounds, each as long or as short as the repeated part likes. Only those at the end are empty.
    fn divide_rounds(&mut self, inner: &Node, (min, max): (u32, Option<u32>), span: Range<usize>) -> Result<bool> {
        let end = span.end..span.end;
        if span.is_empty() {
            let tries_once = (min > 0 || inner.is_greedy != Some(false)) && self.spans_exactly(inner, &end)?;
            return Ok(tries_once && self.divide(inner, end)? || min == 0);
        }
        let allowed = self.repeat(inner, (0, max), &[span.end], Way::Backward, false)?;
        let mut tried = vec![(span.start, self.cuts(inner, span.start, &allowed)?)];
        while let Some((start, cuts)) = tried.last_mut() {
            let (start, cut, rounds) = (*start, cuts.pop(), tried.len() as u32);
            self.clear(inner);
            match cut {
                None => drop(tried.pop()),
                Some(cut) if cut == start || !self.divide(inner, start..cut)? => {}
                Some(cut)
                    if cut == span.end
                        && (rounds >= min
                            || self.spans_exactly(inner, &end)? && self.divide(inner, end.clone())?) =>
                {
                    return Ok(true);
                }
                Some(cut) if max.is_none_or(|max| rounds < max) => tried.push((cut, self.cuts(inner, cut, &allowed)?)),
                Some(_) => {}
            }
        }
        Ok(false)
    }
}
