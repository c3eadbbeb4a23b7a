"""A table model's digest follows from what it has learned, in any process and on any Python."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from tests.support.paths import BIN, ROOT

FIT = """
import json, sys
from tests.support.data import orders
from training.tabular import estimators
from trainway.models.inference.categories import category
from training.tabular.digest import learned_digest
from trainway.recipes.tabular.inference import tidy

def digest(name, rows, threads):
    features, frame = {"price": "number", "region": "category", "note": "text"}, orders(rows)
    estimator, tidied = estimators.build(name, {}, True, 0, threads, None), tidy(frame, features, category)
    encoder = estimators.encoder_for(estimator, features, tidied, 0, False)
    estimator.fit(encoder.transform(tidied), (frame.late == "yes").astype(int))
    return learned_digest((encoder, estimator))

names = "boosting", "linear", "RandomForestClassifier", "xgboost", "lightgbm"
print(json.dumps({name: [digest(name, n, int(sys.argv[1])) for n in (80, 81)] for name in names}))
"""


def relocatable_python():
    """One that, like pyenv's and conda's but unlike Debian's, has `None` at a new address each time."""
    name = "python{}.{}".format(*sys.version_info)
    for python in (sys.executable, BIN.parent / "relocatable/bin" / name, shutil.which(name)):
        if python and os.path.exists(python):
            ask = [python, "-c", "print(id(None))"]
            if subprocess.check_output(ask) != subprocess.check_output(ask):
                return python
    pytest.skip(f"needs a {name} that is built as a position-independent program")


@pytest.mark.parametrize("kind", ["this", "relocatable"])
def test_equal_models_have_one_digest_and_others_do_not(kind):
    python = sys.executable if kind == "this" else relocatable_python()
    path = os.pathsep.join([str(ROOT), str(Path(np.__file__).parents[1])])

    def digests(threads):
        env = os.environ | {"PYTHONPATH": path, "PYTHONHASHSEED": threads}
        return json.loads(subprocess.check_output([python, "-c", FIT, threads], env=env))

    first = digests("1")
    assert digests("2") == first
    assert len({digest for pair in first.values() for digest in pair}) == 10
