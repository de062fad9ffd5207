//! Choosing among a name's overloads, by the steps in PostgreSQL's chapter on type conversion.
//!
//! Keep those that the arguments convert to implicitly. Of these, keep the ones with the most exact
//! matches, then the most preferred types. Unknown literals lean to text, and at last to the type of
//! the other arguments. If more than one overload is left, the call is ambiguous.

use super::builtin::Builtin;
use super::coerce::{Category, category, coercion, common_type, is_preferred, same_family};
use super::compare::Comparison;
use super::rows::element_type;
use super::table::{Body, Overload, Param, SCALARS, SETS, Table};
use super::{Coercion, Context, Typed, aggregate, window};
use crate::error;
use crate::error::{Error, Result};
use crate::types::{CatalogType, SqlType};

impl Context {
    /// Calls a scalar function by its lower-case name.
    pub fn call(&self, name: &str, args: Vec<Typed>) -> Result<Typed> {
        self.call_in(&SCALARS, name, args, true)
    }

    /// Calls a set-returning function, which gives an array of its rows.
    pub fn set_returning(&self, name: &str, args: Vec<Typed>) -> Result<Typed> {
        if let Some(tsql) = self.tsql() {
            return tsql.set_returning(name, args);
        }
        self.call_in(&SETS, name, args, false)
    }

    /// Applies a binary operator by its symbol: `+`, `=`, `<>`, `||`, `~~` (LIKE), `~~*`, `!~`, `->>`...
    pub fn operator(&self, symbol: &str, left: Typed, right: Typed) -> Result<Typed> {
        if let Some(tsql) = self.tsql() {
            return tsql.operator(symbol, left, right);
        }
        if let Some(comparison) = Comparison::from_symbol(symbol) {
            return self.compare(comparison, left, right);
        }
        let operands = [left, right];
        if let Some(result) = self.foreign_call(symbol, &operands)? {
            return Ok(result);
        }
        let ([left, right], overloads) = (operands.map(Typed::into_base), SCALARS.overloads(symbol));
        // An unknown operand is first tried as the type of the other.
        let known = if left.ty == SqlType::Unknown { &right.ty } else { &left.ty };
        let assumed = [&left.ty, &right.ty].map(|ty| if *ty == SqlType::Unknown { known } else { ty });
        let exact = overloads.iter().find(|overload| overload.takes(2) && overload.exact_matches(&assumed) == 2);
        let chosen = exact.map_or_else(|| choose(overloads, &[&left.ty, &right.ty]), Ok);
        let overload = chosen.map_err(|miss| miss.operator(Some(&left.ty), symbol, &right.ty))?;
        self.apply(overload, vec![left, right], true)
    }

    /// Applies a prefix operator by its symbol: `-`, `+`, `~`, `@`, `|/`.
    pub fn prefix(&self, symbol: &str, operand: Typed) -> Result<Typed> {
        if let Some(tsql) = self.tsql() {
            return tsql.prefix(symbol, operand);
        }
        let name = if symbol == "-" { "neg" } else { symbol };
        let chosen = choose(SCALARS.overloads(name), &[&operand.ty]);
        let overload = chosen.map_err(|miss| miss.operator(None, symbol, &operand.ty))?;
        self.apply(overload, vec![operand], true)
    }

    fn call_in(&self, table: &Table, name: &str, args: Vec<Typed>, fold: bool) -> Result<Typed> {
        if let Some(result) = self.foreign_call(name, &args)? {
            return Ok(result);
        }
        // A catalog's type is kept where the result has it too, as in `coalesce`.
        let args: Vec<_> = args.into_iter().map(as_array_if_vector).collect();
        let types: Vec<SqlType> = args.iter().map(|arg| arg.ty.base()).collect();
        match choose(table.overloads(name), &types.iter().collect::<Vec<_>>()) {
            Ok(overload) => self.apply(overload, args, fold),
            Err(Miss::None)
                if self.dialect.is_tsql()
                    && let Some(overload) = nearest(table.overloads(name), &types) =>
            {
                self.apply(overload, args, fold)
            }
            Err(Miss::None) => Err(no_function(name, &args)),
            Err(Miss::Many) => Err(ambiguous_function(name, &args)),
        }
    }

    fn apply(&self, overload: &Overload, args: Vec<Typed>, fold: bool) -> Result<Typed> {
        let types: Vec<&SqlType> = args.iter().map(|arg| &arg.ty).collect();
        let element = overload.element(&types).unwrap_or(SqlType::Text);
        let array = SqlType::Array(Box::new(element.clone()));
        let args = args.into_iter().zip(overload.positions()).map(|(arg, param)| match param {
            Param::Is(ty) => self.cast(arg, ty, Coercion::Implicit),
            Param::Prepared(_, prepare) | Param::Any(prepare) => prepare(self, arg),
            Param::NonArray => self.cast(arg, &SqlType::Text, Coercion::Explicit),
            Param::Array => self.convert(arg, &array),
            Param::Element => self.convert(arg, &element),
        });
        let args = args.collect::<Result<Vec<_>>>()?;
        let (implementation, returns) = match &overload.body {
            Body::Rewrite(rewrite) => return rewrite(self, args),
            Body::Kernel { implementation, typing: Some(typing), .. } => (implementation, typing(&args)),
            Body::Kernel { implementation, returns: Param::Is(ty), .. } => (implementation, ty.clone()),
            Body::Kernel { implementation, returns: Param::Array, .. } => (implementation, array),
            Body::Kernel { implementation, .. } => (implementation, element),
        };
        let builtin = Builtin::new(overload.name, &args, returns, self.zone, *implementation);
        Ok(if fold { builtin.call_or_fold(args) } else { builtin.call(args) })
    }
}

fn as_array_if_vector(value: Typed) -> Typed {
    match value.ty {
        SqlType::Catalog(CatalogType::OidVector) => Typed::new(value.expr, SqlType::Array(Box::new(SqlType::OID))),
        SqlType::Catalog(CatalogType::Int2Vector) => value.into_base(),
        _ => value,
    }
}

pub enum Miss {
    None,
    Many,
}

const ADD_CASTS: &str = "You might need to add explicit type casts.";

impl Miss {
    /// The error for an operator that has no overload, or several. The hints are for users who come from T-SQL.
    pub fn operator(self, left: Option<&SqlType>, symbol: &str, right: &SqlType) -> Error {
        let call = format!("{}{symbol} {}", left.map(|ty| format!("{} ", plain(ty))).unwrap_or_default(), plain(right));
        let either = |test: fn(&SqlType) -> bool| left.is_some_and(|left| test(left) || test(right));
        let hint = if symbol == "+" && either(SqlType::is_text) {
            "To join text, use || or concat."
        } else if either(|ty| *ty == SqlType::Bool) && either(SqlType::is_integer) {
            "Compare a boolean or bit column with true or false, or cast it to integer."
        } else {
            ADD_CASTS
        };
        match self {
            Self::None => error!(UNDEFINED_FUNCTION, "operator does not exist: {call}").hint(hint),
            Self::Many => error!(AMBIGUOUS_FUNCTION, "operator is not unique: {call}").hint(hint),
        }
    }
}

pub fn no_function(name: &str, args: &[Typed]) -> Error {
    let error = error!(UNDEFINED_FUNCTION, "function {} does not exist", spelled(name, args));
    let folds = [aggregate::NAMES, aggregate::ORDERED_SETS, window::NAMES].concat();
    let mut known: Vec<&str> = SCALARS.names().chain(SETS.names()).chain(folds).collect();
    if known.contains(&name) {
        return error.hint(format!("No form of {name} takes these arguments. {ADD_CASTS}"));
    }
    known.sort_unstable();
    error.suggest(name, known)
}

pub fn ambiguous_function(name: &str, args: &[Typed]) -> Error {
    error!(AMBIGUOUS_FUNCTION, "function {} is not unique", spelled(name, args)).hint(ADD_CASTS)
}

fn spelled(name: &str, args: &[Typed]) -> String {
    format!("{name}({})", args.iter().map(|arg| plain(&arg.ty).to_string()).collect::<Vec<_>>().join(", "))
}

/// The type without its length, precision or scale.
pub fn plain(ty: &SqlType) -> SqlType {
    match ty {
        SqlType::Numeric(_) => SqlType::NUMERIC,
        SqlType::Varchar(_) => SqlType::Varchar(None),
        SqlType::Char(_) => SqlType::Char(None),
        SqlType::Array(element) => SqlType::Array(Box::new(plain(element))),
        other => other.clone(),
    }
}

fn choose<'a>(overloads: &'a [Overload], args: &[&SqlType]) -> Result<&'a Overload, Miss> {
    let mut left: Vec<&Overload> = overloads.iter().filter(|overload| overload.accepts(args)).collect();
    keep_best(&mut left, |overload| overload.exact_matches(args));
    keep_best(&mut left, |overload| overload.preferred_matches(args));
    keep_likely_for_unknowns(&mut left, args);
    let mut known = args.iter().filter(|ty| ***ty != SqlType::Unknown);
    if let Some(first) = known.next()
        && left.len() > 1
        && known.all(|ty| same_family(ty, first))
    {
        keep_best(&mut left, |overload| usize::from(overload.accepts(&vec![*first; args.len()])));
    }
    // `array || '{1}'` joins two arrays, though the literal could also be an element.
    keep_best(&mut left, |overload| overload.params.iter().filter(|param| matches!(param, Param::Array)).count());
    match left[..] {
        [] => Err(Miss::None),
        [only] => Ok(only),
        _ => Err(Miss::Many),
    }
}

/// The overload that T-SQL's conversions reach with the fewest of them.
fn nearest<'a>(overloads: &'a [Overload], args: &[SqlType]) -> Option<&'a Overload> {
    let args: Vec<&SqlType> = args.iter().collect();
    let reaches =
        |arg: &SqlType, ty: &SqlType| coercion(arg, ty) == Some(Coercion::Implicit) || super::tsql::converts(arg, ty);
    let reached =
        overloads.iter().filter(|overload| overload.takes(args.len()) && overload.count(&args, reaches) == args.len());
    reached.rev().max_by_key(|overload| overload.preferred_matches(&args))
}

fn keep_best(overloads: &mut Vec<&Overload>, score: impl Fn(&Overload) -> usize) {
    let best = overloads.iter().map(|overload| score(overload)).max();
    overloads.retain(|overload| Some(score(overload)) == best);
}

/// Each unknown argument is taken as a string if any overload wants one there, or else as the one
/// category that all of them want.
fn keep_likely_for_unknowns(overloads: &mut Vec<&Overload>, args: &[&SqlType]) {
    let mut likely = overloads.clone();
    for position in (0..args.len()).filter(|position| *args[*position] == SqlType::Unknown) {
        let wanted = |overload: &Overload| overload.positions().nth(position).and_then(Param::ty).cloned();
        let wanted_category = |overload: &Overload| wanted(overload).as_ref().map(category);
        let categories: Vec<_> = overloads.iter().map(|overload| wanted_category(overload)).collect();
        let chosen = match categories.first() {
            _ if categories.contains(&Some(Category::String)) => Some(Category::String),
            Some(first) if categories.iter().all(|other| other == first) => *first,
            _ => return,
        };
        let preferred = |overload: &Overload| {
            wanted_category(overload) == chosen && wanted(overload).is_some_and(|ty| is_preferred(&ty))
        };
        let any_preferred = overloads.iter().any(|overload| preferred(overload));
        likely.retain(|overload| if any_preferred { preferred(overload) } else { wanted_category(overload) == chosen });
    }
    if !likely.is_empty() {
        *overloads = likely;
    }
}

impl Param {
    fn ty(&self) -> Option<&SqlType> {
        match self {
            Self::Is(ty) | Self::Prepared(ty, _) => Some(ty),
            _ => None,
        }
    }
}

impl Overload {
    fn takes(&self, count: usize) -> bool {
        count == self.params.len() || (self.variadic && count > self.params.len())
    }

    fn positions(&self) -> impl Iterator<Item = &Param> {
        self.params.iter().chain(self.params.last().into_iter().cycle())
    }

    fn accepts(&self, args: &[&SqlType]) -> bool {
        let fits = |(arg, param): (&&SqlType, &Param)| match param {
            Param::Is(ty) | Param::Prepared(ty, _) => coercion(arg, ty) == Some(Coercion::Implicit),
            Param::Any(_) => true,
            Param::Array => matches!(arg, SqlType::Array(_) | SqlType::Unknown),
            Param::NonArray | Param::Element => !matches!(arg, SqlType::Array(_)),
        };
        self.takes(args.len()) && args.iter().zip(self.positions()).all(fits) && self.element(args).is_some()
    }

    /// The common type of the `Array` and `Element` positions.
    fn element(&self, args: &[&SqlType]) -> Option<SqlType> {
        let open =
            args.iter().zip(self.positions()).filter(|(_, param)| matches!(param, Param::Array | Param::Element));
        common_type(open.map(|(arg, _)| element_type(arg))).ok()
    }

    fn count(&self, args: &[&SqlType], test: impl Fn(&SqlType, &SqlType) -> bool) -> usize {
        args.iter().zip(self.positions()).filter(|(arg, param)| param.ty().is_some_and(|ty| test(arg, ty))).count()
    }

    fn exact_matches(&self, args: &[&SqlType]) -> usize {
        self.count(args, same_family)
    }

    fn preferred_matches(&self, args: &[&SqlType]) -> usize {
        self.count(args, |arg, ty| same_family(arg, ty) || (is_preferred(ty) && category(arg) == category(ty)))
    }
}
