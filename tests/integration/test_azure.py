"""The real SDK against the stand-in for Azure ML."""

import json
import os
import subprocess
from pathlib import Path

import pytest

from tests.support import clusters, faults
from tests.support.azure_stand_in.service import WORKSPACE, Refusal
from tests.support.data import write_images
from tests.support.errors import raises
from tests.support.processes import wait_for
from tests.support.runs import driven_beside, model_files, predicted_on, run_stages
from tests.support.specs import AWKWARD, project, small
from tests.support.targets import target_from
from trainway.core.errors import BadInput
from trainway.maintenance.clean import Cleaner
from trainway.maintenance.doctor import examine
from trainway.pipeline.start import open_run
from trainway.runs.jobs import JobFailed
from trainway.runs.logs import Logs
from trainway.runtime.publisher import PART_BYTES, publish
from trainway.targets.azure import compute
from trainway.targets.azure.blobs import Blobs
from trainway.tracking import mlflow_store

pytestmark = pytest.mark.release


def on(azure, settings="", **more):
    site = clusters.profile(**azure.profile | more)
    return f"compute={{target: {site}, nodes: 2, processes_per_node: 1, threads: 1, {settings}}}"


def target_of(azure, home, **more):
    return target_from(home, clusters.profile(**azure.profile | more))


def test_mnist_under_torchrun_and_then_accelerate_uploads_nothing_again(
    home, azure, shared_data, new_home
):
    studio = new_home()
    client = mlflow_store.connect(studio, mlflow_store.home_store_uri(studio))
    charted = client.create_run("0").info.run_id
    azure.tracking = {
        "MLFLOW_TRACKING_URI": mlflow_store.home_store_uri(studio),
        "MLFLOW_RUN_ID": charted,
    }
    azure.tracking["MLFLOW_DISABLE_TELEMETRY"] = "true"
    settings = [f"data.source={shared_data / 'mnist'}", "train.max_steps=100", "gate.min=0.9"]
    azure.troubles += [429, 503, 500]
    first = run_stages(home, "mnist", [*settings, on(azure, price=3600)])
    record, azure.tracking = first.read(), {}
    assert (record.model.promoted, record.metrics["samples"], azure.troubles) == (
        True,
        10_000,
        [],
    )
    assert record.job_page.startswith(f"{azure.url}/runs/")
    assert record.cost.so_far > 2 * record.seconds["training"]
    assert faults.curve(first, "system/node1/cpu_percent")
    assert len(faults.curve(first)) == len(client.get_metric_history(charted, "train/loss")) == 100
    assert any(line.text.startswith("step 100/100") for line in Logs(first).new_lines())
    model = azure.resources["models/mnist/versions/1"]["properties"]
    assert (model["modelType"], model["tags"]["trainway_dataset_digest"]) == (
        "mlflow_model",
        record.dataset.digest,
    )
    assert subprocess.run(
        [azure.python, "-I", "-c", "import trainway"], capture_output=True
    ).returncode

    images = write_images(Path("new"), 50)
    site = clusters.profile(**azure.profile)
    predicted = predicted_on(site, home, "mnist", [images], "out.csv", on(azure))
    assert (predicted.predictions.rows, predicted.predictions.unreadable) == (150, 0)
    assert first.target.storage.sizes(
        checkpoints := first.target.storage.path(f"runs/{first.id}/train/checkpoints")
    )
    Cleaner(home, keep_seconds=0)._checkpoints(first)
    assert not first.target.storage.sizes(checkpoints)

    azure.puts.clear()
    second = run_stages(home, "mnist", [*settings, on(azure, "launcher: accelerate")]).read()
    assert second.model.weights_sha256 == record.model.weights_sha256
    assert second.model.on_target == "azureml:mnist:2"
    # Only the environment is new, which Accelerate joins. The prediction has put the champion there.
    assert [
        name.split("/")[1] for name in azure.puts if name.startswith(("data", "codes", "computes"))
    ] == []


def test_a_preempted_job_and_a_killed_rank_end_on_the_undisturbed_weights(home, azure):
    noisy = [
        "model.args={dropout: 0.3, width: 8}",
        "train.augment=true",
        "train.checkpoint_steps=40",
        "gate.min=null",
    ]
    calm = run_stages(home, "digits", [*noisy, "compute={processes_per_node: 2, threads: 1}"])
    run = open_run(home, "digits", None, [*noisy, on(azure, "launcher: none")])
    ending, folder = driven_beside(run), run.target.storage.path(f"runs/{run.id}/train")
    wait_for(lambda: ending.done() or run.target.storage.sizes(folder, "complete.json"))
    (running,) = (job for job in azure.executions.values() if job.status == "Running")
    running.end("Failed")
    again = wait_for(
        lambda: next(
            (
                job
                for job in azure.executions.values()
                if job.status == "Running" and job is not running
            ),
            None,
        )
    )
    saver = wait_for(lambda: next(again.folder.glob("node-1/*/attempts/*/rank-1.saver.json"), None))
    os.kill(json.loads(saver.read_text()), 9)
    record = ending.result(400)
    assert record.model.weights_sha256 == calm.read().model.weights_sha256
    assert faults.curve(run) == faults.curve(calm)
    assert [(a.state, a.job_id[-1], a.resumed_from_step > 0) for a in record.attempts] == [
        ("lost", "1", False),
        ("failed", "2", True),
        ("succeeded", "2", True),
    ]
    assert record.attempts[1].cause.startswith("Rank 1 on")


SCRIPT = """
import json, os, pathlib, sys
if "BREAK" in os.environ and os.environ["RANK"] == "1":
    raise ValueError("on the second node")
if os.environ["RANK"] == "0":
    seen = [pathlib.Path(sys.argv[1], "a.txt").read_text(), sys.argv[2], sorted(os.environ)]
    pathlib.Path("model.pkl").write_text(json.dumps(seen))
"""


@pytest.mark.parametrize(
    ("setting", "variable"),
    [("compute.launcher=mpiexec", "AZ_BATCH_MASTER_NODE"), ("script.tf_config=true", "TF_CONFIG")],
)
def test_a_script_on_an_existing_asset_under_the_other_distributions(
    home, azure, setting, variable, monkeypatch
):
    azure.blobs.upload_blob("mine/a.txt", b"from the asset", overwrite=True)
    place = {
        "dataType": "uri_folder",
        "dataUri": "azureml://datastores/workspaceblobstore/paths/mine/",
    }
    azure.resources["data/mine/versions/3"] = {
        "id": f"{WORKSPACE}/data/mine/versions/3",
        "properties": place,
    }
    note = AWKWARD + " ${{inputs.x}}"
    script = {"command": "train.py {data} {note}", "params": {"note": note}}
    spec = project(
        Path("code").absolute(), SCRIPT, script=script, data={"source": "azureml:mine:3"}
    )
    monkeypatch.setattr(azure, "keyless", variable == "TF_CONFIG")
    run_stages(home, spec, [on(azure, "launcher: none"), setting])
    text, argument, names = json.loads(model_files(home, "spec/1")["model.pkl"].read_text())
    assert (text, argument, variable in names) == ("from the asset", note, True)
    if variable == "TF_CONFIG":
        with pytest.raises(JobFailed, match=r"Rank 1 on .*: ValueError: on the second node"):
            run_stages(home, spec, [on(azure, "launcher: none"), "env.BREAK=1"])


@pytest.mark.parametrize(
    ("more", "words"),
    [
        ({"size": "Standard_NC6s_v3"}, "retired"),
        ({"cluster": "gpu-2"}, "no ending like -2"),
        ({"size": "Standard_D2_v3", "cluster": "new"}, "Did you mean Standard_D2s_v3"),
        ({"size": "Standard_NC4as_T4_v3", "cluster": "new"}, "need 8 cores, but the quota .* is 0"),
        ({"max_nodes": 1}, "max_nodes is 1"),
        (
            {"min_nodes": 1, "tier": "low_priority"},
            "tier is dedicated, not low_priority; its min_nodes is 0, not 1",
        ),
        ({"workspace": "other"}, "Opening the workspace other failed"),
    ],
)
def test_what_cannot_run_is_refused_and_nothing_is_changed(home, azure, colours, more, words):
    compute.create(target_of(azure, home).profile)
    azure.puts.clear()
    with pytest.raises(BadInput, match=words):
        open_run(home, "digits", None, small(colours, on(azure, **more)))
    assert azure.puts == []


def test_memory_must_fit_the_size_and_a_queue_is_ignored(home, azure, colours):
    def start(compute):
        return open_run(home, "digits", None, small(colours, on(azure, compute)))

    assert start("memory: 8G, queue: long").read().status == "pending"
    with raises("target.too_little_memory", "9G", "Standard_D2s_v3 has 8G"):
        start("memory: 9G")


def test_a_cluster_with_every_setting_is_created_and_then_matches(home, azure):
    group = WORKSPACE.partition("/providers")[0]
    subnet = f"{group}/providers/Microsoft.Network/virtualNetworks/net/subnets/inner"
    identity = f"{group}/providers/Microsoft.ManagedIdentity/userAssignedIdentities/me"
    own = {
        "cluster": "full",
        "tier": "low_priority",
        "min_nodes": 1,
        "idle_time": "90s",
        "subnet": subnet,
    }
    target = target_of(azure, home, identity=identity, **own)
    compute.create(target.profile)
    stored = azure.resources["computes/full"]
    assert (
        stored["properties"]["properties"]["subnet"]["id"],
        [*stored["identity"]["userAssignedIdentities"]],
    ) == (subnet, [identity])
    findings = dict(examine(target.doctor_checks()))
    assert [finding.status for finding in findings.values()] == ["ok"] * 4
    assert "matches the profile" in findings["quota"].detail


@pytest.mark.parametrize("launcher", ["mpiexec", "none"])
def test_one_node_runs_several_ranks_without_a_master_address(home, azure, launcher):
    source = "import os, sys\nopen(f'{sys.argv[1]}/{os.environ[\"RANK\"]}-of-{os.environ[\"WORLD_SIZE\"]}.pkl', 'w').write('x')"
    spec = project(Path("code").absolute(), source, script={"command": "python train.py {output}"})
    shape = ["compute.nodes=1", "compute.processes_per_node=2"]
    run = run_stages(home, spec, [on(azure, f"launcher: {launcher}"), *shape])
    assert set(run.target.storage.sizes(f"{run.job_folder('train')}/output")) == {
        "0-of-2.pkl",
        "1-of-2.pkl",
    }


def test_without_rights_on_the_subscription_it_warns_and_a_cluster_without_nodes_says_why(
    home, azure, monkeypatch
):
    monkeypatch.setattr(azure, "sees_subscription", False)
    error = {"code": "ClusterCoreQuotaReached", "message": "Operation results in exceeding quota."}
    monkeypatch.setattr(azure, "node_errors", [error])
    run = open_run(
        home, str(project(Path("code").absolute(), "")), None, [on(azure, "launcher: none")]
    )
    ending = driven_beside(run)
    try:
        wait_for(
            lambda: (
                ending.done()
                or (run.log.path.exists() and "cannot get nodes" in run.log.path.read_text())
            )
        )
    finally:
        azure.node_errors.clear()
    assert "quota were not checked" in " ".join(ending.result(200).warnings)
    assert "ClusterCoreQuotaReached: Operation results" in run.log.path.read_text()


def test_a_job_that_fails_before_its_agent_shows_azures_log(home, azure, monkeypatch):
    monkeypatch.setattr(azure, "tracking", {"PYTHONHOME": "/absent"})
    with pytest.raises(JobFailed, match=r"No module named 'encodings'|no Python frame"):
        run_stages(home, project(Path("code").absolute(), ""), [on(azure, "launcher: none")])


def test_the_stand_in_refuses_what_the_schema_does(azure):
    with pytest.raises(Refusal, match="BadRequest"):
        azure.put(
            f"{WORKSPACE}/jobs/a",
            {"api-version": "2025-01-01-preview"},
            {"properties": {"jobType": "Command"}},
        )


@pytest.mark.parametrize(
    ("key", "file", "text"),
    [
        ("requirements", "requirements.txt", "scipy"),
        ("conda", "environment.yml", "dependencies: [python=3.10, {pip: [scipy]}]"),
        ("dockerfile", "Dockerfile", "FROM python:3.11"),
    ],
)
def test_an_environment_is_versioned_by_its_content(home, azure, key, file, text):
    from trainway.environments.definition import define
    from trainway.spec.model import Compute, Environment

    (path := Path("environment", file).absolute()).parent.mkdir()
    target, images = target_of(azure, home), []
    azure.puts.clear()
    for content in (text, text, text.replace("3.1", "3.2").replace("scipy", "numba")):
        path.write_text(content)
        definition = define(Environment(**{key: str(path)}), ["torch"], home)
        images.append(target.environments.build(definition, Compute(), None).image)
    assert (images[0] == images[1] != images[2], len(azure.puts)) == (True, 2)
    existing = define(Environment(image=images[0]), [], home)
    assert target.environments.build(existing, Compute(), None).image == images[0]
    with pytest.raises(BadInput, match="has no environment azureml:absent:1"):
        target.environments.build(
            define(Environment(image="azureml:absent:1"), [], home), Compute(), None
        )


def test_a_growing_file_is_read_whole_from_its_parts(home, azure, tmp_path):
    target, content, size = target_of(azure, home), os.urandom(2 * PART_BYTES + 5), 0
    for length in (10, PART_BYTES, len(content)):
        (tmp_path / "a.log").write_bytes(content[:length])
        size = publish(tmp_path / "a.log", tmp_path / "mount/a.log", size)
    target.storage.blobs.upload(tmp_path / "mount", "trainway/parts")
    assert target.storage.sizes(target.storage.path("parts")) == {"a.log": len(content)}
    for offset in (0, 7, PART_BYTES, len(content)):
        assert target.storage.read(target.storage.path("parts/a.log"), offset) == content[offset:]


def test_a_datastores_signature_is_fetched_again_before_it_expires(home, azure):
    store = Blobs(target_of(azure, home).profile, "workspaceblobstore")
    store.write("renewed", b"a")
    first = store._container
    assert (store.read("renewed"), store._container is first) == (b"a", True)
    store._opened -= 3000
    assert (store.read("renewed"), store._container is first) == (b"a", False)
