"""Copies a table from PostgreSQL into DuckDB's memory, adds its key, and prints a report in JSON.

It is a process of its own, because the scanner extension may need another release of DuckDB.
"""

import json
import os
import sys
from pathlib import Path
from tempfile import NamedTemporaryFile

import duckdb

from .figure import timed
from .rig import TOTALS
from .servers import run


def main(url: str, table: str) -> None:
    duck = duckdb.connect()
    extension = next(Path(os.environ["LINKWIRE_BENCH_SCANNER"]).rglob("postgres_scanner.duckdb_extension"), None)
    if extension:
        duck.execute(f"LOAD '{extension}'; ATTACH '{url}' AS pg (TYPE postgres, READ_ONLY)")
        name = f"DuckDB {duckdb.__version__}'s scanner, in memory"
        seconds = timed(lambda: duck.execute(f"CREATE TABLE copied AS FROM pg.{table}"))
    else:
        name = "no scanner here; stand-in: psql to CSV to DuckDB"
        types = "['bigint', 'int', 'decimal(12,2)', 'text', 'text', 'timestamp']"
        with NamedTemporaryFile() as csv:
            seconds = timed(lambda: run("psql", "-X", url, "-c", f"COPY {table} TO STDOUT CSV HEADER", stdout=csv))
            seconds += timed(lambda: duck.execute(f"CREATE TABLE copied AS FROM read_csv('{csv.name}', types={types})"))
    seconds += timed(lambda: duck.execute("ALTER TABLE copied ADD PRIMARY KEY (id)"))
    totals = duck.execute(TOTALS.format("copied")).fetchall()
    print(json.dumps({"name": name, "seconds": seconds, "totals": [list(map(str, row)) for row in totals]}))


if __name__ == "__main__":
    main(*sys.argv[1:])
