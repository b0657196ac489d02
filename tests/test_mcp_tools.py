"""What each tool does, in both profiles."""

import base64
import json

import pytest
from mcp import MCPError

from clients.tools import connect, over_http
from harness import Sandbox, ok, until

# One red pixel.
PNG = "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAIAAACQd1PeAAAADElEQVR4nGP4z8AAAAMBAQDJ/pLvAAAAAElFTkSuQmCC"


@pytest.fixture
def tools(server):
    with connect(over_http(server)) as tools:
        yield tools


@pytest.fixture
def cps(server):
    with connect(over_http(server, "?profile=cps")) as tools:
        yield tools


@pytest.mark.one_backend
def test_schemas_suit_a_strict_client_and_every_tool_is_described(tools, cps):
    def assert_plain(schema):
        assert schema.keys() <= {
            "type",
            "description",
            "enum",
            "items",
            "properties",
            "required",
            "additionalProperties",
        }
        assert schema["type"] in ("object", "string", "integer", "boolean", "array")
        assert set(schema.get("required", [])) <= schema.get("properties", {}).keys()
        for inner in schema.get("properties", {}).values():
            assert inner["description"]
            assert_plain(inner)

    for tool in [*tools.listed().values(), *cps.listed().values()]:
        assert_plain(tool.input_schema)
        assert tool.title and tool.description
        reads = tool.name.startswith(("get_", "list_", "read_")) and tool.name != "get_execution"
        assert tool.annotations.read_only_hint is reads
        assert tool.annotations.destructive_hint or not tool.name.startswith(
            ("destroy", "run", "write", "edit", "restore")
        )


@pytest.mark.one_backend
def test_the_cps_profile_has_exactly_its_eight_tools(cps):
    assert {name: list(tool.input_schema["properties"]) for name, tool in cps.listed().items()} == {
        "create_sandbox": ["image", "ttl_seconds"],
        "run": ["sandbox_id", "command", "timeout_secs"],
        "write_file": ["sandbox_id", "path", "content"],
        "read_file": ["sandbox_id", "path"],
        "expose": ["sandbox_id", "port"],
        "fork_sandbox": ["sandbox_id", "ttl_seconds"],
        "destroy": ["sandbox_id"],
        "list_sandboxes": [],
    }


@pytest.mark.one_backend
def test_arguments_sent_as_strings_are_converted_but_file_content_never_is(tools, cps):
    created = tools("create_sandbox", timeout_minutes="5", env='{"PORT": 80}', labels={"try": 1}, name=None)
    assert (created["timeout_minutes"], created["labels"]) == (5, {"try": "1"})
    box = {"sandbox_id": created["sandbox_id"]}
    assert cps("run", **box, command='["printenv", "PORT"]', timeout_secs="30")["stdout"] == "80\n"
    tools("write_file", **box, path="a/b.json", content='{"a": 1.0}')
    assert tools("read_file", **box, path="a/b.json")["content"] == '{"a": 1.0}'
    assert [entry["name"] for entry in tools("list_files", **box, recursive="true")["entries"]] == ["a", "a/b.json"]
    assert tools.refused("write_file", **box, path="c", content={"a": 1})["message"].startswith("content: ")
    assert cps.refused("run", **box, command="ls -l")["message"].startswith("command: expected an array")


@pytest.mark.one_backend
def test_a_bad_argument_is_named_and_changes_nothing(tools, cps):
    unknown = tools.refused("create_sandbox", minutes=5)
    assert unknown["type"] == "invalid_request"
    assert "minutes" in unknown["message"] and "timeout_minutes, ttl_seconds" in unknown["message"]
    for profile, tool, arguments, field in [
        (tools, "create_sandbox", {"timeout_minutes": 0}, "timeout_minutes"),
        (tools, "create_sandbox", {"timeout_minutes": 2**40}, "timeout_minutes"),
        (tools, "create_sandbox", {"network": {"default": "maybe"}}, "network"),
        (tools, "expose_port", {"sandbox_id": "x", "port": 70000}, "port"),
        (tools, "run_command", {"command": "true"}, "sandbox_id"),
        (cps, "run", {"sandbox_id": "x", "command": []}, "command"),
        (cps, "run", {"sandbox_id": "x", "command": ["true"], "timeout_secs": 0}, "timeout_secs"),
    ]:
        assert field in profile.refused(tool, **arguments)["message"]
    assert tools("list_sandboxes")["data"] == []


@pytest.mark.one_backend
def test_long_output_keeps_its_ends_and_says_how_to_get_the_rest(tools, cps, sandbox):
    expected = "".join(f"{number}\n" for number in range(1, 1_000_001))
    ran = tools("run_command", sandbox_id=sandbox.id, command="seq 1 1000000; echo oops >&2; exit 3")
    assert 18_000 < len(json.dumps(ran)) < 21_000
    assert (ran["exit_code"], ran["stderr"], ran["truncated"]) == (3, "oops\n", True)
    head, rest = ran["stdout"].split("\n[... ")
    left_out, tail = rest.split(" bytes left out ...]\n")
    assert expected.startswith(head) and expected[len(head) + int(left_out) :] == tail
    assert f"offset={len(head)}" in ran["hint"]

    page = tools("get_execution", execution_id=ran["execution_id"], offset=len(head))
    assert len(page["data"]) == 20_000 and page["data"] == expected[len(head) : page["next_offset"]]
    assert len(json.dumps(cps("run", sandbox_id=sandbox.id, command=["seq", "1", "100000"]))) < 21_000


@pytest.mark.one_backend
def test_pages_of_output_end_on_whole_characters_and_a_hint_skips_no_byte(tools, sandbox):
    sandbox.write("text", "雪" * 10_000)
    ran = tools("run_command", sandbox_id=sandbox.id, command="cat text")
    page = tools("get_execution", execution_id=ran["execution_id"], offset=0)
    assert (page["data"], page["next_offset"]) == ("雪" * 6666, 19_998)
    ran = tools("run_command", sandbox_id=sandbox.id, command=r"printf 'ab\377'; cat text")
    assert "offset=2." in ran["hint"]


@pytest.mark.one_backend
def test_a_cps_sandbox_and_its_fork_live_900_seconds_by_default(server, cps):
    created = cps("create_sandbox")
    for made in [created, cps("fork_sandbox", sandbox_id=created["sandbox_id"])]:
        assert ok(server.api.get(f"/sandboxes/{made['sandbox_id']}"))["timeout_minutes"] == 15


@pytest.mark.one_backend
def test_an_image_is_shown_and_other_binary_files_need_base64(tools, cps, sandbox):
    box = {"sandbox_id": sandbox.id}
    tools("write_file", **box, path="plot", content=PNG, encoding="base64")
    for profile in (tools, cps):
        image = profile.start("read_file", **box, path="plot").result().content[1]
        assert (image.type, image.mime_type, image.data) == ("image", "image/png", PNG)

    every_byte = base64.b64encode(bytes(range(256))).decode()
    tools("write_file", **box, path="fake.png", content=every_byte, encoding="base64")
    assert "base64" in tools.refused("read_file", **box, path="fake.png")["message"]
    assert tools("read_file", **box, path="fake.png", encoding="base64")["content"] == every_byte


@pytest.mark.one_backend
def test_a_large_file_comes_in_whole_characters_and_a_large_folder_is_cut(tools, sandbox):
    text = "a" + "雪" * 40_000
    sandbox.write("text", text)
    pages = [tools("read_file", sandbox_id=sandbox.id, path="text")]
    while pages[-1]["truncated"]:
        pages.append(tools("read_file", sandbox_id=sandbox.id, path="text", offset=pages[-1]["next_offset"]))
    assert len(pages) == 3 and "".join(page["content"] for page in pages) == text

    sandbox.run("mkdir many; cd many; touch $(seq 400)")
    listing = tools("list_files", sandbox_id=sandbox.id, recursive=True)
    assert listing["truncated"] and len(listing["entries"]) == 300
    assert {"name": "text", "type": "file", "size_bytes": len(text.encode())} in listing["entries"]


@pytest.mark.one_backend
@pytest.mark.slow
def test_a_slow_command_is_answered_early_and_goes_on(tools, cps, sandbox):
    wait = "echo so far; while [ ! -e go ]; do sleep 1; done; echo done"
    patient = [
        tools.start("run_command", sandbox_id=sandbox.id, command=wait, timeout_ms=300_000),
        cps.start("run", sandbox_id=sandbox.id, command=["sh", "-c", wait], timeout_secs=300),
    ]
    early = tools("run_command", sandbox_id=sandbox.id, command=wait)
    assert (early["status"], early["exit_code"], early["stdout"]) == ("running", None, "so far\n")
    assert "get_execution" in early["hint"]
    sandbox.write("go", "")
    finished = [call.result().structured_content for call in patient]
    finished.append(tools("get_execution", execution_id=early["execution_id"], wait_ms=50_000))
    assert [(each["exit_code"], each["stdout"]) for each in finished] == [(0, "so far\ndone\n")] * 3


@pytest.mark.one_backend
def test_a_background_command_can_be_watched_and_stopped_and_a_time_limit_kills(tools, cps, sandbox):
    started = tools("run_command", sandbox_id=sandbox.id, command="echo up; sleep 500", background=True)
    execution = {"execution_id": started["execution_id"]}
    until(lambda: tools("get_execution", **execution, sandbox_id=sandbox.id)["stdout"] == "up\n", "its log")
    assert "sandbox_id" in tools.refused("get_execution", **execution, sandbox_id="other", stop=True)["message"]
    assert tools("get_execution", **execution)["status"] == "running"
    assert tools("get_execution", **execution, stop=True)["status"] == "cancelled"
    assert cps("run", sandbox_id=sandbox.id, command=["sleep", "500"], timeout_secs=1)["exit_code"] == 124


@pytest.mark.slow("qemu")
def test_a_fork_keeps_processes_in_the_default_profile_and_only_files_in_cps(tools, cps, sandbox):
    is_alive = "grep -qsx sleep /proc/$(cat pid)/comm"
    sandbox.run(f"echo before > note; sleep infinity & echo $! > pid; until {is_alive}; do :; done")
    probe = f"cat note; {is_alive} && echo alive; echo changed > note"
    forked = tools("fork_sandbox", sandbox_id=sandbox.id, count=2)["data"]
    assert not any("memory_lost" in child for child in forked)
    children = [child["sandbox_id"] for child in forked]
    children.append(cps("fork_sandbox", sandbox_id=sandbox.id)["sandbox_id"])
    seen = [tools("run_command", sandbox_id=child, command=probe)["stdout"] for child in children]
    assert seen == ["before\nalive\n", "before\nalive\n", "before\n"]
    assert sandbox.read("note") == "before\n"


@pytest.mark.one_backend
def test_cps_runs_argv_as_root_with_no_shell(cps):
    box = {"sandbox_id": cps("create_sandbox")["sandbox_id"]}
    assert cps("run", **box, command=["id", "-u"])["stdout"] == "0\n"
    assert cps("run", **box, command=["echo", "$HOME; *", "`id`"])["stdout"] == "$HOME; * `id`\n"
    cps("write_file", **box, path="/etc/motd", content="mine")
    assert cps("read_file", **box, path="/etc/motd")["content"] == "mine"


@pytest.mark.one_backend
def test_a_project_in_the_url_receives_and_lists_its_own_sandboxes(server, tools, cps, sandbox):
    project = ok(server.api.post("/projects", json={"name": f"for-{sandbox.id}"}))
    with connect(over_http(server, f"?profile=cps&project={project['name']}")) as within:
        created = within("create_sandbox")
        assert Sandbox(server, created).get()["project_id"] == project["id"]
        assert [each["sandbox_id"] for each in within("list_sandboxes")["sandboxes"]] == [created["id"]]
    assert [each["sandbox_id"] for each in cps("list_sandboxes")["sandboxes"]] == [sandbox.id]

    first = tools("list_sandboxes", limit=1)
    second = tools("list_sandboxes", limit=1, starting_after=first["next_cursor"])
    assert [page["data"][0]["sandbox_id"] for page in (first, second)] == [created["id"], sandbox.id]
    assert tools("extend_sandbox", sandbox_id=sandbox.id, additional_minutes=5)["timeout_minutes"] == 35
    assert tools("get_usage", days=1)["recent"][0]["sandbox_id"] == created["id"]


@pytest.mark.one_backend
def test_no_tool_works_without_a_key_or_on_another_accounts_sandbox(server, sandbox):
    values = {"sandbox_id": sandbox.id, "execution_id": sandbox.exec("true")["id"], "port": 80, "command": ["true"]}
    stranger = ok(server.api.post("/admin/accounts", json={"name": f"not-{sandbox.id}", "credit_usd": 1}))["key"]
    for query in ("", "?profile=cps"):
        for key, refusal in [("", "unauthorized"), ("sk_wrong", "unauthorized"), (stranger, "not_found")]:
            with connect(over_http(server, query, key)) as tools:
                for name, tool in tools.listed().items():
                    arguments = {field: values.get(field, "x") for field in tool.input_schema.get("required", [])}
                    arguments |= {"command": "true"} if name == "run_command" else {}
                    if name == "get_service_info":
                        assert tools(name)["authenticated"] is (key == stranger)
                    elif not key:
                        with pytest.raises(MCPError, match="sandlot token create"):
                            tools(name, **arguments)
                    elif arguments or key != stranger:
                        error = tools.refused(name, **arguments)
                        assert error["type"] == refusal, name
                        assert key == stranger or "sandlot token create" in error["message"]
    assert sandbox.get()["status"] == "running"


@pytest.mark.one_backend
def test_a_paused_sandbox_says_why_and_how_long_it_is_kept(tools, sandbox):
    kept_until = sandbox.post("/pause")["kept_until"]

    for shown in [tools("get_sandbox", sandbox_id=sandbox.id), *tools("list_sandboxes")["data"]]:
        assert (shown["pause_reason"], shown.get("expires_at"), shown["kept_until"]) == ("requested", None, kept_until)


@pytest.mark.one_backend
def test_the_tool_list_is_short_enough_for_every_prompt(tools):
    shown = [(tool.name, tool.description, tool.input_schema) for tool in tools.listed().values()]
    assert len(json.dumps(shown, separators=(",", ":"))) < 13_000


@pytest.mark.one_backend
def test_an_empty_optional_argument_is_left_out_but_empty_content_is_content(tools, cps):
    network = {"default": "", "allow": [], "deny": "[]"}
    created = tools("create_sandbox", image="", size="", snapshot_id="", user="", cpus="", env={}, network=network)
    box = {"sandbox_id": created["sandbox_id"]}
    assert tools("run_command", **box, command="echo a", argv=[], cwd="", timeout_ms="")["stdout"] == "a\n"
    assert tools("run_command", **box, command="", argv=["echo", ""])["stdout"] == "\n"
    assert tools("write_file", **box, path="empty", content="", mode="", encoding="")["bytes"] == 0
    assert [entry["name"] for entry in tools("list_files", **box, path="")["entries"]] == ["empty"]
    assert tools("run_code", **box, code="echo a", language="bash", context="")["context"] == "bash"
    assert cps("create_sandbox", image="")["image"] == "default"


@pytest.mark.one_backend
def test_the_address_may_end_in_a_slash(server):
    with connect(over_http(server, "/?profile=cps")) as tools:
        assert tools("list_sandboxes") == {"sandboxes": []}


@pytest.mark.one_backend
def test_a_command_that_runs_out_of_time_is_pointed_to_background(tools, sandbox):
    ran = tools("run_command", sandbox_id=sandbox.id, command="sleep 700", timeout_ms=1000)
    for shown in [ran, tools("get_execution", execution_id=ran["execution_id"])]:
        assert "background=true" in shown["message"] and "timeout_ms" not in shown["message"]


@pytest.mark.one_backend
def test_a_background_command_takes_input_until_that_is_closed(tools, sandbox):
    started = tools("run_command", sandbox_id=sandbox.id, command="read a; echo got $a; wc -c", background=True)
    execution = {"execution_id": started["execution_id"]}
    tools("get_execution", **execution, stdin="yes\n")
    until(lambda: tools("get_execution", **execution)["stdout"] == "got yes\n", "its answer")
    ended = tools("get_execution", **execution, stdin="abc", close_stdin=True, wait_ms=50_000)
    assert (ended["exit_code"], ended["stdout"]) == (0, "got yes\n3\n")
    assert "has finished" in tools.refused("get_execution", **execution, stdin="late")["message"]


def put(sandbox, content):
    sandbox.write("file", base64.b64encode(content).decode(), encoding="base64")


def got(sandbox):
    return sandbox.request("GET", "/files/raw", params={"path": "file"}).content


@pytest.mark.one_backend
def test_an_edit_keeps_line_ends_encoding_and_mode(tools, sandbox):
    edit = {"sandbox_id": sandbox.id, "path": "file", "old_text": "a = 1\nb = é", "new_text": "a = 2\n\nb = é"}
    sandbox.write("file", "", mode="750")
    for start, encoding in [("", "utf-8"), ("\ufeff", "utf-8"), ("\ufeff", "utf-16-le"), ("", "latin-1")]:
        for end in ["\n", "\r\n", "\r"]:
            put(sandbox, f"{start}# ü{end}a = 1{end}b = é".encode(encoding))
            assert tools("edit_file", **edit)["line"] == 2
            assert got(sandbox) == f"{start}# ü{end}a = 2{end}{end}b = é".encode(encoding), (encoding, end)
    put(sandbox, b"x\r\nx\ny\r\n")
    assert tools("edit_file", **edit | {"old_text": "x", "new_text": "1\n2", "replace_all": True})["replacements"] == 2
    tools("edit_file", **edit | {"old_text": "y\n", "new_text": ""})
    assert (got(sandbox), sandbox.run("stat -c %a file")) == (b"1\r\n2\r\n1\n2\n", "750")


@pytest.mark.one_backend
def test_an_edit_that_is_not_certain_changes_nothing_and_says_why(tools, sandbox):
    put(sandbox, content := b"def f():\n\treturn 1\n\nx = 1 # \xe9 aaa\n")
    for old, new, reason in [
        (" 1", " 2", "matches 2 times, at lines 2, 4"),
        ("aa", "b", "matches 2 times"),
        ("    return 1", "    return 2", "line 2 has it with other spaces"),
        ("def f():\n\treturn 3", "", "first line is at line 1"),
        ("nowhere", "", "not found"),
        ("", "x", "write_file"),
        ("def", "def", "the same"),
        ("def", "雪", "iconv"),
    ]:
        refusal = tools.refused("edit_file", sandbox_id=sandbox.id, path="file", old_text=old, new_text=new)
        assert reason in refusal["message"] and got(sandbox) == content


@pytest.mark.one_backend
def test_edits_of_one_file_that_come_at_once_all_take_effect(tools, sandbox):
    sandbox.write("file", "abcdefgh")
    edit = {"sandbox_id": sandbox.id, "path": "file"}
    for call in [tools.start("edit_file", **edit, old_text=each, new_text=each.upper()) for each in "abcdefgh"]:
        call.result()
    assert sandbox.read("file") == "ABCDEFGH"


@pytest.mark.one_backend
def test_a_file_is_read_by_lines(tools, sandbox):
    lines = ["\n", "雪\r\n", *(f"{number}\n" for number in range(3, 100_000)), "no end"]
    sandbox.write("file", "".join(lines))
    file = {"sandbox_id": sandbox.id, "path": "file"}
    for first, last in [(1, 1), (2, 3), (None, 2), (99_999, None), (100_000, 200_000)]:
        page = tools("read_file", **file, start_line=first, end_line=last)
        assert (page["content"], page["truncated"]) == ("".join(lines[(first or 1) - 1 : last]), False)
    page = tools("read_file", **file, start_line=5)
    assert page["truncated"] and page["content"] == "".join(lines[4 : page["end_line"]])
    assert f"start_line={page['end_line'] + 1} " in page["hint"]
    assert "100000 lines" in tools.refused("read_file", **file, start_line=100_001)["message"]
    assert "end_line" in tools.refused("read_file", **file, start_line=3, end_line=2)["message"]
    sandbox.write("file", "a\n" + "b" * 50_000)
    assert "offset=48002 " in tools("read_file", **file, start_line=2)["hint"]


@pytest.mark.one_backend
def test_a_snapshot_brings_back_files_and_variables(tools, sandbox):
    box = {"sandbox_id": sandbox.id}
    tools("run_code", **box, language="bash", code="x=before; echo before > note")
    saved = tools("snapshot_sandbox", **box, name="safe")
    tools("run_code", **box, language="bash", code="x=after; rm note")
    assert tools("restore_sandbox", **box, snapshot_id=saved["snapshot_id"])["sandbox_id"] == sandbox.id
    assert tools("run_code", **box, language="bash", code="echo $x; cat note")["stdout"] == "before\nbefore\n"
