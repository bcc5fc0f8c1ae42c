"""The manual's examples run, and its links lead somewhere."""

import contextlib
import os
import re
import signal
import socket
import subprocess
import sys
import textwrap
from pathlib import Path
from typing import NamedTuple

import pytest

from tests.support.servers import Server, clean_environment, make_key

ROOT = Path(__file__).resolve().parents[1]
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted(ROOT.glob("docs/*.md"))]

_FENCED = re.compile(r"^( *)```(\w*)[^\n]*\n(.*?)^\1```$", re.MULTILINE | re.DOTALL)
_BLOCK_SECONDS = 120

# Each interpreter reads file names from the socket whose number it is given, and answers when one has run.
_BASH = 'channel=$1; while read -r -u "$channel" block; do source "$block"; echo >&"$channel"; done'
_PYTHON = """
def _run_blocks():
    import ast, asyncio, os, pathlib, sys
    channel = int(sys.argv.pop())
    with asyncio.Runner() as runner, open(channel) as names:
        for name in map(str.strip, names):
            code = compile(pathlib.Path(name).read_text(), name, "exec", ast.PyCF_ALLOW_TOP_LEVEL_AWAIT)
            if awaiting := eval(code, globals()):
                runner.run(awaiting)
            os.write(channel, b"\\n")
_run_blocks()
"""
_INTERPRETERS = {"sh": ["bash", "-e", "-c", _BASH, "bash"], "python": [sys.executable, "-c", _PYTHON]}


class Block(NamedTuple):
    language: str
    line: int
    code: str


def blocks_of(text):
    return [
        Block(found[2], text.count("\n", 0, found.start(3)) + 1, textwrap.dedent(found[3]))
        for found in _FENCED.finditer(text)
        if found[2] in _INTERPRETERS
    ]


@contextlib.contextmanager
def interpreter(language, **options):
    """Yield a function that runs a file in one lasting process, and says whether it ran to its end."""
    ours, theirs = socket.socketpair()
    with theirs:
        command = [*_INTERPRETERS[language], str(theirs.fileno())]
        process = subprocess.Popen(command, pass_fds=[theirs.fileno()], start_new_session=True, **options)

    def run(path):
        ours.sendall(f"{path}\n".encode())
        return bool(ours.recv(1))

    try:
        with ours:
            ours.settimeout(_BLOCK_SECONDS)
            yield run
        assert process.wait(_BLOCK_SECONDS) == 0
    finally:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)  # Its own group, with whatever an example left running.
        process.wait()


def run_examples(text, folder, environment):
    """The examples' output is the test's, so pytest shows it on a failure."""
    (folder / "work").mkdir()
    options = {"cwd": folder / "work", "env": environment, "stdin": subprocess.DEVNULL}
    with interpreter("sh", **options) as sh, interpreter("python", **options) as python:
        for language, line, code in blocks_of(text):
            path = folder / f"block-{line}"
            path.write_text("\n" * (line - 1) + code)  # Errors then give the page's line numbers.
            assert {"sh": sh, "python": python}[language](path), f"the {language} block at line {line} failed"


def anchors_of(page):
    headings = re.findall(r"^#+ (.*)", _FENCED.sub("", page.read_text()), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def broken_links(page):
    prose = re.sub(r"`[^`\n]*`", "", _FENCED.sub("", page.read_text()))
    for link in re.findall(r"\]\((?!\w+:)([^)\s]+)\)", prose):
        path, _, anchor = link.partition("#")
        target = page.parent / path if path else page
        if not target.exists() or (anchor and anchor not in anchors_of(target)):
            yield link


@pytest.mark.parametrize("page", [page for page in PAGES if blocks_of(page.read_text())], ids=lambda page: page.name)
def test_the_examples_run(page, tmp_path, sqlite_store, scripted_model):
    with Server(sqlite_store, env=scripted_model.environment, upkeep=True) as server:
        environment = clean_environment(
            PATH=f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
            CHATKEEP_URL=server.url,
            CHATKEEP_KEY=make_key(sqlite_store, "--user", "me"),
            CHATKEEP_SERVICE_KEY=server.service_key,
            CHATKEEP_DB=sqlite_store,
        )
        run_examples(page.read_text(), tmp_path, environment)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_relative_links_resolve(page):
    assert list(broken_links(page)) == []


@pytest.mark.parametrize(("language", "failing"), [("sh", "false\ntrue"), ("python", "await asyncio.sleep(1 / 0)")])
def test_blocks_run_in_order_with_shared_state_until_one_fails(tmp_path, language, failing):
    blocks = [
        ("sh", "word=kept"),
        ("python", "import asyncio, pathlib; note = pathlib.Path('note'); note.touch()"),
        ("console", "false"),
        ("sh", "test -e note; echo $word > note"),
        ("python", "assert await asyncio.to_thread(note.read_text) == 'kept\\n'"),
        (language, failing),
    ]
    with pytest.raises(AssertionError, match="line 17 failed"):
        run_examples("".join(f"```{kind}\n{code}\n```\n" for kind, code in blocks), tmp_path, clean_environment())


def test_a_missing_page_or_heading_is_a_broken_link(tmp_path):
    page = tmp_path / "a.md"
    page.write_text("# Ids, `times`\n[a](#ids-times) [b](a.md#none) [c](b.md) [d](https://example.com)")
    assert list(broken_links(page)) == ["a.md#none", "b.md"]
