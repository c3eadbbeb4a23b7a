"""Where images take their labels from: folders, tables, and the exports of labelling tools."""

import json

import pytest

from tests.support.errors import raises
from tests.support.sources import add, labels_by_file, write, write_pictures, write_table

NAMES = [f"my photo {n}.png" for n in range(12)]
LABELS = {name: ["elm", "oak"][n % 2] for n, name in enumerate(NAMES)}


def upload(name):
    return f"/data/upload/3/0a1b2c3d-{name.replace(' ', '_')}"


def label_studio_json(folder):
    def annotation(label, **more):
        result = {"from_name": "tree", "type": "choices", "value": {"choices": [label]}}
        return {"id": 1, "result": [result], "was_cancelled": False} | more

    tasks = [
        {"id": n, "data": {"image": upload(name)}, "annotations": [annotation(LABELS[name])] * 2}
        for n, name in enumerate(NAMES)
    ]
    tasks[0]["annotations"].insert(0, annotation("oak"))
    tasks[1]["annotations"] += [annotation("elm", was_cancelled=True)] * 3
    write(write_pictures(folder, NAMES) / "project-3.json", json.dumps(tasks))


def label_studio_rows(suffix, address):
    def export(folder):
        about = {"annotator": 1, "annotation_id": 5, "created_at": "2025-01-02", "lead_time": 1.5}
        rows = [
            {"image": address(name), "id": n, "choice": LABELS[name]} | about
            for n, name in enumerate(NAMES)
        ]
        write_table(write_pictures(folder / "pictures", NAMES).parent / f"export{suffix}", rows)

    return export


def cvat(folder):
    images = "".join(
        f'<image id="{n}" name="{name}" width="4" height="4"><tag label="{LABELS[name]}" source="manual"/></image>'
        for n, name in enumerate(NAMES)
    )
    write_pictures(folder / "images", NAMES)
    text = f'<?xml version="1.0"?>\n<annotations>\n<version>1.1</version>{images}</annotations>'
    write(folder / "annotations.xml", text)


def cvat_imagenet(folder):
    write_pictures(folder, [f"{LABELS[name]}/{name}" for name in NAMES] + ["no_label/other.png"])


def datumaro(folder):
    items = [
        {
            "id": name[:-4],
            "annotations": [{"type": "label", "label_id": n % 2}],
            "image": {"path": name},
        }
        for n, name in enumerate(NAMES)
    ]
    categories = {"label": {"labels": [{"name": "elm"}, {"name": "oak"}]}}
    write_pictures(folder / "images/default", NAMES)
    write(
        folder / "annotations/default.json", json.dumps({"categories": categories, "items": items})
    )


def numbered_list(folder):
    write(write_pictures(folder / "images", NAMES).parent / "synsets.txt", "elm\noak\n")
    write(folder / "train.txt", "".join(f"{name} {n % 2}\n" for n, name in enumerate(NAMES)))


def headerless(folder):
    write(write_pictures(folder, NAMES) / "a.csv", "".join(f"{n},{LABELS[n]}\n" for n in NAMES))


def roboflow(folder):
    rows = "".join(f"{name}, 0, {1 - n % 2}, {n % 2}\n" for n, name in enumerate(NAMES))
    write_pictures(folder / "train", [*NAMES, "other.png"])
    write(
        folder / "train/_classes.csv", f"filename, Unlabeled, elm, oak\n{rows}other.png, 1, 0, 0\n"
    )
    write(folder / "README.roboflow.txt", "Exported")


def metadata(suffix, subfolder=lambda n: ""):
    def export(folder):
        paths = [subfolder(n) + name for n, name in enumerate(NAMES)]
        rows = [
            {"file_name": p, "label": LABELS[n], "by": "x"}
            for p, n in zip(paths, NAMES, strict=True)
        ]
        write_table(write_pictures(folder, paths) / f"metadata{suffix}", rows)

    return export


EXPORTS = {
    "Label Studio JSON": label_studio_json,
    "Label Studio JSON_MIN": label_studio_rows(".json", "/data/local-files/?d=pictures/{}".format),
    "Label Studio CSV": label_studio_rows(".csv", upload),
    "Label Studio from a bucket": label_studio_rows(
        ".csv", lambda name: f"https://store.example/{name.replace(' ', '%20')}?signature=1"
    ),
    "CVAT for images": cvat,
    "CVAT ImageNet": cvat_imagenet,
    "Datumaro": datumaro,
    "a list of numbers": numbered_list,
    "a list without a header": headerless,
    "Roboflow": roboflow,
    "metadata.csv": metadata(".csv"),
    "metadata.jsonl": metadata(".jsonl"),
    "metadata.parquet": metadata(".parquet"),
    "a workbook": metadata(".xlsx"),
    "metadata over batches": metadata(".csv", lambda n: f"batch{n // 6}/"),
}


@pytest.mark.parametrize("export", EXPORTS)
def test_an_export_gives_its_labels_without_a_setting(home, tmp_path, export):
    EXPORTS[export](tmp_path / "set")
    found = labels_by_file(home, add(home, tmp_path / "set"))
    assert {name: label for name, (label, _) in found.items()} == LABELS


@pytest.mark.parametrize(
    ("export", "file"), [(label_studio_json, "project-3.json"), (cvat, "annotations.xml")]
)
def test_an_export_may_itself_be_the_source(home, tmp_path, export, file):
    export(tmp_path / "set")
    assert add(home, tmp_path / "set" / file).counts["elm"] == {"train": 5, "val": 1}


def test_label_studio_labels_texts_too_and_a_tie_is_no_label(home, tmp_path):
    votes = [["good"], ["bad", "bad", "good"]] * 6 + [["good", "bad"], []]
    rows = [
        {"text": f"text {n}", "id": n, "sentiment": label, "annotator": 1, "annotation_id": 9}
        for n, labels in enumerate(votes)
        for label in labels or [""]
    ]
    version = add(home, write_table(tmp_path / "export.csv", rows), label="sentiment")
    assert version.counts == {label: {"train": 5, "val": 1} for label in ("bad", "good")}
    left_out = {"without a single label": 1, "without a label": 1, "repeated": 13}
    assert version.report["inputs"]["rows"]["left_out"] == left_out


@pytest.mark.parametrize(
    ("folders", "code"),
    [
        (["train", "valid", "test"], "image.no_class_folders"),
        (["Train", "Test"], "image.no_class_folders"),
        (["train", "test1"], "image.ambiguous_folders"),
        (["train2017", "val2017"], "image.ambiguous_folders"),
        (["train_images", "test_images", "extra"], "image.no_class_folders"),
        (["train/images", "val/images"], "image.no_class_folders"),
    ],
)
def test_folders_named_like_splits_are_never_classes(home, tmp_path, folders, code):
    write_pictures(tmp_path / "set", [f"{folder}/{n}.png" for folder in folders for n in range(3)])
    with raises(code):
        add(home, tmp_path / "set")


def test_a_split_that_is_wrapped_twice(home, tmp_path):
    names = [f"seg_{s}/seg_{s}/{c}/{n}.png" for s in ("train", "test") for c in "ab" for n in "12"]
    version = add(home, write_pictures(tmp_path / "set", [*names, "seg_pred/seg_pred/1.png"]))
    assert version.counts == {label: {"train": 2, "test": 2} for label in "ab"}


def test_a_list_labels_the_split_that_has_no_class_folders(home, tmp_path):
    names = [f"train/{label}/images/{label}_{n}.png" for label in ("n01", "n02") for n in range(3)]
    folder = write_pictures(
        tmp_path / "set", [*names, "val/images/0.png", "val/images/1.png", "test/images/0.png"]
    )
    write(folder / "train/n01/n01_boxes.txt", "n01_0.png\t0\t0\t9\t9\n")
    write(folder / "val/val_annotations.txt", "0.png\tn02\t0\t0\n1.png\tn01\t0\t0\n")
    version = add(home, folder)
    assert version.counts == {label: {"train": 3, "val": 1} for label in ("n01", "n02")}
    assert labels_by_file(home, version)["0.png"] == ("n02", "val")


def test_a_table_beside_class_folders_is_never_ignored(home, tmp_path):
    folder = write_pictures(tmp_path / "set", [f"{LABELS[name]}/{name}" for name in NAMES])

    def with_table(name, column, labels, **settings):
        rows = [{"file": n, column: label} for n, label in zip(NAMES, labels, strict=True)]
        write_table(folder / "table.csv", rows)
        version = add(home, folder, name, **settings)
        return version.classes, " ".join(version.warnings)

    other = ["young"] * 6 + ["old"] * 6
    assert with_table("a", "label", LABELS.values()) == (["elm", "oak"], "")
    with raises("image.table_or_folders", "data.label=label", "data.label=folder"):
        with_table("b", "label", other)
    assert with_table("b", "label", other, label="label") == (["old", "young"], "")
    assert with_table("c", "label", other, label="folder") == (["elm", "oak"], "")
    classes, warning = with_table("d", "age", other)
    assert (classes, "set data.label to one of: age" in warning) == (["elm", "oak"], True)


def test_a_list_gives_class_folders_their_splits(home, tmp_path):
    paths = [f"{LABELS[name]}/{name}" for name in NAMES]
    write(write_pictures(tmp_path / "set", paths) / "test.txt", "\n".join(paths[:4]))
    assert add(home, tmp_path / "set").splits == {"train": 8, "test": 4}


def test_a_table_with_several_candidates_asks_which(home, tmp_path):
    rows = [{"file": name, "tree": LABELS[name], "site": name[-5]} for name in NAMES]
    write_table(write_pictures(tmp_path / "set", NAMES) / "survey.csv", rows)
    with raises("label.ambiguous_column", "survey.csv", "data.label=tree", "data.label=site"):
        add(home, tmp_path / "set")


def test_a_sample_submission_labels_nothing(home, tmp_path):
    folder = write_pictures(tmp_path / "set", [f"images/{n:03}.png" for n in range(50)])
    write_table(folder / "train.csv", [{"id": f"{n:03}", "label": n % 3} for n in range(30)])
    write_table(
        folder / "sample_submission.csv", [{"id": f"{n:03}", "label": 0} for n in range(30, 50)]
    )
    assert add(home, folder, label="label").counts["0"] == {"train": 8, "val": 2}


def one_hot(folder, cells, extra=()):
    write_pictures(folder, NAMES)
    rows = [
        {"filename": name, "a": cells.get(n, 1 - n % 2), "b": f"{n % 2:e}", **dict(extra)}
        for n, name in enumerate(NAMES)
    ]
    return write_table(folder / "_classes.csv", rows).parent


def test_columns_of_classes_may_be_decimals_and_have_others_beside_them(home, tmp_path):
    version = add(home, one_hot(tmp_path / "data", {}, {"notes": "checked"}))
    labels = labels_by_file(home, version)
    assert [labels[name][0] for name in NAMES] == ["a", "b"] * 6


def test_a_stray_cell_in_a_column_of_a_class_is_named(home, tmp_path):
    with raises("label.not_one_hot", "line 5: a", "'maybe'"):
        add(home, one_hot(tmp_path / "data", {3: "maybe"}))


def test_a_damaged_export_is_named_as_the_cause(home, tmp_path):
    write(write_pictures(tmp_path / "data", NAMES) / "project.json", '[{"id": 1},]')
    with raises("image.no_class_folders", "No labels are taken from project.json"):
        add(home, tmp_path / "data")


def test_a_full_stop_after_a_label_makes_no_class(home, tmp_path):
    labels = ["cat", "etc."] * 5 + ["cat.", "Etc."]
    rows = [{"file": name, "label": label} for name, label in zip(NAMES, labels, strict=True)]
    write_table(write_pictures(tmp_path / "data", NAMES) / "labels.csv", rows)
    assert add(home, tmp_path / "data").classes == ["cat", "etc."]
