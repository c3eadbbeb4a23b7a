"""REINFORCE: trainway launch -n 2 -- python examples/policy_gradient.py

An agent on a line steps left or right, and is rewarded for each step that it spends near a goal.
Each rank plays its own episodes, and DDP averages what they learn.
"""

import torch
from torch import nn

import trainway

EPISODES, STEPS, STRIDE = 64, 20, 0.1

world = trainway.setup(seed=0)
network = nn.Sequential(nn.Linear(2, 32), nn.Tanh(), nn.Linear(32, 2))
policy = trainway.wrap(network)
optimizer = torch.optim.Adam(policy.parameters(), lr=2e-2)
history = trainway.History()

rewards_seen = []
for _ in range(80):
    state = torch.rand(EPISODES, 2, device=world.device) * 2 - 1  # the agent, and the goal
    states, actions, rewards = [], [], []
    with torch.no_grad():
        for _ in range(STEPS):
            action = torch.distributions.Categorical(logits=network(state)).sample()
            states.append(state)
            actions.append(action)
            state = torch.stack([state[:, 0] + STRIDE * (2 * action - 1), state[:, 1]], 1)
            rewards.append(((state[:, 0] - state[:, 1]).abs() < 2 * STRIDE).float())
    to_go = torch.stack(rewards).flip(0).cumsum(0).flip(0)
    advantage = to_go - to_go.mean(1, keepdim=True)
    chosen = torch.distributions.Categorical(logits=policy(torch.stack(states)))
    (-chosen.log_prob(torch.stack(actions)) * advantage).mean().backward()
    optimizer.step()
    optimizer.zero_grad()
    rewards_seen.append(history.log({"reward": to_go[0].mean()})["reward"])
trainway.get_logger().info(
    f"Reward at first: {rewards_seen[0]:.1f}, at last: {rewards_seen[-1]:.1f}"
)
trainway.cleanup()
