import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from trainway.runtime.order import epoch_batches, grouped_by_length


@given(st.integers(1, 700), st.integers(1, 40), st.integers(0, 99))
def test_grouping_by_length_keeps_every_sample_and_the_sizes_of_batches(count, size, seed):
    plain = epoch_batches(np.arange(count), size, seed, 1)
    grouped = grouped_by_length(plain, np.random.default_rng(seed).integers(9, size=count), seed, 1)
    assert sorted(np.concatenate(grouped)) == list(range(count))
    assert sorted(map(len, grouped)) == sorted(map(len, plain))


def test_grouping_by_length_leaves_little_padding():
    lengths = np.random.default_rng(0).integers(10, 500, 2048)
    plain = epoch_batches(np.arange(2048), 16, 0, 1)

    def padding(batches):
        return 1 - lengths.sum() / sum(lengths[batch].max() * len(batch) for batch in batches)

    assert padding(grouped_by_length(plain, lengths, 0, 1)) < 0.06 and padding(plain) > 0.4
