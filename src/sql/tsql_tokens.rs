//! The tokens that T-SQL reads in another way than PostgreSQL does.

use datafusion::sql::sqlparser::keywords::Keyword;
use datafusion::sql::sqlparser::tokenizer::{Token, TokenWithSpan, Word};

use super::tokens::is_one_of;

pub fn rewrite(tokens: &[TokenWithSpan]) -> Vec<TokenWithSpan> {
    let mut rewritten = Vec::with_capacity(tokens.len());
    let mut at = 0;
    while let Some(TokenWithSpan { token, span }) = tokens.get(at) {
        let before = at.checked_sub(1).map(|before| &tokens[before]);
        let ahead = |distance: usize| tokens.get(at + distance).map_or(&Token::EOF, |token| &token.token);
        let touches_next = tokens.get(at + 1).is_some_and(|next| next.span.start == span.end);
        let follows = |words| before.is_some_and(|before| is_one_of(&before.token, words));
        let (replacement, taken) = match (token, ahead(1)) {
            // A quoted name matches in any letter case, as one in brackets does.
            (Token::Word(word), _) if word.quote_style == Some('"') => {
                (vec![Token::Word(Word { quote_style: Some('['), ..word.clone() })], 1)
            }
            // A backslash at the end of a line joins it to the next.
            (Token::SingleQuotedString(text), _) => (vec![Token::SingleQuotedString(joined(text))], 1),
            (Token::NationalStringLiteral(text), _) => (vec![Token::NationalStringLiteral(joined(text))], 1),
            // PostgreSQL's `int[]` and `a[1]`.
            (Token::Word(word), _) if word.quote_style == Some('[') && word.value.is_empty() => {
                (vec![Token::LBracket, Token::RBracket], 1)
            }
            (Token::Word(word), _)
                if word.quote_style == Some('[')
                    && word.value.parse::<u32>().is_ok()
                    && before.is_some_and(|it| {
                        it.span.end == span.start && matches!(it.token, Token::Word(_) | Token::RParen)
                    }) =>
            {
                (vec![Token::LBracket, Token::Number(word.value.clone(), false), Token::RBracket], 1)
            }
            // `$12.50`. A bare `$12` is a parameter.
            (Token::Placeholder(whole), Token::Number(fraction, _)) if touches_next && fraction.starts_with('.') => {
                let amount = Token::Number(format!("{}{fraction}", &whole[1..]), false);
                let [cast, to, money] = ["CAST", "AS", "money"].map(Token::make_keyword);
                (vec![cast, Token::LParen, amount, to, money, Token::RParen], 2)
            }
            (Token::ExclamationMark, Token::Lt) | (Token::Gt, Token::Eq) => (vec![Token::GtEq], 2),
            (Token::ExclamationMark, Token::Gt) | (Token::Lt, Token::Eq) => (vec![Token::LtEq], 2),
            (Token::Lt, Token::Gt) => (vec![Token::Neq], 2),
            // `<@` and `^@` before a variable's name.
            (Token::ArrowAt | Token::CaretAt, Token::Word(word)) if touches_next && word.quote_style.is_none() => {
                let operator = if *token == Token::ArrowAt { Token::Lt } else { Token::Caret };
                (vec![operator, Token::make_word(&format!("@{word}"), None)], 2)
            }
            // Every cursor is read-only.
            (_, next) if is_one_of(token, "FOR") && is_one_of(next, "READ") && is_one_of(ahead(2), "ONLY") => {
                (Vec::new(), 3)
            }
            // The way to join is the planner's to choose.
            (_, next)
                if is_one_of(token, "HASH LOOP MERGE REMOTE")
                    && is_one_of(next, "JOIN")
                    && follows("INNER LEFT RIGHT FULL OUTER") =>
            {
                (Vec::new(), 1)
            }
            // A cursor's `FETCH`, which sqlparser would take for the end of the query before it.
            (Token::Word(word), next)
                if word.keyword == Keyword::FETCH
                    && (!is_one_of(next, "FIRST NEXT") || is_one_of(ahead(2), "FROM")) =>
            {
                (vec![Token::Word(Word { keyword: Keyword::NoKeyword, ..word.clone() })], 1)
            }
            _ => (vec![token.clone()], 1),
        };
        let span = span.union(&tokens[at + taken - 1].span);
        rewritten.extend(replacement.into_iter().map(|token| TokenWithSpan { token, span }));
        at += taken;
    }
    rewritten
}

fn joined(text: &str) -> String {
    text.replace("\\\r\n", "").replace("\\\n", "")
}
