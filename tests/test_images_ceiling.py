"""A pull obeys the account's network ceiling. The registry is real, and the test hosts stand before it."""

import contextlib
import json
import urllib.request

import pytest

from harness import Server, ok
from harness.accounts import new_account, refused
from harness.hosts import DNS, FIRST, SECOND
from harness.images import MANIFEST, Layout, Registry, entry, layer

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
