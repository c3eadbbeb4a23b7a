"""Segmentation's metrics equal scikit-learn's, at the original size and without unlabelled pixels."""

import numpy as np
import pytest
from sklearn.metrics import accuracy_score, jaccard_score

from trainway.core.tables import flat_cells, from_csv, to_csv
from trainway.evaluation import paired
from trainway.evaluation.sample_results import SampleResults
from trainway.recipes.segmentation.inference import likeliest_classes
from trainway.recipes.segmentation.problem import Segmentation, segmentation_row

CLASSES = ["road", "car", "sky", "absent"]
PROBLEM = Segmentation()


def random_masks(seed, wrong=0.3, images=10):
    scenes, random = np.random.default_rng(seed), np.random.default_rng([seed, 1])
    for _ in range(images):
        truth = scenes.choice([0, 0, 1, 2, 255], scenes.integers(5, 60, 2)).astype(np.uint8)
        is_wrong = (random.random(truth.shape) < wrong) | (truth == 255)
        yield truth, np.where(is_wrong, random.integers(0, 3, truth.shape), truth).astype(np.uint8)


def rows_of(masks):
    return [segmentation_row(str(n), t, CLASSES, p, CLASSES) for n, (t, p) in enumerate(masks)]


@pytest.mark.parametrize("seed", range(5))
def test_the_scores_are_those_of_all_labelled_pixels_together(seed):
    masks = list(random_masks(seed))
    truth, predicted = (np.concatenate([pair[n][pair[0] != 255] for pair in masks]) for n in (0, 1))
    scores, by_class = PROBLEM.scores(rows_of(masks)), jaccard_score(truth, predicted, average=None)
    assert scores["mean_iou"] == pytest.approx(by_class.mean())
    assert scores["pixel_accuracy"] == pytest.approx(accuracy_score(truth, predicted))
    assert [scores["per_class"][name]["iou"] for name in CLASSES[:3]] == pytest.approx(by_class)


def test_a_class_counts_at_the_size_that_it_has_in_each_image():
    truth = np.zeros((100, 100), np.uint8)
    truth[:10, :10] = 1
    predicted = np.roll(truth, 5, axis=1)
    scores = PROBLEM.scores(rows_of([(truth, predicted)]))
    assert scores["mean_iou_small"] == pytest.approx(1 / 3) and "mean_iou_medium" not in scores
    assert scores["mean_iou_large"] == pytest.approx(9850 / 9950)


def test_a_model_that_numbers_its_classes_otherwise_is_matched_by_name():
    truth = np.array([[0, 1, 2, 2]], np.uint8)
    row = segmentation_row(
        "x", truth, CLASSES, np.array([[2, 1, 0, 3]], np.uint8), ["Sky", "car", "road", "cow"]
    )
    assert PROBLEM.scores([row])["pixel_accuracy"] == 0.75
    assert PROBLEM.scores([row])["mean_iou"] == (1 + 1 + 0.5 + 0) / 4


def test_the_gate_tells_a_better_model_from_a_worse_one_and_both_from_luck():
    good, poor, blind = (rows_of(random_masks(0, wrong)) for wrong in (0.2, 0.4, 1))
    assert paired.compare(PROBLEM, good, poor, "mean_iou", False, 0.95)["shown"]
    assert not PROBLEM.may_be_luck(poor, "mean_iou", 0.95, {})
    assert PROBLEM.may_be_luck(blind, "mean_iou", 0.95, {})
    assert PROBLEM.agreement(good, good) == 1 > PROBLEM.agreement(good, poor)


def test_rows_come_back_from_the_report_with_their_scores(tmp_path):
    rows = rows_of(random_masks(1))
    (file := tmp_path / "predictions.csv").write_text(to_csv(list(map(flat_cells, rows))))
    again = SampleResults.of_table(from_csv(file), PROBLEM).rows
    assert [row["iou"] for row in again] == sorted(row["iou"] for row in rows)
    assert PROBLEM.scores(again) == PROBLEM.scores(rows)


def test_a_mask_has_the_size_of_the_original_and_none_of_the_padding():
    logits = np.zeros((3, 8, 8), np.float32)
    logits[1, :, 2:], logits[2, 2:], logits[2, :, 4:], logits[0, :, :2] = 1, 9, 9, 1
    mask = likeliest_classes(logits, fitted=(4, 2), original=(40, 20))
    assert mask.shape == (20, 40) and not mask[:, :20].any() and (mask[:, 20:] == 1).all()
