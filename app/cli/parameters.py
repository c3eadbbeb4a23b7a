"""The arguments and flags that several commands share."""

from typing import Annotated, Any

from cyclopts import Parameter

from app.cli.output import Output


def arg(text: str, metavar: str | None = None, *names: str, **options: Any) -> Parameter:
    """Declare an argument or a flag, with its help text."""
    return Parameter(help=text, metavar=metavar, name=names or None, **options)


def count(text: str, *names: str) -> Parameter:
    """Declare a flag that takes a whole number above zero."""

    def above_zero(kind: object, value: int | None) -> None:
        if value is not None and value < 1:
            raise ValueError("Give a whole number above zero.")

    return arg(text, "N", *names, validator=above_zero)


# `main` fills these two in.
Out = Annotated[Output, Parameter(parse=False)]
Program = Annotated[list[str], Parameter(parse=False)]

SpecName = Annotated[str, arg("A spec file, or a preset such as digits.")]
RunName = Annotated[str, arg("A run's id, a part of it, or `latest`.")]
Set = Annotated[tuple[str, ...], arg("Change a setting; repeat it for more.", "KEY=VALUE", "--set")]
Target = Annotated[str | None, arg("Where to run.", "NAME|FILE")]
Detach = Annotated[bool, arg("Print the run's id and return at once.")]
Model = Annotated[str, arg("NAME@champion or NAME/3.")]
Format = Annotated[str | None, arg("Use that stored export, such as onnx-int8.", "FORMAT")]
Owner = Annotated[tuple[str, ...], arg("If the model is a colleague's, their name.", "USER")]
Text = str | None
Title = Annotated[str | None, arg("What the run is called in lists.", "NAME", "--name")]
Tags = Annotated[tuple[str, ...], arg("Tag the run; repeat it for more.", "KEY=VALUE", "--tag")]
Note = Annotated[str | None, arg("Any text to keep with the run.", "TEXT")]


def tags_in(words: tuple[str, ...]) -> dict[str, str]:
    """Parse `KEY=VALUE` tags. A tag without `=` has an empty value."""
    return {word.partition("=")[0].strip(): word.partition("=")[2] for word in words}
