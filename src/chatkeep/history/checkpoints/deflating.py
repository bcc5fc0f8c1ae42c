"""Compressing checkpoints and writes. Each is too short to repeat itself much, but all are alike."""

import zlib

from msgspec.msgpack import encode

_WINDOW_BITS = -12  # Negative: no header or checksum.


def _usual_text() -> bytes:
    """Every stored row is read against these bytes, so they can never change."""
    version = "0" * 32
    versions = {"__start__": version, "messages": version, "branch:to:model": version, "branch:to:tools": version}
    frame = {
        "v": 4,
        "ts": "2027-01-01T00:00:00.000000+00:00",
        "channel_versions": versions,
        "versions_seen": {"__input__": {}, "__start__": {"__start__": version}, "agent": {"branch:to:agent": version}},
        "updated_channels": ["branch:to:agent", "messages"],
    }
    metadata = {"source": "loop", "step": 0, "parents": {}, "run_id": "", "user_id": ""}
    messages = ["msgpack", encode([]), [[[], 0, [[1, 1]], {}]], 0]
    given = ["msgpack", encode({"messages": []}), [[["messages"], 0, [[1, 1]], {}]], 0]
    nothing = ["null", b"", [], 0]
    records = [
        ["counters_since_delta_snapshot", "__pregel_tasks", "__interrupt__", "langgraph.types", "~__pregel_push, "],
        [
            ["", "~__pregel_pull, __start__", 0, "messages", messages],
            ["", "~__pregel_pull, ", 1, "branch:to:", nothing],
        ],
        [["msgpack", encode(metadata | {"source": "input"}), [], 0], {"__start__": given}, []],
        [
            ["msgpack", encode(frame), [], 0],
            ["msgpack", encode(metadata), [], 0],
            {"messages": messages, "branch:to:": nothing},
            [],
        ],
    ]
    return encode(records)


USUAL_TEXT = _usual_text()


def deflate(data: bytes) -> bytes:
    compressor = zlib.compressobj(wbits=_WINDOW_BITS, memLevel=4, zdict=USUAL_TEXT)
    return compressor.compress(data) + compressor.flush()


def inflate(packed: bytes) -> bytes:
    """Damaged bytes raise `zlib.error`, or give a record that is cut short."""
    return zlib.decompressobj(wbits=_WINDOW_BITS, zdict=USUAL_TEXT).decompress(packed)
