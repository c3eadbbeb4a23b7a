"""Detection's metrics equal pycocotools', and its threshold, baseline and paired test are right."""

import contextlib
import copy
import io

import numpy as np
import pytest
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from trainway.core.tables import flat_cells, from_csv, to_csv
from trainway.evaluation import paired
from trainway.evaluation.sample_results import SampleResults
from trainway.pipeline.validation import load_spec
from trainway.recipes.common.loop import LoopObjective
from trainway.recipes.detection.inference import suppress
from trainway.recipes.detection.problem import MEAN_PRECISIONS, Detection, detection_row
from trainway.recipes.detection.threshold import choose_threshold

LABELS = ["a", "b", "c", "never annotated"]
PROBLEM = Detection()


def random_box(random):
    start, sides = random.integers(0, 60, 2), random.choice([8, 16, 32, 40, 96, 120], 2)
    return [*start.tolist(), *(start + sides).tolist()]


def random_rows(seed, images=12, jitter=3, extra=4):
    """With crowds, empty images, tied scores, areas of outlines and sizes on the bounds."""
    scenes, random, rows = np.random.default_rng(seed), np.random.default_rng([seed, jitter]), []
    for number in range(images):
        truth = []
        for _ in range(scenes.integers(0, 7)):
            box = random_box(scenes)
            area = (box[2] - box[0]) * (box[3] - box[1]) * scenes.choice([1, 0.6])
            about = {"area": float(area), "is_crowd": bool(scenes.random() < 0.15)}
            truth.append({"label": LABELS[scenes.integers(3)], "box": box} | about)
        boxes = [
            {
                "label": one["label"],
                "box": (one["box"] + random.integers(-jitter, jitter + 1, 4)).tolist(),
            }
            for one in truth
            for _ in range(random.integers(0, 3))
        ]
        boxes += [
            {"label": LABELS[random.integers(4)], "box": random_box(random)} for _ in range(extra)
        ]
        boxes = [box | {"score": int(random.integers(1, 20)) / 20} for box in boxes]
        rows.append(detection_row(str(number), truth, boxes, 0.5))
    return rows


def by_pycocotools(rows):
    def listed(key):
        return [
            {"image_id": number, "category_id": LABELS.index(one["label"])}
            | {"bbox": [*one["box"][:2], *np.subtract(one["box"][2:], one["box"][:2]).tolist()]}
            | (
                {"area": one["area"], "iscrowd": int(one["is_crowd"])}
                if key == "truth"
                else {"score": one["score"]}
            )
            for number, row in enumerate(rows)
            for one in row[key]
        ]

    with contextlib.redirect_stdout(io.StringIO()):
        coco = COCO()
        coco.dataset = {
            "info": {},
            "images": [{"id": n} for n in range(len(rows))],
            "categories": [{"id": n} for n in range(len(LABELS))],
            "annotations": [one | {"id": n} for n, one in enumerate(listed("truth"), 1)],
        }
        coco.createIndex()
        evaluation = COCOeval(coco, coco.loadRes(listed("boxes")), "bbox")
        evaluation.evaluate(), evaluation.accumulate(), evaluation.summarize()
    return {
        name: one for name, one in zip(MEAN_PRECISIONS, evaluation.stats, strict=False) if one >= 0
    }


@pytest.mark.parametrize("seed", range(12))
def test_each_mean_average_precision_is_that_of_pycocotools(seed):
    rows = random_rows(seed, images=3, extra=500) if seed == 0 else random_rows(seed)
    scores = {name: one for name, one in PROBLEM.scores(rows).items() if name in MEAN_PRECISIONS}
    assert scores == pytest.approx(by_pycocotools(rows), abs=1e-12)


@pytest.mark.parametrize("seed", range(4))
def test_a_weight_counts_as_so_many_copies_of_an_image(seed):
    rows, random = random_rows(seed), np.random.default_rng(seed)
    for box in (box for row in rows for box in row["boxes"]):
        box["score"] += random.random() / 100  # The order of ties would differ.
    weights = random.integers(0, 4, len(rows))
    copies = [row for row, times in zip(rows, weights, strict=True) for _ in range(times)]
    assert PROBLEM.scorer(rows, "map")(weights) == pytest.approx(by_pycocotools(copies)["map"])


def test_the_paired_test_shows_a_better_detector_and_not_an_equal_one():
    good, poor = (random_rows(1, 25, jitter, extra) for jitter, extra in ((1, 0), (3, 12)))
    assert paired.compare(PROBLEM, good, poor, "map_50", False, 0.95)["shown"]
    assert not paired.compare(PROBLEM, good, copy.deepcopy(good), "map_50", False, 0.95)["shown"]


def test_boxes_that_ignore_the_image_are_no_better_than_luck():
    rows = random_rows(2, 20, jitter=1, extra=0)
    blind = [
        detection_row(row["id"], row["truth"], max((one["boxes"] for one in rows), key=len), 0.5)
        for row in rows
    ]
    assert not PROBLEM.may_be_luck(rows, "map", 0.95, {}) and PROBLEM.may_be_luck(
        blind, "map", 0.95, {}
    )
    assert PROBLEM.baseline(blind)["map"] == PROBLEM.scores(blind)["map"] > 0


def one_image(*found):
    """Four objects in a row, and a box with each score on the object of that number, or on none."""
    places = [[20 * n, 0, 20 * n + 10, 10] for n in range(9)]
    truth = [{"label": "a", "box": box} for box in places[:4]]
    return [
        {"truth": truth, "boxes": [{"label": "a", "box": places[n], "score": s} for n, s in found]}
    ]


@pytest.mark.parametrize(
    ("goal", "expected"),
    [
        ({}, (0.5, True)),
        ({"precision": 1}, (0.85, True)),
        ({"recall": 0.5}, (0.85, True)),
        ({"recall": 1}, (0.5, False)),
    ],
)
def test_the_threshold_meets_its_goal_or_says_that_none_does(goal, expected):
    results = one_image((0, 0.95), (1, 0.9), (7, 0.8), (2, 0.6), (8, 0.4), (0, 0.3))
    assert choose_threshold(results, **goal) == pytest.approx(expected)


def test_rows_come_back_from_the_report_with_the_worst_first(tmp_path):
    rows = [*random_rows(3), detection_row("007", [], [], 0.5)]
    (file := tmp_path / "predictions.csv").write_text(to_csv(list(map(flat_cells, rows))))
    again = SampleResults.of_table(from_csv(file), PROBLEM).rows
    mistakes = [row["missed"] + row["false_alarms"] for row in again]
    assert mistakes == sorted(mistakes, reverse=True) and mistakes[0] > 0
    assert {row["id"]: row["boxes"] for row in again} == {row["id"]: row["boxes"] for row in rows}


def test_a_box_gives_way_only_to_a_better_one_of_its_class_and_ends_inside_the_original():
    corners = np.array(
        [[0, 0, 10, 10], [0, 0, 10, 11], [0, 0, 10, 10], [15, 5, 40, 40], [25, 0, 30, 9]]
    )
    candidates = corners, np.array([0.8, 0.9, 0.7, 0.6, 0.99]), np.array([0, 0, 1, 0, 0])
    assert suppress(candidates, (20, 20), (200, 100)).tolist() == [
        [0, 0, 100, 55, 0.9, 0],
        [0, 0, 100, 50, 0.7, 1],
        [150, 25, 200, 100, 0.6, 0],
    ]


def test_a_sweep_ranks_by_a_metric_that_training_scores(tmp_path):
    settings = f"data.source={tmp_path}", "gate={metric: map_75, min: null}"
    assert LoopObjective.trial_overrides(load_spec("bccd", settings)) == [
        "train.early_stopping={metric: map, patience: null}"
    ]
