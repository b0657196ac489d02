"""Resources to and from the JSON of the data routes, over the emulators' REST APIs."""

import base64
import json
import secrets
import urllib.error
import urllib.request
from collections.abc import Iterator
from datetime import UTC, datetime
from typing import Any
from urllib.parse import quote, unquote, urlencode

from cloud_settings import PROJECT, STORAGE_URL, URL

Json = dict[str, Any]
DATASETS = f"{URL}/bigquery/v2/projects/{PROJECT}/datasets"
BUCKETS = f"{STORAGE_URL}/storage/v1/b"
LOGGING = f"{URL}/v2/projects/{PROJECT}"
COMPUTE = f"{URL}/compute/v1/projects/{PROJECT}"
REQUEST_SECONDS = 120
# Klavis's names for the conditions of a lifecycle rule, and Google's.
CONDITIONS = {"age_days": "age", "created_before": "createdBefore", "is_live": "isLive"}
CONDITIONS["num_newer_versions"] = "numNewerVersions"
opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))


def send(method: str, url: str, body: bytes | None = None, kind: str = "application/json") -> bytes:
    """Deleting what is not there succeeds. Any other refusal is a ValueError."""
    request = urllib.request.Request(url, body, {"Content-Type": kind} if body is not None else {}, method=method)
    try:
        with opener.open(request, timeout=REQUEST_SECONDS) as response:
            return bytes(response.read())
    except urllib.error.HTTPError as error:
        if method == "DELETE" and error.code == 404:
            return b""
        raise ValueError(f"{error.code} {error.read().decode(errors='replace') or error.reason}") from error


def post(url: str, body: Json) -> Any:
    present = {name: value for name, value in body.items() if value is not None}
    return json.loads(send("POST", url, json.dumps(present).encode()))


def listed(url: str, key: str, body: Json | None = None) -> Iterator[Json]:
    """Every page. With a body, the list is asked for by a POST."""
    token: Json = {}
    while True:
        page = json.loads(send("GET", f"{url}?{urlencode(token)}")) if body is None else post(url, body | token)
        yield from page.get(key, [])
        if not page.get("nextPageToken"):
            return
        token = {"pageToken": page["nextPageToken"]}


def part(name: str) -> str:
    if not name:
        raise ValueError("a name is empty")
    return quote(name, safe="")


def add_dataset(given: Json) -> None:
    send("DELETE", f"{DATASETS}/{part(given['id'])}?deleteContents=true")
    settings = {"description": given.get("description"), "location": given.get("location", "US")}
    post(DATASETS, {"datasetReference": {"projectId": PROJECT, "datasetId": given["id"]}} | settings)


def add_table(given: Json) -> None:
    tables = f"{DATASETS}/{part(given['dataset_id'])}/tables"
    send("DELETE", f"{tables}/{part(given['id'])}")
    reference = {"projectId": PROJECT, "datasetId": given["dataset_id"], "tableId": given["id"]}
    schema = {"fields": given.get("fields", [])}
    post(tables, {"tableReference": reference, "schema": schema, "description": given.get("description")})
    if rows := [{"json": row} for row in given.get("rows") or []]:
        inserted = post(f"{tables}/{part(given['id'])}/insertAll", {"rows": rows})
        if inserted.get("insertErrors"):
            raise ValueError(json.dumps(inserted["insertErrors"][0]))


def add_bucket(given: Json) -> None:
    bucket = f"{BUCKETS}/{part(given['name'])}"
    if any(each["name"] == given["name"] for each in listed(BUCKETS, "items")):
        for each in list(listed(f"{bucket}/o", "items")):
            send("DELETE", f"{bucket}/o/{part(each['name'])}")
        send("DELETE", bucket)
    rules = [
        {
            "action": {"type": rule["action"]}
            | ({"storageClass": rule["action_storage_class"]} if "action_storage_class" in rule else {}),
            "condition": {theirs: rule[ours] for ours, theirs in CONDITIONS.items() if ours in rule},
        }
        for rule in given.get("lifecycle_rules", [])
    ]
    settings = {"location": given.get("location"), "storageClass": given.get("storage_class")}
    settings |= {"versioning": {"enabled": given.get("versioning_enabled", False)}, "lifecycle": {"rule": rules}}
    post(BUCKETS, {"name": given["name"]} | settings)


def add_object(given: Json) -> None:
    content = base64.b64decode(given.get("content_base64") or "") or given.get("content", "").encode()
    url = f"{STORAGE_URL}/upload/storage/v1/b/{part(given['bucket'])}/o?uploadType=multipart"
    # In two parts, because the emulator parses a plain upload whose type is JSON, and stores other bytes.
    metadata = {"name": given["name"], "contentType": given.get("content_type", "text/plain")}
    boundary = secrets.token_hex(16).encode()
    parts = [(b"application/json", json.dumps(metadata).encode()), (metadata["contentType"].encode(), content)]
    body = b"".join(b"--%s\r\ncontent-type: %s\r\n\r\n%s\r\n" % (boundary, *each) for each in parts)
    send("POST", url, body + b"--%s--" % boundary, f'multipart/related; boundary="{boundary.decode()}"')


def add_entry(given: Json) -> None:
    payload = {"jsonPayload": given["json_data"]} if "json_data" in given else {"textPayload": given.get("message", "")}
    entry = {"logName": f"projects/{PROJECT}/logs/{part(given['log_name'])}", "timestamp": given.get("timestamp")}
    entry["resource"] = {"type": given.get("resource_type", "global"), "labels": given.get("resource_labels", {})}
    post(f"{URL}/v2/entries:write", {"entries": [entry | payload | {"severity": given.get("severity", "INFO")}]})


def add_sink(given: Json) -> None:
    send("DELETE", f"{LOGGING}/sinks/{part(given['name'])}")
    # Klavis's form has no destination, and a sink needs one.
    default = f"logging.googleapis.com/projects/{PROJECT}/locations/global/buckets/_Default"
    sink = {name: given.get(name) for name in ("name", "filter", "description")}
    post(f"{LOGGING}/sinks", sink | {"destination": given.get("destination") or default})


def add_log_bucket(given: Json) -> None:
    buckets = f"{LOGGING}/locations/{part(given.get('location', 'global'))}/buckets"
    send("DELETE", f"{buckets}/{part(given['name'])}")
    settings = {"retentionDays": given.get("retention_days"), "description": given.get("description")}
    post(f"{buckets}?bucketId={part(given['name'])}", settings)


def add_instance(given: Json) -> None:
    instances = f"{COMPUTE}/zones/{part(given['zone'])}/instances"
    send("DELETE", f"{instances}/{part(given['name'])}")
    machine = {"machineType": f"zones/{given['zone']}/machineTypes/{given.get('machine_type', 'e2-micro')}"}
    post(instances, {name: given.get(name) for name in ("name", "status", "description", "labels")} | machine)


def initialize(data: Json) -> None:
    """In order, up to the first that is refused."""
    for table in data.get("tables", []):
        # Checked first, because replacing a dataset deletes its tables.
        if table.get("row_count") not in (None, 0, "0") and table.get("rows") is None:
            raise ValueError(f"table {table['id']} has a row_count but no rows, as in a dump: give its rows, or []")
    for log in {entry["log_name"] for entry in data.get("log_entries", [])}:
        send("DELETE", f"{LOGGING}/logs/{part(log)}")
    adders = {"datasets": add_dataset, "tables": add_table, "buckets": add_bucket, "objects": add_object}
    adders |= {
        "log_entries": add_entry,
        "log_sinks": add_sink,
        "log_buckets": add_log_bucket,
        "instances": add_instance,
    }
    for name, add in adders.items():
        for index, given in enumerate(data.get(name, [])):
            try:
                add(given)
            except (TypeError, ValueError) as error:
                raise ValueError(f"item {index} of {name}: {error}") from error


def renamed(source: Json, **names: str) -> Json:
    return {ours: source.get(theirs) for ours, theirs in names.items()}


def from_millis(text: str) -> str:
    return datetime.fromtimestamp(int(text) / 1000, UTC).isoformat()


def dump_bigquery() -> Json:
    datasets, tables = [], []
    for name in [each["datasetReference"]["datasetId"] for each in listed(DATASETS, "datasets")]:
        found = json.loads(send("GET", f"{DATASETS}/{part(name)}"))
        times = {"created_at": from_millis(found["creationTime"]), "updated_at": from_millis(found["lastModifiedTime"])}
        datasets.append({"id": name, "description": found.get("description"), "location": found["location"]} | times)
        for table in [
            each["tableReference"]["tableId"] for each in listed(f"{DATASETS}/{part(name)}/tables", "tables")
        ]:
            found = json.loads(send("GET", f"{DATASETS}/{part(name)}/tables/{part(table)}"))
            tables.append(
                {"dataset_id": name, "id": table, "fields": found.get("schema", {}).get("fields", [])}
                | renamed(found, description="description", row_count="numRows")
                | {"created_at": from_millis(found["creationTime"])}
            )
    return {"datasets": datasets, "tables": tables}


def dump_object(found: Json) -> Json:
    content = send("GET", f"{STORAGE_URL}/download/storage/v1/b/{found['bucket']}/o/{part(found['name'])}?alt=media")
    dumped = renamed(found, bucket="bucket", name="name", content_type="contentType", md5_hash="md5Hash")
    dumped |= renamed(found, created_at="timeCreated", updated_at="updated") | {"size": str(len(content))}
    try:
        return dumped | {"content": content.decode()}
    except UnicodeDecodeError:
        return dumped | {"content": None, "content_base64": base64.b64encode(content).decode()}


def dump_storage() -> Json:
    buckets, objects = [], []
    for found in listed(BUCKETS, "items"):
        rules = [
            renamed(rule["action"], action="type", action_storage_class="storageClass")
            | renamed(rule.get("condition", {}), **CONDITIONS)
            for rule in found.get("lifecycle", {}).get("rule", [])
        ]
        buckets.append(
            renamed(found, name="name", location="location", storage_class="storageClass")
            | renamed(found, created_at="timeCreated", updated_at="updated")
            | {"versioning_enabled": found.get("versioning", {}).get("enabled", False), "lifecycle_rules": rules}
        )
        objects += [dump_object(each) for each in listed(f"{BUCKETS}/{found['name']}/o", "items")]
    return {"buckets": buckets, "objects": objects}


def dump_logging() -> Json:
    common = {"description": "description", "created_at": "createTime", "updated_at": "updateTime"}
    entries = [
        {"log_name": unquote(found["logName"].partition("/logs/")[2])}
        | renamed(found, message="textPayload", json_data="jsonPayload", severity="severity", timestamp="timestamp")
        | renamed(found["resource"], resource_type="type", resource_labels="labels")
        for found in listed(f"{URL}/v2/entries:list", "entries", {"pageSize": 1000})
    ]
    sinks = [
        renamed(found, name="name", filter="filter", destination="destination", **common)
        for found in listed(f"{LOGGING}/sinks", "sinks")
    ]
    buckets = [
        {"name": found["name"].split("/")[5], "location": found["name"].split("/")[3]}
        | renamed(found, retention_days="retentionDays", **common)
        for found in listed(f"{LOGGING}/locations/-/buckets", "buckets")
    ]
    return {"log_entries": entries, "log_sinks": sinks, "log_buckets": buckets}


def dump() -> Json:
    instances = [
        {"zone": found["zone"].split("/")[-1], "machine_type": found.get("machineType", "").split("/")[-1]}
        | renamed(found, name="name", status="status", description="description", labels="labels")
        | {"created_at": found["creationTimestamp"]}
        for zone in json.loads(send("GET", f"{COMPUTE}/aggregated/instances"))["items"].values()
        for found in zone["instances"]
    ]
    return dump_bigquery() | dump_storage() | dump_logging() | {"instances": instances}
