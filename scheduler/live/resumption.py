"""Whether a sweep that failed or was cancelled has been made good by `rerun --failed`."""

from muster.models.status import Phase
from scheduler.live.view import ClusterView
from scheduler.protocol import Resumption


def resumption_of(view: ClusterView, key: str) -> Resumption:
    namespace, _, name = key.partition("/")
    since = sweep.request.submitted_at if (sweep := view.jobs.get(key)) else 0
    runs = [
        job
        for job in view.jobs.values()
        if (job.namespace, job.status.sweep) == (namespace, name)
        and job.request.submitted_at >= since
    ]
    if any(job.finished and job.status.phase is Phase.SUCCEEDED for job in runs):
        return Resumption.SUCCEEDED
    return Resumption.POSSIBLE if runs else Resumption.NONE
