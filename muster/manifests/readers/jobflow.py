"""Reads Volcano's JobFlow, and the JobTemplates that its steps name."""

import json
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

from pydantic import Field

from muster.manifests.checks import names
from muster.manifests.checks.rules import find_cycle
from muster.manifests.checks.templates import read_template
from muster.manifests.parsing.problems import FieldError, Reading, suggest
from muster.manifests.parsing.values import resolve
from muster.manifests.readers.envelope import open_manifest
from muster.manifests.readers.native import finish
from muster.manifests.readers.volcano import read_volcano_job
from muster.models.flows import Flow, FlowStep
from muster.models.job import Job
from muster.values.base import Json, Spec

JOB_FLOW = ("flow.volcano.sh/v1alpha1", "JobFlow")
_MOST_STEPS = 200
_MOST_BYTES = 3 << 19
"""A flow is one workflow argument, and Temporal's limit for that is 2 MiB."""
_DOMAINS_THAT_JOBS_READ = ("muster.sh", "volcano.sh", "lsf.ibm.com")
_MERGED_BY = {
    "tasks": ("name",),
    "containers": ("name",),
    "initContainers": ("name",),
    "env": ("name",),
    "volumes": ("mountPath", "name"),
    "volumeMounts": ("mountPath",),
}


class _Prerequisites(Spec):
    targets: list[str] = Field(default_factory=list)
    probe: Any = None


class _Patch(Spec):
    spec: Json | None = None
    job_spec: Json | None = None


class _Step(Spec):
    name: str
    depends_on: _Prerequisites = Field(default_factory=_Prerequisites)
    patch: _Patch = Field(default_factory=_Patch)


class _FlowSpec(Spec):
    flows: list[_Step] = Field(min_length=1, max_length=_MOST_STEPS)
    job_retain_policy: Literal["retain", "delete"] = "retain"


@dataclass
class FlowManifest:
    """A checked JobFlow. Templates that its input lacks are looked up when it is submitted."""

    name: str
    namespace: str
    steps: list[Json]
    """Each has a `name`, `dependsOn.targets` and `patch.spec`."""
    templates: dict[str, Json] = field(default_factory=dict)
    """The specs of JobTemplates, by name."""

    @property
    def missing(self) -> list[str]:
        return [step["name"] for step in self.steps if step["name"] not in self.templates]

    @property
    def documents(self) -> list[Json]:
        """What a client sends for it."""
        specs = [("JobTemplate", name, spec) for name, spec in self.templates.items()]
        return [
            {
                "apiVersion": JOB_FLOW[0],
                "kind": kind,
                "metadata": {"name": name, "namespace": self.namespace},
                "spec": spec,
            }
            for kind, name, spec in [*specs, ("JobFlow", self.name, {"flows": self.steps})]
        ]

    def jobs(self, warnings: list[str]) -> dict[str, Job]:
        """The job of each step whose template is known. Raises InvalidJob."""
        known = [step for step in self.steps if step["name"] in self.templates]
        return {step["name"]: self._job(step, warnings) for step in known}

    def resolved(self, stored: Mapping[str, Json], warnings: list[str]) -> tuple[Flow, list[Job]]:
        """Complete it with the namespace's stored templates. Raises InvalidJob."""
        with Reading(f"JobFlow {self.name}").locate():
            for name in self.missing:
                if name not in stored:
                    where = f"neither in the input nor in namespace {self.namespace}"
                    raise FieldError("spec.flows", f"the JobTemplate {name!r} is {where}")
                self.templates[name] = stored[name]
            jobs = self.jobs(warnings)
            steps = [
                FlowStep(name=name, job=job.to_json(), depends_on=step["dependsOn"]["targets"])
                for (name, job), step in zip(jobs.items(), self.steps, strict=True)
            ]
            flow = Flow(name=self.name, namespace=self.namespace, steps=steps)
            if len(json.dumps(flow.to_json())) > _MOST_BYTES:
                raise FieldError(
                    "", f"its jobs' JSON may be at most {_MOST_BYTES >> 10} KiB in all"
                )
        return flow, list(jobs.values())

    def _job(self, step: Json, warnings: list[str]) -> Job:
        reading = Reading(f"JobFlow {self.name}, step {step['name']}", warnings=warnings)
        document = {
            "apiVersion": "batch.volcano.sh/v1alpha1",
            "kind": "Job",
            "metadata": {
                "name": f"{self.name}-{step['name']}",
                "namespace": self.namespace,
                "labels": {"muster.sh/flow": self.name},
            },
            "spec": _patched(self.templates[step["name"]], step["patch"]["spec"]),
        }
        with reading.locate():
            return finish(read_volcano_job(document, reading), reading)


def read_job_flow(document: Json, reading: Reading) -> FlowManifest:
    outer, spec = open_manifest(document, _FlowSpec, reading)
    names.check_name(outer.name, "metadata.name")
    names.check_name(outer.namespace, "metadata.namespace")
    if spec.job_retain_policy == "delete":
        reading.warn("spec.jobRetainPolicy", "is ignored; each job stays until its TTL")
    warn_of_annotations(outer.annotations or {}, reading)
    known = [step.name for step in spec.flows]
    steps = []
    for position, step in enumerate(spec.flows):
        path, targets = f"spec.flows[{position}]", step.depends_on.targets
        if known.index(step.name) != position:
            raise FieldError(f"{path}.name", f"two steps are named {step.name!r}")
        if step.depends_on.probe:
            cause = "is not supported; a step waits until its targets have succeeded"
            raise FieldError(f"{path}.dependsOn.probe", cause)
        for target in sorted(set(targets) - set(known)):
            cause = f"there is no step {target!r}; {suggest(target, known)}"
            raise FieldError(f"{path}.dependsOn.targets", cause)
        patch = plain_spec(step.patch.spec or step.patch.job_spec or {}, f"{path}.patch", reading)
        steps.append(
            {"name": step.name, "dependsOn": {"targets": targets}, "patch": {"spec": patch}}
        )
    if cycle := find_cycle({step.name: step.depends_on.targets for step in spec.flows}):
        raise FieldError("spec.flows", f"the steps form a cycle: {cycle}")
    return FlowManifest(outer.name, outer.namespace, steps)


def warn_of_annotations(annotations: Mapping[str, str], reading: Reading) -> None:
    """As in Volcano, a job takes only the spec of its template, and nothing of its flow."""
    for key in annotations:
        if key.partition("/")[0] in _DOMAINS_THAT_JOBS_READ:
            cause = "is ignored; a flow's jobs take only their template's spec"
            reading.warn(f"metadata.annotations[{key}]", cause)


def plain_spec(spec: Json, path: str, reading: Reading) -> Json:
    """A Volcano Job's spec as JSON, in which unquoted text such as `1.10` keeps its spelling."""
    tasks = spec.get("tasks")
    for position, task in enumerate(tasks if isinstance(tasks, list) else ()):
        if isinstance(task, dict) and "template" in task:
            where = f"{path}.tasks[{position}].template"
            task["template"] = read_template(task["template"], where, reading)
    plain: Json = resolve(spec)
    return plain


def _patched(base: Any, patch: Any, name: str = "") -> Any:
    """As in Volcano, tasks, containers and the like merge by name, and plugins' options add up."""
    if isinstance(base, dict) and isinstance(patch, dict):
        return base | {
            key: _patched(base.get(key), value, "options" if name == "plugins" else key)
            for key, value in patch.items()
        }
    if not (isinstance(base, list) and isinstance(patch, list)):
        return patch
    if name == "options":
        return [*base, *patch]
    if name not in _MERGED_BY or not all(isinstance(each, dict) for each in (*base, *patch)):
        return patch
    merged = list(base)
    for position, entry in enumerate(patch):
        # An entry that names nothing patches the one in its own position.
        key = next((key for key in _MERGED_BY[name] if key in entry), None)
        same = (at for at, each in enumerate(base) if key and each.get(key) == entry[key])
        at = next(same, len(merged)) if key else position
        whole = at >= len(merged) or name in ("env", "volumes")
        merged[at : at + 1] = [entry if whole else _patched(merged[at], entry)]
    return merged
