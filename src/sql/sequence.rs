//! The options of a sequence, in `CREATE SEQUENCE` and after `AS IDENTITY`.

use datafusion::sql::sqlparser::tokenizer::Token;
use serde::{Deserialize, Serialize};

use super::reader::Reader;
use super::{COUNTING, Identity, NewObject};
use crate::bail;
use crate::error::Result;
use crate::types::{Declared, SqlType, Subtype};

/// The catalog stores this, so its names are part of the data folder's format.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Sequence {
    /// Where it began, and where `RESTART` goes back to.
    pub start: i64,
    /// Where it last began.
    pub first: i64,
    pub step: i64,
    pub least: i64,
    pub greatest: i64,
    pub cycles: bool,
}

impl Sequence {
    /// The value that comes after so many others, unless they have run out.
    pub fn value(self, count: i64) -> Option<i64> {
        let [first, step, least, greatest] = [self.first, self.step, self.least, self.greatest].map(i128::from);
        let (end, again) = if step > 0 { (greatest, least) } else { (least, greatest) };
        let value = match i128::from(count) - (end - first) / step - 1 {
            ..0 => first + i128::from(count) * step,
            past if self.cycles => again + past % ((end - again) / step + 1) * step,
            _ => return None,
        };
        value.try_into().ok()
    }
}

#[derive(Default)]
struct Options {
    ty: Option<Declared>,
    start: Option<i64>,
    step: Option<i64>,
    least: Option<i64>,
    greatest: Option<i64>,
    cycles: bool,
}

/// The least and the greatest value of a type of whole numbers.
fn range_of(Declared { ty, facets }: &Declared) -> Option<(i64, i64)> {
    if facets.is(Subtype::TinyInt) {
        return Some((0, 255));
    }
    ty.is_integer().then(|| (i64::MIN >> (64 - 8 * ty.size()), i64::MAX >> (64 - 8 * ty.size())))
}

impl Reader<'_> {
    pub(super) fn sequence(&mut self) -> Result<NewObject> {
        let Options { ty, start, step, least, greatest, cycles } = self.sequence_options()?;
        let ty = ty.unwrap_or(SqlType::Int8.into());
        let Some((lowest, highest)) = range_of(&ty) else {
            bail!(INVALID_PARAMETER_VALUE, "a sequence cannot be of type {}", ty.ty);
        };
        let (step, is_postgres) = (step.unwrap_or(1), !self.dialect().is_tsql());
        // PostgreSQL's stay on one side of zero, and T-SQL's take all of their type.
        let least = least.unwrap_or(if is_postgres && step > 0 { 1 } else { lowest });
        let greatest = greatest.unwrap_or(if is_postgres && step < 0 { -1 } else { highest });
        let start = start.unwrap_or(if step > 0 { least } else { greatest });
        if step == 0 || ![lowest, least, start, greatest, highest].is_sorted() {
            bail!(
                INVALID_PARAMETER_VALUE,
                "a sequence needs a step that is not 0, and a start within its bounds and its type"
            );
        }
        Ok(NewObject::Sequence(ty, Sequence { start, first: start, step, least, greatest, cycles }))
    }

    /// What follows `GENERATED` in a column of this type. An identity counts to the end of its type, and stops there.
    pub(super) fn generated_identity(&mut self, column: &Declared) -> Result<Identity> {
        let Some(words) = self.take_any(&["ALWAYS AS IDENTITY", "BY DEFAULT AS IDENTITY"]) else {
            bail!(FEATURE_NOT_SUPPORTED, "this kind of generated column is not supported");
        };
        let mut options = Options::default();
        if self.take_token(&Token::LParen) {
            options = self.sequence_options()?;
            self.expect_token(&Token::RParen)?;
        }
        let Options { ty: None, start, step, least, greatest, cycles } = options else {
            bail!(SYNTAX_ERROR, "an identity has the type of its column, and takes no AS");
        };
        let step = step.unwrap_or(1);
        let start = start.or(if step > 0 { least } else { greatest }).unwrap_or(step.signum());
        let (lowest, highest) = range_of(column).unwrap_or((i64::MIN, i64::MAX));
        let (least, greatest) = (least.unwrap_or(lowest), greatest.unwrap_or(highest));
        if step == 0 || ![lowest, least, start, greatest, highest].is_sorted() {
            bail!(
                INVALID_PARAMETER_VALUE,
                "an identity needs a step that is not 0, and a start within its bounds and its type"
            );
        }
        let refused = [
            (cycles, "CYCLE"),
            (step > 0 && greatest < highest, "a MAXVALUE below that of its type"),
            (step < 0 && least > lowest, "a MINVALUE above that of its type"),
        ];
        if let Some((_, option)) = refused.iter().find(|(is_given, _)| *is_given) {
            bail!(FEATURE_NOT_SUPPORTED, "an identity with {option} is not supported: use a sequence as the default");
        }
        Ok(Identity { start, step, always: words.starts_with("ALWAYS"), ..COUNTING })
    }

    fn sequence_options(&mut self) -> Result<Options> {
        let mut options = Options::default();
        let clauses = [
            "AS",
            "START WITH",
            "START",
            "INCREMENT BY",
            "INCREMENT",
            "MINVALUE",
            "MAXVALUE",
            "CYCLE",
            "CACHE",
            "NO MINVALUE",
            "NO MAXVALUE",
            "NO CYCLE",
            "NO CACHE",
            "SEQUENCE NAME",
        ];
        while let Some(clause) = self.take_any(&clauses) {
            match clause {
                "AS" => options.ty = Some(self.declared_type()?),
                "START WITH" | "START" => options.start = Some(self.whole_number()?),
                "INCREMENT BY" | "INCREMENT" => options.step = Some(self.whole_number()?),
                "MINVALUE" => options.least = Some(self.whole_number()?),
                "MAXVALUE" => options.greatest = Some(self.whole_number()?),
                "CYCLE" => options.cycles = true,
                // How many values a crash may skip is not a matter of choice.
                "CACHE" if matches!(self.peek(), Token::Number(..)) => drop(self.whole_number()?),
                "SEQUENCE NAME" => bail!(FEATURE_NOT_SUPPORTED, "SEQUENCE NAME is not supported"),
                _ => {}
            }
        }
        Ok(options)
    }
}
