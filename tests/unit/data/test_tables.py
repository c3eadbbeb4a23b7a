"""How tables of features are read."""

import numpy as np
import pandas
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support.data import orders
from tests.support.errors import raises
from tests.support.tables import packed
from trainway.data.formats import cells
from trainway.data.formats.table_files import read_table


def meaning(rows):
    frame = rows.tidied(np.arange(len(rows))).assign(
        label=rows.column("label"), split=rows.column("split")
    )
    return sorted(map(repr, frame.itertuples(index=False)))


def german(frame, file):
    prices = frame.price.map(lambda x: f"{x:_.2f} €".replace(".", ",").replace("_", "."), "ignore")
    text = frame.assign(price=prices, day=frame.day.map("{:%d.%m.%Y}".format)).to_csv(
        sep=";", index=False
    )
    file.write_bytes(f"sep=;\nOrders;;;\n;;;\n{text};;;;;\n".replace("\n", "\r\n").encode("cp1252"))


def american(frame, file):
    prices = frame.price.map("${:,.2f}".format, "ignore").fillna("N/A")
    days = frame.day.map(lambda d: f"{d.month}/{d.day}/{d.year}")
    shouted = frame.assign(price=prices, day=days, region=frame.region.str.upper() + " ")
    shouted.rename(columns=str.upper).iloc[::-1, ::-1].to_csv(file, encoding="utf-8-sig")


@pytest.mark.parametrize(
    ("name", "save"),
    [
        ("a.csv", german),
        ("a.csv", american),
        ("a.txt", lambda frame, file: frame.to_csv(file, sep="\t", encoding="utf-16", na_rep="?")),
        ("a.csv.gz", lambda frame, file: frame.to_csv(file, index=False)),
        ("a.parquet", lambda frame, file: frame.to_parquet(file)),
    ],
)
def test_a_table_means_the_same_however_it_was_saved(home, tmp_path, name, save):
    orders().to_csv("clean.csv", index=False)
    clean = packed(home, tmp_path / "clean.csv", "clean")
    assert clean.features == {
        "day": "date",
        "note": "text",
        "price": "number",
        "region": "category",
    }
    save(orders(), tmp_path / name)
    assert meaning(packed(home, tmp_path / name)) == meaning(clean)


@given(st.integers(-(10**12), 10**12), st.sampled_from([".,", ",.", ", ", ".'", "."]))
def test_numbers_come_back_as_they_were_written(cents, marks):
    text = f"{cents / 100:_.2f}".replace(".", marks[0]).replace("_", marks[1:])
    assert cells.parse_number(text, marks[0]) == cents / 100


@given(st.text("0123456789.,-+/: eE%$()T", max_size=20))
def test_any_cell_is_a_value_or_none(cell):
    for value in (
        cells.parse_number(cell, "."),
        cells.parse_number(cell, ","),
        cells.parse_days(cell, "day-first"),
    ):
        assert value is None or np.isfinite(value)


@pytest.mark.parametrize(
    ("values", "code", "words", "remedy", "first"),
    [
        (
            ['"1,234"', '"2,500"'],
            "table.ambiguous_cell",
            "line 2: x is 1,234",
            {"decimal": "comma"},
            1.234,
        ),
        (
            ["01/02/1970", "03/04/1970"],
            "table.ambiguous_cell",
            "data.dates",
            {"dates": "month-first"},
            1,
        ),
        (
            [*["7"] * 11, "1O"],
            "table.invalid_cell",
            "line 13: x is '1O'",
            {"columns": {"x": "category"}},
            "7",
        ),
    ],
)
def test_what_is_ambiguous_is_refused_with_its_remedy(
    home, tmp_path, values, code, words, remedy, first
):
    lines = [f"{value},{n % 2},{n}" for n, value in enumerate(values * 3)]
    (file := tmp_path / "t.csv").write_text("\n".join(["x,y,z", *lines]))
    with raises(code, words):
        packed(home, file, label="y")
    assert packed(home, file, label="y", **remedy).column("0")[0] == first


def test_what_spreadsheets_add_and_mix(home, tmp_path):
    lines = [
        "Target:,y",
        '"Code\n(own)",y,when',
        *(f"{n % 3}{'.0' * (n % 2)},café{n % 2},0{n % 9 + 1}.03.24" for n in range(30)),
    ]
    content = "\n".join([*lines, "None,café0,#WERT!", "Total,31,"]).encode("cp1252")
    (tmp_path / "t.csv").write_bytes(content)
    rows = packed(home, tmp_path / "t.csv", label="y", columns={"code (own)": "category"})
    assert (rows.features, rows.classes) == (
        {"Code (own)": "category", "when": "date"},
        ["café0", "café1"],
    )
    assert (len(rows), set(rows.column("0"))) == (31, {"0", "1", "2", "none"})


def test_rows_keep_their_side_and_splits_come_from_a_column_or_groups(home, tmp_path):
    def sides(frame, name="t", **settings):
        frame.to_csv("t.csv", index=False)
        return list(packed(home, tmp_path / "t.csv", name, **settings).column("split"))

    frame = orders()
    first = sides(frame)
    assert first.count("val") == 40
    assert sides(frame.assign(price=frame.price + 0.01)) == first
    assert sides(frame.assign(extra=frame.price * 2)) == first
    assert (
        sides(pandas.concat([orders(50, 1), frame.assign(late=list(frame.late[::-1]))]))[50:]
        == first
    )
    assert sides(frame.assign(Split=["Train", "TEST"] * 100), "own") == ["train", "test"] * 100
    grouped = sides(frame.assign(shop=frame.id % 10), "grouped", group="shop")
    assert (grouped, grouped.count("val")) == (grouped[:10] * 20, 40)


def test_json_lines_that_share_no_keys_are_refused(tmp_path):
    (file := tmp_path / "t.jsonl").write_text("".join(f'{{"key{n}": 1}}\n' for n in range(5000)))
    with raises("table.too_sparse", "5,000"):
        read_table(file, file.name, "")
