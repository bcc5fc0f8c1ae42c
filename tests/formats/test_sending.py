"""The real `anthropic` and `google-genai` SDKs send contexts to a server that holds them to the provider's rules."""

import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import anthropic
import pytest
from google import genai

from chatkeep import Chatkeep
from tests.context.checker import check_anthropic, check_gemini
from tests.context.support import SYSTEM, calling, result
from tests.formats.writers import FORMATS, SIGNATURE, WRITERS, Turn
from tests.support.api import assistant, user
from tests.support.transcripts import READERS, conversations_in

BLOCKS = [
    {"type": "thinking", "thinking": "Hm", "signature": SIGNATURE},
    {"type": "tool_use", "id": "toolu_1", "name": "track", "input": {}},
]
USAGE = {"input_tokens": 1, "output_tokens": 1}
CLAUDE = {
    "id": "m",
    "type": "message",
    "role": "assistant",
    "model": "m",
    "content": BLOCKS,
    "usage": USAGE,
    "stop_reason": "tool_use",
}
PARTS = [{"functionCall": {"name": "track", "args": {}}, "thoughtSignature": SIGNATURE}]
GEMINI = {"candidates": [{"content": {"role": "model", "parts": PARTS}, "finishReason": "STOP"}]}
DAMAGED = [assistant("Welcome"), calling("a.b", arguments='{"to'), SYSTEM, user("Hi"), result("lost"), user("Hello?")]


class Provider(BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["content-length"])))
        self.server.requests.append(request)
        is_claude = "messages" in request
        try:
            assert not (check_anthropic(request["messages"]) if is_claude else check_gemini(request["contents"]))
            status, answer = 200, CLAUDE if is_claude else GEMINI
        except (AssertionError, ValueError) as error:
            status, answer = 400, {"error": {"code": 400, "message": str(error)}}
        self.send_response(status)
        self.send_header("content-type", "application/json")
        self.end_headers()
        self.wfile.write(json.dumps(answer).encode())


@pytest.fixture(scope="module")
def provider():
    with ThreadingHTTPServer(("127.0.0.1", 0), Provider) as server:
        server.requests = []
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield server
        server.shutdown()


@pytest.fixture(scope="module", params=["anthropic", "gemini"])
def sdk(request, provider):
    """A format, and a function that sends a context in it and returns the reply."""
    url = f"http://127.0.0.1:{provider.server_port}"
    if request.param == "anthropic":
        with anthropic.Anthropic(base_url=url, api_key="unused", max_retries=0) as claude:
            yield (
                "anthropic",
                lambda found: claude.messages.create(
                    model="m", max_tokens=9, system=found["system"], messages=found["messages"]
                ),
            )
        return
    with genai.Client(api_key="unused", vertexai=False, http_options={"base_url": url}) as client:

        def ask(found):
            config = {"system_instruction": found["system"], "automatic_function_calling": {"disable": True}}
            return (
                client.models.generate_content(model="m", contents=found["messages"], config=config)
                .candidates[0]
                .content
            )

        yield "gemini", ask


@pytest.fixture
def alice(sqlite_store):
    with Chatkeep(sqlite_store) as keep:
        yield keep.user("alice")


def test_a_conversation_begun_in_any_format_goes_on_with_this_provider(sdk, provider, alice):
    format, ask = sdk
    for written in [DAMAGED, *(WRITERS[source](Turn()) for source in FORMATS)]:
        chat = alice.create_session(messages=[SYSTEM, *written, user("And now?")])
        chat.append(ask(chat.context(20_000, format=format)))
        [call] = chat.context(20_000)["messages"][-1]["tool_calls"]
        chat.append(result(call["id"], "Arrived"))
        ask(chat.context(20_000, format=format))
        sent = provider.requests[-1]
        assert "Be brief." in str(sent.get("system") or sent["systemInstruction"])
        *_, called, answered = sent.get("messages") or sent["contents"]
        assert SIGNATURE in str(called) and "Arrived" in str(answered)


@pytest.mark.parametrize("name", READERS)
def test_public_conversations_are_accepted_whole_and_trimmed(sdk, alice, name):
    format, ask = sdk
    for written in conversations_in(name)[::5]:
        chat = alice.create_session(messages=[*written, user("Thanks")])
        for budget in (3000, 100_000):
            assert ask(chat.context(budget, format=format))


def test_the_provider_refuses_what_breaks_its_rules(sdk):
    format, ask = sdk
    with pytest.raises((anthropic.BadRequestError, genai.errors.ClientError), match="alternate"):
        ask({"system": "", "messages": WRITERS[format](Turn())[1:]})
