"""From one file to the parts of sessions, and the failures among them."""

import contextlib
import re
from collections.abc import Iterator
from enum import Enum, auto
from typing import IO, Any

from msgspec import Raw

from chatkeep.formats.imports import check_session
from chatkeep.model import limits
from chatkeep.model.errors import InvalidRequest
from chatkeep.transfer import archive, sources
from chatkeep.transfer.attaching import Attacher
from chatkeep.transfer.conversation import Conversation, Json, encode, first_of
from chatkeep.transfer.entries import Sightings, encode_entries, flatten
from chatkeep.transfer.files import READ_ERRORS, Failure, InputFile, describe
from chatkeep.transfer.json_reader import Record, read_records, read_start, too_large
from chatkeep.transfer.new_files import NewFile
from chatkeep.transfer.other_files import WHICH_FILE, NotAnExport, explain_manifest
from chatkeep.transfer.parts import Cutter, Part

_UNKNOWN = "It has no messages in a known format: no mapping, chat_messages, history, conversations or messages."
_MOST_PLACES_NAMED = 3
_KEY_OF_A_CHAT = re.compile(
    rb'"(mapping|chat_messages|history|conversations|conversationId|messages|contents|role)"\s*:'
)
_MOST_UNKNOWN_AT_START = 1000
_LONGEST_NAME = 80


class Skipped(Enum):
    EMPTY_CONVERSATION = auto()
    OTHER_FILE = auto()


Event = Part | NewFile | Failure | Skipped


class FileReader:
    def __init__(self, file: InputFile, attacher: Attacher) -> None:
        self._file = file
        self._attacher = attacher
        self._stream: IO[bytes] | None = None

    @property
    def bytes_read(self) -> int:
        return self._stream.tell() if self._stream and not self._stream.closed else self._file.size

    def events(self) -> Iterator[Event]:
        try:
            with self._file.open() as self._stream:
                start = read_start(self._stream)
                if archive.STARTS_ARCHIVE.match(start):
                    yield from archive.read_archive(self._stream, self._file.name)
                elif start or self._file.must_hold_chats:
                    yield from self._read_chats(read_records(self._stream, start), start)
                else:
                    yield Skipped.OTHER_FILE
        except NotAnExport as error:
            yield Failure(self._file.name, error.message) if self._file.must_hold_chats else Skipped.OTHER_FILE
        except READ_ERRORS as error:
            yield Failure(self._file.name, describe(error))

    def _read_chats(self, records: Iterator[Record], start: bytes) -> Iterator[Event]:
        """Failures wait until a conversation shows that the file is an export at all."""
        waiting: list[Failure] = []
        is_export = False
        with contextlib.closing(Sightings()) as sightings:
            for place, value, _ in _conversations(records):
                where = ", ".join(filter(None, (self._file.name, place))) + _name_of(value)
                reader = sources.reader_for(value) if isinstance(value, dict) else None
                if reader is None:
                    waiting.append(Failure(where, value.message if isinstance(value, InvalidRequest) else _UNKNOWN))
                is_export = is_export or reader is not None
                if is_export:
                    yield from waiting
                    waiting.clear()
                elif len(waiting) >= _MOST_UNKNOWN_AT_START:
                    break
                if reader is not None:
                    yield from self._convert(reader, value, where, sightings)
        if not is_export:
            unreadable = [failure for failure in waiting if failure.cause != _UNKNOWN]
            if unreadable and (self._file.must_hold_chats or _KEY_OF_A_CHAT.search(start)):
                yield unreadable[0]
            elif self._file.must_hold_chats:
                yield Failure(self._file.name, explain_manifest(self._file.name, start) or f"{_UNKNOWN} {WHICH_FILE}")
            else:
                yield Skipped.OTHER_FILE

    def _convert(self, reader: sources.Reader, record: Json, where: str, sightings: Sightings) -> Iterator[Event]:
        try:
            conversation = reader(record)
            flattened, left_out = flatten(conversation, sightings), _left_out(conversation)
            if flattened is None:
                yield Failure(where, left_out) if left_out else Skipped.EMPTY_CONVERSATION
                return
            lacks_files = False
            if self._file.beside:
                for event in self._attacher.attach(flattened.mentions, *self._file.beside, where):
                    lacks_files = lacks_files or isinstance(event, Failure)
                    yield event
            cutter, entries = Cutter(where, flattened.labels), encode_entries(flattened.entries)
            parts = [part for entry in entries for part in cutter.add("entries", entry)]
            parts.append(cutter.finish(flattened.head_id))
            parts[-1].left_out, parts[-1].lacks_files = left_out, lacks_files
            if len(parts) > 1:  # The store would find a fault in a later part only after it had kept the earlier ones.
                check_session(Raw(encode(flattened.labels | {"entries": entries})))
            del conversation, flattened  # They are several times the size of the parts, which wait to be sent.
            yield from parts
        except InvalidRequest as error:
            yield Failure(where, error.message)
        except RecursionError:
            yield Failure(where, f"A message is nested too deeply; the limit is {limits.JSON_DEPTH} levels.")
        except (TypeError, AttributeError):
            yield Failure(where, "A field of a message has a type that its format does not allow.")


def _conversations(records: Iterator[Record]) -> Iterator[Record]:
    """Gather a file of bare messages into one conversation, and take apart a wrapper around many."""
    messages: list[Any] = []
    size = 0
    for record in records:
        value = record.value
        if messages or (not size and sources.is_message(value) and sources.reader_for(value) is None):
            messages.append(value)
            size += record.size
            if isinstance(value, InvalidRequest) or size > limits.CONVERSATION_BYTES:
                yield record._replace(value=value if isinstance(value, InvalidRequest) else too_large())
                return
            continue
        size = 1
        if isinstance(value, list):
            value = {"messages": value} if not _are_conversations(value) else {"conversations": value}
        inner = first_of(value, "conversations", "data", "chats") if isinstance(value, dict) else None
        if _are_conversations(inner):
            for number, one in enumerate(inner or (), start=1):
                yield Record(f"{record.where} conversation {number}".lstrip(), one, 0)
        else:
            yield record._replace(value=value)
    if messages:
        yield Record("", {"messages": messages}, size)


def _are_conversations(values: Any) -> bool:
    return isinstance(values, list) and any(isinstance(one, dict) and sources.reader_for(one) for one in values[:3])


def _left_out(conversation: Conversation) -> str | None:
    places = [f"{node.unread} of message {str(node.id)[:_LONGEST_NAME]}" for node in conversation.nodes if node.unread]
    if conversation.unread:
        places.insert(0, conversation.unread)
    if not places:
        return None
    more = f", and {count} more" if (count := len(places) - _MOST_PLACES_NAMED) > 0 else ""
    return f"Text in an unknown place was left out: {', '.join(places[:_MOST_PLACES_NAMED])}{more}."


def _name_of(value: Any) -> str:
    name = first_of(value, "title", "name", "id", "uuid", "conversationId") if isinstance(value, dict) else None
    return f' ("{str(name)[:_LONGEST_NAME]}")' if isinstance(name, str | int) else ""
