"""Packaging a script's model: in MLflow's flavour for it, and so that Trainway can predict with it.

Its files lie in `data/model` whatever they are. What predicts with them lies beside that folder.
The flavours are written from the files alone, since this process may lack the model's libraries.
"""

# ruff: noqa: PLC0415 (MLflow is slow to import)

from __future__ import annotations

import platform
import re
import shutil
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING

import yaml

from trainway.core.errors import BadInput
from trainway.core.files import file_digest, read_json, read_json_or, write_json
from trainway.core.home import Home
from trainway.data.formats.table_files import is_table, read_table, without_secondary
from trainway.data.labels import tags
from trainway.data.sources.listing import is_about_the_data, split_named_in, split_of_folder
from trainway.data.store.versions import Store
from trainway.environments.imports import imported_packages
from trainway.models import packages
from trainway.models.config import ModelConfig
from trainway.models.descriptions import Lineage
from trainway.models.inference import categories, values
from trainway.recipes.common import unneeded_modules
from trainway.recipes.image import inference as image_inference
from trainway.recipes.image.data.image_files import has_image_suffix
from trainway.recipes.script import inference
from trainway.recipes.script.schema import describe_tables
from trainway.runs.run import Run
from trainway.spec.model import Data, Script

if TYPE_CHECKING:
    from mlflow.models import Model

FORMAT = 1
MAX_TABLES = 50  # of a dataset, whose columns are looked at
# By the end of an architecture's name: its pipeline's task, and what Trainway can give that.
TASKS = {
    "ForSequenceClassification": ("text-classification", "text"),
    "ForCausalLM": ("text-generation", "text"),
    "LMHeadModel": ("text-generation", "text"),
    "ForImageClassification": ("image-classification", "images"),
    "ForTokenClassification": ("token-classification", None),
    "ForMaskedLM": ("fill-mask", None),
    "ForObjectDetection": ("object-detection", None),
    "ForAudioClassification": ("audio-classification", None),
    "": ("feature-extraction", None),
}
# A pipeline's parts besides its model: the file that shows each, and the class that loads it.
COMPONENTS = {
    "tokenizer": ("tokenizer_config.json", "AutoTokenizer"),
    "image_processor": ("preprocessor_config.json", "AutoImageProcessor"),
}
COMPONENT_FILES = re.compile(
    r"token|vocab|merges|spiece|sentencepiece|processor|template|^config\."
)
PACKAGES = {
    "transformers": ("transformers", "torch", "torchvision"),
    "onnx": ("onnx", "onnxruntime"),
}
# ONNX's operators that change no value, and those that a linear layer ends with.
RESHAPING = ("Identity", "Squeeze", "Unsqueeze", "Reshape", "Flatten", "Cast")
LINEAR = ("Gemm", "MatMul", "Add", "Conv")
NORMALIZE_ADVICE = (
    "Train with script.normalize, which is {mean: [0], std: [1]} for pixels from 0 to 1, or with "
    "script.load."
)


@dataclass(frozen=True)
class TrainingData:
    """The data that a model was trained on, which shows its inputs, classes and columns."""

    home: Home
    digest: str  # empty if it had none, or this home lacks it
    settings: Data | None
    warn: Callable[[str], object]


def predictor_in(mlflow_model: Path) -> Path | None:
    """Return the package that `predict` runs, if the model has one."""
    folder = packages.package_in(mlflow_model).parent
    return folder if (folder / "inference.py").exists() and (folder / "model").is_dir() else None


def save_for_mlflow(run: Run, files: Path, into: Path, lineage: Lineage) -> None:
    """Save a script's files as an MLflow model.

    An MLflow model stays one, unless `script.load` says how to run it.
    """
    from mlflow.models import Model

    script = run.spec.script
    assert script
    is_mlflow = (files / "MLmodel").exists() and not script.load
    shutil.copytree(files, into if is_mlflow else packages.package_in(into))
    described = Model.load(str(into)) if is_mlflow else Model()
    described.metadata = {**(described.metadata or {}), "lineage": lineage}
    config = None
    if script.load:
        config = _add_function(run, script.load, into, described)
    elif not is_mlflow:
        config = _add_transformers(run, into, described) or _add_onnx(run, into, described)
    if config:
        digest = dataset.digest if (dataset := run.read().dataset) else ""
        trained = TrainingData(run.home, digest, run.spec.data, run.log.warning)
        config = write_predictor(trained, script, config, packages.package_in(into).parent)
        # MLflow's own loader would feed the graph a DataFrame's columns in any order.
        if config["runtime"] == "onnx" and "schema" in config:
            _add_builtin_pyfunc(run, into, described, [*PACKAGES["onnx"], "numpy", "pandas"])
    described.save(str(into / "MLmodel"))


def _add_transformers(run: Run, into: Path, described: Model) -> ModelConfig | None:
    files = packages.package_in(into)
    folders = [
        config.parent
        for config in files.rglob("config.json")
        if read_json_or(config, dict[str, list[str]]()).get("architectures")
        and any(file.suffix in (".safetensors", ".bin") for file in config.parent.glob("*model*"))
    ]
    if not folders:
        return None
    folder = min(folders, key=_final_first)
    about = read_json(folder / "config.json")
    architecture = about["architectures"][0]
    task, inputs = next(TASKS[end] for end in TASKS if architecture.endswith(end))
    parts = {name: kind for name, (file, kind) in COMPONENTS.items() if (folder / file).exists()}
    for name in parts:
        (into / "components" / name).mkdir(parents=True)
        for file in folder.iterdir():
            if file.is_file() and COMPONENT_FILES.search(file.name):
                shutil.copy(file, into / "components" / name)
    described.add_flavor(
        "transformers",
        transformers_version=_versions(run).get("transformers"),
        task=task,
        pipeline_model_type=architecture,
        model_binary=folder.relative_to(into).as_posix(),
        components=list(parts),
        **{f"{name}_type": kind for name, kind in parts.items()},
    )
    _add_pyfunc(run, into, described, "mlflow.transformers", PACKAGES["transformers"])
    if not parts:
        run.log.warning(
            "The model was saved without its tokenizer or image processor, so it cannot predict. "
            "Give that to the Trainer as processing_class, or call its save_pretrained."
        )
    if not (parts and inputs):
        return None
    path = folder.relative_to(files.parent).as_posix()
    config: ModelConfig = {"runtime": "transformers", "path": path, "inputs": inputs}
    if about.get("problem_type") == "multi_label_classification":
        config["task"] = tags.TASK
    return config | {"generates": task == "text-generation"}


def _final_first(folder: Path) -> tuple[bool, int, int]:
    """Rank the model that the script has saved itself first, and then the Trainer's last checkpoint."""
    step = re.fullmatch(r"checkpoint-(\d+)", folder.name)
    return bool(step), -int(step[1]) if step else 0, len(folder.parts)


def _add_onnx(run: Run, into: Path, described: Model) -> ModelConfig | None:
    files = packages.package_in(into)
    graphs = sorted(files.rglob("*.onnx"))
    if len(graphs) > 1:
        run.log.warning(f"The script left {len(graphs)} ONNX files. Name one as script.model.")
    if len(graphs) != 1:
        return None
    (graph,) = graphs
    # MLflow wants it beside `MLmodel`, with the files that hold its large tensors.
    for file in (graph, *graph.parent.glob("*.data"), *graph.parent.glob("*.onnx_data")):
        shutil.copy(file, into)
    described.add_flavor(
        "onnx",
        onnx_version=_versions(run).get("onnx"),
        data=graph.name,
        providers=["CPUExecutionProvider"],
    )
    _add_pyfunc(run, into, described, "mlflow.onnx", PACKAGES["onnx"], data=graph.name)
    config: ModelConfig = {"runtime": "onnx", "path": graph.relative_to(files.parent).as_posix()}
    return config | _about_graph(graph)


def _about_graph(file: Path) -> ModelConfig:
    """Find what an ONNX graph takes, and whether it gives logits, or a sigmoid of several classes."""
    if not find_spec("onnx"):
        return {}
    import onnx
    from google.protobuf.message import DecodeError

    try:
        graph = onnx.load(file, load_external_data=False).graph
        first, output = graph.input[0], graph.output[0].name
    except (DecodeError, IndexError):  # Predicting will say what is wrong with it.
        return {}
    makers = {name: node for node in graph.node for name in node.output}
    while (last := makers.pop(output, None)) and last.op_type in RESHAPING:
        output = last.input[0]
    config: ModelConfig = {
        "inputs": "images" if len(first.type.tensor_type.shape.dim) == 4 else "table",
        "gives_logits": bool(last and last.op_type in LINEAR),
    }
    sizes = [size.dim_value for size in graph.output[0].type.tensor_type.shape.dim[1:]]
    if last and last.op_type == "Sigmoid" and len(sizes) == 1 and sizes[0] > 1:
        config["task"] = tags.TASK
    return config


def _add_function(run: Run, loader: str, into: Path, described: Model) -> ModelConfig:
    files, code = packages.package_in(into), run.home / run.read().inputs["code"]
    for file in code.rglob("*.py"):  # The copy is published, so it takes nothing but code.
        (copy := files.parent / "code" / file.relative_to(code)).parent.mkdir(
            parents=True, exist_ok=True
        )
        shutil.copyfile(file, copy)
    unneeded_modules.remove_unneeded_modules(run, files.parent / "code", files)
    needs = [*imported_packages(files.parent / "code", run.home), "numpy", "pandas", "pillow"]
    _add_builtin_pyfunc(run, into, described, needs)
    return function_config(loader, files)


def function_config(loader: str, files: Path) -> ModelConfig:
    """Return the keys of `model.json` that have a user's function load these files."""
    entries = list(files.iterdir())
    path = f"model/{entries[0].name}" if len(entries) == 1 else "model"
    return {"runtime": "function", "path": path, "load": loader}


def _add_builtin_pyfunc(run: Run, into: Path, described: Model, needs: Iterable[str]) -> None:
    """Have MLflow's `load_model` predict through the package's own `inference.py`."""
    # Named by its digest, so that models of different releases load into one process.
    source = Path(inference.__file__)
    module = f"inference_{file_digest(source)[:12]}"
    (into / "code").mkdir()
    shutil.copyfile(source, into / "code" / f"{module}.py")
    _add_pyfunc(run, into, described, module, needs, data="data", code="code")


def _add_pyfunc(
    run: Run, into: Path, described: Model, module: str, needs: Iterable[str], **places: str
) -> None:
    import mlflow.pyfunc

    versions = _versions(run)
    pins = [f"{n}=={versions[n]}" if n in versions else n for n in sorted({"mlflow", *needs})]
    (into / "requirements.txt").write_text("".join(f"{pin}\n" for pin in pins))
    environment = {"python": platform.python_version(), "dependencies": ["-r requirements.txt"]}
    (into / "python_env.yaml").write_text(yaml.safe_dump(environment))
    mlflow.pyfunc.add_to_model(described, module, python_env="python_env.yaml", **places)


def _versions(run: Run) -> dict[str, str]:
    """Return the versions of the run's packages.

    A local version, like torch's +cpu, is on no index.
    """
    return {name: version.partition("+")[0] for name, version in run.packages().items()}


def write_predictor(
    trained: TrainingData, script: Script, config: ModelConfig, folder: Path
) -> ModelConfig:
    """Write `model.json` and the modules that predict into the folder above the model's files."""
    names = list(Store(trained.home).manifest(trained.digest).files) if trained.digest else []
    images = [name for name in names if has_image_suffix(name)]
    by_data = "images" if len(images) > len(names) / 2 else "table"
    inputs = config.get("inputs", by_data) if script.inputs == "auto" else script.inputs
    config = {"format": FORMAT, "recipe": "script", **config, "inputs": inputs}
    config |= {"classes": script.classes, "class_folders": _class_folders(images)}
    if script.normalize:
        config["normalize"] = script.normalize.model_dump()
    elif (config["runtime"], inputs) == ("onnx", "images"):
        config["lacks_normalize"] = True
        trained.warn(f"The model will not predict. {NORMALIZE_ADVICE}")
    if trained.settings and trained.settings.multi_label:
        config["task"] = tags.TASK
    if inputs == "table":
        config["open_columns"] = []
        config |= _describe_dataset(trained, names)
        shutil.copyfile(categories.__file__, folder / "categories.py")
        shutil.copyfile(values.__file__, folder / "values.py")
        shutil.copyfile(
            Path(__file__).with_name("table_inference.py"), folder / "table_inference.py"
        )
    write_json(folder / "model.json", config)
    shutil.copyfile(inference.__file__, folder / "inference.py")
    shutil.copyfile(image_inference.__file__, folder / "image_decoding.py")
    return config


def _describe_dataset(trained: TrainingData, names: list[str]) -> ModelConfig:
    """Describe the tables among these files of the dataset, if they can be read here."""
    digest, store = trained.digest, Store(trained.home)
    tables = without_secondary(n for n in names if is_table(n) and not is_about_the_data(n))
    if not (digest and trained.settings and tables and store.has_bytes_of(digest)):
        return {}
    path_of, encoding = store.paths(digest), trained.settings.encoding
    tables.sort(key=lambda name: split_named_in(name) != "train")
    try:
        return describe_tables(
            read_table(path_of(n), n, "label", encoding) for n in tables[:MAX_TABLES]
        )
    except BadInput as error:  # The script may read what Trainway cannot.
        trained.warn(f"The model is stored without the names and types of its columns. {error}")
        return {}


def _class_folders(images: list[str]) -> list[str]:
    """List the class folders in the order in which `ImageFolder` and Keras number them."""
    folders = {name.split("/")[-2] for name in images if "/" in name}
    return sorted(folder for folder in folders if not split_of_folder(folder))
