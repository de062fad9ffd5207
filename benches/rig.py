"""What the benchmarks share: options, servers that start when first needed, and a table of orders."""

import fcntl
import os
import secrets
import signal
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from .figure import BenchError, agree
from .servers import Linkwire, MariaDB, Postgres, release_binary

INCREMENTAL = "incremental_key = 'updated_at'"

# Depends on every column of every row of a table of orders.
TOTALS = (
    "SELECT count(*), sum(id), sum(customer), sum(total), sum(length(status)), sum(length(note)), "
    "min(note), max(updated_at) FROM {}"
)


@dataclass(frozen=True)
class Options:
    data: Path
    seconds: int = 5
    runs: int = 3
    rows: int = 4_000_000
    scale: float = 1.0
    queries: Sequence[int] = ()
    skip_postgres: bool = False
    hold: bool = False
    minutes: int = 30
    against: Path | None = None


class Rig:
    def __init__(self, options: Options, stack: ExitStack) -> None:
        self.options, self.stack, self.data = options, stack, options.data.resolve()
        self.data.mkdir(mode=0o711, parents=True, exist_ok=True)
        if self.data.stat().st_uid != os.getuid():
            raise BenchError(f"{self.data} is another user's: choose a folder with --data")
        (self.data / "password").touch(mode=0o600)
        secret = stack.enter_context((self.data / "password").open("r+"))
        try:
            fcntl.flock(secret, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise BenchError(f"another run is using {self.data}: wait, or choose a folder with --data") from None
        self.password = secret.read()
        if not self.password:
            self.password = secrets.token_hex(12)
            print(self.password, end="", file=secret, flush=True)
        self.binary = release_binary()

    @cached_property
    def postgres(self) -> Postgres:
        return self.stack.enter_context(closing(Postgres(self.data / "postgres", self.password)))

    @cached_property
    def mariadb(self) -> MariaDB:
        return self.stack.enter_context(closing(MariaDB(self.data / "mariadb", self.password)))

    @contextmanager
    def fresh_linkwire(self) -> Iterator[None]:
        """Sets `linkwire` to a new server, in which PostgreSQL is linked as `pg`."""
        with closing(Linkwire(self.data / "linkwire", self.password, self.binary)) as self.linkwire:
            self.linkwire.link("pg", "postgres", self.postgres.url)
            yield
            if self.options.hold:
                print(f"linkwire, process {self.linkwire.process.pid}: {self.linkwire.url}")
                print(f"PostgreSQL: {self.postgres.url}\nCtrl-C goes on.", flush=True)
                with suppress(KeyboardInterrupt):
                    signal.pause()

    def orders(self, rows: int) -> str:
        """The name of a table at PostgreSQL with this many orders, which is in its buffers."""
        table = f"orders_{rows}"
        if not self.postgres.has(table):
            print(f"generating {table}", flush=True)
            self.postgres.sql(f"""
                CREATE TABLE {table} AS SELECT
                    n AS id,
                    (n * 7919 % 100000)::int AS customer,
                    (n * 104729 % 1000000 / 100.0)::numeric(12,2) AS total,
                    (ARRAY['new', 'paid', 'shipped', 'returned'])[n % 4 + 1]::varchar(10) AS status,
                    md5(n::text) AS note,
                    timestamp '2020-01-01' + n * interval '1.001 s' AS updated_at
                FROM generate_series(1, {rows}::bigint) n;
                ALTER TABLE {table} ADD PRIMARY KEY (id);
                CREATE INDEX ON {table} (updated_at)""")
            self.postgres.sql(f"VACUUM (FREEZE, ANALYZE) {table}")
            self.postgres.sql("CHECKPOINT")
        self.warm(table)
        return table

    def warm(self, table: str) -> None:
        self.postgres.sql(f"""
            CREATE EXTENSION IF NOT EXISTS pg_prewarm;
            SELECT pg_prewarm('{table}');
            SELECT pg_prewarm(indexrelid) FROM pg_index WHERE indrelid = '{table}'::regclass""")

    def cached_orders(self, rows: int) -> str:
        """As `orders`, with a cached table of the same name in linkwire."""
        table = self.orders(rows)
        self.linkwire.cache(table, f"pg...{table}", INCREMENTAL)
        return table

    def check_cache(self, table: str) -> None:
        agree(table, self.linkwire.sql(TOTALS.format(table)), self.postgres.sql(TOTALS.format(table)))
