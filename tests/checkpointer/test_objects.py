"""Objects in a graph's state come back as they do from `InMemorySaver`, or not at all."""

import dataclasses
import datetime
import decimal
import enum
import pathlib
import re
import sys
import uuid
from collections import deque
from typing import NamedTuple, TypedDict

import pydantic
import pytest
from langchain_core.messages import AIMessage, AnyMessage, HumanMessage
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.checkpoint.serde.jsonplus import JsonPlusSerializer
from langgraph.types import Send

from chatkeep.errors import ConfigurationError
from chatkeep.langgraph import ChatkeepSaver
from tests.checkpointer.graphs import chain, on, only_on


class State(TypedDict):
    value: object


@dataclasses.dataclass
class Draft:
    messages: list
    count: int = 0

    def __post_init__(self):
        self.count = len(self.messages)


@dataclasses.dataclass(frozen=True)
class Reply:
    message: AIMessage

    def __post_init__(self):
        assert self.message.content


@dataclasses.dataclass
class Measured:
    messages: list
    size: int = dataclasses.field(init=False, default=0)


class Ticket(pydantic.BaseModel):
    messages: list[AnyMessage]
    status: str = "open"

    @pydantic.model_validator(mode="after")
    def settle(self):
        self.status = self.status if self.messages else "empty"
        return self


class Customer(pydantic.BaseModel):
    name: str


class Case(pydantic.BaseModel):
    customer: Customer
    tickets: list[Ticket]
    messages: list[AnyMessage] = pydantic.Field(min_length=1)


class Digest(pydantic.BaseModel):
    messages: list[AnyMessage]

    @pydantic.computed_field
    def last(self) -> str:
        return self.messages[-1].content


class Pair(NamedTuple):
    draft: list
    note: str


class Colour(enum.Enum):
    RED = "red"


def said():
    return [HumanMessage("Hi", id="1"), AIMessage("Hello", id="2")]


VALUES = {
    "post_init": lambda: Draft(said()),
    "one message": lambda: Reply(said()[1]),
    "validator": lambda: Ticket(messages=said()),
    "nested": lambda: Case(customer=Customer(name="Ann"), tickets=[Ticket(messages=said())], messages=said()),
    "computed": lambda: Digest(messages=said()),
    "beside messages": lambda: [said()[0], Draft([0, *said(), {"more": said()}]), {7: Draft(said())}],
    "in a send": lambda: Send("n0", Draft(said())),
    "holding a send": lambda: Draft([Send("n0", said()[0]), deque(said())]),
    "in a tuple": lambda: Pair([Draft(said())], "note"),
    "large": lambda: Draft([*said(), "x" * 1000]),
    "plain types": lambda: {
        (1, 2): [Colour.RED, uuid.UUID(int=1), decimal.Decimal("1.5"), pathlib.Path("a/b"), re.compile("a"), {1}],
        "times": [datetime.datetime(2026, 1, 1, tzinfo=datetime.UTC), datetime.timedelta(1), datetime.time(1), b"\xff"],
    },
}


def stored_and_loaded(saver, value):
    graph = chain(saver, lambda _: {"value": value}, state=State)
    graph.invoke({"value": 0}, on())
    return graph.get_state(on()).values["value"]


@pytest.mark.parametrize("case", VALUES)
def test_an_object_is_built_with_its_messages(saver, case):
    assert (
        stored_and_loaded(saver, VALUES[case]()) == stored_and_loaded(InMemorySaver(), VALUES[case]()) == VALUES[case]()
    )


@only_on("sqlite")
@pytest.mark.parametrize("case", VALUES)
def test_so_it_is_with_langgraphs_own_serializer(keep, user_name, case):
    assert (
        stored_and_loaded(ChatkeepSaver(keep, user_name, serde=JsonPlusSerializer()), VALUES[case]()) == VALUES[case]()
    )


@only_on("sqlite")
def test_a_field_that_the_constructor_does_not_take_comes_back(saver):
    value = Measured(said())
    value.size = 7
    assert stored_and_loaded(saver, value) == value


def test_an_object_that_cannot_be_rebuilt_names_its_class_and_the_way_out(saver, monkeypatch):
    @dataclasses.dataclass
    class Local:
        note: str

    with pytest.raises(ConfigurationError, match=r"test_objects\.Local.*top level of its module"):
        stored_and_loaded(saver, [{"deep": Draft([Local("a")])}])
    saver.delete_thread("t")

    stored_and_loaded(saver, Draft(said()))
    monkeypatch.setattr(sys.modules[__name__], "Draft", Local)
    with pytest.raises(ConfigurationError, match=r"test_objects\.Draft.*keep its old fields"):
        saver.get_tuple(on())
