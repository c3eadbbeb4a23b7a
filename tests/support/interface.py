"""Describing Trainway's public interface. As a script, it prints that of its own interpreter.

A release's interpreter runs this file, so it imports nothing from the tests.
"""

import importlib
import inspect
import json
import re
import sys
import tempfile
import typing
from functools import cached_property
from pathlib import Path

from pydantic import BaseModel

FLOWS = ("train", "retrain", "evaluate", "predict", "sweep", "scale")
REQUIRED = "(required)"


def parameters_of(function):
    """Each parameter as `name`, `name=default`, `*name` or `**name`, and `*` where Python has it."""
    signature = inspect.signature(function)
    bare = [one.replace(annotation=one.empty) for one in signature.parameters.values()]
    words = []
    for one in bare:
        if one.kind is one.KEYWORD_ONLY and not any(word.startswith("*") for word in words):
            words.append("*")
        words.append(f"{one.name}=<function>" if inspect.isfunction(one.default) else str(one))
    return words


def public_things():
    """What the package offers by name, and the classes of a client's parts, like `client.runs`."""
    import trainway

    names = [name for name in dir(trainway) if not name.startswith("_")]
    things = {name: getattr(trainway, name) for name in names}
    with tempfile.TemporaryDirectory() as home:
        client = trainway.Client(home)
        parts = [name for name, one in vars(type(client)).items() if type(one) is cached_property]
        return things | {f"client.{name}": type(getattr(client, name)) for name in ("runs", *parts)}


def names_in(page):
    """The names that have an entry in docs/api.md."""
    return set(re.findall(r"^#+ `([\w.]+)`$", page, re.M))


def public_names(page):
    """The parameters of each function, class and method that docs/api.md lists. A property has none."""
    found = {}
    for name, value in public_things().items():
        is_made_by_trainway = name.startswith("client.") or name == "RunHandle"
        found[name] = [] if is_made_by_trainway else parameters_of(value)
        if inspect.isclass(value):
            for member, attribute in inspect.getmembers(value):
                if not member.startswith("_"):
                    is_method = inspect.isfunction(attribute)
                    found[f"{name}.{member}"] = parameters_of(attribute) if is_method else []
    listed = names_in(page)
    return {name: parameters for name, parameters in found.items() if name in listed}


def flows():
    """The name and the parameters of each flow, by its entry point."""
    found = {}
    for name in FLOWS:
        flow = getattr(importlib.import_module(f"flows.{name}"), name)
        found[f"flows.{name}.{name}"] = {"name": flow.name, "parameters": parameters_of(flow.fn)}
    return found


def defaults_of(model, prefix=""):
    """The default of each setting, by its dotted key. Sections are not listed themselves."""
    found = {}
    for name, field in model.model_fields.items():
        key = prefix + (field.alias or name)
        kinds = (field.annotation, *typing.get_args(field.annotation))
        classes = [kind for kind in kinds if inspect.isclass(kind) and not typing.get_origin(kind)]
        sections = [kind for kind in classes if issubclass(kind, BaseModel)]
        if sections and typing.get_origin(field.annotation) is not dict:
            found |= defaults_of(sections[0], f"{key}.")
        elif field.is_required():
            found[key] = REQUIRED
        else:
            found[key] = json.loads(json.dumps(field.get_default(call_default_factory=True)))
    return found


def commands_in(page):
    """The flags of each command, from the table in docs/commands.md."""
    found = {}
    for indent, usage in re.findall(r"^\| (&emsp;)?`(.*?)` \|", page, re.M):
        if not indent and usage.startswith("trainway "):
            flags = found[re.match(r"trainway((?: [a-z]+(?= |$))+)", usage)[1].strip()] = []
        elif indent and re.match(r"--?\w", usage):
            flags += re.findall(r"(?:^|, )(--?[\w-]+)", usage)
    return found


def keys_in(value, prefix=""):
    """The dotted path of every key of a JSON value. A list's items share their paths."""
    if isinstance(value, list):
        return {key for item in value for key in keys_in(item, prefix)}
    if isinstance(value, dict):
        below = (keys_in(item, f"{prefix}{name}.") for name, item in value.items())
        return {prefix + name for name in value}.union(*below)
    return set()


if __name__ == "__main__":
    from trainway.spec.model import Spec
    from trainway.targets.profile import Profile

    interface = {
        "names": public_names(Path(sys.argv[1], "docs/api.md").read_text()),
        "flows": flows(),
        "commands": commands_in(Path(sys.argv[1], "docs/commands.md").read_text()),
        "spec": defaults_of(Spec),
        "profile": defaults_of(Profile),
    }
    print(json.dumps(interface))
