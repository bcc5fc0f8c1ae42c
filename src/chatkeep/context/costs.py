"""What messages cost a model. They are counted as they will be sent, after `adapt`."""

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from chatkeep.context.token_estimate import estimate_text
from chatkeep.context.tokenizers import load_tokenizer
from chatkeep.formats.chat import REASONING_FIELDS
from chatkeep.formats.codec import Codec
from chatkeep.formats.fields import Fields, as_text
from chatkeep.formats.message import Media, Message, Part, Refusal, Text, ToolCall, ToolResult, media_in

TextCounter = Callable[[str], int]
MessageCounter = Callable[[Fields], int]

_MESSAGE_TOKENS = 6  # ChatML's markup takes 5, and the reply's opening a few more.
_CALL_TOKENS = 10  # The markup around a call or a result.
_IMAGE_TOKENS = 2500  # Providers scale a large image down, so its size says little.
_UNKNOWN_FILE_TOKENS = 2500
_LEAST_FILE_TOKENS = 300
_BYTES_PER_TOKEN = {"audio": 400, "video": 1000, "file": 100, "text": 3}


class Counter(NamedTuple):
    count_text: TextCounter = estimate_text
    count_message: MessageCounter | None = None  # A caller's own. It is given each message in the context's format.

    def cost(self, messages: Sequence[Message], codec: Codec) -> int:
        if self.count_message is not None:
            return int(sum(map(self.count_message, codec.encode(messages))))  # NumPy's integers have no JSON form.
        return sum(map(self._cost_of, messages))

    def cost_of_media(self, message: Message) -> int:
        """How much of the message's cost is a guess."""
        return 0 if self.count_message else sum(map(_cost_of_media, media_in(message.parts)))

    def _cost_of(self, message: Message) -> int:
        parts = message.parts
        if len(parts) == 1 and type(parts[0]) is Text and message.name is None:
            return _MESSAGE_TOKENS + self.count_text(parts[0].text)
        texts = [message.name or "", *_texts_in(parts)]
        if message.calls and message.stored:
            texts += [as_text(value) for name in REASONING_FIELDS if (value := message.stored.get(name))]
        markup = _MESSAGE_TOKENS + _CALL_TOKENS * sum(isinstance(part, ToolCall | ToolResult) for part in parts)
        return markup + self.cost_of_media(message) + self.count_text("\n".join(filter(None, texts)))


ESTIMATE = Counter()


def counter_for(tokenizer: str | None) -> Counter:
    return Counter(load_tokenizer(tokenizer)) if tokenizer else ESTIMATE


def _texts_in(parts: list[Part]) -> Iterator[str]:
    for part in parts:
        if isinstance(part, Text | Refusal):
            yield part.text
        elif isinstance(part, ToolCall):
            yield from (part.id, part.name, part.arguments)
        elif isinstance(part, ToolResult):
            yield from (part.call_id, *_texts_in(part.parts))
        elif not isinstance(part, Media):
            yield as_text(part.stored)


def _cost_of_media(media: Media) -> int:
    if media.kind == "image":
        return _IMAGE_TOKENS
    if (size := media.size) is None:
        return _UNKNOWN_FILE_TOKENS
    kind = "text" if media.likely_type.startswith("text/") else media.kind
    return _LEAST_FILE_TOKENS + size // _BYTES_PER_TOKEN[kind]
