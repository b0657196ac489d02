"""No module of the agent, the gateway or `control` imports, however indirectly, a module that imports it.

The graph has one node for each top-level module, and one for the root file. The root is wiring: it may import every
module, so a module that uses something defined in the root closes a cycle. Test code is left out.
"""

import graphlib
import re
from pathlib import Path

import pytest

CRATES = Path(__file__).parent.parent / "crates"
ROOT = "(root)"
# Comments, raw strings, strings and characters, any of which may hold something that looks like code.
NOT_CODE = re.compile(r"""//[^\n]*|/\*.*?\*/|\br(#*)".*?"\1|"(?:\\.|[^"\\])*"|'(?:\\.|[^'\\])'""", re.S)
TEST_MODULE = re.compile(r"#\[cfg\(test\)\]\s*(?:pub(?:\(\w+\))? )?mod \w+\s*(?:;|\{.*?^\})", re.S | re.M)


def code_of(file):
    return TEST_MODULE.sub("", NOT_CODE.sub("", file.read_text()))


def submodules(code):
    return re.findall(r"\bmod (\w+);", code)


def modules(file, path):
    """The path and the code of the module in `file`, and of every module below it."""
    code = code_of(file)
    yield path, code
    directory = file.parent if file.stem in ("lib", "main", "mod") else file.with_suffix("")
    for name in submodules(code):
        flat = directory / f"{name}.rs"
        yield from modules(flat if flat.exists() else directory / name / "mod.rs", [*path, name])


def paths_in(code):
    """Every path in the code with the name that it binds, groups expanded: `a::{b, c as d}` binds `b` and `d`."""
    tokens = re.findall(r"\w+|::|\S", code) + [";"] * 3

    def tree(at, path):
        while tokens[at] != "{":
            path, at = [*path, tokens[at]], at + 1
            if tokens[at] == "as":
                return [(path, tokens[at + 1])], at + 2
            if tokens[at] != "::":
                return [(path, path[-1])], at
            at += 1
        found = []
        while tokens[at] != "}" and tokens[at + 1] != "}":
            leaves, at = tree(at + 1, path)
            found += leaves
        return found, at + (1 if tokens[at] == "}" else 2)

    for at, token in enumerate(tokens):
        if token.isidentifier() and tokens[at + 1] == "::" and tokens[at - 1] != "::":
            yield from tree(at, [])[0]


def absolute(path, module):
    if path[0] == "crate":
        return path[1:]
    while path[:1] == ["super"]:
        path, module = path[1:], module[:-1]
    return module + path


def import_graph(root, prefix=()):
    """What each top-level module below `root` imports. `prefix` is the root's own path in its crate."""
    prefix, root_code = list(prefix), code_of(root)
    graph = {name: set() for name in submodules(root_code)}
    # A name that the root only passes on belongs to the module that defines it, or to none if it is from outside.
    origins = {name: name for name in graph}
    for use in re.findall(r"\buse [^;]+;", root_code):
        for path, name in paths_in(use):
            first = path[1] if path[0] == "self" else path[0]
            origins.setdefault(name, first if first in graph else None)
    for module, code in modules(root, prefix):
        if module == prefix:
            continue
        importer = module[len(prefix)]
        for path, _ in paths_in(code):
            target = absolute(path, module) if path[0] in ("crate", "super") else []
            if len(target) > len(prefix) and target[: len(prefix)] == prefix:
                graph[importer] |= {origins.get(target[len(prefix)], ROOT)} - {importer, None}
    return graph | {ROOT: set(graph)}


def cycle_in(graph):
    try:
        graphlib.TopologicalSorter({module: sorted(imports) for module, imports in graph.items()}).prepare()
    except graphlib.CycleError as error:
        return " -> ".join(reversed(error.args[1]))
    return None


@pytest.mark.parametrize(
    ("root", "prefix"),
    [("agent/src/main.rs", []), ("node/src/network/mod.rs", ["network"]), ("control/src/lib.rs", [])],
    ids=["agent", "gateway", "control"],
)
def test_modules_import_each_other_in_no_cycle(root, prefix):
    graph = import_graph(CRATES / root, prefix)
    assert len(graph) > 2, "the modules were not found"
    cycle = cycle_in(graph)
    assert cycle is None, f"an import cycle below {root}: {cycle}"


@pytest.mark.parametrize(
    ("code", "members"),
    [
        ("use crate::{c::{self, C}, a::A,};", {"a", "b"}),
        ("fn f() { super::super::a::f() }", {"a", "b"}),
        ("use crate::Renamed;", {"a", "b"}),
        ("use crate::Wiring;", {"a", "b", ROOT}),
        ("use crate::{Outside, c::C}; use super::a; // crate::a", None),
        ("#[cfg(test)]\nmod tests {\n    use crate::a::A;\n}", None),
    ],
)
def test_a_cycle_is_found_however_its_import_is_written(tmp_path, code, members):
    (tmp_path / "b").mkdir()
    for name, text in {
        "lib.rs": "mod a; mod b; mod c; pub use a::A as Renamed; use other::Outside; struct Wiring;",
        "a.rs": "use crate::b::B;",
        "b/mod.rs": "mod inner;",
        "b/inner.rs": code,
        "c.rs": "",
    }.items():
        (tmp_path / name).write_text(text)
    cycle = cycle_in(import_graph(tmp_path / "lib.rs"))
    assert (cycle and set(cycle.split(" -> ")) | {"a"}) == members
