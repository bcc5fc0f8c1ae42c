"""Whole programs that use the API: how they load, exit, fork and type-check."""

import json
import re
import signal
import subprocess
import sys
import textwrap

import pytest

from chatkeep import Chatkeep
from tests.support.api import texts, user
from tests.support.servers import clean_environment
from tests.support.stores import files_holding, held_snapshot

PRELUDE = """
import json, os, sys
from chatkeep import Chatkeep, errors
options, name = json.loads(sys.argv[1]), sys.argv[2]
keep = Chatkeep(**options)
def say(text, keep=keep):
    return keep.user(name).session("trip").append({"role": "user", "content": text})
"""


def start(program, options, name="alice", **environment):
    command = [sys.executable, "-W", "error", "-W", "ignore:This process:DeprecationWarning", "-c"]
    return subprocess.Popen(
        [*command, PRELUDE + textwrap.dedent(program), json.dumps(options), name],
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        env=clean_environment(**environment),
    )


def finish(process):
    with process:
        try:
            output, complaints = process.communicate(timeout=50)
        finally:
            process.kill()
    assert (process.returncode, complaints) == (0, "")
    return output


def test_embedded_use_loads_no_server_and_no_framework(sqlite_store):
    loaded = finish(start("say('Hi'); print(*sys.modules)", {"location": sqlite_store})).split()
    unwanted = r"chatkeep\.(server|cli)\b|starlette|uvicorn|aiohttp|asyncpg|pydantic|openai|agents|lang|typer|rich|jwt"
    assert [name for name in loaded if re.match(unwanted, name)] == []


def test_a_keep_that_is_never_closed_works_to_the_end_and_exits_cleanly(keep_options, chat, user_name):
    program = """
        import atexit, threading
        say("main")
        atexit.register(say, "at exit")
        threading.Thread(target=lambda: (threading.main_thread().join(), say("long" * 100_000))).start()
    """
    finish(start(program, keep_options, user_name))
    assert texts(chat.messages()) == ["main", "long" * 100_000, "at exit"]


def test_deleted_text_leaves_the_files_at_exit_though_another_process_has_them_open(http_server, user_name):
    program = "say('kilimanjaro'); keep.user(name).session('trip').delete()"
    finish(start(program, {"location": http_server.store}, user_name))
    assert files_holding(http_server.store, "kilimanjaro") == []


def test_a_long_reader_does_not_hold_up_the_exit(sqlite_store):
    with Chatkeep(sqlite_store) as keep, held_snapshot(sqlite_store):
        finish(start("say('Hi')", {"location": sqlite_store}))
        assert texts(keep.user("alice").session("trip").messages()) == ["Hi"]


def test_ctrl_c_ends_a_call_to_a_silent_server(proxy):
    program = """
        import signal
        signal.signal(signal.SIGINT, signal.default_int_handler)
        try:
            with keep:
                keep.users()
        except KeyboardInterrupt:
            print("interrupted")
    """
    proxy.faults.append("hold")
    process = start(program, {"location": proxy.url, "key": "k"})
    proxy.holding.wait(50)
    process.send_signal(signal.SIGINT)
    assert finish(process) == "interrupted\n"


def test_forking_before_and_after_first_use_harms_neither_side(keep_options, chat, user_name):
    program = """
        def in_child(text, keep):
            if os.fork() == 0:
                try:
                    say(text, keep)
                except errors.ConfigurationError as error:
                    print(error)
                sys.exit()
            assert os.wait()[1] == 0
        in_child("before", keep)
        say("parent")
        in_child("inherited", keep)
        in_child("new", Chatkeep(**options))
        say("again")
        keep.close()
        in_child("closed", Chatkeep(**options))
    """
    refusals = finish(start(program, keep_options, user_name)).count("was open when the process forked")
    while_open = [] if keep_options["location"].endswith(".db") else ["inherited", "new"]
    assert texts(chat.messages()) == ["before", "parent", *while_open, "again", "closed"]
    assert refusals == 2 - len(while_open)


@pytest.mark.parametrize("lifespan", ["chats.lifespan", "None"])
def test_the_server_mounts_in_fastapi(sqlite_store, lifespan):
    program = f"""
        import socket, threading, fastapi, uvicorn
        from chatkeep import create_app
        chats = create_app(options["location"])
        app = fastapi.FastAPI(lifespan={lifespan})
        app.mount("/chats", chats)
        server = uvicorn.Server(uvicorn.Config(app, log_level="warning", ws="none"))
        listener = socket.create_server(("127.0.0.1", 0))
        def visit():
            try:
                key = keep.user(name).token(scopes=["read", "chat", "append"])["token"]
                with Chatkeep(f"http://127.0.0.1:{{listener.getsockname()[1]}}/chats", key=key) as mounted:
                    mounted.user().session("a/b").append({user("Hi")})
            finally:
                server.should_exit = True
        threading.Thread(target=visit).start()
        server.run([listener])
    """
    finish(start(program, {"location": sqlite_store}))
    with Chatkeep(sqlite_store) as keep:
        assert texts(keep.user("alice").session("a/b").messages()) == ["Hi"]


TYPED_PROGRAM = """
from typing import assert_type
import pydantic
import chatkeep
from chatkeep import AsyncChatkeep, Chat, Chatkeep, Entry, SessionInfo, errors

def sync(sdk_object: pydantic.BaseModel) -> None:
    with Chatkeep("chat.db") as keep:
        chat = assert_type(keep.user("alice").session("trip"), Chat)
        assert_type(chat.append({"role": "user"}, sdk_object, [sdk_object], chat.messages()), list[Entry])
        assert_type(chat.fork().messages(latest=2)[0]["seq"], int)
        assert_type(keep.user().sessions(limit=1), list[SessionInfo])
        assert_type(errors.NotFound("").param, str | None)
        # Strict mode reports an ignore that is not needed, so each of these must be flagged.
        chat.messages(latest="2")  # type: ignore[arg-type]
        chat.messages(newest=2)  # type: ignore[call-arg]
        chat.append(5)  # type: ignore[arg-type]
        chat.info()["title"] + 1  # type: ignore[operator]
        chatkeep.Chatkeeper  # type: ignore[attr-defined]

async def not_sync() -> None:
    async with AsyncChatkeep("chat.db") as keep:
        assert_type(await (await keep.user("alice").session("trip")).messages(), list[Entry])
"""


def test_a_users_program_gets_real_types(tmp_path, pytestconfig):
    (tmp_path / "program.py").write_text(TYPED_PROGRAM)
    cache = pytestconfig.cache.mkdir("mypy")
    command = [sys.executable, "-m", "mypy", "--strict", f"--cache-dir={cache}", "program.py"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout
