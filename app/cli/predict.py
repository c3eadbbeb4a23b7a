"""The commands `predict`, `evaluate` and `audit`."""

from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import asdict
from typing import Annotated

import numpy as np

from app.cli.clients import client_for_runs, show_all_started, show_started
from app.cli.output import Output
from app.cli.parameters import Detach, Format, Model, Out, Set, Target, Text, arg, count
from trainway.client.arguments import predict_request
from trainway.client.progress_bars import Bar
from trainway.core.errors import BadInput
from trainway.core.formatting import counted
from trainway.models.predictions import PredictOptions
from trainway.production.predict.outputs import require_few_failed, warnings_of

PNG = "iVBORw0KGgo"  # how one begins in base 64
MAX_SUSPECTS_SHOWN = 25


def evaluate(
    model: Model,
    sources: Annotated[list[str], arg("Labelled data, as a spec's data.source. Each gets a run.")],
    /,
    *,
    out: Out,
    label: Annotated[Text, arg("Default: the one that the model learnt.", "COLUMN")] = None,
    overrides: Set = (),
    target: Target = None,
    detach: Detach = False,
) -> int:
    settings = [f"data.label={label}", *overrides] if label else overrides
    client = client_for_runs(out, detach)
    if len(sources) == 1:
        return show_started(
            client.evaluate(model, sources[0], settings, target, False), out, detach
        )
    return show_all_started(
        client.evaluate_each(model, sources, settings, target, False), out, detach
    )


def predict(
    model: Model,
    inputs: Annotated[list[str], arg("Files, folders, tables, URLs, NAME:VERSION or texts.")],
    /,
    *,
    out: Out,
    output: Annotated[Text, arg("Write a .parquet, .csv, .json or .jsonl file.", "FILE")] = None,
    output_format: Annotated[
        Text, arg("Write the output as coco results, or as a folder of masks or overlays.", "FORM")
    ] = None,
    threshold: Annotated[
        float | None, arg("The least score of a detector's boxes. Default: the model's.", "SCORE")
    ] = None,
    probabilities: Annotated[bool, arg("Add each class's probability.")] = False,
    embeddings: Annotated[bool, arg("The model's features, not its answers.")] = False,
    new_tokens: Annotated[
        int | None, count("How many to generate. Default: 40, or for chats 256.")
    ] = None,
    format: Format = None,
    overrides: Set = (),
    target: Target = None,
    detach: Detach = False,
) -> int:
    if format and (target or detach):
        raise BadInput(
            "An export predicts only here and now.",
            "Leave out --target and --detach.",
            code="predict.export_on_target",
        )
    client = client_for_runs(out, detach)
    options = PredictOptions(
        embeddings=embeddings,
        new_tokens=new_tokens,
        probabilities=probabilities,
        threshold=threshold,
    )
    request = predict_request(model, inputs, options, output, overrides, output_format)
    with client.prediction(
        request, target=target, as_run=detach, wait=False, format=format, display=Bar(out.err)
    ) as prediction:
        run, summary = prediction.run, prediction.summary
        if run and (detach or run.status != "succeeded"):
            return show_started(run, out, detach)
        if summary:
            for warning in warnings_of(summary):
                out.news(f"Warning: {warning}")
        if out.as_json or not output:
            _show(prediction.rows(), out)
        elif summary:  # A run has logged that itself.
            out.line(f"Wrote {counted(summary.rows, 'prediction')} to {summary.output}.")
    try:
        if summary := run.record.predictions if run else summary:
            require_few_failed(summary)
    except BadInput as error:  # Raised, it would follow the rows as a second value under --json.
        out.news(f"Error: {error.cause}\n{error.advice}")
        return error.exit_status
    return 0


def audit(
    model: Model,
    dataset: Annotated[Text, arg("NAME:VERSION or a source. Default: the model's own.")] = None,
    /,
    *,
    out: Out,
    top: Annotated[int | None, count("How many to list. Default: 25, or with --json all.")] = None,
) -> int:
    with Bar(out.err) as bar:
        found = client_for_runs(out, False).audit(model, dataset, bar)
    suspects = found.suspects[: top or (None if out.as_json else MAX_SUSPECTS_SHOWN)]
    if suspects or out.as_json:
        _show(map(asdict, suspects), out)
    out.news(f"{len(found.suspects):,} of {found.samples:,} samples are suspect. {found.method}")
    out.news(f"The full list, the probabilities and any contact sheet are in {found.folder}.")
    return 0


def _show(rows: Iterable[Mapping[str, object]], out: Output) -> None:
    listed = list(rows)
    columns = list(dict.fromkeys(column for row in listed for column in row))
    columns = [column for column in columns if any(row.get(column) is not None for row in listed)]
    cells = ([_cell(row.get(column)) for column in columns] for row in listed)
    out.result(listed, lambda: out.table([column.title() for column in columns], cells))


def _cell(value: object) -> object:
    if isinstance(value, dict):
        return ", ".join(f"{name} {_cell(part)}" for name, part in value.items())
    if isinstance(value, list) and all(isinstance(part, str) for part in value):
        return ", ".join(value)
    if isinstance(value, list) and isinstance(value[0], dict):
        names = Counter(part.get("label", "item") for part in value)
        return ", ".join(f"{count} {name}" for name, count in names.most_common())
    if isinstance(value, list):
        first = np.ravel(value)[:4]
        return f"{', '.join(f'{number:.3f}' for number in first)}, … ({np.size(value)} numbers)"
    if isinstance(value, str) and value.startswith(PNG):
        return "A PNG image, which --json or --output gives in base 64."
    return f"{value:.4f}" if isinstance(value, float) else value
