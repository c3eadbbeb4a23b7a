"""Data with several labels, data in time, and chats."""

import json
from datetime import date

import numpy as np
import pytest

from tests.support.errors import raises
from tests.support.sources import add, samples_of, write, write_pictures, write_table
from trainway.core.errors import BadInput
from trainway.data.kind import Packing
from trainway.data.store.versions import Store
from trainway.recipes.common.data_ops import DataOps
from trainway.recipes.image.data.shards import Shards
from trainway.recipes.image.data_kind import KIND as IMAGES
from trainway.recipes.language import chats, texts

TAGS = [["car", "tree"], ["car"], [], ["sign", "tree"], ["tree"], ["car", "sign", "tree"]] * 4
SPELLINGS = {
    "spaces": " ".join,
    "commas": ", ".join,
    "semicolons": ";".join,
    "bars": " | ".join,
    "json": json.dumps,
    "python": str,
}
SPACED = [[f"red {tag}'s" for tag in tags] for tags in TAGS]
LISTS = {
    "python": str,
    "numpy": lambda tags: str(np.array(tags)),
    "numpy's strings": lambda tags: str([np.str_(tag) for tag in tags]),
    "tuple": lambda tags: str(tuple(tags)),
    "set": lambda tags: str(set(tags)),
    "postgres": lambda tags: "{" + ",".join(map(json.dumps, tags)) + "}",
    "typed": lambda tags: f"[{', '.join(tags)}]",
    "lines": "\n".join,
    "slashes": " / ".join,
    "full-width commas": "\uff0c".join,
    "a word for none": lambda tags: ";".join(tags) or "None",
    "lists only for several": lambda tags: tags[0] if len(tags) == 1 else json.dumps(tags),
}


def tagged(folder, kind, cells_of):
    if kind == "images":
        write_pictures(folder, [f"{n:02}.png" for n in range(len(TAGS))])
    first = {"images": ("file", "{:02}.png"), "text": ("text", "A text about number {}.")}[kind]
    rows = [{first[0]: first[1].format(n), **cells_of(n, tags)} for n, tags in enumerate(TAGS)]
    return write_table(folder / "_classes.csv", rows).parent


@pytest.mark.parametrize("kind", ["images", "text"])
@pytest.mark.parametrize("form", [*SPELLINGS, "columns"])
def test_every_way_to_write_tags_gives_the_same_samples(home, tmp_path, kind, form):
    def cells(number, tags):
        if form == "columns":
            return {name: int(name in tags) for name in ("car", "sign", "tree")}
        return {"tags": SPELLINGS[form]([tag.title() for tag in tags] if number == 0 else tags)}

    version = add(home, tagged(tmp_path / "data", kind, cells), multi_label=True)
    assert [json.loads(sample.label) for sample in samples_of(home, version)] == TAGS
    assert (version.kind, version.splits) == (kind, {"train": 19, "val": 5})
    assert {name: sum(by.values()) for name, by in version.counts.items()} == {
        "car": 12,
        "sign": 8,
        "tree": 16,
    }
    if kind == "images":
        shards = Shards(
            home / DataOps(home).pack(IMAGES, Packing(version.digest, ["train", "val"]))
        )
        assert [shards.label_of(number) for number in range(len(shards))] == TAGS


def test_a_tag_may_hold_spaces_where_a_mark_parts_them(home, tmp_path):
    folder = tagged(
        tmp_path / "data", "text", lambda _, tags: {"tags": ";".join(f"red {t}" for t in tags)}
    )
    assert add(home, folder, multi_label=True).classes == ["red car", "red sign", "red tree"]


def tags_read(home, folder):
    return [json.loads(one.label) for one in samples_of(home, add(home, folder, multi_label=True))]


@pytest.mark.parametrize("form", LISTS)
def test_no_bracket_or_mark_ends_up_in_a_tag(home, tmp_path, form):
    folder = tagged(tmp_path / "data", "text", lambda n, _: {"tags": LISTS[form](SPACED[n])})
    assert tags_read(home, folder) == SPACED


def test_a_tag_may_hold_commas_where_bars_part_them(home, tmp_path):
    expected = [[f"{tag}, red" for tag in tags] for tags in TAGS]
    folder = tagged(tmp_path / "data", "text", lambda n, _: {"tags": "|".join(expected[n])})
    assert tags_read(home, folder) == expected


@pytest.mark.parametrize("cell", ["[1, 0, 1]", "1 0 1", '{"car": 1}', "[{'name': 'car'}]"])
def test_a_cell_that_does_not_name_its_tags_is_refused(home, tmp_path, cell):
    folder = tagged(tmp_path / "data", "text", lambda *_: {"tags": cell})
    with raises("label.not_a_list", "line 2: tags"):
        tags_read(home, folder)


@pytest.mark.parametrize("kind", ["images", "text"])
@pytest.mark.parametrize("flag", [int, bool])
def test_a_column_of_flags_may_be_called_like_a_column_of_labels(home, tmp_path, kind, flag):
    def cells(_, tags):
        return {"car": flag("car" in tags), "target": flag("tree" in tags)}

    version = add(home, tagged(tmp_path / "data", kind, cells), multi_label=True)
    assert version.classes == ["car", "target"]


def test_the_totals_under_columns_of_flags_are_no_sample(home, tmp_path):
    rows = "".join(f"Text {n},{n % 2},1\n" for n in range(20))
    assert len(tags_read(home, write(tmp_path / "t.csv", f"text,a,b\n{rows}Total,10,20\n"))) == 20


def test_a_list_without_a_header_keeps_every_tag(home, tmp_path):
    folder = write_pictures(tmp_path / "data", [f"{n:02}.png" for n in range(len(TAGS))])
    lines = (f"{n:02}.png,{','.join(tags)}\n" for n, tags in enumerate(TAGS))
    write(folder / "tags.csv", "".join(lines))
    assert tags_read(home, folder) == TAGS


@pytest.mark.parametrize("form", SPELLINGS)
def test_lists_without_the_setting_draw_a_message_that_names_it(home, tmp_path, form):
    folder = tagged(tmp_path / "data", "images", lambda _, tags: {"label": SPELLINGS[form](tags)})
    try:
        message = " ".join(add(home, folder).warnings)
    except BadInput as error:
        message = str(error)
    assert "data.multi_label" in message


def test_names_of_several_words_draw_no_such_message(home, tmp_path):
    names = [
        f"{rank} of {suit}"
        for rank in ("ace", "two", "king")
        for suit in ("hearts", "clubs", "spades")
    ]
    rows = [{"text": f"card number {n}", "label": name} for n, name in enumerate(names * 3)]
    assert "multi_label" not in str(
        add(home, write_table(tmp_path / "cards.csv", rows), label="label").warnings
    )


def trips(path, dates):
    return write_table(
        path, [{"Pickup": day, "km": n % 7 + 0.5, "fare": n * 1.5} for n, day in enumerate(dates)]
    )


def test_the_latest_rows_are_held_out_and_a_day_stays_whole(home, tmp_path):
    days = [(7 * n) % 13 + 13 for n in range(39)]
    version = add(
        home,
        trips(tmp_path / "t.csv", [f"{day}/01/2024" for day in days]),
        label="fare",
        time="pickup",
    )
    assert [sample.split == "val" for sample in samples_of(home, version)] == [
        day >= 23 for day in days
    ]


@pytest.mark.parametrize(
    ("dates", "code", "words"),
    [
        (["2024-01-01"] * 30, "split.constant_time", "data.time"),
        (
            [f"{day:02}{day % 2 + 1:02}2024" for day in range(1, 29)],
            "table.invalid_time",
            "not in order of time",
        ),
        (["north", "south"] * 15, "table.invalid_time", "needs dates or numbers"),
        (
            [f"2024-01-{day:02}" for day in range(1, 30)] + [""],
            "table.invalid_time",
            "line 31: Pickup is ''",
        ),
    ],
)
def test_a_time_that_cannot_order_the_rows_is_refused(home, tmp_path, dates, code, words):
    with raises(code, words):
        add(home, trips(tmp_path / "t.csv", dates), label="fare", time="pickup")


@pytest.mark.parametrize("form", ["%Y-%m", "%m.%Y", "%m/%Y", "%b %Y", "%B %Y", "%G-W%V", "%Y%m%d"])
def test_months_and_weeks_order_the_rows(home, tmp_path, form):
    months = [f"{date(2020 + n // 12, n % 12 + 1, 15):{form}}" for n in range(30)]
    version = add(home, trips(tmp_path / "t.csv", months), label="fare", time="pickup")
    assert [sample.split for sample in samples_of(home, version)] == ["train"] * 24 + ["val"] * 6


def test_a_split_of_the_source_that_looks_back_is_doubted(home, tmp_path):
    (
        trips(tmp_path / "data/train.csv", range(2000, 2030)),
        trips(tmp_path / "data/test.csv", range(2025, 2035)),
    )
    assert "4 held-out rows are earlier" in str(
        add(home, tmp_path / "data", label="fare", time="pickup").warnings
    )


def messages(n):
    return [
        {"role": "user", "content": f"Is {n} 'odd'?"},
        {"role": "assistant", "content": str(n % 2)},
    ]


CHATS = {
    "a.jsonl": (lambda n: {"messages": messages(n), "source": "x"}, {}),
    "b.parquet": (lambda n: {"messages": messages(n)}, {}),
    "c.csv": (lambda n: {"Messages": str(messages(n))}, {}),
    "d.json": (
        lambda n: {
            "conversations": [
                {"from": who, "value": m["content"]}
                for who, m in zip(("human", "gpt"), messages(n), strict=True)
            ]
        },
        {},
    ),
    "e.csv": (lambda n: {"Prompt": f"Is {n} 'odd'?", "Completion": n % 2}, {}),
    "f.jsonl": (lambda n: {"prompt": messages(n)[:1], "completion": messages(n)[1:]}, {}),
    "arrays.csv": (lambda n: {"messages": str(np.array(messages(n)))}, {}),
    "keys.jsonl": (
        lambda n: {"chat": [{"name": None} | {k.title(): m[k] for k in m} for m in messages(n)]},
        {},
    ),
    "gemini.jsonl": (
        lambda n: {
            "contents": [
                {"parts": [{"text": m["content"]}], "role": who}
                for who, m in zip(("user", "model"), messages(n), strict=True)
            ]
        },
        {},
    ),
    "preferences.jsonl": (lambda n: {"rejected": messages(n + 1), "chosen": messages(n)}, {}),
    "g.xlsx": (
        lambda n: {"q": f"Is {n} 'odd'?", "a": str(n % 2)},
        {"prompt": "q", "completion": "a"},
    ),
}


@pytest.mark.parametrize("name", CHATS)
def test_every_form_of_chat_gives_the_same_messages(home, tmp_path, name):
    row, settings = CHATS[name]
    version = add(home, write_table(tmp_path / name, [row(n) for n in range(10)]), **settings)
    packed = texts.pack(Store(home), version.digest, ["train", "val"]) / "documents.jsonl"
    read = [json.loads(json.loads(line)["text"]) for line in packed.read_text().splitlines()]
    assert [chat["messages"] for chat in read] == [messages(n) for n in range(10)]


def test_a_chat_without_an_answer_is_listed_and_a_malformed_one_is_named(home, tmp_path):
    lines = [json.dumps({"messages": messages(n)[: 1 + (n > 0)]}) + "\n" for n in range(30)]
    version = add(home, write(tmp_path / "chats.jsonl", "".join(lines)))
    assert version.skipped == [{"path": "chats.jsonl#1", "reason": "it has no answer"}]
    with raises("chat.invalid_messages", "line 31,"):
        add(
            home,
            write(tmp_path / "chats.jsonl", "".join(lines) + '{"messages": [{"role": "user"}]}\n'),
        )


@pytest.mark.parametrize("answer", ['[{"value": 3}]', '[{"role": "CEO", "content": "Ann"}]'])
def test_a_completion_may_be_json(answer):
    own = {"prompt": "q", "completion": "a"}
    chat = json.loads(chats.text_in({"q": "Who?", "a": answer}, own, ""))
    assert chat["messages"][1] == {"role": "assistant", "content": answer}


def test_a_misspelt_role_is_refused_but_a_tool_call_needs_no_content():
    call = [{"role": "assistant", "tool_calls": [{"id": "1"}]}, {"role": "tool", "content": "2"}]
    assert chats.messages_in(json.dumps(call), "", "")[0]["content"] == ""
    with raises("chat.unknown_role", "Did you mean assistant"):
        chats.messages_in('[{"role": "asistant", "content": "a"}]', "", "")


def test_an_answer_of_no_weight_is_not_learnt():
    question, answer = messages(0)
    cell = json.dumps([question, answer | {"weight": 0}])
    assert chats.text_in({"m": cell}, {"messages": "m"}, "") == ""
