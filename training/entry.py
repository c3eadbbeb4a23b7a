"""What the programs that ranks run have in common."""

from __future__ import annotations

import os
import sys
from collections.abc import Callable

from trainway.errors import TrainwayError
from trainway.files import write_json
from trainway.runtime.events import attempt_folder
from trainway.runtime.job import Job


def run_as_rank(main: Callable[[Job], None]) -> None:
    attempt = attempt_folder()
    if attempt is None:
        sys.exit("This program runs inside a job. Start one with `trainway train`.")
    try:
        main(Job.read(attempt.parents[1]))
    except TrainwayError as error:
        write_json(attempt / f"rank-{os.environ['RANK']}.error.json", error.details())
        sys.exit(str(error))
