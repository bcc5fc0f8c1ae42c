"""Evening out the ways in which providers stream tool calls."""

from typing import Any

from chatkeep.model.replies import Delta


class CallNumbering:
    """Providers start at 1, leave `index` out, give every call index 0, or repeat the name in each fragment."""

    def __init__(self) -> None:
        self._ids: list[Any] = []
        self._names: list[Any] = []
        self._index_of: dict[str, int] = {}

    def renumber(self, delta: Delta) -> Delta:
        calls = delta.get("tool_calls")
        if not isinstance(calls, list):
            return delta
        return delta | {"tool_calls": [self._renumber(call) if isinstance(call, dict) else call for call in calls]}

    def _renumber(self, call: Delta) -> Delta:
        given, call_id, function = str(call.get("index")), call.get("id"), call.get("function")
        name = function.get("name") if isinstance(function, dict) else None
        index = self._index_of.get(given)
        if index is None or (name and call_id and self._ids[index] not in (None, call_id)):
            index = self._index_of[given] = len(self._ids)
            self._ids.append(None)
            self._names.append(None)
        call = call | {"index": index}
        if self._ids[index]:
            call.pop("id", None)
        if name and name == self._names[index]:
            call["function"] = {key: value for key, value in call["function"].items() if key != "name"}
        self._ids[index], self._names[index] = self._ids[index] or call_id or None, self._names[index] or name
        return call
