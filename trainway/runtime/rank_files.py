"""Where ranks keep their files, so that no folder that is polled grows with the size of the job.

attempts/0001/rank-0.log           the files of the first node's ranks
attempts/0001/signals/             what every rank polls, which is usually empty
ranks/0001/node-1/rank-8.log       those of each other node, which the driver never polls
ranks/0001/node-1/node.txt         that node's heartbeat
ranks/0001/ended/8-0               an empty file for each rank there that has ended, with its status
"""

from __future__ import annotations

import os
from pathlib import Path

from trainway.core.files import read_json
from trainway.runtime.shared_files import names_in

VARIABLE = "TRAINWAY_RANK_DIR"
OTHER_NODES = "ranks"


def _others(attempt: Path) -> Path:
    return attempt.parents[1] / OTHER_NODES / attempt.name


def prepare(attempt: Path, nodes: int) -> None:
    """Create an attempt's folders.

    Call it before the ranks start, since NFS would remember that a folder was absent.
    """
    (attempt / "signals").mkdir(parents=True, exist_ok=True)
    for node in range(1, nodes):
        node_folder(attempt, node).mkdir(parents=True, exist_ok=True)
    if nodes > 1:
        (_others(attempt) / "ended").mkdir(exist_ok=True)


def node_folder(attempt: Path, node: int) -> Path:
    return _others(attempt) / f"node-{node}" if node else attempt


def rank_folder(attempt: Path) -> Path:
    """Return the folder for the files of the rank that this process belongs to."""
    return Path(os.environ.get(VARIABLE, attempt))


def folders(attempt: Path) -> list[Path]:
    """List the folders that hold an attempt's rank files, one for each node."""
    return [attempt, *_others(attempt).glob("node-*")]


def by_rank(attempt: Path, kind: str) -> dict[int, Path]:
    """Find each rank's file of a kind, such as `exit.json`, in the ranks' order."""
    found = (path for folder in folders(attempt) for path in folder.glob(f"rank-*.{kind}"))
    return dict(sorted((rank_of(path.name), path) for path in found))


def rank_of(name: str) -> int:
    return int(name.removeprefix("rank-").partition(".")[0])


def mark_ended(attempt: Path, folder: Path, rank: int, code: int) -> None:
    """Mark a rank on another node than the first as ended.

    Call it after its exit record is written in `folder`.
    """
    if folder != attempt:
        (_others(attempt) / "ended" / f"{rank}-{code}").touch()


def exit_codes(attempt: Path) -> list[int]:
    """List the exit statuses of the ranks that have ended.

    While none has, this reads two folders at any size.
    """
    first = [read_json(path)["code"] for path in attempt.glob("rank-*.exit.json")]
    return first + [int(name.partition("-")[2]) for name in names_in(_others(attempt) / "ended")]


def signal_ranks(attempt: Path, number: int) -> None:
    """Ask each rank to signal its program. Launchers differ in what they pass on, or die of."""
    (attempt / "signals").mkdir(exist_ok=True)
    (attempt / "signals" / f"{len(signals_in(attempt)):04}-{int(number)}").touch()


def signals_in(attempt: Path) -> list[int]:
    """List the signals that the ranks have been asked to send, oldest first."""
    return [int(name.partition("-")[2]) for name in sorted(names_in(attempt / "signals"))]
