//! The mysql wrapper.

pub mod dialect;
