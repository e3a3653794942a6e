"""Reads Kubeflow Trainer's TrainJob, as the JobSet that its runtime and it make together."""

import copy
import math
from typing import Any, Literal

from pydantic import Field

from muster.manifests.checks.conform import conform
from muster.manifests.parsing.problems import FieldError, Reading, suggest, validate
from muster.manifests.readers.envelope import open_manifest
from muster.manifests.readers.jobset import read_jobset
from muster.models.job import Job
from muster.values.base import Json, Spec
from muster.values.pod_templates import section
from muster.values.quantity import parse_quantity
from muster.values.scalars import Positive, Text

TRAINER = "trainer.kubeflow.org/v1alpha1"
RUNTIME_KINDS = {(TRAINER, "TrainingRuntime"), (TRAINER, "ClusterTrainingRuntime")}
_STEP = "trainer.kubeflow.org/trainjob-ancestor-step"
_STOCK_RUNTIME = "torch-distributed"
_MERGE_KEYS = {"volumeMounts": "mountPath", "tolerations": "key"}


class _Reference(Spec):
    name: str
    kind: Literal["TrainingRuntime", "ClusterTrainingRuntime"] = "ClusterTrainingRuntime"
    api_group: Literal["trainer.kubeflow.org"] | None = None


class _Trainer(Spec):
    image: str | None = None
    command: list[Text] | None = None
    args: list[Text] | None = None
    env: list[Json] = Field(default_factory=list)
    num_nodes: Positive | None = None
    num_proc_per_node: Text | None = None
    resources_per_node: Json | None = None


class _Download(Spec):
    storage_uri: str | None = None
    env: list[Json] = Field(default_factory=list)
    secret_ref: Json | None = None


class _Initializer(Spec):
    dataset: _Download | None = None
    model: _Download | None = None


class _Target(Spec):
    name: str


class _Override(Spec):
    target_jobs: list[_Target]
    metadata: Json = Field(default_factory=dict)
    spec: Json = Field(default_factory=dict)


class _Spec(Spec):
    runtime_ref: _Reference
    trainer: _Trainer = Field(default_factory=_Trainer)
    initializer: _Initializer = Field(default_factory=_Initializer)
    labels: dict[str, Text] = Field(default_factory=dict)
    annotations: dict[str, Text] = Field(default_factory=dict)
    pod_template_overrides: list[_Override] = Field(default_factory=list)
    pod_spec_overrides: list[Json] = Field(default_factory=list)
    active_deadline_seconds: Positive | None = None
    suspend: bool | None = None
    managed_by: str | None = None


class _Torch(Spec):
    num_proc_per_node: Text = "auto"


class _Mpi(Spec):
    num_proc_per_node: Positive = 1
    mpi_implementation: Literal["OpenMPI", "Intel", "MPICH"] = "OpenMPI"
    ssh_auth_mount_path: str = "/root/.ssh"
    run_launcher_as_node: bool = False


class _Policy(Spec):
    num_nodes: Positive = 1
    torch: _Torch | None = None
    mpi: _Mpi | None = None
    jax: Json | None = None


class _Template(Spec):
    metadata: Json = Field(default_factory=dict)
    spec: Json


class _Runtime(Spec):
    template: _Template
    ml_policy: _Policy = Field(default_factory=_Policy)
    pod_group_policy: Json | None = None
    """Every job is a gang here."""


def note_runtime(document: Json, reading: Reading) -> None:
    """Keep it for the TrainJobs of the same input."""
    job, _ = open_manifest(document, _Runtime, reading)
    reading.runtimes[_key(document["kind"], job.namespace, document["metadata"].get("name"))] = (
        document["spec"]
    )


def _key(kind: str, namespace: str, name: object) -> str:
    return f"{kind} {namespace}/{name}" if kind == "TrainingRuntime" else f"{kind} {name}"


def read_train_job(document: Json, reading: Reading) -> Job:
    named, spec = open_manifest(document, _Spec, reading)
    runtime = validate(_Runtime, _runtime(spec, named.namespace, reading), "runtime.spec")
    jobset = copy.deepcopy(runtime.template.spec)
    try:
        children = {child["name"]: child for child in jobset["replicatedJobs"]}
        plugins = _configure(children, spec, runtime.ml_policy)
        _override(children, spec)
    except (AttributeError, KeyError, TypeError) as error:
        cause = f"its runtime's template is not a JobSet's, or an override does not fit it: {error}"
        raise FieldError("spec.runtimeRef", cause) from None
    metadata = {"name": named.name, "namespace": named.namespace}
    inherited = conform(runtime.template.metadata, "Metadata", "runtime.metadata", reading)
    marks = {
        part: inherited.get(part, {}) | (getattr(named, part) or {}) | getattr(spec, part)
        for part in ("labels", "annotations")
    }
    jobset |= {"suspend": True} if spec.suspend else {}
    job = read_jobset({**document, "metadata": metadata | marks, "spec": jobset}, reading)
    job.plugins = (job.plugins or {}) | plugins
    job.active_deadline = spec.active_deadline_seconds
    return job


def _runtime(spec: _Spec, namespace: str, reading: Reading) -> Json:
    wanted = spec.runtime_ref
    if found := reading.runtimes.get(key := _key(wanted.kind, namespace, wanted.name)):
        return found
    if key != f"ClusterTrainingRuntime {_STOCK_RUNTIME}" or not spec.trainer.image:
        add = f"add what `kubectl get {wanted.kind.lower()} {wanted.name[:80]} -o yaml` prints"
        raise FieldError("spec.runtimeRef", f"the {key[:200]} is not in this input; {add}")
    reading.warn("spec.runtimeRef", "is not in this input, so Kubeflow's stock runtime is assumed")
    pod = {"spec": {"containers": [{"name": "node"}]}}
    child = {"metadata": {"labels": {_STEP: "trainer"}}, "spec": {"template": pod}}
    template = {"spec": {"replicatedJobs": [{"name": "node", "template": child}]}}
    return {"mlPolicy": {"torch": {}}, "template": template}


def _configure(children: dict[str, Json], spec: _Spec, policy: _Policy) -> dict[str, list[str]]:
    """Put the TrainJob's settings into the runtime's jobs. Returns the plugins that they need."""
    steps = {
        child["template"].get("metadata", {}).get("labels", {}).get(_STEP, name): child
        for name, child in children.items()
    }
    trainer, given = steps.get("trainer") or children.get("node"), spec.trainer
    if trainer is None:
        raise FieldError("spec.runtimeRef", f"no job of its runtime has the label {_STEP}: trainer")
    container = _container(trainer, "node")
    own = {"image": given.image, "command": given.command, "args": given.args}
    container |= {field: value for field, value in own.items() if value}
    nodes, mpi = given.num_nodes or policy.num_nodes, policy.mpi
    workers = children["node"] if mpi else trainer
    count = max(nodes - 1, 1) if mpi and mpi.run_launcher_as_node else nodes
    workers["template"]["spec"] |= {"parallelism": count, "completions": count}
    for each in (container, _container(workers, "node")):
        each["env"] = _merged(each.get("env", []), given.env)
        if given.resources_per_node:
            each["resources"] = _merged(each.get("resources", {}), given.resources_per_node)
    container["env"] = _merged(container["env"], _variables(trainer, nodes, spec, policy))
    for name in ("dataset", "model"):
        if download := getattr(spec.initializer, name):
            if (step := f"{name}-initializer") not in steps:
                raise FieldError(f"spec.initializer.{name}", f"its runtime has no {step}")
            _set_download(_container(steps[step], step), download)
    if not mpi:
        return {}
    slots = given.num_proc_per_node or mpi.num_proc_per_node
    options = [f"--master={trainer['name']}", "--worker=node", f"--slots={slots}"]
    options += [f"--implementation={mpi.mpi_implementation}"]
    options += ["--master-is-worker"] * mpi.run_launcher_as_node
    return {"mpi": options, "ssh": [f"--ssh-key-file-path={mpi.ssh_auth_mount_path}"]}


def _container(child: Json, name: str) -> Json:
    containers: list[Json] = child["template"]["spec"]["template"]["spec"]["containers"]
    if not containers:
        raise FieldError("spec.runtimeRef", f"its runtime's job {child['name']} has no container")
    return next((each for each in containers if each.get("name") == name), containers[0])


def _variables(trainer: Json, nodes: int, spec: _Spec, policy: _Policy) -> list[Json]:
    leader, rank = f"$(MUSTER_JOB)-{trainer['name']}-0-0.$(MUSTER_JOB)", "$(JOB_COMPLETION_INDEX)"
    values: dict[str, object] = {}
    if policy.torch:
        container = _container(trainer, "node")
        if container.get("command", [])[:2] == ["tune", "run"]:
            raise FieldError("spec.trainer.command", "torchtune's recipes are not supported")
        wanted = spec.trainer.num_proc_per_node or policy.torch.num_proc_per_node
        values = {
            "PET_NNODES": nodes,
            "PET_NPROC_PER_NODE": _processes(wanted, container.get("resources", {})),
            "PET_NODE_RANK": rank,
            "PET_MASTER_ADDR": leader,
            "PET_MASTER_PORT": 29500,
        }
    elif policy.jax is not None:
        values = {"JAX_NUM_PROCESSES": nodes, "JAX_PROCESS_ID": rank}
        values["JAX_COORDINATOR_ADDRESS"] = f"{leader}:29500"
    return [{"name": name, "value": str(value)} for name, value in values.items()]


def _processes(wanted: str, resources: Json) -> str:
    """Left to itself, torchrun would start one for each CPU of the whole node."""
    amounts = resources.get("requests", {}) | resources.get("limits", {})
    if wanted != "cpu" and (wanted != "auto" or any("gpu" in name for name in amounts)):
        return wanted
    try:
        return str(max(math.ceil(parse_quantity(str(amounts.get("cpu", 1)))), 1))
    except ValueError as error:
        raise FieldError("spec.trainer.resourcesPerNode", str(error)) from None


def _set_download(container: Json, download: _Download) -> None:
    uri = [{"name": "STORAGE_URI", "value": download.storage_uri}] if download.storage_uri else []
    container["env"] = _merged(container.get("env", []), [*uri, *download.env])
    if download.secret_ref:
        container["envFrom"] = [*container.get("envFrom", ()), {"secretRef": download.secret_ref}]


def _override(children: dict[str, Json], spec: _Spec) -> None:
    """`podSpecOverrides` is the older form, with the pod's fields beside `targetJobs`."""
    older = (
        {"targetJobs": (pod := dict(each)).pop("targetJobs", None), "spec": pod}
        for each in spec.pod_spec_overrides
    )
    path = "spec.podTemplateOverrides"
    for override in (
        *(validate(_Override, each, path) for each in older),
        *spec.pod_template_overrides,
    ):
        for name in (target.name for target in override.target_jobs):
            if name not in children:
                raise FieldError(path, f"no job is named {name[:60]!r}; {suggest(name, children)}")
            holder = section(children[name], "template", "spec")
            change = {"metadata": override.metadata, "spec": override.spec}
            holder["template"] = _merged(holder["template"], copy.deepcopy(change))


def _merged(base: Any, own: Any, field: str = "") -> Any:
    if isinstance(base, dict) and isinstance(own, dict):
        return base | {key: _merged(base.get(key), value, key) for key, value in own.items()}
    key = _MERGE_KEYS.get(field, "name")
    if not (
        isinstance(base, list) and all(isinstance(e, dict) and key in e for e in (*base, *own))
    ):
        return own
    entries = {each[key]: each for each in base}
    for each in own:
        deep = field in ("containers", "initContainers")
        entries[each[key]] = _merged(entries.get(each[key]), each) if deep else each
    return list(entries.values())
