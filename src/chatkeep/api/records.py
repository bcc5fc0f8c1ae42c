"""A session's metrics and diagram."""

from chatkeep.api.endpoints import RequestContext
from chatkeep.api.native import api
from chatkeep.history.sessions import diagrams, metrics
from chatkeep.model.callers import Scope
from chatkeep.model.pages import Page, PageQuery
from chatkeep.model.records import FEEDBACK, Diagram, Metric, NewMetric

_METRICS = "/v1/sessions/{session_id}/metrics"
_DIAGRAM = "/v1/sessions/{session_id}/diagram"


@api.route(
    "POST",
    _METRICS,
    access=Scope.FEEDBACK,
    instead=Scope.APPEND,
    status=201,
    errors=(404, 409, 410),
    example={"type": "feedback", "data": {"score": 1}},
)
async def add_metric(call: RequestContext, session_id: str, body: NewMetric) -> Metric:
    """Record a score, feedback or token usage.

    The type `feedback` needs the scope of that name, and any other type needs `append`.
    """
    call.owner.require(Scope.FEEDBACK if body.type == FEEDBACK else Scope.APPEND, "A metric of this type")
    return await metrics.add_metric(call.db, call.owner, session_id, body, call.idempotency_key)


@api.route("GET", _METRICS, access=Scope.READ, errors=(404,))
async def list_metrics(call: RequestContext, session_id: str, query: PageQuery) -> Page[Metric]:
    """List a session's metrics, oldest first.

    Without the `private` scope it lists only those of the type `feedback`.
    """
    return await metrics.list_metrics(call.db, call.owner, session_id, query)


@api.route(
    "PUT",
    _DIAGRAM,
    access=Scope.APPEND,
    errors=(404,),
    example={"format": "mermaid", "content": "graph LR; A-->B"},
)
async def put_diagram(call: RequestContext, session_id: str, body: Diagram) -> Diagram:
    """Set or replace a session's diagram."""
    await diagrams.put_diagram(call.db, call.owner, session_id, body, call.idempotency_key)
    return body


@api.route("GET", _DIAGRAM, access=Scope.READ, errors=(404,))
async def get_diagram(call: RequestContext, session_id: str) -> Diagram:
    """Get a session's diagram."""
    return await diagrams.get_diagram(call.db, call.owner, session_id)
