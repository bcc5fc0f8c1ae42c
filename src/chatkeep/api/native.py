"""The native API's family of routes, and its errors."""

from msgspec import Struct

from chatkeep.api.endpoints import Api
from chatkeep.model.errors import ChatkeepError


class ErrorDetail(Struct):
    code: str
    message: str
    param: str | None


class NativeError(Struct):
    error: ErrorDetail


class Deleted(Struct):
    id: str
    deleted: bool


def explain(error: ChatkeepError) -> tuple[int, NativeError]:
    return error.status, NativeError(ErrorDetail(error.code, error.message, error.param))


api = Api("Native API", ("",), NativeError, explain)
