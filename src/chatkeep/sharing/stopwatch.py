"""This thread's processor time since a mark. That clock costs a system call, so short spans go by the wall's."""

import math
import threading
from time import perf_counter, thread_time

_PRECISION_SECONDS = 0.0005

Mark = tuple[float, float]
NEVER: Mark = (math.inf, math.inf)


class _Reading(threading.local):
    last: Mark = (-math.inf, 0.0)


_reading = _Reading()


def mark() -> Mark:
    now, (then, used) = perf_counter(), _reading.last
    if now - then > _PRECISION_SECONDS:
        _reading.last = (now, used := thread_time())
    return now, used


def since(start: Mark) -> float:
    passed = perf_counter() - start[0]
    return passed if passed < _PRECISION_SECONDS else min(passed, thread_time() - start[1])
