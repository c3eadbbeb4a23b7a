"""Writes what the docs take from the code: `python -m tests.reference`."""

import inspect
import itertools
import json
import re
import typing

from pydantic import BaseModel

import trainway
from app.cli.commands import COMMANDS, build_app
from tests.support.error_codes import all_codes
from tests.support.paths import ROOT
from trainway.client import datasets, deployments, models, runs, specs, targets
from trainway.client.internal import is_internal
from trainway.client.operations import Operations
from trainway.client.schedules import Schedules
from trainway.spec.issues import settings_of
from trainway.spec.model import Spec
from trainway.spec.schema import json_schema
from trainway.targets.kinds import any_profile

DOCS = ROOT / "docs"
MADE_BY_USERS = ("Client", "Checkpoint", "Sampler", "History")
PARTS = {
    "runs": runs.Runs,
    "models": models.Models,
    "data": datasets.Datasets,
    "specs": specs.Specs,
    "targets": targets.Targets,
    "schedules": Schedules,
    "deployments": deployments.Deployments,
    "operations": Operations,
}
MARK = "<!-- The rest is generated: python -m tests.reference -->\n"


def settings(model):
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


def commands():
    """Each command that does something: its words, what it does, and its arguments."""
    app = build_app()
    for words, function, text in (row for rows in COMMANDS.values() for row in rows):
        if function:
            command = app
            for word in words.split():
                command = command[word]
            yield (
                words,
                text,
                [
                    one
                    for one in command.assemble_argument_collection(
                        default_parameter=app.default_parameter
                    )
                    if one.parse
                ],
            )


def written(argument):
    value = "|".join(argument.get_choices() or ()) or argument.parameter.metavar
    if argument.field_info.is_positional_only:
        return value or argument.field_info.name.upper() + "..." * (
            typing.get_origin(argument.hint) is list
        )
    flags = ", ".join(argument.names)
    return flags if argument.hint is bool else f"{flags} {value}"


def command_table():
    rows = []
    for words, text, arguments in commands():
        needed = [
            written(one) for one in arguments if one.required or one.field_info.is_positional_only
        ]
        rows.append(("", " ".join(["trainway", words, *needed]), f"**{text}**"))
        rows += [("&emsp;", written(one), one.parameter.help) for one in arguments]
    cells = ((f"{indent}`{usage}`", text) for indent, usage, text in rows)
    lines = (" | ".join(cell.replace("|", r"\|") for cell in row) for row in cells)
    return "| Command | Meaning |\n|---|---|\n" + "\n".join(f"| {line} |" for line in lines)


def docstring(thing):
    """As Markdown, in which the sections of Google's style are lists."""
    text = re.sub(
        r"^(Args|Returns|Raises|Attributes):$", r"**\1**\n", inspect.getdoc(thing) or "", flags=re.M
    )
    return re.sub(r"^ +", "", re.sub(r"^    (\w+): ", r"- `\1`: ", text, flags=re.M), flags=re.M)


def signature(name, function):
    own = inspect.signature(function)
    plain = [
        one.replace(annotation=one.empty) for one in own.parameters.values() if one.name != "self"
    ]
    text = str(own.replace(parameters=plain, return_annotation=own.empty))
    returns = own.return_annotation
    returns = (
        ""
        if returns in (own.empty, None, "None")
        else f" -> {getattr(returns, '__name__', returns)}"
    )
    return name + re.sub(r"<function \S+ at \w+>", "...", text) + returns


def entry(name, thing, level):
    """A function, or a class with its public methods and properties."""
    is_class = inspect.isclass(thing)
    has_arguments = callable(thing) and (not is_class or name in MADE_BY_USERS)
    usage = f"```python\n{signature(name, thing)}\n```" if has_arguments else ""
    parts = [f"{'#' * level} `{name}`", usage, docstring(thing)]
    for own, member in vars(thing).items() if is_class else ():
        is_method = inspect.isfunction(getattr(thing, own, None))
        is_public = not (own.startswith("_") or is_internal(getattr(thing, own, None)))
        if is_public and (is_method or isinstance(member, property)):
            parts.append(entry(f"{name}.{own}", getattr(thing, own), level + 1))
    return "\n\n".join(filter(None, parts))


def python_api():
    def entries(things):
        return [entry(name, thing, 3) for name, thing in things.items() if not is_internal(thing)]

    def public(names):
        return {name: getattr(trainway, name) for name in names}

    errors = [name for name in dir(trainway) if is_error(getattr(trainway, name))]
    sections = {
        "Driving Trainway": public(["train", "predict", "Client", "RunHandle"]),
        "The parts of a client": {f"client.{name}": part for name, part in PARTS.items()},
        "In a training script or a recipe": public(trainway.__all__),
        "Exceptions": public(errors),
    }
    return "\n\n".join(
        part for title, things in sections.items() for part in (f"## {title}", *entries(things))
    )


def is_error(thing):
    return inspect.isclass(thing) and issubclass(thing, Exception)


def error_table():
    areas = itertools.groupby(all_codes(), lambda code: code.partition(".")[0])
    rows = (f"| `{area}` | {', '.join(f'`{one}`' for one in codes)} |" for area, codes in areas)
    return "\n".join(["| Area | Codes |", "|---|---|", *rows])


def ending(name, text):
    return f"{(DOCS / name).read_text().partition(MARK)[0]}{MARK}\n{text}\n"


def pages():
    return {
        "spec.md": ending(
            "spec.md", f"{settings(any_profile())}\n\n## Settings\n\n{settings(Spec)}"
        ),
        "commands.md": ending("commands.md", command_table()),
        "errors.md": ending("errors.md", error_table()),
        "spec.schema.json": json.dumps(json_schema(Spec), indent=1) + "\n",
    }


def api_page():
    """Apart from the others, since it imports torch."""
    return ending("api.md", python_api())


if __name__ == "__main__":
    for name, text in (pages() | {"api.md": api_page()}).items():
        (DOCS / name).write_text(text)
