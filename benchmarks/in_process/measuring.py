"""Timing contenders in turn, and judging the result."""

import statistics
import time
from typing import NamedTuple

from benchmarks.reporting import verdict

HEADER = ["Operation", "Chatkeep", "Peer", "Peer's figure", "Times better", "The floor", "Target", "Result"]


class Comparison(NamedTuple):
    """Two costs, of which the lower is better. `target` is the least that theirs / ours may be."""

    operation: str
    ours: float
    peer: str
    theirs: float
    target: float | None
    unit: str = "ms"
    floor: float | None = None

    def row(self):
        ours, theirs = (f"{cost:,.{3 if abs(cost) < 1 else 2}f} {self.unit}" for cost in (self.ours, self.theirs))
        if min(self.ours, self.theirs) <= 0:  # A difference of two times can be.
            return [self.operation, ours, self.peer, theirs, "", "", "", "lost in noise"]
        ratio = self.theirs / self.ours
        floor = f"{self.theirs / self.floor:,.2f}x" if self.floor and self.floor > 0 else ""
        judged = ["", ""] if self.target is None else [f"{self.target:,}x", verdict(ratio >= self.target)]
        return [self.operation, ours, self.peer, theirs, f"{ratio:,.2f}x", floor, *judged]


def require(is_right, what):
    if not is_right:
        raise SystemExit(f"Wrong answer: {what}.")


def timed(work, *args):
    """Return the milliseconds taken, and the answer."""
    start = time.perf_counter()
    answer = work(*args)
    return (time.perf_counter() - start) * 1000, answer


def take_turns(contenders, rounds):
    """Each contender is a function that gives one time. Return their medians; who goes first rotates."""
    times = {name: [] for name in contenders}
    names = list(contenders)
    for turn in range(rounds):
        first = turn % len(names)
        for name in names[first:] + names[:first]:
            times[name].append(contenders[name]())
    return {name: statistics.median(found) for name, found in times.items()}
