"""Every method of the PyPI client `sandbox-as-a-service`, unmodified."""

import base64
import inspect
import uuid

import pytest
import sandbox_as_a_service as saas

from harness import Sandbox, ok, until
from harness.accounts import clear_account, new_account
from harness.counter import SOURCE


@pytest.fixture
def client(server):
    account = new_account(server, credit_usd=1)
    with saas.Client(api_key=account.key, base_url=server.url) as client:
        yield client
    clear_account(server, account.id)


def test_this_file_calls_every_public_method():
    source = inspect.getsource(inspect.getmodule(test_this_file_calls_every_public_method))
    classes = [saas.Client, saas.Sandbox, saas.Execution, saas.FileListing]
    methods = {name for each in classes for name, _ in inspect.getmembers(each, inspect.isfunction) if name[0] != "_"}
    assert [name for name in sorted(methods) if f".{name}(" not in source] == []


def test_sandboxes_are_created_listed_extended_and_destroyed(client):
    key = str(uuid.uuid4())
    first = client.create_sandbox(name="first", timeout_minutes=10, idempotency_key=key)
    assert client.create_sandbox(name="first", timeout_minutes=10, idempotency_key=key).id == first.id
    assert (first.status, first.name, first.size, first.timeout_minutes) == ("running", "first", "small", 10)
    assert first.resources and first.created_at and first.ready_at and not first.deleted_at
    deadline = first.expires_at
    assert first.extend(5).expires_at > deadline
    assert client.get_sandbox(first.id).expires_at == first.expires_at

    with client.create_sandbox() as second:
        page = client.list_sandboxes(limit=1)
        assert [each["id"] for each in page] == [second.id] and page.has_more
    assert second.refresh().status == "deleted" and second.deleted_at
    assert [each["id"] for each in client.iter_sandboxes(limit=1)] == [first.id]
    assert [each["id"] for each in client.iter_sandboxes(limit=1, include_deleted=True)] == [second.id, first.id]

    assert first.destroy()["status"] == "deleted"
    usage, account = client.get_usage(days=7), client.get_account()
    assert usage["spent_usd"] == account["spent_usd"] == pytest.approx(1 - account["credit_usd"])
    assert usage["sandbox_seconds"] >= 2
    client.close()


def test_commands_files_and_ports_work(client):
    sandbox = client.create_sandbox()

    done = sandbox.exec("echo $WORD; pwd; echo oops >&2", cwd="/tmp", env={"WORD": "hello"}).check()
    assert (done.stdout, done.stderr, done.truncated) == ("hello\n/tmp\n", "oops\n", False)
    assert done.sandbox_id == sandbox.id and done.started_at <= done.finished_at and done.duration_ms is not None
    assert sandbox.get_execution(done.id).stdout == done.stdout
    with pytest.raises(saas.ExecutionFailed, match="exit code 3: broken"):
        sandbox.exec("echo broken >&2; exit 3").check()
    late = sandbox.exec("sleep 60", timeout_ms=1000)
    assert (late.status, late.exit_code, late.ok) == ("timeout", 124, False)

    # The command goes on only once its first line has reached the client.
    out, err = [], []

    def on_stdout(text):
        out.append(text)
        sandbox.write_file("go", "")

    script = "echo é; until [ -e go ]; do sleep 0.1; done; echo two; echo bad >&2"
    streamed = sandbox.exec(script, on_stdout=on_stdout, on_stderr=err.append)
    assert ("".join(out), "".join(err), streamed.ok, streamed.stdout) == ("é\ntwo\n", "bad\n", True, "é\ntwo\n")

    every_byte = base64.b64encode(bytes(range(256))).decode()
    assert sandbox.write_file("app/counter.pl", SOURCE)["bytes"] == len(SOURCE)
    sandbox.write_file("/workspace/app/data/bytes", every_byte, encoding="base64")
    assert sandbox.read_file("app/counter.pl").content == SOURCE
    read = sandbox.read_file("app/data/bytes", encoding="base64")
    assert (read.content, read.bytes, read.encoding) == (every_byte, 256, "base64")
    assert sorted(sandbox.list_files("app", recursive=False).names()) == ["counter.pl", "data"]
    entries = {entry["name"]: entry for entry in sandbox.list_files()}
    assert (entries["app/data/bytes"]["size_bytes"], entries["app/data"]["type"]) == (256, "dir")
    sandbox.delete_file("go")
    sandbox.delete_file("app/data", recursive=True)
    assert sorted(sandbox.list_files().names()) == ["app", "app/counter.pl"]

    sandbox.exec("perl app/counter.pl &").check()
    url = sandbox.expose_port(8000)["url"]
    until(lambda: Sandbox.fetch(url).status_code == 200, "the app to answer")
    assert [(each["port"], each["url"]) for each in sandbox.list_ports()] == [(8000, url)]
    sandbox.close_port(8000)
    assert (sandbox.list_ports(), Sandbox.fetch(url).status_code) == ([], 404)


@pytest.mark.one_backend
def test_each_refusal_is_the_exception_that_the_client_documents(server, client):
    def raises(kind, call):
        with pytest.raises(kind) as caught:
            call()
        assert caught.value.request_id and caught.value.type
        return caught.value

    sandbox = client.create_sandbox(idempotency_key="taken")
    raises(saas.AuthenticationError, saas.Client(api_key="wrong", base_url=server.url).get_account)
    raises(saas.InvalidRequestError, lambda: client.create_sandbox(size="huge"))
    raises(saas.NotFoundError, lambda: client.get_sandbox("sbx_none"))
    raises(saas.NotFoundError, lambda: sandbox.read_file("missing"))
    raises(saas.errors.PermissionError_, lambda: sandbox.write_file("/etc/hosts", ""))
    raises(saas.ConflictError, lambda: client.create_sandbox(name="other", idempotency_key="taken"))
    raises(saas.PaymentRequiredError, lambda: client.create_sandbox(timeout_minutes=1440))
    ok(server.api.patch(f"/admin/accounts/{client.get_account()['id']}", json={"limits": {"max_sandboxes": 1}}))
    assert raises(saas.RateLimitError, client.create_sandbox).retry_after > 0
    sandbox.destroy()
    raises(saas.NotFoundError, lambda: sandbox.exec("true", on_stdout=print))
