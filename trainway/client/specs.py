"""`client.specs`: presets, examples and suggested specs."""

# ruff: noqa: PLC0415 (each method imports what it needs)

from __future__ import annotations

import shutil
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from trainway.client import drafts
from trainway.client.arguments import Overrides, PathLike, override_lines
from trainway.client.drafts import RunSpec
from trainway.client.internal import internal
from trainway.client.runs import Runs
from trainway.core.errors import BadInput, suggest
from trainway.core.home import Home, starting_folder
from trainway.core.progress import Progress, silent
from trainway.recipes.registry import recipe_named
from trainway.spec import load

if TYPE_CHECKING:
    from trainway.recipes.common.suggestion import Suggestion

# In a wheel they lie among the presets.
EXAMPLES = next(
    filter(Path.is_dir, (load.PRESETS / "examples", load.PRESETS.with_name("examples"))),
    load.PRESETS,
)


class Specs:
    """`client.specs`: specs to start from. Those that it returns as text are files for `train`."""

    def __init__(self, home: Home) -> None:
        self._home = home

    def suggest(
        self,
        source: PathLike,
        answers: Mapping[str, str] | None = None,
        base: PathLike | None = None,
        *,
        overrides: Overrides | None = None,
        check: bool = True,
        progress: Progress = silent,
    ) -> Suggestion:
        """Suggest the spec that `Client.init` would write for a folder or a file.

        Nothing is written.

        Args:
            source: Images, a table, texts, chats, an archive of those, or a training script.
            answers: By a guess's `key`, what to take in its place, like `{"label": "price"}`.
            base: The folder that the spec's paths start from. Default: they are absolute.
            overrides: Settings of `data`, such as the answer to a suggestion's `question`.
            check: Whether to read all the data, as a run would, to find any `question`.
            progress: Is called with a label, the work done and the total.
        """
        from trainway.recipes import suggest as suggestions

        folder = None if base is None else _absolute(base)
        return suggestions.suggest(
            self._home,
            _absolute(source),
            answers or {},
            folder,
            override_lines(overrides),
            progress,
            check,
        )

    def from_run(self, run: str) -> RunSpec:
        """Return a spec for another run like this one, with its `path`, `text` and what is `withheld`.

        From a read-only run it takes over no `env`, `webhook` or target. Paths, commands and code
        become `FILL_IN`, which `train` refuses until its `overrides` give them.

        Raises:
            BadInput: If there is no such run, or Trainway did not make it.
        """
        found = Runs(self._home, quiet=True).get(run)
        return drafts.store_run_spec(self._home, found.record, found.is_read_only)

    def presets(self) -> list[str]:
        """List the names of the specs that ship with Trainway."""
        return load.presets()

    def examples(self) -> list[str]:
        """List the names that `copy_example` takes. `targets` is the example profiles."""
        return sorted(_examples())

    def copy_example(self, name: str, output: PathLike | None = None) -> Path:
        """Copy an example's file or folder to `output`, by default under its own name, and return that.

        Raises:
            BadInput: If there is no such example, or `output` exists.
        """
        known = _examples()
        if not (source := known.get(name)):
            raise BadInput(
                f"No example is called {name}.",
                suggest(name, known, most=40),
                code="client.unknown_example",
            )
        if (into := _absolute(output or name)).exists():
            raise BadInput(
                f"{into} exists already.",
                "Choose another place with --output.",
                code="client.output_exists",
            )
        if source.is_dir():
            return shutil.copytree(source, into, ignore=shutil.ignore_patterns("__pycache__"))
        return Path(shutil.copyfile(source, into))

    @internal
    def from_upload(self, name: str, content: bytes) -> str:
        """Keep an uploaded spec in the home. Its relative paths start from the working folder."""
        return drafts.store_uploaded_spec(self._home, name, content)

    @internal
    def from_file(self, path: PathLike) -> str:
        """Make a path absolute. Under `trainway up`, it starts from the folder of that command."""
        return str(_absolute(path))

    @internal
    def values(self, spec: str, overrides: Sequence[str] = ()) -> dict[str, str]:
        """Return each setting as text, by its dotted key, also one that is wrong."""
        return drafts.values_of(spec, overrides)

    @internal
    def main_settings(self, recipe: str) -> Sequence[str]:
        """List the keys that a form for this recipe should show."""
        return recipe_named(recipe).main_settings

    @internal
    def overrides(
        self, usual: Mapping[str, str], chosen: Mapping[str, str], lines: str
    ) -> list[str]:
        """Return `KEY=VALUE` for each `chosen` value that is not the `usual` one, and then the `lines`."""
        return drafts.overrides_from(usual, chosen, lines)

    @internal
    def command(self, spec: str, overrides: Sequence[str], flow: str = "train") -> str:
        """Build the command line that starts such a run."""
        return drafts.command_for(spec, overrides, flow)


def _absolute(path: PathLike) -> Path:
    return load.absolute(str(path), starting_folder())


def _examples() -> dict[str, Path]:
    found = {path.name: path for path in EXAMPLES.iterdir() if not path.name.startswith(("_", "."))}
    return found | {name: load.PRESETS / name for name in ("targets", "kubernetes")}
