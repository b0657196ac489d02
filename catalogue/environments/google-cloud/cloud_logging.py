"""Cloud Logging's REST API for entries, sinks and buckets. Sinks and buckets are records, and route no entry."""

# Its libraries are installed only in guests.
# mypy: disable-error-code="import-not-found, untyped-decorator"

import uuid
from urllib.parse import unquote

import cloud_filters
from cloud_records import Failure, Record, Records, timestamp
from fastapi import APIRouter

PAGE_SIZE, MAX_PAGE_SIZE = 50, 1000
entries, sinks, buckets = Records("log"), Records("sink"), Records("bucket")
router = APIRouter(prefix="/v2")


def complete(given: Record, shared: Record) -> Record:
    entry = {"severity": "DEFAULT", "insertId": uuid.uuid4().hex, "resource": {"type": "global", "labels": {}}}
    entry |= shared | {name: value for name, value in given.items() if value is not None}
    if not entry.get("logName"):
        raise Failure(400, "a log entry needs a logName")
    severity = cloud_filters.SEVERITIES[cloud_filters.severity_rank(str(entry["severity"]))]
    return entry | {
        "severity": severity,
        "timestamp": timestamp(entry.get("timestamp")),
        "receiveTimestamp": timestamp(),
    }


@router.post("/entries:write")
def write_entries(body: Record) -> Record:
    shared = {name: body[name] for name in ("logName", "resource", "labels") if body.get(name)}
    for entry in [complete(given, shared) for given in body.get("entries", [])]:
        entries.add(f"{unquote(entry['logName'])} {uuid.uuid4()}", entry)
    return {}


@router.post("/entries:list")
def list_entries(body: Record) -> Record:
    found = sorted(
        filter(cloud_filters.parse(body.get("filter") or ""), entries.all()), key=lambda each: each["timestamp"]
    )
    if (body.get("orderBy") or "").endswith("desc"):
        found.reverse()
    start = int(body.get("pageToken") or 0)
    end = start + min(int(body.get("pageSize") or PAGE_SIZE), MAX_PAGE_SIZE)
    return {"entries": found[start:end]} | ({"nextPageToken": str(end)} if end < len(found) else {})


@router.delete("/projects/{project}/logs/{log:path}")
def delete_log(project: str, log: str) -> Record:
    entries.remove(f"projects/{project}/logs/{log} ", is_prefix=True)
    return {}


@router.post("/projects/{project}/sinks")
def create_sink(project: str, body: Record) -> Record:
    if not body.get("name") or not body.get("destination"):
        raise Failure(400, "a sink needs a name and a destination")
    cloud_filters.parse(body.get("filter") or "")
    made = {"writerIdentity": f"serviceAccount:logging@{project}.invalid", "createTime": timestamp()}
    return sinks.add(f"{project}/{body['name']}", body | made | {"updateTime": made["createTime"]})


@router.get("/projects/{project}/sinks")
def list_sinks(project: str) -> Record:
    return {"sinks": sinks.all(f"{project}/")}


@router.get("/projects/{project}/sinks/{name}")
def get_sink(project: str, name: str) -> Record:
    return sinks.get(f"{project}/{name}")


@router.delete("/projects/{project}/sinks/{name}")
def delete_sink(project: str, name: str) -> Record:
    sinks.remove(f"{project}/{name}")
    return {}


@router.post("/projects/{project}/locations/{location}/buckets")
def create_bucket(project: str, location: str, bucketId: str, body: Record) -> Record:
    name, now = f"projects/{project}/locations/{location}/buckets/{bucketId}", timestamp()
    made = {"name": name, "lifecycleState": "ACTIVE", "createTime": now, "updateTime": now}
    return buckets.add(name, body | made | {"retentionDays": body.get("retentionDays") or 30})


@router.get("/projects/{project}/locations/{location}/buckets")
def list_buckets(project: str, location: str) -> Record:
    return {"buckets": buckets.all(f"projects/{project}/locations/{'' if location == '-' else location + '/'}")}


@router.delete("/projects/{project}/locations/{location}/buckets/{name}")
def delete_bucket(project: str, location: str, name: str) -> Record:
    buckets.remove(f"projects/{project}/locations/{location}/buckets/{name}")
    return {}
