from hypothesis import given
from hypothesis import strategies as st

from trainway.data.splits import assignment
from trainway.data.splits.identity import Samples, inherit_splits
from trainway.data.splits.traits import Traits
from trainway.data.store.manifest import File, Manifest
from trainway.data.store.samples import Sample
from trainway.recipes.image.data_kind import KIND as IMAGES


@given(st.lists(st.sets(st.tuples(st.integers(0, 40), st.integers(0, 1)), min_size=1), max_size=4))
def test_no_content_ever_changes_side(generations):
    earlier, seen = [], {}
    for members in generations:
        files = {f"{n}-{copy}": File(str(n), 1) for n, copy in sorted(members)}
        samples = [Sample(name, None, str(int(f.sha256) % 3), "train") for name, f in files.items()]
        new = Samples(IMAGES, Manifest("images", files, samples), Traits())
        assigned = assignment.assign(IMAGES, new.manifest, inherit_splits(new, earlier), 0.3)
        for sample in assigned:
            assert seen.setdefault(files[sample.path].sha256, sample.split) == sample.split
        earlier.insert(0, Samples(IMAGES, Manifest("images", files, assigned), Traits()))


@given(st.lists(st.tuples(st.integers(0, 5), st.integers(0, 2)), min_size=1), st.randoms())
def test_splits_keep_groups_whole_and_classes_trained_in_any_order(members, random):
    files = {str(n): File(str(n), 1) for n in range(len(members))}
    samples = [
        Sample(str(n), None, str(c), "train", "", f"g{g}") for n, (g, c) in enumerate(members)
    ]
    manifest, new = Manifest("images", files, samples, ["0", "1", "2"]), [None] * len(samples)
    assigned = assignment.assign(IMAGES, manifest, new, 0.3)
    assert len({(s.group, s.split) for s in assigned}) == len({s.group for s in samples})
    assert {s.label for s in assigned if s.split == "train"} == {s.label for s in samples}
    random.shuffle(samples)
    assert set(assignment.assign(IMAGES, manifest, new, 0.3)) == set(assigned)
