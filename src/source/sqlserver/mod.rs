//! The sqlserver wrapper.

pub mod dialect;
