"""Taking a source of text, or of labelled texts, into the store."""

from __future__ import annotations

import hashlib
import json
import re
from collections.abc import Callable, Iterator, Sequence
from itertools import islice, pairwise
from pathlib import Path
from typing import cast

from trainway.core.caches import build_cached_folder, is_cached
from trainway.core.errors import BadInput
from trainway.core.files import digest_of, write_json
from trainway.data.formats import label_studio, table_files
from trainway.data.formats.probe import PLAIN, text_candidates
from trainway.data.formats.table import Row, Table, key_of
from trainway.data.formats.text_lines import file_encoding, read_lines, shared_encodings
from trainway.data.labels import one_hot
from trainway.data.labels.label_cells import USUAL_COLUMNS, unify_spellings
from trainway.data.labels.labelled_tables import LabelledTable, find_labelled_tables
from trainway.data.labels.tags import tags_of
from trainway.data.report import input_counts
from trainway.data.report.findings import SkipReason
from trainway.data.sources.listing import Listing
from trainway.data.splits.assignment import assign_files, draw
from trainway.data.store.context import IngestContext
from trainway.data.store.manifest import FORMAT, Manifest, ManifestColumns, classes_of
from trainway.data.store.objects import verify_object
from trainway.data.store.samples import Sample
from trainway.data.store.versions import Store
from trainway.recipes.language import chats

MAX_FILE_BYTES = 2 * 2**30

Document = tuple[int, str]  # its row and text


def documents(
    path: Path, name: str, columns: ManifestColumns, encoding: str | None = None
) -> Iterator[Document]:
    """Yield a file's documents: a table's rows, or a plain file's paragraphs, or lines if it has none.

    The documents of a plain file join to the whole file.
    """
    if holds_rows(name, columns):
        table = open_table(path, name, columns, encoding)
        text_in = _text_reader(table, columns)
        for line, row in table.rows:
            yield line, text_in(line, row)
        return
    if path.stat().st_size > MAX_FILE_BYTES:
        raise BadInput(
            f"{name} is over the limit of 2 GiB for a text file.",
            "Split it into several.",
            code="text.file_too_large",
        )
    text = "".join(read_lines(path, name, file_encoding(path, name, encoding)))
    if "\0" in text:
        raise BadInput(
            f"{name} holds NUL bytes, so it is not text.",
            "Set data.encoding, or save it as UTF-8.",
            code="text.binary_file",
        )
    ending = r"\S[ \t]*\n(?:[ \t]*\n)+"
    ending = ending if re.search(ending + r"\s*\S", text) else r"\S[ \t]*\n"
    cuts = [0, *(match.end() for match in re.finditer(ending, text)), len(text)]
    parts = (text[start:end] for start, end in pairwise(cuts))
    yield from ((row, part) for row, part in enumerate(parts) if part.strip())


def holds_rows(name: str, columns: ManifestColumns) -> bool:
    """Tell whether a file is a table. One with labels is under any name, such as `train.txt`."""
    return bool({"label", "task"} & set(columns)) or table_files.is_table(name)


def open_table(path: Path, name: str, columns: ManifestColumns, encoding: str | None) -> Table:
    named = (
        columns.get("label"),
        columns.get("text"),
        columns.get("prompt"),
        columns.get("messages"),
    )
    known_column = next(filter(None, named), "text")
    table = table_files.read_table(path, name, known_column, encoding)
    return label_studio.with_plain_labels(table, columns["label"]) if "label" in columns else table


def _text_column(table: Table, columns: ManifestColumns) -> str:
    others = text_candidates(table, columns.get("label"))
    usual = others[0] if len(others) == 1 else "text"
    return table.column(columns.get("text") or usual, "data.text")


def _text_reader(table: Table, columns: ManifestColumns) -> Callable[[int, Row], str]:
    """Build a function from a row's line and cells to its text."""
    if columns.get("task") == chats.TASK:
        by_use, learns_calls = chats.columns_by_use(table, columns), "learns_calls" in columns
        return lambda line, row: chats.text_in(
            row, by_use, f"{table.name}, line {line},", learns_calls
        )
    column, is_labelled = _text_column(table, columns), bool({"label", "task"} & set(columns))

    def text_in(line: int, row: Row) -> str:
        if chats.MESSAGES.match(row[column]):
            cause = f"In {table.name}, the column {column} holds chat messages, and not text."
            raise BadInput(
                cause, "To tune a model on them, unset data.label.", code="text.unexpected_chat"
            )
        return row[column].strip() if is_labelled else row[column]

    return text_in


def ingest(listing: Listing, context: IngestContext) -> Manifest:
    """Read and store a source's texts or chats, and return their manifest."""
    data = context.data
    columns: ManifestColumns = {"text": data.text} if data.text else {}
    if data.label:
        columns["label"] = data.label
    columns |= context.task_entry()
    suffixes: tuple[str, ...] = (*table_files.SUFFIXES, *table_files.SECONDARY_SUFFIXES)
    needs_tables = bool(data.has_labels or data.prompt or data.completion)
    if needs_tables and len(listing) == 1:  # A table by itself may have any name.
        suffixes += (min(listing).lower(),)
    splits = assign_files(listing, suffixes if needs_tables else (*PLAIN, *suffixes), context)
    files = context.keep({name: listing[name] for name in splits})
    paths = {name: context.path(name, files[name]) for name in splits}
    is_table = {name: needs_tables or holds_rows(name, columns) for name in splits}
    known = columns | {"prompt": data.prompt} if data.prompt else columns
    encodings = shared_encodings({n: paths[n] for n in splits if is_table[n]}, data.encoding)
    opened = [open_table(paths[n], n, known, encoding) for n, encoding in encodings.items()]
    label = data.label
    if opened and (chat_columns := chats.columns_in(opened[0], data)):
        columns = whole = chats.with_parts(opened, chat_columns, data)
        report = cast(chats.ChatReport, context.report)
        if "parts" in whole:
            report["chat_parts"] = whole["parts"]
        if "learns_calls" in whole:
            report["learns_calls"] = True
        splits = {name: split for name, split in splits.items() if is_table[name]}
        files = {name: files[name] for name in splits}
    elif data.multi_label and not label:
        opened, label, columns["text"] = _with_column_of_tags(opened, data.text)
    tables = {table.name: table for table in find_labelled_tables(opened, label, splits, context)}
    samples: list[Sample] = []
    for done, (name, split) in enumerate(splits.items()):
        context.progress("Reading texts", done, len(splits))
        if name in tables:
            samples += _rows(tables[name], columns, context)
        elif is_table[name]:
            del files[name]
        else:
            samples += _paragraphs(paths[name], name, split, context)
    input_counts.require_few_lost(context.findings, len(samples), "texts")
    if not any(sample.split == "train" or context.held_out for sample in samples):
        raise BadInput("The source holds no text to train on.", code="text.no_training_text")
    classes = []
    if label:
        samples = unify_spellings(samples, data)
        classes = classes_of(samples, "", context.held_out, data.multi_label)
    return Manifest("text", files, samples, classes, columns | context.encoding_entry())


def _with_column_of_tags(tables: list[Table], text: str | None) -> tuple[list[Table], str, str]:
    """Find the tags of multi-label texts that have no `data.label`.

    Return the tables, with any one-hot columns converted, their column of tags, and that of
    texts.
    """
    first = tables[0]
    usual = next((name for name in (*USUAL_COLUMNS, "tags") if first.has(name)), None)
    rows = [row for _, row in islice(first.rows, chats.ROWS_TRIED)]
    others = [c for c in text_candidates(first, usual) if any(len(row[c]) > 3 for row in rows)]
    others = [c for c in others if not one_hot.are_flags(first, [c])]
    column = first.column(text or (others[0] if len(others) == 1 else "text"), "data.text")
    rest = [c for c in text_candidates(first, None) if c != column]
    # A label may be called `target` or `label`.
    if usual and not (len(rest) > 1 and one_hot.are_flags(first, rest)):
        return tables, usual, column
    converted = []
    for table in tables:
        flags = [c for c in text_candidates(table, None) if key_of(c) != key_of(column)]
        kept = [c for c in table.columns if c not in flags]
        converted.append(one_hot.from_one_hot(table, kept) or table)
    if not any(table.has("label") for table in converted):
        cause = f"Besides its texts, {first.name} has neither a column of tags nor only columns of 0 and 1."
        cause = f"{cause} {one_hot.first_other_cell(first, rest)}".strip()
        advice = f"Correct that, or set data.label to one of: {', '.join(first.columns[:30])}."
        raise BadInput(cause, advice, code="label.no_tag_column")
    return converted, "label", column


def _content_of(text: str) -> str:
    return hashlib.sha256(text.strip().encode(errors="replace")).hexdigest()[:32]


def _rows(
    table: LabelledTable, columns: ManifestColumns, context: IngestContext
) -> Iterator[Sample]:
    text_in, by_file = _text_reader(table.table, columns), context.data.group_rule == "file"
    if context.data.group_rule and not (by_file or context.held_out):
        table.table.column(context.data.group_rule, "data.group")
    for row in table.rows(context.findings):
        text = text_in(row.line, row.cells)
        if text.strip():
            group = table.name if by_file else row.group
            yield Sample(table.name, row.line, row.label, row.split, _content_of(text), group)
        else:
            # Corpora keep their blank lines as rows, so only a labelled one is a loss.
            is_chat = columns.get("task") == chats.TASK
            outcome = SkipReason.EMPTY if row.label or is_chat else SkipReason.NOT_DATA
            reason = "it has no answer" if is_chat else "it has no text"
            context.findings.skip_row(f"{table.name}#{row.line}", reason, outcome)


def _paragraphs(path: Path, name: str, split: str, context: IngestContext) -> Iterator[Sample]:
    data = context.data
    if data.group_rule not in (None, "file") and not context.held_out:
        advice = "For plain text, data.group can be `file`."
        raise BadInput(f"{name} has no column {data.group}.", advice, code="table.no_such_column")
    context.findings.note_encoding(name, encoding := file_encoding(path, name, data.encoding))
    for row, text in documents(path, name, {}, encoding):
        context.findings.rows_read += 1
        yield Sample(name, row, "", split, _content_of(text), name if data.group_rule else "")


def pack(store: Store, digest: str, splits: Sequence[str], without: Sequence[str] = ()) -> Path:
    """Pack these splits' documents, one on each line, and return their folder."""
    folder = store.home / "cache" / f"texts-{digest_of([FORMAT, digest, splits, *without])[:32]}"
    if is_cached(folder):
        return folder
    manifest, paths = store.manifest(digest), store.paths(digest)
    wanted = {(s.path, s.row): s for s in manifest.select(splits, without)}
    with build_cached_folder(folder) as scratch, (scratch / "documents.jsonl").open("w") as lines:
        task = {"task": manifest.columns["task"]} if "task" in manifest.columns else {}
        write_json(scratch / "texts.json", {"format": FORMAT, "classes": manifest.classes} | task)
        for name in dict.fromkeys(path for path, _ in wanted):
            whole = holds_rows(name, manifest.columns)  # a row, unlike a paragraph, ends there
            for row, text in documents(
                verify_object(paths(name)), name, manifest.columns, manifest.encoding_of(name)
            ):
                if sample := wanted.get((name, row)):
                    about = {
                        "id": sample.id,
                        "split": sample.split,
                        "draw": draw(sample.group or sample.content),
                    }
                    label = tags_of(sample.label) if manifest.is_multi_label else sample.label
                    about |= {"text": text, "label": label, "whole": whole}
                    lines.write(json.dumps(about) + "\n")
    return folder
