"""Which of the user's files a run or a model needs. Other modules are not published with it."""

from __future__ import annotations

import ast
import re
import sys
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path, PurePosixPath

WORD = re.compile(r"[\w][\w./-]*")
IMPORTS_BY_NAME = re.compile(
    r"import_module|__import__|pkgutil|__all__|spec_from_file|runpy|locate\("
)
LAUNCHING = (".sh", ".bash", ".yaml", ".yml", ".json", ".toml", ".cfg", ".ini", ".gin", "Makefile")
OPTIONAL_DEFAULT = re.compile(r"""^ *- +optional +/?([\w/-]+)(?:@\S*)?: *["']?([\w.-]+)""", re.M)
MAX_READ = 2**20  # bytes of each file


def needed_files(files: Mapping[str, Path], named_in: str) -> set[str]:
    """Return the files that a text names, and those that they import or name in turn.

    Args:
        files: A folder's files, by their paths within it.
        named_in: The text, such as a command or `module:name`.
    """
    modules = {_module_of(name): name for name in files if name.endswith(".py")}
    needed: set[str] = set()
    waiting = list(_named(WORD.findall(named_in), files, modules))
    while waiting:
        if (name := waiting.pop()) in needed:
            continue
        needed.add(name)
        if name.endswith(LAUNCHING):
            waiting += _named(WORD.findall(_text_of(files[name])), files, modules)
        elif name.endswith(".py"):
            folders = [str(folder) for folder in PurePosixPath(name).parents[:-1]]
            waiting += filter(files.__contains__, (f"{folder}/__init__.py" for folder in folders))
            waiting += _imported_by(name, _text_of(files[name]), files, modules)
    return needed


def optional_configs(files: Mapping[str, Path]) -> set[str]:
    """Return the files that Hydra's `optional` defaults name. Hydra goes on without a missing one."""
    configs = [name for name in files if name.endswith((".yaml", ".yml"))]
    endings = tuple(
        f"/{group}/{option.removesuffix('.yaml')}.yaml"
        for name in configs
        for group, option in OPTIONAL_DEFAULT.findall(_text_of(files[name]))
    )
    return {name for name in configs if f"/{name}".endswith(endings)}


def keep_needed(copy: Path, code: Path, named_in: str, model: Iterable[Path] = ()) -> list[str]:
    """Remove from a copy of the code each module that is not needed, and list those.

    Args:
        copy: What is published.
        code: All of the user's files, whose configurations may name modules too.
        named_in: A text that names the entry points, such as a command.
        model: The model's own files. A pickle names the modules of its classes.
    """
    files = {file.relative_to(code).as_posix(): file for file in code.rglob("*") if file.is_file()}
    starts = b"".join(_start_of(file) for file in model if file.is_file())
    for name in files:
        module = _module_of(name).encode()
        if name.endswith(".py") and re.search(
            rb"(?s)c%b\n|\x8c.%b\x94" % ((re.escape(module),) * 2), starts
        ):
            named_in += f" {name}"
        elif name.endswith((".yaml", ".yml")):  # Hydra's, which no command names.
            named_in += " ".join(
                ["", *re.findall(r"(?:_target_|class_path): *(\S+)", _text_of(files[name]))]
            )
    unneeded = sorted(set(files) - needed_files(files, named_in))
    removed = [name for name in unneeded if name.endswith(".py") and (copy / name).exists()]
    for name in removed:
        (copy / name).unlink()
    return removed


def _start_of(file: Path) -> bytes:
    with file.open("rb") as opened:
        return opened.read(MAX_READ)


def _text_of(file: Path) -> str:
    return _start_of(file).decode(errors="replace")


def _module_of(name: str) -> str:
    return name.removesuffix(".py").replace("/", ".").removesuffix(".__init__")


def _named(
    words: Iterable[str], files: Mapping[str, Path], modules: Mapping[str, str]
) -> Iterator[str]:
    """Yield the files that these words name: as a path, a module, or something in a module."""
    for word in set(words):
        if word in files:
            yield word
        elif word.endswith((".py", ".sh")):  # It may be relative to another folder.
            yield from (
                name for name in files if f"/{name}".endswith(f"/{word.rpartition('/')[2]}")
            )
        else:
            candidates = word, f"{word}.__main__", word.rpartition(".")[0]
            yield from (modules[module] for module in candidates if module in modules)


def _imported_by(
    name: str, source: str, files: Mapping[str, Path], modules: Mapping[str, str]
) -> Iterator[str]:
    try:
        nodes = list(ast.walk(ast.parse(source.lstrip("\ufeff"))))
    except (SyntaxError, ValueError):  # It is for a newer Python, so any word may be an import.
        yield from _named(WORD.findall(source), files, modules)
        return
    package = name.split("/")[:-1]
    texts = [n.value for n in nodes if isinstance(n, ast.Constant) and isinstance(n.value, str)]
    yield from _named((text.lstrip("./") for text in texts if text.endswith(".py")), files, modules)
    wanted = {module for node in nodes for module in _modules_in(node, package)}
    if IMPORTS_BY_NAME.search(source):
        wanted |= {text.strip(".").partition(":")[0] for text in texts}
        # A registry loads its neighbours, or the modules of a package like f"models.{name}".
        whole = [text for text in texts if re.fullmatch(r"[\w.]+\w\.", text)]
        if package and re.search("import_module|pkgutil", source):
            whole.append(".".join([*package, ""]))
        yield from (file for module, file in modules.items() if module.startswith(tuple(whole)))
    for module in filter(None, wanted):
        # A script's own folder is on the path. Some other one may have been added.
        exact = [modules[m] for m in (module, ".".join([*package, module])) if m in modules]
        is_standard = module.partition(".")[0] in sys.stdlib_module_names
        yield from exact
        if not (exact or is_standard):
            yield from (file for other, file in modules.items() if other.endswith(f".{module}"))


def _modules_in(node: ast.AST, package: list[str]) -> Iterator[str]:
    if isinstance(node, ast.Import):
        yield from (alias.name for alias in node.names)
    elif isinstance(node, ast.ImportFrom):
        above = package[: len(package) + 1 - node.level] if node.level else []
        parts = [*above, *filter(None, [node.module])]
        yield ".".join(parts)
        yield from (".".join([*parts, alias.name]) for alias in node.names)
