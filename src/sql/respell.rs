//! PostgreSQL's clauses that sqlparser lacks, respelt as ones that it reads.
//!
//! Each function is called as the clause's last token arrives, and changes the tokens before it.

use datafusion::sql::sqlparser::tokenizer::{Token, TokenWithSpan};

use super::tokens::is_one_of;

/// What stands for a frame's `EXCLUDE` as a window's last sort key: this, and the clause's last word. No name that a client
/// sends can hold a NUL.
pub const EXCLUDE: &str = "\0exclude ";

/// What stands for the `DISTINCT` of `GROUP BY DISTINCT`, as the first key.
pub const DISTINCT_SETS: &str = "\0distinct";

/// The positions of the tokens inside the open parenthesis, from the last, without those in inner parentheses.
fn innermost(tokens: &[TokenWithSpan]) -> impl Iterator<Item = usize> {
    let levels = tokens.iter().enumerate().rev().scan(0_usize, |depth, (at, token)| {
        match token.token {
            Token::RParen => *depth += 1,
            Token::LParen => *depth = depth.checked_sub(1)?,
            Token::SemiColon => return None,
            _ => {}
        }
        Some((at, *depth))
    });
    levels.filter(|(_, depth)| *depth == 0).map(|(at, _)| at)
}

/// Before a `)`, turns a frame's `EXCLUDE` into a last sort key.
pub fn frame_exclusion(tokens: &mut Vec<TokenWithSpan>) -> Option<()> {
    const FORMS: [&[&str]; 4] =
        [&["EXCLUDE", "CURRENT", "ROW"], &["EXCLUDE", "GROUP"], &["EXCLUDE", "TIES"], &["EXCLUDE", "NO", "OTHERS"]];
    let (start, word) = FORMS.into_iter().find_map(|words| {
        let start = tokens.len().checked_sub(words.len())?;
        let is_spelt = tokens[start..].iter().zip(words).all(|(token, word)| is_one_of(&token.token, word));
        (is_spelt && is_one_of(&tokens[..start].last()?.token, "PRECEDING FOLLOWING ROW"))
            .then_some((start, words.last()?))
    })?;
    let frame = innermost(tokens).find(|at| is_one_of(&tokens[*at].token, "ROWS RANGE GROUPS"))?;
    let span = tokens[start].span;
    tokens.truncate(start);
    let is_ordered = innermost(tokens).any(|at| is_one_of(&tokens[at].token, "ORDER"));
    let lead = if is_ordered { vec![Token::Comma] } else { ["ORDER", "BY"].map(Token::make_keyword).into() };
    let key = lead.into_iter().chain([Token::make_word(&format!("{EXCLUDE}{word}"), Some('"'))]);
    tokens.splice(frame..frame, key.map(|token| TokenWithSpan { token, span }));
    Some(())
}

/// Before an `ESCAPE`, turns the `SIMILAR` of `substring(text SIMILAR pattern` into `FROM`.
pub fn substring_pattern(tokens: &mut [TokenWithSpan]) -> Option<()> {
    let start = innermost(tokens).find(|at| is_one_of(&tokens[*at].token, "LIKE ILIKE TO SIMILAR ESCAPE"))?;
    is_one_of(&tokens[start].token, "SIMILAR").then(|| tokens[start].token = Token::make_keyword("FROM"))
}

/// The table functions that make rows of JSON objects.
pub const JSON_RECORD_FUNCTIONS: &str = "json_to_record jsonb_to_record json_to_recordset jsonb_to_recordset \
    json_populate_record jsonb_populate_record json_populate_recordset jsonb_populate_recordset";

/// Before the `(` of `json_to_record(...) AS (a int)`, adds the function's name as the alias that sqlparser wants.
pub fn column_definitions(tokens: &mut Vec<TokenWithSpan>) -> Option<()> {
    let [call @ .., close, word] = &tokens[..] else { return None };
    (close.token == Token::RParen && is_one_of(&word.token, "AS")).then_some(())?;
    let name = call.get(innermost(call).last()?.checked_sub(2)?)?;
    is_one_of(&name.token, JSON_RECORD_FUNCTIONS).then_some(())?;
    tokens.push(TokenWithSpan { token: name.token.clone(), span: word.span });
    Some(())
}
