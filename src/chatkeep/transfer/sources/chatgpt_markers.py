"""The markers that ChatGPT's page shows as names and links.

One kind is fields between private-use characters, which `content_references` explains. The older kind is
`【13†source】`, which `citations` explains.
"""

import contextlib
import re
from collections.abc import Iterable
from typing import Any

import msgspec

from chatkeep.formats.fields import object_at, objects_at, text_at
from chatkeep.transfer.conversation import Json
from chatkeep.transfer.unread import texts_in

_START, _SEPARATOR = "\ue200", "\ue202"
_ANY_MARK = re.compile("[\ue200-\ue206†]")
_MARKER = re.compile(
    "\ue200(?P<fields>[^\ue200\ue201]*+)\ue201"
    "|\ue200(?P<cut_off>[a-z_]*+(?:\ue202[a-zA-Z0-9]*+)*+)"
    "|【[a-zA-Z0-9:_-]++†(?P<label>[^【】\n]*+)】"
)
_STRAY_MARKS = dict.fromkeys(range(0xE200, 0xE207))  # Some enclose the words that a citation supports.
_CODE = re.compile(r"turn\d+[a-z_]*\d*|L\d+(?:-L?\d+)?|source|")
_PICTURES = ("i", "image_group")
_NAMES = ("entity", "product", "product_entity")
_IN_LABEL = str.maketrans({"[": "\\[", "]": "\\]", "\n": " "})
_IN_ADDRESS = str.maketrans({"(": "%28", ")": "%29", " ": "%20"})


def without_markers(text: str, metadata: Json) -> str:
    """The text as Markdown. Sources that cannot be tied to a marker are listed at its end."""
    if text.isascii() or not _ANY_MARK.search(text):
        return text
    markers = list(_MARKER.finditer(text))
    references = [one for one in objects_at(metadata, "content_references") if one.get("type") != "sources_footnote"]
    citations = objects_at(metadata, "citations")
    found = _tie_references(markers, references) | _tie_citations(markers, citations)
    pieces, position = [], 0
    for marker in markers:
        shown = _shown(marker, found.get(marker.start(), {}))
        is_joined = shown.startswith("(") and text[marker.start() - 1 : marker.start()].strip()
        pieces += [text[position : marker.start()], " " if is_joined else "", shown]
        position = marker.end()
    used = {link for source in found.values() for link in _links(source)}
    sources = [*references, *(object_at(one, "metadata") for one in citations)] if len(found) < len(markers) else []
    others = _listed(link for source in sources for link in _links(source) if link not in used)
    return "".join([*pieces, text[position:], others and f"\n\nSources: {others}"]).translate(_STRAY_MARKS)


def _tie_references(markers: list[re.Match[str]], references: list[Json]) -> dict[int, Json]:
    """By the start of each marker. Exports that do not quote the markers have the references in their order."""
    quoted = {text: one for one in references if (text := text_at(one, "matched_text"))}
    if quoted:
        return {marker.start(): quoted[marker[0]] for marker in markers if marker[0] in quoted}
    private = [marker for marker in markers if marker[0].startswith(_START)]
    if len(private) != len(references):  # A name needs no reference, and may have none.
        private = [marker for marker in private if _fields(marker)[0] not in _NAMES]
        references = [one for one in references if one.get("type") not in _NAMES]
    return _in_order(private, references)


def _tie_citations(markers: list[re.Match[str]], citations: list[Json]) -> dict[int, Json]:
    older = [marker for marker in markers if marker["label"] is not None]
    sources = [object_at(one, "metadata") for one in citations]
    if len(older) == len(citations):
        return _in_order(older, sources)
    starts = {marker.start() for marker in older}
    placed = zip((one.get("start_ix") for one in citations), sources, strict=True)
    return {start: source for start, source in placed if isinstance(start, int) and start in starts}


def _in_order(markers: list[re.Match[str]], sources: list[Json]) -> dict[int, Json]:
    if len(markers) != len(sources):
        return {}
    return {marker.start(): source for marker, source in zip(markers, sources, strict=True)}


def _fields(marker: re.Match[str]) -> list[str]:
    return ["cite", marker["label"]] if marker["label"] is not None else (marker["fields"] or "").split(_SEPARATOR)


def _shown(marker: re.Match[str], source: Json) -> str:
    kind, *fields = _fields(marker)
    values = [_parsed(field) for field in fields]
    alternative = (text_at(source, "alt") or "").strip()
    if kind in _NAMES and values and isinstance(values[0], list) and len(values[0]) > 1:
        return str(values[0][1])
    if kind in _PICTURES:
        return alternative
    words = [text for _, text in texts_in(values, "marker") if not _CODE.fullmatch(text)]
    if kind.endswith("cite"):
        cited = _listed(_links(source)) or text_at(source, "name", "title") or _listed(words)
        return f"({cited})" if cited else alternative
    if kind == "url" and words:
        address = words[1] if len(words) > 1 else text_at(object_at(source, "item") or source, "url")
        return _link(words[0], address) if address else alternative or words[0]
    return alternative or _listed([*words, *_links(source)])


def _parsed(field: str) -> Any:
    if field.startswith(("[", "{")):
        with contextlib.suppress(msgspec.DecodeError):
            return msgspec.json.decode(field)
    return field


def _links(source: Json) -> list[str]:
    pages = [source, *objects_at(source, "items")]
    pages += [other for page in pages for other in objects_at(page, "supporting_websites")]
    return [
        _link(text_at(page, "title", "attribution") or address, address)
        for page in pages
        if (address := text_at(page, "url") or "").startswith(("https://", "http://"))
    ]


def _link(label: str, address: str) -> str:
    return f"[{label.translate(_IN_LABEL)}]({address.translate(_IN_ADDRESS)})"


def _listed(texts: Iterable[str]) -> str:
    return ", ".join(dict.fromkeys(texts))
