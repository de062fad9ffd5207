//! Matches a `LIKE` pattern: the parts between its `%` are found one after another, each as early as it can be.

use memchr::memmem::Finder;

use crate::error::Result;
use crate::work;

pub struct Pattern {
    /// What comes before the first `%`.
    first: Part,
    middle: Vec<(Part, Finder<'static>)>,
    /// What comes after the last `%`, if there is one.
    last: Option<Part>,
}

/// Literal texts, each after a number of `_`.
#[derive(Default)]
struct Part {
    runs: Vec<(usize, String)>,
    characters: usize,
}

impl Pattern {
    /// A backslash makes the next character literal.
    pub fn parse(pattern: &str) -> Result<Self> {
        let (mut parts, mut part) = (Vec::new(), Part::default());
        let mut characters = pattern.chars();
        while let Some(c) = characters.next() {
            work::check()?;
            match c {
                '%' => parts.push(std::mem::take(&mut part)),
                '_' => part.push_any(),
                '\\' => part.push(characters.next().unwrap_or(c)),
                _ => part.push(c),
            }
        }
        let mut parts = parts.into_iter();
        let Some(first) = parts.next() else { return Ok(Self { first: part, middle: Vec::new(), last: None }) };
        let middle = parts.filter_map(|part| {
            let finder = Finder::new(&part.runs.first()?.1).into_owned();
            Some(work::check().map(|()| (part, finder)))
        });
        Ok(Self { first, middle: middle.collect::<Result<_>>()?, last: Some(part) })
    }

    pub fn matches(&self, text: &str) -> Result<bool> {
        let Some(rest) = strip_runs(text, &self.first.runs) else { return Ok(false) };
        let Some(last) = &self.last else { return Ok(rest.is_empty()) };
        let Some(mut rest) = last.strip_from_end(rest) else { return Ok(false) };
        for (part, finder) in &self.middle {
            let Some(after) = part.find(rest, finder)? else { return Ok(false) };
            rest = after;
        }
        Ok(true)
    }
}

impl Part {
    fn push(&mut self, c: char) {
        match self.runs.last_mut() {
            Some((_, literal)) => literal.push(c),
            None => self.runs.push((0, c.into())),
        }
        self.characters += 1;
    }

    fn push_any(&mut self) {
        match self.runs.last_mut() {
            Some((skipped, literal)) if literal.is_empty() => *skipped += 1,
            _ => self.runs.push((1, String::new())),
        }
        self.characters += 1;
    }

    fn strip_from_end<'a>(&self, text: &'a str) -> Option<&'a str> {
        let Some(back) = self.characters.checked_sub(1) else { return Some(text) };
        let (rest, end) = text.split_at(text.char_indices().nth_back(back)?.0);
        strip_runs(end, &self.runs).map(|_| rest)
    }

    /// What follows its first match. `finder` looks for its first literal.
    fn find<'a>(&self, text: &'a str, finder: &Finder) -> Result<Option<&'a str>> {
        let Some(((skipped, literal), others)) = self.runs.split_first() else { return Ok(Some(text)) };
        let mut unsearched = skip(text, *skipped);
        while let Some(text) = unsearched
            && let Some(start) = finder.find(text.as_bytes())
        {
            if let Some(after) = strip_runs(&text[start + literal.len()..], others) {
                return Ok(Some(after));
            }
            work::check()?;
            unsearched = skip(&text[start..], 1);
        }
        Ok(None)
    }
}

fn skip(text: &str, count: usize) -> Option<&str> {
    let mut characters = text.chars();
    if count > 0 {
        characters.nth(count - 1)?;
    }
    Some(characters.as_str())
}

fn strip_runs<'a>(text: &'a str, runs: &[(usize, String)]) -> Option<&'a str> {
    runs.iter().try_fold(text, |text, (skipped, literal)| skip(text, *skipped)?.strip_prefix(literal.as_str()))
}

#[cfg(test)]
mod tests {
    use rand::prelude::*;

    use super::*;

    fn by_definition(text: &[char], pattern: &[char]) -> bool {
        match (pattern, text) {
            ([], _) => text.is_empty(),
            (['%', rest @ ..], _) => (0..=text.len()).any(|start| by_definition(&text[start..], rest)),
            (['_', rest @ ..], [_, text @ ..]) => by_definition(text, rest),
            (['\\', c, rest @ ..] | [c, rest @ ..], [first, text @ ..]) => c == first && by_definition(text, rest),
            _ => false,
        }
    }

    #[test]
    fn a_pattern_matches_what_its_definition_says() {
        let mut random = StdRng::seed_from_u64(1);
        let mut some = |from: &[char]| -> Vec<char> {
            (0..random.random_range(0..7)).map(|_| *from.choose(&mut random).unwrap()).collect()
        };
        for _ in 0..50_000 {
            let (text, pattern) = (some(&['a', 'a', 'é', '%']), some(&['a', 'é', '%', '%', '_', '\\']));
            let found = Pattern::parse(&String::from_iter(&pattern)).unwrap().matches(&String::from_iter(&text));
            assert_eq!(found.unwrap(), by_definition(&text, &pattern), "{text:?} LIKE {pattern:?}");
        }
    }
}
