"""The text of messages: the same on every run, with common and rare words as in prose."""

import functools
import itertools
import random
import string

MESSAGE_BYTES = 400
_DISTINCT_MESSAGES = 4096

_random = random.Random(0)
_WORDS = ["".join(_random.choices(string.ascii_lowercase, k=_random.randint(2, 9))) for _ in range(5000)]
_ZIPF = list(itertools.accumulate(1 / rank for rank in range(1, len(_WORDS) + 1)))


def message_text(number):
    return _text(number % _DISTINCT_MESSAGES)


@functools.cache
def _text(seed):
    words = random.Random(seed).choices(_WORDS, cum_weights=_ZIPF, k=MESSAGE_BYTES // 2)
    # No space at either end, which a server might strip.
    return " ".join(words)[: MESSAGE_BYTES - 1] + "."
