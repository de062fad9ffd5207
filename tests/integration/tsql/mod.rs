//! T-SQL scripts, procedures and jobs.

mod control_flow;
mod jobs;
mod procedures;
mod scripts;
