"""The way out of a sandbox that has no policy of its own."""

import subprocess

import pytest

from harness import until
from harness.hosts import BEHIND_PROXY, FIRST, PRIVATE, PRIVATE_SERVER, PROXY_PORT, SECOND, SERVER
from harness.outbound import address_of, curl, greeting, log, set_policy

pytest_plugins = ["harness.outbound"]


@pytest.mark.slow("qemu")
def test_pip_and_npm_install_from_the_registries_with_no_settings(sandbox):
    sandbox.run("pip install --user --break-system-packages six && npm install --no-audit is-number")
    assert sandbox.run("python3 -c 'import six; print(six.PY3)'; node -p 'require(`is-number`)(5)'") == "True\ntrue"


@pytest.mark.slow
@pytest.mark.one_backend
def test_apt_installs_from_the_archive_with_no_settings(sandbox):
    sandbox.run("apt-get update; apt-get install -y hello", user="root")
    assert sandbox.run("hello") == "Hello, world!"


def test_tcp_and_dns_reach_public_hosts_and_the_log_counts_the_bytes(isolated):
    sandbox = isolated.create()
    assert address_of(sandbox, "first.test") == FIRST
    assert curl(sandbox, "https://second.test/") == SECOND
    assert curl(sandbox, f"http://{SECOND}/") == SECOND
    assert greeting(sandbox, "neighbour.test") == FIRST
    assert sandbox.run("curl -s http://first.test/zeroes/5000000 | wc -c") == "5000000"

    entry = until(lambda: log(sandbox)[-1]["ended_at"] and log(sandbox)[-1], "the connection to end")
    assert [entry[key] for key in ("name", "address", "port", "verdict")] == ["first.test", FIRST, 80, "allowed"]
    assert 50 < entry["bytes_sent"] < 500
    assert 5_000_000 < entry["bytes_received"] < 5_000_500


def test_the_host_and_private_addresses_are_refused_before_anything_is_dialled(isolated, hosts):
    sandbox = isolated.create(network={"default": "allow", "allow": ["*"]})
    # The operator has opened both the range that holds one of the host's addresses, and the loopback name.
    for host in [SERVER, PRIVATE_SERVER, "server.test", "loopback.test"]:
        assert greeting(sandbox, host) is None, host
    assert curl(sandbox, f"http://{PRIVATE}/") is None
    assert curl(sandbox, "http://intranet.test/") is None
    assert hosts.connections == []
    reasons = [entry["reason"] for entry in log(sandbox, verdict="refused")]
    for reason, word in zip(reasons, ["host's own"] * 3 + ["loopback", "private", "private"], strict=True):
        assert word in reason
    assert greeting(sandbox, PRIVATE) == PRIVATE


@pytest.mark.one_backend
def test_an_opened_private_name_must_be_the_tls_name_and_the_host_of_each_request(isolated, hosts):
    sandbox = isolated.create()
    assert curl(sandbox, "https://mirror.test/") == PRIVATE
    assert curl(sandbox, "--connect-to", "::mirror.test:", "https://intranet.test/") is None
    for url in ["http://mirror.test/", "https://mirror.test/"]:
        for other in [["-H", "Host: intranet.test"], ["-H", "Host:"], ["--request-target", "http://intranet.test/"]]:
            assert curl(sandbox, *other, url) is None
        # The second request goes down the connection of the first.
        assert curl(sandbox, url, "--next", "-f", "-H", "Host: intranet.test", url) is None
        assert "Host header must be mirror.test" in log(sandbox)[-1]["reason"]
    only_http2 = "require('http2').connect('https://mirror.test').request({':authority': 'intranet.test'})"
    assert "open only to HTTP/1" in sandbox.exec(argv=["node", "-e", only_http2])["message"]
    assert [request.host for request in hosts.requests] == ["mirror.test"] * 3

    set_policy(sandbox, deny=["mirror.test"])
    assert curl(sandbox, "https://mirror.test/") is None


def test_udp_icmp_and_ipv6_fail_and_do_not_hang(isolated):
    script = f"""
import errno, socket
def outcome(family, kind, protocol, address, packet):
    try:
        with socket.socket(family, kind, protocol) as s:
            s.settimeout(30)
            s.connect(address)
            s.send(packet)
            return s.recv(99) and "answered"
    except OSError as error:
        return errno.errorcode.get(error.errno, "hung")
for _ in range(20):
    print(outcome(socket.AF_INET, socket.SOCK_DGRAM, 0, ("{FIRST}", 443), b"quic"))
print(outcome(socket.AF_INET6, socket.SOCK_STREAM, 0, ("2001:db8::1", 80), b""))
try:
    open("/proc/sys/net/ipv4/ping_group_range", "w").write("0 0")
except OSError:
    pass
print(outcome(socket.AF_INET, socket.SOCK_DGRAM, socket.IPPROTO_ICMP, ("{FIRST}", 0), b"\\x08" + bytes(7)))
"""
    *udp, ipv6, icmp = isolated.create().run(argv=["python3", "-c", script], user="root").split()
    assert set(udp) == {"ECONNREFUSED"}
    assert ipv6 in ("ENETUNREACH", "EHOSTUNREACH", "EADDRNOTAVAIL")
    assert icmp == ("answered" if isolated.backend == "gvisor" else "ECONNREFUSED")


@pytest.mark.one_backend
def test_other_records_and_dns_over_tcp_are_answered_under_the_same_policy(isolated, hosts):
    sandbox = isolated.create(network={"allow": ["first.test"]})
    script = f"""
const dns = new (require("dns").promises.Resolver)();
dns.setServers(["{SECOND}"]);
Promise.allSettled(["first.test", "second.test"].map((name) => dns.resolveTxt(name)))
  .then(([first, second]) => console.log(first.value[0][0], second.reason.code));
"""
    assert sandbox.run(argv=["node", "-e", script]) == "hello ENOTFOUND"
    assert sandbox.run("getent ahostsv4 first.test", env={"RES_OPTIONS": "use-vc"}).startswith(FIRST)
    assert set(hosts.lookups) == {"first.test"}


@pytest.mark.one_backend
def test_the_hosts_proxy_carries_everything_but_its_exceptions(new_server, hosts):
    proxy = f"http://proxy:pass@{FIRST}:{PROXY_PORT}"
    server = new_server(**hosts.server_options(HTTPS_PROXY=proxy, http_proxy=proxy, NO_PROXY="second.test"))
    secret = {"env": "TOKEN", "value": "real-value", "hosts": [BEHIND_PROXY]}
    sandbox = server.create(network={"secrets": [secret]})

    assert sandbox.run(f'curl -sSf -H "X-Key: $TOKEN" https://{BEHIND_PROXY}/') == SECOND
    assert hosts.requests[-1].headers["x-key"] == "real-value"
    assert curl(sandbox, "http://first.test/page") == FIRST
    assert greeting(sandbox, "neighbour.test") == FIRST
    assert curl(sandbox, "https://second.test/") == SECOND
    assert curl(sandbox, "https://intranet.test/") is None
    assert hosts.proxied == [f"CONNECT {BEHIND_PROXY}:443", "GET http://first.test:80/page", "CONNECT neighbour.test:7"]


@pytest.mark.one_backend
def test_connections_and_bandwidth_are_limited_for_each_sandbox(new_server, hosts):
    server = new_server(max_connections=3, bandwidth_mbit=8, **hosts.server_options())
    sandbox, neighbour = server.create(), server.create()
    hold = f"for fd in 3 4 5; do eval 'exec '$fd'<>/dev/tcp/{FIRST}/7'; done; sleep 600"
    holder = sandbox.exec(argv=["bash", "-c", hold], background=True)
    until(lambda: len(hosts.connections) == 3, "three connections")

    assert greeting(sandbox, FIRST) is None
    assert "limit of 3 connections" in log(sandbox)[-1]["reason"]
    assert greeting(neighbour, FIRST) == FIRST
    server.api.delete(f"/executions/{holder['id']}")
    until(lambda: greeting(sandbox, FIRST), "a place to come free")

    # Two downloads of 1 MB share 1 MB a second. A busy machine can only make this slower.
    both = neighbour.exec("for n in 1 2; do curl -s http://first.test/zeroes/1000000 | wc -c & done; wait")
    assert both["stdout"].split() == ["1000000"] * 2
    assert both["duration_ms"] > 1700


@pytest.mark.slow("qemu")
def test_without_the_daemon_nothing_gets_out_and_afterwards_the_policy_holds_again(new_server, hosts):
    server = new_server(**hosts.server_options())
    sandbox = server.create(network={"allow": ["first.test", "neighbour.test"]})
    address_of(sandbox, "first.test")
    stand_in = address_of(sandbox, "neighbour.test")
    loop = f"for try in $(seq 2000); do bash -c ': </dev/tcp/{stand_in}/7' 2>>errors; sleep 0.05; done"
    sandbox.exec(loop, background=True)
    until(lambda: hosts.connections, "the loop to connect")
    namespace = server.slot(sandbox.id)[0] / "gateway.netns"

    def after_more_resets():
        """How many connections have arrived, once the gateway's namespace has turned a few more away."""

        def resets():
            counters = subprocess.check_output(["nsenter", f"--net={namespace}", "cat", "/proc/net/snmp"], text=True)
            names, values = (line.split() for line in counters.splitlines() if line.startswith("Tcp:"))
            return int(values[names.index("OutRsts")])

        before = resets()
        until(lambda: resets() >= before + 3, "the guest to be turned away")
        return len(hosts.connections)

    server.kill()
    assert after_more_resets() == after_more_resets()
    server.start()
    assert "Connection refused" in sandbox.read("errors")
    assert greeting(sandbox, stand_in) == FIRST
    assert greeting(sandbox, SECOND) is None
