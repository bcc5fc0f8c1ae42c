"""The default serializer. LangGraph's own imports and calls whatever stored bytes name; this one does not."""

import collections
import dataclasses
import decimal
import enum
import importlib
import pathlib
import sys
import uuid
from typing import Any

import msgspec
import pydantic
from langgraph.checkpoint.serde import jsonplus
from langgraph.checkpoint.serde._msgpack import SAFE_MSGPACK_TYPES
from langgraph.checkpoint.serde.base import SerializerProtocol
from langgraph.checkpoint.serde.jsonplus import JsonPlusSerializer
from langgraph.checkpoint.serde.types import _DeltaSnapshot
from langgraph.types import Send

from chatkeep.model.errors import ConfigurationError

EMPTY_LIST = ("msgpack", msgspec.msgpack.encode([]))  # All that is left of a list of messages.
# The extension types that hold an object's fields by name.
WITH_FIELDS = (jsonplus.EXT_CONSTRUCTOR_KW_ARGS, jsonplus.EXT_PYDANTIC_V1, jsonplus.EXT_PYDANTIC_V2)

_WITH_CLASS = (*WITH_FIELDS, jsonplus.EXT_CONSTRUCTOR_SINGLE_ARG, jsonplus.EXT_CONSTRUCTOR_POS_ARGS)
_DATA_BASES = (
    *(pydantic.BaseModel, pydantic.SecretStr, pydantic.SecretBytes, enum.Enum),
    *(uuid.UUID, decimal.Decimal, pathlib.PurePath, set, frozenset, collections.deque),
)
_PROBE = "Is this text stored as it is?"


class DataOnlySerializer(JsonPlusSerializer):
    """Rebuilds LangGraph's safe types, and the data classes that the program has already imported.

    LangGraph's loader gives a dict for an object that it cannot rebuild, and the graph goes wrong later. This raises.
    """

    def __init__(self) -> None:
        super().__init__(allowed_msgpack_modules=None)

    def loads_typed(self, data: tuple[str, bytes]) -> Any:
        if data == EMPTY_LIST:
            return []
        return self._decode(data[1]) if data[0] == "msgpack" else super().loads_typed(data)

    def _decode(self, packed: bytes | memoryview) -> Any:
        return msgspec.msgpack.decode(packed, ext_hook=self._rebuild)

    def _rebuild(self, code: int, packed: memoryview) -> Any:
        if code == jsonplus.EXT_DELTA_SNAPSHOT:
            return _DeltaSnapshot(self._decode(packed))
        if code not in _WITH_CLASS:
            return self._unpack_ext_hook(code, bytes(packed))
        module, name, content, *_ = self._decode(packed)
        kind = self._find_class(module, name)
        try:
            return _construct(kind, code, content)
        except Exception as error:
            raise ConfigurationError(
                f"A checkpoint holds a {module}.{name}, and that class refuses its stored fields "
                f"({type(error).__name__}). If the class has changed, keep its old fields, and give new ones defaults."
            ) from error

    def _find_class(self, module: str, name: str) -> Any:
        allowed = self._allowed_msgpack_modules  # In its strict mode, LangGraph adds the graph's own classes.
        is_trusted = (module, name) in SAFE_MSGPACK_TYPES or (isinstance(allowed, set) and (module, name) in allowed)
        found = getattr(importlib.import_module(module) if is_trusted else sys.modules.get(module), "__dict__", {})
        if (is_trusted and name in found) or _is_data_class(found.get(name)):
            return found[name]
        raise ConfigurationError(
            f"A checkpoint holds a {module}.{name}, which is not a data class that this program has imported. "
            "Define it at the top level of its module and import that before the graph runs, or pass ChatkeepSaver "
            f"serde=JsonPlusSerializer(allowed_msgpack_modules=[({module!r}, {name!r})])."
        )


def hides_text(serde: SerializerProtocol) -> bool:
    """Whether it encrypts, so that nothing may be stored around it."""
    return _PROBE.encode() not in serde.dumps_typed({"content": _PROBE})[1]


def _construct(kind: Any, code: int, content: Any) -> Any:
    if code == jsonplus.EXT_CONSTRUCTOR_SINGLE_ARG:
        return kind(content)
    if code == jsonplus.EXT_CONSTRUCTOR_POS_ARGS:
        return Send(*content[:2], timeout=content[2]) if kind is Send and content[2:] else kind(*content)
    if code == jsonplus.EXT_CONSTRUCTOR_KW_ARGS:
        fields = dataclasses.fields(kind) if dataclasses.is_dataclass(kind) else ()
        set_later = {
            field.name: content.pop(field.name) for field in fields if not field.init and field.name in content
        }
        made = kind(**content)
        for name, value in set_later.items():
            object.__setattr__(made, name, value)
        return made
    if issubclass(kind, pydantic.RootModel):
        return kind(content)
    try:
        return kind(**content)
    except Exception:  # As LangGraph does: a model may hold what it would not be given, such as an alias's field.
        return (kind.model_construct if code == jsonplus.EXT_PYDANTIC_V2 else kind.construct)(**content)


def _is_data_class(found: object) -> bool:
    return isinstance(found, type) and (
        dataclasses.is_dataclass(found)
        or issubclass(found, _DATA_BASES)
        or (issubclass(found, tuple) and hasattr(found, "_fields"))
        or hasattr(found, "__fields__")  # Pydantic 1.
    )
