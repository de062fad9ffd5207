"""Key lookups, sent by pgbench from eight clients."""

import os
import random
import re
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from statistics import median, quantiles
from tempfile import TemporaryDirectory

from .figure import BenchError, Figure, agree, count, in_turns, timed
from .rig import Rig
from .servers import Speaker, run

CLIENTS = 8


def pgbench(rig: Rig, server: Speaker, table: str, rows: int, *options: str) -> float:
    """Lookups a second."""
    return rate_of(rig, server, f"\\set id random(1, {rows})\nSELECT * FROM {table} WHERE id = :id;\n", *options)


def rate_of(rig: Rig, server: Speaker, script: str, *options: str) -> float:
    """Runs of a script a second."""
    threads = max(1, min(CLIENTS, (os.cpu_count() or 1) // 2))
    load = ["-n", "-f-", f"-c{CLIENTS}", f"-j{threads}", f"-T{rig.options.seconds}"]
    return transaction_rate(run("pgbench", *load, *options, server.url, input=script))


def transaction_rate(report: str) -> float:
    """The transactions a second in a report of pgbench."""
    rate = re.search(r"^tps = ([\d.]+)", report, re.MULTILINE)
    if rate is None:
        raise BenchError(f"pgbench reported no rate:\n{report}")
    return float(rate[1])


def rates(rig: Rig, own: str, peer: str, rows: int, protocol: str) -> list[float]:
    """Of linkwire and PostgreSQL, each on its table, once some keys have given the same rows."""
    for key in random.Random(1).choices(range(rows + 2), k=50):
        answers = [
            server.session.execute(f"SELECT * FROM {table} WHERE id = %s".encode(), [key], prepare=True).fetchall()
            if protocol == "prepared"
            else server.sql(f"SELECT * FROM {table} WHERE id = {key}")
            for server, table in [(rig.linkwire, own), (rig.postgres, peer)]
        ]
        agree(f"key {key}", *answers)
    return in_turns(
        rig.options.runs,
        lambda: pgbench(rig, rig.linkwire, own, rows, f"-M{protocol}"),
        lambda: pgbench(rig, rig.postgres, peer, rows, f"-M{protocol}"),
    )


def on_cache(rig: Rig, protocol: str, target: float) -> list[Figure]:
    rows = rig.options.rows // 4
    table = rig.cached_orders(rows)
    own, peer = rates(rig, table, table, rows, protocol)
    return [Figure(f"Key lookup in {count(rows)} cached rows, {protocol}", "/s", own, "PostgreSQL", peer, target)]


def prepared(rig: Rig) -> list[Figure]:
    """key lookups in a cache, prepared"""
    return on_cache(rig, "prepared", 1.8)


def simple(rig: Rig) -> list[Figure]:
    """key lookups in a cache by the simple protocol, with a new literal each time"""
    return on_cache(rig, "simple", 2)


def remote(rig: Rig) -> list[Figure]:
    """key lookups by four-part name"""
    rows = rig.options.rows // 4
    table = rig.orders(rows)
    rig.postgres.sql(f"""
        CREATE EXTENSION IF NOT EXISTS postgres_fdw;
        DROP SERVER IF EXISTS itself CASCADE;
        CREATE SERVER itself FOREIGN DATA WRAPPER postgres_fdw
            OPTIONS (host '127.0.0.1', port '{rig.postgres.port}', dbname 'postgres', sslmode 'disable');
        CREATE USER MAPPING FOR bench SERVER itself OPTIONS (user 'bench', password '{rig.password}');
        CREATE SCHEMA IF NOT EXISTS linked;
        IMPORT FOREIGN SCHEMA public LIMIT TO ({table}) FROM SERVER itself INTO linked""")
    own, peer = rates(rig, f"pg.postgres.public.{table}", f"linked.{table}", rows, "prepared")
    return [Figure("Key lookup by four-part name, prepared", "/s", own, "postgres_fdw", peer, 3)]


def lookup_p99(rig: Rig, table: str, rows: int) -> float:
    """In milliseconds."""
    with TemporaryDirectory() as logs:
        pgbench(rig, rig.linkwire, table, rows, "-Mprepared", "--log", f"--log-prefix={logs}/log")
        micros = [int(line.split()[2]) for log in Path(logs).iterdir() for line in log.read_text().splitlines()]
    return quantiles(micros, n=100)[98] / 1000


def p99_while_reloading(rig: Rig, table: str, reloads: list[float]) -> float:
    """Adds the seconds of each reload to `reloads`."""
    done = threading.Event()

    def reload() -> None:
        with rig.linkwire.connect() as session:
            while not done.is_set():
                reloads.append(timed(lambda: session.execute(f"REFRESH CACHED TABLE {table} FULL".encode())))

    with ThreadPoolExecutor() as threads:
        reloading = threads.submit(reload)
        try:
            return lookup_p99(rig, table, rig.options.rows)
        finally:
            done.set()
            reloading.result()


def during_reload(rig: Rig) -> list[Figure]:
    """the 99th percentile of lookups while their table is reloaded"""
    rows = rig.options.rows
    table = rig.cached_orders(rows)
    reloads: list[float] = []
    busy, idle = in_turns(
        rig.options.runs, lambda: p99_while_reloading(rig, table, reloads), lambda: lookup_p99(rig, table, rows)
    )
    print(f"{len(reloads)} reloads, in a median of {median(reloads):.2f} s")
    rig.check_cache(table)
    return [Figure(f"Lookup p99 during a full reload of {count(rows)} rows", "ms", busy, "when idle", idle, at_most=3)]
