"""The dataset stage as a Prefect task."""

from tasks.stage import stage_task
from trainway.stages import dataset

register_dataset = stage_task("register-dataset", dataset.register_dataset)
