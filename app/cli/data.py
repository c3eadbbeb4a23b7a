"""`data register`, `data list` and `data show`."""

from __future__ import annotations

from argparse import Namespace

from pydantic import ValidationError
from rich.filesize import decimal

from app.cli.output import Output, when
from app.cli.watch import Bar
from trainway.data.store import Store, Version
from trainway.errors import BadInput
from trainway.home import Home, starting_folder
from trainway.spec.fields import DATASET_VERSION
from trainway.spec.load import located
from trainway.spec.mistakes import Mistakes, explain
from trainway.spec.model import Data


def register(arguments: Namespace, output: Output) -> None:
    from trainway.data.register import register as register_source

    given = {key: getattr(arguments, key) for key in ("name", "label", "text", "val_fraction")}
    given["source"] = located("data.source", arguments.source, starting_folder())
    try:
        data = Data.model_validate(
            {key: value for key, value in given.items() if value is not None}
        )
    except ValidationError as error:
        raise Mistakes("The command", explain(error, Data)) from None
    if DATASET_VERSION.fullmatch(arguments.source):
        raise BadInput(
            f"{arguments.source} is registered already.", "Use it as a spec's data.source."
        )
    with Bar(output) as bar:
        version = register_source(Home.open(), arguments.name, data, arguments.kind, bar)
    _show(version, output)


def list_all(arguments: Namespace, output: Output) -> None:
    store = Store(Home.open())
    versions = [version for name in store.names() for version in store.versions(name)]
    columns = "Dataset", "Digest", "Classes", "Samples", "Size", "Registered"
    rows = (
        (
            f"{v.name}:{v.version}",
            v.digest[:12],
            len(v.classes),
            _splits(v),
            decimal(v.bytes),
            when(v.created.timestamp()),
        )
        for v in versions
    )
    listed = [
        version.model_dump(mode="json", exclude={"counts", "skipped"}) for version in versions
    ]
    output.result(listed, lambda: output.table(columns, rows, "No datasets yet."))


def show(arguments: Namespace, output: Output) -> None:
    _show(Store(Home.open()).find(arguments.name), output)


def _show(version: Version, output: Output) -> None:
    def for_people() -> None:
        output.fields(
            {
                "Dataset": f"{version.name}:{version.version}",
                "Digest": version.digest,
                "Source": version.source,
                "Files": f"{version.files:,}, {decimal(version.bytes)}",
                "Samples": _splits(version),
                "Warnings": "\n".join(version.warnings),
                "Skipped": "\n".join("{path}: {reason}".format(**file) for file in version.skipped),
            }
        )
        if version.counts:
            output.line("")
            rows = ((label, *counts.values()) for label, counts in version.counts.items())
            output.table(["Class", *version.splits], rows)

    output.result(version.model_dump(mode="json"), for_people)


def _splits(version: Version) -> str:
    return ", ".join(f"{count:,} {split}" for split, count in version.splits.items())
