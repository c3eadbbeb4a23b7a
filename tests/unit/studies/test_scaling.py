import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support.processes import command
from trainway.studies import scaling_advice


@pytest.mark.parametrize(
    ("words", "said"),
    [
        (["digits"], "two sizes or more"),
        (["digits", "--ranks", "2,2"], "two sizes or more"),
        (["digits", "--ranks", "1,x"], "scale.ranks"),
        (["digits", "--ranks", "1,4096"], "scale.ranks = 4096"),
        (["digits", "--nodes", "1,2"], "one machine"),
        (["digits", "--ranks", "1,2", "--goal", "98"], "scale.goal = 98"),
        (["--nodes", "1,2", "--seconds", "3"], "one time above zero"),
        (["--nodes", "1,2", "--seconds", "3,nan"], "one time above zero"),
    ],
)
def test_a_mistaken_study_is_refused(home, capsys, words, said):
    assert said in command(capsys, "scale", *words, status=2)["error"]["cause"]


def test_discoverers_figures_make_four_nodes_the_fastest_and_two_the_cheapest(capsys):
    found = command(capsys, "scale", "--nodes", "2,4,8,16", "--seconds", "71,53,53,94")
    assert (found["fastest"], found["cheapest"]) == (4, 2)
    # 96/n + 3(n - 1) + 20 passes through the first three, and gives 71 s on 16 nodes.
    assert found["check"]["fitted_to"] == [2, 4, 8]
    assert found["check"]["error"] == pytest.approx(71 / 94 - 1)
    assert [one["size"] for one in found["projections"]] == [32, 64]
    shown = command(capsys, "scale", "--nodes", "2,4", "--seconds", "71,53", as_json=False)
    assert "8 (projected)" in shown and "an error of -33%" in shown


@given(st.floats(1, 1000), st.floats(0, 5), st.floats(0, 50))
def test_times_that_follow_the_model_are_projected_exactly(work, talk, fixed):
    times = {n: work / n + talk * (n - 1) + fixed for n in (1, 2, 4, 8, 16)}
    found = scaling_advice.of_times({n: times[n] for n in (1, 2, 4, 8)}, "nodes")
    assert found.check.error == pytest.approx(0, abs=1e-6)
    assert found.projections[0].seconds == pytest.approx(times[16], rel=1e-6)
