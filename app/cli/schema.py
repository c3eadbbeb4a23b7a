"""`schema`."""

from __future__ import annotations

import json
from argparse import Namespace

from app.cli.output import Output
from trainway.spec.model import Spec
from trainway.spec.schema import json_schema
from trainway.targets.profile import Profile


def schema(arguments: Namespace, output: Output) -> None:
    found = json_schema(Profile if arguments.profile else Spec)
    output.result(found, lambda: output.line(json.dumps(found, indent=1)))
