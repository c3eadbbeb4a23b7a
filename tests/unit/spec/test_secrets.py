"""What counts as a secret in a spec or among the code, and what only looks like one."""

import pickle
from collections import OrderedDict

import pytest

from tests.support.errors import raises
from tests.support.sources import write
from tests.support.specs import project
from trainway.environments.snapshots import user_files
from trainway.models.published_code import keep_needed
from trainway.pipeline.start import draft
from trainway.pipeline.validation import load_spec
from trainway.spec.load import revise
from trainway.spec.secrets import secret_issues

TOKEN = "ghp_" + "a1" * 18


def trees(name, value):
    return (
        {"env": {name.upper().replace("-", "_"): value}},
        {"script": {"params": {name: value}}},
        {"script": {"command": f"python t.py --{name} '{value}'"}},
        {"script": {"command": ["t.py", f"--{name}={value}"]}},
        {"script": {"evaluate": f"t.py 'db.{name}={value}'"}},
    )


@pytest.mark.parametrize(
    ("name", "value"),
    [
        *(
            (name, "hunter2")
            for name in ("pgpassword", "openai_key", "db_pass", "hf-token", "token")
        ),
        ("password", "12345678"),
        ("note", TOKEN),
        *((name, "hunter2") for name in ("db_password_prod", "sshpass", "api_keys", "db_pw")),
        ("license-key", "3f9a1c77b20e4d8a9c11"),
        ("dsn", "host=db password=hunter2"),
        ("url", "jdbc:postgresql://db/x?user=me&password=hunter2"),
        ("odbc", "Server=x;Pwd=hunter2;"),
        ("inner", "python t.py --password hunter2"),
        ("cfg", '{"password": "hunter2"}'),
    ],
)
def test_a_secret_is_found_and_not_repeated(name, value):
    for tree in trees(name, value):
        (issue,) = secret_issues(tree)
        assert value not in str(issue)


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("password", "${PGPASSWORD}"),
        ("eos_token", "END"),
        ("tokenizer", "gpt2"),
        ("label_key", "species"),
        ("max_tokens", "100000"),
        ("use_auth_token", "true"),
        ("google_application_credentials", "/etc/key.json"),
        ("token", "<extra_id_0>"),
        ("second_pass", "2"),
    ],
)
def test_an_ordinary_setting_is_no_secret(name, value):
    assert [list(secret_issues(tree)) for tree in trees(name, value)] == [[]] * 5


def test_a_flag_that_is_merely_called_a_key_is_no_secret():
    flags = "--obs-key pixels --s3-key data/a.csv --trigger_token sks --high-pass 1e-3 --no-token a"
    assert list(secret_issues({"script": {"command": f"python t.py {flags}"}})) == []


def test_code_that_needs_a_file_with_a_secret_is_refused(home, tmp_path):
    spec = project(tmp_path / "code", "import settings")
    write(tmp_path / "code/settings.py", "DEBUG = 1\nDB_PASSWORD = 'c0rrect-horse'")
    with raises("spec.invalid", "settings.py is needed", " line 2"):
        draft(home, str(spec), None, [], "RUN")


def test_a_stored_spec_still_opens_but_takes_no_new_secret():
    stored = load_spec("digits").model_dump(mode="json") | {"env": {"PGPASSWORD": "hunter2"}}
    assert revise(stored, ["train.epochs=2"], "run").train.epochs == 2
    with raises("spec.invalid", "holds no secrets"):
        revise(stored, ["env.DB_PASS=hunter2"], "run")


def test_files_are_left_out_by_name_and_by_content(home, tmp_path):
    secret = "credentials.json prod.env secrets.yaml kaggle.json .git-credentials .pypirc id_ecdsa"
    secret = [*secret.split(), ".streamlit/secrets.toml", "gcp-service-account.json"]
    kept = [
        "train.py",
        "secrets.py",
        "tokenizer.json",
        "keys.json",
        "environment.yml",
        "secret.txt",
    ]
    for name in secret + kept:
        write(tmp_path / "code" / name, "postgresql://user:password@host")
    write(tmp_path / "code/try.py", f"KEY = '{TOKEN}'")
    write(tmp_path / "code/db.ini", "url = postgresql://kim:c0rrect-horse@host")
    write(tmp_path / "code/db.yaml", "db:\n  password: c0rrect-horse")
    write(
        tmp_path / "code/train.py", f"# hf_{'x' * 34}\ntoken = 'something'\napi_key = args.api_key"
    )
    write(tmp_path / "code/.trainwayignore", "!secret.txt\n!*.json")
    files = user_files(tmp_path / "code", home)
    assert set(files) == {*kept, ".trainwayignore"}
    assert set(files.secrets) == {*secret, "try.py", "db.ini", "db.yaml"}


def test_only_what_is_imported_is_published(tmp_path):
    needed = {
        "net.py": "import zoo.small\ndef build():\n    from parts import blocks",
        "parts/__init__.py": "from . import norms",
        "parts/norms.py": "import importlib\nimportlib.import_module('late')",
        "parts/blocks.py": "from .deep.layers import Layer",
        "parts/deep/layers.py": "",
        "zoo/small.py": "",
        "late.py": "import json",
        "trained.py": "import pkgutil\nload(f'heads.{name}')",
        "heads/linear.py": "",
        "configured.py": "",
        "collections.py": "",
    }
    others = {"scratch.py": "import net", "zoo/large.py": "", "old/json.py": "", "old/net.py": ""}
    starting = {"run.sh": "python trained.py", "conf/model.yaml": "_target_: configured.Net"}
    for name, text in (needed | others | starting).items():
        write(tmp_path / "code" / name, text)
    model = write(tmp_path / "model.pkl", pickle.dumps(OrderedDict()))
    removed = keep_needed(code := tmp_path / "code", code, "net:Net bash run.sh", [model])
    assert set(removed) == set(others)
    assert {file.relative_to(code).as_posix() for file in code.rglob("*.py")} == set(needed)
