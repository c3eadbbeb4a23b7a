"""The held-out samples that training gives away, and those that only look like it."""

from pathlib import Path

import numpy as np
import pandas
import pytest
from PIL import Image

from tests.support.sources import add, write, write_pictures
from tests.support.tables import customers
from trainway.data.splits import leakage
from trainway.data.splits.identity import load_samples
from trainway.data.store.versions import Store
from trainway.recipes.data_kinds import kind_named, register
from trainway.recipes.script.data_kind import count_copied_files
from trainway.spec.model import Data


def loaded(home, version):
    return load_samples(Store(home), kind_named(version.kind), Store(home).manifest(version.digest))


def seen_in_test(home, train, test, **settings):
    Path("set").mkdir()
    train.to_csv("set/train.csv", index=False)
    test.to_csv("set/test.csv", index=False)
    samples = loaded(home, add(home, "set", label="churn", **settings))
    return leakage.find_seen(samples, samples, ["test"])


def first_rows(count):
    return {f"test.csv#{line}" for line in range(2, count + 2)}


def test_copies_are_found_under_new_identifiers_and_labels(home):
    train = customers()
    copies = train[:25].assign(customer_id=[f"X{n}" for n in range(25)], churn="yes")
    assert seen_in_test(home, train, pandas.concat([copies, customers(50, 1, 900)])) == first_rows(
        25
    )


def test_an_identifier_in_both_splits_is_the_same_row_unless_it_only_counts(home):
    assert seen_in_test(home, customers(), customers(50, seed=1)) == set()
    Path("set").rename("counted")
    assert seen_in_test(home, customers(), customers(50, 1, 280)) == first_rows(20)


def test_the_same_words_of_two_people_leave_out_only_those_words(home, tmp_path):
    for name, first in (("train", 0), ("test", 100)):
        rows = [
            (f"note {n}" if n % 4 else "Thanks!", n // 4, "ab"[n % 2])
            for n in range(first, first + 40)
        ]
        frame = pandas.DataFrame(rows, columns=["text", "user_id", "label"])
        frame.to_csv(write(tmp_path / f"set/{name}.csv", ""), index=False)
    samples = loaded(home, add(home, tmp_path / "set", label="label"))
    assert len(leakage.find_seen(samples, samples, ["test"])) == 10


def test_a_patient_in_both_splits_is_left_out_unless_the_spec_says_otherwise(home):
    train = customers().assign(customer_id=np.arange(300) // 5)
    test = customers(50, seed=1).assign(customer_id=np.arange(50) // 5 + 58)
    assert seen_in_test(home, train, test) == first_rows(10)
    Path("set").rename("grouped")
    assert seen_in_test(home, train, test, group="none") == set()


@pytest.mark.parametrize(
    ("columns", "is_copied"), [(3, False), (8, False), (10, False), (10, True)]
)
def test_rows_that_are_equal_by_chance_are_no_copies(home, columns, is_copied):
    cells = np.random.default_rng(0).choice(["no", "yes"], (800, columns + 1))
    frame = (
        pandas.DataFrame(cells)
        .rename(columns={0: "churn"})
        .rename(columns=lambda c: c if c == "churn" else f"q{c}")
    )
    test = frame[:200] if is_copied else frame[600:]
    assert len(seen_in_test(home, frame[:600], test)) == 200 * is_copied


@pytest.mark.parametrize("moved", [0, 7])
def test_other_data_is_scored_without_the_rows_that_a_model_trained_on(home, moved):
    frame = customers(400)
    frame[:300].to_csv("old.csv", index=False)
    trained = loaded(home, add(home, "old.csv", label="churn"))
    frame.assign(tenure=frame.tenure + moved)[::-1].to_csv("new.csv", index=False)
    data = Data(source="new.csv", label="churn")
    scored = loaded(home, register(home, "other", data, "table", held_out=True))
    in_train = [row for row, one in enumerate(trained.manifest.samples) if one.split == "train"]
    expected = {f"new.csv#{401 - row}" for row in in_train}
    assert leakage.find_seen(trained, scored, ["test"]) == expected
    by_digests = leakage.find_seen_by_digests(
        leakage.digest_training_samples(trained), scored, ["test"]
    )
    assert by_digests == (set() if moved else expected)


def test_fresh_rows_whose_numbers_start_afresh_are_all_scored(home):
    customers().to_csv("old.csv", index=False)
    customers(seed=1).to_csv("new.csv", index=False)
    scored = register(home, "other", Data(source="new.csv", label="churn"), "table", held_out=True)
    trained = loaded(home, add(home, "old.csv", label="churn"))
    assert leakage.find_seen(trained, loaded(home, scored), ["test"]) == set()


def test_an_image_that_was_saved_again_is_a_copy(home, tmp_path):
    random = np.random.default_rng(0)
    for name in (f"{s}/{c}/{n}.png" for s in ("train", "val") for c in "ab" for n in range(3)):
        blocks = Image.fromarray(random.integers(0, 255, (8, 8, 3), np.uint8))
        blocks.resize((96, 96), Image.Resampling.BILINEAR).save(write(tmp_path / "set" / name, b""))
    Image.open("set/train/a/0.png").resize((64, 64)).save("set/val/a/small.jpg", quality=95)
    samples = loaded(home, add(home, tmp_path / "set"))
    assert leakage.find_seen(samples, samples, ["val"]) == {"val/a/small.jpg"}


def test_running_text_loses_copied_passages_but_not_common_lines(home, tmp_path):
    long = [f"Passage {n} " + "goes on and on. " * 20 for n in range(4)]
    write(tmp_path / "set/train.txt", "\n".join(["= History =", *long[:2], ""]))
    write(tmp_path / "set/test.txt", "\n".join(["= History =", long[2], long[0], long[3], ""]))
    samples = loaded(home, add(home, tmp_path / "set"))
    assert leakage.find_seen(samples, samples, ["test"]) == {"test.txt#2"}


def test_a_scripts_files_go_by_their_names(home, tmp_path):
    names = [f"{s}/{c}/{n}.png" for s in ("train", "val") for c in "ab" for n in range(3)]
    folder = write_pictures(tmp_path / "set", names)
    write(folder / "val/a/copy.png", (folder / "train/a/0.png").read_bytes())
    files, images = (loaded(home, add(home, folder, kind, kind)) for kind in ("files", "images"))
    assert count_copied_files(files.manifest) == (1, 7)
    assert leakage.find_seen(files, images, ["val"]) == {"val/a/copy.png"}
