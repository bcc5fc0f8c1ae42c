"""`kill -9` in the middle of writing."""

import os
import random
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest

from chatkeep.maintenance.upkeep import scrub, tidy
from chatkeep.model.limits import MIB
from tests.support.api import body
from tests.support.files import download, pdf, upload
from tests.support.load import NO_ANSWER, Writers
from tests.support.servers import Server, cli, make_key, query
from tests.support.stores import count, on_store, problems, wait_until

ROUNDS = int(os.environ.get("CHATKEEP_TEST_KILL_ROUNDS", "3"))


@pytest.mark.parametrize("with_files", [False, True], ids=["text", "files"])
def test_a_killed_server_loses_doubles_and_tears_nothing(store, with_files):
    key, chance, totals = make_key(store, "--user", "alice"), random.Random(0), Counter()
    with Server(store, "--log-level", "warning", upkeep=True) as server:
        for _ in range(ROUNDS):
            with Writers([server], key, count=32, sessions=24, with_files=with_files) as writers:
                writers.wait_for(32)
                time.sleep(chance.uniform(0, 0.2))
                server.kill()
                writers.wait_for(32, NO_ANSWER)
                server.start()
                writers.wait_for(32)
            totals["messages"] += writers.verify()
            totals["batches stored, but acknowledged only on retry"] += len(writers.replayed)
        assert count(store, "messages") == totals["messages"]
        assert cli("check", "--db", store).stdout == "The store is sound.\n"
    print(f"{ROUNDS} rounds: {dict(totals)}")


def test_a_server_that_is_killed_during_an_upload_shows_no_half_file(store, tmp_path):
    (spool := tmp_path / "spool").mkdir()
    acknowledged, large = pdf("acknowledged", 4 * MIB), pdf("large", 60 * MIB)
    with Server(store, env={"TMPDIR": str(spool)}) as server, ThreadPoolExecutor(1) as pool:
        kept = upload(api := server.as_user(), acknowledged)
        chunks = count(store, "file_chunks")
        cut_short = pool.submit(upload, api, large)
        wait_until(lambda: count(store, "file_chunks") > chunks)
        server.kill()
        assert isinstance(cut_short.exception(), httpx.TransportError)
        server.start()

        assert body(api.get("/v1/files"))["data"] == [kept] and download(api, acknowledged).content == acknowledged
        assert download(api, large).status_code == 404
        assert on_store(store, problems) == [] and list(spool.iterdir()) == []

        upload(api, large)
        query(store, "UPDATE files SET created_at = '2020-01-01T00:00:00Z'")
        on_store(store, tidy), on_store(store, scrub)
        assert download(api, large).content == large
        assert count(store, "files") == 2 and on_store(store, problems) == []
