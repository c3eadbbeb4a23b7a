"""How the settings differ from those of the first release, whose spelling is still what is stored.

Run records, jobs and fingerprints keep that spelling, and leave out a newer setting while it has
its default. So an older run's code snapshot can read them, and an upgrade changes no fingerprint.
"""

from typing import Any

# The present key, by its former one.
RENAMED = {
    "train.earlier_sizes": "train.progressive_sizes",
    "train.watch": "train.validate",
}
# Every setting that the first release lacked, with its default.
ADDED: dict[str, Any] = {
    "data.encoding": None,
    "data.multi_label": False,
    "data.time": None,
    "data.prompt": None,
    "data.completion": None,
    "data.id": None,
    "gate.require": {},
    "gate.slices": "auto",
    "gate.datasets": [],
    "gate.dropped_classes": [],
    "gate.accept": [],
    "model.lora": None,
    "train.early_stopping.better": "auto",
    "train.activation_checkpointing": False,
    "train.cuda_graphs": False,
    "train.data_on_device": False,
    "train.deterministic": False,
    "train.group_by_length": False,
    "train.ema": None,
    "train.threshold": None,
    "train.loss": None,
    "train.transform": None,
    "train.metrics": {},
    "train.callbacks": [],
    "retrain.on_drift": None,
    "compute.min_nodes": None,
    "script.metrics": {},
    "script.checkpoints": None,
    "script.resume": None,
    "script.starts_ranks": None,
    "script.load": None,
    "script.inputs": "auto",
    "script.classes": [],
    "script.normalize": None,
}


def with_present_names(section: str, settings: Any) -> Any:
    """Rename a section's former keys. One that is also given by its present name stays, and is refused."""
    if not isinstance(settings, dict):
        return settings
    renamed = {}
    for name, value in settings.items():
        present = RENAMED.get(f"{section}.{name}", str(name)).removeprefix(f"{section}.")
        renamed[name if present in settings else present] = value
    return renamed


def as_stored(tree: dict[str, Any], prefix: str = "") -> dict[str, Any]:
    """Spell a dumped spec as it is stored."""
    former = {present: key for key, present in RENAMED.items()}
    stored = {}
    for name, value in tree.items():
        key = prefix + name
        if key in ADDED and value == ADDED[key]:
            continue
        if isinstance(value, dict):
            value = as_stored(value, f"{key}.")
        stored[former.get(key, key).removeprefix(prefix)] = value
    return stored
