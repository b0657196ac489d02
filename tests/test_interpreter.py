"""Cells of code and their contexts: bash in the default image, and the Jupyter kernels of the image `interpreter`."""

import base64
import contextlib
import json
from concurrent.futures import ThreadPoolExecutor

import pytest

from clients.cli import logged_in
from clients.tools import connect, over_http
from harness import Sandbox, ok, until
from harness.accounts import clear_account, new_account, refused
from test_e2b import run_python, variables

# The first use on a machine builds the image.
BUILD_SECONDS = 1800
pytestmark = pytest.mark.timeout(BUILD_SECONDS)
one_backend = pytest.mark.one_backend

TABLE, CHART = "application/vnd.sandlot.table+json", "application/vnd.sandlot.chart+json"
PLOT = "import matplotlib.pyplot as plt; plt.title('Sales'); plt.bar(['a', 'b'], [3, 5]); plt.show()"
AWKWARD = 'it\'s "$(exit 1)" `x` \\n \n雪\U0001f600 !! %s'


def with_kernels(owner, **body):
    reply = owner.api.post("/sandboxes", json={"image": "interpreter", **body}, timeout=BUILD_SECONDS)
    return Sandbox(owner, ok(reply, 201))


@pytest.fixture
def notebook(server):
    return with_kernels(server, env={"GREETING": "hello"})


def run(sandbox, code, language="python", **body):
    """The cell, which must succeed."""
    cell = sandbox.post("/code", code=code, language=language, **body)
    assert cell["error"] is None, cell
    return cell


def value(sandbox, code, language="python", **body):
    cell = run(sandbox, code, language, **body)
    return cell["results"][cell["main_result"]]["text/plain"]


def error(sandbox, code, language="python", **body):
    cell = sandbox.post("/code", code=code, language=language, **body)
    assert cell["error"], cell
    return cell["error"]


def bash(sandbox, code, **body):
    return run(sandbox, code, "bash", **body)["stdout"]


def contexts(sandbox):
    return {each["name"]: each for each in ok(sandbox.request("GET", "/contexts"))["data"]}


@contextlib.contextmanager
def streamed(sandbox, code, language):
    def events(reply):
        for line in reply.iter_lines():
            if line.startswith("event: "):
                name = line.removeprefix("event: ")
            elif line.startswith("data: "):
                yield name, json.loads(line.removeprefix("data: "))

    body = {"code": code, "language": language, "stream": True, "timeout_ms": 600_000}
    with sandbox.api.stream("POST", f"{sandbox.path}/code", json=body) as reply:
        assert reply.status_code == 200, reply.read()
        yield events(reply)


@pytest.mark.slow("qemu")
def test_a_shell_keeps_its_state_and_each_cell_stays_inside_itself(sandbox):
    assert bash(sandbox, "cd /tmp; export A=1; declare b=2; f() { echo $A$b $PWD; }") == ""
    cell = sandbox.post("/code", code="f; printf 'no end'; echo oops >&2; cat; (exit 3)", language="bash")
    assert (cell["stdout"], cell["stderr"], cell["results"]) == ("12 /tmp\nno end", "oops\n", [])
    assert (cell["error"]["name"], cell["error"]["value"], cell["execution_count"]) == ("ExitStatus", "3", 2)
    assert error(sandbox, "echo 'open", "bash")["value"] == "2"
    strict = sandbox.post("/code", code="set -e; g() { (exit 7); echo no; }; g\necho no", language="bash")
    assert (strict["stdout"], strict["error"]["value"]) == ("", "7")
    assert bash(sandbox, "printenv A", env={"A": AWKWARD}) == AWKWARD + "\n"
    assert bash(sandbox, r"false; printf 'a\377\n'; f") == "a\ufffd\n12 /tmp\n"
    assert bash(sandbox, "exec >/dev/null; echo hidden") == ""


@one_backend
def test_a_shell_cell_is_interrupted_at_its_limit_and_spares_earlier_jobs(sandbox):
    bash(sandbox, "x=kept; sleep 600 & job=$!")
    for code in ["f() { while :; do sleep 1; done; }; f; echo no", "sh -c \"trap '' INT; sleep 600\""]:
        cell = sandbox.post("/code", code=f"echo began; {code}", language="bash", timeout_ms=1000, env={"ONCE": "1"})
        assert (cell["stdout"], cell["error"]["name"]) == ("began\n", "TimeoutError")
        assert bash(sandbox, "kill -0 $job && echo $x $ONCE") == "kept\n"


@one_backend
@pytest.mark.slow
def test_a_cell_that_ignores_interrupts_costs_its_kernel_and_says_so(sandbox):
    stuck = error(sandbox, "x=1; trap '' INT; while :; do sleep 1; done", "bash", timeout_ms=1000)
    assert stuck["name"] == "TimeoutError" and "lost its variables" in stuck["value"]
    assert bash(sandbox, "echo [$x]") == "[]\n"


@one_backend
def test_output_streams_while_the_cell_runs_and_hanging_up_interrupts_it(sandbox):
    with streamed(sandbox, "x=kept; echo first; until [ -e go ]; do sleep 0.1; done; echo last >&2", "bash") as events:
        assert next(events) == ("stdout", {"data": "first\n"})
        assert contexts(sandbox)["bash"]["busy"]
        assert "was not run" in error(sandbox, "x=changed", "bash", timeout_ms=1000)["value"]
        sandbox.write("go", "")
        last, (name, cell) = events
    assert (last, name, cell["stdout"]) == (("stderr", {"data": "last\n"}), "exit", "first\n")
    with streamed(sandbox, "echo waiting; sleep 600", "bash") as events:
        next(events)
    assert bash(sandbox, "echo $x") == "kept\n"


@one_backend
def test_a_flood_keeps_its_ends_and_counts_the_rest(sandbox):
    whole = "".join(f"{number}\n" for number in range(1, 500_001))
    cell = run(sandbox, "seq 500000", "bash")
    head, rest = cell["stdout"].split("\n[... ")
    left_out, tail = rest.split(" bytes left out ...]\n")
    assert (cell["truncated"], len(head), len(tail)) == (True, 1 << 20, 64 << 10)
    assert whole.startswith(head) and whole[len(head) + int(left_out) :] == tail


@one_backend
def test_contexts_are_apart_and_can_be_made_restarted_and_deleted(sandbox):
    options = {"language": "bash", "cwd": "/etc", "user": "root", "env": {"A": "own"}}
    made = ok(sandbox.request("POST", "/contexts", json={"name": "admin", **options}), 201)
    assert (made["language"], made["cwd"], made["user"], made["busy"]) == ("bash", "/etc", "root", False)
    probe = "echo $(id -un) $PWD $A $x; x=set; cd /"
    assert sandbox.post("/code", code=probe, context="admin")["stdout"] == "root /etc own\n"
    assert bash(sandbox, probe) == bash(sandbox, probe, context="other") == "user /workspace\n"
    assert list(contexts(sandbox)) == ["admin", "bash", "other"]

    with ThreadPoolExecutor() as threads:
        cut_short = threads.submit(error, sandbox, "sleep 600", "bash", context="admin")
        until(lambda: "sleep" in sandbox.processes(), "the cell to run")
        ok(sandbox.request("POST", "/contexts/admin/restart"))
    assert cut_short.result()["name"] == "ContextRestarted"
    assert bash(sandbox, probe, context="admin") == "root /etc own\n"
    for name in contexts(sandbox):
        assert ok(sandbox.request("DELETE", f"/contexts/{name}"))["deleted"]
    until(lambda: sandbox.processes() == [], sandbox.processes)
    refused(sandbox.request("DELETE", "/contexts/admin"), 404, "admin")


@one_backend
def test_a_bad_request_names_its_cause_and_leaves_no_context(sandbox):
    bash(sandbox, "true")
    for route, body, status, word in [
        ("/code", {"code": "1"}, 400, '"interpreter"'),
        ("/code", {"code": "1", "language": "javascript", "stream": True}, 400, '"interpreter"'),
        ("/code", {"code": "1", "language": "ruby"}, 400, "language"),
        ("/code", {"code": "1", "language": "python", "context": "bash"}, 400, "runs bash"),
        ("/code", {"code": "1", "context": "a/b"}, 400, "context"),
        ("/code", {"code": "1", "timeout_ms": 0}, 400, "timeout_ms"),
        ("/code", {"code": "a\0", "language": "bash"}, 400, "NUL"),
        ("/code", {"code": "true", "language": "bash", "env": {"a;b": "1"}}, 400, "a;b"),
        ("/contexts", {"language": "bash", "cwd": "/nowhere"}, 400, "/nowhere"),
        ("/contexts", {"language": "bash", "user": "nobody-here"}, 400, "nobody-here"),
        ("/contexts", {"name": "bash"}, 409, "already"),
    ]:
        refused(sandbox.request("POST", route, json=body), status, word)
    assert list(contexts(sandbox)) == ["bash"]


@one_backend
def test_an_account_without_root_gets_it_from_no_context(server):
    account = new_account(server, credit_usd=1)
    try:
        sandbox = account.create()
        sandbox.post("/contexts", name="earlier", language="bash", user="root")
        ok(server.api.patch(f"/admin/accounts/{account.id}", json={"limits": {"allow_root": False}}))
        refused(sandbox.request("POST", "/code", json={"code": "id", "context": "earlier"}), 403, "root")
        refused(sandbox.request("POST", "/contexts/earlier/restart"), 403, "root")
        for user in ["root", "0"]:
            refused(sandbox.request("POST", "/contexts", json={"language": "bash", "user": user}), 403, "root")
        assert "no_new_privs: 1" in bash(sandbox, "setpriv --dump")
    finally:
        clear_account(server, account.id)


@one_backend
def test_python_shows_values_tables_charts_and_errors_as_such(notebook):
    first = run(notebook, "import os, sys; x = 21; print('out'); print('err', file=sys.stderr); os.chdir('/tmp')")
    assert (first["stdout"], first["stderr"], first["results"], first["execution_count"]) == ("out\n", "err\n", [], 1)
    assert run(notebook, "os.system('echo $GREETING $PWD');")["stdout"] == "hello /tmp\n"
    assert run(notebook, "print(os.environ['GREETING'])", env={"GREETING": AWKWARD})["stdout"] == AWKWARD + "\n"
    assert value(notebook, "x * 2, os.environ['GREETING']") == "(42, 'hello')"

    frame = "import pandas as pd; pd.DataFrame({'n': [1.5, None], 'day': pd.to_datetime(['2024-01-02', None])})"
    cell = run(notebook, f"{PLOT}\n{frame}")
    chart, table = cell["results"]
    assert base64.b64decode(chart["image/png"]).startswith(b"\x89PNG") and cell["main_result"] == 1
    assert (chart[CHART]["type"], chart[CHART]["title"]) == ("bar", "Sales")
    assert [(bar["label"], bar["value"]) for bar in chart[CHART]["elements"]] == [("a", 3), ("b", 5)]
    assert table[TABLE] == {"n": [1.5, None], "day": ["2024-01-02T00:00:00", None]} and "<table" in table["text/html"]

    failure = error(notebook, "def f():\n    return 1 / 0\nf()")
    assert (failure["name"], failure["value"]) == ("ZeroDivisionError", "division by zero")
    assert "return 1 / 0" in failure["traceback"] and "\x1b" not in failure["traceback"]
    assert error(notebook, "input()")["name"] == "StdinNotImplementedError"
    large = run(notebook, "display({'text/plain': 'small', 'text/html': 'x' * (9 << 20)}, raw=True)")
    assert (large["results"], large["truncated"]) == ([{"text/plain": "small"}], True)


@one_backend
def test_python_survives_a_timeout_and_is_restarted_after_a_death(notebook):
    cell = notebook.post("/code", code="x = 1; print('began')\nwhile True: pass", timeout_ms=1000)
    assert (cell["stdout"], cell["error"]["name"]) == ("began\n", "TimeoutError")
    assert value(notebook, "x") == "1"
    death = error(notebook, "import os; os._exit(3)")
    assert death["name"] == "KernelDied" and "status 3" in death["value"]
    # A new kernel must not take the user's files for Python's own.
    notebook.write("json.py", "raise SystemExit")
    assert error(notebook, "x")["name"] == "NameError"

    notebook.run(f"kill -9 {value(notebook, 'import os; os.getpid()')}")
    until(lambda: notebook.processes() == [], "the kernel to go")
    assert "was not run" in error(notebook, "open('ran', 'w')")["value"]
    assert notebook.run("ls") == "json.py"


@one_backend
def test_javascript_awaits_imports_and_keeps_its_variables_through_interrupts(notebook):
    notebook.write("local.mjs", "export default 20")
    code = "import n from './local.mjs'; import { sep } from 'path'; let x = n; console.log(sep, process.env.GREETING)"
    assert run(notebook, code, "javascript")["stdout"] == "/ hello\n"
    assert value(notebook, "let x: number = await Promise.resolve(n + 1); x * 2", "javascript") == "42"
    once = run(notebook, "console.log(process.env.ONCE)", "javascript", env={"ONCE": AWKWARD})
    assert (once["stdout"], once["execution_count"]) == (AWKWARD + "\n", 3)
    assert error(notebook, "null.a", "javascript")["name"] == "TypeError"
    assert error(notebook, "let let =", "javascript")["name"] == "SyntaxError"
    for endless in ["while (true) {}", "await new Promise(() => {})"]:
        assert error(notebook, endless, "javascript", timeout_ms=1000)["name"] == "TimeoutError"
    assert value(notebook, "[x, 'ONCE' in process.env, require('os').EOL]", "javascript") == r"[ 21, false, '\n' ]"


@one_backend
def test_copies_of_the_template_are_warm_and_share_no_random_state(server):
    draw = "import sys, random, numpy; print('pandas' in sys.modules, random.random(), numpy.random.rand())"
    first, second = (run(with_kernels(server), draw)["stdout"].split() for _ in range(2))
    assert first[0] == second[0] == "True"
    assert first[1] != second[1] and first[2] != second[2]
    # Python reads this variable only as it starts, which the warm kernel did long ago.
    assert value(with_kernels(server, env={"PYTHONPATH": "/lib/own"}), "import sys; '/lib/own' in sys.path") == "True"


@pytest.mark.slow("qemu")
def test_contexts_survive_a_fork_and_a_pause(notebook):
    cells = {"python": "x += 1; print(x)", "javascript": "console.log(++x)", "bash": "echo $((++x))"}

    def count(sandbox):
        return {run(sandbox, code, language)["stdout"] for language, code in cells.items()}

    for language in cells:
        run(notebook, "x=0", language)
    [child], [files_only] = notebook.fork(), notebook.fork(memory=False)
    assert [count(child), count(child), count(notebook)] == [{"1\n"}, {"2\n"}, {"1\n"}]
    assert contexts(files_only) == {} and bash(files_only, "echo [$x]") == "[]\n"

    with streamed(notebook, "echo before; until [ -e go ]; do sleep 0.1; done; echo after", "bash") as events:
        next(events)
        notebook.post("/pause")
        notebook.write("go", "")
        assert list(events)[-1][1]["stdout"] == "before\nafter\n"
    assert count(notebook) == {"2\n"}


@one_backend
def test_a_context_outlasts_the_server(new_server):
    server = new_server()
    sandbox = server.create()
    bash(sandbox, "x=kept")
    server.kill()
    server.start()
    assert bash(sandbox, "echo $x") == "kept\n"


@one_backend
def test_the_command_line_and_mcp_run_cells_and_hand_over_charts(server, notebook, tmp_path):
    cli = logged_in(server, tmp_path)
    assert cli("code", notebook.id, "x = 6; print('six'); x * 7") == "six\n42"
    assert cli("code", notebook.id, "--output", "charts", stdin=PLOT.encode()) == "charts/result-1.png"
    assert (tmp_path / "charts/result-1.png").read_bytes().startswith(b"\x89PNG")
    assert "ZeroDivisionError" in cli.refused("code", notebook.id, "x / 0")
    assert cli("context", "create", notebook.id, "shell", "--language", "bash") == "shell"
    assert cli.refused("code", notebook.id, "--context", "shell", "(exit 5)", code=5) == ""
    assert [cli("context", verb, notebook.id, "shell") for verb in ("restart", "rm")] == ["shell"] * 2
    assert [each["name"] for each in cli.json("context", "ls", notebook.id)] == ["python"]

    with connect(over_http(server)) as tools:
        result = tools.start("run_code", sandbox_id=notebook.id, code=f"{PLOT}; x").result()
        text, image = result.content
        assert image.mime_type == "image/png" and base64.b64decode(image.data).startswith(b"\x89PNG")
        assert result.structured_content["results"][1] == {"text/plain": "6"} and len(text.text) < 500
        assert tools("run_code", sandbox_id=notebook.id, code="y")["error"]["name"] == "NameError"


@one_backend
def test_e2bs_sdk_for_the_interpreter_works_with_what_e2b_env_prints(server, tmp_path):
    """It is in this file so that it does not wait for the image on a worker of its own."""
    with_kernels(server).destroy()
    run_python("2.68.0", variables(server, tmp_path), script="e2b_interpreter")
