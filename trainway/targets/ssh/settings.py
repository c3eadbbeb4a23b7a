"""A profile's keys for hosts over SSH."""

from __future__ import annotations

import shlex
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated

from pydantic import AfterValidator, BeforeValidator, Field

from trainway.spec.fields import Text
from trainway.spec.issues import ValidationIssue
from trainway.targets.machine import MachineProfile
from trainway.targets.profile import Setup, as_list
from trainway.targets.shell import setup_lines


def destination_of(host: str) -> tuple[str, ...]:
    """Split one of `hosts` into ssh's arguments, with the destination last.

    Clouds print lines like `ssh root@1.2.3.4 -p 2222`, so the destination may stand anywhere.
    """
    words, options, names = shlex.split(host), [], []
    rest = iter(words[1:] if words[:1] == ["ssh"] and words[1:] else words)
    for word in rest:
        if not word.startswith("-"):
            names.append(word)
        elif len(word) == 2 and word[1] in "BbcDEeFIiJLlmOoPpQRSWw":  # These take a value.
            options += [word, next(rest, "")]
        else:
            options.append(word)
    if len(names) != 1 or not all(options):
        raise ValueError("name one host, with any options, like box or -p 2222 root@203.0.113.7")
    return *options, names[0]


def _check_host(host: str) -> str:
    destination_of(host)
    return host


class SshProfile(MachineProfile):
    hosts: Annotated[
        list[Annotated[Text, AfterValidator(_check_host)]],
        BeforeValidator(as_list, str | list[str]),
    ] = Field(default_factory=list)
    """The machines, each as `ssh` takes it, like `box` or `-p 2222 root@203.0.113.7`."""
    setup: Setup = None
    """Lines of bash that run before anything else, or the path of a file to source."""

    private_keys = ("hosts", "storage")

    def resolved(self, folder: Path) -> SshProfile:
        """Return the profile as it is: its paths are the hosts'."""
        return self.model_copy(update={"storage": (self.storage or "").rstrip("/") or self.storage})

    def issues(self) -> Iterator[ValidationIssue]:
        if not self.hosts:
            yield ValidationIssue("hosts", self.hosts, "name at least one host.")
        if len(set(map(destination_of, self.hosts))) < len(self.hosts):
            yield ValidationIssue("hosts", self.hosts, "a host is named twice.")
        storage = self.storage or ""
        if not storage.startswith("/") or "/$" in storage:
            problem = "give the full path of a folder on the hosts, without ~ or variables."
            yield ValidationIssue("storage", self.storage, problem)
        if not storage.isprintable() or ":" in storage:
            yield ValidationIssue(
                "storage", storage, "search paths cannot hold its `:` or line break."
            )
        if "/" in (self.python or "") and not str(self.python).startswith("/"):
            yield ValidationIssue(
                "python", self.python, "give its full path on the hosts, without ~."
            )

    def shell_lines(self, **more: str) -> list[str]:
        """Render the lines that set a shell up as the profile says, and export its variables and `more`."""
        exports = [f"export {name}={shlex.quote(text)}" for name, text in (self.env | more).items()]
        return ["set -eo pipefail", *setup_lines(self.setup), *exports]
