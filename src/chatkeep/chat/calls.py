"""Evening out the ways in which providers stream tool calls."""

from typing import Any

import msgspec
from msgspec import Raw, Struct

from chatkeep.formats.deltas import made_up_id
from chatkeep.formats.fields import object_at, text_at
from chatkeep.model.replies import Delta

_decode_object = msgspec.json.Decoder(dict[str, Raw]).decode


class _Call(Struct):
    index: int
    given_id: Any = None
    name: Any = None
    arguments: list[str] = []

    @property
    def is_whole(self) -> bool:
        if not self.arguments or not self.arguments[-1].rstrip().endswith("}"):
            return False
        try:
            _decode_object("".join(self.arguments))
        except (msgspec.DecodeError, RecursionError):
            return False
        return True


class CallNumbering:
    """Providers start at 1, leave `index` or `id` out, give every call index 0, or repeat the name in each fragment."""

    def __init__(self, message_id: str) -> None:
        self._message_id = message_id
        self._count = 0
        self._by_given_index: dict[str, _Call] = {}

    def renumber(self, delta: Delta) -> Delta:
        calls = delta.get("tool_calls")
        if not isinstance(calls, list):
            return delta
        return delta | {"tool_calls": [self._renumber(call) if isinstance(call, dict) else call for call in calls]}

    def _renumber(self, fragment: Delta) -> Delta:
        given_index, given_id = str(fragment.get("index")), fragment.get("id") or None
        function = object_at(fragment, "function")
        name, arguments = function.get("name"), text_at(function, "arguments") or ""
        call = self._by_given_index.get(given_index)
        even = {key: value for key, value in fragment.items() if key != "id"}
        if call is None or (name and _starts_another(call, fragment)):
            call = self._by_given_index[given_index] = _Call(self._count)
            self._count += 1
            # A caller cannot answer a call that has no id, and SDKs read both of these from the first fragment.
            even["id"] = given_id or made_up_id(self._message_id, call.index)
            even["type"] = fragment.get("type") or ("custom" if "custom" in fragment else "function")
        if name and name == call.name:
            even["function"] = {key: value for key, value in function.items() if key != "name"}
        call.given_id, call.name = call.given_id or given_id, call.name or name
        if arguments.strip():
            call.arguments.append(arguments)
        return even | {"index": call.index}


def _starts_another(call: _Call, fragment: Delta) -> bool:
    """Whether a fragment that names a function, and has the same `index` as the call or none, is not part of it."""
    if call.given_id and fragment.get("id"):
        return bool(call.given_id != fragment["id"])
    is_renamed = call.name not in (None, fragment["function"]["name"])
    if fragment.get("index") is None:
        return is_renamed or (call.name is not None and call.is_whole)
    has_arguments = bool((text_at(fragment["function"], "arguments") or "").strip())
    return call.name is not None and (is_renamed or has_arguments) and call.is_whole
