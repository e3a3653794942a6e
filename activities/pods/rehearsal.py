"""Tries a job's start as a dry run, to learn whether what stopped it is still there."""

from activities.payloads import Launch
from activities.pods.companions import KINDS
from activities.pods.members import rendered_pod
from activities.rendering import build_companions
from activities.rendering.workspace import FileAgent
from muster.models.job import Job
from scheduler.kube import kinds
from scheduler.kube.client import KubeClient
from scheduler.kube.errors import ApiError, exceeds_quota
from scheduler.live.prober import binding_failure, webhook_failure
from scheduler.protocol import Mode


async def start_obstacle(kube: KubeClient, job: Job, mode: Mode, agent: FileAgent) -> str | None:
    """Quotas on pods are left to the scheduler: a dry run counts one pod, and not the gang."""
    for companion in build_companions(job):
        kind = KINDS[companion["kind"]]
        if await kube.get(kind, job.namespace, companion["metadata"]["name"]):
            continue
        try:
            await kube.dry_run("POST", kind.path(job.namespace), companion)
        except ApiError as error:
            if error.webhook_failed or exceeds_quota(error):
                return str(error)
            if error.transient:
                raise
    for task in job.tasks:
        index = next(iter(job.indexes(task)), 0)
        pod = rendered_pod(job, Launch(task=task.name, index=index, slot=0), 1, mode, agent)
        if failure := await webhook_failure(
            kube.dry_run("POST", kinds.POD.path(job.namespace), pod)
        ):
            return failure
    return await binding_failure(kube, job.namespace) if mode is Mode.MUSTER else None
