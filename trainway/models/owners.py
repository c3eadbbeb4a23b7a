"""Whose a model version is, and telling them what someone else has done to it."""

from __future__ import annotations

import re
import secrets
import shlex
import time
from collections.abc import Iterable
from contextlib import suppress
from typing import TYPE_CHECKING

from trainway.core.errors import BadInput, TrainwayError
from trainway.core.home import Home
from trainway.spec.fields import NAME
from trainway.tracking.mlflow_store import explain_errors, find_mlflow_run, is_shared
from trainway.tracking.tag_names import (
    MLFLOW_PARENT_TAG,
    MLFLOW_USER_TAG,
    NOTICE_TAG,
    RUN_ID_TAG,
    USER_TAG,
)
from trainway.tracking.users import account_name, current_user, user_name

if TYPE_CHECKING:
    from mlflow import MlflowClient
    from mlflow.entities.model_registry import ModelVersion

Named = str | Iterable[str]  # the owners whom a command names


class Owners:
    """The owners of the versions in one registry."""

    def __init__(self, home: Home, client: MlflowClient, uri: str) -> None:
        self._home, self._client, self._uri = home, client, uri

    def is_from_this_home(self, version: ModelVersion) -> bool:
        """Tell whether this home made a version. All in its own store count as that."""
        run_id = version.tags.get(RUN_ID_TAG, "")
        return not is_shared(self._home, self._uri) or bool(
            re.fullmatch(NAME, run_id) and (self._home / "runs" / run_id / "run.json").exists()
        )

    def colleague_of(self, version: ModelVersion) -> str | None:
        """Name a version's owner, or return None if it is this person's or nobody's."""
        if self.is_from_this_home(version):
            return None
        if USER_TAG in version.tags:
            owner = user_name(version.tags[USER_TAG])
            return None if owner == current_user() else owner
        # Releases up to 0.2 and other tools name the owner only on the run, often by their account.
        try:
            run = find_mlflow_run(self._client, version.run_id or "")
        except BadInput:  # This person may not read it, so it is not theirs.
            return user_name(None)
        if not (run and MLFLOW_USER_TAG in run.data.tags):
            return None
        owner = user_name(run.data.tags[MLFLOW_USER_TAG])
        return None if owner in (current_user(), account_name()) else owner

    def require_named(self, versions: Iterable[ModelVersion], named: Named, action: str) -> None:
        """Raise `BadInput` unless each colleague who owns one of the versions is `named`."""
        given = [named] if isinstance(named, str) else list(named)
        owned = {self.colleague_of(one): f"{one.name}/{one.version}" for one in versions}
        owners = sorted(owner for owner in owned if owner)
        if missing := [owner for owner in owners if owner not in given]:
            flags = " ".join(f"--owner {shlex.quote(owner)}" for owner in owners)
            raise BadInput(
                f"{owned[missing[0]]} belongs to {missing[0]}.",
                f"To {action} all the same, add {flags}. Their run will show that you did.",
                code="registry.owner_not_named",
            )

    def notify(self, version: ModelVersion, verb: str, rest: str = "") -> None:
        """Leave a notice for a version's run, like "NAME retired its model, pets/3, on DATE."

        It goes on the version and on its MLflow run, since a person may be allowed to tag only one.
        """
        if self.is_from_this_home(version):
            return
        date = time.strftime("%Y-%m-%d %H:%M:%S UTC", time.gmtime())
        text = f"{current_user()} {verb} its model, {version.name}/{version.version}, on {date}."
        tag, text = (
            f"{NOTICE_TAG}{int(time.time())}-{secrets.token_hex(2)}",
            f"{text} {rest}".strip(),
        )
        with suppress(TrainwayError), explain_errors(self._uri):
            self._client.set_model_version_tag(version.name, str(version.version), tag, text)
        with suppress(TrainwayError), explain_errors(self._uri):
            if run := find_mlflow_run(self._client, version.run_id or ""):
                self._client.set_tag(run.info.run_id, tag, text)
                if sweep := find_mlflow_run(self._client, run.data.tags.get(MLFLOW_PARENT_TAG, "")):
                    self._client.set_tag(sweep.info.run_id, tag, text)
