"""`sbatch` options and scripts."""

import pytest

from muster.errors import InvalidJob
from muster.sbatch.submission import read_sbatch
from tests.formats.builders import env_of
from tests.scripts.builders import per_pod, sbatch, submit


@pytest.mark.parametrize(
    ("options", "fields"),
    [
        (
            "-p gpu_short,long -J 'My Run'",
            {"queue": "gpu-short", "name": "my-run", "title": "My Run"},
        ),
        ("-A lab --comment=hi", {"labels": {"lsf.ibm.com/project": "lab"}, "description": "hi"}),
        ("-t 90", {"runLimit": "1h30m"}),
        ("-t 2:01", {"runLimit": "3m"}),
        ("--time 1:30:00", {"runLimit": "1h30m"}),
        ("--time=0-2:30", {"runLimit": "2h30m"}),
        ("-t0", {"runLimit": None}),
        ("--array=0-15:4%2", {"sweep": {"indexes": "0-15:4", "maxParallel": 2}}),
        ("-b now+2hours --deadline 2031-02-01", {"beginTime": "2030-12-31T14:00:00Z"}),
        ("--begin 9:00am", {"beginTime": "2031-01-01T09:00:00Z"}),
        ("-d afterok:1:2,afternotok:3", {"dependsOn": "done(1) && done(2) && exit(3)"}),
        ("-d 'afterany:1?afterok:2'", {"dependsOn": "ended(1) || done(2)"}),
        ("-HW --no-requeue --exclusive", {"hold": True, "rerunnable": False, "exclusive": True}),
        (
            "--signal=B:10@120",
            {"warningSignal": {"signal": "USR1", "before": "2m", "shellFirst": True}},
        ),
        ("-w n[08-10],m", {"candidateNodes": ["n08", "n09", "n10", "m"], "minAvailable": 4}),
        ("-o %x-%j.out -J a", {"outputFiles": {"stdout": "a-%j.out"}}),
        ("-a 1-2 -o %A_%3a -e %j", {"outputFiles": {"stdout": "%j_%3a", "stderr": "%j%6a"}}),
        ("--mail-type=NONE --mail-user=a", {"notify": None}),
        ("--export=ALL,TOKEN,A=1", {"secretEnv": ["TOKEN"]}),
    ],
)
def test_options_become_native_fields(options, fields):
    job = sbatch(options).to_json()
    assert {name: job.get(name) for name in fields} == fields


@pytest.mark.parametrize(
    ("options", "cpus", "memory", "gpus"),
    [
        ("-n 8 --mem-per-cpu=1G", "8", "8Gi", "0"),
        ("-N 2 --mem=500 --gres=gpu", "1 1", "500Mi 500Mi", "1 1"),
        ("-N 2-4 -n 5 -c 2 --gpus-per-task=1", "6 4", "0 0", "3 2"),
        ("-n 10 --tasks-per-node 4", "4 3 3", "0 0 0", "0 0 0"),
        ("-N 1 -n 8 --ntasks-per-node=4", "8", "0", "0"),
        ("-N 4 -n 2", "1 1", "0 0", "0 0"),
        ("-N 2 -G 4 --cpus-per-gpu=3 --mem-per-gpu=2G", "6 6", "4Gi 4Gi", "2 2"),
        ("--gpus=2 --ntasks-per-gpu=2", "4", "0", "2"),
        ("--array=1-3 -N 2 --cpus-per-t=2 --mem=1G", "4", "2Gi", "0"),
    ],
)
def test_tasks_are_laid_over_nodes(options, cpus, memory, gpus):
    job = sbatch(options)
    amounts = [per_pod(job, name) for name in ("cpu", "memory", "nvidia.com/gpu")]
    assert amounts == [cpus, memory, gpus]


def test_variables():
    env = env_of(sbatch("-J a -N 3 -n 5 -c 2 --mem=1G --gres=gpu:2"), "task")
    wanted = {
        "JOB_NODELIST": "a-task-0.a,a-host1-0.a,a-host2-0.a",
        "TASKS_PER_NODE": "2(x2),1",
        "JOB_CPUS_PER_NODE": "4(x2),2",
        "NTASKS": "5",
        "NNODES": "3",
        "CPUS_PER_TASK": "2",
        "MEM_PER_NODE": "1024",
        "GPUS_ON_NODE": "2",
    }
    assert {name: env[f"SLURM_{name}"] for name in wanted} == wanted
    env = env_of(sbatch("--array=2-8:3"), "task", 5)
    array = [env[f"SLURM_ARRAY_TASK_{name}"] for name in ("ID", "MIN", "MAX", "STEP", "COUNT")]
    assert array == ["5", "2", "8", "3", "3"] and "SLURM_CPUS_PER_TASK" not in env


def test_the_command_line_beats_variables_which_beat_the_header(tmp_path):
    script = tmp_path / "a.sh"
    script.write_text(
        "#!/bin/sh\n#SBATCH -p a -t 5 --mem=1G # note\n #SBATCH -H\nrun\n#SBATCH -N 2\n"
    )
    submission = submit(f"-t 7 --mem-per-cpu=2G {script}", read_sbatch, SBATCH_PARTITION="b")
    job = submission.jobs[0].job
    assert (job.queue, job.run_limit, job.hold, per_pod(job, "memory")) == ("b", 420, None, "2Gi")
    assert [each.split(", ")[1][:6] for each in submission.warnings] == ["line 3", "line 5"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--mem=1G --mem-per-cpu=1G", "cannot be given together"),
        ("--mem=1.5G", "expected a size"),
        ("--gres=lscratch:10", "'lscratch' is not supported"),
        ("--n 2", "may be"),
        ("--partion=a", "did you mean --partition"),
        ("-N 1 -G 8 --gpus-per-node=4", "needs 2 nodes"),
        ("-d afterok:", "expected after:JOB"),
        ("-L matlab -t soon", "2 things are refused"),
    ],
)
def test_refusals_name_the_option(options, message):
    with pytest.raises(InvalidJob, match=message):
        sbatch(options)
