import asyncio
import gc
import json
from concurrent.futures import ThreadPoolExecutor

import pytest
from prometheus_client.parser import text_string_to_metric_families

from chatkeep.server.telemetry import JsonFormatter
from tests.operating.sockets import wait_until
from tests.support.api import body, create, error, user
from tests.support.servers import Server, query

CANARY = "zqcanary"


def log_lines(server, request_id):
    wait_until(lambda: f'"{request_id}","method"' in server.log and server.log.endswith("\n"))
    return [line for line in map(json.loads, server.log.splitlines()) if line.get("request_id") == request_id]


def requests_counted(client, route):
    samples = [
        sample for family in text_string_to_metric_families(client.get("/metrics").text) for sample in family.samples
    ]
    return sum(one.value for one in samples if one.name.endswith("_count") and one.labels["route"] == route)


def test_health_and_readiness_need_no_key(server):
    assert body(server.client().get("/health")) == body(server.client().get("/health/ready")) == {"status": "ok"}
    assert server.client().head("/health").status_code == 200


def test_a_request_is_one_log_line_under_the_id_in_its_answer(server, api):
    request_id = api.get("/v1/sessions/missing").headers["x-request-id"]
    [line] = log_lines(server, request_id)
    assert line.pop("time").endswith("Z") and line.pop("ms") >= 0
    assert line == {
        "level": "info",
        "event": "request",
        "request_id": request_id,
        "method": "GET",
        "route": "/v1/sessions/{session_id}",
        "status": 404,
        "error": "session_not_found",
    }


@pytest.mark.parametrize(("sent", "is_kept"), [("trace-1.a_b", True), ("two words", False), ("a" * 65, False)])
def test_a_plain_request_id_from_the_caller_is_kept(api, sent, is_kept):
    assert (api.get("/v1/me", headers={"x-request-id": sent}).headers["x-request-id"] == sent) == is_kept


def test_a_broken_store_shows_in_readiness_and_logs_and_nothing_of_the_caller_does(store):
    with Server(store) as server:
        client, session = server.as_user(CANARY), {"title": CANARY, "messages": [user(CANARY)]}
        create(client, CANARY, **session)
        client.post(f"/v1/sessions/{CANARY}/messages?{CANARY}", content=f'{{"{CANARY}":')
        client.post("/v1/sessions", json={CANARY: CANARY})
        client.request("PURGE", f"/{CANARY}")
        server.client(f"ck_{CANARY}").get("/v1/me")
        query(store, "ALTER TABLE messages RENAME TO mislaid")
        query(store, "ALTER TABLE schema_version RENAME TO unversioned")

        failed = client.post("/v1/sessions", json=session)
        request_id = failed.headers["x-request-id"]
        assert request_id in error(failed, 500)["message"]
        cause, request = log_lines(server, request_id)
        assert cause["level"] == "error" and cause["exception"] and cause["stack"] and request["status"] == 500

        assert error(client.get("/health/ready"), 503)["message"] == "The store does not answer, or takes no writes."
        assert client.get("/health").is_success
        query(store, "ALTER TABLE unversioned RENAME TO schema_version")
        assert client.get("/health/ready").is_success

        assert requests_counted(client, "/v1/sessions") == 3 and requests_counted(client, "unmatched") == 1
        told = server.log + client.get("/metrics").text
        assert CANARY not in told and "PURGE" not in told and "ck_" not in told


def test_the_event_loop_cannot_quote_data_in_the_log(caplog):
    async def fail():
        raise ValueError(CANARY)

    async def forget_failures():
        asyncio.get_running_loop().call_soon(int, CANARY)
        asyncio.ensure_future(fail())  # noqa: RUF006
        await asyncio.sleep(0.01)

    gc.collect()  # Failures that earlier tests forgot.
    caplog.clear()
    asyncio.run(forget_failures())
    gc.collect()
    lines = [JsonFormatter().format(record) for record in caplog.records]
    assert [json.loads(line)["exception"] for line in lines] == ["ValueError", "ValueError"]
    assert CANARY not in "".join(lines)


def test_metrics_are_summed_over_workers_and_the_log_level_is_theirs_too(tmp_path):
    options = ("--workers", 2, "--log-level", "warning")
    with Server(tmp_path / "db", *options, env={"TMPDIR": str(tmp_path)}) as server:
        client, sent = server.client(server.service_key, connection="close"), 1  # Starting asked for one.

        def both_have_answered():
            nonlocal sent
            with ThreadPoolExecutor(4) as pool:
                sent += sum(pool.map(lambda _: client.get("/health").is_success, range(8)))
            return len(list(tmp_path.glob("chatkeep-metrics-*/histogram_*"))) == 2

        wait_until(both_have_answered)
        wait_until(lambda: requests_counted(client, "/health") == sent)
        assert server.stop() == 0
        assert server.log == "" and not list(tmp_path.glob("chatkeep-metrics-*"))
