"""The training stage as a Prefect task."""

from tasks.stage import stage_task
from trainway.stages import training

train_model = stage_task("train-model", training.train)
