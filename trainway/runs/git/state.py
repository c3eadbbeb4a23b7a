"""A run's commit, branch, remote and uncommitted difference, in its record and in MLflow."""

from __future__ import annotations

import os
import shutil
from collections.abc import Mapping
from pathlib import Path

from trainway.core.files import write_atomically
from trainway.core.formatting import one_line
from trainway.runs.git.repository import without_credentials
from trainway.runs.results import GitState
from trainway.tracking import tag_names as names

PATCH_FILE = "uncommitted.diff"  # in the run's folder, and among its artifacts
MAX_TEXT = 500


def to_tags(git: GitState | None) -> dict[str, str]:
    """Return the state as MLflow's own tags."""
    if not git:
        return {}
    tags = {
        names.GIT_COMMIT_TAG: git.commit,
        names.GIT_BRANCH_TAG: git.branch,
        names.GIT_REMOTE_TAG: git.remote,
        names.GIT_DIRTY_TAG: str(git.dirty).lower(),
    }
    return {name: value[:MAX_TEXT] for name, value in tags.items() if value}


def from_tags(tags: Mapping[str, str]) -> GitState | None:
    """Read the state from the tags of a run or a version, which anyone may have written."""

    commit, branch, remote = (
        one_line(tags.get(name, ""))[:MAX_TEXT] or None
        for name in (names.GIT_COMMIT_TAG, names.GIT_BRANCH_TAG, names.GIT_REMOTE_TAG)
    )
    if not (commit or branch):
        return None
    dirty = tags.get(names.GIT_DIRTY_TAG, "").lower() == "true"
    remote = remote and without_credentials(remote)
    return GitState(commit=commit, branch=branch, remote=remote, dirty=dirty)


def describe_for_card(tags: Mapping[str, str]) -> dict[str, str]:
    """Return the rows of a model card's lineage, from its version's tags."""
    if not (git := from_tags(tags)):
        return {}
    return {
        "Git commit": git.commit or "",
        "Git branch": git.branch or "",
        "Git remote": git.remote or "",
        "Uncommitted changes": f"{PATCH_FILE}, among the run's artifacts" if git.dirty else "",
    }


def store_patch(folder: Path, patch: bytes) -> None:
    """Keep the uncommitted difference in a run's folder."""
    write_atomically(folder / PATCH_FILE, patch, durable=False)


def copy_patch(original: Path, folder: Path) -> None:
    """Give a run's folder the uncommitted difference of the run whose code it has, if there is one."""
    if os.path.isfile(original / PATCH_FILE):
        folder.mkdir(parents=True, exist_ok=True)
        shutil.copy(original / PATCH_FILE, folder)
