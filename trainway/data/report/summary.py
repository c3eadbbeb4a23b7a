"""What a person should know about a dataset version before training on it."""

from __future__ import annotations

import io
from collections import Counter
from collections.abc import Callable, Mapping
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from PIL import Image, ImageDraw, ImageFont, ImageOps

from trainway.core.parallel import in_threads
from trainway.data.report.findings import Findings
from trainway.data.splits.assignment import draw
from trainway.data.store.manifest import Manifest, Sample
from trainway.recipes.image.data import idx
from trainway.recipes.image.inference import decode

MAX_LISTED = 200
MAX_IMBALANCE = 10  # the largest class over the smallest, from which there is a warning
SHEET_CLASSES, SHEET_COLUMNS, CELL, CAPTION = 12, 8, 112, 22
WARNINGS = {
    "leaks": "Held-out samples that are in train too",
    "two_labels": "Samples with two labels",
    "split_groups": "Groups that are in train and held out",
}


def describe(manifest: Manifest, near_duplicates: Mapping[str, str]) -> dict[str, Any]:
    """Each finding has a `count`, and `examples` that pair a sample with the one that it repeats."""
    found: dict[str, list[list[str]]] = {key: [] for key in ("duplicates", *WARNINGS)}
    keys = [
        near_duplicates.get(sample.id) or manifest.content_of(sample) for sample in manifest.samples
    ]
    repeated = {key for key, count in Counter(keys).items() if count > 1}
    first: dict[str, Sample] = {}
    twins = [pair for pair in zip(manifest.samples, keys, strict=True) if pair[1] in repeated]
    for sample, key in sorted(twins, key=lambda pair: pair[0].split != "train"):
        if (twin := first.setdefault(key, sample)) is not sample:
            found["duplicates"].append(pair := [sample.id, twin.id])
            if twin.split == "train" and sample.split != "train":
                found["leaks"].append(pair)
            if twin.label != sample.label:
                found["two_labels"].append(pair)
    trained = {s.group: s for s in manifest.samples if s.group and s.split == "train"}
    held = {s.group: s for s in manifest.samples if s.group in trained and s.split != "train"}
    found["split_groups"] = [[sample.id, trained[group].id] for group, sample in held.items()]
    report: dict[str, Any] = {
        key: {"count": len(pairs), "examples": pairs[:MAX_LISTED]} for key, pairs in found.items()
    }
    if sizes := Counter(s.label for s in manifest.by_label() if s.split == "train" and s.label):
        largest, most = sizes.most_common()[0]
        smallest, least = sizes.most_common()[-1]
        ratio = round(most / least, 2)
        report["imbalance"] = {"ratio": ratio, "largest": largest, "smallest": smallest}
    return report


def add_warnings(manifest: Manifest, findings: Findings) -> None:
    report, warn = findings.report, findings.warnings.append
    present: dict[str, set[str]] = {}
    for sample in manifest.by_label():
        present.setdefault(sample.split, set()).add(sample.label)
    for split, labels in sorted(present.items()):
        if absent := [label for label in manifest.classes if label not in labels]:
            more = f" and {len(absent) - 20:,} more" if len(absent) > 20 else ""
            warn(f"{split} has no sample of {', '.join(absent[:20])}{more}.")
    folded = Counter(label.casefold() for label in manifest.classes)
    if twins := [label for label in manifest.classes if folded[label.casefold()] > 1]:
        warn(f"The classes {', '.join(twins[:10])} differ only in letter case.")
    for key, what in WARNINGS.items():
        if count := report[key]["count"]:
            example = " and ".join(report[key]["examples"][0])
            outcome = "" if key == "two_labels" else " No score counts them."
            warn(f"{what}: {count:,}, such as {example}.{outcome}")
    if report.get("imbalance", {}).get("ratio", 0) >= MAX_IMBALANCE:
        imbalance = "{largest} has {ratio:.0f} times the training samples of {smallest}."
        advice = "Consider train.class_weights=balanced, and gate.metric=macro_f1."
        advice = "Consider train.threshold=f1." if manifest.is_multi_label else advice
        warn(f"{imbalance.format(**report['imbalance'])} {advice}")


def _font(size: int) -> ImageFont.ImageFont | ImageFont.FreeTypeFont:
    """Matplotlib's, found without importing it. Pillow's own has no accents."""
    if (package := find_spec("matplotlib")) and package.origin:
        file = Path(package.origin).parent / "mpl-data/fonts/ttf/DejaVuSans.ttf"
        if file.exists():
            return ImageFont.truetype(file, size)
    return ImageFont.load_default(size)


def contact_sheet(manifest: Manifest, path_of: Callable[[str], Path]) -> bytes:
    """A JPEG with a row of random samples for each of the first classes."""
    by_class: dict[str, list[Sample]] = {label: [] for label in manifest.classes[:SHEET_CLASSES]}
    for sample in manifest.by_label():
        by_class.get(sample.label, []).append(sample)
    rows_of = cache(lambda name: idx.read(path_of(name), name, 3))

    def thumbnail(sample: Sample) -> Image.Image:
        if sample.row is None:
            whole = decode(path_of(sample.path).read_bytes(), manifest.levels)
            return ImageOps.fit(whole, (CELL - 4, CELL - 4))
        image = Image.fromarray(rows_of(sample.path)[sample.row])
        return image.resize((CELL - 4, CELL - 4), Image.Resampling.NEAREST)

    sheet = Image.new("RGB", (SHEET_COLUMNS * CELL + 4, len(by_class) * (CELL + CAPTION)), "white")
    pen, font = ImageDraw.Draw(sheet), _font(14)
    for row, (label, samples) in enumerate(by_class.items()):
        top = row * (CELL + CAPTION)
        pen.text((4, top + 3), f"{' '.join(label.split())[:80]}  ({len(samples):,})", "black", font)
        spaced = samples[:: max(1, len(samples) // 100)]
        chosen = sorted(spaced, key=lambda sample: draw(sample.id))[:SHEET_COLUMNS]
        spread = in_threads if chosen and chosen[0].row is None else map
        for column, image in enumerate(spread(thumbnail, chosen)):
            sheet.paste(image, (4 + column * CELL, top + CAPTION))
    sheet.save(file := io.BytesIO(), "jpeg", quality=85)
    return file.getvalue()
