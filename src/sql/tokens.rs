//! Text to tokens, with the T-SQL forms settled before any parsing.
//!
//! `[` opens a name unless it touches something that can take a subscript, so `[Order Lines]` is a
//! name and `a[1]` a subscript. An empty part of `shop...orders` becomes an empty name, and a `GO`
//! on a line of its own becomes [`GO`] between two `;`. `@name`, `@@name` and `#name` become one word.

use std::any::TypeId;
use std::cell::Cell;

use datafusion::sql::sqlparser::dialect::{Dialect, PostgreSqlDialect};
use datafusion::sql::sqlparser::keywords::Keyword;
use datafusion::sql::sqlparser::tokenizer::{Location, Token, TokenWithSpan, Tokenizer, Word};

use super::{QueryHints, hints, respell, tsql_tokens};
use crate::error::Result;
use crate::{error, work};

/// The hints that were taken out of a text, each with where it stood.
type PlacedHints = Vec<(Location, QueryHints)>;

/// The end of a batch. No text gives this token.
pub const GO: Token = Token::Char(';');

/// Which lexical rules a text is read by.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Rules {
    #[default]
    Postgres,
    /// PostgreSQL's, except that a no-break space is a space.
    Loose,
    Tsql,
}

/// The most bytes of a statement that are read for showing it.
const MAX_SHOWN: usize = 8_192;

/// The tokens of `text` without its spaces, comments and hints, and those hints with their places.
pub fn tokenize(text: &Text, rules: Rules) -> Result<(Vec<TokenWithSpan>, PlacedHints)> {
    let (lexis, is_tsql) = (Lexis { rules, ..Lexis::default() }, rules == Rules::Tsql);
    let mut raw = Vec::new();
    // sqlparser takes `._` only after a word, so a period poses as a word until all is read.
    let period = Token::make_word("", Some('.'));
    let mut count = 0_usize;
    let see = |mut token: TokenWithSpan| {
        count += 1;
        // The list doubles as it grows.
        let growth = if count.is_power_of_two() { count * size_of::<TokenWithSpan>() } else { 0 };
        work::check_or_unwind(work::require(growth));
        lexis.note(&token.token);
        if token.token == Token::Period {
            token.token = period.clone();
        }
        token
    };
    work::catch_stop(|| Tokenizer::new(&lexis, text.0).tokenize_with_location_into_buf_with_mapper(&mut raw, see))?
        .map_err(|failure| {
            error!(SYNTAX_ERROR, "syntax error: {}", failure.message).at(text.position(failure.location))
        })?;

    raw.retain(|token| !matches!(token.token, Token::Whitespace(_)));
    raw.iter_mut().filter(|token| token.token == period).for_each(|token| token.token = Token::Period);
    work::require(size_of_val(&raw[..]))?;
    if is_tsql {
        raw = tsql_tokens::rewrite(&raw);
    }
    if raw.iter().any(|token| matches!(token.token, Token::AtSign | Token::AtAt | Token::Sharp)) {
        raw = join_sigils(raw, is_tsql);
    }
    let is_junk = |pair: &&[TokenWithSpan]| {
        matches!((&pair[0].token, &pair[1].token), (Token::Number(..), Token::Word(word)) if word.quote_style.is_none())
            && pair[0].span.end == pair[1].span.start
    };
    if let Some(pair) = raw.windows(2).find(is_junk).filter(|_| !is_tsql) {
        return Err(error!(SYNTAX_ERROR, "trailing junk after numeric literal").at(text.position(pair[0].span.start)));
    }
    unwrap_call(&mut raw);
    let mut hints = hints::take_out(&mut raw)?;
    let mut tokens = Vec::with_capacity(raw.len());
    let mut rest = raw.into_iter();
    while let Some(token) = rest.next() {
        let leads_table =
            |last: &TokenWithSpan| last.token == Token::Comma || is_one_of(&last.token, "FROM INTO JOIN UPDATE USING");
        if !is_tsql
            && is_one_of(&token.token, "ONLY")
            && tokens.last().is_some_and(leads_table)
            && matches!(rest.as_slice().first(), Some(TokenWithSpan { token: Token::Word(_), .. }))
        {
            hints.push((token.span.start, QueryHints { has_only: true, ..QueryHints::default() }));
        } else {
            push(&mut tokens, token, rest.as_slice(), is_tsql);
        }
    }
    hints.sort_by_key(|(place, _)| *place);
    Ok((tokens, hints))
}

/// Leaves the operator alone of a last `OPERATOR(pg_catalog.=)`, which sqlparser does not take before `ANY`.
fn unwrap_operator(tokens: &mut Vec<TokenWithSpan>) {
    if let [.., word, open, schema, _, operator, close] = &tokens[..]
        && is_one_of(&word.token, "OPERATOR")
        && is_one_of(&schema.token, "PG_CATALOG")
        && (&open.token, &close.token) == (&Token::LParen, &Token::RParen)
    {
        let operator = operator.clone();
        tokens.splice(tokens.len() - 6.., [operator]);
    }
}

/// Makes `CALL p($1, $2)` of ODBC's `{call p(?, ?)}`.
fn unwrap_call(tokens: &mut Vec<TokenWithSpan>) {
    let end = tokens.iter().rposition(|token| token.token != Token::SemiColon).unwrap_or(0);
    if end > 1
        && tokens[0].token == Token::LBrace
        && is_one_of(&tokens[1].token, "CALL")
        && tokens[end].token == Token::RBrace
    {
        tokens.remove(end);
        tokens.remove(0);
        let markers = tokens.iter_mut().filter(|token| token.token == Token::Question);
        markers.zip(1..).for_each(|(marker, number)| marker.token = Token::Placeholder(format!("${number}")));
    }
}

/// A statement for a log: its strings, which may hold passwords, are left out, as are its comments.
pub fn without_strings(text: &str) -> String {
    let mut tokens = Vec::new();
    // The text may be cut off in a string. The tokens before that will do.
    let text = &text[..text.floor_char_boundary(MAX_SHOWN)];
    let _ = Tokenizer::new(&Lexis::default(), text).tokenize_with_location_into_buf(&mut tokens);
    tokens.dedup_by(|a, b| matches!((&a.token, &b.token), (Token::Whitespace(_), Token::Whitespace(_))));
    let shown = tokens.iter().map(|token| match token.token.to_string() {
        _ if matches!(token.token, Token::Whitespace(_)) => " ".into(),
        string if string.ends_with(['\'', '$']) => "'...'".into(),
        other => other,
    });
    shown.collect()
}

/// Joins `@`, `@@` and `#` to the word that they touch, except where PostgreSQL would see an operator between two operands.
fn join_sigils(raw: Vec<TokenWithSpan>, is_tsql: bool) -> Vec<TokenWithSpan> {
    let mut joined: Vec<TokenWithSpan> = Vec::with_capacity(raw.len());
    for token in raw {
        let follows_operand = joined.iter().rev().nth(1).is_some_and(|before| match &before.token {
            Token::Word(word) => word.keyword == Keyword::NoKeyword && !starts_statement(word),
            other => matches!(other, Token::RParen | Token::RBracket | Token::Number(..) | Token::Placeholder(_)),
        });
        let (sigil, word) = match (joined.last_mut().filter(|last| last.span.end == token.span.start), &token.token) {
            (Some(sigil), Token::Word(word)) if word.quote_style.is_none() => (sigil, word.value.as_str()),
            _ => {
                joined.push(token);
                continue;
            }
        };
        let name = |prefix: &str| Token::make_word(&format!("{prefix}{word}"), None);
        match sigil.token {
            Token::AtSign => (sigil.token, sigil.span.end) = (name("@"), token.span.end),
            Token::AtAt => (sigil.token, sigil.span.end) = (name("@@"), token.span.end),
            Token::Sharp if is_tsql || !follows_operand => (sigil.token, sigil.span.end) = (name("#"), token.span.end),
            _ => joined.push(token),
        }
    }
    joined
}

/// Whether T-SQL, which needs no `;`, takes a word for the start of the next statement or the end of a block.
pub fn starts_statement(word: &Word) -> bool {
    const WORDS: &str = "ALTER BEGIN BREAK BULK CALL CHECKPOINT CLOSE COMMIT CONTINUE CREATE DBCC DEALLOCATE DECLARE \
        DELETE DENY DROP ELSE END EXEC EXECUTE FETCH GOTO GRANT IF INSERT MERGE OPEN PRINT RAISERROR REFRESH RETURN REVOKE ROLLBACK SAVE SELECT SET THROW \
        TRUNCATE UPDATE USE WAITFOR WHILE";
    WORDS.split(' ').any(|known| is_word(word, known))
}

/// The name of a variable, in lower case and with its `@`.
pub fn variable(token: &Token) -> Option<String> {
    let Token::Word(word) = token else { return None };
    (word.quote_style.is_none() && word.value.starts_with('@')).then(|| word.value.to_lowercase())
}

/// Appends `token` in the form that the parser should see.
fn push(tokens: &mut Vec<TokenWithSpan>, token: TokenWithSpan, rest: &[TokenWithSpan], is_tsql: bool) {
    let TokenWithSpan { token, span } = token;
    let starts_line = tokens.last().is_none_or(|last| last.span.end.line < span.start.line);
    let on_its_line = |next: &&TokenWithSpan| next.span.start.line == span.end.line;
    let alone = starts_line
        && rest
            .first()
            .filter(on_its_line)
            .is_none_or(|next| matches!(next.token, Token::Number(..)) && rest.get(1).filter(on_its_line).is_none());
    let next = rest.first().map_or(&Token::EOF, |next| &next.token);
    let keyword = |word| Token::make_keyword(word);
    if is_one_of(&token, "ANY ALL SOME") {
        unwrap_operator(tokens);
    }
    if token == Token::RParen {
        respell::frame_exclusion(tokens);
    }
    if token == Token::LParen {
        respell::column_definitions(tokens);
    }
    let is_for = is_one_of(&token, "ESCAPE") && respell::substring_pattern(tokens).is_some();
    let previous = tokens.last().map_or(&Token::SemiColon, |last| &last.token);

    let replacement = match (previous, token) {
        _ if is_for => vec![keyword("FOR")],
        (Token::Period, Token::Period) => vec![Token::make_word("", Some('"')), Token::Period],
        // sqlparser lacks these operators of networks and ranges.
        (shift @ (Token::ShiftLeft | Token::ShiftRight), Token::Eq) => {
            let joined = Token::CustomBinaryOperator(format!("{shift}="));
            tokens.pop();
            vec![joined]
        }
        (Token::Minus, Token::Pipe) if *next == Token::Minus => {
            tokens.pop();
            vec![Token::CustomBinaryOperator("-|".into())]
        }
        (Token::CustomBinaryOperator(start), Token::Minus) if start == "-|" => {
            tokens.pop();
            vec![Token::CustomBinaryOperator("-|-".into())]
        }
        (_, range @ (Token::AmpersandLeftAngleBracket | Token::AmpersandRightAngleBracket)) => {
            vec![Token::CustomBinaryOperator(range.to_string())]
        }
        // T-SQL's `$action` and `$PARTITION`.
        (_, Token::Placeholder(name)) if name.starts_with('$') && name[1..].starts_with(char::is_alphabetic) => {
            vec![Token::make_word(&name, None)]
        }
        (Token::SingleQuotedString(start), Token::SingleQuotedString(rest)) if starts_line && !is_tsql => {
            let joined = Token::SingleQuotedString(format!("{start}{rest}"));
            tokens.pop();
            vec![joined]
        }
        (Token::Word(_), Token::Word(word)) if !is_tsql && is_bracketed_number(&word) && !wants_operand(previous) => {
            vec![Token::LBracket, Token::Number(word.value, false), Token::RBracket]
        }
        (_, Token::Word(word)) if is_word(&word, "GO") && alone && can_end(tokens) => {
            if rest.first().is_some_and(|next| on_its_line(&next)) {
                vec![Token::SemiColon, GO]
            } else {
                vec![Token::SemiColon, GO, Token::SemiColon]
            }
        }
        // The n of `GO n`.
        (go, count @ Token::Number(..)) if *go == GO => vec![count, Token::SemiColon],
        (_, Token::Word(word)) if word.keyword == Keyword::TABLE && !is_tsql && starts_query(tokens) => {
            vec![keyword("SELECT"), Token::Mul, keyword("FROM")]
        }
        // sqlparser wants the characters of `trim(LEADING FROM text)` spelt out.
        (Token::Word(side), Token::Word(word))
            if word.keyword == Keyword::FROM
                && matches!(side.keyword, Keyword::LEADING | Keyword::TRAILING | Keyword::BOTH) =>
        {
            vec![Token::SingleQuotedString(" ".into()), Token::Word(word)]
        }
        (by, distinct) if is_one_of(by, "BY") && is_one_of(&distinct, "DISTINCT") && follows_group(tokens) => {
            vec![Token::make_word(respell::DISTINCT_SETS, Some('"')), Token::Comma]
        }
        // sqlparser takes `.*` only after a name.
        (Token::RParen, Token::Period) if matches!(rest.first(), Some(TokenWithSpan { token: Token::Mul, .. })) => {
            vec![Token::Period, Token::make_word(super::ALL_FIELDS, Some('"'))]
        }
        (Token::Word(word), Token::Mul) if word.value == super::ALL_FIELDS => Vec::new(),
        (using, order @ (Token::Lt | Token::Gt)) if is_one_of(using, "USING") => {
            tokens.pop();
            vec![keyword(if order == Token::Lt { "ASC" } else { "DESC" })]
        }
        // sqlparser takes a string in a window's frame for all of the offset.
        (_, side)
            if is_one_of(&side, "PRECEDING FOLLOWING")
                && let [.., text, cast, _] = &tokens[..]
                && matches!((&text.token, &cast.token), (Token::SingleQuotedString(_), Token::DoubleColon)) =>
        {
            tokens.insert(tokens.len() - 3, TokenWithSpan { token: Token::LParen, span: text.span });
            vec![Token::RParen, side]
        }
        // sqlparser lacks the weaker row locks, and the stronger ones serve for them.
        (_, Token::Word(word)) if let Some(count) = key_lock_words(tokens, &word) => {
            tokens.truncate(tokens.len() - count);
            vec![Token::Word(word)]
        }
        (_, Token::Word(word)) if is_only_a_name(&word, next) => {
            vec![Token::Word(Word { keyword: Keyword::NoKeyword, ..word })]
        }
        (_, token) => return tokens.push(TokenWithSpan { token, span }),
    };
    tokens.extend(replacement.into_iter().map(|token| TokenWithSpan { token, span }));
}

fn follows_group(tokens: &[TokenWithSpan]) -> bool {
    matches!(tokens, [.., group, _] if is_one_of(&group.token, "GROUP"))
}

pub fn is_word(word: &Word, wanted: &str) -> bool {
    word.quote_style.is_none() && word.value.eq_ignore_ascii_case(wanted)
}

/// Whether a token is one of these words, which are given with spaces between them.
pub fn is_one_of(token: &Token, words: &str) -> bool {
    matches!(token, Token::Word(word) if words.split_whitespace().any(|known| is_word(word, known)))
}

/// How many words stand between `FOR` and `last` in `FOR NO KEY UPDATE` or `FOR KEY SHARE`.
fn key_lock_words(before: &[TokenWithSpan], last: &Word) -> Option<usize> {
    let words: &[&str] = match last.keyword {
        Keyword::UPDATE => &["FOR", "NO", "KEY"],
        Keyword::SHARE => &["FOR", "KEY"],
        _ => return None,
    };
    let mut pairs = before[before.len().checked_sub(words.len())?..].iter().zip(words);
    pairs
        .all(|(token, wanted)| matches!(&token.token, Token::Word(word) if is_word(word, wanted)))
        .then_some(words.len() - 1)
}

/// Whether a word is like the `[1]` of `a [1]`. That is a subscript to PostgreSQL and an alias to T-SQL, and PostgreSQL
/// wins.
fn is_bracketed_number(word: &Word) -> bool {
    word.quote_style == Some('[') && word.value.parse::<u32>().is_ok()
}

/// Whether a statement can end here. In `SET ANSI_NULLS ON` and `RESET ALL`, the keyword is a value.
fn can_end(tokens: &[TokenWithSpan]) -> bool {
    use Keyword::{DEALLOCATE, DISCARD, RESET, SET, SHOW};
    let is_keyword =
        |token: &TokenWithSpan, keyword| matches!(&token.token, Token::Word(word) if word.keyword == keyword);
    // As in `SET NOCOUNT ON` and `SET option = ON`.
    let is_switch = |token: &TokenWithSpan| token.token == Token::Eq || is_keyword(token, SET);
    if tokens.last().is_some_and(|last| is_keyword(last, Keyword::ON)) && tokens.iter().rev().take(3).any(is_switch) {
        return true;
    }
    let statement = tokens.iter().rev().take(4).take_while(|token| token.token != Token::SemiColon);
    match statement.last().map(|first| &first.token) {
        Some(Token::Word(first)) if matches!(first.keyword, SET | RESET | SHOW | DISCARD | DEALLOCATE) => true,
        _ => tokens.last().is_none_or(|last| !wants_operand(&last.token)),
    }
}

/// Whether a name or a value must come next.
pub fn wants_operand(token: &Token) -> bool {
    use Keyword::*;
    match token {
        Token::Word(word) => matches!(
            word.keyword,
            SELECT
                | DISTINCT
                | ALL
                | FROM
                | JOIN
                | APPLY
                | AS
                | ON
                | WHERE
                | BY
                | HAVING
                | AND
                | OR
                | NOT
                | BETWEEN
                | LIKE
                | CASE
                | WHEN
                | THEN
                | ELSE
                | WITH
                | INTO
                | TABLE
                | EXEC
                | EXECUTE
                | UPDATE
                | MERGE
                | INSERT
                | DELETE
                | PROCEDURE
                | TIES
                | PERCENT
        ),
        Token::Comma | Token::Period | Token::LParen => true,
        _ => false,
    }
}

fn starts_query(before: &[TokenWithSpan]) -> bool {
    use Keyword::*;
    let mut statement = before.iter().rev().map(|token| &token.token).take_while(|token| **token != Token::SemiColon);
    match statement.next().unwrap_or(&Token::SemiColon) {
        // Inside a query, `AS table` gives a column that name.
        Token::Word(word) if matches!(word.keyword, AS | FOR) => !statement
            .any(|token| matches!(token, Token::Word(word) if word.keyword == SELECT) || variable(token).is_some()),
        Token::Word(word) => matches!(word.keyword, UNION | EXCEPT | INTERSECT | ALL | EXPLAIN | ANALYZE),
        other => matches!(other, Token::SemiColon | Token::LParen),
    }
}

/// Whether sqlparser gives a word another product's meaning, where PostgreSQL sees a plain name.
fn is_only_a_name(word: &Word, next: &Token) -> bool {
    use Keyword::*;
    match word.keyword {
        TOP => !matches!(next, Token::Number(..) | Token::LParen),
        TRIM | POSITION | SUBSTRING | SUBSTR | EXTRACT | OVERLAY | CONVERT => *next != Token::LParen,
        ANTI | ASOF | CEIL | CLUSTER | CONNECT | DISTRIBUTE | DIV | EXCLUDE | FLOOR | FORMAT | GLOBAL | MAP | MATCH
        | MEMBER | MINUS | OPEN | OUTPUT | PREWHERE | PRIOR | QUALIFY | REGEXP | RLIKE | SAMPLE | SEMI | SETTINGS
        | SORT | START | STRUCT | VIEW | XOR => true,
        _ => false,
    }
}

/// The lexical rules, and a memory of whether `[` would open a subscript.
#[derive(Debug, Default)]
struct Lexis {
    rules: Rules,
    touches_operand: Cell<bool>,
    follows_array: Cell<bool>,
}

impl Lexis {
    fn note(&self, token: &Token) {
        self.touches_operand.set(match token {
            Token::Word(_) => !wants_operand(token),
            other => matches!(other, Token::RParen | Token::RBracket | Token::LBracket | Token::Placeholder(_)),
        });
        match token {
            Token::Whitespace(_) => {}
            Token::Word(word) => self.follows_array.set(word.keyword == Keyword::ARRAY),
            _ => self.follows_array.set(false),
        }
    }
}

impl Dialect for Lexis {
    fn dialect(&self) -> TypeId {
        TypeId::of::<PostgreSqlDialect>()
    }

    fn is_delimited_identifier_start(&self, c: char) -> bool {
        c == '"' || c == '[' && (self.rules == Rules::Tsql || !self.touches_operand.get()) && !self.follows_array.get()
    }

    fn is_identifier_start(&self, c: char) -> bool {
        PostgreSqlDialect {}.is_identifier_start(c) && (self.rules == Rules::Postgres || !c.is_whitespace())
    }

    fn is_identifier_part(&self, c: char) -> bool {
        PostgreSqlDialect {}.is_identifier_part(c) && (self.rules == Rules::Postgres || !c.is_whitespace())
    }

    fn supports_unicode_string_literal(&self) -> bool {
        true
    }

    fn supports_string_escape_constant(&self) -> bool {
        true
    }

    fn supports_nested_comments(&self) -> bool {
        true
    }

    /// This is what makes `?`, `?|` and `?&` operators.
    fn supports_geometric_types(&self) -> bool {
        true
    }
}

/// A statement's text, for turning sqlparser's lines and columns into offsets.
pub struct Text<'a>(pub &'a str);

impl Text<'_> {
    /// The byte offset of `to`, counting on from the known offset of an earlier place.
    pub fn advance(&self, (offset, from): (usize, Location), to: Location) -> usize {
        let mut place = from;
        for (length, c) in self.0[offset..].char_indices() {
            if place >= to {
                return offset + length;
            }
            place =
                if c == '\n' { Location::new(place.line + 1, 1) } else { Location::new(place.line, place.column + 1) };
        }
        self.0.len()
    }

    /// The number of the character at `location`, counted from 1 as clients expect.
    pub fn position(&self, location: Location) -> usize {
        self.0[..self.advance((0, Location::new(1, 1)), location)].chars().count() + 1
    }
}
