"""Streamed tables, beside a PostgreSQL logical subscriber of the same source."""

import random
import shutil
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager
from statistics import quantiles

import pymysql

from .figure import BenchError, Figure, agree, count, timed
from .lookups import lookup_p99
from .rig import Rig
from .servers import MariaDB, Postgres, Speaker

ROWS_A_SECOND = 10_000
ROWS_A_COMMIT = 100
COLUMNS = "id bigint PRIMARY KEY, n bigint, total decimal(12,2), note varchar(32)"
TOTALS = "SELECT count(*), sum(id), sum(n), min(note) FROM {}"

Execute = Callable[[str], object]


@contextmanager
def postgres_pair(rig: Rig) -> Iterator[tuple[Postgres, Postgres]]:
    """A new source that keeps a logical log and is linked as `logged`, and a server to subscribe to it."""
    with ExitStack() as stack:
        servers = []
        for name in ("publisher", "subscriber"):
            stack.callback(shutil.rmtree, rig.data / name, ignore_errors=True)
            settings = ["--wal_level=logical", "--max_wal_senders=10", "--shared_buffers=1GB", "--max_wal_size=8GB"]
            servers.append(stack.enter_context(closing(Postgres(rig.data / name, rig.password, *settings))))
        rig.linkwire.link("logged", "postgres", servers[0].url)
        yield servers[0], servers[1]


def fill(source: Postgres, table: str, rows: int) -> None:
    values = f"SELECT g, 0, g % 100000 / 100.0, md5(g::text) FROM generate_series(0, {rows}) g"
    source.sql(f"CREATE TABLE {table} ({COLUMNS}); INSERT INTO {table} {values}")
    source.sql(f"VACUUM (FREEZE, ANALYZE) {table}")
    source.sql("CHECKPOINT")


def stream(rig: Rig, server: str, table: str) -> None:
    rig.linkwire.sql(f"CREATE CACHED TABLE {table} WITH (mode = 'stream') AS SELECT * FROM {server}...{table}")


def subscribe(source: Postgres, subscriber: Postgres, table: str) -> None:
    source.sql(f"CREATE PUBLICATION {table} FOR TABLE {table}")
    subscriber.sql(f"CREATE TABLE {table} ({COLUMNS})")
    subscriber.sql(f"CREATE SUBSCRIPTION {table} CONNECTION '{source.url}' PUBLICATION {table}")
    until(lambda: subscriber.sql("SELECT bool_and(srsubstate = 'r') FROM pg_subscription_rel") == [(True,)])
    subscriber.sql("CHECKPOINT")


def until(holds: Callable[[], bool]) -> None:
    deadline = time.monotonic() + 600
    while not holds():
        if time.monotonic() > deadline:
            raise BenchError("a change has not arrived in ten minutes")
        time.sleep(0.005)


def mark_of(copy: Speaker, table: str) -> int:
    """Row 0 counts the commits."""
    return int(copy.session.execute(f"SELECT n FROM {table} WHERE id = 0".encode(), prepare=True).fetchall()[0][0])


@contextmanager
def writing(execute: Execute, table: str, rows: int, first_mark: int) -> Iterator[dict[int, float]]:
    """Changes random rows at a steady rate. It gives the time at which each commit was sent, by its mark."""
    sent: dict[int, float] = {}
    done = threading.Event()

    def write() -> None:
        started = time.perf_counter()
        while not done.wait(started + len(sent) * ROWS_A_COMMIT / ROWS_A_SECOND - time.perf_counter()):
            keys = ",".join(map(str, random.sample(range(1, rows), ROWS_A_COMMIT)))
            mark = first_mark + len(sent)
            sent[mark] = time.perf_counter()
            execute(f"UPDATE {table} SET n = {mark} WHERE id IN (0, {keys})")
        rate = len(sent) * ROWS_A_COMMIT / (time.perf_counter() - started)
        print(f"{table}: the source took {rate:,.0f} rows a second", flush=True)

    with ThreadPoolExecutor() as threads:
        writer = threads.submit(write)
        try:
            yield sent
        finally:
            done.set()
            writer.result()


def lag_p99(rig: Rig, execute: Execute, copy: Speaker, table: str, rows: int) -> float:
    """Milliseconds from sending a commit to reading it in the copy."""
    lags: list[float] = []
    first = mark_of(copy, table) + 1
    with writing(execute, table, rows, first) as sent:
        while len(lags) < 4 * rig.options.seconds * ROWS_A_SECOND / ROWS_A_COMMIT:
            mark, now = mark_of(copy, table), time.perf_counter()
            lags += [now - sent[each] for each in range(first + len(lags), mark + 1)]
            time.sleep(0.003)
    until(lambda: mark_of(copy, table) == max(sent))
    return 1000 * quantiles(lags, n=100)[98]


def lag(rig: Rig) -> list[Figure]:
    """from commit to visible at 10,000 changed rows a second, and key lookups meanwhile"""
    small, large = rig.options.rows // 10, rig.options.rows
    own: dict[int, float] = {}
    with postgres_pair(rig) as (source, subscriber):
        for rows in (small, large):
            table = f"moving_{rows}"
            fill(source, table, rows)
            stream(rig, "logged", table)
            own[rows] = lag_p99(rig, source.sql, rig.linkwire, table, rows)
            if rows == large:
                idle = lookup_p99(rig, table, rows)
                with writing(source.sql, table, rows, mark_of(source, table) + 1):
                    busy = lookup_p99(rig, table, rows)
            rig.linkwire.sql(f"REFRESH CACHED TABLE {table}")
            agree(table, rig.linkwire.sql(TOTALS.format(table)), source.sql(TOTALS.format(table)))
            rig.linkwire.sql(f"DROP CACHED TABLE {table}")
        subscribe(source, subscriber, f"moving_{small}")
        peer = lag_p99(rig, source.sql, subscriber, f"moving_{small}", small)
    work = f"Commit to visible, p99, {count(small)} rows"
    return [
        Figure(f"{work} from PostgreSQL", "ms", own[small], "a subscriber", peer),
        Figure(f"{work} from PostgreSQL", "ms", own[small], "the aim", 250, at_most=1),
        Figure(f"{work} from MariaDB", "ms", mariadb_lag(rig, small), "the aim", 250, at_most=1),
        Figure(f"The same on {count(large)} rows", "ms", own[large], f"on {count(small)}", own[small], at_most=1.5),
        Figure("Lookup p99 meanwhile", "ms", busy, "when idle", idle, at_most=3),
    ]


def mariadb_lag(rig: Rig, rows: int) -> float:
    folder, settings = rig.data / "logged-mariadb", ["--log-bin=log", "--server-id=1", "--binlog-format=ROW"]
    with ExitStack() as stack:
        stack.callback(shutil.rmtree, folder, ignore_errors=True)
        source = stack.enter_context(closing(MariaDB(folder, rig.password, *settings)))
        values = f"SELECT seq, 0, seq % 100000 / 100.0, md5(seq) FROM seq_0_to_{rows}"
        source.sql(f"CREATE TABLE moving ({COLUMNS}); INSERT INTO moving {values}")
        rig.linkwire.link("binlog", "mysql", source.url)
        stream(rig, "binlog", "moving")
        writer = pymysql.connect(
            host="127.0.0.1", port=source.port, user="bench", password=rig.password, database="bench", autocommit=True
        )
        return lag_p99(rig, stack.enter_context(writer).cursor().execute, rig.linkwire, "moving", rows)


def catch_up(rig: Rig) -> list[Figure]:
    """catching up on a million changed rows, in runs of keys and scattered"""
    rows, changed, figures = rig.options.rows, rig.options.rows // 4, []
    with postgres_pair(rig) as (source, subscriber):
        fill(source, "behind", rows)
        stream(rig, "logged", "behind")
        subscribe(source, subscriber, "behind")
        for mark, (layout, step) in enumerate([("in runs", 1), ("scattered", 4)], 1):
            subscriber.sql("ALTER SUBSCRIPTION behind DISABLE")
            rig.linkwire.process.suspend()
            for first in range(1, changed * step, 1000 * step):
                keys = f"id BETWEEN {first} AND {first + 1000 * step - 1} AND id % {step} = 0"
                source.sql(f"UPDATE behind SET n = {mark} WHERE {keys}")
            source.sql(f"UPDATE behind SET n = {mark} WHERE id = 0")

            def has_arrived(copy: Speaker, mark: int = mark) -> None:
                until(lambda: mark_of(copy, "behind") == mark)

            rig.linkwire.process.resume()
            own = timed(lambda: has_arrived(rig.linkwire))
            subscriber.sql("ALTER SUBSCRIPTION behind ENABLE")
            until(lambda: subscriber.sql("SELECT pid IS NOT NULL FROM pg_stat_subscription") == [(True,)])
            peer = timed(lambda: has_arrived(subscriber))
            agree("behind", rig.linkwire.sql(TOTALS.format("behind")), subscriber.sql(TOTALS.format("behind")))
            work = f"Catching up {count(changed)} changed rows of {count(rows)}, {layout}"
            figures.append(Figure(work, "/s", changed / own, "a subscriber", changed / peer, 1))
    return figures


def large_transaction(rig: Rig) -> list[Figure]:
    """the server's peak memory while one transaction changes every row"""
    rows = rig.options.rows
    with postgres_pair(rig) as (source, _):
        fill(source, "whole", rows)
        stream(rig, "logged", "whole")
        [[size]] = rig.linkwire.sql("SELECT bytes FROM linkwire.caches")
        peak = 0

        def has_arrived() -> bool:
            nonlocal peak
            peak = max(peak, rig.linkwire.anonymous_memory())
            return mark_of(rig.linkwire, "whole") == 1

        source.sql("UPDATE whole SET n = 1")
        print(f"it arrived in {timed(lambda: until(has_arrived)):.1f} s")
        agree("whole", rig.linkwire.sql(TOTALS.format("whole")), source.sql(TOTALS.format("whole")))
    work = f"Peak memory in one transaction of {count(rows)} rows"
    return [Figure(work, "MB", peak / 2**20, "the table twice", 2 * size / 2**20, at_most=1.5)]
