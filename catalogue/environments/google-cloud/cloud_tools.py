"""google-cloud-mcp as it is published, with clients that lead to the emulators."""

# Its libraries are installed only in guests.
# mypy: disable-error-code="import-not-found, attr-defined"

import hashlib
import json
import logging
from typing import Any

from cloud_settings import PROJECT, STORAGE_URL, URL
from google.auth.credentials import AnonymousCredentials, Signing
from google.cloud import bigquery, compute_v1, logging_v2, storage
from google.cloud.logging_v2.types import LogBucket, LogSink

from src import server


class Credentials(AnonymousCredentials, Signing):  # type: ignore[misc]
    """Enough to make a signed URL. The emulator checks no signature."""

    signer, signer_email = None, f"sandbox@{PROJECT}.invalid"

    def sign_bytes(self, message: bytes) -> bytes:
        return hashlib.sha256(message).digest()


class LoggingConfig:
    """Google's client for sinks and buckets speaks only gRPC. This makes the server's calls of it over REST."""

    def __init__(self, client: Any) -> None:
        self.send = client._connection.api_request

    def create(self, kind: Any, path: str, message: Any, **query: str) -> Any:
        created = self.send("POST", path, query_params=query, data=json.loads(kind.to_json(message)))
        return kind.from_json(json.dumps(created))

    def create_bucket(self, request: dict[str, Any]) -> Any:
        return self.create(LogBucket, f"/{request['parent']}/buckets", request["bucket"], bucketId=request["bucket_id"])

    def create_sink(self, request: dict[str, Any]) -> Any:
        return self.create(LogSink, f"/{request['parent']}/sinks", request["sink"])

    def list_sinks(self, request: dict[str, Any]) -> list[Any]:
        return [
            LogSink.from_json(json.dumps(sink)) for sink in self.send("GET", f"/{request['parent']}/sinks")["sinks"]
        ]

    def delete_sink(self, request: dict[str, Any]) -> None:
        self.send("DELETE", f"/{request['sink_name']}")


def manager(kind: Any, **clients: Any) -> Any:
    """Its constructor would look for Google's credentials."""
    made = kind.__new__(kind)
    vars(made).update(clients, project_id=PROJECT)
    return made


def at(url: str) -> dict[str, Any]:
    return {"credentials": Credentials(), "client_options": {"api_endpoint": url}}


def serve() -> None:
    logging.disable(logging.INFO)
    # Or the library adds an entry about itself to the first write.
    logging_v2._instrumentation_emitted = True
    logs = logging_v2.Client(project=PROJECT, _use_grpc=False, **at(URL))
    server.PROJECT_ID = PROJECT
    server.bigquery_manager = manager(server.BigQueryManager, client=bigquery.Client(PROJECT, **at(URL)))
    server.storage_manager = manager(server.CloudStorageManager, client=storage.Client(PROJECT, **at(STORAGE_URL)))
    server.logging_manager = manager(server.CloudLoggingManager, client=logs, config_client=LoggingConfig(logs))
    server.compute_manager = manager(
        server.ComputeEngineManager,
        instances_client=compute_v1.InstancesClient(**at(URL)),
        zones_client=compute_v1.ZonesClient(**at(URL)),
        operations_client=compute_v1.ZoneOperationsClient(**at(URL)),
    )
    # Klavis's copy has this fix: BigQuery refuses an empty filter.
    list_jobs = server.bigquery_manager.list_jobs
    server.bigquery_manager.list_jobs = lambda max_results, state_filter: list_jobs(max_results, state_filter or None)
    server.mcp.run(transport="stdio")
