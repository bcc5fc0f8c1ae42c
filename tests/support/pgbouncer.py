"""A real PgBouncer in transaction mode, in front of one database."""

import contextlib
import os
import shutil
import socket
import subprocess
import tempfile
from pathlib import Path
from urllib.parse import unquote, urlsplit

from tests.support.postgres import free_port, unprivileged
from tests.support.stores import wait_until

HOW_TO_GET = "PgBouncer was not found. Install it (apt-get install pgbouncer, or brew install pgbouncer)."


def find_pgbouncer():
    return shutil.which("pgbouncer", path=f"{os.environ['PATH']}:/usr/sbin")


@contextlib.contextmanager
def pooled(url, server_connections):
    """Yield a URL that reaches the same database through the pooler."""
    target, port = urlsplit(url), free_port()
    login = f"user={unquote(target.username)}" + (f" password={unquote(target.password)}" if target.password else "")
    with tempfile.TemporaryDirectory(prefix="chatkeep-pgbouncer-") as folder:
        if account := unprivileged():
            os.chown(folder, account["user"], account["group"])
        config = Path(folder, "pgbouncer.ini")
        config.write_text(
            "[databases]\n"
            f"pooled = host={target.hostname} port={target.port or 5432} dbname={target.path[1:]} {login}\n"
            f"[pgbouncer]\nlisten_addr = 127.0.0.1\nlisten_port = {port}\nunix_socket_dir =\nauth_type = any\n"
            f"pool_mode = transaction\ndefault_pool_size = {server_connections}\n"
        )
        with subprocess.Popen([find_pgbouncer(), "--quiet", config], cwd=folder, **account) as process:
            try:
                wait_until(lambda: _is_listening(port))
                yield f"postgresql://chatkeep@127.0.0.1:{port}/pooled"
            finally:
                process.kill()


def _is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0
