"""What busy statements cost other clients, how soon they stop, and how planning grows with a statement."""

import os
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from statistics import quantiles
from urllib.request import ProxyHandler, build_opener

import psycopg

from .figure import BenchError, Figure, in_turns, timed
from .rig import Rig
from .servers import Linkwire

MANY = "generate_series(1, 1000000)"
FEW = "generate_series(1, 3) g"

# Each runs for longer than it is given.
ENDLESS = {
    "a function for each row": rf"SELECT count(*) FROM {MANY} g WHERE 'a' ~ ('^\w{{8}}' || g)",
    "one regular expression": "SELECT repeat('ab', 20000000) ~ '(a|b)*a((a|b){200}){50}c'",
    "constant folding": "SELECT " + ", ".join(f"md5(repeat('x', 60000000 + {n}))" for n in range(1600)),
    "a join": f"SELECT count(*) FROM {MANY} a JOIN {MANY} b ON a > b AND a < b",
    "a window": f"SELECT max(s) FROM (SELECT stddev(g) OVER (ORDER BY g ROWS 900000 PRECEDING) s FROM {MANY} g, "
    "generate_series(1, 20) h) x",
    "planning": "SELECT " + ", ".join(" + ".join(f"(SELECT {n})" for n in range(100)) for _ in range(900)),
    "CREATE INDEX": "; ".join("CREATE INDEX ON notes (note, id)" for _ in range(60)),
    "ADD COLUMN": "ALTER TABLE notes ADD late int DEFAULT length(md5(repeat(random()::text, 1000)))",
}


def nested(count: int, inside: str, around: str) -> str:
    for _ in range(count):
        inside = around.format(inside)
    return inside


def chain(count: int) -> str:
    steps = "".join(f", c{n + 1} AS (SELECT x + 1 x FROM c{n} WHERE x > 0)" for n in range(count))
    return f"WITH c0 AS (SELECT g x FROM {FEW}){steps} SELECT * FROM c{count}"


def joins(count: int) -> str:
    tables = "".join(f" JOIN (VALUES (1)) t{n + 1}(x) ON t{n}.x = t{n + 1}.x" for n in range(count - 1))
    return f"SELECT count(*) FROM (VALUES (1)) t0(x){tables}"


def correlated(count: int) -> str:
    values = ", ".join(f"(SELECT max(h) FROM generate_series(1, 3) h WHERE h = g + {n})" for n in range(count))
    return f"SELECT {values} FROM {FEW}"


# For each shape its usual size, a size at or near the limits, and its statement.
SHAPES: dict[str, tuple[int, int, Callable[[int], str]]] = {
    "EXCEPT operands": (20, 2000, lambda count: " EXCEPT ".join(f"SELECT {n}" for n in range(count))),
    "UNION ALL operands": (20, 2000, lambda count: " UNION ALL ".join(f"SELECT {n}" for n in range(count))),
    "chained WITH queries": (10, 990, chain),
    "terms of a sum": (10, 990, lambda count: f"SELECT {' + '.join(['g'] * count)} FROM {FEW}"),
    "nested subselects": (5, 95, lambda count: nested(count, "SELECT 1", "SELECT ({})")),
    "nested FROM queries": (5, 95, lambda count: nested(count, "SELECT random() x", "SELECT x + x x FROM ({}) t")),
    "correlated subqueries": (5, 400, correlated),
    "joined tables": (5, 256, joins),
    "IN values": (100, 190000, lambda count: f"SELECT g FROM {FEW} WHERE g IN ({str([*range(count)])[1:-1]})"),
    "result columns": (20, 1664, lambda count: f"SELECT {', '.join(f'g + {n}' for n in range(count))} FROM {FEW}"),
}


@contextmanager
def running(server: Linkwire, statement: str, count: int) -> Iterator[None]:
    """Keeps a statement running on so many connections. At the end it cancels them, and waits until they stop."""
    sessions = [server.connect() for _ in range(count)]
    with ThreadPoolExecutor(count) as pool:
        runs = [pool.submit(session.execute, statement.encode()) for session in sessions]
        try:
            time.sleep(0.7)
            yield
        finally:
            for session in sessions:
                session.cancel()
    for session, done in zip(sessions, runs, strict=True):
        session.close()
        if not isinstance(done.exception(), psycopg.errors.QueryCanceled):
            raise BenchError(f"{statement[:80]} ended before it was cancelled: {done.exception()}")


def beside_busy(rig: Rig) -> list[Figure]:
    """small requests beside a CPU-bound statement on each core"""
    server = rig.linkwire
    table = rig.cached_orders(rig.options.rows // 4)
    web = build_opener(ProxyHandler({}))
    requests: dict[str, Callable[[], object]] = {
        "SELECT 1": lambda: server.sql("SELECT 1"),
        "A key lookup": lambda: server.sql(f"SELECT * FROM {table} WHERE id = 7"),
        "A login": lambda: server.connect().close(),
        "/healthz": lambda: web.open(f"{server.http}/healthz").read(),
    }
    times: dict[str, list[float]] = {name: [] for name in requests}
    for statement in list(ENDLESS.values())[:4]:
        with running(server, statement, os.cpu_count() or 1):
            for _ in range(20 * rig.options.runs):
                for name, request in requests.items():
                    times[name].append(1000 * timed(request))
    slowest = {name: quantiles(each, n=100)[-1] for name, each in times.items()}
    return [Figure(f"{name} beside busy cores, p99", "ms", ms, "limit", 100, at_most=1) for name, ms in slowest.items()]


def cancel(rig: Rig) -> list[Figure]:
    """the time from a cancel request to the error, for each kind of work"""
    server = rig.linkwire
    server.sql(f"CREATE TABLE notes AS SELECT g id, md5(g::text) note FROM generate_series(1, {rig.options.rows}) g")

    def milliseconds(statement: str) -> float:
        with running(server, statement, 1):
            asked = time.perf_counter()
        return 1000 * (time.perf_counter() - asked)

    slowest = {name: max(milliseconds(text) for _ in range(rig.options.runs)) for name, text in ENDLESS.items()}
    return [Figure(f"Cancelling {name}, slowest", "ms", ms, "limit", 1000, at_most=1) for name, ms in slowest.items()]


def planning(rig: Rig) -> list[Figure]:
    """statements of each shape at a usual size, at ten times that, and at their limit"""

    def milliseconds(statement: str) -> Callable[[], float]:
        return lambda: 1000 * timed(lambda: rig.linkwire.sql(statement))

    rig.linkwire.sql("SET linkwire.short_path = off")
    figures = []
    for name, (usual, limit, statement) in SHAPES.items():
        sizes = [usual, usual * 10, limit]
        first, *others = in_turns(rig.options.runs, *(milliseconds(statement(size)) for size in sizes))
        for size, own in zip(sizes[1:], others, strict=True):
            figures.append(Figure(f"{size:,} {name}", "ms", own, f"{usual}", first, at_most=3 * size / usual))
    return figures
