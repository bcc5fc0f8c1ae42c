"""ChatGPT's export: a `mapping` of nodes. A call is a message to a tool, and has no id."""

import contextlib
from typing import Any

import msgspec

from chatkeep.formats import fields
from chatkeep.formats.imports import mention
from chatkeep.model.errors import InvalidRequest
from chatkeep.transfer.builder import MessageBuilder
from chatkeep.transfer.conversation import (
    Conversation,
    Json,
    MentionedFile,
    Node,
    as_id,
    as_name,
    as_object,
    as_text,
    first_of,
    joined,
    object_at,
    objects_at,
    optional_time_at,
    role_of,
    time_at,
)
from chatkeep.transfer.sources.chatgpt_markers import without_markers

_ROLES = {"user": "user", "assistant": "assistant", "system": "system", "developer": "developer", "tool": "tool"}
_ROLES |= {"function": "tool"}
_THINKING_TOOL = "a8km123"  # The reasoning of o1 and o3-mini is filed under this name.
_THINKING = ("thoughts", "reasoning_recap")
_CONTEXT_KEYS = ("user_profile", "user_instructions", "model_set_context")
_WIDGET_STATE = "The latest state of the widget is: "
# A blank message has text under these keys that is not its own: captions of progress, searches, and pages found.
_BESIDE_CONTENT = frozenset(
    {"initial_text", "finished_text", "searched_display_string", "search_display_string", "reasoning_titles"}
    | {"search_queries", "search_model_queries", "search_result_groups", "image_results", "snippet", "args", "kwargs"}
    | {"citations", "content_references", "_cite_metadata", "aggregate_result", "jit_plugin_data", "invoked_plugin"}
    | {"user_context_message_data", "attachments", "screenshot", "author"}
)


def recognises(record: Json) -> bool:
    return "mapping" in record


def read(record: Json) -> Conversation:
    if not isinstance(record["mapping"], dict):
        raise InvalidRequest("mapping must be an object.")
    mapping = {key: as_object(node, "A node") for key, node in record["mapping"].items()}
    parents = {as_id(child): key for key, node in mapping.items() for child in node.get("children") or ()}
    nodes: list[Node] = []
    reports: list[tuple[Node, str]] = []
    for key, given in mapping.items():
        message = object_at(given, "message")
        parent = as_id(given.get("parent")) or parents.get(key)
        metadata, content = object_at(message, "metadata"), object_at(message, "content")
        node = _node(message, metadata, content) if message else Node(None, None, [])
        nodes.append(node.placed(key, parent, time_at(message, "create_time"), metadata.get("model_slug")))
        if report := _report(metadata, content):
            reports.append((node, report))
    if reports:
        _add_reports(reports, nodes)
    return Conversation(
        "chatgpt",
        nodes,
        id=first_of(record, "conversation_id", "id"),
        title=record.get("title"),
        created_at=time_at(record, "create_time"),
        updated_at=optional_time_at(record, "update_time"),
        is_linear=not any("parent" in node or "children" in node for node in mapping.values()),
        listed=parents,
        current=record.get("current_node"),
        pinned=bool(record.get("pinned_time") or record.get("is_starred")),
        archived=record.get("is_archived") is True,
    )


def _node(message: Json, metadata: Json, content: Json) -> Node:
    if metadata.get("is_visually_hidden_from_conversation"):
        return Node(None, None, [])
    author, recipient = object_at(message, "author"), message.get("recipient")
    role = role_of(author.get("role"), _ROLES)
    kind, text = as_text(content.get("content_type")), _text(content)
    is_thinking = _THINKING_TOOL in (author.get("name"), recipient) or (kind in _THINKING and role != "tool")
    role = "system" if kind.endswith("_editable_context") else "assistant" if is_thinking else role
    builder = MessageBuilder(role, author.get("role"))
    if is_thinking:
        builder.thinking(without_markers(text, metadata))
    elif role == "tool":
        builder.result(text or _printed(metadata), name=author.get("name"))
    elif role == "assistant" and recipient not in (None, "", "all"):
        builder.call(recipient, text)
    else:
        builder.text(without_markers(text, metadata) if role == "assistant" else text)
        for upload in objects_at(metadata, "attachments"):
            if not as_text(upload.get("mime_type")).startswith("image/"):  # Those are among the parts.
                builder.attachment(upload.get("name"))
        _note_unknown_parts(builder, content.get("parts"))
    node = builder.node(message, _BESIDE_CONTENT)
    if not is_thinking and role != "system" and (role != "assistant" or recipient in (None, "", "all")):
        node.files = _files(metadata, content)
    return node


def _files(metadata: Json, content: Json) -> list[MentionedFile]:
    """An image's pointer is `file-service://` or `sediment://`, and then the id that an upload is listed under."""
    uploads = {as_text(upload.get("id")): upload for upload in fields.objects_at(metadata, "attachments")}
    files = []
    for part in fields.objects_at(content, "parts"):
        if part.get("content_type") == "image_asset_pointer":
            file_id = as_text(part.get("asset_pointer")).rpartition("://")[2]
            name = as_name(uploads.get(file_id, {}).get("name"))
            files.append(MentionedFile([file_id], name, _part_text(part), is_image=True))
    for file_id, upload in uploads.items():
        name = as_name(upload.get("name"))
        files.append(MentionedFile([file_id], name, mention("Attachment", name)))
    return files


def _note_unknown_parts(builder: MessageBuilder, parts: Any) -> None:
    for at, part in enumerate(parts if isinstance(parts, list) else ()):
        if isinstance(part, dict) and not _part_text(part) and "asset_pointer" not in as_text(part.get("content_type")):
            builder.unknown(part, f"content.parts[{at}]")


def _printed(metadata: Json) -> str:
    """Some exports have the output of code only in the record of its run."""
    run = fields.object_at(metadata, "aggregate_result")
    return joined(
        [*(line.get("text") for line in fields.objects_at(run, "messages")), run.get("final_expression_output")]
    )


def _report(metadata: Json, content: Json) -> str | None:
    """A deep-research report is in the state of the widget that shows it, often on a hidden message."""
    states = []
    if "chatgpt_sdk" in metadata:
        sdk = fields.object_at(metadata, "chatgpt_sdk")
        holders = (sdk, fields.object_at(sdk, "tool_response_metadata"))
        states = [holder.get(key) for holder in holders for key in ("widget_state", "venus_widget_state")]
    parts = content.get("parts")
    if parts and isinstance(parts, list) and isinstance(parts[0], str) and parts[0].startswith(_WIDGET_STATE):
        states.append(parts[0].removeprefix(_WIDGET_STATE))
    for state in states:
        with contextlib.suppress(msgspec.DecodeError):
            state = msgspec.json.decode(state) if isinstance(state, str) else state
        report = fields.object_at(state, "report_message") if isinstance(state, dict) else {}
        if (text := _text(fields.object_at(report, "content"))).strip():
            return without_markers(text, fields.object_at(report, "metadata"))
    return None


def _add_reports(reports: list[tuple[Node, str]], nodes: list[Node]) -> None:
    """Several messages may carry one report, which is shown once."""
    shown = {as_text(one["content"]) for node in nodes for one in node.messages if one["role"] == "assistant"}
    for node, report in sorted(reports, key=lambda found: (found[0].time or "", found[0].id)):
        node.unread = None
        if report not in shown:
            shown.add(report)
            node.messages.append({"role": "assistant", "content": report})


def _text(content: Json) -> str:
    if parts := content.get("parts"):
        return joined(map(_part_text, parts if isinstance(parts, list) else [parts]))
    if isinstance(content.get("thoughts"), str):
        return as_text(content["thoughts"])
    if thoughts := objects_at(content, "thoughts"):
        return joined(thought.get(key) for thought in thoughts for key in ("summary", "content"))
    text = first_of(content, "text", "result", "content", "summary", "output_str")
    return as_text(text) or joined(map(content.get, _CONTEXT_KEYS))


def _part_text(part: Any) -> Any:
    if not isinstance(part, dict):
        return part
    if part.get("content_type") == "image_asset_pointer":
        return mention("Image", part.get("asset_pointer"))
    return part.get("text")  # Speech has its transcript here, beside pointers to the sound.
