"""`muster bsub` and `muster sbatch` as commands, and how the sample inputs are read."""

import io
import sys

import pytest
import yaml

from muster.models.job import Job
from muster.models.status import JobStatus, Phase
from muster.scripts.numbering import numbered
from tests.cli.running import muster
from tests.scripts.builders import INPUTS, per_pod, read_sbatch, submit

EXPECTED = yaml.safe_load((INPUTS / "expected.yaml").read_text())


@pytest.mark.parametrize("name", EXPECTED)
def test_a_sample_input(name, monkeypatch):
    path, expected = INPUTS / name, EXPECTED[name]
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(path.read_bytes())))
    command = {
        ".lsf": ["bsub", "--dry-run"],
        ".sbatch": ["sbatch", "--dry-run", path],
        ".yaml": ["validate", path, "-o", "json"],
    }[path.suffix]
    if "refused" in expected:
        assert expected["refused"] in muster(*command, code=1).err
        return
    printed = muster(*command).json()
    [job] = map(Job.model_validate, printed)
    if "pods" not in expected:
        assert (job.sweep.elements(), job.size, per_pod(job, "cpu")) == ([*range(1, 7)], 3, "4")
    assert [job.size] == expected.get("pods", [job.size])
    for key, resource in (("cpus", "cpu"), ("gpus", "nvidia.com/gpu")):
        if key in expected:
            assert sum(map(int, per_pod(job, resource).split())) == expected[key]


def test_each_command_names_the_other():
    assert "muster sbatch" in muster("bsub", INPUTS / "slurm-one-gpu.sbatch", code=1).err
    assert "muster bsub" in muster("sbatch", INPUTS / "lsf-slots-mpi.lsf", code=1).err


def test_help_is_the_commands_only_before_the_job_begins():
    assert "#BSUB" in muster("bsub", "-h").out and "#SBATCH" in muster("sbatch", "--help").out
    [job] = muster("bsub", "--dry-run", "-o", "json", "df", "-h").json()
    assert job["tasks"][0]["template"]["spec"]["containers"][0]["command"][-1] == "df -h"


EARLIER = [
    JobStatus(name=f"{stem}-{number}", namespace="default", phase=phase, number=number, title=title)
    for number, (stem, title, phase) in enumerate(
        [
            ("prep", "prep", Phase.FAILED),
            ("prep", "prep", Phase.RUNNING),
            ("prep", "prep", Phase.SUCCEEDED),
            ("prep-b", "prep B", Phase.SUCCEEDED),
        ],
        1,
    )
]


@pytest.mark.parametrize(
    ("condition", "meant"),
    [
        ("1", "done(prep-1)"),
        ("ended(prep)", "ended(prep-2) && ended(prep-3)"),
        (
            'done("prep*") || exit(1)',
            "(done(prep-2) && done(prep-3) && done(prep-b-4)) || exit(prep-1)",
        ),
        ('done("prep B")', "done(prep-b-4)"),
        ("numended(3,*)", "ended(prep-3)"),
    ],
)
def test_dependencies_mean_the_jobs_that_there_are(condition, meant):
    [job] = numbered(submit(f"-J prep -w '{condition}' run").jobs, 5, EARLIER)
    assert (job.name, job.number, job.depends_on) == ("prep-5", 5, meant)


def test_a_singleton_waits_for_its_namesakes():
    jobs = submit("-J prep -d singleton --wrap run", read_sbatch).jobs
    assert numbered(jobs, 5, EARLIER)[0].depends_on == "ended(prep-2)"
