"""A window of entries laid out for reading, with each tool call beside its result."""

from collections.abc import Callable
from dataclasses import dataclass, field
from itertools import groupby
from typing import NamedTuple

from markupsafe import Markup

from chatkeep.formats.fields import as_text, load, object_at, text_at
from chatkeep.formats.message import Media, Message, Opaque, Part, Reasoning, ToolCall, ToolResult
from chatkeep.formats.pairing import continues, paired, start_of_last_exchange
from chatkeep.formats.registry import decode_all
from chatkeep.formats.traits import without_markers
from chatkeep.history.messages.browsing import Window
from chatkeep.model.entries import Entry
from chatkeep.server.web.editing import words_of
from chatkeep.server.web.markup import Typesetter

_MOST_PARTS = 100
_FOLD = Markup('<details class="fold"><summary><b>{}</b></summary><div>{}</div></details>')
_ENDINGS = {"cancelled": "Stopped.", "error": "The model failed before it finished."}
_CAUSE_CHARACTERS = 500

ShowMedia = Callable[[Media], Markup]


@dataclass
class ToolUse:
    name: str
    summary: str
    arguments: Markup
    result: "Article | None" = None


@dataclass
class Article:
    """What the page shows of one message."""

    entry: Entry
    role: str
    body: Markup
    calls: list[ToolUse] = field(default_factory=list)
    hidden_calls: int = 0
    is_editable: bool = False

    @property
    def ending(self) -> str:
        """Why an incomplete message is so."""
        facts = load(self.entry.response_metadata) if self.entry.response_metadata else {}
        ending = _ENDINGS.get(text_at(facts, "finish_reason") or "", "This message was not finished.")
        cause = text_at(object_at(facts, "error"), "message")
        return f"{ending} {cause[:_CAUSE_CHARACTERS]}" if cause else ending


class Layout(NamedTuple):
    messages: list[Article]
    before: int | None  # The `seq` that older messages come before, if there are any.
    after: int | None


def lay_out(window: Window, at: str | None, show_media: ShowMedia) -> Layout:
    messages = paired(_without_split_exchanges(decode_all(window.entries), window, at))
    typesetter = Typesetter()
    articles: list[Article] = []
    waiting: dict[int, ToolUse] = {}  # By the identity of the result.
    for _, group in groupby(messages, lambda message: message.entry.seq):
        shown, of_entry = 0, list(group)
        for message in of_entry:
            entry = message.entry
            if (shown := shown + 1) > _MOST_PARTS:
                articles[-1].body += Markup('<p class="note">More steps are in the JSON.</p>')
                break
            calls = [part for part in message.parts if isinstance(part, ToolCall)]
            uses = [
                ToolUse(one.name[:200], without_markers(one.arguments)[:200], typesetter.data(one.arguments))
                for one in calls[:_MOST_PARTS]
            ]
            waiting.update((id(call.result), use) for call, use in zip(calls, uses, strict=False) if call.result)
            said: list[Part] = [part for part in message.parts if not isinstance(part, ToolCall | ToolResult)]
            results = [part for part in message.parts if isinstance(part, ToolResult)][:_MOST_PARTS]
            if said or calls or not results:
                article = Article(
                    entry, _label(message), _body(typesetter, show_media, said, False), uses, len(calls) - len(uses)
                )
                article.is_editable = words_of(of_entry) is not None
                articles.append(article)
            for result in results:
                article = Article(entry, "tool", _body(typesetter, show_media, result.parts, True))
                use = waiting.pop(id(result), None)
                # A result where the tree forks stands alone, so that its switcher shows.
                if use and (entry.id not in window.siblings or shown > 1 or calls):
                    use.result = article
                else:
                    articles.append(article)
    before = messages[0].entry.seq if window.has_older else None
    return Layout(articles, before, messages[-1].entry.seq if window.has_newer else None)


def _label(message: Message) -> str:
    if message.is_summary:
        return "summary"
    return "item" if message.is_fragment and isinstance(message.parts[0], Opaque) else message.role


def _without_split_exchanges(messages: list[Message], window: Window, at: str | None) -> list[Message]:
    """Leave the calls and results at an open edge to the next window, which holds the rest of them."""
    first, end = 0, len(messages)
    if window.has_older and messages and (messages[0].role == "tool" or messages[0].is_fragment):
        starts = (n for n in range(1, end) if messages[n].entry is not messages[n - 1].entry)
        first = next((n for n in starts if not continues(messages[n - 1], messages[n])), end)
    if window.has_newer and (messages[-1].role == "tool" or messages[-1].is_fragment or messages[-1].calls):
        end = start_of_last_exchange(messages)
    loses_target = any(message.entry.id == at for message in messages[:first] + messages[end:])
    return messages if loses_target or first >= end else messages[first:end]


def _body(typesetter: Typesetter, show_media: ShowMedia, parts: list[Part], is_output: bool) -> Markup:
    html = Markup().join(_part(typesetter, show_media, part, is_output) for part in parts[:_MOST_PARTS])
    if len(parts) > _MOST_PARTS:
        html += Markup('<p class="note">{:,} more parts are in the JSON.</p>').format(len(parts) - _MOST_PARTS)
    return html


def _part(typesetter: Typesetter, show_media: ShowMedia, part: Part, is_output: bool) -> Markup:
    match part:
        case Media():
            return show_media(part)
        case Opaque(kind="step-start") | ToolCall() | ToolResult():
            return Markup()
        case Opaque():
            return _FOLD.format(part.kind[:50], typesetter.data(as_text(part.stored)))
        case Reasoning():
            return _FOLD.format("Thinking", typesetter.prose(part.text))
    if not part.text:
        return Markup()
    return typesetter.data(part.text) if is_output else typesetter.prose(part.text)
