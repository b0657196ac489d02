"""The API over HTTP, with Canvas's conventions: bearer tokens, nested form fields and pages with a Link header."""

import json
import re
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any
from urllib.parse import parse_qsl, unquote, urlencode, urlsplit

from canvas_api import Canvas
from canvas_routes import Refusal, not_found
from canvas_store import Thing

PREFIX = "/api/v1/"
MAX_BODY_BYTES = 48 << 20
PAGE_SIZE, MAX_PAGE_SIZE = 10, 100
IDLE_SECONDS = 60


def put(params: Thing, key: str, value: Any) -> None:
    """`a[b]` is a member of an object, and `a[]` an item of a list."""
    *outer, name = re.findall(r"[^\[\]]+", key)
    for part in outer:
        params = params.setdefault(part, {})
    if key.endswith("[]"):
        params.setdefault(name, []).extend(value if isinstance(value, list) else [value])
    elif name in params:
        params[name] = [*(params[name] if isinstance(params[name], list) else [params[name]]), value]
    else:
        params[name] = value


def page_of(items: list[Any], params: Thing, url: str, query: list[tuple[str, str]]) -> tuple[list[Any], str]:
    """Also returns the Link header."""
    size = min(max(int(params.get("per_page", PAGE_SIZE)), 1), MAX_PAGE_SIZE)
    page, last = max(int(params.get("page", 1)), 1), max(-(-len(items) // size), 1)
    kept = [(name, value) for name, value in query if name not in ("page", "per_page")]
    links = [
        f'<{url}?{urlencode([*kept, ("page", number), ("per_page", size)])}>; rel="{name}"'
        for name, number in {"current": page, "next": page + 1, "prev": page - 1, "first": 1, "last": last}.items()
        if 1 <= number <= last
    ]
    return items[(page - 1) * size : page * size], ",".join(links)


def serve(canvas: Canvas, port: int) -> None:
    class Handler(BaseHTTPRequestHandler):
        timeout = IDLE_SECONDS

        def answer(self) -> tuple[Any, str]:
            url, length = urlsplit(self.path), self.headers.get("content-length", "0")
            if not length.isdecimal() or int(length) > MAX_BODY_BYTES:
                raise Refusal(413, f"a body has a length, of at most {MAX_BODY_BYTES} bytes")
            body, query = self.rfile.read(int(length)), parse_qsl(url.query, keep_blank_values=True)
            if not url.path.startswith(PREFIX):
                raise not_found()
            token = self.headers.get("authorization", "").removeprefix("Bearer ").strip()
            with canvas.session(token, f"http://{self.headers['host']}") as call:
                is_json = body and self.headers.get_content_type() == "application/json"
                fields = json.loads(body).items() if is_json else parse_qsl(body.decode(), keep_blank_values=True)
                params: Thing = {}
                for key, value in [*query, *fields]:
                    put(params, key, value)
                reply = call.send(self.command, unquote(url.path.removeprefix(PREFIX)), params)
                if self.command == "GET" and isinstance(reply, list):
                    return page_of(reply, params, call.base_url + url.path, query)
                return reply, ""

        def respond(self) -> None:
            try:
                status, (reply, links) = 200, self.answer()
            except Refusal as refusal:
                status, reply, links = refusal.status, {"errors": [{"message": str(refusal)}]}, ""
            body = reply if isinstance(reply, bytes) else json.dumps(reply).encode()
            self.send_response(status)
            self.send_header("Content-Type", "application/octet-stream" if body is reply else "application/json")
            self.send_header("Content-Length", str(len(body)))
            if links:
                self.send_header("Link", links)
            self.end_headers()
            self.wfile.write(body)

        do_GET = do_POST = do_PUT = do_DELETE = respond

        def log_request(self, code: int | str = "-", size: int | str = "-") -> None:
            """The log would grow without a limit."""

    ThreadingHTTPServer(("127.0.0.1", port), Handler).serve_forever()
