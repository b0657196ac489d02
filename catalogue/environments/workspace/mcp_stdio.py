"""An MCP server of tools on stdio, for the servers that are Sandlot's own."""

import json
import sys
import threading
from collections.abc import Sequence
from typing import Any, Protocol

PROTOCOL_VERSIONS = ["2025-11-25", "2025-06-18", "2025-03-26", "2024-11-05"]
METHOD_NOT_FOUND, INVALID_PARAMS = -32601, -32602


class ServedTool(Protocol):
    name: str

    def describe(self) -> dict[str, Any]: ...

    def call(self, arguments: object) -> str:
        """Fails with OSError or ValueError."""


class Server:
    def __init__(self, name: str, tools: Sequence[ServedTool]) -> None:
        self.name = name
        self.tools = {tool.name: tool for tool in tools}
        self.writing = threading.Lock()

    def answer(self, method: str, params: dict[str, Any]) -> dict[str, Any]:
        match method:
            case "initialize":
                offered = params.get("protocolVersion")
                return {
                    "result": {
                        "protocolVersion": offered if offered in PROTOCOL_VERSIONS else PROTOCOL_VERSIONS[0],
                        "capabilities": {"tools": {}},
                        "serverInfo": {"name": self.name, "version": "1.0.0"},
                    }
                }
            case "ping":
                return {"result": {}}
            case "tools/list":
                return {"result": {"tools": [tool.describe() for tool in self.tools.values()]}}
            case "tools/call":
                return self.call(str(params.get("name")), params.get("arguments") or {})
        return {"error": {"code": METHOD_NOT_FOUND, "message": f"Method not found: {method}"}}

    def call(self, name: str, arguments: object) -> dict[str, Any]:
        if name not in self.tools:
            return {"error": {"code": INVALID_PARAMS, "message": f"Unknown tool: {name}"}}
        try:
            return {"result": {"content": [{"type": "text", "text": self.tools[name].call(arguments)}]}}
        except (OSError, ValueError) as error:
            return {"result": {"content": [{"type": "text", "text": str(error)}], "isError": True}}

    def reply(self, request: dict[str, Any]) -> None:
        answer = self.answer(request["method"], request.get("params") or {})
        with self.writing:
            print(json.dumps({"jsonrpc": "2.0", "id": request["id"], **answer}), flush=True)

    def serve(self) -> None:
        for line in sys.stdin:
            message = json.loads(line)
            if "id" in message and "method" in message:
                threading.Thread(target=self.reply, args=(message,), daemon=True).start()
