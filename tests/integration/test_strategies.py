"""Each strategy on real ranks, against one process."""

import copy
import pickle
import sys
from pathlib import Path

import pytest
import torch
from safetensors import safe_open
from safetensors.torch import load_file

import trainway
from tests.support.processes import cli, start_cli
from tests.support.ranks.train_cases import train_case
from tests.support.training import ALONE, difference, train_on_ranks
from training.engine.building import build_seeded
from training.engine.task import load_task
from training.language import prepare
from trainway.core.errors import BadInput
from trainway.data.store.versions import Store
from trainway.distributed import placing
from trainway.pipeline.validation import load_spec
from trainway.recipes.data_kinds import register
from trainway.recipes.image.data.shard_packer import pack
from trainway.recipes.language import texts
from trainway.runtime.device_mesh import mesh_shape
from trainway.spec.model import Data

COMMON = [
    "train.optimizer=sgd",
    "train.lr=0.1",
    "train.max_steps=4",
    "train.clip_norm=0.5",
    "train.batch_size=7",
]


MESHES = {
    "ddp": "",
    "fsdp": "shard=4",
    "hsdp": "replicate=2,shard=2",
    "fsdp-tp": "shard=2 shard=2,tensor=2",
}


@pytest.fixture(scope="module")
def models(new_home, colours, tiny_models, tmp_path_factory):
    """Overrides, inputs and preset, by model."""
    home, folder = new_home(), tmp_path_factory.mktemp("texts")
    (folder / "lines.txt").write_text(
        "".join(f"{n} and {n + 1} make {2 * n + 1}.\n" for n in range(40))
    )
    packed = texts.pack(
        Store(home), register(home, "t", Data(source=str(folder))).digest, ["train", "val"]
    )
    found = {}
    for name in ("gpt2", "llama"):
        (start := folder / name).mkdir()
        prepare.write_initial_model({"name": str(tiny_models / name)}, [], 24, 0, str(start))
        prepare.tokenize(str(start), str(packed), [], 24, str(start))
        found[name] = COMMON, {"start": str(start), "train": str(start)}, "wikitext"
    shards = pack(
        Store(home), register(home, "c", Data(source=str(colours))).digest, ["train", "val"], 24
    )
    vit = (
        "model={name: test_vit, args: {img_size: 16, patch_size: 8, depth: 2}}",
        "train.image_size=16",
    )
    return found | {"vit": ([*COMMON, *vit], str(shards), "digits")}


@pytest.mark.release
def test_every_strategy_matches_one_process_and_sharding_holds_less(models):
    names = [(model, strategy) for model in models for strategy in MESHES]
    cases = [([*models[m][0], f"train.strategy={s}"], *models[m][1:]) for m, s in names]
    alone = {name: train_case(case[0], case[1], ALONE, case[2])[1] for name, case in models.items()}
    for number, ((model, strategy), weights) in enumerate(
        zip(names, train_on_ranks(4, cases), strict=True)
    ):
        about = safe_open(f"{number}.safetensors", "pt").metadata()
        assert weights.keys() == alone[model].keys()
        assert difference(weights, alone[model]) < 1e-5, (model, strategy)
        assert about["meshes"] == MESHES[strategy]
        low, high = {
            "ddp": (1, 1),
            "fsdp": (0.25, 0.27),
            "hsdp": (0.5, 0.52),
            "fsdp-tp": (0.25, 0.47),
        }[strategy]
        assert low <= float(about["share"]) <= high, (model, strategy)


@pytest.mark.release
def test_options_of_the_sharded_strategies(models):
    overrides, inputs, preset = models["gpt2"]
    adamw = ["train.optimizer=adamw", "train.lr=1e-3", "train.accumulation=2"]
    variants = [
        ["train.strategy=fsdp", "train.reshard_after_forward=false", "train.early_stopping=true"],
        ["train.strategy=fsdp-tp", *adamw],
        ["train.strategy=hsdp", "train.shard_size=1"],
        ["train.strategy=fsdp", "train.precision=bf16"],
        ["train.strategy=fsdp-tp", "train.precision=bf16"],
    ]
    cases = [([*overrides, *variant], inputs, preset) for variant in variants]
    for case, weights in zip(cases, train_on_ranks(2, cases), strict=True):
        expected = train_case(case[0], inputs, ALONE, preset)[1]
        assert difference(weights, expected) < (5e-3 if "bf16" in case[0][-1] else 2e-4), case[0]


def test_ranks_load_and_stage_only_their_part_and_stay_alike():
    program = sys.executable, "-m", "tests.support.ranks.sharding_cases"
    process = start_cli("launch", "-n", 4, "--", *program)
    err = process.communicate(timeout=600)[1]
    assert process.returncode == 0, err[-6000:]


LORA = ["model.lora={r: 2, dropout: 0}", "train.precision=bf16"]


@pytest.mark.release
def test_adapters_on_a_sharded_base_match_one_process(models):
    variants = {(): 5e-3, ("train.precision=fp32",): 1e-5}
    cases = [
        ([*COMMON, *LORA, "train.strategy=fsdp", *variant], *models[name][1:])
        for name in ("gpt2", "llama")
        for variant in variants
    ]
    limits = [*variants.values()] * 2
    for case, weights, limit in zip(cases, train_on_ranks(2, cases), limits, strict=True):
        expected = train_case(case[0], case[1], ALONE, case[2])[1]
        assert weights.keys() == expected.keys()
        assert difference(weights, expected) < limit, case[0]


@pytest.mark.parametrize("name", ["gpt2", "llama"])
def test_a_base_in_bf16_trains_and_is_packaged_as_one_in_fp32(models, name, monkeypatch, tmp_path):
    def packaged(folder):
        trainer, weights = train_case([*COMMON, *LORA], models[name][1], ALONE, "wikitext")
        trainer.task.package(weights, folder, {})
        kinds = {(p.dtype, p.requires_grad) for p in trainer.module.parameters()}
        return kinds, load_file(folder / "model.safetensors")

    kinds, weights = packaged(tmp_path / "bf16")
    assert kinds == {(torch.bfloat16, False), (torch.float32, False), (torch.float32, True)}
    monkeypatch.setattr(placing, "frozen_linear_layers", lambda model: set())
    assert difference(weights, packaged(tmp_path / "fp32")[1]) == 0
    assert difference(weights, load_file(f"{models[name][1]['start']}/model.safetensors")) > 0


@pytest.mark.parametrize(("name", "more"), [("gpt2", []), ("llama", LORA), ("vit", [])])
def test_builtin_models_are_built_on_meta_with_the_same_layout(models, name, more):
    overrides, inputs, preset = models[name]
    trainer, _ = train_case([*overrides, *more, "train.max_steps=1"], inputs, ALONE, preset)
    hollow = build_seeded(trainer.task.build_model, 0, on_meta=True)
    assert all(weight.is_meta for weight in hollow.parameters())
    shapes = [{k: v.shape for k, v in m.named_parameters()} for m in (hollow, trainer.module)]
    assert shapes[0] == shapes[1]


@pytest.mark.parametrize("habit", ["reads", "plain tensor", "second model"])
def test_a_model_that_meta_would_break_is_built_whole(habit):
    kept = {}

    def build():
        model = torch.nn.Linear(2, 2)
        if habit == "reads":
            model.largest = model.weight.max().item()
        elif habit == "plain tensor":
            model.noise = torch.rand(2)
        else:
            kept["teacher"] = torch.nn.Linear(2, 2)
        return model

    assert torch.equal(build_seeded(build, 3, on_meta=True).weight, build_seeded(build, 3).weight)


@pytest.mark.skipif(sys.platform != "linux", reason="It reads /proc.")
def test_a_language_model_is_mapped_from_disk_and_not_copied(models):
    start = Path(models["llama"][1]["start"])
    network = load_task(load_spec("wikitext", []), {"start": start, "train": start}).build_model()
    lines = [one for one in Path("/proc/self/maps").read_text().splitlines() if str(start) in one]
    mapped = [range(*(int(end, 16) for end in line.split()[0].split("-"))) for line in lines]
    assert all(any(p.data_ptr() in span for span in mapped) for p in network.parameters())


WRONG_BATCHES = """
import torch, trainway
world = trainway.setup(seed=0)
model = trainway.wrap(torch.nn.Sequential(torch.nn.Linear(4, 4), torch.nn.Dropout()), "fsdp-tp")
model(torch.full((2, 4), float(world.rank)))
"""


@pytest.mark.release
def test_tensor_parallel_ranks_must_read_the_same_samples():
    error = cli("launch", "--json", "-n", 2, "--", sys.executable, "-c", WRONG_BATCHES, status=1)[
        "error"
    ]
    assert "given different samples" in error["cause"]


def test_a_copy_of_a_wrapped_model_uses_its_own_weights():
    model = trainway.wrap(torch.nn.Linear(2, 1, bias=False), precision="bf16", world=ALONE)
    for twin in (copy.deepcopy(model), pickle.loads(pickle.dumps(model))):
        torch.nn.init.zeros_(twin.weight)
        assert twin(torch.ones(2)).item() == 0 != model(torch.ones(2)).item()


def test_bf16_computes_in_bf16_and_keeps_fp32_weights():
    model = trainway.wrap(torch.nn.Linear(2, 2), precision="bf16", world=ALONE)
    assert (model(torch.ones(1, 2)).dtype, model.weight.dtype) == (torch.bfloat16, torch.float32)


@pytest.mark.release
def test_compiled_models_match(models, monkeypatch, tmp_path):
    monkeypatch.setenv("TORCHINDUCTOR_CACHE_DIR", str(tmp_path / "compiled"))
    plain = ["model.args={batch_norm: false, dropout: 0, width: 4}", *COMMON, "train.batch_size=12"]
    cases = [
        ([*plain, "train.compile=true", f"train.strategy={s}"], models["vit"][1])
        for s in ("ddp", "fsdp")
    ]
    expected = train_case(plain, models["vit"][1], ALONE)[1]
    assert [difference(weights, expected) < 1e-5 for weights in train_on_ranks(2, cases)] == [
        True,
        True,
    ]
    assert list((tmp_path / "compiled").rglob("*.so"))


def test_group_sizes():
    assert mesh_shape("hsdp", 16, 8, None, None) == {"replicate": 2, "shard": 8}
    assert mesh_shape("fsdp-tp", 16, 8, None, 4) == {"shard": 4, "tensor": 4}
    with pytest.raises(BadInput, match=r"4 does not divide 6 ranks\. Choices: 1, 2, 3, 6"):
        mesh_shape("hsdp", 6, 6, 4, None)
    with pytest.raises(BadInput, match="Did you mean fsdp"):
        trainway.wrap(torch.nn.Linear(1, 1), "fsdp2", world=ALONE)
