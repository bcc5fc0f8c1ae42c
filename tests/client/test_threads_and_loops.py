import asyncio
import contextlib
import gc
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from chatkeep import AsyncChatkeep, Chatkeep, errors
from tests.support.api import texts, user
from tests.support.stores import files_holding, files_of, wait_until


def test_many_threads_share_a_new_keep_and_one_session(keep_options, user_name):
    def talk(name):
        chat = keep.user(user_name).session("trip")
        for turn in range(5):
            chat.append(user(f"{name}{turn}"))

    with contextlib.closing(Chatkeep(**keep_options)) as keep, ThreadPoolExecutor(8) as pool:
        list(pool.map(talk, "abcdefgh"))
        found = texts(keep.user(user_name).session("trip").messages())
    assert sorted(found, key=lambda text: text[0]) == [f"{name}{turn}" for name in "abcdefgh" for turn in range(5)]


@pytest.mark.anyio
async def test_the_sync_form_works_inside_a_running_loop(chat):
    assert chat.append(user("Hi")) == chat.messages()


def test_the_async_form_outlives_each_loop(async_keep, user_name):
    chat = asyncio.run(async_keep.user(user_name).session("trip"))
    for text in "ab":
        asyncio.run(chat.append(user(text)))
    assert texts(asyncio.run(chat.messages())) == ["a", "b"]


@pytest.mark.anyio
async def test_an_embedded_sqlite_read_never_leaves_the_callers_loop(sqlite_store):
    async with AsyncChatkeep(sqlite_store) as keep:
        chat = await keep.user("alice").session("trip")
        with pytest.raises(StopIteration):
            chat.messages().send(None)


@pytest.mark.anyio
async def test_a_cancelled_write_has_landed_or_never_will(async_keep, user_name):
    chat = await async_keep.user(user_name).session("trip")
    for turn in range(10):
        writing = asyncio.create_task(chat.append(user("cancelled")))
        await asyncio.sleep(turn / 5000)
        writing.cancel()
        await asyncio.wait([writing])
        await chat.append(user("next"), expected_head_id=(await chat.info())["head_id"])
    assert texts(await chat.messages(latest=1)) == ["next"]


@pytest.fixture
async def held(proxy, http_server, user_name):
    """A session whose next request the proxy holds."""
    async with AsyncChatkeep(proxy.url, key=http_server.service_key) as keep:
        chat = await keep.user(user_name).session("trip")
        proxy.faults.append("hold")
        yield keep, chat
        proxy.release.set()


async def reaching(proxy, work):
    task = asyncio.create_task(work)
    assert await asyncio.to_thread(proxy.holding.wait, 60)
    return task


async def is_waiting(task):
    return not (await asyncio.wait([task], timeout=0.05))[0]


@pytest.mark.anyio
async def test_a_cancelled_read_does_not_wait_for_the_server(proxy, held):
    reading = await reaching(proxy, held[1].messages())
    reading.cancel()
    await asyncio.wait([reading], timeout=20)
    assert reading.cancelled()


@pytest.mark.anyio
async def test_a_cancelled_write_waits_for_the_attempt_that_was_sent(proxy, held):
    writing = await reaching(proxy, held[1].append(user("Hi")))
    writing.cancel()
    assert await is_waiting(writing)
    proxy.release.set()
    await asyncio.wait([writing])
    assert writing.cancelled() and texts(await held[1].messages()) == ["Hi"]


@pytest.mark.anyio
async def test_a_cancelled_write_is_not_retried(proxy, held):
    proxy.faults[0] = (503, {"retry-after": "30"}, b"")
    writing = asyncio.create_task(held[1].append(user("Hi")))
    await asyncio.to_thread(wait_until, lambda: not proxy.faults)
    writing.cancel()
    await asyncio.wait([writing])
    assert await held[1].messages() == []


@pytest.mark.anyio
async def test_close_waits_for_a_write_and_survives_being_cancelled(proxy, held):
    keep, chat = held
    writing = await reaching(proxy, chat.append(user("Hi")))
    first, second = asyncio.create_task(keep.close()), asyncio.create_task(keep.close())
    assert await is_waiting(first)
    first.cancel()
    assert await is_waiting(second)
    proxy.release.set()
    await second
    assert texts(await writing) == ["Hi"]


def test_writers_that_race_a_close_are_either_stored_or_told(keep_options, chat, user_name):
    acknowledged = []

    def write(racing):
        with pytest.raises(errors.ConfigurationError, match="closed"):
            while True:
                acknowledged.extend(racing.append(user("Hi")))

    with ThreadPoolExecutor(4) as pool, Chatkeep(**keep_options) as closing:
        writers = [pool.submit(write, closing.user(user_name).session("trip")) for _ in range(4)]
        wait_until(lambda: acknowledged)
    assert [writer.result() for writer in writers] == [None] * 4
    assert sorted(acknowledged, key=lambda one: one["seq"]) == chat.messages()


@pytest.mark.anyio
@pytest.mark.parametrize("was_used", [True, False])
async def test_a_closed_keep_refuses_reads_and_writes(keep_options, user_name, was_used):
    keep = AsyncChatkeep(**keep_options)
    alice = keep.user(user_name)
    if was_used:
        await alice.sessions()
    await keep.close()
    for call in (alice.sessions, alice.create_session):
        with pytest.raises(errors.ConfigurationError, match="closed"):
            await call()


def test_a_dropped_keep_lives_as_long_as_its_sessions_and_then_lets_go(keep_options, user_name):
    before = set(threading.enumerate())
    chat = Chatkeep(**keep_options).user(user_name).session("trip")
    gc.collect()
    chat.append(user("Hi"))
    assert set(threading.enumerate()) - before
    del chat
    wait_until(lambda: gc.collect() >= 0 and set(threading.enumerate()) <= before)


def test_deleted_text_is_out_of_the_files_after_close(sqlite_store):
    with Chatkeep(sqlite_store) as keep:
        chat = keep.user("alice").session("trip")
        secret, _ = chat.append(user("zanzibar"), user("timbuktu"))
        chat.delete_message(secret["id"])
    assert len(files_of(sqlite_store)) == 1
    assert files_holding(sqlite_store, "timbuktu") and not files_holding(sqlite_store, "zanzibar")
