"""Taking tables of features into the store, and packing them for the compute side."""

from __future__ import annotations

import hashlib
import math
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from trainway.core.caches import build_cached_folder, is_cached
from trainway.core.errors import BadInput
from trainway.core.files import digest_of, write_json
from trainway.data.formats import cells, columns, label_studio, periods, table_files
from trainway.data.formats.columns import Tally, Value
from trainway.data.formats.table import Row, Table, key_of
from trainway.data.formats.table_files import read_table
from trainway.data.labels.label_cells import label_key, labels_in, unify_spellings
from trainway.data.labels.labelled_tables import LabelledTable, find_labelled_tables
from trainway.data.report import input_counts
from trainway.data.report.findings import Findings, SkipReason
from trainway.data.report.schema import ColumnFacts
from trainway.data.sources.listing import Listing
from trainway.data.splits import groups
from trainway.data.splits.assignment import assign_files, draw
from trainway.data.store.context import IngestContext
from trainway.data.store.manifest import FORMAT, Manifest, ManifestColumns, Sample, classes_of
from trainway.data.store.objects import verify_object
from trainway.data.store.versions import Store
from trainway.execution.workers import chunks
from trainway.models.inference.categories import category
from trainway.recipes.tabular.leaks import LeakScreen, unconfirmed_leaks, warning_of
from trainway.spec.model import Data

MAX_NUMBERED_CLASSES = 20  # whole numbers with more values than this are a quantity
MAX_CLASSES = 1000
ROWS_PER_GROUP = 16_384
EARLY_ROWS = "{:,} held-out rows are earlier than the last training row, by data.time."
LABEL = ""  # its key among the features, none of which has that name


def ingest(listing: Listing, context: IngestContext) -> Manifest:
    """Read and store a source's tables, screen them for leaks, and return their manifest."""
    data, findings = context.data, context.findings
    if len(listing) == 1 and not data.splits:  # like adult.data, it may have any name
        splits = dict.fromkeys(listing, "train")
    else:
        suffixes = (*table_files.SUFFIXES, *table_files.SECONDARY_SUFFIXES)
        splits = assign_files(listing, suffixes, context)
    files = context.keep({name: listing[name] for name in splits})
    opened = [
        read_table(context.path(name, files[name]), name, data.label or "", data.encoding)
        for name in splits
    ]
    if not data.label:
        choices = ", ".join(opened[0].columns[:30])
        raise BadInput(
            "A table needs the column to predict.",
            f"Set data.label to one of: {choices}.",
            code="label.no_label_column",
        )
    tables = find_labelled_tables(opened, data.label, splits, context)
    files = {table.name: files[table.name] for table in tables}
    schema: ManifestColumns = _schema(tables, context) | context.encoding_entry()
    screen = LeakScreen(schema["features"], schema["task"])
    samples = list(_samples(tables, schema, screen, context))
    input_counts.require_few_lost(findings, len(samples), "rows")
    if data.time:
        _warn_of_early_held_out_rows(samples, context)
    classes = []
    if schema["task"] == "classification":
        samples = unify_spellings(samples)
        classes = classes_of(samples, "", context.held_out)
    if len(classes) > MAX_CLASSES:
        raise BadInput(
            f"{data.label} has {len(classes):,} values, and the limit is {MAX_CLASSES:,} classes.",
            "Check data.label.",
            code="label.too_many_classes",
        )
    if not context.held_out:
        context.report["label"] = schema["label"]
        # A label may well follow the time, which is known in advance.
        leaks = [leak for leak in screen.leaks() if leak["column"] not in schema.get("time", ())]
        context.report["leaking_columns"] = leaks
        for leak in unconfirmed_leaks(leaks, data.columns):
            findings.doubt(warning_of(leak, schema["label"]))
    return Manifest("table", files, samples, classes, schema)


def _schema(tables: list[LabelledTable], context: IngestContext) -> ManifestColumns:
    data, first = context.data, tables[0]
    tallies_by_table = []
    for table in tables:
        context.progress(f"Reading {table.name}", 0, None)
        rows = (row.cells | {str(table.label_column): row.label} for row in table.rows())
        tallies_by_table.append(columns.tally_columns(rows, table.table.columns))
    label = str(first.label_column)
    task = task_for(data, tallies_by_table[0][label])
    if not (data.group or data.time):
        _find_group(tables, task, context)
    features = _features(first, tallies_by_table[0], context)
    time = _time_column(first.table, tallies_by_table[0], data)
    styles = {}
    for table, tallies in zip(tables, tallies_by_table, strict=True):
        wanted = features | time | {label: "number" if task == "regression" else "category"}
        spelling = {name: table.table.column(name, "") for name in wanted}
        found = columns.infer_styles(
            table.table, tallies, {spelling[n]: wanted[n] for n in wanted}, data
        )
        styles[table.name] = {
            name: found[spelling[name]] for name in wanted if spelling[name] in found
        }
    schema: ManifestColumns = {"label": label, "task": task, "features": features, "styles": styles}
    return schema | {"time": time} if time else schema


def _find_group(tables: list[LabelledTable], task: str, context: IngestContext) -> None:
    """Make a repeating identifier the tables' group, unless the spec makes it a feature."""
    data, first = context.data, tables[0]
    taken = {key_of(name) for name, kind in data.columns.items() if kind != "ignore"}
    taken |= {key_of(name or "") for name in (first.label_column, data.id, data.text)}
    names = [
        name
        for name in first.table.columns
        if groups.may_name_groups(name)
        and key_of(name) not in taken
        and all(one.table.has(name) for one in tables)
    ]
    if not names or len(first.table.columns) <= 2:  # The model needs some other column.
        return
    values: dict[str, list[str]] = {name: [] for name in names}
    labels, splits = [], []
    for table in tables:
        spelling = {name: table.table.column(name, "") for name in names}
        for row in table.rows():
            labels.append(label_key(row.label) if task == "classification" else "")
            splits.append(row.split)
            for name, column in spelling.items():
                values[name].append(category(cells.tidy(row.cells[column])))
    if found := groups.find_in_columns(values, labels, splits):
        context.report["group"] = found.source
        for table in tables:
            table.group_column, table.is_group_found = table.table.column(found.source, ""), True


def _time_column(table: Table, tallies: dict[str, Tally], data: Data) -> dict[str, str]:
    """Find the column that `data.time` names, if any, with its kind."""
    if not data.time:
        return {}
    column = table.column(data.time, "data.time")
    distinct = tallies[column].distinct
    if distinct and all(map(periods.parse_period, distinct)):
        return {column: "period"}
    if periods.end_in_years(distinct):
        raise BadInput(
            f"{column} holds the likes of {min(distinct)}, which as numbers are not in order of time.",
            "For data.time, write dates like 2024-01-31.",
            code="table.invalid_time",
        )
    kind = max(("number", "date"), key=tallies[column].share)
    if tallies[column].share(kind) < columns.NEARLY_ALL:
        example = min(tallies[column].distinct, default="")
        raise BadInput(
            f"data.time needs dates or numbers, and {column} holds the likes of {example!r}.",
            code="table.invalid_time",
        )
    return {column: kind}


def _time_reader(table: Table, schema: ManifestColumns) -> Callable[[int, Row], float]:
    """Build a function from a row's line and cells to its time, which is 0 for a table that has none."""
    if "time" not in schema:
        return lambda line, row: 0.0
    ((name, kind),) = schema["time"].items()
    column = table.column(name, "")
    read = columns.cell_parser(name, kind, schema["styles"][table.name].get(name))

    def time_of(line: int, row: Row) -> float:
        with suppress(ValueError):
            cell = row[column]
            time = periods.parse_period(cells.tidy(cell)) if kind == "period" else read(cell)
            if isinstance(time, float):
                return time
        cause = f"{table.name}, line {line}: {name} is {row[column]!r}, which gives no time."
        raise BadInput(
            cause,
            "Every row needs one for data.time. Correct it, or remove the row.",
            code="table.invalid_time",
        )

    return time_of


def _warn_of_early_held_out_rows(samples: list[Sample], context: IngestContext) -> None:
    """Warn of held-out rows that precede training rows. The source's splits stand all the same."""
    pairs = list(zip(samples, context.times, strict=True))
    last = max((time for sample, time in pairs if sample.split == "train"), default=-math.inf)
    if early := sum(sample.split != "train" and time < last for sample, time in pairs):
        context.report["early_rows"] = early
        context.findings.doubt(EARLY_ROWS.format(early))


def task_for(data: Data, label: Tally) -> str:
    """Choose classification or regression, by `data.task` or else by the label's cells."""
    if data.task != "auto":
        return data.task
    few = len(label.distinct) <= min(MAX_NUMBERED_CLASSES, max(2, label.present // 2))
    numeric = label.share("number") >= (columns.NEARLY_ALL if few else 0.5)
    return "regression" if numeric and not (few and label.whole) else "classification"


def _features(
    labelled: LabelledTable, tallies: dict[str, Tally], context: IngestContext
) -> dict[str, str]:
    data, table, label = context.data, labelled.table, str(labelled.label_column)
    given: dict[str, str] = {
        table.column(name, "data.columns to its columns"): kind
        for name, kind in data.columns.items()
    }
    if data.text:
        given[table.column(data.text, "data.text")] = "text"
    others = {label, *labelled.split_columns.by_column}
    if label_studio.is_export(table):
        others |= set(label_studio.BOOKKEEPING) - set(given)
    if data.group_rule and not context.held_out:
        table.column(data.group_rule, "data.group")
    ids = [table.column(data.id, "data.id")] if data.id and not context.held_out else []
    others |= set(filter(None, [labelled.group_column, *ids])) - set(given)
    features, described = {}, []
    for column in sorted(set(table.columns) - others, key=key_of):
        tally = tallies[column]
        kind, reason = (given[column], "") if column in given else columns.infer_kind(column, tally)
        if reason and len(table.columns) == len(others) + 1 and tally.share("number") == 1:
            kind, reason = "number", ""  # It is all that there is to predict from.
        if context.held_out and data.columns and column not in given:
            kind, reason = "ignore", ""
        if reason:
            advice = f"To use it, set data.columns.{column} to number, category or text."
            context.findings.warnings.append(
                f"The column {column} is left out, since {reason}. {advice}"
            )
        if column not in given and kind == "category" and tally.share("number") >= 0.5:
            context.findings.warnings.append(
                f"The column {column} is taken as categories, since it holds {tally.unreadable['.']!r} "
                "and the like among its numbers."
            )
        if column not in given and kind == "number" and columns.may_identify(column, tally):
            context.findings.warnings.append(
                f"The column {column} is a feature, though its numbers are all different and of one "
                f"length. If it identifies the rows, set data.columns.{column}=ignore."
            )
        if kind != "ignore":
            features[column] = kind
        distinct = min(len(tally.distinct), columns.MAX_DISTINCT)
        described.append(
            ColumnFacts(name=column, kind=kind, missing=tally.missing, distinct=distinct)
        )
    if not features:
        # The columns also seem empty when the rows are lost for their labels.
        losses = Findings()
        input_counts.require_few_lost(losses, sum(1 for _ in labelled.rows(losses)), "rows")
        raise BadInput(
            f"{table.name} has no column to predict {label} from.", code="table.no_features"
        )
    context.report["columns"] = described
    return features


def _row_reader(table: Table, schema: ManifestColumns) -> Callable[[int, Row, str], list[Value]]:
    """Build a function from a row's line, cells and label to its features, and last its label as a value."""
    styles, name = schema["styles"][table.name], schema["label"]
    features = [
        (table.column(feature, ""), columns.cell_parser(feature, kind, styles.get(feature)))
        for feature, kind in schema["features"].items()
    ]
    kind = "number" if schema["task"] == "regression" else "category"
    read_label = columns.cell_parser(name, kind, styles.get(name))

    def values(line: int, row: Row, label: str) -> list[Value]:
        try:
            return [*(read(row[column]) for column, read in features), read_label(label)]
        except ValueError as error:
            advice = "Correct it, or say what the column holds with data.columns.NAME or data.task."
            raise BadInput(
                f"{table.name}, line {line}: {error}.", advice, code="table.invalid_cell"
            ) from error

    return values


def _samples(
    tables: list[LabelledTable], schema: ManifestColumns, screen: LeakScreen, context: IngestContext
) -> Iterator[Sample]:
    """Yield a sample for each labelled row, and show it to the leak screen.

    A row is known by its features, so it stays in its split when it moves or is relabelled.
    """
    seen: Counter[str] = Counter()
    is_regression = schema["task"] == "regression"
    for table in tables:
        values_of, time_of = _row_reader(table.table, schema), _time_reader(table.table, schema)
        for row in table.rows(context.findings):
            row_id = f"{table.name}#{row.line}"
            if row.line % 4096 == 0:
                context.progress(f"Checking {table.name}", row.line, None)
            *features, target = values_of(row.line, row.cells, row.label)
            if is_regression and target is None:
                reason = f"its label, {row.label}, counts as a missing value"
                context.findings.skip_row(row_id, reason, SkipReason.UNLABELLED)
                continue
            screen.add(features, target if is_regression else label_key(row.label))
            digest = hashlib.sha256(repr(features).encode(errors="replace")).hexdigest()[:32]
            seen[digest] += 1
            content = digest if seen[digest] == 1 else f"{digest}-{seen[digest]}"
            if content != digest:
                context.near_duplicates[row_id] = digest
            label = "" if is_regression else row.label
            if "time" in schema:
                context.times.append(time_of(row.line, row.cells))
            yield Sample(table.name, row.line, label, row.split, content, row.group)
    if len(seen) < seen.total() / 10:  # with so few combinations, equal rows are not copies
        context.near_duplicates.clear()


def read_digests(manifest: Manifest, path_of: Callable[[str], Path]) -> dict[str, np.ndarray]:
    """Return a hash of each sample's value by feature, and under `LABEL` that of its label."""
    names = [*map(key_of, manifest.columns["features"]), LABEL]
    table = np.empty((len(manifest.samples), len(names)), np.int64)
    for number, (sample, values, _) in enumerate(
        _read_samples(manifest, manifest.samples, path_of)
    ):
        label = sample.label if manifest.classes else values[-1]
        table[number] = [hash(repr(value)) for value in (*values[:-1], label)]
    return dict(zip(names, table.T, strict=True))


def read_numeric_labels(
    manifest: Manifest, samples: list[Sample], path_of: Callable[[str], Path]
) -> np.ndarray:
    """Read the labels of a regression table, which its manifest does not hold."""
    return np.array([values[-1] for _, values, _ in _read_samples(manifest, samples, path_of)])


def read_numbers(
    manifest: Manifest, samples: list[Sample], path_of: Callable[[str], Path]
) -> dict[str, np.ndarray]:
    """Read these samples' numeric features, by name and in their order. A missing one is NaN."""
    rows = {one.id: values for one, values, _ in _read_samples(manifest, samples, path_of)}
    return {
        name: np.array([rows[one.id][place] for one in samples], float)
        for place, (name, kind) in enumerate(manifest.columns["features"].items())
        if kind == "number"
    }


def _read_samples(
    manifest: Manifest, samples: list[Sample], path_of: Callable[[str], Path]
) -> Iterator[tuple[Sample, list[Value], float]]:
    """Yield each sample with its features followed by its label, and its time."""
    schema, wanted = manifest.columns, {(sample.path, sample.row): sample for sample in samples}
    for name in dict.fromkeys(path for path, _ in wanted):
        table = read_table(path_of(name), name, schema["label"], schema.get("encoding"))
        values_of, label = _row_reader(table, schema), table.column(schema["label"], "")
        time_of = _time_reader(table, schema)
        for line, row in table.rows:
            if one := wanted.get((name, line)):
                values = values_of(line, row, one.label or labels_in(row[label])[0])
                yield one, values, time_of(line, row)


def pack(store: Store, digest: str, splits: Sequence[str], without: Sequence[str] = ()) -> Path:
    """Pack these splits' rows into one Parquet file, with features named by number.

    Return its folder.
    """
    import pyarrow  # noqa: PLC0415 (start-up time)
    import pyarrow.parquet  # noqa: PLC0415 (start-up time)

    folder = store.home / "cache" / f"table-{digest_of([FORMAT, digest, splits, *without])[:32]}"
    if is_cached(folder):
        return folder
    manifest, paths = store.manifest(digest), store.paths(digest)
    schema = manifest.columns
    number, text = pyarrow.float64(), pyarrow.string()
    kinds = {"id": text, "split": text, "group": text, "draw": pyarrow.int64()}
    kinds |= {"time": number} if "time" in schema else {}
    kinds |= {"label": text if manifest.classes else number}
    kinds |= {
        str(n): number if kind in columns.READERS else text
        for n, kind in enumerate(schema["features"].values())
    }
    samples = manifest.select(splits, without)
    has_groups = any(sample.group for sample in samples)

    def rows() -> Iterator[list[Any]]:
        for one, values, time in _read_samples(
            manifest, samples, lambda n: verify_object(paths(n))
        ):
            *features, target = values
            group = one.group or (one.content if has_groups else "")
            about = [one.id, one.split, group, draw(one.content)]
            times = [time] if "time" in schema else []
            yield [*about, *times, one.label if manifest.classes else target, *features]

    with build_cached_folder(folder) as scratch:
        about = {key: schema[key] for key in ("label", "task", "features")}
        about["styles"] = next(iter(schema["styles"].values()))
        write_json(scratch / "table.json", {"format": FORMAT, "classes": manifest.classes} | about)
        layout = pyarrow.schema(list(kinds.items()))
        with pyarrow.parquet.ParquetWriter(scratch / "rows.parquet", layout) as writer:
            for chunk in chunks(rows(), ROWS_PER_GROUP):
                writer.write_table(pyarrow.table(list(zip(*chunk, strict=True)), schema=layout))
    return folder
