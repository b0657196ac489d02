"""Runs one Jupyter kernel for the agent: requests on stdin and messages on stdout, one line of JSON each.

The argument is the language. Every request but `interrupt` is answered with one `end`. When the kernel dies, this
process ends in the same way, which is how the agent learns of it.
"""

from __future__ import annotations

import codecs
import json
import os
import re
import signal
import subprocess
import sys
import tempfile
from typing import Any

MAX_RESULT_BYTES = 8 << 20
MAX_ERROR_CHARACTERS = 64 << 10
CHUNK = 64 << 10
# Of what is in a pipe when a cell ends, so that a chatty background process cannot hold the end back.
MAX_LAST_CHUNKS = 16
# A subscriber misses what is published before it has connected, so the kernel is asked until it is heard.
GREET_EVERY_MS = 200
COLORS = re.compile(r"\x1b\[[0-9;]*m")
RESULT_KINDS = ("execute_result", "display_data", "update_display_data")
PYTHON_KERNEL = [
    *(sys.executable, "-m", "ipykernel_launcher", "-f", "{connection_file}"),
    "--HistoryManager.enabled=False",
    # The bridge reads those descriptors itself, and so knows when it has all that a cell's programs wrote.
    "--IPKernelApp.capture_fd_output=False",
]
# Code that sets variables for one cell, and code that puts the old values back.
ONE_CELLS_VARIABLES = {
    "python": ("__import__('_sandlot').push_env(%s)", "__import__('_sandlot').pop_env()"),
    "javascript": (
        "globalThis.__env = Object.entries(JSON.parse(%s)).map(([name, value]) => {"
        " const old = process.env[name]; process.env[name] = value; return [name, old]; })",
        "for (const [name, old] of __env) old === undefined ? delete process.env[name] : (process.env[name] = old)",
    ),
}

Json = dict[str, Any]


def encode(message: Any) -> bytes:
    # A lone surrogate, which Python's strings may hold and JSON's readers refuse, becomes `?`.
    return json.dumps(message, ensure_ascii=False, separators=(",", ":")).encode(errors="replace")


def say(kind: str, content: Any) -> None:
    sys.stdout.buffer.write(encode({kind: content}) + b"\n")
    sys.stdout.buffer.flush()


def show(data: Json, is_main: bool) -> None:
    """Leaves out the largest media types until the rest fit."""
    sizes = {name: len(encode({name: value})) for name, value in data.items()}
    if sum(sizes.values()) > MAX_RESULT_BYTES:
        say("oversized", {})
        while sum(sizes.values()) > MAX_RESULT_BYTES:
            del sizes[max(sizes, key=sizes.__getitem__)]
    if sizes:
        say("result", {"data": {name: data[name] for name in sizes}, "is_main": is_main})


def error_of(content: Json) -> Json:
    def plain(text: object) -> str:
        return COLORS.sub("", str(text))

    return {
        "name": plain(content.get("ename", "Error"))[:MAX_ERROR_CHARACTERS],
        "value": plain(content.get("evalue", ""))[:MAX_ERROR_CHARACTERS],
        "traceback": plain("\n".join(content.get("traceback", [])))[-MAX_ERROR_CHARACTERS:],
    }


class Missing(Exception):
    """The image lacks what this language needs."""


class Bridge:
    def __init__(self, language: str) -> None:
        try:
            import zmq
            from jupyter_client.kernelspec import KernelSpec
            from jupyter_client.manager import KernelManager
        except ImportError as error:
            raise Missing from error
        self.language = language
        # Only this user can reach the sockets, which matters because all copies of a template know one key.
        directory = tempfile.mkdtemp(prefix=".kernel-")
        self.manager = KernelManager(transport="ipc", ip=f"{directory}/socket", connection_file=f"{directory}/file")
        if language == "python":
            self.manager._kernel_spec = KernelSpec(argv=PYTHON_KERNEL, language=language)
        else:
            specs = self.manager.kernel_spec_manager.get_all_specs()
            names = sorted(name for name, found in specs.items() if found["spec"]["language"].lower() == language)
            if not names:
                raise Missing
            self.manager.kernel_name = names[0]
        self.manager.start_kernel(stdout=subprocess.PIPE, stderr=subprocess.PIPE, independent=True)
        self.process = self.manager.provisioner.process
        self.session = self.manager.session
        # With a limit on its queue, a flood of output would make the kernel drop the message that ends the cell.
        self.manager.context.setsockopt(zmq.RCVHWM, 0)
        self.shell, self.iopub = self.manager.connect_shell(), self.manager.connect_iopub()
        self.pipes = {self.process.stdout.fileno(): "stdout", self.process.stderr.fileno(): "stderr"}
        self.decoders = {pipe: codecs.getincrementaldecoder("utf-8")("replace") for pipe in self.pipes}
        self.child_ended, wake = os.pipe()
        for pipe in [*self.pipes, wake]:
            os.set_blocking(pipe, False)
        signal.set_wakeup_fd(wake)
        signal.signal(signal.SIGCHLD, lambda *_: None)
        self.poller = zmq.Poller()
        for source in [0, self.child_ended, self.shell, self.iopub, *self.pipes]:
            self.poller.register(source, zmq.POLLIN)
        self.unread = bytearray()
        self.requests: list[Json] = []
        self.is_interruptible = False

    def copy_pipe(self, pipe: int) -> bool:
        """Returns whether there was anything."""
        try:
            chunk = os.read(pipe, CHUNK)
        except BlockingIOError:
            return False
        if chunk:
            say(self.pipes[pipe], self.decoders[pipe].decode(chunk))
        else:
            self.poller.unregister(pipe)
            del self.pipes[pipe]
        return bool(chunk)

    def drain_pipes(self) -> None:
        for pipe in list(self.pipes):
            for _ in range(MAX_LAST_CHUNKS):
                if not self.copy_pipe(pipe):
                    break

    def read_requests(self) -> None:
        chunk = os.read(0, CHUNK)
        if not chunk:
            sys.exit()
        *lines, self.unread = (self.unread + chunk).split(b"\n")
        for request in map(json.loads, lines):
            if request["op"] != "interrupt":
                self.requests.append(request)
            elif self.is_interruptible:
                self.manager.interrupt_kernel()

    def end_like_the_kernel(self) -> None:
        self.drain_pipes()
        status = self.process.returncode
        if status < 0:
            if -status != signal.SIGKILL:
                signal.signal(-status, signal.SIG_DFL)
            os.kill(os.getpid(), -status)
        os._exit(status)

    def messages(self, timeout_ms: int | None = None) -> list[Json]:
        """Waits for anything to happen, handles it, and returns the kernel's messages."""
        has_ended = self.process.poll() is not None
        ready = dict(self.poller.poll(0 if has_ended else timeout_ms))
        if has_ended and self.iopub not in ready:
            self.end_like_the_kernel()
        if self.child_ended in ready:
            os.read(self.child_ended, CHUNK)
        if 0 in ready:
            self.read_requests()
        for pipe in ready.keys() & self.pipes.keys():
            self.copy_pipe(pipe)
        received = [self.session.recv(socket)[1] for socket in (self.iopub, self.shell) if socket in ready]
        return [message for message in received if message]

    def greet(self) -> None:
        has_answered = False
        self.session.send(self.shell, "kernel_info_request")
        while True:
            kinds = [message["msg_type"] for message in self.messages(GREET_EVERY_MS)]
            if "status" in kinds:
                return
            has_answered |= "kernel_info_reply" in kinds
            if has_answered and not kinds:
                self.session.send(self.shell, "kernel_info_request")

    def execute(self, code: str, silent: bool = True) -> Json:
        options = {"silent": silent, "store_history": not silent, "allow_stdin": False, "stop_on_error": False}
        request = self.session.send(self.shell, "execute_request", {"code": code, "user_expressions": {}, **options})
        reply, is_idle = None, False
        while reply is None or not is_idle:
            for message in self.messages():
                kind, content = message["msg_type"], message["content"]
                if message["parent_header"].get("msg_id") != request["header"]["msg_id"]:
                    continue
                if kind == "execute_reply":
                    reply = content
                elif kind == "status":
                    is_idle = content["execution_state"] == "idle"
                    # Before it says that it is busy, a kernel may not be ready for a signal.
                    self.is_interruptible = not (is_idle or silent)
                elif kind == "stream":
                    name = "stdout" if content["name"] == "stdout" else "stderr"
                    for start in range(0, len(content["text"]), CHUNK):
                        say(name, content["text"][start : start + CHUNK])
                elif kind in RESULT_KINDS and isinstance(content["data"], dict):
                    show(content["data"], kind == "execute_result")
        self.drain_pipes()
        # The answer to `name?`.
        for page in reply.get("payload", []):
            if page.get("source") == "page":
                show({"text/plain": COLORS.sub("", page["data"].get("text/plain", ""))}, False)
        error = None if reply["status"] == "ok" else error_of(reply)
        return {"error": error, "execution_count": reply.get("execution_count")}

    def run(self, code: str, env: dict[str, str]) -> Json:
        if not env:
            return self.execute(code, silent=False)
        push, pop = ONE_CELLS_VARIABLES[self.language]
        # JSON of JSON is a string literal in both languages, in which no value can become code.
        pushed = self.execute(push % json.dumps(json.dumps(env)))
        if pushed["error"]:
            return pushed
        outcome = self.execute(code, silent=False)
        self.execute(pop)
        return outcome

    def answer(self, request: Json) -> Json:
        if request["op"] == "run":
            return self.run(request["code"], request["env"])
        if request["op"] == "preload":
            return self.execute("__import__('_sandlot').preload()")
        if request["op"] == "adopt":
            return self.execute(f"__import__('_sandlot').adopt({request['cwd']!r}, {request['env']!r})")
        self.greet()
        if self.language != "python":
            return {}
        # As a module, which leaves no name among the user's.
        module = "__import__('sys').modules.setdefault('_sandlot', type(__import__('sys'))('_sandlot'))"
        return self.execute(f"exec({request['helpers']!r}, vars({module}))")

    def serve(self) -> None:
        while True:
            while self.requests:
                say("end", self.answer(self.requests.pop(0)))
            self.messages()


def main() -> None:
    language = sys.argv[1]
    try:
        bridge = Bridge(language)
    except Missing:
        remedy = "run `pip install ipykernel`" if language == "python" else "install ipykernel and such a kernel"
        value = (
            f'the sandbox has no Jupyter kernel for {language}: create one with the image "interpreter", or {remedy}'
        )
        say("end", {"error": error_of({"evalue": value})})
        return
    bridge.serve()


if __name__ == "__main__":
    main()
