"""Holding samples out of a source that has no split of its own."""

from __future__ import annotations

import hashlib
from collections import Counter
from collections.abc import Iterable

from trainway.data.manifest import Manifest, Sample


def draw(content: str) -> int:
    """A sample's fixed place in a random order."""
    return int.from_bytes(hashlib.sha256(content.encode()).digest()[:7], "big")


def assign(manifest: Manifest, earlier: Iterable[Manifest], fraction: float) -> list[Sample]:
    """Put each sample in `train` or `val`.

    A sample keeps the side that it had in `earlier` versions, also when it was renamed, relabelled
    or edited: otherwise a champion would be scored on what it trained on. New samples fill each
    class's quota in hash order, and identical ones stay together.
    """
    by_content: dict[str, str] = {}
    by_id: dict[str, str] = {}
    for version in earlier:
        for sample in version.samples:
            side = "train" if sample.split == "train" else "val"
            by_content.setdefault(version.content_of(sample), side)
            by_id[sample.id] = side
    contents = [manifest.content_of(sample) for sample in manifest.samples]
    members: dict[str, list[str]] = {}
    for sample, content in zip(manifest.samples, contents, strict=True):
        members.setdefault(content, []).append(sample.label)
        if sample.id in by_id and not sample.content:
            by_content.setdefault(content, by_id[sample.id])

    sizes = Counter(sample.label for sample in manifest.samples)
    room = {label: min(max(1, round(n * fraction)), n - 1) for label, n in sizes.items()}
    for content in sorted(members, key=lambda key: (key not in by_content, draw(key))):
        wanted = Counter(members[content])
        fits = all(count <= room[label] for label, count in wanted.items())
        if by_content.setdefault(content, "val" if fits else "train") == "val":
            for label, count in wanted.items():
                room[label] -= count
    return [
        sample._replace(split=by_content[content])
        for sample, content in zip(manifest.samples, contents, strict=True)
    ]
