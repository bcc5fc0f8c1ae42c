"""Seeded damage to valid input. CHATKEEP_TEST_FUZZ_CASES lengthens the tests that use it."""

import copy
import os
import random

CASES = int(os.environ.get("CHATKEEP_TEST_FUZZ_CASES", 40))

_ODD_VALUES = [
    *(
        None,
        True,
        False,
        0,
        -1,
        1.5,
        2**63,
        -(10**30),
        1e308,
        1e18,
        "",
        " ",
        "0",
        "1e999",
        "..",
        "a\0b",
        "\ud83d",
        "x" * 600,
    ),
    *("9999-12-31T23:59:59-23:59", "0001-01-01T00:00:00+23:59", "2026-13-45", "²", "user", "tool", "text", "{", "[]"),
    *([], [None], [[]], [{}], ["a", 1], {}, {"": None}, {"type": "text"}, {"role": "tool"}, {"index": 0}),
]
_ODD_BYTES = [b"", b"\0", b"\xff", b'"', b"\\", b"\\u", b"[", b"]", b"{", b"}", b",", b"\n", b"\r", b"NaN", b"1e999"]


def chances(name):
    return (random.Random(f"{name} {case}") for case in range(CASES))


def _places(value):
    for key in list(value) if isinstance(value, dict) else range(len(value)) if isinstance(value, list) else ():
        yield value, key
        yield from _places(value[key])


def mutate_json(value, chance):
    """Drop, repeat or replace a few parts, with an odd value or with another part."""
    top = [copy.deepcopy(value)]
    for _ in range(chance.randint(1, 3)):
        places = list(_places(top))
        (holder, key), (other, other_key) = chance.choice(places), chance.choice(places)
        action = chance.random()
        if action < 0.15 and holder is not top:
            del holder[key]
        elif action < 0.25 and isinstance(holder, list):
            holder.append(copy.deepcopy(holder[key]))
        else:
            holder[key] = copy.deepcopy(other[other_key] if action < 0.45 else chance.choice(_ODD_VALUES))
    return top[0]


def mutate_bytes(data, chance):
    for _ in range(chance.choice([1, 1, 1, 3])):  # More than one rarely leaves anything that parses.
        at = chance.randrange(len(data) + 1)
        data = data[:at] + chance.choice(_ODD_BYTES) + data[at + chance.choice([0, 0, 1, 1, 8, len(data)]) :]
    return data
