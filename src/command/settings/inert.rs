//! PostgreSQL's settings that tune its planner, memory, disk and log. They cannot change an answer there and have
//! nothing to act on here, so their values are checked, kept and shown.

use super::Values;
use super::known::{Known, one_of, setting, switch, timeout};
use crate::error::Result;

const fn flag(name: &'static str, default: &'static str) -> Known {
    setting(name, default, |_, value| switch(&mut false, value))
}

const fn time(name: &'static str, default: &'static str) -> Known {
    setting(name, default, |_, value| timeout(&mut None, value))
}

const fn number(name: &'static str, default: &'static str) -> Known {
    setting(name, default, amount)
}

const fn text(name: &'static str, default: &'static str) -> Known {
    setting(name, default, |_, value| Ok(value.into()))
}

pub static INERT: &[Known] = &[
    flag("check_function_bodies", "on"),
    time("client_connection_check_interval", "0"),
    number("commit_delay", "0"),
    setting("constraint_exclusion", "partition", |_, value| one_of(value, &["partition", "on", "off"])),
    number("cpu_index_tuple_cost", "0.005"),
    number("cpu_operator_cost", "0.0025"),
    number("cpu_tuple_cost", "0.01"),
    number("cursor_tuple_fraction", "0.1"),
    time("deadlock_timeout", "1s"),
    number("default_statistics_target", "100"),
    text("default_text_search_config", "pg_catalog.simple"),
    setting("default_toast_compression", "pglz", |_, value| one_of(value, &["pglz", "lz4"])),
    flag("default_transaction_deferrable", "off"),
    number("effective_cache_size", "4GB"),
    number("effective_io_concurrency", "1"),
    flag("enable_async_append", "on"),
    flag("enable_bitmapscan", "on"),
    flag("enable_gathermerge", "on"),
    flag("enable_hashagg", "on"),
    flag("enable_hashjoin", "on"),
    flag("enable_incremental_sort", "on"),
    flag("enable_indexonlyscan", "on"),
    flag("enable_indexscan", "on"),
    flag("enable_material", "on"),
    flag("enable_memoize", "on"),
    flag("enable_mergejoin", "on"),
    flag("enable_nestloop", "on"),
    flag("enable_parallel_append", "on"),
    flag("enable_parallel_hash", "on"),
    flag("enable_partition_pruning", "on"),
    flag("enable_partitionwise_aggregate", "off"),
    flag("enable_partitionwise_join", "off"),
    flag("enable_seqscan", "on"),
    flag("enable_sort", "on"),
    flag("enable_tidscan", "on"),
    flag("escape_string_warning", "on"),
    number("from_collapse_limit", "8"),
    flag("geqo", "on"),
    number("geqo_threshold", "12"),
    number("hash_mem_multiplier", "2"),
    flag("jit", "off"),
    number("jit_above_cost", "100000"),
    number("jit_inline_above_cost", "500000"),
    number("jit_optimize_above_cost", "500000"),
    number("join_collapse_limit", "8"),
    text("lc_messages", "C.UTF-8"),
    flag("log_duration", "off"),
    number("log_min_duration_statement", "-1"),
    text("log_min_error_statement", "error"),
    text("log_min_messages", "warning"),
    setting("log_statement", "none", |_, value| one_of(value, &["none", "ddl", "mod", "all"])),
    number("maintenance_work_mem", "64MB"),
    number("max_parallel_maintenance_workers", "2"),
    number("max_parallel_workers", "8"),
    number("max_parallel_workers_per_gather", "2"),
    number("min_parallel_index_scan_size", "512kB"),
    number("min_parallel_table_scan_size", "8MB"),
    flag("parallel_leader_participation", "on"),
    number("parallel_setup_cost", "1000"),
    number("parallel_tuple_cost", "0.1"),
    setting("plan_cache_mode", "auto", |_, value| one_of(value, &["auto", "force_generic_plan", "force_custom_plan"])),
    number("random_page_cost", "4"),
    flag("row_security", "on"),
    number("seq_page_cost", "1"),
    flag("synchronize_seqscans", "on"),
    // Every commit is flushed, which is at least what any value asks for.
    setting("synchronous_commit", "on", |_, value| {
        one_of(value, &["local", "remote_write", "remote_apply"]).or_else(|_| switch(&mut false, value))
    }),
    number("tcp_keepalives_count", "0"),
    time("tcp_keepalives_idle", "0"),
    time("tcp_keepalives_interval", "0"),
    time("tcp_user_timeout", "0"),
    number("temp_buffers", "8MB"),
    flag("track_io_timing", "off"),
    flag("transaction_deferrable", "off"),
    number("work_mem", "4MB"),
    setting("xmlbinary", "base64", |_, value| one_of(value, &["base64", "hex"])),
    setting("xmloption", "content", |_, value| one_of(value, &["content", "document"])),
];

/// A number, which may have a unit of memory or time.
fn amount(_: &mut Values, value: &str) -> Result<String> {
    let digits = value.trim().trim_end_matches(char::is_alphabetic);
    let units = ["", "B", "kB", "MB", "GB", "TB", "us", "ms", "s", "min", "h", "d"];
    if digits.trim().parse::<f64>().is_err() || one_of(&value.trim()[digits.len()..], &units).is_err() {
        crate::bail!(INVALID_PARAMETER_VALUE, "\"{value}\" is not a number");
    }
    Ok(value.trim().into())
}
