"""`muster serve`, `muster setup` and `muster mcp`."""

import asyncio
import gc
import sys
from importlib import import_module
from typing import Annotated

import typer

from orchestrator.cli.options import Format, Namespace, Output
from orchestrator.cli.terminal import print_json, say


def serve() -> None:
    """Run one replica: API, worker and scheduler.

    It is configured by the environment: KUBECONFIG, TEMPORAL_HOST, TEMPORAL_NAMESPACE,
    ENABLE_VOLCANO_SCHEDULER, MUSTER_LISTEN and the other MUSTER_ settings.
    """
    gc.disable()  # Modules and the first list are no garbage. The server enables it again.
    from orchestrator.settings import load_settings
    from orchestrator.telemetry.logs import configure_logging

    settings = load_settings()
    configure_logging(settings.log_level, settings.log_format)

    import uvloop

    from orchestrator.api.listener import bind
    from orchestrator.api.tls import server_context
    from orchestrator.watching import watching

    async def run() -> None:
        async with watching(settings) as watched:
            # On a thread, so that the first list goes on meanwhile.
            await asyncio.to_thread(import_module, "orchestrator.api.server")
            from orchestrator.api import server

            await server.serve(settings, watched, listener, tls)

    # After each system call, the event loop may wait this long for another thread to yield.
    sys.setswitchinterval(0.001)
    tls = server_context(settings)
    # Bound first: a replica that cannot listen should not join the election.
    with bind(*settings.address) as listener:
        uvloop.run(run())


def setup(
    admission_policy: Annotated[
        bool, typer.Option(help="Install the policy that lets only Muster write a job's record.")
    ] = True,
    output: Output = Format.TEXT,
) -> None:
    """Install what the cluster and the Temporal namespace lack.

    It uses KUBECONFIG, TEMPORAL_HOST and TEMPORAL_NAMESPACE, and overwrites only that policy.
    """
    from orchestrator.settings import load_settings
    from orchestrator.setup import run_setup

    steps = asyncio.run(run_setup(load_settings(), admission_policy))
    if output is Format.JSON:
        print_json(steps)
    else:
        say("\n".join(steps) or "Nothing was missing.")


def mcp(namespace: Namespace = "default") -> None:
    """Offer jobs to an agent, over the Model Context Protocol on standard input and output.

    It has the rights of MUSTER_TOKEN, like any other command.
    """
    from orchestrator.mcp.server import build_server

    build_server(namespace).run()
