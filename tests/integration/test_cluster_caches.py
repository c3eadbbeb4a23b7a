"""A batch script keeps the user's logins and downloads, as Hugging Face's own client finds them."""

import json
import os
import subprocess
import sys
from dataclasses import replace

import pytest

from tests.support import clusters
from trainway.runtime import references
from trainway.runtime.job import Job, Topology
from trainway.targets.cluster import batch_script
from trainway.targets.cluster.slurm import Slurm
from trainway.targets.kinds import load_profile

PROBE = """
import json, os
from huggingface_hub import constants, get_token
print(json.dumps({**os.environ, "token": get_token(), "hub": constants.HF_HUB_CACHE}))
"""
IN_STORAGE = "storage/cache/tools/huggingface/hub"


@pytest.fixture
def on_node(home, tmp_path):
    """Runs a job's script with the probe as its runner, in a home that has these files."""

    def run(files, shell=None, env=None, image=None, **settings):
        for name in files:
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(name)
        (probe := tmp_path / "probe").write_text(f"#!{sys.executable}\n{PROBE}")
        probe.chmod(0o755)
        site = clusters.profile(
            kind="slurm", storage=tmp_path / "storage", python=probe, **settings
        )
        profile = load_profile(site, home)
        job = Job("a", "train", str(tmp_path), str(probe), "/absent", [], Topology(), "none")
        job = references.defer_references(replace(job, env=env or {}, image=image))
        script = batch_script.job_script(Slurm(), profile, batch_script.for_site(profile, job), "a")
        variables = {"PATH": os.defpath, "HOME": str(tmp_path), "SLURM_JOB_ID": "1"} | (shell or {})
        done = subprocess.run(["bash", "-c", script], env=variables, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return json.loads(done.stdout.replace(f"{tmp_path}/", ""))

    return run


@pytest.mark.parametrize(
    ("files", "shell", "hub"),
    [
        ([".cache/huggingface/token"], {}, IN_STORAGE),
        ([".cache/huggingface/token", ".cache/huggingface/hub/a"], {}, ".cache/huggingface/hub"),
        (["own/token", ".cache/huggingface/token"], {"HF_HOME": "own"}, "own/hub"),
        (["own/token", ".cache/huggingface/hub/a"], {"HF_HOME": "own"}, "own/hub"),
        (["own/a", ".cache/huggingface/token"], {"HF_TOKEN_PATH": "own/a"}, IN_STORAGE),
        (["own/huggingface/token"], {"XDG_CACHE_HOME": "own"}, "own/huggingface/hub"),
    ],
)
def test_a_job_finds_the_login_and_the_cache_that_its_user_has(on_node, files, shell, hub):
    found = on_node(files, shell)
    assert (found["token"], found["hub"]) == (files[0], hub)


def test_setup_and_env_count_as_the_users_choice(on_node):
    files = ["own/huggingface/token", ".cache/huggingface/token", ".cache/huggingface/hub/a"]
    assert on_node(files, setup="set -u; export XDG_CACHE_HOME=own")["token"] == files[0]
    assert on_node(files, env={"XDG_CACHE_HOME": "own"})["token"] == files[0]
    assert "HF_HOME" not in on_node(files, env={"XDG_CACHE_HOME": "${SCRATCH}/cache"})


def test_other_libraries_keep_what_they_have_and_else_use_the_storage(on_node):
    names = "TORCH_HOME", "KERAS_HOME", "WANDB_CONFIG_DIR", "hub"
    config = "storage/cache/tools/config"
    assert list(map(on_node([]).get, names)) == [None, config, config, IN_STORAGE]
    found = on_node([".cache/torch/hub/a", ".keras/keras.json", ".config/wandb/settings"])
    assert list(map(found.get, names)) == [".cache/torch", ".keras", ".config/wandb", IN_STORAGE]


def test_a_container_gets_the_login_and_no_path_that_it_cannot_see(on_node):
    files = ["own/huggingface/token", ".cache/huggingface/hub/a"]
    found = on_node(files, {"XDG_CACHE_HOME": "own"}, image="a/b", container="apptainer")
    assert (found["HF_TOKEN"], found["hub"]) == (files[0], IN_STORAGE)
