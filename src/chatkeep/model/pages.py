"""Pages of a list, and the opaque cursors that continue them."""

import base64
from collections.abc import Callable
from typing import Annotated, Generic, TypeVar

import msgspec
from msgspec import Meta, Struct

from chatkeep.model import limits
from chatkeep.model.errors import InvalidRequest

T = TypeVar("T")

DEFAULT_PAGE_ITEMS = 100
PageSize = Annotated[int, Meta(ge=1, le=limits.PAGE_ITEMS, description="The most items to return.")]
CursorText = Annotated[str, Meta(description="The `next_cursor` of the page before.")]
RowId = Annotated[int, Meta(ge=0, le=limits.LARGEST_INTEGER)]


class Page(Struct, Generic[T]):
    data: list[T]
    has_more: bool
    next_cursor: str | None


class PageQuery(Struct, forbid_unknown_fields=True, kw_only=True):
    limit: PageSize = DEFAULT_PAGE_ITEMS
    cursor: CursorText | None = None


class Cursor(Struct, array_like=True, tag=True, forbid_unknown_fields=True):
    """Each list has its own subclass, so one list's cursor is refused by another."""

    def encode(self) -> str:
        return base64.urlsafe_b64encode(msgspec.msgpack.encode(self)).rstrip(b"=").decode()


C = TypeVar("C", bound=Cursor)


def bad_cursor() -> InvalidRequest:
    return InvalidRequest("cursor is not from this list. Pass next_cursor back unchanged.", "cursor")


def decode_cursor(text: str, expected: type[C]) -> C:
    try:
        return msgspec.msgpack.decode(base64.urlsafe_b64decode(text + "=="), type=expected)
    except (ValueError, msgspec.DecodeError):
        raise bad_cursor() from None


def cut_page(items: list[T], limit: int, cursor_after: Callable[[T], Cursor]) -> Page[T]:
    """Make a page from up to `limit + 1` items; the extra one only shows that there are more."""
    if len(items) <= limit:
        return Page(items, False, None)
    return Page(items[:limit], True, cursor_after(items[limit - 1]).encode())
