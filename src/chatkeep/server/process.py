"""Running the app under uvicorn, in one process or several."""

import functools
import gc
import multiprocessing
import os
import signal
import socket
import sys
import tempfile
import threading
from typing import Any, cast

import uvicorn
from uvicorn.config import STARTUP_FAILURE
from uvicorn.supervisors import Multiprocess

from chatkeep.context.costs import counter_for
from chatkeep.model.errors import ConfigurationError
from chatkeep.server.app import App
from chatkeep.server.http_protocol import GuardedProtocol
from chatkeep.server.settings import Settings
from chatkeep.server.telemetry import SHARED_METRICS_FOLDER, logging_config

_BACKLOG = 2048
_SWITCH_SECONDS = 0.0001  # How long work on a thread may keep the event loop waiting. Python's default is 5 ms.


def listen(host: str, port: int) -> socket.socket:
    """Connections queue from here on, so the address can be announced before the workers are up."""
    if not host or not host.isascii():  # An empty one would mean every address.
        raise ConfigurationError("--host must be an IP address or an ASCII host name.")
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        return socket.create_server((host, port), family=family, backlog=_BACKLOG)
    except OSError as error:
        reason = os.strerror(error.errno) if error.errno and error.errno > 0 else error.strerror
        raise ConfigurationError(f"Cannot listen on {host}:{port}: {reason}. Check --host and --port.") from error


def serve(listener: socket.socket, location: str, settings: Settings, workers: int, log_level: str) -> bool:
    """Serve until told to stop, then finish the requests in progress. Return whether the server started."""
    config = uvicorn.Config(
        functools.partial(_make_app, location, settings),
        factory=True,
        http=cast(Any, functools.partial(GuardedProtocol, patience_seconds=settings.client_timeout)),
        ws="none",
        lifespan="on",
        workers=workers,
        backlog=_BACKLOG,
        log_config=logging_config(log_level),
        access_log=False,
        proxy_headers=False,
        server_header=False,
        timeout_keep_alive=max(1, round(settings.client_timeout)),
        timeout_graceful_shutdown=settings.shutdown_timeout,
    )
    if workers == 1:
        server = uvicorn.Server(config)
        # uvicorn raises the signal again at the end, which would look like a crash.
        for stop in (signal.SIGINT, signal.SIGTERM):
            signal.signal(stop, server.handle_exit)
        server.run([listener])
        return server.started
    with tempfile.TemporaryDirectory(prefix="chatkeep-metrics-") as folder:
        os.environ[SHARED_METRICS_FOLDER] = folder
        supervisor = _Supervisor(config, [listener])
        supervisor.run()
    return all(worker.exitcode != STARTUP_FAILURE for worker in supervisor.processes)


class _Supervisor(Multiprocess):
    def terminate_all(self) -> None:
        for listener in self.sockets:
            listener.close()  # Otherwise new clients would queue for workers that take no more.
        super().terminate_all()


def _stop_with(parent: multiprocessing.process.BaseProcess) -> None:
    parent.join()
    os.kill(os.getpid(), signal.SIGTERM)


def _make_app(location: str, settings: Settings) -> App:
    if parent := multiprocessing.parent_process():
        threading.Thread(target=_stop_with, args=(parent,), daemon=True).start()
    counter_for(settings.tokenizer)  # A worker is a new process, whose first request would wait for this.
    app = App(location, settings)
    sys.setswitchinterval(_SWITCH_SECONDS)
    gc.freeze()  # What is loaded by now lives for good, so collections need not walk it.
    return app
