"""Azure ML's YAML, written and read. Neither needs a login."""

import sys
import time
from pathlib import Path

import pytest
from azure.core.credentials import AccessToken
from azure.core.exceptions import ClientAuthenticationError

from tests.support.paths import ROOT
from tests.support.specs import project, small
from trainway.core.errors import BadInput
from trainway.pipeline.preview import preview
from trainway.targets.azure import workspace
from trainway.targets.kinds import EXAMPLES


@pytest.mark.system  # It asks the package index.
def test_the_sdk_loads_what_a_dry_run_writes(home, colours, tmp_path):
    from azure.ai import ml

    settings = small(colours, "compute={nodes: 2}")
    plan = preview(home, "digits", str(EXAMPLES / "azure.yaml"), settings, tmp_path / "out")
    loaded = {
        words[2]: getattr(ml, f"load_{words[2]}")(words[5])
        for words in map(str.split, plan.commands)
    }
    assert list(loaded) == ["data", "environment", "compute", "job"]
    job, data = loaded["job"], loaded["data"]
    assert job.inputs["input_0"].path == f"{data.name}:{data.version}"
    assert job.environment == f"trainway:{loaded['environment'].version}"
    assert (
        job.resources.instance_count,
        job.distribution.type,
        loaded["compute"].min_instances,
    ) == (2, "pytorch", 0)
    assert Path(data.path, "index.npy").exists()
    assert (tmp_path / "out/code/training/programs/train.py").exists()
    assert not (home / "runs").exists()


@pytest.mark.system
def test_a_scripts_default_environment_has_what_it_imports(home, tmp_path):
    spec = str(ROOT / "examples/plain_script/spec.yaml")
    preview(home, spec, str(EXAMPLES / "azure.yaml"), ["compute={}"], tmp_path / "out")
    written = (tmp_path / "out/environment.yml").read_text()
    assert ("- torch==" in written, "- scikit-learn==" in written, "- mlflow==" in written) == (
        True,
        True,
        False,
    )
    # Azure's GPU nodes have drivers for CUDA 12.
    assert "- nvidia-cuda-runtime-cu12==" in written and "cu13" not in written


@pytest.mark.system
def test_a_script_that_imports_azure_gets_only_that_package_in_versions_that_fit(home, tmp_path):
    spec = str(project(tmp_path / "code", "from azure.storage.blob import BlobClient"))
    preview(home, spec, str(EXAMPLES / "azure.yaml"), ["compute={}"], tmp_path / "out")
    written = (tmp_path / "out/environment.yml").read_text()
    assert f"python=3.{sys.version_info.minor}\n" in written
    assert ("- azure-storage-blob==" in written, "- azure-ai-ml==" in written) == (True, False)


def test_an_import_that_nothing_here_provides_is_refused(home, tmp_path):
    source = "import helper\ntry:\n    import optional_thing\nexcept ImportError:\n    pass"
    spec = str(project(tmp_path / "code", source))
    (tmp_path / "code/helper.py").write_text("from absent_thing.part import x")
    (tmp_path / "code/unused.py").write_text("import another_thing")
    with pytest.raises(BadInput, match="it imports absent_thing, and no package here"):
        preview(home, spec, str(EXAMPLES / "azure.yaml"), ["compute={}"])


def test_a_login_that_cannot_be_renewed_is_an_outage_once_it_has_run_out():
    answers = [AccessToken("first", time.time() + 100)]

    class Offline:
        def get_token(self, *scopes):
            if answers:
                return answers.pop()
            raise ClientAuthenticationError("no network")

    login = workspace._CachingCredential(Offline())
    assert [login.get_token("a").token for _ in range(2)] == ["first"] * 2
    login.tokens[("a",)] = AccessToken("first", time.time() - 1)
    for scope, kind in (("a", workspace.AzureDown), ("never had", BadInput)):
        with pytest.raises(kind, match="az login"), workspace.explain_errors("Asking"):
            login.get_token(scope)
