"""A lock on a registered model that holds between homes, kept in the model's own tags.

MLflow cannot compare and swap. So a process sets a tag of its own and then reads all tags: it holds
the lock only if it sees no other claim. Of two that claim at once, at least one sees the other.
"""

from __future__ import annotations

import random
import secrets
import time
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

from trainway.core.caches import read_cached, write_cached

if TYPE_CHECKING:
    from mlflow import MlflowClient

PREFIX = "trainway.claim."
STALE_SECONDS = 60  # by the waiting process's clock, after which a claim's owner counts as dead


class Claim:
    """A process's claim to the lock on one registered model.

    Hold the home's lock on it meanwhile.

    Args:
        client: A client of the store that has the model.
        name: The model's name.
        memo: A file of the home, by which a process knows the claim of one that was killed here.
    """

    def __init__(self, client: MlflowClient, name: str, memo: Path) -> None:
        self.client, self.name, self.memo = client, name, memo
        self.tag = ""

    def acquire(self) -> None:
        """Wait until this is the only claim, removing any that have gone stale."""
        if left_behind := read_cached(self.memo):
            self._remove(left_behind)
        first_seen: dict[str, float] = {}
        while True:
            if not (others := self._claims()):
                # A new name each time, so that a claim which is made again does not look old.
                self.tag = PREFIX + secrets.token_hex(8)
                write_cached(self.memo, self.tag)
                self.client.set_registered_model_tag(self.name, self.tag, "promoting")
                if self._claims() == {self.tag}:
                    return
                self._remove(self.tag)
            for other in others:
                if (
                    time.monotonic() - first_seen.setdefault(other, time.monotonic())
                    > STALE_SECONDS
                ):
                    self._remove(other)
            time.sleep(random.uniform(0.05, 0.5))

    def is_held(self) -> bool:
        """Tell whether the claim stands.

        It falls once another process has taken this one for dead.
        """
        return self.tag in self._claims()

    def release(self) -> None:
        self._remove(self.tag)
        self.memo.unlink(missing_ok=True)

    def _claims(self) -> set[str]:
        tags = self.client.get_registered_model(self.name).tags
        return {tag for tag, value in tags.items() if tag.startswith(PREFIX) and value}

    def _remove(self, tag: str) -> None:
        """Remove a claim's tag.

        It is emptied first, since a server may let a user set tags but not delete them.
        """
        from mlflow.exceptions import MlflowException  # noqa: PLC0415 (start-up time)

        self.client.set_registered_model_tag(self.name, tag, "")
        with suppress(MlflowException):
            self.client.delete_registered_model_tag(self.name, tag)
