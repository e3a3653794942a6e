"""`muster exec`: finds the pod, and leaves the rest to kubectl and so to Kubernetes' rights."""

import json
import os
import shutil
import signal
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated

import typer

from muster.errors import JobConflict, MusterError
from muster.local_sandbox import running_sandbox
from muster.models.history import PodSummary
from orchestrator.cli.options import JobName, Namespace, connect

_SHELL = ["sh", "-c", "command -v bash >/dev/null && exec bash || exec sh"]


def exec_in_pod(
    job: JobName,
    command: Annotated[
        list[str] | None, typer.Argument(metavar="-- COMMAND", help="Default: a shell.")
    ] = None,
    namespace: Namespace = "default",
    pod: Annotated[str | None, typer.Option(metavar="NAME", help="This pod.")] = None,
    task: Annotated[str | None, typer.Option(metavar="NAME", help="A pod of this task.")] = None,
    rank: Annotated[int | None, typer.Option(min=0, help="This rank of the gang.")] = None,
    index: Annotated[int | None, typer.Option(min=0, help="This index of a sweep or task.")] = None,
    container: Annotated[
        str | None, typer.Option("--container", "-c", metavar="NAME", help="Default: the first.")
    ] = None,
) -> None:
    """Run a shell or a command in a job's first running pod, and exit as it does.

    It uses kubectl and your kubeconfig, and needs the right to get pods and create pods/exec.
    """
    choices = {"name": pod, "task": task, "rank": rank, "index": index}
    with connect(namespace) as client:
        status = client.status(job, all_results=False)
        pods = client.pods(f"{status.namespace}/{status.name}", uid=status.uid)
        server = client.server
    running = [each for each in pods if each.state == "Running"]
    if not running:
        raise JobConflict(f"{status.namespace}/{status.name} is {status.phase}: no pod is running")
    chosen = _choose(running, {key: value for key, value in choices.items() if value is not None})
    with _kubectl(server) as kubectl:
        kubectl.append(f"--namespace={status.namespace}")
        _require_same_cluster(kubectl, chosen)
        options = ["--stdin", "--quiet", *(["--container", container] if container else [])]
        options += ["--tty"] * (sys.stdin.isatty() and sys.stdout.isatty())
        with subprocess.Popen(
            [*kubectl, "exec", *options, chosen.name, "--", *(command or _SHELL)]
        ) as child:
            before = signal.signal(signal.SIGTERM, lambda *_: child.terminate())
            try:
                code = child.wait()
            finally:
                signal.signal(signal.SIGTERM, before)
    raise typer.Exit(code if code >= 0 else 128 - code)


def _choose(running: list[PodSummary], choices: dict[str, object]) -> PodSummary:
    for pod in sorted(running, key=lambda pod: (pod.rank or 0, pod.index)):
        if all(getattr(pod, key) == value for key, value in choices.items()):
            return pod
    wanted = " and ".join(f"{key} {value}" for key, value in choices.items())
    names = ", ".join(pod.name for pod in running[:5]) + (", ..." if running[5:] else "")
    raise JobConflict(f"no running pod has {wanted}; there is {names}")


@contextmanager
def _kubectl(server: str) -> Iterator[list[str]]:
    """The sandbox's server goes with the sandbox's cluster, and with the token that it was sent."""
    sandbox = running_sandbox()
    if not (sandbox and sandbox.server.rstrip("/") == server.rstrip("/")):
        yield [_program()]
        return
    config = json.loads(Path(sandbox.kubeconfig).read_bytes())
    config["users"][0]["user"]["token"] = (
        os.environ.get("MUSTER_TOKEN", "").strip() or sandbox.token
    )
    with tempfile.TemporaryDirectory(prefix="muster-exec-") as private:
        Path(private, "kubeconfig").write_text(json.dumps(config))
        yield [_program(), f"--kubeconfig={private}/kubeconfig", f"--cache-dir={private}"]


def _program() -> str:
    from orchestrator.sandbox.programs import KUBECTL, installed

    return shutil.which("kubectl") or str(installed(KUBECTL)["kubectl"])


def _require_same_cluster(kubectl: list[str], pod: PodSummary) -> None:
    """The kubeconfig's current cluster may be another, with a pod of the same name."""
    asked = [*kubectl, "get", "pod", pod.name, "--output=jsonpath={.metadata.uid}"]
    answer = subprocess.run(asked, stdin=subprocess.DEVNULL, capture_output=True, text=True)
    if answer.stdout != pod.uid:
        cause = answer.stderr.strip().rpartition("\n")[2] or "it has another pod of that name"
        raise MusterError(f"your kubeconfig does not lead to pod {pod.name}: {cause}")
