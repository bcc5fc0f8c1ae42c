"""Parts with a `type`, as OpenAI, Anthropic and LangChain spell them. Gateways and frameworks mix the three freely."""

from typing import Any

from chatkeep.formats.fields import Fields, as_text, object_at, objects_at, text_at
from chatkeep.formats.inline_files import FILE_ID
from chatkeep.formats.message import Media, MediaKind, Opaque, Part, Reasoning, Refusal, Text, ToolCall, ToolResult

_TEXT = ("text", "input_text", "output_text")
_THINKING = ("thinking", "redacted_thinking", "reasoning", "reasoning_content", "reasoning_text", "summary_text")
_CALLS = ("tool_use", "tool_call", "function_call", "invalid_tool_call", "tool_call_chunk")
_HOSTED_CALLS = ("server_tool_use", "server_tool_call", "mcp_tool_use", "web_search_call", "code_interpreter_call")
_MEDIA: dict[str, MediaKind] = {
    **dict.fromkeys(("image_url", "image", "input_image", "computer_screenshot"), "image"),
    **dict.fromkeys(("input_audio", "audio"), "audio"),
    **dict.fromkeys(("file", "input_file", "document"), "file"),
    "video": "video",
}
_AUDIO_TYPES = {"wav": "audio/wav", "mp3": "audio/mpeg"}


def read_content(content: object, has_calls: bool = False) -> list[Part]:
    """With `has_calls`, the message lists its calls elsewhere, and any here are copies."""
    if type(content) is str:
        return [Text(content)]
    if type(content) is not list:
        return []
    return [
        Text(part) if isinstance(part, str) else _read_part(part)
        for part in content
        if type(part) is str or (type(part) is dict and not (has_calls and part.get("type") in _CALLS))
    ]


def is_thinking(part: object) -> bool:
    return type(part) is dict and (part.get("type") in _THINKING or part.get("thought") is True)


def hosted_result(call_id: str | None, output: Any, stored: Fields | None) -> ToolResult:
    return ToolResult(call_id or "", [] if output is None else [Text(as_text(output))], stored, kind="hosted")


def _read_part(part: Fields) -> Part:
    kind = text_at(part, "type") or "text"
    if is_thinking(part):
        summary = "\n\n".join(text_at(step, "text") or "" for step in objects_at(part, "summary"))
        return Reasoning(text_at(part, "thinking", "reasoning", "text") or summary, part)
    if kind in _TEXT and (text := text_at(part, "text")) is not None:
        return Text(text, part)
    if kind == "refusal" and (text := text_at(part, "refusal")) is not None:
        return Refusal(text, part)
    if kind in _CALLS or kind in _HOSTED_CALLS:
        return _read_call(part, kind)
    if kind == "tool_result":
        call_id, content = text_at(part, "tool_use_id") or "", read_content(part.get("content"))
        return ToolResult(
            call_id,
            [one for one in content if not isinstance(one, ToolCall | ToolResult)],
            part,
            is_error=part.get("is_error") is True,
        )
    if kind.endswith("_tool_result"):
        return hosted_result(
            text_at(part, "tool_use_id", "tool_call_id"), part.get("content", part.get("output")), part
        )
    return _read_text_document(part, kind) or _read_media(part, kind) or Opaque(kind, part, is_content=True)


def _read_call(part: Fields, kind: str) -> ToolCall:
    arguments: object = next(
        (part[name] for name in ("input", "args", "arguments", "action", "code") if name in part), {}
    )
    name = text_at(part, "name") or kind.removesuffix("_call")
    call_id = text_at(part, "call_id", "id") or ""
    return ToolCall(call_id, name, as_text(arguments), part, "function" if kind in _CALLS else "hosted")


def _read_text_document(part: Fields, kind: str) -> Text | None:
    source = object_at(part, "source")
    if kind == "search_result" or source.get("type") == "content":
        holder = source or part
        texts = [text_at(holder, "content"), *(text_at(block, "text") for block in objects_at(holder, "content"))]
    elif source.get("type") == "text" or kind == "text-plain" or part.get("source_type") == "text":
        texts = [text_at(source, "data") or text_at(part, "text")]
    else:
        return None
    return Text("\n\n".join(filter(None, [text_at(part, "title"), *texts])), part) if any(texts) else None


def _read_media(part: Fields, kind: str) -> Media | None:
    if kind not in _MEDIA:
        return None
    # Chat Completions nests the details under the type, Anthropic under `source`, and LangChain has had three ways.
    flat = object_at(part, "metadata") | object_at(part, "extras") | part | object_at(part, kind)
    flat |= object_at(part, "source")
    media = Media.of(
        part,
        None if _MEDIA[kind] == "file" else _MEDIA[kind],
        media_type=text_at(flat, "mime_type", "media_type") or _AUDIO_TYPES.get(text_at(flat, "format") or ""),
        data=text_at(flat, "base64", "data", "file_data"),
        url=text_at(flat, "url", "image_url", "file_url"),
        filename=text_at(flat, "filename", "title"),
    )
    media.detail = text_at(flat, "detail")
    if kind == "document":
        media.media_type = media.media_type or "application/pdf"
    file_id = text_at(flat, "file_id")
    if "source" not in part or FILE_ID.fullmatch(file_id or ""):  # Anthropic's ids mean nothing to anyone else.
        media.file_id = file_id
    return media if media.data or media.url or "file_id" in flat else None
