"""Reading callers' JSON, against the standard library as an independent parser."""

import json
import re
from typing import Any

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec import Raw

from chatkeep.model import json_input
from chatkeep.model.errors import LimitExceeded, MalformedJSON
from chatkeep.model.json_input import compact, parse_document
from tests.unit.strategies import json_values, tricky_text


def depth_of(value):
    if isinstance(value, dict):
        value = list(value.values())
    return 1 + max(map(depth_of, value), default=0) if isinstance(value, list) else 0


@given(json_values, tricky_text, st.integers(124, 129), st.sampled_from([1, 7, 65536]), st.booleans())
def test_depth_scan_agrees_with_a_recursive_count(value, text, wrappers, scan_bytes, is_ascii):
    for level in range(wrappers):
        value = [text, value] if level % 2 else {text: value}
    data = json.dumps(value, ensure_ascii=is_ascii).encode()
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(json_input, "_SCAN_BYTES", scan_bytes)  # So that strings straddle the scan's steps.
        if depth_of(value) > 128:
            with pytest.raises(LimitExceeded, match="128"):
                parse_document(data, Any)
        else:
            assert parse_document(data, Any) == value


def values_in(value):
    """An empty list or object counts as if it held one."""
    inner = list(value.values()) if isinstance(value, dict) else value
    return max(1, len(inner)) + sum(map(values_in, inner)) if isinstance(inner, list) else 0


@given(json_values, st.booleans())
def test_the_count_of_values_agrees_with_a_recursive_one(value, is_ascii):
    assert json_input.count_values(json.dumps(value, ensure_ascii=is_ascii).encode(), 0) == values_in(value)


def test_width_and_brackets_in_strings_are_not_depth():
    value = [[{}]] * 200 + ["[" * 200_000 + "\\", '"' + "{" * 200]
    assert parse_document(json.dumps(value).encode(), Any) == value


@settings(max_examples=300)
@given(st.lists(st.sampled_from([r"\ud83d", r"\uDE86", r"\uDBFF", r"\udc00", r"\ud7ff", r"\\", r"\"", "ud83d", "🚆"])))
def test_only_lone_surrogates_are_replaced(pieces):
    document = f'"{"".join(pieces)}"'
    assert parse_document(document.encode(), str) == re.sub("[\ud800-\udfff]", "\ufffd", json.loads(document))


def refuse(constant):
    raise ValueError(constant)


@settings(max_examples=300)
@given(json_values, st.integers(0, 60), st.integers(0, 2), st.text('"\\,:[]{}0-.eu \n\0N', max_size=2))
def test_damaged_json_is_kept_raw_only_if_it_is_still_json(value, at, removed, inserted):
    text = json.dumps([value], ensure_ascii=False)
    at %= len(text)
    text = text[:at] + inserted + text[at + removed :]
    try:
        expected = json.loads(text, parse_constant=refuse)
    except ValueError:
        with pytest.raises(MalformedJSON):
            parse_document(text.encode(), Raw)
    else:
        assert json.loads(bytes(compact(parse_document(text.encode(), Raw)))) == expected


@given(json_values)
def test_compacting_drops_only_the_space_between_tokens(value):
    assert bytes(compact(Raw(json.dumps(value, indent=2).encode()))).decode() == json.dumps(
        value, separators=(",", ":")
    )


@pytest.mark.parametrize("constant", [b"NaN", b"Infinity", b"-Infinity"])
@pytest.mark.parametrize("expected", [Raw, Any, dict[str, float]])
def test_bare_nan_and_infinity_are_named(constant, expected):
    with pytest.raises(MalformedJSON, match="NaN or Infinity"):
        parse_document(b'{"score": %b}' % constant, expected)


@pytest.mark.parametrize("data", [b'"caf\xe9"', b'"\xed\xa0\xbd"', '"Hi"'.encode("utf-16")])
def test_other_encodings_are_named(data):
    with pytest.raises(MalformedJSON, match="UTF-8"):
        parse_document(data, Raw)


def test_byte_order_mark_is_passed_over():
    assert parse_document('"Hi"'.encode("utf-8-sig"), str) == "Hi"
