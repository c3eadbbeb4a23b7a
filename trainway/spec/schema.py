"""Settings as a JSON Schema, so that editors complete and check them."""

from __future__ import annotations

from typing import Any

from pydantic import BaseModel
from pydantic.json_schema import GenerateJsonSchema

from trainway.spec.load import SECTIONS
from trainway.spec.model import Spec

JsonSchema = dict[str, Any]


class _AsWritten(GenerateJsonSchema):
    """A generator of schemas that accept values as they are written in YAML."""

    def str_schema(self, schema: Any) -> JsonSchema:
        """Accept numbers and booleans where text is wanted, since `0.01` and `true` are read as text."""
        return super().str_schema(schema) | {"type": ["string", "number", "boolean"]}

    def field_title_should_be_set(self, schema: Any) -> bool:
        return False

    def default_schema(self, schema: Any) -> JsonSchema:
        """Leave out a section's default, since its settings show their own."""
        if isinstance(schema.get("default"), BaseModel):
            return self.generate_inner(schema["schema"])
        return super().default_schema(schema)


def json_schema(model: type[BaseModel]) -> JsonSchema:
    schema = model.model_json_schema(schema_generator=_AsWritten)
    if model is Spec:
        del schema["required"]  # only `name`, which a file has of its own
        for name in SECTIONS:  # a heading with nothing under it
            schema["properties"][name] = {"anyOf": [schema["properties"][name], {"type": "null"}]}
    return {"$schema": _AsWritten.schema_dialect, **schema}
