"""Hugging Face's Trainer: trainway launch -n 2 -- python examples/hf_trainer.py

A tiny GPT-2 learns to count. Trainer shares the model out by itself, so there is no `wrap`.
"""

from typing import Any

import torch
from transformers import GPT2Config, GPT2LMHeadModel, Trainer, TrainerCallback, TrainingArguments

import trainway

world = trainway.setup(seed=0)
history = trainway.History()


class ToHistory(TrainerCallback):
    def on_log(self, args: Any, state: Any, control: Any, logs: Any = None, **more: Any) -> None:
        history.log(logs, step=state.global_step)


sequences = [(start + torch.arange(16)) % 50 for start in range(400)]
config = GPT2Config(vocab_size=50, n_embd=32, n_layer=1, n_head=2, bos_token_id=0, eos_token_id=0)
trainer = Trainer(
    GPT2LMHeadModel(config),
    TrainingArguments(
        output_dir="trainer-output",
        max_steps=60,
        learning_rate=2e-2,
        logging_steps=10,
        save_strategy="no",
        report_to="none",
        disable_tqdm=True,
        use_cpu=world.device.type == "cpu",
    ),
    train_dataset=[{"input_ids": tokens, "labels": tokens} for tokens in sequences],
    callbacks=[ToHistory()],
)
trainer.train()
ranks, loss = trainer.args.world_size, trainer.state.log_history[-2]["loss"]
trainway.get_logger().info(f"Trained on {ranks} ranks. Final loss: {loss:.4f}")
trainway.cleanup()
