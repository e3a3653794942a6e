"""The counters and histograms. No label holds a job's name, or anything else without bounds."""

from prometheus_client import Counter, Gauge, Histogram, disable_created_metrics

from muster.models.status import Phase

disable_created_metrics()  # type: ignore[no-untyped-call]

_WAITS = (0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 120, 300, 600, 1800, 3600, 14400, 86400, 604800)
_CALLS = (0.001, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60)

# The leader alone moves these.
POD_PREEMPTIONS = Counter(
    "volcano_pod_preemptions", "Pods that the scheduler ordered out of a queue.", ["queue"]
)
SCHEDULING_SECONDS = Histogram(
    "volcano_job_scheduling_duration_seconds",
    "From joining the queue until the attempt's first pods had nodes.",
    ["queue"],
    buckets=_WAITS,
)
WAIT_SECONDS = Histogram(
    "volcano_podgroup_wait_duration_seconds",
    "From joining the queue until the attempt was admitted.",
    ["queue"],
    buckets=_WAITS,
)
JOBS_SUBMITTED = Counter("muster_jobs_submitted", "Jobs that were accepted.", ["queue"])
JOBS_FINISHED = Counter("muster_jobs_finished", "Jobs that ended.", ["queue", "phase"])
PASS_SECONDS = Histogram(
    "muster_scheduler_pass_duration_seconds",
    "One scheduling pass, with the writing of its decisions.",
    buckets=_CALLS,
)
DUTY_FAILURES = Counter(
    "muster_leader_duty_failures", "Times that a duty of the leader raised an error.", ["duty"]
)
SCALE_UPS = Counter(
    "muster_scale_ups", "Requests for nodes that were made, or that brought none.", ["outcome"]
)
SCALE_UP_PODS = Gauge("muster_scale_up_pods", "Pods for which the autoscaler is asked for nodes.")
ARCHIVE_BACKLOG = Gauge("muster_archive_backlog", "Finished jobs that wait to be archived.")

# Each replica counts its own work.
DEPENDENCY_UP = Gauge("muster_dependency_up", "1 while it answers this replica.", ["dependency"])
ACTIVITY_SECONDS = Histogram(
    "muster_activity_duration_seconds",
    "One try of an activity.",
    ["activity", "outcome"],
    buckets=_CALLS,
)
REQUESTS = Counter("muster_http_requests", "Requests answered.", ["method", "route", "code"])
REQUEST_SECONDS = Histogram(
    "muster_http_request_duration_seconds",
    "Until the answer began.",
    ["method", "route"],
    buckets=_CALLS,
)


def declare_queue(queue: str) -> None:
    """Export zeros, since `rate()` misses a step that is a series' first sample."""
    for metric in (POD_PREEMPTIONS, SCHEDULING_SECONDS, WAIT_SECONDS, JOBS_SUBMITTED):
        metric.labels(queue)
    for phase in Phase:
        if phase.final:
            JOBS_FINISHED.labels(queue, phase.value)
