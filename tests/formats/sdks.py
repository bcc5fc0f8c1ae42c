"""Each SDK's own validation of its messages."""

import functools
import json
import shutil
import subprocess
from pathlib import Path

import anthropic.types
import pydantic
from google.genai.types import Content
from langchain_core.messages import messages_from_dict
from openai.types.chat import ChatCompletionMessageParam
from openai.types.responses import ResponseInputItemParam
from pydantic_ai.messages import ModelMessagesTypeAdapter

from tests.support.needs import unavailable

NODE_FOLDER = Path(__file__).resolve().parents[1] / "node"
TYPED_DICTS = {
    "chat": ChatCompletionMessageParam,
    "responses": ResponseInputItemParam,
    "anthropic": anthropic.types.MessageParam,
}


def validate(format, conversations):
    if format.startswith("ai_sdk"):
        assert _under_node(format, conversations) == []
        return
    for messages in conversations:
        if format in TYPED_DICTS:
            _consume(_adapter(format).validate_python(messages))
        elif format == "gemini":
            assert all(Content.model_validate(message).parts for message in messages)
        elif format == "langchain":
            assert len(messages_from_dict(messages)) == len(messages)
        else:
            ModelMessagesTypeAdapter.validate_python(messages)


@functools.cache
def _adapter(format):
    return pydantic.TypeAdapter(list[TYPED_DICTS[format]])


def _consume(value):
    """Pydantic checks an `Iterable` only as it is read."""
    if isinstance(value, dict):
        value = value.values()
    if hasattr(value, "__iter__") and not isinstance(value, str):
        for item in value:
            _consume(item)


def _under_node(format, conversations):
    if not shutil.which("node") or not (NODE_FOLDER / "node_modules" / "ai").exists():
        unavailable("This needs Node.js. Install it, and run scripts/test again.")
    given = json.dumps({"format": format, "conversations": conversations})
    done = subprocess.run(["node", "validate.js"], cwd=NODE_FOLDER, input=given, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)
