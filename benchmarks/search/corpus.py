"""The texts to store, and the words to look for."""

import random
import re
from collections import Counter

MESSAGES_PER_SESSION = 50
PLANTED_WORD = "quokka"
_PLANTED_TIMES = 10
_CHINESE_PAIR = re.compile("[\u4e00-\u9fff]{2}")


def sessions_of(texts, count):
    """One user's `count` messages, as a list of texts for each session."""
    chance = random.Random(0)
    planted = set(chance.sample(range(count), min(count, _PLANTED_TIMES)))
    for first in range(0, count, MESSAGES_PER_SESSION):
        start = chance.randrange(len(texts))
        yield [
            f"{texts[(start + at) % len(texts)]} {PLANTED_WORD if at in planted else f'r{at}'}"
            for at in range(first, min(first + MESSAGES_PER_SESSION, count))
        ]


def words_to_find(texts):
    """`{kind: word}`, chosen by how many of the texts have them."""
    english = Counter(word for text in texts for word in set(re.findall(r"\b[a-z]{3,}\b", text.lower())))
    ranked = sorted(english, key=lambda word: (-english[word], word))
    words = {"rare": PLANTED_WORD, "absent": "zqabsent", "middling": ranked[len(ranked) // 10], "common": ranked[0]}
    if chinese := Counter(pair for text in texts for pair in _CHINESE_PAIR.findall(text)):
        words["common, Chinese"] = chinese.most_common(1)[0][0]
    return words


def having(word, texts):
    """The numbers of the texts that a search for the word should find."""
    pattern = re.compile(f"(?<![a-z0-9]){word}" if word.isascii() else word, re.IGNORECASE)
    return [number for number, text in enumerate(texts) if word in text.lower() and pattern.search(text)]
