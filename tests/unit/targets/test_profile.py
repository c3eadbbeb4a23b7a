from pathlib import Path

import pytest

from tests.support import clusters
from tests.support.clusters import profile
from tests.support.errors import raises
from trainway.targets.kinds import load_profile


def test_a_profile_may_point_to_config_json(home):
    Path("config.json").write_text(
        '{"subscription_id": "s", "resource_group": "g", "workspace_name": "w"}'
    )
    own = load_profile(clusters.profile(kind="azureml", config="config.json"), home)
    assert (own.subscription, own.resource_group, own.workspace) == ("s", "g", "w")
    with raises("spec.invalid", "partition", "workspace"):
        load_profile(clusters.profile(kind="azureml", partition="p"), home)


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"account": "a b"}, "account"),
        ({"partition": "x\n#SBATCH --uid=0"}, "partition"),
        ({"qos": "$(id)"}, "qos"),
        ({"directives": ["--a\nrm x"]}, "directives"),
        ({"directives": ["--job-name=mine"]}, "sets a job's name"),
        ({"directives": ["--clusters=other"]}, "own cluster"),
        ({"storage": "~/x", "ssh": "login"}, "full path"),
        ({"storage": "/a\nb"}, "storage"),
        ({"memory": "64"}, "with its unit"),
        ({"kind": "local", "account": "a"}, "no effect"),
        ({"acount": "a"}, "Did you mean account"),
    ],
)
def test_mistakes_in_a_profile_are_named(home, settings, words):
    with raises("spec.invalid", words):
        load_profile(profile(**{"kind": "slurm", "storage": "/s"} | settings), home)
