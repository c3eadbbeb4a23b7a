"""Instruction tuning, and LoRA."""

import json
import subprocess
import sys

import pandas
import pytest
import torch
from safetensors.torch import load_file
from torch.distributed.checkpoint import FileSystemReader
from transformers import AutoConfig, AutoModelForCausalLM, AutoTokenizer

from tests.support.recipes import VARIANTS, write_spec
from tests.support.runs import model_files, predicted, run_stages
from tests.support.sources import write_table
from training.language import chat, prepare, scoring
from training.language.task import next_token_batch, next_token_losses
from trainway.models.predictions import PredictOptions
from trainway.models.registry import Registry
from trainway.recipes.language.inference import LanguageModel

TEMPLATE = (
    "{% for m in messages %}[{{ m['role'] }}]\n{{ m['content'] | trim }}<end>\n{% endfor %}"
    "{{ '[assistant]\n' if add_generation_prompt else '' }}"
)
TURNS = [
    ("system", "Be brief."),
    ("user", "a"),
    ("assistant", " a "),
    ("user", "é?"),
    ("assistant", "b\né"),
]
MESSAGES = [{"role": role, "content": content} for role, content in TURNS]


@pytest.fixture
def tokenizer(tiny_models):
    return AutoTokenizer.from_pretrained(tiny_models / "llama", chat_template=TEMPLATE)


@pytest.mark.parametrize("first", [0, 3])
def test_the_mask_is_each_answer_with_its_end_and_nothing_else(tokenizer, first):
    parts = [
        ("[system]\nBe brief.<end>\n[user]\na<end>\n[assistant]\n", False),
        ("a<end>", first == 0),
    ]
    parts += [("\n[user]\né?<end>\n[assistant]\n", False), ("b\né<end>", True), ("\n", False)]
    expected = [(token, learnt) for text, learnt in parts for token in tokenizer(text)["input_ids"]]
    assert list(zip(*chat.encode(tokenizer, MESSAGES, first), strict=True)) == expected


def test_an_answer_of_no_weight_is_masked(tokenizer):
    weighted = [one | {"weight": 0} if n == 2 else one for n, one in enumerate(MESSAGES)]
    assert chat.encode(tokenizer, weighted) == chat.encode(tokenizer, MESSAGES, 3)


CALLING = TEMPLATE.replace(
    "<end>",
    "{% for call in m.tool_calls or [] %}{{ call.function.name }}"
    "{{ call.function.arguments | tojson }}{% endfor %}<end>",
)


def learnt_text(tokenizer, *chat_parts, **options):
    tokens, mask = chat.encode(tokenizer, *chat_parts, **options)
    return tokenizer.decode([token for token, learnt in zip(tokens, mask, strict=True) if learnt])


def test_a_tool_call_is_learnt_and_its_result_is_not(tokenizer):
    turns = [chat.QUESTION, chat.CALL, {"role": "tool", "content": "1"}, chat.REPLY]
    with pytest.raises(ValueError, match="leaves out tool calls"):
        chat.encode(tokenizer, turns, learns_calls=True)
    tokenizer.chat_template = CALLING
    assert learnt_text(tokenizer, turns * 2, learns_calls=True) == "ask{}<end>Because<end>" * 2
    assert learnt_text(tokenizer, turns) == "Because<end>"  # as in a version stored earlier


def initial_model(folder, tiny_models, tokenizer, classes=(), task="chat"):
    tokenizer.save_pretrained(folder / "tokenizer")
    name, other = str(tiny_models / "llama"), str(folder / "tokenizer")
    settings = {"name": name, "tokenizer": other, "pretrained": False}
    prepare.write_initial_model(settings, list(classes), 8, 0, str(folder / "start"), task)
    return LanguageModel(folder / "start")


@pytest.mark.parametrize("ending", ["<end>", "END."])
def test_generation_stops_at_the_end_of_the_turn(tmp_path, tiny_models, tokenizer, ending):
    tokenizer.chat_template = TEMPLATE.replace("<end>", ending)
    tokenizer.eos_token = "~"  # A base model's is not the template's.
    assert learnt_text(tokenizer, [chat.QUESTION, chat.REPLY]) == f"Because{ending}"
    model = initial_model(tmp_path, tiny_models, tokenizer)
    script = iter(tokenizer(f"yes{ending}no")["input_ids"])

    def follow_script(module, inputs, logits):
        logits[:, -1, next(script)] = 1e9

    model.network.get_output_embeddings().register_forward_hook(follow_script)
    assert model.answers(["a"], 12) == [{"text": "yes"}]


@pytest.mark.parametrize("classes, task", [("", None), ("ab", "multi-label")])
def test_a_text_that_is_cut_is_marked(tmp_path, tiny_models, tokenizer, classes, task):
    model, texts = (
        initial_model(tmp_path, tiny_models, tokenizer, classes, task),
        ["a", "a b " * 999],
    )
    answers = scoring.predict(
        model, [{"text": text} for text in texts], PredictOptions(new_tokens=2)
    )
    assert [answer.get("truncated") for answer in answers] == [None, True]
    assert list(model.predict(pandas.DataFrame({"text": texts}))["truncated"]) == [False, True]
    if classes:
        logits = model.network(**tokenizer(["a"], return_tensors="pt")).logits[0]
        assert list(answers[0]["probabilities"].values()) == pytest.approx(
            logits.sigmoid().tolist(), abs=1e-4
        )


def test_the_loss_is_transformers_own_on_the_answers(tokenizer, tiny_models):
    config = AutoConfig.from_pretrained(tiny_models / "llama")
    model = AutoModelForCausalLM.from_config(config).eval()
    chats = [chat.encode(tokenizer, messages) for messages in (MESSAGES[1:3], MESSAGES[3:])]
    rows = [
        [token if learnt else ~token for token, learnt in zip(*one, strict=True)] for one in chats
    ]
    losses, _ = next_token_losses(model, next_token_batch(rows, is_chat=True))
    for own, (tokens, mask) in zip(losses, chats, strict=True):
        labels = torch.tensor([tokens]).where(torch.tensor([mask]), -100)
        expected = model(torch.tensor([tokens]), labels=labels).loss
        assert own.sum().item() / sum(mask) == pytest.approx(expected.item(), 1e-5)


def test_only_adapters_are_saved_and_the_merged_model_stands_alone(
    home, tmp_path, request, tokenizer
):
    tokenizer.save_pretrained(tmp_path / "tokenizer")
    spec = VARIANTS["chat"].long_spec(tmp_path, request)
    rows = [
        {"prompt": f"say {n}" * (1 + 20 * (n == 0)), "completion": "yes " * (1 + 20 * (n < 3))}
        for n in range(16)
    ]
    (
        write_table(tmp_path / "data/train.jsonl", rows),
        write_table(
            tmp_path / "data/test.jsonl",
            [row | {"prompt": f"{row['prompt']}!"} for row in rows[3:]],
        ),
    )
    settings = [
        "data.source=data",
        "model.tokenizer=tokenizer",
        "train.epochs=10",
        "model.score_initial=true",
    ]
    run = run_stages(home, write_spec(tmp_path, "chat", spec, 1), settings)
    record = run.read()
    assert (
        "3 of 16 training examples are truncated at 64 tokens. Of those, 1 have no answer"
        in str(record.warnings)
    )
    assert (
        record.metrics["tokens"] == 13 * 4
        and record.metrics["perplexity"] < record.metrics["initial_perplexity"]
    )
    stored = FileSystemReader(
        max((run.folder / "train/checkpoints").glob("*-step-*"))
    ).read_metadata()
    weights = [name for name in stored.state_dict_metadata if "weights|" in name]
    assert weights and all("lora_" in name for name in weights)
    files = model_files(home, "spec/1")
    assert not any("lora" in name for name in load_file(files["model.safetensors"]))
    asked = LanguageModel(files["model.json"].parent)._prompt_tokens("say 1")
    assert tokenizer.decode(asked) == "[user]\nsay 1<end>\n[assistant]\n"
    program = "import sys; sys.modules.update(trainway=None, peft=None); import mlflow, pandas; "
    program += "print(mlflow.pyfunc.load_model(sys.argv[1]).predict(pandas.DataFrame({'text': ['say 3!']})).to_json())"
    folder = Registry(home).download(Registry(home).find("spec/1"))
    answer = json.loads(subprocess.check_output([sys.executable, "-c", program, folder]))["text"][
        "0"
    ]
    assert predicted(home, "spec/1", ["data/test.jsonl"])[0] == {"input": "say 3!", "text": answer}


@pytest.mark.release
@pytest.mark.parametrize("strategy", ["ddp", "fsdp"])
def test_lora_on_two_ranks_with_accumulation_matches_one_process(home, tmp_path, request, strategy):
    spec = write_spec(tmp_path, "chat", VARIANTS["chat"].long_spec(tmp_path, request), 1)
    short = ["train.epochs=2", "train.optimizer=sgd", "train.lr=0.1", "model.score_initial=true"]
    alone = run_stages(home, spec, [*short, "train.activation_checkpointing=false"]).read().metrics
    shared = [f"train.strategy={strategy}", "compute.processes_per_node=2", "train.accumulation=2"]
    assert run_stages(home, spec, [*short, *shared]).read().metrics["loss"] == pytest.approx(
        alone["loss"], 1e-4
    )
    assert alone["perplexity"] < 0.95 * alone["initial_perplexity"]
