"""`chatkeep serve`."""

import socket
import sys
from typing import Annotated, Any, Literal

import typer

from chatkeep.chat.profiles import PROFILES, CapParameter
from chatkeep.cli.options import DEFAULT_DB, Db, parse_duration, with_store
from chatkeep.history.accounts.keys import create_key
from chatkeep.history.accounts.sign_ins import LINK_MINUTES, make_link
from chatkeep.model.callers import ALL_SCOPES, DEFAULT_APP
from chatkeep.server.settings import JwtSettings, Settings
from chatkeep.storage import Database

_FIRST_USER = "me"


def _option(name: str, metavar: str, description: str, **bounds: Any) -> Any:
    variable = "CHATKEEP_" + name.upper().replace("-", "_")
    return typer.Option(f"--{name}", envvar=variable, metavar=metavar, help=description, **bounds)


def serve(
    db: Db = DEFAULT_DB,
    host: Annotated[str, _option("host", "ADDRESS", "The address to listen on.")] = "127.0.0.1",
    port: Annotated[int, _option("port", "N", "The port; 0 picks a free one.", min=0, max=65535)] = 8000,
    workers: Annotated[int, _option("workers", "N", "Processes that serve requests.", min=1)] = 1,
    cors_origin: Annotated[
        list[str] | None,
        _option("cors-origin", "ORIGIN", "A web origin that may call the API; repeat for more."),
    ] = None,
    retention: Annotated[
        str | None,
        _option("retention", "AGE", "Delete sessions that nothing has written to for this long, such as 30d."),
    ] = None,
    expire_pinned: Annotated[bool, _option("expire-pinned", "", "Let --retention delete pinned sessions too.")] = False,
    rate_limit: Annotated[
        int | None, _option("rate-limit", "N", "Requests a minute that each worker allows each user.", min=1)
    ] = None,
    max_requests: Annotated[
        int, _option("max-requests", "N", "Requests that a worker holds at once; more get 503.", min=1)
    ] = Settings.max_requests,
    client_timeout: Annotated[
        float, _option("client-timeout", "SECONDS", "How long a client may stall.", min=0.1)
    ] = Settings.client_timeout,
    shutdown_timeout: Annotated[
        int, _option("shutdown-timeout", "SECONDS", "How long requests and turns get to finish at shutdown.", min=1)
    ] = Settings.shutdown_timeout,
    max_streams: Annotated[
        int, _option("max-streams", "N", "Event streams, and turns, that a worker holds at once.", min=1)
    ] = Settings.max_streams,
    model_url: Annotated[
        str | None, _option("model-url", "URL", "Chat with the OpenAI-compatible API at this base URL.")
    ] = None,
    model: Annotated[str | None, _option("model", "NAME", "The model for requests that name none.")] = None,
    model_key: Annotated[str | None, _option("model-key", "KEY", "The API key for the model.")] = None,
    model_provider: Annotated[
        str | None,
        _option("model-provider", "NAME", f"One of {', '.join(PROFILES)}; by default it follows the URL."),
    ] = None,
    allowed_model: Annotated[
        list[str] | None, _option("allowed-model", "NAME", "Another model that requests may name; repeat for more.")
    ] = None,
    model_timeout: Annotated[
        float, _option("model-timeout", "SECONDS", "How long the model may stall.", min=0.1)
    ] = Settings.model_timeout,
    context_tokens: Annotated[
        int, _option("context-tokens", "N", "The budget for the messages sent to the model.", min=1)
    ] = Settings.context_tokens,
    tokenizer: Annotated[
        str | None,
        _option("tokenizer", "NAME", "Count contexts with this tiktoken encoding, hub model or tokenizer.json."),
    ] = None,
    auto_titles: Annotated[bool, _option("auto-titles", "", "Have the model write sessions' titles.")] = False,
    auto_summaries: Annotated[
        bool, _option("auto-summaries", "", "Have the model summarise what a context drops.")
    ] = False,
    max_output_tokens: Annotated[
        int, _option("max-output-tokens", "N", "The cap on a reply's tokens.", min=1)
    ] = Settings.max_output_tokens,
    output_cap_parameter: Annotated[
        CapParameter | None,
        _option("output-cap-parameter", "NAME", "max_tokens or max_completion_tokens; by default the provider's."),
    ] = None,
    file_quota: Annotated[
        int, _option("file-quota", "MIB", "A user's files, past which their browser token can add none.", min=1)
    ] = Settings.file_quota,
    max_turns: Annotated[
        int, _option("max-turns", "N", "Turns that one user may have running, on all servers.", min=1)
    ] = Settings.max_turns,
    log_level: Annotated[
        Literal["info", "warning", "error"],
        _option("log-level", "LEVEL", "info logs every request; warning and error log only trouble."),
    ] = "info",
    jwt_jwks_url: Annotated[str | None, _option("jwt-jwks-url", "URL", "Accept JWTs signed by these keys.")] = None,
    jwt_secret: Annotated[str | None, _option("jwt-secret", "SECRET", "Accept JWTs signed with this secret.")] = None,
    jwt_issuer: Annotated[str | None, _option("jwt-issuer", "ISS", "The issuer that a JWT must have.")] = None,
    jwt_audience: Annotated[
        list[str] | None, _option("jwt-audience", "AUD", "What a JWT's aud, azp or client_id must be; repeat for more.")
    ] = None,
    jwt_algorithm: Annotated[
        list[str] | None,
        _option("jwt-algorithm", "ALG", "Repeat for more. By default RS256 and ES256, or HS256 with a secret."),
    ] = None,
    jwt_user_claim: Annotated[str, _option("jwt-user-claim", "CLAIM", "The claim that names the user.")] = "sub",
    jwt_app_claim: Annotated[
        str | None, _option("jwt-app-claim", "CLAIM", "The claim that names the app, or a list of apps.")
    ] = None,
    jwt_app: Annotated[str, _option("jwt-app", "NAME", "The app of every JWT, without an app claim.")] = DEFAULT_APP,
) -> None:
    """Migrate the store and serve it. A new store gets a first key, which is shown once."""
    from chatkeep.server import process  # The other commands start faster without the server.

    jwt = None
    if jwt_jwks_url or jwt_secret or jwt_issuer or jwt_audience or jwt_algorithm or jwt_app_claim:
        jwt = JwtSettings(
            issuer=jwt_issuer or "",
            audience=jwt_audience or (),
            jwks_url=jwt_jwks_url,
            secret=jwt_secret,
            algorithms=_split_commas(jwt_algorithm),
            user_claim=jwt_user_claim,
            app_claim=jwt_app_claim,
            app=jwt_app,
        )
    settings = Settings(
        jwt=jwt,
        cors_origins=_split_commas(cors_origin),
        retention=None if retention is None else parse_duration(retention, "--retention"),
        expire_pinned=expire_pinned,
        rate_limit=rate_limit,
        max_requests=max_requests,
        client_timeout=client_timeout,
        shutdown_timeout=shutdown_timeout,
        max_streams=max_streams,
        model_url=model_url,
        model=model,
        model_key=model_key,
        model_provider=model_provider,
        allowed_models=_split_commas(allowed_model),
        model_timeout=model_timeout,
        context_tokens=context_tokens,
        tokenizer=tokenizer,
        auto_titles=auto_titles,
        auto_summaries=auto_summaries,
        max_output_tokens=max_output_tokens,
        output_cap_parameter=output_cap_parameter,
        file_quota=file_quota,
        max_turns=max_turns,
    )
    # The port is taken first: if that fails, no store is made, and the next start still shows a first key.
    with process.listen(host, port) as listener:
        with_store(db, lambda store: _announce(store, _address(listener)), create=True)
        if not process.serve(listener, db, settings, workers, log_level):
            sys.exit(1)


async def _announce(store: Database, address: str) -> None:
    lines = [f"Chatkeep is serving {store.name} at {address}", f"API reference: {address}/docs"]
    if store.is_new:
        key = await create_key(store, _FIRST_USER, [DEFAULT_APP], ALL_SCOPES)
        lines += [
            f'\nHere is a key for the user "{_FIRST_USER}". It is shown only this once:\n\n  {key}',
            f'\nTry it:\n\n  curl -H "Authorization: Bearer {key}" {address}/v1/sessions\n',
            f"Or open the web page. This link signs you in once, within {LINK_MINUTES} minutes:\n",
            f"  {address}/web/sign-in?code={await make_link(store, key)}\n",
        ]
    print("\n".join(lines), flush=True)


def _address(listener: socket.socket) -> str:
    host, port = listener.getsockname()[:2]
    host = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(host, host)
    return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"


def _split_commas(values: list[str] | None) -> list[str]:
    return [item for value in values or () for item in value.replace(",", " ").split()]
