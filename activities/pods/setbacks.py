"""Turns the errors of a bind into another try of it, or into a setback for the job's workflow."""

from collections.abc import Mapping, Sequence
from contextlib import suppress

from temporalio import activity

from activities.context import Context
from activities.payloads import Launch, Setback, Ticket
from activities.pods.companions import NAME_TAKEN
from activities.pods.members import slot_of
from activities.pods.rehearsal import start_obstacle
from muster.models.job import Job
from scheduler.kube.errors import ApiError, exceeds_quota, is_permanent
from scheduler.records.record import JobRecord

_TRIES_BEFORE_LASTING = 5
_MOST_NODES = 16


def refused(error: Exception) -> Setback:
    return Setback(reason="Refused", message=str(error), permanent=True)


class Setbacks:
    """Raises an error again while it may yet pass, so that Temporal repeats the bind."""

    def __init__(self, context: Context, ticket: Ticket, job: Job) -> None:
        self._context = context
        self._ticket = ticket
        self._job = job

    async def of_creation(self, error: ApiError) -> Setback:
        if exceeds_quota(error):
            return await self._rehearsed(Setback(reason="QuotaExceeded", message=str(error)))
        if error.reason == NAME_TAKEN:  # The next attempt has other names, or finds this one free.
            return Setback(reason=NAME_TAKEN, message=str(error))
        if is_permanent(error):
            return refused(error)
        await self._retry_unless_lasting(error)
        message = f"Creating its pods failed: {error}"
        return await self._rehearsed(Setback(reason="CreateFailed", message=message))

    async def of_binding(
        self, failed: Mapping[int, ApiError], launches: Sequence[Launch], record: JobRecord
    ) -> Setback:
        """`failed` is by position in `launches`."""
        position, error = next(iter(failed.items()))
        if all(each.transient for each in failed.values()):
            await self._retry_unless_lasting(error)
        places = (record.allocation.active.get(slot_of(launches[at])) for at in failed)
        nodes = list(dict.fromkeys(place.node for place in places if place))
        pod = launches[position].pod_name(self._job.name)
        message = f"Binding pod {pod}{f' to node {nodes[0]}' if nodes else ''} failed: {error}"
        setback = Setback(reason="BindFailed", message=message, launches=set(failed))
        if error.webhook_failed:
            return await self._rehearsed(setback)
        return setback.model_copy(update={"nodes": nodes[:_MOST_NODES]})

    async def _rehearsed(self, setback: Setback) -> Setback:
        with suppress(ApiError):
            obstacle = await start_obstacle(
                self._context.kube, self._job, self._ticket.mode, self._context.file_agent
            )
            setback.reproducible = obstacle is not None
        return setback

    async def _retry_unless_lasting(self, error: ApiError) -> None:
        if activity.info().attempt < _TRIES_BEFORE_LASTING:
            raise error
        await self._context.read(self._ticket)  # Raises, and so retries, in an outage.
