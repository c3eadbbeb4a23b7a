"""What spreadsheets, R and databases put in and around a table's data."""

import numpy as np
import openpyxl
import pytest

from tests.support.errors import raises
from tests.support.sources import add, samples_of, write, write_table
from tests.unit.data.test_lookalikes import warns
from tests.unit.data.test_table_files import rows_in

SHOPS = [f"r{n % 3},{n},{n * 10.5}" for n in range(1, 13)]


def added(home, tmp_path, lines, **settings):
    path = write(tmp_path / "t.csv", "\n".join(lines))
    return add(home, path, kind="table", label="y", **settings)


def lines_of(home, version):
    return sorted(sample.row for sample in samples_of(home, version))


@pytest.mark.parametrize(
    "footer",
    [
        "Average,6.5,68.25",
        "r1 Total,78,819",
        ",78,819",
        ",,819",
        ",78,819\nMean,6.5,68.25\nMax,12,126",
    ],
)
def test_a_summary_is_no_sample(home, tmp_path, footer):
    version = added(home, tmp_path, ["shop,x,y", *SHOPS, footer])
    assert lines_of(home, version) == list(range(2, 14))


@pytest.mark.parametrize("caption", ["r{} Total", ""])
def test_subtotals_are_no_samples(home, tmp_path, caption):
    blocks = [f"r{n},2,{n}.5\nr{n},3,7\n{caption.format(n)},5,{n + 7}.5" for n in range(6)]
    version = added(home, tmp_path, ["shop,x,y", *blocks])
    assert lines_of(home, version) == [line for line in range(2, 20) if line % 3 != 1]


@pytest.mark.parametrize(
    "rows", ["Average,1,2\nr1,5,5\nAverage,3,4", "Total Recall,3,4", "Max,3,4", ",3,4"]
)
def test_rows_that_resemble_a_summary_are_samples(home, tmp_path, rows):
    version = added(home, tmp_path, ["shop,x,y", *SHOPS, rows])
    assert len(lines_of(home, version)) == len(SHOPS) + len(rows.splitlines())


@pytest.mark.parametrize("note", ["Source: a survey", "Source: Smith, 2020", "As of May,,"])
def test_a_note_is_no_class(home, tmp_path, note):
    version = added(home, tmp_path, ["y,x,z", *SHOPS, note])
    assert {sample.label for sample in samples_of(home, version)} == {"r0", "r1", "r2"}


def test_a_merged_cell_holds_for_all_its_rows(tmp_path):
    book = openpyxl.Workbook()
    for row in [[], ["x", "label"], [1, "a"], [2], [3], [4], [5, "b"], [6]]:
        book.active.append(row)
    for cells in ("B3:B5", "B7:B8"):
        book.active.merge_cells(cells)
    book.save(tmp_path / "t.xlsx")
    assert [row[1] for row in rows_in(tmp_path / "t.xlsx")] == ["a", "a", "a", "", "b", "b"]


@pytest.mark.parametrize("other", ["[10, 20]", "(10, 20]"])
def test_bins_are_classes(home, tmp_path, other):
    rows = [{"x": n / 3, "y": ["[0, 10]", other][n % 2]} for n in range(20)]
    version = add(home, write_table(tmp_path / "t.csv", rows), label="y")
    assert [one.label for one in samples_of(home, version)] == [row["y"] for row in rows]


def test_lists_of_labels_are_refused_as_such(home, tmp_path):
    rows = [{"x": n / 3, "y": ["[0, 2]", "[1, 3]"][n % 2]} for n in range(20)]
    with raises("data.too_many_left_out", "several labels"):
        add(home, write_table(tmp_path / "t.csv", rows), label="y")


def test_numbers_of_things_identify_rows(home, tmp_path):
    names = ["acct", "phone", "Transaction", "account_balance", "sales_per_customer", "vorgang"]
    numbers = np.random.default_rng(0).integers(10**8, 10**9, size=(60, len(names)))
    rows = [dict(zip(names, row, strict=True)) | {"y": n % 2} for n, row in enumerate(numbers)]
    with raises("table.ambiguous_identifier", "data.columns.vorgang=ignore"):
        add(home, source := write_table(tmp_path / "t.csv", rows), label="y")
    version = add(home, source, label="y", columns={"vorgang": "number"})
    ignored = {one["name"] for one in version.report["columns"] if one["kind"] == "ignore"}
    assert ignored == set(names[:3])
    assert not warns(version, "account_balance")


def test_a_column_called_test_gives_the_splits_unless_it_is_a_feature(home, tmp_path):
    def splits(held, **settings):
        lines = ["x,test,y", *(f"{n / 3},{int(n < held)},{n % 2}" for n in range(20))]
        version = added(home, tmp_path, lines, **settings)
        return [sample.split for sample in samples_of(home, version)]

    assert "test" not in splits(6, columns={"test": "category"})
    with raises("split.ambiguous_column", "data.read_as.split_column"):
        splits(6)
    assert splits(6, read_as={"split_column": "splits"}) == ["test"] * 6 + ["train"] * 14


@pytest.mark.parametrize("separator", ",\t ")
def test_the_row_names_of_r_are_no_column(tmp_path, separator):
    text = '"x","label"\n"1",0.5,"a"\n"2",1.5,"b"\n'.replace(",", separator)
    assert [row[1:] for row in rows_in(write(tmp_path / "t.csv", text))] == [
        ["0.5", "a"],
        ["1.5", "b"],
    ]
    with raises("table.short_header"):
        rows_in(write(tmp_path / "t.csv", "x,label\n1,5,a\n2,5,b\n"))
