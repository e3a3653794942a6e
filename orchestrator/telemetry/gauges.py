"""The gauges, read when Prometheus asks. Only the leader exports those about the cluster."""

import asyncio
import time
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass

from prometheus_client import REGISTRY, Metric
from prometheus_client.core import GaugeMetricFamily
from prometheus_client.registry import Collector

from muster.models.reports import QueueReport
from muster.models.status import Phase
from muster.values.quantity import parse_quantity
from orchestrator.telemetry import metrics
from orchestrator.telemetry.meter import Meter, queued_since
from orchestrator.telemetry.queue_labels import existing_queues, queue_label
from scheduler.kube.lease import Election
from scheduler.live.view import ClusterView
from scheduler.protocol import WRITE_REFUSED, Fate, Mode
from scheduler.records.record import JobRecord

_CORE_PATIENCE_SECONDS = 2.0


@dataclass(frozen=True)
class _Scrape(Collector):
    gauges: list[Metric]

    def collect(self) -> Iterable[Metric]:
        return [*self.gauges, *REGISTRY.collect()]


class Gauges:
    """Works out the current values of Muster's gauges for each scrape."""

    def __init__(self, view: ClusterView, election: Election) -> None:
        self._view = view
        self._election = election
        self._asking: asyncio.Task[list[QueueReport]] | None = None

    async def scrape(self) -> Collector:
        """Everything that this replica exports now."""
        view = self._view
        for queue in existing_queues(view):
            metrics.declare_queue(queue)
        reports = await self._queue_reports() if self._meter() else []
        meter = self._meter()
        gauges: list[Metric] = [
            GaugeMetricFamily("muster_leader", "1 on the replica that schedules.", bool(meter)),
            GaugeMetricFamily(
                "muster_watches_connected", "1 while every watch is following.", view.healthy
            ),
        ]
        if meter:
            text = "How long the present scheduling pass has lasted; 0 between passes."
            gauges.append(
                GaugeMetricFamily("muster_scheduler_pass_age_seconds", text, meter.pass_age)
            )
            gauges += [*_job_gauges(view), *_share_gauges(reports), *_fault_gauges(view)]
            gauges.append(_node_gauge(view))
        return _Scrape(gauges)

    def _meter(self) -> Meter | None:
        meters = (each for each in self._view.observers if isinstance(each, Meter))
        return next(meters, None) if self._election.leading else None

    async def _queue_reports(self) -> list[QueueReport]:
        """A stuck core must not block the scrape that would show it, nor pile up requests."""
        if self._asking is None or self._asking.done():
            self._asking = asyncio.create_task(self._view.ask(lambda core: core.queues()))
        done, _ = await asyncio.wait([self._asking], timeout=_CORE_PATIENCE_SECONDS)
        return done.pop().result() if done else []


def _job_gauges(view: ClusterView) -> Iterator[Metric]:
    now = time.time()
    jobs, pending, running = Counter[tuple[str, Phase]](), Counter[str](), Counter[str]()
    longest = dict.fromkeys(existing_queues(view), 0.0)
    for record in view.jobs.values():
        if record.finished:
            continue
        queue, phase = queue_label(view, record), record.status.phase
        jobs[queue, phase] += 1
        longest.setdefault(queue, 0.0)
        if phase is Phase.QUEUED:
            pending[queue] += _pods_wanted(record)
            longest[queue] = max(longest[queue], now - (queued_since(record.status) or now))
        for pod in view.live_pods_of(record.key).values():
            counted = pod.adopted and phase is Phase.QUEUED  # Its pods exist while it waits.
            pending[queue] += pod.fate is Fate.PENDING and not counted
            running[queue] += pod.fate is Fate.RUNNING

    yield _gauge(
        "volcano_queue_pending_pods",
        "Members of queued gangs, and pods that have not started.",
        {(queue,): pending[queue] for queue in longest},
    )
    yield _gauge(
        "volcano_queue_running_pods",
        "Pods that are running.",
        {(queue,): running[queue] for queue in longest},
    )
    yield _gauge(
        "muster_queue_longest_wait_seconds",
        "How long the job that has been queued longest has waited.",
        {(queue,): seconds for queue, seconds in longest.items()},
    )
    yield _gauge(
        "muster_jobs",
        "Jobs that have not ended.",
        {(q, phase.value): jobs[q, phase] for q in longest for phase in Phase if not phase.final},
        "phase",
    )


def _pods_wanted(record: JobRecord) -> int:
    if demand := record.request.demand:
        return sum(len(task.slots) for task in demand.values())
    return record.gang.size


def _fault_gauges(view: ClusterView) -> Iterator[Metric]:
    unreadable = Counter(kind for kind, _ in list(view.mirror.faults))
    unreadable["PodGroup"] = sum(bool(record.fault) for record in view.jobs.values())
    text = "Objects that Muster cannot read, and has set aside."
    yield _family("muster_unreadable_objects", text, "kind", unreadable)
    stranded = sum(bool(record.stranded) and not record.finished for record in view.jobs.values())
    text = "Unfinished jobs that no workflow serves, as when Temporal has lost its data."
    yield GaugeMetricFamily("muster_stranded_jobs", text, stranded)
    obstacles = ((record.namespace, view.obstacle(record)) for record in view.jobs.values())
    refused = Counter(name for name, found in obstacles if found and found.reason == WRITE_REFUSED)
    text = "Jobs that wait because Kubernetes refuses a write, as behind a dead webhook."
    # Prometheus gives each target a `namespace` label of its own.
    yield _family("muster_refused_jobs", text, "tenant", refused)
    now = time.time()
    since = (_startable_since(view, record) for record in view.jobs.values())
    yield GaugeMetricFamily(
        "muster_start_delay_seconds",
        "How long the slowest job that has all that it needs has gone without pods.",
        max((now - each for each in since if each is not None), default=0.0),
    )


def _node_gauge(view: ClusterView) -> Metric:
    nodes: dict[str, set[str]] = {"Suspect": set(), "SetAside": set(), "OnTrial": set()}
    for each in view.exclusions.items:
        nodes[each.state].add(each.node)
    counts = {state: len(names) for state, names in nodes.items()}
    return _family("muster_bad_nodes", "Nodes on which pods keep failing.", "state", counts)


def _startable_since(view: ClusterView, record: JobRecord) -> float | None:
    """When a job was granted room, or in other modes became eligible, if nothing came of it."""
    starting = record.status.phase in (Phase.QUEUED, Phase.ADMITTED) and record.request.eligible
    if not starting or view.obstacle(record):
        return None
    if any(pod.place or not pod.adopted for pod in view.live_pods_of(record.key).values()):
        return None
    if record.mode is Mode.MUSTER:
        return record.allocation.started_at if record.allocation.members else None
    return record.status.timeline[-1].time.timestamp() if record.status.timeline else None


def _family(name: str, text: str, label: str, values: Mapping[str, float]) -> Metric:
    family = GaugeMetricFamily(name, text, labels=[label])
    for key, value in sorted(values.items()):
        family.add_metric([key], value)
    return family


def _share_gauges(reports: list[QueueReport]) -> Iterator[Metric]:
    queues = {"/".join(filter(None, (each.namespace, each.name))): each for each in reports}
    yield _gauge(
        "muster_queue_share",
        "A queue's dominant use over its share; 1 is at it.",
        {(queue,): report.share for queue, report in queues.items()},
    )
    for field, text in (("allocated", "What a queue uses"), ("deserved", "A queue's share now")):
        amounts: dict[tuple[str, ...], float] = {
            (queue, resource): float(parse_quantity(getattr(report, field).get(resource, "0")))
            for queue, report in queues.items()
            for resource in {"cpu", "memory", *report.allocated, *report.deserved}
        }
        text += ", in CPUs, bytes or devices. A parent includes its children."
        yield _gauge(f"muster_queue_{field}", text, amounts, "resource")


def _gauge(name: str, text: str, values: dict[tuple[str, ...], float], *labels: str) -> Metric:
    family = GaugeMetricFamily(name, text, labels=["queue", *labels])
    for key, value in sorted(values.items()):
        family.add_metric(key, value)
    return family
