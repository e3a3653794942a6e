"""Builds the job that runs one command line."""

import os
import re
from collections.abc import Collection, Mapping, Sequence
from pathlib import PurePath

from muster.errors import InvalidJob
from muster.manifests.readers.short import DEFAULT_CPU, DEFAULT_IMAGE, protect
from muster.values.base import Json
from muster.values.pod_templates import add_volume, set_grace
from muster.values.scalars import literal
from orchestrator.cli.options import resource_requirements


def name_prefix(program: str) -> str:
    """`/opt/Train_2.sh` gives `train-2-`. Peers' names need it to start with a letter."""
    words = re.sub("[^a-z0-9]+", "-", PurePath(program).stem.lower()).lstrip("-0123456789")
    return f"{words[:24].rstrip('-') or 'job'}-"


def pod_template(
    command: Sequence[str],
    *,
    image: str | None,
    amounts: Mapping[str, str],
    env: Sequence[str],
    workdir: str | None,
    parameters: Collection[str],
    volumes: Sequence[str] = (),
    grace: str | None = None,
) -> Json:
    variables = read_variables(env)
    known = {*variables, *parameters}
    container = {
        "name": "main",
        "image": image or os.environ.get("MUSTER_IMAGE") or DEFAULT_IMAGE,
        "command": [protect(word, known) for word in command],
        "env": [
            {"name": name, "value": literal(value)}
            for name, value in variables.items()
            if value is not None
        ],
        "workingDir": workdir,
        "resources": resource_requirements({"cpu": DEFAULT_CPU, **amounts}),
    }
    template = {"spec": {"containers": [{key: value for key, value in container.items() if value}]}}
    edits = [("--volume", add_volume, text) for text in volumes]
    for option, edit, text in edits + ([("--grace", set_grace, grace)] if grace else []):
        try:
            edit(template, text)
        except ValueError as error:
            raise InvalidJob(f"{option}: {error}") from None
    return template


def is_shell(program: str) -> bool:
    """A shell would keep SIGTERM from the programs that it runs."""
    return re.fullmatch(r"(ba|da|k|z|a)?sh|.*\.(ba)?sh", PurePath(program).name) is not None


def warning_of(text: str) -> Json:
    signal, at, before = text.partition("@")
    if not at:
        raise InvalidJob(f"--signal: expected NAME@DURATION, such as USR1@5m, not {text!r}")
    return {"signal": signal, "before": before}


def sweep_of(array: str | None, parameters: Sequence[str], max_parallel: int | None) -> Json | None:
    sweep: Json = {}
    if array is not None:
        sweep["indexes"], percent, cap = array.partition("%")
        if percent and (max_parallel is not None or not re.fullmatch("[0-9]{1,9}", cap)):
            raise InvalidJob("--array: write the cap once, as in 1-100%10 or with --max-parallel")
        max_parallel = int(cap) if percent else max_parallel
    for text in parameters:
        name, equals, values = text.partition("=")
        if not (equals and values):
            raise InvalidJob(f"--sweep: {text!r} is not NAME=VALUE,VALUE,...")
        sweep.setdefault("parameters", {}).setdefault(name, []).extend(values.split(","))
    if max_parallel is not None and not sweep:
        raise InvalidJob("--max-parallel needs --array or --sweep")
    return {**sweep, "maxParallel": max_parallel} if sweep else None


def read_variables(options: Sequence[str]) -> dict[str, str | None]:
    """None stands for the shell's value, which must stay out of the job."""
    parts = (text.partition("=") for text in options)
    return {name: value if equals else None for name, equals, value in parts}
