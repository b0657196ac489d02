"""The Python SDK when replies are lost, limits are met and callers are interrupted."""

import asyncio
import contextlib
import io
import logging
import signal
import socket
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import anyio
import httpx
import pytest

import sandlot
from clients.python_sdk import box, client, environment, no_settings  # noqa: F401
from harness import ok, until
from harness.accounts import clear_account, new_account
from harness.images import Front, Layout, Registry, busybox

pytestmark = pytest.mark.one_backend


class Lossy(httpx.HTTPTransport):
    """Every call reaches the server. The next reply is cut off once `cut_after` has passed; b"" loses all of it."""

    cut_after = None

    def handle_request(self, request):
        response = super().handle_request(request)
        mark, self.cut_after = self.cut_after, None
        if mark is None:
            return response

        def cut():
            with contextlib.closing(response):
                for chunk in response.stream:
                    if mark:
                        yield chunk
                    if mark in chunk:
                        raise httpx.ReadError("cut by the test")

        return httpx.Response(response.status_code, headers=response.headers, content=cut())


def test_a_call_whose_reply_is_lost_takes_effect_once(server):
    wire = Lossy()
    with httpx.Client(transport=wire) as http:
        client = sandlot.Client(server.url, server.key, http=http)
        wire.cut_after = b""
        sandbox = client.sandboxes.create()
        wire.cut_after = b""
        sandbox.fork(1)
        assert len(client.sandboxes.list()) == 2

        wire.cut_after = b""
        assert sandbox.run("echo a >>count; cat count").stdout == "a\n"
        wire.cut_after = b"event: stdout"
        pieces = []
        with sandbox.stream("echo one; read; echo two", open_stdin=True) as command:
            pieces.append(next(command).text)
            command.write("\n")
            pieces += [output.text for output in command]
        assert "".join(pieces) == "one\ntwo\n"

        file = io.BytesIO(b"skipped, kept")
        file.seek(9)
        wire.cut_after = b""
        sandbox.files.write("file", file)
        assert sandbox.files.read("file") == "kept"

        deadline = sandbox.info.expires_at
        wire.cut_after = b""
        with pytest.raises(ConnectionError):
            sandbox.extend(60)
        assert (sandbox.refresh().expires_at - deadline).total_seconds() == 60


def test_a_command_is_followed_through_a_restart_of_the_server(new_server):
    server = new_server(on_shutdown="keep")
    with sandlot.Client(server.url, server.key).sandboxes.create() as sandbox, ThreadPoolExecutor() as threads:
        pieces = []
        waiting = "echo one; until [ -e go ]; do sleep 0.1; done; echo two"
        result = threads.submit(sandbox.run, waiting, on_stdout=pieces.append)
        until(lambda: pieces, "the first line")
        server.stop()
        server.start()
        sandbox.files.write("go", "")
        assert result.result().stdout == "".join(pieces) == "one\ntwo\n"


def test_a_limit_is_waited_out_for_as_long_as_the_client_allows(server, caplog):
    account = new_account(server, credit_usd=5, limits={"max_sandboxes": 1})
    try:
        client = sandlot.Client(server.url, account.key)
        first = client.sandboxes.create()
        with pytest.raises(sandlot.RateLimitError, match="max_sandboxes") as refusal:
            sandlot.Client(server.url, account.key, max_wait=1).sandboxes.create()
        assert refusal.value.retry_after > 1 and not caplog.text
        with ThreadPoolExecutor() as threads:
            second = threads.submit(client.sandboxes.create)
            until(lambda: "max_sandboxes" in caplog.text, "the warning")
            first.destroy()
            assert second.result().run("true").ok
    finally:
        clear_account(server, account.id)


def test_a_quota_is_not_waited_for(server, caplog):
    account = new_account(server, credit_usd=5, limits={"max_stored_bytes": 1 << 20})
    try:
        with pytest.raises(sandlot.RateLimitError, match="max_stored_bytes") as refusal:
            sandlot.Client(server.url, account.key, max_wait=20).volumes.create("large", size_gib=1)
        assert refusal.value.code == "quota_exceeded" and not caplog.text
    finally:
        clear_account(server, account.id)


def test_a_429_that_a_callback_raises_does_not_run_the_cell_again(box):
    refusal = sandlot.RateLimitError("another call's")
    refusal.status, refusal.code = 429, "rate_limited"

    def refuse(_):
        raise refusal

    with pytest.raises(sandlot.RateLimitError, match="another call's"):
        box.run_code("echo ran >> runs; echo out", language="bash", on_stdout=refuse)
    assert box.files.read("runs") == "ran\n"


@pytest.mark.slow
def test_a_create_waits_out_a_pull(new_server, tmp_path, caplog):
    (tmp_path / "registry").mkdir()
    with contextlib.closing(Registry(tmp_path / "registry")) as registry, contextlib.closing(Front(registry)) as front:
        registry.push(Layout(tmp_path / "layout").of(busybox()), "app:v1")
        server = new_server(allow_registry=front.host)
        client, released = sandlot.Client(server.url, server.key), threading.Event()
        front.rule = lambda request: not released.wait(20) and False
        with ThreadPoolExecutor() as threads:
            created = threads.submit(client.sandboxes.create, image=f"{front.host}/app:v1")
            until(lambda: "still being pulled" in caplog.text, "the warning")
            released.set()
            assert created.result().run("echo a").stdout == "a\n"
        assert client.images.pull(f"{front.host}/app:v1").source == "pulled"


def test_a_missing_server_and_a_wrong_key_are_named(server, caplog):
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{unused.getsockname()[1]}"
        with caplog.at_level(logging.INFO, "sandlot"), pytest.raises(ConnectionError, match=f"{url}.*SANDLOT_URL"):
            sandlot.Client(url, "key").sandboxes.create()
    assert len(caplog.records) == 3
    with pytest.raises(sandlot.AuthenticationError):
        sandlot.Client(server.url, "wrong").sandboxes.list()
    with pytest.raises(ValueError, match="not a name"):
        sandlot.Client(server.url, server.key).groups.delete("..")


def test_ctrl_c_kills_the_command(server, box):
    program = f"import sandlot; sandlot.Sandbox.get({box.id!r}).run('echo a; sleep 600', on_stdout=print)"
    # A shell that starts the suite in the background has it ignore this signal.
    program = f"import signal; signal.signal(signal.SIGINT, signal.default_int_handler); {program}"
    with subprocess.Popen([sys.executable, "-uBc", program], env=environment(server), stdout=subprocess.PIPE) as user:
        assert user.stdout.readline() == b"a\n"
        user.send_signal(signal.SIGINT)
    assert user.returncode == -signal.SIGINT and box.processes() == []


def test_cancelling_leaves_no_command_and_no_sandbox_even_if_its_reply_was_on_the_way(server):
    async def main():
        scope, interrupts = None, []

        async def interrupt(response):
            if interrupts and response.request.url.path.endswith(interrupts[0]):
                interrupts.clear()
                scope.cancel()
                await anyio.sleep(0)

        async with httpx.AsyncClient(event_hooks={"response": [interrupt]}, trust_env=False) as http:
            client = sandlot.AsyncClient(server.url, server.key, http=http)
            sandbox = await client.sandboxes.create()
            calls = {"/sandboxes": client.sandboxes.create, "/fork": sandbox.fork, "/exec": lambda: sandbox.run("yes")}
            for path, call in calls.items():
                interrupts.append(path)
                with anyio.CancelScope() as scope:
                    await call()
                assert scope.cancelled_caught
                assert len(await client.sandboxes.list()) == 1 and await sandbox.processes() == []

            begun = asyncio.Event()

            async def work():
                async def on_stdout(_):
                    begun.set()

                async with sandbox:
                    await sandbox.run("echo a; sleep 600", on_stdout=on_stdout)

            task = asyncio.create_task(work())
            await begun.wait()
            task.cancel()
            with pytest.raises(asyncio.CancelledError):
                await task

    asyncio.run(main())
    assert ok(server.api.get("/sandboxes"))["data"] == []
