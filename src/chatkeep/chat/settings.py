"""The operator's options for chat. No request can change them."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from chatkeep.chat.profiles import PROFILES, CapParameter, Profile, provider_at
from chatkeep.context.costs import Counter, counter_for
from chatkeep.model.errors import ConfigurationError, InvalidRequest, NoModel

_BASE_URL = re.compile(
    r"https?://([A-Za-z0-9_.-]+|\[[0-9A-Fa-f:.]+\])(:(?P<port>[0-9]{1,5}))?(/[^\s?#@]*)?(\?api-version=[A-Za-z0-9.-]+)?"
)


@dataclass(frozen=True, kw_only=True)
class ChatSettings:
    model_url: str | None = None
    model: str | None = None
    model_key: str | None = field(default=None, repr=False)
    model_provider: str | None = None  # A name in `PROFILES`. By default it follows the URL.
    allowed_models: Sequence[str] = ()  # Besides `model`.
    model_timeout: float = 300.0
    context_tokens: int = 16_000
    tokenizer: str | None = None  # Counts every context on the server, in place of the estimate.
    auto_titles: bool = False
    auto_summaries: bool = False
    max_output_tokens: int = 4096
    output_cap_parameter: CapParameter | None = None
    file_quota: int = 1024  # MiB for each user, past which a caller without `append` can add no file.
    max_turns: int = 8  # For each user, on all servers together.
    max_streams: int = 4096  # For each worker: this many event streams, and as many turns.

    def __post_init__(self) -> None:
        if bool(self.model_url) != bool(self.model):
            raise ConfigurationError("Chat needs both --model-url and --model.")
        if self.model_url and not ((url := _BASE_URL.fullmatch(self.model_url)) and int(url["port"] or 0) < 2**16):
            raise ConfigurationError(
                "--model-url has the form http(s)://host:port/v1, with no query but Azure's ?api-version=. "
                "Give the key in --model-key."
            )
        if self.model_key and not re.fullmatch(r"[!-~]+", self.model_key):
            raise ConfigurationError("--model-key must be ASCII, with no spaces or line breaks.")
        if self.model_provider not in (None, *PROFILES):
            raise ConfigurationError(f"--model-provider is one of: {', '.join(PROFILES)}.")
        if isinstance(self.allowed_models, str):
            raise ConfigurationError("allowed_models is a list of names.")
        if self.output_cap_parameter not in (None, "max_tokens", "max_completion_tokens"):
            raise ConfigurationError("--output-cap-parameter is max_tokens or max_completion_tokens.")
        for name in ("model_timeout", "context_tokens", "max_output_tokens", "file_quota", "max_turns", "max_streams"):
            if not getattr(self, name) > 0:
                raise ConfigurationError(f"--{name.replace('_', '-')} must be above 0.")
        if (self.auto_titles or self.auto_summaries) and not self.model:
            raise ConfigurationError("--auto-titles and --auto-summaries need --model-url and --model.")
        counter_for(self.tokenizer)  # So that a wrong name stops the start, and no request waits for a download.

    @property
    def counter(self) -> Counter:
        return counter_for(self.tokenizer)

    @property
    def profile(self) -> Profile:
        profile = PROFILES[self.model_provider or provider_at(self.model_url or "")]
        return replace(profile, cap_parameter=self.output_cap_parameter or profile.cap_parameter)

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
