"""The text of messages: made-up prose of one length, or public transcripts. Both are the same on every run."""

import functools
import itertools
import json
import random
import string
from pathlib import Path

MESSAGE_BYTES = 400
_DISTINCT_MESSAGES = 4096
_TRANSCRIPTS = Path(__file__).resolve().parents[2] / "shared" / "data" / "transcripts"

_random = random.Random(0)
_WORDS = ["".join(_random.choices(string.ascii_lowercase, k=_random.randint(2, 9))) for _ in range(5000)]
_ZIPF = list(itertools.accumulate(1 / rank for rank in range(1, len(_WORDS) + 1)))


def message_text(number):
    return _text(number % _DISTINCT_MESSAGES)


@functools.cache
def _text(seed):
    words = random.Random(seed).choices(_WORDS, cum_weights=_ZIPF, k=MESSAGE_BYTES // 2)
    # No space at either end, which a server might strip.
    return " ".join(words)[: MESSAGE_BYTES - 1] + "."


@functools.cache
def real_texts():
    """Return the texts, and what to call them."""
    if not _TRANSCRIPTS.exists():
        return [
            message_text(number) for number in range(_DISTINCT_MESSAGES)
        ], "made-up prose, since ../shared is missing"
    runs = json.loads((_TRANSCRIPTS / "tau-bench" / "gpt-4o-airline.json").read_bytes())
    texts = [message["content"] for run in runs for message in run["traj"] if message["role"] != "system"]
    for path in sorted((_TRANSCRIPTS / "llama-factory").glob("*.json")):
        texts += [turn["value"] for chat in json.loads(path.read_bytes()) for turn in chat["conversations"]]
    return [
        text.strip() for text in texts if text and text.strip()
    ], "tau-bench's airline runs and LLaMA-Factory's Glaive samples"


def real_text(number):
    texts, _ = real_texts()
    return texts[number % len(texts)]
