"""What the readers of Kubernetes-style manifests share: the envelope and its metadata."""

import re
from typing import Any, TypeVar

from pydantic import BaseModel

from muster.manifests.checks import names
from muster.manifests.checks.conform import conform
from muster.manifests.parsing.problems import FieldError, Reading, validate
from muster.manifests.readers.annotations import KUEUE_QUEUE, marks_of
from muster.manifests.readers.native import generate_name
from muster.models.job import Job
from muster.values.base import Json, Spec

_M = TypeVar("_M", bound=BaseModel)
_LAST_APPLIED = "kubectl.kubernetes.io/last-applied-configuration"
_METADATA = ("name", "namespace", "labels", "annotations")


class _Envelope(Spec):
    api_version: str
    kind: str
    metadata: Json
    spec: Json
    status: Any = None


def open_manifest(document: Json, spec: type[_M], reading: Reading) -> tuple[Job, _M]:
    """Return a job with the manifest's metadata and no tasks yet, and the manifest's spec."""
    envelope = validate(_Envelope, document)
    metadata = conform(envelope.metadata, "Metadata", "metadata", reading)
    for unknown in metadata.keys() & spec.model_fields.keys():
        raise FieldError(f"metadata.{unknown}", "unknown field here; it belongs under spec")
    annotations = metadata.get("annotations", {})
    annotations.pop(_LAST_APPLIED, None)
    job = Job(
        name=_name(metadata, reading),
        namespace=metadata.get("namespace") or reading.namespace or "default",
        labels=metadata.get("labels"),
        annotations=annotations,
        tasks=[],
    )
    reading.origins |= {field: f"metadata.{field}" for field in _METADATA}
    return job, validate(spec, envelope.spec, "spec")


def _name(metadata: Json, reading: Reading) -> str:
    if not metadata.get("name") and not metadata.get("generateName"):
        raise FieldError("metadata.name", "is required")
    name: str = metadata.get("name") or generate_name(metadata["generateName"], reading)
    if names.is_name(name) or not re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9_.-]{0,252}", name):
        return name
    legal = names.legal_name(name)
    reading.warn("metadata.name", f"{name!r} is not a legal job name, so the job is {legal!r}")
    return legal


def is_held(job: Job, suspend: bool | None) -> bool | None:
    """A job for Kueue is suspended only until its queue admits it, which is not a hold."""
    return True if suspend and KUEUE_QUEUE not in marks_of(job) else None
