"""A small evaluation harness: set a task up once, fork it into parallel rollouts, and grade each.

pip install ./sdk/python mcp
SANDLOT_API_KEY=... python examples/rollouts.py
"""

import asyncio
import tempfile
from collections.abc import Callable
from pathlib import Path

from mcp import Client
from mcp.types import TextContent

from sandlot import AsyncClient, AsyncLocalSandbox

NUMBERS = "3 1 4 1 5"
ANSWER = "14"
# In place of a model, whose samples would differ from one rollout to the next.
POLICIES: dict[str, Callable[[list[int]], int]] = {"count": len, "sum": sum, "largest": max, "smallest": min}


async def roll_out(rollout: AsyncLocalSandbox, policy: str) -> str:
    async with Client(rollout.urls["filesystem"]) as files:
        read = await files.call_tool("read_text_file", {"path": "/data/numbers.txt"})
        words = [word for block in read.content if isinstance(block, TextContent) for word in block.text.split()]
        answer = POLICIES[policy]([int(word) for word in words])
        await files.call_tool("write_file", {"path": "/data/answer.txt", "content": str(answer)})

    with tempfile.TemporaryDirectory() as workspace:
        await rollout.dump(workspace)
        passed = Path(workspace, "answer.txt").read_text() == ANSWER
    return f"{policy}: {len(await rollout.tool_calls())} tool calls, {'pass' if passed else 'fail'}"


async def main() -> None:
    # The first acquire of a set of servers installs them.
    async with await AsyncClient().local.acquire(["filesystem", "localmemory"], ttl_seconds=600) as task:
        with tempfile.TemporaryDirectory() as inputs:
            Path(inputs, "numbers.txt").write_text(NUMBERS)
            await task.initialize(inputs)
        async with await task.fork(len(POLICIES), ttl_seconds=600) as rollouts:
            print(*await asyncio.gather(*map(roll_out, rollouts, POLICIES)), sep="\n")


if __name__ == "__main__":
    asyncio.run(main())
