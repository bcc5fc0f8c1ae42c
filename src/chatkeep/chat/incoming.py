"""Reading a model's chunks as the checked deltas of one reply."""

from typing import Any, NamedTuple

import msgspec
from msgspec import Struct

from chatkeep.chat.calls import CallNumbering
from chatkeep.chat.reasoning import reasoning_of, with_plain_content
from chatkeep.formats.deltas import check_delta
from chatkeep.formats.fields import object_at
from chatkeep.model import limits
from chatkeep.model.errors import InvalidRequest, ModelError
from chatkeep.model.replies import REPLY_BYTES, Delta

_USAGE_BYTES = 16 * limits.KIB
# What a delta weighs while it waits for a slow caller, beyond its JSON.
_DELTA_OVERHEAD_BYTES = 64


class Choice(Struct):
    delta: Delta | None = None
    finish_reason: str | None = None
    logprobs: dict[str, Any] | None = None
    error: Any = None


class Chunk(Struct):
    choices: list[Choice] | None = None
    usage: dict[str, Any] | None = None
    error: Any = None


class Increment(NamedTuple):
    delta: Delta  # With any reasoning.
    logprobs: dict[str, Any] | None = None


class IncomingReply:
    def __init__(self, message_id: str) -> None:
        self.calls = 0
        self.finish_reason: str | None = None
        self.usage: dict[str, Any] | None = None
        self._numbering = CallNumbering(message_id)
        self._size = 0
        self._has_reasoned = self._has_spoken = False

    @property
    def has_begun(self) -> bool:
        return self._size > 0

    @property
    def reasoning_used_cap(self) -> bool:
        """OpenAI streams no reasoning, and only counts it."""
        counted = object_at(self.usage or {}, "completion_tokens_details").get("reasoning_tokens")
        return self.finish_reason == "length" and not self._has_spoken and bool(self._has_reasoned or counted)

    def take(self, chunk: Chunk) -> Increment | None:
        if chunk.usage and len(msgspec.json.encode(chunk.usage)) < _USAGE_BYTES:
            self.usage = chunk.usage
        if not chunk.choices:
            return None
        choice = chunk.choices[0]
        self.finish_reason = choice.finish_reason or self.finish_reason
        delta = self._numbering.renumber(with_plain_content(choice.delta or {}))
        delta = {name: value for name, value in delta.items() if value and name != "role"}
        if not delta:
            return None
        increment = Increment(delta, choice.logprobs)
        self._size += len(msgspec.json.encode(increment)) + _DELTA_OVERHEAD_BYTES
        if self._size > REPLY_BYTES:
            raise ModelError(f"The model's reply passed the limit of {REPLY_BYTES // limits.MIB} MiB.")
        try:
            self.calls = check_delta(delta, self.calls, "delta")
        except InvalidRequest as error:
            raise ModelError(f"The model sent a chunk with an invalid {error.param}.") from None
        if not self._has_spoken:
            self._has_reasoned = self._has_reasoned or bool(reasoning_of(delta))
            self._has_spoken = bool(self.calls or delta.get("content", "").strip() or delta.get("refusal"))
        return increment
