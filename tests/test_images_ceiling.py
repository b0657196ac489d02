"""Pulls and builds obey the account's network ceiling. The registry is real, and the test hosts stand before it."""

import contextlib
import json
import urllib.request

import pytest

from harness import Server, ok
from harness.accounts import new_account, refused
from harness.hosts import DNS, FIRST, SECOND
from harness.images import MANIFEST, Layout, Registry, build, busybox, digest_of, entry, files_of, layer, load

pytest_plugins = ["harness.outbound"]
pytestmark = pytest.mark.one_backend


class ServerWithTestDns(Server):
    """Pulls use the host's resolver, so this server has a resolv.conf of its own."""

    def command(self):
        settings = self.folder / "resolv.conf"
        settings.write_text(f"nameserver {DNS}\n")
        script = 'mount --bind "$0" /etc/resolv.conf && exec "$@"'
        return ["unshare", "--mount", "sh", "-c", script, settings, *super().command()]


def test_every_look_up_token_service_and_redirect_obeys_the_ceiling_unless_it_is_listed(hosts, backend, tmp_path):
    def serve(request):
        """first.test sends a pull to api.first.test for its token, and to second.test for its blobs."""
        host = request.headers["Host"]
        if host == "api.first.test":
            return request.reply(200, json.dumps({"token": "granted"}).encode())
        if host == "first.test" and "Authorization" not in request.headers:
            return request.reply(401, b"", {"WWW-Authenticate": 'Bearer realm="https://api.first.test/token"'})
        if host == "first.test" and "/blobs/" in request.path:
            return request.reply(307, b"", {"Location": f"https://second.test{request.path}"})
        asked = urllib.request.Request(f"http://{registry.host}{request.path}", headers={"Accept": MANIFEST})
        with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(asked) as reply:
            return request.reply(200, reply.read())

    def pull(name, **ceiling):
        hosts.reset()
        hosts.rule = serve
        ok(server.api.put(f"/admin/accounts/{user.id}/network", json=ceiling))
        return user.api.post("/images/pull", json={"name": name})

    options = {"listed_registries_only": False, "allow_registry": "neighbour.test", **hosts.server_options()}
    with (
        contextlib.closing(Registry(tmp_path)) as registry,
        contextlib.closing(ServerWithTestDns(backend, **options)) as server,
    ):
        registry.push(Layout(tmp_path / "layout").of(layer(entry("file"))), "app:v1")
        user = new_account(server.start(), credit_usd=1)
        names = ["first.test", "api.first.test", "second.test"]
        for count, name in enumerate(names):
            reply = pull("first.test/app:v1", default="deny", allow=names[:count])
            refused(reply, 403, f"needs {name}:443", "account's network policy")
            assert set(hosts.lookups) == {request.host for request in hosts.requests} == set(names[:count])

        for name, ceiling in [
            ("first.test/app:v1", {"deny": [FIRST]}),
            ("first.test/app:v1", {"allow": ["first.test:80"]}),
            (f"{SECOND}/app:v1", {"allow": ["second.test"]}),
        ]:
            refused(pull(name, **ceiling), 403, "account's network policy")
            assert hosts.connections == []
        hosts.reset()
        refused(user.api.post("/sandboxes", json={"image": "stolen-data.first.test/app"}), 403, "network policy")
        assert hosts.lookups == []

        ok(pull("first.test/app:v1", allow=[f"{name}:443" for name in names]))
        ok(pull("neighbour.test/app:v1", default="deny"))


def test_a_build_downloads_only_what_the_account_may_reach_and_a_step_can_go_offline(hosts, backend, tmp_path):
    packed = layer(entry("inner", "packed"))

    def serve(request):
        if request.path == "/moved":
            return request.reply(302, b"", {"Location": "https://second.test/a.tar"})
        if request.path == "/inward":
            return request.reply(302, b"", {"Location": "http://intranet.test/"})
        modified = {"Last-Modified": "Sun, 13 Sep 2020 12:26:40 GMT"}
        return request.path == "/a.tar" and request.reply(200, packed, modified)

    def run(steps, **ceiling):
        hosts.reset()
        hosts.rule = serve
        ok(server.api.put(f"/admin/accounts/{user.id}/network", json=ceiling))
        return build(user.api, f"FROM base\n{steps}")

    options = {"allow_registry": "intranet.test", **hosts.server_options()}
    with contextlib.closing(ServerWithTestDns(backend, **options)) as server:
        user = new_account(server.start(), credit_usd=1)
        load(user.api, Layout(tmp_path / "layout").of(busybox()), "base")

        checked = f"ADD --checksum={digest_of(packed)} --unpack http://first.test/moved /unpacked"
        ok(run(f"ADD https://first.test/a.tar /\n{checked}\nADD --chmod=755 http://first.test/x?y /renamed"))
        files = files_of(user.api, "built")
        assert (files["a.tar"][0].mode, files["a.tar"][0].mtime, files["a.tar"][1]) == (0o600, 1_600_000_000, packed)
        assert (files["unpacked/inner"][1], files["renamed"][0].mode) == (b"packed", 0o755)
        refused(run(checked.replace("moved", "other")), 400, "line 2", "--checksum does not match")

        refused(run("ADD http://first.test/moved /", allow=["first.test:443"]), 403, "line 2", "needs first.test:80")
        assert hosts.connections == []
        refused(run("ADD http://first.test/moved /", allow=["first.test"]), 403, "needs second.test:443")
        # The operator opened this host to pulls, which can ask only for images.
        for url in ["https://intranet.test/", "http://first.test/inward"]:
            refused(run(f"ADD {url} /file"), 403, "not a public address")
            assert "intranet.test" not in [request.host for request in hosts.requests]

        fetch = f"wget -qO- http://{FIRST}"
        ok(run(f"RUN {fetch}/before\nRUN --network=none ! {fetch}/offline\nRUN {fetch}/after"))
        assert [request.path for request in hosts.requests] == ["/before", "/after"]
