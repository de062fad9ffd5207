"""Runs the benchmarks that are named, and prints each figure beside its peer's."""

import argparse
import os
import signal
import sys
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path

import psycopg

from . import (
    builds,
    cluster,
    commits,
    containment,
    joins,
    live,
    loads,
    lookups,
    paging,
    results,
    soak,
    streams,
    templates,
    tpcds,
    tpch,
)
from .figure import BenchError, Figure, table
from .rig import Options, Rig

BENCHMARKS: dict[str, Callable[[Rig], list[Figure]]] = {
    "prepared": lookups.prepared,
    "simple": lookups.simple,
    "remote": lookups.remote,
    "join": joins.prepared,
    "correlated": joins.correlated,
    "templates": templates.measure,
    "tpch": tpch.measure,
    "tpcds": tpcds.measure,
    "paged": paging.measure,
    "workers": cluster.speed,
    "placement": cluster.placement,
    "kills": cluster.answers,
    "live": live.measure,
    "load": loads.first,
    "delta": loads.delta,
    "copy": results.copy,
    "reload": lookups.during_reload,
    "shape": results.shape,
    "memory": loads.memory,
    "mysql": loads.from_mysql,
    "odbc": loads.through_odbc,
    "lag": streams.lag,
    "catch_up": streams.catch_up,
    "transaction": streams.large_transaction,
    "commits": commits.inserts,
    "updates": commits.updates,
    "loop": commits.loop,
    "definitions": commits.definitions,
    "busy": containment.beside_busy,
    "cancel": containment.cancel,
    "planning": containment.planning,
    "soak": soak.measure,
    "builds": builds.measure,
}
ONLY_BY_NAME = ("soak", "builds")


def positive(text: str) -> int:
    if int(text) < 1:
        raise argparse.ArgumentTypeError("it must be 1 or more")
    return int(text)


def query_numbers(text: str) -> list[int]:
    return [positive(number) for number in text.split(",")]


def parse() -> tuple[list[str], Options]:
    listing = "\n".join(f"  {name:13}{run.__doc__}" for name, run in BENCHMARKS.items())
    parser = argparse.ArgumentParser(
        "scripts/bench", epilog=f"benchmarks:\n{listing}", formatter_class=argparse.RawDescriptionHelpFormatter
    )
    add = parser.add_argument
    add("names", nargs="*", metavar="NAME", help="the benchmarks to run; by default all but soak and builds")
    add("--seconds", type=positive, default=Options.seconds, help="of each pgbench run (%(default)s)")
    add("--runs", type=positive, default=Options.runs, help="of each measurement; the median counts (%(default)s)")
    add("--rows", type=positive, default=Options.rows, help="in the large table; the others follow (%(default)s)")
    add("--minutes", type=positive, default=Options.minutes, help="of the soak (%(default)s)")
    add("--scale", type=float, default=Options.scale, help="of TPC-H and TPC-DS (%(default)s)")
    add("--queries", type=query_numbers, default=Options.queries, metavar="1,9", help="only these queries of either")
    add("--skip-postgres", action="store_true", help="do not run the TPC-H queries on PostgreSQL, which is slow")
    add("--against", type=Path, metavar="PROGRAM", help="the earlier linkwire that builds measures against")
    add("--hold", action="store_true", help="after each benchmark, leave its servers up until Ctrl-C, for profiling")
    # Not under the home folder, which the servers cannot enter when root starts them as nobody.
    data = Path(f"/var/tmp/linkwire-bench-{os.getuid()}")
    add("--data", type=Path, default=data, help="where generated data is kept between runs (%(default)s)")
    given = vars(parser.parse_args())
    names = given.pop("names")
    for name in set(names) - set(BENCHMARKS):
        parser.error(f"there is no benchmark {name!r}; choose from {', '.join(BENCHMARKS)}")
    return names or [name for name in BENCHMARKS if name not in ONLY_BY_NAME], Options(**given)


def main() -> int:
    names, options = parse()
    # So that the servers are stopped also when this is.
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(1))
    figures: list[Figure] = []
    failed = False
    with ExitStack() as stack:
        rig = Rig(options, stack)
        for name in names:
            print(f"== {name}", flush=True)
            try:
                with rig.fresh_linkwire():
                    figures += BENCHMARKS[name](rig)
            except (BenchError, psycopg.Error) as error:
                print(f"{name} FAILED: {error}", flush=True)
                failed = True
    print(f"\n{table(figures)}")
    return int(failed)


if __name__ == "__main__":
    try:
        sys.exit(main())
    except BenchError as error:
        sys.exit(f"error: {error}")
    except KeyboardInterrupt:
        sys.exit(130)
