"""Checks, on four ranks, what sharding reads, what a checkpoint stages, and that ranks stay alike."""

import torch
from torch import nn

import trainway
from training.engine.loss_scale import LossScaler
from training.engine.optimization import build_optimizer
from trainway.distributed import placing
from trainway.distributed.checkpoints.state import State
from trainway.distributed.strategies import full_state_dict
from trainway.spec.model import Train


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.norm, self.fc1, self.fc2 = nn.LayerNorm(6), nn.Linear(6, 8), nn.Linear(8, 6)
        self.register_buffer("table", torch.rand(6), persistent=False)

    def forward(self, x):
        return x + self.fc2(self.fc1(self.norm(x) * self.table).relu())


class Network(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed, self.head = nn.Embedding(7, 6), nn.Linear(6, 7, bias=False)
        self.head.weight = self.embed.weight
        self.blocks = nn.Sequential(Block(), Block(), Block())

    def forward(self, tokens):
        return self.head(self.blocks(self.embed(tokens)))


TOKENS = torch.arange(7)


def seeded():
    torch.manual_seed(0)
    return Network()


def local(tensor):
    return tensor.to_local() if hasattr(tensor, "to_local") else tensor


def only_rank_0_needs_weights(world, strategy, **options):
    plain = seeded()
    with torch.device("cpu" if world.is_main else "meta"):
        model = seeded()
    whole, place = [], placing.place_parameters

    def place_and_count(layers, *args):
        place(layers, *args)
        whole.append(sum(not (p.is_meta or hasattr(p, "to_local")) for p in model.parameters()))

    placing.place_parameters = place_and_count
    trainway.wrap(model, strategy, **options)
    placing.place_parameters = place
    assert world.is_main or whole == [6, 6, 6, 1]
    assert model.head.weight is model.embed.weight
    torch.testing.assert_close(model(TOKENS), plain(TOKENS))


def each_value_is_staged_once(world, strategy):
    def trained(model):
        optimizer = build_optimizer(model, Train())
        model(TOKENS).square().mean().backward()
        optimizer.step()
        return {"model": model, "optimizer": optimizer}

    objects = trained(
        trainway.wrap(seeded(), strategy, shard_size=2 if strategy == "hsdp" else None)
    )
    staged = State(objects).take(world).shared
    sizes = world.all_gather(sum(local(tensor).numel() for tensor in staged.values()))
    assert sum(sizes) == 3 * sum(weight.numel() for weight in seeded().parameters()), strategy
    assert max(sizes) < 0.3 * sum(sizes), (strategy, sizes)
    checkpoint = trainway.Checkpoint(strategy, **objects)
    checkpoint.save()
    checkpoint.finish()
    world.barrier()
    before = State(objects).take().shared
    objects["optimizer"].step()
    checkpoint.restore()
    for key, tensor in State(objects).take().shared.items():
        assert torch.equal(local(tensor), local(before[key])), (strategy, key)


def a_rank_may_have_nothing_to_write(world):
    model = trainway.wrap(nn.Linear(2, 2))
    weight = model.module.weight.detach().clone()
    checkpoint = trainway.Checkpoint("few", model=model)
    checkpoint.save()
    checkpoint.finish()
    world.barrier()
    nn.init.zeros_(model.module.weight)
    checkpoint.restore()
    assert torch.equal(model.module.weight, weight)


def an_overflow_on_one_rank_skips_the_step_on_all(world, strategy, optimizer_name):
    model = trainway.wrap(seeded(), strategy, shard_size=2 if strategy == "hsdp" else None)
    optimizer = build_optimizer(model, Train(optimizer=optimizer_name))
    scaler, before = LossScaler(world, True), full_state_dict(model)
    for overflows in (True, False):
        with torch.autocast("cpu", torch.float16):
            loss = model(TOKENS).float().mean() / 1000
        scaler.scale(loss).backward()
        # The replicas of hsdp have the same gradients.
        if overflows and world.rank in ((1, 3) if strategy == "hsdp" else (3,)):
            model.blocks[1].fc1.weight.grad.to_local().fill_(torch.inf)
        scaler.step(optimizer)
        scaler.update()
        optimizer.zero_grad()
        assert world.all_gather(scaler.get_scale()) == [2**15] * 4, strategy
        now = full_state_dict(model)
        assert (
            not world.is_main or all(map(torch.equal, before.values(), now.values())) == overflows
        )


def unsplit_layers_get_one_gradient(world):
    model = trainway.wrap(seeded(), "fsdp-tp")
    (model(TOKENS).sum() * (1 + world.rank * 1e-3)).backward()  # like a kernel that rounds freely
    gradients = world.all_gather(model.blocks[0].norm.weight.grad.to_local().tolist())
    assert gradients[0] == gradients[1] != gradients[2] == gradients[3]


def ranks_that_split_a_layer_draw_alike_after_another_strategy(world):
    model = trainway.wrap(seeded(), "fsdp")
    torch.manual_seed(world.rank)
    checkpoint = trainway.Checkpoint("moved", model=model)
    checkpoint.save()
    checkpoint.finish()
    world.barrier()
    trainway.Checkpoint("moved", model=trainway.wrap(seeded(), "fsdp-tp")).restore()
    draws = world.all_gather(torch.rand(()).item())
    assert draws[0] == draws[1] != draws[2] == draws[3]


if __name__ == "__main__":
    world = trainway.setup(seed=0)
    for strategy in ("fsdp", "hsdp", "fsdp-tp"):
        only_rank_0_needs_weights(world, strategy)
        for optimizer_name in ("adamw", "sgd"):
            an_overflow_on_one_rank_skips_the_step_on_all(world, strategy, optimizer_name)
    plan = {"blocks.*.fc1": "colwise", "blocks.*.fc2": "rowwise"}
    only_rank_0_needs_weights(world, "fsdp-tp", tensor_plan=plan)
    for strategy in ("ddp", "fsdp", "hsdp", "fsdp-tp"):
        each_value_is_staged_once(world, strategy)
    a_rank_may_have_nothing_to_write(world)
    unsplit_layers_get_one_gradient(world)
    ranks_that_split_a_layer_draw_alike_after_another_strategy(world)
    trainway.cleanup()
