"""Small scenes with objects that are easy to learn, written as each labelling tool exports them.

Every writer draws the scenes of `make_scenes(counts, seed)`, and returns its folder. With
`outlines`, each object lacks a corner, so that its outline is more than its box.
"""

import json
from contextlib import contextmanager
from itertools import groupby
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image
from pycocotools import mask as coco_mask

from tests.support.sources import write
from trainway.data.kind import Packing
from trainway.data.store.register import register_source
from trainway.data.store.versions import Store
from trainway.recipes.annotated.packed import PackedImages
from trainway.recipes.data_kinds import all_kinds
from trainway.recipes.detection.data_kind import KIND as BOXES
from trainway.recipes.segmentation.data_kind import KIND as MASKS
from trainway.spec.model import Data

WIDTH, HEIGHT = 64, 48
COLOURS = {"blue": (30, 40, 220), "red": (220, 40, 30)}
CLASSES = list(COLOURS)
MASK_CLASSES = ["background", *CLASSES]
MASK_COLOURS = [(0, 0, 0), (0, 0, 128), (128, 0, 0)]
COUNTS = {"train": 24, "val": 8}
NOTCH = 4


class Thing(NamedTuple):
    label: str
    box: tuple[int, int, int, int]
    notch: int = 0

    @property
    def points(self):
        (x1, y1, x2, y2), n = self.box, self.notch
        corner = [(x1, y1 + n), (x1 + n, y1 + n), (x1 + n, y1)] if n else [(x1, y1)]
        return [*corner, (x2, y1), (x2, y2), (x1, y2)]

    @property
    def inside(self):
        (x1, y1, x2, y2), inside = self.box, np.zeros((HEIGHT, WIDTH), bool)
        inside[y1:y2, x1:x2] = True
        inside[y1 : y1 + self.notch, x1 : x1 + self.notch] = False
        return inside


class Scene(NamedTuple):
    stem: str
    split: str
    pixels: np.ndarray
    things: list[Thing]

    @property
    def name(self):
        return f"{self.stem}.png"

    @property
    def mask(self):
        """Indices into MASK_CLASSES."""
        mask = np.zeros((HEIGHT, WIDTH), np.uint8)
        for thing in self.things:
            mask[thing.inside] = MASK_CLASSES.index(thing.label)
        return mask


def make_scenes(counts=COUNTS, seed=0, outlines=False):
    """Each split's first scene has every class, and its second has no object."""
    scenes = []
    for split, count in counts.items():
        for number in range(count):
            random = np.random.default_rng([seed, number, *split.encode()])
            labels = random.choice(CLASSES, random.choice(4, p=[0.05, 0.3, 0.35, 0.3])).tolist()
            things = _place({0: CLASSES, 1: []}.get(number, labels), random, NOTCH * outlines)
            blotches = (
                random.normal(120, 15, (HEIGHT // 8, WIDTH // 8, 1)).repeat(8, 0).repeat(8, 1)
            )
            pixels = np.broadcast_to(blotches, (HEIGHT, WIDTH, 3)).copy()
            for thing in things:
                pixels[thing.inside] = COLOURS[thing.label]
            pixels = (pixels + random.normal(0, 10, pixels.shape)).clip(0, 255).astype(np.uint8)
            scenes.append(Scene(f"s{seed}{split[:2]}{number:04}", split, pixels, things))
    return scenes


def _place(labels, random, notch):
    things = []
    while len(things) < len(labels):
        width, height = random.integers(12, 23, 2).tolist()
        x, y = int(random.integers(WIDTH - width + 1)), int(random.integers(HEIGHT - height + 1))
        boxes = (thing.box for thing in things)
        if any(
            x <= x2 and x1 <= x + width and y <= y2 and y1 <= y + height for x1, y1, x2, y2 in boxes
        ):
            things = []
        else:
            things.append(Thing(labels[len(things)], (x, y, x + width, y + height), notch))
    return things


def save(path, pixels, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    (pixels if isinstance(pixels, Image.Image) else Image.fromarray(pixels)).save(path, **options)
    return path


def run_lengths(flat):
    """The lengths of the runs of false and true values in turn."""
    return [0] * int(flat[0]) + [len(list(run)) for _, run in groupby(flat.tolist())]


def write_coco(folder, counts=COUNTS, seed=0, outlines=None):
    """As COCO 2017. `outlines` is polygons, rle or counts. The ids of blue and red are 3 and 7."""
    ids, scenes = {"blue": 3, "red": 7}, make_scenes(counts, seed, bool(outlines))
    for split in counts:
        images, annotations = [], []
        for number, scene in enumerate(scenes, 100):
            if scene.split != split:
                continue
            save(folder / f"{split}2017" / scene.name, scene.pixels)
            images.append({"id": number, "file_name": scene.name, "width": WIDTH, "height": HEIGHT})
            for thing in scene.things:
                x1, y1, x2, y2 = thing.box
                annotations.append(
                    {
                        "id": len(annotations) + 1,
                        "image_id": number,
                        "category_id": ids[thing.label],
                        "bbox": [x1, y1, x2 - x1, y2 - y1],
                        "area": int(thing.inside.sum()),
                        "iscrowd": 0,
                        "segmentation": _segmentation(thing, outlines),
                    }
                )
        categories = [{"id": id, "name": name} for name, id in ids.items()]
        document = {"images": images, "annotations": annotations, "categories": categories}
        write(folder / f"annotations/instances_{split}2017.json", json.dumps(document))
    return folder


def _segmentation(thing, outlines):
    if outlines == "rle":
        counts = coco_mask.encode(np.asfortranarray(thing.inside, np.uint8))["counts"].decode()
        return {"size": [HEIGHT, WIDTH], "counts": counts}
    if outlines == "counts":
        return {"size": [HEIGHT, WIDTH], "counts": run_lengths(thing.inside.ravel("F"))}
    return [np.ravel(thing.points).tolist()] if outlines else []


def _yolo_lines(scene, outlines):
    lines = []
    for thing in scene.things:
        x1, y1, x2, y2 = thing.box
        pairs = thing.points if outlines else [((x1 + x2) / 2, (y1 + y2) / 2), (x2 - x1, y2 - y1)]
        shares = (f"{x / WIDTH:.6f} {y / HEIGHT:.6f}" for x, y in pairs)
        lines.append(f"{CLASSES[::-1].index(thing.label)} {' '.join(shares)}\n")
    return "".join(lines)


def write_yolo(folder, counts=COUNTS, seed=0, outlines=False):
    """As Ultralytics has it, with the classes numbered in reverse."""
    for scene in make_scenes(counts, seed, outlines):
        save(folder / "images" / scene.split / scene.name, scene.pixels)
        write(folder / f"labels/{scene.split}/{scene.stem}.txt", _yolo_lines(scene, outlines))
    splits = "".join(f"{split}: images/{split}\n" for split in counts)
    write(folder / "data.yaml", f"path: ../datasets/scenes\n{splits}names:\n  0: red\n  1: blue\n")
    return folder


def write_darknet(folder, counts=COUNTS, seed=0):
    """As CVAT's YOLO 1.1, with all images in one folder and a list for each split."""
    scenes = make_scenes(counts, seed)
    for scene in scenes:
        save(folder / "obj" / scene.name, scene.pixels)
        write(folder / f"obj/{scene.stem}.txt", _yolo_lines(scene, False))
    for split in counts:
        lines = (f"data/obj/{scene.name}\n" for scene in scenes if scene.split == split)
        write(folder / f"{split}.txt", "".join(lines))
    write(folder / "obj.names", "red\nblue\n")
    return folder


def voc_xml(name, objects, size=(WIDTH, HEIGHT)):
    """`objects` are pairs of a label and corners."""
    corners = "<xmin>{}</xmin><ymin>{}</ymin><xmax>{}</xmax><ymax>{}</ymax>"
    listed = "".join(
        f"<object><name>{label}</name><bndbox>{corners.format(*box)}</bndbox></object>\n"
        for label, box, *_ in objects
    )
    sides = "<size><width>{}</width><height>{}</height></size>".format(*size)
    return f"<annotation>\n<filename>{name}</filename>{sides}\n{listed}</annotation>\n"


def _write_image_sets(folder, scenes):
    for split in {scene.split for scene in scenes} | {"trainval"}:
        lines = (f"{scene.stem}\n" for scene in scenes if scene.split in split)
        write(folder / f"{split}.txt", "".join(lines))


def write_voc(folder, counts=COUNTS, seed=0):
    scenes = make_scenes(counts, seed)
    for scene in scenes:
        save(folder / "JPEGImages" / scene.name, scene.pixels)
        write(folder / f"Annotations/{scene.stem}.xml", voc_xml(scene.name, scene.things))
    _write_image_sets(folder / "ImageSets/Main", scenes)
    return folder


def write_voc_masks(folder, counts=COUNTS, seed=0, outlines=False):
    """As CVAT's Segmentation mask 1.1, in colours."""
    scenes, colours = make_scenes(counts, seed, outlines), np.array(MASK_COLOURS, np.uint8)
    for scene in scenes:
        save(folder / "JPEGImages" / scene.name, scene.pixels)
        save(folder / "SegmentationClass" / scene.name, colours[scene.mask])
        save(folder / "SegmentationObject" / scene.name, colours[scene.mask.clip(0, 1)])
    _write_image_sets(folder / "ImageSets/Segmentation", scenes)
    rows = zip(MASK_CLASSES, MASK_COLOURS, strict=True)
    lines = "".join("{}:{},{},{}::\n".format(name, *colour) for name, colour in rows)
    write(folder / "labelmap.txt", f"# label:color_rgb:parts:actions\n{lines}")
    return folder


def write_masks(folder, counts=COUNTS, seed=0, outlines=False, form="indices"):
    """Folders of images and masks. `form` is indices, palette or colours."""
    for scene in make_scenes(counts, seed, outlines):
        save(folder / "images" / scene.split / scene.name, scene.pixels)
        mask = Image.fromarray(scene.mask)
        if form != "indices":
            mask.putpalette(np.ravel(MASK_COLOURS).tolist())
        mask = mask.convert("RGB") if form == "colours" else mask
        save(folder / "masks" / scene.split / scene.name, mask)
    if form == "colours":
        rows = zip(MASK_CLASSES, MASK_COLOURS, strict=True)
        lines = "".join("{},{}, {}, {}\n".format(name, *colour) for name, colour in rows)
        write(folder / "class_dict.csv", f"name,r,g,b\n{lines}")
    else:
        write(folder / "classes.txt", "\n".join(MASK_CLASSES) + "\n")
    return folder


def write_roboflow_masks(folder, counts=COUNTS, seed=0, outlines=False):
    for scene in make_scenes(counts, seed, outlines):
        split = folder / scene.split.replace("val", "valid")
        save(split / scene.name, scene.pixels)
        save(split / f"{scene.stem}_mask.png", scene.mask)
        write(split / "_classes.csv", "Pixel Value, Class\n0, background\n1, blue\n2, red")
    return folder


def write_cvat(folder, counts=COUNTS, seed=0, outlines=None):
    """As CVAT for images 1.1. `outlines` is polygons or rle."""
    images = []
    for number, scene in enumerate(make_scenes(counts, seed, bool(outlines))):
        subset = {"train": "Train", "val": "Validation", "test": "Test"}[scene.split]
        save(folder / "images" / subset / scene.name, scene.pixels)
        shapes = "".join(_cvat_shape(thing, outlines) for thing in scene.things)
        about = (
            f'id="{number}" name="{scene.name}" subset="{subset}" width="{WIDTH}" height="{HEIGHT}"'
        )
        images.append(f"<image {about}>\n{shapes}</image>\n")
    start = '<?xml version="1.0" encoding="utf-8"?>\n<annotations>\n<version>1.1</version>\n'
    write(folder / "annotations.xml", f"{start}{''.join(images)}</annotations>\n")
    return folder


def _cvat_shape(thing, outlines):
    (x1, y1, x2, y2), label = thing.box, f'label="{thing.label}" z_order="0"'
    if outlines == "rle":
        runs = ", ".join(map(str, run_lengths(thing.inside[y1:y2, x1:x2].ravel())))
        return f'<mask {label} rle="{runs}" left="{x1}" top="{y1}" width="{x2 - x1}" height="{y2 - y1}"/>\n'
    if outlines:
        points = ";".join(f"{x:.2f},{y:.2f}" for x, y in thing.points)
        return f'<polygon {label} points="{points}"/>\n'
    return f'<box {label} xtl="{x1:.2f}" ytl="{y1:.2f}" xbr="{x2:.2f}" ybr="{y2:.2f}"/>\n'


def write_label_studio(folder, counts=COUNTS, seed=0, outlines=None):
    """As Label Studio's JSON, beside the uploaded images. `outlines` is polygons or rle."""
    tasks = []
    for number, scene in enumerate(make_scenes(counts, seed, bool(outlines))):
        save(folder / scene.split / scene.name, scene.pixels)
        result = [region(thing, outlines) for thing in scene.things]
        data = {"image": f"/data/upload/1/{number:08x}-{scene.name}"}
        tasks.append(
            {"id": number, "annotations": [{"id": number, "result": result}], "data": data}
        )
    write(folder / "project-1-at-2025-01-01.json", json.dumps(tasks))
    return folder


def region(thing, outlines=None):
    """One result of Label Studio."""
    x1, y1, x2, y2 = (np.array(thing.box) * 100 / [WIDTH, HEIGHT, WIDTH, HEIGHT]).tolist()
    kind, value = "rectanglelabels", {"x": x1, "y": y1, "width": x2 - x1, "height": y2 - y1}
    if outlines == "rle":
        kind, value = "brushlabels", {"format": "rle", "rle": _brush(thing.inside)}
    elif outlines:
        points = (np.array(thing.points) * 100 / [WIDTH, HEIGHT]).tolist()
        kind, value = "polygonlabels", {"points": points}
    size = {"original_width": WIDTH, "original_height": HEIGHT}
    return {"id": str(thing.box), "type": kind, "value": value | {kind: [thing.label]}} | size


def _brush(inside):
    values = np.repeat(inside.ravel() * 255, 4).tolist()
    bits = f"{len(values):032b}{7:05b}" + "".join(f"{size - 1:04b}" for size in (3, 4, 8, 16))
    for value, run in groupby(values):
        bits += f"111{len(list(run)) - 1:016b}{value:08b}"
    bits += "0" * (-len(bits) % 8)
    return [int(bits[start : start + 8], 2) for start in range(0, len(bits), 8)]


def add_annotated(home, source, kind=None, name="set", held_out=False, **settings):
    """Register a source as the named kind, or as the one that is detected among all."""
    kinds = {one.name: one for one in (BOXES, MASKS, *all_kinds())}
    chosen = [kinds[kind]] if kind else list(kinds.values())
    return register_source(
        home, name, Data(source=str(source), **settings), chosen, held_out=held_out
    )


def pack(home, version, **options):
    kind = BOXES if version.kind == "boxes" else MASKS
    request = Packing(version.digest, list(version.splits), options=options)
    return PackedImages(kind.pack(Store(home), request))


def targets_of(home, version):
    """By each image's stem, its boxes as sorted pairs of a label and corners, or its mask as lists."""
    packed, found = pack(home, version), {}
    for number, id in enumerate(packed.ids()):
        if version.kind == "masks":
            found[Path(id).stem] = np.asarray(packed.mask(number)).tolist()
            continue
        boxes = packed.boxes(number)
        labels = (packed.classes[label] for label in boxes.labels)
        found[Path(id).stem] = sorted(zip(labels, map(tuple, boxes.corners.tolist()), strict=True))
    return found


def boxes_in(scenes):
    return {scene.stem: sorted(thing[:2] for thing in scene.things) for scene in scenes}


def masks_in(scenes):
    return {scene.stem: scene.mask.tolist() for scene in scenes}


@contextmanager
def editing(path):
    """Yield a JSON file's content, and write it back."""
    yield (document := json.loads(path.read_text()))
    path.write_text(json.dumps(document))


def left_out(version):
    return version.report["inputs"]["annotations"]["left_out"]


def remarks(version):
    return version.report["facts"]["among_those_used"]
