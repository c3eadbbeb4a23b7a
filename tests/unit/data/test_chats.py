"""What goes into a chat, at training and at prediction."""

import json

import pytest

from tests.support.errors import raises
from tests.support.sources import add, write_table
from trainway.data.store.versions import Store
from trainway.recipes.language import chats, texts
from trainway.recipes.language.inputs import TextReader
from trainway.spec.model import Data


def said(*turns):
    return [
        {"role": role, "content": text} for role, text in zip(turns[::2], turns[1::2], strict=True)
    ]


def shared(*turns):
    return [{"from": one["role"], "value": one["content"]} for one in said(*turns)]


def register(home, tmp_path, row, name="a.jsonl", **settings):
    """Register ten rows that differ in the number that stands for #, and return the first's chat."""
    rows = [json.loads(json.dumps(row).replace("#", str(n))) for n in range(10)]
    version = add(home, write_table(tmp_path / name, rows), **settings)
    packed = texts.pack(Store(home), version.digest, ["train", "val"]) / "documents.jsonl"
    return version, json.loads(json.loads(packed.read_text().splitlines()[0])["text"])


ASKED, ANSWER, WRONG = said("user", "q#"), said("assistant", "a"), said("assistant", "b")
PAIR = said("user", "q0", "assistant", "a")
ALPACA = {
    "instruction": "Add.",
    "input": "# 1",
    "output": "a",
    "system": "s",
    "history": [["h", "i"]],
}
TOOL = {"name": "f", "parameters": {"b": 1, "a": 2}}
CALL = {"type": "function", "function": {"name": "f", "arguments": {"z": 1, "a": 2}}}
AS_STRING = {"name": "f", "arguments": '{"z": 1, "a": 2}'}


def test_system_input_and_history_go_into_the_chat_and_the_prompt(home, tmp_path):
    settings = {"prompt": "instruction", "completion": "output"}
    version, chat = register(home, tmp_path, ALPACA, **settings)
    turns = said("system", "s", "user", "h", "assistant", "i", "user", "Add.\n0 1")
    assert chat == {"messages": turns + ANSWER, "first": 4}
    reader = TextReader.__new__(TextReader)
    reader.config = {"task": "chat", "chat_parts": version.report["chat_parts"]}
    reader.data = Data(source="any", **settings)
    item = next(reader.read_file("a.jsonl", str(tmp_path / "a.jsonl")))
    assert json.loads(item["text"]) == turns
    assert list(reader.read_json([ALPACA | {"input": "0 1"}])) == [item]


def test_a_column_counts_though_only_the_last_row_fills_it(home, tmp_path):
    rows = [{"prompt": f"q{n}", "completion": "a", "input": "x" * (n == 49)} for n in range(50)]
    version = add(home, write_table(tmp_path / "a.csv", rows))
    assert version.report["chat_parts"] == {"input": "input"}


@pytest.mark.parametrize(
    "row",
    [
        {"prompt": ASKED, "chosen": ANSWER, "rejected": WRONG},
        {"prompt": "q#", "chosen": ANSWER, "rejected": WRONG},
        {"question": "q#", "chosen": "a", "rejected": "b"},
        {"prompt": "q#", "chosen": ASKED + ANSWER, "rejected": ASKED + WRONG},
        {
            "conversations": shared("human", "q#"),
            "chosen": shared("gpt", "a")[0],
            "rejected": shared("gpt", "b")[0],
        },
    ],
)
def test_preference_data_has_its_prompt_once(home, tmp_path, row):
    assert register(home, tmp_path, row)[1]["messages"] == PAIR


def test_columns_that_add_nothing_stay_out_of_the_digest(home, tmp_path):
    row = {"messages": ASKED + ANSWER, "prompt": "q#", "input": "q#", "system": "", "tools": []}
    version, _ = register(home, tmp_path, row)
    assert Store(home).manifest(version.digest).columns == {"task": "chat", "messages": "messages"}


def test_a_context_beside_whole_conversations_is_a_question(home, tmp_path):
    row = {"messages": ASKED + ANSWER, "context": "c"}
    with raises("chat.ambiguous_column", "data.read_as.chat_columns"):
        register(home, tmp_path, row)
    for answer, content in {"add": "q0\nc", "ignore": "q0"}.items():
        _, chat = register(home, tmp_path, row, read_as={"chat_columns": answer})
        assert chat["messages"][0]["content"] == content


@pytest.mark.parametrize(
    "turns",
    [
        [
            {"role": "assistant", "content": None, "tool_calls": [CALL | {"function": AS_STRING}]},
            *said("tool", "r"),
        ],
        [{"role": "assistant", "function_call": AS_STRING}, *said("function", "r")],
        shared("function_call", json.dumps(CALL["function"]), "observation", "r"),
        shared("function_call", [CALL["function"]], "observation", "r"),
    ],
)
def test_every_form_of_tool_call_gives_the_same_chat(home, tmp_path, turns):
    _, chat = register(home, tmp_path, {"messages": ASKED + turns, "tools": json.dumps([TOOL])})
    call = {"role": "assistant", "content": "", "tool_calls": [CALL]}
    assert chat["messages"] == [PAIR[0], call, *said("tool", "r")]
    assert chat["learns_calls"] and chat["tools"] == [{"type": "function", "function": TOOL}]
    assert list(chat["messages"][1]["tool_calls"][0]["function"]["arguments"]) == ["z", "a"]


def test_a_version_stored_before_calls_were_learnt_is_read_as_it_was():
    turns = said("user", "q", "function_call", "{}", "observation", "r", "assistant", "a")
    text = chats.text_in({"m": json.dumps(turns), "system": "s"}, {"messages": "m"}, "")
    assert text == json.dumps({"messages": turns, "first": 0}, sort_keys=True)


@pytest.mark.parametrize(
    "code, cells",
    [
        ("chat.invalid_history", {"history": "earlier"}),
        ("chat.invalid_tools", {"tools": '[{"title": "f"}]'}),
        ("chat.invalid_tool_call", {"messages": ASKED + said("function_call", "f(1)")}),
    ],
)
def test_a_malformed_part_is_named(home, tmp_path, code, cells):
    with raises(code, "line 1,"):
        register(home, tmp_path, {"messages": ASKED + ANSWER} | cells)


@pytest.mark.parametrize(
    ("prompt", "content"),
    [
        ("# hot or cold?", "0 hot or cold?\nhot"),
        ("# The opposite of: hot", "0 The opposite of: hot"),
    ],
)
def test_an_input_is_added_unless_a_template_put_it_in_the_prompt(home, tmp_path, prompt, content):
    _, chat = register(home, tmp_path, {"prompt": prompt, "input": "hot", "completion": "a"})
    assert chat["messages"][0]["content"] == content


def test_geminis_system_instruction_is_the_system_message(home, tmp_path):
    turns = [{"role": r, "parts": [{"text": t}]} for r, t in [("user", "q#"), ("model", "a")]]
    row = {"systemInstruction": {"role": "user", "parts": [{"text": "s"}]}, "contents": turns}
    assert register(home, tmp_path, row)[1]["messages"] == said("system", "s") + PAIR
