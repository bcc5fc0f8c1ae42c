"""Running the contenders in turns."""

import contextlib
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from http.client import HTTPException
from statistics import median

from benchmarks.http.client import WrongAnswer
from benchmarks.http.load import apply_load

_REFUSALS = (WrongAnswer, OSError, HTTPException)


@dataclass
class Result:
    turns: list = field(default_factory=list)
    failure: str | None = None

    def median(self, figure):
        return None if self.failure else median(getattr(turn, figure) for turn in self.turns)


@dataclass
class Footprint:
    start_seconds: list = field(default_factory=list)
    idle_bytes: list = field(default_factory=list)


@contextlib.contextmanager
def running(servers, starts):
    """Start the servers and leave them suspended. Yields their footprints, by name."""
    with contextlib.ExitStack() as stack:
        for server in servers:
            stack.callback(server.close)
        _together(lambda server: server.set_up(), servers)
        footprints = {server.name: Footprint() for server in servers}
        for server in servers * starts:
            server.stop()
            with server.awake():
                footprints[server.name].start_seconds.append(server.start())
                server.settle()
                footprints[server.name].idle_bytes.append(server.memory_bytes())
        yield footprints


def time_operation(operation, servers, seconds, rounds):
    """Return a Result for each contender that has the operation, by name."""
    began = time.monotonic()
    trials, results, stored = {}, {}, {}
    for server in servers:
        if apis := {name: api for name, api in server.apis.items() if getattr(api, operation.trial.needs)}:
            stored[server] = operation.new_sessions(server.users)
            for name, api in apis.items():
                trials[name], results[name] = operation.trial(operation, server, api, stored[server]), Result()

    def attempt(name, step):
        if results[name].failure is None:
            try:
                step(trials[name])
            except _REFUSALS as error:
                results[name].failure = str(error)
            except (LookupError, TypeError, ValueError) as error:
                results[name].failure = f"an answer has the wrong shape: {error!r}"

    def names_at(server):
        return [name for name in server.apis if name in trials]

    def prepare(server):
        try:
            server.seed(stored[server])
        except _REFUSALS as error:
            for name in names_at(server):
                results[name].failure = f"seeding failed: {error}"
        for name in names_at(server):
            attempt(name, lambda trial: trial.check_before())

    def finish(server):
        for name in names_at(server):
            attempt(name, lambda trial: trial.check_after())
        _clear(server, stored[server])

    _together(prepare, stored)
    for _ in range(rounds):
        for name, result in results.items():
            attempt(name, lambda trial, result=result: _take_turn(trial, result, servers, seconds))
    _together(finish, stored)
    print(f"{operation.title}: done in {time.monotonic() - began:.0f} s", file=sys.stderr)
    return results


def _take_turn(trial, result, servers, seconds):
    server = trial.server
    with server.awake():
        requests = trial.requests()
        idle_before = _cpu_seconds_of_others(servers, server)
        server.settle()
        turn = apply_load(
            server.port,
            requests,
            connections=trial.operation.connections,
            seconds=seconds,
            most=trial.most,
            fewest_bytes=trial.fewest_bytes,
        )
        turn.suspended_cpu_seconds = _cpu_seconds_of_others(servers, server) - idle_before
        result.turns.append(turn)
        trial.record(turn)
        if turn.failure:
            raise WrongAnswer(turn.failure)
        trial.check_turn(turn)


def _cpu_seconds_of_others(servers, server):
    return sum(other.cpu_seconds() for other in servers if other is not server)


def _clear(server, sessions):
    try:
        server.client.send_all([server.api.delete(session) for session in sessions])
    except _REFUSALS as error:
        print(f"{server.name} kept sessions that may slow it later: {error}", file=sys.stderr)


def _together(action, servers):
    """For work that is not timed."""

    def awake(server):
        with server.awake():
            action(server)

    with ThreadPoolExecutor(max(len(servers), 1)) as pool:
        list(pool.map(awake, servers))
