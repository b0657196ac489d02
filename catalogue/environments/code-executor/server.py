"""The code-executor MCP server, on stdio: server.py atlas|toolathlon DIRECTORY."""

import sys
from pathlib import Path

import atlas
import toolathlon

sys.path.append(str(Path(__file__).parents[1] / "workspace"))
from mcp_stdio import Server

if __name__ == "__main__":
    variant, directory = sys.argv[1:]
    tools = {"atlas": atlas.tools, "toolathlon": toolathlon.tools}[variant](Path(directory))
    Server("code-executor", tools).serve()
