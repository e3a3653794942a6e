"""Reads a trace in the Standard Workload Format, as one-CPU pods on one-CPU nodes."""

import fileinput
import math
import re
import zlib
from pathlib import Path

from muster.errors import InvalidJob
from muster.models.job import Job, Task
from muster.values.base import Json
from scheduler.core import gang_of
from scheduler.simulator.workload import Submission, Workload

_HEADER = re.compile(r";\s*(MaxProcs|MaxNodes)\s*:\s*([0-9]+)")
_TEMPLATE = {"spec": {"containers": [{"name": "main", "resources": {"requests": {"cpu": "1"}}}]}}
_MOST_NODES = 1_000_000
_NUMBER, _SUBMIT, _RUN, _ALLOCATED, _REQUESTED, _LIMIT, _USER = 0, 1, 3, 4, 7, 8, 11


def read_swf(path: Path) -> Workload:
    workload = Workload()
    header: dict[str, int] = {}
    seen: set[str] = set()
    skipped = 0
    for number, line in enumerate(_lines(path), 1):
        if match := _HEADER.match(line.strip()):
            header[match[1]] = int(match[2])
        if not (fields := line.partition(";")[0].split()):
            continue
        try:
            submission = _submission(fields)
            if fields[_NUMBER] in seen:
                raise ValueError(f"job {fields[_NUMBER]} appears twice")
        except ValueError as error:
            raise InvalidJob(f"{path}, line {number}: {error}") from None
        if submission:
            seen.add(submission.name)
            workload.submissions.append(submission)
        else:
            skipped += 1
    if not workload.submissions:
        raise InvalidJob(f"{path}: holds no jobs")
    if skipped:
        workload.warnings.append(f"{path}: jobs skipped for lack of a time or a size: {skipped}")
    largest = max(each.gang.minimum for each in workload.submissions)
    size = header.get("MaxProcs") or header.get("MaxNodes") or largest
    if size > _MOST_NODES:
        raise InvalidJob(f"{path}: {size} processors are more than {_MOST_NODES}")
    workload.objects = [_node(f"n{index:0{len(str(size))}}") for index in range(size)]
    return workload


def _lines(path: Path) -> list[str]:
    try:
        with fileinput.hook_compressed(path, "r", encoding="utf-8-sig", errors="replace") as file:
            return list(file)
    except (OSError, EOFError, zlib.error) as error:
        raise InvalidJob(f"{path}: {getattr(error, 'strerror', None) or error}") from None


def _submission(fields: list[str]) -> Submission | None:
    try:
        values = [float(field) for field in fields]
    except ValueError:
        values = []
    if len(values) <= _ALLOCATED or not all(map(math.isfinite, values)):
        raise ValueError("expected the 18 numbers of a job in the Standard Workload Format")
    values += [-1.0] * 18
    size = int(values[_ALLOCATED] if values[_ALLOCATED] > 0 else values[_REQUESTED])
    run = values[_RUN]
    if size <= 0 or run < 0 or values[_SUBMIT] < 0:
        return None
    job = Job(
        name=fields[_NUMBER],
        tasks=[Task(name="main", replicas=size, template=_TEMPLATE)],
        # Logs show jobs that ran a little past their limit; they keep their recorded run time.
        run_limit=max(run, values[_LIMIT]),
        group=f"user-{fields[_USER]}" if values[_USER] >= 0 else None,
    )
    return Submission(job.name, job, gang_of(job), values[_SUBMIT], run)


def _node(name: str) -> Json:
    return {
        "apiVersion": "v1",
        "kind": "Node",
        "metadata": {"name": name},
        "status": {"allocatable": {"cpu": "1", "pods": "1"}},
    }
