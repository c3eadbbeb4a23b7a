"""Detectors and segmenters in the loop: augmentation, every model, several ranks and initial weights."""

from pathlib import Path

import numpy as np
import pytest
import timm
import torch
import torchvision
from PIL import Image
from safetensors.torch import load_file

from tests.support.annotated import COLOURS
from tests.support.annotated_cases import annotated_case
from tests.support.errors import raises
from tests.support.ranks.train_cases import train_case
from tests.support.training import ALONE, difference, train_on_ranks
from training.annotated import prepare
from training.annotated.augment import Placement
from training.annotated.task import choose_canvas
from training.engine.packages import load_package
from training.engine.scoring import scoring_of
from training.engine.task import MicroBatch, load_task
from training.export import to_onnx
from trainway.pipeline.validation import load_spec
from trainway.recipes.registry import recipe_named
from trainway.spec.model import Augment

RECIPES = ["detection", "segmentation"]
SHORT = ["train.epochs=2", "train.batch_size=5", "train.optimizer=sgd", "train.lr=0.01"]


@pytest.fixture(autouse=True)
def in_its_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize("seed", range(40))
def test_a_box_and_a_mask_stay_on_their_object(seed):
    random, original, canvas = np.random.default_rng(seed), (200, 120), (96, 64)
    left, top = random.integers(0, 80, 2).tolist()
    box, mask = [left, top, left + 60, top + 40], np.zeros(original[::-1], np.uint8)
    mask[box[1] : box[3], box[0] : box[2]] = 1
    image = Image.fromarray(mask[:, :, None] * np.array(COLOURS["red"], np.uint8)).resize((150, 90))
    placement = Placement.at_random(
        canvas, (96, 58), Augment(crop_min_scale=0.2), random.random(13)
    )
    is_red = placement.move_image(image, Image.Resampling.BILINEAR, (0, 0, 0))[:, :, 0] > 110
    is_inside = placement.move_image(Image.fromarray(mask), Image.Resampling.NEAREST, 255) == 1
    (corners,), (shows,) = placement.move_boxes(np.array([box], float), original)
    for covered in (is_red, is_inside) if shows else ():
        rows, columns = np.nonzero(covered)
        assert [columns.min(), rows.min(), columns.max() + 1, rows.max() + 1] == pytest.approx(
            corners, abs=1.2
        )
    assert shows or is_inside.sum() < 0.3 * 60 * 40 * np.prod(placement.size) / np.prod(original)


def test_the_canvas_fits_most_images_and_not_one_odd_shape():
    wide, tall = [[640, 480]], [[480, 640]]
    assert choose_canvas(np.array(wide * 30 + tall), 320) == (320, 256)
    assert choose_canvas(np.array(wide * 5 + tall * 5), 320) == (320, 320)


def test_an_image_without_objects_does_not_outweigh_the_others():
    """A false alarm costs the same in it as in an image with objects."""
    spec, inputs = annotated_case("detection", Path.cwd())
    task = load_task(load_spec(spec, []), inputs)
    model, samples = task.build_model().train(), task.train_samples
    fullest = np.argmax(
        [len(task.packed.boxes(sample).labels) for sample in samples], keepdims=True
    )
    batch = task.validation_batch(MicroBatch(1, 0, samples, fullest, np.ones(1)))
    nothing = [{key: values[:0] for key, values in batch["targets"][0].items()}]
    with torch.no_grad():
        model.model.head.classification_head.cls_logits.bias.zero_()  # Every point is a false alarm.
        full, empty = (
            model(batch["pixels"], targets)["classification"].item()
            for targets in (batch["targets"], nothing)
        )
    assert empty == pytest.approx(full, rel=0.2)


def train_and_package(recipe, *overrides):
    spec, inputs = annotated_case(recipe, Path.cwd())
    trainer, weights = train_case([*SHORT, "train.max_steps=2", *overrides], inputs, ALONE, spec)
    (package := Path("package")).mkdir()
    trainer.task.package(weights, package, trainer.task.calibration(trainer.best_scores, print))
    return package, inputs["train"]


def every_model():
    yield "detection", ["model.args.head=retinanet"], 64
    yield "detection", ["model.args.head=faster-rcnn"], 64
    for recipe in RECIPES:
        for name in recipe_named(recipe).torchvision_models:
            yield (
                recipe,
                [f"model.name=torchvision/{name}", "model.args={}"],
                300 if "ssd300" in name else 64,
            )


@pytest.mark.release
@pytest.mark.parametrize(("recipe", "model", "size"), list(every_model()))
def test_each_model_trains_and_its_export_gives_its_outputs(recipe, model, size):
    settings = [f"train.image_size={size}", "train.lr=1e-5", "train.batch_size=2"]
    package, data = train_and_package(recipe, *model, *settings)
    scoring, original = scoring_of(package), load_package(package, "cpu")
    assert len(list(scoring.score(original, data, 0, 3))) == 8
    inputs = scoring.model_inputs(original, list(scoring.sampled_items(original, data, 3)))
    (into := Path("export")).mkdir()
    to_onnx.export(original, package, into, inputs)
    expected, found = (
        scoring.raw_outputs(one, inputs) for one in (original, load_package(into, "cpu"))
    )
    if recipe == "detection":  # Of untrained candidates, all but ties, the last ones may differ.
        expected, found = expected[:, :3], found[:, :3]
    assert found == pytest.approx(expected, abs=2e-3, rel=1e-2)


@pytest.mark.release
@pytest.mark.parametrize("recipe", RECIPES)
def test_three_ranks_under_each_strategy_match_one(recipe):
    """The last batch has one image, so two ranks have only padding."""
    spec, inputs = annotated_case(recipe, Path.cwd(), pretrained=True)
    inputs = {name: str(folder) for name, folder in inputs.items()}
    expected = train_case(SHORT, inputs, ALONE, spec)[1]
    cases = [([*SHORT, f"train.strategy={strategy}"], inputs, spec) for strategy in ("ddp", "fsdp")]
    assert max(difference(weights, expected) for weights in train_on_ranks(3, cases)) < 2e-4


@pytest.mark.parametrize("recipe", RECIPES)
def test_each_image_is_scored_once_and_alike_at_any_rank_count(recipe):
    package, data = train_and_package(recipe)
    scoring, model = scoring_of(package), load_package(package, "cpu")
    alone = list(scoring.score(model, data, 0, 1))
    shared = [row for rank in range(3) for row in scoring.score(model, data, rank, 3)]
    assert len(alone) == 24 and sorted(shared, key=lambda row: row["id"]) == sorted(
        alone, key=lambda row: row["id"]
    )


def prepared(recipe, classes=2, new_head=False, **model):
    (into := Path(f"start-{len(list(Path().glob('start-*')))}")).mkdir()
    prepare.prepare(recipe, model, classes, 64, new_head, str(into))
    return load_file(into / "weights.safetensors")


def test_a_file_of_a_backbones_weights_is_loaded_and_another_models_is_refused():
    torch.save(weights := timm.create_model("test_resnet").state_dict(), "backbone.pt")
    found = prepared("detection", name="test_resnet", weights="backbone.pt")
    assert torch.equal(
        found["model.backbone.body.layer4.0.conv1.weight"], weights["layer4.0.conv1.weight"]
    )
    assert not any("head" in name for name in found)
    with raises("model.mismatched_weights"):
        prepared("detection", name="test_convnext", weights="backbone.pt")
    with raises("model.mismatched_weights"):
        prepared("detection", name="resnet10t", weights="backbone.pt")


def test_torchvisions_published_weights_are_loaded_but_for_the_classes(tmp_path, monkeypatch):
    """Random weights in torch's cache stand in for the download."""
    name = "lraspp_mobilenet_v3_large"
    published = torchvision.models.get_model(name, weights_backbone=None).state_dict()
    url = torchvision.models.get_model_weights(name).DEFAULT.url
    monkeypatch.setenv("TORCH_HOME", str(tmp_path))
    (cache := tmp_path / "hub/checkpoints").mkdir(parents=True)
    torch.save(published, cache / Path(url).name)
    found = prepared("segmentation", name=f"torchvision/{name}", pretrained=True)
    absent = {key for key in published if f"model.{key}" not in found}
    assert {key.split(".")[1] for key in absent} == {"low_classifier", "high_classifier"}


@pytest.mark.parametrize(
    ("classes", "new_head", "keeps"), [(2, False, True), (2, True, False), (5, False, False)]
)
def test_a_parents_head_is_kept_only_for_its_own_classes(classes, new_head, keeps):
    weights = str(train_and_package("detection")[0] / "weights.safetensors")
    found = prepared(
        "detection", classes, new_head, name="test_resnet", args={"width": 32}, weights=weights
    )
    assert "model.head.regression_head.bbox_reg.weight" in found
    assert ("model.head.classification_head.cls_logits.weight" in found) == keeps
