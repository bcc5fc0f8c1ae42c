"""Rules for the short texts that callers choose: ids, user names, titles and metadata."""

import re
import secrets
from typing import Annotated

from msgspec import Meta

from chatkeep.model import limits
from chatkeep.model.errors import BadRequest, InvalidRequest, LimitExceeded

# The checks below enforce these schemas, with better messages than a failed pattern gives.
Id = Annotated[str, Meta(extra_json_schema={"minLength": 1, "maxLength": limits.ID_CHARACTERS})]
Title = Annotated[str, Meta(extra_json_schema={"minLength": 1, "maxLength": limits.TITLE_CHARACTERS})]
Metadata = Annotated[
    dict[str, Annotated[str, Meta(extra_json_schema={"maxLength": limits.METADATA_VALUE_CHARACTERS})]],
    Meta(
        extra_json_schema={
            "maxProperties": limits.METADATA_PAIRS,
            "propertyNames": {"maxLength": limits.METADATA_KEY_CHARACTERS},
        }
    ),
]

_CONTROL_OR_SURROGATE = re.compile(r"[\x00-\x1f\x7f-\x9f\ud800-\udfff]")


def new_id(prefix: str) -> str:
    return f"{prefix}_{secrets.token_hex(12)}"


def check_id(value: str, param: str) -> None:
    if 2 < len(value) <= limits.ID_CHARACTERS and value.isprintable():
        return
    _check_length(value, limits.ID_CHARACTERS, param, param)
    if value in ("", ".", ".."):
        raise InvalidRequest(f'{param} cannot be empty, "." or "..".', param)
    if _CONTROL_OR_SURROGATE.search(value):
        raise InvalidRequest(f"{param} must be valid UTF-8, without control characters.", param)


def is_id(value: str) -> bool:
    try:
        check_id(value, "id")
    except InvalidRequest:
        return False
    return True


def check_ids(**values: object) -> None:
    """Check those of the named ids that are set."""
    for param, value in values.items():
        if isinstance(value, str):
            check_id(value, param)


def check_name(value: str, param: str) -> None:
    """A user or app name. HTTP strips spaces from a header's ends, which would make two names one."""
    check_id(value, param)
    if value != value.strip(" "):
        raise InvalidRequest(f"{param} cannot start or end with a space.", param)


def check_title(title: str) -> None:
    if not title.strip():
        raise BadRequest("title cannot be blank.", "title")
    _check_length(title, limits.TITLE_CHARACTERS, "title", "title")
    check_no_nul(title, "title")


def check_metadata(metadata: dict[str, str], param: str = "metadata") -> None:
    if len(metadata) > limits.METADATA_PAIRS:
        raise LimitExceeded(f"{param} has {len(metadata)} pairs; the limit is {limits.METADATA_PAIRS}.", param)
    for key, value in metadata.items():
        _check_length(key, limits.METADATA_KEY_CHARACTERS, f"A key of {param}", param)
        _check_length(value, limits.METADATA_VALUE_CHARACTERS, f"A value of {param}", param)


def check_no_nul(value: str, param: str) -> None:
    """PostgreSQL's text cannot hold NUL, and both databases must accept the same input."""
    if "\0" in value:
        raise InvalidRequest(f"{param} cannot hold a NUL character.", param)


def _check_length(value: str, limit: int, subject: str, param: str) -> None:
    if len(value) > limit:
        raise LimitExceeded(f"{subject} has {len(value)} characters; the limit is {limit}.", param)
