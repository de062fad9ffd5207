//! The postgres wrapper.

pub mod dialect;
