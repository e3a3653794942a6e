"""Which files a job has kept, and which a pod may read and write."""

import base64
import hmac
from collections.abc import AsyncIterator, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime

from cachetools import TTLCache

from activities.archive.files import artifacts
from activities.archive.files.artifacts import ArtifactOwner, ArtifactRow
from activities.archive.files.uploads import upload_scope
from activities.archive.identity import PodIdentity, identify
from activities.context import Context
from activities.rendering.workspace import files_secret_name
from muster.errors import JobConflict, JobNotFound
from muster.models import dependencies
from muster.models.files import FILES_LOST, KEEPER, FileSet, FileSets, PodFiles
from muster.models.job import Job
from muster.models.status import Phase
from muster.models.wire import Forbidden, Unauthorized
from muster.values.base import Json
from orchestrator.backend.archiving import full_spec
from orchestrator.backend.history import FoundRun, find_job, is_legal
from orchestrator.backend.job_numbers import job_named
from scheduler.kube import kinds
from scheduler.records.pods import read_job_pod
from scheduler.records.record import JobRecord

UPLOAD = "upload"
_MOST_WARNINGS = 20


@dataclass(frozen=True)
class CallingPod:
    """A live pod that has shown its job's token."""

    record: JobRecord
    job: Job
    identity: PodIdentity

    @property
    def owner(self) -> ArtifactOwner:
        return ArtifactOwner(self.record.uid, self.identity.task, self.identity.index)


class JobFiles:
    """A pod reads its job's upload and artifacts and those of `filesFrom`, and writes its own."""

    def __init__(self, context: Context) -> None:
        self._context = context
        self._archive = context.archive
        self._database = context.archive.database
        self._known: TTLCache[str, tuple[bytes, Job]] = TTLCache(1000, 60)
        self._inputs: TTLCache[str, list[FileSet]] = TTLCache(100, 60)

    async def kept(self, run: FoundRun, task: str | None, index: int | None) -> FileSets:
        rows = await self._database.read(artifacts.of_job, run.id)
        chosen = [row for row in rows if task in (None, row.task) and index in (None, row.index)]
        if not chosen:
            what = "that pod of job" if rows else "job"
            raise JobNotFound(
                f"{what} {run.status.namespace}/{run.status.name} has no files: it has no "
                "artifacts, has not started, or was deleted, or they have expired"
            )
        one = len(chosen) == 1 and (task is not None or index is not None)
        several = run.status.pods.total > 1 and not one
        warnings = [text for row in chosen if (text := _warning(row, run))]
        if len(warnings) > _MOST_WARNINGS:
            warnings[_MOST_WARNINGS:] = [f"and so for {len(warnings) - _MOST_WARNINGS:,} more"]
        if not run.status.phase.final:
            warnings.append(f"the job is still {run.status.phase}; these are its latest saves")
        return FileSets(items=[_set(r, several) for r in chosen if r.listing], warnings=warnings)

    async def read_kept(
        self, job_id: str, source: str, digests: Sequence[str]
    ) -> AsyncIterator[bytes]:
        if not source.startswith(f"artifacts/{job_id}/"):
            raise Forbidden("those are not this job's files")
        return await self._archive.pieces.read(source, digests)

    async def identify(self, namespace: str, name: str, pod: str, token: str) -> CallingPod:
        """The view may lag behind a job that has just started, so a refusal is not its alone."""
        key = f"{namespace}/{name}"
        try:
            return await self._identify(self._context.view.jobs.get(key), pod, token)
        except Unauthorized:
            return await self._identify(await self._context.store.inspect(key), pod, token)

    async def _identify(self, record: JobRecord | None, pod: str, token: str) -> CallingPod:
        context, refusal = self._context, Unauthorized("this is no live pod of that job")
        if not record or record.adopted or record.fault:
            raise refusal
        secret, job = self._known.get(record.uid) or await self._learn(record)
        if not (secret and hmac.compare_digest(secret, token.encode(errors="replace"))):
            raise refusal
        pod_name, _, uid = pod.partition("/")
        found = context.view.pods_of(record.key).get(pod_name)
        if not (found and found.uid == uid):
            raw = await self._pod(record.namespace, pod_name)
            found = read_job_pod(raw) if raw else None
        if not (found and found.uid == uid and found.alive and record.owns(found)):
            raise refusal
        return CallingPod(record, job, identify(found, record))

    async def start(self, pod: CallingPod) -> PodFiles:
        """In a gang, the first pod's files go to all: commonly it alone writes the checkpoint."""
        job, owner = pod.job, pod.owner
        task = next(each for each in job.tasks if each.total)
        first = ArtifactOwner(owner.job, task.name, 0)
        follower = owner != first and not job.lists_work(task)
        namespace_uid = self._archive.namespace_uid(job.namespace)
        items = [FileSet(source=UPLOAD, listing=job.upload)] if job.upload else []
        items += await self._inputs_of(pod)
        if KEEPER in pod.identity.containers.split(","):
            facts = {"namespace_uid": namespace_uid or "", "resumes": job.resumes}
            await self._database.write(
                artifacts.begin, owner, pod.identity.uid, **facts, writing=pod.identity.attempt
            )
        rows = await self._database.read(artifacts.of_owners, [*[first] * follower, owner])
        items += [_set(row, False) for row in rows if row.listing]
        return PodFiles(items=items, own=owner.scope, follower=follower)

    async def read_as(
        self, pod: CallingPod, source: str, digests: Sequence[str]
    ) -> AsyncIterator[bytes]:
        archive = self._archive
        if source == UPLOAD and pod.job.upload:
            scope = upload_scope(archive.namespace_uid(pod.job.namespace))
            if not (await archive.uploads.use(scope, pod.job.upload)).issuperset(digests):
                raise Forbidden("those are not this job's files")
            return await archive.pieces.read(scope, digests)
        if any(each.source == source for each in await self._inputs_of(pod)):
            return await archive.pieces.read(source, digests)
        return await self.read_kept(pod.record.uid, source, digests)

    async def _inputs_of(self, pod: CallingPod) -> list[FileSet]:
        if not pod.job.files_from:
            return []
        if (sets := self._inputs.get(pod.record.uid)) is None:
            found = [await self._files_of(pod.job, name) for name in pod.job.files_from]
            sets = self._inputs[pod.record.uid] = [each for some in found for each in some]
        return sets

    async def _files_of(self, job: Job, name: str) -> list[FileSet]:
        """With those of the jobs that resumed it, if it is a sweep."""
        context, namespace = self._context, job.namespace
        run = await find_job(context, namespace, await job_named(context, namespace, name))
        awaited = dependencies.parse(job.depends_on).jobs(namespace) if job.depends_on else ()
        if not (run.status.phase.final or f"{namespace}/{run.status.name}" in awaited):
            raise JobConflict(f"filesFrom: job {name} has not ended; name it in dependsOn too")
        rows = [*await self._database.read(artifacts.of_job, run.id)]
        if run.status.sweep and (since := run.status.submitted_at):
            uid = self._archive.namespace_uid(namespace)
            name = run.status.name
            rows += await self._database.read(artifacts.of_reruns, uid, name, since.timestamp())
        lost = any(text.startswith(FILES_LOST) for text in run.status.warnings)
        for row in rows if run.status.phase is Phase.SUCCEEDED else ():
            # They would pass for its result.
            if not row.final and (row.listing or row.problem or lost):
                raise JobConflict(f"filesFrom: job {name}, {_warning(row, run)}")
        if not (latest := {(row.task, row.index): row for row in rows if row.listing}):
            raise JobNotFound(f"filesFrom: job {name} has kept no files, or they have expired")
        return [_set(row, run.status.pods.total > 1) for row in latest.values()]

    async def _learn(self, record: JobRecord) -> tuple[bytes, Job]:
        kube = self._context.kube
        secret = await kube.get(kinds.SECRET, record.namespace, files_secret_name(record.name))
        owners = secret["metadata"].get("ownerReferences", ()) if secret else ()
        if not (secret and any(owner["uid"] == record.uid for owner in owners)):
            raise Unauthorized("this is no live pod of that job")
        job = await full_spec(self._context, record)
        known = self._known[record.uid] = base64.b64decode(secret["data"].get("token", "")), job
        return known

    async def _pod(self, namespace: str, name: str) -> Json | None:
        legal = name and is_legal(name)
        return await self._context.kube.get(kinds.POD, namespace, name) if legal else None


def _set(row: ArtifactRow, several: bool) -> FileSet:
    assert row.listing
    return FileSet(
        source=row.scope,
        listing=row.listing,
        folder=f"{row.task}-{row.index}/" if several else "",
        task=row.task,
        index=row.index,
        attempt=row.attempt,
        saved_at=datetime.fromtimestamp(row.saved, UTC),
    )


def _warning(row: ArtifactRow, run: FoundRun) -> str:
    pod = f"{row.task}-{row.index}"
    if row.final or not (row.problem or run.status.phase.final):
        return row.problem and f"{pod}: {row.problem}"
    cause = row.problem or "its pod went before its last save"
    saved = f"its files are as of {datetime.fromtimestamp(row.saved, UTC):%F %T} UTC"
    return f"{pod}: {cause}; {saved if row.listing else 'nothing was kept'}"
