//! A cursor over a statement's tokens, with the small pieces that every statement is made of.

use std::sync::Arc;

use datafusion::sql::sqlparser::ast;
use datafusion::sql::sqlparser::parser::{Parser, ParserError};
use datafusion::sql::sqlparser::tokenizer::{Location, Token, TokenWithSpan};

use super::grammar::Grammar;
use super::tokens::{GO, Text, is_word, starts_statement, tokenize, variable};
use super::{Expressions, Name, QualifiedName, Query, limits, sql_type};
use crate::error::{Error, Result};
use crate::types::SqlType;
use crate::work;
use crate::{bail, error};

/// The most parameters in a statement: as many as the protocol can count.
const MAX_PARAMETERS: usize = u16::MAX as usize;

pub struct Reader<'a> {
    parser: Parser<'a>,
    pub grammar: &'a Grammar,
    pub in_procedure: bool,
    text: Text<'a>,
    /// The last place whose byte offset was worked out.
    known: (usize, Location),
}

#[derive(Clone, Copy)]
pub struct Mark(usize, (usize, Location));

impl Reader<'_> {
    /// Runs `read` on the tokens of `text`, all of which it must use.
    pub fn read<T>(text: &str, variables: &[String], read: impl FnOnce(&mut Reader) -> Result<T>) -> Result<T> {
        let text = Text(text.trim_start_matches('\u{feff}'));
        let tokens = tokenize(&text, variables)?;
        limits::check(&tokens)?;
        let grammar = Grammar::for_tokens(&tokens);
        // A level of nesting takes sqlparser up to three calls.
        let parser = Parser::new(&grammar).with_recursion_limit(limits::MAX_NESTING * 3);
        let mut reader = Reader {
            parser: parser.with_tokens_with_locations(tokens),
            grammar: &grammar,
            in_procedure: false,
            text,
            known: (0, Location::new(1, 1)),
        };
        let result = work::catch_stop(|| read(&mut reader))??;
        if reader.next_statement() { Err(reader.expected("nothing more")) } else { Ok(result) }
    }

    /// Skips empty statements, and says whether another follows.
    pub fn next_statement(&mut self) -> bool {
        while self.take_token(&Token::SemiColon) || self.take_token(&GO) {}
        !self.at_end()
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
            || self.grammar.in_script.get() && matches!(self.peek(), Token::Word(word) if starts_statement(word))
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

    pub fn end_of_statement(&self) -> Result<()> {
        if self.at_end() { Ok(()) } else { Err(self.expected("the end of the statement")) }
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
        let (tree, text, parameters) = self.spanned(|reader| reader.with_parser(Parser::parse_query))?;
        Ok(Query { tree: Arc::new(*tree), text, parameters })
    }

    /// Reads a comma-separated list of expressions.
    pub fn expressions(&mut self) -> Result<Expressions> {
        let (trees, _, parameters) = self.spanned(|reader| reader.list(Self::expression))?;
        Ok(Expressions { trees: trees.into(), parameters })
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
            Token::Word(word) if word.value.contains('\u{a0}') => {
                error!(SYNTAX_ERROR, "syntax error at or near \"{word}\"")
                    .hint("It holds a no-break space (U+00A0). Replace that with a plain space.")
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
