"""`muster dev` and `muster demo`: a sandbox with a replica in it."""

import asyncio
import os
import shlex
import subprocess
import tempfile
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Annotated
from urllib.parse import quote

import typer

from orchestrator.cli.options import GPU, amount_of
from orchestrator.cli.terminal import Styled, counted, print_table, say
from orchestrator.sandbox import NodeSpec, SandboxError

if TYPE_CHECKING:
    from orchestrator.sandbox import Sandbox

_SERVICE = "muster"
_TOOLS = ("kubectl", "temporal")
_HOST_WARNING = "Pods run as processes on this machine, with your rights. Images are ignored."


def dev(
    nodes: Annotated[int, typer.Option(min=0, help="How many nodes.")] = 3,
    cpu: Annotated[
        str, typer.Option(parser=amount_of("cpu"), metavar="AMOUNT", help="CPUs per node.")
    ] = "4",
    memory: Annotated[
        str, typer.Option(parser=amount_of("memory"), metavar="AMOUNT", help="Memory per node.")
    ] = "8Gi",
    gpu: Annotated[int, typer.Option(min=0, help="Pretend GPUs per node.")] = 0,
) -> None:
    """Run the sandbox until Ctrl-C: Temporal, Kubernetes and Muster on this machine.

    Its state is kept in MUSTER_SANDBOX_DIR and survives a restart.
    """
    from orchestrator.api.tls import server_context
    from orchestrator.cli.admin.hub_setup import prepare_for_hub
    from orchestrator.sandbox import Sandbox
    from orchestrator.settings import load_settings

    settings = load_settings()  # A bad setting should show before anything starts.
    server_context(settings)
    extended = {GPU: str(gpu)} if gpu else {}
    specs = [NodeSpec(f"node-{index}", cpu, memory, resources=extended) for index in range(nodes)]
    say("Starting Temporal, Kubernetes and Muster ...", err=True)
    with suppress(KeyboardInterrupt), Sandbox(nodes=specs) as sandbox:
        address = settings.address if os.environ.get("MUSTER_LISTEN") else None
        policy = settings.tenancy_file or _sandbox_policy(sandbox.directory)
        server = start_service(sandbox, address, {"MUSTER_TENANCY_FILE": str(policy.absolute())})
        asyncio.run(prepare_for_hub(settings, sandbox.env["KUBECONFIG"]))
        sandbox.publish(server)
        say(Styled("Muster is ready.", "green", bold=True))
        facts = {
            # A browser sends no fragment, so the token reaches no log.
            "Web page": f"{server}/#token={quote(sandbox.token, safe='')}",
            "API": server,
            "Temporal UI": sandbox.temporal_ui_url,
            "Nodes": f"{nodes}, each with {cpu} CPUs, {memory} and {counted(gpu, 'GPU')}",
            "State and logs": sandbox.directory,
        }
        print_table((), facts.items(), indent="  ")
        say("\n", Styled(_HOST_WARNING, "yellow"))
        say("\nIn another terminal:\n  muster submit -f --replicas 2 -- echo hello")
        say("For kubectl and temporal:")
        programs = {
            str(sandbox.programs[name].parent) for name in _TOOLS if name in sandbox.programs
        }
        exports = {**sandbox.env, "TEMPORAL_ADDRESS": sandbox.temporal_host}
        for name, value in exports.items():
            say(f"  export {name}={shlex.quote(value)}")
        say(f'  export PATH="$PATH":{shlex.quote(os.pathsep.join(sorted(programs)))}')
        say("\nCtrl-C stops the sandbox and its pods.")
        sandbox.wait()
    say("Stopped.", err=True)


def demo() -> None:
    """Watch a gang run, be preempted and finish, in a throwaway sandbox."""
    from muster.client import Client
    from orchestrator.cli.admin.demo.story import NODES, tell
    from orchestrator.sandbox import Sandbox

    say("Starting a throwaway sandbox: real Temporal and real Kubernetes on loopback ...")
    say(Styled(_HOST_WARNING, "yellow"))
    with (
        tempfile.TemporaryDirectory(prefix="muster-demo-") as scratch,
        Sandbox(Path(scratch, "sandbox"), nodes=NODES) as sandbox,
    ):
        # An empty setting is its default, so nothing in this shell changes the story.
        defaults = {name: "" for name in os.environ if name.startswith("MUSTER_")}
        server = start_service(sandbox, env={**defaults, "ENABLE_VOLCANO_SCHEDULER": "true"})
        with Client(server, sandbox.token) as client:
            tell(client, Path(scratch), sandbox.check)
    say("\nThe sandbox is gone. `muster dev` starts one that stays.")


def _sandbox_policy(directory: Path) -> Path:
    file = directory / "tenancy.yaml"
    if not file.exists():
        file.touch(0o600)
        file.write_text(
            "# Pods here run on the host anyway, so host paths give them nothing more.\n"
            'namespaces:\n  "*": {hostPaths: [/], queueJumping: true, preemptionProtection: true}\n'
        )
    return file


def start_service(
    sandbox: "Sandbox", address: tuple[str, int] | None = None, env: Mapping[str, str] | None = None
) -> str:
    """Runs `setup`, then `serve` as one of the sandbox's programs. Returns its URL once ready."""
    import httpx

    from orchestrator.sandbox.children import python_module
    from orchestrator.settings import replica_url

    host, port = address or ("127.0.0.1", 0)
    port = port or sandbox.port(_SERVICE)
    muster = python_module("orchestrator")
    settings = {**(env or {}), **muster.env, **sandbox.env, "MUSTER_LISTEN": f"{host}:{port}"}
    # This shell's credentials are for another Temporal.
    settings |= {name: "" for name in os.environ if name.startswith("MUSTER_TEMPORAL_")}
    settings["MUSTER_TEMPORAL_UI_URL"] = sandbox.temporal_ui_url
    settings["MUSTER_LOG_FORMAT"] = os.environ.get("MUSTER_LOG_FORMAT") or "text"
    certificate = {**os.environ, **settings}.get("MUSTER_TLS_CERT_FILE")
    server = replica_url(host, port, tls=bool(certificate))
    setup = subprocess.run(
        [*muster.argv, "setup"], env={**os.environ, **settings}, capture_output=True, text=True
    )
    if setup.returncode:
        raise SandboxError(f"`muster setup` failed:\n{setup.stderr[-4000:]}")

    def ready() -> bool:
        try:
            return httpx.get(f"{server}/readyz", trust_env=False, verify=False).is_success
        except httpx.RequestError:
            return False

    sandbox.spawn(_SERVICE, [*muster.argv, "serve"], env=settings, ready=ready, grace=20)
    return server
