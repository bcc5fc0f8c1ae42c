"""Choosing the part of a branch that a context holds.

It is the system messages, any summary, and every exchange from some start to the end. A start inside a turn brings
the user message of that turn with it. Providers charge less for a prefix that they have seen, so the start stays put
while it fits and then jumps. It follows from the messages' `seq` alone, and needs no stored state.
"""

import operator
from bisect import bisect_left
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from chatkeep.context.alternation import alternate, open_on_user, with_one_system_message
from chatkeep.context.costs import ESTIMATE, Counter
from chatkeep.context.named_files import NamedFile, attach_files
from chatkeep.context.shortening import shorten
from chatkeep.context.tool_pairs import Exchange, group_exchanges, render
from chatkeep.formats.codec import Codec
from chatkeep.formats.fields import to_raw
from chatkeep.formats.inline_files import read_marker
from chatkeep.formats.message import INSTRUCTION_ROLES, Message, Text, media_in
from chatkeep.formats.registry import CHAT, CODECS, decode_all
from chatkeep.model import limits
from chatkeep.model.context import Context, ContextQuery, ContextSource, Repair
from chatkeep.model.entries import Entry
from chatkeep.model.errors import BudgetTooSmall

# A jump leaves at least this share of the room filled. Less would make jumps rarer, and waste more of the budget.
_LEAST_FILL = 0.5
# The most of the room that one exchange's results and files may take, once something has to give.
_MOST_FOR_ONE = 0.5
# How far past the window to look for a call or a user message. Without a bound, one orphan would cost the session.
_ENTRIES_TO_SEARCH = 100
_MOST_GROWTH = 8
_SUMMARY_HEADING = "Summary of the conversation so far:\n\n"


class ContextRequest(NamedTuple):
    max_tokens: int
    codec: Codec = CHAT
    alternates: bool = False
    counter: Counter = ESTIMATE
    instructions: Sequence[Entry] = ()  # System messages for this call alone.
    files: Mapping[str, NamedFile | None] = {}  # By id, those that the messages name. None: there is no such file.

    @classmethod
    def of(cls, query: ContextQuery, counter: Counter = ESTIMATE) -> "ContextRequest":
        return cls(query.max_tokens, CODECS[query.format], query.alternate, counter)


def build_window(
    source: ContextSource, request: ContextRequest, entries: list[Entry], is_whole: bool, may_read_on: bool
) -> Context | int:
    """`entries` are the newest of the branch. If they are not enough, return how many to come back with."""
    reserve = 0  # For what new call ids and notes add, which is known only once the window is.
    while True:
        window = _Window(source, request, entries, is_whole, reserve)
        if (wanted := window.entries_wanted()) and may_read_on:
            return wanted
        context = window.finish()
        if context.tokens <= request.max_tokens:
            return context
        if window.is_smallest:
            raise BudgetTooSmall(
                f"The system messages, the newest user message and the newest step need {context.tokens} tokens, and "
                f"max_tokens is {request.max_tokens}. Raise it, or store a summary that covers that message.",
                "max_tokens",
            )
        reserve += context.tokens - request.max_tokens


def _size_of_stored_files(exchange: Exchange) -> int:
    """In base64."""
    found = [media for message in exchange.messages for media in media_in(message.parts)]
    return sum((media.size or 0) * 4 // 3 for media in found if media.data and read_marker(media.data)) if found else 0


class _Window:
    def __init__(
        self, source: ContextSource, request: ContextRequest, entries: list[Entry], is_whole: bool, reserve: int
    ) -> None:
        self._source, self._request, self._entries = source, request, entries
        self._covered_seq = source.summary.through_seq if source.summary else 0
        opening = self._decode([*source.leading, *filter(None, [source.opening]), *request.instructions])
        self._leading = group_exchanges((one for one in opening if one.role in INSTRUCTION_ROLES), request.codec)
        self._summary = self._summary_exchange(opening)
        self._grouped = group_exchanges(filter(self._is_history, self._decode(entries)), request.codec)
        loaded = self._grouped.exchanges
        # A summary that ends inside an exchange leaves the exchange whole.
        first = next((at for at, one in enumerate(loaded) if one.last_seq > self._covered_seq), len(loaded))
        self._exchanges = loaded[first:]
        self._is_whole = is_whole
        self._has_all = is_whole or (bool(entries) and entries[0].seq <= self._covered_seq)
        self._tasks = self._find_tasks(loaded[:first])
        self._room = request.max_tokens - sum(map(self._cost, self._leading.exchanges))
        self._most_for_one = int(self._room * _MOST_FOR_ONE)
        self._room -= reserve
        self.is_smallest = False
        self._repairs: list[Repair] = []
        self._discount = 0
        self._totals = self._fit()

    def _decode(self, entries: list[Entry]) -> list[Message]:
        messages = decode_all(entries)
        if self._request.files:
            attach_files(messages, self._request.files)
        return messages

    def _is_history(self, message: Message) -> bool:
        opening = self._source.opening
        is_leading = opening is not None and message.entry.seq == opening.seq and message.role in INSTRUCTION_ROLES
        return message.role != "custom" and message.entry.status != "streaming" and not is_leading

    def _summary_exchange(self, opening: list[Message]) -> Exchange | None:
        """A framework's own summary counts where it opens the branch, and so is all that is left of the history."""
        stored = self._source.summary
        text = (
            _SUMMARY_HEADING + stored.content if stored else next((one.text for one in opening if one.is_summary), "")
        )
        return Exchange(Message("user", [Text(text)]), [], [], 0) if text.strip() else None

    def _find_tasks(self, covered: list[Exchange]) -> list[Exchange | None]:
        """For each exchange, the user message of its turn. The summary stands in for any but the newest."""
        task = None
        if not any(one.message.role == "user" for one in self._exchanges):
            far = self._decode([self._source.task]) if self._source.task else []
            known = group_exchanges((one for one in far if one.role == "user"), self._request.codec).exchanges
            task = next((one for one in reversed(known + covered) if one.message.role == "user"), None)
        return [(task := one if one.message.role == "user" else task) for one in self._exchanges]

    def _cost(self, exchange: Exchange | None) -> int:
        if exchange is not None and exchange.cost is None:
            exchange.cost = self._request.counter.cost(exchange.messages, self._request.codec)
        return (exchange.cost or 0) if exchange else 0

    def _fit(self) -> dict[int, int]:
        """The cost of each start that fits, by the index of its exchange, newest first."""
        if not self._exchanges:
            self.is_smallest = True
            return {}
        totals = self._measure(self._room - self._cost(self._summary), may_shorten=False)
        if 0 in totals:
            return totals
        self._make_room_for_newest()
        return self._measure(self._room - self._cost(self._summary), may_shorten=True)

    def _newest(self) -> int:
        """The index of the exchange that holds the newest message. A late result can make that an early one."""
        last_seq = max(one.last_seq for one in self._exchanges)
        is_late = self._exchanges[-1].last_seq < last_seq
        return (
            next(at for at, one in enumerate(self._exchanges) if one.last_seq == last_seq)
            if is_late
            else len(self._exchanges) - 1
        )

    def _opener(self, start: int) -> Exchange | None:
        task = self._tasks[start]
        return None if task is self._exchanges[start] else task

    def _measure(self, room: int, may_shorten: bool) -> dict[int, int]:
        totals, tokens, size, newest = {}, 0, 0, self._newest()
        weighed: set[int] = set()
        for at in reversed(range(len(self._exchanges))):
            exchange = self._exchanges[at]
            for one in filter(None, (exchange, self._opener(at))):
                is_old = at < newest and one is not self._tasks[-1]
                if may_shorten and is_old and self._cost(one) > self._most_for_one and not one.is_shortened:
                    shorten(one, self._most_for_one, self._cost)
            tokens += self._cost(exchange)
            entries = {one.entry.seq: one.entry for one in exchange.messages if one.entry.seq not in weighed}
            size += sum(len(entry.message) for entry in entries.values()) + _size_of_stored_files(exchange)
            weighed.update(entries)
            if at < newest and (tokens > room or size > limits.PAGE_BYTES):
                break
            if at <= newest and (total := tokens + self._cost(self._opener(at))) <= room:
                totals[at] = total
        return totals

    def _make_room_for_newest(self) -> None:
        """Give up, in this order, the cost of the user's files, the middle of results, and the summary."""
        newest, task = self._newest(), self._tasks[-1]
        if task and (excess := self._request.counter.cost_of_media(task.message) - self._most_for_one) > 0:
            self._discount = min(excess, self._request.counter.cost_of_media(task.message))
            task.cost = self._cost(task) - self._discount
            detail = f"Its files are sent whole, and may cost {self._discount} tokens more than they are counted for."
            task.repairs.append(Repair("file_cost", task.message.entry.id, detail))
        steps = self._exchanges[newest:]

        def lacking() -> int:
            return sum(map(self._cost, [self._opener(newest), *steps])) - self._room

        if lacking() > 0 and task and task.last_seq <= self._covered_seq and self._cost(task) > self._most_for_one:
            self._tasks = [None] * len(self._tasks)
        if lacking() > 0:
            spare = self._cost(self._summary) if self._cost(self._summary) <= self._most_for_one else 0
            for step in sorted((one for one in steps if one.results), key=self._cost, reverse=True):
                if lacking() + spare > 0:
                    shorten(step, min(self._most_for_one, self._cost(step) - lacking() - spare), self._cost)
        if self._summary and lacking() + self._cost(self._summary) > 0:
            self._summary = None
            through_id = self._source.summary.through_id if self._source.summary else self._source.leading[0].id
            self._repairs.append(Repair("summary", through_id, "The summary does not fit, so it was left out."))
        self.is_smallest = lacking() > 0

    def entries_wanted(self) -> int | None:
        if self._is_whole:
            return None
        loaded = len(self._entries)
        if not self._has_all and (0 in self._totals or not self._exchanges):
            used = self._totals.get(0, 0) + 1
            return int(loaded * min(max(1.2 * self._room / used, 2), _MOST_GROWTH)) + 1
        oldest = min(self._totals, default=len(self._exchanges) - 1)
        edge = self._exchanges[oldest].seq if self._exchanges else self._covered_seq + 1
        lacks_task = not self._has_all and self._tasks[oldest] is None
        beyond = bisect_left(self._entries, edge, key=lambda entry: entry.seq)
        may_be_cut = bool(self._exchanges) and self._grouped.exchanges[0] is self._exchanges[0] and oldest == 0
        if (lacks_task or may_be_cut or self._grouped.newest_orphan_seq >= edge) and beyond < _ENTRIES_TO_SEARCH:
            return loaded + _ENTRIES_TO_SEARCH - beyond
        return None

    def _choose_start(self) -> int:
        totals, exchanges = self._totals, self._exchanges
        if not totals:
            return self._newest() if exchanges else 0
        if 0 in totals and self._has_all:
            return 0
        fitting = [at for at in totals if self._tasks[at] or self._has_all] or list(totals)
        full = [at for at in fitting if totals[at] >= _LEAST_FILL * (self._room - self._cost(self._summary))]
        starts = [at for at in full if exchanges[at].message.role == "user"] or full or fitting[-1:]
        # Of the numbers from the oldest start that fits to the newest that is full enough, one has the most trailing
        # zeros in binary. It stays the same while that range slides over it.
        oldest = min(totals)
        low, high = exchanges[oldest - 1].seq if oldest else exchanges[0].seq - 1, exchanges[starts[0]].seq
        shift = max((low ^ high).bit_length() - 1, 0)
        return min(at for at in starts if exchanges[at].seq >= high >> shift << shift)

    def finish(self) -> Context:
        request, start = self._request, self._choose_start()
        kept, opener = self._exchanges[start:], self._opener(start) if self._exchanges else None
        is_trimmed = bool(kept) and (start > 0 or not self._has_all)
        first_seq = kept[0].seq if is_trimmed else self._covered_seq + 1
        if opener and is_trimmed:
            detail = "The steps between this message and the next in the context did not fit, so they were left out."
            opener.repairs.append(Repair("dropped_steps", opener.message.entry.id, detail))
        shown = [*self._leading.exchanges, *filter(None, (self._summary, opener)), *kept]
        taken_ids: set[str] = set()
        messages = [message for exchange in shown for message in render(exchange, taken_ids, request.codec)]
        notes = [*self._leading.left_out, *(note for note in self._grouped.left_out if note[0] >= first_seq)]
        notes += [(exchange.seq, repair) for exchange in shown for repair in exchange.repairs]
        repairs = self._repairs + [repair for _, repair in sorted(notes, key=lambda note: note[0])]

        arranged = self._arrange(messages, repairs)
        if (
            len(arranged) == len(messages)
            and all(map(operator.is_, arranged, messages))
            and all(one.cost is not None for one in shown)
        ):
            tokens = sum(map(self._cost, shown))
        else:
            tokens = request.counter.cost(arranged, request.codec) - self._discount
        context = Context([], tokens, self._count_dropped(start, opener, is_trimmed), repairs)
        if request.codec.rules.keeps_system_apart:
            system = arranged.pop(0) if arranged and arranged[0].role == "system" else None
            context.system = (request.codec.encode([system])[0].get("content") or system.text) if system else ""
        context.messages = [to_raw(message) for message in request.codec.encode(arranged)]
        return context

    def _arrange(self, messages: list[Message], repairs: list[Repair]) -> list[Message]:
        rules = self._request.codec.rules
        alternation = rules.alternation or ("strict" if self._request.alternates else None)
        if alternation or rules.keeps_system_apart:
            messages = with_one_system_message(messages)
        messages = open_on_user(messages, repairs)
        return alternate(messages, alternation == "strict", repairs) if alternation else messages

    def _count_dropped(self, start: int, opener: Exchange | None, is_trimmed: bool) -> int:
        covers = self._source.summary.covers if self._source.summary else 0
        dropped = 0 if self._summary else covers
        if not is_trimmed:
            return dropped
        first_seq = max(self._exchanges[start].seq, self._covered_seq + 1)
        held = len(self._entries) - bisect_left(self._entries, first_seq, key=lambda entry: entry.seq)
        held += opener is not None and self._covered_seq < opener.seq < first_seq
        held -= sum(result.entry.seq > first_seq for one in self._exchanges[:start] for result in one.results)
        return dropped + max(0, self._source.count - covers - held)
