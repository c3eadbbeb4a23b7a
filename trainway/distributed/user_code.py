"""Importing what a spec names as `module:name`, and saying where in the user's code an error is."""

from __future__ import annotations

import importlib
import sys
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from functools import reduce
from pathlib import Path
from typing import Any

from trainway.core.errors import BadInput, suggest


def load(path: str, code: Path | None) -> Any:
    """Import the object at `module:name`.

    A module in the folder `code` wins over any other of its name.

    Two versions of that code can be loaded side by side.

    Raises:
        BadInput: If the module lacks that name.
    """
    module_name, _, name = path.partition(":")
    with _preferring(code):
        module = importlib.import_module(module_name)
    try:
        return reduce(getattr, name.split("."), module)
    except AttributeError:
        callables = [key for key, value in vars(module).items() if callable(value)]
        raise BadInput(
            f"The module {module_name} has no {name}.",
            suggest(name, callables),
            code="plugin.no_such_name",
        ) from None


@contextmanager
def _preferring(code: Path | None) -> Iterator[None]:
    """Make the modules in `code` win over any others of their names, for the block.

    Afterwards, the modules that were loaded before are back under their names.
    """
    if code is None or not code.is_dir():
        yield
        return
    tops = {path.stem for path in code.iterdir() if path.suffix == ".py" or path.is_dir()}
    tops -= {"trainway", *sys.stdlib_module_names}
    loaded = [name for name in sys.modules if name.partition(".")[0] in tops]
    hidden = {name: sys.modules.pop(name) for name in loaded if _is_replaced(name, code)}
    sys.path.insert(0, str(code))
    sys.dont_write_bytecode = True  # The folder is a checked copy.
    try:
        yield
    finally:
        sys.path.append(sys.path.pop(sys.path.index(str(code))))  # for imports inside functions
        sys.modules.update(hidden)


def _is_replaced(name: str, code: Path) -> bool:
    """Tell whether a module that is already imported must give way to one in `code`.

    A folder without `__init__.py`, such as `datasets`, does not take an installed package's place.
    """
    top = name.partition(".")[0]
    file = str(getattr(sys.modules[name], "__file__", None))
    is_regular = (code / f"{top}.py").exists() or (code / top / "__init__.py").exists()
    return not file.startswith(str(code)) and (is_regular or "site-packages" not in file)


@contextmanager
def blaming(key: str, path: str, code: Path | None) -> Iterator[None]:
    """Turn any error of the user's code into one that names the setting, the file and the line."""
    try:
        yield
    except BadInput as error:
        raise BadInput(f"{key} = {path}: {error.cause}", error.advice, code=error.code) from error
    except Exception as error:  # The user's code may raise anything.
        places = [(f.filename, f.lineno) for f in traceback.extract_tb(error.__traceback__)]
        if isinstance(error, SyntaxError) and error.filename:
            places.append((error.filename, error.lineno))
        user_frames = [place for place in places if code and Path(place[0]).is_relative_to(code)]
        where = (
            f" at {Path(user_frames[-1][0]).relative_to(str(code))}, line {user_frames[-1][1]}"
            if user_frames
            else ""
        )
        reason = " ".join(str(error).split())[:500].rstrip(".")
        cause = f"{key} = {path} fails{where}: {type(error).__name__}: {reason}."
        is_missing = isinstance(error, ModuleNotFoundError) and not user_frames
        advice = "Put the module beside the spec, or set model.code." if is_missing else ""
        raise BadInput(cause, advice, code="plugin.user_code_failed") from error
