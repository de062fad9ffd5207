//! Limits on a statement's shape, checked on its tokens so that no huge tree is ever built.

use datafusion::sql::sqlparser::keywords::Keyword;
use datafusion::sql::sqlparser::tokenizer::{Token, TokenWithSpan};

use crate::error;
use crate::error::{Error, Result};

/// The most parentheses and brackets inside one another.
pub const MAX_NESTING: usize = 200;
/// The most levels of nesting without parentheses. It is more than the tables that a FROM clause may join.
const MAX_UNBRACKETED: usize = 300;
/// The most tokens in one expression, not counting the items of lists. Each can make the tree one deeper.
const MAX_CHAIN: usize = 50_000;
/// The most `UNION`, `INTERSECT` and `EXCEPT` operators in one statement.
const MAX_SET_OPERATIONS: usize = 2_000;

/// What has been seen between one pair of parentheses.
#[derive(Default)]
struct Group {
    /// Tokens since the last comma.
    chain: usize,
    /// The longest chain in the groups that closed since that comma.
    inner: usize,
    longest: usize,
    /// Levels that sqlparser may have entered without a parenthesis, here and in the groups around.
    unbracketed: usize,
}

/// Whether sqlparser may call itself at `token` without counting that as a level.
fn nests(previous: &Token, token: &Token) -> bool {
    let is = |token: &Token, keyword| matches!(token, Token::Word(word) if word.keyword == keyword);
    is(token, Keyword::JOIN)
        || is(previous, Keyword::INTERVAL) && is(token, Keyword::INTERVAL)
        || is(previous, Keyword::ARRAY) && *token == Token::Lt
}

pub fn check(tokens: &[TokenWithSpan]) -> Result<()> {
    check_sizes(tokens)?;
    check_rereading(tokens)
}

/// Limits how often sqlparser rereads tokens. In `FROM (((SELECT`, sqlparser tries each parenthesis as the subquery's
/// own, and reads the subquery anew each time. Nesting multiplies that.
fn check_rereading(tokens: &[TokenWithSpan]) -> Result<()> {
    let mut allowance = 1_000_000 + 20 * tokens.len();
    let (mut outer, mut readings, mut run) = (Vec::new(), 1_usize, 0);
    for token in tokens {
        match &token.token {
            Token::LParen => outer.push(readings),
            Token::RParen => readings = outer.pop().unwrap_or(1),
            Token::Word(word) if matches!(word.keyword, Keyword::SELECT | Keyword::WITH) => {
                readings = readings.saturating_mul(run.max(1));
            }
            _ => {}
        }
        run = if token.token == Token::LParen { run + 1 } else { 0 };
        allowance = allowance.checked_sub(readings).ok_or_else(too_deep)?;
    }
    Ok(())
}

fn check_sizes(tokens: &[TokenWithSpan]) -> Result<()> {
    let mut outer: Vec<Group> = Vec::new();
    let mut group = Group::default();
    let mut set_operations = 0;
    let mut previous = &Token::EOF;
    for token in tokens {
        group.unbracketed += usize::from(nests(std::mem::replace(&mut previous, &token.token), &token.token));
        match &token.token {
            Token::LParen | Token::LBracket => {
                let inner = Group { unbracketed: group.unbracketed, ..Group::default() };
                outer.push(std::mem::replace(&mut group, inner));
            }
            Token::RParen | Token::RBracket => {
                let longest = group.longest;
                group = outer.pop().unwrap_or_default();
                group.inner = group.inner.max(longest);
                group.chain += 1;
            }
            Token::Comma => (group.chain, group.inner) = (0, 0),
            Token::SemiColon => (group, set_operations) = (Group::default(), 0),
            Token::Word(word) if matches!(word.keyword, Keyword::UNION | Keyword::INTERSECT | Keyword::EXCEPT) => {
                (group.chain, group.inner) = (0, 0);
                group.unbracketed = outer.last().map_or(0, |around| around.unbracketed);
                set_operations += 1;
            }
            _ => group.chain += 1,
        }
        group.longest = group.longest.max(group.chain + group.inner);
        if outer.len() > MAX_NESTING || group.unbracketed > MAX_UNBRACKETED {
            return Err(too_deep());
        }
        if group.longest > MAX_CHAIN {
            return Err(error!(STATEMENT_TOO_COMPLEX, "an expression is longer than {MAX_CHAIN} tokens")
                .hint("Write a long run of OR as an IN list."));
        }
        if set_operations > MAX_SET_OPERATIONS {
            return Err(error!(
                STATEMENT_TOO_COMPLEX,
                "the statement has more than {MAX_SET_OPERATIONS} set operations"
            )
            .hint("Write rows of constants as VALUES."));
        }
    }
    Ok(())
}

pub fn too_deep() -> Error {
    error!(STATEMENT_TOO_COMPLEX, "the statement is nested too deeply").detail(format!(
        "The limit is {MAX_NESTING} levels, and fewer where parentheses are doubled or a nested part does not parse."
    ))
}
