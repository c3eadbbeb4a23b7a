"""Warning from inside a user's script."""

from __future__ import annotations

import sys
import zlib

from trainway.core.files import write_json
from trainway.runtime.events import attempt_folder


def warn(text: str) -> None:
    """Write a warning to the script's log, and among the run's warnings."""
    print(f"Trainway: {text}", file=sys.stderr)
    if attempt := attempt_folder():
        # Each text has its own number, above those of the ranks.
        name = f"warning-{2**32 + zlib.crc32(text.encode(errors='replace'))}.json"
        write_json(attempt / name, {"text": text}, durable=False)
