"""`models` and `predict`."""

from __future__ import annotations

from argparse import Namespace
from pathlib import Path

from app.cli.output import Output
from trainway.home import Home
from trainway.registry import Registry


def list_all(arguments: Namespace, output: Output) -> None:
    registry = Registry(Home.open())
    models = [registry.describe(name) for name in registry.names()]
    rows = (
        (
            f"{model['name']}/{v['version']}",
            "champion" if v["champion"] else "",
            v["dataset"],
            v["run_id"],
            v["verdict"],
        )
        for model in models
        for v in model["versions"]
    )
    columns = "Model", "Alias", "Dataset", "Run", "Verdict"
    output.result(models, lambda: output.table(columns, rows, "No models yet."))


def promote(arguments: Namespace, output: Output) -> None:
    Registry(Home.open()).promote(arguments.name, arguments.version)
    _show_champion(arguments.name, arguments.version, output)


def rollback(arguments: Namespace, output: Output) -> None:
    _show_champion(arguments.name, Registry(Home.open()).rollback(arguments.name), output)


def _show_champion(name: str, version: int, output: Output) -> None:
    sentence = f"{name}/{version} is the champion."
    output.result(
        {"name": name, "version": version, "champion": version}, lambda: output.line(sentence)
    )


def predict(arguments: Namespace, output: Output) -> None:
    from trainway import predictions

    file = Path(arguments.output) if arguments.output else None
    rows = predictions.predict(
        Home.open(), arguments.model, arguments.inputs, file, arguments.new_tokens
    )

    def for_people() -> None:
        if file:
            output.line(f"Wrote {len(rows):,} predictions to {file}.")
            return
        columns = list(dict.fromkeys(column for row in rows for column in row))
        cells = (
            [f"{v:.4f}" if isinstance(v, float) else v for v in map(row.get, columns)]
            for row in rows
        )
        output.table([column.title() for column in columns], cells)

    if failed := sum("error" in row for row in rows):
        output.news(f"Warning: {failed} of {len(rows)} inputs could not be read.")
    output.result(rows, for_people)
