"""`muster schema`."""

from enum import StrEnum
from typing import Annotated

import typer

from orchestrator.cli.options import Format, Output
from orchestrator.cli.terminal import print_json


class Subject(StrEnum):
    """The documents that have a published JSON Schema."""

    JOB = "job"
    STATUS = "status"
    CHANGE = "change"


def schema(
    of: Annotated[Subject, typer.Argument(help="What to describe.")] = Subject.JOB,
    output: Output = Format.JSON,
) -> None:
    """Print the JSON Schema of a job, of its status, or of a change to it."""
    from muster.schema import json_schema

    print_json(json_schema(of))
