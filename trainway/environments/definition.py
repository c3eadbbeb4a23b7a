"""What an environment is made of, and the digest that names it."""

from __future__ import annotations

import importlib.metadata
import platform
import re
import sys
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from pydantic import BaseModel

from trainway import snapshots
from trainway.errors import BadInput
from trainway.files import digest_of, file_digest
from trainway.home import Home
from trainway.spec import model as settings
from trainway.spec.yaml_text import decode_text

_INCLUDE = re.compile(r"(?:-r|-c|--requirement|--constraint)[\s=]*(.+)")
_LOCAL = re.compile(r"(?:(?:-e|--editable)[\s=]*|[\w.\[\],-]+\s*@\s*)?(?:file://)?([^\[;]+).*")


@dataclass(frozen=True)
class Definition:
    digest: str
    requirements: Path | None = None  # without it, this interpreter as it is
    also: tuple[str, ...] = ()  # what Trainway needs there
    inherit: bool = False


class Environment(BaseModel):
    digest: str
    python: str
    packages: list[str]


def define(environment: settings.Environment, needs: Sequence[str], home: Home) -> Definition:
    """`needs` names the packages that the recipe imports on the compute side."""
    interpreter = [
        sys.implementation.name,
        platform.python_version(),
        sys.platform,
        platform.machine(),
    ]
    if not environment.requirements:
        return Definition(digest_of([interpreter, installed_packages()]))
    file = Path(environment.requirements)
    also = () if environment.inherit else tuple(_with_supported_range(name) for name in needs)
    base = [sys.prefix, installed_packages()] if environment.inherit else None
    digest = digest_of([interpreter, list(_contents(file, home, set())), also, base])
    return Definition(digest, file, also, environment.inherit)


def installed_packages(paths: list[str] | None = None) -> list[str]:
    """Names and versions only, since a package's URL may hold credentials or private paths."""
    found: dict[str, str] = {}
    for package in importlib.metadata.distributions(path=paths or sys.path):
        about = package.metadata
        if "Name" in about:
            found.setdefault(re.sub(r"[-_.]+", "-", about["Name"]).lower(), about["Version"])
    return [f"{name}=={version}" for name, version in sorted(found.items())]


def _with_supported_range(name: str) -> str:
    declared = (
        line.partition(";")[0].strip() for line in importlib.metadata.requires("trainway") or []
    )
    return next((line for line in declared if re.match(rf"{name}\b(?!-)", line)), name)


def _contents(file: Path, home: Home, seen: set[Path]) -> Iterator[str]:
    """The lines that matter, with the content of the files and folders that they name."""
    if not file.is_file():
        raise BadInput(f"The requirements file {file} does not exist.")
    seen.add(file.resolve())
    for raw in decode_text(file.read_bytes()).splitlines():
        line = re.sub(r"(^|\s)#.*", "", raw).strip()
        if not line:
            continue
        if re.fullmatch(r"trainway\s*(\[.*\])?\s*([<>=!~].*)?", line, re.I):
            raise BadInput(
                f"{file} lists trainway, which is on no package index.",
                "Remove that line: Trainway travels with every job.",
            )
        yield line
        if (include := _INCLUDE.fullmatch(line)) and "://" not in include[1]:
            if (included := file.parent / include[1]).resolve() not in seen:
                yield from _contents(included, home, seen)
        elif (local := _LOCAL.fullmatch(line)) and re.search(r"^\.|/|\.whl$", local[1].strip()):
            path = file.parent / local[1].strip()
            if path.is_file():
                yield file_digest(path)
            elif path.is_dir():
                built = (path / "build", *path.rglob("*.egg-info"))  # pip leaves these there
                yield snapshots.digest(snapshots.user_files(path, home, built))
