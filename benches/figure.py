"""Measurements, and the table in which they are printed."""

import math
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from decimal import Decimal
from statistics import median
from typing import Any

Rows = Sequence[Sequence[Any]]


class BenchError(Exception):
    """A benchmark could not be run, or its two sides gave different answers."""


@dataclass(frozen=True)
class Figure:
    """Its ratio is a speed-up, unless the target is `at_most`: then it is linkwire's figure over the peer's."""

    work: str
    unit: str
    own: float
    peer_name: str
    peer: float
    at_least: float | None = None
    at_most: float | None = None

    def cells(self) -> list[str]:
        more_is_better = self.unit.endswith("/s")
        ratio = self.own / self.peer if more_is_better or self.at_most else self.peer / self.own
        if self.at_most:
            verdict = [f"at most {self.at_most:g}x", "met" if ratio <= self.at_most else "MISSED"]
        elif self.at_least:
            verdict = [f"{self.at_least:g}x", "met" if ratio >= self.at_least else "MISSED"]
        else:
            verdict = ["none", ""]
        own, peer = (f"{number(value)} {self.unit}" for value in (self.own, self.peer))
        return [self.work, own, self.peer_name, peer, f"{ratio:.2f}x", *verdict]


def number(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:#.3g}"


def count(rows: int) -> str:
    return f"{rows / 1e6:g}M" if rows >= 1e6 else f"{rows / 1e3:g}k"


def table(figures: list[Figure]) -> str:
    """In Markdown, with its columns lined up."""
    lines = [["Work", "linkwire", "Peer", "Peer's figure", "Ratio", "Target", ""], *(one.cells() for one in figures)]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    lines.insert(1, ["-" * width for width in widths])
    return "\n".join("| " + " | ".join(map(str.ljust, line, widths)) + " |" for line in lines)


def timed(work: Callable[[], object]) -> float:
    started = time.perf_counter()
    work()
    return time.perf_counter() - started


def in_turns(runs: int, *sides: Callable[[], float]) -> list[float]:
    """The median of each side. They take turns, so that a slow spell of the machine hits all alike."""
    rounds = [[side() for side in sides] for _ in range(runs)]
    return [median(figures) for figures in zip(*rounds, strict=True)]


def agree(what: str, own: Rows, peer: Rows, *, tolerance: float = 1e-12) -> None:
    """Fails unless both have the same rows in the same order. Quotients may differ in their last digits."""

    def same(left: object, right: object) -> bool:
        if isinstance(left, Decimal | float) and isinstance(right, Decimal | float):
            return math.isclose(left, right, rel_tol=tolerance)
        return left == right

    if len(own) != len(peer):
        raise BenchError(f"{what}: linkwire gives {len(own)} rows, and the peer {len(peer)}")
    for left, right in zip(own, peer, strict=True):
        if len(left) != len(right) or not all(map(same, left, right)):
            raise BenchError(f"{what}: linkwire gives {left}, and the peer {right}")
