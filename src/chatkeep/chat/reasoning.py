"""Keeping a model's reasoning text out of the store, and its signatures in."""

from typing import Any

from chatkeep.model.replies import Delta

_TEXT_FIELDS = frozenset({"reasoning", "reasoning_content", "reasoning_text", "thinking"})
_BLOCK_LISTS = frozenset({"reasoning_details", "thinking_blocks"})
_TEXT_IN_BLOCKS = ("text", "summary", "thinking")
_OPAQUE_IN_BLOCKS = ("signature", "data", "encrypted_content")


def without_reasoning(fields: dict[str, Any]) -> dict[str, Any]:
    """Gateways repeat these fields inside objects of their own, so it looks at every depth."""
    kept = {}
    for name, value in fields.items():
        if name in _BLOCK_LISTS:
            signed = [block for block in _blocks(value) if any(map(block.get, _OPAQUE_IN_BLOCKS))]
            value = [{key: item for key, item in block.items() if key not in _TEXT_IN_BLOCKS} for block in signed]
        elif isinstance(value, dict):
            value = without_reasoning(value)
        if name not in _TEXT_FIELDS and value not in (None, "", [], {}):
            kept[name] = value
    return kept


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
    texts = (block.get(name) for block in blocks for name in _TEXT_IN_BLOCKS)
    return "".join(text if isinstance(text, str) else _text_of(_blocks(text)) for text in texts)
