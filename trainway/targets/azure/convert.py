"""Turning a command job's YAML, as `az ml job create` takes it, into a spec for the recipe `script`."""

from __future__ import annotations

import os
import re
import shlex
from pathlib import Path
from typing import Any

from trainway.core.errors import BadInput
from trainway.spec import yaml_text
from trainway.spec.fields import to_name
from trainway.spec.migrations import Tree

READ = {
    "$schema",
    "type",
    "name",
    "display_name",
    "experiment_name",
    "description",
    "code",
    "command",
    "inputs",
    "outputs",
    "environment",
    "environment_variables",
    "resources",
    "distribution",
    "limits",
    "tags",
    "compute",
}
LAUNCHERS = (
    ["torchrun"],
    ["accelerate", "launch"],
    ["python", "-m", "torch.distributed.run"],
    ["python", "-m", "torch.distributed.launch"],
)
SHELL = re.compile(r"&&|\|\|?|;|\s[<>]|\n|\$(?!\{\{)")


class Conversion:
    """The conversion of one job's YAML file.

    `spec` is the result, with paths relative to `base`; `notes` says what was changed or left.
    """

    def __init__(self, file: Path, base: Path) -> None:
        self.job, self.folder, self.base = (
            yaml_text.read_file(file),
            file.absolute().parent,
            base.absolute(),
        )
        self.notes: list[str] = []
        if (
            not isinstance(self.job.get("command"), str)
            or self.job.get("type", "command") != "command"
        ):
            raise BadInput(
                f"{file} is not a command job.",
                "It needs a `command`, and no other `type`.",
                code="azure.not_a_command_job",
            )
        name = to_name(str(self.job.get("experiment_name") or file.stem))
        self.spec: Tree = {"name": name, "recipe": "script", "script": {}, "compute": {}}
        self.spec["script"]["code"] = self._path(self._path_in(self.job.get("code") or ".", "code"))
        self._distribution()
        self.spec["script"]["command"] = self._command()
        self._environment(self.job.get("environment"))
        for theirs, ours in (("environment_variables", "env"), ("tags", "tags")):
            if self.job.get(theirs):
                self.spec[ours] = self.job[theirs]
        if seconds := self._section("limits").get("timeout"):
            self.spec["compute"]["time_limit"] = f"{seconds}s"
        if self.job.get("compute"):
            self.notes.append(
                f"Name {str(self.job['compute']).removeprefix('azureml:')} as the profile's `cluster`."
            )
        self.notes += [
            f"{key} has no counterpart, and is left out." for key in sorted(set(self.job) - READ)
        ]

    def _section(self, key: str) -> Tree:
        if not isinstance(section := self.job.get(key) or {}, dict):
            raise BadInput(
                f"{key} is {section!r}, and should be a mapping.", code="azure.malformed_job"
            )
        return section

    def _path_in(self, value: Any, key: str) -> str:
        """Read a path that may be given under one of the schema's obsolete keys."""
        if not isinstance(value, dict):
            return str(value)
        for old in ("local_path", "dataset", "folder", "file"):
            if old in value:
                self.notes.append(f"{key}.{old} is obsolete, and is read as a path.")
                return self._path_in(value[old], f"{key}.{old}")
        if "path" not in value:
            raise BadInput(f"{key} has no path.", code="azure.malformed_job")
        return str(value["path"])

    def _path(self, text: str) -> str:
        if re.match(r"azureml:|\w+://", text):
            return text
        return os.path.relpath(self.folder / text.removeprefix("file:"), self.base)

    def _distribution(self) -> None:
        given, compute = self._section("distribution"), self.spec["compute"]
        compute["nodes"] = self._section("resources").get("instance_count", "1")
        if "process_count_per_node" in given:
            self.notes.append(
                "process_count_per_node is obsolete, and is read as process_count_per_instance."
            )
        compute["processes_per_node"] = given.get(
            "process_count_per_instance", given.get("process_count_per_node", "1")
        )
        if str(given.get("type")).lower() == "mpi":
            compute["launcher"] = "mpiexec"
        elif str(given.get("type")).lower() == "tensorflow":
            compute["launcher"], self.spec["script"]["tf_config"] = "none", True
            if str(given.get("parameter_server_count", 0)) != "0":
                raise BadInput(
                    "distribution.parameter_server_count has no counterpart: every rank is a worker.",
                    code="azure.parameter_servers",
                )
            if (workers := str(given.get("worker_count"))).isdecimal() and str(
                compute["nodes"]
            ).isdecimal():
                compute["processes_per_node"] = str(max(1, int(workers) // int(compute["nodes"])))
        for key in sorted(set(self._section("resources")) - {"instance_count"}):
            self.notes.append(f"resources.{key} belongs in the profile, and is left out.")

    def _command(self) -> str:
        # Inside `>-`, a backslash ends no line.
        line = re.sub(r"\\\s+", " ", self.job["command"].strip())
        line = re.sub(r"\$\[\[(.*?)\]\]", r"\1", line)
        line = re.sub(
            r"\$\{\{\s*(\w+)\.([\w.-]+)\s*\}\}", lambda m: self._placeholder(m[1], m[2]), line
        )
        try:
            words = shlex.split(line)
        except ValueError as error:
            raise BadInput(
                f"The command cannot be read: {str(error).lower()}.",
                code="azure.unreadable_command",
            ) from None
        if start := next((start for start in LAUNCHERS if words[: len(start)] == start), None):
            words = self._without_launcher(words[len(start) :])
            self.spec["compute"]["launcher"] = "accelerate" if "accelerate" in start else "torchrun"
        if found := SHELL.search(" ".join(words)) or re.search(r"\n", line):
            raise BadInput(
                f"The command has {found[0].strip() or 'a second line'}, and no shell reads a spec's.",
                "Move installs to the environment, and the rest into a script that each rank runs.",
                code="azure.shell_in_command",
            )
        return " ".join(w if re.fullmatch(r"[\w{}/=.,:-]+", w) else shlex.quote(w) for w in words)

    def _without_launcher(self, words: list[str]) -> list[str]:
        """Move a launcher's options into the spec, and return the command for each rank."""
        compute, params = self.spec["compute"], self.spec["script"].get("params", {})
        is_program = (
            n for n, w in enumerate(words) if w.endswith((".py", ".sh")) or w in ("-m", "--module")
        )
        if (end := next(is_program, None)) is None:
            raise BadInput(
                "The launcher's command names no .py or .sh file, and no module.",
                code="azure.no_program",
            )
        interpreter = ["bash" if words[end].endswith(".sh") else "python"]
        for given in " ".join(["", *words[:end]]).split(" --")[1:]:
            name, value = [*re.split(r"[= ]", given, maxsplit=1), ""][:2]
            key, value = name.replace("-", "_"), str(params.get(value.strip("{}"), value))
            if key == "nproc_per_node":
                compute["processes_per_node"] = value if value.isdecimal() else "auto"
            elif key == "num_processes" and value.isdecimal() and str(compute["nodes"]).isdecimal():
                compute["processes_per_node"] = str(max(1, int(value) // int(compute["nodes"])))
            elif key == "config_file":
                compute["accelerate_config"] = os.path.join(self.spec["script"]["code"], value)
            elif not re.search(
                r"node|machine|master|main_|rdzv|gpu|standalone|no_python|use_env", key
            ):
                compute.setdefault("launcher_args", []).append(
                    f"--{name}={value}" if value else f"--{name}"
                )
        return [*interpreter, words[end].replace("--module", "-m"), *words[end + 1 :]]

    def _placeholder(self, kind: str, name: str) -> str:
        """Translate `${{KIND.NAME}}` into the spec's placeholder, and add the setting that fills it."""
        if kind == "outputs":
            return "{output}" if len(self._section("outputs")) < 2 else f"{{output}}/{name}"
        if kind != "inputs":
            self.notes.append(
                f"{kind}.{name} is not an expression of Azure's, and is read as the node count."
            )
            return str(self.spec["compute"]["nodes"])
        if name not in self._section("inputs"):
            raise BadInput(
                f"The command uses inputs.{name}, which the job does not have.",
                code="azure.no_such_input",
            )
        value = self.job["inputs"][name]
        value = value.get("default", value) if isinstance(value, dict) else value
        if not isinstance(value, dict):
            key = f"{name}_value" if name in ("data", "output", "model") else name
            self.spec["script"].setdefault("params", {})[key] = value
            return f"{{{key}}}"
        source = self._path(self._path_in(value, f"inputs.{name}"))
        if self.spec.setdefault("data", {"source": source})["source"] != source:
            raise BadInput(
                f"inputs.{name} is a second data input, and a spec has one.",
                "Put them in one folder.",
                code="azure.several_data_inputs",
            )
        if source.startswith("azureml://"):
            self.notes.append(f"Register {source} as a data asset, and name that as data.source.")
        if value.get("type") != "uri_file":
            return "{data}"
        if source.startswith("azureml:"):
            self.notes.append(f"Put the name of the file in {source} for FILE in the command.")
        return f"{{data}}/{'FILE' if source.startswith('azureml:') else source.rpartition('/')[2]}"

    def _environment(self, given: Any) -> None:
        if isinstance(given, str) and given.startswith("file:"):
            self.notes.append(f"Name what {given} holds as the spec's environment.")
        elif isinstance(given, str):
            self.spec["environment"] = {"image": given}
        elif isinstance(given, dict) and given.get("build"):
            name = (
                given["build"].get("dockerfile_path", "Dockerfile")
                if isinstance(given["build"], dict)
                else "Dockerfile"
            )
            self.spec["environment"] = {
                "dockerfile": self._path(f"{self._path_in(given['build'], 'build')}/{name}")
            }
        elif isinstance(given, dict) and isinstance(given.get("conda_file"), str):
            self.spec["environment"] = {"conda": self._path(given["conda_file"])}
            if "image" in given:
                self.notes.append(f"Name {given['image']} as the profile's `base_image`.")
        elif isinstance(given, dict) and "image" in given:
            self.spec["environment"] = {"image": given["image"]}
            if "conda_file" in given:
                self.notes.append(
                    "Move the inline conda_file to a file, and name it as environment.conda."
                )
