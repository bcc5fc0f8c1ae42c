"""What the benchmark needs to know of an API, and the sessions that it stores through one."""

import itertools
import uuid
from collections.abc import Callable
from dataclasses import dataclass, field

from benchmarks.messages import message_text

_serials = itertools.count()


def reply_to(text):
    """Agno's stub model answers in the same way."""
    return text[::-1]


@dataclass
class Session:
    user: str
    length: int
    serial: int = field(default_factory=lambda: next(_serials))
    id: str = field(default_factory=lambda: str(uuid.uuid4()))
    number: int | None = None
    text: Callable[[int], str] = message_text

    @property
    def title(self):
        return f"Chat {self.serial}"

    @property
    def texts(self):
        prompts = (self.text(self.serial * 501 + turn) for turn in range(self.length // 2))
        return [text for prompt in prompts for text in (prompt, reply_to(prompt))]

    @property
    def messages(self):
        roles = itertools.cycle(["user", "assistant"])
        return [{"role": next(roles), "content": text} for text in self.texts]


class Api:
    """Each of these makes a request, and is None where the API has no such thing.

    `texts(answer)` gives the messages in an answer to `read` or `newest`, oldest first, and `titles(answer)` the
    titles in one to `list`. A server's own API also has `get(session)`, with `title(answer)`.
    """

    append = None  # (session, text)
    read = None  # (session)
    newest = None  # (session, count)
    list = None  # (user, count)
    rename = None  # (session, title)
    delete = None  # (session)

    def stored_by_append(self, text):
        return [text]

    def newest_texts(self, answer):
        return self.texts(answer)
