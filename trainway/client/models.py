"""`client.models`: the model registry, with promotion and rollback."""

from __future__ import annotations

import os
import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cache, partial
from typing import Any

from trainway.client.arguments import Overrides, PathLike, override_lines
from trainway.client.internal import internal
from trainway.core.errors import BadInput, TrainwayError
from trainway.core.home import Home, starting_folder
from trainway.evaluation import drift_reference
from trainway.models.descriptions import ModelInfo
from trainway.models.lineage import Edge, find_children, trace_lineage
from trainway.models.predictions import Answer
from trainway.models.registry import Registry
from trainway.pipeline.model_card import ModelCard, card_of
from trainway.production.attach_loader import attach_loader
from trainway.production.model_runs import RegisteredVersion
from trainway.production.predict.parts import reader_for
from trainway.production.servable import Servable
from trainway.runs.results import RegisteredModel
from trainway.servers import events
from trainway.spec.load import absolute
from trainway.tracking.tag_names import RUN_ID_TAG

MAX_RELATIVES = 20


@dataclass(frozen=True)
class ModelInputs:
    """What a model reads.

    Attributes:
        kind: `images`, `text`, `chat`, `table`, or `files` for any other input.
        classes: A classifier's.
        features: For a table, each column's kind.
        categories: For a table, the usual values of each column of categories.
        text_column: For texts and chats, the column of a table that it reads.
        example: One input as `trainway serve` takes it in JSON, if one can be made up.
        sample_file: A name for a file that it reads, like `cat.jpg`.
        is_exportable: Whether it can be written as ONNX.
        has_probabilities: Whether `predict` can give each class's.
        draw_answer: From an image file and its row to a JPEG of that answer, for boxes and masks.
    """

    kind: str
    classes: list[str]
    features: dict[str, str]
    categories: dict[str, list[str]]
    text_column: str
    example: Any
    sample_file: str
    is_exportable: bool
    has_probabilities: bool
    draw_answer: Callable[[bytes, Answer], bytes | None] = field(repr=False, compare=False)


class Models:
    """`client.models`: the registry. Each change of a champion is also a Prefect event."""

    def __init__(self, home: Home) -> None:
        self._home, self._registry = home, Registry(home)

    def names(self) -> list[str]:
        """List the names of all registered models."""
        return self._registry.names()

    def get(self, name: str) -> ModelInfo:
        """Describe a model's `champion` and `versions`, each with its metrics, lineage and verdict.

        Raises:
            BadInput: If there is no such model.
        """
        return self._registry.describe(name)

    def list(self) -> list[ModelInfo]:
        """Describe every registered model, as `get` does."""
        return [self.get(name) for name in self.names()]

    def promote(self, name: str, version: int, *, owner: str | Sequence[str] = ()) -> None:
        """Make a version the champion, whatever its verdict was.

        To replace a colleague's champion, give their name as `owner`.
        """
        is_news = self._registry.champion(name) != version
        self._registry.promote(name, version, owner)
        if is_news:
            self._announce(name, version)

    def approve(self, name: str, version: int) -> None:
        """Promote a version that waits for approval, unless the champion has changed since."""
        self._registry.approve(name, version)
        self._announce(name, version)

    def rollback(
        self, name: str, champion: int | None = None, *, owner: str | Sequence[str] = ()
    ) -> int:
        """Restore the champion before this one, and return its version.

        Given the `champion` that the caller has seen, it refuses if that has changed. For a
        colleague's champion, give their name as `owner`.
        """
        version = self._registry.rollback(name, champion, owner)
        self._announce(name, version)
        return version

    def retire(self, name: str, *, owner: str | Sequence[str] = ()) -> int:
        """Leave the model without a champion, so that it can be deleted. Return the former one.

        For a colleague's champion, give their name as `owner`.
        """
        return self._registry.retire(name, owner)

    def attach(
        self,
        model: RegisteredModel | str,
        function: str,
        code: PathLike = ".",
        overrides: Overrides | None = None,
        *,
        owner: str | Sequence[str] = (),
    ) -> str:
        """Attach a loading function to a script's model, and return the version as `NAME/3`.

        Args:
            model: `NAME@champion`, `NAME/3`, or a run's `model`.
            function: As for `script.load`, like `predict:load`. It replaces any earlier one.
            code: The folder that holds its module.
            overrides: Settings by dotted key, such as `script.inputs` and `script.classes`.
            owner: For a colleague's model, their name.

        Raises:
            BadInput: If no script made the model, or the folder lacks the function.
        """
        folder, lines = absolute(os.fspath(code), starting_folder()), override_lines(overrides)
        return attach_loader(self._home, str(model), function, folder, lines, owner)

    @internal
    def colleague_of(self, model: str) -> str | None:
        """Name the owner of `NAME/3`, or return None if that is this person or nobody."""
        return self._registry.owners.colleague_of(self._registry.find(model))

    @internal
    def verdict_for(self, model: RegisteredModel, run_id: str) -> str | None:
        """Say where a run's version stands now, or return None if it has been deleted.

        Another may have taken its name and number since. A sweep's is its trial's.
        """
        try:
            version = self._registry.find(str(model))
        except BadInput:
            return None
        is_same = version.tags.get(RUN_ID_TAG, run_id).startswith(run_id)
        return self._registry.verdict_on(version) or model.reason if is_same else None

    @internal
    def lineage(self, model: str) -> tuple[Sequence[Edge], bool]:
        """List the edges to `NAME/3` from all that it builds on, and to all that builds on it.

        It also tells whether none were left out, as they are of a large graph.
        """
        registry = self._registry
        children = cache(partial(find_children, registry.client, registry.uri))
        return trace_lineage(
            registry.find, lambda one: children(one.partition("/")[0])[one], model, MAX_RELATIVES
        )

    def card(self, model: RegisteredModel | str) -> ModelCard:
        """Return the model card of `NAME@champion` or `NAME/3`."""
        return card_of(self._registry, str(model))

    @internal
    def inputs(self, model: RegisteredModel | str) -> ModelInputs:
        """Describe what a version takes as input.

        Raises:
            BadInput: If only its script's own code can run it.
        """
        registered = RegisteredVersion.find(self._home, str(model))
        config, servable = registered.config(), Servable.of(registered)
        reader = reader_for(config)
        stored = registered.stored_drift_reference() if reader.reads_rows else None
        is_chat = reader.form_for(config) == "chat"
        return ModelInputs(
            kind=reader.form_for(config),
            classes=config.get("classes") or config.get("class_folders") or [],
            features=config.get("features", {}),
            categories=drift_reference.categories_in(stored) | config.get("categories", {}),
            text_column=(is_chat and servable.data.prompt) or servable.data.text or "text",
            example=servable.example,
            sample_file=reader.sample_file,
            is_exportable=registered.recipe.is_exportable(config),
            has_probabilities=reader.has_probabilities(config),
            draw_answer=partial(reader.draw_answer, config),
        )

    def _announce(self, name: str, version: int) -> None:
        try:
            events.emit_promotion(self._home, name, version)
        except TrainwayError as error:
            warnings.warn(f"Prefect was not told of the promotion. {error.cause}", stacklevel=3)
