"""What a script's framework says of its arguments, its checkpoints and its metric."""

from __future__ import annotations

import ast
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from trainway.core.text import decode_text
from trainway.recipes.script.arguments import Flag, flags_in

RESUME_KEY = re.compile(r"(ckpt|checkpoint)[-_]path|resume([-_]from)?([-_](checkpoint|ckpt|path))?")
CHECKPOINT_NAME = re.compile(r"[\w-]*(ckpt|checkpoint|last|latest)[\w-]*\.(pt|pth|ckpt|pth\.tar)")
MONITOR = re.compile(
    r"""\bmonitor *[:=] *["']?([\w/.-]+)["']?,?(?:\s*(?:#.*\s*)?mode *[:=] *["']?(min|max))?"""
)


@dataclass
class Habits:
    """How a script is called and what it leaves, as far as its source shows.

    `checkpoints` and `model` are patterns below its output folder, or else its working folder.
    """

    flags: list[Flag] = field(default_factory=list)
    joins_values: bool = False  # It reads `--key=value` alone.
    arguments: list[str] = field(default_factory=list)  # that it needs to train and to log
    configuration: Path | None = None  # the folder that it reads its settings from
    checkpoints: str | None = None
    resume: str | None = None
    model: str | None = None
    metric: str | None = None
    better: str | None = None
    notes: list[str] = field(default_factory=list)


def habits_of(script: Path, source: str, module: ast.Module) -> Habits:
    """Read a script, and any configuration that it names."""
    found = Habits(list(flags_in(module)))
    texts = (node.value for node in ast.walk(module) if isinstance(node, ast.Constant))
    names = sorted(
        {text for text in texts if isinstance(text, str) and CHECKPOINT_NAME.fullmatch(text)}
    )
    found.checkpoints = next((f"**/{name}" for name in names if "best" not in name), None)
    for flag in found.flags:
        if RESUME_KEY.fullmatch(flag.name.lstrip("-")) and flag.name.startswith("--"):
            found.resume = flag.name if flag.action else f"{flag.name} {{checkpoint}}"
    if re.search(r"^\s*(import|from) (pytorch_)?lightning", source, re.M):
        _read_lightning(found, source)
    if "hydra.main" in source:
        _read_hydra(found, script, module)
    elif "HfArgumentParser" in source and "TrainingArguments" in source:
        _read_trainer_arguments(found, source, module)
    elif "CheckpointSaver" in source:  # timm's
        found.arguments += ["--experiment", "run"]  # or each attempt has a folder of its own
        found.checkpoints, found.model = "run/last.pth.tar", "run/model_best.pth.tar"
        found.metric, found.better = "eval_top1", "higher"
    elif not found.flags and re.search(r"^exec\(open\(", source, re.M):
        _read_globals(found, script, source, module)
    return found


def _read_lightning(found: Habits, text: str) -> None:
    """Read the checkpoints and the monitored metric from a script or from its configuration."""
    keeps_last = re.search(r"save_last *[:=] *[Tt]rue", text)
    found.checkpoints = "**/last.ckpt" if keeps_last else "**/*.ckpt"
    monitors = [match for match in MONITOR.finditer(text) if match[1] not in ("null", "None")]
    if len({match[1] for match in monitors}) == 1:
        found.metric = monitors[0][1]
        found.better = {"min": "lower", "max": "higher"}.get(
            next((m[2] for m in monitors if m[2]), "")
        )
    if "LightningCLI" in text:
        found.arguments, found.resume = ["fit"], "--ckpt_path={checkpoint}"


def _read_hydra(found: Habits, script: Path, module: ast.Module) -> None:
    calls = (node for node in ast.walk(module) if isinstance(node, ast.Call))
    main = next((call for call in calls if ast.unparse(call.func) == "hydra.main"), None)
    given = {one.arg: getattr(one.value, "value", None) for one in main.keywords} if main else {}
    folder = script.parent / str(given.get("config_path") or ".")
    name = re.sub(r"\.ya?ml$", "", str(given.get("config_name")))
    found.notes.append("It uses Hydra. Change or sweep any of its keys as script.params.KEY.")
    if not (primary := next(folder.glob(f"{name}.y*ml"), None)):
        found.notes.append(
            "Could not find its configuration, so add any overrides to script.command."
        )
        return
    found.configuration, settings = folder, decode_text(primary.read_bytes())
    if key := next(filter(RESUME_KEY.fullmatch, re.findall(r"^(\w+):", settings, re.M)), None):
        is_switch = re.search(rf"^{key}: *([Tt]rue|[Ff]alse)", settings, re.M)
        found.resume = f"{key}=true" if is_switch else f"{key}={{checkpoint}}"
    text = "\n".join([settings, *_chosen_configs(folder, settings)])
    if "lightning" in text or found.checkpoints == "**/*.ckpt":
        _read_lightning(found, text)
    loggers = [name for name in ("tensorboard", "csv") if (folder / f"logger/{name}.yaml").exists()]
    if loggers and re.search(r"^\s*- logger: *null", settings, re.M):
        found.arguments.append(f"logger={loggers[0]}")
        found.notes.append(
            f"It logs nothing by default, so the command chooses logger={loggers[0]}."
        )


def _chosen_configs(folder: Path, settings: str) -> Iterator[str]:
    """Yield the texts of the files that a Hydra configuration's defaults choose."""
    for group, option in re.findall(r"^\s*- (?:optional )?([\w/]+): *([\w.-]+)", settings, re.M):
        for file in folder.glob(f"{group.lstrip('/')}/{option.removesuffix('.yaml')}.y*ml"):
            yield decode_text(file.read_bytes())


def _read_trainer_arguments(found: Habits, source: str, module: ast.Module) -> None:
    """Read a script whose arguments are dataclasses, among them those of Hugging Face's `Trainer`."""
    classes = (
        node for node in module.body if isinstance(node, ast.ClassDef) and node.decorator_list
    )
    for member in (member for one in classes for member in one.body):
        if isinstance(member, ast.AnnAssign):
            value = ast.unparse(member.value) if member.value else "field()"
            is_required = value.startswith("field(") and not re.search(
                r"[( ]default(_factory)?=", value
            )
            found.flags.append(Flag(f"--{ast.unparse(member.target)}", is_required, None))
    found.flags.append(Flag("--output_dir", True, None))
    found.arguments += [
        "--do_train",
        "--do_eval",
        "--eval_strategy",
        "epoch",
        "--save_strategy",
        "epoch",
    ]
    found.checkpoints, found.resume = "checkpoint-*", "--resume_from_checkpoint {checkpoint}"
    found.metric = "eval_accuracy" if '"accuracy"' in source else "eval_loss"
    inputs = [
        flag.name[2:]
        for flag in found.flags
        if re.fullmatch(r"--(dataset_name|train_(file|dir))", flag.name)
    ]
    if inputs:
        found.notes.append(
            f"Could not tell its data. Add one of these to script.params: {', '.join(inputs)}."
        )


def _read_globals(found: Habits, script: Path, source: str, module: ast.Module) -> None:
    """Read a script whose settings are global variables, which `--key=value` overrules."""
    for node in module.body:
        if isinstance(node, ast.Assign) and isinstance(node.value, ast.Constant):
            found.flags.append(Flag(f"--{ast.unparse(node.targets[0])}", False, node.value.value))
    found.joins_values = True
    if choice := re.search(r"""^(?:el)?if (\w+) == ["']resume["']""", source, re.M):
        found.resume = f"--{choice[1]}=resume"
    if presets := sorted(script.parent.glob("config*/train*.py")):
        names = ", ".join(file.relative_to(script.parent).as_posix() for file in presets[:5])
        found.notes.append(
            f"Could not tell which settings you use. Put one after the script in script.command: {names}."
        )
