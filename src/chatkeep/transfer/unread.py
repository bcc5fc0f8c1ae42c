"""Finding text in the places of a message that its source's reader does not know."""

import re
from collections.abc import Collection, Iterator
from typing import Any

# The last word of a key whose value describes a message and is no part of it.
_LABEL = re.compile(
    r"(?:^|_)(?:(?:uu)?ids?|type|kind|role|from|sender|recipient|channel|name|title|model|slug|status|reason|version"
    r"|at|time|timestamp|date|datetime|urls?|uri|domain|pointer|format|lang|language|direction|signature|icon)$"
)
_WORD_START = re.compile(r"(?<=[a-z])(?=[A-Z])")
_CONTENT_KEYS = frozenset({"content", "parts", "text", "value", "body", "message", "markdown", "transcript"})
_PLAIN_KEY = re.compile(r"[\w-]{1,40}", re.ASCII)
_LEAST_WORDS = 4
_LEAST_CHARACTERS = 10  # For scripts that put no space between words.
_LONGEST_PLACE = 200


def texts_in(value: Any, place: str = "", known: Collection[str] = ()) -> Iterator[tuple[str, str]]:
    """Each text with its place, except under `known` keys. Outside a message's content, only a sentence is text.

    With `place`, the value is a part of the content.
    """
    waiting = [(value, place, bool(place))]
    while waiting:
        value, place, is_content = waiting.pop()
        place = place[:_LONGEST_PLACE]
        if isinstance(value, str):
            if value.strip() and (is_content or _is_sentence(value)):
                yield place.lstrip("."), value
        elif isinstance(value, list):
            waiting += [(value[at], f"{place}[{at}]", is_content) for at in reversed(range(len(value)))]
        elif isinstance(value, dict):
            # An odd key may itself be text, which a report must not quote.
            waiting += [
                (item, f"{place}.{key if _PLAIN_KEY.fullmatch(key) else '*'}", is_content or key in _CONTENT_KEYS)
                for key, item in reversed(value.items())
                if item and key not in known and not (isinstance(item, str) and _is_label(key))
            ]


def place_of_text(value: Any, place: str = "", known: Collection[str] = ()) -> str | None:
    return next((found for found, _ in texts_in(value, place, known)), None)


def _is_label(key: str) -> bool:
    return bool(_LABEL.search(_WORD_START.sub("_", key).lower()))


def _is_sentence(text: str) -> bool:
    is_unspaced = len(text) >= _LEAST_CHARACTERS and not text.isascii()
    return is_unspaced or len(text.split(maxsplit=_LEAST_WORDS)) >= _LEAST_WORDS
