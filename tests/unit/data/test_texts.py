import csv

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support.errors import raises
from trainway.data.formats.table_files import read_table
from trainway.recipes.data_kinds import register
from trainway.recipes.language import texts
from trainway.spec.model import Data


@given(st.text("ab \n"))
def test_paragraphs_join_to_the_file(tmp_path, text):
    (tmp_path / "a.txt").write_text(text)
    joined = "".join(part for _, part in texts.documents(tmp_path / "a.txt", "a.txt", {}))
    assert joined == text[: len(joined)]
    assert not text[len(joined) :].strip()


@given(
    st.lists(
        st.tuples(
            st.lists(st.sampled_from([*'a,;"\n ', "aé", "aéé"]), min_size=1).map(
                lambda t: f"x{''.join(t)}x"
            ),
            st.sampled_from("pq"),
        ),
        min_size=1,
    ),
    st.sampled_from(",;\t|"),
    st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "cp1252"]),
    st.sampled_from([[], [["Reviews"], []], [["Label"]]]),
)
def test_tables_read_the_same_in_any_dress(tmp_path, rows, separator, encoding, title):
    with (tmp_path / "t.csv").open("w", encoding=encoding, newline="") as file:
        csv.writer(file, delimiter=separator).writerows(
            [*title, ["text", " Label"], *rows, ["", ""]]
        )
    table = read_table(tmp_path / "t.csv", "t.csv", "label")
    assert [(row["text"], row[table.column("label", "")]) for _, row in table.rows] == rows


@pytest.mark.parametrize(
    ("name", "text", "code", "words"),
    [
        ("a.csv", "text,lable\nx,y\n", "table.no_such_column", "Did you mean lable"),
        ("a.csv", "text,label\nyes, really,y\n", "table.too_many_cells", "line 2, has 3 cells"),
        ("a.csv", 'text,label\n"open,y\nz,y\n', "table.bad_quoting", "line 2"),
        ("a.csv", "day,body,label\n1,x,y\n", "table.no_such_column", "data.text"),
        ("a.csv", "id,label\n1,y\n", "table.no_such_column", "data.text"),
        ("a.jsonl", '{"text": "x", "label": 1}\n{oops', "table.invalid_json", "line 2,"),
    ],
)
def test_bad_tables_say_why(home, tmp_path, name, text, code, words):
    (tmp_path / name).write_text(text)
    with raises(code, words):
        register(home, "t", Data(source=str(tmp_path / name), label="label"), "text")
