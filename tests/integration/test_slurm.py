"""The pipeline on a real Slurm of two nodes."""

import json
import math
import shutil
import subprocess
from itertools import groupby
from pathlib import Path

import pytest
from safetensors.torch import load_file

from tests.support import clusters, faults
from tests.support.data import write_wheel
from tests.support.paths import BIN, ROOT
from tests.support.processes import cli, start_cli, wait_for
from tests.support.runs import drive, driven_beside, edit_record, model_files, run_stages
from tests.support.specs import SLOWED, small
from trainway.core.errors import BadInput, RunCancelled
from trainway.pipeline.start import open_run
from trainway.runs import driver
from trainway.runs.logs import Logs
from trainway.runs.tracking import Tracking
from trainway.runtime import checkpoint_files

pytestmark = [pytest.mark.release, pytest.mark.usefixtures("on_slurm")]
LMOD = "/etc/profile.d/lmod.sh"


@pytest.fixture(scope="module")
def storage(tmp_path_factory):
    return tmp_path_factory.mktemp("storage")


def on(storage, compute="", **settings):
    site = clusters.profile(kind="slurm", storage=storage, **settings)
    return f"compute={{target: {site}, nodes: 2, {compute}}}"


def folder(run):
    return Path(run.target.storage.path(f"runs/{run.id}/train"))


@pytest.mark.parametrize("way", ["torchrun", "accelerate", "srun --mpi", "ssh"])
def test_mnist_reaches_the_registry(
    home, storage, shared_data, way, request, tmp_path, monkeypatch
):
    source, settings = shared_data / "mnist", {}
    compute = {"accelerate": "launcher: accelerate", "srun --mpi": "launcher: srun, backend: mpi"}
    if way == "ssh":
        (ssh, daemon), source = request.getfixturevalue("login"), f"target://{source}"
        settings = {"ssh": ssh}
    elif way == "srun --mpi":
        settings = {"mpi": "pmi2", "local_disk": f"{tmp_path}/$SLURMD_NODENAME"}
    (empty := tmp_path / "empty home").mkdir()
    site = on(storage, compute.get(way, ""), env={"HOME": empty}, **settings)
    run = open_run(
        home, "mnist", None, [f"data.source={source}", site, "train.max_steps=100", "gate.min=0.9"]
    )
    ending = driven_beside(run)
    if way == "ssh":
        wait_for(lambda: ending.done() or run.read().attempts)
        clusters.drop_sessions(daemon)
    record = ending.result(600)
    assert (record.model.promoted, record.metrics["samples"], len(record.attempts)) == (
        True,
        10_000,
        1,
    )
    hosts = {json.loads(path.read_text())["host"] for path in folder(run).rglob("rank-*.exit.json")}
    assert hosts == {"node1", "node2"}
    logged = Tracking(run).client.get_run(record.mlflow.run_id).data.metrics
    assert logged["system/node1/memory_megabytes"] > 0 < logged["system/total/elapsed_seconds"]
    assert any(line.source == "train rank 0" for line in Logs(run).new_lines())
    assert (home / "datasets/objects").exists() == (way != "ssh")
    assert len(list(tmp_path.glob("node?/trainway-*/shards-*"))) == 2 * (way == "srun --mpi")
    assert (clusters.queued(), list(empty.iterdir())) == ("", [])


def test_a_run_outlives_its_time_limit_and_a_power_cut(home, storage, tmp_path):
    (tmp_path / "slowed.py").write_text(SLOWED)
    (slow := tmp_path / "slow").touch()
    model = [
        "model.name=slowed:Net",
        "train.augment=true",
        "train.checkpoint_steps=10",
        "gate.min=null",
    ]
    calm = run_stages(home, "digits", [*model, "compute={processes_per_node: 2, threads: 1}"])
    # An attempt that gets no further fails the run, so each has the time of a whole calm run,
    # within the three quarters of the limit that it may use. The pauses outlast the limit.
    minutes = math.ceil(calm.read().seconds["total"] / 45)
    slowed = [f"env.SLOW_WHILE={slow}", f"env.PAUSE={0.3 * minutes}"]
    run = open_run(home, "digits", None, [*model, on(storage, f"time_limit: {minutes}m"), *slowed])
    edit_record(run, owner=None)
    flow = start_cli("resume", run.id)
    wait_for(lambda: run.read().attempts)
    flow.kill()  # the job must look after itself
    flow.communicate()
    second = folder(run) / "attempts/0002/start.json"
    wait_for(
        lambda: (
            second.exists()
            and checkpoint_files.step_reached(folder(run)) > json.loads(second.read_text())["step"]
        ),
        240 + 120 * minutes,
    )
    clusters.power("stop-node", "node2")
    try:
        slow.unlink()
        wait_for(lambda: " PD " in clusters.queued())
    finally:
        clusters.power("start-node", "node2")
    wait_for(lambda: not clusters.queued())
    record = drive(run)
    assert record.model.weights_sha256 == calm.read().model.weights_sha256
    assert faults.curve(run) == faults.curve(calm)
    assert len({attempt.job_id for attempt in record.attempts}) == 1
    assert record.attempts[0].state == "timeout"
    assert 0 < record.attempts[1].resumed_from_step < record.attempts[-1].resumed_from_step


def test_an_elastic_job_goes_on_without_a_lost_node_and_later_grows_again(home, storage, tmp_path):
    (tmp_path / "slowed.py").write_text(SLOWED.replace("nn.BatchNorm2d(8), nn.Dropout(0.2), ", ""))
    (slow := tmp_path / "slow").touch()
    model = ["model.name=slowed:Net", "train.checkpoint_steps=5", "train.epochs=8", "gate.min=null"]
    model += ["train.optimizer=sgd", "train.lr=0.01", "train.batch_size=64"]
    calm = run_stages(home, "digits", [*model, "compute={processes_per_node: 2, threads: 1}"])
    elastic = [on(storage, "min_nodes: 1"), f"env.SLOW_WHILE={slow}", "env.PAUSE=0.5"]
    run = open_run(home, "digits", None, [*model, *elastic])
    ending = driven_beside(run)

    def starts():
        return [
            json.loads(file.read_text())
            for file in sorted(folder(run).glob("attempts/*/start.json"))
        ]

    def is_node2_down():
        """Its state stays `mixed` for as long as the lost step counts."""
        reason = subprocess.check_output(["sinfo", "-hN", "-n", "node2", "-o", "%E"], text=True)
        return "Not responding" in reason

    def has_saved_on(nodes):
        last = starts()[-1:]
        return ending.done() or (
            last
            and last[0]["nodes"] == nodes
            and checkpoint_files.step_reached(folder(run)) > last[0]["step"]
        )

    wait_for(lambda: has_saved_on(2))
    clusters.power("stop-node", "node2")
    try:
        wait_for(lambda: has_saved_on(1))
        assert not ending.done() and " R " in clusters.queued()
        job_id = starts()[0]["job_id"]
        restarts = subprocess.check_output(
            ["squeue", "-h", "-j", job_id, "-O", "RestartCnt"], text=True
        )
        assert restarts.strip() == "0"
        wait_for(is_node2_down)
    finally:
        clusters.power("start-node", "node2")
    wait_for(lambda: not is_node2_down())
    subprocess.run(["scontrol", "requeue", job_id], check=True)  # as at its time limit
    wait_for(lambda: has_saved_on(2))
    slow.unlink()
    record = ending.result(400)
    # A requeued job counts its steps from 0 again, so Slurm may cancel one in the lost one's place.
    assert [nodes for nodes, _ in groupby(start["nodes"] for start in starts())] == [2, 1, 2]
    assert "The job trains on 1 of its 2 nodes" in " ".join(record.warnings)
    # With SGD, one skipped or repeated sample would move the weights by a hundred times this.
    own, expected = (
        load_file(model_files(home, f"digits/{n}")["weights.safetensors"]) for n in (2, 1)
    )
    assert record.step == calm.read().step
    assert max((own[name] - expected[name]).abs().max() for name in own) < 1e-5


def test_a_job_in_apptainer_with_a_module_outlives_its_time_limit(home, storage, tmp_path):
    if not ((apptainer := shutil.which("apptainer")) and Path(LMOD).exists()):
        pytest.skip("needs Apptainer and Lmod")
    for name in ("etc", "root", "tmp", "usr", "var/tmp"):
        (tmp_path / "root" / name).mkdir(parents=True)
    for name in ("passwd", "group"):
        (tmp_path / "root/etc" / name).touch()
    for name in ("bin", "sbin", "lib", "lib64"):
        (tmp_path / "root" / name).symlink_to(f"usr/{name}")
    (tmp_path / "root/only-in-the-image").touch()
    subprocess.run(["apptainer", "--silent", "build", "image.sif", "root"], check=True)
    (tmp_path / "modules/site").mkdir(parents=True)
    (tmp_path / "modules/site/1.lua").write_text(
        f'setenv("FROM_THE_MODULE", "yes")\nsetenv("APPTAINERENV_PREPEND_PATH", "{BIN}")\n'
        f'append_path("PATH", "{Path(apptainer).parent}")\n'
    )
    (tmp_path / "slowed.py").write_text(
        SLOWED + "assert 'SLURM_JOB_ID' not in os.environ or "
        "(os.environ['FROM_THE_MODULE'] and os.path.exists('/only-in-the-image'))\n"
    )
    (slow := tmp_path / "slow").touch()
    model = ["model.name=slowed:Net", "train.checkpoint_steps=10", "gate.min=null"]
    calm = run_stages(home, "digits", [*model, "compute={processes_per_node: 2, threads: 1}"])
    minutes = math.ceil(calm.read().seconds["total"] / 30)
    # The image is nearly empty, and borrows this machine's Python.
    mounts = [
        f"{place}:{place}"
        for place in ("/usr", "/etc/alternatives", BIN.parent.resolve(), BIN.parent, tmp_path)
    ]
    site = {"container": "apptainer", "mounts": list(dict.fromkeys(mounts)), "modules": ["site/1"]}
    site["env"] = {"APPTAINER_NO_PRIVS": "1", "SLOW_WHILE": str(slow), "PAUSE": str(0.3 * minutes)}
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("MODULEPATH", str(tmp_path / "modules"))
        image = f"environment.image={tmp_path / 'image.sif'}"
        run = open_run(
            home, "digits", None, [*model, image, on(storage, f"time_limit: {minutes}m", **site)]
        )
        ending = driven_beside(run)
        wait_for(lambda: ending.done() or len(run.read().attempts) > 1, 300 + 60 * minutes)
        slow.unlink()
        record = ending.result(600)
    assert [attempt.state for attempt in record.attempts][:: len(record.attempts) - 1] == [
        "timeout",
        "succeeded",
    ]
    assert record.model.weights_sha256 == calm.read().model.weights_sha256


def test_a_pending_job_says_why_and_cancelling_empties_the_queue(home, storage, colours):
    site = on(storage, directives=["--begin=now+1hour"])
    run = open_run(home, "digits", None, small(colours, site))
    ending = driven_beside(run)
    label = wait_for(lambda: "BeginTime" in (now := str(run.read().activity)) and now)
    assert "estimated start 20" in label
    driver.cancel(run)
    assert (type(ending.exception(60)), clusters.queued()) == (RunCancelled, "")


@pytest.mark.parametrize(
    ("compute", "settings", "words"),
    [
        ("", {"partition": "bacth"}, "Did you mean batch"),
        ("", {"partition": "short"}, "short allows 30:00"),
        ("processes_per_node: 4", {"gpus_per_node": 4}, "4 GPUs a node, but batch has at most 2"),
        ("threads: 5", {}, "5 CPUs a node"),
        ("", {"memory": "1T"}, "MB of memory"),
        ("memory: 9G", {"memory": "1G"}, "9216 MB of memory a node, but batch has at most 8192"),
        ("queue: shrot", {"partition": "batch"}, "Did you mean short"),
        ("queue: short", {"partition": "batch"}, "short allows 30:00"),
        ("", {"constraint": "absent"}, "Invalid feature"),
    ],
)
def test_a_request_that_could_never_run_is_refused_first(home, storage, compute, settings, words):
    subprocess.run(["scontrol", "create", "PartitionName=short", "Nodes=ALL", "MaxTime=30"])
    with pytest.raises(BadInput, match=words):
        open_run(home, "digits", None, [on(storage, compute, **settings)])
    with pytest.raises(BadInput, match="3 nodes, but batch has 2"):
        open_run(home, "digits", None, [on(storage), "compute.nodes=3"])


def test_a_request_for_a_drained_node_is_let_in(home, storage):
    node = ["scontrol", "update", "nodename=node2"]
    subprocess.run([*node, "state=drain", "reason=repair"], check=True)
    try:
        assert open_run(home, "digits", None, [on(storage)]).read().status == "pending"
    finally:
        subprocess.run([*node, "state=resume"], check=True)
    wait_for(lambda: b"*" not in subprocess.check_output(["sinfo", "-h", "-o", "%t"]))


def test_an_environment_is_built_in_a_job_and_tried_on_a_node(home, storage, tmp_path):
    (tmp_path / "code").mkdir()
    (tmp_path / "code/use.py").write_text(
        "import my_nets, sys; open(sys.argv[1], 'w').write(my_nets.said)"
    )
    file = write_wheel(tmp_path, """said = '{"accuracy": 0.5}'""")
    (tmp_path / "own.yaml").write_text(
        "recipe: script\nscript: {code: code, command: 'python use.py {output}/metrics.json'}"
    )
    settings = [
        f"environment.requirements={file}",
        on(storage, "launcher: srun", build="job", setup="cd /"),
    ]
    assert run_stages(home, "own.yaml", settings).read().gate.score == 0.5
    (built,) = storage.glob("environments/*/trainway-built")
    before = built.stat().st_mtime_ns, len(list(storage.glob("environments/*")))
    run_stages(home, "own.yaml", settings)
    assert (built.stat().st_mtime_ns, len(list(storage.glob("environments/*")))) == before
    with pytest.raises(BadInput, match=r"asks for 1 GPU a node, but torch on node. sees 0"):
        run_stages(home, "digits", [on(storage, gpus_per_node=2)])
    with pytest.raises(BadInput, match=r"module: command not found|are unknown"):
        run_stages(home, "digits", [on(storage, modules=["absent"])])


def test_submit_without_a_spec(tmp_path, monkeypatch):
    assert "5 nodes" in cli("submit", "--json", "-N", 5, "--", "true", status=2)["error"]["cause"]
    monkeypatch.setenv("SBATCH_ARRAY_INX", "5-6")
    (tmp_path / "env.sh").write_text("export NOTE=sourced")
    text = "a 'b' $(touch x) %j\nc"
    program = "import os, sys; e = os.environ; open(f'{e[\"SLURM_ARRAY_TASK_ID\"]}-{e[\"RANK\"]}.txt', 'w').write(e['NOTE'] + sys.argv[1])"
    flags = (
        "-A",
        "lab",
        "-N",
        2,
        "-q",
        "batch",
        "-t",
        "00:05:00",
        "--env",
        "env.sh",
        "--array",
        "0-1%1",
    )
    job_id = cli("submit", "--json", *flags, "--", "python", "-c", program, text)["job_id"]
    assert f"{job_id}_" in clusters.queued()
    (tmp_path / "job.sh").write_text(
        "#SBATCH -N 1\n#SBATCH -J kept\necho $SLURM_JOB_NAME $SLURM_NNODES >own\n"
    )
    monkeypatch.delenv("SBATCH_ARRAY_INX")
    cli("submit", "job.sh", "-N", 2)
    wait_for(lambda: not clusters.queued())
    written = {path.stem: path.read_text() for path in tmp_path.glob("*.txt")}
    assert written == dict.fromkeys(["0-0", "0-1", "1-0", "1-1"], f"sourced{text}")
    assert (tmp_path / "own").read_text() == "kept 2\n"


def test_doctor_proves_a_site(storage):
    *_, last = cli("doctor", "--target", clusters.profile(kind="slurm", storage=storage))["checks"]
    assert (last["measured"]["ranks"], last["measured"]["correct"]) == (2, True)
    site = clusters.profile(kind="slurm", storage=storage, partition="absent")
    first, *_ = cli("doctor", "--target", site, status=1)["checks"]
    assert (first["status"], bool(first["remedy"])) == ("failed", True)


@pytest.mark.frameworks
@pytest.mark.parametrize("name", ["tensorflow", "horovod-torch", "horovod-tensorflow"])
def test_other_frameworks(home, storage, name):
    if "horovod" in name and not any(map(shutil.which, ("micromamba", "mamba", "conda"))):
        pytest.skip("needs micromamba, mamba or conda")
    site = clusters.profile(kind="slurm", storage=storage, mpi="pmi2")
    spec = ROOT / f"examples/frameworks/{name}.yaml"
    record = run_stages(home, spec, [f"compute.target={site}", "compute.nodes=2"]).read()
    assert (record.metrics["ranks"], record.model.promoted) == (2, True)
