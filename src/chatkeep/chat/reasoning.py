"""A model's reasoning: telling it from the reply, and keeping it only if the model will need it back."""

from typing import Any

from chatkeep.formats.chat import REASONING_FIELDS
from chatkeep.formats.deltas import TEXTS_IN_BLOCKS, join_deltas
from chatkeep.model.replies import Delta

_REASONING = frozenset({*REASONING_FIELDS, "thinking"})
# Outside any block. Gemini's are its reasoning in encrypted form.
_SIGNATURES = frozenset({"signature", "thought_signature", "thought_signatures", "reasoning_opaque"})


class ReasoningFilter:
    """Reasoning comes before anyone knows whether the reply calls tools, so it waits in memory for the first call."""

    def __init__(self, keeps_reasoning: bool) -> None:
        self._keeps_reasoning = keeps_reasoning
        self._held: list[Delta] = []

    def to_store(self, delta: Delta, has_calls: bool) -> list[Delta]:
        rest, reasoning = _split(delta)
        reasoning |= {name: delta[name] for name in REASONING_FIELDS if name in delta}
        if reasoning and self._keeps_reasoning:
            self._held.append(reasoning)
        released = {}
        if has_calls and self._held:
            released, self._held = join_deltas(self._held), []
        return [one for one in (released, rest) if one]


def _split(fields: dict[str, Any]) -> tuple[dict[str, Any], dict[str, Any]]:
    """What is not reasoning, and the signatures. Gateways repeat reasoning in objects of their own, at any depth."""
    rest: dict[str, Any] = {}
    signatures: dict[str, Any] = {}
    for name, value in fields.items():
        if name in _SIGNATURES:
            signatures[name] = value
        elif name not in _REASONING:
            rest[name], signatures[name] = _split(value) if isinstance(value, dict) else (value, None)
    return _without_blanks(rest), _without_blanks(signatures)


def _without_blanks(fields: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in fields.items() if value not in (None, "", [], {})}


def reasoning_of(delta: Delta) -> str:
    """Providers send the same text in up to three forms at once."""
    for name in ("reasoning_content", "reasoning", "reasoning_text"):
        if (text := delta.get(name)) and isinstance(text, str):
            return str(text)
    return _text_of(_blocks(delta.get("reasoning_details")))


def with_plain_content(delta: Delta) -> Delta:
    """Some models stream a list of parts in place of text, with their thinking among them."""
    if not isinstance(delta.get("content"), list):
        return delta
    parts = _blocks(delta["content"])
    spoken = [part for part in parts if part.get("type") == "text" and not part.get("thought")]
    thought = _text_of([part for part in parts if part not in spoken])
    return delta | {"content": _text_of(spoken)} | ({"reasoning_content": thought} if thought else {})


def _blocks(value: object) -> list[dict[str, Any]]:
    return [block for block in value if isinstance(block, dict)] if isinstance(value, list) else []


def _text_of(blocks: list[dict[str, Any]]) -> str:
    texts = (block.get(name) for block in blocks for name in TEXTS_IN_BLOCKS)
    return "".join(text if isinstance(text, str) else _text_of(_blocks(text)) for text in texts)
