import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from trainway.runs.curves import MAX_POINTS, Curve


def curve_of(values):
    steps = np.arange(len(values), dtype=float)
    return Curve(steps, np.array(values, float), steps, None)


@given(st.integers(2, 20_000), st.floats(0, 1), st.floats(0, 1))
def test_thinning_keeps_the_ends_a_spike_and_a_dip(length, up, down):
    values = np.random.default_rng(length).random(length)
    values[int(down * (length - 1))], values[int(up * (length - 1))] = -5, 9
    thin = curve_of(values).thinned()
    assert len(thin) <= MAX_POINTS and (np.diff(thin.steps) > 0).all()
    assert {0, length - 1, values.argmax(), values.argmin()} <= set(thin.steps)
    assert (thin.values == values[thin.steps.astype(int)]).all()


def test_smoothing_has_no_bias_at_the_start_and_passes_over_gaps():
    assert curve_of([4, np.nan, 4, 11]).smoothed(0.5).values.tolist() == [4, 4, 4, 8]
