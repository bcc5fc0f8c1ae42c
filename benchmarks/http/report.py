"""The figures as Markdown, beside the targets."""

from statistics import median

from benchmarks.http.operations import OPERATIONS
from benchmarks.http.ours import DATABASES, DIALECTS, contender_name, floor_name
from benchmarks.http.peers import PEERS, LangGraphDev
from benchmarks.reporting import table, verdict

_DISK = [peer.name for peer in PEERS.values() if peer.writes_to_disk]
_MEMORY = [LangGraphDev.name]

# How many times the rate of the best among which peers.
_TARGETS = {
    "append": {"sqlite": (20, _DISK), "postgres": (15, _DISK)},
    "append-alone": {"sqlite": (2, _MEMORY), "postgres": (5, _DISK)},
    "read-100": {"sqlite": (2, _MEMORY), "postgres": (10, _DISK)},
    "read-1000": {"sqlite": (2, _MEMORY), "postgres": (10, _DISK)},
    "newest": {"sqlite": (30, _DISK), "postgres": (20, _DISK)},
    "list": {"sqlite": (3, _MEMORY), "postgres": (10, _DISK)},
    "rename": {"sqlite": (2, _MEMORY), "postgres": (8, _DISK)},
    "delete": {"sqlite": (2, _MEMORY), "postgres": (3, _DISK)},
}
_TARGETS |= {key: _TARGETS[key.removesuffix("-real")] for key in OPERATIONS}
_DIALECT_SHARE = 0.5
_START_SHARE = 0.5
_MEMORY_SHARE = 0.6


def render(setting, footprints, results):
    """`results` is by operation and then by contender."""
    sections = {
        "Requests a second": _figures(results, lambda result: f"{result.median('rate'):,.0f}"),
        "Latency in ms, p50 / p99": _figures(
            results, lambda result: f"{result.median('p50_ms'):,.1f} / {result.median('p99_ms'):,.1f}"
        ),
        "Failures": _failures(results),
        "Targets": _targets(results),
        f"Dialects' share of the native rate (wanted: {_DIALECT_SHARE:.0%})": _dialects(results),
        "Start-up and idle memory": _footprints(footprints),
        "Setting": "\n".join(f"- {line}" for line in [*setting, *_notes(footprints, results)]),
    }
    return "\n\n".join(f"## {title}\n\n{body}" for title, body in sections.items() if body)


def _rates(contenders):
    return {name: result.median("rate") for name, result in contenders.items() if not result.failure}


def _figures(results, show):
    ours = [contender_name(database, api) for database in DATABASES for api in ("native", *DIALECTS)]
    rows = []
    for name in [*ours, *map(floor_name, DATABASES), *(peer.name for peer in PEERS.values())]:
        found = [contenders.get(name) for contenders in results.values()]
        if any(found):
            rows.append([name, *("-" if not one else "failed" if one.failure else show(one) for one in found)])
    return table(["Contender", *(OPERATIONS[key].title for key in results)], rows)


def _failures(results):
    return "\n".join(
        f"- {name}, {OPERATIONS[key].title}: {result.failure}"
        for key, contenders in results.items()
        for name, result in contenders.items()
        if result.failure
    )


def _targets(results):
    rows = []
    for database, label in DATABASES.items():
        name = contender_name(database)
        for key, contenders in results.items():
            if name not in contenders:
                continue
            factor, peers = _TARGETS[key][database]
            rates = _rates(contenders)
            if best := max(rates.keys() & peers, key=rates.get, default=None):
                ratio = rates.get(name, 0) / rates[best]
                shown = f"{ratio:.2f}x" if name in rates else "failed"
                floor = f"{rates[floor_name(database)] / rates[best]:.2f}x" if floor_name(database) in rates else "-"
                rows.append([label, OPERATIONS[key].title, best, shown, floor, f"{factor}x", verdict(ratio >= factor)])
            elif contenders.keys() & peers:
                rows.append([label, OPERATIONS[key].title, "failed", "-", "-", f"{factor}x", "unknown"])
    return rows and table(["Database", "Operation", "Peer", "Ratio", "Floor's", "Target", "Result"], rows)


def _dialects(results):
    rows = []
    for database, label in DATABASES.items():
        names = [contender_name(database, dialect) for dialect in DIALECTS]
        for key, contenders in results.items():
            if contenders.keys() & names:
                cells = [_share(contenders.get(name), contenders[contender_name(database)]) for name in names]
                rows.append([label, OPERATIONS[key].title, *cells])
    return rows and table(["Database", "Operation", *DIALECTS], rows)


def _share(dialect, native):
    if dialect is None:
        return "-"
    if dialect.failure or native.failure:
        return "failed"
    share = dialect.median("rate") / native.median("rate")
    return f"{share:.0%} {verdict(share >= _DIALECT_SHARE)}"


def _footprints(footprints):
    footprints = {name: one for name, one in footprints.items() if name not in map(floor_name, DATABASES)}
    peers = footprints.keys() & {peer.name for peer in PEERS.values()}

    def column(figure, show, most):
        values = {name: median(getattr(footprint, figure)) for name, footprint in footprints.items()}
        for name, value in values.items():
            if peers and name not in peers:
                share = value / min(values[peer] for peer in peers)
                yield f"{show(value)} ({share:.0%} of the best peer; under {most:.0%} {verdict(share < most)})"
            else:
                yield show(value)

    starts = column("start_seconds", lambda seconds: f"{seconds:.2f} s", _START_SHARE)
    sizes = column("idle_bytes", lambda size: f"{size / 1e6:.0f} MB", _MEMORY_SHARE)
    return table(["Server", "First answer", "Idle memory"], zip(footprints, starts, sizes, strict=True))


def _notes(footprints, results):
    passed = [result for contenders in results.values() for result in contenders.values() if not result.failure]
    if turns := [turn for result in passed for turn in result.turns]:
        busiest = max(turn.wrk_cpu_seconds / turn.seconds for turn in turns)
        suspended = sum(turn.suspended_cpu_seconds for turn in turns)
        yield f"In its busiest turn wrk used {busiest:.0%} of a core, counting its own start."
        yield f"Waiting contenders used {suspended:.2f} s of CPU in all."
    for peer in PEERS.values():
        yield (
            f"{peer.name} (`{peer.requirement}`): {peer.note}" if peer.name in footprints else f"{peer.name}: not run."
        )
