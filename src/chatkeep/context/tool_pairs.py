"""An exchange is a message with the results of its calls. A context holds all of one, or none of it."""

from collections.abc import Iterable

from msgspec import Struct
from msgspec.structs import replace

from chatkeep.context.repairs import repair
from chatkeep.formats.codec import Codec
from chatkeep.formats.message import Message, Text, ToolCall, ToolResult
from chatkeep.formats.pairing import ALIAS, alias_of, join_fragments, paired
from chatkeep.model.context import Repair

_CALLS_PER_MESSAGE = 128  # OpenAI's limit.
_STAND_IN = "No result was recorded for this call. It may or may not have run."


class Exchange(Struct):
    message: Message
    results: list[Message]  # In the order that they were stored.
    repairs: list[Repair]
    last_seq: int
    cost: int | None = None
    is_shortened: bool = False

    @property
    def seq(self) -> int:
        return self.message.entry.seq

    @property
    def messages(self) -> list[Message]:
        return [self.message, *self.results]


class Grouped(Struct):
    exchanges: list[Exchange]
    left_out: list[tuple[int, Repair]]  # Each with the `seq` of its entry.
    newest_orphan_seq: int = 0


def group_exchanges(messages: Iterable[Message], codec: Codec) -> Grouped:
    """Repair each message, and put each result with its call."""
    grouped = Grouped([], [])
    exchanges = grouped.exchanges
    awaiting: dict[int, Exchange] = {}  # By the identity of the result.
    for message in paired(join_fragments(messages)):
        entry, result = message.entry, message.result
        if result is not None and id(result) not in awaiting:
            orphan = Repair("orphaned_result", entry.id, "The result has no call, so it was left out.")
            grouped.left_out.append((entry.seq, orphan))
            grouped.newest_orphan_seq = entry.seq
            continue
        repairs = repair(message, codec)
        if not message.parts:
            grouped.left_out += [(entry.seq, one) for one in repairs]
        elif message.role != "tool":
            exchanges.append(Exchange(message, [], repairs, message.last_seq))
            awaiting.update((id(call.result), exchanges[-1]) for call in message.calls if call.result)
        elif exchanges:  # With no result, it holds what its own format wants back, such as an approval.
            exchange = exchanges[-1] if result is None else awaiting.pop(id(result))
            exchange.results.append(message)
            exchange.repairs += repairs
            exchange.last_seq = entry.seq
            if exchange is not exchanges[-1]:
                exchange.repairs.append(Repair("moved_result", entry.id, "The result was moved up to its call."))
    for exchange in exchanges:
        # Calls at the very end may be awaiting approval.
        is_open = exchange is exchanges[-1] and exchange.message.entry.status != "incomplete"
        if calls := exchange.message.calls:
            _close_calls(
                exchange, calls[: (len(calls) - 1) // _CALLS_PER_MESSAGE * _CALLS_PER_MESSAGE] if is_open else calls
            )
    return grouped


def _close_calls(exchange: Exchange, calls: list[ToolCall]) -> None:
    for call in calls:
        if call.result is None:
            call.result = ToolResult(call.id, [Text(_STAND_IN)], None, call.name, call.kind, has_id=call.has_id)
            exchange.results.append(Message("tool", [call.result], entry=exchange.message.entry))
            detail = f"A call of {call.name} has no result, so it was given a stand-in."
            exchange.repairs.append(Repair("unanswered_call", call.entry_id, detail))


def render(exchange: Exchange, taken_ids: set[str], codec: Codec) -> list[Message]:
    """The exchange's messages, with call ids that the provider takes and that no earlier exchange has.

    The oldest call keeps a repeated id, so that a new turn never changes the prompt before it.
    """
    calls = exchange.message.calls
    for call in calls:
        # A model can imitate an alias that it was shown.
        if call.id in taken_ids or not codec.rules.call_id.fullmatch(call.id) or ALIAS.fullmatch(call.id):
            call.id = alias_of(call)
            exchange.cost = None
            if call.result is not None:
                call.result.call_id = call.id
            if call.has_id:
                detail = f"A call's id was repeated, or is not one that the provider takes, so it is {call.id}."
                exchange.repairs.append(Repair("call_id", call.entry_id, detail))
        taken_ids.add(call.id)
    if len(calls) <= _CALLS_PER_MESSAGE and all(call.has_id for call in calls):
        return exchange.messages
    return _in_order_of_calls(exchange, calls)


def _in_order_of_calls(exchange: Exchange, calls: list[ToolCall]) -> list[Message]:
    """Results without ids are matched by their order. A message with too many calls becomes several."""
    results = {id(message.result): message for message in exchange.results}
    if len(calls) > _CALLS_PER_MESSAGE:
        detail = f"The message has more than {_CALLS_PER_MESSAGE} calls, so it was split."
        exchange.repairs.append(Repair("too_many_calls", exchange.message.entry.id, detail))
        exchange.cost = None
    later = set(map(id, calls[_CALLS_PER_MESSAGE:]))
    opening = replace(exchange.message, parts=[part for part in exchange.message.parts if id(part) not in later])
    messages: list[Message] = []
    for start in range(0, len(calls), _CALLS_PER_MESSAGE):
        batch = calls[start : start + _CALLS_PER_MESSAGE]
        messages.append(Message("assistant", [*batch], entry=opening.entry) if start else opening)
        messages += [results[id(call.result)] for call in batch if call.result]
    return messages
