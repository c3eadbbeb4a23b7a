"""The docs against the product: their commands, specs, links and references."""

import re
import shlex
import sys

import jsonschema
import pytest
import tomllib

from app.cli.main import parse
from app.cli.output import Output
from tests import reference
from tests.support.markdown import commands_in, texts_in
from tests.support.paths import ROOT
from trainway.pipeline.validation import load_spec
from trainway.spec import yaml_text
from trainway.spec.load import PRESETS
from trainway.spec.model import Spec
from trainway.spec.schema import json_schema
from trainway.targets.kinds import any_profile

PAGES = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", *sorted(ROOT.glob("docs/**/*.md"))]
COMMANDS = commands_in(PAGES)


@pytest.mark.parametrize("name", reference.pages())
def test_what_is_generated_is_current(name):
    expected = reference.pages()[name]
    assert (reference.DOCS / name).read_text() == expected, "run: python -m tests.reference"


def test_every_argument_says_what_it_is():
    for words, _, arguments in reference.commands():
        assert [one.name for one in arguments if not one.parameter.help] == [], words


def test_every_command_parses_and_names_real_settings():
    assert len(COMMANDS) > 30
    for line in COMMANDS:
        call = parse(
            shlex.split(re.split(r" > | &$", line)[0], comments=True)[1:], Output(sys.stdout)
        )
        load_spec("digits", call.keywords.get("overrides", []))


def problems(text):
    tree = yaml_text.convert_scalars(yaml_text.parse(text, "it"))
    schema = json_schema(any_profile() if "kind" in tree else Spec)
    return [error.json_path for error in jsonschema.Draft202012Validator(schema).iter_errors(tree)]


def test_the_schemas_take_every_spec_and_profile_that_ships():
    for model in (Spec, any_profile()):
        jsonschema.Draft202012Validator.check_schema(json_schema(model))
    files = [
        *PRESETS.glob("*.yaml"),
        *PRESETS.glob("targets/*.yaml"),
        *ROOT.glob("examples/**/*.yaml"),
    ]
    short = "model:\ntrain: {augment: false, mixup: true, early_stopping: true}\nenv: {N: 1}"
    for text in (*texts_in(PAGES, "yaml"), *(file.read_text() for file in files), short):
        assert problems(text) == [], text


@pytest.mark.parametrize(
    "text",
    [
        "epochs: 3",
        "train: {lr: 0}",
        "train: {optimizer: adam}",
        "train: {augment: {flop: true}}",
        "train: {mixup: much}",
        "compute: {threads: all}",
        "data: {label: y}",
        "sweep: {space: {train.lr: {min: 1}}}",
        "{kind: slurm, gpus_per_node: -1}",
    ],
)
def test_the_schemas_refuse_mistakes(text):
    assert len(problems(text)) == 1


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.M)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_and_paths_lead_somewhere(page):
    text = page.read_text()
    for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", text):
        target = page.parent / (file or page.name)
        assert target.exists() and (not anchor or anchor in anchors(target)), (file, anchor)
    folders = "app|benchmarks|deployments|examples|flows|tasks|tests|training|trainway"
    paths = re.findall(rf"`((?:{folders})/[a-z_/.-]*)`", text)
    assert [path for path in paths if not (ROOT / path).exists()] == []


def test_every_public_name_of_the_api_is_explained():
    entries = re.split(r"^###+ ", (reference.DOCS / "api.md").read_text(), flags=re.M)[1:]
    texts = [re.sub(r"```.*?```|^## [^\n]*", "", one, flags=re.S | re.M) for one in entries]
    assert [text.strip() for text in texts if "\n" not in text.strip()] == []


def test_every_page_is_in_the_manuals_navigation():
    nav = str(tomllib.loads((ROOT / "zensical.toml").read_text())["project"]["nav"])
    pages = {page.relative_to(ROOT / "docs").as_posix() for page in ROOT.glob("docs/**/*.md")}
    assert set(re.findall(r"'([^']+\.md)'", nav)) == pages
