"""Recording which repository a new run's code or spec comes from."""

import json
import os
from pathlib import Path

from trainway.core.masking import secret_variables
from trainway.core.privacy import REFERENCE
from trainway.recipes.registry import recipe_of
from trainway.runs.git import difference, state
from trainway.runs.git.repository import GitError, Repository
from trainway.runs.record import Record
from trainway.runs.results import GitState
from trainway.runs.run import Run
from trainway.spec.load import PRESETS, find_spec

# Of the untracked files, only these count. Any other is more often data or a result.
SOURCE = (".py", ".pyx", ".yaml", ".yml", ".toml", ".cfg", ".ini", ".gin", ".sh", ".cu", ".cpp")


def record_git(run: Run, spec_name: str) -> None:
    """Store the state of the repository that holds a new run's code, or else its spec.

    A run does not depend on git, so a repository that cannot be read is only noted in its log.
    """
    spec_file = find_spec(spec_name).resolve()
    named = run.spec.flat().get(recipe_of(run.spec).code_setting)
    code = Path(named).resolve() if named else None
    # What Trainway ships or keeps says nothing of the user's work, whichever repository it lies in.
    not_users = [run.home.root.resolve()]
    if spec_file.is_relative_to(PRESETS.resolve()):
        not_users.append(PRESETS.resolve().parent)
    try:
        for folder in filter(None, (code, spec_file.parent)):
            if any(map(folder.is_relative_to, not_users)):
                continue
            if repository := Repository.around(folder):
                _record(run, repository, code if folder == code else None, spec_file)
                return
    except (GitError, OSError, ValueError) as error:
        run.log.info(f"The run has no record of its git repository: {error}.")


def _record(run: Run, repository: Repository, code: Path | None, spec_file: Path) -> None:
    commit, branch, root = repository.commit(), repository.branch(), repository.root
    base = commit or repository.empty_tree()
    bases: dict[str, str | None] = dict.fromkeys(repository.changed_files(base), base)
    for name in repository.untracked_files(code) if code else []:
        is_stored = root / name == spec_file or (root / name).is_relative_to(
            run.home.root.resolve()
        )
        if name.endswith(SOURCE) and not (is_stored or difference.is_in_trainwayignore(root, name)):
            bases[name] = None
    if bases:
        patch = difference.build_patch(repository, bases, _secrets_of(run.read()))
        state.store_patch(run.folder, patch)
    remote, dirty = repository.remote(branch), bool(bases) or not commit
    run.store.save(GitState(commit=commit, branch=branch, remote=remote, dirty=dirty))


def _secrets_of(record: Record) -> dict[str, str]:
    """Return the values that a run keeps from MLflow: of secret variables, and its webhook."""
    referenced = REFERENCE.findall(json.dumps([record.spec, record.profile]))
    webhook = record.spec.get("webhook")
    return secret_variables(os.environ, referenced) | ({webhook: "WEBHOOK"} if webhook else {})
