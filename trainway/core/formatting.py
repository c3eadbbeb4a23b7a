"""Times and values as people read them, in the terminal and on the web."""

from __future__ import annotations

import json
import time
from collections.abc import Mapping
from datetime import datetime
from zoneinfo import ZoneInfo


def when(timestamp: float, zone: str | None = None) -> str:
    """Format a timestamp in this machine's time zone, or in `zone` with that zone's name."""
    if zone:
        return f"{datetime.fromtimestamp(timestamp, ZoneInfo(zone)):%Y-%m-%d %H:%M %Z}"
    return time.strftime("%Y-%m-%d %H:%M", time.localtime(timestamp))


def duration(seconds: float) -> str:
    """Format a duration, like `4.2 s`, `3 min 20 s` or `2 h 5 min`."""
    if seconds < 60:
        return f"{seconds:.1f} s"
    hours, minutes = divmod(int(seconds) // 60, 60)
    return f"{hours} h {minutes} min" if hours else f"{minutes} min {int(seconds) % 60} s"


def settings_text(values: Mapping[str, object]) -> str:
    return ", ".join(f"{key}={value_text(value)}" for key, value in values.items())


def value_text(value: object) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def one_line(text: str) -> str:
    """Reduce someone else's text to one line of printable characters."""
    return "".join(filter(str.isprintable, " ".join(text.split())))


def counted(count: int, noun: str) -> str:
    """Format a count with its noun, like `1 step` or `1,200 steps`."""
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def tags_text(tags: Mapping[str, str]) -> str:
    return ", ".join(f"{key}={value}" if value else key for key, value in tags.items())


def size_text(size: float) -> str:
    """Format a number of bytes in decimal units, like `1.5 GB`."""
    for unit in ("bytes", "kB", "MB", "GB", "TB"):
        if size < 1000 or unit == "TB":
            break
        size /= 1000
    return f"{size:.{0 if unit == 'bytes' else 1}f} {unit}"
