"""Runs the Inspect tasks that `tasks.json` describes, one after the other, and writes `results.json`.

A task has a `config` and `commands`, for each of which a mock model calls the `bash` tool. With no commands, its
samples are the checks of `self_check`.
"""

import json
from pathlib import Path

from inspect_ai import Task, eval
from inspect_ai.dataset import Sample
from inspect_ai.model import ModelOutput, ModelUsage, get_model
from inspect_ai.solver import generate, solver, use_tools
from inspect_ai.tool import bash
from inspect_ai.util import ComposeConfig, sandbox
from inspect_ai.util._sandbox import self_check


def agent(messages, *_):
    if messages[-1].role == "tool":
        output = ModelOutput.from_content(
            "mock", messages[-1].error.message if messages[-1].error else messages[-1].text
        )
    else:
        output = ModelOutput.for_tool_call("mock", "bash", {"command": messages[-1].text})
    # Or the mock would download a tokenizer to count them.
    output.usage = ModelUsage()
    return output


@solver
def run_check():
    async def solve(state, generate):
        await getattr(self_check, state.input_text)(sandbox())
        return state

    return solve


def task_of(name, config=None, commands=None):
    config = ComposeConfig.model_validate(config) if isinstance(config, dict) else config
    return Task(
        name=name,
        dataset=[Sample(each, metadata={"number": n}) for n, each in enumerate(commands or self_check.__all__)],
        solver=[use_tools(bash()), generate()] if commands else run_check(),
        sandbox=("sandlot", config) if config else "sandlot",
    )


def main():
    described = json.loads(Path("tasks.json").read_text())
    tasks = [task_of(name, **task) for name, task in described["tasks"].items()]
    model = get_model("mockllm/model", custom_outputs=agent)
    results = {}
    for log in eval(tasks, model=model, display="plain", fail_on_error=False, **described["options"]):
        samples = sorted(log.samples or [], key=lambda sample: sample.id)
        said = [{"error": each.error.message} if each.error else each.output.completion for each in samples]
        results[log.eval.task] = {"error": log.error.message} if log.error else said
    Path("results.json").write_text(json.dumps(results))


main()
