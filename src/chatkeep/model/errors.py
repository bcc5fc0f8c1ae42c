"""Every error that Chatkeep reports. A class has a stable code, so clients never parse prose.

A message names the thing, the rule and the way out. It holds no message text and no key.
"""

from typing import ClassVar


class ChatkeepError(Exception):
    code: ClassVar[str] = "internal_error"
    status: ClassVar[int] = 500

    def __init__(self, message: str, param: str | None = None) -> None:
        super().__init__(message)
        self.message = message
        self.param = param


class InvalidRequest(ChatkeepError):
    code = "invalid_request"
    status = 422


class MissingField(InvalidRequest):
    code = "missing_field"


class WrongType(InvalidRequest):
    code = "wrong_type"


class BadRequest(InvalidRequest):
    code = "bad_request"
    status = 400


class MalformedJSON(BadRequest):
    code = "invalid_json"


class LimitExceeded(InvalidRequest):
    code = "limit_exceeded"


class BudgetTooSmall(InvalidRequest):
    """Not even the newest message fits a context's budget."""

    code = "budget_too_small"


class TooLarge(LimitExceeded):
    code = "too_large"
    status = 413


class Unauthenticated(ChatkeepError):
    code = "unauthenticated"
    status = 401


class Forbidden(ChatkeepError):
    code = "forbidden"
    status = 403


class NotFound(ChatkeepError):
    code = "not_found"
    status = 404


class SessionNotFound(NotFound):
    """Missing and someone else's look alike."""

    code = "session_not_found"


class MethodNotAllowed(ChatkeepError):
    code = "method_not_allowed"
    status = 405


class RequestTimeout(ChatkeepError):
    code = "request_timeout"
    status = 408


class Conflict(ChatkeepError):
    code = "conflict"
    status = 409


class StaleHead(Conflict):
    code = "stale_head"


class StalePieces(Conflict):
    code = "stale_pieces"


class IdempotencyConflict(Conflict):
    code = "idempotency_conflict"


class ReplyInProgress(Conflict):
    code = "reply_in_progress"


class ReplyEnded(Conflict):
    code = "reply_ended"


class Gone(ChatkeepError):
    code = "gone"
    status = 410


class Unavailable(ChatkeepError):
    """The same request can succeed after `retry_after_seconds`."""

    code = "unavailable"
    status = 503

    def __init__(self, message: str, param: str | None = None, retry_after_seconds: int = 1) -> None:
        super().__init__(message, param)
        self.retry_after_seconds = retry_after_seconds


class Overloaded(Unavailable):
    code = "overloaded"


class RateLimited(Unavailable):
    code = "rate_limited"
    status = 429


class TooManyTurns(RateLimited):
    code = "too_many_turns"


class DiskFull(Unavailable):
    code = "disk_full"
    status = 507


class NoModel(ChatkeepError):
    code = "no_model"
    status = 501


class ModelError(ChatkeepError):
    """Its message may quote the model's own, so it goes to the caller and never to the log."""

    code = "model_error"
    status = 502

    # What the model itself said, if it did: an HTTP status, its own code for the error, and seconds to wait.
    model_status: int | None = None
    model_code: str | None = None
    model_retry_after: float | None = None


class ModelRefused(ModelError):
    code = "model_refused"
    status = 400


class ModelRateLimited(ModelError, Unavailable):
    """Not a `RateLimited`, which promises that nothing was stored. It is a regeneration that can succeed later."""

    code = "model_rate_limited"
    status = 429


class ModelTimeout(ModelError):
    code = "model_timeout"
    status = 504


class TurnInterrupted(ChatkeepError):
    code = "turn_interrupted"
    status = 503


class StoreError(ChatkeepError):
    """The store is missing, damaged, or not one that this version can open."""

    code = "store_error"


class ConfigurationError(ChatkeepError):
    code = "configuration_error"
