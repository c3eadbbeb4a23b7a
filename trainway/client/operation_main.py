"""The process of one of `client.operations`: `python -m trainway.client.operation_main FOLDER`."""

import shutil
import sys
import time
from dataclasses import asdict
from pathlib import Path
from typing import Any

from trainway.client.api import Client
from trainway.client.operations import Operation
from trainway.core.progress import Progress
from trainway.runtime import fast_start

SHIFTS_DRAWN = 8


def work(kind: str, arguments: dict[str, Any], folder: Path, progress: Progress) -> Any:
    """Call the client's method for one kind of operation, and return its result as JSON values."""
    client = Client(quiet=True)
    match kind:
        case "register":
            began = time.time()
            version = client.data.register(**arguments, progress=progress)
            made = version.model_dump(mode="json", include={"name", "version", "digest"})
            return made | {"is_new": version.created.timestamp() >= began}
        case "init":
            progress("Looking at the data", 0, None)
            return client.specs.suggest(**arguments, progress=progress).to_dict()
        case "export":
            export = client.export(**arguments, output=folder / "export", progress=progress)
            progress("Packing the files", 0, None)
            archive = shutil.make_archive(str(folder / "export"), "zip", folder / "export")
            return {**export.to_dict(), "archive": archive}
        case "audit":
            return client.audit(**arguments, progress=progress).to_dict()
        case "drift":
            drift = client.drift(**arguments, figure=folder / "drift.png", progress=progress)
            shares = {one.name: one.shares() for one in drift.details[:SHIFTS_DRAWN]}
            return {**drift.to_dict(), "shares": shares}
        case "doctor":
            checks = []
            for name, finding in client.doctor(**arguments):
                checks.append({"name": name, **asdict(finding)})
                progress(f"Checked {name}", len(checks), None)
            return {"ok": all(one["status"] != "failed" for one in checks), "checks": checks}
    raise ValueError(f"{kind} is no kind of operation.")


if __name__ == "__main__":
    fast_start.collect_rarely()
    Operation(Path(sys.argv[1])).carry_out(work)
