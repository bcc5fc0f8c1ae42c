"""The API reference as one page. It runs no script and fetches nothing, so it works offline."""

import re
from typing import Any

import jinja2
from markupsafe import Markup, escape

from chatkeep.server.reference.openapi import Json


def render_page(document: Json) -> str:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("chatkeep.server.reference", "."), autoescape=True, trim_blocks=True
    )
    environment.filters.update(type_name=_type_name, prose=_prose, note=_note)
    environment.policies["json.dumps_kwargs"] = {"sort_keys": False}
    paths = document["paths"]
    groups: dict[str, list[Json]] = {one["tags"][0]: [] for operations in paths.values() for one in operations.values()}
    for path, operations in sorted(paths.items()):
        for method, operation in operations.items():
            groups[operation["tags"][0]].append({"path": path, "method": method.upper(), **operation})
    return environment.get_template("page.html").render(document=document, groups=groups)


def _type_name(schema: Json) -> Markup:
    if "$ref" in schema:
        return Markup('<a href="#{0}">{0}</a>').format(schema["$ref"].rpartition("/")[2])
    if "anyOf" in schema:
        return Markup(" or ").join(_type_name(choice) for choice in schema["anyOf"])
    if "enum" in schema:
        return Markup(" | ").join(Markup("<code>{}</code>").format(value) for value in schema["enum"])
    if schema.get("type") == "array":
        return Markup("list of ") + _type_name(schema.get("items", {}))
    return escape(schema.get("format") or schema.get("type", "any"))


def _note(schema: Json) -> str:
    """A field's description, with its bounds and default."""
    facts: dict[str, Any] = {}
    for part in (*schema.get("anyOf", ()), schema):
        facts |= part
    notes = [facts.get("description", "")]
    if facts.get("maximum", 2**32) < 2**32:
        notes.append(f"From {facts.get('minimum', 0)} to {facts['maximum']}.")
    if "maxLength" in facts:
        notes.append(f"Up to {facts['maxLength']} characters.")
    if facts.get("default"):
        notes.append(f"Default: `{facts['default']}`.")
    return " ".join(notes)


def _prose(text: str) -> Markup:
    return Markup(re.sub(r"`([^`]+)`", r"<code>\1</code>", str(escape(text))))
