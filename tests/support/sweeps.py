"""A sweep whose trials take no time."""

import json
import os
import shutil
from pathlib import Path

from tests.support.paths import SUPPORT
from trainway.pipeline.validation import load_spec
from trainway.studies.search import Search


def toy(*qualities, **sweep):
    """A spec for tests/support/trial_script.py, and its qualities in the order in which they are tried."""
    Path("code").mkdir(exist_ok=True)
    shutil.copy(SUPPORT / "trial_script.py", "code")
    line = ["python", "trial_script.py", "{quality}", "{output}", os.getcwd()]
    own = {"search": "grid", "metric": "score", "prune": "off", "parallel": 2} | sweep
    spec = {
        "recipe": "script",
        "script": {"code": "code", "command": line, "params": {"quality": "0"}},
        "compute": {"threads": 1},
        "sweep": own | {"space": {"script.params.quality": [*map(str, qualities)]}},
    }
    Path("toy.yaml").write_text(json.dumps(spec))
    planned = Search(load_spec("toy.yaml").sweep, False).planned()
    return "toy.yaml", [one["script.params.quality"] for one in planned]
