"""Sources of the same labelled rows in each form that registration reads."""

import csv
import io
import json

import numpy as np
import openpyxl
import pyarrow
import pyarrow.parquet
from PIL import Image

from trainway.data.store.versions import Store
from trainway.recipes.data_kinds import register
from trainway.spec.model import Data


def add(home, source, name="set", kind=None, **settings):
    return register(home, name, Data(source=str(source), **settings), kind)


def samples_of(home, version):
    return Store(home).manifest(version.digest).samples


def labels_by_file(home, version):
    return {s.path.rpartition("/")[2]: (s.label, s.split) for s in samples_of(home, version)}


def picture(seed, form="png"):
    pixels = np.random.default_rng(seed).integers(0, 256, (4, 4, 3), np.uint8)
    Image.fromarray(pixels).save(file := io.BytesIO(), form)
    return file.getvalue()


def write(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return path


def write_pictures(folder, names, seed=0):
    for number, name in enumerate(names):
        write(folder / name, picture([seed, number]))
    return folder


def write_table(path, rows):
    """In the format that the suffix names."""
    path.parent.mkdir(parents=True, exist_ok=True)
    grid = [list(rows[0]), *(list(row.values()) for row in rows)]
    if path.suffix == ".parquet":
        pyarrow.parquet.write_table(pyarrow.Table.from_pylist(rows), path)
    elif path.suffix == ".jsonl":
        write(path, "".join(json.dumps(row) + "\n" for row in rows))
    elif path.suffix == ".json":
        write(path, json.dumps(rows, indent=1))
    elif path.suffix == ".xlsx":
        write_workbook(path, {"Data": grid})
    else:
        with path.open("w", newline="", encoding="utf-8") as file:
            csv.writer(file, delimiter="\t" if path.suffix == ".tsv" else ",").writerows(grid)
    return path


def write_workbook(path, sheets, hidden=()):
    workbook = openpyxl.Workbook()
    workbook.remove(workbook.active)
    for title, grid in sheets.items():
        sheet = workbook.create_sheet(title)
        sheet.sheet_state = "hidden" if title in hidden else "visible"
        for row in grid:
            sheet.append(row)
    workbook.save(path)
    return path
