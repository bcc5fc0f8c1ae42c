"""The checker that the other tests rely on refuses what OpenAI refuses."""

import pytest

from tests.context.checker import check_rules
from tests.context.support import calling, result
from tests.support.api import assistant, user


@pytest.mark.parametrize(
    "messages",
    [
        [result("a")],
        [calling("a"), user("Hi")],
        [calling("a", "b"), result("a"), assistant("Hi"), result("b")],
        [calling("a"), result("a"), result("a")],
        [calling("a"), result("a"), calling("a")],
        [calling("a" * 41)],
        [calling("a", arguments="[]")],
        [calling()],
        [assistant(None)],
        [assistant("Hi") | {"annotations": []}],
    ],
)
def test_checker_refuses(messages):
    with pytest.raises(AssertionError):
        check_rules(messages)
