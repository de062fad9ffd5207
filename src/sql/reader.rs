//! A cursor over a statement's tokens, with the small pieces that every statement is made of.

use std::sync::Arc;

use datafusion::sql::sqlparser::ast;
use datafusion::sql::sqlparser::parser::{Parser, ParserError};
use datafusion::sql::sqlparser::tokenizer::{Location, Token, TokenWithSpan};

use super::grammar::Grammar;
use super::tokens::{GO, Rules, Text, is_one_of, is_word, starts_statement, tokenize, variable};
use super::{Expressions, Name, QualifiedName, Query, QueryHints, data_type, limits, sql_type};
use crate::error::{Error, Result};
use crate::types::{Declared, Dialect, SqlType};
use crate::work;
use crate::{bail, error};

/// The most parameters in a statement: as many as the protocol can count.
const MAX_PARAMETERS: usize = u16::MAX as usize;

pub struct Reader<'a> {
    parser: Parser<'a>,
    pub grammar: &'a Grammar,
    pub in_procedure: bool,
    /// Whether a statement that only T-SQL has was read, outside any procedure.
    pub has_seen_tsql: bool,
    /// If it is set, a statement that cannot be read is noted here and passed over.
    pub problems: Option<Vec<Error>>,
    hints: Vec<(Location, QueryHints)>,
    /// The position of the last `END`.
    last_end: Option<usize>,
    text: Text<'a>,
    /// The last place whose byte offset was worked out.
    known: (usize, Location),
}

#[derive(Clone, Copy)]
pub struct Mark(usize, (usize, Location));

impl Reader<'_> {
    /// Runs `read` on the tokens of `text`, all of which it must use.
    pub fn read<T>(text: &str, read: impl FnOnce(&mut Reader) -> Result<T>) -> Result<T> {
        Self::read_by(Rules::Postgres, text, read)
    }

    pub fn read_in<T>(dialect: Dialect, text: &str, read: impl FnOnce(&mut Reader) -> Result<T>) -> Result<T> {
        Self::read_by(if dialect.is_tsql() { Rules::Tsql } else { Rules::Postgres }, text, read)
    }

    pub fn read_loosely<T>(text: &str, read: impl FnOnce(&mut Reader) -> Result<T>) -> Result<T> {
        Self::read_by(Rules::Loose, text, read)
    }

    fn read_by<T>(rules: Rules, text: &str, read: impl FnOnce(&mut Reader) -> Result<T>) -> Result<T> {
        let text = Text(text.trim_start_matches('\u{feff}'));
        let (tokens, hints) = tokenize(&text, rules)?;
        let last_end = tokens.iter().rposition(|token| is_one_of(&token.token, "END"));
        limits::check(&tokens)?;
        let grammar =
            Grammar::for_tokens(&tokens, if rules == Rules::Tsql { Dialect::Tsql } else { Dialect::Postgres });
        // A level of nesting takes sqlparser up to three calls.
        let parser = Parser::new(&grammar).with_recursion_limit(limits::MAX_NESTING * 3);
        let mut reader = Reader {
            parser: parser.with_tokens_with_locations(tokens),
            grammar: &grammar,
            in_procedure: false,
            has_seen_tsql: false,
            problems: None,
            hints,
            last_end,
            text,
            known: (0, Location::new(1, 1)),
        };
        let result = work::catch_stop(|| read(&mut reader))??;
        if reader.next_statement() { Err(reader.expected("nothing more")) } else { Ok(result) }
    }

    /// Skips empty statements, and says whether another follows.
    pub fn next_statement(&mut self) -> bool {
        while !self.next_in_batch() && self.take_token(&GO) {
            self.has_seen_tsql = true;
            if matches!(self.peek(), Token::Number(..)) {
                self.parser.advance_token();
            }
        }
        !self.at_end()
    }

    /// The n of a `GO n` that comes next, and otherwise 1.
    pub fn repetitions(&mut self) -> Result<usize> {
        match (self.next_in_batch(), self.peek_nth(1)) {
            (false, Token::Number(digits, _)) => digits
                .parse()
                .ok()
                .filter(|times| (1..=1_000_000).contains(times))
                .ok_or_else(|| self.expected("a number up to 1000000 after GO")),
            _ => Ok(1),
        }
    }

    pub fn skip_rest(&mut self) {
        while *self.peek() != Token::EOF {
            self.parser.advance_token();
        }
    }

    /// The byte offset of the end of what [`Self::spanned`] last read.
    pub fn offset(&self) -> usize {
        self.known.0
    }

    pub fn dialect(&self) -> Dialect {
        self.grammar.dialect.get()
    }

    /// Notes that the statement is one that only T-SQL has.
    pub fn note_tsql(&mut self) {
        self.has_seen_tsql |= !self.in_procedure;
    }

    /// Whether an `END` comes later that closes nothing which opens before it.
    pub fn has_unmatched_end(&self) -> bool {
        let rest = self.last_end.map_or(0, |last| (last + 1).saturating_sub(self.parser.index()));
        let pairs =
            self.tokens_ahead().zip(self.tokens_ahead().skip(1)).take(rest).take_while(|(token, _)| **token != GO);
        let mut depth = 0;
        pairs.into_iter().any(|(token, next)| {
            let opens_block =
                is_one_of(token, "BEGIN") && *next != Token::SemiColon && !is_one_of(next, "TRAN TRANSACTION");
            depth += i32::from(opens_block || is_one_of(token, "CASE")) - i32::from(is_one_of(token, "END"));
            depth < 0
        })
    }

    /// Runs `read`. If problems are being collected and it fails, this goes on to the next statement and gives `None`.
    pub fn recovering<T>(&mut self, read: impl FnOnce(&mut Self) -> Result<T>) -> Result<Option<T>> {
        let (start, first_line) = (self.mark(), self.line());
        let error = match read(self) {
            Err(error) if self.problems.is_some() => error,
            outcome => return outcome.map(Some),
        };
        let (failed_at, mut depth) = (self.parser.index(), 0);
        self.problems.get_or_insert_default().push(error);
        self.rewind(start);
        let is_routine = self.at("CREATE TRIGGER") || self.at("CREATE FUNCTION") || self.at("CREATE PROCEDURE");
        while *self.peek() != GO && *self.peek() != Token::EOF {
            let token = self.parser.next_token().token;
            depth += i32::from(token == Token::LParen || is_one_of(&token, "CASE"));
            depth -= i32::from(depth > 0 && (token == Token::RParen || is_one_of(&token, "END")));
            let is_clause = self.at("SET") && variable(self.peek_nth(1)).is_none() && *self.peek_nth(2) == Token::Eq;
            let is_past = self.parser.index() >= failed_at && (self.line() > first_line || self.at_end()) && depth == 0;
            if is_past
                && !is_routine
                && !is_clause
                && (self.at_end() || matches!(self.peek(), Token::Word(word) if starts_statement(word)))
            {
                break;
            }
        }
        Ok(None)
    }

    /// The hints of what has been read since a mark, which include those right after it.
    pub fn hints_since(&self, Mark(first, _): Mark) -> QueryHints {
        let (from, next) = (self.parser.token_at(first).span.start, self.parser.peek_token_ref());
        let later = self.hints[self.hints.partition_point(|(place, _)| *place < from)..].iter();
        let own = later.take_while(|(place, _)| next.token == Token::EOF || *place < next.span.start);
        own.fold(QueryHints::default(), |all, (_, hints)| all.and(*hints))
    }

    /// As `next_statement`, but it stops at the end of the batch.
    pub fn next_in_batch(&mut self) -> bool {
        work::check_or_unwind(work::check());
        while self.take_token(&Token::SemiColon) {}
        !self.at_end() && *self.peek() != GO
    }

    /// As `at_end`, but in a script the next statement's first word is an end too.
    pub fn at_boundary(&self) -> bool {
        self.at_end()
            || self.grammar.in_script.get()
                && matches!(self.peek(), Token::Word(word) if starts_statement(word) || *self.peek_nth(1) == Token::Colon)
    }

    /// Marks the current position, for `rewind`.
    pub fn mark(&self) -> Mark {
        Mark(self.parser.index(), self.known)
    }

    pub fn rewind(&mut self, Mark(index, known): Mark) {
        (index..self.parser.index()).for_each(|_| self.parser.prev_token());
        self.known = known;
    }

    /// The line of the next token.
    pub fn line(&self) -> u64 {
        self.parser.peek_token_ref().span.start.line
    }

    /// Refuses the first variable since a mark that is not `declared`.
    pub fn check_variables(&self, Mark(from, _): Mark, declared: impl Fn(&str) -> bool) -> Result<()> {
        let mut tokens = (from..self.parser.index()).map(|index| self.parser.token_at(index));
        match tokens.find(|token| variable(&token.token).is_some_and(|name| !declared(&name))) {
            Some(TokenWithSpan { token, span }) => {
                Err(error!(UNDEFINED_OBJECT, "variable {token} is not declared").at(self.text.position(span.start)))
            }
            None => Ok(()),
        }
    }

    /// The variable that comes next, if one does.
    pub fn take_variable(&mut self) -> Option<String> {
        variable(self.peek()).inspect(|_| self.parser.advance_token())
    }

    pub fn expression(&mut self) -> Result<ast::Expr> {
        self.with_parser(Parser::parse_expr)
    }

    pub fn object_name(&mut self) -> Result<ast::ObjectName> {
        self.with_parser(|parser| parser.parse_object_name(false))
    }

    pub fn at_end(&self) -> bool {
        matches!(self.peek(), Token::SemiColon | Token::EOF)
    }

    pub fn peek(&self) -> &Token {
        self.peek_nth(0)
    }

    pub fn peek_nth(&self, n: usize) -> &Token {
        &self.parser.peek_nth_token_ref(n).token
    }

    /// The tokens from the next one on. `peek_nth` would count from here for each.
    pub fn tokens_ahead(&self) -> impl Iterator<Item = &Token> {
        (self.parser.index()..).map(|index| &self.parser.token_at(index).token)
    }

    /// Whether these words come next. They are given with spaces between them.
    pub fn at(&self, words: &str) -> bool {
        words
            .split(' ')
            .enumerate()
            .all(|(n, wanted)| matches!(self.peek_nth(n), Token::Word(word) if is_word(word, wanted)))
    }

    pub fn take(&mut self, words: &str) -> bool {
        let found = self.at(words);
        if found {
            words.split(' ').for_each(|_| self.parser.advance_token());
        }
        found
    }

    /// Takes the first of `choices` that comes next.
    pub fn take_any(&mut self, choices: &[&'static str]) -> Option<&'static str> {
        choices.iter().copied().find(|words| self.take(words))
    }

    pub fn expect(&mut self, words: &str) -> Result<()> {
        if self.take(words) { Ok(()) } else { Err(self.expected(words)) }
    }

    pub fn take_token(&mut self, token: &Token) -> bool {
        self.parser.consume_token(token)
    }

    pub fn expect_token(&mut self, token: &Token) -> Result<()> {
        if self.take_token(token) { Ok(()) } else { Err(self.expected(&format!("\"{token}\""))) }
    }

    pub fn list<T>(&mut self, mut item: impl FnMut(&mut Self) -> Result<T>) -> Result<Vec<T>> {
        let mut items = vec![item(self)?];
        while self.take_token(&Token::Comma) {
            items.push(item(self)?);
        }
        Ok(items)
    }

    pub fn list_in_parentheses<T>(&mut self, item: impl FnMut(&mut Self) -> Result<T>) -> Result<Vec<T>> {
        self.expect_token(&Token::LParen)?;
        let items = self.list(item)?;
        self.expect_token(&Token::RParen)?;
        Ok(items)
    }

    pub fn name(&mut self) -> Result<Name> {
        match self.peek() {
            Token::Word(word) if !word.value.is_empty() => Ok(Name::from(&self.with_parser(Parser::parse_identifier)?)),
            _ => Err(self.expected("a name")),
        }
    }

    pub fn dotted_names(&mut self) -> Result<Vec<Name>> {
        let mut parts = vec![self.name()?];
        while self.take_token(&Token::Period) {
            // The empty part of `tempdb..#t`.
            if matches!(self.peek(), Token::Word(word) if word.value.is_empty()) && *self.peek_nth(1) == Token::Period {
                self.parser.advance_token();
                parts.push(Name::exact(""));
            } else {
                parts.push(self.name()?);
            }
        }
        Ok(parts)
    }

    pub fn qualified_name(&mut self) -> Result<QualifiedName> {
        QualifiedName::from_parts(self.dotted_names()?)
    }

    pub fn data_type(&mut self) -> Result<SqlType> {
        sql_type(&self.with_parser(Parser::parse_data_type)?)
    }

    /// A type where a column, a variable or a parameter is declared.
    pub fn declared_type(&mut self) -> Result<Declared> {
        data_type::declared_type(&self.with_parser(Parser::parse_data_type)?, self.dialect())
    }

    pub fn string(&mut self) -> Result<String> {
        let text = match self.peek() {
            Token::SingleQuotedString(text)
            | Token::NationalStringLiteral(text)
            | Token::EscapedStringLiteral(text)
            | Token::UnicodeStringLiteral(text) => text.clone(),
            Token::DollarQuotedString(quoted) => quoted.value.clone(),
            _ => return Err(self.expected("a string in single quotes")),
        };
        self.parser.advance_token();
        Ok(text)
    }

    /// The value of a setting or option: a string, a number or a word.
    pub fn value(&mut self) -> Result<String> {
        let sign = if self.take_token(&Token::Minus) { "-" } else { "" };
        match self.peek() {
            Token::Number(digits, _) => {
                let number = format!("{sign}{digits}");
                self.parser.advance_token();
                Ok(number)
            }
            _ if !sign.is_empty() => Err(self.expected("a number")),
            Token::Word(_) => Ok(self.name()?.spelling()),
            _ => self.string().map_err(|_| self.expected("a value")),
        }
    }

    pub fn query(&mut self) -> Result<Query> {
        let start = self.mark();
        let (tree, text, parameters) = self.spanned(|reader| reader.with_parser(Parser::parse_query))?;
        Ok(Query { tree: Arc::new(*tree), text, parameters, dialect: self.dialect(), hints: self.hints_since(start) })
    }

    /// Reads a comma-separated list of expressions.
    pub fn expressions(&mut self) -> Result<Expressions> {
        let (trees, _, parameters) = self.spanned(|reader| reader.list(Self::expression))?;
        Ok(Expressions { trees: trees.into(), parameters, dialect: self.dialect() })
    }

    /// What `read` returns, the text that it read, and the highest `$n` in that.
    pub fn spanned<T>(&mut self, read: impl FnOnce(&mut Self) -> Result<T>) -> Result<(T, Arc<str>, usize)> {
        let (first, known) = (self.parser.index(), self.known);
        let result = read(self)?;
        let tokens = || (first..self.parser.index()).map(|index| self.parser.token_at(index));
        let parameters =
            tokens().try_fold(0, |highest, token| Ok::<_, Error>(highest.max(parameter_number(token)?)))?;
        let from = self.parser.token_at(first).span.start;
        let to = tokens().map(|token| token.span.end).max().unwrap_or(from);
        let start = self.text.advance(known, from);
        let end = self.text.advance((start, from), to);
        self.known = (end, to);
        Ok((result, self.text.0[start..end].into(), parameters))
    }

    /// Runs `read`, and gives an error that has no position of its own the position where `read` began.
    pub fn placing_errors<T>(&mut self, read: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        let start = self.parser.peek_token_ref().span.start;
        read(self).map_err(|error| match error.report().position {
            Some(_) => error,
            None => error.at(self.text.position(start)),
        })
    }

    /// Puts the number of an error's line in front of its message. `otherwise` is the line for an error that has no
    /// position.
    pub fn with_line(&self, error: Error, otherwise: u64) -> Error {
        let before = |position: usize| self.text.0.chars().take(position.saturating_sub(1));
        let line = error.report().position.map_or(otherwise, |at| before(at).filter(|c| *c == '\n').count() as u64 + 1);
        error.about(format_args!("line {line}"))
    }

    /// A syntax error at the next token.
    pub fn expected(&self, what: &str) -> Error {
        self.error_at(self.parser.peek_token_ref()).detail(format!("Expected {what}."))
    }

    fn error_at(&self, token: &TokenWithSpan) -> Error {
        let error = match &token.token {
            Token::EOF => {
                return error!(SYNTAX_ERROR, "syntax error at end of input").at(self.text.0.chars().count() + 1);
            }
            go if *go == GO => error!(SYNTAX_ERROR, "syntax error at the end of the batch"),
            // What is in quotes may be a password.
            Token::Word(word) if word.quote_style == Some('"') => {
                error!(SYNTAX_ERROR, "syntax error at or near a quoted name")
            }
            other if other.to_string().ends_with(['\'', '$']) => {
                error!(SYNTAX_ERROR, "syntax error at or near a string")
            }
            other => error!(SYNTAX_ERROR, "syntax error at or near \"{other}\""),
        };
        error.at(self.text.position(token.span.start))
    }
}

impl<'a> Reader<'a> {
    /// Lets sqlparser read the next piece.
    pub fn with_parser<T>(&mut self, parse: impl FnOnce(&mut Parser<'a>) -> Result<T, ParserError>) -> Result<T> {
        let first = self.parser.index();
        parse(&mut self.parser).map_err(|failure| {
            let (ParserError::ParserError(message) | ParserError::TokenizerError(message)) = failure else {
                return limits::too_deep();
            };
            // sqlparser reports the position only at the end of its message.
            let mut tokens = (first..).map(|index| self.parser.token_at(index));
            let place = |token: &TokenWithSpan| token.span.start.to_string();
            let token = tokens.find(|token| token.token == Token::EOF || message.ends_with(&place(token)));
            let token = token.unwrap_or(self.parser.peek_token_ref());
            let reason = message.split(", found").next().unwrap_or_default().trim_end_matches(&place(token));
            self.error_at(token).detail(format!("{}.", reason.replacen("Expected:", "Expected", 1)))
        })
    }
}

/// The n of `$n`, or 0 for any other token.
fn parameter_number(token: &TokenWithSpan) -> Result<usize> {
    let Token::Placeholder(marker) = &token.token else { return Ok(0) };
    match marker.strip_prefix('$').and_then(|digits| digits.parse().ok()) {
        Some(number @ 1..=MAX_PARAMETERS) => Ok(number),
        _ => bail!(UNDEFINED_PARAMETER, "there is no parameter {marker}"),
    }
}
