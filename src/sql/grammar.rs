//! The expression grammar that sqlparser is given: its PostgreSQL dialect, corrected where the two
//! would read one text differently, plus T-SQL's forms.

use std::any::TypeId;
use std::cell::Cell;
use std::ops::ControlFlow;

use datafusion::sql::sqlparser::ast::{BinaryOperator, Expr, UnaryOperator, visit_expressions};
use datafusion::sql::sqlparser::dialect::{Dialect, PostgreSqlDialect, Precedence};
use datafusion::sql::sqlparser::keywords::Keyword;
use datafusion::sql::sqlparser::parser::{Parser, ParserError};
use datafusion::sql::sqlparser::tokenizer::{Token, TokenWithSpan};

use super::tokens::{is_one_of, is_word, starts_statement};
use crate::types::{CatalogType, Foreign};
use crate::work;
use datafusion::sql::sqlparser::ast::{Function, FunctionArg, FunctionArguments, Interval, TypedString};

const POSTGRES: PostgreSqlDialect = PostgreSqlDialect {};

/// The most nodes in an expression that is copied, since a copy recurses as deep as the expression goes.
const MAX_COPIED: usize = 2_000;

type Parsed<T> = Option<Result<T, ParserError>>;

#[derive(Debug)]
pub struct Grammar {
    /// The parser's remaining budget. sqlparser backtracks, which on some nested mistakes takes exponential time.
    steps_left: Cell<usize>,
    has_natural_join: bool,
    /// Whether a statement may follow without a `;`, so that its first word is no alias.
    pub in_script: Cell<bool>,
    pub dialect: Cell<crate::types::Dialect>,
}

impl Grammar {
    pub fn for_tokens(tokens: &[TokenWithSpan], dialect: crate::types::Dialect) -> Self {
        let is_natural = |token: &TokenWithSpan| matches!(&token.token, Token::Word(word) if is_word(word, "NATURAL"));
        Self {
            in_script: Cell::new(false),
            dialect: Cell::new(dialect),
            steps_left: Cell::new(10_000 + 40 * tokens.len()),
            has_natural_join: tokens.iter().any(is_natural),
        }
    }

    fn ends_statement(&self, parser: &Parser) -> bool {
        let is_label = parser.peek_token_ref().token == Token::Colon;
        self.in_script.get()
            && matches!(&parser.get_current_token().token, Token::Word(word) if is_label || starts_statement(word))
    }

    /// The operator of the `+=` or its like that comes next in T-SQL.
    fn compound_assignment(&self, parser: &Parser) -> Option<BinaryOperator> {
        let is_assignment = self.dialect.get().is_tsql() && parser.peek_nth_token_ref(1).token == Token::Eq;
        assigning_operator(&parser.peek_token_ref().token).filter(|_| is_assignment)
    }

    /// It unwinds to `Reader::read` if the statement is to stop, since sqlparser would try another reading after an error.
    fn step(&self) -> Result<(), ParserError> {
        work::check_or_unwind(work::check());
        self.steps_left.set(self.steps_left.get().checked_sub(1).ok_or(ParserError::RecursionLimitExceeded)?);
        Ok(())
    }

    /// Copies an operator's left side, which sqlparser only lends. The copy counts against the budget too.
    fn copy(&self, left: &Expr) -> Result<Box<Expr>, ParserError> {
        let parts = Cell::new(0);
        let counted = visit_expressions(left, |_| match self.step() {
            Ok(()) if parts.replace(parts.get() + 1) < MAX_COPIED => ControlFlow::Continue(()),
            _ => ControlFlow::Break(()),
        });
        if counted.is_break() { Err(ParserError::RecursionLimitExceeded) } else { Ok(Box::new(left.clone())) }
    }
}

/// The operator that may stand before the `=` of an assignment.
pub fn assigning_operator(token: &Token) -> Option<BinaryOperator> {
    Some(match token {
        Token::Plus => BinaryOperator::Plus,
        Token::Minus => BinaryOperator::Minus,
        Token::Mul => BinaryOperator::Multiply,
        Token::Div => BinaryOperator::Divide,
        Token::Mod => BinaryOperator::Modulo,
        Token::Ampersand => BinaryOperator::BitwiseAnd,
        Token::Pipe => BinaryOperator::BitwiseOr,
        Token::Caret => BinaryOperator::PGExp,
        _ => return None,
    })
}

/// Reads the name after `NEXT VALUE FOR`, and gives `nextval('name')`.
fn next_value(parser: &mut Parser) -> Result<Expr, ParserError> {
    let parts = super::name_parts(&parser.parse_object_name(false)?);
    let name = parts.iter().map(super::Name::to_sql).collect::<Vec<_>>().join(".");
    Parser::new(&POSTGRES).try_with_sql(&format!("nextval('{}')", name.replace('\'', "''")))?.parse_expr()
}

/// A call of `name`, which stands for that word before the `argument`.
fn marked(name: &str, argument: Expr) -> Result<Expr, ParserError> {
    let mut call = Parser::new(&POSTGRES).try_with_sql(&format!("{name}()"))?.parse_expr()?;
    if let Expr::Function(Function { args: FunctionArguments::List(list), .. }) = &mut call {
        list.args.push(FunctionArg::Unnamed(argument.into()));
    }
    Ok(call)
}

/// Whether the parenthesis that was just opened holds a query that sqlparser would take for an expression: `VALUES`, or
/// one such as `(SELECT 1) UNION (SELECT 2)`.
fn at_hidden_query(parser: &Parser) -> bool {
    let ahead = || (parser.index()..).map(|at| &parser.token_at(at).token).take_while(|token| **token != Token::EOF);
    let first_word = || ahead().find(|token| **token != Token::LParen);
    match parser.peek_tokens_ref().map(|it| &it.token) {
        _ if parser.get_current_token().token != Token::LParen => false,
        [word, Token::LParen] if is_one_of(word, "VALUES") => true,
        [Token::LParen, _] if first_word().is_some_and(|word| is_one_of(word, "SELECT WITH VALUES")) => {
            let mut depth = 0;
            let closes = |token: &&Token| {
                depth += i32::from(**token == Token::LParen) - i32::from(**token == Token::RParen);
                depth == 0
            };
            let mut rest = ahead();
            rest.find(closes)
                .and(rest.next())
                .is_some_and(|next| is_one_of(next, "UNION INTERSECT EXCEPT LIMIT OFFSET"))
        }
        _ => false,
    }
}

/// The forms that sqlparser lacks or misreads: some subqueries, nested grouping sets, `VARIADIC` and `interval(2) '...'`.
fn postgres_prefix(parser: &mut Parser) -> Result<Option<Expr>, ParserError> {
    if at_hidden_query(parser) {
        return parser.parse_query().map(|query| Some(Expr::Subquery(query)));
    }
    if parser.parse_keywords(&[Keyword::GROUPING, Keyword::SETS]) {
        parser.expect_token(&Token::LParen)?;
        let set = |parser: &mut Parser| match parser.consume_tokens(&[Token::LParen, Token::RParen]) {
            true => Ok(Vec::new()),
            false => parser.parse_expr().map(|item| vec![item]),
        };
        let sets = parser.parse_comma_separated(set)?;
        return parser.expect_token(&Token::RParen).map(|_| Some(Expr::GroupingSets(sets)));
    }
    let starts_value = !matches!(parser.peek_nth_token_ref(1).token, Token::Comma | Token::RParen | Token::Period);
    if starts_value
        && matches!(parser.get_current_token().token, Token::Comma | Token::LParen)
        && parser.parse_keyword(Keyword::VARIADIC)
    {
        return marked("variadic", parser.parse_expr()?).map(Some);
    }
    let has_digits = matches!(
        parser.peek_tokens_ref::<5>().map(|it| &it.token),
        [_, Token::LParen, Token::Number(..), Token::RParen, Token::SingleQuotedString(_)]
    );
    if has_digits && parser.parse_keyword(Keyword::INTERVAL) {
        let fractional_seconds_precision = parser.parse_optional_precision()?;
        let value = Box::new(Expr::Value(parser.parse_value()?));
        return Ok(Some(Expr::Interval(Interval {
            value,
            leading_field: None,
            leading_precision: None,
            last_field: None,
            fractional_seconds_precision,
        })));
    }
    Ok(None)
}

/// Whether `inet '10.0.0.1'` or its like comes next. sqlparser would take the string for an alias.
fn at_typed_string(parser: &Parser) -> bool {
    let [name, value] = parser.peek_tokens_ref().map(|it| &it.token);
    let (Token::Word(name), Token::SingleQuotedString(_)) = (name, value) else { return false };
    let name = name.value.to_lowercase();
    name == "bpchar" || Foreign::named(&name).is_some() || CatalogType::named(&name).is_some_and(|_| name != "char")
}

fn typed_string(parser: &mut Parser) -> Result<Expr, ParserError> {
    let (data_type, value) = (parser.parse_data_type()?, parser.parse_value()?);
    Ok(Expr::TypedString(TypedString { data_type, value, uses_odbc_syntax: false }))
}

fn at_isnull(parser: &Parser) -> bool {
    matches!(&parser.peek_token_ref().token, Token::Word(word) if is_word(word, "ISNULL"))
}

impl Dialect for Grammar {
    fn dialect(&self) -> TypeId {
        TypeId::of::<PostgreSqlDialect>()
    }

    /// A sign binds tighter than `^`, so that `-2 ^ 2` is 4. In T-SQL it binds less than `/`, so that `8 / -2 * 4` is -1.
    fn parse_prefix(&self, parser: &mut Parser) -> Parsed<Expr> {
        if let Err(spent) = self.step() {
            return Some(Err(spent));
        }
        if parser.parse_keywords(&[Keyword::NEXT, Keyword::VALUE, Keyword::FOR]) {
            return Some(next_value(parser));
        }
        if let Some(form) = postgres_prefix(parser).transpose() {
            return Some(form);
        }
        if !self.dialect.get().is_tsql() && at_typed_string(parser) {
            return Some(typed_string(parser));
        }
        if !self.dialect.get().is_tsql()
            && is_one_of(&parser.get_current_token().token, "BETWEEN")
            && is_one_of(&parser.peek_token_ref().token, "SYMMETRIC ASYMMETRIC")
        {
            let is_symmetric = is_one_of(&parser.next_token().token, "SYMMETRIC");
            let low = parser.parse_subexpr(self.prec_value(Precedence::Between));
            return Some(if is_symmetric { low.and_then(|low| marked("symmetric", low)) } else { low });
        }
        let op = match parser.peek_token_ref().token {
            Token::Tilde if self.dialect.get().is_tsql() => UnaryOperator::BitwiseNot,
            Token::Minus => UnaryOperator::Minus,
            Token::Plus => UnaryOperator::Plus,
            _ => return None,
        };
        parser.advance_token();
        let is_loose = self.dialect.get().is_tsql() && op != UnaryOperator::BitwiseNot;
        let operand =
            parser.parse_subexpr(self.prec_value(if is_loose { Precedence::PlusMinus } else { Precedence::AtTz }));
        Some(operand.map(|operand| Expr::UnaryOp { op, expr: Box::new(operand) }))
    }

    /// The right side of `IS DISTINCT FROM` ends before `AND` and `OR`, and `ISNULL` is no alias.
    fn parse_infix(&self, parser: &mut Parser, left: &Expr, precedence: u8) -> Parsed<Expr> {
        use Keyword::{DISTINCT, FROM, IS, NOT};
        if at_isnull(parser) {
            parser.advance_token();
            return Some(self.copy(left).map(Expr::IsNull));
        }
        if let Some(op) = self.compound_assignment(parser) {
            (0..2).for_each(|_| parser.advance_token());
            return Some(parser.parse_expr().and_then(|value| {
                let sum = Expr::BinaryOp { left: self.copy(left)?, op, right: Box::new(value) };
                Ok(Expr::BinaryOp { left: self.copy(left)?, op: BinaryOperator::Eq, right: Box::new(sum) })
            }));
        }
        let test = if parser.parse_keywords(&[IS, DISTINCT, FROM]) {
            Expr::IsDistinctFrom
        } else if parser.parse_keywords(&[IS, NOT, DISTINCT, FROM]) {
            Expr::IsNotDistinctFrom
        } else {
            return None;
        };
        Some(parser.parse_subexpr(precedence).and_then(|right| Ok(test(self.copy(left)?, Box::new(right)))))
    }

    fn get_next_precedence(&self, parser: &Parser) -> Parsed<u8> {
        match parser.peek_token_ref().token {
            _ if at_isnull(parser) => Some(Ok(self.prec_value(Precedence::Is))),
            Token::Caret | Token::Pipe | Token::Ampersand if self.dialect.get().is_tsql() => {
                Some(Ok(self.prec_value(Precedence::PlusMinus)))
            }
            Token::Tilde
            | Token::TildeAsterisk
            | Token::ExclamationMarkTilde
            | Token::ExclamationMarkTildeAsterisk
            | Token::DoubleTilde
            | Token::DoubleTildeAsterisk
            | Token::ExclamationMarkDoubleTilde
            | Token::ExclamationMarkDoubleTildeAsterisk => Some(Ok(self.prec_value(Precedence::PgOther))),
            _ => POSTGRES.get_next_precedence(parser),
        }
    }

    fn prec_value(&self, precedence: Precedence) -> u8 {
        POSTGRES.prec_value(precedence)
    }

    fn is_identifier_start(&self, c: char) -> bool {
        POSTGRES.is_identifier_start(c)
    }

    fn is_identifier_part(&self, c: char) -> bool {
        POSTGRES.is_identifier_part(c)
    }

    /// A misspelt `CASE` or `CAST` is then a syntax error, not a column or function of that name.
    fn is_reserved_for_identifier(&self, keyword: Keyword) -> bool {
        matches!(keyword, Keyword::CASE | Keyword::CAST | Keyword::NOT | Keyword::ARRAY)
            || POSTGRES.is_reserved_for_identifier(keyword)
    }

    /// Returning false allows `a JOIN b JOIN c ON x ON y`, but would also nest what follows a join without `ON`.
    fn supports_left_associative_joins_without_parens(&self) -> bool {
        self.has_natural_join
    }

    fn is_select_item_alias(&self, explicit: bool, keyword: &Keyword, parser: &mut Parser) -> bool {
        let is_clause =
            *keyword == Keyword::ON || self.in_script.get() && matches!(keyword, Keyword::VALUES | Keyword::DEFAULT);
        explicit || !is_clause && !self.ends_statement(parser) && self.is_column_alias(keyword, parser)
    }

    fn is_table_factor_alias(&self, explicit: bool, keyword: &Keyword, parser: &mut Parser) -> bool {
        let is_clause = matches!(keyword, Keyword::RETURNING | Keyword::WHEN);
        explicit || !is_clause && !self.ends_statement(parser) && self.is_table_alias(keyword, parser)
    }

    fn convert_type_before_value(&self) -> bool {
        true
    }

    fn supports_try_convert(&self) -> bool {
        true
    }

    fn allow_extract_custom(&self) -> bool {
        true
    }

    fn allow_extract_single_quotes(&self) -> bool {
        true
    }

    fn supports_array_typedef_with_brackets(&self) -> bool {
        true
    }

    fn supports_bitwise_shift_operators(&self) -> bool {
        true
    }

    fn supports_comma_separated_trim(&self) -> bool {
        true
    }

    fn supports_empty_projections(&self) -> bool {
        true
    }

    fn supports_filter_during_aggregation(&self) -> bool {
        true
    }

    fn supports_group_by_expr(&self) -> bool {
        true
    }

    fn supports_group_by_with_modifier(&self) -> bool {
        true
    }

    fn supports_interval_options(&self) -> bool {
        true
    }

    fn supports_named_fn_args_with_assignment_operator(&self) -> bool {
        true
    }

    fn supports_notnull_operator(&self) -> bool {
        true
    }
}
