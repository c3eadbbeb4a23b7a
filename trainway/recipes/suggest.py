"""Finding out what a folder or a file holds, and writing the spec for it."""

from __future__ import annotations

import json
import tempfile
import unicodedata
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from trainway.core.errors import BadInput, Question
from trainway.core.files import digest_of, write_atomically
from trainway.core.home import Home
from trainway.core.progress import Progress, silent
from trainway.data.formats import table_files
from trainway.data.formats.probe import SourceProbe, is_text
from trainway.data.report.findings import Findings
from trainway.data.sources import fetcher
from trainway.data.sources.archives import is_archive
from trainway.data.sources.listing import Listing, is_about_the_data, split_of_folder
from trainway.data.store.register import detect_kind
from trainway.recipes.common.suggestion import Draft, FoundData, Suggestion
from trainway.recipes.common.table_sample import TO_CLASSIFY
from trainway.recipes.data_kinds import all_kinds, register
from trainway.recipes.registry import built_in_recipes
from trainway.spec.fields import to_name
from trainway.spec.issues import missing_path_problem
from trainway.spec.load import data_settings
from trainway.spec.model import Data, Spec
from trainway.spec.schema import json_schema
from trainway.targets.local import this_machine

MAX_FILES_CHECKED, MAX_BYTES_CHECKED = 20_000, 256 * 2**20
READS = (
    "It reads images in a folder for each class or with boxes or masks, a table, texts, chats, "
    "or a training script."
)


def suggest(
    home: Home,
    source: Path,
    answers: Mapping[str, str],
    base: Path | None,
    overrides: Sequence[str] = (),
    progress: Progress = silent,
    check: bool = True,
) -> Suggestion:
    """Suggest a spec for a script or for data.

    `answers` replace guesses, and `overrides` are settings of `data`. The spec's paths start from
    `base`, or are absolute without one. With `check`, the data is read in full to find any question.

    Raises:
        BadInput: If the source does not exist, or no recipe reads it.
    """
    if problem := missing_path_problem(str(source)):
        raise BadInput(f"{source}: {problem}", code="source.not_found")
    drafts = (recipe.suggest_for_code(source, answers) for recipe in built_in_recipes().values())
    draft = next(filter(None, drafts), None)
    found = source if draft else _find_data_in(source)
    if not draft and found == source and _is_python_project(source):
        raise BadInput(
            f"{source} is a Python project, and none of its scripts seems to train.",
            "Give `init` the script itself, or the folder with the data.",
            code="init.no_training_script",
        )
    data = data_settings({"source": str(found), "label": answers.get("label")}, overrides)
    if not draft:
        draft = _for_data(home, found, data, progress if check else None)
    elif "data.source" in draft.settings:  # Only a script knows its labels.
        _set_answers(draft, data_settings({"source": str(found)}, overrides))
    named = draft.folder or source
    write_atomically(
        schema := home / "spec.schema.json", json.dumps(json_schema(Spec)), durable=False
    )
    name = _name_for(stem := named.name.partition(".")[0])
    if not stem.isascii():
        draft.inferred.append(f"A name has only Latin letters, so {stem} is called {name}.")
    return draft.finished(name, schema, base)


def _name_for(stem: str) -> str:
    """Name a spec after a file. A digest stands for the letters that a name cannot have.

    Without it, all files with Chinese names, say, would be versions of one dataset and one model.
    """
    plain = "".join(c for c in unicodedata.normalize("NFKD", stem) if not unicodedata.combining(c))
    if not any(c.isalnum() and not c.isascii() for c in plain):
        return to_name(plain)
    return f"{to_name(plain)[:90]}-{digest_of(plain)[:6]}"


def write(suggestion: Suggestion, file: Path) -> Suggestion:
    """Write a suggested spec to a new file.

    Raises:
        BadInput: If the file exists.
        Question: If the suggestion has one.
    """
    if suggestion.question and not file.exists():
        raise suggestion.question
    file.parent.mkdir(parents=True, exist_ok=True)
    try:
        with file.open("x", encoding="utf-8") as spec:
            spec.write(suggestion.text)
    except FileExistsError:
        advice = "It is left as it is. Choose another file with --output."
        raise BadInput(f"{file} exists already.", advice, code="init.file_exists") from None
    return replace(suggestion, path=str(file))


def _is_python_project(folder: Path) -> bool:
    is_packaged = any((folder / name).exists() for name in ("pyproject.toml", "setup.py"))
    has_requirements = (folder / "requirements.txt").exists()
    return is_packaged or (has_requirements and any([*folder.glob("*.py"), *folder.glob("src/*")]))


def _find_data_in(source: Path) -> Path:
    """Return the one file or folder of data in a project's folder, or else that folder."""
    if not source.is_dir():
        return source

    def may_be_data(path: Path) -> bool:
        is_environment = (path / "pyvenv.cfg").exists() or path.name == "__pycache__"
        if path.name.startswith(".") or is_about_the_data(path.name) or is_environment:
            return False
        return path.is_dir() or not path.name.endswith((".py", ".ipynb", ".yaml", ".yml", ".toml"))

    found = [path for path in source.iterdir() if may_be_data(path)]
    found = [path for path in found if path.name != "requirements.txt"]
    if len(found) != 1 or split_of_folder(found[0].name):
        return source
    (only,) = found
    if only.is_dir():
        return only
    return (
        only
        if table_files.is_table(only.name) or is_text(only.name) or is_archive(only)
        else source
    )


def _for_data(home: Home, source: Path, data: Data, progress: Progress | None) -> Draft:
    """Draft a spec for data. With `progress`, also read the data as its first run would."""
    (home / "scratch").mkdir(exist_ok=True)
    with tempfile.TemporaryDirectory(prefix="init-", dir=home / "scratch") as scratch:
        fetched = fetcher.fetch(str(source), home / "downloads", Findings(), silent)
        listing: Listing = fetched.list_unpacked(Path(scratch), Findings(), silent)
        draft = _draft_for(source, listing, data)
        _set_answers(draft, data)
        size = sum(entry.size for entry in listing.values())
        if len(listing) > MAX_FILES_CHECKED or size > MAX_BYTES_CHECKED:
            draft.inferred.append("The data is large, so the first run asks any question about it.")
        elif progress and not draft.question:
            _try_to_register(draft, Home.open(Path(scratch, "home")), progress)
        return draft


def _set_answers(draft: Draft, data: Data) -> None:
    for name, value in data.model_dump(exclude_unset=True).items():
        if f"data.{name}" not in draft.settings or name not in ("source", "label"):
            draft.set(f"data.{name}", value, "Your answer to how the data is read.")


def _try_to_register(draft: Draft, scratch: Home, progress: Progress) -> None:
    """Register the draft's data in a home that is thrown away, and note what stops that."""
    settings = {
        key.removeprefix("data."): str(value) if isinstance(value, Path) else value
        for key, (value, _) in draft.settings.items()
        if key.startswith("data.")
    }
    kind = built_in_recipes()[draft.recipe].data_kind
    try:
        register(scratch, "data", Data.model_validate(settings), kind.name, progress)
    except Question as question:
        draft.question = question
    except BadInput as error:
        draft.inferred.append(f"As it is, the data will be refused: {error}")


def _draft_for(source: Path, listing: Listing, data: Data) -> Draft:
    try:
        kind = detect_kind(SourceProbe(listing, data), list(all_kinds()))
        if kind.has_samples:
            found = FoundData(source, listing, kind, data, this_machine("auto").device != "cpu")
            for recipe in built_in_recipes().values():
                if draft := recipe.suggest_for_data(found):
                    return draft
    except Question as question:
        # Any answer lets the draft go on to its guesses, which may make the question needless.
        supposed = data_settings(data.model_dump(exclude_unset=True), list(question.answers)[:1])
        return replace(_draft_for(source, listing, supposed), question=question)
    if (label := data.label) and any(map(is_text, listing)):
        raise BadInput(
            f"{source} has no table with a column {label}.",
            TO_CLASSIFY,
            code="table.no_such_column",
        )
    raise BadInput(f"{source} holds nothing that `init` knows.", READS, code="init.unknown_source")
