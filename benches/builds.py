"""This build beside an earlier one. Both are up at once and take turns, so that the machine's drift hits both alike."""

import copy
import time
from collections.abc import Callable
from contextlib import closing

from . import loads, lookups, results, tpch
from .figure import BenchError, Figure, count, in_turns
from .loads import MEGABYTE
from .rig import Rig
from .servers import Linkwire

PEER = "the earlier build"


class Pair:
    def __init__(self, rig: Rig, earlier: Linkwire) -> None:
        self.own, self.earlier = rig, copy.copy(rig)
        self.earlier.linkwire = earlier
        self.figures: list[Figure] = []

    def each(self, step: Callable[[Rig], object]) -> None:
        step(self.own)
        step(self.earlier)

    def race(self, work: str, unit: str, turns: int, side: Callable[[Rig], Callable[[], float]]) -> None:
        own, earlier = in_turns(turns * self.own.options.runs, side(self.own), side(self.earlier))
        self.figures.append(Figure(work, unit, own, PEER, earlier))


def race_lookups(pair: Pair) -> None:
    rows = pair.own.options.rows // 4
    table = pair.own.orders(rows)
    pair.each(lambda rig: rig.cached_orders(rows))

    def race(work: str, name: str, protocol: str) -> None:
        pair.race(work, "/s", 5, lambda rig: lambda: lookups.pgbench(rig, rig.linkwire, name, rows, f"-M{protocol}"))

    race("Key lookup, prepared", table, "prepared")
    race("Key lookup, simple", table, "simple")
    race("Key lookup by four-part name", f"pg.postgres.public.{table}", "prepared")
    pair.each(lambda rig: rig.linkwire.sql(f"DROP CACHED TABLE {table}"))


def race_large_table(pair: Pair) -> None:
    rows = pair.own.options.rows
    table = pair.own.orders(rows)
    pair.each(lambda rig: rig.cached_orders(rows))
    pair.each(lambda rig: rig.linkwire.sql(f"REFRESH CACHED TABLE {table} FULL"))
    # A server may take a moment to hand freed memory back.
    time.sleep(1)
    work = f"Resident memory with {count(rows)} cached rows"
    pair.race(work, "MB", 1, lambda rig: lambda: rig.linkwire.process.memory_info().rss / MEGABYTE)
    pair.race("The same without mapped files", "MB", 1, lambda rig: lambda: rig.linkwire.anonymous_memory() / MEGABYTE)
    pair.race("COPY to psql", "s", 3, lambda rig: lambda: results.export(rig.linkwire, table))
    pair.race("Shape probe", "ms", 100, lambda rig: results.probe(rig, table))
    # Each side loads the other's changes too.
    pair.race(f"Delta of {2 * loads.DELTA_ROWS:,} rows", "ms", 10, lambda rig: loads.next_delta(rig, table, rows))
    pair.own.postgres.sql(f"VACUUM (FREEZE, ANALYZE) {table}")
    pair.race("Lookup p99 during a reload", "ms", 4, lambda rig: lambda: lookups.p99_while_reloading(rig, table, []))
    pair.race("First load from PostgreSQL", "s", 4, lambda rig: loads.first_load(rig, table, f"pg...{table}"))
    pair.each(loads.mariadb_orders)
    pair.race("First load from MariaDB", "s", 2, lambda rig: loads.first_load(rig, table, f"my...{table}"))
    pair.each(lambda rig: rig.linkwire.sql(f"DROP CACHED TABLE {table}"))


def measure(rig: Rig) -> list[Figure]:
    """lookups, loads, COPY, memory and TPC-H beside the build that --against names"""
    if rig.options.against is None:
        raise BenchError("name the earlier build's program with --against")
    # It is started now, so that both sides get the same one.
    _ = rig.mariadb
    with closing(Linkwire(rig.data / "linkwire-earlier", rig.password, str(rig.options.against.resolve()))) as earlier:
        earlier.link("pg", "postgres", rig.postgres.url)
        pair = Pair(rig, earlier)
        race_large_table(pair)
        race_lookups(pair)
        tpch.generate(rig, tpch.schema_of(rig))
        pair.each(tpch.cache)
        work, (own, peer) = tpch.race(rig, {"linkwire": rig.linkwire.sql, "earlier": earlier.sql})
        return [*pair.figures, Figure(work, "s", own, PEER, peer)]
