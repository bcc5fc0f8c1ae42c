"""Compressing checkpoints and writes. Each is too short to repeat itself much, but all are alike."""

import zlib

_WINDOW_BITS = -12  # Negative: no header or checksum.
# Typical records, in MessagePack. Every stored row is read against these bytes, so they can never change.
DICTIONARY = (
    b"\x94\x95\xbdcounters_since_delta_snapshot\xae__pregel_tasks\xad__interrupt__\xaflanggraph.types\xb0~__prege"
    b"l_push, \x92\x95\xa0\xb9~__pregel_pull, __start__\x00\xa8messages\x94\xa7msgpack\xc4\x01\x90\x91\x94\x90"
    b"\x00\x91\x92\x01\x01\x80\x00\x95\xa0\xb0~__pregel_pull, \x01\xaabranch:to:\x94\xa4null\xc4\x00\x90\x00\x93"
    b"\x94\xa7msgpack\xc4.\x85\xa6source\xa5input\xa4step\x00\xa7parents\x80\xa6run_id\xa0\xa7user_id\xa0\x90\x00"
    b"\x81\xa9__start__\x94\xa7msgpack\xc4\x0b\x81\xa8messages\x90\x91\x94\x91\xa8messages\x00\x91\x92\x01\x01"
    b"\x80\x00\x90\x94\x94\xa7msgpack\xc5\x01\xab\x85\xa1v\x04\xa2ts\xd9 2027-01-01T00:00:00.000000+00:00\xb0chan"
    b"nel_versions\x84\xa9__start__\xd9 00000000000000000000000000000000\xa8messages\xd9 000000000000000000000000"
    b"00000000\xafbranch:to:model\xd9 00000000000000000000000000000000\xafbranch:to:tools\xd9 0000000000000000000"
    b"0000000000000\xadversions_seen\x83\xa9__input__\x80\xa9__start__\x81\xa9__start__\xd9 000000000000000000000"
    b"00000000000\xa5agent\x81\xafbranch:to:agent\xd9 00000000000000000000000000000000\xb0updated_channels\x92"
    b"\xafbranch:to:agent\xa8messages\x90\x00\x94\xa7msgpack\xc4-\x85\xa6source\xa4loop\xa4step\x00\xa7parents"
    b"\x80\xa6run_id\xa0\xa7user_id\xa0\x90\x00\x82\xa8messages\x94\xa7msgpack\xc4\x01\x90\x91\x94\x90\x00\x91"
    b"\x92\x01\x01\x80\x00\xaabranch:to:\x94\xa4null\xc4\x00\x90\x00\x90"
)


def deflate(data: bytes) -> bytes:
    compressor = zlib.compressobj(wbits=_WINDOW_BITS, memLevel=4, zdict=DICTIONARY)
    return compressor.compress(data) + compressor.flush()


def inflate(packed: bytes) -> bytes:
    """Damaged bytes raise `zlib.error`, or give a record that is cut short."""
    return zlib.decompressobj(wbits=_WINDOW_BITS, zdict=DICTIONARY).decompress(packed)
