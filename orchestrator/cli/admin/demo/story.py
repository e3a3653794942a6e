"""Runs a gang, has it preempted and lets it finish. Each step is checked before it is told."""

import json
import sys
import time
from collections.abc import Callable
from pathlib import Path

from muster.client import Client
from muster.errors import MusterError
from muster.models.status import JobStatus, Phase
from muster.values.base import Json
from muster.values.scalars import literal
from orchestrator.cli.admin.demo import member
from orchestrator.cli.terminal import Styled, print_table, say
from orchestrator.sandbox import NodeSpec

NODES = [NodeSpec(f"node-{index}", cpu="4") for index in range(3)]
_PRIMES_BELOW_LIMIT = 664_579
_GANG, _URGENT = "primes", "urgent"
_SIZE = len(NODES)
_PATIENCE_SECONDS = 180
_UNTIL_FILE_EXISTS = "import os, sys, time\nwhile not os.path.exists(sys.argv[1]): time.sleep(0.05)"


def tell(client: Client, scratch: Path, check_sandbox: Callable[[], None]) -> None:
    """Raises MusterError unless everything happens as told."""
    story = _Story(client, scratch, check_sandbox)
    story.start_gang()
    story.preempt()
    story.resume()
    story.show_timeline()


class _Story:
    def __init__(self, client: Client, scratch: Path, check_sandbox: Callable[[], None]) -> None:
        self._client = client
        self._checkpoint = scratch / "checkpoint.json"
        self._urgent_may_end = scratch / "urgent-may-end"
        self._check_sandbox = check_sandbox

    def start_gang(self) -> None:
        _step(1, f"A gang of {_SIZE} counts the primes below {member.LIMIT:,}, over sockets.")
        program = [member.__file__, str(self._checkpoint)]
        self._client.submit(_job(_GANG, program, replicas=_SIZE, priority=0))
        self._until(_GANG, "to start", lambda job: job.phase is Phase.RUNNING)
        self._until(
            _GANG,
            "to get halfway",
            lambda _: self._client.logs(_GANG).count(member.PAUSED) == _SIZE,
        )
        nodes = self._nodes_of(_GANG)
        _expect(len(nodes) == _SIZE, f"the gang should be on every node, and is on {nodes}")
        _fact(f"Its {_SIZE} pods run on {', '.join(nodes)}, and fill the cluster.")
        self._show_round(member.ROUNDS // 2)
        _fact("Halfway, it has saved a checkpoint, and pauses as if it had hours to go.")

    def preempt(self) -> None:
        _step(2, "An urgent job needs one node.")
        program = ["-c", _UNTIL_FILE_EXISTS, str(self._urgent_may_end)]
        self._client.submit(_job(_URGENT, program, replicas=1, priority=100))
        self._until(_URGENT, "to start", lambda job: job.phase is Phase.RUNNING)
        gang = self._until(
            _GANG,
            "to be requeued",
            lambda job: job.phase is Phase.QUEUED and not self._nodes_of(_GANG),
        )
        _expect(gang.preemptions == 1, f"the gang was preempted {gang.preemptions} times, not once")
        node = ", ".join(self._nodes_of(_URGENT))
        _fact(f"The whole gang was preempted, and the urgent job runs on {node}.")
        _fact("The gang is back in its queue, and takes no node until all of it fits:")
        say("     ", self._client.status(_GANG).message)

    def resume(self) -> None:
        _step(3, "The urgent job ends, and the gang resumes from its checkpoint.")
        self._urgent_may_end.touch()
        self._until(_URGENT, "to succeed", lambda job: job.phase is Phase.SUCCEEDED)
        gang = self._until(_GANG, "to succeed", lambda job: job.phase is Phase.SUCCEEDED)
        self._show_round(member.ROUNDS)
        answers = [json.loads(result.message or "null") for result in gang.results]
        right = {"primes": _PRIMES_BELOW_LIMIT, "resumedAfter": member.ROUNDS // 2}
        _expect(answers == [right] * _SIZE, f"each member should answer {right}, not {answers}")
        history = gang.attempts, gang.preemptions, gang.retries
        _expect(history == (2, 1, 0), f"attempts, preemptions and retries are {history}")
        _fact(f"All {_SIZE} members report {_PRIMES_BELOW_LIMIT:,} primes, the known answer.")
        _fact("That took 2 attempts, and the preemption used up no retry.")

    def show_timeline(self) -> None:
        timeline = self._client.status(_GANG).timeline
        say("\n", Styled("The gang's life, as its Temporal workflow recorded it:", bold=True))
        rows = [
            (f"+{(step.time - timeline[0].time).total_seconds():.1f}s", step.phase, step.message)
            for step in timeline
        ]
        print_table((), rows, indent="   ")

    def _until(self, name: str, what: str, reached: Callable[[JobStatus], bool]) -> JobStatus:
        deadline = time.monotonic() + _PATIENCE_SECONDS
        while not reached(job := self._client.status(name)):
            self._check_sandbox()
            tail = f"\n{job.failure.log_tail}" if job.failure else ""
            _expect(
                not job.phase.final and time.monotonic() < deadline,
                f"expected {name} {what}, but it is {job.phase}: {job.message}{tail}",
            )
            time.sleep(0.1)
        return job

    def _nodes_of(self, name: str) -> list[str]:
        key = f"{self._client.namespace}/{name}"
        return [node.name for node in self._client.nodes() if key in node.jobs]

    def _show_round(self, number: int) -> None:
        for line in self._client.logs(_GANG).splitlines():
            if f"round {number} " in line:
                say("     ", line)


def _job(name: str, program: list[str], replicas: int, priority: int) -> Json:
    container = {
        "name": "main",
        "image": "python:3.11-slim",
        "command": [literal(word) for word in (sys.executable, "-I", *program)],
        "env": [{"name": "LEADER_PORT", "value": "7000"}],
        "resources": {"requests": {"cpu": NODES[0].cpu}},
    }
    template = {"spec": {"containers": [container]}}
    task = {"name": "worker", "replicas": replicas, "template": template}
    return {"name": name, "priority": priority, "tasks": [task]}


def _step(number: int, text: str) -> None:
    say("\n", Styled(f"{number}. {text}", bold=True))


def _fact(text: str) -> None:
    say("   ", text)


def _expect(holds: bool, complaint: str) -> None:
    if not holds:
        raise MusterError(f"the demo went wrong: {complaint}")
