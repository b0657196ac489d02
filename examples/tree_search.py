"""A beam search whose nodes are sandboxes: each step forks the best ones, and tries one action in each fork.

No action is ever undone or replayed, since a fork has all that its parent had done.

pip install ./sdk/python
SANDLOT_API_KEY=... python examples/tree_search.py
"""

import asyncio
from contextlib import AsyncExitStack
from dataclasses import dataclass

from sandlot import AsyncSandbox

START, GOAL = "cherry\nApple\nbanana\napple\n", "apple\nbanana\ncherry\n"
# In place of a model, which would propose commands from what it has seen.
ACTIONS = ["sort -o words words", r"sed -i 's/.*/\L&/' words", "uniq words unique && mv unique words"]
WIDTH, DEPTH = 2, 4


@dataclass
class Node:
    sandbox: AsyncSandbox
    actions: list[str]
    words: str

    def distance(self) -> int:
        """In place of a test suite or a reward model."""
        lines, goal = self.words.split(), GOAL.split()
        return abs(len(lines) - len(goal)) + sum(line != wanted for line, wanted in zip(lines, goal, strict=False))


async def step(parent: Node, fork: AsyncSandbox, action: str) -> Node:
    await fork.run(action, check=True)
    return Node(fork, [*parent.actions, action], await fork.files.read("words"))


async def search() -> Node:
    # Whatever happens, every sandbox is destroyed.
    async with AsyncExitStack() as sandboxes:
        root = await sandboxes.enter_async_context(await AsyncSandbox.create())
        await root.files.write("words", START)
        beam, seen = [Node(root, [], START)], {START}
        for _ in range(DEPTH):
            children: list[Node] = []
            for parent in beam:
                forks = await sandboxes.enter_async_context(await parent.sandbox.fork(len(ACTIONS)))
                tries = (step(parent, fork, action) for fork, action in zip(forks, ACTIONS, strict=True))
                children += await asyncio.gather(*tries)
                await parent.sandbox.destroy()
            beam = []
            for child in sorted(children, key=Node.distance):
                if child.distance() == 0:
                    return child
                if child.words in seen or len(beam) == WIDTH:
                    await child.sandbox.destroy()
                else:
                    beam.append(child)
                    seen.add(child.words)
    raise SystemExit(f"No solution within {DEPTH} steps.")


if __name__ == "__main__":
    print(*asyncio.run(search()).actions, sep="\n")
