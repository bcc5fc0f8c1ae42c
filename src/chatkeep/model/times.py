"""Times are stored as fixed-width UTC text, which sorts in time order and slices into each API's form."""

from datetime import UTC, datetime, timedelta
from typing import Annotated

from msgspec import Meta, to_builtins

from chatkeep.model.errors import InvalidRequest

Stamp = Annotated[str, Meta(examples=["2026-05-06T12:34:56.789012Z"], extra_json_schema={"format": "date-time"})]
ZonedTime = Annotated[datetime, Meta(tz=True)]


def _format(utc: datetime) -> Stamp:
    text: str = to_builtins(utc)  # Several times faster than `isoformat`, but it leaves out a fraction of zero.
    return text if utc.microsecond else text[:-1] + ".000000Z"


def now() -> Stamp:
    return _format(datetime.now(UTC))


def from_now(offset: timedelta) -> Stamp:
    return _format(datetime.now(UTC) + offset)


def to_stamp(moment: datetime, param: str) -> Stamp:
    try:
        return _format(moment.astimezone(UTC))
    except OverflowError:
        raise InvalidRequest(f"{param} must lie between the years 1 and 9999 in UTC.", param) from None
