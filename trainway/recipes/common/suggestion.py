"""A suggested spec while it is being put together, and as text."""

from __future__ import annotations

import json
import os
import re
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any, TypedDict, cast

from trainway.core.errors import Question
from trainway.data.kind import DataKind
from trainway.data.sources.listing import SPEC_MARK, Listing
from trainway.spec.fields import OFF, ON, recipe_to_write
from trainway.spec.model import Data


@dataclass(frozen=True)
class Guess:
    """A setting that the files leave open. The spec has the first of `choices`."""

    key: str
    question: str
    choices: list[str]


class GuessJson(TypedDict):
    """A `Guess` as `--json` prints it."""

    key: str
    question: str
    choices: list[str]


class SuggestionJson(TypedDict):
    """A `Suggestion` as `--json` prints it."""

    name: str
    recipe: str
    text: str
    inferred: list[str]
    guesses: list[GuessJson]
    question: dict[str, object] | None
    path: str | None


@dataclass(frozen=True)
class Suggestion:
    """A spec's `text`, what was `inferred` for it, and the `guesses` that a person should check.

    `path` is the file that it was written to, if it was. `question` is about data that can be read in
    several ways, and must be answered before the spec can run.
    """

    name: str
    recipe: str
    text: str
    inferred: list[str]
    guesses: list[Guess]
    path: str | None = None
    question: Question | None = None

    def to_dict(self) -> SuggestionJson:
        question = self.question.details() if self.question else None
        return cast(SuggestionJson, asdict(replace(self, question=None)) | {"question": question})


@dataclass(frozen=True)
class FoundData:
    """The data that `trainway init` was given. `data` has the user's answers."""

    source: Path
    listing: Listing
    kind: DataKind
    data: Data
    has_gpu: bool

    @property
    def label(self) -> str | None:
        return self.data.label


@dataclass
class Draft:
    """A spec that a recipe is putting together. It is called after `folder`, or else the source."""

    recipe: str
    folder: Path | None = None
    settings: dict[str, tuple[Any, str]] = field(default_factory=dict)  # with a comment, by key
    inferred: list[str] = field(default_factory=list)
    guesses: list[Guess] = field(default_factory=list)
    question: Question | None = None

    def set(self, key: str, value: Any, comment: str = "") -> None:
        self.settings[key] = value, comment

    def finished(self, name: str, schema: Path, base: Path | None) -> Suggestion:
        """Render the draft as a suggested spec.

        Paths start from the folder `base`. Without one they stay absolute.
        """
        lines = [f"# yaml-language-server: $schema={schema.as_uri()}", SPEC_MARK]
        lines += [f"name: {_to_yaml(name, base)}", f"recipe: {recipe_to_write(self.recipe)}"]
        for section in dict.fromkeys(key.partition(".")[0] for key in self.settings):
            lines.append(f"{section}:")
            for key, (value, comment) in self.settings.items():
                if key.startswith(f"{section}."):
                    line = f"  {key.partition('.')[2]}: {_to_yaml(value, base)}"
                    lines.append(f"{line:30}  # {' '.join(comment.split())}" if comment else line)
        text = "\n".join(lines) + "\n"
        return Suggestion(name, self.recipe, text, self.inferred, self.guesses, None, self.question)


def _to_yaml(value: Any, base: Path | None) -> str:
    """Write a value as YAML.

    JSON is YAML too, so only a plain word goes without its quotation marks.
    """
    if isinstance(value, Path):
        value = os.path.relpath(value, base) if base else str(value)
        value = f"./{value}" if ":" in value and base else value  # or it would name a version
    is_plain = isinstance(value, str) and re.fullmatch(r"[A-Za-z/.][A-Za-z0-9_/.-]*", value)
    if is_plain and value.lower() not in (*ON, *OFF, "null", ".inf", ".nan"):
        return value
    return json.dumps(value, ensure_ascii=False)
