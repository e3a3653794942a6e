"""Reads the hub's one JSON object, and turns it into a job."""

import hashlib
import json
import re
from typing import Annotated, Any

from pydantic import (
    AfterValidator,
    BaseModel,
    Field,
    ValidationError,
    ValidationInfo,
    field_validator,
)

from muster.errors import InvalidJob
from muster.manifests import read_job
from muster.manifests.checks.names import MAX_NAME, is_label_value, is_name, legal_name
from muster.manifests.parsing.problems import nearest
from muster.models.job import Job
from muster.values.base import Json
from muster.values.quantity import check_unit, parse_quantity
from muster.values.scalars import Count, Positive, Text, literal
from orchestrator.settings import Settings
from workflows.common.undecodable import UndecodablePayload

_PREFIX = "session-"
_DIGEST_LENGTH = 12
_DIGEST = re.compile(rf"--[0-9a-f]{{{_DIGEST_LENGTH}}}$")
_KEYS = "agent-hub.muster.sh"
_DEMONSTRATION = 'echo "Session job $MUSTER_JOB started"; sleep 1; echo "Session job finished"'
_LEAST_TTL_SECONDS = 10
"""The logs are read after the job has ended, so its pods must outlive it a little."""


def _quantity(text: str, field: ValidationInfo) -> str:
    if parse_quantity(text) < 0:
        raise ValueError(f"{text} is negative")
    return check_unit(str(field.field_name), text)


Quantity = Annotated[Text, AfterValidator(_quantity)]


class SessionRequest(BaseModel, extra="allow"):
    """The argument of the hub's activity."""

    session_id: Text = ""
    workflow_id: Text = ""
    job_name: Text = ""
    queue: Text = ""
    image: str = ""
    cpu: Quantity = ""
    memory: Quantity = ""
    command: list[Text] = Field(default_factory=list)
    env: dict[str, Any] = Field(default_factory=dict)
    min_member: Positive = 1
    parallelism: Positive = 1
    completions: Positive = 1
    wait: bool = True
    timeout_seconds: float | None = Field(default=None, ge=0, allow_inf_nan=False)
    ttl_seconds_after_finished: Count | None = None
    tenant: Text = ""
    user: Text = ""

    @field_validator("command", mode="before")
    @classmethod
    def _under_a_shell(cls, command: object) -> object:
        if not isinstance(command, str | list):
            raise ValueError("expected a string for /bin/sh, or a list of words")
        if not (command if isinstance(command, str) else "".join(map(str, command[:1]))).strip():
            raise ValueError("is empty; leave it out to run the demonstration")
        return ["/bin/sh", "-c", command] if isinstance(command, str) else command

    @property
    def warnings(self) -> list[str]:
        return [f"{key[:80]}: unknown key, ignored" for key in self.model_extra or ()]

    def job(self, settings: Settings, fallback_id: str) -> Job:
        identity = self.session_id or self.workflow_id or self.job_name or fallback_id
        recorded = {"session": identity, "tenant": self.tenant, "user": self.user}
        exact = {f"{_KEYS}/{key}": value for key, value in recorded.items() if value}
        metadata = {
            "annotations": exact,
            "labels": {k: v if is_label_value(v) else legal_name(v) for k, v in exact.items()},
        }
        # A gang that is bigger than its pods could never start, so the pods follow the gang.
        size = max(self.min_member, self.parallelism)
        ttl = self.ttl_seconds_after_finished
        task = {
            "name": "main",
            "replicas": size,
            "completions": self.completions if self.completions > size else None,
            "template": {"metadata": metadata, "spec": {"containers": [self._container(settings)]}},
        }
        document = {
            "name": job_name(identity),
            "namespace": settings.hub_namespace,
            "queue": self.queue or settings.hub_queue,
            "tasks": [task],
            "ttlSecondsAfterFinished": None if ttl is None else max(ttl, _LEAST_TTL_SECONDS),
            "peers": False,
            **metadata,
        }
        return read_job(document, suffix="")[0]

    def _container(self, settings: Settings) -> Json:
        amounts = {
            "cpu": self.cpu or settings.hub_cpu,
            "memory": self.memory or settings.hub_memory,
        }
        return {
            "name": "session",
            "image": self.image or settings.hub_image,
            "command": [*map(literal, self.command or ["/bin/sh", "-c", _DEMONSTRATION])],
            "env": [{"name": k, "value": literal(_text(v))} for k, v in sorted(self.env.items())],
            "resources": {"requests": amounts, "limits": amounts},
        }


def read_request(arguments: tuple[object, ...]) -> SessionRequest:
    """A null counts as absent, as does an empty text other than `command`. Raises InvalidJob."""
    if arguments and isinstance(arguments[0], UndecodablePayload):
        raise InvalidJob(str(arguments[0]))
    if len(arguments) != 1 or not isinstance(payload := arguments[0], dict):
        raise InvalidJob("the activity takes one argument, a JSON object")
    for key in sorted(payload.keys() - SessionRequest.model_fields):
        if close := nearest(key, SessionRequest.model_fields, 0.85):
            raise InvalidJob(f"{key}: unknown key; did you mean {close!r}?")
    given = {
        key: value
        for key, value in payload.items()
        if value is not None and (value != "" or key == "command")
    }
    try:
        return SessionRequest.model_validate(given)
    except ValidationError as error:
        problem = error.errors()[0]
        where = ".".join(map(str, problem["loc"]))
        raise InvalidJob(f"{where}: {problem['msg'].removeprefix('Value error, ')}") from None


def job_name(identity: str) -> str:
    """An id that had to change gets a digest, and so does one that could pass for such a name."""
    name = _PREFIX + identity
    if is_name(name) and not _DIGEST.search(name):
        return name
    digest = hashlib.sha256(identity.encode(errors="surrogatepass")).hexdigest()[:_DIGEST_LENGTH]
    likeness = re.sub("[^a-z0-9]", "-", name.lower())[: MAX_NAME - _DIGEST_LENGTH - 2]
    return f"{likeness.rstrip('-')}--{digest}"


def _text(value: object) -> str:
    if isinstance(value, dict | list):
        return json.dumps(value, sort_keys=True)
    return "" if value is None else str(value)
