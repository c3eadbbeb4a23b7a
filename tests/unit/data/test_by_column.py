"""Reading by column gives exactly what reading each row and cell gives."""

import gzip
import hashlib
import tempfile
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.support.sources import add, samples_of
from tests.support.tables import customers, packed
from trainway.core.errors import BadInput
from trainway.data.formats import columns, spilled_columns, text_columns
from trainway.data.formats.table_files import read_table
from trainway.data.formats.text_columns import TextColumns, read_text_columns, text_array
from trainway.data.formats.typed_columns import CellError, digest_rows, parse_column, tally_table
from trainway.data.store.samples import Sample, SampleTable

WRITTEN = [
    "a",
    "x",
    "y",
    "",
    " ",
    " b",
    "1.5",
    '"q"',
    '"a,b"',
    '"a""b"',
    '" c"',
    ' "d"',
    'e"f',
    '"g\nh"',
    '"',
    "é",
]
CELLS = [
    "1",
    "-3",
    "007",
    "1.234",
    "1.50",
    "0.00001",
    "1,5",
    "1e3",
    "5%",
    "",
    "NA",
    "-999",
    "2024-01-31",
    "x",
    " 2",
]


def outcome(read):
    try:
        return list(read())
    except BadInput as error:
        return str(error)


@settings(max_examples=300)
@given(
    st.lists(
        st.lists(st.sampled_from(WRITTEN), min_size=1, max_size=3).filter(
            lambda row: len(row) < 3 or "y" not in row
        ),
        max_size=4,
    ),
    st.sampled_from(["\n", "\r\n", "\r"]),
    st.sampled_from(["", "\ufeff", "A title\n\n"]),
    st.sampled_from(["t.csv", "t.csv.gz"]),
)
def test_any_csv_gives_the_same_rows_lines_and_errors(rows, newline, top, name):
    lines = ["x,y", "1,2", *(",".join([*row, "z"][: max(2, len(row))]) for row in rows)]
    content = (top + newline.join(lines)).encode()
    with tempfile.TemporaryDirectory() as folder:
        (path := Path(folder, name)).write_bytes(
            gzip.compress(content) if "gz" in name else content
        )
        table = read_table(path, name, "y")
        assert outcome(lambda: read_text_columns(table).rows()) == outcome(lambda: table.rows)


def test_an_ordinary_csv_is_left_to_arrow(tmp_path):
    (path := tmp_path / "t.csv").write_text('Sales\nx,y\n"a, b",1\n"c ""d""",2\n')
    ((lines, cells),) = read_table(path, "t.csv", "y").read_regular()
    assert (lines.tolist(), cells[0].to_pylist()) == ([3, 4], ["a, b", 'c "d"'])


@given(st.lists(st.none() | st.floats(), min_size=1), st.sampled_from([pa.float64(), pa.float32()]))
def test_parquet_gives_the_same_cells(numbers, kind):
    count = len(numbers)
    typed = {
        "x": pa.array(numbers, pa.float64()).cast(kind, safe=False),
        "n": range(count),
        "l": [[1]] * count,
    }
    with tempfile.TemporaryDirectory() as folder:
        pyarrow.parquet.write_table(
            pa.table(typed | {"b": [True] * count}), path := Path(folder, "t.parquet")
        )
        table = read_table(path, path.name, "")
        assert list(read_text_columns(table).rows()) == list(table.rows)


@given(st.lists(st.sampled_from(CELLS), min_size=1), st.sampled_from([None, ["-999"]]))
def test_statistics_and_values_are_those_of_each_cell(cells, missing):
    column, tally = pa.chunked_array([text_array(cells)]), columns.Tally()
    for cell in cells:
        tally.take(cell, 1, missing)
    found = tally_table(TextColumns(np.arange(len(cells)), {"x": column}), missing)["x"]
    for field in ("present", "missing", "distinct", "repeats", "lowest", "highest", "whole"):
        assert getattr(found, field) == getattr(tally, field), field
    assert +found.readable == +tally.readable
    for kind, style in [("number", "."), ("number", ","), ("category", None)]:
        try:
            expected = list(map(columns.cell_parser("x", kind, style, missing), cells))
        except ValueError:
            with pytest.raises(CellError):
                parse_column(column, "x", kind, style, missing)
        else:
            assert parse_column(column, "x", kind, style, missing).to_pylist() == expected


@given(
    st.lists(st.tuples(st.none() | st.floats(allow_nan=False), st.none() | st.text()), min_size=1)
)
def test_a_row_has_the_digest_that_releases_gave_it(rows):
    numbers, texts = zip(*rows, strict=True)
    found = digest_rows([pa.array(numbers, pa.float64()), text_array(texts)])
    expected = [hashlib.sha256(repr(list(row)).encode()).hexdigest()[:32] for row in rows]
    assert found.astype(str).tolist() == expected


NAMES = st.sampled_from(["", "a", "a#1", "é"])


@given(
    st.lists(st.builds(Sample, NAMES, st.none() | st.integers(0, 2), NAMES, NAMES, NAMES, NAMES))
)
def test_samples_by_column_are_the_samples(samples):
    table, ids = SampleTable.of(samples), {"a#1", "é", "a#1#2"}
    assert list(table) == samples
    assert table.has_id_in(ids).tolist() == [sample.id in ids for sample in samples]


def test_a_table_that_outgrows_memory_gives_the_same_version(new_home, tmp_path, monkeypatch):
    frame = customers(400)
    frame.loc[::50, "churn"] = None
    frame.iloc[[*range(400), 3, 3]].to_csv(source := tmp_path / "t.csv", index=False)

    def register():
        home = new_home()
        version, rows = add(home, source, label="churn"), packed(home, source, label="churn")
        return version.digest, samples_of(home, version), rows.column("0").tolist()

    in_memory = register()
    monkeypatch.setattr(spilled_columns, "MAX_BYTES_IN_MEMORY", 100)
    monkeypatch.setattr(text_columns, "CELLS_IN_A_PART", 300)
    assert register() == in_memory
