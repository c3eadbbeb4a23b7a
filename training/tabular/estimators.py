"""Building an estimator, and the encoder that suits it. As a subprocess call, it checks a spec's."""

from __future__ import annotations

import importlib
import inspect
import sys
from functools import reduce
from typing import Any

from sklearn.calibration import CalibratedClassifierCV
from sklearn.compose import ColumnTransformer
from sklearn.decomposition import TruncatedSVD
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.impute import SimpleImputer
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler
from sklearn.utils import all_estimators, get_tags

from trainway.core.errors import BadInput, suggest
from trainway.recipes.tabular.estimators import SHORT_NAMES
from trainway.recipes.tabular.inference import NUMERIC
from trainway.runtime.replies import reply_to_call
from trainway.spec.migrations import Tree

MAX_CATEGORIES = 250  # the rarer ones of a column count as one
MAX_TERMS, DENSE_TERMS = 50_000, 128
DEFAULTS: dict[str, Tree] = {
    "boosting": {"max_iter": 300},
    "linear": {"max_iter": 1000},
    "lightgbm": {"verbose": -1},
    "catboost": {"verbose": 0, "allow_writing_files": False},
}


def _class_of(name: str, classifies: bool, code: str | None) -> Any:
    if name in SHORT_NAMES:
        module, classifier, regressor = SHORT_NAMES[name]
        return getattr(importlib.import_module(module), classifier if classifies else regressor)
    if ":" in name:
        if code:
            sys.path.append(code)
        module, _, inside = name.partition(":")
        return reduce(getattr, inside.split("."), importlib.import_module(module))
    task = "classifier" if classifies else "regressor"
    known = dict(all_estimators(task))
    if name not in known:
        advice = suggest(name, [*known, *SHORT_NAMES])
        raise BadInput(
            f"model.name = {name} is no {task} of scikit-learn, or module:Class.",
            advice,
            code="model.unknown_estimator",
        )
    return known[name]


def build(
    name: str, args: Tree, classifies: bool, seed: int, threads: int, code: str | None
) -> Any:
    """Build the estimator that `model.name` names, with the run's seed and threads.

    A classifier without probabilities is calibrated to give them.
    """
    kind = _class_of(name, classifies, code)
    accepted = {*inspect.signature(kind).parameters, *getattr(kind, "_get_param_names", list)()}
    if name == "xgboost":
        accepted |= {"random_state", "n_jobs"}
    usual = {"random_state": seed, "n_jobs": threads, "thread_count": threads}
    usual = {key: value for key, value in usual.items() if key in accepted and name != "linear"}
    estimator = kind(**usual | DEFAULTS.get(name, {}) | args)
    tags = _tags(estimator)
    if tags and tags.estimator_type == ("regressor" if classifies else "classifier"):
        task = "classification" if classifies else "regression"
        raise BadInput(
            f"{name} is a {tags.estimator_type}, and this is {task}.",
            "Check data.task.",
            code="model.wrong_estimator_type",
        )
    if hasattr(estimator, "_parameter_constraints"):
        estimator._validate_params()
    if classifies and not hasattr(estimator, "predict_proba"):
        return CalibratedClassifierCV(estimator, cv=3)
    return estimator


def _tags(estimator: Any) -> Any:
    try:
        return get_tags(estimator)
    except AttributeError:  # it only has the same methods
        return None


def encoder_for(
    estimator: Any, features: dict[str, str], tidied: Any, seed: int, dense: bool
) -> Any:
    """Fit the column encoder for an estimator.

    It keeps missing values and sparse texts if that takes them.
    """
    named: dict[str, list[str]] = {kind: [] for kind in (*NUMERIC, "category", "text")}
    for number, kind in enumerate(features.values()):
        named[kind].append(str(number))
    tags = _tags(estimator)
    sparse = bool(named["text"] and tags and tags.input_tags.sparse and not dense)
    filled = SimpleImputer(strategy="median", add_indicator=True, keep_empty_features=True)
    allows_nan = tags and tags.input_tags.allow_nan and not sparse
    numbers = "passthrough" if allows_nan else make_pipeline(filled, StandardScaler())
    categories = OneHotEncoder(
        handle_unknown="infrequent_if_exist", max_categories=MAX_CATEGORIES, sparse_output=sparse
    )
    parts: list[tuple[str, Any, Any]] = [
        ("numbers", numbers, named["number"] + named["date"]),
        ("categories", categories, named["category"]),
    ]
    for column in named["text"]:
        words = TfidfVectorizer(
            token_pattern=r"\w+|^$", ngram_range=(1, 2), max_features=MAX_TERMS, sublinear_tf=True
        )
        if not sparse and len(words.fit(tidied[column]).vocabulary_) > DENSE_TERMS:
            words = make_pipeline(words, TruncatedSVD(DENSE_TERMS, random_state=seed))
        parts.append((f"text {column}", words, column))
    return ColumnTransformer(parts, sparse_threshold=float(sparse)).fit(tidied)


def try_out(name: str, args: Tree, classifies: bool, code: str | None) -> None:
    """Build the estimator, and raise `BadInput` if its name or arguments are wrong."""
    try:
        build(name, args, classifies, 0, 1, code)
    except (ImportError, AttributeError, TypeError, ValueError) as error:
        raise BadInput(
            f"Cannot make the estimator {name}: {str(error).rstrip('.')}.",
            "Check model.name and model.args.",
            code="model.bad_estimator",
        ) from error


if __name__ == "__main__":
    reply_to_call(try_out)
