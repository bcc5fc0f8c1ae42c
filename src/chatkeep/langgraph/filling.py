"""Putting messages back into the value that they were cut from."""

import contextlib
from collections import deque
from collections.abc import Sequence
from typing import Any

import msgspec
from langgraph.checkpoint.serde import jsonplus
from langgraph.checkpoint.serde.base import SerializerProtocol
from msgspec import Raw

from chatkeep.langgraph.serializer import WITH_FIELDS
from chatkeep.model.checkpoints import Hole

Filling = tuple[Hole, list[Any]]  # A hole, and its messages.


class _Unbuilt:
    """An object as the serializer stored it."""

    def __init__(self, code: int, packed: memoryview) -> None:
        self.code = code
        self.stored = _decode_unbuilt(packed)

    @property
    def members(self) -> Any:
        """What a hole's path leads into."""
        if self.code == jsonplus.EXT_DELTA_SNAPSHOT:
            return {"value": self.stored}
        content = self.stored[2]
        return {"arg": content[1]} if self.code == jsonplus.EXT_CONSTRUCTOR_POS_ARGS else content


_decode_unbuilt = msgspec.msgpack.Decoder(ext_hook=_Unbuilt).decode


def load_filled(serde: SerializerProtocol, value_type: str, data: bytes, fillings: list[Filling]) -> Any:
    if value_type == "msgpack" and any(hole.path for hole, _ in fillings):
        data, fillings = _fill_objects(serde, data, fillings)
    top = [serde.loads_typed((value_type, data))]
    _fill(top, fillings)
    return top[0]


def _fill_objects(serde: SerializerProtocol, data: bytes, fillings: list[Filling]) -> tuple[bytes, list[Filling]]:
    """Validators and `__post_init__` must see an object's messages, so those go in before it is built.

    Return the bytes with them, and the fillings that are left.
    """
    top, early, late = [_decode_unbuilt(data)], [], []
    for hole, messages in fillings:
        if _is_inside_object(top, hole):
            dumped = [serde.dumps_typed(message) for message in messages]
            if all(kind == "msgpack" for kind, _ in dumped):
                early.append((hole, [Raw(packed) for _, packed in dumped]))
                continue
        late.append((hole, messages))
    _fill(top, early)
    return (_encode_unbuilt(top[0]) if early else data), late


def _is_inside_object(top: list[Any], hole: Hole) -> bool:
    """False too where a model's own serializer gave the path another shape."""
    value, passed = top, []
    with contextlib.suppress(LookupError, TypeError, AttributeError, ValueError):
        for step in _path_to_container(hole):
            passed.append(value := _follow(value, [step]))
        is_container = isinstance(_opened(value), dict | list if hole.index is None else list)
        return is_container and any(isinstance(one, _Unbuilt) and one.code in WITH_FIELDS for one in passed)
    return False


def _encode_unbuilt(value: Any) -> bytes:
    return msgspec.msgpack.encode(
        value, enc_hook=lambda one: msgspec.msgpack.Ext(one.code, _encode_unbuilt(one.stored))
    )


def _fill(top: list[Any], fillings: list[Filling]) -> None:
    # Paths count places in the hollow lists, so all are followed before any list is filled.
    targets = [_follow(top, _path_to_container(hole)) for hole, _ in fillings]
    for (hole, found), target in sorted(zip(fillings, targets, strict=True), key=lambda one: -(one[0][0].index or 0)):
        if hole.index is not None and type(target) is deque:
            for place, message in enumerate(found, hole.index):
                target.insert(place, message)
        elif hole.index is not None:
            _opened(target)[hole.index : hole.index] = found
        elif found:  # In place of a deleted message stays an empty list, which reducers take for no update.
            _put(target, hole.path[-1] if hole.path else 0, found[0])


def _path_to_container(hole: Hole) -> list[str | int]:
    return [0, *hole.path][: None if hole.index is not None else -1]


def _opened(value: Any) -> Any:
    return value.members if isinstance(value, _Unbuilt) else value


def _follow(value: Any, path: Sequence[Any]) -> Any:
    for step in path:
        value = _opened(value)
        value = value[step] if isinstance(value, dict | list | deque) else getattr(value, _public(step))
    return value


def _put(target: Any, step: Any, message: Any) -> None:
    if isinstance(target, _Unbuilt) and target.code == jsonplus.EXT_CONSTRUCTOR_POS_ARGS:
        target.stored[2][1] = message
    elif isinstance(target := _opened(target), dict | list | deque):
        target[step] = message
    else:
        object.__setattr__(target, _public(step), message)


def _public(step: str | int) -> str:
    if not isinstance(step, str) or step.startswith("_"):
        raise ValueError("A stored value has a path that Chatkeep would not have written.")
    return step
