"""Turning what a provider says went wrong into our own error, with no key in it."""

import math
import re
from typing import Any

from chatkeep.formats.fields import as_text, text_at
from chatkeep.model.errors import InvalidRequest, ModelError, ModelRateLimited, ModelRefused
from chatkeep.model.json_input import parse_document

_QUOTED_CHARACTERS = 500
_KEY_FRAGMENT = 8
_KINDS: dict[int | None, type[ModelError]] = {
    400: ModelRefused,
    413: ModelRefused,
    422: ModelRefused,
    429: ModelRateLimited,
}


def refusal(status: int, body: bytes, key: str, retry_after: float | None) -> ModelError:
    answer = "without a stream" if status == 200 else status
    error = _quoting(_KINDS.get(status, ModelError), f"The model answered {answer}", _cause_in(body), key)
    error.model_status, error.model_retry_after = status, retry_after
    if isinstance(error, ModelRateLimited) and retry_after:
        error.retry_after_seconds = math.ceil(retry_after)
    return error


def failure_in_stream(body: bytes, key: str) -> ModelError:
    """A gateway that has already answered 200 gives the real status as the error's `code`."""
    cause = _cause_in(body)
    code = str(cause.get("code")) if isinstance(cause, dict) else ""
    status = int(code) if re.fullmatch("[45][0-9][0-9]", code) else None
    error = _quoting(ModelRateLimited if status == 429 else ModelError, "The model failed", cause, key)
    error.model_status = status
    return error


def _cause_in(body: bytes) -> Any:
    try:
        cause = parse_document(body, object)
    except InvalidRequest:
        return body.decode(errors="replace")
    if isinstance(cause, list) and len(cause) == 1:  # As Gemini sends it.
        [cause] = cause
    return (cause.get("error") or cause) if isinstance(cause, dict) else cause


def _quoting(kind: type[ModelError], opening: str, cause: Any, key: str) -> ModelError:
    fields = cause if isinstance(cause, dict) else {}
    quoted = _scrub(as_text(fields.get("message") or cause), key).rstrip(".")
    error = kind(f"{opening}: {quoted or 'it gave no cause'}.")
    error.model_code = _scrub(text_at(fields, "code") or "", key) or None
    return error


def _scrub(text: str, key: str) -> str:
    """Providers echo a key whole, cut short, escaped or starred out, so any word with part of it goes."""
    key = key or "***"
    fragments = [re.escape(key[at : at + _KEY_FRAGMENT]) for at in range(len(key) - _KEY_FRAGMENT + 1)]
    secret = re.compile("|".join([r"\*\*\*", rf"(?<!\w){re.escape(key)}(?!\w)", *fragments]))
    words = text.split(maxsplit=_QUOTED_CHARACTERS)
    return " ".join("[key]" if secret.search(word) else word for word in words)[:_QUOTED_CHARACTERS]
