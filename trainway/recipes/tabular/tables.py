"""Taking tables of features into the store, and packing them for the compute side."""

from __future__ import annotations

import math
import re
from collections import Counter
from dataclasses import replace
from functools import cache

import numpy as np
import pyarrow.compute as pc

from trainway.core.errors import BadInput
from trainway.data.formats import cells, columns, label_studio, periods, table_files
from trainway.data.formats.columns import Tally
from trainway.data.formats.table import Table, key_of
from trainway.data.formats.table_files import read_table
from trainway.data.formats.text_lines import shared_encodings
from trainway.data.formats.typed_columns import tally_table
from trainway.data.labels.label_cells import case_twins, choose_spellings, label_key
from trainway.data.labels.labelled_tables import LabelledTable, find_labelled_tables
from trainway.data.questions import Question, ask
from trainway.data.report import input_counts
from trainway.data.report.findings import Findings
from trainway.data.report.schema import ColumnFacts
from trainway.data.sources.listing import Listing
from trainway.data.splits import groups
from trainway.data.splits.assignment import assign_files
from trainway.data.store.context import IngestContext
from trainway.data.store.manifest import Manifest, ManifestColumns, classes_of
from trainway.data.store.samples import SampleTable
from trainway.models.inference.categories import category
from trainway.recipes.tabular.leaks import LeakScreen, unconfirmed_leaks, warning_of
from trainway.recipes.tabular.row_samples import labelled_cells, read_samples
from trainway.spec.model import Data

MAX_NUMBERED_CLASSES = 20  # whole numbers with more values than this are a quantity
MAX_CLASSES = 1000
FEW_WORDS = 3
MIN_TWINS = 0.02  # of a column's cells, from which their letter case is asked about
PADDED = re.compile(r"0\d+")
TIMESTAMP = re.compile(r"\d{1,4}([-/.])\w{1,3}\1\d{2,4}[ t]+\d\d?[:.]\d\d[\d:., ]*(?:[ap]m )?\S*")
CLASS_NAME = re.compile(r"(^| )(class|category|cluster|type|species|genre|id|idx|code)s?( |$)")
EARLY_ROWS = "{:,} held-out rows are earlier than the last training row, by data.time."


def ingest(listing: Listing, context: IngestContext) -> Manifest:
    """Read and store a source's tables, screen them for leaks, and return their manifest."""
    data, findings = context.data, context.findings
    if len(listing) == 1 and not data.splits:  # like adult.data, it may have any name
        splits = dict.fromkeys(listing, "train")
    else:
        suffixes = (*table_files.SUFFIXES, *table_files.SECONDARY_SUFFIXES)
        splits = assign_files(listing, suffixes, context)
    files = context.keep({name: listing[name] for name in splits})
    paths = {name: context.path(name, files[name]) for name in splits}
    encodings = shared_encodings(paths, data.encoding)
    opened = [read_table(paths[name], name, data.label or "", encodings[name]) for name in splits]
    if not data.label:
        choices = ", ".join(opened[0].columns[:30])
        raise BadInput(
            "A table needs the column to predict.",
            f"Set data.label to one of: {choices}.",
            code="label.no_label_column",
        )
    opened = [label_studio.with_plain_labels(table, data.label) for table in opened]
    tables = find_labelled_tables(opened, data.label, splits, context, has_features=True)
    files = {table.name: files[table.name] for table in tables}
    schema: ManifestColumns = _schema(tables, context) | context.encoding_entry()
    screen = LeakScreen(schema["features"], schema["task"])
    if data.missing is not None:
        schema["missing"] = data.missing
    samples = read_samples(tables, files, schema, screen, context)
    input_counts.require_few_lost(findings, len(samples), "rows")
    if data.time:
        _warn_of_early_held_out_rows(samples, context)
    classes = []
    if schema["task"] == "classification":
        sizes = np.bincount(samples.labels.codes).tolist()
        spelling = choose_spellings(
            Counter(dict(zip(samples.labels.values, sizes, strict=True))), data
        )
        samples = replace(samples, labels=samples.labels.map(spelling.__getitem__))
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
        tallies_by_table.append(tally_table(labelled_cells(table, table.select()), data.missing))
    label = str(first.label_column)
    task = task_for(data, label, tallies_by_table[0][label])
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
    if cased := _cased_features(tables, features, tallies_by_table[0], context):
        schema["cased"] = cased
    return schema | {"time": time} if time else schema


def _cased_features(
    tables: list[LabelledTable],
    features: dict[str, str],
    tallies: dict[str, Tally],
    context: IngestContext,
) -> list[str]:
    """List the features whose letter case tells their categories apart.

    Raises:
        Question: If it may.
    """
    data, names = context.data, [name for name, kind in features.items() if kind == "category"]
    if context.held_out:  # The model knows which of them it keeps the case of.
        return names if data.read_as.get("feature_case", "").casefold() == "distinct" else []
    twins = {}
    for name in (name for name in names if len(tallies[name].distinct) <= columns.MAX_DISTINCT):
        counts: Counter[str] = Counter()
        for table in tables:
            for one in pc.value_counts(
                table.cells.columns[table.table.column(name, "")]
            ).to_pylist():
                counts[category(cells.tidy(one["values"]), data.missing, True)] += one["counts"]
        del counts[""]
        found = case_twins(counts)
        if found and sum(counts[one] for one in found) >= MIN_TWINS * counts.total():
            twins[name] = f"{', '.join(found[:6])} in the column {name}"
    cause = f"The values {' and '.join(list(twins.values())[:5])} differ only in letter case."
    choices = {"distinct": "they are different categories", "same": "they are spellings of one"}
    if (
        twins
        and ask(data, "feature_case", cause, choices, code="table.ambiguous_case") == "distinct"
    ):
        return list(twins)
    return []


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
    labels: list[str] = []
    splits: list[str] = []
    for table in tables:
        spelling = {name: table.table.column(name, "") for name in names}
        chosen = table.select()
        labels += (
            map(cache(label_key), chosen.labels)
            if task == "classification"
            else [""] * len(chosen.labels)
        )
        splits += chosen.splits.tolist()
        for name, column in spelling.items():
            keys = table.cells.map(column, lambda cell: category(cells.tidy(cell), data.missing))
            values[name] += keys[chosen.indices].tolist()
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


def _warn_of_early_held_out_rows(samples: SampleTable, context: IngestContext) -> None:
    """Warn of held-out rows that precede training rows. The source's splits stand all the same."""
    is_trained = samples.splits.is_in(["train"])
    last = context.times[is_trained].max(initial=-math.inf)
    if early := int((context.times[~is_trained] < last).sum()):
        context.report["early_rows"] = early
        context.findings.doubt(EARLY_ROWS.format(early))


def task_for(data: Data, column: str, label: Tally) -> str:
    """Choose classification or regression, by `data.task` or else by the label's cells.

    Raises:
        Question: If they are many whole numbers, which may number classes.
    """
    if data.task != "auto":
        return data.task
    count = len(label.distinct)
    few = count <= min(MAX_NUMBERED_CLASSES, max(2, label.present // 2))
    numeric = label.share("number") >= (columns.NEARLY_ALL if few else 0.5)
    if not numeric or (few and label.whole):
        return "classification"
    name = columns.words_of(column)
    is_quantity = len(name) > 1 and columns.is_quantity(name)  # `y` may be either.
    is_padded = any(map(PADDED.fullmatch, label.distinct))  # as codes are
    repeats = label.present >= 2 * count
    if label.whole and count <= MAX_CLASSES and (repeats or is_padded):
        if is_padded and repeats and not is_quantity:
            return "classification"
        counts_up = label.lowest in (0, 1) and label.highest - label.lowest + 1 == count
        if CLASS_NAME.search(name) or ((counts_up or is_padded) and not is_quantity):
            raise Question(
                f"{column} holds {count:,} different whole numbers, from {label.lowest:g} to {label.highest:g}.",
                "data.task",
                {"classification": "they number classes", "regression": "they are a quantity"},
                code="label.ambiguous_task",
            )
    return "regression"


def _ask_about_kind(column: str, kind: str, tally: Tally) -> None:
    """Ask what a column holds, where its cells leave two readings open."""
    setting = f"data.columns.{column}"
    if kind == "number" and columns.may_identify(column, tally):
        cause = f"The numbers in the column {column} are all different, and of one length."
        choices = {"ignore": "they identify the rows", "number": "they are a quantity"}
        raise Question(cause, setting, choices, code="table.ambiguous_identifier")
    if kind not in columns.READERS and (stray := _stray_among_dates(tally)):
        cause = (
            f"The column {column} seems to hold dates, but {stray!r} cannot be read as one. "
            "To use them, write all like 2024-01-31 09:00+01, or list that cell in data.missing."
        )
        choices = {"category": "its cells are categories", "ignore": "it is not needed"}
        raise Question(cause, setting, choices, code="table.ambiguous_kind")
    if kind == "category" and tally.share("number") >= 0.5:
        words = [
            one for one in tally.distinct if all(cells.parse_number(one, m) is None for m in ".,")
        ]
        # Among many words, or few numbers, the numbers are codes too.
        if len(words) <= FEW_WORDS and len(tally.distinct) > MAX_NUMBERED_CLASSES:
            cause = (
                f"The column {column} has {tally.unreadable['.']!r} among its numbers. "
                "If that means no value, list it in data.missing."
            )
            choices = {"category": "its cells are categories", "ignore": "it is not needed"}
            raise Question(cause, setting, choices, code="table.ambiguous_kind")


def _stray_among_dates(tally: Tally) -> str | None:
    """Find a cell that keeps a column from being dates, such as Excel's serial number of a day."""
    dates = tally.share("date")
    is_mixed = dates >= 0.5 or (dates and dates + tally.share("number") >= columns.NEARLY_ALL)
    stamps = sum(bool(TIMESTAMP.fullmatch(cell)) for cell in tally.distinct)
    if not (is_mixed or stamps > len(tally.distinct) / 2):
        return None
    return tally.unreadable.get(max(columns.STYLES["date"], key=tally.readable.__getitem__))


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
        if column not in given and not context.held_out:
            _ask_about_kind(column, kind, tally)
        if kind != "ignore":
            features[column] = kind
        distinct = min(len(tally.distinct), columns.MAX_DISTINCT)
        described.append(
            ColumnFacts(name=column, kind=kind, missing=tally.missing, distinct=distinct)
        )
    if not features:
        # The columns also seem empty when the rows are lost for their labels.
        losses = Findings()
        input_counts.require_few_lost(losses, len(labelled.select(losses).lines), "rows")
        raise BadInput(
            f"{table.name} has no column to predict {label} from.", code="table.no_features"
        )
    context.report["columns"] = described
    return features
