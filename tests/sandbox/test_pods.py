"""The agent runs pods as a kubelet would."""

import pytest

from tests.sandbox.pods import conditions, shell, terminated, wait_until_dead
from tests.support.waiting import wait_for

# The child leaves the process group, as torchrun's workers do, and prints both process ids.
ESCAPE = "import os, time; os.setsid(); print(os.getppid(), os.getpid()); time.sleep(600)"
WITH_ESCAPED_CHILD = f"python -uc '{ESCAPE}' & wait"


def test_kube_scheduler_places_a_pod_and_it_becomes_ready(pods):
    pods.run("placed", shell("sleep 600"), nodeName=None)
    status = pods.running("placed")
    assert set(conditions(status).values()) == {"True"}
    assert conditions(status).keys() >= {"PodScheduled", "Initialized", "Ready"}
    assert status["containerStatuses"][0]["state"]["running"]["startedAt"]


def test_exit_codes_decide_the_phase(pods):
    # In a container's command, $$ stands for one $.
    pods.run("mixed", shell("true", "a"), shell("exit 3", "b"), shell("kill -9 $$$$", "c"))
    status = pods.ended("mixed")
    ends = [terminated(status, index) for index in range(3)]
    assert status["phase"] == "Failed"
    assert conditions(status)["Ready"] == "False"
    assert [(end["exitCode"], end["reason"]) for end in ends] == [
        (0, "Completed"),
        (3, "Error"),
        (137, "Error"),
    ]


def test_init_containers_run_in_order_and_sidecars_stop_last(pods):
    sidecar = "trap 'cat order; exit' TERM; touch up; sleep 600 & wait"
    inits = [
        shell("echo first > order", "first"),
        shell(sidecar, "sidecar", restartPolicy="Always"),
        shell("until [ -e up ]; do sleep 0.02; done; echo second >> order", "second"),
    ]
    pods.run("ordered", shell("echo main >> order"), initContainers=inits)
    assert pods.output("ordered", container="sidecar").split() == ["first", "second", "main"]


def test_a_failed_init_container_fails_the_pod(pods):
    pods.run("blocked", shell("true"), initContainers=[shell("exit 4", "init")])
    status = pods.ended("blocked")
    assert status["phase"] == "Failed"
    assert terminated(status, key="initContainerStatuses")["exitCode"] == 4
    assert status["containerStatuses"][0]["state"] == {"waiting": {"reason": "PodInitializing"}}


def test_on_failure_restarts_in_place_and_keeps_the_previous_log(pods):
    script = "echo >> runs; n=$(wc -l < runs); echo run $n; [ $n -eq 3 ]"
    pods.run("flaky", shell(script), restartPolicy="OnFailure")
    assert pods.output("flaky") == "run 3\n"
    assert pods.logs("flaky", previous="true") == "run 2\n"
    container = pods.ended("flaky")["containerStatuses"][0]
    assert container["restartCount"] == 2
    assert container["lastState"]["terminated"]["exitCode"] == 1


def test_a_deadline_ends_a_crash_loop(pods):
    pods.run("looping", shell("exit 7"), restartPolicy="Always", activeDeadlineSeconds=2)
    status = pods.ended("looping")
    assert (status["phase"], status["reason"]) == ("Failed", "DeadlineExceeded")
    assert "terminated" in status["containerStatuses"][0]["state"]


def test_termination_messages(pods):
    pods.run(
        "last-words",
        shell("printf variable > $MUSTER_TERMINATION_LOG", "a"),
        shell("printf literal > /var/end", "b", terminationMessagePath="/var/end"),
        shell("seq 100; exit 1", "c", terminationMessagePolicy="FallbackToLogsOnError"),
        shell("echo unused; exit 1", "d"),
    )
    status = pods.ended("last-words")
    last_lines = "".join(f"{number}\n" for number in range(21, 101))
    messages = [terminated(status, index).get("message") for index in range(4)]
    assert messages == ["variable", "literal", last_lines, None]


def test_deletion_sends_sigterm_and_reports_the_end_before_the_pod_goes(kube, pods):
    script = f"trap 'exit 9' TERM; {WITH_ESCAPED_CHILD}"
    pods.run("polite", shell(script), metadata={"finalizers": ["muster.sh/test"]})
    processes = pods.processes("polite")
    pods.delete("polite")
    assert terminated(pods.ended("polite"))["exitCode"] == 9
    kube.patch("Pod", "polite", {"metadata": {"finalizers": None}}, pods.namespace)
    wait_for(lambda: pods.get("polite") is None)
    wait_until_dead(processes)


@pytest.mark.parametrize("grace", [1, 0])
def test_a_pod_that_ignores_sigterm_is_killed_with_its_children(pods, grace):
    pods.run("stubborn", shell(f"trap '' TERM; {WITH_ESCAPED_CHILD}"))
    processes = pods.processes("stubborn")
    pods.delete("stubborn", grace=600)
    pods.delete("stubborn", grace=grace)
    wait_for(lambda: pods.get("stubborn") is None)
    wait_until_dead(processes)


def test_children_do_not_outlive_their_container(pods, tmp_path):
    script = f"sleep 600 & echo $!; until [ -e {tmp_path}/go ]; do sleep 0.02; done"
    pods.run("parent", shell(script))
    processes = pods.processes("parent")
    (tmp_path / "go").touch()
    assert pods.ended("parent")["phase"] == "Succeeded"
    wait_until_dead(processes)


def test_a_pod_that_does_not_fit_is_rejected_until_there_is_room(pods):
    three_cpus = {"requests": {"cpu": "3"}}
    pods.run("first", shell("sleep 600", resources=three_cpus))
    pods.run("second", shell("true", resources=three_cpus))
    pods.run("gpu", shell("true", resources={"limits": {"nvidia.com/gpu": "1"}}))
    status = pods.ended("second")
    assert (status["phase"], status["reason"]) == ("Failed", "OutOfcpu")
    assert "requested: 3000, used: 3000, capacity: 4000" in status["message"]
    assert pods.ended("gpu")["reason"] == "OutOfnvidia.com/gpu"
    pods.delete("first", grace=0)
    pods.run("third", shell("echo fits", resources=three_cpus))
    assert pods.output("third") == "fits\n"


def test_no_command_fails_clearly_whatever_the_restart_policy(pods):
    pods.run("image-only", {"name": "main", "image": "nginx"}, restartPolicy="Always")
    status = pods.ended("image-only")
    assert (status["phase"], status["reason"]) == ("Failed", "NoCommand")
    assert "has no command" in terminated(status)["message"]
    assert "has no command" in pods.logs("image-only")


def test_a_missing_program_is_a_start_error(pods):
    pods.run("typo", {"name": "main", "image": "unused", "command": ["no-such-program"]})
    end = terminated(pods.ended("typo"))
    assert (end["exitCode"], end["reason"]) == (128, "StartError")
    assert "'no-such-program': No such file" in end["message"]


def test_pods_on_other_nodes_are_left_alone(pods):
    pods.run("elsewhere", shell("true"), nodeName="not-ours")
    pods.run("here", shell("true"))
    pods.ended("here")
    assert "startTime" not in pods.get("elsewhere")["status"]


@pytest.mark.parametrize("size", [60, pytest.param(3000, marks=pytest.mark.long)])
def test_a_sweep_of_short_pods_all_succeed(kube, pods, size):
    def unfinished():
        return kube.list("Pod", pods.namespace, fields="status.phase!=Succeeded")

    for index in range(size):
        if index % 150 == 0:
            wait_for(lambda: not unfinished(), explain=unfinished)
        labels = {"labels": {"muster.sh/job": "sweep"}}
        pods.run(f"sweep-{index}", shell("true"), metadata=labels, nodeName=f"node-{index % 3}")
    wait_for(lambda: not unfinished(), explain=unfinished)
    assert len(kube.list("Pod", pods.namespace)) == size
