"""Which reported value belongs to the saved weights."""

import pytest

from trainway.evaluation.saved_score import report_of_weights

EPOCHS = [10, 20, 30, 40, 50]
OVERFITS = [3.4, 3.0, 2.9, 3.1, 3.2]
BEST_BEFORE_LAST = [3.4, 3.3, 3.0, 2.9, 3.2]


@pytest.mark.parametrize(
    ("times", "values", "saved", "index"),
    [
        pytest.param(EPOCHS, OVERFITS, 50.1, 4, id="saved at the end"),
        pytest.param(EPOCHS, OVERFITS, 30.1, 2, id="the best, reported and then saved"),
        pytest.param(EPOCHS, OVERFITS, 29.9, 2, id="the best, saved and then reported"),
        pytest.param(EPOCHS, OVERFITS, 34, 2, id="the best, saved slowly"),
        pytest.param(EPOCHS, OVERFITS, 49.9, 4, id="each epoch, saved and then reported"),
        pytest.param(EPOCHS, OVERFITS, 45, 4, id="each epoch, saved and then evaluated"),
        pytest.param(EPOCHS, OVERFITS, 40.1, 3, id="every fourth epoch"),
        pytest.param(EPOCHS, BEST_BEFORE_LAST, 40.1, 3, id="the best, before the last"),
        pytest.param(EPOCHS, BEST_BEFORE_LAST, 45, None, id="that, or the last"),
        pytest.param([10, 20, 30, 40, 43], OVERFITS, 40.1, 4, id="a final evaluation"),
        pytest.param([1, 1, 1, 2, 2], OVERFITS, 1.5, 2, id="the best, of quick epochs"),
        pytest.param(EPOCHS, sorted(OVERFITS)[::-1], 9.9, None, id="only before the first"),
        pytest.param([50] * 5, OVERFITS, 30.1, None, id="a log that is written at the end"),
        pytest.param([50] * 5, sorted(OVERFITS)[::-1], 49, 4, id="that, with the best last"),
    ],
)
def test_the_value_of_the_weights(times, values, saved, index):
    assert report_of_weights(times, values, saved, min(values)) == index
