"""The routes for recurring jobs. Submitting a job that has a `schedule` creates one."""

from muster.models.schedules import Backfill, ScheduleList, ScheduleStatus
from orchestrator.api.access import JOBS
from orchestrator.api.context import (
    JobToDelete,
    JobToRead,
    JobToUpdate,
    ListedNamespace,
    TheCaller,
    TheService,
    new_router,
    visible,
)

_SCHEDULE = "/schedules/{namespace}/{name}"

router = new_router("schedules")


@router.get("/schedules")
async def list_schedules(
    namespace: ListedNamespace, caller: TheCaller, service: TheService
) -> ScheduleList:
    names = await visible(caller, await service.schedules.names(namespace), lambda key: key[0])
    return ScheduleList(items=await service.schedules.statuses(names))


@router.get(_SCHEDULE)
async def get_schedule(schedule: JobToRead, service: TheService) -> ScheduleStatus:
    return await service.schedules.status(*schedule)


@router.post(f"{_SCHEDULE}/pause")
async def pause_schedule(schedule: JobToUpdate, service: TheService) -> ScheduleStatus:
    return await service.schedules.set_paused(*schedule, paused=True)


@router.post(f"{_SCHEDULE}/resume")
async def resume_schedule(schedule: JobToUpdate, service: TheService) -> ScheduleStatus:
    return await service.schedules.set_paused(*schedule, paused=False)


@router.post(f"{_SCHEDULE}/backfill")
async def backfill_schedule(
    schedule: JobToUpdate, period: Backfill, caller: TheCaller, service: TheService
) -> ScheduleStatus:
    """Starts the runs that were due in a past period."""
    await caller.require("create", JOBS, schedule.namespace)
    return await service.schedules.backfill(*schedule, period)


@router.delete(_SCHEDULE, status_code=204)
async def delete_schedule(schedule: JobToDelete, service: TheService) -> None:
    """Runs that have started go on."""
    await service.schedules.delete(*schedule)
