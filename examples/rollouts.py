"""A small evaluation harness: set a task up once, fork it into parallel rollouts, and grade each.

pip install httpx mcp
SANDLOT_API_KEY=... python examples/rollouts.py
"""

import asyncio
import io
import os
import tarfile
from collections.abc import Callable
from typing import Any

import httpx
from mcp import Client
from mcp.types import TextContent

NUMBERS = b"3 1 4 1 5"
ANSWER = b"14"
# In place of a model, whose samples would differ from one rollout to the next.
POLICIES: dict[str, Callable[[list[int]], int]] = {"count": len, "sum": sum, "largest": max, "smallest": min}


async def call(api: httpx.AsyncClient, method: str, path: str, body: object = None) -> Any:
    return (await api.request(method, f"/local-sandbox{path}", json=body)).raise_for_status().json()


async def set_up(api: httpx.AsyncClient, sandbox_id: str) -> None:
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w:gz") as tar:
        entry = tarfile.TarInfo("numbers.txt")
        entry.size = len(NUMBERS)
        tar.addfile(entry, io.BytesIO(NUMBERS))
    url = (await call(api, "POST", f"/{sandbox_id}/upload-url"))["upload_url"]
    (await api.put(url, content=packed.getvalue())).raise_for_status()
    await call(api, "POST", f"/{sandbox_id}/initialize")


async def roll_out(api: httpx.AsyncClient, sandbox: Any, policy: str) -> str:
    urls = {server["server_name"]: server["mcp_server_url"] for server in sandbox["servers"]}
    async with Client(urls["filesystem"]) as files:
        read = await files.call_tool("read_text_file", {"path": "/data/numbers.txt"})
        words = [word for block in read.content if isinstance(block, TextContent) for word in block.text.split()]
        answer = POLICIES[policy]([int(word) for word in words])
        await files.call_tool("write_file", {"path": "/data/answer.txt", "content": str(answer)})

    path = f"/{sandbox['local_sandbox_id']}"
    dump = (await api.get((await call(api, "GET", f"{path}/dump"))["download_url"])).raise_for_status()
    with tarfile.open(fileobj=io.BytesIO(dump.content)) as workspace:
        written = workspace.extractfile("./answer.txt")
        passed = written is not None and written.read() == ANSWER
    calls = (await call(api, "GET", f"{path}/tool-calls"))["tool_calls"]
    return f"{policy}: {len(calls)} tool calls, {'pass' if passed else 'fail'}"


async def main() -> None:
    url = os.environ.get("SANDLOT_URL", "http://127.0.0.1:7878")
    headers = {"authorization": f"Bearer {os.environ['SANDLOT_API_KEY']}"}
    # The first acquire of a set of servers installs them.
    async with httpx.AsyncClient(base_url=url, headers=headers, timeout=1800) as api:
        task = await call(api, "POST", "", {"server_names": ["filesystem", "localmemory"], "ttl_seconds": 600})
        rollouts = []
        try:
            await set_up(api, task["local_sandbox_id"])
            fork = {"count": len(POLICIES), "ttl_seconds": 600}
            rollouts = (await call(api, "POST", f"/{task['local_sandbox_id']}/fork", fork))["local_sandboxes"]
            pairs = zip(rollouts, POLICIES, strict=True)
            print(*await asyncio.gather(*(roll_out(api, sandbox, policy) for sandbox, policy in pairs)), sep="\n")
        finally:
            await asyncio.gather(*(call(api, "DELETE", f"/{each['local_sandbox_id']}") for each in [task, *rollouts]))


if __name__ == "__main__":
    asyncio.run(main())
