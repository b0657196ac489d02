"""Compute Engine's REST API for zones, instances and operations. An instance is a record, and changes at once."""

# Its libraries are installed only in guests.
# mypy: disable-error-code="import-not-found, untyped-decorator"

import re
import secrets

from cloud_records import Failure, Record, Records, timestamp
from fastapi import APIRouter

REGIONS = {"us-central1": "abcf", "us-east1": "bcd", "us-west1": "abc", "europe-west1": "bcd", "asia-east1": "abc"}
ZONES = [f"{region}-{letter}" for region, letters in REGIONS.items() for letter in letters]
STATUS_AFTER = {"start": "RUNNING", "reset": "RUNNING", "stop": "TERMINATED"}
instances, operations = Records("instance"), Records("operation")
router = APIRouter(prefix="/compute/v1/projects/{project}")


def finished(project: str, zone: str, kind: str, instance: str) -> Record:
    name = f"operation-{secrets.token_hex(8)}"
    operation = {"name": name, "zone": zone, "operationType": kind, "status": "DONE", "progress": 100}
    target = f"projects/{project}/zones/{zone}/instances/{instance}"
    return operations.add(f"{project}/{zone}/{name}", operation | {"targetLink": target, "endTime": timestamp()})


@router.get("/zones")
def list_zones() -> Record:
    return {"items": [{"name": zone, "status": "UP"} for zone in ZONES]}


@router.get("/aggregated/instances")
def list_all_instances(project: str) -> Record:
    by_zone: Record = {}
    for instance in instances.all(f"{project}/"):
        by_zone.setdefault(f"zones/{instance['zone'].split('/')[-1]}", {"instances": []})["instances"].append(instance)
    return {"items": by_zone}


@router.get("/zones/{zone}/instances")
def list_instances(project: str, zone: str) -> Record:
    return {"items": instances.all(f"{project}/{zone}/")}


@router.post("/zones/{zone}/instances")
def insert_instance(project: str, zone: str, body: Record) -> Record:
    name = str(body.get("name"))
    # Google has many more zones than are listed here.
    if not re.fullmatch(r"[a-z]+-[a-z]+\d+-[a-z]", zone):
        raise Failure(400, f"Invalid value for field 'zone': '{zone}'")
    if not re.fullmatch("[a-z]([-a-z0-9]{0,61}[a-z0-9])?", name):
        raise Failure(400, f"Invalid value for field 'resource.name': '{name}'")
    made = {
        "id": str(secrets.randbits(62)),
        "zone": f"projects/{project}/zones/{zone}",
        "creationTimestamp": timestamp(),
    }
    for interface in body.get("networkInterfaces", []):
        interface["networkIP"] = f"10.128.{secrets.randbelow(256)}.{secrets.randbelow(250) + 2}"
    instances.add(f"{project}/{zone}/{name}", {"status": "RUNNING"} | body | made)
    return finished(project, zone, "insert", name)


@router.get("/zones/{zone}/instances/{name}")
def get_instance(project: str, zone: str, name: str) -> Record:
    return instances.get(f"{project}/{zone}/{name}")


@router.delete("/zones/{zone}/instances/{name}")
def delete_instance(project: str, zone: str, name: str) -> Record:
    instances.remove(f"{project}/{zone}/{name}")
    return finished(project, zone, "delete", name)


@router.post("/zones/{zone}/instances/{name}/{action}")
def change_instance(project: str, zone: str, name: str, action: str) -> Record:
    if action not in STATUS_AFTER:
        raise Failure(404, f"Instances here have no method '{action}'")
    instances.update(f"{project}/{zone}/{name}", status=STATUS_AFTER[action])
    return finished(project, zone, action, name)


@router.get("/zones/{zone}/operations")
def list_operations(project: str, zone: str) -> Record:
    return {"items": operations.all(f"{project}/{zone}/")}


@router.get("/zones/{zone}/operations/{name}")
@router.post("/zones/{zone}/operations/{name}/wait")
def get_operation(project: str, zone: str, name: str) -> Record:
    return operations.get(f"{project}/{zone}/{name}")
