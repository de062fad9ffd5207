//! Hints on a whole statement: `OPTION (RECOMPILE, MAXRECURSION 0)` and `{option DISABLE_DATA_CACHE_IMMEDIATE}`.
//!
//! They are taken out of the tokens, since they stand where sqlparser expects nothing. Most steer SQL Server's planner,
//! and change no answer.

use datafusion::sql::sqlparser::tokenizer::{Location, Token, TokenWithSpan};

use super::tokens::{is_one_of, wants_operand};
use crate::bail;
use crate::error::Result;

const PLANNER_HINTS: &str = "CONCAT EXPAND FAST FORCE HASH KEEP KEEPFIXED LABEL LOOP MAXDOP MAXRECURSION MAX_GRANT_PERCENT \
    MERGE MIN_GRANT_PERCENT NO_PERFORMANCE_SPOOL OPTIMIZE ORDER QUERYTRACEON RECOMPILE ROBUST USE";

#[derive(Clone, Copy, Debug, Default)]
pub struct QueryHints {
    /// Whether cached tables are read at their sources.
    pub bypasses_caches: bool,
    /// How many rounds a recursive query may take in T-SQL. 0 stands for any number.
    pub max_recursion: Option<u16>,
    /// Whether some table has `ONLY` before it.
    pub has_only: bool,
}

impl QueryHints {
    pub fn and(self, other: Self) -> Self {
        Self {
            bypasses_caches: self.bypasses_caches || other.bypasses_caches,
            max_recursion: self.max_recursion.or(other.max_recursion),
            has_only: self.has_only || other.has_only,
        }
    }
}

/// Removes the hints, and returns each with the place where it stood.
pub fn take_out(tokens: &mut Vec<TokenWithSpan>) -> Result<Vec<(Location, QueryHints)>> {
    let opening = |four: &[TokenWithSpan]| match (&four[1].token, &four[2].token) {
        (Token::LBrace, word) => is_one_of(word, "OPTION"),
        (word, Token::LParen) => {
            is_one_of(word, "OPTION") && is_one_of(&four[3].token, PLANNER_HINTS) && !wants_operand(&four[0].token)
        }
        _ => false,
    };
    let (mut hints, mut places, mut at) = (Vec::new(), Vec::new(), 0);
    while let Some(start) = tokens[at..].windows(4).position(opening).map(|found| at + found + 1) {
        let mut depth = 0;
        let closes = |token: &TokenWithSpan| {
            depth += i32::from(token.token == Token::LParen) - i32::from(token.token == Token::RParen);
            token.token == Token::RBrace || token.token == Token::RParen && depth == 0
        };
        // A hint that is never closed is left for the parser to refuse.
        let Some(length) = tokens[start..].iter().position(closes) else { break };
        at = start + length;
        hints.push((tokens[start].span.start, read(&tokens[start..=at])?));
        places.push(start..=at);
    }
    let (mut places, mut numbers) = (places.into_iter().flatten().peekable(), 0..);
    tokens.retain(|_| numbers.next().is_none_or(|number| places.next_if_eq(&number).is_none()));
    Ok(hints)
}

fn read(hint: &[TokenWithSpan]) -> Result<QueryHints> {
    if let [TokenWithSpan { token: Token::LBrace, .. }, _, options @ .., _] = hint {
        let is_known = |it: &&TokenWithSpan| is_one_of(&it.token, "DISABLE_DATA_CACHE DISABLE_DATA_CACHE_IMMEDIATE");
        if let Some(other) = options.iter().find(|option| !is_known(option) && option.token != Token::Comma) {
            bail!(FEATURE_NOT_SUPPORTED, "the option {other} is not supported");
        }
        return Ok(QueryHints { bypasses_caches: true, ..QueryHints::default() });
    }
    let Some(pair) = hint.windows(2).find(|pair| is_one_of(&pair[0].token, "MAXRECURSION")) else {
        return Ok(QueryHints::default());
    };
    match pair[1].to_string().parse() {
        Ok(rounds @ ..=32_767) => Ok(QueryHints { max_recursion: Some(rounds), ..QueryHints::default() }),
        _ => bail!(INVALID_PARAMETER_VALUE, "MAXRECURSION takes a number from 0 to 32767"),
    }
}
