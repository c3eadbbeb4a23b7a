"""Taking a source of text, or of labelled texts, into the store."""

from __future__ import annotations

import hashlib
import json
import re
from collections.abc import Iterator, Sequence
from fnmatch import fnmatch
from itertools import pairwise
from pathlib import Path, PurePosixPath

from trainway.data import table_files
from trainway.data.listing import Listing, split_named_in, unwrapped
from trainway.data.manifest import FORMAT, Findings, Manifest, Sample, classes_of
from trainway.data.splits import draw
from trainway.data.store import Store
from trainway.errors import BadInput, suggest
from trainway.files import building, digest_of, write_json
from trainway.progress import Progress
from trainway.spec.model import Data
from trainway.spec.yaml_text import decode_text

PLAIN = (".txt", ".text", ".raw", ".tokens", ".md")
ABOUT_THE_DATA = ("readme", "license", "licence")
MAX_FILE_BYTES = 2 * 2**30

Document = tuple[int, str, str]  # its row, text and label


def is_text(name: str) -> bool:
    path = PurePosixPath(name.lower())
    return path.suffix in (*PLAIN, *table_files.SUFFIXES) and path.stem not in ABOUT_THE_DATA


def documents(path: Path, name: str, columns: dict[str, str]) -> Iterator[Document]:
    """A table's rows; or a plain file's paragraphs, or lines if it has none, which join to the file."""
    if path.stat().st_size > MAX_FILE_BYTES:
        raise BadInput(
            f"{name} is over the limit of 2 GiB for a text file.", "Split it into several."
        )
    if name.lower().endswith(table_files.SUFFIXES):
        yield from _rows(path, name, columns)
        return
    text = re.sub(r"\r\n?", "\n", decode_text(path.read_bytes()))
    if "\0" in text:
        raise BadInput(f"{name} holds NUL bytes, so it is not text.", "Save it as UTF-8.")
    ending = r"\S[ \t]*\n(?:[ \t]*\n)+"
    ending = ending if re.search(ending + r"\s*\S", text) else r"\S[ \t]*\n"
    cuts = [0, *(match.end() for match in re.finditer(ending, text)), len(text)]
    parts = (text[start:end] for start, end in pairwise(cuts))
    yield from ((row, part, "") for row, part in enumerate(parts) if part.strip())


def _rows(path: Path, name: str, columns: dict[str, str]) -> Iterator[Document]:
    table = table_files.read_table(path, name, columns.get("label") or columns.get("text", "text"))
    label = table.column(columns["label"], "data.label") if "label" in columns else None
    others = [column for column in table.columns if column not in (label, "id", "index")]
    text = table.column(
        columns.get("text") or (others[0] if len(others) == 1 else "text"), "data.text"
    )
    for line, row in table.rows:
        if re.match(r'\[\{"(role|content|from)": ', row[text]):
            cause = f"In {name}, the column {text} holds chat messages, and not text."
            raise BadInput(
                cause, "Write each chat as one text, with the tokenizer's apply_chat_template."
            )
        yield (line, row[text].strip(), row[label].strip()) if label else (line, row[text], "")


def ingest(
    listing: Listing, data: Data, store: Store, findings: Findings, progress: Progress
) -> Manifest:
    listing = unwrapped(listing)
    columns = {key: value for key in ("text", "label") if (value := getattr(data, key))}
    splits = _splits(listing, data, findings)
    files, samples = {}, []
    for done, (name, split) in enumerate(splits.items()):
        progress("Reading texts", done, len(splits))
        files[name] = store.keep_file(listing[name])
        for row, text, label in documents(store.path_of(files[name]), name, columns):
            if data.label and not (text and label):
                findings.skip(f"{name}#{row}", f"it has no {'label' if text else 'text'}")
            elif text.strip():
                content = hashlib.sha256(text.strip().encode(errors="replace")).hexdigest()[:32]
                samples.append(Sample(name, row, label, split, content))
    if not any(sample.split == "train" for sample in samples):
        raise BadInput("The source holds no text to train on.")
    return Manifest("text", files, samples, classes_of(samples) if data.label else [], columns)


def _splits(listing: Listing, data: Data, findings: Findings) -> dict[str, str]:
    """The split of each file that is used."""
    if data.splits:
        found: dict[str, str] = {}
        for split, pattern in data.splits.items():
            matches = [name for name in listing if name == pattern or fnmatch(name, pattern)]
            if not matches or set(matches) & set(found):
                problem = "a file of another split" if matches else "no file of the source"
                raise BadInput(
                    f"data.splits.{split} = {pattern} matches {problem}.", suggest(pattern, listing)
                )
            found |= dict.fromkeys(matches, split)
        return dict(sorted(found.items()))
    suffixes = table_files.SUFFIXES if data.label else (*PLAIN, *table_files.SUFFIXES)
    found = {n: split_named_in(n) for n in listing if is_text(n) and n.lower().endswith(suffixes)}
    if not found:
        raise BadInput(f"The source holds no file that ends in {', '.join(suffixes)}.")
    if "train" not in found.values():
        stand_in = "val" if "val" in found.values() else "test"
        names = [name for name, split in found.items() if split == stand_in]
        findings.warnings.append(
            f"The source has no training split, so it is {', '.join(names[:5])}."
        )
        found |= dict.fromkeys(names, "train")
    return found


def pack(store: Store, digest: str, splits: Sequence[str]) -> Path:
    """A folder with these splits' documents, one on each line, for the compute side."""
    folder = store.home / "cache" / f"texts-{digest_of([FORMAT, digest, splits])[:32]}"
    if folder.exists():
        return folder
    manifest = store.manifest(digest)
    wanted = {(s.path, s.row): s for s in manifest.samples if s.split in splits}
    with building(folder) as scratch, (scratch / "documents.jsonl").open("w") as lines:
        write_json(scratch / "texts.json", {"format": FORMAT, "classes": manifest.classes})
        for name in dict.fromkeys(path for path, _ in wanted):
            whole = name.lower().endswith(
                table_files.SUFFIXES
            )  # a row, unlike a paragraph, ends there
            for row, text, label in documents(
                store.path_of(manifest.files[name]), name, manifest.columns
            ):
                if sample := wanted.get((name, row)):
                    about = {"id": sample.id, "split": sample.split, "draw": draw(sample.content)}
                    lines.write(
                        json.dumps(about | {"text": text, "label": label, "whole": whole}) + "\n"
                    )
    return folder
