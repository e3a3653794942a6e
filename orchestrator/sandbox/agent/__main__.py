"""Runs the node agent: `python -m orchestrator.sandbox.agent CONFIG`, with the sandbox's config."""

import asyncio
import json
import logging
import resource
import signal
import sys
from contextlib import AsyncExitStack, suppress
from pathlib import Path

from orchestrator.sandbox.agent.api import AgentClient
from orchestrator.sandbox.agent.network import Network
from orchestrator.sandbox.agent.node import OWN_NODE_LABEL, NodeAgent
from orchestrator.sandbox.agent.objects import Json
from orchestrator.sandbox.agent.pod import Host
from orchestrator.sandbox.agent.roster import Roster
from orchestrator.sandbox.agent.server import serve
from orchestrator.sandbox.credentials import Credentials
from orchestrator.sandbox.files import private_directory
from orchestrator.sandbox.nodes import NodeSpec
from orchestrator.sandbox.process_registry import ProcessRegistry
from scheduler.kube import kinds
from scheduler.kube.errors import ApiError

_OPEN_FILES = 10240


class _ShutDownError(Exception):
    """Ends the task group, whose tasks would otherwise run for ever."""


async def run(directory: Path, config: Json) -> None:
    async with AsyncExitStack() as cleanup:
        registry = ProcessRegistry(directory / "processes")
        cleanup.callback(registry.close)
        credentials = Credentials(Path(config["credentials"]))
        api = AgentClient(config["api_url"], credentials.token, credentials.ca)
        cleanup.push_async_callback(api.close)
        nodes = [NodeAgent(NodeSpec(**spec), api, config["port"]) for spec in config["nodes"]]
        await _register(api, nodes)

        host = Host(api, Network(api), registry, private_directory(directory / "pods"))
        stop = asyncio.Event()
        try:
            async with asyncio.TaskGroup() as tasks:
                for node in nodes:
                    tasks.create_task(node.beat())
                roster = Roster(host, nodes, tasks)
                await roster.start()
                for number in (signal.SIGTERM, signal.SIGINT):
                    asyncio.get_running_loop().add_signal_handler(number, stop.set)
                # The open port tells the sandbox that the agent is ready.
                server = await serve(config["port"], credentials, roster.find)
                cleanup.push_async_callback(server.cleanup)
                await stop.wait()
                await roster.shut_down()
                raise _ShutDownError
        except* _ShutDownError:
            pass


async def _register(api: AgentClient, nodes: list[NodeAgent]) -> None:
    wanted = {node.name for node in nodes}
    registered, _ = await api.list(kinds.NODE, params={"labelSelector": OWN_NODE_LABEL})
    for earlier in registered:
        if (name := earlier["metadata"]["name"]) not in wanted:
            await api.delete(kinds.NODE, None, name, earlier["metadata"]["uid"])
    await asyncio.gather(*(node.register() for node in nodes))


def main() -> None:
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    logging.basicConfig(level=logging.INFO, format="%(asctime)s %(levelname)s %(message)s")
    # Each running container holds two files.
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    with suppress(ValueError, OSError):
        wanted = _OPEN_FILES if hard == resource.RLIM_INFINITY else min(_OPEN_FILES, hard)
        resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, wanted), hard))
    config = Path(sys.argv[1]).absolute()
    try:
        asyncio.run(run(config.parent, json.loads(config.read_bytes())))
    except ApiError as refusal:
        sys.exit(f"The API server refused a Node: {refusal}")


if __name__ == "__main__":
    main()
