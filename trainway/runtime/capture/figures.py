"""Finding the figures among a script's files. Images of a dataset that it has unpacked are none."""

from __future__ import annotations

import json
import os
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path

NAME = "figures"  # of the files in an attempt's folder, in which `hooks/figures.py` notes them
IMAGES = (".png", ".jpg", ".jpeg", ".gif", ".webp", ".svg")
FIGURE_FOLDER = re.compile(
    r"(^|[-_])(fig(ure)?s?|plots?|charts?|samples|vis|viz|visuali[sz]ations?|results|reports?)$",
    re.I,
)


def find_figures(attempt: Path, written: Iterable[str]) -> Iterator[str]:
    """Yield the figures among the files that an attempt has written, all relative to its job's folder.

    A figure is what matplotlib has saved, or an image that lies at the top or in a folder like `plots`.
    """
    saved, job = set(), os.path.realpath(attempt.parents[1])
    for file in attempt.glob(f"{NAME}-*.jsonl"):
        for line in file.read_bytes().splitlines():
            with suppress(ValueError):
                saved.add(os.path.relpath(json.loads(line)["text"], job))
    for name in written:
        folders = name.split("/")[1:-1]
        is_placed_so = not folders or FIGURE_FOLDER.search(folders[-1])
        if name in saved or (is_placed_so and name.lower().endswith(IMAGES)):
            yield name
