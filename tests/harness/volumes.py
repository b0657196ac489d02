"""One volume, through the REST API."""

from harness.sandbox import ok


class Volume:
    """`owner` has an `api`: a server, an ingress or a caller."""

    def __init__(self, owner, name="data", **body):
        self.owner, self.name = owner, name
        self.created = ok(owner.api.post("/volumes", json={"name": name, **body}), 201)
        self.id = self.created["id"]

    def request(self, method, suffix="", **options):
        """Any route below the volume, unchecked."""
        return self.owner.api.request(method, f"/volumes/{self.name}{suffix}", **options)

    def at(self, path="/data", **more):
        """An entry for the `volumes` of a create."""
        return {"name": self.name, "path": path, **more}

    def write(self, path, content, **body):
        return ok(self.request("PUT", "/files", json={"path": path, "content": content, **body}))

    def read(self, path):
        return ok(self.request("GET", "/files", params={"path": path}))["content"]

    def names(self, **params):
        return [
            entry["name"] for entry in ok(self.request("GET", "/files", params={"list": True, **params}))["entries"]
        ]
