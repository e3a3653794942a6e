"""Reads parsed documents into jobs and other objects. Deterministic, and free of I/O."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from itertools import islice

from muster.errors import InvalidJob
from muster.manifests.checks.rules import find_cycle
from muster.manifests.kinds import JOB_READERS, KUEUE, kind_of, read_kueue_object, read_object
from muster.manifests.parsing import limits
from muster.manifests.parsing.problems import FieldError, Reading, printable
from muster.manifests.parsing.values import tidy
from muster.manifests.readers.jobflow import JOB_FLOW, FlowManifest, read_job_flow
from muster.manifests.readers.kubeflow.trainjob import RUNTIME_KINDS, note_runtime
from muster.manifests.readers.native import TOO_LARGE, finish, read_native
from muster.manifests.readers.podgroup import group_name, merge_group
from muster.models import dependencies
from muster.models.job import Job
from muster.values.base import Json

_MAX_DOCUMENT = 4 * limits.MAX_JOB_BYTES
"""Generous, since `kubectl get` adds much that a job does not keep."""
_MOST_STEPS = 1000


@dataclass
class Bundle:
    """Everything in one input."""

    jobs: list[Job] = field(default_factory=list)
    objects: list[Json] = field(default_factory=list)
    """Known kinds that are not jobs, such as queues and nodes."""
    warnings: list[str] = field(default_factory=list)
    flows: list[FlowManifest] = field(default_factory=list)

    @property
    def all_jobs(self) -> list[Job]:
        """With those of the flows' steps whose templates are in the input."""
        return [*self.jobs, *(job for flow in self.flows for job in flow.jobs([]).values())]

    @property
    def unused(self) -> list[Json]:
        """The objects that submitting the input would leave out."""
        used = {(flow.namespace, name) for flow in self.flows for name in flow.templates}
        return [each for each in self.objects if _template_key(each) not in used]

    @property
    def documents(self) -> list[Job | Json]:
        """What a client sends to submit it."""
        return [*self.jobs, *(document for flow in self.flows for document in flow.documents)]


def read_job(
    document: object, *, suffix: str, namespace: str | None = None, legacy: bool = False
) -> tuple[Job, list[str]]:
    """Read one native job or job manifest, and return it with its warnings.

    A `List` of a job and its PodGroup or runtime counts as one. `suffix` completes a
    `generateName`, and `namespace` is for a document that names none. Raises only InvalidJob.
    """
    if len(list(islice(unpack("", document), 3))) > 2:
        raise InvalidJob("expected one job, not a list of many")
    try:
        bundle = read_documents([("", document)], lambda: suffix, namespace, legacy)
    except (ArithmeticError, AttributeError, LookupError, TypeError, ValueError) as error:
        # A fault in a reader must still end the workflow, which would otherwise retry for ever.
        raise InvalidJob(printable(f"the job could not be read: {error!r}")) from error
    if bundle.objects:
        raise InvalidJob(f"kind: expected a job, not a {bundle.objects[0]['kind']}")
    if bundle.flows:
        raise InvalidJob("kind: expected a job; submit a JobFlow with the command line or the API")
    if len(bundle.jobs) != 1:
        raise InvalidJob(f"expected one job, not {len(bundle.jobs)}")
    return bundle.jobs[0], bundle.warnings


def read_documents(
    documents: Iterable[tuple[str, object]],
    suffix: Callable[[], str],
    namespace: str | None,
    legacy: bool = False,
) -> Bundle:
    """Read `(source, document)` pairs as one input, so that nothing is accepted unless all is."""
    bundle = Bundle()
    drafts: list[tuple[Job, bool, Reading]] = []
    runtimes: dict[str, Json] = {}
    items = (item for pair in documents for item in unpack(*pair))
    for source, raw in sorted(items, key=lambda item: not _is_runtime(item[1])):
        reading = Reading(source, suffix(), namespace, bundle.warnings, legacy, runtimes=runtimes)
        with reading.locate():
            if not isinstance(raw, dict):
                given = "nothing" if raw is None else f"a {type(raw).__name__}"
                raise FieldError("", f"expected a job or manifest, which is a mapping, not {given}")
            document = tidy(raw, _MAX_DOCUMENT, TOO_LARGE)
            kind = kind_of(document)
            if kind is None or kind in JOB_READERS:
                reader = JOB_READERS[kind] if kind else read_native
                drafts.append((reader(document, reading), kind == ("batch/v1", "Job"), reading))
            elif kind in RUNTIME_KINDS:
                note_runtime(document, reading)
            elif kind[0].startswith(KUEUE):
                bundle.objects += read_kueue_object(document, kind[1], reading)
            elif kind == JOB_FLOW:
                bundle.flows.append(read_job_flow(document, reading))
            else:
                bundle.objects.append(read_object(document, *kind, reading))
    _finish_jobs(bundle, drafts)
    _finish_flows(bundle)
    _check_cycles(bundle.jobs)
    return bundle


def _is_runtime(document: object) -> bool:
    """These are read first, as a TrainJob may come before its runtime."""
    return isinstance(document, dict) and str(document.get("kind")).endswith("TrainingRuntime")


def unpack(source: str, document: object, depth: int = 0) -> Iterator[tuple[str, object]]:
    """Open JSON arrays and `List`s, whose typed form leaves the kind off its items."""
    items, shared = document, {}
    if isinstance(document, dict):
        kind = document.get("kind")
        is_list = isinstance(kind, str) and kind.endswith("List")
        items = (document.get("items") or []) if is_list and "items" in document else None
        if is_list and kind != "List":
            shared = {"apiVersion": document.get("apiVersion"), "kind": str(kind)[:-4]}
    if not isinstance(items, list) or depth == 2:
        yield source, document
        return
    for position, item in enumerate(items):
        place = f"{source}, item {position + 1}".removeprefix(", ")
        yield from unpack(place, shared | item if isinstance(item, dict) else item, depth + 1)


def _finish_jobs(bundle: Bundle, drafts: list[tuple[Job, bool, Reading]]) -> None:
    groups = {
        (each["metadata"].get("namespace") or "default", each["metadata"]["name"]): each
        for each in bundle.objects
        if each["kind"] == "PodGroup"
    }
    members: dict[int, str] = {}
    sources: dict[str, str] = {}
    for job, takes_group, reading in drafts:
        with reading.locate():
            if takes_group:
                name = group_name(job)
                group = groups.get((job.namespace, name))
                if group and members.setdefault(id(group), job.name) != job.name:
                    cause = f"the PodGroup {name} also holds {members[id(group)]}"
                    raise FieldError(
                        "", f"{cause}; write a gang of several roles as one job's tasks"
                    )
                merge_group(job, group, reading)
            job = finish(job, reading)
            if job.key in sources:
                raise FieldError("name", f"{job.key} is also in {sources[job.key] or 'this input'}")
            sources[job.key] = reading.source
            bundle.jobs.append(job)
    bundle.objects = [each for each in bundle.objects if id(each) not in members]
    for (_, name), group in groups.items():
        if id(group) not in members:
            bundle.warnings.append(printable(f"PodGroup {name}: no batch/v1 Job here names it"))


def _finish_flows(bundle: Bundle) -> None:
    if (steps := sum(len(flow.steps) for flow in bundle.flows)) > _MOST_STEPS:
        raise InvalidJob(f"the flows have {steps:,} steps in all, and the limit is {_MOST_STEPS:,}")
    specs = {_template_key(each): each.get("spec") or {} for each in bundle.objects}
    taken = {job.key for job in bundle.jobs if not job.schedule}
    flow_keys = [(flow.namespace, flow.name) for flow in bundle.flows]
    for flow in bundle.flows:
        if flow_keys.count((flow.namespace, flow.name)) > 1:
            raise InvalidJob(f"JobFlow {flow.name}: it is in this input twice")
        known = (name for name in flow.missing if (flow.namespace, name) in specs)
        flow.templates = {name: specs[flow.namespace, name] for name in known}
        for job in flow.jobs(bundle.warnings).values():
            if job.key in taken:
                raise InvalidJob(f"JobFlow {flow.name}: its job {job.key} is in this input twice")
            taken.add(job.key)


def _template_key(obj: Json) -> tuple[str, str] | None:
    if obj["kind"] != "JobTemplate":
        return None
    return obj["metadata"].get("namespace") or "default", obj["metadata"]["name"]


def _check_cycles(jobs: list[Job]) -> None:
    waits_for = {
        job.key: sorted(dependencies.parse(job.depends_on).jobs(job.namespace))
        for job in jobs
        if job.depends_on
    }
    if cycle := find_cycle(waits_for):
        raise InvalidJob(f"dependsOn: the jobs form a cycle: {cycle}")
