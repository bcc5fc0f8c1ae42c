"""Token use and latency by turn, from whichever metrics hold them."""

import contextlib
from typing import Annotated, NamedTuple

import msgspec
from msgspec import Meta, Struct

_MOST_TURNS = 60
_Amount = Annotated[float, Meta(ge=0, le=1e12)] | None


class _Usage(Struct):
    input_tokens: _Amount = None
    prompt_tokens: _Amount = None
    output_tokens: _Amount = None
    completion_tokens: _Amount = None


class _Measured(_Usage):
    usage: _Usage | None = None
    latency_ms: _Amount = None


class Turn(NamedTuple):
    tokens_in: int
    tokens_out: int
    latency_ms: int


def chart_of(metric_data: list[bytes]) -> list[Turn]:
    turns = []
    for data in metric_data:
        with contextlib.suppress(msgspec.DecodeError):  # A metric's data is free, so this is another kind.
            measured = msgspec.json.decode(data, type=_Measured)
            usage = measured.usage or measured
            tokens_in = usage.input_tokens or usage.prompt_tokens
            tokens_out = usage.output_tokens or usage.completion_tokens
            turns.append(Turn(*(round(amount or 0) for amount in (tokens_in, tokens_out, measured.latency_ms))))
    return [turn for turn in turns if any(turn)][-_MOST_TURNS:]
