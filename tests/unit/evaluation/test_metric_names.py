"""What a metric's name makes certain."""

import pytest

from trainway.evaluation import metrics, multi_label
from trainway.evaluation.metric_names import choose_metric, direction_of, is_loss

LOWER = "valLoss logloss loss1 Loss/test top1_err valCER fid dice_loss val/box_loss rmse mean_squared_error"
HIGHER = (
    "val_acc Accuracy/test eval_f1 F1 r2 mAP metrics/mAP50-95(B) mIoU roc_auc rougeL top1 val_score"
)
UNCERTAIN = (
    "neg_log_loss negMAE -loss 1-accuracy accuracy_drop error_reduction loss_std regret power"
)
UNCERTAIN += " answers lossless_rate loss_to_accuracy anomaly_score one_minus_f1 r latency"
UNCERTAIN += " top_regret return_rate top_speed fpr_at_95_recall time_to_accuracy"


@pytest.mark.parametrize(
    ("names", "direction"), [(LOWER, "lower"), (HIGHER, "higher"), (UNCERTAIN, None)]
)
def test_directions(names, direction):
    assert [name for name in names.split() if direction_of(name) != direction] == []


def test_every_built_in_metric_has_one():
    built_in = *metrics.CLASSIFICATION, *metrics.BINARY, *metrics.REGRESSION, *multi_label.METRICS
    assert [name for name in (*built_in, "perplexity") if not direction_of(name)] == []


@pytest.mark.parametrize(
    ("names", "chosen"),
    [
        ("accuracy loss val_accuracy val_loss", "val_accuracy"),
        ("accuracy val_acc", "val_acc"),
        ("Accuracy/train Accuracy/test", "Accuracy/test"),
        ("train/acc val/acc val/acc_best test/acc", "test/acc"),
        ("eval_accuracy eval_top5_accuracy", "eval_accuracy"),
        (
            "sparse_categorical_accuracy val_sparse_categorical_accuracy",
            "val_sparse_categorical_accuracy",
        ),
        ("train_accuracy accuracy", "accuracy"),
        ("train_accuracy loss", None),
        ("accuracy val_loss val_balanced_accuracy", "val_balanced_accuracy"),
        ("accuracy cv_accuracy", "cv_accuracy"),
        ("acc valacc", "valacc"),
        ("accuracy val_f1", None),
        ("accuracy train_loss val_loss", "accuracy"),
        ("accuracy test_size", "accuracy"),
        ("loss val_loss", "val_loss"),
    ],
)
def test_the_held_out_metric_is_chosen(names, chosen):
    assert choose_metric(names.split(), or_loss=True) == chosen


def test_a_sweep_is_not_tuned_on_the_test_split_and_a_bound_is_not_read_as_a_loss():
    assert choose_metric(["test_acc", "val_acc"], False, for_tuning=True) == "val_acc"
    assert choose_metric(["val_loss"], or_loss=False) is None
    assert list(map(is_loss, ["train/loss", "best_val_loss", "loss_scale"])) == [True, False, False]
