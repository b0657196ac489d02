"""Compose's `$NAME` and `${NAME:-default}`."""

import re
from collections.abc import Mapping
from typing import Any

from .errors import ComposeError

_REFERENCE = re.compile(r"\$(?:(?P<dollar>\$)|(?P<name>[A-Za-z_]\w*)|\{)")
_BRACED = re.compile(r"(?P<name>[A-Za-z_]\w*)(?:(?P<colon>:?)(?P<operator>[-+?])(?P<word>.*))?", re.DOTALL)


def expand_all(value: Any, variables: Mapping[str, str], key: str = "") -> Any:
    """Expands every value of a document, and makes each scalar a string, as it would be in a file."""
    if isinstance(value, dict):
        return {str(name): expand_all(each, variables, f"{key}.{name}".lstrip(".")) for name, each in value.items()}
    if isinstance(value, list):
        return [expand_all(each, variables, key) for each in value]
    if value is None:
        return None
    try:
        return _expand(str(value).lower() if isinstance(value, bool) else str(value), variables)
    except ValueError as error:
        raise ComposeError(f"{key}: {error}") from None


def _expand(text: str, variables: Mapping[str, str]) -> str:
    parts, position = [], 0
    while found := _REFERENCE.search(text, position):
        parts.append(text[position : found.start()])
        position = found.end()
        if found["dollar"]:
            parts.append("$")
        elif found["name"]:
            parts.append(variables.get(found["name"], ""))
        else:
            end = _closing_brace(text, position)
            parts.append(_expand_braced(text[position:end], variables))
            position = end + 1
    return "".join(parts) + text[position:]


def _closing_brace(text: str, start: int) -> int:
    depth = 1
    for index in range(start, len(text)):
        depth += {"{": 1, "}": -1}.get(text[index], 0)
        if depth == 0:
            return index
    raise ValueError("${ is never closed; write $$ for a dollar sign")


def _expand_braced(inside: str, variables: Mapping[str, str]) -> str:
    found = _BRACED.fullmatch(inside)
    if not found:
        raise ValueError(f"${{{inside}}} is not a variable; write $$ for a dollar sign")
    value = variables.get(found["name"], "")
    is_set = bool(value) if found["colon"] else found["name"] in variables
    if found["operator"] == "+":
        return _expand(found["word"], variables) if is_set else ""
    if is_set or not found["operator"]:
        return value
    if found["operator"] == "?":
        raise ValueError(f"the variable {found['name']} is required: {_expand(found['word'], variables)}")
    return _expand(found["word"], variables)
