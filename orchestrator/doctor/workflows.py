"""Checks that this installation's workers can serve every job that it has accepted."""

from activities.podgroups.marks import Marks, TaskQueueTaken
from orchestrator.backend.recovery import list_records, sample_owners, why_stranded
from orchestrator.doctor.finding import Finding, some
from orchestrator.settings import Settings
from orchestrator.temporal.client import connect
from scheduler.kube.client import KubeClient

_LOST_FIX = (
    "Check TEMPORAL_HOST, TEMPORAL_NAMESPACE, MUSTER_TASK_QUEUE and Temporal's database. "
    "`muster recover --dry-run` lists the jobs that Temporal does not know."
)


async def workflows(kube: KubeClient, settings: Settings) -> list[Finding]:
    temporal = await connect(settings)
    try:
        await Marks(kube, temporal, settings.system_namespace, settings.task_queue).check_claim()
    except TaskQueueTaken as error:
        return [Finding.failed("workflows", str(error), "No replica starts until that is done.")]
    records = [record for record in await list_records(kube) if not record.finished]
    # The leader has looked at them all, but there may be none, or it may have other settings.
    causes = {record.key: record.stranded for record in records}
    own = [record for record in records if not record.adopted]
    for key, (state, run) in (await sample_owners(temporal, own)).items():
        causes[key] = why_stranded(state, run, settings.task_queue)
    by_cause: dict[str, list[str]] = {}
    for key, cause in sorted(causes.items()):
        by_cause.setdefault(cause, []).append(key)
    return [
        Finding.failed("workflows", f"{len(keys)} stranded ({some(keys)}). {cause}", _LOST_FIX)
        for cause, keys in by_cause.items()
        if cause
    ] or [Finding.ok("workflows", f"none of the {len(records)} unfinished jobs is stranded")]
