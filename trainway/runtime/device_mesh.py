"""The shape of the device mesh under each strategy. The pipeline checks it before it queues a job."""

from __future__ import annotations

from trainway.core.errors import BadInput, suggest

STRATEGIES = ("ddp", "fsdp", "hsdp", "fsdp-tp")


def mesh_shape(
    strategy: str, ranks: int, per_node: int, shard_size: int | None, tensor_size: int | None
) -> dict[str, int]:
    """Return the size of each dimension of the device mesh, outermost first.

    The dimension with the most traffic is innermost, where the ranks are likeliest to share a node.
    """
    if strategy not in STRATEGIES:
        raise BadInput(
            f"{strategy} is not a strategy.",
            suggest(strategy, STRATEGIES),
            code="distributed.unknown_strategy",
        )
    if strategy in ("ddp", "fsdp") or ranks == 1:
        return {"replicate" if strategy == "ddp" else "shard": ranks}
    if strategy == "hsdp":
        halved = ranks // 2 if ranks >= 4 and ranks % 2 == 0 else ranks
        usual = per_node if 1 < per_node < ranks else halved
        name, size, dimensions = "shard_size", shard_size or usual, ("replicate", "shard")
    else:
        name, size, dimensions = "tensor_size", tensor_size or 2, ("shard", "tensor")
    if size < 1 or ranks % size:
        choices = ", ".join(str(n) for n in range(1, ranks + 1) if ranks % n == 0)
        raise BadInput(
            f"A {name} of {size} does not divide {ranks} ranks.",
            f"Choices: {choices}.",
            code="distributed.indivisible_ranks",
        )
    return {dimensions[0]: ranks // size, dimensions[1]: size}
