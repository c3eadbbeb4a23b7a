"""Noting the files that a script saves with matplotlib, which tells its figures from images of data."""

from __future__ import annotations

import os
from typing import Any

from trainway.runtime.capture.figures import NAME
from trainway.runtime.hooks.reporting import event_log, never_raising, report_after


def _report_figure(_: None, figure: Any, fname: Any, **options: Any) -> None:
    if isinstance(fname, (str, os.PathLike)) and (events := event_log(NAME)):
        path = os.fsdecode(fname)
        if not (os.path.splitext(path)[1] or options.get("format")):  # matplotlib has added one.
            path = f"{path.rstrip('.')}.{figure.canvas.get_default_filetype()}"
        events.write("figure", text=os.path.realpath(path))


@never_raising
def adapt(module: Any) -> None:
    """Patch `Figure.savefig` to note its file."""
    report_after(module.Figure, "savefig", _report_figure)
