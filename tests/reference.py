"""Writes the tables of docs/spec.md from the models: `python -m tests.reference`."""

import json
import typing

from pydantic import BaseModel

from tests.helpers import ROOT
from trainway.spec.mistakes import settings_of
from trainway.spec.model import Spec
from trainway.targets.profile import Profile

PAGE = ROOT / "docs" / "spec.md"
MARK = "<!-- The rest is generated: python -m tests.reference -->\n"


def table(model):
    lines = ["| Key | Default | Meaning |", "|---|---|---|"]
    for key, field in settings_of(model):
        if not field.description:
            continue
        value = field.get_default(call_default_factory=True)
        hidden = field.is_required() or isinstance(value, BaseModel)
        default = "" if hidden else f"`{json.dumps(value).strip(chr(34))}`"
        meaning = " ".join(field.description.split())
        if typing.get_origin(field.annotation) is typing.Literal:
            meaning += (
                f" Choices: {', '.join(f'`{c}`' for c in typing.get_args(field.annotation))}."
            )
        lines.append(f"| `{key}` | {default} | {meaning} |")
    return "\n".join(lines)


def page():
    written = PAGE.read_text().partition(MARK)[0]
    return f"{written}{MARK}\n{table(Profile)}\n\n## Settings\n\n{table(Spec)}\n"


if __name__ == "__main__":
    PAGE.write_text(page())
