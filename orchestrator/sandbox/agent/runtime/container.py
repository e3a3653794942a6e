"""One container: started, restarted with back-off, stopped, and described as a kubelet would."""

import asyncio
import signal
import time
import uuid
from collections.abc import Awaitable, Callable
from contextlib import closing, suppress
from dataclasses import replace
from pathlib import Path

from orchestrator.sandbox.agent.objects import Json, timestamp
from orchestrator.sandbox.agent.runtime.invocation import Invocation
from orchestrator.sandbox.agent.runtime.logs import Log, LogOptions
from orchestrator.sandbox.agent.runtime.process import Process
from orchestrator.sandbox.agent.runtime.sources import MissingSourceError
from orchestrator.sandbox.errors import SandboxError
from orchestrator.sandbox.files import tail
from orchestrator.sandbox.process_registry import ProcessRegistry
from scheduler.kube.errors import ApiError

_START_ERROR_CODE = 128
_MAX_BACK_OFF_SECONDS = 60
_BACK_OFF_RESET_SECONDS = 600
_MESSAGE_BYTES = 4096
_FALLBACK_LINES, _FALLBACK_BYTES = 80, 2048


class Container:
    """One container of a pod, through all its restarts."""

    def __init__(self, spec: Json, home: Path, reported: Json, changed: Callable[[], None]) -> None:
        """`reported` is its status in the API server: empty, unless an earlier agent ran it."""
        self.name: str = spec["name"]
        self.spec = spec
        self.state: Json = reported.get("state") or {"waiting": {"reason": "ContainerCreating"}}
        # Set when it has started, or never will.
        self.settled = asyncio.Event()
        self.invocation: Invocation | None = None
        self.exited = asyncio.Event()
        self._home = home
        self._changed = changed
        self._last_state: Json = reported.get("lastState", {})
        self._restarts: int = reported.get("restartCount", 0)
        self._id: str | None = reported.get("containerID")
        self._log = self._log_of_run(self._restarts)
        self._process: Process | None = None
        self._halted = asyncio.Event()
        self._terminated = False
        self._registry: ProcessRegistry | None = None
        self._hook: asyncio.Task[None] | None = None
        self._kill_timer: asyncio.TimerHandle | None = None

    @property
    def running(self) -> bool:
        return "running" in self.state

    @property
    def exit_code(self) -> int | None:
        return int(self.state["terminated"]["exitCode"]) if "terminated" in self.state else None

    @property
    def has_run(self) -> bool:
        return "waiting" not in self.state or bool(self._last_state)

    def status(self, ready: bool) -> Json:
        return {
            "name": self.name,
            "image": self.spec.get("image", ""),
            "imageID": "",
            "containerID": self._id,
            "state": self.state,
            "lastState": self._last_state,
            "ready": ready,
            "started": self.running,
            "restartCount": self._restarts,
        }

    def log(self, previous: bool) -> Log | None:
        # During a back-off, the latest run is both the current and the previous one.
        if not previous or "waiting" in self.state:
            return self._log if self.has_run else None
        return self._log_of_run(self._restarts - 1) if self._restarts else None

    async def run(
        self,
        policy: str,
        prepare: Callable[[Json], Awaitable[Invocation]],
        registry: ProcessRegistry,
    ) -> None:
        """Returns when it has ended and will not be restarted."""
        back_off = 0
        try:
            while invocation := await self._prepared(prepare):
                began = time.monotonic()
                self.invocation, self._registry = invocation, registry
                await self._run_once(invocation, registry)
                done = policy == "Never" or (policy == "OnFailure" and self.exit_code == 0)
                if done or self._halted.is_set():
                    break
                if time.monotonic() - began > _BACK_OFF_RESET_SECONDS:
                    back_off = 0
                self._wait("CrashLoopBackOff", f"back-off {back_off}s restarting {self.name}")
                await self._pause(back_off)
                back_off = min(max(1, back_off * 2), _MAX_BACK_OFF_SECONDS)
        finally:
            if self._kill_timer:
                self._kill_timer.cancel()
            self.settled.set()

    def halt(self, kill_at: float) -> None:
        """No more restarts, and SIGKILL at `kill_at` on the loop's clock, or earlier if set."""
        self._halted.set()
        if self._command_of("preStop") and self._process and not self._hook:
            self._hook = asyncio.create_task(self._run_hook("preStop"))
        if self._kill_timer is None or kill_at < self._kill_timer.when():
            if self._kill_timer:
                self._kill_timer.cancel()
            self._kill_timer = asyncio.get_running_loop().call_at(kill_at, self._kill)

    def terminate(self) -> None:
        """SIGTERM, once its preStop hook has ended."""
        if self._hook and not self._hook.done():
            self._hook.add_done_callback(lambda _: self.terminate())
            return
        if self._process and not self._terminated:
            self._process.send(signal.SIGTERM)
        self._terminated = True

    def fail_to_start(self, message: str) -> None:
        self._log.open()
        self._log.write(f"{message}\n".encode(errors="replace"))
        self._log.close()
        self._end(_START_ERROR_CODE, "StartError", message)

    def close(self, *, mark_unstarted: bool) -> None:
        """Gives it a final state, now that its pod has ended."""
        if "waiting" in self.state and self._last_state:
            self.state, self._last_state = self._last_state, {}
        elif self.running or ("waiting" in self.state and mark_unstarted):
            message = "The container could not be located when the pod was terminated"
            self._end(137, "ContainerStatusUnknown", message)

    async def _start_up(self) -> None:
        if self._command_of("postStart"):
            await self._run_hook("postStart")
        self.settled.set()

    def _command_of(self, hook: str) -> list[str]:
        return list(self.spec.get("lifecycle", {}).get(hook, {}).get("exec", {}).get("command", ()))

    async def _run_hook(self, name: str) -> None:
        assert self.invocation and self._registry
        hook = replace(self.invocation, command=self.invocation.translate(self._command_of(name)))
        log = Log(self._home / f"{self.name}.{name}.log")
        log.open()
        with suppress(OSError, ValueError), closing(log):
            await (await Process.start(hook, log, self._registry)).wait()

    async def _prepared(
        self, prepare: Callable[[Json], Awaitable[Invocation]]
    ) -> Invocation | None:
        while not self._halted.is_set():
            try:
                invocation = await prepare(self.spec)
                return None if self._halted.is_set() else invocation
            except (MissingSourceError, ApiError, SandboxError) as error:
                self._wait("CreateContainerConfigError", str(error))
                await self._pause(1)
        return None

    async def _run_once(self, invocation: Invocation, registry: ProcessRegistry) -> None:
        if self.has_run:
            self._restarts += 1
            self._log_of_run(self._restarts - 2).path.unlink(missing_ok=True)
            self._log = self._log_of_run(self._restarts)
        self._id = f"process://{uuid.uuid4().hex}"
        self._log.open()
        try:
            self._process = await Process.start(invocation, self._log, registry)
        except (OSError, ValueError) as error:
            self._log.close()
            cause = getattr(error, "strerror", error)
            self.fail_to_start(
                f"Cannot run {invocation.command[0]!r}: {cause}. "
                "The sandbox ignores the image and runs the command on the host."
            )
            return
        if self._halted.is_set():
            # The order to stop came while it was starting.
            self._process.send(signal.SIGKILL)
        self._set_state({"running": {"startedAt": timestamp()}})
        starting = asyncio.create_task(self._start_up())
        try:
            code = await self._process.wait()
        finally:
            starting.cancel()
            self.settled.set()
            self._process = None
            self._log.close()
            self.exited.set()
            self.exited = asyncio.Event()
            if self._hook:
                self._hook.cancel()
        message = await self._termination_message(invocation.termination_log, failed=code != 0)
        self._end(code, "Error" if code else "Completed", message)

    async def _termination_message(self, path: Path, failed: bool) -> str:
        message = tail(path, _MESSAGE_BYTES, _MESSAGE_BYTES)
        falls_back = self.spec.get("terminationMessagePolicy") == "FallbackToLogsOnError"
        if message or not (failed and falls_back):
            return message
        blocks = [block async for block in self._log.read(LogOptions(tail_lines=_FALLBACK_LINES))]
        return b"".join(blocks)[-_FALLBACK_BYTES:].decode(errors="replace")

    def _end(self, code: int, reason: str, message: str) -> None:
        now = timestamp()
        terminated = {
            "exitCode": code,
            "reason": reason,
            "message": message,
            "startedAt": self.state.get("running", {}).get("startedAt", now),
            "finishedAt": now,
            "containerID": self._id,
        }
        self._set_state({"terminated": terminated})

    def _wait(self, reason: str, message: str) -> None:
        if "terminated" in self.state:
            self._last_state = self.state
        self._set_state({"waiting": {"reason": reason, "message": message}})

    def _set_state(self, state: Json) -> None:
        if state != self.state:
            self.state = state
            self._changed()

    def _kill(self) -> None:
        if self._process:
            self._process.send(signal.SIGKILL)

    async def _pause(self, seconds: float) -> None:
        with suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                await self._halted.wait()

    def _log_of_run(self, run: int) -> Log:
        return Log(self._home / f"{self.name}.{run}.log")
