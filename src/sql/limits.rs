//! Limits on a statement's shape, checked on its tokens so that no huge tree is ever built.

use datafusion::sql::sqlparser::keywords::Keyword;
use datafusion::sql::sqlparser::tokenizer::{Token, TokenWithSpan};

use crate::error;
use crate::error::{Error, Result};

/// Parentheses and brackets inside one another.
pub const MAX_NESTING: usize = 200;
/// Tokens in one expression, not counting the items of lists. Each can make the tree one deeper.
const MAX_CHAIN: usize = 50_000;
/// `UNION`, `INTERSECT` and `EXCEPT` in one statement.
const MAX_SET_OPERATIONS: usize = 2_000;

/// What has been seen between one pair of parentheses.
#[derive(Default)]
struct Group {
    /// Tokens since the last comma.
    chain: usize,
    /// The longest chain in the groups that closed since that comma.
    inner: usize,
    longest: usize,
}

pub fn check(tokens: &[TokenWithSpan]) -> Result<()> {
    let mut outer = Vec::new();
    let mut group = Group::default();
    let mut set_operations = 0;
    for token in tokens {
        match &token.token {
            Token::LParen | Token::LBracket => outer.push(std::mem::take(&mut group)),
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
                set_operations += 1;
            }
            _ => group.chain += 1,
        }
        group.longest = group.longest.max(group.chain + group.inner);
        if outer.len() > MAX_NESTING {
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
    error!(STATEMENT_TOO_COMPLEX, "the statement is nested too deeply")
        .detail(format!("The limit is {MAX_NESTING} levels, and fewer where a nested part does not parse."))
}
