"""Routes for the operator: health and metrics."""

import asyncio
from typing import Literal

from msgspec import Struct
from starlette.responses import Response

from chatkeep.api.endpoints import Access, Api
from chatkeep.api.native import NativeError, explain
from chatkeep.model.errors import Unavailable
from chatkeep.server.service import Service
from chatkeep.server.telemetry import METRICS_MEDIA_TYPE
from chatkeep.storage.migrations import check_ready

_READY_SECONDS = 2

api = Api("Operating", (), NativeError, explain)


class Health(Struct):
    status: Literal["ok"]


@api.route("GET", "/health", access=Access.PUBLIC)
async def get_health(service: Service) -> Health:
    """Say that the process is alive."""
    return Health("ok")


@api.route("GET", "/health/ready", access=Access.PUBLIC, errors=(503,))
async def get_readiness(service: Service) -> Health:
    """Say whether the store answers, and takes writes."""
    try:
        async with asyncio.timeout(_READY_SECONDS):
            await check_ready((await service.store()).db)
    except Exception as error:  # The route is public, so it gives no details.
        raise Unavailable("The store does not answer, or takes no writes.") from error
    return Health("ok")


@api.route("GET", "/metrics", access=Access.SERVICE, returns="text/plain")
async def get_prometheus_metrics(service: Service) -> Response:
    """Get the server's Prometheus metrics."""
    return Response(await asyncio.to_thread(service.telemetry.metrics), media_type=METRICS_MEDIA_TYPE)
