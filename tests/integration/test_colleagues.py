"""Members of a lab on one MLflow server with its own sign-in: what they see, and what they may do."""

import json
import re
import time
from pathlib import Path

import pytest
import yaml
from mlflow.entities import Metric, Param
from streamlit.testing.v1 import AppTest

from tests.support.data import write_images
from tests.support.errors import raises
from tests.support.lab_server import PASSWORD, lab_server
from tests.support.processes import command, wait_for
from tests.support.runs import drive, edit_record, run_stages, run_up_to
from tests.support.specs import project, small
from trainway.models.registry import Registry
from trainway.pipeline import lifecycle
from trainway.pipeline.stages.dataset import register_dataset
from trainway.pipeline.start import open_run
from trainway.runs.run_index import all_runs
from trainway.runs.shared import heartbeat, records, store
from trainway.tracking.users import account_name

QUICK = "compute.processes_per_node=1"
HOSTILE = "\x1b[2J<script>alert(1)</script> ![x](http://127.0.0.1/x) ' OR 1=1"


@pytest.fixture(scope="module")
def lab(new_home):
    with lab_server(new_home) as served:
        yield served


@pytest.fixture(scope="module")
def trained(lab, colours):
    """The record of the author's run, whose model is the champion of `colours`."""
    settings = [
        QUICK,
        "env.LD_LIBRARY_PATH=/opt/mine",
        "webhook=${AUTHORS_HOOK}",
        "tags.team=vision",
    ]
    with lab.signed_in("author") as client:
        record = run_stages(client.home, "digits", small(colours, *settings)).read()
    for kind in ("experiment", "registered_model"):
        lab.grant("colleague", "EDIT", "colours", [kind])
    return record


def page(name, **query):
    script = f"from app.web import main, common\nwith common.show_errors():\n    main.{name}.show()"
    shown = AppTest.from_string(script, default_timeout=120)
    shown.query_params.update(query)
    shown.run()
    assert [one.value for one in shown.exception] == []
    return shown


def html_of(shown):
    return " ".join(one.proto.body for one in shown.get("html"))


def with_versions(lab, colours, name, count=2):
    """Register versions for one of the author's runs, without training. The last is the champion."""
    with lab.signed_in("author") as client:
        run = open_run(client.home, "digits", None, small(colours, f"name={name}"))
        lifecycle.begin_tracking(run)
        registry = Registry(client.home)
        tags = {
            "trainway.run_id": run.id,
            "trainway.user": "author",
            "trainway.weights_sha256": "0",
        }
        for version in range(1, count + 1):
            registry.add(name, run.read().mlflow.run_id, f"model-{version}", tags)
            registry.promote(name, version)
        model = {
            "name": name,
            "version": count,
            "promoted": True,
            "weights_sha256": "0",
            "reason": "",
        }
        edit_record(run, status="succeeded", model=model, basis={"data": "0"})
    return run


def test_a_member_who_may_only_read_sees_a_colleagues_run(lab, trained, capsys):
    with lab.signed_in("reader") as client:
        assert command(capsys, "runs") == []
        (listed,) = command(capsys, "runs", "--everyone", "--where", "accuracy>0", "--tag", "team")
        assert (listed["run_id"], listed["user"]) == (trained.run_id, "author")
        assert (listed["status"], listed["model"]["version"]) == ("succeeded", 1)
        table = command(capsys, "runs", "--everyone", "author", "colours", as_json=False)
        assert re.search(rf"{trained.run_id} +author +train +colours +succeeded +accuracy", table)

        shown, own = command(capsys, "status", trained.run_id[-6:]), trained.summary()
        same = ("user", "status", "stages", "dataset", "gate", "model", "attempts", "step", "tags")
        assert {key: shown[key] for key in same} == {key: own[key] for key in same}
        assert shown["metrics"]["per_class"] == own["metrics"]["per_class"]
        assert "author; read-only" in command(capsys, "status", trained.run_id, as_json=False)

        run = client.runs.get(trained.mlflow.run_id).wait()
        assert (run.is_read_only, run.spec["train"]["epochs"], run.spec["webhook"]) == (
            True,
            6,
            None,
        )
        assert len(run.curves()["train/loss"]) == trained.step
        assert client.models.card(run.model).lineage["User"] == "author"
    served = (file for file in (lab.homes["server"] / "served").rglob("*") if file.is_file())
    assert [file for file in served if b"AUTHORS_HOOK" in file.read_bytes()] == []


def test_every_change_to_a_colleagues_run_is_refused(lab, trained, capsys):
    run = trained.run_id
    commands = [["cancel", run], ["resume", run], ["reproduce", run], ["logs", run]]
    commands += [["annotate", run, "--tag", "a"], ["annotate", run, "--note", "b"]]
    with lab.signed_in("admin") as client:  # whom the server would let
        for words in commands:
            error = command(capsys, *words, status=2)["error"]
            assert (error["code"], "by author" in error["cause"]) == ("run.read_only", True), words
        for change in (lambda: client.delete("run", run), lambda: client.deployments.resume(run)):
            with raises("run.read_only"):
                change()
        with raises("run.not_found"):
            client.runs.get("x' OR tags.a LIKE '%")
        assert all_runs(client.home) == []


@pytest.mark.release
def test_a_run_like_a_colleagues_takes_no_paths_and_compares_with_it(lab, trained, colours, capsys):
    with lab.signed_in("colleague") as client:
        Path("like.yaml").write_text(command(capsys, "spec", trained.run_id, as_json=False))
        assert {"env", "tags"}.isdisjoint(yaml.safe_load(Path("like.yaml").read_text()))
        with raises("spec.invalid", "data.source = 'FILL_IN'"):
            open_run(client.home, "like.yaml")
        run = run_stages(client.home, "like.yaml", [f"data.source={colours}", "train.epochs=5"])
        record = run.read()
        assert (record.user, record.spec["env"], record.spec["webhook"]) == ("colleague", {}, None)
        assert (record.champion.version, record.model.awaits_approval) == (1, False)

        comparison = client.runs.compare([run.id, trained.run_id])
        assert comparison.settings()["train.epochs"] == [5, 6]
        assert "dataset" not in comparison.settings()
        assert comparison.scores()["accuracy"][1] == trained.metrics["accuracy"]
        assert (comparison.environment(), comparison.disagreements()) == ({}, None)
        like = client.specs.from_run(trained.run_id)  # Now this home has the very same data.
        assert ("source: colours:1" in like.text, [*like.withheld]) == (True, ["env", "tags"])

        for tab in ("Settings and scores", "Curves", "Code and environment", "Samples"):
            assert not page("compare", run=[run.id, trained.run_id], tab=tab).error
        assert "train.epochs" in html_of(page("compare", run=[run.id, trained.run_id]))


def test_the_pages_show_a_colleagues_run_without_its_buttons(lab, trained):
    with lab.signed_in("reader"):
        assert trained.run_id not in html_of(page("runs"))
        assert trained.run_id in html_of(page("runs", everyone="True", search="user=author"))
        for tab in ("Curves", "Evaluation", "Attempts", "Spec"):
            shown = page("runs", run=trained.run_id, tab=tab)
            assert ("by author" in html_of(shown), [*shown.button], [*shown.error]) == (
                True,
                [],
                [],
            )
        assert "LD_LIBRARY_PATH" in html_of(shown)
        form = page("launch", run=trained.run_id)
        assert "LD_LIBRARY_PATH" in html_of(form)
        next(one for one in form.button if one.label == "Launch").click().run()
        assert "Nothing was launched" in form.toast[0].value


def test_runs_of_other_tools_show_and_their_text_stays_text(lab, capsys):
    with lab.signed_in("author"):
        mlflow = lab.mlflow()
        tags = {"mlflow.user": HOSTILE, "note": HOSTILE, "mlflow.note.content": HOSTILE}
        tags |= {"trainway.run_id": "../../x", "trainway.state": "{", "trainway.error": HOSTILE}
        run_id = mlflow.create_run(
            mlflow.create_experiment("notebook"), None, tags, HOSTILE
        ).info.run_id
        values = {"auc": 0.75, "samples": 0.5, "per_class": 1.0, "broken": float("nan")}
        points = [Metric(name, value, int(time.time() * 1000), 3) for name, value in values.items()]
        mlflow.log_batch(run_id, points, [Param("depth", "4")])
        mlflow.set_terminated(run_id)
    with lab.signed_in("reader") as client:
        (row,) = client.runs.search("auc>0.7 depth=4", everyone=True, limit=5)
        assert (row.id, row["flow"], row["status"], row["train.lr"]) == (
            run_id,
            "mlflow",
            "succeeded",
            None,
        )
        run = client.runs.get(run_id[:8])
        assert (run.metrics, run.curves()["auc"].values.tolist()) == ({"auc": 0.75}, [0.75])
        for words in (["runs", "--everyone"], ["status", run_id]):
            printed = command(capsys, *words, as_json=False)
            assert ("alert(1)" in printed, "\x1b" in printed) == (True, False)
        with raises("run.not_from_trainway"):
            client.specs.from_run(run_id)
        views = [{"run": run_id, "tab": tab} for tab in ("Curves", "Evaluation", "Spec")]
        for query in ({"everyone": "True"}, *views):
            html = html_of(page("runs", **query))
            assert ("&lt;script&gt;alert" in html, "<script>alert" in html) == (True, False)


def test_a_run_whose_driver_has_died_stops_looking_alive(lab, colours, monkeypatch):
    monkeypatch.setattr(heartbeat, "HEARTBEAT_SECONDS", 0.1)
    monkeypatch.setattr(records, "HEARTBEAT_SILENCE_SECONDS", 2)
    with lab.signed_in("author", "second") as client:
        run = open_run(client.home, "digits", None, small(colours, "name=dying"))
    with lab.signed_in("author") as client:
        with pytest.raises(SystemExit), lifecycle.drive_with_tracking(run):
            lab.mlflow().set_terminated(run.read().mlflow.run_id)  # as a script's `end_run` does
            time.sleep(2.2)
            assert client.runs.get(run.id).status == "running"
            raise SystemExit  # which, like a kill, records no end
        wait_for(lambda: client.runs.get(run.id).status == "interrupted", 20)
        with raises("run.interrupted"):
            client.runs.get(run.id).wait()


@pytest.mark.release
def test_the_list_reads_no_further_than_it_must(lab, monkeypatch):
    monkeypatch.setattr(store, "FIRST_PAGE", 3)
    with lab.signed_in("author") as client:
        mlflow, later = lab.mlflow(), int(time.time() * 1000) + 10**6
        experiment = mlflow.create_experiment("many")
        for number in range(8):
            tags = {"number": str(number), "mlflow.user": "first" if number == 0 else "other"}
            run_id = mlflow.create_run(experiment, later + number, tags).info.run_id
            mlflow.log_metric(run_id, "gain", abs(number - 3.2))
        newest = client.runs.search(everyone=True, limit=2)
        assert [row["tags.number"] for row in newest] == ["7", "6"]
        assert len(client.runs.shared_records()) == 3
        (oldest,) = client.runs.search(everyone=True, sort="number", limit=1)
        assert oldest["tags.number"] == "0"
        for sort, expected in (("gain", ["3", "4"]), ("-gain", ["7", "0"])):
            best = client.runs.search(everyone=True, sort=sort, limit=2)
            assert [row["tags.number"] for row in best] == expected
            assert len(client.runs.shared_records()) < 8
        (only,) = client.runs.search("user=First", everyone=True)
        assert [*client.runs.shared_records()] == [only.id] == [oldest.id]
        mlflow.delete_experiment(experiment)


def test_what_the_server_would_refuse_is_refused_before_the_queue(lab, trained, colours):
    with lab.signed_in("reader") as client:
        with raises("mlflow.permission_denied", "reader add runs to the experiment colours"):
            open_run(client.home, "digits", None, small(colours))
        with raises("mlflow.permission_denied", "add versions to the model colours", "model_name"):
            open_run(client.home, "digits", None, small(colours, "experiment=mine"))
        for change in (
            lambda: client.models.promote("colours", 1),
            lambda: client.models.retire("colours", owner="author"),
            lambda: client.models.rollback("colours", owner="author"),
            lambda: client.delete("model", "colours", owner="author"),
        ):
            with raises("mlflow.permission_denied"):
                change()
        assert all_runs(client.home) == []
    with lab.signed_in("colleague") as client:  # who may edit, but not delete
        with raises("mlflow.permission_denied", "MANAGE"):
            client.models.retire("colours", owner="author")
        assert client.models.get("colours")["versions"][0]["verdict"] == trained.model.reason
        before = lab.mlflow().get_registered_model("colours").tags
        open_run(client.home, "digits", None, small(colours))
        open_run(client.home, "digits", None, small(colours, "name=unheard-of"))
        assert lab.mlflow().get_registered_model("colours").tags == before
        assert lab.mlflow().get_experiment_by_name("unheard-of") is None
        assert {"", "unheard-of"}.isdisjoint(client.models.names())


def test_resuming_and_exporting_ask_the_server_first(lab, trained, colours):
    with lab.signed_in("author") as client:
        Registry(client.home).client.create_registered_model("closed")
    with lab.signed_in("admin", "handed over") as client:
        run = open_run(client.home, "digits", None, small(colours, "name=closed"))
        edit_record(run, status="failed")
    before = run.read()
    with lab.signed_in("reader", "handed over") as client:
        with raises("mlflow.permission_denied", "add versions to the model closed"):
            client.resume(run.id)
        assert run.read() == before
        with raises("mlflow.permission_denied", "change the model colours"):
            client.export("colours/1")
    with lab.administering() as users:
        users.create_user("exporter", PASSWORD)
    lab.grant("exporter", "EDIT", "colours", ["registered_model"])
    with (
        lab.signed_in("exporter") as client,
        raises("mlflow.permission_denied", "EDIT on the experiment colours"),
    ):
        client.export("colours/1")


def test_a_deletion_that_the_server_would_stop_does_not_begin(lab, colours):
    with_versions(lab, colours, "kept")
    lab.grant("colleague", "EDIT", "kept", ["experiment"])
    lab.grant("colleague", "MANAGE", "kept", ["registered_model"])
    with lab.signed_in("colleague") as client:
        run = open_run(client.home, "digits", None, small(colours, "name=kept"))
        lifecycle.begin_tracking(run)
        edit_record(run, status="failed")
        before = run.read()
        for kind, name in (("run", run.id), ("model", "kept/1")):
            with raises("mlflow.permission_denied", "MANAGE on the experiment kept"):
                client.delete(kind, name, owner="author")
        assert run.read() == before
    with lab.signed_in("admin", "colleague") as client:
        for stage in ("active", "deleted"):  # Asking leaves either as it is.
            client.delete("run", run.id, dry_run=True)
            assert lab.mlflow().get_run(before.mlflow.run_id).info.lifecycle_stage == stage
            lab.mlflow().delete_run(before.mlflow.run_id)
        client.delete("run", run.id)
    assert not run.exists()


def test_a_colleagues_model_needs_their_name_and_their_run_shows_it(lab, colours, capsys):
    run = with_versions(lab, colours, "owned")
    lab.grant("colleague", "MANAGE", "owned", ["registered_model"])  # but cannot tag the run

    def warnings():
        with lab.signed_in("author"):
            found = command(capsys, "status", run.id)["warnings"]
        return [text.partition(", on ")[0] for text in found]

    with lab.signed_in("colleague") as client:
        for words in (["models", "rollback", "owned"], ["models", "retire", "owned"]):
            for wrong in ([], ["--owner", "colleague"]):
                error = command(capsys, *words, *wrong, status=2)["error"]
                assert error["code"] == "registry.owner_not_named"
                assert "--owner author" in error["advice"]
        with raises("registry.owner_not_named", "--owner author"):
            client.models.promote("owned", 1)
        shown = page("models", model="owned")
        key = "retire owned/2 under 2"
        shown.button(key=f"open {key}").click().run().button(key=f"confirm {key}").click().run()
        assert client.models.get("owned")["champion"] == 2
        shown.text_input(key=f"owner to {key}").input("author").run()
        shown.button(key=f"confirm {key}").click().run()
        assert client.models.get("owned")["champion"] is None
        client.models.promote("owned", 2)  # which displaces nobody
        assert command(capsys, "models", "rollback", "owned", "--owner", "author")["champion"] == 1
    assert sorted(warnings()) == [
        "colleague retired its model, owned/2",
        "colleague rolled back its model, owned/2",
    ]
    with lab.signed_in("admin") as client:
        with raises("registry.owner_not_named"):
            client.delete("model", "owned/2")
        command(capsys, "delete", "model", "owned/2", "--yes", "--owner", "author")
    assert warnings()[2:] == [
        "admin deleted its model, owned/2",
        "Its model, owned/2, has been deleted.",
    ]
    assert run.read().fingerprint == {}
    with lab.signed_in("author", "second") as client:
        assert client.models.retire("owned") == 1  # One person's other home needs no name.


@pytest.mark.release
def test_promoting_over_a_colleagues_champion_needs_their_name(lab, colours, capsys):
    run = with_versions(lab, colours, "displaced")
    lab.grant("colleague", "EDIT", "displaced", ["registered_model"])
    with lab.signed_in("colleague") as client:
        error = command(capsys, "models", "promote", "displaced", "1", status=2)["error"]
        assert (error["code"], "--owner author" in error["advice"]) == (
            "registry.owner_not_named",
            True,
        )
        client.models.promote("displaced", 2)  # which changes nothing
        command(capsys, "models", "promote", "displaced", "1", "--owner", "author")
        for action, former, champion in (("promote", 1, 2), ("roll back", 2, 1)):
            shown, key = (
                page("models", model="displaced", version="2"),
                f"{action} displaced/2 under {former}",
            )
            shown.button(key=f"open {key}").click().run()
            for name in ("colleague", "author"):
                assert client.models.get("displaced")["champion"] == former
                shown.text_input(key=f"owner to {key}").input(name).run()
                shown.button(key=f"confirm {key}").click().run()
            assert client.models.get("displaced")["champion"] == champion
    with lab.signed_in("author") as client:
        assert "colleague replaced its model, displaced/2" in " ".join(
            client.runs.get(run.id).record.warnings
        )


@pytest.mark.release
def test_what_a_released_version_left_has_its_owner_and_its_spec(lab):
    with lab.signed_in("author") as client:
        mlflow, registry = lab.mlflow(), Registry(client.home)
        experiment, long_ago = mlflow.create_experiment("old"), int(time.time() - 2 * 86_400) * 1000
        for number, user in enumerate((account_name(), "former"), 1):
            tags = {
                "mlflow.user": user,
                "trainway.run_id": f"old-{number}",
                "trainway.flow": "train",
            }
            run_id = mlflow.create_run(experiment, long_ago, tags).info.run_id
            params = {"name": "old", "train.watch": "false", "env.A.B": "1", "data.source": "/x"}
            mlflow.log_batch(run_id, params=[Param(*pair) for pair in params.items()])
            registry.add("old", run_id, "model", {"trainway.run_id": f"old-{number}"})
            registry.promote("old", number)
        run = client.runs.get("old-2")
        assert (run.record.user, run.status, str(run.model)) == ("former", "interrupted", "old/2")
        assert (run.spec["train"], run.spec["env"]) == ({"validate": False}, {"A.B": "1"})
        with raises("registry.owner_not_named", "former"):
            client.models.rollback("old")
        assert client.models.rollback("old", owner="former") == 1
        assert client.models.retire("old") == 1  # It has this account's name, and not the login.


def test_only_a_run_of_the_same_project_may_take_a_models_name(lab, trained, colours, tmp_path):
    def start(user, source, *settings, home=None):
        with lab.signed_in(user, home) as client:
            run = open_run(client.home, "digits", None, small(source, *settings))
            return register_dataset(run)

    others, animals, grown = (tmp_path / name for name in ("others", "animals", "grown"))
    write_images(others, 6, seed=7)
    write_images(animals, 6, seed=8, classes=["cat", "dog"])
    write_images(grown / "train", 12)
    write_images(grown / "train", 5, seed=9, prefix="new")
    with raises(
        "gate.model_of_another_project", "belongs to author", "model_name", "[shared_model]"
    ):
        start("colleague", others, home="unrelated")
    with raises("gate.model_of_another_project", "another home"):
        start("author", animals, home="another project")
    assert start("colleague", others, "gate.accept=[shared_model]", home="unrelated")
    assert start("colleague", others, "model_name=others", home="unrelated")
    assert start("colleague", grown, home="related")
    assert start("author", others, home="second")
    assert start("author", animals)  # In one home, the gate's own doubts look after that.


def test_retraining_goes_on_after_a_colleague_has_taken_the_lead(lab, colours, tmp_path):
    with_versions(lab, colours, "joint", count=1)
    write_images(fresh := tmp_path / "fresh", 6, seed=11)
    with lab.signed_in("admin") as client:
        registry = Registry(client.home)
        tags = {"trainway.run_id": "theirs", "trainway.user": "admin"}
        version = registry.add("joint", registry.find("joint/1").run_id, "better", tags)
        registry.promote("joint", version, "author")
    settings = small(fresh, "name=joint", "data.name=fresh")
    with lab.signed_in("author") as client:
        assert register_dataset(open_run(client.home, "digits", None, settings))
    with lab.signed_in("author", "third") as client, raises("gate.model_of_another_project"):
        register_dataset(open_run(client.home, "digits", None, settings))


REPORTS = """
import os, pathlib, sys
pathlib.Path(sys.argv[1], "weights.bin").write_text(__file__ + "{score}")
print("val_accuracy: {score}")
"""


@pytest.mark.release
def test_a_name_that_is_taken_during_training_holds_the_version(lab, tmp_path):
    def spec(folder, score):
        script = {"command": "python train.py {output}", "metrics": {"accuracy": "accuracy: (.+)"}}
        gate = {"confidence": None, "accept": ["self_reported_score"]}
        settings = {"script": script, "gate": gate, "compute": {"processes_per_node": 1}}
        return str(
            project(tmp_path / folder, REPORTS.format(score=score), name="raced", **settings)
        )

    with lab.signed_in("admin") as client:
        late = open_run(client.home, spec("late", 0.9), None, ["experiment=late"])
        run_up_to(late, "training")
    with lab.signed_in("author") as client:
        assert run_stages(client.home, spec("early", 0.5)).read().model.promoted
    with lab.signed_in("admin") as client:
        record = drive(late)
        assert (record.model.awaits_approval, record.exit_status) == (True, 3)
        assert "model_name" in record.model.reason
        assert client.models.get("raced")["champion"] == 1
        same_code = open_run(client.home, spec("early", 0.5))
        assert register_dataset(same_code) is None
        with raises("gate.model_of_another_project"):
            register_dataset(open_run(client.home, spec("third", 0.7)))


@pytest.mark.release
def test_a_colleagues_sweep_shows_its_trials_and_what_became_of_its_model(lab, colours):
    settings = [QUICK, "name=swept", "sweep={space: {train.lr: [0.01, 0.02]}, search: grid}"]
    with lab.signed_in("author") as client:
        run = open_run(client.home, "digits", None, small(colours, *settings), flow="sweep")
        record = drive(run)
    with lab.signed_in("admin") as client:
        assert [row.id for row in client.runs.search("swept", everyone=True)] == [run.id]
        assert client.runs.get(run.id[-6:]).record.trials == record.trials
        assert f"{run.id}-t2" in html_of(page("runs", run=run.id))
        assert json.loads(json.dumps(client.runs.get(f"{run.id}-t2").to_dict()))["parent"] == run.id
        assert "train.lr" in client.specs.from_run(run.id).text
        client.models.retire("swept", owner="author")
        client.delete("model", "swept", owner="author")
    with lab.signed_in("author") as client:
        told = " ".join(client.runs.get(run.id).record.warnings)
        assert "admin retired" in told and "admin deleted" in told
