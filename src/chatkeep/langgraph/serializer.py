"""The default serializer. LangGraph's own imports and calls whatever stored bytes name; this one does not."""

import dataclasses
import enum
import functools
import sys
from typing import Any

import msgspec
import pydantic
from langgraph.checkpoint.serde.jsonplus import JsonPlusSerializer

_Name = tuple[str, str]
EMPTY_LIST = ("msgpack", msgspec.msgpack.encode([]))  # All that is left of a list of messages.


class DataOnlySerializer(JsonPlusSerializer):
    """Rebuilds LangGraph's safe types, and the data classes that the program has already imported."""

    def __init__(self) -> None:
        super().__init__(allowed_msgpack_modules=None)

    def loads_typed(self, data: tuple[str, bytes]) -> Any:
        if data == EMPTY_LIST:
            return []
        if data[0] != "msgpack" or not (names := _data_classes_in(data[1])):
            return super().loads_typed(data)
        return _allowing(names | frozenset(self._allowed_msgpack_modules or ())).loads_typed(data)  # type: ignore[arg-type]


@functools.lru_cache(maxsize=256)
def _allowing(names: frozenset[_Name]) -> JsonPlusSerializer:
    return JsonPlusSerializer(allowed_msgpack_modules=names)


def _data_classes_in(packed: bytes) -> frozenset[_Name]:
    names: set[_Name] = set()

    def visit(code: int, extension: memoryview) -> object:
        match decode(extension):
            case [str(module), str(name), *_] if _is_data_class(
                getattr(sys.modules.get(module), "__dict__", {}).get(name)
            ):
                names.add((module, name))
        return None

    decode = msgspec.msgpack.Decoder(ext_hook=visit).decode
    decode(packed)
    return frozenset(names)


def _is_data_class(found: object) -> bool:
    return isinstance(found, type) and (
        dataclasses.is_dataclass(found)
        or issubclass(found, pydantic.BaseModel | enum.Enum | pydantic.SecretStr | pydantic.SecretBytes)
        or (issubclass(found, tuple) and hasattr(found, "_fields"))
        or hasattr(found, "__fields__")  # Pydantic 1.
    )
