"""What users do with E2B's SDK for the code interpreter."""

import base64
import os
import threading

import pytest
from e2b import NotFoundException, SandboxException, TimeoutException
from e2b_code_interpreter import Sandbox

# Without this the SDK would call E2B's cloud.
assert os.environ["E2B_DOMAIN"].split(":")[0].endswith("localhost")
PLOT = "import matplotlib.pyplot as plt; plt.title('Sales'); plt.bar(['a', 'b'], [3, 5]); plt.show()"
# Without `patch_artist`, E2B's chart library reports a box plot as a line chart.
BOXES = "plt.boxplot([[1, 2, 6], [3, 4, 5]], labels=['a', 'b'], patch_artist=True); plt.show()"

with Sandbox.create(timeout=900, envs={"SHARED": "shared"}, network={"allow_public_traffic": False}) as sandbox:
    run, lines = sandbox.run_code, []
    first = run("import os; x = 41; print('雪'); os.getcwd()", on_stdout=lines.append)
    assert (first.text, first.execution_count, [each.line for each in lines]) == ("/home/user", 1, ["雪\n"])
    assert run("os.environ['SHARED'] + os.environ['OWN']", envs={"OWN": "own"}).text == "sharedown"
    assert run("os.environ['E2B_SANDBOX_ID']").text == sandbox.sandbox_id
    assert run("1 / 0").error.name == "ZeroDivisionError"
    assert run("import pandas; pandas.DataFrame({'a': [1, 2]})").results[0].data == {"a": [1, 2]}
    [figure] = run(PLOT).results
    assert base64.b64decode(figure.png).startswith(b"\x89PNG")
    assert (figure.chart.title, [bar.value for bar in figure.chart.elements]) == ("Sales", [3, 5])
    [figure] = run(BOXES).results
    assert [(box.label, box.median) for box in figure.chart.elements] == [("a", 2), ("b", 4)]
    assert run("const n: number = 2; n * 3", language="ts").text == "6"
    assert run("echo $PWD", language="bash").logs.stdout == ["/home/user\n"]
    with pytest.raises(SandboxException, match="kernel for java"):
        run("1", language="java")
    with pytest.raises(TimeoutException):
        run("import time; time.sleep(600)", timeout=2)
    assert run("x + 1").text == "42"

    context = sandbox.create_code_context(language="bash", cwd="/tmp")
    assert sandbox.list_code_contexts()[-1] == context
    run("word=kept", context=context)
    assert run("echo $PWD $word", context=context).logs.stdout == ["/tmp kept\n"]
    sandbox.restart_code_context(context)
    assert run("echo $PWD $word", context=context).logs.stdout == ["/tmp\n"]
    sandbox.remove_code_context(context)
    with pytest.raises(NotFoundException):
        run("true", context=context)

    killer = threading.Thread(target=sandbox.kill)
    with pytest.raises(TimeoutException, match="killed"):
        run("print(1, flush=True); time.sleep(600)", on_stdout=lambda _: killer.ident or killer.start())
    killer.join()
