"""The tabs for files that only some runs have: a script's images, and a profile."""

from __future__ import annotations

from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING

import streamlit as st

from app.web import address, markup
from app.web.markup import text

if TYPE_CHECKING:
    from trainway.client.runs import RunHandle
    from trainway.runs.record import Record

IMAGES, PROFILE, TRACE = "images", "report/profile.txt", "report/profile-trace.json.gz"
SHOWN_BY_BROWSERS = (".png", ".jpg", ".jpeg", ".gif", ".webp")
IMAGES_PER_PAGE = 12


def tabs_of(run: RunHandle) -> dict[str, Callable[[RunHandle, Record], None]]:
    """Return the tabs that this run has the files for."""
    known = {"Images": (IMAGES, _images), "Profile": (PROFILE, _profile)}
    return {
        title: part
        for title, (name, part) in known.items()
        if not run.is_read_only and (run.folder / name).exists()
    }


def _images(run: RunHandle, record: Record) -> None:
    root = run.folder / IMAGES
    series: dict[str, list[Path]] = {}
    for file in sorted(filter(Path.is_file, root.rglob("*"))):
        is_step = file.name.startswith("step-")
        series.setdefault(
            (file.parent if is_step else file).relative_to(root).as_posix(), []
        ).append(file)
    names = markup.paged(list(series), "images", IMAGES_PER_PAGE)
    with st.grid(min_column_width=330, border=True):
        for name in names:
            with st.container():
                _series(name, series[name])
    st.caption("These are the images that the script has logged or saved.")


def _series(name: str, files: list[Path]) -> None:
    st.markdown(f"**{text(name)}**")
    file = files[-1]
    if len(files) > 1:
        steps = {one.stem.removeprefix("step-").lstrip("0") or "0": one for one in files}
        file = steps[address.choice("Step", f"step of {name}", list(steps)[::-1])]
    if file.suffix.lower() in SHOWN_BY_BROWSERS:
        try:
            st.image(file.read_bytes(), alt=name)
            return
        except OSError:
            st.caption("This file is no readable image.")
    st.download_button("Download", file.read_bytes, file.name, key=f"get {name}", on_click="ignore")


def _profile(run: RunHandle, record: Record) -> None:
    st.caption("The costliest operations of a few steps on the first rank, from torch.profiler.")
    markup.preformatted((run.folder / PROFILE).read_text("utf-8"), wraps=False)
    if (trace := run.folder / TRACE).exists():
        label = "Download the trace, for Perfetto"
        st.download_button(label, trace.read_bytes, trace.name, on_click="ignore")
