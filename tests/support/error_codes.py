"""Finding the errors that the source raises, and their codes."""

import ast
from functools import cache

from tests.support.paths import ROOT

PACKAGES = ("app", "flows", "tasks", "training", "trainway")


@cache
def nodes():
    files = (file for package in PACKAGES for file in sorted((ROOT / package).rglob("*.py")))
    return [(file, node) for file in files for node in ast.walk(ast.parse(file.read_text()))]


def _literals(value):
    found = (node.value for node in ast.walk(value) if isinstance(node, ast.Constant))
    return [text for text in found if isinstance(text, str) and text]


@cache
def class_codes():
    """Return the code that each of Trainway's exception classes sets itself, or else None."""
    classes, found = [node for _, node in nodes() if isinstance(node, ast.ClassDef)], {}
    for _ in range(4):  # as deep as the hierarchy
        for node in classes:
            if node.name == "TrainwayError" or {ast.unparse(base) for base in node.bases} & set(
                found
            ):
                own = (one for one in node.body if isinstance(one, ast.Assign))
                codes = [one.value.value for one in own if ast.unparse(one.targets[0]) == "code"]
                found[node.name] = codes[0] if codes else None
    return found


def constructions():
    """Yield the place, the class and any `code` argument of each error that the source builds."""
    for file, node in nodes():
        if isinstance(node, ast.Call) and (name := ast.unparse(node.func)) in class_codes():
            code = next((one.value for one in node.keywords if one.arg == "code"), None)
            yield f"{file.relative_to(ROOT)}:{node.lineno}", name, code


def all_codes():
    """List every code that is written out in the source."""
    calls = (node for _, node in nodes() if isinstance(node, ast.Call))
    given = (one.value for call in calls for one in call.keywords if one.arg == "code")
    plain = [value for value in given if isinstance(value, ast.Constant | ast.IfExp)]
    written = {text for value in plain for text in _literals(value)}
    return sorted(code for code in written | set(class_codes().values()) if code and "." in code)
