"""A repository as it is: its ignored files, its arguments, and the spec that `init` writes for it."""

from pathlib import Path

import pytest
import yaml

from tests.support.errors import raises
from trainway import Client
from trainway.environments import ignored_files
from trainway.environments.definition import define
from trainway.pipeline.start import draft
from trainway.recipes.script.arguments import further_arguments
from trainway.spec.issues import InvalidSpec
from trainway.spec.migrations import migrate_spec
from trainway.spec.model import Environment, Script


def write(files):
    for name, text in files.items():
        Path("repo", name).parent.mkdir(parents=True, exist_ok=True)
        Path("repo", name).write_text(text)
    return Path("repo").absolute()


def test_small_ignored_inputs_are_copied_and_nothing_else(home, monkeypatch):
    monkeypatch.setattr(ignored_files, "MAX_GROUP_BYTES", 100)
    ignored = "local.yaml *.bin *.pt *.jpg /data/ /logs/ metrics.json .env mine.txt .idea/ private/"
    repo = write(
        {
            ".gitignore": ignored.replace(" ", "\n"),
            ".trainwayignore": "mine.txt\n",
            **dict.fromkeys(
                ["train.py", "conf/local.yaml", "text/train.bin", "mine.txt", ".idea/a"], "x"
            ),
            **dict.fromkeys(
                ["last.pt", "logs/a/config.yaml", "metrics.json", "data/small.txt", "a.jpg"], "x"
            ),
            **dict.fromkeys(["data/large.txt", "b.jpg"], "x" * 100),
            ".env": "A=b",
            "private/db.yaml": "password: hunter2hunter2",
        }
    )
    files = ignored_files.with_ignored(repo, home, ())
    assert sorted(files) == [
        ".gitignore",
        ".trainwayignore",
        "conf/local.yaml",
        "text/train.bin",
        "train.py",
    ]
    assert sorted(files.secrets) == [".env", "private/db.yaml"]
    assert sorted(files.too_large) == ["a.jpg", "b.jpg", "data/", "last.pt"]
    assert {"data/small.txt", "logs/a/config.yaml", "last.pt", ".env"} < set(files.left_out)
    assert "mine.txt" not in files.left_out


def test_trainwayignore_counts_inside_a_folder_that_git_ignores(home):
    repo = write(
        {
            ".gitignore": "data/",
            ".trainwayignore": "data/patients.csv\n!data/start.pt\n!data/db.yaml",
            "data/more/.trainwayignore": "b.txt",
            "data/db.yaml": "password: hunter2hunter2",
            **dict.fromkeys(["data/patients.csv", "data/start.pt", "data/other.pt"], "x"),
            **dict.fromkeys(["data/more/a.txt", "data/more/b.txt"], "x"),
        }
    )
    files = ignored_files.with_ignored(repo, home, ())
    copied = [name for name in sorted(files) if not name.endswith("ignore")]
    assert copied == ["data/db.yaml", "data/more/a.txt", "data/start.pt"]
    assert files.left_out == ["data/other.pt"]


ARGPARSE = """
parser.add_argument("--batch-size", type=int)
parser.add_argument("--amp", action="store_true")
parser.add_argument("--ema", action=argparse.BooleanOptionalAction)
"""


@pytest.mark.parametrize(
    ("source", "command", "params", "arguments"),
    [
        (
            "import hydra",
            "",
            {"model.lr": "1", "+a": "b c", "db/engine": "x"},
            ["model.lr=1", "+a=b c", "db/engine=x"],
        ),
        ("import hydra", "dir={data}", {"data": "a", "model": "b"}, ["data=a", "model=b"]),
        ("from app import parse", "seed=1", {"lr": "1"}, ["lr=1"]),
        (
            ARGPARSE,
            "--n {n}",
            {"n": "1", "batch_size": "8", "other": "x"},
            ["--batch-size=8", "--other=x"],
        ),
        (ARGPARSE, "", {"amp": "true", "ema": "false"}, ["--amp", "--no-ema"]),
        (ARGPARSE, "", {"amp": "false", "compile": "False"}, ["--compile=False"]),
    ],
)
def test_a_parameter_without_a_placeholder_is_passed_as_the_script_reads_it(
    source, command, params, arguments
):
    line = f"python train.py {command}"
    script = Script(code=str(write({"train.py": source})), command=line, params=params)
    assert further_arguments(script, line.split()) == arguments


def stored(home, source, *overrides, **script):
    spec = {"recipe": "script", "script": {"command": "python train.py"} | script}
    repo = write({"train.py": source, "spec.yaml": yaml.safe_dump(spec)})
    return draft(home, str(repo / "spec.yaml"), None, overrides, "RUN").spec["script"]


def test_a_switch_that_the_command_turns_on_cannot_be_turned_off(home):
    with pytest.raises(InvalidSpec, match=r"script\.params\.amp.*turns this switch on"):
        stored(home, ARGPARSE, "script.params.amp=false", command="python train.py --amp")


def test_hydra_does_not_go_on_without_local_settings_that_hold_a_secret(home):
    write(
        {
            ".gitignore": "conf/local/",
            "conf/main.yaml": "defaults:\n  - optional local: default\n",
            "conf/local/default.yaml": "lr: 7\npassword: hunter2hunter2\n",
        }
    )
    with pytest.raises(InvalidSpec, match=r"conf/local/default\.yaml is needed"):
        stored(home, "import hydra")
    write({".trainwayignore": "conf/local/default.yaml"})
    assert stored(home, "import hydra")


def test_hydra_is_told_its_checkpoint_and_any_key(home):
    script = stored(
        home,
        "",
        "script.params.model.optimizer.lr=0.1",
        checkpoints="*.ckpt",
        resume="ckpt_path={checkpoint}",
    )
    assert script["params"] == {"model.optimizer.lr": "0.1"}


def test_a_lone_process_gets_rank_variables_only_if_it_asks_or_needs_them(home):
    looks = "if int(os.environ.get('RANK', -1)) != -1:\n    init_process_group()\n    os.environ['RANK']"
    assert not stored(home, looks)["rank_variables"]
    assert stored(home, looks, "compute.launcher=torchrun")["rank_variables"]
    assert stored(home, looks, command="torchrun train.py")["rank_variables"]
    assert stored(home, "device = int(os.environ['LOCAL_RANK'])")["rank_variables"]
    assert migrate_spec({"script": {"command": "x"}})["script"]["rank_variables"]


HYDRA = {
    "pyproject.toml": '[project]\nname = "a"\ndependencies = ["hydra-core>=1.3"]',
    "README.md": "Some prose. " * 500,
    "src/__init__.py": "",
    "src/nets.py": "",
    "src/train.py": "import hydra\nimport lightning\nfrom src import nets\n"
    '@hydra.main(config_path="../conf", config_name="main")\ndef main(cfg):\n    trainer.fit()',
    "tests/train_test.py": "",
    "conf/main.yaml": "defaults:\n  - callbacks: usual\n  - logger: null # or csv\nckpt_path: null\n",
    "conf/logger/csv.yaml": "",
    "conf/callbacks/usual.yaml": 'saver:\n  monitor: "val/score"\n  mode: "min"\n  save_last: True\n',
    "conf/callbacks/other.yaml": "saver:\n  monitor: val/other\n",
}


def suggested(home, source):
    written = Client(home.root).init(source, "spec.yaml")
    return yaml.safe_load(written.text), " ".join(written.inferred)


@pytest.mark.parametrize("source", ["repo", "repo/src/train.py"])
def test_init_understands_a_repository_with_hydra(home, source):
    write(HYDRA)
    spec, _ = suggested(home, source)
    assert spec == {
        "name": "repo",
        "recipe": "script",
        "script": {
            "code": "repo",
            "command": "python src/train.py logger=csv",
            "checkpoints": "**/last.ckpt",
            "resume": "ckpt_path={checkpoint}",
        },
        "gate": {"metric": "val/score", "better": "lower"},
        "environment": {"requirements": "repo/pyproject.toml", "inherit": True},
        "env": {"PYTHONPATH": "."},
    }
    environment = Environment(**draft(home, "spec.yaml", None, [], "RUN").spec["environment"])
    assert define(environment, [], home).requirements.read_text() == "hydra-core>=1.3\n"


def test_init_keeps_hydras_configuration_without_a_mark_of_the_root(home):
    write({name: text for name, text in HYDRA.items() if name != "pyproject.toml"})
    spec, said = suggested(home, "repo/src/train.py")
    assert spec["script"]["code"] == "repo" and "It runs in a copy of" in said


def test_init_runs_a_script_with_relative_imports_as_a_module(home):
    source = "from .nets import net\n" + ARGPARSE
    write({"setup.py": "", "src/app/__init__.py": "", "src/app/train.py": source})
    spec, _ = suggested(home, "repo")
    assert (spec["script"]["command"], spec["env"]) == (
        "python -m app.train",
        {"PYTHONPATH": "src"},
    )
    script = Script(code="repo", command="python -m app.train", params={"amp": "true"})
    assert further_arguments(script, script.command.split()) == ["--amp"]


def test_init_understands_the_trainers_arguments(home):
    source = (
        "from transformers import HfArgumentParser, Trainer, TrainingArguments\n@dataclass\nclass Arguments:\n"
        "    model_name: str = field(metadata={})\n    train_file: str = field(default=None)\nTrainer()"
    )
    write({"run.py": source})
    spec, said = suggested(home, "repo")
    assert spec["script"]["command"].endswith("--model_name {model_name} --output_dir {output}")
    assert (spec["script"]["checkpoints"], spec["gate"]["metric"]) == (
        "{output}/checkpoint-*",
        "eval_loss",
    )
    assert "Could not tell its data. Add one of these to script.params: train_file." in said


def test_init_understands_settings_that_are_global_variables(home):
    source = "out_dir = 'out'\nlr = 1.0\nexec(open('flags.py').read())\nif start == 'resume':\n    load('ckpt.pt')"
    write({"train.py": source})
    script = suggested(home, "repo")[0]["script"]
    assert script["command"] == "python train.py --out_dir={output}" and "params" not in script
    assert (script["checkpoints"], script["resume"]) == ("{output}/**/ckpt.pt", "--start=resume")


def test_init_says_what_it_cannot_tell(home):
    write({"train.py": "", "setup.py": ""})
    said = suggested(home, "repo")[1]
    assert all(
        words in said for words in ("how it resumes", "its metric", "no list of its packages")
    )


def test_a_project_without_a_training_script_is_not_taken_for_text(home):
    write({name: text for name, text in HYDRA.items() if "train" not in name})
    with raises("init.no_training_script", "repo"):
        suggested(home, "repo")
