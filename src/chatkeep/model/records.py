"""What a session holds beside its messages: metrics and a diagram."""

from msgspec import Struct

from chatkeep.model import limits
from chatkeep.model.errors import TooLarge
from chatkeep.model.json_input import RawObject, compact_object
from chatkeep.model.names import Id, check_ids
from chatkeep.model.times import Stamp

FEEDBACK = "feedback"  # The one type of metric that is the user's own. All others are private.


class NewMetric(Struct, forbid_unknown_fields=True):
    type: Id
    data: RawObject
    message_id: Id | None = None
    run_id: Id | None = None

    def __post_init__(self) -> None:
        check_ids(type=self.type, message_id=self.message_id, run_id=self.run_id)
        self.data = compact_object(self.data, "data")
        if len(self.data) > limits.METRIC_BYTES:
            raise TooLarge(
                f"data has {len(self.data)} bytes; the limit is {limits.METRIC_BYTES // limits.KIB} KiB.",
                "data",
            )


class Metric(Struct):
    id: int
    type: str
    data: RawObject
    message_id: str | None
    run_id: str | None
    created_at: Stamp


class Diagram(Struct, forbid_unknown_fields=True):
    format: Id
    content: str

    def __post_init__(self) -> None:
        check_ids(format=self.format)
