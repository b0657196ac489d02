"""Real development servers behind previews, with their stock settings.

The preview domain is not under `localhost` where that matters, because these servers trust that name.
"""

import json
import re
import uuid

import pytest

from harness import Sandbox, ok, until
from harness.browser import browser
from harness.waiting import PATIENCE
from harness.web import websocket

pytestmark = [pytest.mark.one_backend, pytest.mark.timeout(1200)]
fetch = Sandbox.fetch
NPM_INSTALL = "npm install --no-audit --no-fund"


def install(sandbox, command):
    """Afterwards the sandbox is offline, so nothing in it calls home."""
    installed = sandbox.exec(command, timeout_ms=500_000)
    assert installed["exit_code"] == 0, installed["stdout"] + installed["stderr"]
    ok(sandbox.request("PUT", "/network", json={"default": "deny"}))


def serve(sandbox, command, port):
    """Its preview URL, once it answers. If it exits or takes too long, the failure shows what it wrote."""
    path = f"/executions/{sandbox.exec(command, background=True)['id']}"
    url = sandbox.expose(port)

    def answers():
        execution = ok(sandbox.api.get(path))
        assert execution["status"] == "running", execution["stdout"] + execution["stderr"]
        return fetch(url).headers.get("x-sandlot-error") != "not_listening"

    until(answers, lambda: f"a listener: {sandbox.api.get(path).text}", 3 * PATIENCE)
    return url


def test_chromium_sees_vite_reload_through_a_private_https_preview(new_server, tmp_path):
    server = new_server(tls_local=True)
    sandbox = server.create()
    scaffold = f"{NPM_INSTALL} create-vite@7.1.1 && node_modules/.bin/create-vite app --template vanilla"
    install(sandbox, f"{scaffold} && cd app && {NPM_INSTALL}")
    url = serve(sandbox, "cd app && npm run dev", 5173)
    sandbox.post("/ports", port=5173, private=True)

    with browser(tmp_path, server.data_dir / "tls/ca.crt") as tab:
        tab.open(sandbox.post("/ports/5173/links")["url"])
        until(lambda: tab.evaluate("document.querySelector('#counter').textContent") == "count is 0", "the app")
        assert tab.evaluate("location.href") == url + "/" and url.startswith("https://")
        assert tab.evaluate("performance.getEntriesByType('navigation')[0].nextHopProtocol") == "h2"
        tab.evaluate("document.querySelector('#counter').click()")

        # Vite tells of a change only those who are connected by then.
        until(lambda: tab.has_logged("[vite] connected."), "the page's WebSocket")
        sandbox.write("app/src/style.css", "h1 { color: rgb(1, 2, 3) }")
        colour = "getComputedStyle(document.querySelector('h1')).color"
        until(lambda: tab.evaluate(colour) == "rgb(1, 2, 3)", "the hot reload")
        assert tab.evaluate("document.querySelector('#counter').textContent") == "count is 1"


NEXT_APP = {
    "app/layout.js": "export default function Layout({ children }) { return <html><body>{children}</body></html>; }",
    "app/page.js": """
        import { writeFile } from "node:fs/promises";

        export default function Page() {
          async function save(form) {
            "use server";
            await writeFile("saved", form.get("note"));
          }
          return <form action={save}><input name="note" /></form>;
        }
    """,
}


@pytest.mark.slow
def test_a_next_js_form_is_taken_from_its_own_page_and_from_no_other(new_server):
    sandbox = new_server(preview_domain="previews.test").create(env={"NEXT_TELEMETRY_DISABLED": "1"})
    for path, source in NEXT_APP.items():
        sandbox.write(path, source)
    install(sandbox, f"{NPM_INSTALL} next@16 react@19 react-dom@19")
    url = serve(sandbox, "node_modules/.bin/next dev", 3000)
    action = re.search(r'name="(\$ACTION_ID_\w+)"', fetch(url).text)[1]

    def submit(origin, note):
        return fetch(url, "POST", {"origin": origin}, files={action: (None, ""), "note": (None, note)})

    assert submit(url, "from the form").status_code == 200
    assert submit("http://elsewhere.test", "forged").status_code >= 400
    assert sandbox.read("saved") == "from the form"


@pytest.mark.slow
def test_jupyter_runs_a_cell_for_its_own_page_and_for_no_other(new_server):
    sandbox = new_server(preview_domain="previews.test").create()
    install(sandbox, "pip install --user --break-system-packages --no-compile 'jupyter-server==2.*' 'ipykernel==6.*'")
    url = serve(sandbox, "python3 -m jupyter_server --IdentityProvider.token=opensesame", 8888)

    # With cookies, as a browser has them, Jupyter checks the origin; with its token it would not.
    cookies = [cookie.split(";")[0] for cookie in fetch(url + "/?token=opensesame").headers.get_list("set-cookie")]
    page = {"cookie": "; ".join([*cookies, "_xsrf=abcd"]), "x-xsrftoken": "abcd"}
    assert fetch(url + "/api/kernels", "POST", {**page, "origin": "http://elsewhere.test"}).status_code in (403, 404)
    kernel = ok(fetch(url + "/api/kernels", "POST", {**page, "origin": url}), 201)

    with websocket(f"{url}/api/kernels/{kernel['id']}/channels", origin=url, additional_headers=page) as channels:
        header = {"msg_id": uuid.uuid4().hex, "msg_type": "execute_request", "session": "test", "version": "5.3"}
        content = {"code": "6 * 7", "silent": False}
        request = {"channel": "shell", "header": header, "parent_header": {}, "metadata": {}, "content": content}
        channels.send(json.dumps(request))
        while (reply := json.loads(channels.recv(PATIENCE)))["msg_type"] != "execute_result":
            pass
    assert reply["content"]["data"]["text/plain"] == "42"
