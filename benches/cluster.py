"""Queries on workers: their answers while workers are killed, their speed, and what they hold and move."""

import itertools
import os
import re
import secrets
import shutil
import socket
import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path

import duckdb

from . import tpcds, tpch
from .figure import BenchError, Figure, agree, timed
from .rig import Rig
from .servers import Linkwire, Server

MB = 2**20
SPEED_SCALE = 3
HASHED = {"lineitem": "l_orderkey", "orders": "o_orderkey", "part": "p_partkey", "partsupp": "ps_partkey"}
REPLICATED = {"supplier", "nation", "region", "customer"}
TPCDS_HASHED = {
    "store_sales": "ss_item_sk",
    "store_returns": "sr_item_sk",
    "catalog_sales": "cs_item_sk",
    "web_sales": "ws_order_number",
    "web_returns": "wr_order_number",
}
TPCDS_REPLICATED = {"date_dim", "item", "store"}

# The server and its workers inherit it.
os.environ.setdefault("LINKWIRE_CLUSTER_SECRET", secrets.token_hex())


class Worker(Server):
    def __init__(self, folder: Path, binary: str, core: int | None) -> None:
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir(mode=0o700)
        super().__init__(folder)
        pinned = [] if core is None else ["taskset", "--cpu-list", str(core)]
        self.launch([*pinned, binary, "worker", "--data-dir=data", f"--listen=127.0.0.1:{self.port}"], self.greet)

    def greet(self) -> None:
        try:
            socket.create_connection(("127.0.0.1", self.port)).close()
        except OSError as error:
            raise BenchError(str(error)) from error

    def kill(self) -> None:
        self.process.kill()
        self.process.wait()

    def close(self) -> None:
        super().close()
        shutil.rmtree(self.folder / "data", ignore_errors=True)


@contextmanager
def workers(rig: Rig, server: Linkwire, cores: list[int | None]) -> Iterator[list[Worker]]:
    with ExitStack() as stack:
        started = []
        for number, core in enumerate(cores):
            folder = rig.data / f"{server.folder.name}-worker-{number}"
            started.append(stack.enter_context(closing(Worker(folder, rig.binary, core))))
            server.sql(f"CREATE WORKER w{number} ADDRESS '127.0.0.1:{started[-1].port}'")
        server.sql("SET linkwire.distribute = always")
        yield started


def check_workers(server: Linkwire) -> None:
    """A server does the work of a worker that cannot, such as one with a full disk, which would spoil a figure."""
    unused = server.sql("SELECT name, last_error FROM linkwire.workers WHERE last_error IS NOT NULL OR tasks = 0")
    if unused:
        raise BenchError(f"some workers did not do their part: {unused}")


def distribution(table: str, hashed: dict[str, str], replicated: set[str]) -> str:
    kind = f"HASH({hashed[table]})" if table in hashed else "REPLICATE" if table in replicated else "ROUND_ROBIN"
    return f"distribution = '{kind}'"


def load_tpch(rig: Rig, server: Linkwire, tables: list[str]) -> None:
    schema = tpch.schema_of(rig)
    tpch.generate(rig, schema)
    for table in tables:
        server.cache(table, f"pg..{schema}.{table}", distribution(table, HASHED, REPLICATED))


def speed(rig: Rig) -> list[Figure]:
    """TPC-H at three times the scale on two workers of one core each, and on one"""
    first, second = sorted(os.sched_getaffinity(0))[:2]
    options, rig.options = rig.options, replace(rig.options, scale=rig.options.scale * SPEED_SCALE)
    try:
        with closing(Linkwire(rig.data / "linkwire-single", rig.password, rig.binary)) as single:
            single.link("pg", "postgres", rig.postgres.url)
            for server in (rig.linkwire, single):
                load_tpch(rig, server, list(tpch.TABLES))
            with workers(rig, rig.linkwire, [first, second]), workers(rig, single, [first]):
                work, (own, peer) = tpch.race(rig, {"two workers": rig.linkwire.sql, "one worker": single.sql})
                for server in (rig.linkwire, single):
                    check_workers(server)
    finally:
        rig.options = options
    return [Figure(f"{work}, on two workers", "s", own, "on one", peer, 1.5)]


def placement(rig: Rig) -> list[Figure]:
    """what each of three workers holds of two hashed tables, and what moves in their join"""
    server = rig.linkwire
    load_tpch(rig, server, ["lineitem", "orders"])
    with workers(rig, server, [None] * 3):
        plan = server.sql(
            "EXPLAIN ANALYZE SELECT o_orderpriority, sum(l_extendedprice) "
            "FROM lineitem JOIN orders ON o_orderkey = l_orderkey GROUP BY 1"
        )
        # The first worker held more until the others came.
        time.sleep(3)
        [[most, total]] = server.sql("SELECT max(bytes), sum(bytes) FROM linkwire.workers")
    moved = sum(int(count) for [line] in plan for count in re.findall(r": stage .*bytes=(\d+)", line))
    return [
        Figure("The most that one of three workers holds", "MB", most / MB, "all", int(total) / MB, at_most=0.4),
        Figure("Moved by lineitem joined to orders", "bytes", moved, "both tables", int(total), at_most=0.01),
    ]


def answers(rig: Rig) -> list[Figure]:
    """TPC-H and TPC-DS on three workers and on none, also with a worker killed in and between queries"""
    server = rig.linkwire
    schema = f"tpcds_{rig.options.scale:g}".replace(".", "_")
    duck = duckdb.connect(tpcds.generate(rig, schema), read_only=True)
    load_tpch(rig, server, list(tpch.TABLES))
    server.sql("CREATE SCHEMA ds")
    for table in tpcds.tables(duck):
        server.cache(f"ds.{table}", f"pg..{schema}.{table}", distribution(table, TPCDS_HASHED, TPCDS_REPLICATED))
    queries = [("public", number, text) for number, text in tpch.queries().items()]
    queries += [("ds", number, text) for number, text in duck.execute("FROM queries").fetchall()]

    def ask(mode: str, text: str) -> list[tuple[object, ...]]:
        server.sql(f"SET linkwire.distribute = {mode}")
        return sorted(map(tuple, server.sql(text)), key=tpch.roughly)

    def tasks() -> int:
        return int(server.sql("SELECT sum(tasks) FROM linkwire.workers")[0][0])

    totals = [0.0, 0.0]
    with workers(rig, server, [None] * 3) as started:
        for (path, number, text), victim in zip(queries, itertools.cycle(started), strict=False):
            if rig.options.queries and number not in rig.options.queries:
                continue
            what, before = f"{path} Q{number}", tasks()
            server.sql(f"SET search_path = {path}")
            expected = ask("never", text)
            agree(what, ask("always", text), expected)
            if tasks() == before:
                raise BenchError(f"{what} sent no task")
            times = [timed(partial(ask, mode, text)) for mode in ("always", "never")]
            totals = [total + seconds for total, seconds in zip(totals, times, strict=True)]
            print(f"{what:12}" + "".join(f"{1000 * seconds:10,.0f}" for seconds in times), flush=True)
            killer = threading.Timer(times[0] / 2 * (number % 3 > 0), victim.kill)
            killer.start()
            if number % 3 == 0:
                killer.join()
            agree(f"{what}, with a worker killed", ask("always", text), expected)
            killer.join()
            victim.relaunch()
            while server.sql("SELECT FROM linkwire.workers WHERE state <> 'up'"):
                time.sleep(0.05)
    return [Figure("TPC-H and TPC-DS on three workers of one machine", "s", totals[0], "on none", totals[1])]
