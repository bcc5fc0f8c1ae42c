"""The operator's options for chat. No request can change them."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Literal
from urllib.parse import urlsplit

from chatkeep.model.errors import ConfigurationError, InvalidRequest, NoModel

CapParameter = Literal["max_tokens", "max_completion_tokens"]

_BASE_URL = re.compile(r"https?://([A-Za-z0-9_.-]+|\[[0-9A-Fa-f:.]+\])(:(?P<port>[0-9]{1,5}))?(/[^\s?#@]*)?")
_OPENAI_HOSTS = (".openai.com", ".azure.com")


@dataclass(frozen=True, kw_only=True)
class ChatSettings:
    model_url: str | None = None
    model: str | None = None
    model_key: str | None = field(default=None, repr=False)
    allowed_models: Sequence[str] = ()  # Besides `model`.
    model_timeout: float = 300.0
    context_tokens: int = 16_000
    max_output_tokens: int = 4096
    output_cap_parameter: CapParameter | None = None
    max_turns: int = 8  # For each user, on all servers together.
    max_streams: int = 4096  # For each worker: this many event streams, and as many turns.

    def __post_init__(self) -> None:
        if bool(self.model_url) != bool(self.model):
            raise ConfigurationError("Chat needs both --model-url and --model.")
        if self.model_url and not ((url := _BASE_URL.fullmatch(self.model_url)) and int(url["port"] or 0) < 2**16):
            raise ConfigurationError("--model-url has the form http(s)://host:port/v1. Give the key in --model-key.")
        if self.model_key and not re.fullmatch(r"[!-~]+", self.model_key):
            raise ConfigurationError("--model-key must be ASCII, with no spaces or line breaks.")
        if isinstance(self.allowed_models, str):
            raise ConfigurationError("allowed_models is a list of names.")
        if self.output_cap_parameter not in (None, "max_tokens", "max_completion_tokens"):
            raise ConfigurationError("--output-cap-parameter is max_tokens or max_completion_tokens.")
        for name in ("model_timeout", "context_tokens", "max_output_tokens", "max_turns", "max_streams"):
            if not getattr(self, name) > 0:
                raise ConfigurationError(f"--{name.replace('_', '-')} must be above 0.")

    @property
    def cap_parameter(self) -> CapParameter:
        """OpenAI's reasoning models refuse the older name, and Ollama ignores the newer one."""
        is_openai = (urlsplit(self.model_url or "").hostname or "").endswith(_OPENAI_HOSTS)
        return self.output_cap_parameter or ("max_completion_tokens" if is_openai else "max_tokens")

    def choose_model(self, asked: str | None) -> str:
        if not self.model:
            raise NoModel(
                "This server has no model to chat with. Start it with CHATKEEP_MODEL_URL (an OpenAI-compatible "
                "base URL), CHATKEEP_MODEL and, if the endpoint needs a key, CHATKEEP_MODEL_KEY."
            )
        offered = dict.fromkeys([self.model, *self.allowed_models])
        if asked and asked not in offered:
            raise InvalidRequest(f"model must be one of: {', '.join(offered)}.", "model")
        return asked or self.model
