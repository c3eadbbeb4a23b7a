"""The recipe `language`, with tiny models built from a configuration."""

import csv
import json
import math
import subprocess

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from transformers import AutoModelForCausalLM, AutoTokenizer

from tests.support.data import OTHER_VERSE, VERSE
from tests.support.processes import venv_beside
from tests.support.runs import predicted, run_stages
from training.language import prepare, scoring, tokens
from trainway.core.errors import BadInput
from trainway.data.store.versions import Store
from trainway.models.packages import package_in
from trainway.models.predictions import PredictOptions
from trainway.models.registry import Registry
from trainway.recipes.data_kinds import register
from trainway.recipes.language import texts
from trainway.recipes.language.inference import LanguageModel
from trainway.spec.model import Data


@pytest.mark.release
def test_perplexity_is_exact_and_the_model_generates(home, tiny_models, tmp_path):
    (tmp_path / "data").mkdir()
    (tmp_path / "data/wiki.valid.raw").write_text(VERSE * 100)
    (tmp_path / "data/wiki.test.raw").write_text(held_out := OTHER_VERSE * 40 + "naïve end")
    model = f"model={{name: {tiny_models / 'gpt2'}, pretrained: false, score_initial: true}}"
    train = "train={epochs: 6, lr: 1e-2, sequence_length: 32, strategy: fsdp}"
    record = run_stages(
        home,
        "wikitext",
        [
            "data.source=data",
            "data.read_as.train_on=val",
            model,
            train,
            "compute.processes_per_node=2",
        ],
    ).read()
    assert record.metrics["perplexity"] < 3 < 200 < record.metrics["initial_perplexity"]

    registry = Registry(home)
    folder = registry.download(registry.find("wikitext@champion"))
    network = AutoModelForCausalLM.from_pretrained(package_in(folder))
    ids = torch.tensor([AutoTokenizer.from_pretrained(package_in(folder))(held_out)["input_ids"]])
    windows = [ids[:, start : start + 33] for start in range(0, ids.shape[1] - 1, 32)]
    total = sum(network(w, labels=w).loss.item() * (w.shape[1] - 1) for w in windows)
    assert record.metrics["tokens"] == len(held_out.encode()) - 1
    assert record.metrics["perplexity"] == pytest.approx(
        math.exp(total / record.metrics["tokens"]), rel=1e-5
    )

    loaded = LanguageModel(folder / "data/model")
    alone, beside = (
        scoring.predict(loaded, [{"text": t} for t in texts], PredictOptions(embeddings=True))[0]
        for texts in (["the"], ["the", "quick brown"])
    )
    assert (len(alone["embedding"]), alone["embedding"]) == (
        32,
        pytest.approx(beside["embedding"], abs=1e-4),
    )
    (row,) = predicted(home, "wikitext", ["the quick brown"], new_tokens=4)
    tokenizer = AutoTokenizer.from_pretrained(package_in(folder))
    tokens = tokenizer("the quick brown")["input_ids"]
    for _ in range(4):
        tokens.append(int(network(torch.tensor([tokens])).logits[0, -1].argmax()))
    assert row == {"input": "the quick brown", "text": tokenizer.decode(tokens[-4:])}


@pytest.mark.release
def test_classifying_texts_from_a_table(home, tiny_models, tmp_path):
    rows = [
        (f"{word}, {n}", mood) for n in range(40) for word, mood in (("good", "+"), ("awful", "-"))
    ]
    with (tmp_path / "reviews.csv").open("w", newline="") as file:
        csv.writer(file, delimiter=";").writerows([("Review", "Mood"), *rows, ("unlabelled", "")])
    (tmp_path / "spec.yaml").write_text(
        f"recipe: language\ndata: {{source: reviews.csv, label: mood}}\ntrain: {{epochs: 8, lr: 5e-3, strategy: fsdp-tp}}\n"
        f"model: {{name: {tiny_models / 'bert'}, pretrained: false}}\ncompute: {{processes_per_node: 2}}"
    )
    record = run_stages(home, "spec.yaml").read()
    assert (record.metrics["samples"], record.metrics["accuracy"]) == (16, 1)
    assert record.warnings == ["Skipped reviews.csv#82: it has no label."]
    (tmp_path / "new.txt").write_text("awful, 3\ngood, 9\n")
    assert [row["label"] for row in predicted(home, "spec", ["new.txt"])] == ["-", "+"]
    program = (
        "import sys, mlflow, pandas; mlflow.set_tracking_uri(sys.argv[1]);"
        "print(*mlflow.pyfunc.load_model('models:/spec@champion').predict(pandas.DataFrame({'text': ['good, 1']})).label)"
    )
    python = venv_beside(tmp_path / "venv")
    assert (
        subprocess.check_output([python, "-c", program, record.mlflow.tracking_uri], text=True)
        == "+\n"
    )


@pytest.mark.parametrize(
    ("name", "settings", "length", "words"),
    [
        ("bert", {}, None, "not a causal language model"),
        ("gpt2", {"pretrained": True}, None, "model.pretrained=false"),
        ("gpt2", {}, 65, "takes 64 tokens"),
        ("gpt2", {"args": {"layers": 1}}, None, "layers, which is no setting"),
    ],
)
def test_unusable_models_are_refused_before_the_job(
    tiny_models, tmp_path, name, settings, length, words
):
    with pytest.raises(BadInput, match=words):
        prepare.write_initial_model(
            {"name": str(tiny_models / name)} | settings, [], length, 0, str(tmp_path)
        )


@given(
    st.lists(st.text("ab é\n", min_size=1).filter(str.strip), min_size=1, max_size=8),
    st.integers(2, 9),
)
def test_blocks_predict_every_token_once(tiny_models, tmp_path, documents, length):
    lines = [
        {"id": f"a#{n}", "split": "test", "text": text, "whole": True}
        for n, text in enumerate(documents)
    ]
    (tmp_path / "documents.jsonl").write_text("".join(json.dumps(line) + "\n" for line in lines))
    tokenizer = AutoTokenizer.from_pretrained(tiny_models / "gpt2")
    rows = tokens.rows_of(*tokens.tokenize_blocks(tokenizer, tmp_path, length))
    assert tokenizer.decode(rows[0][:1] + [n for row in rows for n in row[1:]]) == "<end>".join(
        [*documents, ""]
    )
    assert max(map(len, rows)) <= length + 1


def test_a_row_keeps_its_side_when_rows_are_inserted(home, tmp_path):
    def sides(numbers):
        (tmp_path / "a.jsonl").write_text(
            "".join(json.dumps({"text": f"row {n}"}) + "\n" for n in numbers)
        )
        version = register(home, "rows", Data(source=str(tmp_path / "a.jsonl")))
        folder = texts.pack(Store(home), version.digest, ["train", "val"])
        return {document["text"]: document["split"] for document in tokens.read_documents(folder)}

    before, after = sides(range(20)), sides(range(-10, 20))
    assert list(before.values()).count("val") == 4
    assert after.items() >= before.items()
