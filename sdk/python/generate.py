"""Writes the generated parts of the SDK: its types, from a server's OpenAPI document, and `_sync`, from `_async`.

python sdk/python/generate.py [--check] [URL or file of the document]

With no document it leaves the types alone.
"""

import argparse
import json
import keyword
import re
import subprocess
import sys
import textwrap
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import httpx

PACKAGE = Path(__file__).parent / "src/sandlot"
HEADER = "# Written by sdk/python/generate.py from {}. Do not edit.\n"
ROUTES = re.compile(r"/local-sandbox|/v1/(executions|groups|images|pool|registries|sandboxes|snapshots|volumes)\b")
SCALARS = {"string": "str", "integer": "int", "number": "float", "boolean": "bool", "null": "None"}
EMPTY = {"array": "[]", "object": "{}", "boolean": "False"}

TO_SYNC = [
    (r"\bAsyncGenerator\[(.+), None\]", r"Generator[\1, None, None]"),
    (r"\bAwaitable\[(\w+)\]", r"\1"),
    (r"\basync (def|with|for)\b", r"\1"),
    (r"\bawait ", ""),
    (r"\b(Stop)?Async(?=[A-Z])", r"\1"),
    (r"\b__a(enter|exit|iter|next)__\b", r"__\1__"),
    (r"\ba(close|closing|next|read|iter_bytes|iter_lines)\b", r"\1"),
    (r"\basynccontextmanager\b", "contextmanager"),
    (r"\bpush_async_exit\b", "push"),
]

Schema = dict[str, Any]


def references(value: object) -> Iterator[str]:
    return iter(re.findall(r'"#/components/schemas/([^"]+)"', json.dumps(value)))


def docstring(schema: Schema, indent: str) -> list[str]:
    # A field that may be null has its description on the other alternative.
    texts = [part.get("description") for part in [schema, *schema.get("oneOf", [])]]
    if not (text := next(filter(None, texts), None)):
        return []
    text = '"""' + text.replace("\\", "\\\\").replace('"""', "'''").removesuffix('"') + '"""'
    return textwrap.wrap(text, 116, initial_indent=indent, subsequent_indent=indent)


class Module:
    """The schemas that some roots lead to: models if they are replies, and typed dictionaries if not."""

    def __init__(self, schemas: dict[str, Schema], roots: list[str], *, are_replies: bool) -> None:
        self.schemas, self.are_replies = schemas, are_replies
        self.lines: list[str] = []
        self.seen: set[str] = set()
        for name in sorted(roots):
            self.define(name)

    def define(self, name: str) -> None:
        if name in self.seen:
            return
        self.seen.add(name)
        schema = self.schemas[name]
        for used in references(schema):
            self.define(used)
        # The SDK unwraps lists and pages, whose items are repeated inside them.
        if wrapped := re.fullmatch(r"(?:List|Page)_(\w+)", name):
            if wrapped[1] in self.schemas:
                self.define(wrapped[1])
            else:
                self.lines += self.record(wrapped[1], schema["properties"]["data"]["items"])
        elif any("event" in choice.get("properties", {}) for choice in schema.get("oneOf", [])):
            pass  # A stream. What its events carry has been defined above.
        elif "properties" in schema:
            self.lines += self.record(name, schema)
        else:
            self.lines += [f"{name}: TypeAlias = {self.annotation(schema)}", *docstring(schema, "")]

    def record(self, name: str, schema: Schema) -> list[str]:
        if not self.are_replies and any(map(keyword.iskeyword, schema["properties"])):
            return []  # It cannot be given as keyword arguments.
        lines = [f"class {name}({'Model' if self.are_replies else 'TypedDict'}):", *docstring(schema, "    ")]
        for field, inner in schema["properties"].items():
            declared = self.annotation(inner)
            # A reply's null may be left out too, as by a server from before the field.
            if field not in schema.get("required", []) or (self.are_replies and declared.endswith(" | None")):
                declared = self.optional(declared, inner) if self.are_replies else f"NotRequired[{declared}]"
            lines += [f"    {field}: {declared}", *docstring(inner, "    ")]
        return lines

    def optional(self, annotation: str, schema: Schema) -> str:
        if empty := EMPTY.get(str(schema.get("type"))):
            return f"{annotation} = {empty}"
        return f"{annotation.removesuffix(' | None')} | None = None"

    def annotation(self, schema: Schema) -> str:
        kind = schema.get("type")
        if "$ref" in schema:
            return next(references(schema))
        if choices := schema.get("oneOf") or (isinstance(kind, list) and [{**schema, "type": one} for one in kind]):
            return " | ".join(sorted(dict.fromkeys(map(self.annotation, choices)), key=lambda one: one == "None"))
        if "enum" in schema and kind != "null":
            words = f"Literal[{', '.join(map(json.dumps, schema['enum']))}]"
            # A later server may have more words.
            return f"Annotated[{words}, SkipValidation]" if self.are_replies else words
        if kind == "array":
            return f"list[{self.annotation(schema.get('items', {}))}]"
        if kind == "object":
            values = schema.get("additionalProperties")
            return f"dict[str, {self.annotation(values) if isinstance(values, dict) else 'Any'}]"
        if kind == "string" and schema.get("format") == "date-time":
            return "datetime"
        return SCALARS.get(str(kind), "Any")

    def source(self) -> str:
        return "\n".join(
            [
                HEADER.format("the OpenAPI document"),
                '"""What the server answers."""' if self.are_replies else '"""What requests take."""',
                "from datetime import datetime",
                "from typing import Annotated, Any, Literal, TypeAlias",
                "from pydantic import SkipValidation",
                "from typing_extensions import NotRequired, TypedDict",
                "from ._model import Model",
                *self.lines,
            ]
        )


def typed_modules(document: Schema) -> dict[Path, str]:
    calls = [call for path, methods in document["paths"].items() if ROUTES.match(path) for call in methods.values()]
    schemas = document["components"]["schemas"]
    replies = [*references([call["responses"] for call in calls])]
    requests = [*references([call.get("requestBody") for call in calls])]
    return {
        PACKAGE / "types.py": Module(schemas, replies, are_replies=True).source(),
        PACKAGE / "params.py": Module(schemas, requests, are_replies=False).source(),
    }


def sync_modules() -> dict[Path, str]:
    modules = {}
    for path in sorted((PACKAGE / "_async").glob("*.py")):
        if path.stem not in ("__init__", "runtime"):
            source = path.read_text()
            for pattern, replacement in TO_SYNC:
                source = re.sub(pattern, replacement, source)
            modules[PACKAGE / "_sync" / path.name] = HEADER.format(f"_async/{path.name}") + source
    return modules


def tidy(path: Path, source: str) -> str:
    for step in (["check", "--fix-only", "--select", "I,F401,UP034"], ["format"]):
        command = [sys.executable, "-m", "ruff", *step, "--quiet", "--no-cache", "--stdin-filename", str(path)]
        source = subprocess.run(command, input=source, stdout=subprocess.PIPE, text=True, check=True).stdout
    return source


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("document", nargs="?", help="such as http://127.0.0.1:7878/openapi.json")
    parser.add_argument("--check", action="store_true", help="change nothing, and fail if a file is out of date")
    arguments = parser.parse_args()
    modules = sync_modules()
    if where := arguments.document:
        text = httpx.get(where, trust_env=False).raise_for_status().text if "://" in where else Path(where).read_text()
        modules |= typed_modules(json.loads(text))
    modules = {path: tidy(path, source) for path, source in modules.items()}
    stale = [path for path, source in modules.items() if not path.exists() or path.read_text() != source]
    if arguments.check and stale:
        sys.exit(f"Out of date: {', '.join(path.name for path in stale)}. Run this again without --check.")
    for path in stale:
        path.write_text(modules[path])


if __name__ == "__main__":
    main()
