from trainway.client import drafts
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
