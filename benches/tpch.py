"""The 22 TPC-H queries on cached tables, beside DuckDB in memory and PostgreSQL.

The rows come from `tpchgen-cli`, and the query templates from the source of the `tpchgen` crate,
which the tests depend on. This is not an audited TPC-H result.
"""

import json
import re
import shutil
from collections.abc import Callable, Sequence
from decimal import Decimal
from functools import partial
from pathlib import Path

import duckdb

from .figure import Figure, Rows, agree, in_turns, timed
from .rig import Rig
from .servers import run

# Each table's prefix, columns and key. `#` is an integer, `%` a large one, `$` money, `@` a date, and the rest is text.
TABLES = {
    "region": ("r", "#regionkey name comment", "r_regionkey"),
    "nation": ("n", "#nationkey name #regionkey comment", "n_nationkey"),
    "part": ("p", "%partkey name mfgr brand type #size container $retailprice comment", "p_partkey"),
    "supplier": ("s", "%suppkey name address #nationkey phone $acctbal comment", "s_suppkey"),
    "partsupp": ("ps", "%partkey %suppkey #availqty $supplycost comment", "ps_partkey, ps_suppkey"),
    "customer": ("c", "%custkey name address #nationkey phone $acctbal mktsegment comment", "c_custkey"),
    "orders": (
        "o",
        "%orderkey %custkey orderstatus $totalprice @orderdate orderpriority clerk #shippriority comment",
        "o_orderkey",
    ),
    "lineitem": (
        "l",
        (
            "%orderkey %partkey %suppkey #linenumber $quantity $extendedprice $discount $tax returnflag linestatus "
            "@shipdate @commitdate @receiptdate shipinstruct shipmode comment"
        ),
        "l_orderkey, l_linenumber",
    ),
}
TYPES = {"#": "int", "%": "bigint", "$": "decimal(15,2)", "@": "date"}

# Without an index on these foreign keys, PostgreSQL scans a table for each row of a subquery.
INDEXES = ["lineitem (l_partkey, l_suppkey)", "lineitem (l_suppkey)", "orders (o_custkey)", "partsupp (ps_suppkey)"]

# The specification's validation parameters, and the rows that it asks for of five queries.
PARAMETERS = [
    "90",
    "15|BRASS|EUROPE",
    "BUILDING|1995-03-15",
    "1993-07-01",
    "ASIA|1994-01-01",
    "1994-01-01|0.06|24",
    "FRANCE|GERMANY",
    "BRAZIL|AMERICA|ECONOMY ANODIZED STEEL",
    "green",
    "1993-10-01",
    "GERMANY|0.0001",
    "MAIL|SHIP|1994-01-01",
    "special|requests",
    "1995-09-01",
    "1996-01-01",
    "Brand#45|MEDIUM POLISHED|49|14|23|45|19|3|36|9",
    "Brand#23|MED BOX",
    "300",
    "Brand#12|Brand#23|Brand#34|1|10|20",
    "forest|1994-01-01|CANADA",
    "SAUDI ARABIA",
    "13|31|23|29|30|18|17",
]
LIMITS = {2: 100, 3: 10, 10: 20, 18: 100, 21: 100}


def queries() -> dict[int, str]:
    host = run("rustc", "--print", "host-tuple").strip()
    packages = json.loads(run("cargo", "metadata", "--locked", "--format-version=1", f"--filter-platform={host}"))
    crate = next(Path(package["manifest_path"]) for package in packages["packages"] if package["name"] == "tpchgen")
    source = (crate.parent / "src/q_and_a/queries.rs").read_text()
    templates = re.findall(r'const Q(\d+): &str = r#"(.*?)"#', source, re.DOTALL)
    return {int(number): fill(int(number), template) for number, template in templates}


def fill(number: int, template: str) -> str:
    values = PARAMETERS[number - 1].split("|")
    text = re.sub(r":(\d+)", lambda marker: values[int(marker[1]) - 1], template)
    text, *rest = text.replace(" day (3)", " day").replace(":s", "").strip().removesuffix(";").split(";")
    if rest:
        # Query 15 creates a view, queries it and drops it.
        text = text.replace("create view", "with").replace(" as\n", " as (", 1) + f") {rest[0]}"
    return f"{text} limit {LIMITS[number]}" if number in LIMITS else text


def create(table: str) -> str:
    prefix, columns, _ = TABLES[table]
    typed = (f"{prefix}_{name.lstrip(''.join(TYPES))} {TYPES.get(name[0], 'text')}" for name in columns.split())
    return f"CREATE TABLE {table} ({' NOT NULL, '.join(typed)} NOT NULL)"


def generate(rig: Rig, schema: str) -> Path:
    """Fills a schema at PostgreSQL and a DuckDB file, unless an earlier run has. Returns the file."""
    stored = rig.data / f"{schema}.duckdb"
    if stored.exists() and rig.postgres.has(f"{schema}.lineitem"):
        return stored
    print(f"generating {schema}", flush=True)
    files = rig.data / "csv"
    run("tpchgen-cli", "csv", "--overwrite", f"--scale-factor={rig.options.scale}", f"--output-dir={files}")
    stored.unlink(missing_ok=True)
    with rig.postgres.session.transaction(), duckdb.connect(stored) as duck:
        rig.postgres.sql(f"DROP SCHEMA IF EXISTS {schema} CASCADE; CREATE SCHEMA {schema}")
        rig.postgres.sql(f"SET LOCAL search_path = {schema}")
        for table, (_, _, key) in TABLES.items():
            duck.execute(f"{create(table)}; COPY {table} FROM '{files}/{table}.csv' (HEADER)")
            rig.postgres.sql(create(table))
            statement = f"COPY {table} FROM STDIN (FORMAT csv, HEADER, FREEZE)".encode()
            with rig.postgres.session.cursor().copy(statement) as copy, (files / f"{table}.csv").open("rb") as file:
                shutil.copyfileobj(file, copy)
            rig.postgres.sql(f"ALTER TABLE {table} ADD PRIMARY KEY ({key}); ANALYZE {table}")
        for index in INDEXES:
            rig.postgres.sql(f"CREATE INDEX ON {index}")
    rig.postgres.sql("CHECKPOINT")
    shutil.rmtree(files)
    return stored


def schema_of(rig: Rig) -> str:
    return f"tpch_{rig.options.scale:g}".replace(".", "_")


def cache(rig: Rig) -> None:
    """Caches the tables that `generate` has made."""
    seconds = sum(timed(partial(rig.linkwire.cache, table, f"pg..{schema_of(rig)}.{table}")) for table in TABLES)
    print(f"cached in {seconds:.1f} s")


def measure(rig: Rig) -> list[Figure]:
    """the sum of the TPC-H queries on caches"""
    schema = schema_of(rig)
    duck = duckdb.connect()
    duck.execute(f"ATTACH '{generate(rig, schema)}' AS f (READ_ONLY); COPY FROM DATABASE f TO memory; DETACH f")
    cache(rig)
    sides: dict[str, Callable[[str], Rows]] = {
        "linkwire": rig.linkwire.sql,
        "DuckDB": lambda text: duck.execute(text).fetchall(),
    }
    if not rig.options.skip_postgres:
        rig.postgres.sql(f"SET search_path = public, {schema}")
        for table in TABLES:
            rig.warm(table)
        sides["PostgreSQL"] = rig.postgres.sql
    work, totals = race(rig, sides)
    peers = zip([f"DuckDB {duckdb.__version__} in memory", "PostgreSQL"], totals[1:], [1.1, 12], strict=False)
    return [Figure(work, "s", totals[0], name, seconds, target) for name, seconds, target in peers]


def race(rig: Rig, sides: dict[str, Callable[[str], Rows]]) -> tuple[str, list[float]]:
    """Names the work, and returns each side's seconds for it. The first side's answers are held to the others'."""
    options = rig.options
    texts = {number: text for number, text in queries().items() if number in (options.queries or [number])}

    def line(label: str, times: list[float]) -> None:
        print(f"{label:6}" + "".join(f"{1000 * seconds:12,.0f}" for seconds in times), flush=True)

    print("ms    " + "".join(f"{name:>12}" for name in sides))
    totals = [0.0] * len(sides)
    for number in sorted(texts):
        runs = [partial(side, texts[number]) for side in sides.values()]
        # This first run is not timed. Ties may come in any order, so the rows are sorted.
        own, *others = (sorted(answer(), key=roughly) for answer in runs)
        for other in others:
            agree(f"Q{number}", own, other)
        times = in_turns(options.runs, *(partial(timed, answer) for answer in runs))
        totals = [total + seconds for total, seconds in zip(totals, times, strict=True)]
        line(f"Q{number}", times)
    line("sum", totals)
    return f"TPC-H SF{options.scale:g}, sum of {len(texts)} queries", totals


def roughly(row: Sequence[object]) -> list[str]:
    return [f"{value:.0f}" if isinstance(value, Decimal | float | int) else str(value) for value in row]
