"""Stores and reads the results that are too many for a status.

They lie in numbered ConfigMaps, which the job's PodGroup owns and its record counts. So they need
no workflow to be read, and whatever wants to keep them reads them before the record goes.
"""

import base64
import math
import zlib
from contextlib import suppress

from temporalio import activity

from activities.archive.history import read_document, results_page
from activities.context import Context, expected, heartbeating
from activities.payloads import ResultsInput
from activities.pods.observations import result_of
from muster.errors import JobNotFound
from muster.models.status import PodResult, ResultPage, ResultQuery
from muster.models.wire import BadRequest
from muster.values.base import Model
from muster.values.ranges import parse_ranges
from scheduler.compression import pack, unpack
from scheduler.kube import kinds
from scheduler.kube.client import version_of
from scheduler.kube.errors import ApiError, exceeds_quota, is_permanent
from scheduler.live.view import ClusterView
from scheduler.protocol import Fate
from scheduler.records.pods import JOB_LABEL, JobPod
from scheduler.records.record import JobRecord

_TRIES_BEFORE_LASTING = 8
_PODS_PER_PAGE = 250


class _StoredPage(Model):
    rows: list[PodResult]


async def read_results(context: Context, query: ResultQuery) -> ResultPage:
    key = f"{query.namespace}/{query.name}"
    record = await context.store.read(key)
    if record and query.uid in (None, record.uid):
        return await results_of(context, record, query.page)
    if not (run := await context.archive.find(query.namespace, query.name, query.uid)):
        raise JobNotFound(f"job {key} does not exist, or its name has run again")
    if page := await context.archive.database.read(read_document, run.id, results_page(query.page)):
        return ResultPage.model_validate_json(page)
    if query.page:
        raise BadRequest(f"page: there is no page {query.page}")
    return ResultPage(items=run.status.results, total=len(run.status.results))


async def results_of(context: Context, record: JobRecord, page: int) -> ResultPage:
    """A page that has been lost or spoilt is empty, which shows against the total."""
    rows: list[PodResult] = []
    if pages := record.results.pages:
        if stored := await context.kube.get(
            kinds.CONFIG_MAP, record.namespace, _name(record, page)
        ):
            with suppress(KeyError, ValueError, zlib.error):  # Its namespace can replace it.
                rows = _StoredPage.model_validate_json(unpack(stored["data"]["results"])).rows
        rows = [row for row in rows if record.results.first_page.get(row.task, 0) <= page]
    else:
        # The first release stored no pages, and a namespace may refuse them.
        pods = _unlisted_pods(context.view, record)
        pages = 1 + math.ceil(len(pods) / _PODS_PER_PAGE)
        on_page = pods[(page - 1) * _PODS_PER_PAGE : page * _PODS_PER_PAGE]
        rows = [result_of(pod, index) for index, pod in on_page] if page else record.status.results
    if page >= pages:
        raise BadRequest(f"page: the last is {pages - 1}")
    return ResultPage(items=rows, total=record.ended_pods, next=(page + 1) % pages or None)


def _unlisted_pods(view: ClusterView, record: JobRecord) -> list[tuple[int, JobPod]]:
    """With their indexes, the pods that gave the results that a final status has no room for."""
    status = record.status
    if not status.results_omitted:
        return []
    failed = set(parse_ranges(status.failed_indexes or ""))
    latest = {}
    for pod in sorted(view.pods_of(record.key).values(), key=lambda pod: version_of(pod.raw)):
        labels = pod.raw["metadata"].get("labels") or {}
        index = labels.get("muster.sh/index", "")
        member = record.owns(pod) and labels.get("muster.sh/task") == pod.slot.task
        if member and index.isdecimal():
            wanted = Fate.FAILED if int(index) in failed else Fate.SUCCEEDED
            if pod.fate is wanted:
                latest[pod.slot.task, int(index)] = pod
    for row in status.results:
        latest.pop((row.task, row.index), None)
    return [(key[1], latest[key]) for key in sorted(latest)]


async def answer_query(context: Context, query: ResultQuery) -> ResultPage | str:
    page = await read_results(context, query)
    if not query.compressed:
        return page
    return base64.b64encode(zlib.compress(page.model_dump_json().encode())).decode()


class Results:
    """The activities that write a page for a job's workflow, and read one for its caller."""

    def __init__(self, context: Context) -> None:
        self._context = context

    @activity.defn(name="store_results")
    async def store_results(self, page: ResultsInput) -> str:
        """Returns why Kubernetes will not take the page, if so. The job must go on without it."""
        async with heartbeating():
            record = await self._context.read(page.ticket)
            try:
                await self._write(record, page)
            except ApiError as error:
                refused = is_permanent(error) or exceeds_quota(error)
                if not refused and activity.info().attempt < _TRIES_BEFORE_LASTING:
                    raise
                await self._context.read(page.ticket)  # Raises, and so retries, in an outage.
                return str(error)
        return ""

    @activity.defn(name="job_results")
    async def job_results(self, query: ResultQuery) -> ResultPage | str:
        """For callers' workflows."""
        try:
            return await answer_query(self._context, query)
        except (JobNotFound, BadRequest) as error:
            raise expected(type(error).__name__, str(error)) from None

    async def _write(self, record: JobRecord, page: ResultsInput) -> None:
        kube, name = self._context.kube, _name(record, page.number)
        data = {"results": pack(_StoredPage(rows=page.rows))}
        if earlier := await kube.get(kinds.CONFIG_MAP, record.namespace, name):
            if earlier.get("data") == data:
                return
            await kube.delete(kinds.CONFIG_MAP, record.namespace, name, earlier["metadata"]["uid"])
        metadata = {
            "name": name,
            "namespace": record.namespace,
            "labels": {JOB_LABEL: record.name},
            "ownerReferences": [record.owner_reference()],
        }
        await kube.create(kinds.CONFIG_MAP, {"metadata": metadata, "immutable": True, "data": data})


def _name(record: JobRecord, page: int) -> str:
    return f"{record.name}-results-{record.uid[:8]}-{page}"
