"""The estimate errs high, but not wildly."""

import pytest

from chatkeep.context.token_estimate import estimate_tokens
from tests.context.support import calling
from tests.support.api import user

# The highest count of each text by o200k_base, cl100k_base and SmolLM2's tokenizer.
COUNTS = {
    "Please move my flight to Bergen from Tuesday to Thursday morning, and keep the window seat.": 19,
    "请帮我把周二飞往卑尔根的航班改到周四上午，并保留靠窗的座位。": 59,
    "화요일 베르겐행 항공편을 목요일 오전으로 바꾸고 창가 좌석은 그대로 두세요.": 93,
    '{"seats":[{"row":14,"free":true},{"row":15,"free":null}]}': 26,
    "for row in rows:\n    if row[0] >= limit:\n        yield row[1:]\n": 21,
    "q83vEjRWeJCrze8SNFZ4kP7cuph2VDIQ/ty6mHZUMhA+Zx9Kb1Tn": 43,
    "4 19 2048 31337 900719925474099": 31,
    "🚆🧳🏔️👩\u200d👩\u200d👧🇳🇴": 29,
}


@pytest.mark.parametrize(("text", "count"), COUNTS.items(), ids=range(len(COUNTS)))
def test_estimate_is_above_real_tokenizers_wherever_the_text_stands(text, count):
    for message in (user(text), user([{"type": "text", "text": text}]), calling("c", arguments=text)):
        assert count <= estimate_tokens(message) <= 2 * count + 40


@pytest.mark.parametrize("kind", ["image_url", "input_audio", "file"])
def test_media_cost_does_not_grow_with_its_size(kind):
    small, large = (estimate_tokens(user([{"type": kind, kind: {"data": "A" * size}}])) for size in (10, 10**6))
    assert 1000 < small == large < 6000
