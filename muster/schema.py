"""The JSON Schemas of what callers send and get. `python -m muster.schema` renews their files."""

import json
from pathlib import Path
from typing import Any

from pydantic.json_schema import GenerateJsonSchema

from muster.manifests.readers.short import ShortJob
from muster.models.changes import JobChange
from muster.models.job import Job
from muster.models.status import JobStatus
from muster.values.base import Json, Model
from muster.values.scalars import as_text

MODELS: dict[str, type[Model]] = {"job": Job, "status": JobStatus, "change": JobChange}
FOLDER = Path(__file__).with_name("schemas")


class _Generator(GenerateJsonSchema):
    def field_title_should_be_set(self, schema: Any) -> bool:
        return False

    def function_before_schema(self, schema: Any) -> Json:
        if schema["function"]["function"] is as_text:
            return {"type": ["string", "number", "boolean"]}
        return super().function_before_schema(schema)


def json_schema(name: str) -> Json:
    """The schema of a `job`, a `status` or a `change`."""
    schema = MODELS[name].model_json_schema(schema_generator=_Generator)
    if name == "job":  # The reader turns generateName into a name before the model sees it.
        schema["properties"]["generateName"] = {
            "type": "string",
            "description": "In place of a name: a prefix, which gets a random suffix.",
        }
        schema["required"].remove("name")
        schema["anyOf"] = [{"required": ["name"]}, {"required": ["generateName"]}]
        schema["properties"]["tasks"]["minItems"] = 1
        short = ShortJob.model_json_schema(schema_generator=_Generator)["properties"]
        schema["properties"] |= short
        schema["required"].remove("tasks")
        schema["oneOf"] = [{"required": ["tasks"]}, {"required": ["command"]}]
        schema["dependentRequired"] = {field: ["command"] for field in short if field != "command"}
    return {"$schema": _Generator.schema_dialect, **schema}


if __name__ == "__main__":
    FOLDER.mkdir(exist_ok=True)
    for each in MODELS:
        (FOLDER / f"{each}.json").write_text(json.dumps(json_schema(each), indent=2) + "\n")
