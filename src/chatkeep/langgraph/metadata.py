"""What of a run's config is kept with its checkpoints: all that LangGraph's own savers keep, less the secrets."""

import functools
import logging
import re
from collections.abc import Collection
from typing import Any

from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.base import get_serializable_checkpoint_metadata

_log = logging.getLogger("chatkeep")

_WORD_BREAK = re.compile(r"[^A-Za-z0-9]+|(?<=[a-z])(?=[A-Z])")
# Matched against a name's words, joined by "_". Only its last words say what the value is.
_SECRET_NAME = re.compile(
    r"""(
        (api|access|private|secret|signing|encryption|auth|master|license|subscription|account)_?keys?
        | (?<!page_)(?<!stop_)(?<!eos_)(?<!bos_)(?<!pad_)(?<!per_)(?<!first_)token
        | secrets? | passw(or)?d | passphrase | credentials? | authorization | cookies?
        | (^|_)(pwd|pass|auth|jwt|bearer|pin|otp)
    )(_(v?\d+|value|header|hash|json|b64|base64))*$""",
    re.VERBOSE,
)
_SECRET_VALUE = re.compile(
    r"""://[^/@\s:]*:[^/@\s]+@  # A URL with a password.
    | (?i:\b(password|pwd|accountkey|api_?key|access_token|sig)=[^\s;&])  # A connection string, or a signed URL.
    | ^(?i:bearer)\ \S{16,}$
    | -----BEGIN\ [A-Z\ ]*PRIVATE\ KEY
    | ^eyJ[\w-]+\.[\w-]+\.[\w-]*$  # A JWT.
    | ^(sk[-_]|ck_|gsk_|xai-|hf_|gh[pousr]_|github_pat_|xox[a-z]-|lsv2_|tvly-|AIza)[\w-]{20,}$  # Providers' keys.
    """,
    re.VERBOSE,
)
# A `cache_key` is harmless and an `openai_key` is not, so for such a name the value has to tell.
_KEY_NAME = re.compile(r"(?<!idempotency_)key$")
_RANDOM_VALUE = re.compile(r"(?=.*\d)(?=.*[A-Za-z])[\w+/=-]{24,}")


def metadata_to_keep(config: RunnableConfig, metadata: Any, named: Collection[str]) -> dict[str, Any]:
    kept = dict(get_serializable_checkpoint_metadata(config, metadata))
    for name in [name for name, value in kept.items() if name not in named and is_secret(name, value)]:
        del kept[name]
        _warn_once(name)
    return kept


def is_secret(name: str, value: object) -> bool:
    if value is None or isinstance(value, bool):
        return False
    names_secret, names_key = _kind_of(name)
    return names_secret or (
        isinstance(value, str) and bool(_SECRET_VALUE.search(value) or (names_key and _RANDOM_VALUE.fullmatch(value)))
    )


@functools.lru_cache(maxsize=1024)
def _kind_of(name: str) -> tuple[bool, bool]:
    words = _WORD_BREAK.sub("_", name).lower()
    return bool(_SECRET_NAME.search(words)), bool(_KEY_NAME.search(words))


@functools.lru_cache(maxsize=1024)
def _warn_once(name: str) -> None:
    _log.warning("The config's %r looks secret, so checkpoints leave it out. keep_configurable can keep it.", name)
