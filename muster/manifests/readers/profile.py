"""Reads a Profile (`muster.sh/v1alpha1`): a named pod template with defaults for jobs."""

import re
from typing import Any

from pydantic import Field

from muster.lsf.application import read_parameter
from muster.lsf.request import LsfRequest
from muster.manifests.checks.conform import conform
from muster.manifests.checks.templates import read_template
from muster.manifests.parsing.problems import FieldError, Reading, join, suggest, validate
from muster.models.job import Job
from muster.values.base import Json, Spec
from muster.values.scalars import Count, Positive, Text

_NOT_DEFAULTS = ("name", "namespace", "tasks", "minAvailable", "minSuccess", "sweep", "profile")
_DEFAULTS = [str(f.alias) for f in Job.model_fields.values() if f.alias not in _NOT_DEFAULTS]
_PLACEHOLDER = re.compile(r"__(NAME|BATCHID|MEMORYLIMIT|MEMORYREQUEST|COMMAND)_PLACEHOLDER__")


class _Spec(Spec):
    description: str | None = None
    template: Json = Field(default_factory=dict)
    defaults: Json = Field(default_factory=dict, description="Native job fields.")
    sizes: list[Positive] | None = Field(default=None, description="The allowed gang sizes.")
    max_requeue: Count | None = Field(default=None, description="No job may ask for more.")
    lsf: dict[str, Text] = Field(default_factory=dict, description="lsb.applications parameters.")


class Profile(_Spec):
    """A profile that has been read: its `lsf` parameters are folded into the other fields."""

    name: str

    @property
    def stored(self) -> Json:
        """The spec to keep in Kubernetes, which reads back as this profile."""
        return self.model_dump(mode="json", exclude={"name"}, exclude_defaults=True)


def parse_profile(document: Json, reading: Reading) -> Profile:
    metadata = conform(document.get("metadata", {}), "Metadata", "metadata", reading)
    for field in sorted(document.keys() - {"apiVersion", "kind", "metadata", "spec", "status"}):
        raise FieldError(join("", field), f"unknown field; {suggest(field, ['spec'])}")
    spec = validate(_Spec, document.get("spec", {}), "spec")
    pod = {key: value for key, value in spec.template.items() if key not in ("apiVersion", "kind")}
    template = read_template(_without_placeholders(pod), "spec.template", reading)
    request = LsfRequest(template=template)
    for name, value in spec.lsf.items():
        try:
            read_parameter(request, name, value)
        except ValueError as error:
            raise FieldError(join("spec.lsf", name), str(error)) from None
    for warning in request.warnings:
        reading.warn("spec.lsf", warning)
    for name in spec.defaults:
        if name not in _DEFAULTS:
            cause = f"is not a field that a profile can default; {suggest(name, _DEFAULTS)}"
            raise FieldError(join("spec.defaults", name), cause)
    cap = request.fields.pop("maxRequeue", None)
    defaults = request.fields | spec.defaults
    for name, value in request.fields.items():
        if isinstance(value, dict) and isinstance(defaults[name], dict):
            defaults[name] = value | defaults[name]
    typed = validate(Job, {"name": "", "tasks": [], **defaults}, "spec.defaults").to_json()
    return Profile(
        name=metadata.get("name", ""),
        description=spec.description or spec.lsf.get("DESCRIPTION"),
        template=request.template,
        defaults={name: typed[name] for name in defaults},
        sizes=spec.sizes or request.sizes,
        max_requeue=cap if spec.max_requeue is None else spec.max_requeue,
    )


def _without_placeholders(value: Any) -> Any:
    """LSF's templates mark where the job's name, memory and command go. Muster needs no marks."""
    if isinstance(value, dict):
        kept = ((key, item) for key, item in value.items() if not _is_placeholder(item))
        return {key: _without_placeholders(item) for key, item in kept}
    if isinstance(value, list):
        return [_without_placeholders(item) for item in value]
    return value


def _is_placeholder(value: Any) -> bool:
    if isinstance(value, list):
        return any(map(_is_placeholder, value))
    return isinstance(value, str) and _PLACEHOLDER.fullmatch(value) is not None
