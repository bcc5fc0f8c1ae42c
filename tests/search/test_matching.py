"""What a query matches, and that the index's terms never hide a match."""

import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from chatkeep.history.search.matching import Matcher
from chatkeep.history.search.words import fold, keeps_offsets, terms_in_slices
from chatkeep.model.errors import InvalidRequest

# A query, a text, and the parts of it that are marked.
CASES = [
    ("TRAIN", "A train, a Trainer; restrain", ["train", "Train"]),
    ("train oslo", "Trainers of Oslo", None),
    ("oslo train", "Trains to Oslo", ["Train", "Oslo"]),
    ("oslo boat", "Trains to Oslo", None),
    ('"train"', "trains", None),
    ('"night train" osl', "Oslo by night\n train", ["Osl", "night\n train"]),
    ("“night train”", "train at night", None),
    ('"night train"', "night, train", None),
    ("cafe zurich", "CAFÉ in Zu\u0308rich", ["CAFÉ", "Zu\u0308rich"]),
    ("café", "cafe\u0301!", ["cafe\u0301"]),
    ("STRASSE lodz tromso", "Straße, Łódź, Tromsø", ["Straße", "Łódź", "Tromsø"]),
    ("istanbul οδος", "İSTANBUL ΟΔΌΣ", ["İSTANBUL", "ΟΔΌΣ"]),
    ("abc12 file", "ＡＢＣ１２ ﬁle", ["ＡＢＣ１２", "ﬁle"]),
    ("don't acme x", "Don’t Acme™ x", ["Don’t", "Acme", "x"]),
    ("שלום كتب", "שָׁלוֹם كَتَبَ", ["שָׁלוֹם", "كَتَبَ"]),
    ("发票", "请把发票寄到上海办公室", ["发票"]),
    ("票 室", "请把发票寄到上海办公室", ["票", "室"]),
    ("发寄", "请把发票寄到上海办公室", None),
    ("api 接口", "这个API接口", ["API", "接口"]),
    ("ガイド", "旅行ｶﾞｲﾄﾞです", ["ｶﾞｲﾄﾞ"]),
    ("かき", "かぎ", None),
    ("서울 집", "나는 서울에서 우리집으로", ["서울", "집"]),
    ("하", "한국", None),
    ("한", "\u1112\u1161\u11ab국", ["\u1112\u1161\u11ab"]),
    ("รถไฟ", "ฉันนั่งรถไฟไป", ["รถไฟ"]),
    ("ขาว", "ข้าว", None),
    ("कल", "काल", None),
    ("ताब", "किताब", None),
    ("किताब", "यह किताब है", ["किताब"]),
    ("c++", "C and C++", ["C++"]),
    ("c++", "C and C#", None),
    ("a.b@c.d", "a b c d, A.B@c.d", ["A.B@c.d"]),
    ("foo_bar", "foo bar, foo_bar", ["foo_bar"]),
    ("100%", "1000 or 100%", ["100%"]),
    ("tea AND milk", "tea with milk", None),
    ("tr*", "train", None),
    ("*", "2 * 3", ["*"]),
    ('"tea', 'tea or "tea', ['"tea']),
    ('{"a":1}', 'got {"a":1}', ['{"a":1}']),
    ("🚆", "by🚆", ["🚆"]),
    ("x" * 30, "x" * 29 + " " + "x" * 30, ["x" * 30]),
    ("needle", "ß" * 4090 + " needle " + "é" * 500, ["needle"]),
]


def marked(query, text):
    """Also checks that the index would have proposed a text that matches."""
    matcher = Matcher(query)
    if (found := matcher.snippet(text)) is None:
        return None
    terms = {term for piece in terms_in_slices(text) for kind in piece for term in kind}
    for term, is_prefix in matcher.lookups():
        assert any(one.startswith(term) for one in terms) if is_prefix else term in terms
    snippet, matches = found
    assert snippet in text and len(snippet) <= 200
    assert all(0 <= match.start < match.end <= len(snippet) for match in matches)
    return [snippet[match.start : match.end] for match in matches]


@pytest.mark.parametrize(("query", "text", "expected"), CASES, ids=[ascii(case[0]) for case in CASES])
def test_a_query_marks_what_it_matches(query, text, expected):
    assert marked(query, text) == expected


def test_every_character_that_folds_to_nothing_is_known_to_move_offsets():
    vanishing = [char for char in map(chr, range(0x10000)) if not fold(char)]
    assert vanishing and not any(keeps_offsets(f"{char}ß", "ss") for char in vanishing)


TRICKY = st.text(
    st.sampled_from(list('ab É1ß_."\n\0发票かﾞが한하ㅋรั้कि™½ﷺ🚆\u0301\u200d\u0345')) | st.characters(codec="utf-8")
)


@settings(max_examples=400)
@given(TRICKY, TRICKY, TRICKY, st.sampled_from([0, 4080]))
def test_any_text_is_found_by_itself_and_has_the_terms_of_whatever_matches_it(before, query, after, padding):
    try:
        Matcher(query)
    except InvalidRequest:
        return
    marked(query, "z" * padding + before + query + after)
    if '"' not in fold(query):
        assert marked(query, f"{'z' * padding}{before} {query} {after}")


@given(
    st.lists(st.sampled_from(["a", "b", "ab", " ", "  ", "\n", " \t\n"]), max_size=40),
    st.lists(st.sampled_from("ab"), min_size=2, max_size=3),
)
def test_a_phrase_matches_across_any_white_space(pieces, words):
    text = "".join(pieces)[:60]
    expected = re.search(r"\b" + r"\s+".join(words) + r"\b", text)
    found = marked(f'"{" ".join(words)}"', text)
    assert (found is None) == (expected is None)
    assert found is None or (found[0].startswith(expected[0]) and found[0] == found[0].strip())
