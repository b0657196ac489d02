"""Runs inside each Python kernel, as the module `_sandlot`: the data behind results, and the bridge's helpers."""

from __future__ import annotations

import contextlib
import importlib
import io
import json
import os
import random
import site
import sys
import tempfile
from typing import Any

from IPython.core.formatters import BaseFormatter
from IPython.core.getipython import get_ipython

# A larger data frame, chart or container is shown without its data.
MAX_VALUES = 100_000
PRELOADED = ["numpy", "pandas", "pandas.io.formats.html", "matplotlib.pyplot", "matplotlib_inline.backend_inline"]

replaced_variables: dict[str, str | None] = {}


def scalar(value: Any) -> Any:
    if type(value).__name__ in ("NAType", "NaTType"):
        return None
    if hasattr(value, "isoformat"):
        return value.isoformat()
    return value.tolist() if type(value).__module__ == "numpy" else str(value)


def plain(value: Any) -> Any:
    """With only JSON's types in it. NaN and the infinities become null."""
    return json.loads(json.dumps(value, default=scalar), parse_constant=lambda _: None)


def is_instance(value: object, module: str, name: str) -> bool:
    """Imports nothing: a value can have the type only once the module is loaded."""
    return isinstance(value, getattr(sys.modules.get(module), name, ()))


def table(frame: Any) -> Any:
    if not is_instance(frame, "pandas", "DataFrame") or frame.size > MAX_VALUES:
        return None
    return plain({str(name): column.tolist() for name, column in frame.items()})


def chart(figure: Any) -> Any:
    if not is_instance(figure, "matplotlib.figure", "Figure"):
        return None
    points = sum(len(line.get_xdata()) for axes in figure.axes for line in axes.lines)
    points += sum(len(dots.get_offsets()) for axes in figure.axes for dots in axes.collections)
    if points > MAX_VALUES:
        return None
    return plain(importlib.import_module("e2b_charts").chart_figure_to_dict(figure)) or None


def container(value: Any) -> Any:
    if type(value) not in (dict, list) or len(value) > MAX_VALUES:
        return None
    return json.loads(json.dumps(value, allow_nan=False))


def add_media_type(media_type: str, extract: Any) -> None:
    formatters = get_ipython().display_formatter.formatters
    earlier = formatters.get(media_type)

    class Formatter(BaseFormatter):  # type: ignore[misc]
        def __call__(self, value: Any) -> Any:
            # The data is an extra, so a value that defeats its extraction is still shown.
            with contextlib.suppress(Exception):
                if (data := extract(value)) is not None:
                    return data
            return earlier and earlier(value)

    formatters[media_type] = Formatter(parent=get_ipython().display_formatter)


def push_env(variables: str) -> None:
    for name, value in json.loads(variables).items():
        replaced_variables[name] = os.environ.get(name)
        os.environ[name] = value


def pop_env() -> None:
    while replaced_variables:
        name, value = replaced_variables.popitem()
        if value is None:
            os.environ.pop(name, None)
        else:
            os.environ[name] = value


def preload() -> None:
    for name in PRELOADED:
        importlib.import_module(name)
    # The first chart loads the fonts and the renderer.
    figure = sys.modules["matplotlib.figure"].Figure()
    figure.subplots().plot([0, 1])
    figure.savefig(io.BytesIO(), format="png")
    chart(figure)


def adopt(cwd: str, env: dict[str, str]) -> None:
    """Makes a kernel that was started in a template this sandbox's own. All its copies have had one random state."""
    os.chdir(cwd)
    os.environ.update(env)
    importlib.invalidate_caches()
    random.seed()
    importlib.import_module("numpy.random").seed()
    importlib.import_module("ssl").RAND_add(os.urandom(32), 32)
    vars(tempfile)["_name_sequence"] = None


def set_up() -> None:
    add_media_type("application/vnd.sandlot.table+json", table)
    add_media_type("application/vnd.sandlot.chart+json", chart)
    add_media_type("application/json", container)
    # For `subprocess.run(..., stdout=sys.stdout)`. The bridge reads both descriptors.
    vars(sys.stdout)["fileno"], vars(sys.stderr)["fileno"] = lambda: 1, lambda: 2
    # Python leaves the directory off its path if it is missing, and would then not find what `pip install` puts there.
    if site.ENABLE_USER_SITE and (own := site.getusersitepackages()) not in sys.path:
        with contextlib.suppress(OSError):
            os.makedirs(own, exist_ok=True)
        system = [index for index, path in enumerate(sys.path) if path.endswith("-packages")]
        sys.path.insert(min(system, default=len(sys.path)), own)


set_up()
