"""Giving a run a name, tags and a note, in its record and in MLflow."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from pydantic import TypeAdapter, ValidationError

from trainway.core.errors import BadInput, TrainwayError
from trainway.runs.run import Run
from trainway.runs.tracking import Tracking
from trainway.spec.fields import TagName, Text

MAX_NAME, MAX_TEXT, MAX_TAGS = 250, 5000, 100


@dataclass(frozen=True)
class Annotations:
    """Changes to a run. A name or note of None stays as it is, and a tag of None is removed.

    Raises:
        BadInput: If one is over its limit, or is not what MLflow can store.
    """

    name: str | None = None
    tags: Mapping[str, object] = field(default_factory=dict)
    note: str | None = None

    def __post_init__(self) -> None:
        if len(self.tags) > MAX_TAGS:
            raise BadInput(f"There are more than {MAX_TAGS} tags.", code="run.too_many_tags")
        _check("The name", self.name, Text, MAX_NAME)
        _check("The note", self.note, Text, MAX_TEXT)
        for key, value in self.tag_texts().items():
            _check(f"The tag {key[:40]!r}", key, TagName, MAX_NAME)
            _check(f"The value of the tag {key}", value, Text, MAX_TEXT)

    def tag_texts(self) -> dict[str, str | None]:
        return {str(key): None if value is None else str(value) for key, value in self.tags.items()}

    def apply_to(self, run: Run) -> str | None:
        """Store the changes in the record and in MLflow. If MLflow fails, return a warning."""
        name = self.name and " ".join(self.name.split())
        run.store.annotate(name, self.tag_texts(), self.note)
        if not run.read().mlflow:  # It gets them when it begins.
            return None
        try:
            Tracking(run).send_annotations()
        except TrainwayError as error:
            return f"MLflow still has the earlier name, tags and note. {error.cause}"
        return None


def _check(what: str, text: str | None, kind: Any, limit: int) -> None:
    if text is None or (not text and kind is Text):
        return
    if len(text) > limit:
        raise BadInput(
            f"{what} is over the limit of {limit:,} characters.", code="run.annotation_too_long"
        )
    try:
        TypeAdapter(kind).validate_python(text)
    except ValidationError as error:
        problem = error.errors()[0]["msg"].removeprefix("Value error, ")
        raise BadInput(f"{what} cannot be stored: {problem}.", code="run.bad_annotation") from None
