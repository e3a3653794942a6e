"""`srun`, `scontrol`, `blaunch`, `jsrun`, and the remote shell that `mpirun` uses."""

from __future__ import annotations

import argparse
import fcntl
import os
import re
import signal
import sys
import threading
import time
from collections import Counter
from contextlib import suppress
from itertools import groupby
from typing import IO, NamedTuple

from . import remote  # The pod knows this package by another name.

_RELAYED = ("TERM", "INT", "HUP", "USR1", "USR2", "URG", "XCPU", "ALRM", "QUIT")
_SRUN_IGNORED = """
    -c --cpus-per-task -J --job-name -p --partition -A --account -t --time -m --distribution -C
    --constraint -G --gpus --gres --gpus-per-node --gpu-bind --cpu-bind --cpu_bind --mem-bind --mem
    --mem-per-cpu --mem-per-gpu --cpus-per-gpu --hint --mpi -W --wait --export --threads-per-core
    --ntasks-per-core --ntasks-per-socket -q --qos --network --cpu-freq --signal --jobid
"""
_SRUN_SWITCHES = "-u --unbuffered -v --verbose -Q --quiet --exclusive --exact --pty -k --no-kill"
_JSRUN_IGNORED = "-c --cpu_per_rs -g --gpu_per_rs -b --bind -d --launch_distribution -l --smpiargs"


class _Plan(NamedTuple):
    host: str
    command: list[str]
    variables: dict[str, object]
    label: str = ""
    files: tuple[str | None, str | None] = (None, None)


def main(name: str, arguments: list[str]) -> None:
    if name == "muster-agent":
        remote.serve()
    launch = {"srun": srun, "scontrol": scontrol, "blaunch": blaunch, "jsrun": jsrun}.get(name, rsh)
    try:
        remote.leave(launch(arguments))
    except (OSError, ValueError) as error:
        sys.exit(f"{name}: {error}")


def _allocation() -> dict[str, int]:
    words = os.environ["MUSTER_HOSTS"].split()
    return {words[at]: int(words[at + 1]) for at in range(0, len(words), 2)}


def _parser(name: str, ignored: str, switches: str = "") -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog=name, usage=f"{name} [options] command", add_help=False)
    if ignored:
        parser.add_argument(*ignored.split(), dest="ignored")
    if switches:
        parser.add_argument(*switches.split(), dest="ignored", action="store_true")
    parser.add_argument("command", nargs=argparse.REMAINDER)
    return parser


def _command(options: argparse.Namespace) -> list[str]:
    command: list[str] = options.command[options.command[:1] == ["--"] :]
    if not command:
        raise ValueError("no command was given")
    return command


def srun(arguments: list[str]) -> int:
    parser = _parser("srun", _SRUN_IGNORED, _SRUN_SWITCHES)
    for names in ("-n --ntasks", "-N --nodes", "--ntasks-per-node --tasks-per-node"):
        parser.add_argument(*names.split(), type=lambda text: int(text.partition("-")[0]))
    for names in ("-w --nodelist", "-x --exclude", "-o --output", "-e --error", "-D --chdir"):
        parser.add_argument(*names.split())
    parser.add_argument("-r", "--relative", type=int, default=0)
    parser.add_argument("--gpus-per-task", default=os.environ.get("SLURM_GPUS_PER_TASK"))
    parser.add_argument("--kill-on-bad-exit", default="0")
    parser.add_argument("-l", "--label", action="store_true")
    parser.add_argument("-O", "--overcommit", "--overlap", action="store_true")
    # Its value is optional, and only ever joined to it.
    spelt = {"-K": "1", "-K1": "1", "-K0": "0", "--kill-on-bad-exit": "1"}
    options = parser.parse_args(
        [f"--kill-on-bad-exit={spelt[word]}" if word in spelt else word for word in arguments]
    )
    options.command = arguments[len(arguments) - len(options.command) :]
    command, (hosts, locks) = _command(options), _lay_out(options)
    if options.chdir:
        os.chdir(options.chdir)
    nodes, plans = list(dict.fromkeys(hosts)), []
    seen: Counter[str] = Counter()
    for rank, host in enumerate(hosts):
        variables: dict[str, object] = {
            **dict.fromkeys(("SLURM_NTASKS", "SLURM_NPROCS", "SLURM_STEP_NUM_TASKS"), len(hosts)),
            **dict.fromkeys(("SLURM_NNODES", "SLURM_STEP_NUM_NODES"), len(nodes)),
            **dict.fromkeys(("SLURM_STEP_ID", "SLURM_STEPID"), os.getpid()),
            "SLURM_STEP_NODELIST": ",".join(nodes),
            "SLURM_STEP_TASKS_PER_NODE": ",".join(str(len(list(g))) for _, g in groupby(hosts)),
            "SLURM_LAUNCH_NODE_IPADDR": os.environ.get("MUSTER_POD_IP", "127.0.0.1"),
            "SLURMD_NODENAME": host,
            "SLURM_PROCID": rank,
            "SLURM_NODEID": nodes.index(host),
            "SLURM_LOCALID": seen[host],
        }
        if options.gpus_per_task:
            each = int(options.gpus_per_task.rpartition(":")[2])
            first = each * (locks[rank][0] if locks else seen[host])
            variables["CUDA_VISIBLE_DEVICES"] = ",".join(map(str, range(first, first + each)))
        seen[host] += 1
        out, err = (_file_name(text, variables) for text in (options.output, options.error))
        label = f"{rank}: " if options.label else ""
        plans.append(_Plan(host, command, variables, label, (out, err or out)))
    return _run(plans, stop_on_failure=options.kill_on_bad_exit != "0")


def _lay_out(options: argparse.Namespace) -> tuple[list[str], list[tuple[int, IO[str]]]]:
    """Each task's host. A step on one host also takes slots, so that such steps spread and wait."""
    slots = dict(list(_allocation().items())[options.relative :])
    if options.nodelist:
        slots = {host: slots.get(host, 0) for host in map(_member, options.nodelist.split(","))}
    for host in (options.exclude or "").split(","):
        slots.pop(host, None)
    count = options.nodes or min(len(slots), options.ntasks or len(slots))
    if not 0 < count <= len(slots):
        raise ValueError(f"asks for {count} nodes, and the job has {len(slots)} for it")
    chosen = list(slots)[:count]
    room = {host: options.ntasks_per_node or slots[host] for host in chosen}
    tasks = options.ntasks or sum(room.values())
    if count == 1 and tasks <= max(slots.values()) and not options.overcommit:
        host, locks = _take_slots(slots, tasks)
        return [host] * tasks, locks
    turns = [host for turn in range(tasks) for host in chosen if turn < room[host]]
    return sorted((turns + chosen * tasks)[:tasks], key=chosen.index), []


def _take_slots(slots: dict[str, int], count: int) -> tuple[str, list[tuple[int, IO[str]]]]:
    scratch = os.environ["MUSTER_SCRATCH"]
    if "SLURM_STEP_ID" in os.environ:  # The step around this one holds the slots.
        return next(iter(slots)), []
    while True:
        for host, size in slots.items():
            locks: list[tuple[int, IO[str]]] = []
            for slot in range(size):
                file = open(f"{scratch}/{host}.{slot}", "w")  # noqa: SIM115
                with suppress(BlockingIOError):
                    fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
                    locks.append((slot, file))
                if len(locks) == count:
                    return host, locks
        del locks, file
        time.sleep(0.2)


def _file_name(pattern: str | None, variables: dict[str, object]) -> str | None:
    names = {
        "j": "SLURM_JOB_ID",
        "J": "SLURM_JOB_ID",
        "A": "SLURM_JOB_ID",
        "x": "SLURM_JOB_NAME",
        "a": "SLURM_ARRAY_TASK_ID",
        "t": "SLURM_PROCID",
        "n": "SLURM_NODEID",
        "N": "SLURMD_NODENAME",
        "s": "SLURM_STEP_ID",
    }
    known = {**os.environ, **variables}

    def replace(match: re.Match[str]) -> str:
        return str(known.get(names.get(match[2], ""), match[2])).zfill(int(match[1] or 0))

    return pattern and re.sub("%([0-9]?)(.)", replace, pattern)


def scontrol(arguments: list[str]) -> int:
    if arguments[:2] not in (["show", "hostname"], ["show", "hostnames"]):
        raise ValueError("only `scontrol show hostnames` works under Muster")
    print("\n".join((arguments[2:] or [os.environ["SLURM_JOB_NODELIST"]])[0].split(",")))
    return 0


def blaunch(arguments: list[str]) -> int:
    parser = _parser("blaunch", "", "-no-wait --no-wait")
    parser.add_argument("-z")
    parser.add_argument("-u")
    parser.add_argument("-n", action="store_true")
    parser.add_argument("-no-shell", dest="no_shell", action="store_true")
    parser.add_argument("-use-login-shell", dest="login", action="store_true")
    options, slots = parser.parse_args(arguments), _allocation()
    words = _command(options)
    if options.u:
        with open(options.u) as file:
            hosts = file.read().split()
    elif options.z:
        hosts = options.z.split()
    elif words[1:] and _is_member(words[0]):
        hosts, words = words[:1], words[1:]
    else:
        hosts = [host for host, count in slots.items() for _ in range(count)]
    shell = ["/bin/sh", "-lc" if options.login else "-c", " ".join(words)]
    command = words if options.no_shell else shell
    plans = [
        _Plan(_member(host), command, {"LSF_PM_TASKID": number})
        for number, host in enumerate(hosts, 1)
    ]
    return _run(plans, with_input=not options.n)


def jsrun(arguments: list[str]) -> int:
    parser, hosts = _parser("jsrun", _JSRUN_IGNORED), list(_allocation())
    for names in ("-n --nrs", "-r --rs_per_host", "-a --tasks_per_rs", "-p --np"):
        parser.add_argument(*names.split(), type=int)
    options = parser.parse_args(arguments)
    sets = options.nrs or len(hosts) * (options.rs_per_host or 1)
    count = options.np or sets * (options.tasks_per_rs or 1)
    per_host = (options.rs_per_host or 0) * (options.tasks_per_rs or 1) or -(-count // len(hosts))
    plans = []
    for rank in range(count):
        place = {"RANK": rank, "SIZE": count, "LOCAL_RANK": rank % per_host}
        variables: dict[str, object] = {f"JSM_NAMESPACE_{key}": at for key, at in place.items()}
        plans.append(_Plan(hosts[rank // per_host % len(hosts)], _command(options), variables))
    return _run(plans)


def rsh(arguments: list[str]) -> int:
    host, *words = arguments[next(at for at, word in enumerate(arguments) if word[0] != "-") :]
    return _run([_Plan(_member(host), ["/bin/sh", "-c", " ".join(words)], {})])


def _is_member(name: str) -> bool:
    return any(name in (host, host.partition(".")[0]) for host in _allocation())


def _member(name: str) -> str:
    hosts = list(_allocation())
    if name in ("localhost", os.environ.get("HOSTNAME")) and not _is_member(name):
        return hosts[int(os.environ["MUSTER_RANK"])]
    if not _is_member(name):
        raise ValueError(f"{name} is not one of the job's hosts")
    return next(host for host in hosts if name in (host, host.partition(".")[0]))


class _Output:
    """Passes a task's output on in whole lines, so that tasks do not cut into each other's."""

    _lock = threading.Lock()

    def __init__(self, plan: _Plan, alone: bool) -> None:
        self._plan, self._as_it_comes = plan, alone and not plan.label
        self._rest = {remote.STDOUT: b"", remote.STDERR: b""}

    def __call__(self, stream: int, data: bytes) -> None:
        data = self._rest[stream] + data
        cut = len(data) if self._as_it_comes or len(data) > 65536 else data.rfind(b"\n") + 1
        self._rest[stream] = data[cut:]
        self._write(stream, data[:cut])

    def finish(self) -> None:
        for stream, data in self._rest.items():
            self._write(stream, data)

    def _write(self, stream: int, data: bytes) -> None:
        if self._plan.label:
            data = b"".join(self._plan.label.encode() + line for line in data.splitlines(True))
        path = self._plan.files[stream - 1]
        with self._lock, open(path or stream, "ab" if path else "wb", closefd=bool(path)) as file:
            file.write(data)


def _run(plans: list[_Plan], with_input: bool = True, stop_on_failure: bool = False) -> int:
    """Returns the highest exit code."""
    here = list(_allocation())[int(os.environ["MUSTER_RANK"])]
    tasks: list[remote.LocalTask | remote.RemoteTask] = []
    codes: list[int] = []

    def relay(number: int, *_: object) -> None:
        for task in tasks:
            task.send(number)

    def follow(task: remote.LocalTask | remote.RemoteTask, output: _Output, host: str) -> None:
        try:
            code = task.wait()
            output.finish()
        except OSError as error:
            print(f"muster: lost the task on {host}: {error}", file=sys.stderr)
            code = 255
        codes.append(code)
        if code and stop_on_failure:
            relay(signal.SIGTERM)

    def feed() -> None:
        with suppress(OSError):
            for data in iter(lambda: os.read(0, 65536), b"") if with_input else ():
                for task in tasks:
                    task.feed(data)
        for task in tasks:
            task.feed(b"")

    followers = []
    for plan in plans:
        variables = {**os.environ, **{key: str(value) for key, value in plan.variables.items()}}
        request = {"command": plan.command, "env": variables, "cwd": os.getcwd()}
        output = _Output(plan, len(plans) == 1)
        if plan.host == here:
            tasks.append(remote.LocalTask(request, output))
        else:
            tasks.append(remote.RemoteTask(plan.host, request, output))
        followers.append(remote.in_thread(follow, tasks[-1], output, plan.host))
        for name in _RELAYED:
            signal.signal(getattr(signal, f"SIG{name}"), relay)
    remote.in_thread(feed)
    for follower in followers:
        follower.join()
    return max(codes)
