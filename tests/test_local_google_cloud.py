"""google-cloud-mcp on its emulators, in a sandbox with no network."""

import re

import pytest

from harness import ok, until
from local.client import BUILD_SECONDS, EXPECTED_TOOLS, acquire, keyless, signatures

pytestmark = [pytest.mark.one_backend, pytest.mark.one_machine, pytest.mark.slow, pytest.mark.timeout(BUILD_SECONDS)]

NAME = "google_cloud"
COLUMNS = [{"name": "name", "type": "STRING"}, {"name": "height", "type": "INTEGER"}]
DATA = {
    "datasets": [{"id": "beach", "description": "What was built", "location": "EU"}],
    "tables": [{"dataset_id": "beach", "id": "castles", "fields": COLUMNS, "rows": [{"name": "Keep", "height": 3}]}],
    "buckets": [{"name": "plans", "location": "EU", "lifecycle_rules": [{"action": "Delete", "age_days": 9}]}],
    "objects": [
        {"bucket": "plans", "name": "old/a.json", "content": '{"é":  1}\n', "content_type": "application/json"}
    ],
    "log_entries": [
        {"log_name": "tide", "message": "Rising", "severity": "WARNING"},
        {"log_name": "tide", "json_data": {"metres": 12, "at": {"place": "Pier"}}, "severity": "ERROR"},
    ],
    "log_sinks": [{"name": "keep", "filter": "severity>=ERROR"}],
    "log_buckets": [{"name": "archive", "retention_days": 90}],
    "instances": [{"name": "digger", "zone": "us-east1-b", "status": "TERMINATED", "labels": {"crew": "a"}}],
}


class Cloud:
    def __init__(self, local):
        self.local, self.called, self.access = local, set(), local.servers[NAME]["auth_data"]

    def __call__(self, tool, **arguments):
        """The server reports a failure as ordinary text."""
        text = self.attempt(tool, **arguments)
        assert not text.startswith("Error"), text
        return text

    def attempt(self, tool, **arguments):
        self.called.add(tool)
        return self.local.call(NAME, tool, **arguments)

    def dumped(self, kind, *names):
        return sorted([thing[name] for name in names] for thing in self.local.dump_data(NAME)[kind])


@pytest.fixture
def cloud(server):
    local = acquire(server, [NAME])
    local.initialize_data(NAME, DATA)
    local.initialize({"towers.csv": "name,height\nNorth,4\nSouth,5\n"})
    return Cloud(local)


def holds(whole, part):
    if isinstance(part, dict):
        return all(holds(whole[name], value) for name, value in part.items() if name != "rows")
    return len(whole) == len(part) and all(map(holds, whole, part)) if isinstance(part, list) else whole == part


def bigquery(cloud):
    cloud("bigquery_create_dataset", dataset_id="survey", description="Measured")
    assert re.findall(r"- (\w+)", cloud("bigquery_list_datasets")) == ["beach", "survey"]
    assert "Description: Measured" in cloud("bigquery_get_dataset_info", dataset_id="survey")
    cloud("bigquery_load_csv_data", dataset_id="survey", table_id="towers", csv_file_path="/data/towers.csv")
    cloud("bigquery_run_query", query="INSERT INTO survey.towers SELECT * FROM `sandlot-project.beach.castles`")
    assert "{'total': 12}" in cloud("bigquery_run_query", query="SELECT SUM(height) AS total FROM survey.towers")
    assert "successful" in cloud("bigquery_run_query", query="DELETE FROM survey.towers WHERE TRUE", dry_run=True)
    assert "Not found" in cloud.attempt("bigquery_run_query", query="SELECT * FROM survey.absent")
    exported = {"destination_bucket": "plans", "destination_path": "all.csv"}
    cloud("bigquery_export_table", dataset_id="survey", table_id="towers", **exported)
    assert sorted(dict(cloud.dumped("objects", "name", "content"))["all.csv"].split())[0] == "Keep,3"
    table = {"projectId": cloud.access["project_id"], "datasetId": "survey", "tableId": "again"}
    load = {"sourceUris": ["gs://plans/all.csv"], "destinationTable": table, "autodetect": True, "skipLeadingRows": 1}
    jobs = f"{cloud.access['bigquery_url']}/bigquery/v2/projects/{table['projectId']}/jobs"
    job = ok(keyless.post(jobs, json={"configuration": {"load": load}}))["jobReference"]["jobId"]
    until(lambda: ok(keyless.get(f"{jobs}/{job}"))["status"]["state"] == "DONE", "the load")
    assert cloud.dumped("tables", "id", "row_count") == [["again", "3"], ["castles", "1"], ["towers", "3"]]
    job = re.search(r"- (\S+): DONE \(extract\)", cloud("bigquery_list_jobs"))[1]
    assert "Successfully" in cloud("bigquery_cancel_job", job_id=job)
    assert "Successfully" not in cloud.attempt("bigquery_cancel_job", job_id="absent")


def storage(cloud):
    new = {"bucket_name": "photos"}
    cloud("storage_create_bucket", **new, location="ASIA")
    assert "- photos: ASIA" in cloud("storage_list_buckets")
    cloud("storage_enable_versioning", **new)
    cloud("storage_set_bucket_lifecycle", **new, age_days=7)
    assert re.search("(?s)Versioning: Enabled.*Lifecycle Rules: 1", cloud("storage_get_bucket_info", **new))
    cloud("storage_upload_file", **new, source_file_path="/data/towers.csv", destination_blob_name="a/one.csv")
    for tool, source, target in [("copy", "a/one.csv", "a/two.csv"), ("move", "a/one.csv", "b/three.csv")]:
        cloud(
            f"storage_{tool}_object", source_bucket="photos", source_blob=source, dest_bucket="photos", dest_blob=target
        )
    assert re.findall(r"- (\S+):", cloud("storage_list_objects", **new)) == ["a/two.csv", "b/three.csv"]
    cloud("storage_delete_object", **new, blob_name="a/two.csv")
    assert "Total Objects: 1\nTotal Size: 28 bytes" in cloud("storage_get_bucket_size", **new)
    cloud("storage_download_file", **new, source_blob_name="b/three.csv", destination_file_path="/data/back.csv")
    url = cloud("storage_generate_signed_url", **new, blob_name="b/three.csv").split()[-1]
    assert (
        cloud.local.sandbox.run(f"curl -sSf '{url}' | cmp - towers.csv && cmp back.csv towers.csv && echo same")
        == "same"
    )


def logging(cloud):
    cloud("logging_write_log", log_name="crew", message="Lunch", severity="NOTICE")
    assert cloud("logging_list_logs") == "Found 2 logs:\n- crew\n- tide"
    assert re.findall(r"\] (\w+):", cloud("logging_read_logs", log_filter="severity>=WARNING")) == ["ERROR", "WARNING"]
    cloud("logging_delete_log", log_name="tide")
    assert cloud.dumped("log_entries", "log_name", "message") == [["crew", "Lunch"]]
    cloud("logging_create_log_sink", sink_name="out", destination="storage.googleapis.com/plans", log_filter="Lunch")
    cloud("logging_delete_log_sink", sink_name="keep")
    assert re.search(r"Found 1 log sinks:\n- out\n.*plans\n  Filter: Lunch", cloud("logging_list_log_sinks"))
    cloud("logging_create_log_bucket", bucket_id="audit", retention_days=5)
    assert cloud.dumped("log_buckets", "name", "retention_days") == [["archive", 90], ["audit", 5]]
    # The published server, like Klavis's copy, calls its own function with arguments that it does not take.
    assert "unexpected keyword" in cloud.attempt("logging_export_logs_to_bigquery", dataset_id="beach", table_id="logs")


def compute(cloud):
    zone = re.search(r"- (\S+)", cloud("compute_list_zones"))[1]
    new, old = {"instance_name": "mixer", "zone": zone}, {"instance_name": "digger", "zone": "us-east1-b"}
    cloud("compute_create_instance", **new, machine_type="e2-small")
    assert re.search("(?s)Status: RUNNING.*Machine Type: e2-small", cloud("compute_get_instance", **new))
    assert "Cannot restart" in cloud("compute_restart_instance", **old)
    cloud("compute_start_instance", **old)
    cloud("compute_restart_instance", **new)
    cloud("compute_stop_instance", **new)
    assert set(re.findall(r"- (\w+: \w+)", cloud("compute_list_instances"))) == {"digger: RUNNING", "mixer: TERMINATED"}
    cloud("compute_delete_instance", **new)
    assert cloud("compute_list_instances", zone=zone).startswith("Found 0")
    url = f"{cloud.access['compute_url']}/compute/v1/projects/{cloud.access['project_id']}/zones/{zone}/operations"
    operations = ok(keyless.get(url))["items"]
    assert [operation["operationType"] for operation in operations] == ["insert", "reset", "stop", "delete"]
    assert "completed" in cloud("compute_wait_for_operation", operation_name=operations[0]["name"], zone=zone)
    assert "completed" not in cloud.attempt("compute_wait_for_operation", operation_name="absent", zone=zone)


def test_every_tool_has_klaviss_arguments_and_acts_on_the_emulators(cloud):
    assert signatures(cloud.local.tools(NAME)) == dict(EXPECTED_TOOLS[NAME])
    for story in (bigquery, storage, logging, compute):
        story(cloud)
    assert cloud.called == set(EXPECTED_TOOLS[NAME]) and len(cloud.called) == 39


def test_the_harness_filters_log_entries(cloud):
    def search(text):
        return keyless.post(f"{cloud.access['logging_url']}/v2/entries:list", json={"filter": text})

    for text, severities in {
        'logName="projects/sandlot-project/logs/tide" AND NOT textPayload:rising': ["ERROR"],
        'jsonPayload.metres>9 jsonPayload.at.place=~"^P"': ["ERROR"],
        'severity=(ERROR OR WARNING) AND timestamp>="2020-01-01T00:00:00Z" -jsonPayload:*': ["WARNING"],
        'severity=ERROR AND "rising" OR pier': ["ERROR"],
        r"NOT jsonPayload.logging\.googleapis\.com/diagnostic": ["WARNING", "ERROR"],
    }.items():
        assert [entry["severity"] for entry in ok(search(text))["entries"]] == severities, text
    for text in ["(a", "a)", "severity=", 'a=~"("', "severity>LOUD", "(" * 5000]:
        assert search(text).status_code == 400, text


def test_data_is_replaced_dumped_forked_and_reset(cloud):
    local = cloud.local
    local.initialize_data(NAME, DATA)
    assert holds(local.dump_data(NAME), DATA)
    orphan = {"tables": [{"dataset_id": "absent", "id": "table", "fields": COLUMNS}]}
    assert "item 0 of tables" in local.initialize_data(NAME, orphan, 400)["detail"]
    dumped = local.dump_data(NAME)
    assert "no rows" in local.initialize_data(NAME, dumped, 400)["detail"]
    assert local.dump_data(NAME)["tables"] == dumped["tables"]
    child = Cloud(local.fork()[0])
    child("bigquery_run_query", query="UPDATE beach.castles SET height = 8 WHERE TRUE")

    def height(cloud):
        url = f"{cloud.access['bigquery_url']}/bigquery/v2/projects/{cloud.access['project_id']}/queries"
        query = {"query": "SELECT height FROM beach.castles", "useLegacySql": False}
        return ok(keyless.post(url, json=query))["rows"][0]["f"][0]["v"]

    assert (height(cloud), height(child)) == ("3", "8")
    assert ok(keyless.get(f"{child.access['storage_url']}/plans/old/a.json")) == {"é": 1}
    [listed] = ok(keyless.get(f"{child.access['storage_url']}/storage/v1/b/plans/o"))["items"]
    assert listed["mediaLink"].startswith(f"{child.access['storage_url']}/"), "Google's clients download from there"
    assert ok(keyless.get(listed["mediaLink"])) == {"é": 1}
    ok(local.request("POST", "/reset"))
    assert not any(local.dump_data(NAME).values())
