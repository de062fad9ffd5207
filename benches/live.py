"""TPC-H with nothing cached: its three large tables in PostgreSQL and the rest in MariaDB, beside DuckDB's scanners."""

from contextlib import closing
from tempfile import NamedTemporaryFile

import duckdb

from . import tpch
from .extended import ExtendedDuckDB
from .figure import Figure
from .rig import Rig

LARGE = ["lineitem", "orders", "partsupp"]


def fill_mariadb(rig: Rig, schema: str) -> None:
    stored = tpch.generate(rig, schema)
    rig.mariadb.sql(f"CREATE DATABASE IF NOT EXISTS {schema}")
    present = {name for [name] in rig.mariadb.sql(f"SHOW TABLES FROM {schema}")}
    for table in tpch.TABLES.keys() - LARGE - present:
        with NamedTemporaryFile(dir=rig.data) as file, duckdb.connect(stored, read_only=True) as duck:
            duck.execute(f"COPY {table} TO '{file.name}' (FORMAT csv, HEADER false, USE_TMP_FILE false)")
            create = tpch.create(table).replace(table, "filling", 1).replace(" text ", " varchar(200) ")
            rig.mariadb.sql(f"""
                USE {schema}; DROP TABLE IF EXISTS filling; {create};
                ALTER TABLE filling ADD PRIMARY KEY ({tpch.TABLES[table][2]});
                LOAD DATA LOCAL INFILE '{file.name}' INTO TABLE filling FIELDS TERMINATED BY ',' ENCLOSED BY '"';
                ANALYZE TABLE filling; RENAME TABLE filling TO {table}""")


def measure(rig: Rig) -> list[Figure]:
    """the sum of the TPC-H queries on two live sources"""
    schema = tpch.schema_of(rig)
    fill_mariadb(rig, schema)
    rig.linkwire.link("my", "mysql", rig.mariadb.url)
    with closing(ExtendedDuckDB("postgres_scanner", "mysql_scanner")) as duck:
        login = f"host=127.0.0.1 port={rig.mariadb.port} user=bench password={rig.password} database={schema}"
        duck.sql(f"ATTACH '{rig.postgres.url}' AS pg (TYPE postgres, READ_ONLY)")
        duck.sql(f"ATTACH '{login}' AS my (TYPE mysql, READ_ONLY)")
        for table in tpch.TABLES:
            if table in LARGE:
                rig.warm(f"{schema}.{table}")
            own, peer = (f"pg..{schema}", f"pg.{schema}") if table in LARGE else (f"my.{schema}.", f"my.{schema}")
            rig.linkwire.sql(f"CREATE VIEW {table} AS SELECT * FROM {own}.{table}")
            duck.sql(f"CREATE VIEW {table} AS FROM {peer}.{table}")
        work, (own_time, peer_time) = tpch.race(rig, {"linkwire": rig.linkwire.sql, "DuckDB": duck.sql})
    return [Figure(f"{work}, live", "s", own_time, f"DuckDB {duck.version}'s scanners", peer_time, 1.5)]
