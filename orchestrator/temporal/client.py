"""Connects to Temporal, and builds the worker that runs Muster's workflows and activities."""

import dataclasses
from collections.abc import Callable, Sequence
from datetime import timedelta
from typing import Any

from temporalio.api.common.v1 import Payload
from temporalio.client import Client, Interceptor
from temporalio.contrib.pydantic import PydanticJSONPlainPayloadConverter, pydantic_data_converter
from temporalio.converter import (
    CompositePayloadConverter,
    DefaultPayloadConverter,
    JSONPlainPayloadConverter,
)
from temporalio.worker import UnsandboxedWorkflowRunner, Worker
from temporalio.worker.workflow_sandbox import SandboxedWorkflowRunner, SandboxRestrictions

from activities.admission import Admission
from activities.adopted import AdoptedSteps
from activities.binding import Binding
from activities.context import Context
from activities.monitoring import Monitoring
from activities.notifications import Notices
from activities.queueing import Queueing
from activities.teardown import Teardown
from activities.validation.validator import Vetting
from muster.errors import Unavailable
from muster.values.base import Model
from orchestrator.settings import Settings
from orchestrator.temporal.tls import tls_config
from workflows.batch_job.workflow import BatchJob
from workflows.pod_gang import PodGang

WORKFLOWS = [PodGang, BatchJob]


class _Json(PydanticJSONPlainPayloadConverter):
    """Writes plain JSON without nulls, which any SDK's default converter reads."""

    def to_payload(self, value: Any) -> Payload | None:
        if not isinstance(value, Model):
            return super().to_payload(value)
        data = value.model_dump_json(exclude_none=True).encode()
        return Payload(metadata={"encoding": self.encoding.encode()}, data=data)


# Shared, since each workflow makes a converter, and this one caches its type adapters.
_ENCODINGS = [
    _Json() if isinstance(encoding, JSONPlainPayloadConverter) else encoding
    for encoding in DefaultPayloadConverter.default_encoding_payload_converters
]


class _Converter(CompositePayloadConverter):
    def __init__(self) -> None:
        super().__init__(*_ENCODINGS)

    def from_payloads(self, payloads: Any, type_hints: list[type] | None = None) -> list[Any]:
        try:
            return super().from_payloads(payloads, type_hints)
        except (KeyError, RuntimeError, ValueError):
            if type_hints:
                raise
            # An unreadable argument must fail its workflow, and not leave it running for ever.
            return [payload.data for payload in payloads]


DATA_CONVERTER = dataclasses.replace(pydantic_data_converter, payload_converter_class=_Converter)


def workflow_runner() -> SandboxedWorkflowRunner:
    """Muster's own modules keep no global state, so each workflow need not import them anew."""
    return SandboxedWorkflowRunner(SandboxRestrictions.default.with_passthrough_all_modules())


async def connect(settings: Settings, interceptors: Sequence[Interceptor] = ()) -> Client:
    key = settings.temporal_api_key
    try:
        return await Client.connect(
            settings.temporal_host,
            namespace=settings.temporal_namespace,
            data_converter=DATA_CONVERTER,
            interceptors=interceptors,
            tls=tls_config(settings),
            api_key=key.get_secret_value().strip() if key else None,
        )
    except RuntimeError as error:
        raise Unavailable(
            f"cannot reach Temporal at {settings.temporal_host} (TEMPORAL_HOST): {error}"
        ) from error


def build_worker(
    settings: Settings, context: Context, vetting: Vetting, *more_activities: Callable[..., Any]
) -> Worker:
    queueing, monitoring, teardown = (
        Queueing(context, vetting),
        Monitoring(context),
        Teardown(context),
    )
    return Worker(
        context.temporal,
        task_queue=settings.task_queue,
        workflows=WORKFLOWS,
        activities=[
            queueing.queue,
            Admission(context).admit_gang,
            Binding(context).bind,
            monitoring.monitor,
            teardown.preempt,
            queueing.requeue,
            teardown.finish,
            queueing.modify,
            queueing.follow,
            monitoring.report,
            monitoring.read_log_tail,
            monitoring.read_dependencies,
            Notices(context).notify,
            *AdoptedSteps(context).activities,
            *more_activities,
        ],
        # The replay tests run the same code in the SDK's sandbox, which is too dear for every task.
        workflow_runner=UnsandboxedWorkflowRunner(),
        # Followers hold a slot for as long as their job runs, and cost nothing meanwhile.
        max_concurrent_activities=10_000,
        max_concurrent_workflow_tasks=64,
        # How long a killed replica keeps its workflows from the others.
        sticky_queue_schedule_to_start_timeout=timedelta(seconds=3),
        # A cancel request comes with a heartbeat, and the agent hub sets no heartbeat timeout.
        default_heartbeat_throttle_interval=timedelta(seconds=2),
        graceful_shutdown_timeout=timedelta(seconds=3),
    )
