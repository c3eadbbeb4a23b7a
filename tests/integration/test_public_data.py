import numpy as np

from trainway.recipes.data_kinds import register
from trainway.recipes.image.inference import decode
from trainway.spec.model import Data


def add(home, source, name="set", **options):
    return register(
        home, name, Data(source=source if isinstance(source, list) else str(source)), **options
    )


def test_real_mnist(home, shared_data):
    version = add(home, shared_data / "mnist")
    assert (version.splits, version.classes) == (
        {"train": 60000, "test": 10000},
        list("0123456789"),
    )


def test_every_public_image_form_decodes(shared_data):
    files = [
        p for p in (shared_data / "image-forms").rglob("*.*") if p.suffix not in (".md", ".txt")
    ]
    assert len(files) > 170
    assert {decode(path.read_bytes()).mode for path in files} == {"RGB"}
    turned = [p for p in files if p.parent.name == "exif-orientation" and "andscape" in p.name]
    upright = [np.asarray(decode(path.read_bytes()).resize((24, 16)), float) for path in turned]
    assert max(np.abs(image - upright[0]).mean() for image in upright[1:]) < 5
