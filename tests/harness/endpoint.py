"""An address at which the API is served, with the admin's key."""

import httpx

from harness.sandbox import Sandbox, ok


class Endpoint:
    """A subclass sets `url`, and `api` to the admin's client."""

    verify = False
    transport = None

    def client(self, key):
        """An httpx client whose paths are below /v1."""
        headers = {"authorization": f"Bearer {key}"} if key else {}
        limits = httpx.Limits(max_connections=None)
        options = {"timeout": 400, "trust_env": False, "verify": self.verify, "limits": limits}
        return httpx.Client(base_url=f"{self.url}/v1", headers=headers, transport=self.transport, **options)

    def create(self, **body):
        return Sandbox(self, ok(self.api.post("/sandboxes", json=body), 201))

    def destroy_all(self):
        """The admin's sandboxes, snapshots and volumes."""
        for route in ["/sandboxes", "/snapshots", "/volumes"]:
            listed = ok(self.api.get(route, params={"limit": 100}))
            for thing in listed["data"]:
                assert self.api.delete(f"{route}/{thing['id']}").status_code in (200, 204, 404)
            if listed.get("has_more"):
                return self.destroy_all()
