"""Writing predictions to a file, in the order of their inputs."""

# ruff: noqa: PLC0415 (pyarrow is slow to import)

from __future__ import annotations

import csv
import json
import os
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path

from trainway.core.errors import BadInput, TrainwayError, suggest
from trainway.core.files import build_folder, scratch_beside
from trainway.core.home import starting_folder
from trainway.core.tables import escape_formula, flat_cells
from trainway.execution.workers import chunks
from trainway.models.config import ModelConfig
from trainway.models.predictions import PredictionRow
from trainway.production.predict import parts
from trainway.production.predict.request import PredictRequest
from trainway.recipes.common.output_formats import OutputFormat, Predicted
from trainway.runs.results import Predictions

Rows = Callable[[], Iterator[PredictionRow]]
ORDER = ("input", "id", "label", "probability", "labels", "probabilities", "text", "embedding")
MAX_FAILED_SHARE = 0.1


def settle_request(asked: PredictRequest, config: ModelConfig) -> PredictRequest:
    """Check a request against its model, and return it with any threshold that its output implies.

    Raises:
        BadInput: If the model cannot follow an option, or the output cannot be written.
    """
    parts.require_supported(config, asked.options)
    form = format_named(asked.output_format, config)
    if form and (asked.options.embeddings or not asked.output):
        raise BadInput(
            f"--output-format {asked.output_format} needs --output, and no --embeddings.",
            code="predict.unsupported_option",
        )
    if asked.output:
        base = starting_folder()
        inputs = [base / one for one in asked.inputs]
        require_writable(base / Path(asked.output).expanduser(), inputs, form)
    if form and asked.options.threshold is None:
        return replace(asked, options=replace(asked.options, threshold=form.threshold))
    return asked


def format_named(name: str | None, config: ModelConfig) -> OutputFormat | None:
    """Find one of the model's own output formats. Without a name, the output is a table."""
    known = parts.reader_for(config).output_formats()
    if name and name not in known:
        raise BadInput(
            f"This model has no output format {name}.",
            suggest(name, known) or "Leave it out, and name a file such as rows.csv.",
            code="predict.unknown_output_format",
        )
    return known[name] if name else None


def require_suitable_inputs(folder: Path, output_format: str | None, config: ModelConfig) -> None:
    """Refuse, with a `BadInput`, the parts in a folder if the output's format cannot hold their answers."""
    if (form := format_named(output_format, config)) and form.check:
        form.check(parts.items_in(folder))


def require_writable(output: Path, inputs: list[Path], form: OutputFormat | None = None) -> None:
    """Refuse an output of an unknown format, in a folder that cannot be written, or that is an input."""
    suffixes = [form.suffix] if form and form.suffix else FORMATS
    if form and not form.suffix:
        if output.exists() and not (output.is_dir() and not any(output.iterdir())):
            cause = f"{output} exists, and is not an empty folder."
            raise BadInput(cause, "Name another output.", code="predict.output_exists")
    elif output.suffix.lower() not in suffixes or output.is_dir():
        raise BadInput(
            f"Cannot write {output}.",
            f"Name a file that ends in {', '.join(suffixes)}.",
            code="predict.unknown_output_format",
        )
    folder = next(parent for parent in output.absolute().parents if parent.exists())
    if not folder.is_dir() or not os.access(folder, os.W_OK):
        raise BadInput(
            f"Cannot write {output}.",
            f"{folder} is not a folder that you may write in.",
            code="predict.unwritable_output",
        )
    if output.exists() and any(os.path.exists(one) and output.samefile(one) for one in inputs):
        raise BadInput(
            f"{output} is an input, and would be lost.",
            "Name another output.",
            code="predict.output_is_input",
        )


def deliver(
    predicted: Predicted, expected: int, output: Path | None, output_format: str | None = None
) -> Predictions:
    """Check that each input has its row, write them, and sum them up."""
    rows, form = predicted.rows, format_named(output_format, predicted.config)
    examples: dict[str, object] = {"error": ""}  # a value of each column
    count, unreadable, unknown, truncated, first = 0, 0, 0, 0, None
    for count, row in enumerate(rows(), 1):  # noqa: B007 (it counts)
        examples |= {key: v for key, v in row.items() if v is not None or key not in examples}
        unreadable += "error" in row
        unknown += bool(row.get("unknown")) and "error" not in row
        truncated += bool(row.get("truncated"))
        first = first or row
    if count != expected or not first:
        raise TrainwayError(
            f"There are {count:,} results, not one for each of {expected:,} inputs.",
            code="predict.missing_results",
        )
    if unreadable == count:
        raise BadInput(
            f"Cannot read {first['input']}: {first['error']}.", code="predict.unreadable_input"
        )
    if output and form and not form.suffix:
        with build_folder(output) as scratch:
            form.write(predicted, scratch)
    elif output:
        scratch = scratch_beside(output)
        try:
            if form:
                form.write(predicted, scratch)
            else:
                FORMATS[output.suffix.lower()](rows, _in_column_order(examples), scratch)
            scratch.replace(output)
        finally:
            scratch.unlink(missing_ok=True)
    return Predictions(
        rows=count,
        unreadable=unreadable,
        unknown=unknown,
        truncated=truncated,
        output=str(output) if output else None,
    )


def _in_column_order(examples: dict[str, object]) -> dict[str, object]:
    # A user's own function may add columns.
    columns = [key for key in dict.fromkeys([*ORDER, *examples]) if key in examples]
    return {key: examples[key] for key in sorted(columns, key=lambda key: key == "error")}


def warnings_of(summary: Predictions) -> Iterator[str]:
    """Yield a sentence for each kind of input that was not answered as it stood."""
    counts = {
        "could not be read": summary.unreadable,
        "have a category that the model never saw. The column `unknown` says where": summary.unknown,
        "are longer than the model reads. The column `truncated` marks them": summary.truncated,
    }
    for what, count in counts.items():
        if count:
            yield f"{count:,} of {summary.rows:,} inputs {what}."


def require_few_failed(summary: Predictions) -> None:
    """Refuse, with a `BadInput`, a prediction in which over a tenth of the inputs have an `error`."""
    if summary.unreadable > MAX_FAILED_SHARE * summary.rows:
        raise BadInput(
            f"{summary.unreadable:,} of {summary.rows:,} inputs failed, which is over a tenth.",
            "The column `error` says why. The others have their predictions.",
            code="predict.too_many_failed",
        )


def _parquet(rows: Rows, examples: dict[str, object], path: Path) -> None:
    import pyarrow.parquet

    kinds = {
        "labels": pyarrow.list_(pyarrow.string()),
        "probability": pyarrow.float64(),
        "embedding": pyarrow.list_(pyarrow.float32()),
    }
    # One example does not show a list's type, since it may be empty.
    nested = [key for key, value in examples.items() if isinstance(value, list | dict)]
    if nested := [key for key in nested if key not in ("embedding", "probabilities")]:
        schemas = [
            pyarrow.schema(
                (key, pyarrow.infer_type([row.get(key) for row in chunk])) for key in nested
            )
            for chunk in chunks(rows(), 2048)
        ]
        found, empty = (
            pyarrow.unify_schemas(schemas, promote_options="permissive"),
            pyarrow.list_(pyarrow.null()),
        )
        kinds |= {field.name: field.type for field in found if field.type != empty}
    schema = pyarrow.schema(
        (key, kinds.get(key) or pyarrow.infer_type(["" if value is None else value]))
        for key, value in examples.items()
    )
    with pyarrow.parquet.ParquetWriter(path, schema) as writer:
        for chunk in chunks(rows(), 2048 if "embedding" in examples else 65_536):
            for row in chunk:  # a file's name need not be UTF-8
                row["input"] = row["input"].encode(errors="backslashreplace").decode()
            writer.write_table(pyarrow.Table.from_pylist(chunk, schema))


def _csv(rows: Rows, examples: dict[str, object], path: Path) -> None:
    example = examples.get("embedding")
    width = len(example) if isinstance(example, list) else 0
    no_embedding = [None] * width
    columns = list(flat_cells({k: v for k, v in examples.items() if k != "embedding"}))
    with path.open("w", encoding="utf-8", errors="backslashreplace", newline="") as file:
        writer = csv.writer(file)
        writer.writerow(
            [*map(escape_formula, columns), *(f"embedding_{number}" for number in range(width))]
        )
        for row in rows():
            embedding, cells = row.pop("embedding", None), flat_cells(row)
            writer.writerow(
                [*(escape_formula(cells.get(c)) for c in columns), *(embedding or no_embedding)]
            )


def _json(rows: Rows, examples: dict[str, object], path: Path) -> None:
    with path.open("w") as file:
        file.writelines(f"{',' if n else '['}\n{json.dumps(row)}" for n, row in enumerate(rows()))
        file.write("\n]\n")


def _json_lines(rows: Rows, examples: dict[str, object], path: Path) -> None:
    with path.open("w") as file:
        file.writelines(json.dumps(row) + "\n" for row in rows())


FORMATS = {".parquet": _parquet, ".csv": _csv, ".json": _json, ".jsonl": _json_lines}
