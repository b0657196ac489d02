"""Pulls from a real registry on loopback. A `Front` adds the faults and the token service."""

import concurrent.futures
import contextlib
import gzip
import json
import random
import re
import subprocess
import threading
import types
from pathlib import Path

import pytest

from clients.tools import connect, over_http
from harness import Server, binary, database, ok, until
from harness.e2b import door
from harness.images import (
    PASSWORD,
    USERNAME,
    Front,
    Layout,
    Registry,
    busybox,
    cli,
    digest_of,
    entry,
    layer,
    refusal,
    route,
    stored,
    tenant,
)

pytestmark = pytest.mark.one_backend
MAX_MIB, MAX_FILES = 2100, 2000


@pytest.fixture(scope="module")
def hosts(tmp_path_factory):
    """`storage` is where `front` may redirect to. The server is not told of `unlisted`."""
    with contextlib.ExitStack() as closing:

        def held(host):
            return closing.enter_context(contextlib.closing(host))

        public = held(Registry(tmp_path_factory.mktemp("public")))
        private = held(Registry(tmp_path_factory.mktemp("private"), private=True))
        fronts = {name: held(Front(public)) for name in ["front", "storage", "unlisted"]}
        yield types.SimpleNamespace(public=public, private=private, **fronts)


@pytest.fixture(scope="module")
def servers():
    started = {}
    yield started
    for server in started.values():
        server.close()


@pytest.fixture
def server(servers, backend, hosts):
    if backend not in servers:
        servers[backend] = Server(
            backend,
            allow_registry=[host.host for host in [hosts.public, hosts.private, hosts.front, hosts.storage]],
            registry_mirror=f"docker.io={hosts.public.host}",
            listed_registries_only=False,
            max_image_mib=MAX_MIB,
            max_image_files=MAX_FILES,
        ).start()
    for front in [hosts.front, hosts.storage, hosts.unlisted]:
        front.reset()
    yield servers[backend]
    servers[backend].clear()
    ok(servers[backend].api.post("/images/prune"))
    assert stored(servers[backend]) == set()


@pytest.fixture
def new_layout(tmp_path_factory):
    return lambda: Layout(tmp_path_factory.mktemp("layout"))


@pytest.fixture(scope="module")
def app(hosts, tmp_path_factory):
    """`app:v1` in both registries."""
    layout = Layout(tmp_path_factory.mktemp("app")).of(busybox(), layer(entry("version", "one")))
    for registry in [hosts.public, hosts.private]:
        registry.push(layout, "app:v1")
    return layout


def pull(api, name):
    return api.post("/images/pull", json={"name": name})


def test_twenty_creates_of_a_new_image_pull_it_once(server, hosts, app):
    with concurrent.futures.ThreadPoolExecutor(20) as pool:
        sandboxes = list(pool.map(lambda _: server.create(image=f"{hosts.front.host}/app:v1"), range(20)))
    assert sandboxes[-1].run("cat /version") == "one"
    paths = [request.path for request in hosts.front.seen]
    assert len(paths) == len(set(paths)) == 4, "a manifest, a configuration and two layers"


def test_pulls_download_a_shared_layer_once_for_each_account(server, hosts, new_layout):
    base = gzip.compress(layer(entry("base", random.randbytes(2 << 20))), 1)
    for number in range(4):
        hosts.public.push(new_layout().of(base, layer(entry(str(number)))), f"task:{number}", "--preserve-digests")

    def downloads():
        return sum(request.path.endswith(digest_of(base)) for request in hosts.front.seen)

    with concurrent.futures.ThreadPoolExecutor(3) as pool:
        list(pool.map(lambda number: ok(pull(server.api, f"{hosts.front.host}/task:{number}")), range(3)))
    ok(pull(server.api, f"{hosts.front.host}/task:3"))
    assert downloads() == 1
    with tenant(server, "same-base") as other:
        ok(pull(other, f"{hosts.front.host}/task:0"))
        ok(other.post("/images/prune"))
    assert downloads() == 2


def test_a_template_build_that_skips_the_cache_pulls_its_base_again(server, hosts, app, new_layout):
    name, api = hosts.public.push(app, "base:latest"), door(server, server.key)
    first = ok(pull(server.api, name))["id"]
    hosts.public.push(new_layout().of(busybox(), layer(entry("version", "two"))), "base:latest")

    def base_after_a_build(force):
        build = "/templates/on-base/builds/" + ok(api.post("/v3/templates", json={"name": "on-base"}), 202)["buildID"]
        assert api.post(f"/v2{build}", json={"fromImage": name, "force": force}).status_code == 202
        until(lambda: ok(api.get(f"{build}/status"))["status"] != "building", "the build to end")
        return ok(server.api.get(route(name)))["id"]

    assert base_after_a_build(force=False) == first != base_after_a_build(force=True)
    ok(api.delete("/templates/on-base"), 204)


def test_a_tag_moves_only_when_pulled_again_and_a_digest_never_does(server, hosts, app, new_layout):
    name = hosts.public.push(app, "moving:latest", "--preserve-digests")
    digest = json.loads((app.path / "index.json").read_text())["manifests"][0]["digest"]
    old = server.create(image=name.removesuffix(":latest"))
    hosts.public.push(new_layout().of(busybox(), layer(entry("version", "two"))), "moving:latest", "--format=v2s2")
    assert server.create(image=name).read("/version") == "one"
    assert cli(server, "image", "pull", name).stdout == f"{name}\n"
    assert server.create(image=name).read("/version") == "two"
    assert server.create(image=f"{name}@{digest}").read("/version") == old.read("/version") == "one"


def test_an_index_with_zstd_layers_gives_this_machines_image_through_a_mirror(server, hosts, new_layout):
    layout = new_layout()
    images = [layout.image([layer(entry("cpu", cpu))], architecture=cpu) for cpu in ["arm64", "amd64", "s390x"]]
    hosts.public.push(layout.seal(layout.index(*images)), "library/multi:3", "--dest-compress-format=zstd")
    blobs = hosts.public.path.glob("docker/registry/v2/blobs/sha256/*/*/data")
    assert any(blob.read_bytes().startswith(b"\x28\xb5\x2f\xfd") for blob in blobs)
    sandbox = server.create(image="docker.io/library/multi:3")
    assert (sandbox.created["image"], sandbox.read("/cpu")) == ("multi:3", "amd64")


def test_a_private_image_needs_the_accounts_own_credentials(server, hosts, app):
    host, name = hosts.private.host, f"{hosts.private.host}/app:v1"
    assert "needs credentials" in refusal(pull(server.api, name), 403)
    cli(server, "image", "login", host, "-u", USERNAME, input="wrong")
    assert f"{name}: the registry refused the credentials" in refusal(pull(server.api, name), 403)
    cli(server, "image", "login", f"http://{host}/", "-u", USERNAME, input=f"{PASSWORD}\n")
    assert server.create(image=name).read("/version") == "one"

    other = tenant(server, "no-credentials")
    refusal(other.post("/sandboxes", json={"image": name}), 403)
    assert ok(other.get("/registries"))["data"] == []
    listed = cli(server, "image", "registries", "--json").stdout
    assert host in listed and PASSWORD not in listed + server.log()
    assert PASSWORD.encode() not in database.stored(server.data_dir)
    cli(server, "image", "logout", host)
    refusal(pull(server.api, name), 403)


def test_tokens_are_fetched_renewed_and_never_follow_a_redirect(server, hosts, app):
    tokens = []

    def rule(request):
        if request.path.startswith("/token?service=test&scope=repository%3Aapp%3Apull"):
            tokens.append(f"token-{len(tokens)}")
            return request.answer(
                *(200, json.dumps({"token": tokens[-1]}).encode()) if request.has_password() else [401]
            )
        token = request.headers.get("Authorization", "").removeprefix("Bearer ")
        is_blob = "/blobs/" in request.path
        if token not in tokens or (is_blob and token == "token-1"):
            return request.answer(
                401, www_authenticate=f'Bearer realm="http://{hosts.front.host}/token",service="test"'
            )
        return is_blob and request.answer(307, location=f"http://{hosts.storage.host}{request.path}")

    hosts.front.rule, name = rule, f"{hosts.front.host}/app:v1"
    assert "sandlot image login" in refusal(pull(server.api, name), 404)
    ok(server.api.put(f"/registries/{hosts.front.host}", json={"username": USERNAME, "password": PASSWORD}))
    ok(pull(server.api, name))
    ok(server.api.delete(f"/registries/{hosts.front.host}"))
    assert len(tokens) == 3
    assert [request.headers["Authorization"] for request in hosts.storage.seen] == [None] * 3


def test_a_pull_outlasts_429_5xx_and_a_connection_that_breaks(server, hosts, app):
    statuses = [429, 503, 500]

    def rule(request):
        if statuses:
            return request.answer(statuses.pop(), retry_after=0)
        status, body = request.upstream()
        is_cut = len(body) > 100_000 and status == 200
        return request.answer(status, body[:50_000] if is_cut else body, content_length=len(body))

    hosts.front.rule = rule
    assert server.create(image=f"{hosts.front.host}/app:v1").run("cat /version") == "one"
    assert any(request.headers["Range"] for request in hosts.front.seen)

    hosts.front.rule = lambda request: request.answer(502, retry_after=0)
    assert "502" in refusal(pull(server.api, f"{hosts.front.host}/app:v1"), 503)


def test_a_registrys_rate_limit_is_a_429_with_its_wait(server, hosts):
    hosts.front.rule = lambda request: request.answer(429, retry_after=3600)
    name = f"{hosts.front.host}/app:v1"
    for reply in [pull(server.api, name), server.api.post("/sandboxes", json={"image": name})]:
        assert f"{name}: the registry's own rate limit" in refusal(reply, 429)
        assert reply.headers["retry-after"] == "3600"
    assert len(hosts.front.seen) == 2


@pytest.mark.parametrize(
    ("is_logged_in", "token_status", "status", "words"),
    [
        (False, 403, 404, "check the name"),
        (False, 404, 404, "check the name"),
        (True, 200, 404, "check the name"),
        (True, 403, 403, "check the name, and then the credentials"),
        (True, 401, 403, "refused the credentials"),
        (False, 400, 400, "token service answered 400"),
    ],
)
def test_a_mistyped_name_is_told_from_bad_credentials(server, hosts, is_logged_in, token_status, status, words):
    """Some token services refuse an unknown name. Others grant a token that the registry then refuses."""

    def rule(request):
        if request.path.startswith("/token"):
            return request.answer(token_status, b'{"token": "opens-nothing"}')
        return request.answer(401, www_authenticate=f'Bearer realm="http://{hosts.front.host}/token"')

    hosts.front.rule = rule
    with tenant(server, "typist") as api:
        if is_logged_in:
            ok(api.put(f"/registries/{hosts.front.host}", json={"username": USERNAME, "password": PASSWORD}))
        assert words in refusal(pull(api, f"{hosts.front.host}/pyhton:3"), status)


def test_a_pull_never_reaches_a_private_address_that_the_operator_did_not_list(server, hosts, app):
    target = hosts.unlisted.host
    for host in [target, target.replace("127.0.0.1", "localhost")]:
        assert "not a public address" in refusal(server.api.post("/sandboxes", json={"image": f"{host}/app:v1"}), 403)
    for rule in [
        lambda request: request.answer(307, location=f"http://{target}{request.path}"),
        lambda request: request.answer(401, www_authenticate=f'Bearer realm="http://{target}/token"'),
    ]:
        hosts.front.rule = rule
        assert "--allow-registry" in refusal(pull(server.api, f"{hosts.front.host}/app:v1"), 403)
    assert hosts.unlisted.seen == []


def test_a_bad_image_is_refused_with_its_name_and_fault_and_leaves_nothing(server, hosts, new_layout):
    def pushed(name, *layers, **config):
        return hosts.public.push(new_layout().of(*layers, **config), f"{name}:latest", "--preserve-digests")

    rotten = gzip.compress(layer(entry("rotten")))
    corrupt = pushed("corrupt", rotten)
    hosts.public.blob_file(digest_of(rotten)).write_bytes(rotten[:-1] + b"?")
    index = new_layout()
    foreign = hosts.public.push(index.seal(index.index(index.image([layer()], architecture="s390x"))), "foreign:1")
    for name, status, fault in [
        (f"{hosts.public.host}/unknown:latest", 404, "not found"),
        (pushed("arm", layer(), architecture="arm64"), 400, "wrong architecture: it is for [linux/arm64]"),
        (foreign, 400, "linux/s390x"),
        (corrupt, 400, "does not match the digest"),
        (pushed("garbage", gzip.compress(b"not a tar" * 100)), 400, "layer 1 of 1: corrupt"),
        (pushed("huge", entry("big", size=1 << 40)[0].tobuf()), 413, f"size limit of {MAX_MIB} MiB"),
        (pushed("many", layer(*(entry(str(n)) for n in range(MAX_FILES + 1)))), 413, f"limit of {MAX_FILES} files"),
    ]:
        message = refusal(server.api.post("/sandboxes", json={"image": name}), status)
        assert name in message and fault in message
    assert "image: " in refusal(server.api.post("/sandboxes", json={"image": "UPPER case"}), 400)
    assert stored(server) == set()
    assert ok(server.api.get("/sandboxes"))["data"] == []


@pytest.mark.slow
def test_a_2_gib_image_is_pulled_in_bounded_memory(server, hosts, new_layout):
    # Gzip members may be strung together, which makes 2 GiB cheap to produce.
    header = gzip.compress(entry("big", size=2 << 30)[0].tobuf())
    big = header + gzip.compress(b"sandlot\n" * (1 << 20)) * 256 + gzip.compress(bytes(1024))
    name = hosts.public.push(new_layout().of(busybox(), big), "big:1", "--preserve-digests")
    assert ok(pull(server.api, name))["bytes"] > 2 << 30
    peak_kib = int(re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{server.process.pid}/status").read_text())[1])
    assert peak_kib < 200 << 10
    assert server.create(image=name).run("stat -c %s /big; tail -c 8 /big").split() == [str(2 << 30), "sandlot"]


def test_a_slow_pull_shows_progress_in_the_cli_and_over_mcp(server, hosts, app):
    go, name, reports = threading.Event(), f"{hosts.front.host}/app:v1", []

    def rule(request):
        status, body = request.upstream()
        return (len(body) < 100_000 or go.wait(300)) and request.answer(status, body)

    async def record(progress, total, message):
        reports.append(message)

    hosts.front.rule = rule
    env = {"SANDLOT_URL": server.url, "SANDLOT_API_KEY": server.key}
    command = [binary(), "run", "--image", name, "--", "cat", "/version"]
    pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with connect(over_http(server)) as tools, subprocess.Popen(command, env=env, text=True, **pipes) as run:
        try:
            call = tools.start("create_sandbox", record, image=name)
            until(lambda: any("Downloaded" in (report or "") for report in reports), lambda: f"progress: {reports}")
            assert any("Downloaded" in line for line in run.stderr)
        finally:
            go.set()
        assert run.communicate()[0] == "one"
        assert not call.result().is_error
    assert ok(server.api.get(route(name)))["source"] == "pulled"
