"""A registered detector and segmenter: their report, predictions in each form, drift and exports."""

import contextlib
import io
import json
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas
import pytest
from PIL import Image
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from tests.support.errors import raises
from tests.support.recipes import RECIPES, write_spec
from tests.support.runs import drive, evaluated, run_stages
from trainway import Client
from trainway.core.errors import BadInput
from trainway.models.predictions import PredictOptions
from trainway.pipeline.validation import load_spec
from trainway.production import model_runs
from trainway.production.predict.request import PredictRequest
from trainway.recipes.segmentation.inference import decode_mask


def trained(recipe, request, new_home, tmp_path_factory):
    folder = tmp_path_factory.mktemp(recipe)
    example = RECIPES[recipe].example(folder, request)
    run = run_stages(new_home(), write_spec(folder, recipe, example.spec, ranks=1))
    return run, Client(run.home.root), example.spec["data"]["source"], example.inputs[0]


@pytest.fixture(scope="module")
def detector(request, new_home, tmp_path_factory):
    return trained("detection", request, new_home, tmp_path_factory)


@pytest.fixture(scope="module")
def segmenter(request, new_home, tmp_path_factory):
    return trained("segmentation", request, new_home, tmp_path_factory)


@pytest.fixture(params=["detector", "segmenter"])
def either(request):
    return request.getfixturevalue(request.param)


def large_and_turned(image, file):
    """Five times as large, and stored on its side with the EXIF tag that sets it upright."""
    exif, upright = Image.Exif(), Image.open(image).resize((320, 240))
    exif[0x0112] = 6
    upright.transpose(Image.Transpose.ROTATE_90).save(file, exif=exif, quality=95)
    return file


def test_its_coco_results_have_the_reported_map_by_pycocotools(detector, tmp_path):
    run, client, source, _ = detector
    (truth,) = source.glob("annotations/*test*.json")
    client.predict("spec", truth, output=tmp_path / "results.json", output_format="coco")
    with contextlib.redirect_stdout(io.StringIO()):
        coco = COCO(truth)
        coco.dataset.setdefault("info", {})
        evaluation = COCOeval(coco, coco.loadRes(str(tmp_path / "results.json")), "bbox")
        evaluation.evaluate(), evaluation.accumulate(), evaluation.summarize()
    metrics = run.read().metrics
    assert [metrics["map"], metrics["map_50"]] == pytest.approx(evaluation.stats[:2], abs=1e-6)
    twins = [shutil.copy(detector[3], tmp_path / name) for name in ("a.png", "a.PNG")]
    with raises("predict.repeated_image_id"):
        client.predict("spec", twins, output=tmp_path / "twins.json", output_format="coco")


def test_boxes_are_in_the_upright_original_and_above_the_threshold_from_validation(
    detector, tmp_path
):
    run, client, source, image = detector
    (blank := tmp_path / "blank.png").write_bytes(
        sorted(source.glob("test*/*.png"))[1].read_bytes()
    )
    inputs = [image, large_and_turned(image, tmp_path / "large.jpg"), blank]
    client.predict("spec", inputs, output=tmp_path / "boxes.parquet")
    small, large, none = pandas.read_parquet(tmp_path / "boxes.parquet")["boxes"]
    small, large = ({box["label"]: box for box in boxes[::-1]} for boxes in (small, large))
    assert set(small) == set(large) == {"blue", "red"} and not len(none)
    for label, box in small.items():
        assert large[label]["box"] == pytest.approx(5 * box["box"], abs=12)
    assert "which was chosen on val." in "".join(
        path.read_text() for path in run.folder.glob("*.log")
    )
    (every,) = client.predict("spec", image, threshold=0)["boxes"]
    assert min(box["score"] for box in every) < min(box["score"] for box in small.values())


def test_masks_are_written_at_the_upright_originals_size_under_their_inputs_names(
    segmenter, tmp_path
):
    _, client, source, image = segmenter
    (new := tmp_path / "new/day 1").mkdir(parents=True)
    shutil.copy(image, new / "a.png"), large_and_turned(image, new / "a.jpg")
    (new / "broken.png").write_text("no image")
    rows = client.predict("spec", new.parent, output=tmp_path / "out", output_format="masks")
    names = sorted(
        str(one.relative_to(tmp_path / "out")) for one in (tmp_path / "out").rglob("*.*")
    )
    assert names == ["classes.txt", "day 1/a-2.png", "day 1/a.png"]
    truth = Image.open(source / "masks/val" / image.name)
    for name, text, size in zip(
        ["a.png", "a-2.png"], rows["mask"], [(320, 240), (64, 48)], strict=False
    ):
        mask = np.asarray(Image.open(tmp_path / "out/day 1" / name))
        assert (mask == np.asarray(decode_mask(text))).all()
        assert (mask == np.asarray(truth.resize(size, Image.Resampling.NEAREST))).mean() > 0.93
    with raises("predict.output_exists"):
        client.predict("spec", image, output=tmp_path / "out", output_format="overlays")
    with raises("predict.unknown_output_format", "masks, overlays"):
        client.predict("spec", image, output=tmp_path / "x.json", output_format="coco")
    with raises("predict.unsupported_option"):
        client.predict("spec", image, threshold=0.5)


@pytest.mark.release
def test_a_run_of_predict_draws_overlays(either, tmp_path):
    run, _, _, image = either
    request = PredictRequest(
        "spec", [str(image)], PredictOptions(), str(tmp_path / "out"), (), "overlays"
    )
    assert drive(model_runs.open_prediction(run.home, request)).status == "succeeded"
    drawn, plain = (
        np.asarray(Image.open(one), float) for one in (tmp_path / f"out/{image.stem}.jpg", image)
    )
    assert drawn.shape == plain.shape and np.abs(drawn - plain).max() > 80


def test_the_report_and_the_samples_show_truth_beside_prediction(either):
    run, client, _, _ = either
    handle = client.runs.get(run.id)
    assert {"worst-images.png", "augmented-batch.png"} <= {
        one.name for one in (run.folder / "report").iterdir()
    }
    (worst,) = handle.samples(handle.results().rows[:1])
    width, height = Image.open(io.BytesIO(worst.image)).size
    assert width > 2 * height and set(run.read().metrics["per_class"]) >= {"blue", "red"}


def test_an_export_is_scored_like_its_model_and_needs_no_torch(either, tmp_path):
    run, client, _, image = either
    export, metrics = client.export("spec", "onnx", tmp_path / "onnx"), run.read().metrics
    assert export.passed and export.agreement > 0.99
    assert export.metrics[export.metric] == pytest.approx(metrics[export.metric], abs=2e-3)
    code = "import sys, runpy; sys.modules['torch'] = sys.modules['trainway'] = None; sys.path[0] = '.'; runpy.run_path('example.py')"
    printed = subprocess.check_output(
        [sys.executable, "-c", code, image], cwd=tmp_path / "onnx", text=True
    )
    assert "'red'" in printed or "'mask'" in printed


@pytest.mark.release
def test_it_is_quantized_and_loads_in_mlflow_and_sees_drift(either, tmp_path):
    import mlflow.pyfunc

    run, client, source, image = either
    assert client.export("spec", "onnx-int8", tmp_path / "int8", tolerance=0.1).passed
    model = mlflow.pyfunc.load_model(
        str(model_runs.RegisteredVersion.find(run.home, "spec").folder)
    )
    ((column, (found,)),) = model.predict(pandas.DataFrame({"image": [image.read_bytes()]})).items()
    assert found == client.predict("spec", image)[column][0]
    (dark := tmp_path / "dark").mkdir()
    for file in [*source.glob("train*/*.png"), *source.glob("images/train/*.png")]:
        Image.open(file).point(lambda value: value // 4).save(dark / file.name)
    assert client.drift("spec", dark).drifted and not client.drift("spec", source).drifted


@pytest.mark.release
def test_it_is_scored_on_other_data_and_a_child_starts_from_it(either, tmp_path):
    from tests.support.annotated import write_voc, write_voc_masks

    run, _, _, _ = either
    write = write_voc if run.spec.recipe == "detection" else write_voc_masks
    other = write(tmp_path / "other", {"train": 12, "val": 12}, seed=5)
    assert evaluated(run.home, "spec", other).gate.score > 0.6
    tree = {
        "recipe": run.spec.recipe,
        "data": {"source": str(other)},
        "model": {"weights": "spec/1"},
    }
    tree |= {"train": {"epochs": 1, "lr": 1e-4}, "gate": {"metric": run.spec.gate.metric}}
    (spec := tmp_path / "child.yaml").write_text(json.dumps(tree))
    child = run_stages(run.home, spec).read()
    assert child.parents == ["spec/1"] and child.gate.score > 0.6


@pytest.mark.parametrize(
    ("override", "advice"),
    [
        ("model.name=torchvision/fcn_resnet50", "torchvision/fcos_resnet50_fpn"),
        ("model.args.head=yolo", "faster-rcnn"),
        ("model.args.width=50", "multiple of 32"),
        ("gate.min=85", "0 to 1"),
        ("gate.metric=accuracy", "map_50"),
        ("train.mixup=0.2", "no effect"),
        ("train.augment.erase=0.2", "hide"),
    ],
)
def test_a_setting_that_cannot_apply_is_refused(override, advice, home, tmp_path):
    from trainway.pipeline.preview import preview

    with pytest.raises(BadInput, match=advice):
        preview(home, "bccd", None, [override])


def test_the_defaults_give_way_to_what_the_user_has_set(tmp_path):
    (weights := Path(tmp_path, "w.pt")).touch()
    lines = ["train.early_stopping=true", "train.augment=false", "train.threshold=false"]
    spec = load_spec("bccd", [*lines, "model.pretrained=null", f"model.weights={weights}"])
    assert spec.train.early_stopping.metric == "map" and not spec.model.pretrained
    assert not (spec.train.augment.crop or spec.train.augment.color or spec.train.threshold)
