"""Finding a repository's training scripts, its root and its requirements."""

from __future__ import annotations

import ast
import os
import re
from contextlib import suppress
from pathlib import Path

from trainway.core.errors import BadInput
from trainway.core.text import decode_text
from trainway.environments.projects import read_project
from trainway.recipes.common.suggestion import Draft

TRAINS = re.compile(r"\.backward\(|\.fit\(|\.train\(|Trainer\(|apply_gradients\(")
IS_A_PROGRAM = re.compile(r"""__name__ == ["']__main__|parse_args\(""")
ROOT_MARKS = (".project-root", "pyproject.toml", "setup.py", "requirements.txt", "uv.lock", ".git")
USUAL_FOLDERS = ("src", "scripts", "tools")
NOT_TRAINING = re.compile(r"tests?|docs?|build|venv|env|site-packages|[._].*")
MAX_DEPTH = 3  # of a script below its project's root


def is_project(folder: Path) -> bool:
    return any((folder / mark).exists() for mark in ROOT_MARKS)


def candidates(source: Path) -> list[Path]:
    """List the scripts at a path that seem to train, the likeliest first."""
    if source.is_file():
        return [source] if source.suffix == ".py" else []
    found = [file for file in source.glob("*.py") if _trains(file)]
    if not found:  # A folder of data is not searched, since it may be large.
        tops = ["*"] if is_project(source) else USUAL_FOLDERS
        patterns = (f"{top}/{'*/' * depth}*.py" for top in tops for depth in range(MAX_DEPTH))
        found = [
            file
            for pattern in patterns
            for file in source.glob(pattern)
            if not any(map(NOT_TRAINING.fullmatch, file.relative_to(source).parts[:-1]))
            and _trains(file)
            and (file.stem == "train" or IS_A_PROGRAM.search(decode_text(file.read_bytes())))
        ]

    def likeliest_first(file: Path) -> tuple[bool, bool, int, Path]:
        return (
            file.stem != "train",
            not file.stem.startswith(("train", "main")),
            len(file.parts),
            file,
        )

    return sorted(found, key=likeliest_first)


def _trains(file: Path) -> bool:
    return file.is_file() and bool(
        file.stem.startswith("train") or TRAINS.search(decode_text(file.read_bytes()))
    )


def root_of(script: Path, given: Path) -> Path:
    """Find the folder from which a script is run: the `given` one, or the nearest that is a project's."""
    if given.is_dir() and (is_project(given) or given != script.parent):
        return given
    above = script.absolute().parents[: MAX_DEPTH + 1]
    inside = (folder for folder in above if not Path.home().is_relative_to(folder))
    return next(filter(is_project, inside), script.parent)


def root_with(configuration: Path | None, root: Path) -> Path:
    """Return the root, or the folder above it that also holds the script's configuration."""
    if not (configuration and ".." in configuration.parts):
        return root
    return Path(os.path.commonpath([root, os.path.normpath(configuration)]))


def module_name(root: Path, script: Path, module: ast.Module) -> str | None:
    """Return the name for `python -m`, if a script's relative imports fail when it is run as a file."""
    if not any(isinstance(node, ast.ImportFrom) and node.level for node in module.body):
        return None
    base = root / "src"
    is_layout = script.parent != base and script.is_relative_to(base)
    if not is_layout or (base / "__init__.py").exists():
        base = root
    return ".".join(script.relative_to(base).with_suffix("").parts)


def add_search_path(draft: Draft, root: Path, script: Path, module: ast.Module) -> None:
    """Let a script import its project's packages, which by hand are found by being installed."""
    imports = (node for node in ast.walk(module) if isinstance(node, (ast.Import, ast.ImportFrom)))
    tops = {
        str(name).partition(".")[0]
        for node in imports
        for name in (
            [node.module] if isinstance(node, ast.ImportFrom) else [a.name for a in node.names]
        )
    }

    if name := module_name(root, script, module):
        tops.add(name.partition(".")[0])

    def provides(folder: Path, top: str) -> bool:
        return (folder / f"{top}.py").exists() or any((folder / top).glob("*.py"))

    for place in (".", "src"):
        if any(provides(root / place, top) and not provides(script.parent, top) for top in tops):
            draft.set(
                "env.PYTHONPATH", place, "The script imports its project's packages from here."
            )
            return


def add_requirements(draft: Draft, root: Path) -> None:
    """Have the environment built from the project's own list of packages, if it has one."""
    project = root / "pyproject.toml"
    declares = False
    with suppress(BadInput):
        declares = "dependencies" in read_project(project).get("project", {})
    listed = [root / "uv.lock"] if project.exists() else []
    listed += [root / "requirements.txt", *([project] if declares else [])]
    conda = [root / "environment.yml", root / "environment.yaml"]
    if file := next(filter(Path.is_file, listed), None):
        draft.inferred.append(f"Its packages are listed in {file.name}.")
        draft.set("environment.requirements", file, "A venv is built from this, once.")
        if file.name != "uv.lock":
            draft.set(
                "environment.inherit",
                True,
                "What is installed here already is not installed again.",
            )
    elif file := next(filter(Path.is_file, conda), None):
        draft.inferred.append(f"Its packages are listed in {file.name}.")
        draft.set("environment.conda", file, "An environment is built from this, once.")
    elif is_project(root):
        draft.inferred.append(
            "Found no list of its packages, so it runs with those installed here. To name them, set "
            "environment.requirements."
        )
