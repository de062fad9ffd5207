//! Functions as data, from which another process of the same program makes the same function.
//!
//! A name alone does not tell: `+`, a cast and `sum` each keep their types and their zone beside it. A function that
//! has no such form is `None`, and its step stays where it was planned.

use std::sync::{Arc, LazyLock};

use dashmap::DashSet;
use datafusion::functions_aggregate::all_default_aggregate_functions;
use datafusion::functions_window::all_default_window_functions;
use datafusion::logical_expr::{AggregateUDF, ScalarUDF, WindowUDF};
use serde::{Deserialize, Serialize};

use super::adapt::{Adapted, adapted};
use super::builtin::{Builtin, Implementation, Kernel};
use super::metered::Metered;
use super::moments::Statistic;
use super::reduce::{Reduce, Reducer};
use super::table::{SCALARS, SETS};
use super::{array, cast, conditional, text};
use crate::types::{DateOrder, SqlType, Zone};

/// Those of the tables, and those that calls are made with directly.
static KERNELS: LazyLock<Vec<Kernel>> = LazyLock::new(|| {
    let unlisted = [cast::CUTTING, cast::ASSIGNING, array::GATHER, conditional::GREATEST, conditional::LEAST];
    SCALARS.kernels().chain(SETS.kernels()).chain(unlisted).chain(text::like::KERNELS).collect()
});

#[derive(Serialize, Deserialize)]
pub struct PortableCall {
    /// Its position in [`KERNELS`].
    kernel: usize,
    name: String,
    label: String,
    args: Vec<SqlType>,
    returns: SqlType,
    zone: Option<PortableZone>,
    date_order: DateOrder,
    can_fail: bool,
    strict: bool,
}

#[derive(Serialize, Deserialize)]
enum PortableZone {
    Named(String),
    Standard(String),
    Fixed(i32),
}

#[derive(Serialize, Deserialize)]
pub enum PortableAggregate {
    DataFusion(String),
    Adapted(Box<Self>),
    Metered(Box<Self>),
    Reduce(Reducer, SqlType),
    Statistic(String),
}

#[derive(Serialize, Deserialize)]
pub enum PortableWindow {
    DataFusion(String),
    Metered(Box<Self>),
}

impl PortableCall {
    pub fn of(function: &ScalarUDF) -> Option<Self> {
        let builtin: &Builtin = function.inner().downcast_ref()?;
        let Implementation { kernel, can_fail, strict, volatile: false, .. } = builtin.implementation else {
            return None;
        };
        Some(Self {
            kernel: KERNELS.iter().position(|known| std::ptr::fn_addr_eq(*known, kernel))?,
            name: builtin.name.into(),
            label: builtin.label.clone(),
            args: builtin.args.clone(),
            returns: builtin.returns.clone(),
            zone: builtin.zone.map(|zone| match zone {
                Zone::Named(zone) => PortableZone::Named(zone.name().into()),
                Zone::Standard(zone) => PortableZone::Standard(zone.name().into()),
                Zone::Fixed(east) => PortableZone::Fixed(east),
            }),
            date_order: builtin.date_order,
            can_fail,
            strict,
        })
    }

    pub fn function(self) -> Option<ScalarUDF> {
        let Self { can_fail, strict, .. } = self;
        let kernel = *KERNELS.get(self.kernel)?;
        let implementation = Implementation { kernel, can_fail, strict, zoned: self.zone.is_some(), volatile: false };
        let zone = match self.zone {
            Some(PortableZone::Named(name)) => Zone::Named(name.parse().ok()?),
            Some(PortableZone::Standard(name)) => Zone::Standard(name.parse().ok()?),
            Some(PortableZone::Fixed(east)) => Zone::Fixed(east),
            None => Zone::UTC,
        };
        let mut builtin = Builtin::typed(interned(self.name), self.args, self.returns, zone, implementation);
        (builtin.label, builtin.date_order) = (self.label, self.date_order);
        Some(builtin.into())
    }
}

impl PortableAggregate {
    pub fn of(function: &AggregateUDF) -> Option<Self> {
        let inner = function.inner();
        Some(if let Some(Adapted(inner)) = inner.downcast_ref() {
            Self::Adapted(Self::of(inner)?.into())
        } else if let Some(Metered(inner)) = inner.downcast_ref::<Metered<Arc<AggregateUDF>>>() {
            Self::Metered(Self::of(inner)?.into())
        } else if let Some(Reduce { reducer, ty, .. }) = inner.downcast_ref() {
            Self::Reduce(*reducer, ty.clone())
        } else if let Some(Statistic { name, .. }) = inner.downcast_ref() {
            Self::Statistic((*name).into())
        } else {
            Self::DataFusion(all_default_aggregate_functions().iter().find(|it| ***it == *function)?.name().into())
        })
    }

    pub fn function(self) -> Option<Arc<AggregateUDF>> {
        Some(match self {
            Self::DataFusion(name) => all_default_aggregate_functions().into_iter().find(|it| it.name() == name)?,
            Self::Adapted(inner) => adapted(inner.function()?),
            Self::Metered(inner) => Arc::new(Metered(inner.function()?).into()),
            Self::Reduce(reducer, ty) => Arc::new(Reduce::new(reducer, ty).into()),
            Self::Statistic(name) => Arc::new(Statistic::new(interned(name)).into()),
        })
    }
}

impl PortableWindow {
    pub fn of(function: &WindowUDF) -> Option<Self> {
        Some(match function.inner().downcast_ref::<Metered<Arc<WindowUDF>>>() {
            Some(Metered(inner)) => Self::Metered(Self::of(inner)?.into()),
            None => {
                Self::DataFusion(all_default_window_functions().iter().find(|it| ***it == *function)?.name().into())
            }
        })
    }

    pub fn function(self) -> Option<Arc<WindowUDF>> {
        match self {
            Self::DataFusion(name) => all_default_window_functions().into_iter().find(|it| it.name() == name),
            Self::Metered(inner) => Some(Arc::new(Metered(inner.function()?).into())),
        }
    }
}

/// A function's name, which is one of the few that this program has.
fn interned(name: String) -> &'static str {
    static NAMES: LazyLock<DashSet<&'static str>> = LazyLock::new(DashSet::new);
    if let Some(known) = NAMES.get(name.as_str()) {
        return *known;
    }
    let name = &*name.leak();
    NAMES.insert(name);
    name
}
