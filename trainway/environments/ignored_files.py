"""Which of the files that git ignores a script's copy of the code has all the same.

By hand, a script reads local settings and small prepared data that are not committed. Without them it
might train otherwise, and say nothing. What earlier runs have written must not come along, though.
"""

from __future__ import annotations

import os
import re
from collections import defaultdict
from collections.abc import Callable, Iterator
from functools import cache, partial
from itertools import islice
from pathlib import Path

from pathspec import GitIgnoreSpec

from trainway.core.home import Home
from trainway.environments import snapshots
from trainway.environments.secret_files import secret_in

# For an ignored folder, or the ignored files of one folder; and for all of them together.
MAX_GROUP_BYTES, MAX_GROUP_FILES, MAX_BYTES = 16 * 2**20, 1000, 64 * 2**20
MAX_LISTED = 5000  # of the files that are left out
OF_TOOLS = GitIgnoreSpec.from_lines(
    [
        *snapshots.IGNORED_FILES,
        ".*/",
        "*.egg-info/",
        "build/",
        "dist/",
        "htmlcov/",
        "node_modules/",
        ".coverage*",
        "*.swp",
        "*~",
    ]
)
OF_EARLIER_RUNS = GitIgnoreSpec.from_lines(
    [
        *(
            "log/",
            "logs/",
            "*_logs/",
            "out/",
            "out-*/",
            "output/",
            "outputs/",
            "multirun/",
            "runs/",
        ),
        *(
            "results/",
            "checkpoints/",
            "checkpoint-*/",
            "wandb/",
            "mlruns/",
            "mlartifacts/",
            "mlflow.db",
        ),
        *("*.log", "*.out", "*.tfevents.*", "metrics.json", "metrics.csv", "results.csv"),
    ]
)
WEIGHTS = re.compile(r"\.(pt|pth|pth\.tar|ckpt|safetensors|keras|onnx)$")


def with_ignored(folder: Path, home: Home, leave_out: tuple[Path, ...]) -> snapshots.UserFiles:
    """List a script's files: those that git would take, and the small ignored ones without a secret.

    A folder's ignored files of one type are taken together or not at all, since a part of a dataset would pass
    for the whole.
    """
    files, room = snapshots.user_files(folder, home, leave_out), MAX_BYTES
    skipped = {path.resolve() for path in (home.root, *leave_out)} - {folder.resolve()}
    groups: dict[tuple[Path, str], list[Path]] = defaultdict(list)
    rules_in = cache(partial(snapshots.own_rules, folder))
    for top in files.ignored:
        group = groups[(top, "/") if top.is_dir() else (top.parent, top.suffix)]
        group += islice(_files_in(top, skipped, rules_in), MAX_LISTED)
    of_earlier_runs: list[str] = []
    for (place, kind), paths in sorted(groups.items(), key=lambda group: _size_of(group[1])):
        named = {path.relative_to(folder).as_posix(): path for path in paths}
        kept = {
            name: named.pop(name)
            for name, path in list(named.items())
            if snapshots.verdict_on(path, rules_in(path.parent)) is False
        }
        of_earlier_runs += filter(OF_EARLIER_RUNS.match_file, named)
        inputs = {
            name: path for name, path in named.items() if not OF_EARLIER_RUNS.match_file(name)
        }
        wanted = {name: path for name, path in inputs.items() if not WEIGHTS.search(name)}
        size = _size_of(list(wanted.values()))
        if (
            size > min(room, MAX_GROUP_BYTES)
            or len(wanted) > MAX_GROUP_FILES
            or len(paths) >= MAX_LISTED
        ):
            wanted, size = {}, 0
        room -= size
        for name, path in (wanted | kept).items():
            parts = (folder / part for part in (Path(name), *Path(name).parents[:-1]))
            rules = rules_in(path.parent)
            if any(
                secret_in(one) and not snapshots.is_explicitly_kept(one, rules) for one in parts
            ):
                files.secrets.append(name)
                files.left_out.append(name)
            else:
                files[name] = path
        if lacking := [name for name in inputs if name not in wanted]:
            files.left_out += lacking
            is_whole = kind == "/" and not (wanted or kept)
            files.too_large += [f"{place.relative_to(folder).as_posix()}/"] if is_whole else lacking
    files.left_out = [*files.left_out, *of_earlier_runs][:MAX_LISTED]
    return files


def _files_in(
    path: Path, skipped: set[Path], rules_in: Callable[[Path], snapshots.Rules]
) -> Iterator[Path]:
    """Yield a file or a folder's files, but none of tools, environments, `skipped` and `.trainwayignore`."""
    if snapshots.verdict_on(path, rules_in(path.parent)):
        return
    real = Path(os.path.realpath(path))
    if real in skipped or OF_TOOLS.match_file(path.name + ("/" if path.is_dir() else "")):
        return
    if path.is_file() and os.access(path, os.R_OK):
        yield path
    elif path.is_dir() and os.access(path, os.R_OK | os.X_OK) and not snapshots.is_generated(path):
        for inside in sorted(path.iterdir()):
            yield from _files_in(inside, skipped | {real}, rules_in)


def _size_of(paths: list[Path]) -> int:
    return sum(path.stat().st_size for path in paths)
