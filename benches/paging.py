"""TPC-H on caches that are four times `limits.cache_memory`, beside the same caches in memory."""

import threading
from collections.abc import Iterator
from contextlib import closing, contextmanager

from . import tpch
from .figure import Figure
from .rig import Rig
from .servers import Linkwire

MB = 2**20
QUERY_MEMORY = 512 * MB


@contextmanager
def sampling(server: Linkwire) -> Iterator[list[int]]:
    """Gives the server's anonymous memory at every 20 ms."""
    samples, done = [server.anonymous_memory()], threading.Event()

    def sample() -> None:
        while not done.wait(0.02):
            samples.append(server.anonymous_memory())

    thread = threading.Thread(target=sample)
    thread.start()
    try:
        yield samples
    finally:
        done.set()
        thread.join()


def measure(rig: Rig) -> list[Figure]:
    """the TPC-H queries on caches of four times cache_memory"""
    schema = tpch.schema_of(rig)
    tpch.generate(rig, schema)

    def load(server: Linkwire) -> None:
        for table in tpch.TABLES:
            server.cache(table, f"pg..{schema}.{table}")

    load(rig.linkwire)
    [[size]] = rig.linkwire.sql("SELECT sum(bytes) FROM linkwire.caches")
    limits = {"cache_memory": int(size) // 4, "query_memory": QUERY_MEMORY}
    limits["memory"] = limits["cache_memory"] + 2 * QUERY_MEMORY
    config = "".join(f"limits.{name} = '{value // MB}MB'\n" for name, value in limits.items())
    print(config, end="")
    with closing(Linkwire(rig.data / "linkwire-paged", rig.password, rig.binary, config)) as paged:
        paged.link("pg", "postgres", rig.postgres.url)
        with sampling(paged) as samples:
            load(paged)
            work, (own, peer) = tpch.race(rig, {"paged": paged.sql, "in memory": rig.linkwire.sql})
        [[resident]] = paged.sql("SELECT sum(resident_bytes) FROM linkwire.caches")
    return [
        Figure(f"{work}, at 4 times cache_memory", "s", own, "in memory", peer, 0.7),
        Figure("Its resident rows", "MB", int(resident) / MB, "cache_memory", limits["cache_memory"] / MB, at_most=1),
        Figure("Its peak of anonymous memory", "MB", max(samples) / MB, "memory", limits["memory"] / MB, at_most=1),
    ]
