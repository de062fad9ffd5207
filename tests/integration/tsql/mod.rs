//! T-SQL scripts, procedures and jobs.

mod collation;
mod control_flow;
mod dialect;
mod jobs;
mod procedures;
mod scripts;
