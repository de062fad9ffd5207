//! Tests that drive the built server through a real client, against real sources.
//!
//! There is one module for each topic, and `rig` starts what they need.

pub mod rig;
mod queries;
mod tpch;
mod grammar;
