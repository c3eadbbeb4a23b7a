"""Quotation marks and workbooks."""

import csv
from datetime import date

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support.errors import raises
from tests.support.sources import add, write, write_workbook
from trainway.data.formats.table_files import read_table


def rows_in(path, column="label"):
    return [list(row.values()) for _, row in read_table(path, path.name, column).rows]


@given(
    st.integers(0, 38), st.integers(1, 39), st.sampled_from("\t,;"), st.booleans(), st.booleans()
)
def test_a_stray_quotation_mark_is_read_right_or_named(
    tmp_path, first, gap, separator, closed, label_first
):
    order = -1 if label_first else 1
    words = ["calm", "loud", "green", "slow", "bright", "heavy", "small", "late"]
    rows = [[f"{words[n % 8]} {words[n // 8]}", ["good", "bad"][n % 2]] for n in range(40)]
    rows[first][0] = '"Best buy ever'
    if closed:
        rows[min(39, first + gap)][0] = 'only 13"'
    rows = [row[::order] for row in rows]
    lines = map(separator.join, [["text", "label"][::order], *rows])
    path = write(tmp_path / "t.csv", "\n".join(lines) + "\n")
    if separator == "\t":
        assert rows_in(path) == rows
    else:
        with raises("table.bad_quoting", f"line {first + 2}:"):
            rows_in(path)


@pytest.mark.parametrize("separator", "\t,")
def test_a_long_text_that_is_properly_quoted_stays_whole(tmp_path, separator):
    letter = "\n".join(f"Dear {n}{separator} thanks" for n in range(50))
    rows = [[letter if n == 5 else f"text {n}", ["good", "bad"][n % 2]] for n in range(20)]
    with (tmp_path / "t.csv").open("w", newline="") as file:
        csv.writer(file, delimiter=separator).writerows([["text", "label"], *rows])
    assert rows_in(tmp_path / "t.csv") == rows


def test_a_quoted_tsv_with_one_fault_is_not_cut_into_lines(tmp_path):
    path = write(tmp_path / "t.tsv", 'text\tlabel\n"two\nlines"\ta\n"it"s\tb\n')
    with raises("table.bad_quoting", "line 4:"):
        rows_in(path)


GRID = [["size", "day", "label"], [1.5, date(2024, 3, 1), 1], [2.0, date(2024, 3, 2), 0]]


def test_a_workbook_gives_the_sheet_that_has_the_data(tmp_path):
    sheets = {
        "Notes": [["Column", "Meaning", "Unit"], ["label", "what to predict"]],
        "Old": GRID,
        "Data": [["Survey of 2024"], [], *GRID],
    }
    path = write_workbook(tmp_path / "t.xlsx", sheets, hidden=["Old"])
    assert rows_in(path) == [["1.5", "2024-03-01", "1"], ["2", "2024-03-02", "0"]]
    assert read_table(path, "t.xlsx", "label").warnings() == [
        "Of t.xlsx, only the sheet Data is read, and not Notes."
    ]
    with raises("table.ambiguous_sheet", "Old, Data"):
        rows_in(write_workbook(path, sheets))


def test_the_content_says_whether_it_is_a_workbook(tmp_path):
    whole = write_workbook(tmp_path / "t.csv", {"Data": GRID})
    assert len(rows_in(whole)) == 2
    assert rows_in(write(tmp_path / "t.xls", "size\tlabel\n1\ta\n")) == [["1", "a"]]
    with raises("table.damaged_file"):
        rows_in(write(tmp_path / "cut.xlsx", whole.read_bytes()[:2000]))


def test_a_workbook_beside_its_csv_is_not_read_twice(home, tmp_path):
    write(tmp_path / "set/t.csv", "size,label\n" + "1.5,a\n2.5,b\n3.5,a\n4.5,b\n")
    write_workbook(tmp_path / "set/t.xlsx", {"Data": GRID})
    assert sum(add(home, tmp_path / "set", label="label").splits.values()) == 4
