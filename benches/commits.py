"""The cost of a durable commit: of one row as clients are added, and of a definition as tables are."""

import itertools
import os
from collections.abc import Callable
from contextlib import closing
from functools import partial

from .figure import BenchError, Figure, agree, in_turns, timed
from .lookups import transaction_rate
from .rig import Rig
from .servers import Linkwire, Speaker, run

CLIENTS = 16
FEW_TABLES = 200
MANY_TABLES = 2000
KEYS = 100_000
STEPS = 5_000

COUNTERS = f"""
    CREATE TABLE commits (id int PRIMARY KEY, n int NOT NULL, note text);
    INSERT INTO commits SELECT id, 0, md5(id::text) FROM generate_series(1, {KEYS}) id"""
COUNTED = "SELECT sum(n) FROM commits"


def durable(rig: Rig, work: str, table: str, statement: str, done: str) -> list[Figure]:
    """Each run starts with the statements in `table`. The query `done` counts how often `statement` has run."""
    if rig.postgres.sql("SELECT current_setting('fsync'), current_setting('synchronous_commit')") != [("on", "on")]:
        raise BenchError("PostgreSQL does not flush its commits")

    def rate(server: Speaker, clients: int) -> float:
        server.sql(f"DROP TABLE IF EXISTS commits; {table}")
        script = f"\\set n random(1, {KEYS})\n{statement};\n"
        threads = max(1, min(clients, (os.cpu_count() or 1) // 2))
        load = ["-n", "-f-", "-Mprepared", f"-c{clients}", f"-j{threads}", f"-T{rig.options.seconds}"]
        report = run("pgbench", *load, server.url, input=script)
        [[counted]] = server.sql(done)
        if f"actually processed: {counted}\n" not in report:
            raise BenchError(f"the table shows {counted} changes after this run:\n{report}")
        return transaction_rate(report)

    sides = [partial(rate, server, clients) for clients in (1, CLIENTS) for server in (rig.linkwire, rig.postgres)]
    own_one, peer_one, own_many, peer_many = in_turns(rig.options.runs, *sides)
    return [
        Figure(f"{work}, 1 client", "/s", own_one, "PostgreSQL", peer_one, 0.8),
        Figure(f"{work}, {CLIENTS} clients", "/s", own_many, "PostgreSQL", peer_many, 0.8),
        Figure(f"{work}, {CLIENTS} clients", "/s", own_many, "with 1 client", own_one, 3),
    ]


def inserts(rig: Rig) -> list[Figure]:
    """durable INSERTs of one row, from 1 client and from 16"""
    table, insert = "CREATE TABLE commits (client int, n int)", "INSERT INTO commits VALUES (:client_id, :n)"
    return durable(rig, "Durable one-row INSERT", table, insert, "SELECT count(*) FROM commits")


def updates(rig: Rig) -> list[Figure]:
    """durable UPDATEs by key, from 1 client and from 16"""
    return durable(rig, "Durable UPDATE by key", COUNTERS, "UPDATE commits SET n = n + 1 WHERE id = :n", COUNTED)


def loop(rig: Rig) -> list[Figure]:
    """a procedure's loop of 5,000 UPDATEs by key, in one transaction"""
    rig.linkwire.sql(f"""
        CREATE PROCEDURE count_up AS BEGIN
            DECLARE @i int = 1;
            BEGIN TRANSACTION;
            WHILE @i <= {STEPS} BEGIN UPDATE commits SET n = n + 1 WHERE id = @i; SET @i = @i + 1 END;
            COMMIT
        END""")
    rig.postgres.sql(f"""
        CREATE OR REPLACE PROCEDURE count_up() LANGUAGE plpgsql AS $$
            DECLARE i int = 1;
            BEGIN WHILE i <= {STEPS} LOOP UPDATE commits SET n = n + 1 WHERE id = i; i = i + 1; END LOOP; END $$""")

    def milliseconds(server: Speaker) -> float:
        server.sql(f"DROP TABLE IF EXISTS commits; {COUNTERS}")
        seconds = timed(lambda: server.sql("CALL count_up()"))
        agree("the loop", server.sql(COUNTED), [[STEPS]])
        return 1000 * seconds

    own, peer = in_turns(3 * rig.options.runs, *(partial(milliseconds, it) for it in (rig.linkwire, rig.postgres)))
    return [Figure(f"A procedure's loop of {STEPS:,} UPDATEs by key", "ms", own, "PL/pgSQL", peer, 0.5)]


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
