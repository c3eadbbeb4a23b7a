"""`init` and `examples`."""

import os
import shlex
from typing import Annotated

from rich.prompt import Prompt
from rich.text import Text as Plain

from app.cli.output import Output
from app.cli.parameters import Out, Text, arg
from trainway.api import Client
from trainway.core.console import plain


def init(
    source: Annotated[
        str, arg("A folder or a file of data, or a training script. Default: here.", "DIR")
    ] = ".",
    /,
    *,
    out: Out,
    output: Annotated[Text, arg("The spec's file. Default: NAME.yaml, here.", "FILE")] = None,
    label: Annotated[Text, arg("For a table, the column to predict.", "COLUMN")] = None,
) -> None:
    client, answers = Client(), {"label": label} if label else {}
    if out.can_ask:
        for guess in client.specs.suggest(source, answers).guesses:
            answers[guess.key] = _ask(guess.question, guess.choices, out)
    written = client.init(source, output, answers)
    file = os.path.relpath(str(written.path))

    def show() -> None:
        for sentence in written.inferred:
            out.line(sentence)
        for guess in written.guesses:
            others = ", ".join(guess.choices[1:10])
            out.line(f"{guess.question} The guess is {guess.choices[0]}. There are also: {others}.")
        out.line(f"Wrote {file}. Run it with:\n\n    {shlex.join(['trainway', 'train', file])}")

    out.result(written.to_dict(), show)


def _ask(question: str, choices: list[str], out: Output) -> str:
    out.news(f"There are: {', '.join(choices)}")
    return Prompt.ask(
        Plain(plain(question)),
        console=out.err,
        choices=choices,
        case_sensitive=False,
        show_choices=False,
        default=choices[0],
    )


def examples(
    name: Annotated[Text, arg("One to copy. `targets` has the example profiles.")] = None,
    /,
    *,
    out: Out,
    output: Annotated[
        Text, arg("Where the copy goes. Default: here, under its name.", "PATH")
    ] = None,
) -> None:
    specs = Client().specs
    if not name:
        out.result(names := specs.examples(), lambda: out.line("\n".join(names)))
        return
    copy = specs.copy_example(name, output)
    out.result({"path": str(copy)}, lambda: out.line(f"Wrote {os.path.relpath(copy)}."))
