"""Chatkeep's HTTP operations, timed beside its peers' on one machine.

    scripts/bench http --json figures.json      everything; the first run installs the peers into .venv-peers
    scripts/bench http --quick                  Chatkeep alone, one short round

Contenders. Chatkeep runs with its defaults (auth, durable writes, a log line for each request) on SQLite and on
PostgreSQL, through the native API and each dialect that has the operation. Peers run without auth or request logs,
on uvloop and httptools, through their fastest documented routes; `peers.py` has the details. Each server has one
worker, listens on loopback and sends no telemetry. One that needs PostgreSQL has a cluster of its own, with
PostgreSQL's default settings. Agno appends only by running an agent, whose stub model makes that two messages a
request; rates count requests. The floor is a bare handler on the same HTTP server, which runs Chatkeep's own SQL and
commits and does nothing else.

Data. Messages have 400 bytes, or are real text from ../shared/data. Each operation gets new sessions, which are
deleted after it, so none meets what another left. A peer holds one user's sessions. Chatkeep holds as many for each of
eight users, and requests go through them all in rotation, so whatever a cache gains goes to the peers.

Turns. In each round every contender has one turn at the operation. All the others are suspended (SIGSTOP) with their
databases, and a turn begins once the resumed server has gone idle. wrk, with one thread, sends requests until the
time is up or the sessions to delete run out, and then waits for the answers that are due. The rate is answers
over time, taken at the cut-off or at the last answer, whichever is higher: a slow server loses neither its work in
progress nor the wait for a straggler. Latencies are wrk's, which it corrects for coordinated omission. Each figure is
the median of the rounds, and ratios are of those medians.

Checks. Before timing, sample answers from each contender are compared with what was stored. During it, an answer
that is not 2xx, is too short to hold its messages or never comes ends the turn. After it, every appended message is
read back, and samples of the renamed and deleted sessions are looked up. A contender that fails any of these gets the
reason in place of a rate. No session is deleted twice.

Footprint. Start-up is the time from launch to the first answer, on a store that exists and with PostgreSQL already
running. Idle memory is the resident size of the server's process tree just after that, without PostgreSQL.
"""
