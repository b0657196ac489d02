"""The real servers of the catalogue, in every variant."""

import base64
import configparser
import io
import json
import zipfile
from concurrent.futures import ThreadPoolExecutor

import pytest

from clients.cli import logged_in
from harness import ok
from local.client import BUILD_SECONDS, HERE, acquire, request

pytestmark = [pytest.mark.one_backend, pytest.mark.timeout(BUILD_SECONDS)]

EXPECTED = configparser.ConfigParser(delimiters="=")
EXPECTED.optionxform = str
EXPECTED.read(HERE / "tools.ini")
MAIL = "poste_email_toolathlon"
SHARED = ["filesystem", "git", "terminal", "arxiv", "code-executor", "localmemory"]
SETS = {
    "MCP_Atlas": [*SHARED, "desktop-commander", "code-runner"],
    "Toolathlon": [*SHARED, "excel", "word", "powerpoint", "pdf-tools", "playwright", MAIL],
    # It changes nothing, so this covers the defaults too.
    "MCP_Mark": "ALL",
}
PDF = """%PDF-1.1
1 0 obj <</Type/Catalog/Pages 2 0 R>> endobj
2 0 obj <</Type/Pages/Kids[3 0 R]/Count 1>> endobj
3 0 obj <</Type/Page/Parent 2 0 R/MediaBox[0 0 99 99]>> endobj
"""


def pdf():
    offsets = "".join(f"{PDF.index(f'{number} 0 obj'):010} 00000 n \n" for number in (1, 2, 3))
    return f"{PDF}xref\n0 4\n{0:010} 65535 f \n{offsets}trailer <</Root 1 0 R/Size 4>>\nstartxref\n{len(PDF)}\n%%EOF\n"


def type_of(schema):
    kinds = schema.get("type") or [type_of(option) for option in schema.get("anyOf", [])] or "any"
    return kinds if isinstance(kinds, str) else "|".join(kinds)


def signature(tool):
    schema = tool["inputSchema"]
    return " ".join(
        f"{name}{'' if name in schema.get('required', []) else '?'}:{type_of(argument)}"
        for name, argument in schema.get("properties", {}).items()
    )


def mailbox(address, name="Somebody"):
    config = {"email": address, "password": "secret", "name": name}
    return {"x-email-config": base64.b64encode(json.dumps(config).encode()).decode()}


def real_calls(benchmark):
    """For each server a tool, its arguments, and words from its result."""
    executor = "python_execute" if benchmark == "Toolathlon" else "execute_code"
    entity = {"name": "castle", "entityType": "thing", "observations": []}
    page = "data:text/html,<title>Sand</title><script>document.title += 6 * 7</script>"
    return {
        "filesystem": ("list_directory", {"path": "/data/work"}, "note.txt"),
        "git": ("git_status", {"repo_path": "/data/work"}, "note.txt"),
        "terminal": ("run_command", {"command": "cat work/note.txt"}, "a bucket"),
        "desktop-commander": ("search_code", {"path": "/data/work", "pattern": "bucket"}, "note.txt"),
        "arxiv": ("search_papers", {"query": "sand"}, "Castles of Sand"),
        "excel": ("create_workbook", {"filepath": "/data/book.xlsx"}, "Created workbook"),
        "word": ("create_document", {"filename": "/data/letter.docx"}, "created successfully"),
        "powerpoint": ("create_presentation", {"id": "deck"}, "Created new presentation"),
        "code-executor": (executor, {"code": "import pandas; print(pandas.Series([600, 54]).sum())"}, "654"),
        "code-runner": ("run-code", {"code": "print(6 * 7)", "languageId": "python"}, "42"),
        "pdf-tools": ("get_pdf_info", {"pdf_file_path": "/data/work/page.pdf"}, "pages: 1"),
        "localmemory": ("create_entities", {"entities": [entity]}, "castle"),
        "playwright": ("browser_navigate", {"url": page}, "Sand42"),
        MAIL: ("get_folders", {}, "Drafts"),
    }


@pytest.fixture
def atlas(server, tmp_path):
    (tmp_path / "data").mkdir()
    (tmp_path / "data/Top Sandcastles.csv").write_text("name,height\nkeep,3\n")
    logged_in(server, tmp_path)("env", "import", "MCP_Atlas", "data")


@pytest.mark.slow
@pytest.mark.parametrize("benchmark", SETS)
def test_every_server_lists_the_tools_that_its_benchmark_expects_and_completes_a_call(server, atlas, benchmark):
    local = acquire(server, SETS[benchmark], benchmark=benchmark)
    calls = real_calls(benchmark)
    assert set(local.servers) == set(calls if SETS[benchmark] == "ALL" else SETS[benchmark])
    assert ("Top Sandcastles.csv" in local.dump()) == (benchmark == "MCP_Atlas")
    local.initialize({"work/note.txt": "a bucket", "work/page.pdf": pdf()})
    local.sandbox.run("git init --quiet work")
    local.sandbox.run(argv=["python3", "-c", (HERE / "arxiv_feed.py").read_text()], user="root")
    for name in local.servers:
        variant = f"{name} {benchmark}"
        expected = dict(EXPECTED[variant if variant in EXPECTED else name])
        assert {tool["name"]: signature(tool) for tool in local.tools(name)} == expected, name
        tool, arguments, words = calls[name]
        assert words in local.call(name, tool, **arguments), local.log(name)
    stand_ins = {name for name, entry in local.servers.items() if entry["metadata"]["stand_in"]}
    others = {"MCP_Atlas": {"desktop-commander"}, "Toolathlon": {"terminal", "playwright"}, "MCP_Mark": set()}
    assert stand_ins == {"code-executor"} | others[benchmark]


@pytest.mark.slow
def test_atlas_has_a_read_only_terminal_its_own_executor_and_calls_that_do_not_trample_each_other(server, atlas):
    local = acquire(server, SETS["MCP_Atlas"], benchmark="MCP_Atlas")
    assert "not allowed" in local.call("terminal", "run_command", command="touch x")

    def executor(tool, **arguments):
        return json.loads(local.call("code-executor", tool, **arguments))

    path = executor("initialize_code_file", content="x = 6\n", filename="parts")["file_path"]
    assert path.startswith("/data/repos/mcp_code_executor_workspace/parts_")
    executor("append_to_code_file", file_path=path, content="print(x * 7)\n")
    assert executor("execute_code_file", file_path=path) == {"status": "success", "output": "42\n", "file_path": path}
    assert executor("read_code_file", file_path=path)["content"] == "x = 6\nprint(x * 7)\n"
    warned = executor("execute_code", code="import sys; print(1); print('careful', file=sys.stderr)")
    assert (warned["status"], warned["output"]) == ("error", "careful\n")
    assert "ZeroDivisionError" in executor("execute_code", code="1 / 0")["error"]
    assert executor("check_installed_packages", packages=["numpy", "tomli_w"])["not_installed"] == ["tomli_w"]
    ok(local.sandbox.request("PUT", "/network", json={"default": "allow"}))
    assert executor("install_dependencies", packages=["tomli-w"])["status"] == "success"
    assert executor("check_installed_packages", packages=["tomli_w"])["all_installed"]
    assert executor("configure_environment", type="conda")["status"] == "error"
    executor("configure_environment", type="venv", venv_path="/data/other")
    assert executor("get_environment_config")["config"] == {"type": "venv", "venv_path": "/data/other"}

    def work(number):
        entity = {"name": f"thing {number}", "entityType": "thing", "observations": []}
        local.call("localmemory", "create_entities", entities=[entity])
        return local.call("code-runner", "run-code", code=f"echo {number}", languageId="shellscript").strip()

    with ThreadPoolExecutor(5) as threads:
        assert list(threads.map(work, range(5))) == list("01234")
    assert len(json.loads(local.call("localmemory", "read_graph"))["entities"]) == 5


@pytest.mark.slow
def test_excel_writes_a_workbook_that_filesystem_lists_git_commits_and_dump_returns(server):
    local = acquire(server, SETS["Toolathlon"], benchmark="Toolathlon", test_account_email="ada@example.org")
    local.call("terminal", "run_command", command="git init report")
    book = {"filepath": "/data/report/sales.xlsx"}
    local.call("excel", "create_workbook", **book)
    local.call("excel", "write_data_to_excel", **book, sheet_name="Sales", data=[["buckets", 12]])
    assert "sales.xlsx" in local.call("filesystem", "list_directory", path="/data/report")
    local.call("git", "git_add", repo_path="/data/report", files=["sales.xlsx"])
    local.call("git", "git_commit", repo_path="/data/report", message="Add the sales")
    assert local.sandbox.run("git -C report log --format='%ae %s'") == "ada@example.org Add the sales"
    with zipfile.ZipFile(io.BytesIO(local.dump()["report/sales.xlsx"])) as workbook:
        assert any(b"buckets" in workbook.read(name) for name in workbook.namelist())

    slow = local.call("code-executor", "python_execute", code="print(1); __import__('time').sleep(99)", timeout=1)
    assert slow == "=== EXECUTION TIMEOUT ===\nExecution timed out after 1 seconds"
    failed = local.call("code-executor", "python_execute", code="exit('no')")
    assert failed.startswith("=== STDERR ===\nno\n=== EXECUTION INFO ===\nReturn code: 1\n")


def test_a_rollout_forked_eight_ways_diverges_with_its_deck_still_open_in_each(server):
    parent = acquire(server, ["powerpoint", MAIL])
    parent.call("powerpoint", "create_presentation", id="deck")
    parent.call("powerpoint", "add_slide", presentation_id="deck", title="Shared")
    children = parent.fork(count=8)
    assert len({each.url("powerpoint") for each in [parent, *children]}) == 9
    for child in children:
        child.call("powerpoint", "add_slide", presentation_id="deck", title=child.id)
    for each in [parent, *children]:
        deck = json.loads(each.call("powerpoint", "extract_presentation_text", presentation_id="deck"))
        titles = [slide["text_content"]["slide_title"] for slide in deck["slides_text"]]
        assert titles == (["Shared"] if each is parent else ["Shared", each.id])
    children[0].call(MAIL, "send_email", to="user@example.com", subject="From a fork", body="Hello")
    assert ["From a fork" in each.call(MAIL, "get_emails") for each in children[:2]] == [True, False]


def test_mail_is_initialized_read_sent_between_mailboxes_and_dumped(server):
    local = acquire(server, ["powerpoint", MAIL], test_account_email="ada@example.org")
    route = f"/{MAIL}/{local.servers[MAIL]['id']}"
    letter = {"subject": "Café order", "from_addr": "shop@example.com", "to_addr": "ada@example.org"}
    letter |= {"body_text": "Two buckets", "is_important": True, "date": "Mon, 05 Jan 2026 10:00:00 +0000"}
    letter |= {"attachments": [{"filename": "bill.pdf", "content_type": "application/pdf", "size": 12}]}
    users = {"ada@example.org": {"emails": [letter, letter | {"folder": "Old bills"}]}}
    for _ in range(2):
        ok(request(server, "POST", f"{route}/initialize", json={"users": users}))
    undated = {"users": {"ada@example.org": {"emails": [letter | {"date": "last week"}]}}}
    assert (
        "email 0 of ada@example.org" in ok(request(server, "POST", f"{route}/initialize", json=undated), 400)["detail"]
    )
    dumped = ok(request(server, "GET", f"{route}/dump"))["data"]["users"]["ada@example.org"]["emails"]
    assert [(email["folder"], email | letter == email) for email in dumped] == [("INBOX", True), ("Old bills", True)]

    assert "Café order" in local.call(MAIL, "get_emails")
    local.call(MAIL, "send_email", mailbox("bob@example.net", "Bob"), to="ada@example.org", subject="Re", body="Three")
    assert "From: bob@example.net" in local.call(MAIL, "get_emails")
    assert "Café order" not in local.call(MAIL, "get_emails", mailbox("bob@example.net", "Bob"))

    script = """
import imaplib, json, smtplib, sys
access = json.load(sys.stdin)
with smtplib.SMTP(access["smtp_server"], access["smtp_port"]) as smtp:
    smtp.login(access["email"], access["password"])
    smtp.sendmail(access["email"], access["email"], "Subject: Note\\r\\n\\r\\nTo self")
with imaplib.IMAP4(access["imap_server"], access["imap_port"]) as imap:
    imap.login(access["email"], access["password"])
    print(int(imap.select()[1][0]))
"""
    access = json.dumps(local.servers[MAIL]["auth_data"])
    assert local.sandbox.run(argv=["python3", "-c", script], stdin=access) == "3"

    ok(local.request("POST", "/reset"))
    assert "is empty" in local.call(MAIL, "get_emails")
    mailboxes = ok(request(server, "GET", f"/{MAIL}/{local.id}/dump"))["data"]["users"].values()
    assert [box["emails"] for box in mailboxes if box["emails"]] == []
