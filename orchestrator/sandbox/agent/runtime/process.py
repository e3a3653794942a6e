"""One run of a container: a process group whose output goes to a log."""

import asyncio
import os
import signal
from contextlib import suppress

import psutil

from orchestrator.sandbox.agent.runtime.invocation import Invocation
from orchestrator.sandbox.agent.runtime.logs import Log
from orchestrator.sandbox.process_registry import ProcessRegistry, family, kill_each, signal_group

_PIPE_BYTES = 1 << 16
# More than any pipe holds, yet finite if a process that left the group goes on writing.
_FINAL_READS = 32


class Process:
    """The process group that stands for a running container."""

    def __init__(
        self, process: asyncio.subprocess.Process, output: int, log: Log, registry: ProcessRegistry
    ) -> None:
        self._process = process
        self._output = output
        self._log = log
        self._registry = registry
        self._family: list[psutil.Process] = []
        registry.add(process.pid)
        os.set_blocking(output, False)
        asyncio.get_running_loop().add_reader(output, self._copy_output)

    @classmethod
    async def start(cls, invocation: Invocation, log: Log, registry: ProcessRegistry) -> "Process":
        # Our own pipe: asyncio would not report the exit while a stray child held its pipe open.
        reader, writer = os.pipe()
        try:
            process = await asyncio.create_subprocess_exec(
                *invocation.command,
                env=invocation.env,
                cwd=invocation.cwd,
                stdin=asyncio.subprocess.DEVNULL,
                stdout=writer,
                stderr=writer,
                start_new_session=True,
            )
        except BaseException:
            os.close(reader)
            raise
        finally:
            os.close(writer)
        return cls(process, reader, log, registry)

    def send(self, number: signal.Signals) -> None:
        if self._process.returncode is None:
            # Note the descendants now: once the first process has gone, those that left its group
            # cannot be found.
            self._family += family(self._process.pid)
            signal_group(self._process.pid, number)

    async def wait(self) -> int:
        """The exit code, or 128 plus the signal. The rest of the group dies with its leader."""
        try:
            code = await self._process.wait()
        finally:
            signal_group(self._process.pid, signal.SIGKILL)
            kill_each(self._family)
            self._registry.remove(self._process.pid)
            for _ in range(_FINAL_READS):
                if not self._copy_output():
                    break
            asyncio.get_running_loop().remove_reader(self._output)
            os.close(self._output)
        return code if code >= 0 else 128 - code

    def _copy_output(self) -> bool:
        try:
            output = os.read(self._output, _PIPE_BYTES)
        except BlockingIOError:
            return False
        if not output:
            asyncio.get_running_loop().remove_reader(self._output)
        # A full disk loses output; it must not stall the container.
        with suppress(OSError):
            self._log.write(output)
        return bool(output)
