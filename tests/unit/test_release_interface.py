"""The commands, flags and settings of each release are still there."""

import json
import re
from contextlib import suppress
from pathlib import Path

import pytest

from app.cli.main import main
from tests.support import old_homes
from tests.support.interface import REQUIRED, defaults_of
from trainway.pipeline.validation import load_spec
from trainway.spec import migrations
from trainway.spec.issues import InvalidSpec
from trainway.spec.model import Spec, flatten
from trainway.targets.kinds import load_profile

each_release = pytest.mark.parametrize("release", old_homes.RELEASES)


@each_release
def test_every_command_has_its_flags(release, capsys, monkeypatch):
    monkeypatch.setenv("COLUMNS", "200")
    for name, flags in old_homes.interface_of(release)["commands"].items():
        with suppress(SystemExit):
            main([*name.split(), "--help"])
        shown = capsys.readouterr().out
        assert f"trainway {name}" in shown
        assert {*flags, "--json"} - set(re.findall(r"(?<![\w-])--?[\w-]+", shown)) == set(), name


def unknown_among(defaults, load):
    """The keys that `load`, given a file with only that key, refuses as unknown."""
    unknown = []
    for key, default in defaults.items():
        tree = "text" if default == REQUIRED else default
        for name in reversed(key.split(".")):
            tree = {name: tree}
        Path("file.yaml").write_text(json.dumps(tree))
        try:
            load("file.yaml")
        except InvalidSpec as error:
            if "no such setting" in str(error):
                unknown.append(key)
    return unknown


@each_release
def test_every_key_of_a_spec_is_accepted(release):
    keys = migrations.migrate_keys(old_homes.interface_of(release)["spec"]) | {"train.absent": 1}
    assert unknown_among(keys, load_spec) == ["train.absent"]


@each_release
def test_every_key_of_a_profile_is_accepted(release, home):
    def load(file):
        Path(file).write_text(json.dumps(json.loads(Path(file).read_text()) | {"kind": "slurm"}))
        load_profile(file, home)

    keys = old_homes.interface_of(release)["profile"] | {"absent": 1}
    assert unknown_among(keys, load) == ["absent"]


@pytest.mark.parametrize(("former", "present"), migrations.RENAMED.items())
def test_a_former_key_is_refused_with_todays(former, present):
    section, name = former.split(".")
    Path("old.yaml").write_text(json.dumps({"data": {"source": "."}, section: {name: None}}))
    for spec, overrides in (("digits", [f"{former}=null"]), ("old.yaml", [])):
        with pytest.raises(InvalidSpec) as refusal:
            load_spec(spec, overrides)
        (issue,) = refusal.value.issues
        assert (issue.key, present in issue.problem) == (former, True)


def test_stored_settings_get_todays_keys():
    stored = {"train": {"watch": False}, "sweep": {"space": {"train.earlier_sizes": [[4], [6]]}}}
    assert migrations.migrate_spec(stored) == {
        "train": {"validate": False},
        "sweep": {"space": {"train.progressive_sizes": [[4], [6]]}},
    }
    lines = ["train.watch=false", "env.A=train.watch=1", "broken"]
    assert migrations.migrate_overrides(lines) == ["train.validate=false", *lines[1:]]


@pytest.mark.parametrize(
    ("release", "version"), [("release-0.1.0", 1), ("release-0.2.0", 2), ("release-0.3.0", 3)]
)
def test_an_old_job_is_given_only_settings_that_it_knows(release, version):
    def section_known(key):
        return any(f"{one}.".startswith(f"{key}.") for one in known)

    known = old_homes.interface_of(release)["spec"].keys() | migrations.RENAMED.keys()
    given = flatten(migrations.spec_for_job(load_spec("digits").model_dump(mode="json"), version))
    assert [key for key in given if not section_known(key)] == []
    assert [key for key in migrations.settings_unknown_to(version) if section_known(key)] == []


def test_a_setting_that_the_first_release_lacked_is_listed_as_added():
    """Or an old run's code would refuse its own spec, and every schedule would retrain."""
    first = old_homes.interface_of("release-0.1.0")["spec"]
    expected = {migrations.RENAMED.get(key, key): default for key, default in first.items()}
    advice = "List a new setting in ADDED_IN in trainway/spec.migrations.py, and change no default."
    present = defaults_of(Spec)
    for section in migrations.ADDED:
        for key in [key for key in present if key.startswith(f"{section}.")]:
            del present[key]
            present[section] = Spec(name="any").flat().get(section)
    assert present == expected | migrations.ADDED, advice
