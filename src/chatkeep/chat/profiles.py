"""How providers that call themselves OpenAI-compatible differ in what they take."""

from dataclasses import dataclass
from typing import Literal
from urllib.parse import urlsplit

CapParameter = Literal["max_tokens", "max_completion_tokens"]


@dataclass(frozen=True, kw_only=True)
class Profile:
    """The defaults suit llama.cpp, vLLM, Ollama, Gemini, and gateways such as OpenRouter and LiteLLM."""

    domains: tuple[str, ...] = ()
    key_header: str = "authorization"
    key_prefix: str = "Bearer "
    # OpenAI's reasoning models refuse the older name. Ollama and DeepSeek ignore the newer one.
    cap_parameter: CapParameter = "max_tokens"
    # Many chat templates refuse a second system message, or one role twice in a row.
    alternates: bool = True
    # Most providers count a stream's tokens only if `stream_options` asks them to.
    takes_stream_options: bool = True
    metadata_needs_store: bool = False
    # Call ids must be this many letters and digits.
    call_id_length: int | None = None
    # The only fields in which a message may bring reasoning back. With None, any may.
    reasoning_fields: tuple[str, ...] | None = None
    # The `reasoning_content` for a reply that called tools and has none, where that field is required.
    blank_reasoning: str | None = None


PROFILES = {
    "generic": Profile(),
    # Azure's `/openai/v1` is OpenAI's API, and takes a key or an Entra token as a bearer token.
    "openai": Profile(
        domains=("openai.com", "azure.com"),
        cap_parameter="max_completion_tokens",
        alternates=False,
        metadata_needs_store=True,
    ),
    "azure": Profile(
        key_header="api-key",
        key_prefix="",
        cap_parameter="max_completion_tokens",
        alternates=False,
        metadata_needs_store=True,
    ),
    "mistral": Profile(domains=("mistral.ai",), takes_stream_options=False, call_id_length=9, reasoning_fields=()),
    "deepseek": Profile(domains=("deepseek.com",), blank_reasoning=""),
    # Kimi counts an empty text as missing.
    "kimi": Profile(domains=("moonshot.ai", "moonshot.cn", "kimi.com"), blank_reasoning=" "),
    "groq": Profile(domains=("groq.com",), reasoning_fields=("reasoning",)),
    "cerebras": Profile(domains=("cerebras.ai",), reasoning_fields=("reasoning",)),
}


def provider_at(url: str) -> str:
    parts = urlsplit(url)
    if parts.query.startswith("api-version="):  # Azure's gateways have any host name.
        return "azure"
    host = f".{parts.hostname}"
    named = (name for name, profile in PROFILES.items() for domain in profile.domains if host.endswith(f".{domain}"))
    return next(named, "generic")
