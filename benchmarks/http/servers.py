"""A contender's processes: starting, suspending and measuring them."""

import contextlib
import os
import signal
import subprocess
import time

import psutil

from benchmarks.http.client import Client, Request, WrongAnswer
from tests.support.postgres import Cluster, free_port

_START_SECONDS = 180
_SETTLE_SECONDS = 3
_NO_TELEMETRY = {
    "DO_NOT_TRACK": "1",
    "OTEL_SDK_DISABLED": "true",
    "AGNO_TELEMETRY": "false",
    "LANGSMITH_TRACING": "false",
    "LANGGRAPH_CLI_NO_ANALYTICS": "1",
    "LANGGRAPH_NO_VERSION_CHECK": "true",
    "HF_HUB_OFFLINE": "1",
    "NO_GCE_CHECK": "true",
}


class Server:
    """Subclasses give `name`, `command()`, `seed(sessions)` and `apis`, a dictionary by contender name."""

    health_path = "/health"
    uses_postgres = False
    seeding_connections = 8
    users = 1

    def __init__(self, parent_folder):
        self.folder = parent_folder / self.name
        self.port = free_port()
        self.client = Client(self.port, self.seeding_connections)
        self._process = self._cluster = None

    @property
    def api(self):
        """The server's own API, through which results are checked."""
        return self.apis[self.name]

    def environment(self):
        return {}

    def prepare(self):
        """Put what the server needs into its folder."""

    def set_up(self):
        """Make the store, by starting once."""
        self.folder.mkdir()
        if self.uses_postgres:
            self._cluster = Cluster(self.folder.parent)
            self.postgres_url = self._cluster.new_database()
        self.prepare()
        self.start()
        self.stop()

    def start(self):
        """Return the seconds to the first answer."""
        # Nothing is inherited, so no key, proxy or setting of the user's reaches a contender.
        inherited = {"PATH": os.environ["PATH"], "HOME": str(self.folder), "TMPDIR": str(self.folder)}
        log = self.folder / "log"
        began = time.perf_counter()
        with log.open("a") as output:
            self._process = subprocess.Popen(
                [str(part) for part in self.command()],
                cwd=self.folder,
                env=inherited | _NO_TELEMETRY | self.environment(),
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                start_new_session=True,
            )
        while self._process.poll() is None and time.perf_counter() < began + _START_SECONDS:
            with contextlib.suppress(OSError, WrongAnswer):
                if self.client.status(Request("GET", self.health_path)) == 200:
                    return time.perf_counter() - began
            time.sleep(0.005)
        raise RuntimeError(f"{self.name} did not start:\n{log.read_text()[-3000:]}")

    def stop(self):
        if self._process is not None and self._process.poll() is None:
            os.killpg(self._process.pid, signal.SIGKILL)
            self._process.wait()

    def close(self):
        self.stop()
        if self._cluster is not None:
            self.resume()
            self._cluster.close()

    def suspend(self):
        self._each(psutil.Process.suspend)

    def resume(self):
        self._each(psutil.Process.resume)

    @contextlib.contextmanager
    def awake(self):
        self.resume()
        try:
            yield self
        finally:
            self.suspend()

    def settle(self):
        """Wait for background work, such as timers that fell due while it was suspended."""
        deadline, before = time.monotonic() + _SETTLE_SECONDS, None
        while before != (before := self.cpu_seconds()) and time.monotonic() < deadline:
            time.sleep(0.03)

    def cpu_seconds(self):
        return sum(self._each(lambda process: sum(process.cpu_times()[:2])))

    def memory_bytes(self):
        return sum(self._each(lambda process: process.memory_info().rss, with_database=False))

    def _each(self, action, with_database=True):
        pids = [self._process.pid] if self._process is not None and self._process.poll() is None else []
        if with_database and self._cluster is not None:
            pids.append(int((self._cluster.folder / "data" / "postmaster.pid").read_text().split()[0]))
        results = []
        for root in map(psutil.Process, pids):
            results.append(action(root))  # First, so that a suspended parent cannot start a child that we miss.
            for child in root.children(recursive=True):
                with contextlib.suppress(psutil.NoSuchProcess):
                    results.append(action(child))
        return results
