"""A script's score is that of its registered weights, on held-out data."""

import json

import pytest

from tests.support.runs import model_files, run_stages
from tests.support.specs import project
from trainway.core.errors import BadInput
from trainway.models.registry import Registry

START = "import json, os, pathlib, sys, time\nsave = lambda text: pathlib.Path('model.pkl').write_text(str(text))\n"
PATTERNS = {"val_loss": "val loss ([0-9.]+)"}


@pytest.fixture
def train(home, tmp_path):
    def run(source, *overrides, **script):
        spec = project(
            tmp_path / "code", START + source, script={"command": "python train.py"} | script
        )
        return run_stages(home, spec, overrides).read()

    return run


def outcome(record):
    return record.model.promoted, record.model.awaits_approval, record.exit_status


def test_an_unscored_version_is_held_and_blocks_no_scored_one(home, train):
    assert outcome(train("save('')")) == (False, True, 0)
    assert outcome(train("save('')", "gate.min=0.5")) == (False, True, 3)
    Registry(home).approve("spec", 1)
    scored = train("save(''); json.dump({'accuracy': 0.7}, open('metrics.json', 'w'))")
    assert outcome(scored) == (True, False, 0)


def test_the_gate_reads_the_held_out_metric_unless_told_otherwise(train):
    source = "open('log.csv', 'w').write('epoch,accuracy,val_accuracy\\n0,0.7,0.5\\n1,0.99,0.55\\n'); save('')"
    default = train(source, "gate.min=0.9")
    assert (default.gate.metric, default.gate.score, outcome(default)) == (
        "val_accuracy",
        0.55,
        (False, False, 3),
    )
    assert train(source, "gate.min=0.9", "gate.metric=accuracy").model.promoted


def test_an_uncertain_direction_is_refused_until_it_is_set(train):
    source = "save(''); json.dump({'neg_log_loss': -0.9}, open('metrics.json', 'w'))"
    with pytest.raises(BadInput, match=r"Set gate\.better"):
        train(source, "gate.metric=neg_log_loss")
    with pytest.raises(BadInput, match=r"\{min: -0.3\}"):
        train(source, "gate.require={neg_log_loss: -0.3}")
    record = train(source, "gate.metric=neg_log_loss", "gate.better=higher", "gate.min=-0.3")
    assert (record.gate.passed, record.gate.better) == (False, "higher")


@pytest.mark.parametrize(
    "report",
    [
        "open('log.csv', 'w').write('step,loss\\n0,0.9\\n1,nan\\n2,0.8\\n')",
        "print('step 7: loss=nan')",
        "print('train_loss=nan'); open('log.csv', 'w').write('step,val_loss\\n0,0.9\\n')",
    ],
)
def test_a_loss_that_went_non_finite_holds_the_version(train, report):
    record = train(f"{report}; save(''); json.dump({{'accuracy': 0.7}}, open('metrics.json', 'w'))")
    assert (outcome(record), "loss went non-finite" in record.model.reason) == (
        (False, True, 3),
        True,
    )


LOOP = """
best = 9
for step, loss in enumerate([3.4, 3.0, 2.9, 3.1, 3.2]):
    {report}
    if {condition}:
        best = loss
        save(loss)
    time.sleep({seconds})
"""
REPORTS = {
    "printed": "print('val loss', loss)",
    "csv": "open('log.csv', 'a').write('step,val_loss\\n' * (not step) + f'{step},{loss}\\n')",
    "json": "pathlib.Path('metrics.json').write_text(json.dumps({'val_loss': loss}))",
}


@pytest.mark.parametrize(
    ("report", "seconds", "condition"),
    [
        ("printed", 0, "loss < best"),
        ("printed", 0, "True"),
        ("printed", 0.5, "step == 1"),
        ("csv", 1.2, "loss < best"),
        ("json", 1.2, "loss < best"),
    ],
)
def test_the_score_is_that_of_the_saved_weights(home, train, report, seconds, condition):
    source = LOOP.format(report=REPORTS[report], seconds=seconds, condition=condition)
    record = train(source, metrics=PATTERNS if report == "printed" else {})
    saved = float(model_files(home, "spec/1")["model.pkl"].read_text())
    assert (record.gate.metric, record.gate.score, record.model.promoted) == (
        "val_loss",
        saved,
        True,
    )


@pytest.mark.parametrize(
    "source",
    [
        "save(''); time.sleep(0.1); open('log.csv', 'w').write('step,val_loss\\n0,2.9\\n1,3.2\\n')",
        "print('val loss 2.9\\nval loss 3.2'); best_weights = 'of the first epoch'; save(best_weights)",
    ],
)
def test_a_score_that_cannot_be_tied_is_held_and_then_counts_at_its_best(home, train, source):
    assert outcome(train(source, metrics=PATTERNS)) == (False, True, 3)
    Registry(home).approve("spec", 1)
    later = train("print('val loss 3.0'); save('')", "gate.confidence=null", metrics=PATTERNS)
    assert (later.champion.score, outcome(later)) == (2.9, (False, False, 0))


def test_a_closing_line_with_the_best_value_is_no_score_of_the_last_weights(train):
    source = LOOP.format(report=REPORTS["printed"], seconds=0.1, condition="True")
    assert train(source + "print('best val loss', 2.9)", metrics=PATTERNS).gate.score == 3.2


def test_weights_that_another_metric_may_have_chosen_are_held(train):
    source = (
        "print('val loss 0.4 acc 0.8\\nval loss 0.9 acc 0.93'); best_state = 1; save(best_state)"
    )
    record = train(source, metrics=PATTERNS | {"val_acc": "acc ([0-9.]+)"})
    assert (record.gate.metric, outcome(record)) == ("val_acc", (False, True, 3))


RESTARTS = """
is_first = not os.path.exists('outputs')
os.makedirs(folder := 'outputs/2026-01-01/10-00-0' + str(int(not is_first)))
os.chdir(folder)
save(is_first)
json.dump({'accuracy': 0.5 if is_first else 0.9}, open('metrics.json', 'w'))
if is_first:
    os.kill(os.getpid(), 9)
"""


def test_after_a_restart_the_finished_attempts_files_count(home, train):
    record = train(RESTARTS)
    files = model_files(home, "spec/1")
    assert (len(record.attempts), record.metrics["accuracy"]) == (2, 0.9)
    assert [(name, file.read_text()) for name, file in files.items() if "pkl" in name] == [
        ("model.pkl", "False")
    ]


EVALUATE = """
import json, sys
wrong = json.load(open(sys.argv[1]))
with open(sys.argv[2] + '/predictions.csv', 'w') as file:
    print('id,label,prediction,site', file=file)
    for n in range(400):
        print(n, n % 2, (n + (wrong[0] <= n < wrong[1])) % 2, 'small' if n < 20 else 'large', sep=',', file=file)
"""


def test_a_scripts_predictions_are_sliced_by_their_own_columns(tmp_path, train):
    (tmp_path / "code").mkdir()
    (tmp_path / "code/evaluate.py").write_text(EVALUATE)
    first, second = (
        train(
            f"save({json.dumps(wrong)})",
            "gate.slices=[site]",
            evaluate="python evaluate.py {model} {output}",
        )
        for wrong in ([300, 400], [0, 20])
    )
    assert (first.model.promoted, outcome(second)) == (True, (False, True, 3))
    assert "site is small" in second.model.reason
