"""A real S3-compatible server, as a source of data and as MLflow's artifact store."""

import json
import os
import shutil
import uuid

import pytest

from tests.support.errors import raises
from tests.support.processes import cli
from tests.support.runs import predicted, run_stages
from tests.support.s3 import SECRET, s3_server
from tests.support.specs import small
from tests.support.team_server import team_server
from trainway.recipes.data_kinds import register
from trainway.servers.addresses import free_port
from trainway.spec.model import Data
from trainway.tracking.mlflow_store import delete_run, tracking_uri


@pytest.fixture(scope="module")
def s3(new_home):
    with s3_server(new_home()) as variables, pytest.MonkeyPatch.context() as patch:
        for name in [name for name in os.environ if name.startswith(("AWS_", "MLFLOW_S3"))]:
            patch.delenv(name)
        for name, value in variables.items():
            patch.setenv(name, value)
        import boto3

        yield boto3.Session().client("s3")


@pytest.fixture
def bucket(s3, colours):
    """A new bucket, with the images in its folder `set`."""
    s3.create_bucket(Bucket=(name := uuid.uuid4().hex))
    for path in colours.rglob("*.png"):
        s3.put_object(Bucket=name, Key=f"set/{path.relative_to(colours)}", Body=path.read_bytes())
    return name


def keys(s3, bucket, prefix):
    return [
        one["Key"] for one in s3.list_objects_v2(Bucket=bucket, Prefix=prefix).get("Contents", [])
    ]


def add(home, source):
    return register(home, "set", Data(source=str(source))).digest


@pytest.mark.system
def test_a_folder_or_an_archive_is_read_and_followed(home, s3, bucket, colours, tmp_path):
    s3.put_object(Bucket=bucket, Key="set/train/", Body=b"")  # as a console's "Create folder" does
    s3.put_object(Bucket=bucket, Key="set-old/train/red/0.png", Body=b"another folder's")
    s3.upload_file(shutil.make_archive("set", "zip", colours), bucket, "my set.zip")
    for name in ("set", "set/", "my set.zip"):
        assert add(home, f"s3://{bucket}/{name}") == add(home, colours)
    changed = shutil.copytree(colours, tmp_path / "changed")
    (changed / "train/red/0.png").unlink()
    s3.delete_object(Bucket=bucket, Key="set/train/red/0.png")
    (changed / "train/red/2.png").rename(changed / "train/red/1.png")
    s3.upload_file(changed / "train/red/1.png", bucket, "set/train/red/1.png")
    s3.delete_object(Bucket=bucket, Key="set/train/red/2.png")
    assert add(home, f"s3://{bucket}/set") == add(home, changed)


@pytest.mark.system
def test_without_credentials_only_a_public_bucket_is_read(home, s3, bucket, colours, monkeypatch):
    monkeypatch.delenv("AWS_ACCESS_KEY_ID")
    monkeypatch.delenv("AWS_SECRET_ACCESS_KEY")
    with raises("download.refused", "credentials"):
        add(home, f"s3://{bucket}/set")
    grant = {"Effect": "Allow", "Principal": "*", "Action": ["s3:GetObject", "s3:ListBucket"]}
    grant["Resource"] = [f"arn:aws:s3:::{bucket}", f"arn:aws:s3:::{bucket}/*"]
    s3.put_bucket_policy(
        Bucket=bucket, Policy=json.dumps({"Version": "2012-10-17", "Statement": [grant]})
    )
    assert add(home, f"s3://{bucket}/set") == add(home, colours)


@pytest.mark.system
def test_a_refusal_is_told_from_an_outage(home, bucket, monkeypatch):
    for absent in (f"{bucket}/absent", "absent/set"):
        with raises("download.refused", absent):
            add(home, f"s3://{absent}")
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "wrong")
    with raises("download.refused", "signature"):
        add(home, f"s3://{bucket}/set")
    monkeypatch.setenv("AWS_ENDPOINT_URL", f"http://127.0.0.1:{free_port()}")
    monkeypatch.setenv("AWS_MAX_ATTEMPTS", "1")
    with raises("download.no_answer"):
        add(home, f"s3://{bucket}/set")


@pytest.fixture
def mlflow_in_s3(request, new_home, bucket, monkeypatch):
    """A team's MLflow that serves the bucket's artifacts, or leaves its clients to reach them."""
    options = {
        "proxied": ["--artifacts-destination"],
        "direct": ["--no-serve-artifacts", "--default-artifact-root"],
    }
    with team_server(new_home(), *options[request.param], f"s3://{bucket}/mlflow") as gateway:
        for name, value in gateway.env.items():
            monkeypatch.setenv(name, value)
        yield request.param


@pytest.mark.release
@pytest.mark.parametrize("mlflow_in_s3", ["proxied", "direct"], indirect=True)
def test_a_model_goes_from_s3_to_s3_and_predicts_in_another_home(
    home, new_home, s3, bucket, colours, mlflow_in_s3, monkeypatch
):
    run = run_stages(home, "digits", small(f"s3://{bucket}/set", "compute.processes_per_node=1"))
    assert run.read().model.promoted
    assert any(key.endswith("weights.safetensors") for key in keys(s3, bucket, "mlflow"))
    assert not [
        p for p in home.root.rglob("*") if p.is_file() and SECRET.encode() in p.read_bytes()
    ]
    (row,) = predicted(new_home(), "colours@champion", [f"s3://{bucket}/set/val/red/0.png"])
    assert row["label"] == "red"
    if mlflow_in_s3 == "proxied":
        monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "wrong")
    (row,) = predicted(new_home(), "colours@champion", [colours / "val/red/0.png"])
    assert row["label"] == "red"
    delete_run(home, tracking_uri(home), run.read().mlflow.run_id)
    assert keys(s3, bucket, "mlflow") == []


@pytest.mark.release
@pytest.mark.parametrize("mlflow_in_s3", ["direct"], indirect=True)
def test_a_store_that_cannot_be_used_fails_a_run_first(home, mlflow_in_s3):
    """Each case has a process of its own, since boto3 keeps its credentials."""
    cases = [
        ({"AWS_SECRET_ACCESS_KEY": "wrong"}, "mlflow.artifact_store_refused"),
        ({"AWS_ACCESS_KEY_ID": "", "AWS_SECRET_ACCESS_KEY": ""}, "mlflow.artifact_store_refused"),
        (
            {"AWS_ENDPOINT_URL": f"http://127.0.0.1:{free_port()}", "AWS_MAX_ATTEMPTS": "1"},
            "mlflow.no_answer",
        ),
    ]
    for env, code in cases:
        status = 1 if code == "mlflow.no_answer" else 2
        assert cli("train", "digits", env=env, status=status)["error"]["code"] == code
    assert not (home / "datasets").exists()
