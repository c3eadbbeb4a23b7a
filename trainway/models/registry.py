"""Registered models, and which version of each is the champion."""

from __future__ import annotations

import json
import re
import tempfile
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

from trainway.core.caches import build_cached_folder, is_cached
from trainway.core.errors import BadInput, DamagedFile, suggest
from trainway.core.files import digest_of
from trainway.core.home import Home
from trainway.models import standing
from trainway.models.claims import Claim
from trainway.models.descriptions import ModelInfo, VersionInfo
from trainway.models.lineage import find_children, parents_of
from trainway.models.owners import Named, Owners
from trainway.models.packages import files_digest
from trainway.spec.fields import NAME
from trainway.tracking import mlflow_store, permissions
from trainway.tracking.mlflow_store import MlflowDown, all_pages, explain_errors
from trainway.tracking.tag_names import (
    CODE_DIGEST_TAG,
    DATASET_DIGEST_TAG,
    DATASET_TAG,
    ENVIRONMENT_DIGEST_TAG,
    EVIDENCE_TAG,
    EXPORT_TAG,
    FILES_TAG,
    HISTORY_TAG,
    METRICS_TAG,
    PREFIX,
    PROMOTIONS_TAG,
    REASON_TAG,
    RECIPE_TAG,
    RUN_ID_TAG,
    STARTED_FROM_TAG,
    USER_TAG,
    WEIGHTS_SHA256_TAG,
)
from trainway.tracking.users import user_name

if TYPE_CHECKING:
    from mlflow.entities.model_registry import ModelVersion, RegisteredModel

CHAMPION = "champion"
HISTORY_LENGTH, PROMOTIONS_KEPT = 200, 6
LINEAGE = (
    RECIPE_TAG,
    DATASET_DIGEST_TAG,
    CODE_DIGEST_TAG,
    ENVIRONMENT_DIGEST_TAG,
    WEIGHTS_SHA256_TAG,
    STARTED_FROM_TAG,
)
REFERENCE = re.compile(rf"(?:models:/)?({NAME})(?:@([\w-]+)|[/:](\d{{1,9}}))?")


class Overtaken(MlflowDown):
    """A process has stalled for so long that it lost its lock on a model.

    As after an outage, the step can be tried again from its beginning.
    """


class Registry:
    """MLflow's model registry, with the champion of each model and its history."""

    def __init__(self, home: Home, uri: str | None = None) -> None:
        self.home, self.uri = home, uri or mlflow_store.tracking_uri(home)
        self.client = mlflow_store.connect(home, self.uri)
        self.owners = Owners(home, self.client, self.uri)
        self._claims: dict[str, Claim] = {}  # that it holds, by model

    def names(self) -> list[str]:
        with explain_errors(self.uri):
            return sorted(model.name for model in all_pages(self.client.search_registered_models))

    def model(self, name: str) -> RegisteredModel | None:
        """Return the registered model of this name, or None."""
        from mlflow.exceptions import MlflowException  # noqa: PLC0415 (start-up time)

        with explain_errors(self.uri):
            try:
                return self.client.get_registered_model(name)
            except MlflowException as error:
                if error.error_code != "RESOURCE_DOES_NOT_EXIST":
                    raise
        return None

    def versions(self, name: str) -> list[ModelVersion]:
        """List a model's versions, oldest first."""
        if not re.fullmatch(NAME, name):  # another tool's, which could not be quoted in a filter
            return []
        with explain_errors(self.uri):
            found = all_pages(self.client.search_model_versions, filter_string=f"name = '{name}'")
            return sorted(found, key=lambda version: int(version.version))

    def champion(self, name: str) -> int | None:
        """Return the number of a model's champion, or None if it has none."""
        model = self.model(name)
        return int(model.aliases[CHAMPION]) if model and CHAMPION in model.aliases else None

    def find(self, reference: str) -> ModelVersion:
        """Find the version called `NAME@ALIAS` or `NAME/VERSION`. `NAME` alone is its champion.

        Raises:
            BadInput: If there is no such model, alias or version.
        """
        match = REFERENCE.fullmatch(reference)
        if not match:
            raise BadInput(
                f"{reference} does not name a model.",
                "Write NAME@champion or NAME/3.",
                code="registry.invalid_reference",
            )
        name, alias, number = match.groups()
        alias = alias or CHAMPION
        model = self._existing(name)
        versions = {int(version.version): version for version in self.versions(name)}
        known = f"Its versions: {', '.join(f'{name}/{n}' for n in list(versions)[-10:]) or 'none'}."
        if not number and alias not in model.aliases:
            advice = "Name one of those, or see why with `trainway models list`."
            raise BadInput(
                f"No version of {name} is its {alias}.",
                f"{known} {advice}",
                code="registry.no_such_alias",
            )
        if (wanted := int(number or model.aliases[alias])) not in versions:
            raise BadInput(
                f"{name} has no version {wanted}.", known, code="registry.no_such_version"
            )
        return versions[wanted]

    def follow(self, reference: str) -> ModelVersion:
        """Resolve a valid reference in one small request, for callers that poll."""
        match = REFERENCE.fullmatch(reference)
        assert match
        name, alias, number = match.groups()
        with explain_errors(self.uri):
            if number:
                return self.client.get_model_version(name, number)
            return self.client.get_model_version_by_alias(name, alias or CHAMPION)

    def _existing(self, name: str) -> RegisteredModel:
        model = self.model(name) if re.fullmatch(NAME, name) else None
        if not model:
            advice = suggest(name, self.names()) or "`trainway train` registers one."
            raise BadInput(f"No model is called {name}.", advice, code="registry.no_such_model")
        return model

    def download(self, version: ModelVersion) -> Path:
        """Download a version's MLflow model into the home's cache, and return its folder."""
        return self.download_files(version, version.source or "", version.tags.get(FILES_TAG))

    def cache_for(self, version: ModelVersion, source: str) -> Path:
        """Return where the home keeps its copy of one of the version's folders."""
        key = digest_of([source, version.version, version.creation_timestamp])
        return self.home / "cache" / f"model-{key[:32]}"

    def download_files(self, version: ModelVersion, source: str, digest: str | None) -> Path:
        """Download a folder of a version's artifacts into the cache, and check it against any `digest`."""
        folder = self.cache_for(version, source)
        if not is_cached(folder):
            with build_cached_folder(folder) as scratch:
                self._fetch(version, source, digest, scratch)
        folder.touch()  # `clean` goes by the last use
        return folder

    def require_intact(self, version: ModelVersion) -> None:
        """Check the version's files in the store, whatever copy this home has.

        Raises:
            DamagedFile: If they are not those that were registered.
        """
        if digest := version.tags.get(FILES_TAG):
            (self.home / "scratch").mkdir(exist_ok=True)
            with tempfile.TemporaryDirectory(dir=self.home / "scratch") as scratch:
                self._fetch(version, version.source or "", digest, Path(scratch))

    def _fetch(self, version: ModelVersion, source: str, digest: str | None, into: Path) -> None:
        from mlflow.artifacts import download_artifacts  # noqa: PLC0415 (start-up time)

        # Another tool's `runs:/` may name a logged model, which lies outside the run's artifacts.
        ours = RUN_ID_TAG in version.tags and re.fullmatch(r"runs:/(\w+)/(.+)", source)
        with explain_errors(self.uri):
            if ours:
                made = mlflow_store.download_artifact(self.client, ours[1], ours[2], into)
            else:
                made = Path(download_artifacts(source, dst_path=str(into), tracking_uri=self.uri))
        if made != into:
            for path in list(made.iterdir()):
                path.rename(into / path.name)
        if digest not in (None, files_digest(into)):
            raise DamagedFile(
                f"The files of {version.name}/{version.version} at {source} are damaged.",
                "Restore MLflow's artifacts, or use another version.",
                code="registry.damaged_files",
            )

    @contextmanager
    def locked(self, name: str) -> Iterator[None]:
        """Hold the lock under which alone a model's alias moves.

        It holds for all who share the store.

        Within the block, `Overtaken` means that the process stalled for so long that it lost it.
        """
        lock = self.home.lock(f"model-{name}")
        with lock, explain_errors(self.uri):
            self._create(name)
            claim = Claim(self.client, name, Path(f"{lock.lock_file}.claim"))
            claim.acquire()
            self._claims[name] = claim
            try:
                yield
            finally:
                self._claims.pop(name).release()

    def _create(self, name: str) -> None:
        if not self.model(name):
            with mlflow_store.unless_it_exists():
                self.client.create_registered_model(name)

    def add(self, name: str, run_id: str, path: str, tags: Mapping[str, str]) -> int:
        """Register an artifact of an MLflow run, and return its version.

        Repeating the call adds nothing.
        """
        self._create(name)
        source = f"runs:/{run_id}/{path}"
        for version in self.versions(name):
            if version.source == source:
                return int(version.version)
        return int(self.client.create_model_version(name, source, run_id, dict(tags)).version)

    def record_verdict(
        self, name: str, version: int, reason: str, evidence: Mapping[str, Any]
    ) -> None:
        """Tag a version with the gate's verdict and its evidence."""
        self.client.set_model_version_tag(name, str(version), EVIDENCE_TAG, json.dumps(evidence))
        self.client.set_model_version_tag(name, str(version), REASON_TAG, reason)

    def approve(self, name: str, version: int) -> None:
        """Promote a version that is waiting for approval.

        Raises:
            BadInput: If it is not waiting, or the champion has changed since it was judged.
        """
        self._require_promotable(name, version)
        with self.locked(name):
            found, champion = self.find(f"{name}/{version}"), self.champion(name)
            by_hand = f"`trainway models promote {name} {version}` promotes it in any case."
            if not standing.is_undecided(found):
                raise BadInput(
                    f"{name}/{version} is not waiting for approval.",
                    by_hand,
                    code="registry.not_awaiting_approval",
                )
            if not standing.awaits_approval(found, champion):
                cause = f"The champion has changed since {name}/{version} was judged."
                raise BadInput(cause, by_hand, code="registry.champion_changed")
            reason = standing.grounds_of(standing.evidence_of(found))
            self.set_champion(name, version, f"Approved: {reason}")
            self._notify_replaced(name, champion, version)

    def _require_promotable(self, name: str, version: int) -> None:
        found = self.find(f"{name}/{version}")
        permissions.require_change(self.client, name)
        self.require_intact(found)

    def _notify_replaced(self, name: str, champion: int | None, successor: int) -> None:
        if champion and self.owners.colleague_of(former := self.find(f"{name}/{champion}")):
            self.owners.notify(former, "replaced", f"Version {successor} was promoted by hand.")

    def set_champion(self, name: str, version: int, reason: str) -> None:
        """Move the champion's alias to a version. Call this within `locked`."""
        history = self._history(name)
        if history[-1:] != [version]:
            history.append(version)
        self._move(name, history, reason)

    def promote(self, name: str, version: int, owner: Named = ()) -> None:
        """Make a version the champion by hand, whatever the gate said.

        To replace a colleague's champion, they must be named as its `owner`.
        """
        self._require_promotable(name, version)
        with self.locked(name):
            if (champion := self.champion(name)) != version:
                if champion:
                    former = self.find(f"{name}/{champion}")
                    self.owners.require_named([former], owner, "replace it")
                self.set_champion(name, version, "Promoted by hand.")
                self._notify_replaced(name, champion, version)

    def rollback(self, name: str, champion: int | None = None, owner: Named = ()) -> int:
        """Give the alias back to the version that last held it. Each call goes further back.

        Given the `champion` that the caller has seen, it refuses if that has changed. A colleague's
        champion needs them named as its `owner`.
        """
        self._existing(name)
        permissions.require_change(self.client, name)
        for earlier in self._history(name)[-2:-1]:  # Under the lock, a download could outlast it.
            self.require_intact(self.find(f"{name}/{earlier}"))
        with self.locked(name):
            history = self._history(name)
            if champion and history[-1:] != [champion]:
                raise BadInput(
                    f"Version {champion} of {name} is no longer the champion.",
                    code="registry.champion_changed",
                )
            if len(history) < 2:
                raise BadInput(
                    f"{name} has had no earlier champion.",
                    f"Choose one with `trainway models promote {name} VERSION`.",
                    code="registry.no_earlier_champion",
                )
            former = self.find(f"{name}/{history[-1]}")
            self.owners.require_named([former], owner, "roll it back")
            self._move(name, history[:-1], f"Restored by rolling back from version {history[-1]}.")
            self.owners.notify(former, "rolled back", f"Version {history[-2]} was restored.")
            return history[-2]

    def retire(self, name: str, owner: Named = ()) -> int:
        """Take the alias away, so that the model has no champion. Return the version that had it.

        A colleague's champion needs them named as its `owner`.
        """
        self._existing(name)
        permissions.require_removal(self.client, name)
        with self.locked(name):
            if not (champion := self.champion(name)):
                raise BadInput(f"{name} has no champion.", code="registry.no_champion")
            former = self.find(f"{name}/{champion}")
            self.owners.require_named([former], owner, "retire it")
            self.client.delete_registered_model_alias(name, CHAMPION)
            self.client.set_model_version_tag(name, str(champion), REASON_TAG, "Retired by hand.")
            self.owners.notify(former, "retired")
            return champion

    def _history(self, name: str) -> list[int]:
        """List the versions that have been the champion, oldest first.

        The list ends in the champion, also if the alias was moved in MLflow's own pages.
        """
        alive = {int(version.version) for version in self.versions(name)}
        stored = json.loads(self._existing(name).tags.get(HISTORY_TAG, "[]"))
        history = [number for number in stored if number in alive]
        champion = self.champion(name)
        if champion is not None and history[-1:] != [champion]:
            history.append(champion)
        return history

    def _move(self, name: str, history: list[int], reason: str) -> None:
        version = str(history[-1])
        earlier = self.client.get_model_version(name, version).tags.get(PROMOTIONS_TAG, "[]")
        promotions = [*json.loads(earlier), [time.time(), reason[:600]]][-PROMOTIONS_KEPT:]
        text = json.dumps(promotions, ensure_ascii=False)
        self._require_lock(name)
        self.client.set_model_version_tag(name, version, PROMOTIONS_TAG, text)
        self.client.set_model_version_tag(name, version, REASON_TAG, reason)
        self._require_lock(name)
        self.client.set_registered_model_alias(name, CHAMPION, version)
        self.client.set_registered_model_tag(
            name, HISTORY_TAG, json.dumps(history[-HISTORY_LENGTH:])
        )

    def _require_lock(self, name: str) -> None:
        if name in self._claims and not self._claims[name].is_held():
            raise Overtaken(
                f"Someone else has begun to change {name}.", "Try again.", code="registry.lock_lost"
            )

    def held_versions(self) -> Iterator[tuple[str, VersionInfo]]:
        """Yield each version that waits for approval, of any model, with that model's name."""
        held = f"""tags.`{EVIDENCE_TAG}` LIKE '%"awaits_approval": true%'"""
        with explain_errors(self.uri):
            found = all_pages(self.client.search_model_versions, filter_string=held)
            undecided = list(filter(standing.is_undecided, found))
        champions = {name: self.champion(name) for name in {one.name for one in undecided}}
        for one in undecided:
            if standing.awaits_approval(one, champion := champions[one.name]):
                yield one.name, _describe_version(one, champion, [], [])

    def verdict_on(self, version: ModelVersion) -> str | None:
        """Say where a version stands now, and why."""
        name = version.name
        return standing.present_verdict(version, self.champion(name), self._history(name))

    def describe(self, name: str) -> ModelInfo:
        """Describe a model as `--json` prints it."""
        self._existing(name)
        champion = self.champion(name)
        children = find_children(self.client, self.uri, name)
        history = self._history(name)
        versions = [
            _describe_version(version, champion, history, children[f"{name}/{version.version}"])
            for version in self.versions(name)
        ]
        previous = history[-2] if len(history) > 1 else None
        return {"name": name, "champion": champion, "previous": previous, "versions": versions}


def _describe_version(
    version: ModelVersion, champion: int | None, history: list[int], children: list[str]
) -> VersionInfo:
    tags = version.tags
    return {
        "version": int(version.version),
        "champion": int(version.version) == champion,
        "created": version.creation_timestamp / 1000,
        "run_id": tags.get(RUN_ID_TAG),
        "user": user_name(tags[USER_TAG]) if USER_TAG in tags else None,
        "dataset": tags.get(DATASET_TAG),
        "verdict": standing.present_verdict(version, champion, history),
        "metrics": json.loads(tags.get(METRICS_TAG, "{}")),
        "lineage": {tag.removeprefix(PREFIX): tags.get(tag) for tag in LINEAGE},
        "parents": parents_of(version),
        "children": children,
        "evidence": standing.evidence_of(version) or None,
        "exports": {
            key.removeprefix(EXPORT_TAG): json.loads(value)
            for key, value in tags.items()
            if key.startswith(EXPORT_TAG)
        },
        "promotions": json.loads(tags.get(PROMOTIONS_TAG, "[]")),
        "awaits_approval": standing.awaits_approval(version, champion),
    }
