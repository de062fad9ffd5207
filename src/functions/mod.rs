//! PostgreSQL's operators, casts and functions, as DataFusion expressions.
//!
//! The binder hands in [`Typed`] operands and gets a [`Typed`] result. Overloads are chosen here by
//! PostgreSQL's rules and every conversion is spelled out, so DataFusion's own coercion never has
//! anything to decide. A function that is not listed here does not exist.
//!
//! DataFusion's own nodes are used only where they mean what PostgreSQL means: comparisons of
//! operands with one layout, `LIKE`, `CASE`, `IN`, logic, and casts that widen a number. Everything
//! else is a [`Builtin`], which pushdown recognises by name and argument types.

use datafusion::logical_expr::{Expr, WindowFunctionDefinition};
use parking_lot::Mutex;

use crate::error::Result;
use crate::types::{SqlType, Value, Zone};

/// An expression whose layout is `ty.arrow()`.
#[derive(Clone, Debug, PartialEq)]
pub struct Typed {
    pub expr: Expr,
    pub ty: SqlType,
}

impl Typed {
    pub fn new(expr: Expr, ty: SqlType) -> Self {
        Self { expr, ty }
    }

    /// The value, if this is a literal.
    pub fn constant(&self) -> Option<Value> {
        self.expr.as_literal().map(|scalar| Value { ty: self.ty.clone(), scalar: scalar.clone() })
    }
}

impl From<Value> for Typed {
    fn from(value: Value) -> Self {
        Self::new(Expr::Literal(value.scalar, None), value.ty)
    }
}

/// What expressions may depend on besides their operands. One is made for each statement.
#[derive(Debug)]
pub struct Context {
    pub zone: Zone,
    /// The start of the transaction, in microseconds since 1970.
    pub now: i64,
    /// The types of `$1`, `$2`... while a statement is described. Casting a parameter that is still
    /// `Unknown` settles its entry.
    pub parameters: Mutex<Vec<SqlType>>,
}

/// How freely a value may be converted, as in PostgreSQL's `pg_cast`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Coercion {
    Implicit,
    Assignment,
    Explicit,
}

/// An aggregate or window function: DataFusion's, and the expression that finishes their results.
/// `avg(x)` is the parts `sum(x)` and `count(x)`, finished by a division.
pub struct Fold {
    pub parts: Vec<Part>,
    /// Takes one expression for each part's result.
    pub finish: Box<dyn FnOnce(Vec<Expr>) -> Result<Typed> + Send>,
}

/// The binder adds `DISTINCT`, `FILTER`, `ORDER BY` and `OVER` to each part.
pub struct Part {
    pub function: WindowFunctionDefinition,
    pub args: Vec<Expr>,
}

/// A call to one of linkwire's own scalar functions.
#[derive(Debug)]
pub struct Builtin {
    /// PostgreSQL's name for the function, the operator's symbol, `neg`, or `cast`.
    pub name: &'static str,
    pub args: Vec<SqlType>,
    pub returns: SqlType,
    /// The connection's zone, if the result depends on it.
    pub zone: Option<Zone>,
    /// Whether some input makes it raise an error.
    pub can_fail: bool,
}

impl Builtin {
    /// The function and its arguments, if `expr` is a call to one.
    pub fn of(expr: &Expr) -> Option<(&Builtin, &[Expr])> { todo!() }
}

impl Context {
    /// `$number` (from 1) in a statement that is being described.
    pub fn parameter(&self, number: usize) -> Typed { todo!() }

    /// An unsigned number as typed in SQL, with an optional `-`: `integer`, `bigint` or `numeric`.
    pub fn number(&self, digits: &str) -> Result<Typed> { todo!() }

    /// Converts a value. A literal is converted at once and stays a literal.
    pub fn cast(&self, value: Typed, to: &SqlType, coercion: Coercion) -> Result<Typed> { todo!() }

    /// Brings values to their common type, as `CASE`, `UNION`, `VALUES` and `COALESCE` do.
    /// `construct` names the clause in errors.
    pub fn unify(&self, construct: &str, values: Vec<Typed>) -> Result<Vec<Typed>> { todo!() }

    /// Two operands as expressions of one layout that DataFusion compares as PostgreSQL would.
    pub fn comparable(&self, operator: &str, left: Typed, right: Typed) -> Result<(Expr, Expr)> { todo!() }

    /// The expression to sort or group by in place of `value`: itself, unless DataFusion would
    /// tell apart values that PostgreSQL holds equal (`1 day` and `24:00`).
    pub fn sort_key(&self, value: &Typed) -> Result<Expr> { todo!() }

    /// A binary operator by its symbol: `+`, `=`, `<>`, `||`, `~~` (LIKE), `~~*`, `!~`, `->>`...
    pub fn operator(&self, symbol: &str, left: Typed, right: Typed) -> Result<Typed> { todo!() }

    /// A prefix operator by its symbol: `-`, `+`, `~`, `@`, `|/`.
    pub fn prefix(&self, symbol: &str, operand: Typed) -> Result<Typed> { todo!() }

    /// `value IN (list)`.
    pub fn in_list(&self, value: Typed, list: Vec<Typed>) -> Result<Typed> { todo!() }

    /// `value <symbol> ANY (array)`, or `ALL`. A constant array with `= ANY` becomes an `IN` list.
    pub fn quantified(&self, symbol: &str, value: Typed, array: Typed, all: bool) -> Result<Typed> { todo!() }

    /// A scalar function by its lower-case name.
    pub fn call(&self, name: &str, args: Vec<Typed>) -> Result<Typed> { todo!() }

    /// A function that returns a set, as an array of its rows, or `None` if `name` is no such function.
    pub fn set_returning(&self, name: &str, args: Vec<Typed>) -> Result<Typed> { todo!() }

    /// An aggregate. `count(*)` has no arguments. For `WITHIN GROUP`, the sorted value comes last.
    pub fn aggregate(&self, name: &str, args: Vec<Typed>) -> Result<Fold> { todo!() }

    /// A function that exists only with `OVER`.
    pub fn window(&self, name: &str, args: Vec<Typed>) -> Result<Fold> { todo!() }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    /// Also any name that is not known.
    Scalar,
    SetReturning,
    Aggregate,
    /// An aggregate that needs `WITHIN GROUP`.
    OrderedSet,
    Window,
}

/// Which of the entry points above takes this name.
pub fn kind(name: &str) -> Kind { todo!() }
