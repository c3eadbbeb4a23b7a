"""`python -m trainway.runtime.own_packages MODULE ARGUMENTS`: run one of Trainway's modules.

`app`, `flows`, `tasks` and `training` have no `__init__.py`, so that a user's modules of those names
win in the user's process. In Trainway's processes, its own must win instead.
"""

import importlib
import runpy
import sys
from importlib.machinery import ModuleSpec
from importlib.util import module_from_spec
from pathlib import Path

from trainway.core.parallel import limit_thread_pools

NAMES = ("app", "flows", "tasks", "training")


def prefer_own_packages() -> None:
    """Bind `app`, `flows`, `tasks` and `training` to Trainway's folders, whatever else is on the path."""
    for name in NAMES:
        folder = Path(__file__).parents[2] / name
        if folder.is_dir():
            spec = ModuleSpec(name, None, is_package=True)
            spec.submodule_search_locations = [str(folder)]
            sys.modules[name] = module_from_spec(spec)


def run_command_line() -> int:
    """Run the `trainway` command, which a user's `app.py` on the path must not take over."""
    prefer_own_packages()
    limit_thread_pools()
    importlib.import_module("trainway.execution.preloading").start_as_before(sys.argv[1:])
    return importlib.import_module("app.cli.main").main()


def command(module: str) -> list[str]:
    """Build the command line that runs one of Trainway's modules in this way."""
    return [sys.executable, "-m", "trainway.runtime.own_packages", module]


if __name__ == "__main__":
    prefer_own_packages()
    limit_thread_pools()
    del sys.argv[0]
    runpy.run_module(sys.argv[0], run_name="__main__", alter_sys=True)
