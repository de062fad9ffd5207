//! What a generic plan takes anew at each run: parameters, the clock, a script's variables and the settings.

use std::borrow::Cow;
use std::collections::BTreeSet;

use datafusion::arrow::datatypes::DataType;
use datafusion::scalar::ScalarValue;
use parking_lot::Mutex;

use crate::functions::{Context, Typed};
use crate::query::{Backend, Variables};
use crate::types::{DateOrder, Declared, Dialect, Facets, Numeric, NumericForm, SqlType, Value, Zone};

/// A numeric parameter has just its own digits. Up to this many, they all share a plan.
const USUAL_DIGITS: u8 = 18;

/// The values of one run.
pub struct Given<'a> {
    pub parameters: &'a [Value],
    pub now: i64,
    pub variables: Option<&'a Variables>,
    pub backend: Option<&'a dyn Backend>,
    pub process_id: i32,
    pub zone: Zone,
    pub date_order: DateOrder,
    /// The types that a step's values are converted to.
    pub targets: &'a [Declared],
}

#[derive(Clone, PartialEq)]
pub enum Source {
    Parameter(usize),
    Clock,
    Variable(String),
    /// One such as `@@rowcount`.
    System(String),
    Setting {
        name: String,
        is_required: bool,
    },
    ProcessId,
}

/// The placeholder `$n` stands for slot `n`. The parameters come first, and then the clock.
#[derive(Clone)]
pub struct Slot {
    pub source: Source,
    /// The value that the plan was made for. Another must have its type.
    sample: Value,
    facets: Facets,
    /// Its type in the plan.
    pub ty: SqlType,
    /// Whether the value is written into the plan, which then holds for no other.
    pub is_pinned: bool,
}

/// The slots of a statement while it is bound.
pub struct Placeholders(Mutex<Learnt>);

struct Learnt {
    slots: Vec<Slot>,
    /// The slots whose values the last binding has wanted.
    wanted: BTreeSet<usize>,
    can_be_kept: bool,
}

impl Placeholders {
    pub fn new(given: &Given, dialect: Dialect) -> Self {
        let parameter = |(at, value): (usize, &Value)| {
            let slot = Slot::new(Source::Parameter(at), value.clone(), Facets::NONE);
            match dialect.is_tsql() {
                // It types a text by its length.
                true => Slot { is_pinned: value.ty == SqlType::Unknown, ..slot },
                false => Slot { ty: widened(&value.ty).into_owned(), ..slot },
            }
        };
        let clock = Slot::new(Source::Clock, clock(given.now), Facets::NONE);
        let slots = given.parameters.iter().enumerate().map(parameter).chain([clock]).collect();
        Self(Mutex::new(Learnt { slots, wanted: BTreeSet::new(), can_be_kept: true }))
    }

    pub fn types(&self) -> Vec<SqlType> {
        self.0.lock().slots.iter().map(|slot| slot.ty.clone()).collect()
    }

    /// What stands in the plan for a parameter or the clock.
    pub fn get(&self, cx: &Context, source: &Source) -> Option<Typed> {
        let learnt = self.0.lock();
        let (at, slot) = learnt.slots.iter().enumerate().find(|(_, slot)| slot.source == *source)?;
        let typed = if slot.is_pinned { slot.sample.clone().into() } else { cx.parameter(at + 1) };
        Some(typed.with(slot.facets))
    }

    /// What stands in the plan for a variable that now has this value.
    pub fn variable(&self, cx: &Context, source: Source, value: &Value, facets: Facets) -> Option<Typed> {
        let mut learnt = self.0.lock();
        if learnt.slots.iter().all(|slot| slot.source != source) {
            cx.parameters.lock().push(value.ty.clone());
            let is_pinned = value.ty == SqlType::Unknown;
            learnt.slots.push(Slot { is_pinned, ..Slot::new(source.clone(), value.clone(), facets) });
        }
        drop(learnt);
        self.get(cx, &source)
    }

    /// Notes that the plan has something in it which may be different the next time.
    pub fn forbid_keeping(&self) {
        self.0.lock().can_be_kept = false;
    }

    pub fn want(&self, slots: BTreeSet<usize>) {
        self.0.lock().wanted = slots;
    }

    /// Takes the types that a binding has inferred, and pins the values that it wanted. Returns whether that has changed
    /// anything, so that the statement must be bound again.
    pub(super) fn learn(&self, inferred: Option<&[SqlType]>) -> bool {
        let (learnt, mut has_changed) = (&mut *self.0.lock(), false);
        for (at, slot) in learnt.slots.iter_mut().enumerate().filter(|(_, slot)| !slot.is_pinned) {
            let inferred = inferred.and_then(|types| types.get(at)).filter(|_| slot.ty == SqlType::Unknown);
            // A text that is read as a numeric brings its own scale.
            if learnt.wanted.contains(&at) || matches!(inferred, Some(SqlType::Numeric(_) | SqlType::Unknown)) {
                (slot.is_pinned, slot.ty, has_changed) = (true, slot.sample.ty.clone(), true);
                learnt.can_be_kept &= slot.source != Source::Clock;
            } else if let Some(ty) = inferred {
                (slot.ty, has_changed) = (ty.unlimited(), true);
            }
        }
        has_changed && learnt.can_be_kept
    }

    pub(super) fn can_be_kept(&self) -> bool {
        self.0.lock().can_be_kept
    }

    pub(super) fn slots(&self) -> Vec<Slot> {
        self.0.lock().slots.clone()
    }
}

impl Slot {
    fn new(source: Source, sample: Value, facets: Facets) -> Self {
        Self { source, ty: sample.ty.clone(), sample, facets, is_pinned: false }
    }

    pub(super) fn bytes(&self) -> usize {
        size_of::<Self>() + self.sample.scalar.size()
    }

    /// Its value for a run, or `None` if the plan does not hold for that.
    fn value(&self, given: &Given) -> Option<ScalarValue> {
        let value = match &self.source {
            Source::Parameter(at) => Cow::Borrowed(given.parameters.get(*at)?),
            Source::Clock => return Some(clock(given.now).scalar),
            Source::Variable(name) => Cow::Borrowed(&given.variables?.get(name).filter(|it| it.1 == self.facets)?.0),
            Source::System(name) => {
                Cow::Owned(given.backend?.system_variable(name).unwrap_or_else(|| Value::null(self.sample.ty.clone())))
            }
            Source::Setting { name, is_required } => Cow::Owned(match given.backend?.setting(name) {
                None if *is_required => return None,
                value => value.map_or(Value::null(SqlType::Text), Value::text),
            }),
            Source::ProcessId => Cow::Owned(Value { ty: SqlType::Int4, scalar: given.process_id.into() }),
        };
        match (&value.ty, &value.scalar, &self.ty) {
            _ if self.is_pinned => (*value == self.sample).then(|| value.scalar.clone()),
            // A literal's text may be typed otherwise than a value of the type that it was given here.
            (own, ..) if (*own == SqlType::Unknown) != (self.sample.ty == SqlType::Unknown) => None,
            (own, scalar, ty) if own == ty => Some(scalar.clone()),
            (SqlType::Unknown, scalar, ty) => match scalar.try_as_str()? {
                // As a literal, it is the start of the transaction.
                Some(text) if !ty.is_text() && text.trim().eq_ignore_ascii_case("now") => None,
                Some(text) => Some(Value::from_typed_text(ty, text, given.zone, given.date_order).ok()?.scalar),
                None => Some(Value::null(ty.clone()).scalar),
            },
            (own, ScalarValue::Decimal128(digits, _, scale), ty) if *widened(own) == *ty => {
                let DataType::Decimal128(precision, _) = ty.arrow() else { return None };
                Some(ScalarValue::Decimal128(*digits, precision, *scale))
            }
            _ => None,
        }
    }
}

/// The values of all slots, or `None` if the plan does not hold for one of them.
pub fn values(slots: &[Slot], given: &Given) -> Option<Vec<ScalarValue>> {
    let mut values = Vec::with_capacity(slots.len());
    for slot in slots {
        values.push(slot.value(given)?);
    }
    (slots.get(given.parameters.len())?.source == Source::Clock).then_some(values)
}

fn clock(now: i64) -> Value {
    Value { ty: SqlType::Timestamp, scalar: ScalarValue::TimestampMicrosecond(Some(now), None) }
}

fn widened(ty: &SqlType) -> Cow<'_, SqlType> {
    match ty {
        SqlType::Numeric(Numeric { precision: ..USUAL_DIGITS, scale, form: NumericForm::Computed }) => {
            Cow::Owned(SqlType::Numeric(Numeric::computed(USUAL_DIGITS, *scale)))
        }
        _ => Cow::Borrowed(ty),
    }
}
