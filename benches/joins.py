"""Small queries that read several tables through their indexes."""

import random
from functools import partial

from .figure import Figure, agree, count, in_turns, timed
from .lookups import rate_of
from .rig import Rig

REGIONS = 1_000
RANGE = 500

JOINED = "{} o JOIN regions r ON r.id = o.region"
LATEST = "SELECT o.total FROM {} o WHERE o.customer = r.id ORDER BY o.placed DESC LIMIT 1"


def tables(rig: Rig) -> tuple[str, int]:
    """Caches `regions` and a table of sales, with the indexes that PostgreSQL has. Returns the latter and its rows."""
    rows = rig.options.rows // 4
    table = f"sales_{rows}"
    index = f"CREATE INDEX ON {table} (customer, placed)"
    if not rig.postgres.has(table):
        rig.postgres.sql(f"""
            DROP TABLE IF EXISTS regions;
            CREATE TABLE regions AS
                SELECT n AS id, 'region ' || n AS name, 'zone ' || n % 10 AS zone FROM generate_series(1, {REGIONS}) n;
            CREATE TABLE {table} AS
                SELECT id, customer, customer % {REGIONS} + 1 AS region, total, updated_at AS placed FROM {rig.orders(rows)};
            ALTER TABLE regions ADD PRIMARY KEY (id);
            ALTER TABLE {table} ADD PRIMARY KEY (id);
            {index}""")
        rig.postgres.sql(f"VACUUM (FREEZE, ANALYZE) regions, {table}")
    for name in ["regions", table]:
        rig.warm(name)
        rig.linkwire.cache(name, f"pg...{name}")
    rig.linkwire.sql(index)
    return table, rows


def prepared(rig: Rig) -> list[Figure]:
    """prepared joins by key, and over a range of keys with GROUP BY"""
    table, rows = tables(rig)
    joined = JOINED.format(table)
    queries = {
        f"Join by key, {count(rows)} to {REGIONS:,} cached rows, prepared": (
            f"SELECT o.id, o.total, r.name FROM {joined} WHERE o.id = :id"
        ),
        f"Join and GROUP BY over a range of {RANGE} keys, prepared": (
            f"SELECT r.zone, count(*), sum(o.total) FROM {joined} "
            f"WHERE o.id BETWEEN :id AND :id + {RANGE - 1} GROUP BY r.zone ORDER BY r.zone"
        ),
    }
    figures = []
    for work, query in queries.items():
        text, servers = query.replace(":id", "%(id)s::int").encode(), [rig.linkwire, rig.postgres]
        for key in random.Random(1).choices(range(rows + 2), k=50):
            agree(work, *(server.session.execute(text, {"id": key}, prepare=True).fetchall() for server in servers))
        script = f"\\set id random(1, {rows})\n{query};\n"
        own, peer = in_turns(rig.options.runs, *(partial(rate_of, rig, it, script, "-Mprepared") for it in servers))
        figures.append(Figure(work, "/s", own, "PostgreSQL", peer, 1))
    return figures


def correlated(rig: Rig) -> list[Figure]:
    """the latest row by an index, for each of 1,000 outer rows"""
    latest = LATEST.format(tables(rig)[0])
    before = latest.replace("ORDER", "AND o.placed < timestamp '2020-01-05' + r.id * interval '1 minute' ORDER")
    queries = {
        "Correlated subquery": f"SELECT r.id, ({latest}) FROM regions r",
        "LATERAL": f"SELECT r.id, l.total FROM regions r, LATERAL ({latest}) l",
        "LATERAL with an inequality": f"SELECT r.id, l.total FROM regions r, LATERAL ({before}) l",
    }
    figures = []
    for name, query in queries.items():
        runs = [partial(server.sql, query) for server in (rig.linkwire, rig.postgres)]
        agree(name, *(sorted(map(tuple, answer())) for answer in runs))
        own, peer = in_turns(10 * rig.options.runs, *(partial(timed, answer) for answer in runs))
        work = f"{name}, top 1 by index for {REGIONS:,} rows"
        figures.append(Figure(work, "ms", 1000 * own, "PostgreSQL", 1000 * peer, 0.5))
    return figures
