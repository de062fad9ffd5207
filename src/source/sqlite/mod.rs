//! The sqlite wrapper.

pub mod dialect;
