"""A subprocess call that gives each sample's probabilities, from a model that did not train on it."""

from __future__ import annotations

from pathlib import Path

import numpy as np

from training.engine.packages import load_package
from training.engine.scoring import scoring_for
from trainway.recipes.common.replies import AuditReply
from trainway.runtime.replies import reply_to_call
from trainway.spec.migrations import Tree
from trainway.spec.model import Spec


def audit(
    settings: Tree, package: str, data: str, classes: list[str], into: str, is_new: bool
) -> AuditReply:
    """Save the probabilities in `into`, and return their samples' `ids` and the `method`.

    Args:
        settings: The spec that the model was trained with.
        package: The packaged model.
        data: All samples, packed as for evaluation.
        classes: The columns' order.
        into: A `.npy` file.
        is_new: Whether the model has trained on none of the samples, and so can judge them itself.
    """
    spec, model = Spec.model_validate(settings), load_package(Path(package), "cpu")
    if is_new:
        rows = list(scoring_for(spec.recipe).score(model, Path(data), 0, 1))
        ids, method = (
            [row["id"] for row in rows],
            "The model trained on none of them, and judged them.",
        )
        table = np.array([[row["probabilities"].get(name, 0) for name in classes] for row in rows])
    else:
        cross_validate = scoring_for(spec.recipe).cross_validate
        assert cross_validate
        ids, table, method = cross_validate(model, spec, Path(package), Path(data))
    np.save(into, table)
    return {"ids": ids, "method": method}


if __name__ == "__main__":
    reply_to_call(audit)
