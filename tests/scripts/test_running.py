"""Scripts in the sandbox: numbers, hosts, launchers and signals."""

import re
import shutil
import subprocess

import pytest

from muster import Client, Phase
from tests.cli.running import muster
from tests.support.waiting import wait_for

SAVER = """
import signal, sys, time
def save(number, _):
    time.sleep(0.5)
    print(signal.Signals(number).name, file=open(sys.argv[1], "a"), flush=True)
    sys.exit()
signal.signal(getattr(signal, sys.argv[2]), save)
open(sys.argv[1], "a").close()
time.sleep(600)
"""


@pytest.fixture
def client(cluster, namespace, tmp_path):
    (tmp_path / "saver.py").write_text(SAVER)
    with Client(namespace=namespace) as client:
        yield client


def start(command, folder, script, *options):
    (folder / "job.sh").write_text(script)
    said = muster(command, *options, folder / "job.sh").out
    form = r"Job <(\d+)> is submitted to default queue <default>\.\n|Submitted batch job (\d+)\n"
    return "".join(re.fullmatch(form, said).groups(""))


def log_of(client, job):
    status, log = client.wait(job, timeout=200), client.logs(job, prefix=False)
    assert status.phase is Phase.SUCCEEDED, (status.message, log)
    return log


def test_each_submission_is_a_new_job_that_runs_once(client, tmp_path):
    script = f"""#!/bin/bash
#BSUB -J Tally -n 2 -cwd {tmp_path} -L /bin/sh
#BSUB -o logs/%J.out -e logs/%J.err
#BSUB -E "test -e ready || ! touch ready"
echo $LSB_JOBID $LSB_JOBNAME $LSB_QUEUE $LSB_HOSTS $(wc -l <$LSB_DJOB_HOSTFILE) $LS_SUBCWD
echo oops >&2
"""
    first = start("bsub", tmp_path, script)
    second = start("bsub", tmp_path, script, "-w", "done(Tal*)", "-J", "tally")
    assert client.spec(second).depends_on == f"done(tally-{first})"
    assert "matches no job" in muster("bsub", "-w", "absent", "true", code=1).err
    line = f"{second} tally default localhost localhost 2 {tmp_path}\n"
    assert sorted(log_of(client, "tally").splitlines(True)) == [line, "oops\n"]
    assert (tmp_path / f"logs/{second}.out").read_text() == line
    assert (tmp_path / f"logs/{second}.err").read_text() == "oops\n"
    status = client.status(first)
    assert (status.attempts, status.retries, status.title) == (2, 0, "Tally")


def test_a_pre_exec_that_exits_99_is_not_tried_again(client):
    status = muster("bsub", "-K", "-o", "json", "-E", "exit 99", "true", code=99).json()
    assert (status["reason"], status["attempts"]) == ("PreExecFailed", 1)


def test_srun_reaches_every_node(client, tmp_path):
    script = """#!/bin/bash -l
#SBATCH -N 2 -n 3
echo once $(scontrol show hostnames $SLURM_JOB_NODELIST | wc -l)
echo in | srun -l sh -c 'echo $SLURM_NODEID $SLURM_LOCALID $MUSTER_RANK $(cat)' | sort
srun -n 1 -r 1 sh -c 'exit $((MUSTER_RANK + 6))' || echo code $?
MUSTER_AGENT_KEY=wrong srun -n 1 -r 1 echo got in 2>/dev/null || echo refused
"""
    lines = log_of(client, start("sbatch", tmp_path, script)).splitlines()
    assert lines == ["once 2", "0: 0 0 0 in", "1: 0 1 0 in", "2: 1 0 1 in", "code 7", "refused"]


def test_sigterm_reaches_the_programs_on_every_host(client, tmp_path):
    saver = f"python {tmp_path}/saver.py {tmp_path}/saved"
    script = f"""#BSUB -n 2 -R span[ptile=1]
blaunch '{saver}$MUSTER_RANK SIGTERM' &
{saver}2 SIGTERM
echo not reached
"""
    number = start("bsub", tmp_path, script)
    files = [tmp_path / f"saved{at}" for at in range(3)]
    wait_for(lambda: all(file.exists() for file in files), timeout=120)
    muster("cancel", number)
    assert client.wait(number, timeout=120).phase is Phase.CANCELLED
    assert [file.read_text() for file in files] == ["SIGTERM\n"] * 3


def test_a_warning_reaches_the_program_and_spares_its_shell(client, tmp_path):
    script = f"python {tmp_path}/saver.py {tmp_path}/saved SIGUSR2; echo $out $signal"
    options = ("--run-limit=5m", "--signal=USR2@292s", "--grace=7s", "--volume=/scratch")
    variables = ("--env=out=went", "--env=signal=on")
    muster("submit", "--name=warned", *options, *variables, "--", "sh", "-c", script)
    assert log_of(client, "warned") == "went on\n"
    assert (tmp_path / "saved").read_text() == "SIGUSR2\n"
    spec = client.spec("warned").tasks[0].template["spec"]
    assert spec["terminationGracePeriodSeconds"] == 7
    assert spec["containers"][0]["volumeMounts"][0]["mountPath"] == "/scratch"


SUM = r"""
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>
int main() {
    int rank, sum;
    MPI_Init(0, 0);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Allreduce(&rank, &sum, 1, MPI_INT, MPI_SUM, MPI_COMM_WORLD);
    printf("rank %d pod %s sum %d\n", rank, getenv("MUSTER_RANK"), sum);
    return MPI_Finalize();
}
"""


@pytest.mark.long
@pytest.mark.skipif(not shutil.which("mpicc"), reason="needs Open MPI")
@pytest.mark.parametrize(
    ("command", "header", "options"),
    [
        ("bsub", "#BSUB -n 4\n#BSUB -R span[ptile=2]", '-np 4 -hostfile "$LSB_DJOB_HOSTFILE"'),
        ("sbatch", "#SBATCH -N 2 --ntasks-per-node=2", ""),
    ],
)
def test_open_mpi_on_two_hosts(client, tmp_path, command, header, options):
    (tmp_path / "sum.c").write_text(SUM)
    subprocess.run(["mpicc", "sum.c", "-o", "sum"], cwd=tmp_path, check=True)
    script = f"#!/bin/bash\n{header}\nmpirun {options} {tmp_path}/sum\n"
    log = log_of(client, start(command, tmp_path, script))
    ranks = sorted(line for line in log.splitlines() if line.startswith("rank"))
    assert ranks == [f"rank {rank} pod {rank // 2} sum 6" for rank in range(4)], log
