"""Chatkeep's own commands and servers, run as the processes that users run."""

import os
import re
import secrets
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import apsw
import httpx

from tests.support.postgres import run_sql

COMMAND = [sys.executable, "-m", "chatkeep"]
_START_SECONDS = 60


def clean_environment(**added):
    return {name: value for name, value in os.environ.items() if not name.startswith("CHATKEEP_")} | added


def cli(*args, check=True, env=None, **options):
    done = subprocess.run(
        [*COMMAND, *map(str, args)],
        capture_output=True,
        text=True,
        env=clean_environment(**(env or {})),
        timeout=120,
        **options,
    )
    assert not check or done.returncode == 0, done.stderr
    return done


def make_key(store, *args):
    return cli("keys", "create", "--db", store, *args).stdout.strip()


def query(store, sql):
    """Run SQL on a store from outside, for tests of what is really in it."""
    if str(store).startswith("postgres"):
        return run_sql(store, sql)
    connection = apsw.Connection(str(store))
    try:
        connection.set_busy_timeout(10_000)
        return connection.execute(sql).fetchall()
    finally:
        connection.close()


class Server:
    """`chatkeep serve` on a free port. It keeps that port when it is started again."""

    def __init__(self, store, *options, env=None, upkeep=False, **process_options):
        self.store = str(store)
        self.port = 0
        self._options = [str(option) for option in options]
        environment = clean_environment(CHATKEEP_TEST_UPKEEP="on" if upkeep else "off", **(env or {}))
        self._process_options = {"env": environment, **process_options}
        self._folder = tempfile.TemporaryDirectory(prefix="chatkeep-server-")
        self._stdout, self._stderr = Path(self._folder.name, "out"), Path(self._folder.name, "log")
        self._clients = []
        self._service_key = None
        self.process = None

    def __enter__(self):
        try:
            self.start()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_):
        for client in self._clients:
            client.close()
        self.kill()
        self._folder.cleanup()

    def start(self):
        command = [*COMMAND, "serve", "--db", self.store, "--port", str(self.port), *self._options]
        with self._stdout.open("w") as stdout, self._stderr.open("a") as stderr:
            # In a process group of its own, so that `kill` reaches its workers and nothing else.
            self.process = subprocess.Popen(
                command, stdout=stdout, stderr=stderr, start_new_session=True, **self._process_options
            )
        deadline = time.monotonic() + _START_SECONDS
        while not (address := re.search(r"(http://127\.0\.0\.1:(\d+))/docs", self.output)):
            assert self.process.poll() is None and time.monotonic() < deadline, self.log
            time.sleep(0.01)
        self.url, self.port = address[1], int(address[2])
        with httpx.Client(trust_env=False, verify=False) as client:
            client.get(f"{self.url}/health", timeout=_START_SECONDS).raise_for_status()

    def stop(self):
        """Shut down gracefully, and return the exit status."""
        self.process.terminate()
        return self.process.wait(_START_SECONDS)

    def kill(self):
        if self.process is not None and self.process.poll() is None:
            os.killpg(self.process.pid, signal.SIGKILL)
            self.process.wait()

    @property
    def output(self):
        return self._stdout.read_text()

    @property
    def log(self):
        return self._stderr.read_text()

    @property
    def service_key(self):
        self._service_key = self._service_key or make_key(self.store, "--service")
        return self._service_key

    def client(self, key=None, **headers):
        """Header names are written with underscores: `x_app_id="shop"`."""
        headers = {name.replace("_", "-"): value.encode() for name, value in headers.items()}
        if key is not None:
            headers["authorization"] = f"Bearer {key}"
        # There is no TLS on loopback, and loading the certificates would be most of a short test.
        client = httpx.Client(base_url=self.url, headers=headers, timeout=60, trust_env=False, verify=False)
        self._clients.append(client)
        return client

    def as_user(self, name=None):
        """A client for one user, by default a new one, through the service key."""
        return self.client(self.service_key, x_on_behalf_of=name or f"user-{secrets.token_hex(6)}")
