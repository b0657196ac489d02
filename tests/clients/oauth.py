"""An app that signs in by OAuth, one bare request at a time."""

import base64
import hashlib
import secrets
from urllib.parse import urlencode

import httpx

from harness import ok

# Nothing listens there: a test reads the code from the URL.
CALLBACK = "https://app.localhost/callback"


class App:
    def __init__(self, server, **metadata):
        self.url = server.url
        self.http = server.client(None)
        metadata = {"client_name": "Test app", "redirect_uris": [CALLBACK], **metadata}
        self.registration = ok(self.http.post(f"{self.url}/oauth/register", json=metadata), 201)
        self.id = self.registration["client_id"]
        self.callback = metadata["redirect_uris"][0]
        self.verifier = secrets.token_urlsafe(32)

    def query(self, **changes):
        """That of its authorization request. None leaves a parameter out."""
        challenge = base64.urlsafe_b64encode(hashlib.sha256(self.verifier.encode()).digest()).rstrip(b"=")
        asked = {"response_type": "code", "client_id": self.id, "redirect_uri": self.callback, "state": "a b&c"}
        asked |= {"code_challenge": challenge, "code_challenge_method": "S256", "resource": f"{self.url}/v1/mcp"}
        return urlencode({name: value for name, value in (asked | changes).items() if value is not None})

    def code(self, person, **body):
        """Approved as the consent page does it."""
        approval = ok(person.api.post("/oauth/consent", json={"query": self.query(), **body}))
        return httpx.URL(approval["redirect_url"]).params["code"]

    def post(self, endpoint, auth=None, **form):
        return self.http.post(f"{self.url}/oauth/{endpoint}", data={"client_id": self.id, **form}, auth=auth)

    def exchange(self, code, **changes):
        form = {"code": code, "code_verifier": self.verifier, "redirect_uri": self.callback}
        return self.post("token", **{"grant_type": "authorization_code", **form, **changes})

    def refresh(self, tokens, **changes):
        return self.post("token", grant_type="refresh_token", refresh_token=tokens["refresh_token"], **changes)

    def sign_in(self, person, **body):
        return ok(self.exchange(self.code(person, **body)))

    def call(self, tokens, tool="list_sandboxes", headers=None, /, **arguments):
        message = {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": {"name": tool, "arguments": arguments}}
        headers = {"authorization": f"Bearer {tokens['access_token']}", **(headers or {})}
        return self.http.post("/mcp", json=message, headers=headers)

    def works(self, tokens):
        reply = self.call(tokens)
        return reply.status_code != 401 and not ok(reply)["result"]["isError"]
