import pytest

from tests.support.data import orders
from trainway.client import drafts
from trainway.client.api import Client
from trainway.pipeline.start import open_run
from trainway.pipeline.validation import load_spec


def test_uploads_and_earlier_runs_give_the_same_spec(home, colours, monkeypatch):
    monkeypatch.chdir(colours.parent)
    text = f"data: {{source: {colours.name}}}\nmodel: {{name: small-cnn, args: {{width: 8}}}}\ncompute: {{time_limit: 2:30:00}}"
    spec = drafts.store_uploaded_spec(home, "../../my pets.yaml", text.encode("utf-16"))
    run = open_run(home, spec)
    assert (run.spec.name, run.spec.data.source, run.spec.model.args) == (
        "my-pets",
        str(colours),
        {"width": 8},
    )
    assert load_spec(drafts.store_run_spec(run.home, run.read(), False).path) == run.spec


def test_the_form_shows_a_sweeps_own_settings():
    values = drafts.values_of("mnist-sweep")
    assert (values["sweep.search"], values["sweep.trials"]) == ("random", "12")


@pytest.mark.parametrize(
    ("given", "kept"),
    [
        ("顧客データ.csv", "顧客データ.csv"),
        ("C:\\data\\my file (1).tar.gz", "my-file-1.tar.gz"),
        ("../..", "upload.."),
        ("$(?).csv", "upload.csv"),
        ("𠮷" * 200 + ".csv", "𠮷" * 56 + ".csv"),
    ],
)
def test_an_upload_keeps_what_it_can_of_its_name(home, given, kept):
    path = drafts.keep_upload(home, given, b"x")
    assert (path.name, path.resolve().parents[2]) == (kept, home / "uploads")


def test_files_in_other_scripts_get_names_of_their_own(home):
    content = orders().to_csv(index=False).encode()
    files = [drafts.keep_upload(home, f"{stem}.csv", content) for stem in ("顧客", "注文", "café")]
    first, second, third = (Client().specs.suggest(file, check=False).name for file in files)
    assert (first != second, third) == (True, "cafe")
