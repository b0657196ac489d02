"""Real servers and sandboxes for the behaviour suite."""

from harness.sandbox import Sandbox, ok
from harness.server import Server, binary
from harness.waiting import until

__all__ = ["Sandbox", "Server", "binary", "ok", "until"]
