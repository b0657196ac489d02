"""What holds for every route: keys, the shape of errors, limits, and the documents that need no key."""

import json
import re
import urllib.error
import urllib.request

import pytest

from harness import ok

pytestmark = pytest.mark.one_backend


def test_every_failure_has_the_documented_shape_and_a_request_id(server):
    with server.client(None) as stranger:
        failures = [
            (401, "unauthorized", stranger.get("/sandboxes")),
            (401, "unauthorized", stranger.get("/sandboxes", headers={"x-api-key": "wrong"})),
            (404, "not_found", server.api.get("/no/such/route")),
            (404, "not_found", server.api.get("/executions/..%2Fsandlot.db")),
            (405, "method_not_allowed", server.api.put("/sandboxes")),
            (400, "invalid_request", server.api.post("/sandboxes", content="{")),
            (400, "invalid_request", server.api.get("/sandboxes", params={"limit": "many"})),
            (400, "invalid_request", server.api.delete("/sandboxes/a/ports/http")),
        ]
        assert stranger.get("/sandboxes", headers={"x-api-key": server.key}).status_code == 200
    for status, kind, response in failures:
        body = ok(response, status)
        assert body["error"]["type"] == kind and body["error"]["message"]
        assert body["request_id"] == response.headers["x-request-id"]
    assert len({response.headers["x-request-id"] for *_, response in failures}) == len(failures)


def test_a_client_that_sends_too_much_before_it_reads_still_gets_the_413(server):
    request = urllib.request.Request(f"{server.url}/v1/sandboxes", b" " * (40 << 20), {"x-api-key": server.key})
    with pytest.raises(urllib.error.HTTPError) as refused:
        urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request)
    assert (refused.value.code, json.load(refused.value)["error"]["type"]) == (413, "payload_too_large")


def test_a_refusal_does_not_break_the_clients_next_request(server):
    for body in [b"{}", b" " * (1 << 20)] * 20:
        assert server.api.post("/sandboxes", content=body, headers={"authorization": "Bearer no"}).status_code == 401


def test_the_service_describes_itself_to_anyone(server):
    with server.client(None) as stranger:
        assert ok(stranger.get(f"{server.url}/healthz"))["status"] == "ok"
        assert f"{server.url}/v1" in stranger.get(f"{server.url}/llms.txt").text
        document = stranger.get(f"{server.url}/openapi.json")
    paths, schemas = document.json()["paths"], document.json()["components"]["schemas"]
    assert "/v1/sandboxes/{id}/exec" in paths
    assert set(re.findall(r'"#/components/schemas/([^"]+)"', document.text)) <= set(schemas)
    names = [operation["operationId"] for item in paths.values() for operation in item.values()]
    assert sorted(names) == sorted(set(names))
