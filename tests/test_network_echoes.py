"""A host that sends a secret back gives the guest only the placeholder."""

import base64
import gzip
import json
import re
import secrets
import threading
import zlib

import pytest
from websockets.frames import Frame, Opcode
from websockets.utils import accept_key

from harness import until
from harness.outbound import log
from harness.waiting import PATIENCE

pytest_plugins = ["harness.outbound"]
pytestmark = pytest.mark.one_backend

VALUE = "Real-" + secrets.token_hex(16)
CURL = 'curl -sS --max-time 60 -H "X-Key: $TOKEN" https://first.test/'


@pytest.fixture
def keeper(isolated):
    secret = {"env": "TOKEN", "value": VALUE, "hosts": ["first.test"]}
    sandbox = isolated.create(network={"secrets": [secret]}, memory_mib=512)
    sandbox.placeholder = sandbox.run("echo $TOKEN")
    return sandbox


def key_of(request):
    """What the host got, which must be the real thing."""
    assert request.headers["X-Key"] == VALUE
    return VALUE.encode()


def send_chunks(request, chunks, **headers):
    request.send_response(200)
    for name, value in {"transfer_encoding": "chunked", **headers}.items():
        request.send_header(name.replace("_", "-"), value)
    request.end_headers()
    for chunk in filter(None, chunks):
        request.wfile.write(b"%x\r\n%s\r\n" % (len(chunk), chunk))
    return request.wfile.write(b"0\r\n\r\n")


def bytewise(data):
    return [bytes([byte]) for byte in data]


def test_the_status_line_headers_and_body_hold_the_placeholder(keeper, hosts):
    def echo(request):
        key = key_of(request)
        head = b"HTTP/1.1 400 Bad %s\r\nX-Seen: <%s>\r\nX-%s: 1\r\n" % (key, key, key)
        return request.wfile.write(head + b"Content-Length: %d\r\n\r\n%s, %s" % (2 * len(key) + 2, key, key))

    hosts.rule = echo
    head, body = keeper.run(f"{CURL} --include").split("\r\n\r\n")
    assert body == f"{keeper.placeholder}, {keeper.placeholder}"
    assert f"X-Seen: <{keeper.placeholder}>" in head and f"Content-Length: {len(body)}" in head
    assert head.startswith("HTTP/1.1 400") and VALUE.lower() not in head.lower()


def test_basic_credentials_come_back_as_the_guest_wrote_them(keeper, hosts):
    hosts.rule = lambda request: request.reply(200, hosts.requests[0].headers["authorization"].encode())
    written, sent = (base64.b64encode(f"me:{each}".encode()).decode() for each in (keeper.placeholder, VALUE))
    assert keeper.run('curl -sS -u "me:$TOKEN" https://first.test/') == f"Basic {written}"
    assert hosts.requests[0].headers["authorization"] == f"Basic {sent}"
    # The host remembers the first request, and shows it to one that has no credentials.
    assert re.fullmatch(rf"Basic bWU6{keeper.placeholder}.?=*", keeper.run("curl -sS https://first.test/"))


def test_a_value_is_found_across_chunks_compression_and_a_large_body(keeper, hosts):
    def flushed(data):
        packer = zlib.compressobj()
        return [packer.compress(byte) + packer.flush(zlib.Z_SYNC_FLUSH) for byte in bytewise(data)] + [packer.flush()]

    text = b"<%s>" % VALUE.encode()
    members = gzip.compress(text[:9]) + gzip.compress(text[9:])
    for chunks, headers in [
        (bytewise(text), {}),
        (bytewise(members), {"content_encoding": "gzip"}),
        (flushed(text), {"content_encoding": "deflate"}),
    ]:
        hosts.rule = lambda request, chunks=chunks, headers=headers: send_chunks(request, chunks, **headers)
        assert keeper.run(f"{CURL} --compressed") == f"<{keeper.placeholder}>", headers
        assert hosts.requests[-1].headers["accept-encoding"] == "identity"

    large = b"".join(b"%d%s" % (number, text) for number in range(20_000))
    expected = large.replace(VALUE.encode(), keeper.placeholder.encode())
    checksum = "python3 -c 'import sys, zlib; print(zlib.crc32(sys.stdin.buffer.read()))'"
    hosts.rule = lambda request: request.reply(200, large)
    assert keeper.run(f"{CURL} | {checksum}") == str(zlib.crc32(expected))
    hosts.rule = lambda request: request.reply(200, gzip.compress(large), {"Content-Encoding": "gzip"})
    assert keeper.run(f"{CURL} | gunzip | {checksum}") == str(zlib.crc32(expected))


def test_a_reply_that_cannot_be_searched_or_breaks_off_is_not_passed_on(keeper, hosts):
    hosts.rule = lambda request: request.reply(200, b"opaque", {"Content-Encoding": "br"})
    assert "compressed with br" in keeper.run(CURL)
    assert log(keeper)[-1]["verdict"] == "failed"

    hosts.rule = lambda request: request.reply(200, gzip.compress(VALUE.encode())[:-12], {"Content-Encoding": "gzip"})
    broken = keeper.exec(f"{CURL} --compressed")
    assert broken["exit_code"] != 0 and broken["stdout"] == ""


def test_a_stream_is_not_held_up_and_a_pause_within_a_value_gives_none_of_it_away(keeper, hosts):
    turn = threading.Semaphore(0)

    def pieces(key):
        for piece in [b"data: event\n\n", b"data: more\n\n" + key[:20]]:
            yield piece
            turn.acquire(timeout=PATIENCE)
        yield key[20:]

    hosts.rule = lambda request: send_chunks(request, pieces(key_of(request)))
    keeper.exec(f"touch seen; {CURL} --no-buffer >>seen", background=True)
    expected = ""
    for more in ["data: event\n\n", "data: more\n\n", keeper.placeholder]:
        expected += more
        until(lambda seen=expected: keeper.exec("cat seen")["stdout"] == seen, repr(expected))
        turn.release()


def test_a_part_of_a_body_that_was_not_asked_for_with_range_is_refused(keeper, hosts):
    hosts.rule = lambda request: request.reply(206, key_of(request)[:5], {"Content-Range": "bytes 0-4/99"})
    assert keeper.run(f"{CURL} --output /dev/null --write-out '%{{http_code}}' || true") == "502"


def test_ranges_keep_their_places_and_do_not_add_up_to_the_value(keeper, hosts):
    padding = secrets.token_hex(50_000)
    body = (padding + VALUE + padding).encode()

    def serve_range(request):
        first, last = request.headers["Range"].removeprefix("bytes=").split("-")
        start, end = (int(first), min(int(last or len(body)), len(body) - 1)) if first else (-int(last), -1)
        start, end = start % len(body), end % len(body)
        return request.reply(206, body[start : end + 1], {"Content-Range": f"bytes {start}-{end}/{len(body)}"})

    script = """
import http.client, json, sys
connection, replies = http.client.HTTPSConnection("first.test"), []
for wanted in sys.argv[1:]:
    connection.request("GET", "/", headers={"Range": f"bytes={wanted}"})
    reply = connection.getresponse()
    replies.append([reply.status, reply.headers["Content-Range"], reply.length, reply.read().decode()])
json.dump(replies, open("replies", "w"))
"""
    hosts.rule, size = serve_range, len(body)
    shown = padding + keeper.placeholder[: len(VALUE)] + padding
    spans = {f"{at}-{at + 4}": (at, at + 4) for at in range(len(padding) - 5, len(padding) + len(VALUE), 5)}
    spans |= {"0-0": (0, 0), "-7": (size - 7, size - 1), "1000-": (1000, size - 1)}
    keeper.run(argv=["python3", "-c", script, *spans, f"{size}-"])
    assert json.loads(keeper.read("replies")) == [
        *([206, f"bytes {a}-{b}/{size}", b - a + 1, shown[a : b + 1]] for a, b in spans.values()),
        [416, f"bytes */{size}", 0, ""],
    ]


def test_a_websockets_messages_hold_the_placeholder(keeper, hosts):
    def chat(request):
        key = key_of(request)
        request.send_response(101)
        accept = accept_key(request.headers["Sec-WebSocket-Key"])
        for header in [("Connection", "Upgrade"), ("Upgrade", "websocket"), ("Sec-WebSocket-Accept", accept)]:
            request.send_header(*header)
        request.end_headers()
        for frame in [
            Frame(Opcode.TEXT, b"split " + key[:9], fin=False),
            Frame(Opcode.PING, b""),
            Frame(Opcode.CONT, key[9:]),
            Frame(Opcode.TEXT, "é".encode() * 32_760 + key),
            Frame(Opcode.CLOSE, b"\x03\xe8" + key),
        ]:
            request.wfile.write(frame.serialize(mask=False))
        request.close_connection = True
        # The guest's pong, and its answer to the close.
        return request.rfile.read(14)

    script = """
const socket = new WebSocket("wss://first.test/", { headers: { "X-Key": process.env.TOKEN } });
socket.onmessage = ({ data }) => console.log(data.replace(/é{32760}/, "long "));
socket.onclose = ({ reason }) => console.log("closed", reason);
"""
    hosts.rule = chat
    lines = keeper.run(argv=["node", "--experimental-websocket", "-e", script]).splitlines()
    assert lines == [f"{word} {keeper.placeholder}" for word in ["split", "long", "closed"]]
    assert "sec-websocket-extensions" not in hosts.requests[-1].headers
