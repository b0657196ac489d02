"""Mends what gcp-storage-emulator gets wrong."""

# Its libraries are installed only in guests.
# mypy: disable-error-code="import-not-found"

from typing import Any
from urllib.parse import quote

from gcp_storage_emulator import server
from gcp_storage_emulator.handlers import buckets


def insert_bucket(request: Any, response: Any, store: Any) -> None:
    """The emulator's own handler drops every setting but the name."""
    name = request.data.get("name")
    if name and (bucket := buckets.create_bucket(name, store)):
        store.create_bucket(name, buckets._patch_bucket(bucket, request.data))
        response.json(bucket)
    else:
        buckets.insert(request, response, store)


def linked_at(host: str, reply: Any) -> Any:
    """A copy of the reply in which each object's link has this host."""
    if isinstance(reply, list):
        return [linked_at(host, each) for each in reply]
    if not isinstance(reply, dict):
        return reply
    if reply.get("kind") == "storage#object":
        path = f"download/storage/v1/b/{reply['bucket']}/o/{quote(reply['name'], safe='')}"
        return reply | {"mediaLink": f"http://{host}/{path}?generation={reply['generation']}&alt=media"}
    return {name: linked_at(host, value) for name, value in reply.items()}


class Response(server.Response):  # type: ignore[misc]
    """Google's clients download from an object's link, which the emulator stores with its uploader's address.

    But the harness and the tools each have their own address, and in a fork the stored one would lead to the parent.
    """

    def json(self, reply: Any) -> None:
        super().json(linked_at(self._handler.headers["host"], reply))


def adapt() -> None:
    server.Response = Response
    for _, handlers in server.HANDLERS:
        if handlers.get("POST") is buckets.insert:
            handlers["POST"] = insert_bucket
