"""`bsub` command lines, scripts and pack files."""

import io
import subprocess
import sys

import pytest

from muster.errors import InvalidJob
from tests.formats.builders import batch, env_of, read
from tests.scripts.builders import bsub, container, per_pod, submit

HOSTNAME = "kubernetes.io/hostname"


def node_terms(task):
    affinity = task.template["spec"]["affinity"]["nodeAffinity"]
    return affinity["requiredDuringSchedulingIgnoredDuringExecution"]["nodeSelectorTerms"]


def output_of(job):
    """Run the job's command here, after the unescaping that a kubelet does."""
    command = [word.replace("$$", "$") for word in container(job)["command"]]
    environment = {"LSB_JOBINDEX": "7", "PATH": "/usr/bin:/bin"}
    return subprocess.run(command, env=environment, capture_output=True, text=True).stdout


@pytest.mark.parametrize(
    ("options", "fields"),
    [
        ("-q night -sp 80 -G physics", {"queue": "night", "priority": 80, "group": "physics"}),
        ("-sla gold", {"queue": "gold"}),
        ("-P k8s-115", {"labels": {"lsf.ibm.com/project": "k8s-115"}}),
        ("-g /a/b", {"annotations": {"lsf.ibm.com/jobGroup": "/a/b"}}),
        ("-J sim -Jd 'first try'", {"name": "sim", "description": "first try"}),
        ("-J 'sim[1-100:2]%10'", {"sweep": {"indexes": "1-100:2", "maxParallel": 10}}),
        ("-q 'Night_A day'", {"queue": "night-a"}),
        (
            "-o a.%J.%I -e logs/",
            {"outputFiles": {"stdout": "a.%j.%a", "stderr": "logs/%j.err", "append": True}},
        ),
        ("-oo 100%.log", {"outputFiles": {"stdout": "100%%.log"}}),
        ("-wa SIGUSR2 -wt 1:05", {"warningSignal": {"signal": "USR2", "before": "1h5m"}}),
        ("-wa USR2", {"warningSignal": None}),
        ("-nnodes 2", {"minAvailable": 2, "exclusive": True}),
        ("-app kube -n8", {"minAvailable": 8}),
        ("-m 'n1 n2' -x", {"candidateNodes": ["n1", "n2"], "exclusive": True}),
        ("-W 1:30 -We 45", {"runLimit": "1h30m", "runningEstimate": "45m"}),
        ("-ptl 60 -eptl 0:05", {"pendingLimit": "1h", "eligiblePendingLimit": "5m"}),
        ("-b 13:00", {"beginTime": "2030-12-31T13:00:00Z"}),
        ("-b 9:00", {"beginTime": "2031-01-01T09:00:00Z"}),
        ("-t 30:9:00", {"deadline": "2031-01-30T09:00:00Z"}),
        ("-t 2:29:9:00", {"deadline": "2032-02-29T09:00:00Z"}),
        ("-t 2035:6:1:9:00", {"deadline": "2035-06-01T09:00:00Z"}),
        ("-w 'done(x*) || ended(Big_Run)'", {"dependsOn": "done(x*) || ended(Big_Run)"}),
        ("-H -w 'a && exit(b, > 1)'", {"hold": True, "dependsOn": "done(a) && exit(b, > 1)"}),
        ("-Q '75 3'", {"requeueExitCodes": [3, 75], "rerunnable": False}),
        ("-Q 'all ~1' -r", {"requeueExitCodes": list(range(2, 256)), "rerunnable": True}),
        ("-app kube -U maint", {"profile": "kube", "reservation": "maint"}),
        ("-E 'df /data'", {"preExec": {"command": ["/bin/sh", "-c", "df /data"], "maxRequeue": 5}}),
        ("-Ep 'echo $$'", {"postExec": {"command": ["/bin/sh", "-c", "echo $$$$"]}}),
        ("-B -N -u ada", {"notify": {"onStart": True, "onEnd": True, "recipient": "ada"}}),
        ("-app p -n 4 -R 'span[hosts=1]'", {"topology": {"required": HOSTNAME}}),
    ],
)
def test_options_become_native_fields(options, fields):
    job = bsub(f"{options} sleep 1").to_json()
    assert {name: job.get(name) for name in fields} == fields


def test_resources():
    job = bsub("-n 2,4 -M 8GB -R 'rusage[mem=4000:tmp=1.5G]' -gpu num=2 run")
    assert job.size == 1
    assert container(job)["resources"] == {
        "requests": {"cpu": "2", "memory": "4000Mi", "ephemeral-storage": "1572864Ki"},
        "limits": {"memory": "8Gi", "nvidia.com/gpu": "2"},
    }


@pytest.mark.parametrize(
    ("requirement", "annotations"),
    [
        ("num=1:gmem=10G", {"gpu-memory": "10Gi"}),
        ("num=2:gmodel=A100:nvlink=yes", {"gpu": "2", "gpu-model": "A100", "gpu-nvlink": "true"}),
    ],
)
def test_gpus_by_device_from_an_option_or_an_annotation(requirement, annotations):
    annotated = read(batch({"annotations": {"lsf.ibm.com/gpu": requirement}}))
    for job in (bsub(f"-gpu {requirement} run"), annotated):
        written = job.tasks[0].template["metadata"]["annotations"]
        assert written == {f"muster.sh/{key}": value for key, value in annotations.items()}


def test_select_is_node_affinity():
    job = bsub("-R 'select[(disk==ssd && !old) || gen>=3]' -R 'hname!=n1 && mem>2G' run")
    not_n1 = {"key": HOSTNAME, "operator": "NotIn", "values": ["n1"]}
    assert [term["matchExpressions"] for term in node_terms(job.tasks[0])] == [
        [
            {"key": "disk", "operator": "In", "values": ["ssd"]},
            {"key": "old", "operator": "DoesNotExist"},
            not_n1,
        ],
        [{"key": "gen", "operator": "Gt", "values": ["2"]}, not_n1],
    ]
    assert container(job)["resources"]["requests"]["memory"] == "2Gi"


def test_with_a_profile_every_pod_runs_the_command():
    assert bsub("-app p -n 8 -R span[ptile=4] run").tasks[0].topology.partition.size == 4
    assert (
        "podAntiAffinity"
        in bsub("-app p -n 2 -R span[ptile=1] run").tasks[0].template["spec"]["affinity"]
    )


def test_a_hostfile_pins_each_pod(tmp_path):
    (tmp_path / "hosts").write_text("# nodes\nn1 2\nn1\n\nn2\n")
    job = bsub(f"-hostfile {tmp_path}/hosts run")
    pinned = [
        (node_terms(task)[0]["matchFields"][0]["values"], task.replicas) for task in job.tasks
    ]
    assert (pinned, per_pod(job, "cpu")) == ([(["n1"], 1), (["n2"], 1)], "3 1")


def test_only_named_variables_travel():
    job = bsub("""-J 'a[5-9]' -env "TOKEN, LIST='x,y',N=1" run""")
    env = env_of(job, "task", 7)
    assert (job.secret_env, env["LIST"], env["N"]) == (["TOKEN"], "x,y", "1")
    assert "(b)" not in job.model_dump_json()
    assert (env["LSB_JOBID"], env["LSB_JOBINDEX"], "SECRET" in env) == ("a", "7", False)


@pytest.mark.parametrize(
    ("options", "cpus", "memory", "gpus"),
    [
        ("-n 8 -gpu num=1", "8", "0", "1"),
        ("-n 10 -R 'span[ptile=4] rusage[mem=1GB]' -gpu num=2", "4 4 2", "1Gi 1Gi 1Gi", "2 2 2"),
        (
            "-n 3 -R 'span[ptile=2] rusage[mem=500/task]' -gpu num=1/task",
            "2 1",
            "1000Mi 500Mi",
            "2 1",
        ),
        ("-n 4 -R 'span[ptile=2] rusage[mem=4G/job]'", "2 2", "2Gi 2Gi", "0 0"),
        ("-n 2 -R 'affinity[core(3):cpubind=core]'", "6", "0", "0"),
        ("-n 4 -R span[ptile=2] -R span[hosts=1]", "4", "0", "0"),
        ("-R 'select[ngpus>0] rusage[ngpus_excl_p=2]'", "1", "0", "2"),
        ("-J 'a[1-9]' -n 4 -R span[ptile=2] -gpu -", "4", "0", "2"),
    ],
)
def test_slots_are_laid_over_hosts(options, cpus, memory, gpus):
    job = bsub(f"{options} run")
    amounts = [per_pod(job, name) for name in ("cpu", "memory", "nvidia.com/gpu")]
    assert amounts == [cpus, memory, gpus]


def test_the_sites_unit():
    assert per_pod(bsub("-R rusage[mem=16] run", LSF_UNIT_FOR_LIMITS="GB"), "memory") == "16Gi"


@pytest.mark.parametrize("model", ["V100-32G", "TeslaV100_SXM2_32GB"])
def test_a_model_with_its_memory_is_a_whole_gpu(model):
    written = bsub(f"-gpu num=1:gmodel={model} run").tasks[0].template["metadata"]["annotations"]
    wanted = {"gpu": "1", "gpu-model": "V100", "gpu-memory": "29491Mi"}
    assert written == {f"muster.sh/{key}": value for key, value in wanted.items()}


def test_harmless_options_warn():
    warnings = submit("-c 2:00 -C 0 -gpu mps=yes -R 'select[ut<0.5] same[model]' run").warnings
    assert len(warnings) == 5 and all("ignored" in each for each in warnings)


def test_all_refusals_come_in_one_message(tmp_path):
    (tmp_path / "a").write_text(
        "#BSUB -a openmpi -W soon\n#BSUB -R rusage[lic=1]\n#BSUB \u2013n 2\nrun"
    )
    with pytest.raises(InvalidJob) as caught:
        submit(f"-XF {tmp_path}/a")
    for part in ("5 things", "-XF", "line 1: -a", "line 1: -W", "line 2: -R", "plain hyphen"):
        assert part in str(caught.value)


@pytest.mark.stack
def test_a_shell_reads_the_command():
    assert output_of(bsub("echo '$LSB_JOBINDEX' 'a  b' -q")) == "7 a  b -q\n"
    assert output_of(bsub("'echo a; echo $(echo b)'")) == "a\nb\n"


SCRIPT = """\
#!/bin/sh
#BSUB -J sim   # it's the name
#BSUB -q night -n 2
##BSUB -x
#BSUB -Jd "run #1" -K
echo "$LSB_JOBINDEX:$1"
"""


@pytest.mark.stack
def test_a_script_on_standard_input(monkeypatch):
    data = SCRIPT.replace("\n", "\r\n").encode("utf-8-sig")
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(data)))
    submission = submit("-q day")
    job, waits = submission.jobs[0].job, "-K" in submission.options
    assert (job.name, job.queue, job.size, job.description) == ("sim", "day", 1, "run #1")
    assert waits and not job.exclusive
    assert output_of(job) == "7:\n"


@pytest.mark.stack
def test_a_script_file_travels_with_its_arguments_and_interpreter(tmp_path):
    (tmp_path / "a.sh").write_text(SCRIPT)
    assert output_of(bsub(f"{tmp_path}/a.sh 'x y'")) == "7:x y\n"
    (tmp_path / "b").write_text("#!/bin/cat\n#BSUB -q a\n100% $text\n")
    assert output_of(bsub(f"{tmp_path}/b")) == (tmp_path / "b").read_text()


def test_a_pack_is_checked_whole(tmp_path):
    pack = tmp_path / "pack"
    pack.write_text("# two jobs\n-J a run\n\n-J b -q day -w a run\n")
    jobs = [each.job for each in submit(f"-q night -pack {pack}").jobs]
    assert [(job.name, job.queue) for job in jobs] == [("a", "night"), ("b", "day")]
    pack.write_text("-J a run\n-W soon run\n")
    with pytest.raises(InvalidJob, match="pack, line 2: -W: expected"):
        submit(f"-pack {pack}")


@pytest.mark.parametrize(
    ("line", "message"),
    [
        *(
            (f"{name} x run", f"{name} is not supported: it needs LSF's own daemons; ")
            for name in ("-Lp", "-a", "-ext", "-f", "-jsdl", "-stage")
        ),
        ("-M 16 run", "write 16GB, or set LSF_UNIT_FOR_LIMITS=GB"),
        ("-M 8000000 run", "LSF_UNIT_FOR_LIMITS=KB"),
        ("-wa KILL -wt 1 run", "expected one of the signals"),
        ("-n 5000 -R span[ptile=2] run", "at most 1,000 hosts"),
        ("-gpu num=x run", "expected a whole number"),
        ("-XF run", "-XF is not supported"),
        ("-q", "-q needs a value"),
        ("-env all run", "all your secrets"),
        ("-env ABSENT run", "ABSENT is not set"),
        ("-n 4,2 run", "-n: expected a whole number from 4 up"),
        ("-app p -n 2 -J a[1-3] run", "no -n"),
        ("-b 25:00 run", "-b: hour must be in 0..23"),
        ("-t 2:30:9:00 run", "is not a date"),
        ("-R affinity[socket] run", "affinity[socket] is not supported"),
        ("-R 'select[a && (b || c)]' run", "cannot read"),
        ("-R 'rusage[mem=1' run", "cannot read"),
        ("-gpu mig=3/2 run", "'mig=3/2' is not supported"),
        ("-Q 'EXCLUDE(3)' run", "'EXCLUDE(3)' is not supported"),
    ],
)
def test_refusals_name_the_option(line, message):
    with pytest.raises(InvalidJob) as caught:
        submit(line)
    assert message in str(caught.value)
