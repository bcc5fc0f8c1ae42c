"""Choosing the newest part of a branch that fits a budget.

It reads no store. It is fed entries, newest first, until it has seen enough, so the server and the client build
the same context from the same pages.
"""

from collections.abc import Awaitable, Callable
from itertools import takewhile

import msgspec
from msgspec import Raw

from chatkeep.context.repairs import Fields, Prompt, to_prompt
from chatkeep.context.tool_pairs import Exchange, Pairing
from chatkeep.model import limits
from chatkeep.model.context import Context, ContextSource, Repair
from chatkeep.model.entries import Entry
from chatkeep.model.errors import BudgetTooSmall
from chatkeep.sharing import in_thread

TokenCounter = Callable[[Fields], int]
# Given a cursor and a size, returns the entries before it, oldest first, and the next cursor.
PageReader = Callable[[str, int], Awaitable[tuple[list[Entry], str | None]]]

FIRST_PAGE_ITEMS = 32
# How far past the window to look for a result's call. Without a bound, one orphan would cost the whole session.
_EXCHANGES_TO_SEARCH = 100
_LONG_WORK_BYTES = 64 * limits.KIB
_SUMMARY_HEADING = "Summary of the conversation so far:\n\n"


async def fit_context(source: ContextSource, read_page: PageReader, max_tokens: int, count: TokenCounter) -> Context:
    window = _Window(source, max_tokens, count)
    entries, cursor, size = source.latest, source.next_cursor, FIRST_PAGE_ITEMS
    weight = _weigh(source.leading) + len(source.summary.content if source.summary else "")
    while True:
        weight += _weigh(entries)
        if weight > _LONG_WORK_BYTES:
            context = await in_thread(window.feed, entries, cursor is None)
        else:
            context = window.feed(entries, cursor is None)
        if context is not None:
            return context
        assert cursor is not None  # The last page always gives a context.
        size = min(2 * size, limits.PAGE_ITEMS)
        entries, cursor = await read_page(cursor, size)


def _weigh(entries: list[Entry]) -> int:
    return sum(len(entry.message) for entry in entries)


class _Window:
    """An entry's age is the number of entries on the branch that are newer."""

    def __init__(self, source: ContextSource, max_tokens: int, count: TokenCounter) -> None:
        self._source, self._max_tokens, self._count = source, max_tokens, count
        self._pairing = Pairing()
        self._leading: list[Prompt] = []
        self._exchanges: list[Exchange] = []  # Newest first.
        self._totals: list[int] = []  # At N: the cost of the system messages and the N newest exchanges.
        self._costs: list[int] = []
        self._taken_ids: list[set[str]] = []  # For each exchange, those of its ids that an older one has too.
        self._oldest_with_id: dict[str, int] = {}
        self._empty: list[tuple[int, Prompt]] = []
        self._lone_calls: list[tuple[int, Prompt]] = []
        self._seen = self._bytes = self._searched = 0
        self._uncovered = 0  # How many of the entries seen are newer than the summary.
        self._fitting: int | None = None  # How many exchanges fit, once one has not.

    def feed(self, page: list[Entry], is_last: bool) -> Context | None:
        """Take the next older page. None asks for another."""
        if not self._totals:
            self._leading = [prompt for entry in self._source.leading if (prompt := to_prompt(entry))]
            self._totals.append(sum(self._count(one.message) for one in self._leading if not one.is_empty))
        leading_seq = self._source.leading[-1].seq if self._source.leading else 0
        for entry in reversed(page):
            if entry.seq <= leading_seq:
                is_last = True
                break
            self._take(entry)
            if self._has_enough():
                return self._finish(has_older=self._seen == self._uncovered < self._source.count)
        if not is_last:
            return None
        self._join_lone_calls()
        return self._finish(has_older=False)

    def _take(self, entry: Entry) -> None:
        age, summary = self._seen, self._source.summary
        self._seen += 1
        self._uncovered += summary is None or entry.seq > summary.through_seq
        self._bytes += len(entry.message)
        if (prompt := to_prompt(entry)) is None:
            return
        if prompt.is_empty:
            self._empty.append((age, prompt))
        elif prompt.is_lone_call:
            self._lone_calls.append((age, prompt))
        else:
            self._join_lone_calls()
            if prompt.is_result:
                self._pairing.add_result(prompt, age)
            else:
                self._add(self._pairing.add_message(prompt, age))

    def _join_lone_calls(self) -> None:
        if self._lone_calls:
            age, first = self._lone_calls.pop()
            while self._lone_calls:
                _, following = self._lone_calls.pop()
                first.calls += following.calls
                first.repairs += following.repairs
            self._add(self._pairing.add_message(first, age))

    def _add(self, exchange: Exchange) -> None:
        is_covered = exchange.age >= self._uncovered
        self._searched += is_covered or self._fitting is not None
        # A summary that ends inside an exchange leaves the exchange whole.
        is_straddled = any(result.age < self._uncovered for result in exchange.results.values())
        if is_covered and not is_straddled and not self._has_uncovered_call(exchange):
            return
        total, index = self._totals[-1], len(self._exchanges)
        self._exchanges.append(exchange)
        self._taken_ids.append(set())
        self._costs.append(0)
        changed = {index}
        for call_id in exchange.stored_ids():
            # The oldest call keeps a repeated id, so that a new turn never changes the prompt before it.
            if (newer := self._oldest_with_id.get(call_id)) is not None:
                self._taken_ids[newer].add(call_id)
                changed.add(newer)
            self._oldest_with_id[call_id] = index
        for at in changed:
            cost = sum(map(self._count, self._exchanges[at].render(self._taken_ids[at])[0]))
            total += cost - self._costs[at]
            self._costs[at] = cost
        self._totals.append(total)
        if self._fitting is None and (total > self._max_tokens or self._bytes > limits.PAGE_BYTES):
            self._fitting = index

    def _has_uncovered_call(self, exchange: Exchange) -> bool:
        return exchange.prompt.is_lone_call and exchange.age - len(exchange.prompt.calls) + 1 < self._uncovered

    def _has_enough(self) -> bool:
        if self._bytes > 2 * limits.PAGE_BYTES or self._searched >= _EXCHANGES_TO_SEARCH:
            return bool(self._exchanges) or self._seen > self._uncovered
        if self._fitting is not None:
            return not self._pairing.awaits_call(self._exchanges[max(self._fitting - 1, 0)].age)
        is_past_summary = self._seen > self._uncovered and not self._lone_calls
        return is_past_summary and not self._pairing.awaits_call(self._uncovered)

    def _required(self) -> int:
        """How many exchanges it takes to hold the newest message."""
        newest = [min([one.age, *(result.age for result in one.results.values())]) for one in self._exchanges]
        return newest.index(min(newest)) + 1 if newest else 0

    def _finish(self, has_older: bool) -> Context:
        summary, required = self._source.summary, self._required()
        messages = [prompt.message for prompt in self._leading if not prompt.is_empty]
        repairs = [repair for prompt in self._leading for repair in prompt.repairs]
        summary_tokens = dropped = 0
        if summary is not None:
            message = {"role": "user", "content": _SUMMARY_HEADING + summary.content}
            cost = self._count(message)
            if not required or self._totals[required] + cost <= self._max_tokens:
                messages.append(message)
                summary_tokens = cost
            else:
                dropped = summary.covers
                repairs.append(Repair("summary", summary.through_id, "The summary does not fit, so it was left out."))
        if (needed := self._totals[required] + summary_tokens) > self._max_tokens:
            raise BudgetTooSmall(
                f"The system messages and the newest message, with any call that it answers, need {needed} tokens, "
                f"and max_tokens is {self._max_tokens}. Raise it, or store a summary that covers that message.",
                "max_tokens",
            )
        optional = self._totals[required + 1 : None if self._fitting is None else self._fitting + 1]
        kept = required + len(list(takewhile(lambda total: total + summary_tokens <= self._max_tokens, optional)))

        reach = self._uncovered
        if kept < len(self._exchanges) or has_older:
            reach = min(reach, self._exchanges[kept - 1].age + 1)
            dropped += max(0, self._source.count - (summary.covers if summary else 0) - reach)
            dropped += sum(result.age < reach for one in self._exchanges[kept:] for result in one.results.values())
        taken_ids: set[str] = set()
        notes = [(age, prompt.repairs) for age, prompt in self._empty if age < reach]
        notes += [
            (
                result.age,
                [Repair("orphaned_result", result.prompt.entry_id, "The result has no call, so it was left out.")],
            )
            for result in self._pairing.orphans()
            if result.age < reach
        ]
        for exchange in reversed(self._exchanges[:kept]):
            rendered, own_repairs = exchange.render(taken_ids)
            taken_ids.update(exchange.stored_ids())
            messages += rendered
            notes.append((exchange.age, own_repairs))
        repairs += [repair for _, found in sorted(notes, key=lambda note: -note[0]) for repair in found]
        encoded = [Raw(msgspec.json.encode(message)) for message in messages]
        return Context(encoded, self._totals[kept] + summary_tokens, dropped, repairs)
