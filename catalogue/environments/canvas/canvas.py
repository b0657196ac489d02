"""A stand-in for Canvas: its REST API on one small database, and an MCP server whose tools call that API.

canvas.py serve             run the MCP server as the user in MAIL_ACCOUNT, and the HTTP server if it is not running
canvas.py http              run the HTTP server
canvas.py initialize FILE   add the courses of that JSON file, and remove the file
canvas.py dump FILE         write all courses and users there, in the same form
"""

import json
import os
import sys
from pathlib import Path

import canvas_data
import canvas_http
import canvas_tools
from canvas_api import Canvas

sys.path.append(str(Path(__file__).parents[1] / "workspace"))
import backends
from mcp_stdio import Server

HOME = Path(os.environ.get("CANVAS_HOME", "/var/lib/canvas"))
PORT = int(os.environ.get("CANVAS_PORT", "20001"))


def main() -> None:
    canvas = Canvas(HOME / "canvas.db", f"http://127.0.0.1:{PORT}")
    match sys.argv[1:]:
        case ["http"]:
            canvas_http.serve(canvas, PORT)
        case ["serve"]:
            backends.start(HOME, PORT, [sys.executable, __file__, "http"])
            account = json.loads(os.environ["MAIL_ACCOUNT"])
            canvas.add_user(account["email"], account["name"])
            Server("canvas", canvas_tools.load(canvas, account["email"])).serve()
        case ["initialize" | "dump" as action, file]:
            backends.exchange(
                action, file, lambda data: canvas_data.initialize(canvas, data), lambda: canvas_data.dump(canvas)
            )
        case _:
            sys.exit(__doc__)


if __name__ == "__main__":
    main()
