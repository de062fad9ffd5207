"""Loading cached tables: the first load, deltas, and the memory that the rows take."""

import json
import os
import random
import subprocess
import time
from collections.abc import Callable
from functools import partial

from .figure import Figure, agree, count, in_turns, timed
from .rig import INCREMENTAL, TOTALS, Rig
from .servers import run

DELTA_ROWS = 1000
MEGABYTE = 1e6
CHANCE = random.Random(1)


def first_load(rig: Rig, table: str, source: str) -> Callable[[], float]:
    def load() -> float:
        rig.linkwire.sql(f"DROP CACHED TABLE IF EXISTS {table}")
        before = sum(rig.linkwire.process.cpu_times()[:2])
        seconds = timed(lambda: rig.linkwire.cache(table, source, INCREMENTAL))
        cpu = sum(rig.linkwire.process.cpu_times()[:2]) - before
        print(f"loaded in {seconds:.2f} s, with {cpu:.2f} s of linkwire's CPU time", flush=True)
        return seconds

    return load


def first(rig: Rig) -> list[Figure]:
    """the first durable load from PostgreSQL, key index included"""
    table = rig.orders(rig.options.rows)
    peer_name = ""

    def scan() -> float:
        nonlocal peer_name
        environment = {**os.environ, "PYTHONPATH": os.environ["LINKWIRE_BENCH_SCANNER"]}
        report = json.loads(run("python", "-m", "benches.scanner", rig.postgres.url, table, env=environment))
        agree("DuckDB's copy", as_text(rig, table), report["totals"])
        peer_name = report["name"]
        return float(report["seconds"])

    own, peer = in_turns(rig.options.runs, first_load(rig, table, f"pg...{table}"), scan)
    rig.check_cache(table)
    return [Figure(f"First durable load of {count(rig.options.rows)} rows", "s", own, peer_name, peer, 0.8)]


def through_odbc(rig: Rig) -> list[Figure]:
    """the first durable load from PostgreSQL through psqlODBC"""
    table = rig.orders(rig.options.rows)
    place = f"Server=127.0.0.1;Port={rig.postgres.port};Database=postgres"
    rig.linkwire.link("odbc", "odbc", f"Driver={{PostgreSQL Unicode}};{place};Uid=bench;Pwd={rig.password}")
    native, own = in_turns(
        rig.options.runs, first_load(rig, table, f"pg...{table}"), first_load(rig, table, f"odbc...{table}")
    )
    rig.check_cache(table)
    work = f"First durable load of {count(rig.options.rows)} rows through psqlODBC"
    return [Figure(work, "s", own, "the native driver", native, 0.5)]


def as_text(rig: Rig, table: str) -> list[list[str]]:
    return [list(map(str, row)) for row in rig.linkwire.sql(TOTALS.format(table))]


def mariadb_orders(rig: Rig) -> str:
    """The name of a table of orders at MariaDB, which is then linked as `my`."""
    rows = rig.options.rows
    table = f"orders_{rows}"
    if not rig.mariadb.sql(f"SHOW TABLES LIKE '{table}'"):
        print(f"generating {table}", flush=True)
        rig.mariadb.sql(f"""
            CREATE OR REPLACE TABLE filling (id bigint PRIMARY KEY, customer int, total decimal(12,2),
                status varchar(10), note varchar(32), updated_at datetime(6));
            SET unique_checks = 0, foreign_key_checks = 0;
            INSERT INTO filling SELECT seq, seq * 7919 % 100000, seq * 104729 % 1000000 / 100,
                elt(seq % 4 + 1, 'new', 'paid', 'shipped', 'returned'), md5(seq),
                timestamp '2020-01-01 00:00:00' + INTERVAL seq * 1001000 MICROSECOND FROM seq_1_to_{rows};
            ANALYZE TABLE filling;
            RENAME TABLE filling TO {table}""")
    rig.linkwire.link("my", "mysql", rig.mariadb.url)
    return table


def from_mysql(rig: Rig) -> list[Figure]:
    """the first durable load from MariaDB"""
    rows, table = rig.options.rows, mariadb_orders(rig)
    totals = rig.mariadb.sql(TOTALS.replace("max(updated_at)", "trim('.000000' FROM max(updated_at))").format(table))
    own, peer = in_turns(
        rig.options.runs,
        first_load(rig, table, f"my...{table}"),
        lambda: timed(lambda: rig.mariadb.sql(f"SELECT * FROM {table}", stdout=subprocess.DEVNULL)),
    )
    agree(table, as_text(rig, table), totals)
    work = f"First durable load of {count(rows)} rows from MariaDB"
    return [Figure(work, "rows/s", rows / own, "its own client, keeping nothing", rows / peer)]


def next_delta(rig: Rig, table: str, rows: int) -> Callable[[], float]:
    """Changes rows at the source, and times the load of a cached table of orders, in milliseconds."""

    def change_and_load() -> float:
        keys = CHANCE.sample(range(1, rows + 1), min(DELTA_ROWS, rows))
        rig.postgres.sql(f"""
            UPDATE {table} SET total = total + 1,
                updated_at = (SELECT max(updated_at) FROM {table}) + n * interval '1 s'
            FROM unnest(ARRAY{keys}) WITH ORDINALITY AS changed (key, n) WHERE id = key""")
        return 1000 * timed(lambda: rig.linkwire.sql(f"REFRESH CACHED TABLE {table}"))

    return change_and_load


def delta(rig: Rig) -> list[Figure]:
    """a delta of 1,000 rows into a table, and into one a tenth of its size"""
    sizes = [rig.options.rows, rig.options.rows // 10]
    tables = [rig.cached_orders(rows) for rows in sizes]
    large, small = in_turns(5 * rig.options.runs, *map(partial(next_delta, rig), tables, sizes))
    for table in tables:
        rig.check_cache(table)
        rig.postgres.sql(f"VACUUM (FREEZE, ANALYZE) {table}")
    work = f"Delta of {DELTA_ROWS:,} rows into {count(sizes[0])}"
    return [Figure(work, "ms", large, f"into {count(sizes[1])}", small, at_most=1.5)]


def memory(rig: Rig) -> list[Figure]:
    """the resident memory of a cache with its key index"""

    def resident() -> float:
        # A server may take a moment to hand freed memory back.
        time.sleep(1)
        return float(rig.linkwire.process.memory_info().rss) / MEGABYTE

    empty = resident()
    table = rig.cached_orders(rig.options.rows)
    loaded = resident()
    rig.linkwire.sql(f"REFRESH CACHED TABLE {table} FULL")
    reloaded = resident()
    print(f"empty: {empty:.0f} MB, loaded: {loaded:.0f} MB, reloaded: {reloaded:.0f} MB")
    rig.check_cache(table)
    # In Arrow, a numeric takes 16 bytes, and a text 4 more than its own.
    size = f"SELECT sum(8 + 4 + 16 + 4 + octet_length(status) + 4 + octet_length(note) + 8) FROM {table}"
    arrow = rig.postgres.sql(size)[0][0] / MEGABYTE
    work = f"Resident memory with {count(rig.options.rows)} cached rows"
    return [Figure(work, "MB", max(loaded, reloaded), "the rows in Arrow", arrow, at_most=1.5)]
