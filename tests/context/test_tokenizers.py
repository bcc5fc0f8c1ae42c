"""Real tokenizers, by each kind of name. tiktoken's vocabulary is made here, so it downloads nothing."""

import shutil
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import huggingface_hub
import pytest
import tiktoken
from tiktoken_ext.openai_public import r50k_pat_str
from tokenizers import Padding, Tokenizer, Truncation

from chatkeep.context import tokenizers
from chatkeep.context.tokenizers import load_tokenizer
from chatkeep.model.errors import ConfigurationError, InvalidRequest
from tests.chat.support import ask
from tests.support.api import body, create, error, session_path, user
from tests.support.needs import unavailable
from tests.support.servers import Server

HUB_NAME = "openai-community/gpt2"
SPECIAL = "<|endoftext|>"


def small_encoding():
    """Every byte is a token, and so is "ab"."""
    ranks = {bytes([byte]): byte for byte in range(256)} | {b"ab": 256}
    return {"name": "o200k_base", "pat_str": r50k_pat_str, "mergeable_ranks": ranks, "special_tokens": {SPECIAL: 257}}


@pytest.fixture(autouse=True)
def encodings(monkeypatch):
    """All that tiktoken knows of, with nothing loaded yet."""
    constructors = {"o200k_base": small_encoding}
    monkeypatch.setattr(tiktoken.registry, "ENCODING_CONSTRUCTORS", constructors)
    monkeypatch.setattr(tiktoken.registry, "ENCODINGS", {})
    monkeypatch.setattr(tokenizers, "_counters", {})
    return constructors


@pytest.fixture(scope="module")
def hub_file():
    try:
        return Path(huggingface_hub.hf_hub_download(HUB_NAME, "tokenizer.json"))
    except OSError as error:
        unavailable(f"The tokenizer of {HUB_NAME} could not be downloaded: {error}")


@pytest.fixture(params=["o200k_base", HUB_NAME])
def count(request):
    if request.param == HUB_NAME:
        request.getfixturevalue("hub_file")
    return load_tokenizer(request.param)


@pytest.mark.parametrize("name", ["o200k_base", "gpt-4o", "gpt-4o-2024-08-06"])
def test_tiktoken_is_named_by_encoding_or_model(name):
    assert load_tokenizer(name)("abab c") == 4


def test_a_model_is_named_by_hub_name_file_or_folder(hub_file):
    for name in (HUB_NAME, str(hub_file), str(hub_file.parent)):
        assert load_tokenizer(name)("Hello, world!") == 4


def test_a_folder_that_begins_like_an_openai_model_is_a_folder(hub_file, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("gpt-4o-tuned").mkdir()
    shutil.copy(hub_file, "gpt-4o-tuned")
    for name in ("gpt-4o-tuned", "gpt-4o-tuned/tokenizer.json"):
        assert load_tokenizer(name)("Hello, world!") == 4


def test_a_files_truncation_and_padding_do_not_change_the_count(hub_file, tmp_path):
    tokenizer = Tokenizer.from_file(hub_file)
    tokenizer.truncation, tokenizer.padding = Truncation(max_length=8), Padding(length=8)
    tokenizer.save(tmp_path / "tokenizer.json")
    count = load_tokenizer(str(tmp_path))
    assert (count(" train"), count(" train" * 100)) == (1, 100)


def test_empty_text_costs_nothing(count):
    assert count("") == 0


def test_a_special_tokens_name_is_text(count):
    assert count(SPECIAL) == count("<|") + count("endoftext") + count("|>")


def test_a_lone_surrogate_is_counted(count):
    assert count("a\ud83db") == 3


@pytest.mark.parametrize("character", ["a", " ", "\n", "7", "語"])
def test_megabytes_without_a_break_are_counted(count, character):
    assert count(character * 2**21) == pytest.approx(count(character * 2**10) * 2**11, rel=0.01)


def test_threads_share_one_load(encodings):
    loads, together = [], threading.Barrier(8)
    encodings["o200k_base"] = lambda: loads.append(1) or small_encoding()

    def load(_):
        together.wait()
        return load_tokenizer("o200k_base")

    with ThreadPoolExecutor(8) as pool:
        counters = set(pool.map(load, range(8)))
        assert len(counters) == len(loads) == 1
        assert list(pool.map(counters.pop(), ["ab" * size for size in range(200)])) == list(range(200))


@pytest.mark.parametrize("name", ["", "no such model", "missing/tokenizer.json", "empty", "broken.json"])
def test_a_name_that_cannot_be_loaded_is_explained(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("empty").mkdir()
    Path("broken.json").write_text("{}")
    with pytest.raises(ConfigurationError, match=f"Cannot load the tokenizer '{name}'.*The cause: ."):
        load_tokenizer(name)


def test_a_failed_download_is_tried_again(encodings):
    def fail():
        raise ConnectionError("no route")

    encodings["o200k_base"] = fail
    with pytest.raises(ConfigurationError, match="no route"):
        load_tokenizer("o200k_base")
    encodings["o200k_base"] = small_encoding
    assert load_tokenizer("o200k_base")("ab") == 1


def test_without_the_extra_the_module_imports_and_gives_the_install_command():
    program = (
        "import sys; sys.modules.update(tiktoken=None, tokenizers=None)\n"
        "from chatkeep.context.tokenizers import load_tokenizer; load_tokenizer('o200k_base')"
    )
    last_line = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True).stderr.splitlines()[-1]
    assert "ConfigurationError" in last_line and last_line.endswith("pip install '.[tokenizers]'")


@pytest.mark.parametrize("workers", [1, 2])
def test_the_servers_tokenizer_counts_its_contexts_and_turns(store, hub_file, scripted_model, workers):
    options = ("--tokenizer", hub_file, "--context-tokens", 107, "--workers", workers)
    with Server(store, *options, env=scripted_model.environment) as server:
        api = server.as_user()
        create(api, "s", messages=[user("Hello, world!")])
        assert body(api.get(session_path("s", "/context"), params={"max_tokens": 100}))["tokens"] == 4 + 6
        assert "about 108 tokens" in error(ask(api, user(" train" * 102)), 400)["message"]
        body(ask(api, user(" train" * 100)))
        assert scripted_model.requests[-1]["messages"] == [user(" train" * 100)]


def test_a_caller_names_a_tokenizer_for_one_context(chat):
    chat.append(*[user("abab c")] * 300)
    found = chat.context(2000, tokenizer="o200k_base")
    assert found["tokens"] == (4 + 6) * len(found["messages"]) and found["dropped"] == 300 - len(found["messages"]) > 0
    with pytest.raises(ConfigurationError, match="Cannot load the tokenizer"):
        chat.context(tokenizer="missing/tokenizer.json")
    with pytest.raises(InvalidRequest, match="not both"):
        chat.context(tokenizer="o200k_base", count_tokens=len)


@pytest.mark.anyio
async def test_an_async_caller_names_one_too(async_keep, user_name):
    chat = await async_keep.user(user_name).session("trip")
    await chat.append(user("abab c"))
    assert (await chat.context(tokenizer="o200k_base"))["tokens"] == 4 + 6
