"""Files that people mistake for their export, and what to tell them."""

import re

from chatkeep.model.errors import InvalidRequest

WHICH_FILE = "Import the zip that the chat program gave you, or the conversations.json in it."

_KINDS = {
    "a picture": re.compile(rb"\x89PNG|\xff\xd8\xff|GIF8[79]a|RIFF....WEBP|....ftyp(?:hei|mif|avif)|II\*\0", re.DOTALL),
    "a sound or a video": re.compile(rb"RIFF|....ftyp|ID3|OggS", re.DOTALL),
    "a PDF": re.compile(rb"%PDF-"),
    "a web page, such as chat.html": re.compile(rb"(?:\xef\xbb\xbf)?\s*+<[!?a-zA-Z]"),
}
_DOWNLOAD_LINK = re.compile(rb'"(?:export_url|data_files)"\s*+:|"https:\\?/\\?/claude\.ai\\?/export')
_MANIFEST_NAME = re.compile(r"(?:^|[/\\])manifest-[0-9a-f]{8}-")


class NotAnExport(InvalidRequest):
    pass


def explain_other_file(start: bytes) -> str | None:
    kind = next((kind for kind, signature in _KINDS.items() if signature.match(start)), None)
    return kind and f"It is {kind}, not a chat export. {WHICH_FILE}"


def explain_manifest(name: str, start: bytes) -> str | None:
    """For JSON that holds no chats."""
    if not (_DOWNLOAD_LINK.search(start) or _MANIFEST_NAME.search(name)):
        return None
    return (
        "It is a list of download links, such as Claude's manifest, not a chat export. "
        "Download the zips that it links to, and import those that hold conversations.json."
    )
