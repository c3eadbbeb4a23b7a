"""The packages that a folder of Python files imports."""

from __future__ import annotations

import ast
import importlib.metadata
import re
import sys
from collections.abc import Iterable, Iterator
from functools import cache
from pathlib import Path

from trainway.core.home import Home
from trainway.environments import snapshots

_TENSORBOARD = re.compile(rb"torch\.utils\.tensorboard|TensorBoardLogger|[\"']tensorboard[\"']")


def imported_packages(code: Path, home: Home) -> list[str]:
    """List the installed packages that any Python file in `code` imports, also conditionally."""
    files, modules = snapshots.user_files(code, home, suffix=".py"), set[str]()
    for path in files.values():
        modules.update(_imported_modules(ast.walk(_parse(path))))
        if _TENSORBOARD.search(path.read_bytes()):
            modules.add("tensorboard")  # which torch, Lightning and the Trainer use but do not need
    if any(_top(module) == "trainway" for module in modules):
        modules |= {"torch", "numpy"}
    local_names = _local_names(files)
    found = {
        name for module in modules if _top(module) not in local_names for name in _providers(module)
    }
    return sorted({re.sub(r"[-_.]+", "-", name).lower() for name in found} - {"trainway"})


def unknown_imports(code: Path, home: Home, command: str) -> list[str]:
    """List the modules that the command's files always import, and that no installed package provides."""
    files = snapshots.user_files(code, home, suffix=".py")
    words = set(re.findall(r"[\w./-]+", command))
    by_module = {name.removesuffix(".py").replace("/", "."): name for name in files}
    left = [n for module, n in by_module.items() if words & {n, f"./{n}", module}]
    known, seen, unknown = (
        {*_local_names(files), *sys.stdlib_module_names, "trainway"},
        set(),
        set(),
    )
    while left:
        if (name := left.pop()) not in seen:
            seen.add(name)
            for module in _imported_modules(_parse(files[name]).body):
                if module in by_module:
                    left.append(by_module[module])
                elif _top(module) not in known and _top(module) not in _packages_by_module():
                    unknown.add(_top(module))
    return sorted(unknown)


def _parse(path: Path) -> ast.Module:
    try:
        return ast.parse(path.read_bytes())
    except (SyntaxError, ValueError):  # If it is run at all, the job says where the error is.
        return ast.Module([], [])


def _imported_modules(nodes: Iterable[ast.AST]) -> Iterator[str]:
    for node in nodes:
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and node.module and not node.level:
            yield node.module
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


def _top(module: str) -> str:
    return module.partition(".")[0]


def _local_names(files: Iterable[str]) -> set[str]:
    return {part.removesuffix(".py") for name in files for part in name.split("/")}


@cache
def _packages_by_module() -> dict[str, list[str]]:
    return dict(importlib.metadata.packages_distributions())


def _providers(module: str) -> list[str]:
    """List the installed packages that provide a module.

    Many packages share a namespace such as `azure`, and only one has the module itself.
    """
    candidates = _packages_by_module().get(_top(module), [])
    if len(set(candidates)) < 2:
        return candidates
    stem = module.replace(".", "/")
    files = {f"{stem}.py", f"{stem}/__init__.py"}
    return [name for name in candidates if files & _files_of(name)]


@cache
def _files_of(package: str) -> set[str]:
    return {path.as_posix() for path in importlib.metadata.files(package) or ()}
