"""One long session against a real model server whose template refuses roles out of order."""

import itertools

import openai
import pytest

from chatkeep import Chatkeep
from tests.support.api import user
from tests.support.local_model import LocalModel
from tests.support.servers import Server, make_key
from tests.support.stores import wait_until

BUDGET, OUTPUT_CAP, WINDOW = 250, 400, 768
TURNS_PAST_THE_BUDGET = 30
SYSTEM = {"role": "system", "content": "You help to plan a journey by train."}
ASSISTANT = {"role": "assistant", "content": "Hello."}
TOWNS = ["Bergen", "Oslo", "Lund", "Turku", "Ghent", "Porto", "Graz"]
# Without its two end tokens, the model is still writing when something happens to it.
NEVER_END = {"0": -100, "2": -100}


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    with LocalModel(tmp_path_factory.mktemp("model"), window_tokens=WINDOW) as running:
        yield running


class Conversation:
    def __init__(self, sdk, chat):
        self._sdk, self.chat = sdk, chat
        self._questions = (f"What should I see in {town} on day {day}?" for day in itertools.count(1) for town in TOWNS)
        self.usages = []

    def ask(self, *instructions):
        return self._complete([*instructions, user(next(self._questions))])

    def regenerate(self):
        return self._complete([], extra_body={"regenerate": True})

    def interrupt_a_reply(self, interrupt):
        """Returns the entry that is left."""
        messages = [user(next(self._questions))]
        with self._sdk.chat.completions.create(
            model="", messages=messages, stream=True, temperature=0, logit_bias=NEVER_END
        ) as stream:
            next(chunk for chunk in stream if chunk.choices[0].delta.content)
            wait_until(lambda: self.chat.messages()[-1]["message"]["content"])
            interrupt()
            with pytest.raises(openai.APIError, match="Your messages are stored"):
                list(stream)
        return self.chat.messages()[-1]

    def _complete(self, messages, **options):
        answer = self._sdk.chat.completions.create(model="", messages=messages, max_tokens=8, temperature=0, **options)
        stored = self.chat.messages()[-1]
        assert answer.choices[0].message.content
        assert stored["message"]["content"] == answer.choices[0].message.content
        self.usages.append(answer.usage)
        return answer.usage.prompt_tokens


@pytest.fixture
def conversation(model, sqlite_store):
    settings = {"MODEL_URL": model.url, "MODEL": model.name, "CONTEXT_TOKENS": BUDGET, "MAX_OUTPUT_TOKENS": OUTPUT_CAP}
    key = make_key(sqlite_store, "--user", "traveller")
    with (
        Server(sqlite_store, env={f"CHATKEEP_{name}": str(value) for name, value in settings.items()}) as server,
        openai.OpenAI(
            base_url=f"{server.url}/v1", api_key=key, default_headers={"X-Session-Id": "trip"}, max_retries=0
        ) as sdk,
        Chatkeep(server.url, key=key) as keep,
    ):
        yield Conversation(sdk, keep.user().session("trip"))


@pytest.mark.parametrize(
    ("messages", "refusal"),
    [
        ([user("Hi"), user("Hello?")], "must alternate"),
        ([SYSTEM, ASSISTANT, user("Hi")], "must alternate"),
        ([SYSTEM, SYSTEM, user("Hi")], "Only the first message"),
    ],
    ids=["two users", "assistant first", "two system messages"],
)
def test_the_template_refuses_roles_out_of_order(model, messages, refusal):
    with (
        openai.OpenAI(base_url=model.url, api_key="any", max_retries=0) as sdk,
        pytest.raises(openai.APIStatusError, match=refusal),
    ):
        sdk.chat.completions.create(model=model.name, messages=messages, max_tokens=1)


def test_a_session_runs_far_past_its_budget_through_failures(model, conversation):
    chat = conversation.chat
    chat.append(SYSTEM)
    while not chat.context(BUDGET)["dropped"]:
        conversation.ask()

    def a_failed_call():
        model.kill()
        with pytest.raises(openai.InternalServerError, match="Your messages are stored"):
            conversation.ask()
        model.start()

    def a_failed_call_and_regenerate():
        a_failed_call()
        conversation.regenerate()

    def a_crash_in_a_reply():
        entry = conversation.interrupt_a_reply(model.kill)
        assert (entry["status"], entry["response_metadata"]["finish_reason"]) == ("incomplete", "error")
        model.start()

    def a_cancelled_reply():
        entry = conversation.interrupt_a_reply(chat.cancel)
        assert (entry["status"], entry["response_metadata"]["finish_reason"]) == ("incomplete", "cancelled")

    def a_summary():
        # It ends on a reply, so a user message follows it.
        chat.set_summary("The user is touring Europe by train.", through_id=chat.messages()[-5]["id"])
        assert "touring Europe" in chat.context(BUDGET, alternate=True)["messages"][1]["content"]

    def a_system_message_for_one_call():
        with_it = conversation.ask({"role": "system", "content": "Answer in one short sentence."})
        assert conversation.regenerate() < with_it

    events = {
        2: a_failed_call,
        5: conversation.regenerate,
        8: a_failed_call_and_regenerate,
        11: a_cancelled_reply,
        14: a_crash_in_a_reply,
        17: a_summary,
        18: a_system_message_for_one_call,
    }
    for turn in range(TURNS_PAST_THE_BUDGET):
        if turn in events:
            events[turn]()
        conversation.ask()

    chat.delete_summary()
    assert chat.context(100 * BUDGET)["tokens"] > WINDOW
    # The estimate is made for vocabularies four times the size of this model's, and for less markup.
    assert BUDGET / 2 < max(usage.prompt_tokens for usage in conversation.usages) < 1.5 * BUDGET
