"""Reads `bsub` and `sbatch` command lines, and looks into their jobs."""

import shlex
from datetime import UTC, datetime
from pathlib import Path

from muster.bsub.submission import read_bsub
from muster.sbatch.submission import read_sbatch
from muster.scripts.options import Shell

INPUTS = Path(__file__).parent / "inputs"
NOW = datetime(2030, 12, 31, 12, 0, tzinfo=UTC)


def submit(line, read=read_bsub, **variables):
    return read(shlex.split(line), Shell({"TOKEN": "a$(b)", "SECRET": "x", **variables}, NOW))


def bsub(line, **variables):
    [only] = submit(line, **variables).jobs
    return only.job


def sbatch(options, **variables):
    [only] = submit(f"{options} --wrap run", read_sbatch, **variables).jobs
    return only.job


def container(job):
    return job.tasks[0].template["spec"]["containers"][0]


def per_pod(job, resource):
    """What each of the job's pods asks for."""
    amounts = []
    for task in job.tasks:
        resources = task.template["spec"]["containers"][0].get("resources", {})
        wanted = resources.get("limits", {}) | resources.get("requests", {})
        amounts += [wanted.get(resource, "0")] * (1 if job.sweep else task.replicas)
    return " ".join(amounts)
