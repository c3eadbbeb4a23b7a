"""Expecting one of Trainway's errors by its code, which stays when its wording changes."""

from contextlib import contextmanager

import pytest

from trainway.core.errors import TrainwayError


@contextmanager
def raises(code, *named):
    """Expect the error with this code, whose message has each of `named`, such as the bad value."""
    with pytest.raises(TrainwayError) as caught:
        yield caught
    assert caught.value.code == code, str(caught.value)
    assert [word for word in named if str(word) not in str(caught.value)] == [], str(caught.value)
