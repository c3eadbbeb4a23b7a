"""pytorch-accelerated's Trainer on scikit-learn's digits:

trainway launch -n 2 --launcher accelerate -- python examples/accelerated.py
"""

from typing import Any

import torch
from pytorch_accelerated import Trainer
from pytorch_accelerated.callbacks import MoveModulesToDeviceCallback, TrainerCallback
from sklearn.datasets import load_digits
from torch import nn

import trainway

trainway.setup(seed=0)
history = trainway.History()


class ToHistory(TrainerCallback):
    def on_train_step_end(self, trainer: Trainer, batch_output: Any, **more: Any) -> None:
        self.logged = history.log({"loss": batch_output["loss"]})


pixels, labels = load_digits(return_X_y=True)
digits = torch.utils.data.TensorDataset(torch.tensor(pixels).float() / 16, torch.tensor(labels))
model = nn.Sequential(nn.Linear(64, 64), nn.ReLU(), nn.Linear(64, 10))
logger = ToHistory()
optimizer = torch.optim.AdamW(model.parameters(), lr=1e-2)
trainer = Trainer(model, nn.CrossEntropyLoss(), optimizer, [MoveModulesToDeviceCallback, logger])
trainer.train(
    digits, num_epochs=5, per_device_batch_size=32, train_dataloader_kwargs={"num_workers": 0}
)
ranks = trainer.run_config.num_processes
trainway.get_logger().info(f"Trained on {ranks} ranks. Final loss: {logger.logged['loss']:.4f}")
trainway.cleanup()
