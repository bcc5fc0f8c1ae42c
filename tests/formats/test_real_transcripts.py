"""Every public conversation converts to each format, and passes that SDK's own validation."""

import functools

import pytest

from tests.context.support import as_entries, fit
from tests.formats.sdks import validate
from tests.formats.test_conformance import labelled, transcript_of
from tests.formats.writers import FORMATS
from tests.support.transcripts import READERS, conversations_in


@functools.cache
def all_conversations():
    return [as_entries(written) for name in READERS for written in conversations_in(name)]


def gist(messages):
    """What was said and called, whatever the ids and the spelling of the arguments."""
    said = [(one["role"], one["content"]) for one in messages if one["role"] != "tool" and one["content"]]
    calls = [call["function"]["name"] for one in messages for call in one.get("tool_calls", ())]
    return said, calls, [one["content"] for one in messages if one["role"] == "tool"]


@pytest.mark.parametrize("format", FORMATS)
def test_transcripts_and_contexts_are_valid_and_say_the_same_when_read_back(format):
    transcripts = [transcript_of(entries, format) for entries in all_conversations()]
    contexts = [fit(entries, format=format, page_size=999)["messages"] for entries in all_conversations()]
    # A chat transcript is the data as it stands, and SWE-agent spells a field in its own way.
    validate(format, contexts if format == "chat" else contexts + transcripts)
    for entries, transcript in zip(all_conversations(), transcripts, strict=True):
        original = fit(entries, page_size=999)
        if not any(repair["kind"] == "orphaned_result" for repair in original["repairs"]):
            read_back = fit(as_entries(labelled(transcript, format)), page_size=999)
            assert gist(as_strings(read_back["messages"])) == gist(original["messages"])


def as_strings(messages):
    return [
        one | {"content": "".join(part["text"] for part in one["content"])} if isinstance(one["content"], list) else one
        for one in messages
    ]
