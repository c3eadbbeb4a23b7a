"""`/docs` and `/openapi.json`, with an example for the model that is served. They need no other site."""

import html
import json
import shlex
from pathlib import Path
from string import Template

from app.serve.versions import LoadedVersion

PAGE = Template(Path(__file__).with_name("docs.html").read_text())


def example_of(version: LoadedVersion) -> dict[str, object] | None:
    example = version.servable.example
    return None if example is None else {"inputs": [example]}


def request_body(version: LoadedVersion) -> dict[str, object]:
    """Describe the request's body for OpenAPI, since the routes read their bodies themselves."""
    file = {"type": "string", "format": "binary"}
    form = {"type": "object", "properties": {"files": {"type": "array", "items": file}}}
    inputs = {"type": "object", "properties": {"inputs": {"type": "array", "items": {}}}}
    example = {"example": example_of(version)} if example_of(version) else {}
    content = {
        "application/json": {"schema": inputs} | example,
        "multipart/form-data": {"schema": form},
        "application/octet-stream": {"schema": file},
    }
    return {"required": True, "content": content}


def page(version: LoadedVersion, url: str, needs_token: bool) -> str:
    """Render `/docs`, with curl commands for the served model."""
    servable, example = version.servable, example_of(version)
    token = ' -H "Authorization: Bearer $TRAINWAY_TOKEN"' if needs_token else ""
    curl = f"curl {shlex.quote(f'{url}predict')}{token}"
    file = version.reader.sample_file
    commands = [
        f"{curl} --data-binary @{file}",
        f"{curl} -F files=@{file} -F files=@another-{file}",
    ]
    if example:
        body = shlex.quote(json.dumps(example, ensure_ascii=False))
        commands.insert(0, f"{curl} -H 'Content-Type: application/json' -d {body}")
    values = {
        "title": f"{servable.name}/{servable.version}",
        "commands": "\n\n".join(commands),
        "example": json.dumps(example, indent=2, ensure_ascii=False) if example else "",
    }
    return PAGE.substitute({name: html.escape(text, quote=False) for name, text in values.items()})
