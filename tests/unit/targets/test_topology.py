import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support.errors import raises
from trainway.runtime.job import Topology
from trainway.spec.model import Compute, Train
from trainway.targets.topology import Node, choose, global_batch

GIB = 2**30


@given(st.integers(1, 256), st.integers(1, 512), st.integers(0, 8))
def test_the_automatic_choice_never_oversubscribes(cores, batch_size, gpus):
    node = Node(max(cores, gpus), 64 * GIB, "cuda" if gpus else "cpu", gpus)
    topology, warnings = choose(Compute(), Train(batch_size=batch_size + gpus), node)
    assert node.cores / 2 < topology.ranks * topology.threads <= node.cores
    assert topology.ranks == gpus or not gpus
    assert warnings == []


@pytest.mark.parametrize(
    ("compute", "train", "node", "code", "named"),
    [
        (
            {"processes_per_node": 16},
            {},
            Node(2, 64 * GIB),
            "target.too_few_cores",
            "2 usable cores",
        ),
        ({"processes_per_node": 4}, {}, Node(8, GIB), "target.too_little_memory", "1.0 GiB"),
        (
            {"processes_per_node": 4},
            {},
            Node(8, 64 * GIB, "cuda", 2),
            "target.too_few_devices",
            "2 cuda devices",
        ),
        ({"device": "cuda"}, {}, Node(8, 64 * GIB), "target.device_unavailable", "compute.device"),
        (
            {"processes_per_node": 2},
            {"batch_size": 1},
            Node(2, 64 * GIB),
            "distributed.batch_too_small",
            "batch of 1",
        ),
    ],
)
def test_what_cannot_fit_is_refused(compute, train, node, code, named):
    with raises(code, named):
        choose(Compute(**compute), Train(**train), node)


def test_a_little_sharing_draws_a_warning():
    topology, warnings = choose(Compute(processes_per_node=3), Train(), Node(2, 8 * GIB))
    assert (topology.ranks, topology.threads, len(warnings)) == (3, 1, 1)


@pytest.mark.parametrize(("power", "lr"), [(1, 0.4), (0.5, 0.2), (0, 0.1)])
def test_a_batch_per_process_scales_the_rate(power, lr):
    train = Train(batch_size_per_process=8, lr=0.1, lr_scaling=power)
    assert global_batch(train, 4) == (32, pytest.approx(lr))


def layout(cores, compute=None, train=None, **options):
    node = Node(cores, 64 * GIB)
    chosen, _ = choose(Compute(**compute or {}), Train(**train or {}), node, **options)
    return chosen.processes_per_node, chosen.threads


def test_cores_go_to_threads_until_a_rank_cannot_use_more():
    assert [layout(cores) for cores in (2, 16, 32)] == [(1, 2), (1, 16), (2, 16)]
    assert [layout(cores, threads_per_rank=4) for cores in (2, 8, 64)] == [(1, 2), (2, 4), (4, 16)]
    assert layout(64, train={"batch_size": 32}) == (2, 32)


def test_settings_that_mean_several_ranks_get_them():
    assert layout(2, train={"strategy": "fsdp"}) == (2, 1)
    assert layout(2, train={"batch_size_per_process": 8}) == (2, 1)
    assert layout(2, compute={"threads": 1}) == (2, 1)


def test_a_resumed_run_keeps_its_layout_while_that_fits():
    earlier = Topology(1, 2, 1)
    assert layout(2, earlier=earlier) == layout(16, earlier=earlier) == (2, 1)
    assert layout(1, earlier=earlier) == (1, 1)
    assert layout(2, compute={"processes_per_node": 1}, earlier=earlier) == (1, 2)


@pytest.mark.parametrize(
    ("compute", "train", "options", "ranks"),
    [
        ({}, {}, {}, 4),
        ({"nodes": 2}, {}, {}, 2),
        ({}, {"batch_size": 8}, {}, 1),
        ({}, {"batch_size": 128}, {}, 8),
        ({}, {"batch_size": 128, "accumulation": 2}, {}, 4),
        ({}, {"batch_size": 4}, {"samples_per_device": 1}, 4),
        ({}, {"strategy": "fsdp"}, {}, 8),
        ({}, {"strategy": "hsdp", "shard_size": 4, "batch_size": 6}, {}, 4),
        ({}, {"strategy": "fsdp-tp", "batch_size": 8, "accumulation": 4}, {}, 4),
        ({}, {"batch_size_per_process": 4}, {}, 8),
        ({"processes_per_node": 8}, {}, {}, 8),
        ({}, {}, {"earlier": Topology(1, 8, 8, "cuda")}, 8),
    ],
)
def test_auto_takes_no_more_gpus_than_the_batch_feeds(compute, train, options, ranks):
    node, options = Node(64, 512 * GIB, "cuda", 8), {"samples_per_device": 16} | options
    chosen, warnings = choose(
        Compute(**compute), Train(**{"batch_size": 64} | train), node, **options
    )
    assert (chosen.processes_per_node, len(warnings)) == (ranks, int(ranks < 8))


def test_a_card_that_torch_cannot_use_is_an_error_unless_the_cpu_is_asked_for():
    node = Node(8, 64 * GIB, problem="The driver is too old.")
    with raises("target.unusable_gpu", "The driver is too old.", "compute.device=cpu"):
        choose(Compute(), Train(), node)
    assert choose(Compute(device="cpu"), Train(), node)[0].device == "cpu"
