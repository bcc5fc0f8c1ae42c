import contextlib
import json
import os
import signal
import subprocess
import sys

import pytest

from tests.operating.sockets import PATIENCE_SECONDS, begin_post, connect, read_answer, wait_until
from tests.support.servers import Server, query


def refuses_connections(server):
    try:
        connect(server).close()
    except ConnectionError:
        return True
    return False


@pytest.mark.parametrize(("workers", "stop"), [(1, signal.SIGTERM), (1, signal.SIGINT), (2, signal.SIGTERM)])
def test_a_request_in_flight_completes_and_the_store_is_closed(tmp_path, workers, stop):
    content = b'{"id":"late"}'
    with Server(tmp_path / "db", "--workers", workers) as server, begin_post(server, content) as connection:
        server.process.send_signal(stop)
        wait_until(lambda: refuses_connections(server))
        connection.sendall(content)
        assert read_answer(connection)[0] == 201
        assert server.process.wait(PATIENCE_SECONDS) == 0
        assert {json.loads(line)["level"] for line in server.log.splitlines()} == {"info"}
    if workers == 1:  # SQLite removes its log at the last close, which two that close at once can both miss.
        assert [path.name for path in tmp_path.iterdir()] == ["db"]
    assert query(server.store, "SELECT id FROM sessions") == [("late",)]


def test_workers_that_cannot_start_are_a_failure(tmp_path):
    program = (
        "from chatkeep.server import process, settings\n"
        "with process.listen('127.0.0.1', 0) as listener:\n"
        "    print(process.serve(listener, '.', settings.Settings(), 2, 'info'))"
    )
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, cwd=tmp_path, timeout=60)
    assert done.stdout == "False\n", done.stderr


def test_workers_stop_when_their_parent_is_killed(tmp_path):
    with Server(tmp_path / "db", "--workers", 2, env={"TMPDIR": str(tmp_path)}) as server:
        try:
            server.process.kill()
            wait_until(lambda: refuses_connections(server))
        finally:
            with contextlib.suppress(ProcessLookupError, PermissionError):
                os.killpg(server.process.pid, signal.SIGKILL)
            server.process.wait()
