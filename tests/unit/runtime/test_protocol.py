"""A driver speaks the protocol of the snapshot that a run began with."""

import json
import tarfile
from pathlib import PurePosixPath

import pytest

from tests.support import old_homes
from tests.support.paths import ROOT
from trainway.core.errors import BadInput
from trainway.runtime import protocol
from trainway.runtime.job import Job, Topology


def test_the_snapshot_chooses_the_version(tmp_path):
    assert protocol.protocol_of(ROOT) is protocol.CURRENT
    assert protocol.protocol_of(tmp_path).version == 1
    (file := tmp_path / "trainway/runtime/protocol.py").parent.mkdir(parents=True)
    file.write_text(f"VERSION = {protocol.VERSION + 1}")
    with pytest.raises(BadInput, match="Upgrade Trainway"):
        protocol.protocol_of(tmp_path)


def paths_of(names):
    return [name if "/" in name else name.replace(".", "/") + ".py" for name in names if name]


def entry_points(version):
    return [value for value in vars(version).values() if isinstance(value, str)]


def test_every_program_of_the_present_version_exists():
    programs = [name for version in protocol.PROTOCOLS.values() for name in version.modules]
    paths = paths_of([*entry_points(protocol.CURRENT), *programs])
    assert [path for path in paths if not (ROOT / path).exists()] == []


@pytest.mark.parametrize(
    ("release", "number"), [("release-0.1.0", 1), ("release-0.2.0", 2), ("release-0.3.0", 3)]
)
def test_a_released_version_names_the_programs_of_its_own_snapshot(release, number):
    with tarfile.open(old_homes.FOLDER / f"{release}.tar.xz") as archive:
        names = [name for name in archive.getnames() if name.startswith("home/code/")]
    files = [PurePosixPath(name.split("/", 3)[3]) for name in names if name.count("/") > 2]
    present = {str(path) for file in files for path in (file, file.parent)}
    version = protocol.PROTOCOLS[number]
    assert set(paths_of([*entry_points(version), *version.modules.values()])) - present == set()


def test_a_job_for_an_old_snapshot_has_no_field_that_it_lacks():
    def fields(version):
        job = Job("a", "job", "/f", "python", "/l", ["true"], Topology(), "none", protocol=version)
        return set(json.loads(job.all_files()["job.json"]))

    assert fields(protocol.VERSION) - fields(1) == {"protocol"}
