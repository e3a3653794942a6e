"""One replica: the view, the Temporal worker, and a candidate for the Lease."""

import asyncio
import socket
import uuid
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass
from functools import partial

from sqlalchemy import URL
from temporalio.client import Client
from temporalio.service import RPCError
from temporalio.worker import Worker

from activities.archive.archive import Archive
from activities.archive.collector import LogLimits
from activities.archive.database import Database
from activities.archive.store import FileStore
from activities.context import Context
from activities.podgroups.marks import Marks
from activities.rendering.workspace import FileAgent
from activities.validation.validator import JobValidator
from muster.errors import MusterError
from orchestrator.backend.advice.advisor import Advisor
from orchestrator.backend.files import JobFiles
from orchestrator.backend.flows import Flows
from orchestrator.backend.jobs import Jobs
from orchestrator.backend.recovery import require_task_queue
from orchestrator.backend.schedules import Schedules
from orchestrator.controllers.archiver import Archiver
from orchestrator.controllers.volcano_detector import VolcanoDetector
from orchestrator.health import (
    Problems,
    ask_kubernetes,
    ask_temporal,
    dependency_problems,
    is_outage,
    outlast_outage,
    split_archive,
)
from orchestrator.integrations.hub.launcher import Launcher
from orchestrator.integrations.nexus.service import NexusService
from orchestrator.leader import lead
from orchestrator.settings import Settings, replica_url
from orchestrator.setup import missing_search_attributes
from orchestrator.telemetry import metrics
from orchestrator.telemetry.activity_calls import interceptors
from orchestrator.telemetry.tracing import Tracing, exporting
from orchestrator.temporal.cache import evict_at_outages
from orchestrator.temporal.client import connect
from orchestrator.watching import Watched, stop
from orchestrator.worker import build_worker
from scheduler.kube import kinds
from scheduler.kube.client import KubeClient
from scheduler.kube.errors import ApiError
from scheduler.kube.lease import Election
from scheduler.live.node_health import NodeHealthStore
from scheduler.live.store import JobStore
from scheduler.live.view import ClusterView
from scheduler.tenancy.policy import Tenancy


@dataclass(frozen=True)
class Service:
    """The running parts of one replica, as the API's routes use them."""

    settings: Settings
    context: Context
    election: Election
    jobs: Jobs
    tracing: Tracing | None
    advisor: Advisor
    schedules: Schedules
    flows: Flows
    archiver: Archiver
    files: JobFiles
    _tasks: list[asyncio.Task[None]]

    @property
    def kube(self) -> KubeClient:
        return self.context.kube

    @property
    def view(self) -> ClusterView:
        return self.context.view

    async def wait(self) -> None:
        """Raises the error of the first part that stops."""
        done, _ = await asyncio.wait(self._tasks, return_when=asyncio.FIRST_COMPLETED)
        done.pop().result()

    async def problems(self) -> Problems:
        """Empty when all is well."""
        problems = await dependency_problems(self.kube, self.context.temporal)
        if behind := [w.kind.plural for w in self.view.watches.values() if not w.connected]:
            problems["watches"] = f"not following {', '.join(behind)}"
        split = split_archive(self.settings, socket.gethostname(), self.election.leader)
        for part, problem in (self.context.archive.problems() | split).items():
            metrics.DEPENDENCY_UP.labels(part).set(not problem)
            problems |= {part: problem} if problem else {}
        return problems


@asynccontextmanager
async def running(
    settings: Settings, watched: Watched, waiting_for: Problems
) -> AsyncIterator[Service]:
    """Waits for a dependency that is down, and says so in `waiting_for` meanwhile."""
    patiently = partial(outlast_outage, waiting_for)
    async with AsyncExitStack() as stack:
        tracing = stack.enter_context(exporting())
        kube = watched.kube
        client = await patiently(lambda: connect(settings, interceptors(tracing)))
        identity = f"{socket.gethostname()}-{uuid.uuid4().hex[:8]}"
        election = Election(kube, settings.system_namespace, identity, settings.lease_seconds)
        context = await patiently(lambda: _context(settings, watched, client, election))
        validator = JobValidator(context)
        tasks = [watched.task]

        def start(task: asyncio.Task[None]) -> None:
            tasks.append(task)
            stack.push_async_callback(stop, task)

        start(asyncio.create_task(VolcanoDetector(context, settings).run()))
        start(asyncio.create_task(context.node_health.watch.run()))
        await context.view.ready.wait()
        stack.callback(context.archive.database.close)
        start(asyncio.create_task(context.archive.run()))
        # Last before the worker, which gives up if Temporal has gone down during the listing.
        marks = Marks(kube, client, settings.system_namespace, settings.task_queue)
        records = context.view.jobs.values()
        await patiently(lambda: require_task_queue(client, records, settings.task_queue))
        await patiently(marks.claim)
        jobs = Jobs(context, validator, election, settings.task_queue)
        context.store.before_removal = jobs.keeper.keep
        archiver = Archiver(context, jobs.keeper)
        advisor = Advisor(context, validator, election)
        schedules = Schedules(context, validator, settings.task_queue)
        flows = Flows(context, settings.task_queue)
        files = JobFiles(context)
        service = Service(
            settings,
            context,
            election,
            jobs,
            tracing,
            advisor,
            schedules,
            flows,
            archiver,
            files,
            tasks,
        )
        launcher = Launcher(jobs, context, settings)
        worker = build_worker(
            settings, context, validator, NexusService(jobs, advisor, context), launcher.launch
        )
        tasks.append(asyncio.create_task(worker.run()))
        stack.push_async_callback(_shut_down, worker, tasks[-1])
        start(asyncio.create_task(evict_at_outages(worker, marks.workflow_id)))
        start(
            asyncio.create_task(
                election.run(lambda: lead(context, election, settings, jobs, archiver, schedules))
            )
        )
        yield service


async def _context(
    settings: Settings, watched: Watched, client: Client, election: Election
) -> Context:
    kube, view = watched.kube, watched.view
    try:
        await ask_temporal(client)
    except RPCError as error:
        if is_outage(error):
            raise
        raise MusterError(f"Temporal is not ready: {error}. Run `muster setup`.") from error
    try:
        await ask_kubernetes(kube)
    except ApiError as error:
        if error.transient:
            raise
        # An API server that is still starting knows no CRD and nobody's rights. Then this raises.
        async for _ in kube.stream("/readyz", {}, idle_timeout=10):
            pass
        if error.code != 404:
            raise
        raise MusterError("the cluster has no PodGroup CRD. Run `muster setup`.") from error
    if not await kube.get(kinds.NAMESPACE, None, settings.system_namespace):
        raise MusterError(f"namespace {settings.system_namespace} is missing. Run `muster setup`.")
    try:
        search_attributes = not await missing_search_attributes(client)
    except RPCError:
        search_attributes = False
    election.bulletin = view.quarantine
    context = Context(
        kube=kube,
        temporal=client,
        view=view,
        store=JobStore(kube, view, volcano_installed=False),
        election=election,
        mode=settings.mode,
        system_namespace=settings.system_namespace,
        default_ttl=int(settings.default_ttl),
        search_attributes=search_attributes,
        notify_url=settings.notify_url,
        archive=_archive(settings, kube, view),
        node_health=NodeHealthStore(kube, view, settings.system_namespace),
        file_agent=_file_agent(settings),
        tenancy=Tenancy(settings.system_namespace, settings.tenancy_file),
    )
    await VolcanoDetector(context, settings).check()
    return context


def _archive(settings: Settings, kube: KubeClient, view: ClusterView) -> Archive:
    folder = settings.state_dir.absolute()
    url = settings.database_url and settings.database_url.get_secret_value()
    database = Database(url or URL.create("sqlite", database=str(folder / "archive.db")))
    store = FileStore(settings.store_url or str(folder / "store"))
    limits = LogLimits(settings.max_log_size, settings.max_job_log_size, settings.log_streams)
    sizes = settings.max_upload_size, settings.max_artifact_size, settings.max_namespace_files_size
    return Archive(kube, view, database, store, limits, *sizes)


def _file_agent(settings: Settings) -> FileAgent:
    url = settings.files_url or replica_url(*settings.address, tls=bool(settings.tls_cert_file))
    requests = {"cpu": settings.files_cpu, "memory": settings.files_memory}
    return FileAgent(url, settings.files_image, requests, settings.tls_cert_file)


async def _shut_down(worker: Worker, task: asyncio.Task[None]) -> None:
    """Let running steps finish, within reason: Temporal hands the rest to another replica."""
    if not task.done():
        await asyncio.wait([asyncio.create_task(worker.shutdown()), task], timeout=8)
