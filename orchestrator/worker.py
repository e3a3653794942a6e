"""Builds the Temporal worker that runs Muster's workflows and activities."""

from collections.abc import Callable
from datetime import timedelta
from importlib.metadata import PackageNotFoundError, version
from typing import Any

from temporalio import activity
from temporalio.worker import FixedSizeSlotSupplier, UnsandboxedWorkflowRunner, Worker, WorkerTuner
from temporalio.worker.workflow_sandbox import SandboxedWorkflowRunner, SandboxRestrictions

from activities.admission import Admission
from activities.adopted import AdoptedSteps
from activities.binding import Binding
from activities.context import Context
from activities.isolation import NamespaceIsolation
from activities.monitoring import Monitoring
from activities.notifications import Notifications
from activities.queueing import Queueing
from activities.results import Results
from activities.resuming import Resuming
from activities.teardown import Teardown
from activities.validation.validator import JobValidator
from muster.workflow.children import PING
from orchestrator.integrations.nexus.service import NexusService
from orchestrator.integrations.nexus.tokens import CancelGuard
from orchestrator.settings import Settings
from orchestrator.temporal.slots import WorkflowTaskSlots
from workflows.batch_job.workflow import BatchJob
from workflows.job_flow import JobFlow
from workflows.pod_gang import PodGang
from workflows.refused_call import RefusedCall

WORKFLOWS = [PodGang, BatchJob, JobFlow, RefusedCall]


def workflow_runner() -> SandboxedWorkflowRunner:
    """Muster's own modules keep no global state, so each workflow need not import them anew."""
    return SandboxedWorkflowRunner(SandboxRestrictions.default.with_passthrough_all_modules())


@activity.defn(name=PING)
async def _ping() -> None:
    """Tells a caller's workflow that the task queue is served."""


def _release() -> str | None:
    """Without it the SDK hashes every loaded module, which takes a third of a second."""
    try:
        return f"muster-{version('muster-scheduler')}"
    except PackageNotFoundError:
        return None


def build_worker(
    settings: Settings,
    context: Context,
    validator: JobValidator,
    nexus: NexusService,
    *more_activities: Callable[..., Any],
) -> Worker:
    queueing, monitoring, teardown = (
        Queueing(context, validator),
        Monitoring(context),
        Teardown(context),
    )
    binding, resuming = Binding(context), Resuming(context)
    results = Results(context)
    return Worker(
        context.temporal,
        task_queue=settings.task_queue,
        build_id=_release(),
        workflows=WORKFLOWS,
        nexus_service_handlers=[nexus],
        interceptors=[NamespaceIsolation(context.kube), CancelGuard()],
        activities=[
            queueing.queue,
            Admission(context).admit_gang,
            binding.bind,
            binding.rehearse_start,
            monitoring.monitor,
            teardown.preempt,
            queueing.requeue,
            teardown.finish,
            resuming.recheck,
            resuming.resume,
            queueing.modify,
            queueing.follow,
            monitoring.report,
            monitoring.read_log_tail,
            monitoring.read_dependencies,
            results.store_results,
            results.job_results,
            Notifications(context).notify,
            *AdoptedSteps(context).activities,
            _ping,
            *more_activities,
        ],
        # The replay tests run the same code in the SDK's sandbox, which is too dear for every task.
        workflow_runner=UnsandboxedWorkflowRunner(),
        tuner=WorkerTuner.create_composite(
            workflow_supplier=WorkflowTaskSlots(),
            # Followers hold a slot for as long as their job runs, and cost nothing meanwhile.
            activity_supplier=FixedSizeSlotSupplier(10_000),
            local_activity_supplier=FixedSizeSlotSupplier(100),
            nexus_supplier=FixedSizeSlotSupplier(100),
        ),
        # How long a killed replica keeps its workflows from the others.
        sticky_queue_schedule_to_start_timeout=timedelta(seconds=3),
        # A cancel request comes with a heartbeat, and the agent hub sets no heartbeat timeout.
        default_heartbeat_throttle_interval=timedelta(seconds=2),
        graceful_shutdown_timeout=timedelta(seconds=3),
    )
