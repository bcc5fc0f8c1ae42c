"""What the server tells its operator: logs as JSON lines, and Prometheus metrics.

Neither holds message text, keys, or anything else that a caller chose: a request is named by its route.
"""

import logging
import os
import re
import traceback
from typing import Any

import msgspec
import prometheus_client
from prometheus_client import multiprocess

from chatkeep.model import times

# prometheus_client reads this as it is imported. Where it is set, workers add up their metrics there.
SHARED_METRICS_FOLDER = "PROMETHEUS_MULTIPROC_DIR"
METRICS_MEDIA_TYPE = prometheus_client.CONTENT_TYPE_LATEST

log = logging.getLogger("chatkeep")

_BUCKETS_SECONDS = (0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 1, 5, 30)


class JsonFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        event = record.getMessage()
        if record.name == "asyncio":  # It goes on to quote a callback's arguments or an exception's message.
            event = re.split(r"[(<\n]", event)[0]
        fields = getattr(record, "fields", {})
        if record.exc_info and (error := record.exc_info[1]):
            fields = fields | describe_failure(error)
        line = {"time": times.now(), "level": record.levelname.lower(), "event": event.strip()}
        return msgspec.json.encode(line | fields).decode()


def describe_failure(error: BaseException) -> dict[str, Any]:
    """An exception's type and place. Its message is left out, since a library may quote data in it."""
    frames = traceback.extract_tb(error.__traceback__)
    return {
        "exception": type(error).__name__,
        "cause": type(error.__cause__).__name__ if error.__cause__ else None,
        "stack": [f"{frame.filename}:{frame.lineno} {frame.name}" for frame in frames],
    }


def logging_config(level: str) -> dict[str, Any]:
    return {
        "version": 1,
        "disable_existing_loggers": False,
        "formatters": {"json": {"()": JsonFormatter}},
        "handlers": {"stderr": {"class": "logging.StreamHandler", "formatter": "json"}},
        "root": {"handlers": ["stderr"], "level": "WARNING"},
        "loggers": {"chatkeep": {"level": level.upper()}},
    }


class Telemetry:
    def __init__(self) -> None:
        self._registry = prometheus_client.CollectorRegistry()
        prometheus_client.ProcessCollector(registry=self._registry)
        self._seconds = prometheus_client.Histogram(
            "chatkeep_request_duration_seconds",
            "Time from a request's headers to the end of its answer.",
            ("method", "route", "status"),
            buckets=_BUCKETS_SECONDS,
            registry=self._registry,
        )
        self._series: dict[tuple[str, str, int], prometheus_client.Histogram] = {}

    def record(self, request_id: str, method: str, route: str, status: int, seconds: float, error: str | None) -> None:
        labels = (method, route, status)
        series = self._series.get(labels)
        if series is None:
            series = self._series[labels] = self._seconds.labels(*labels)
        series.observe(seconds)
        level = logging.WARNING if status >= 500 else logging.INFO
        if log.isEnabledFor(level):
            fields = {"request_id": request_id, "method": method, "route": route, "status": status}
            fields["ms"] = round(seconds * 1000, 2)
            if error is not None:
                fields["error"] = error
            log.log(level, "request", extra={"fields": fields})

    def metrics(self) -> bytes:
        if SHARED_METRICS_FOLDER not in os.environ:
            return prometheus_client.generate_latest(self._registry)
        combined = prometheus_client.CollectorRegistry()
        multiprocess.MultiProcessCollector(combined)  # type: ignore[no-untyped-call]
        return prometheus_client.generate_latest(combined)
