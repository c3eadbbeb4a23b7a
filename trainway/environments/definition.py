"""What an environment is made of, and the digest that names it."""

from __future__ import annotations

import importlib.metadata
import platform
import re
import sys
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from pydantic import BaseModel

from trainway.core.errors import BadInput
from trainway.core.files import digest_of, file_digest
from trainway.core.home import Home
from trainway.core.text import decode_text
from trainway.environments import snapshots
from trainway.environments.installed import installed_packages
from trainway.spec import model as settings

_INCLUDE = re.compile(r"(?:-r|-c|--requirement|--constraint)[\s=]*(.+)")
_LOCAL = re.compile(r"(?:(?:-e|--editable)[\s=]*|[\w.\[\],-]+\s*@\s*)?(?:file://)?([^\[;]+).*")


@dataclass(frozen=True)
class Definition:
    """The inputs from which a target builds or finds an environment."""

    digest: str
    requirements: Path | None = None  # without it, this interpreter as it is
    also: tuple[str, ...] = ()  # what Trainway needs there
    inherit: bool = False
    conda: Path | None = None
    image: str | None = None
    dockerfile: Path | None = None
    needs: tuple[str, ...] = ()  # what a build from nothing would install
    files: dict[str, Path] = field(default_factory=dict)  # that a build reads, from its folder
    outside: tuple[Path, ...] = ()  # that it reads from elsewhere
    unknown_imports: tuple[str, ...] = ()  # of a script, which no package here provides

    @property
    def gap(self) -> str | None:
        """The reason why `needs` would not be enough to build from, if there is one."""
        if not self.unknown_imports:
            return None
        return (
            f"it imports {', '.join(self.unknown_imports)}, and no package here says what provides "
            "that. Install it here, or list the packages in environment.requirements."
        )

    @property
    def is_built(self) -> bool:
        """Whether the spec names a file to build the environment from."""
        return bool(self.requirements or self.conda or self.dockerfile)


class Environment(BaseModel):
    """An environment that exists on a target: its interpreter, its packages and any image."""

    digest: str
    python: str
    packages: list[str]
    image: str | None = None


def without_upgrades(packages: list[str]) -> list[str]:
    """Pin Trainway to its first version in a list of packages, for use in a digest.

    Jobs run a snapshot and not the installed Trainway, so upgrading it changes no environment.
    """
    return ["trainway==0.1.0" if pin.startswith("trainway==") else pin for pin in packages]


def define(environment: settings.Environment, needs: Sequence[str], home: Home) -> Definition:
    """Describe the environment that a spec asks for, and compute its digest.

    `needs` names the packages that the recipe imports on the compute side.
    """
    interpreter = [
        sys.implementation.name,
        platform.python_version(),
        sys.platform,
        platform.machine(),
    ]
    ranged = tuple(_with_supported_range(name) for name in dict.fromkeys(needs))
    if environment.image:
        return Definition(digest_of(environment.image), image=environment.image, needs=ranged)
    if environment.dockerfile:
        file = Path(environment.dockerfile)
        context = snapshots.user_files(file.parent, home) | {file.name: file}
        return Definition(snapshots.digest(context), dockerfile=file, needs=ranged, files=context)
    if not (given := environment.requirements or environment.conda):
        return Definition(
            digest_of([interpreter, without_upgrades(installed_packages())]), needs=ranged
        )
    from trainway.environments.projects import as_requirements  # noqa: PLC0415 (jobs lack uv)

    file = as_requirements(Path(given), home)
    read: set[Path] = set()
    also = () if environment.inherit else ranged
    base = [sys.prefix, without_upgrades(installed_packages())] if environment.inherit else None
    digest = digest_of([interpreter, list(_contents(file, home, read)), also, base])
    folder, kind = file.parent.resolve(), "conda" if environment.conda else "requirements"
    inside = {p.relative_to(folder).as_posix(): p for p in read if p.is_relative_to(folder)}
    return Definition(
        digest,
        also=also,
        inherit=environment.inherit,
        needs=ranged,
        files=inside | {file.name: file},
        outside=tuple(sorted(read - {*inside.values(), file.resolve()})),
        **{kind: file},  # type: ignore[arg-type]
    )


def _with_supported_range(name: str) -> str:
    """Add to a package's name the range of versions that Trainway declares for it."""
    declared = (
        line.partition(";")[0].strip() for line in importlib.metadata.requires("trainway") or []
    )
    return next((line for line in declared if re.match(rf"{name}\b(?!-)", line)), name)


def _contents(file: Path, home: Home, seen: set[Path]) -> Iterator[str]:
    """Yield a requirements file's lines, and the content of the files and folders that they name."""
    if not file.is_file():
        raise BadInput(
            f"The requirements file {file} does not exist.", code="environment.no_requirements_file"
        )
    seen.add(file.resolve())
    for raw in decode_text(file.read_bytes()).splitlines():
        line = re.sub(r"(^|\s)#.*", "", raw).strip()
        if not line:
            continue
        if re.fullmatch(r"(- )?trainway\s*(\[.*\])?\s*([<>=!~].*)?", line, re.I):
            raise BadInput(
                f"{file} lists trainway, which is on no package index.",
                "Remove that line: Trainway travels with every job.",
                code="environment.trainway_in_requirements",
            )
        yield line
        line = line.removeprefix("- ")  # a conda file lists pip's requirements so
        if (include := _INCLUDE.fullmatch(line)) and "://" not in include[1]:
            if (included := file.parent / include[1]).resolve() not in seen:
                yield from _contents(included, home, seen)
        elif (local := _LOCAL.fullmatch(line)) and re.search(r"^\.|/|\.whl$", local[1].strip()):
            path = file.parent / local[1].strip()
            if path.is_file():
                seen.add(path.resolve())
                yield file_digest(path)
            elif path.is_dir():
                built = (path / "build", *path.rglob("*.egg-info"))  # pip leaves these there
                files = snapshots.user_files(path, home, built)
                seen.update(part.resolve() for part in files.values())
                yield snapshots.digest(files)
