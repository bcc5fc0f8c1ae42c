"""When to ask a busy or failing model again."""

import contextlib
import random
import re
import time
from collections.abc import Mapping
from email.utils import mktime_tz, parsedate_tz

from chatkeep.model.errors import ModelError

_RETRIES = 2
_FIRST_PAUSE_SECONDS = 0.5
# For all of a call's pauses together. A caller hears nothing meanwhile, and proxies give up on it after 30 or 60.
_MOST_WAITING_SECONDS = 20
_NUMBER = re.compile(r"[0-9]{1,12}(\.[0-9]+)?")


class Retries:
    def __init__(self) -> None:
        self._pauses: list[float] = []

    def pause_after(self, error: ModelError) -> float | None:
        """Seconds until the next attempt, or None if there is to be none."""
        status, pause = error.model_status or 0, error.model_retry_after
        if (status != 429 and status < 500) or len(self._pauses) == _RETRIES:
            return None
        if pause is None:
            pause = _FIRST_PAUSE_SECONDS * 2 ** len(self._pauses) * random.uniform(0.75, 1)
        self._pauses.append(pause)
        return pause if sum(self._pauses) <= _MOST_WAITING_SECONDS else None


def retry_after(headers: Mapping[str, str]) -> float | None:
    """In seconds. OpenAI and Azure also give it in milliseconds, which is more exact."""
    for name, per_second in (("retry-after-ms", 1000), ("retry-after", 1)):
        if _NUMBER.fullmatch(value := headers.get(name, "")):
            return float(value) / per_second
    with contextlib.suppress(ValueError, OverflowError):
        if date := parsedate_tz(headers.get("retry-after", "")):
            return max(0, mktime_tz(date) - time.time())
    return None
