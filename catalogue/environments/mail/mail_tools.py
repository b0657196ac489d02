"""Runs emails-mcp with the arguments that Klavis's fork of it has. It takes the same command line.

A message's id counts within its folder. The package uses whichever folder was selected last; the fork names it in
each call. The fork also imports from a string, since its harness is on another machine.
"""

# Its libraries are installed only in guests.
# mypy: disable-error-code="import-not-found"

import inspect
import json
import tempfile
from collections.abc import Awaitable, Callable
from typing import Any

import emails_mcp.server

Tool = Callable[..., Awaitable[str]]

# The argument that names the message's folder, and how the tool's reply to a failure starts.
IN_FOLDER = {
    "read_email": ("folder", "Error reading email"),
    "reply_email": ("folder", "Error replying to email"),
    "forward_email": ("folder", "Error forwarding email"),
    "delete_email": ("folder", "Error deleting email"),
    "delete_emails": ("folder", "Error deleting emails"),
    "mark_emails": ("folder", "Error marking emails"),
    "get_email_headers": ("folder", "Error getting email headers"),
    "move_email": ("source_folder", "Error moving email"),
    "move_emails": ("source_folder", "Error moving emails"),
    # The fork gave it no argument, and it looks in INBOX.
    "download_attachment": (None, "Error downloading attachment"),
}


def in_folder(tool: Tool, imap: Any) -> Tool:
    argument, failure = IN_FOLDER[tool.__name__]

    async def call(**arguments: Any) -> str:
        try:
            imap.select_folder(arguments.pop(argument or "folder", "INBOX"))
        except Exception as error:  # The package's tools answer every failure with text.
            return f"{failure}: {error}"
        return await tool(**arguments)

    signature = inspect.signature(tool)
    call.__name__, call.__doc__ = tool.__name__, tool.__doc__
    if argument:
        added = inspect.Parameter(argument, inspect.Parameter.KEYWORD_ONLY, default="INBOX", annotation=str)
        signature = signature.replace(parameters=[*signature.parameters.values(), added])
        call.__doc__ = f"{inspect.getdoc(tool)}\n    {argument}: The folder to look in (default: INBOX)"
    call.__signature__ = signature  # type: ignore[attr-defined]
    return call


def from_string(tool: Tool) -> Tool:
    # FastMCP parses a string that holds JSON unless the annotation is exactly `str`.
    async def import_emails(json_string: str, target_folder: str = "", preserve_folders: bool = True) -> str:
        """Add the messages of a JSON export to the mailbox

        Args:
            json_string: A JSON object whose key 'emails' lists the messages
            target_folder: Where they go if preserve_folders is false (default: INBOX)
            preserve_folders: Put each in the folder that it names (default: True)
        """
        try:
            json.loads(json_string)
        except ValueError as error:
            return f"Error importing emails: Invalid JSON string: {error}"
        with tempfile.NamedTemporaryFile("w", encoding="utf-8", suffix=".json") as file:
            file.write(json_string)
            file.flush()
            reply = await tool(file.name, target_folder, preserve_folders)
        return reply.replace(f"import file {file.name}", "the provided JSON data")

    return import_emails


class Adapter:
    """Takes the server's place while the package registers its tools."""

    def __init__(self, server: Any, imap: Any) -> None:
        self.server, self.imap = server, imap

    def tool(self) -> Callable[[Tool], None]:
        def register(tool: Tool) -> None:
            if tool.__name__ in IN_FOLDER:
                tool = in_folder(tool, self.imap)
            elif tool.__name__ == "import_emails":
                tool = from_string(tool)
            self.server.add_tool(tool)

        return register


def adapted(register_tools: Callable[..., None]) -> Callable[..., None]:
    """The last service that such a function takes is the one for messages."""
    return lambda server, *services: register_tools(Adapter(server, services[-1].imap_backend), *services)


if __name__ == "__main__":
    emails_mcp.server.register_email_tools = adapted(emails_mcp.server.register_email_tools)
    emails_mcp.server.register_management_tools = adapted(emails_mcp.server.register_management_tools)
    emails_mcp.server.main()
