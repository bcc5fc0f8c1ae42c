"""An exchange is a message with the results of its calls. A context holds all of one, or none of it."""

import hashlib
import re
from typing import NamedTuple

from msgspec import Struct

from chatkeep.context.repairs import Call, Fields, Prompt
from chatkeep.model.context import Repair

# OpenAI's limits.
_CALL_ID_CHARACTERS = 40
_CALLS_PER_MESSAGE = 128

_ALIAS = re.compile(r"call_ck[0-9a-f]{24}")
_STAND_IN = "No result was recorded for this call. It may or may not have run."


class Result(NamedTuple):
    prompt: Prompt
    age: int  # How many entries of the branch are newer.
    exchanges_after: int


class Exchange(Struct):
    prompt: Prompt
    age: int  # Of its oldest entry.
    exchanges_after: int
    results: dict[int, Result]  # By the index of the call that each answers.

    def stored_ids(self) -> dict[str, int]:
        """The ids that its calls can keep unless an earlier exchange has them, each with its call's index."""
        usable: dict[str, int] = {}
        for index, call in enumerate(self.prompt.calls):
            # A model can imitate an alias that it was shown.
            if call.stored_id and len(call.stored_id) <= _CALL_ID_CHARACTERS and not _ALIAS.fullmatch(call.stored_id):
                usable.setdefault(call.stored_id, index)
        return usable

    def render(self, taken_ids: set[str]) -> tuple[list[Fields], list[Repair]]:
        prompt, calls = self.prompt, self.prompt.calls
        if not calls:
            return [prompt.message], prompt.repairs
        repairs = list(prompt.repairs)
        kept = {index: call_id for call_id, index in self.stored_ids().items() if call_id not in taken_ids}
        ids = [kept.get(index) or alias_of(call) for index, call in enumerate(calls)]
        repairs += [
            Repair("call_id", call.entry_id, f"A call's id was empty, too long or repeated, so it is {ids[index]}.")
            for index, call in enumerate(calls)
            if index not in kept and call.stored_id is not None
        ]
        if len(calls) > _CALLS_PER_MESSAGE:
            detail = f"The message has more than {_CALLS_PER_MESSAGE} calls, so it was split."
            repairs.append(Repair("too_many_calls", prompt.entry_id, detail))
        messages: list[Fields] = []
        for start in range(0, len(calls), _CALLS_PER_MESSAGE):
            indexes = range(start, min(start + _CALLS_PER_MESSAGE, len(calls)))
            opening = {"role": "assistant", "content": None} if start else prompt.message
            messages.append(opening | {"tool_calls": [{"id": ids[index], **calls[index].fields} for index in indexes]})
            self._add_results(indexes, ids, messages, repairs)
        return messages, repairs

    def _add_results(self, indexes: range, ids: list[str], messages: list[Fields], repairs: list[Repair]) -> None:
        answered = [index for index in indexes if index in self.results]
        for index in sorted(answered, key=lambda index: -self.results[index].age):
            result = self.results[index]
            messages.append(result.prompt.message | {"tool_call_id": ids[index]})
            repairs += result.prompt.repairs
            if result.exchanges_after != self.exchanges_after:
                repairs.append(Repair("moved_result", result.prompt.entry_id, "The result was moved up to its call."))
        if self.exchanges_after == 0 and indexes.stop == len(ids) and not self.prompt.is_cut_off:
            return  # The calls may be awaiting approval.
        for index in indexes:
            if index not in self.results:
                messages.append({"role": "tool", "content": _STAND_IN, "tool_call_id": ids[index]})
                detail = f"The call {ids[index]} has no result, so it was given a stand-in."
                repairs.append(Repair("unanswered_call", self.prompt.calls[index].entry_id, detail))


def alias_of(call: Call) -> str:
    """It depends on the call's place alone, so that it is the same on every turn."""
    return "call_ck" + hashlib.sha256(f"{call.slot} {call.entry_id}".encode()).hexdigest()[:24]


class Pairing:
    """Gives each result to the nearest earlier call with its id, as a branch is read from its newest entry."""

    def __init__(self) -> None:
        self.waiting: dict[str | None, list[Result]] = {}  # Newest first.
        self.surplus: list[Result] = []
        self._exchanges = 0

    def add_result(self, prompt: Prompt, age: int) -> None:
        self.waiting.setdefault(prompt.answers, []).append(Result(prompt, age, self._exchanges))

    def add_message(self, prompt: Prompt, age: int) -> Exchange:
        exchange = Exchange(prompt, age, self._exchanges, {})
        self._exchanges += 1
        # A caller that was shown an open call under its alias answers with that.
        names = [(alias_of(call), call.stored_id) for call in prompt.calls]
        for index, own_names in enumerate(names):
            if results := next(filter(None, map(self.waiting.get, own_names)), None):
                exchange.results[index] = results.pop()
        for own_names in names:
            for name in own_names:
                self.surplus += self.waiting.pop(name, ())
        return exchange

    def awaits_call(self, younger_than: int) -> bool:
        # Dictionaries keep their order, so the first result is the newest.
        return bool(self.waiting) and next(iter(self.waiting.values()))[0].age < younger_than

    def orphans(self) -> list[Result]:
        return [*self.surplus, *(result for results in self.waiting.values() for result in results)]
