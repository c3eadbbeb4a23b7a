"""Times as people read them, in the terminal and on the web."""

from __future__ import annotations

import time
from datetime import datetime
from zoneinfo import ZoneInfo


def when(timestamp: float, zone: str | None = None) -> str:
    """In this machine's time, or else with the name of the zone."""
    if zone:
        return f"{datetime.fromtimestamp(timestamp, ZoneInfo(zone)):%Y-%m-%d %H:%M %Z}"
    return time.strftime("%Y-%m-%d %H:%M", time.localtime(timestamp))


def duration(seconds: float) -> str:
    if seconds < 60:
        return f"{seconds:.1f} s"
    hours, minutes = divmod(int(seconds) // 60, 60)
    return f"{hours} h {minutes} min" if hours else f"{minutes} min {int(seconds) % 60} s"
