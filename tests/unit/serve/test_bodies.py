"""Reading requests, whatever they hold."""

import json
from types import SimpleNamespace

import pandas
import pytest
from hypothesis import given
from hypothesis import strategies as st

from app.serve import input_log
from app.serve.bodies import items_in
from tests.support.errors import raises
from tests.support.sources import write_workbook
from training.script import scoring
from trainway.core.errors import BadInput, TooLarge
from trainway.models.predictions import PredictOptions
from trainway.production.predict.parts import reader_for
from trainway.spec.model import Data

FEATURES = {"Price": "number", "region": "category", "day": "date"}
CONFIGS = {
    "table": {"recipe": "tabular", "features": FEATURES, "styles": {}},
    "text": {"recipe": "language"},
    "chat": {"recipe": "language", "task": "chat"},
    "image": {"recipe": "image"},
    "script": {"recipe": "script", "inputs": "table"},
}
ROWS = [
    {"Price": 1.5, "region": "Nörth", "day": "1970-01-03"},
    {"Price": None, "region": "b", "day": None},
]
VALUES = [[1.5, "nörth", 2.0], [None, "b", None]]
JSON = "application/json"


def reader(kind, **settings):
    data = Data(source=".", **settings)
    return reader_for(CONFIGS[kind])(None, CONFIGS[kind], data, None, None, None)


def read(kind, body, media=JSON):
    return items_in(
        body if isinstance(body, bytes) else json.dumps(body).encode(), media, reader(kind)
    )


@pytest.mark.parametrize(
    "body",
    [
        ROWS,
        {"rows": ROWS},
        {"instances": ROWS},
        {"dataframe_records": [{key.upper(): value for key, value in row.items()} for row in ROWS]},
        {"dataframe_split": pandas.DataFrame(ROWS).to_dict("split")},
        {"inputs": pandas.DataFrame(ROWS).to_dict("list")},
        "price;Region;day\r\n1,5;Nörth;1970-01-03\r\n\r\n;b;\r\n".encode("utf-8-sig"),
        "\n".join(map(json.dumps, ROWS)).encode(),
        pandas.DataFrame(ROWS).to_parquet(),
        " \r\r".join(map(json.dumps, ROWS)).encode(),
        json.dumps(ROWS).encode("utf-16"),
    ],
    ids=range(11),
)
@pytest.mark.parametrize("media", ["", "text/plain", "application/octet-stream"])
def test_every_form_of_a_table_gives_the_same_rows(body, media):
    assert [item["values"] for item in read("table", body, media)] == VALUES


def test_a_json_row_is_read_whatever_its_neighbours_hold():
    rows = [ROWS[0] | own for own in ({"Price": 1.234}, {"Price": "1,5"}, {"day": "01/02/2024"})]
    number, written, ambiguous = read("table", rows)
    assert (number["values"][0], written["values"][0]) == (1.234, 1.5)
    assert "two ways. Write dates in ISO form" in ambiguous["error"]


@pytest.mark.parametrize("kind", ["table", "script"])
def test_json_numbers_have_a_point_though_the_training_data_had_commas(kind):
    body = json.dumps([ROWS[0], ROWS[0] | {"Price": 1.234}]).encode()
    items = items_in(body, JSON, own := reader(kind, decimal="comma"))
    assert [own.as_given(item)["Price"] for item in items] == [1.5, 1.234]


def test_a_scripts_rows_are_batched_only_with_those_of_the_same_columns():
    model = SimpleNamespace(
        inputs="table", answers=lambda frame, _: [{"label": "".join(frame)}] * len(frame)
    )
    items = [{"values": dict.fromkeys(columns, 1.0)} for columns in ("ab", "ba", "a")]
    answers = scoring.predict(model, items, PredictOptions())
    assert [answer["label"] for answer in answers] == ["ab", "ba", "a"]


def test_a_cell_with_two_readings_is_its_rows_error():
    (item,) = read("table", b"Price;region;day\n1.234;a;", "")
    assert "two ways. Write numbers" in item["error"]


def test_a_workbook_is_known_by_its_content(tmp_path):
    write_workbook(
        tmp_path / "a.xlsx", {"one": [list(FEATURES), *(list(row.values()) for row in ROWS)]}
    )
    assert [
        item["values"] for item in read("table", (tmp_path / "a.xlsx").read_bytes(), "")
    ] == VALUES


def test_a_bad_row_keeps_its_place():
    rows = [
        ROWS[0] | {"Price": "much"},
        {"prize": 1},
        3,
        ROWS[0] | {"region": []},
        ROWS[0] | {"ID": 7},
    ]
    *bad, good = read("table", rows)
    causes = ["is not a number", "it has no Price, region, day", "as an object", "single value"]
    assert [cause in item["error"] for cause, item in zip(causes, bad, strict=True)] == [True] * 4
    assert good == {"input": "request#5", "id": "7", "values": VALUES[0]}


@pytest.mark.parametrize(
    "body",
    [
        ["a", "b"],
        {"texts": ["a", "b"]},
        {"inputs": {"text": ["a", "b"]}},
        b"a\n\nb\n",
        b"id,Text\n1,a\n2,b",
        b"id, text\r1, a\r2, b",
        b"Reviews;\n\nid;text\n1;a\n2;b",
        "id\ttext\n1\ta\n2\tb".encode("utf-16"),
        json.dumps({"texts": ["a", "b"]}, indent=1).encode("utf-8-sig"),
        {"text": ["a", "b"]},
    ],
)
@pytest.mark.parametrize("media", ["", "text/plain"])
def test_every_form_of_texts(body, media):
    assert [item["text"] for item in read("text", body, media)] == ["a", "b"]


@pytest.mark.parametrize(
    "lines", [['A "text" to read', "b"], ["Call, text, or write", "b"], ["a", "text"], ["[[a]] b"]]
)
def test_prose_is_not_taken_for_a_table_or_json(lines):
    assert [item["text"] for item in read("text", "\n".join(lines).encode(), "text/plain")] == lines


def test_a_chat_is_one_input_without_its_answer():
    asked = [{"content": "hi", "role": "user"}]
    chat = [*asked, {"role": "assistant", "content": "hello"}]
    for body in (
        {"messages": chat},
        {"inputs": {"messages": chat}},
        {"inputs": chat},
        chat,
        [chat],
    ):
        (item,) = read("chat", body)
        assert json.loads(item["text"]) == asked
    assert "only an assistant's message" in read("chat", chat[1:])[0]["error"]


def test_a_text_that_names_a_file_stays_a_text(tmp_path):
    (tmp_path / "secret.txt").write_text("secret")
    assert read("text", "secret.txt")[0]["text"] == "secret.txt"
    assert set(read("image", b"path\nsecret.txt\n", "text/csv")[0]) == {"input", "bytes"}


@pytest.mark.parametrize(
    ("kind", "body", "media", "code", "named"),
    [
        ("table", ROWS * 5001, JSON, "serve.too_large", "10,000 inputs"),
        (
            "table",
            b"Price,region,day\n" + b"1,a,\n" * 10_001,
            "text/csv",
            "serve.too_large",
            "10,000 inputs",
        ),
        ("text", ["a"] * 1001, JSON, "serve.too_large", "1,000 inputs"),
        ("text", b"[" * 10_000, JSON, "serve.bad_json", "JSON"),
        ("text", b'["\\ud800"]', JSON, "serve.bad_json", "JSON"),
        ("text", b"{'text': 'a'}", "", "serve.bad_json", "JSON"),
        (
            "table",
            b"Price,region,day1,a,2,b,",
            "",
            "serve.single_line_table",
            "--data-binary @FILE",
        ),
        (
            "image",
            b"--x\r\nContent-Disposition: form-data; name=a\r\n\r\ncat.jpg\r\n--x--",
            "multipart/form-data; boundary=x",
            "serve.form_without_file",
            "files=@FILE",
        ),
        ("text", [], JSON, "serve.no_inputs", "/docs"),
        (
            "image",
            b"--x\r\nContent-Disposition: form-data; name=a; filename=a\r\n\r\n12",
            "multipart/form-data; boundary=x",
            "serve.bad_form",
            "breaks off",
        ),
    ],
    ids=range(10),
)
def test_refusals(kind, body, media, code, named):
    with raises(code, named) as caught:
        read(kind, body, media)
    # The class decides the response's status.
    assert isinstance(caught.value, TooLarge if code == "serve.too_large" else BadInput)


@pytest.mark.parametrize(
    ("kind", "body", "cause"),
    [
        ("text", b"\xff\xd8\xff\xe0\0\x10JFIF", "neither text nor a table"),
        ("table", b"a,b\n1,2\n", "no column called Price"),
    ],
    ids=range(2),
)
def test_a_file_that_its_reader_refuses(kind, body, cause):
    with pytest.raises(BadInput, match=cause):
        read(kind, body, "")


KEYS = st.sampled_from(
    [
        *FEATURES,
        "rows",
        "inputs",
        "text",
        "image",
        "messages",
        "role",
        "content",
        "dataframe_split",
        "data",
        "columns",
        "",
    ]
)
ANY_JSON = st.recursive(
    st.none() | st.booleans() | st.floats() | st.integers() | st.text(max_size=5),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(KEYS, inner, max_size=4),
    max_leaves=12,
)


@pytest.mark.parametrize("kind", CONFIGS)
@given(
    body=ANY_JSON | st.binary(max_size=40),
    media=st.sampled_from([JSON, "", "multipart/form-data; boundary=x"]),
)
def test_any_body_gives_items_or_a_refusal(kind, body, media):
    try:
        items = read(kind, body, media)
    except BadInput as refusal:
        assert refusal.cause
    else:
        assert all(
            "input" in item and {"error", "values", "text", "bytes"} & set(item) for item in items
        )


def test_the_log_keeps_the_latest_inputs_and_no_other_file_is_touched(tmp_path, monkeypatch):
    monkeypatch.setattr(input_log, "MAX_FILES", 2)
    monkeypatch.setattr(input_log, "MAX_LINES", 3)
    (tmp_path / "input-mine").write_text("mine")
    for number in range(3):
        log = input_log.InputLog(tmp_path, pytest.fail)
        log.add(reader("image"), read("image", b"%d" % number, ""))
        log.add(reader("table"), read("table", ROWS))
        log.close()
    assert [file.read_text() for file in sorted(tmp_path.glob("input-*"))] == ["1", "2", "mine"]
    again = reader("table").read_file("inputs.jsonl", str(tmp_path / "inputs.jsonl"))
    assert [item["values"] for item in again] == [VALUES[1], *VALUES]
