"""A small transformer, sharded and split: trainway launch -n 4 -- python examples/fsdp_tp.py

It learns to repeat the token before last. Pairs of ranks split each feed-forward block.
"""

import torch
from torch import nn

import trainway

VOCABULARY, LENGTH, WIDTH = 32, 16, 64


class Block(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.norm1, self.norm2 = nn.LayerNorm(WIDTH), nn.LayerNorm(WIDTH)
        self.attention = nn.MultiheadAttention(WIDTH, 4, batch_first=True)
        self.widen, self.narrow = nn.Linear(WIDTH, 4 * WIDTH), nn.Linear(4 * WIDTH, WIDTH)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        normed = self.norm1(x)
        x = x + self.attention(normed, normed, normed, need_weights=False)[0]
        return x + self.narrow(self.widen(self.norm2(x)).relu())


class Transformer(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.tokens = nn.Embedding(VOCABULARY, WIDTH)
        self.positions = nn.Parameter(torch.randn(LENGTH, WIDTH))
        self.blocks = nn.Sequential(Block(), Block())
        self.head = nn.Linear(WIDTH, VOCABULARY)

    def forward(self, tokens: torch.Tensor) -> torch.Tensor:
        return self.head(self.blocks(self.tokens(tokens) + self.positions).flatten(0, 1))


world = trainway.setup(seed=0)
plan = {"blocks.*.widen": "colwise", "blocks.*.narrow": "rowwise"}
model = trainway.wrap(Transformer(), "fsdp-tp", tensor_size=2, tensor_plan=plan)
optimizer = torch.optim.AdamW(model.parameters(), lr=5e-3)
history = trainway.History()

# The two ranks of a pair compute one batch together, so they must draw the same.
samples = torch.Generator().manual_seed(world.data_rank)
for step in range(1, 61):
    tokens = torch.randint(VOCABULARY, (16, LENGTH), generator=samples).to(world.device)
    loss = nn.functional.cross_entropy(model(tokens), tokens.roll(2, 1).flatten())
    loss.backward()
    trainway.clip_grad_norm(model, 1.0)
    optimizer.step()
    optimizer.zero_grad()
    logged = history.log({"loss": loss}, step=step)
trainway.get_logger().info(f"Final loss: {logged['loss']:.4f}")
trainway.cleanup()
