"""The cost of a durable commit: of one row as clients are added, and of a definition as tables are."""

import itertools
import os
from collections.abc import Callable
from contextlib import closing

from .figure import BenchError, Figure, in_turns, timed
from .lookups import transaction_rate
from .rig import Rig
from .servers import Linkwire, Speaker, run

CLIENTS = 16
FEW_TABLES = 200
MANY_TABLES = 2000


def inserts(rig: Rig) -> list[Figure]:
    """durable INSERTs of one row, from 1 client and from 16"""
    if rig.postgres.sql("SELECT current_setting('fsync'), current_setting('synchronous_commit')") != [("on", "on")]:
        raise BenchError("PostgreSQL does not flush its commits")

    def rate(server: Speaker, clients: int) -> Callable[[], float]:
        def measure() -> float:
            server.sql("DROP TABLE IF EXISTS commits; CREATE TABLE commits (client int, n int)")
            script = "\\set n random(1, 1000000)\nINSERT INTO commits VALUES (:client_id, :n);\n"
            threads = max(1, min(clients, (os.cpu_count() or 1) // 2))
            load = ["-n", "-f-", "-Mprepared", f"-c{clients}", f"-j{threads}", f"-T{rig.options.seconds}"]
            report = run("pgbench", *load, server.url, input=script)
            [[rows]] = server.sql("SELECT count(*) FROM commits")
            if f"actually processed: {rows}\n" not in report:
                raise BenchError(f"the table has {rows} rows after this run:\n{report}")
            return transaction_rate(report)

        return measure

    sides = [rate(server, clients) for clients in (1, CLIENTS) for server in (rig.linkwire, rig.postgres)]
    own_one, peer_one, own_many, peer_many = in_turns(rig.options.runs, *sides)
    many = f"Durable one-row INSERT, {CLIENTS} clients"
    return [
        Figure("Durable one-row INSERT, 1 client", "/s", own_one, "PostgreSQL", peer_one),
        Figure(many, "/s", own_many, "PostgreSQL", peer_many),
        Figure(many, "/s", own_many, "with 1 client", own_one, 3),
    ]


def definitions(rig: Rig) -> list[Figure]:
    """CREATE TABLE beside 2,000 tables, and beside 200"""
    numbers = itertools.count()

    def create(table: str) -> str:
        return f"CREATE TABLE {table} (id int PRIMARY KEY, name text NOT NULL, amount numeric(12,2))"

    def beside(server: Speaker, tables: int) -> Callable[[], float]:
        for _ in range(tables):
            server.sql(create(f"t{next(numbers)}"))

        def milliseconds() -> float:
            table = f"t{next(numbers)}"
            seconds = timed(lambda: server.sql(create(table)))
            server.sql(f"DROP TABLE {table}")
            return 1000 * seconds

        return milliseconds

    # A server for each size, so that the two can take turns.
    with closing(Linkwire(rig.data / "linkwire-few", rig.password, rig.binary)) as second:
        many, few = in_turns(50 * rig.options.runs, beside(rig.linkwire, MANY_TABLES), beside(second, FEW_TABLES))
    return [Figure(f"CREATE TABLE beside {MANY_TABLES:,} tables", "ms", many, f"beside {FEW_TABLES}", few, at_most=1.5)]
