//! From DataFusion's expressions to a source's SQL, by an allow-list.
//!
//! A value becomes a [`Term`] and a predicate a [`Condition`]. What is not listed here, or has no
//! spelling in the dialect, stays local.

mod call;
mod collated;
mod condition;
mod constant;
mod describe;
mod foreign;
mod time;

use std::borrow::Cow;
use std::cell::Cell;

use datafusion::arrow::datatypes::DataType;
use datafusion::common::tree_node::TreeNode;
use datafusion::logical_expr::{Case, Expr};

pub use condition::Condition;
pub use describe::describe;
pub use time::without_cast;

use super::builder::Slots;
use super::{Local, Pushed, digest};
use crate::functions::Builtin;
use crate::source::dialect::{Dialect, Function, Key, Purpose, Sql, Term, digits, standard};
use crate::types::{Numeric, SqlType, Value};

/// The size limit of a term. Some translations repeat their operand, so nesting them multiplies the text.
const MAX_TERM_SIZE: usize = 20_000;

/// The depth limit of an expression, for the sake of the sources' parsers and of the recursion here.
const MAX_DEPTH: usize = 100;

/// The context in which an expression is translated: the dialect, the slots and the filters before it.
#[derive(Clone)]
pub struct Scope<'a> {
    dialect: &'static dyn Dialect,
    slots: &'a Slots,
    /// The conditions that each row here has passed, or `None` if they cannot all be sent to the source.
    passed: Option<Cow<'a, [Sql]>>,
    depth: Cell<usize>,
}

impl<'a> Scope<'a> {
    pub fn new(dialect: &'static dyn Dialect, slots: &'a Slots, passed: &'a [Sql]) -> Self {
        Self { dialect, slots, passed: Some(Cow::Borrowed(passed)), depth: 0.into() }
    }

    /// Notes that a local filter comes first, if `after`. The source could then fail on rows that the query never looks
    /// at.
    pub fn after_local_filter(self, after: bool) -> Self {
        Self { passed: self.passed.filter(|_| !after), ..self }
    }

    /// Narrows the scope to the rows that pass one more condition.
    fn pass(&mut self, condition: Option<Sql>) {
        match (&mut self.passed, condition) {
            (Some(passed), Some(condition)) => passed.to_mut().push(condition),
            _ => self.passed = None,
        }
    }

    /// Translates a value, guarded so that it is safe to evaluate.
    pub fn operand(&self, expr: &Expr) -> Pushed<Term> {
        self.guarded(self.term(expr)?)
    }

    /// Guards a term that can fail with `CASE WHEN <the filters>`, because a source may compute before it filters.
    fn guarded(&self, term: Term) -> Pushed<Term> {
        if !term.fallible {
            return Ok(term);
        }
        let passed =
            self.passed.as_ref().ok_or_else(|| Local::because("it could fail on rows that a local filter drops"))?;
        let sql = match passed.is_empty() || self.dialect.limits().evaluates_in_order {
            true => term.sql,
            false => standard::only_if(&standard::conditions(passed), &term),
        };
        self.within_limits(Term { sql, fallible: false, ..term })
    }

    /// Translates a value that the source can compute with, so not an opaque one.
    pub fn term(&self, expr: &Expr) -> Pushed<Term> {
        let term = self.deeper(|| self.readable(expr)).ok_or_else(too_complex)??;
        match &term.stored {
            _ if !term.opaque => self.within_limits(term),
            Some(stored) => {
                Err(Local(format!("the source does not compare {} as PostgreSQL does", stored.column.native)))
            }
            None => Err(Local::because("the source can only hand over that value")),
        }
    }

    fn deeper<T>(&self, descend: impl FnOnce() -> T) -> Option<T> {
        let depth = self.depth.replace(self.depth.get() + 1);
        let result = (depth < MAX_DEPTH).then(descend);
        self.depth.set(depth);
        result
    }

    fn within_limits(&self, term: Term) -> Pushed<Term> {
        let fits = term.sql.size() <= MAX_TERM_SIZE && term.sql.case_depth() <= self.dialect.limits().case_depth;
        if fits { Ok(term) } else { Err(too_complex()) }
    }

    /// Translates a value, which may be opaque.
    fn readable(&self, expr: &Expr) -> Pushed<Term> {
        if let Some((builtin, args)) = Builtin::of(expr).filter(|(builtin, _)| builtin.returns != SqlType::Bool) {
            return self.builtin(builtin, args);
        }
        if let Some((call, args)) = digest::Call::of(expr) {
            let args = args.iter().map(|arg| self.readable(arg)).collect::<Pushed<_>>()?;
            return call.term(args).ok_or_else(|| unsent(expr));
        }
        match expr {
            Expr::Column(column) => {
                self.slots.get(&column.name).map(|slot| slot.term.clone()).ok_or_else(|| unsent(expr))
            }
            Expr::Literal(scalar, _) => self.constant(constant::value(scalar).ok_or_else(|| unsent(expr))?),
            // DataFusion holds a rank unsigned, and a source does not.
            Expr::Cast(cast) if *cast.field.data_type() == DataType::UInt64 => {
                Some(self.term(&cast.expr)?).filter(|term| term.ty == SqlType::Int8).ok_or_else(|| unsent(expr))
            }
            Expr::Cast(cast) => {
                let to = SqlType::from_arrow(cast.field.data_type()).ok_or_else(|| unsent(expr))?;
                self.cast(self.term(&cast.expr)?, &to)
            }
            Expr::Case(case) => self.case(case),
            _ if condition::is_predicate(expr) => {
                let value = self.dialect.condition_value(&self.condition(expr).exact?);
                // Its operands are guarded already, but it must still not run where no step asks for it.
                Ok(Term { fallible: can_fail(expr), ..Term::new(value, SqlType::Bool) })
            }
            _ => Err(unsent(expr)),
        }
    }

    fn constant(&self, value: Value) -> Pushed<Term> {
        let ty = value.ty.clone();
        Term::constant(self.dialect, value).ok_or_else(|| Local(format!("the source's {ty} cannot hold a value in it")))
    }

    pub fn key(&self, term: &Term, purpose: Purpose) -> Pushed<Key> {
        self.dialect.key(term, purpose).ok_or_else(|| incomparable(term))
    }

    pub fn rough_order(&self, term: &Term) -> Option<(Key, Sql)> {
        self.dialect.rough_order(term)
    }

    fn cast(&self, term: Term, to: &SqlType) -> Pushed<Term> {
        let widens = digits(&term.ty).zip(digits(to)).is_some_and(|(from, wide)| {
            let fits = from.scale <= wide.scale && from.whole_digits() <= wide.whole_digits();
            fits && (term.ty.is_integer() || !to.is_integer())
        });
        if widens || term.ty == *to {
            return Ok(term);
        }
        let safe = !to.is_number() && !term.ty.is_text() || (to.is_float() && term.ty.is_integer());
        let safe = safe && (term.ty.foreign().is_some() || to.foreign().is_none());
        let fallible = !(safe || (term.ty == SqlType::Float4 && *to == SqlType::Float8));
        let cast = self.call(Function::Cast, &[term], to.clone())?;
        Ok(Term { fallible: fallible || cast.fallible, ..cast })
    }

    fn case(&self, case: &Case) -> Pushed<Term> {
        let (mut scope, mut branches, mut results) = (self.clone(), Vec::new(), Vec::new());
        let mut fallible = false;
        for (when, then) in &case.when_then_expr {
            let when =
                case.expr.as_ref().map_or_else(|| (**when).clone(), |subject| (**subject).clone().eq((**when).clone()));
            let (condition, result) = (scope.condition(&when).exact?, scope.term(then)?);
            branches.push((condition.clone(), result.sql.clone()));
            fallible |= can_fail(&when);
            results.push(result);
            scope.pass(Some(standard::not_true(&condition)));
        }
        let otherwise = case.else_expr.as_ref().map(|otherwise| scope.term(otherwise)).transpose()?;
        let sql = standard::case(&branches, otherwise.as_ref().map(|term| &term.sql));
        results.extend(otherwise);
        let fallible = fallible || results.iter().any(|result| result.fallible);
        Ok(Term { fallible, ..Term::new(sql, self.common_type(&results)?) })
    }

    /// The type that the source gives to a `CASE` or `UNION` of terms that have one type in the plan.
    pub fn common_type(&self, terms: &[Term]) -> Pushed<SqlType> {
        let wider = |a: SqlType, b: SqlType| match (digits(&a).zip(digits(&b)), &a, &b) {
            _ if a.is_integer() && b.is_integer() => std::cmp::max_by_key(a, b, SqlType::size),
            (Some((a, b)), ..) => {
                let scale = a.scale.max(b.scale);
                SqlType::Numeric(Numeric::computed(a.whole_digits().max(b.whole_digits()) + scale, scale))
            }
            (
                _,
                SqlType::Varchar(Some(x)) | SqlType::Char(Some(x)),
                SqlType::Varchar(Some(y)) | SqlType::Char(Some(y)),
            ) => SqlType::Varchar(Some(*x.max(y))),
            _ if a.is_text() => SqlType::Text,
            _ => a,
        };
        // A constant among them would be sent as text.
        let is_alike = |ty: &SqlType| terms.iter().all(|term| term.ty == *ty);
        if let Some(term) =
            terms.iter().find(|term| term.ty.foreign().is_some_and(|it| !it.has_unique_text() || !is_alike(&term.ty)))
        {
            return Err(incomparable(term));
        }
        let ty = terms.iter().map(|term| term.ty.clone()).reduce(wider).ok_or_else(too_complex)?;
        self.constant(Value::null(ty.clone())).map(|_| ty)
    }
}

/// Whether any function in the expression can raise an error.
pub fn can_fail(expr: &Expr) -> bool {
    expr.exists(|node| Ok(Builtin::of(node).is_some_and(|(builtin, _)| builtin.can_fail))).unwrap_or(true)
}

fn unsent(expr: &Expr) -> Local {
    Local(format!("{} is not sent to sources", describe(expr)))
}

fn incomparable(term: &Term) -> Local {
    let ty = term.stored.as_ref().map_or_else(|| term.ty.to_string(), |stored| stored.column.native.clone());
    Local(format!("the source does not compare {ty} as PostgreSQL does"))
}

fn too_complex() -> Local {
    Local::because("it is too complex for the source")
}
