"""Reads the short job, which gives one command in place of tasks and their pod templates."""

import re
from collections.abc import Collection
from functools import partial
from typing import Annotated, Any

from pydantic import AfterValidator, Field, field_validator

from muster.manifests.parsing.problems import FieldError, Reading, suggest, validate
from muster.models.job import Job
from muster.values.base import Json, Spec
from muster.values.quantity import check_unit
from muster.values.scalars import Count, Positive, Text, literal

DEFAULT_IMAGE = "python:3.11-slim"
DEFAULT_CPU = "1"
GPU = "nvidia.com/gpu"
_CONTAINER = "tasks[0].template.spec.containers[0]"
_JOB_FIELDS = sorted(
    {"generateName", *Job.model_fields, *(each.alias or "" for each in Job.model_fields.values())}
)
_REFERENCE = re.compile(r"\$(?:\((\w+)\))?")


class ShortJob(Spec):
    """The fields that may stand in place of `tasks`."""

    command: list[Text] | str = Field(
        description="A string runs under /bin/sh, and a list runs as it is."
    )
    image: str | None = Field(default=None, description=f"Default: {DEFAULT_IMAGE}.")
    replicas: Positive | None = Field(default=None, description="Pods, which start together.")
    cpu: Annotated[Text, AfterValidator(partial(check_unit, "cpu"))] | None = Field(
        default=None, description=f"For each pod. Default {DEFAULT_CPU}."
    )
    memory: Annotated[Text, AfterValidator(partial(check_unit, "memory"))] | None = None
    gpu: Count | None = None
    env: dict[str, Text] | None = None

    @field_validator("command")
    @classmethod
    def _not_empty(cls, command: list[str] | str) -> list[str] | str:
        if not "".join(command).strip():
            raise ValueError("must not be empty")
        return command


def is_short(document: Json) -> bool:
    return bool(document.keys() & {"command", "image"})


def expand(document: Json, reading: Reading) -> Json:
    """The same job with `tasks`."""
    given = {key: value for key, value in document.items() if key in ShortJob.model_fields}
    if "tasks" in document:
        cause = "stands in place of tasks; with tasks, it belongs in their pod templates"
        raise FieldError(next(iter(given)), cause)
    for key in sorted(document.keys() - {*given, *_JOB_FIELDS}):
        raise FieldError(
            key, f"unknown field; {suggest(key, [*ShortJob.model_fields, *_JOB_FIELDS])}"
        )
    short = validate(ShortJob, given)
    reading.origins |= {f"{_CONTAINER}.{field}": field for field in ("command", "image", "env")}
    reading.origins["tasks[0].replicas"] = "replicas"
    # A profile's image and size must not lose to the defaults.
    image, cpu = (None, None) if document.get("profile") else (DEFAULT_IMAGE, DEFAULT_CPU)
    gpus = {GPU: short.gpu and str(short.gpu)}
    amounts = _given({"cpu": short.cpu or cpu, "memory": short.memory, **gpus})
    variables = short.env or {}
    container = {
        "name": "main",
        "image": short.image or image,
        "command": _command(short.command, {*variables, *_parameters(document)}),
        "env": [{"name": name, "value": literal(value)} for name, value in variables.items()],
        "resources": _given({"requests": amounts, "limits": _given(gpus)}),
    }
    template = {"spec": {"containers": [_given(container)]}}
    task = {"name": "worker", "replicas": short.replicas or 1, "template": template}
    return {key: value for key, value in document.items() if key not in given} | {"tasks": [task]}


def protect(word: str, known: Collection[str]) -> str:
    """Kubernetes would turn `$$` into `$`. Only `$(NAME)` of the job's own variables expands."""

    def protected(match: re.Match[str]) -> str:
        name = match[1]
        expands = name and (name in known or name.startswith("MUSTER_"))
        return match[0] if expands else literal(match[0])

    return _REFERENCE.sub(protected, word)


def _command(command: list[str] | str, known: Collection[str]) -> list[str]:
    if isinstance(command, str):
        # The shell reads the variables itself. Pasted into its script, a value could act as code.
        return ["/bin/sh", "-c", literal(command)]
    return [protect(word, known) for word in command]


def _parameters(document: Json) -> Collection[str]:
    sweep = document.get("sweep")
    parameters = sweep.get("parameters") if isinstance(sweep, dict) else None
    return parameters if isinstance(parameters, dict) else ()


def _given(fields: dict[str, Any]) -> Json:
    return {key: value for key, value in fields.items() if value}
