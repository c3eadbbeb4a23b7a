"""A first spec for a table."""

from trainway.recipes.common.suggestion import Draft, FoundData
from trainway.recipes.common.table_sample import TableSample
from trainway.recipes.tabular.tables import task_for


def draft_for(found: FoundData) -> Draft | None:
    """Draft a spec that predicts one column from the others. Return None if there is no table."""
    if not (sample := TableSample.read(found)):
        return None
    draft, label = Draft("tabular"), sample.label_choices[0]
    task = task_for(found.data, label, sample.tallies[label])
    draft.inferred.append(
        f"{sample.table.name} is a table. Predicting {label} from the other columns is {task}."
    )
    draft.set("data.source", found.source)
    sample.set_label(draft)
    draft.set("model.name", "boosting", "Gradient-boosted trees. Their settings go in model.args.")
    return draft
