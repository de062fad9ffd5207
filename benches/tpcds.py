"""The 99 TPC-DS queries on cached tables, beside DuckDB in memory, by processor time.

The rows and the queries come from DuckDB's `tpcds` extension. This is not an audited TPC-DS result.
"""

import shutil
import time
from collections.abc import Callable
from contextlib import closing
from functools import partial
from pathlib import Path
from tempfile import NamedTemporaryFile

import duckdb

from .extended import ExtendedDuckDB
from .figure import Figure, agree, in_turns
from .rig import Rig
from .tpch import roughly

# A query that takes linkwire less than this many seconds is not judged on its own.
SHORT = 0.05


def generate(rig: Rig, schema: str) -> Path:
    """Fills a schema at PostgreSQL and a DuckDB file, unless an earlier run has. Returns the file."""
    stored = rig.data / f"{schema}.duckdb"
    if stored.exists() and rig.postgres.has(f"{schema}.store_sales"):
        return stored
    print(f"generating {schema}", flush=True)
    stored.unlink(missing_ok=True)
    with closing(ExtendedDuckDB("tpcds")) as generator:
        generator.sql(f"ATTACH '{stored}' AS f; CALL dsdgen(sf = {rig.options.scale}, catalog = 'f')")
        generator.sql("CREATE TABLE f.queries AS FROM tpcds_queries(); DETACH f")
    with rig.postgres.session.transaction(), duckdb.connect(stored, read_only=True) as duck:
        rig.postgres.sql(f"DROP SCHEMA IF EXISTS {schema} CASCADE; CREATE SCHEMA {schema}")
        for table in tables(duck):
            columns = ", ".join(f"{name} {ty}" for name, ty, *_ in duck.execute(f"DESCRIBE {table}").fetchall())
            rig.postgres.sql(f"CREATE TABLE {schema}.{table} ({columns})")
            statement = f"COPY {schema}.{table} FROM STDIN (FORMAT csv, HEADER, FREEZE)".encode()
            with NamedTemporaryFile(dir=rig.data) as file, rig.postgres.session.cursor().copy(statement) as copy:
                duck.execute(f"COPY {table} TO '{file.name}' (FORMAT csv, HEADER, USE_TMP_FILE false)")
                shutil.copyfileobj(file, copy)
    rig.postgres.sql("CHECKPOINT")
    return stored


def tables(duck: duckdb.DuckDBPyConnection) -> list[str]:
    return [name for (name,) in duck.execute("SHOW TABLES").fetchall() if name != "queries"]


def measure(rig: Rig) -> list[Figure]:
    """the processor time of the TPC-DS queries on caches"""
    options = rig.options
    schema = f"tpcds_{options.scale:g}".replace(".", "_")
    duck = duckdb.connect()
    duck.execute(f"ATTACH '{generate(rig, schema)}' AS f (READ_ONLY); COPY FROM DATABASE f TO memory; DETACH f")
    duck.execute("SET integer_division = true")
    for table in tables(duck):
        rig.linkwire.cache(table, f"pg..{schema}.{table}")

    def spent(clock: Callable[[], float], work: Callable[[], object]) -> float:
        started = clock()
        work()
        return clock() - started

    times = {}
    print("ms        linkwire      DuckDB")
    for number, text in duck.execute("FROM queries").fetchall():
        if options.queries and number not in options.queries:
            continue
        own, peer = partial(rig.linkwire.sql, text), partial(lambda text: duck.execute(text).fetchall(), text)
        agree(f"Q{number}", sorted(own(), key=roughly), sorted(peer(), key=roughly), tolerance=1e-6)
        sides = partial(spent, rig.linkwire.processor_time, own), partial(spent, time.process_time, peer)
        times[number] = in_turns(options.runs, *sides)
        print(f"Q{number:<5}" + "".join(f"{1000 * seconds:12,.0f}" for seconds in times[number]), flush=True)
    name, work = f"DuckDB {duckdb.__version__} in memory", f"TPC-DS SF{options.scale:g}, processor time of"
    own_total, peer_total = map(sum, zip(*times.values(), strict=True))
    worst = min(times, key=lambda number: (times[number][0] < SHORT, times[number][1] / max(times[number][0], 1e-6)))
    return [
        Figure(f"{work} {len(times)} queries", "s", own_total, name, peer_total, 0.9),
        Figure(f"{work} the worst that takes 50 ms, Q{worst}", "s", times[worst][0], name, times[worst][1], 0.33),
    ]
