"""The two ends of a result's size: all of a large table, and only its shape."""

import itertools
import subprocess
from collections.abc import Callable
from tempfile import TemporaryFile

from .figure import Figure, agree, count, in_turns, timed
from .rig import Rig
from .servers import Speaker, run


def export(server: Speaker, table: str, output: object = subprocess.DEVNULL) -> float:
    return timed(lambda: run("psql", "-X", server.url, "-c", f"COPY {table} TO STDOUT", stdout=output))


def copy(rig: Rig) -> list[Figure]:
    """COPY of a cached table to psql"""
    table = rig.cached_orders(rig.options.rows)

    def digest(server: Speaker) -> list[list[int]]:
        with TemporaryFile() as output:
            export(server, table, output)
            output.seek(0)
            return [[sum(map(hash, output))]]

    agree("the sum of the lines' hashes", digest(rig.linkwire), digest(rig.postgres))
    own, peer = in_turns(rig.options.runs, lambda: export(rig.linkwire, table), lambda: export(rig.postgres, table))
    return [Figure(f"COPY of {count(rig.options.rows)} cached rows to psql", "s", own, "PostgreSQL", peer, 2)]


def probe(rig: Rig, table: str) -> Callable[[], float]:
    """Times a shape probe, in milliseconds."""
    numbers = itertools.count()

    def columns(server: Speaker, text: str) -> list[tuple[object, ...]]:
        return [tuple(column) for column in server.session.execute(text.encode()).description or []]

    def text() -> str:
        # Each text is new, so no cache of shapes can answer.
        return f"SELECT * FROM OPENQUERY(pg, 'SELECT *, {next(numbers)} AS n FROM {table} ORDER BY note') WHERE 1=0"

    agree("the shape", columns(rig.linkwire, text()), columns(rig.postgres, f"SELECT *, 0 n FROM {table} LIMIT 0"))
    return lambda: 1000 * timed(lambda: rig.linkwire.sql(text()))


def shape(rig: Rig) -> list[Figure]:
    """a shape probe of an OPENQUERY on a large table, and on an empty one"""
    large, empty = in_turns(100 * rig.options.runs, *(probe(rig, rig.orders(rows)) for rows in (rig.options.rows, 0)))
    work = f"Shape probe of a {count(rig.options.rows)}-row OPENQUERY"
    return [Figure(work, "ms", large, "on an empty table", empty, at_most=1.2)]
