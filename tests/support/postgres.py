"""PostgreSQL for tests: a throwaway cluster, or the server that CHATKEEP_TEST_POSTGRES names."""

import asyncio
import os
import pwd
import secrets
import shutil
import socket
import subprocess
import tempfile
from pathlib import Path
from urllib.parse import urlsplit

import asyncpg

HOW_TO_GET = (
    "PostgreSQL was not found. Install it (apt-get install postgresql, or brew install postgresql), "
    "or set CHATKEEP_TEST_POSTGRES to the URL of a server where the tests may create databases."
)


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


def find_programs():
    """The folder of initdb and pg_ctl. Debian keeps them outside PATH."""
    if on_path := shutil.which("initdb"):
        return Path(on_path).resolve().parent
    debian = sorted(Path("/usr/lib/postgresql").glob("*/bin/initdb"), key=lambda path: float(path.parts[-3]))
    return debian[-1].parent if debian else None


def unprivileged():
    """Arguments for subprocess. PostgreSQL and PgBouncer refuse to run as root."""
    if os.geteuid() != 0:
        return {}
    nobody = pwd.getpwnam("nobody")
    return {"user": nobody.pw_uid, "group": nobody.pw_gid, "extra_groups": []}


def run_sql(url, sql, *args):
    async def run():
        connection = await asyncpg.connect(url, statement_cache_size=0)
        try:
            return [tuple(row) for row in await connection.fetch(sql, *args)]
        finally:
            await connection.close()

    return asyncio.run(run())


class Postgres:
    """A server in which databases can be made."""

    def __init__(self, url):
        self.url = url
        self._databases = []

    def new_database(self):
        name = f"chatkeep_test_{secrets.token_hex(6)}"
        run_sql(self.url, f"CREATE DATABASE {name} ENCODING 'UTF8' TEMPLATE template0")
        self._databases.append(name)
        return urlsplit(self.url)._replace(path=f"/{name}").geturl()

    def close(self):
        for name in self._databases:
            run_sql(self.url, f"DROP DATABASE {name} WITH (FORCE)")


class Cluster(Postgres):
    """A cluster of our own with default durability, which a test may also stop and start."""

    def __init__(self, parent_folder=None, primary=None):
        self._programs = find_programs()
        self.folder = Path(tempfile.mkdtemp(prefix="chatkeep-pg-", dir=parent_folder))
        if account := unprivileged():
            os.chown(self.folder, account["user"], account["group"])
        self.port = free_port()
        super().__init__(f"postgresql://chatkeep@127.0.0.1:{self.port}/postgres")
        if primary:
            self._run(
                "pg_basebackup", f"--dbname={primary.url}", "--write-recovery-conf", "--checkpoint=fast", "--no-sync"
            )
        else:
            self._run("initdb", "--username=chatkeep", "--auth=trust", "--encoding=UTF8", "--locale=C", "--no-sync")
        self.start()

    def standby(self):
        return Cluster(primary=self)

    def promote(self):
        self._run("pg_ctl", "promote", "--wait")

    def start(self):
        options = f"-p {self.port} -c listen_addresses=127.0.0.1 -c unix_socket_directories=''"
        self._run("pg_ctl", "start", "--wait", "--log", self.folder / "log", "--options", options)

    def stop(self, mode="fast"):
        """`immediate` is a crash, which the next start recovers from."""
        self._run("pg_ctl", "stop", "--wait", "--mode", mode)

    def close(self):
        if (self.folder / "data" / "postmaster.pid").exists():
            self.stop("immediate")
        shutil.rmtree(self.folder)

    def _run(self, program, *args):
        command = [self._programs / program, "--pgdata", self.folder / "data", *args]
        done = subprocess.run(command, capture_output=True, text=True, cwd=self.folder, **unprivileged())
        if done.returncode:
            raise RuntimeError(f"{program} failed: {done.stdout}{done.stderr}")


def open_postgres():
    """None if there is none to be had."""
    if url := os.environ.get("CHATKEEP_TEST_POSTGRES"):
        return Postgres(url)
    return Cluster() if find_programs() else None
