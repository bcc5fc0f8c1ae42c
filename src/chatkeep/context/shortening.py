"""Cutting the tool results and attachments of an exchange that is too large."""

from collections.abc import Callable

from chatkeep.context.tool_pairs import Exchange
from chatkeep.formats.conversion import note_for
from chatkeep.formats.message import Media, Part, Text, text_of
from chatkeep.model.context import Repair

_MOST_CHARACTERS_PER_TOKEN = 16
_STEPS = 10  # Of the search for a length, which then lies within a thousandth of the best.


def shorten(exchange: Exchange, target: int, cost: Callable[[Exchange], int]) -> None:
    """Bring its cost down to `target`, or as near as cutting gets it. What people and models wrote stays whole."""
    before, exchange.is_shortened = cost(exchange), True
    message, kept_parts = exchange.message, exchange.message.parts
    results = [(one, one.result, one.result.parts, one.result.stored) for one in exchange.results if one.result]
    message.parts = _without_media(kept_parts)

    def cost_at(length: int | None) -> int:
        """With None, the results are as they were."""
        for _, result, parts, stored in results:
            cut = parts if length is None else _cut(parts, length)
            result.parts, result.stored = cut, stored if cut is parts else None
        exchange.cost = None
        return cost(exchange)

    if cost_at(0) >= before:
        message.parts = kept_parts
        cost_at(None)
        return
    low, high = 0, max(target, 0) * _MOST_CHARACTERS_PER_TOKEN
    for _ in range(_STEPS if results else 0):
        middle = (low + high) // 2
        low, high = (middle, high) if cost_at(middle) <= target else (low, middle)
    cost_at(low)
    if message.parts != kept_parts:
        exchange.repairs.append(Repair("shortened", message.entry.id, "A file did not fit, so a note took its place."))
    exchange.repairs += [
        Repair("shortened", one.entry.id, "The result did not fit, so its middle was cut out.")
        for one, result, parts, _ in results
        if result.parts is not parts
    ]


def _without_media(parts: list[Part]) -> list[Part]:
    return [note_for(part) if type(part) is Media else part for part in parts]


def _cut(parts: list[Part], length: int) -> list[Part]:
    """The end is kept too, since that is where a log has its error and a list its total."""
    text = text_of(_without_media(parts))
    tail = length // 4
    note = f"\n[{len(text) - length} characters were cut here to fit the context.]\n"
    if len(text) <= length + len(note):
        return [Text(text)] if any(type(part) is Media for part in parts) else parts
    return [Text(text[: length - tail] + note + text[len(text) - tail :])]
