"""Asking git about a working tree, without changing it."""

from __future__ import annotations

import os
import re
import subprocess
from dataclasses import dataclass
from pathlib import Path

from trainway.core.credentials import find_credential

TIMEOUT_SECONDS = 30
# A git hook that starts a run has set these, for its own repository.
LOCATING_VARIABLES = ("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE", "GIT_COMMON_DIR")
# Whatever the user's configuration, a patch applies, and shows no file that git keeps encrypted.
DIFF = ("diff", "--no-color", "--no-ext-diff", "--no-textconv", "--no-renames", "--submodule=short")
DIFF_PREFIXES = ("--src-prefix=a/", "--dst-prefix=b/")


class GitError(Exception):
    """Git is absent, refuses the repository, or does not answer in time."""


@dataclass(frozen=True)
class Repository:
    """A working tree. Each method raises `GitError` if git cannot answer."""

    root: Path

    @classmethod
    def around(cls, folder: Path) -> Repository | None:
        """Find the repository that holds a folder, unless it ignores that folder."""
        root = next(
            (one for one in (folder, *folder.parents) if os.path.exists(one / ".git")), None
        )
        if root is None:
            return None
        found = cls(root)
        is_ignored = folder != root and found._ask("check-ignore", "--", str(folder))
        return None if is_ignored else found

    def _run(self, *arguments: str) -> bytes:
        env = {name: text for name, text in os.environ.items() if name not in LOCATING_VARIABLES}
        try:
            done = subprocess.run(
                ["git", "--no-optional-locks", "-c", "core.fsmonitor=", *arguments],
                cwd=self.root,
                env=env,
                stdin=subprocess.DEVNULL,
                capture_output=True,
                timeout=TIMEOUT_SECONDS,
            )
        except subprocess.TimeoutExpired:
            raise GitError(f"git did not answer in {TIMEOUT_SECONDS} seconds") from None
        except OSError as error:
            raise GitError(f"git cannot be run: {error.strerror}") from None
        if done.returncode not in (0, 1):  # 1 is the answer "no", or "they differ".
            raise GitError(done.stderr.decode(errors="replace").strip().partition("\n")[0])
        return done.stdout

    def _ask(self, *arguments: str) -> str | None:
        return self._run(*arguments).decode(errors="replace").strip() or None

    def _list(self, *arguments: str) -> list[str]:
        listed = self._run("--literal-pathspecs", *arguments)
        return [os.fsdecode(name) for name in listed.split(b"\0") if name]

    def commit(self) -> str | None:
        """Return the commit that is checked out, or None before the first."""
        return self._ask("rev-parse", "--quiet", "--verify", "HEAD")

    def branch(self) -> str | None:
        """Return the branch that is checked out, or None for a detached head."""
        name = self._ask("symbolic-ref", "--quiet", "HEAD")
        return name and name.removeprefix("refs/heads/")

    def remote(self, branch: str | None) -> str | None:
        """Return the address of the branch's remote, or else of `origin` or the first, without credentials."""
        followed = branch and self._ask("config", "--get", f"branch.{branch}.remote")
        for name in filter(None, [followed, "origin", *(self._ask("remote") or "").split()]):
            if url := self._ask("config", "--get", f"remote.{name}.url"):
                return without_credentials(url)
        return None

    def empty_tree(self) -> str:
        """Return what stands in for the commit before the first."""
        return self._ask("hash-object", "-t", "tree", os.devnull) or ""

    def changed_files(self, base: str) -> list[str]:
        """List the tracked files that differ from `base`, whether they are staged or not."""
        return self._list(*DIFF, "--ignore-submodules=untracked", "--name-only", "-z", base, "--")

    def untracked_files(self, folder: Path) -> list[str]:
        """List the files below a folder that git neither tracks nor ignores."""
        return self._list("ls-files", "--others", "--exclude-standard", "-z", "--", str(folder))

    def patch(self, name: str, base: str | None) -> bytes:
        """Return one file's difference from `base`, which is None for an untracked file."""
        sides = (base, "--", name) if base else ("--no-index", "--", os.devnull, name)
        return self._run("--literal-pathspecs", *DIFF, *DIFF_PREFIXES, *sides)


def without_credentials(url: str) -> str | None:
    """Remove the login and the query from a remote's address. A token may stand as its user's name."""
    if "://" in url:
        url = re.sub(r"(?<=://)(?!git@[^@]*$).*@", "", url)
        url = re.split(r"[?#]", url)[0]
    else:  # as in git@host:path
        url = re.sub(r"^[^/@]*:[^/@]*@(?=[^/]*:)", "", url)
    return None if find_credential(url) else url
