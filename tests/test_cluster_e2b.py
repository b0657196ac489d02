"""The E2B door in a cluster, where a call must reach the node that has its sandbox, volume or build."""

import contextlib
import subprocess

import pytest

from harness import ok
from harness.cluster import ProcessCluster
from harness.e2b import create, door, own
from harness.web import start_app
from test_e2b import run_python, variables, wildcard_dns

DOMAIN = "sandlot.localhost"


def test_a_host_name_alone_leads_to_the_sandboxs_node(ingress):
    api, by_node = door(ingress, ingress.key, host=f"api.localhost:{ingress.port}"), {}
    while len(by_node) < len(ingress.cluster.node_names):
        made = create(api)
        by_node[ingress.node_of(own(ingress, made))] = made

    for made in by_node.values():
        headers = {"x-access-token": made["envdAccessToken"]}
        hosts = [f"{port}-{made['sandboxID']}.{made['domain']}" for port in [49983, 49999, 8000]]
        envd, interpreter, app = (door(ingress, None, host=host, **headers) for host in hosts)
        ok(envd.post("/files", params={"path": "name"}, content=made["sandboxID"]))
        assert made["sandboxID"] in interpreter.post("/execute", json={"code": "cat name", "language": "bash"}).text
        start_app(own(ingress, made))
        assert app.get("/").status_code == 200


def test_builds_and_volumes_work_through_any_replica(ingress, tmp_path):
    run_python("2.68.0", variables(ingress, tmp_path), "volumes", "copying_template")


@pytest.mark.slow
def test_the_sdk_needs_only_the_domain_with_a_wildcard_certificate(shared_ingress, tmp_path):
    certificate, key = tmp_path / "tls.crt", tmp_path / "tls.key"
    make = ["openssl", "req", "-x509", "-newkey", "rsa:2048", "-nodes", "-subj", "/CN=test", "-out", certificate]
    make += ["-keyout", key, "-addext", f"subjectAltName=DNS:*.{DOMAIN}", "-addext", "basicConstraints=CA:FALSE"]
    subprocess.run(make, check=True, capture_output=True)
    with contextlib.closing(ProcessCluster(f"https://api.{DOMAIN}", wired=False, preview_domain=DOMAIN)) as cluster:
        replica = cluster.replicas[0]
        replica.stop()
        replica.start(preview_domain=DOMAIN, tls_cert=certificate, tls_key=key)
        environment = {"E2B_DOMAIN": DOMAIN, "E2B_API_KEY": cluster.key, "SSL_CERT_FILE": str(certificate)}
        with wildcard_dns(replica.port) as proxy:
            run_python("2.68.0", environment | {"TEST_PROXY": proxy}, "by_domain", "terminals", "signed_urls")
