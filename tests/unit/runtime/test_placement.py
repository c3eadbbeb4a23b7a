import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support.errors import raises
from trainway.runtime.placement import Placement, detect, expand_counts


@pytest.mark.parametrize(
    ("variables", "expected"),
    [
        ({}, Placement()),
        ({"SLURM_PROCID": 0, "SLURM_NTASKS": 8}, Placement()),  # a batch script
        (
            {"SLURM_PROCID": 5, "SLURM_STEP_NUM_TASKS": 7, "SLURM_LOCALID": 1, "PMI_RANK": 5}
            | {"PMI_SIZE": 7, "SLURM_NODEID": 2, "SLURM_STEP_TASKS_PER_NODE": "2(x2),3"},
            Placement("srun", 5, 7, 1, 3),
        ),
        (
            {"RANK": 5, "WORLD_SIZE": 8, "LOCAL_RANK": 1, "LOCAL_WORLD_SIZE": 4}
            | {"SLURM_PROCID": 1, "SLURM_STEP_NUM_TASKS": 2, "SLURM_LOCALID": 0},
            Placement("torch", 5, 8, 1, 4),
        ),
        (
            {"RANK": 0, "WORLD_SIZE": 1, "PMI_RANK": 1, "PMI_SIZE": 4},
            ["launch.isolated_ranks", "4 ranks"],
        ),
        ({"RANK": "x", "WORLD_SIZE": 2}, ["launch.bad_rank_variable", "RANK", "'x'"]),
        ({"RANK": 2, "WORLD_SIZE": 2}, ["launch.rank_out_of_range", "RANK is 2"]),
    ],
)
def test_reading_the_launchers_variables(variables, expected):
    env = {name: str(value) for name, value in variables.items()}
    if isinstance(expected, list):
        with raises(*expected):
            detect(env)
    else:
        assert detect(env) == expected


@given(st.lists(st.tuples(st.integers(1, 128), st.integers(1, 5)), min_size=1))
def test_slurms_counts(runs):
    text = ",".join(f"{count}(x{times})" if times > 1 else str(count) for count, times in runs)
    assert expand_counts(text) == [count for count, times in runs for _ in range(times)]
