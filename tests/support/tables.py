"""Made-up tables, registering one, and reading it back as training does."""

import numpy as np
import pandas

from training.tabular.rows import Rows
from trainway.data.store.versions import Store
from trainway.recipes.data_kinds import register
from trainway.recipes.tabular import typed_rows
from trainway.spec.model import Data


def customers(count=300, seed=0, first=0):
    """`churn` follows from `usage` and `spend` together, but for a tenth of the rows."""
    random = np.random.default_rng(seed)
    usage, spend = random.random((2, count)).round(5)
    is_gone = (usage + spend > 1) != (random.random(count) < 0.1)
    return pandas.DataFrame(
        {
            "customer_id": [f"C{number:05}" for number in range(first, first + count)],
            "tenure": random.integers(0, 900, count),
            "usage": usage,
            "spend": spend,
            "region": random.choice(["North", "South", "West"], count),
            "churn": np.where(is_gone, "yes", "no"),
        }
    )


def packed(home, source, name="t", label="late", **settings):
    version = register(home, name, Data(source=str(source), label=label, **settings), "table")
    return Rows(typed_rows.pack(Store(home), version.digest, ["train", "val", "test"]))
