import json
import re
import shlex
import socket
import subprocess
from datetime import timedelta

import pytest
import typer

from chatkeep.cli import app
from chatkeep.context import tokenizers
from chatkeep.server import process
from chatkeep.server.settings import JwtSettings, Settings
from tests.support.servers import Server, cli

SECRET = "zqsecret" * 8


def test_a_new_store_gets_a_key_once_with_a_curl_line_that_works(store):
    with Server(store) as server:
        [curl] = re.findall(r"curl .*", server.output)
        answer = subprocess.run([*shlex.split(curl), "--fail"], capture_output=True, check=True, timeout=60)
        assert json.loads(answer.stdout) == {"data": [], "has_more": False, "next_cursor": None}
        [key] = set(re.findall(r"ck_\w+", server.output))
        server.stop()
        server.start()
        assert "ck_" not in server.output + server.log
        assert server.client(key).get("/v1/me").json()["user"] == "me"


def test_a_port_in_use_is_one_line_and_makes_no_store(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        done = cli("serve", "--port", port, check=False, cwd=tmp_path)
    assert (done.returncode, done.stdout) == (1, "")
    assert (
        done.stderr == f"Error: Cannot listen on 127.0.0.1:{port}: Address already in use. Check --host and --port.\n"
    )
    assert not list(tmp_path.iterdir())


@pytest.fixture
def served(monkeypatch):
    """What `serve` would have started a server with."""
    calls = []
    monkeypatch.setattr(process, "serve", lambda listener, *args: not calls.append((listener.getsockname(), *args)))
    return calls


@pytest.mark.parametrize(
    ("options", "named"),
    [
        (["--jwt-secret", SECRET], "--jwt-issuer"),
        (["--jwt-secret", "zqsecret", "--jwt-issuer", "i", "--jwt-audience", "a"], "32 bytes"),
        (["--jwt-app-claim", "tenant"], "--jwt-secret"),
        (["--auto-titles"], "--model-url"),
        (["--auto-summaries"], "--model-url"),
        (["--model-provider", "other"], "mistral"),
        (["--tokenizer", "missing/tokenizer.json"], "Cannot load the tokenizer 'missing/tokenizer.json'"),
        (["--retention", "0d"], "--retention"),
        (["--client-timeout", "inf"], "--client-timeout"),
        (["--host", "é" * 70], "--host"),
        (["--host", ""], "--host"),
        (["--db", "mysql://ann:zqsecret@127.0.0.1/chats"], "postgresql://"),
    ],
)
def test_bad_options_are_refused_before_anything_is_made(fails, served, tmp_path, options, named):
    message = fails("serve", "--port", 0, *options)
    assert named in message and "zqsecret" not in message
    assert not served and not list(tmp_path.iterdir())


def test_every_option_can_be_set_by_its_variable(succeeds, served, monkeypatch):
    monkeypatch.setitem(tokenizers._counters, "letters", len)
    values = {
        "db": "other.db",
        "host": "localhost",
        "port": "0",
        "workers": "3",
        "cors-origin": "https://a.test,https://b.test https://c.test",
        "retention": "2w",
        "expire-pinned": "true",
        "rate-limit": "7",
        "max-requests": "8",
        "client-timeout": "9.5",
        "shutdown-timeout": "10",
        "max-streams": "11",
        "model-url": "http://127.0.0.1:1/v1",
        "model": "small",
        "model-key": SECRET,
        "model-provider": "mistral",
        "allowed-model": "large,huge",
        "model-timeout": "12.5",
        "context-tokens": "13",
        "tokenizer": "letters",
        "auto-titles": "true",
        "auto-summaries": "1",
        "max-output-tokens": "14",
        "output-cap-parameter": "max_tokens",
        "file-quota": "16",
        "max-turns": "15",
        "log-level": "error",
        "jwt-secret": SECRET,
        "jwt-issuer": "i",
        "jwt-audience": "a",
        "jwt-algorithm": "HS384,HS512",
        "jwt-user-claim": "uid",
        "jwt-app-claim": "tenant",
        "jwt-app": "shop",
    }
    options = {option.opts[0] for option in typer.main.get_command(app).commands["serve"].params}
    assert options - {f"--{name}" for name in values} == {"--jwt-jwks-url"}  # It cannot go with a secret.
    for option, value in values.items():
        monkeypatch.setenv(variable_of(option), value)
    assert SECRET not in succeeds("serve")
    [((_, port), db, settings, workers, log_level)] = served
    assert port != 8000 and (db, workers, log_level) == ("other.db", 3, "error")
    claims = {"user_claim": "uid", "app_claim": "tenant", "app": "shop"}
    assert settings == Settings(
        jwt=JwtSettings(issuer="i", audience=["a"], secret=SECRET, algorithms=["HS384", "HS512"], **claims),
        cors_origins=["https://a.test", "https://b.test", "https://c.test"],
        retention=timedelta(weeks=2),
        expire_pinned=True,
        rate_limit=7,
        max_requests=8,
        client_timeout=9.5,
        shutdown_timeout=10,
        max_streams=11,
        model_url="http://127.0.0.1:1/v1",
        model="small",
        model_key=SECRET,
        model_provider="mistral",
        allowed_models=["large", "huge"],
        model_timeout=12.5,
        context_tokens=13,
        tokenizer="letters",
        auto_titles=True,
        auto_summaries=True,
        max_output_tokens=14,
        output_cap_parameter="max_tokens",
        file_quota=16,
        max_turns=15,
    )
    assert SECRET not in repr(settings)


def variable_of(option):
    return "CHATKEEP_" + option.removeprefix("--").upper().replace("-", "_")


def test_every_option_has_a_variable_whose_value_help_never_shows(succeeds, monkeypatch):
    options = typer.main.get_command(app).commands["serve"].params
    plain = succeeds("serve", "--help")
    for option in options:
        assert option.envvar == variable_of(option.opts[0]) and option.envvar in plain
        monkeypatch.setenv(option.envvar, SECRET)
    assert succeeds("serve", "--help") == plain
