"""Turning a `pyproject.toml` or a `uv.lock` into a requirements file.

The project itself is not installed, since a job runs in a copy of its code.
"""

from __future__ import annotations

import subprocess
from pathlib import Path
from typing import Any

import tomllib

from trainway.core.errors import BadInput
from trainway.core.files import digest_of, file_digest, write_atomically
from trainway.core.home import Home
from trainway.core.privacy import redact


def read_project(file: Path) -> dict[str, Any]:
    """Read a `pyproject.toml`, or raise `BadInput` with what is wrong in it."""
    try:
        return tomllib.loads(file.read_text("utf-8-sig"))
    except (OSError, ValueError) as error:
        raise BadInput(f"Cannot read {file}: {error}.", code="environment.bad_project") from None


def as_requirements(file: Path, home: Home) -> Path:
    """Return a requirements file that stands for `file`, which may be one already."""
    if file.name not in ("pyproject.toml", "uv.lock") or not file.is_file():
        return file
    project = read_project(settings := file.with_name("pyproject.toml"))
    key = digest_of([file.name, file_digest(file), file_digest(settings)])
    made = home / "cache" / f"requirements-{key[:32]}" / "requirements.txt"
    if not made.exists():
        indexes = project.get("tool", {}).get("uv", {}).get("index", [])
        lines = [f"--extra-index-url {index['url']}" for index in indexes if "url" in index]
        lines += _locked(file) if file.name == "uv.lock" else _declared(file, project)
        write_atomically(made, "".join(f"{line}\n" for line in lines))
    return made


def _declared(file: Path, project: dict[str, Any]) -> list[str]:
    if "dependencies" not in project.get("project", {}):
        raise BadInput(
            f"{file} has no `dependencies` under [project].",
            "Give a requirements file, as from `poetry export` or `pip freeze`.",
            code="environment.bad_project",
        )
    return project["project"]["dependencies"]


def _locked(file: Path) -> list[str]:
    from uv import find_uv_bin  # noqa: PLC0415 (an exported server has no uv)

    argv = [find_uv_bin(), "export", "--frozen", "--offline", "--quiet", "--color", "never"]
    argv += ["--no-dev", "--no-hashes", "--no-header", "--no-annotate", "--no-emit-workspace"]
    done = subprocess.run(argv, cwd=file.parent, capture_output=True, text=True)
    if done.returncode:
        raise BadInput(
            f"uv cannot read {file}: {' '.join(redact(done.stderr).split())[:500]}",
            "Run `uv lock` there.",
            code="environment.bad_project",
        )
    lines = (line.removeprefix("-e ") for line in done.stdout.splitlines())
    return [f"{file.parent}/{line}" if line.startswith(".") else line for line in lines]
