"""Immutable copies of code, named by their digest."""

from __future__ import annotations

import marshal
import os
import re
import shutil
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Literal

from pathspec import GitIgnoreSpec

from trainway.core.caches import build_cached_folder, is_cached
from trainway.core.errors import BadInput
from trainway.core.files import digest_of, file_digest
from trainway.core.home import Home
from trainway.environments.secret_files import secret_in
from trainway.runtime import checkpoint_files

MAX_BYTES = 200 * 2**20
MAX_FILES = 20_000
PYC_HEADER_BYTES = 16
EXPORT_LIST = ".trainway-export"  # the files that `--dry-run --output` has written beside it
IGNORE_FILES = (".gitignore", ".trainwayignore", EXPORT_LIST)
IGNORED_FILES = [".git", "__pycache__/", "*.pyc", ".DS_Store", ".ipynb_checkpoints/", ".*_cache/"]
NEVER = GitIgnoreSpec.from_lines([*IGNORED_FILES, EXPORT_LIST])

Files = dict[str, Path]
Rules = list[tuple[Path, GitIgnoreSpec]]  # by the file that holds them


class UserFiles(Files):
    """A folder's files by name.

    Attributes:
        secrets: Those that were left out for holding one.
        ignored: The files and folders that only git's rules leave out.
        too_large: Those among them that a script's copy lacks, though they may be inputs.
        left_out: Each ignored file that a script's copy lacks.
    """

    def __init__(self) -> None:
        super().__init__()
        self.secrets: list[str] = []
        self.ignored: list[Path] = []
        self.too_large: list[str] = []
        self.left_out: list[str] = []

    def warnings(self) -> Iterator[str]:
        if self.too_large:
            more = f" and {len(self.too_large) - 20} more" if len(self.too_large) > 20 else ""
            yield (
                f"The copy of the code leaves out ignored data and weights: {', '.join(self.too_large[:20])}"
                f"{more}. The run fails if it opens one. List them in .trainwayignore to silence this."
            )
        if self.secrets:
            more = f" and {len(self.secrets) - 20} more" if len(self.secrets) > 20 else ""
            yield (
                f"The copy of the code leaves out what may hold secrets: {', '.join(self.secrets[:20])}"
                f"{more}. To keep a file that holds none, add the line !NAME to .trainwayignore."
            )


def library_files() -> Files:
    """List the files of Trainway that travel with every job."""
    root = Path(__file__).parents[2]
    paths = [
        path for package in ("training", "trainway") for path in (root / package).rglob("*.py")
    ]
    return {path.relative_to(root).as_posix(): path for path in paths}


def user_files(
    folder: Path, home: Home, leave_out: tuple[Path, ...] = (), suffix: str = ""
) -> UserFiles:
    """List the files that git would take, without secrets, environments, checkpoints, the home and `leave_out`."""
    files = UserFiles()
    sizes: dict[str, int] = {}
    skipped = {path.resolve() for path in (home.root, *leave_out)} - {folder.resolve()}
    walked = _walk(folder, _rules_above(folder), skipped | {folder.resolve()}, suffix)
    for path, verdict in walked:
        name = path.relative_to(folder).as_posix()
        if verdict == "ignored":
            files.ignored.append(path)
            continue
        if verdict == "secret":
            files.secrets.append(name)
            continue
        files[name] = path
        top = name.partition("/")[0]
        sizes[top] = sizes.get(top, 0) + path.stat().st_size
        if len(files) > MAX_FILES or sum(sizes.values()) > MAX_BYTES:
            largest = max(sizes, key=sizes.__getitem__)
            raise BadInput(
                f"The code in {folder} is over the limit of {MAX_BYTES >> 20} MiB or "
                f"{MAX_FILES:,} files. The largest part so far is {largest}.",
                "List data and outputs in .gitignore or .trainwayignore. "
                "Data belongs in data.source.",
                code="environment.code_too_large",
            )
    return files


def _rules_in(folder: Path) -> Rules:
    paths = [folder / name for name in IGNORE_FILES if (folder / name).is_file()]
    texts = [path.read_text("utf-8-sig", errors="replace") for path in paths]
    return [
        (path, GitIgnoreSpec.from_lines(text.splitlines()))
        for path, text in zip(paths, texts, strict=True)
    ]


def _rules_above(folder: Path) -> Rules:
    """Collect the ignore rules of the enclosing repository, unless they ignore `folder` itself."""
    rules: Rules = []
    for below, parent in zip((folder, *folder.parents), folder.parents, strict=False):
        if (below / ".git").exists():
            return [] if _is_ignored(folder, rules) else rules
        rules = _rules_in(parent) + rules
    return []


def own_rules(root: Path, folder: Path) -> Rules:
    """Collect the rules for a folder in `root`, or for `root` itself, without git's."""
    between = [one for one in (*reversed(folder.parents), folder) if one.is_relative_to(root)]
    rules = _rules_above(root) + [rule for one in between for rule in _rules_in(one)]
    return [rule for rule in rules if rule[0].name != ".gitignore"]


def verdict_on(path: Path, rules: Rules) -> bool | None:
    """Return True if the rules ignore a path, False if a line `!PATH` keeps it, and otherwise None."""
    slash = "/" if path.is_dir() else ""
    verdicts = [
        spec.check_file(f"{path.relative_to(file.parent)}{slash}").include for file, spec in rules
    ]
    return next((verdict for verdict in reversed(verdicts) if verdict is not None), None)


def _is_ignored(path: Path, rules: Rules) -> bool:
    return verdict_on(path, rules) or NEVER.match_file(path.name + ("/" if path.is_dir() else ""))


def is_explicitly_kept(path: Path, rules: Rules) -> bool:
    """Tell whether a line `!NAME` names the very file. A pattern like `!*.json` does not."""
    lines = (str(pattern.pattern) for _, spec in rules for pattern in spec.patterns)
    return any(
        line.startswith("!") and re.split("[!/]", line.strip())[-1] == path.name for line in lines
    )


def _walk(
    folder: Path, rules: Rules, skipped: set[Path], suffix: str
) -> Iterator[tuple[Path, Literal["kept", "secret", "ignored"]]]:
    """Yield each file with that suffix, and what becomes of it. A folder that is not kept is not entered."""
    rules = rules + _rules_in(folder)
    for path in sorted(folder.iterdir()):
        if (real := Path(os.path.realpath(path))) in skipped:
            continue
        if _is_ignored(path, rules):
            if not _is_ignored(path, [rule for rule in rules if rule[0].name != ".gitignore"]):
                yield path, "ignored"
            continue
        is_wanted = path.name.endswith(suffix)
        if (is_wanted or path.is_dir()) and secret_in(path) and not is_explicitly_kept(path, rules):
            if is_wanted:
                yield path, "secret"
        elif path.is_file():
            if is_wanted:
                yield path, "kept"
        elif path.is_dir() and not is_generated(path):
            yield from _walk(path, rules, skipped | {real}, suffix)


def is_generated(folder: Path) -> bool:
    """Tell whether a folder is a virtual environment or a checkpoint.

    A new run would resume from a checkpoint that came with its code.
    """
    marks = (
        [checkpoint_files.MARKER]
        if checkpoint_files.parse_names([folder.name])
        else ["pyvenv.cfg", "conda-meta"]
    )
    return any((folder / name).exists() for name in marks)


def digest(files: Files) -> str:
    """Compute the digest of the files' names, contents and executable bits."""
    return digest_of(
        {n: [file_digest(p), bool(p.stat().st_mode & 0o100)] for n, p in files.items()}
    )


def is_intact(snapshot: Path) -> bool:
    """Tell whether a snapshot exists and is undamaged.

    A damaged one is removed. So is damaged bytecode, which Python would not replace.
    """
    for compiled in snapshot.rglob(f"*.{sys.implementation.cache_tag}.pyc"):
        try:
            marshal.loads(compiled.read_bytes()[PYC_HEADER_BYTES:])
        except (EOFError, ValueError, TypeError, SystemError, FileNotFoundError):
            compiled.unlink(missing_ok=True)
    return is_cached(snapshot)


def take_snapshot(home: Home, files: Files) -> Path:
    """Copy the files into a folder of the home that is named by their digest, and return that folder."""
    folder = home / "code" / digest(files)
    if not is_intact(folder):
        with build_cached_folder(folder) as scratch:
            for name, path in files.items():
                (scratch / name).parent.mkdir(parents=True, exist_ok=True)
                shutil.copyfile(path, scratch / name)
                (scratch / name).chmod(0o755 if path.stat().st_mode & 0o100 else 0o644)
    return folder
