"""Subprocess calls that fetch a model and tokenize the data, before any job is queued."""

from __future__ import annotations

from contextlib import nullcontext, suppress
from pathlib import Path
from typing import Any

import numpy as np
import torch
from transformers import AutoConfig, AutoTokenizer

from training.engine.packages import describe_package
from training.language import chat, tokens
from trainway.core.errors import BadInput
from trainway.core.files import build_folder, read_json, write_json
from trainway.evaluation.multi_label import multi_hot
from trainway.recipes.language import inference
from trainway.recipes.language.chats import ChatConfig
from trainway.runtime.replies import reply_to_call
from trainway.spec.migrations import Tree
from trainway.spec.model import Model

LIBRARIES = ("torch", "transformers", "safetensors", "numpy")
USUAL_LENGTH = 512


def write_initial_model(
    settings: Tree,
    classes: list[str],
    length: int | None,
    seed: int,
    into: str,
    task: str | None = None,
    about_chats: ChatConfig | None = None,
    new_head: bool = False,
    architecture: str | None = None,
) -> None:
    """Write the initial weights as a packaged model, which evaluation can score as it is.

    For a registered parent, `model.name` is its folder, and `architecture` the name that it had.
    With `new_head`, its classifier starts afresh, even if it has as many classes.
    """
    model = Model.model_validate(settings)
    torch.manual_seed(seed)
    try:
        network, tokenizer = _fetch(model, classes)
    except (OSError, ValueError, KeyError, ImportError, RuntimeError, TypeError) as error:
        raise BadInput(
            f"Cannot load the model {model.name}: {' '.join(str(error).split())[:400]}",
            "model.name is a Hugging Face model's name, or a folder that holds one. "
            "For a folder with a configuration and no weights, set model.pretrained=false.",
            code="model.load_failed",
        ) from error
    vocabulary = network.get_input_embeddings().num_embeddings
    if not tokenizer("the", add_special_tokens=False)["input_ids"] or len(tokenizer) > vocabulary:
        raise BadInput(
            f"{model.name} has no tokenizer that fits its {vocabulary:,} tokens.",
            "Name one as model.tokenizer.",
            code="model.mismatched_tokenizer",
        )
    room = min(
        getattr(network.config, "max_position_embeddings", None) or 2**31,
        tokenizer.model_max_length,
    )
    length = length or min(USUAL_LENGTH, room)
    if length > room:
        raise BadInput(
            f"train.sequence_length is {length}, but {model.name} takes {room} tokens.",
            code="model.sequence_too_long",
        )
    if not classes and _is_bidirectional(network):
        raise BadInput(
            f"{model.name} is not a causal language model: it sees the tokens that it predicts.",
            "Choose one such as GPT-2, or set data.label to classify texts.",
            code="model.not_causal",
        )
    if new_head and classes:
        _reset_head(network)
    if architecture:
        network.config.problem_type = None  # the parent's
    if task == "multi-label":
        network.config.problem_type = "multi_label_classification"
    lacks_template = task == "chat" and not tokenizer.chat_template
    if lacks_template:
        tokenizer.chat_template = chat.PLAIN_TEMPLATE
    ending = _stop_at_end_of_turn(network, tokenizer) if task == "chat" else {}
    # Linux refuses to map a file that is larger than the host's memory.
    network.save_pretrained(into, max_shard_size="5GB")
    tokenizer.save_pretrained(into)
    config: ChatConfig = {
        "recipe": "language",
        "name": architecture or model.name,
        "classes": classes,
        "sequence_length": length,
    }
    if task:
        config |= {"task": task, "lacks_template": lacks_template}
    config |= ending | (about_chats or {})
    describe_package(Path(into), inference, config, LIBRARIES)
    if model.lora:
        from training.language import lora  # noqa: PLC0415 (optional package)

        lora.add_adapters(network, model.lora, bool(classes))  # which refuses what does not fit


def _reset_head(network: Any) -> None:
    backbone = set(network.base_model.modules())
    for layer in network.modules():
        if isinstance(layer, torch.nn.Linear) and layer not in backbone:
            torch.nn.init.normal_(
                layer.weight, std=getattr(network.config, "initializer_range", 0.02)
            )
            if layer.bias is not None:
                torch.nn.init.zeros_(layer.bias)


def _stop_at_end_of_turn(network: Any, tokenizer: Any) -> ChatConfig:
    """Make generation stop where the chat template ends a turn, as a base model's does not.

    End tokens go into the generation config. An end in plain text is returned, for `model.json`.
    """
    ends, generation = chat.end_tokens(tokenizer), network.generation_config
    known = [*np.ravel(generation.eos_token_id).tolist(), *ends]
    generation.eos_token_id = [one for one in dict.fromkeys(known) if one is not None] or None
    with suppress(ValueError):  # Tokenizing will say what the template refuses.
        if not ends and (closing := chat.closing_text(tokenizer).strip()):
            return {"end_of_turn": closing}
    return {}


def _fetch(model: Model, classes: list[str]) -> tuple[Any, Any]:
    kind = inference.network_class(bool(classes))
    options: dict[str, Any] = dict(model.args)
    if classes:
        numbers = {label: number for number, label in enumerate(classes)}
        options |= {"id2label": dict(enumerate(classes)), "label2id": numbers}
    config, unknown = AutoConfig.from_pretrained(model.name, return_unused_kwargs=True, **options)
    if names := sorted(set(unknown) & set(model.args)):
        raise BadInput(
            f"model.args has {', '.join(names)}, which is no setting of {model.name}.",
            code="model.unknown_argument",
        )
    tokenizer = AutoTokenizer.from_pretrained(model.tokenizer or model.name)
    if tokenizer.pad_token is None:
        tokenizer.pad_token = tokenizer.eos_token or tokenizer.convert_ids_to_tokens(0)
    config.pad_token_id = (
        tokenizer.pad_token_id if classes else getattr(config, "pad_token_id", None)
    )
    if not model.pretrained:
        return kind.from_config(config, dtype=torch.float32), tokenizer
    loading = {"config": config, "dtype": torch.float32, "ignore_mismatched_sizes": bool(classes)}
    return kind.from_pretrained(model.name, **loading), tokenizer


@torch.no_grad()
def _is_bidirectional(network: Any) -> bool:
    """Tell whether a position's logits depend on later tokens. transformers also lends BERT and its
    like a causal head, and their perplexity falls to 1.
    """
    logits = network.eval()(input_ids=torch.tensor([[2, 3], [2, 4]])).logits
    return not torch.allclose(logits[0, 0], logits[1, 0], atol=1e-5, rtol=1e-4)


def tokenize(start: str, texts: str, classes: list[str], length: int, into: str) -> None:
    """Tokenize the packed `texts` with the tokenizer in `start`, into `tokens.npy` and `index.npy`."""
    tokenizer = AutoTokenizer.from_pretrained(start)
    task = read_json(Path(start, "model.json")).get("task")
    if task == "multi-label":
        lists = [document["label"] for document in tokens.read_documents(Path(texts))]
        np.save(Path(into, "labels.npy"), multi_hot(lists, classes))
    if task == "chat":
        stream, index, is_cut = chat.tokenize_chats(tokenizer, Path(texts), length)
        has_answer, is_training = index["label"] > 0, index["split"] == b"train"
        if not has_answer[is_training].any():
            cause = f"No training example's answer begins within {length:,} tokens."
            raise BadInput(
                cause, "Raise train.sequence_length.", code="training.all_answers_truncated"
            )
        counts = {
            "examples": is_training,
            "cut": is_cut & is_training,
            "lost": ~has_answer & is_training,
        }
        write_json(Path(into, "truncation.json"), {k: int(v.sum()) for k, v in counts.items()})
        index = index[has_answer]
    elif classes:
        stream, index = tokens.tokenize_labelled(tokenizer, Path(texts), length, classes)
    else:
        stream, index = tokens.tokenize_blocks(tokenizer, Path(texts), length)
    np.save(Path(into, "tokens.npy"), stream)
    np.save(Path(into, "index.npy"), index)


def prepare(step: str, publish: str | None = None, **request: Any) -> None:
    """Run the step `start` or `tokens`, which fills the folder `into` or makes the folder `publish`."""
    steps: dict[str, Any] = {"start": write_initial_model, "tokens": tokenize}
    with build_folder(Path(publish)) if publish else nullcontext(request.pop("into")) as into:
        steps[step](**request, into=str(into))


if __name__ == "__main__":
    reply_to_call(prepare)
