"""What the chart promises, beyond what any cluster does."""

import json
import ssl

import httpx
import pytest

from harness import until
from harness.relay import unused_ports

from . import control_plane
from .release import NAME, NAMESPACE
from .tools import PROGRAMS, flags, run, spawn

API_HOST = "sandlot.test"


@pytest.fixture
def release(request):
    if not request.config.getoption("kubernetes"):
        pytest.skip("it needs Kubernetes; scripts/test-cluster runs it")
    return request.getfixturevalue("cluster").release


@pytest.mark.parametrize(
    "value", ["image.repository", "existingSecret", "publicUrl", "previewDomain", "objectStore.url"]
)
def test_a_missing_value_is_named(release, value):
    with pytest.raises(AssertionError, match=f"{value} is required"):
        release.helm("template", f"--set={value}=")


def test_replicas_may_only_list_and_nodes_may_do_nothing(release):
    def granted(account, namespace=NAMESPACE):
        def rules(account):
            review = {"apiVersion": "authorization.k8s.io/v1", "kind": "SelfSubjectRulesReview"}
            words = ["create", "--filename=-", "--validate=false", "--output=json"]
            words += [f"--as=system:serviceaccount:{NAMESPACE}:{account}"]
            reply = release.kubectl(*words, stdin=json.dumps({**review, "spec": {"namespace": namespace}}))
            found = json.loads(reply)["status"]["resourceRules"]
            return {(verb, kind) for rule in found for verb in rule["verbs"] for kind in rule["resources"]}

        return rules(account) - rules("default")

    assert granted(f"{NAME}-api") == {("list", "endpointslices"), ("list", "nodes")}
    assert granted(f"{NAME}-api", "kube-system") == {("list", "nodes")}
    assert granted(f"{NAME}-node") == set()


def test_replicas_meet_the_restricted_pod_security_standard(release, cluster):
    kubectl = cluster.bare.control.kubectl
    kubectl("create", "namespace", "restricted")
    kubectl("label", "namespace", "restricted", "pod-security.kubernetes.io/enforce=restricted")

    def admit(workload):
        spec = release.get(workload)["spec"]["template"]["spec"]
        kubectl("create", "serviceaccount", "--namespace=restricted", spec["serviceAccountName"])
        pod = {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "trial"}, "spec": spec}
        return kubectl("create", "--namespace=restricted", "--dry-run=server", "--filename=-", stdin=json.dumps(pod))

    assert "created" in admit(f"deployment/{NAME}-api")
    with pytest.raises(AssertionError, match="violates PodSecurity"):
        admit(f"daemonset/{NAME}-node")


def test_the_service_leads_to_the_api_from_every_node(release, cluster):
    service = release.get(f"service/{NAME}-api")["spec"]
    url = f"http://{service['clusterIP']}:{service['ports'][0]['port']}/v1/admin/nodes"
    for host in cluster.bare.hosts.values():
        retried = ["--max-time", 10, "--retry", 10, "--retry-all-errors"]
        reply = host.run("curl", "-sf", "--noproxy", "*", *retried, "--oauth2-bearer", cluster.key, url)
        assert sorted(node["name"] for node in json.loads(reply)["data"]) == cluster.node_names


@pytest.fixture
def controller(release, cluster, tmp_path):
    """The port of a real ingress controller, Traefik, which speaks TLS."""
    control, [port] = cluster.bare.control, unused_ports(1)
    source = {"endpoint": control_plane.URL, "token": control.token, "certauthfilepath": control.certificate}
    settings = {f"providers.kubernetesingress.{name}": value for name, value in source.items()}
    settings |= {"entrypoints.secure.address": f"127.0.0.1:{port}", "entrypoints.secure.http.tls": "true"}
    settings |= {"global.checknewversion": "false", "global.sendanonymoususage": "false"}
    process = spawn(tmp_path / "log", PROGRAMS / "traefik", *flags(settings))
    yield port
    process.kill()
    process.wait()
    print((tmp_path / "log").read_text())


def test_the_ingress_serves_the_api_and_previews_with_their_certificates(
    release, cluster, controller, sandbox, tmp_path
):
    sandbox.write("index.html", "previewed\n")
    preview = httpx.URL(sandbox.serve("python3 -m http.server 8000", 8000)).host
    values = {"publicUrl": f"https://{API_HOST}", "ingress.enabled": "true"}
    for use, name in {"api": API_HOST, "preview": preview}.items():
        key, certificate = tmp_path / f"{use}.key", tmp_path / f"{use}.crt"
        subject = ["-subj", f"/CN={use}", "-addext", f"subjectAltName=DNS:{name}"]
        run("openssl", "req", "-x509", "-newkey", "rsa:2048", "-nodes", *subject, "-keyout", key, "-out", certificate)
        release.kubectl("create", "secret", "tls", use, f"--key={key}", f"--cert={certificate}")
        values[f"ingress.{use}TlsSecret"] = use
    chosen = [f"--set={name}={value}" for name, value in values.items()]
    release.kubectl("create", "--filename=-", stdin=release.helm("template", "-s", "templates/ingress.yaml", *chosen))

    def get(host, path, use, **headers):
        trust = ssl.create_default_context(cafile=tmp_path / f"{use}.crt")
        with httpx.Client(verify=trust, trust_env=False, timeout=60, headers={"host": host, **headers}) as client:
            try:
                reply = client.get(f"https://127.0.0.1:{controller}{path}", extensions={"sni_hostname": host})
            except httpx.ConnectError:
                return None
        return reply if reply.is_success else None

    signed = {"authorization": f"Bearer {cluster.key}"}
    found = until(lambda: get(API_HOST, f"/v1/sandboxes/{sandbox.id}", "api", **signed), "the API through the ingress")
    assert found.json()["id"] == sandbox.id
    assert until(lambda: get(preview, "/", "preview"), "the preview through the ingress").text == "previewed\n"


def test_guests_outlive_a_killed_node_container(release, cluster, ingress):
    node = cluster.node_names[0]
    sandbox = ingress.create_on(node)
    sleeper = sandbox.run("sleep 1000 >/dev/null 2>&1 & echo $!")
    guests = ingress.guests(node)

    [pod] = (pod for pod in release.pods("node") if pod["spec"]["nodeName"] == node)
    cluster.kill_container(pod)
    cluster.wait_for_restarts()
    ingress.await_nodes()

    assert ingress.guests(node) == guests
    assert sandbox.run(f"cat /proc/{sleeper}/comm") == "sleep"


def test_a_guests_groups_and_mounts_are_the_hosts_and_not_the_pods(release, cluster, ingress):
    ingress.create_on_each()
    for node in cluster.node_names:
        assert set(cluster.leaks(node)) == {"cgroups", "mounts", "folders"}
