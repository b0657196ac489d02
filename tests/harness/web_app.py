"""Runs in a guest: `web_app.py ADDRESS PORT`. By default it answers with what it was asked."""

import base64
import hashlib
import json
import socket
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

ADDRESS, PORT = sys.argv[1], int(sys.argv[2])
WEBSOCKET_GUID = "258EAFA5-E914-47DA-95CA-C5AB0DC85B11"
released = threading.Semaphore(0)


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def reply(self, status, body, *headers):
        self.send_response(status)
        for name, value in [*headers, ("Content-Length", len(body))]:
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body)

    def read_body(self):
        if self.headers["Transfer-Encoding"] != "chunked":
            return self.rfile.read(int(self.headers.get("Content-Length", 0)))
        chunks = []
        while not chunks or chunks[-1]:
            chunks.append(self.rfile.read(int(self.rfile.readline(), 16)))
            self.rfile.readline()
        return b"".join(chunks)

    def do_GET(self):
        body = self.read_body()
        if self.headers["Upgrade"] == "websocket":
            self.echo_frames()
        elif self.path == "/events":
            self.send_events()
        elif self.path == "/release":
            released.release()
            self.reply(200, b"")
        elif self.path == "/mirror":
            self.reply(200, body)
        elif self.path == "/redirect":
            self.reply(302, b"", ("Location", f"http://{self.headers['Host']}/next?a=%2F"))
        elif self.path == "/hang-up":
            self.close_connection = True
        else:
            asked = {"method": self.command, "path": self.path, "headers": self.headers.items()}
            cookies = [("Set-Cookie", "a=1; Path=/"), ("Set-Cookie", "b=2; HttpOnly")]
            cors = ("Access-Control-Allow-Origin", self.headers.get("Origin", "*"))
            self.reply(200, json.dumps({**asked, "connection": self.client_address[1]}).encode(), *cookies, cors)

    do_POST = do_OPTIONS = do_GET

    def send_events(self):
        """The second event waits for `/release`, so the first is seen only if nothing holds it back."""
        self.close_connection = True
        self.send_response(200)
        self.send_header("Content-Type", "text/event-stream")
        self.end_headers()
        self.wfile.write(b"data: first\n\n")
        released.acquire()
        self.wfile.write(b"data: second\n\n")

    def echo_frames(self):
        """Frames of up to 125 bytes."""
        self.close_connection = True
        accept = hashlib.sha1((self.headers["Sec-WebSocket-Key"] + WEBSOCKET_GUID).encode()).digest()
        self.send_response(101)
        self.send_header("Connection", "Upgrade")
        self.send_header("Upgrade", "websocket")
        self.send_header("Sec-WebSocket-Accept", base64.b64encode(accept).decode())
        if offered := self.headers["Sec-WebSocket-Protocol"]:
            self.send_header("Sec-WebSocket-Protocol", offered.split(",")[-1].strip())
        self.end_headers()
        while len(head := self.rfile.read(6)) == 6:
            payload = bytes(byte ^ head[2 + at % 4] for at, byte in enumerate(self.rfile.read(head[1] & 127)))
            self.wfile.write(bytes([head[0], len(payload)]) + payload)
            if head[0] & 15 == 8:
                return


class App(ThreadingHTTPServer):
    address_family = socket.AF_INET6 if ":" in ADDRESS else socket.AF_INET
    request_queue_size = 128


App((ADDRESS, PORT), Handler).serve_forever()
