"""What every recipe must do. Each is an entry of `tests.support.recipes.RECIPES`."""

from dataclasses import dataclass

import pytest

from tests.support import faults
from tests.support.recipes import RECIPES, VARIANTS, Example, write_spec
from tests.support.runs import predicted, run_stages
from tests.support.serving import assert_same_answers, serving
from trainway import Client
from trainway.core.errors import BadInput
from trainway.models.registry import Registry
from trainway.pipeline.preview import preview
from trainway.recipes import registry
from trainway.runs.run import Run
from trainway.runs.run_index import all_runs


@dataclass(frozen=True)
class Trained:
    recipe: str
    example: Example
    spec: str
    run: Run


@pytest.fixture(scope="module", params=RECIPES | VARIANTS)
def trained(request, new_home, tmp_path_factory):
    folder = tmp_path_factory.mktemp(request.param)
    example = (RECIPES | VARIANTS)[request.param].example(folder, request)
    spec = write_spec(folder, request.param, example.spec, ranks=1)
    return Trained(
        example.spec.get("recipe", request.param), example, spec, run_stages(new_home(), spec)
    )


def test_every_recipe_has_an_entry():
    assert set(RECIPES) == set(registry.built_in_recipes())


def test_it_learns_and_becomes_the_first_champion(trained):
    record = trained.run.read()
    assert {stage.state for stage in record.stages.values()} == {"succeeded"}
    assert (record.exit_status, record.gate.passed, record.model.promoted) == (0, True, True)
    faults.assert_one_of_each(trained.run)


def test_each_held_out_sample_is_scored_once(trained):
    metrics, expected = trained.run.read().metrics, trained.example.held_out
    assert {name: metrics[name] for name in expected} == expected


def test_its_version_tells_where_it_came_from(trained):
    tags = Registry(trained.run.home).find("spec@champion").tags
    assert (tags["trainway.run_id"], tags["trainway.recipe"]) == (trained.run.id, trained.recipe)
    assert tags["trainway.environment_digest"] == trained.run.read().environment.digest


def test_whoever_may_read_its_description_may_read_its_weights(trained):
    (description,) = trained.run.home.root.glob("mlflow/artifacts/*/artifacts/spec.yaml")
    files = [path for path in description.parent.rglob("*") if path.is_file()]
    readable = description.stat().st_mode & 0o444
    assert [path.name for path in files if readable & ~path.stat().st_mode] == []


def test_its_champion_predicts_a_row_for_each_input_or_says_why_not(trained):
    home, inputs = trained.run.home, trained.example.inputs
    if inputs is None:
        with pytest.raises(BadInput, match="its own code"):
            predicted(home, "spec@champion", ["anything"])
    else:
        rows = predicted(home, "spec@champion", [*map(str, inputs)])
        assert len({row["input"] for row in rows}) == len(rows) == 2
        assert not any(row.get("error") for row in rows)


@pytest.mark.release
def test_it_is_served_with_the_answers_of_predict_and_its_inputs_are_checked_for_drift(trained):
    home, inputs = trained.run.home, trained.example.inputs
    if inputs is None:
        with pytest.raises(BadInput, match="its own code"), Client(home.root).serve("spec"):
            pass
        return
    expected = predicted(home, "spec", inputs)
    with serving(home, "spec", "--log-inputs", "log") as server:
        if isinstance(inputs[0], str):
            answer = server.post("/predict", json={"texts": inputs})
        else:
            answer = server.post("/predict", files=[("files", one.open("rb")) for one in inputs])
        assert_same_answers(answer.json()["predictions"], expected)
        content = server.get("/openapi.json").json()["paths"]["/predict"]["post"]["requestBody"]
        if example := content["content"]["application/json"].get("example"):
            assert server.post("/predict", json=example).status_code == 200
    assert_same_answers(predicted(home, "spec", ["log"])[:2], expected)
    if trained.run.spec.recipe in RECIPES:
        # A language model's prompts are unlike the one line that its text repeats.
        are_unlike = "tokens" in trained.example.held_out
        assert Client(home.root).drift("spec", "log").drifted == are_unlike
    else:
        with pytest.raises(BadInput, match="--reference"):
            Client(home.root).drift("spec", "log")


def test_a_dry_run_shows_its_job_and_stores_no_run(trained, home):
    plan = preview(home, trained.spec, None, [])
    assert plan.program and "job.sh" in plan.files
    assert all_runs(home) == []


def test_training_again_gives_the_same_model_which_does_not_replace_the_champion(trained):
    first, second = trained.run.read(), run_stages(trained.run.home, trained.spec).read()
    assert second.model.weights_sha256 == first.model.weights_sha256
    assert second.champion.score == pytest.approx(first.gate.score)
    assert (second.model.version, second.model.promoted) == (2, False)
