"""Checks the import contracts of the working folder: `python -m tests.import_contracts`.

`app`, `flows`, `tasks` and `training` are namespace packages, so they take in those of any other
checkout on the path, such as an editable install. import-linter would then read each module from
either at random, and could pass a forbidden import.
"""

import sys
from pathlib import Path

from importlinter.cli import lint_imports

if __name__ == "__main__":
    sys.path[:] = [one for one in sys.path if not Path(one, "trainway").is_dir()]
    sys.exit(lint_imports())  # which puts the working folder first
