//! The two listeners: PostgreSQL's wire protocol for clients, and HTTP for the status page and metrics.

pub mod http;
pub mod postgres;
