"""The real servers of the catalogue, in every variant."""

import io
import json
import tomllib
import zipfile
from concurrent.futures import ThreadPoolExecutor

import pytest

from clients.cli import logged_in
from harness import ok
from harness.server import ROOT
from local.client import BUILD_SECONDS, EXPECTED_TOOLS, HERE, acquire, acting_as, request, signatures

pytestmark = [pytest.mark.one_backend, pytest.mark.timeout(BUILD_SECONDS)]

MAIL = "poste_email_toolathlon"
SHARED = ["filesystem", "git", "terminal", "arxiv", "code-executor", "localmemory"]
SETS = {
    "MCP_Atlas": [*SHARED, "desktop-commander", "code-runner"],
    "Toolathlon": [*SHARED, "excel", "word", "powerpoint", "pdf-tools", "playwright", MAIL, "canvas", "google_cloud"],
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
        "canvas": ("canvas_health_check", {}, "Administrator"),
        "google_cloud": ("bigquery_run_query", {"query": "SELECT 6 * 7 AS answer"}, "42"),
    }


@pytest.fixture
def atlas(server, tmp_path):
    (tmp_path / "data").mkdir()
    (tmp_path / "data/Top Sandcastles.csv").write_text("name,height\nkeep,3\n")
    for source in tomllib.loads((ROOT / "catalogue/benchmarks/MCP_Atlas.toml").read_text())["data"][1:]:
        (tmp_path / "data" / source["to"] / ".git").mkdir(parents=True)
        (tmp_path / "data" / source["to"] / ".git/HEAD").write_text("ref: refs/heads/main\n")
    logged_in(server, tmp_path)("env", "import", "MCP_Atlas", "data")


def test_an_atlas_directory_without_its_repositories_is_refused_and_they_are_named(server, atlas, tmp_path):
    (tmp_path / "data/repos/slackr/.git/HEAD").unlink()
    (tmp_path / "data/repos/storyteller").rename(tmp_path / "data/storyteller")
    refusal = logged_in(server, tmp_path).refused("env", "import", "MCP_Atlas", "data")
    assert "repos/slackr (https://" in refusal and "repos/storyteller" in refusal and "snake-game" not in refusal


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
        expected = dict(EXPECTED_TOOLS[variant if variant in EXPECTED_TOOLS else name])
        assert signatures(local.tools(name)) == expected, name
        tool, arguments, words = calls[name]
        assert words in local.call(name, tool, **arguments), local.log(name)
    stand_ins = {name for name, entry in local.servers.items() if entry["metadata"]["stand_in"]}
    same = {"git", "terminal", "desktop-commander", "arxiv", "excel", "powerpoint", "code-runner", "playwright"}
    changed = {"MCP_Atlas": {"desktop-commander"}, "Toolathlon": {"git", "playwright"}, "MCP_Mark": set()}
    assert stand_ins == set(local.servers) - same | changed[benchmark]


@pytest.mark.slow
def test_atlas_has_a_read_only_terminal_its_own_executor_and_calls_that_do_not_trample_each_other(server, atlas):
    local = acquire(server, SETS["MCP_Atlas"], benchmark="MCP_Atlas")
    assert "not allowed" in local.call("terminal", "run_command", command="touch x")
    assert "not allowed" in local.call("terminal", "run_command", command="ls -l")
    assert "Top Sandcastles.csv" in local.call("terminal", "run_command", command="ls")
    blocked = local.attempt("desktop-commander", "start_process", command="dd --version", timeout_ms=9000)
    assert "not allowed" in json.dumps(blocked)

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

    read = "import pandas; print(pandas.read_excel('report/sales.xlsx', 'Sales', header=None)[1][0] * 100)"
    assert "1200" in local.call("code-executor", "python_execute", code=read)
    local.initialize({"read.py": read})
    assert "1200" in local.call("terminal", "run_command", command="python read.py")
    local.call("word", "create_document", filename="/data/letter.docx")
    local.call("word", "add_paragraph", filename="/data/letter.docx", text="Twelve buckets", bold=True)
    assert "successfully" in local.call("word", "convert_to_pdf", filename="/data/letter.docx")
    assert "Twelve buckets" in local.call("pdf-tools", "read_pdf_pages", pdf_file_path="/data/letter.pdf")

    slow = local.call("code-executor", "python_execute", code="print(1); __import__('time').sleep(99)", timeout=1)
    assert slow == "=== EXECUTION TIMEOUT ===\nExecution timed out after 1 seconds"
    failed = local.call("code-executor", "python_execute", code="exit('no')")
    assert failed.startswith("=== STDERR ===\nno\n=== EXECUTION INFO ===\nReturn code: 1\n")


@pytest.mark.slow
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
    local.call(
        MAIL, "send_email", acting_as("bob@example.net", "Bob"), to="ada@example.org", subject="Re", body="Three"
    )
    assert "From: bob@example.net" in local.call(MAIL, "get_emails")
    assert "Café order" not in local.call(MAIL, "get_emails", acting_as("bob@example.net", "Bob"))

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
    access = local.servers[MAIL]["auth_data"]
    assert local.sandbox.run(argv=["python3", "-c", script], stdin=json.dumps(access | access["in_sandbox"])) == "3"

    ok(local.request("POST", "/reset"))
    assert "is empty" in local.call(MAIL, "get_emails")
    mailboxes = ok(request(server, "GET", f"/{MAIL}/{local.id}/dump"))["data"]["users"].values()
    assert [box["emails"] for box in mailboxes if box["emails"]] == []


def test_mail_is_imported_from_a_string_and_each_tool_acts_in_the_folder_that_it_names(server):
    local = acquire(server, ["powerpoint", MAIL])

    def mail(tool, **arguments):
        return local.call(MAIL, tool, **arguments)

    def subjects():
        found = {}
        for email in local.dump_data(MAIL)["users"]["user@example.com"]["emails"]:
            found.setdefault(email["folder"], []).append(email["subject"] + "!" * email["is_important"])
        return found

    assert signatures(local.tools(MAIL)) == dict(EXPECTED_TOOLS[MAIL])
    letters = [
        {"email_id": str(number), "subject": subject, "folder": folder, "from_addr": "shop@example.com", "to_addr": "x"}
        for number, (folder, subject) in enumerate([("INBOX", "New"), *[("Old bills", letter) for letter in "ABCDE"]])
    ]
    assert "imported 6/6" in mail("import_emails", json_string=json.dumps({"emails": letters}))
    assert "Invalid JSON" in mail("import_emails", json_string="/data/backup.json")
    old = {"folder": "Old bills"}
    assert "Subject: A" in mail("read_email", email_id="1", **old)
    assert "Subject: New" in mail("read_email", email_id="1")
    assert "Subject: B" in mail("get_email_headers", email_id="2", **old)
    assert "Error" in mail("read_email", email_id="1", folder="Nowhere")
    mail("reply_email", email_id="1", body="Paid", **old)
    mail("forward_email", email_id="2", to="bob@example.net", **old)
    mail("mark_emails", email_ids=["1"], status="important", **old)
    mail("delete_email", email_id="5", **old)
    mail("delete_emails", email_ids=["4"], **old)
    mail("move_email", email_id="3", target_folder="Trash", source_folder="Old bills")
    mail("move_emails", email_ids=["2"], target_folder="Trash", source_folder="Old bills")
    assert subjects() == {"INBOX": ["New"], "Old bills": ["A!"], "Sent": ["Re: A", "Fwd: B"], "Trash": ["C", "B"]}
