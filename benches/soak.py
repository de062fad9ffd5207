"""Many connections with mixed queries for a long time, while the sources are written to and restarted.

Writers move money between accounts, so every whole picture of them sums to zero, and all else about an account
follows from its number. So each answer can be checked, whichever moment it is of.
"""

import asyncio
import random
import time
from collections import Counter
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import dataclass
from itertools import cycle
from statistics import median
from typing import Any, TypeAlias

import psycopg

from .figure import BenchError, Figure, Rows, agree
from .rig import INCREMENTAL, Rig
from .servers import Server

CONNECTIONS = 200
ACCOUNTS = 100_000
BRANCHES = 100
SECONDS_BETWEEN_QUERIES = 1.0
QUERIES_PER_LOGIN = 200
SECONDS_BETWEEN_RESTARTS = 90
SECONDS_DOWN = 3
SECONDS_BETWEEN_SAMPLES = 5

Connection: TypeAlias = psycopg.AsyncConnection[Any]
Mix = dict[Callable[[Connection, int], Awaitable[None]], int]


async def expect(db: Connection, query: str, values: list[int] | None, expected: Rows) -> None:
    agree(f"{query} {values}", await (await db.execute(query.encode(), values)).fetchall(), expected)


async def lookup(db: Connection, key: int) -> None:
    await expect(db, "SELECT owner, branch FROM accounts WHERE id = %s", [key], [(f"owner {key}", key % BRANCHES)])


async def index_lookup(db: Connection, key: int) -> None:
    await expect(db, f"SELECT id FROM accounts WHERE owner = 'owner {key}'", None, [(key,)])


async def totals(db: Connection, _key: int) -> None:
    await expect(db, "SELECT count(*), sum(balance) FROM accounts", None, [(ACCOUNTS, 0)])


async def cached_join(db: Connection, key: int) -> None:
    query = "SELECT count(*) FROM accounts a JOIN branches b ON b.id = a.branch WHERE b.name = 'branch ' || %s"
    await expect(db, query, [key % BRANCHES], [(ACCOUNTS // BRANCHES,)])


async def stream(db: Connection, key: int) -> None:
    async with db.transaction(), db.cursor("rows") as cursor:
        await cursor.execute("SELECT id FROM accounts WHERE id >= %s ORDER BY id", [key])
        agree("a cursor", await cursor.fetchmany(500), [(id,) for id in range(key, min(key + 500, ACCOUNTS))])


async def write(db: Connection, key: int) -> None:
    with suppress(psycopg.errors.SerializationFailure):
        await db.execute("EXEC move %s, %s", [key % 500, 500 + key // 500])
    await expect(db, "SELECT count(*), sum(amount) FROM ledger", None, [(1000, 0)])


async def temporary(db: Connection, key: int) -> None:
    await db.execute(f"CREATE TEMP TABLE mine AS SELECT id FROM accounts WHERE branch = {key % BRANCHES}".encode())
    await expect(db, "SELECT count(*) FROM mine", None, [(ACCOUNTS // BRANCHES,)])
    await db.execute("DROP TABLE mine")


async def remote_lookup(db: Connection, key: int) -> None:
    await expect(db, "SELECT owner FROM pg...soak_accounts WHERE id = %s", [key], [(f"owner {key}",)])


async def remote_join(db: Connection, key: int) -> None:
    query = "SELECT b.name FROM pg...soak_accounts a JOIN my...soak_branches b ON b.id = a.branch WHERE a.id = %s"
    await expect(db, query, [key], [(f"branch {key % BRANCHES}",)])


async def remote_text(db: Connection, key: int) -> None:
    query = "SELECT * FROM OPENQUERY(my, 'SELECT name FROM soak_branches WHERE id = ?', %s)"
    await expect(db, query, [key % BRANCHES], [(f"branch {key % BRANCHES}",)])


# Each with its weight. Only the remote ones may fail, and only for a lost connection.
LOCAL: Mix = {lookup: 40, index_lookup: 15, totals: 6, cached_join: 3, stream: 3, write: 2, temporary: 1}
REMOTE: Mix = {remote_lookup: 20, remote_join: 5, remote_text: 5}
MIX = {**LOCAL, **REMOTE}


@dataclass(frozen=True)
class Sample:
    megabytes: float
    anonymous: float
    files: int


class Soak:
    def __init__(self, rig: Rig) -> None:
        self.rig, self.end = rig, time.monotonic() + 60 * rig.options.minutes
        self.counts: Counter[str] = Counter()
        self.samples: list[Sample] = []

    async def pause(self, seconds: float) -> bool:
        """Whether there is time left after it."""
        await asyncio.sleep(min(seconds, max(0, self.end - time.monotonic())))
        return time.monotonic() < self.end

    async def client(self, chance: random.Random) -> None:
        while await self.pause(chance.random()):
            async with await Connection.connect(self.rig.linkwire.url, autocommit=True) as db:
                self.counts["logins"] += 1
                for query in chance.choices(list(MIX), list(MIX.values()), k=QUERIES_PER_LOGIN):
                    if not await self.pause(chance.expovariate(1 / SECONDS_BETWEEN_QUERIES)):
                        break
                    try:
                        await query(db, chance.randrange(ACCOUNTS))
                        self.counts["right answers"] += 1
                    except psycopg.Error as error:
                        if query not in REMOTE or not (error.sqlstate or "").startswith("08"):
                            raise BenchError(f"{query.__name__}: {error.sqlstate} {error}") from error
                        self.counts["errors from a source that was down"] += 1

    async def writer(self, chance: random.Random) -> None:
        move = """UPDATE soak_accounts SET balance = balance + CASE id WHEN %s THEN 1 ELSE -1 END,
            updated_at = localtimestamp WHERE id IN (%s, %s)"""
        while await self.pause(0.2):
            with suppress(psycopg.OperationalError):
                async with await Connection.connect(self.rig.postgres.url, autocommit=True) as db:
                    while await self.pause(0.02):
                        payee, payer = chance.sample(range(ACCOUNTS), 2)
                        await db.execute(move, [payee, payee, payer])
                        self.counts["transfers at the source"] += 1

    async def restarter(self, sources: list[Server]) -> None:
        for source in cycle(sources):
            if not await self.pause(SECONDS_BETWEEN_RESTARTS):
                return
            await asyncio.to_thread(source.restart, SECONDS_DOWN)
            self.counts["source restarts"] += 1

    async def sampler(self) -> None:
        linkwire = self.rig.linkwire
        while await self.pause(SECONDS_BETWEEN_SAMPLES):
            resident = linkwire.process.memory_info().rss
            self.samples.append(Sample(resident / 1e6, linkwire.anonymous_memory() / 1e6, linkwire.process.num_fds()))

    async def run(self) -> None:
        clients = [self.client(random.Random(seed)) for seed in range(CONNECTIONS)]
        others = [self.writer(random.Random(-1)), self.restarter([self.rig.postgres, self.rig.mariadb]), self.sampler()]
        await asyncio.gather(*clients, *others)


def set_up(rig: Rig) -> None:
    rig.postgres.sql(f"""
        DROP TABLE IF EXISTS soak_accounts;
        CREATE TABLE soak_accounts AS SELECT n AS id, 'owner ' || n AS owner, n % {BRANCHES} AS branch,
            0::bigint AS balance, timestamp '2020-01-01' + n * interval '1 s' AS updated_at
        FROM generate_series(0, {ACCOUNTS - 1}) n;
        ALTER TABLE soak_accounts ADD PRIMARY KEY (id);
        CREATE INDEX ON soak_accounts (updated_at);
        ANALYZE soak_accounts""")
    rig.mariadb.sql(f"""CREATE OR REPLACE TABLE soak_branches (id int PRIMARY KEY, name varchar(20))
        SELECT seq AS id, concat('branch ', seq) AS name FROM seq_0_to_{BRANCHES - 1}""")
    rig.linkwire.link("my", "mysql", rig.mariadb.url)
    rig.linkwire.sql(f"""
        CREATE CACHED TABLE accounts WITH ({INCREMENTAL}, refresh = '1s', verify = '1m', overlap = '10s')
            AS SELECT * FROM pg...soak_accounts;
        CREATE INDEX ON accounts (owner);
        CREATE CACHED TABLE branches WITH (refresh = '1s') AS SELECT * FROM my...soak_branches;
        CREATE TABLE ledger (id int PRIMARY KEY, amount int);
        INSERT INTO ledger SELECT generate_series(0, 999), 0;
        CREATE PROCEDURE move @from int, @to int AS
            UPDATE ledger SET amount = amount + IIF(id = @to, 1, -1) WHERE id IN (@from, @to)""")


def measure(rig: Rig) -> list[Figure]:
    """200 connections of mixed queries, with one-second refreshes and source restarts"""
    set_up(rig)
    soak = Soak(rig)
    asyncio.run(soak.run())
    rig.linkwire.sql("REFRESH CACHED TABLE accounts")
    listing = "SELECT id, balance FROM {} ORDER BY id"
    agree("the cache", rig.linkwire.sql(listing.format("accounts")), rig.postgres.sql(listing.format("soak_accounts")))
    soak.counts["loads"] = rig.linkwire.sql("SELECT sum(batch_id) FROM linkwire.caches")[0][0]
    print(", ".join(f"{number:,} {what}" for what, number in soak.counts.items()))
    length = len(soak.samples) // 6
    sixths = [soak.samples[at * length : (at + 1) * length] for at in range(6)]
    memory = [median(sample.megabytes for sample in part) for part in sixths]
    files = [median(sample.files for sample in part) for part in sixths]
    print(f"medians of each sixth: {[round(it) for it in memory]} MB, {[round(it) for it in files]} files")
    print(f"without mapped files: {[round(median(sample.anonymous for sample in part)) for part in sixths]} MB")
    return [
        Figure("Soak: resident memory in the last sixth", "MB", memory[-1], "in the second", memory[1], at_most=1.1),
        Figure("Soak: open files in the last sixth", "files", files[-1], "in the second", files[1], at_most=1.1),
    ]
