"""Untrusted text as safe HTML, at a bounded cost. Nothing else in the page marks text as safe."""

import contextlib
import re
import time
from collections.abc import Sequence
from typing import Any

import msgspec
from markdown_it import MarkdownIt
from markdown_it.token import Token
from markupsafe import Markup, escape

from chatkeep.formats.traits import without_markers

_SHOWN_CHARACTERS = 32_000
_PAGE_CHARACTERS = 1_000_000
_PAGE_SECONDS = 1.0
_SHORTEST_CUT = 500
_TABLE_CELLS = 20_000

_DATA_IMAGE = r"data:image/(?:png|jpeg|gif|webp);base64,[A-Za-z0-9+/=]++"
_MARKDOWN_IMAGE = re.compile(rf"!\[[^\[\]\n]*+\]\(({_DATA_IMAGE})\)")
_BASE64 = re.compile(r"[A-Za-z0-9+/=\r\n]++")
_LINK = Markup('<a href="{}" target="_blank" rel="noopener noreferrer">')
_KEYWORDS = (
    "and|as|async|await|break|case|catch|class|const|continue|def|default|do|done|elif|else|enum|except|export|"
    "false|False|fi|finally|fn|for|from|func|function|if|impl|import|in|interface|is|lambda|let|match|new|nil|None|"
    "not|null|or|package|private|pub|public|raise|return|static|struct|switch|then|throw|true|True|try|type|use|var|"
    "void|while|with|yield|SELECT|FROM|WHERE|JOIN|ON|GROUP|ORDER|BY|LIMIT|INSERT|INTO|VALUES|UPDATE|SET|DELETE|AND|OR"
)
_COMMENTS = {
    r"(?<!\S)#.*+": "python py sh bash shell console zsh ruby yaml yml toml r perl dockerfile",
    r"//.*+|/\*(?:[^*]|\*(?!/))*+(?:\*/)?": "js javascript jsx ts typescript tsx java c cpp csharp go rust php swift "
    "kotlin css json",
    r"--.*+": "sql lua",
}
# A full lexer's patterns can backtrack for minutes while they hold the interpreter's lock. These never backtrack.
_SCANNERS = {
    language: re.compile(
        rf"(?P<comment>{comment})|(?P<name>\"(?:[^\"\\\n]|\\.)*+\"(?=:))"
        r"""|(?P<string>"(?:[^"\\\n]|\\.)*+"?|'(?:[^'\\\n]|\\.)*+'?)"""
        rf"|(?P<number>\b\d[\w.]*+)|(?P<keyword>\b(?:{_KEYWORDS})\b)"
    )
    for comment, languages in _COMMENTS.items()
    for language in languages.split()
}


def code_block(code: str, language: str) -> Markup:
    fragments, end = [], 0
    scanner = _SCANNERS.get(language.lower())
    for found in scanner.finditer(code) if scanner else ():
        fragments.append(
            f'{escape(code[end : found.start()])}<span class="{found.lastgroup}">{escape(found[0])}</span>'
        )
        end = found.end()
    return Markup(
        '<div class="code"><div class="bar"><span>{}</span><button type="button" data-copy>Copy</button></div>'
        '<pre tabindex="0"><code>{}{}</code></pre></div>'
    ).format(language[:30], Markup("".join(fragments)), code[end:])


def image(url: str) -> Markup:
    """A remote image is only a link, so the browser fetches nothing unasked."""
    if re.fullmatch(_DATA_IMAGE, url):
        return own_image(url, None)
    if _is_web_link(url):
        return _LINK.format(url) + Markup("Remote image: {}</a>").format(url[:100])
    return Markup('<span class="note">An image that cannot be shown</span>')


def can_show_image(url: str) -> bool:
    return _is_web_link(url) or bool(re.fullmatch(_DATA_IMAGE, url))


def own_image(address: str, filename: str | None) -> Markup:
    return Markup('<img src="{}" alt="{}">').format(address, filename or "An image in this message")


def download_link(address: str, label: str, filename: str | None) -> Markup:
    return Markup('<p class="file"><a href="{}" download="{}">{}</a></p>').format(address, filename or "", label)


def unstored_file(data: str | None, url: str | None, label: str, filename: str | None) -> Markup:
    """One that stayed in its message, as a tiny one does, or that is somewhere else."""
    if data and _BASE64.fullmatch(data):
        return download_link(f"data:application/octet-stream;base64,{data}", label, filename)
    if url and _is_web_link(url):
        return Markup('<p class="file">{}Remote file: {}</a></p>').format(_LINK.format(url), filename or url[:100])
    return Markup('<p class="note">Not stored here: {}</p>').format(label)


def _is_web_link(url: str) -> bool:
    return url.lower().startswith(("http://", "https://", "mailto:"))


class _Parser(MarkdownIt):
    def validateLink(self, url: str) -> bool:  # noqa: N802
        return can_show_image(url)


def _render_token(renderer: Any, tokens: Sequence[Token], index: int, *_: Any) -> str:
    token = tokens[index]
    if token.type == "image":
        return image(str(token.attrs["src"]))
    if token.type == "link_open":
        return _LINK.format(token.attrs["href"])
    if token.type in ("th_open", "td_open"):  # The policy forbids the style attribute that aligns a cell.
        return Markup('<{} class="{}">').format(token.tag, str(token.attrs.get("style", "")).partition(":")[2])
    return code_block(token.content.removesuffix("\n"), token.info.strip().partition(" ")[0])


def _render_as_str(*arguments: Any) -> str:
    return str.__str__(_render_token(*arguments))  # Markup would escape the HTML that it is added to.


# References are off because one long address, cited many times, multiplies the output.
_parser = _Parser("js-default", {"breaks": True, "maxNesting": 20}).disable("reference")
for _rule in ("image", "link_open", "th_open", "td_open", "fence", "code_block"):
    _parser.add_render_rule(_rule, _render_as_str)


class Typesetter:
    """Sets one page's texts. Once the page has used its share, the rest is plain and short."""

    def __init__(self) -> None:
        self._characters_left = _PAGE_CHARACTERS
        self._deadline = time.thread_time() + _PAGE_SECONDS

    def prose(self, text: str) -> Markup:
        images: list[str] = []
        if len(text) > _SHOWN_CHARACTERS:  # Often only because of the images in it.
            fragments = _MARKDOWN_IMAGE.split(text, 20)
            text, images = "".join(fragments[::2]), fragments[1::2]
        text, note = self._cut(text)
        lines = text.splitlines()
        cells = len(lines) * max((line.count("|") for line in lines), default=0)
        if self._is_late or cells > _TABLE_CELLS:
            html = Markup('<p class="plain">{}</p>').format(text)
        else:
            html = Markup(_parser.render(text))
        return html + note + Markup().join(map(image, images))

    def data(self, text: str) -> Markup:
        """JSON is indented and highlighted."""
        language = ""
        if len(text) <= _SHOWN_CHARACTERS and not self._is_late:
            with contextlib.suppress(msgspec.DecodeError, RecursionError):
                text, language = msgspec.json.format(text), "json"
        text, note = self._cut(text)
        return code_block(text, language) + note

    @property
    def _is_late(self) -> bool:
        return time.thread_time() > self._deadline

    def _cut(self, text: str) -> tuple[str, Markup]:
        text = without_markers(text)
        shown = text[: max(min(_SHOWN_CHARACTERS, self._characters_left), _SHORTEST_CUT)]
        self._characters_left -= len(shown)
        note = Markup('<p class="note">{:,} more characters are in the JSON.</p>').format(len(text) - len(shown))
        return shown, note if len(shown) < len(text) else Markup()
