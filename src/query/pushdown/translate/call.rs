//! Translates calls of PostgreSQL's functions to the entries of [`Function`] that have their meaning.

use datafusion::logical_expr::Expr;

use super::{Scope, constant};
use crate::functions::Builtin;
use crate::query::pushdown::{Local, Pushed};
use crate::source::dialect::{Function, Term, digits};
use crate::types::{Numeric, SqlType, Value};

impl Scope<'_> {
    pub(super) fn builtin(&self, builtin: &Builtin, args: &[Expr]) -> Pushed<Term> {
        let foreign = builtin.args.iter().find(|ty| ty.foreign().is_some());
        let term = |(arg, ty): (&Expr, &SqlType)| match foreign {
            Some(_) if ty.foreign().is_some() => self.foreign_term(arg, ty),
            Some(foreign) if *ty == SqlType::Unknown => self.foreign_term(arg, foreign),
            _ => self.term(arg),
        };
        let terms: Vec<Term> = args.iter().zip(&builtin.args).map(term).collect::<Pushed<_>>()?;
        let result = match builtin.zone.filter(|_| foreign.is_none()) {
            Some(zone) => self.in_zone(builtin, zone, args, terms),
            None => self.spell(builtin.name, &builtin.args, &builtin.returns, builtin.can_fail, args, &terms),
        };
        result.ok_or_else(|| {
            let types = builtin.args.iter().map(SqlType::to_string).collect::<Vec<_>>().join(", ");
            let call = match builtin.name {
                "cast" => format!("cast of {types} to {}", builtin.returns),
                name => format!("{name}({types})"),
            };
            Local(format!("the source has no {call} with PostgreSQL's meaning"))
        })
    }

    /// Translates a call that depends on no time zone.
    pub(super) fn spell(
        &self,
        name: &'static str,
        signature: &[SqlType],
        returns: &SqlType,
        can_fail: bool,
        args: &[Expr],
        terms: &[Term],
    ) -> Option<Term> {
        if let ("cast", [from], [term]) = (name, signature, terms) {
            return self.builtin_cast(from, term.clone(), returns);
        }
        if let Ok(term) = self.call(Function::Named { name, signature }, terms, returns.clone()) {
            return Some(Term { fallible: term.fallible || can_fail, nullable: true, ..term });
        }
        match signature {
            [first, ..] if first.is_number() && returns.is_number() => self.number_call(name, args, terms, returns),
            _ if signature.iter().any(|ty| matches!(ty, SqlType::Date | SqlType::Timestamp)) => {
                self.time_call(name, args, terms, returns)
            }
            [first, ..] if first.is_text() => self.text_call(name, args, terms),
            _ => None,
        }
    }

    /// Calls a strict function: one that is NULL only if an argument is.
    pub(super) fn call(&self, function: Function, args: &[Term], returns: SqlType) -> Pushed<Term> {
        let sql = self.dialect.call(function, args, &returns);
        let sql = sql.ok_or_else(|| Local(format!("the source cannot compute that {returns} as PostgreSQL does")))?;
        let (nullable, fallible) = (args.iter().any(|arg| arg.nullable), args.iter().any(|arg| arg.fallible));
        Ok(Term { nullable, fallible, ..Term::new(sql, returns) })
    }

    fn builtin_cast(&self, from: &SqlType, term: Term, to: &SqlType) -> Option<Term> {
        match to {
            // A decimal prints with the scale that it has in the plan, which the term no longer knows.
            _ if matches!(from, SqlType::Numeric(_)) && !to.is_number() => None,
            SqlType::Text if from.is_integer() => {
                Some(Term { ty: SqlType::Varchar(Some(20)), ..self.cast(term, to).ok()? })
            }
            _ => self.cast(term, to).ok(),
        }
    }

    fn number_call(&self, name: &'static str, args: &[Expr], terms: &[Term], returns: &SqlType) -> Option<Term> {
        let exact: Option<Vec<Numeric>> = terms.iter().map(|term| digits(&term.ty)).collect();
        let decimal = matches!(returns, SqlType::Numeric(_));
        let numeric =
            |whole: u8, scale: u8| Some(SqlType::Numeric(Numeric::computed(whole.checked_add(scale)?, scale)));
        let (function, ty, operands) = match (name, exact.as_deref()) {
            ("neg", _) if !returns.is_float() => {
                let zero = self.constant(Value { ty: SqlType::Int2, scalar: 0_i16.into() }).ok()?;
                return self.number_call("-", args, &[zero, terms.first()?.clone()], returns);
            }
            ("+" | "-", Some([a, b])) if decimal => {
                let ty = numeric(a.whole_digits().max(b.whole_digits()) + 1, a.scale.max(b.scale))?;
                (Function::Arithmetic(name), ty, terms)
            }
            ("*", Some([a, b])) if decimal => {
                let ty = numeric(a.whole_digits() + b.whole_digits(), a.scale + b.scale)?;
                (Function::Arithmetic(name), ty, terms)
            }
            ("+" | "-" | "*", _) if !decimal => (Function::Arithmetic(name), returns.clone(), terms),
            ("/", _) if returns.is_integer() => (Function::Divide, returns.clone(), terms),
            ("%", _) if returns.is_integer() => (Function::Remainder, returns.clone(), terms),
            ("abs", Some([a])) if decimal => (Function::Abs, SqlType::Numeric(*a), terms),
            ("abs", _) => (Function::Abs, returns.clone(), terms),
            ("round", Some([a, ..])) if decimal => {
                let places = args.get(1).map_or(Some(0), |places| u8::try_from(constant::integer(places)?).ok())?;
                let places = places.min(a.scale);
                (Function::Round(places), numeric(a.whole_digits() + 1, places)?, terms.get(..1)?)
            }
            ("floor", Some([a])) if decimal => (Function::Floor, numeric(a.whole_digits() + 1, 0)?, terms),
            ("ceil", Some([a])) if decimal => (Function::Ceiling, numeric(a.whole_digits() + 1, 0)?, terms),
            _ => return None,
        };
        let divides_safely = matches!(name, "/" | "%") && terms.last()?.is_safe_divisor();
        let term = self.call(function, operands, ty).ok()?;
        Some(Term { fallible: term.fallible || !(decimal || divides_safely), ..term })
    }

    fn text_call(&self, name: &str, args: &[Expr], terms: &[Term]) -> Option<Term> {
        let text = terms.first()?;
        let count = |position: usize| u32::try_from(constant::integer(args.get(position)?)?).ok();
        let substring = |start: u32, length: Option<u32>| {
            let fits = (1..1 << 30).contains(&start) && length.is_none_or(|length| length < 1 << 30);
            let width = [text.width(), length].into_iter().flatten().min();
            fits.then_some((Function::Substring { start, length }, SqlType::Varchar(width)))
        };
        let trim = |leading, trailing| (Function::Trim { leading, trailing }, SqlType::Varchar(text.width()));
        let (function, ty) = match (name, args.len()) {
            ("||", _) => return self.concat(terms),
            ("length", 1) => (Function::Length, SqlType::Int4),
            ("left", 2) => substring(1, Some(count(1)?))?,
            ("substr", 2) => substring(count(1)?, None)?,
            ("substr", 3) => substring(count(1)?, Some(count(2)?))?,
            ("btrim", 1) => trim(true, true),
            ("ltrim", 1) => trim(true, false),
            ("rtrim", 1) => trim(false, true),
            _ => return None,
        };
        self.call(function, std::slice::from_ref(text), ty).ok()
    }

    pub(super) fn concat(&self, parts: &[Term]) -> Option<Term> {
        let width = parts.iter().try_fold(0_u32, |sum, part| sum.checked_add(part.width()?));
        let all_text = parts.iter().all(|part| part.ty.is_text());
        self.call(Function::Concat, parts, SqlType::Varchar(width)).ok().filter(|_| all_text)
    }
}
