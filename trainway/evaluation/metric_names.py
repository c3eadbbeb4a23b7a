"""What a metric's name says: which scores are better, and which split they come from."""

from __future__ import annotations

import re
from collections.abc import Iterable
from typing import Literal

Direction = Literal["higher", "lower"]

LOWER = re.compile(
    r"\w*loss(es)?|errors?|err|perplexity|ppl|nll|r?msl?e|s?mape|mae|wer|cer|fid|bpc|bpb|ece|brier|"
    r"crossentropy|lpips|eer"
)
HIGHER = re.compile(
    r"\w*accuracy|acc|accs|auc|auroc|auprc|rocauc|f|fbeta|fscore|precision|recall|sensitivity|"
    r"specificity|m?iou|m?ap|dice|jaccard|kappa|mcc|matthews|r|bleu|sacrebleu|rouge\w*|meteor|"
    r"ndcg|mrr|psnr|ssim|reward|return|top|pearsonr?|spearmanr?|correlation|exact"
)
# Beside one of these, as in `neg_log_loss` or `accuracy_drop`, the other words prove nothing.
REVERSING = re.compile(
    r"neg\w*|minus|inv|inverse|inverted|not|non|miss|drop|gap|reduction|decrease|increase|gain|"
    r"improvement|change|diff|difference|delta|ratio|std|stdev|var|variance|scale|free|lost|"
    r"to|until|time|latency|cost|regret|false|fpr|fnr|fdr"
)
TRAINING = ("train", "training")
VALIDATION = (
    "val",
    "valid",
    "validation",
    "dev",
    "eval",
    "evaluation",
    "holdout",
    "heldout",
    "cv",
    "oof",
)
FILLERS = ("epoch", "metrics", "metric", "final", "mean", "avg", "score", "set")
ACCURACIES = {"accuracy", "acc", "top", "binary", "categorical", "sparse", "multiclass", "balanced"}


def _words(metric: str) -> list[str]:
    """Split a name like `metrics/valAcc_top1` into lower-case words and numbers."""
    spaced = re.sub(r"(?<=[a-z]{2})(?=[A-Z])", " ", re.sub("IoU", "iou", metric))
    spaced = re.sub(r"(?<![a-z])(train|val|test)(acc|loss)", r"\1 \2", spaced.lower())
    return re.findall(r"[a-z]+|\d+", spaced)


def direction_of(metric: str) -> Direction | None:
    """Return which scores are better by the metric's name, or None if that is not certain."""
    words = _words(metric)
    # A lone `f` or `r` counts only in the likes of `f1` and `r2`.
    known = [w for w in words if len(w) > 1 or re.search(rf"(?<![a-z]){w}\d", metric.lower())]
    if "rate" in words or ("top" in words and not re.search(r"top.?[\dk]", metric, re.I)):
        known = [w for w in known if w not in ("top", "return", "reward")]
    if (
        metric.startswith("-")
        or re.search(r"(^|\W|_)1 ?-", metric)
        or any(map(REVERSING.fullmatch, words))
    ):
        return None
    found = [word for word in known if LOWER.fullmatch(word) or HIGHER.fullmatch(word)]
    if not found:  # By scikit-learn's convention, a plain score is higher for a better model.
        rest = set(words) - {*TRAINING, *VALIDATION, "test"}
        return "higher" if "score" in rest and rest <= set(FILLERS) else None
    if LOWER.fullmatch(found[-1]):  # as in `dice_loss` and `top1_err`
        return "lower"
    return None if any(map(LOWER.fullmatch, found)) else "higher"


def lower_is_better(metric: str, direction: str = "auto") -> bool:
    """Tell whether lower scores are better, by `direction`, or for `auto` by the metric's name."""
    return (direction_of(metric) if direction == "auto" else direction) == "lower"


def is_loss(metric: str) -> bool:
    """Tell whether the name is that of a loss as it was measured, and not of its best value so far."""
    words = _words(metric)
    return any(word.endswith("loss") for word in words) and not {"best", "min", "scale"} & set(
        words
    )


def is_held_out(metric: str) -> bool:
    return bool({*VALIDATION, "test"} & set(_words(metric)))


def choose_metric(names: Iterable[str], or_loss: bool, for_tuning: bool = False) -> str | None:
    """Choose the accuracy that comes from held-out data, or else the one that names no split.

    Where only the held-out metrics name their split, as in Keras, a plain one is that of training.

    Args:
        names: The metrics that a script has reported.
        or_loss: Whether a held-out loss will do where there is no accuracy.
        for_tuning: Whether to prefer the validation split to the test split.
    """
    ranked, names = [], [name for name in names if direction_of(name)]
    if any(map(is_held_out, names)) and not any({*TRAINING} & {*_words(name)} for name in names):
        names = list(filter(is_held_out, names))
    for name in names:
        words = set(_words(name)) - {*FILLERS, "1"}
        subject = words - {*VALIDATION, "test"}
        is_accuracy = bool(subject - {"balanced"}) and subject <= ACCURACIES
        if is_accuracy or (or_loss and subject == {"loss"} and is_held_out(name)):
            is_second = ("test" in words) == for_tuning
            ranked.append((not is_accuracy, not is_held_out(name), is_second, len(name), name))
    return min(ranked)[-1] if ranked else None
