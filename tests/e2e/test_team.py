"""Two homes on one Prefect and one MLflow, both on PostgreSQL and started as docs/team.md says."""

from contextlib import ExitStack

import pytest

from tests.support.processes import cli, servers_up
from tests.support.specs import small
from trainway.runs.run_index import all_runs

pytestmark = pytest.mark.release


def test_colleagues_share_models_and_keep_their_runs(shared, new_home, colours):
    homes = {"first": new_home(), "second": new_home()}
    envs = {name: shared | {"TRAINWAY_POOL": name} for name in homes}

    def command(name, *words, **options):
        return cli(*words, home=homes[name].root, env=envs[name], **options)

    settings = [f"--set={one}" for one in small(colours)]
    with ExitStack() as stack:
        for name, home in homes.items():
            stack.enter_context(servers_up(home.root, env=envs[name], own_servers=False))
        refusal = cli("up", home=new_home().root, env=envs["first"], status=2)["error"]
        assert "belongs to the home" in refusal["cause"]
        runs = {name: command(name, "run", "train-digits", *settings) for name in homes}
        command("first", "schedule", "add", "nightly", "digits", "--every", "7d")
        listed = {
            name: [one["name"] for one in command(name, "schedule", "list")] for name in homes
        }
    assert listed == {"first": ["nightly", "retrain-nightly"], "second": ["retrain-nightly"]}
    for name, home in homes.items():
        assert [run.id for run in all_runs(home)] == [runs[name]["run_id"]]
    assert [(run["model"]["version"], run["model"]["promoted"]) for run in runs.values()] == [
        (1, True),
        (2, False),
    ]
    assert runs["second"]["champion"]["score"] == runs["first"]["metrics"]["accuracy"]
    (row,) = command("second", "predict", "colours@champion", colours / "val/red/0.png")
    assert row["label"] == "red"
