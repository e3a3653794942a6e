"""Starts, supervises and stops the sandbox's programs."""

import os
import signal
import threading
import time
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from types import FrameType
from typing import NoReturn, Self

from orchestrator.sandbox import discovery
from orchestrator.sandbox.children import Child, Command
from orchestrator.sandbox.components import (
    COMPONENTS,
    KUBERNETES_STAGES,
    TEMPORAL_NAMESPACE,
    Components,
)
from orchestrator.sandbox.credentials import Credentials
from orchestrator.sandbox.errors import SandboxError
from orchestrator.sandbox.files import private_directory
from orchestrator.sandbox.nodes import NodeSpec, node_specs
from orchestrator.sandbox.ports import PortBook
from orchestrator.sandbox.process_registry import ProcessRegistry
from orchestrator.sandbox.programs import find_programs

_READY_TIMEOUT_SECONDS = 240
_STOP_ORDER = (
    ("agent",),
    ("temporal", "kube-scheduler", "kube-controller-manager", "kube-apiserver"),
    ("etcd",),
)


class Sandbox:
    """Temporal and Kubernetes on loopback, with their state in one directory.

    `flags` adds command-line flags by component name; a later flag overrides an earlier one.
    Components named in `without` are left stopped until `start_component`.
    """

    # These are set by `start`.
    programs: Mapping[str, Path]
    token: str
    api_url: str
    ca_file: Path
    temporal_host: str
    temporal_ui_url: str

    def __init__(
        self,
        directory: Path | str | None = None,
        *,
        nodes: int | Sequence[NodeSpec] = 3,
        flags: Mapping[str, Sequence[str]] | None = None,
        without: Collection[str] = (),
    ) -> None:
        self.directory = Path(directory or discovery.default_directory()).expanduser().absolute()
        self.kubeconfig = self.directory / "kubeconfig"
        self.temporal_namespace = TEMPORAL_NAMESPACE
        self.nodes = node_specs(nodes)
        self._flags = flags or {}
        self._without = without
        self._children: dict[str, Child] = {}
        self._cleanup = ExitStack()
        for name in [*self._flags, *without]:
            if name not in COMPONENTS:
                raise SandboxError(f"{name!r} is none of the components: {', '.join(COMPONENTS)}")

    def __enter__(self) -> Self:
        return self.start()

    def __exit__(self, *_: object) -> None:
        self.stop()

    @property
    def env(self) -> dict[str, str]:
        """The settings that point Muster and kubectl at this sandbox."""
        return {
            "KUBECONFIG": str(self.kubeconfig),
            "TEMPORAL_HOST": self.temporal_host,
            "TEMPORAL_NAMESPACE": self.temporal_namespace,
            "MUSTER_STATE_DIR": str(self.directory / "archive"),
        }

    def start(self) -> Self:
        """Returns when workflows can start and pods can run. A failure leaves nothing running."""
        self._cleanup.enter_context(discovery.claim(self.directory))
        try:
            self._exit_on_signals()
            self._prepare()
            self._start(["temporal"])
            for stage in KUBERNETES_STAGES:
                self._start(stage)
                self._wait_until_ready(stage)
            self._wait_until_ready(["temporal"])
        except BaseException:
            self.stop()
            raise
        return self

    def stop(self) -> None:
        """Stops every program and pod, and keeps the state."""
        spawned = [name for name in self._children if name not in COMPONENTS]
        try:
            for stage in [spawned, *_STOP_ORDER]:
                children = [self._children[name] for name in stage if name in self._children]
                for child in children:
                    child.ask_to_stop()
                for child in children:
                    child.stop()
        finally:
            # Reached early after a second Ctrl-C.
            for child in self._children.values():
                child.stop(kill=True)
            self._children.clear()
            self._cleanup.close()

    def spawn(
        self,
        name: str,
        command: Sequence[str],
        *,
        env: Mapping[str, str] | None = None,
        ready: Callable[[], bool] = lambda: True,
        grace: float = 10,
    ) -> Child:
        """Runs one more program, with `self.env`, and supervises it like a component."""
        if name in COMPONENTS or (name in self._children and self._children[name].running):
            raise SandboxError(f"The sandbox already runs a program called {name!r}")
        if name in self._children:
            self.stop_component(name)
        self._add(name, Command(command, {**self.env, **(env or {})}, ready=ready, grace=grace))
        self.start_component(name)
        return self._children[name]

    def component(self, name: str) -> Child:
        """A component or spawned program, for its `pid`, `running`, `log` and `log_tail()`."""
        if name not in self._children:
            raise SandboxError(f"The sandbox has no program called {name!r}")
        return self._children[name]

    def stop_component(self, name: str, *, kill: bool = False) -> None:
        self.component(name).stop(kill=kill)

    def start_component(self, name: str) -> None:
        """Starts it again on the same ports, and returns when it is ready."""
        child = self.component(name)
        try:
            child.start()
            self._wait_for(child, check=child.check)
        except BaseException:
            child.stop(kill=True)
            raise

    def check(self) -> None:
        """Raises, with the end of its log, if a program has ended without being asked to."""
        for child in list(self._children.values()):
            child.check()

    def wait(self) -> NoReturn:
        """Blocks until a program dies or this process is interrupted."""
        while True:
            self.check()
            time.sleep(0.5)

    def port(self, purpose: str) -> int:
        """A free loopback port: where possible, the one this directory last had for the purpose."""
        return self._ports.port(purpose)

    def publish(self, server: str) -> None:
        """Makes `server` and the admin token the defaults of clients that look in the directory."""
        connection = discovery.LocalSandbox(
            server=server,
            token=self.token,
            kubeconfig=str(self.kubeconfig),
            temporal_host=self.temporal_host,
            temporal_namespace=self.temporal_namespace,
            temporal_ui_url=self.temporal_ui_url,
        )
        discovery.publish(self.directory, connection)

    def _prepare(self) -> None:
        self._cleanup.callback(discovery.withdraw, self.directory)
        self._registry = ProcessRegistry(self.directory / "processes")
        self._cleanup.callback(self._registry.close)
        self.programs = find_programs()
        self._ports = PortBook(self.directory / "ports.json")
        credentials = Credentials(self.directory / "credentials")
        components = Components(
            self.directory, self.programs, credentials, self._ports, self.nodes, self.kubeconfig
        )
        self.token, self.ca_file = credentials.token, credentials.ca
        self.api_url = components.api_url
        self.temporal_host = f"127.0.0.1:{self.port('temporal')}"
        self.temporal_ui_url = f"http://127.0.0.1:{self.port('temporal-ui')}"
        credentials.write_kubeconfig(self.kubeconfig, self.api_url)
        for name, command in components.commands().items():
            self._add(name, replace(command, argv=[*command.argv, *self._flags.get(name, ())]))

    def _add(self, name: str, command: Command) -> None:
        log = private_directory(self.directory / "logs") / f"{name.replace(os.sep, '-')}.log"
        self._children[name] = Child(name, command, log, self._registry)

    def _start(self, names: Iterable[str]) -> None:
        for name in names:
            if name not in self._without:
                self._children[name].start()

    def _wait_until_ready(self, names: Iterable[str]) -> None:
        for name in names:
            if name not in self._without:
                self._wait_for(self._children[name], check=self.check)

    def _wait_for(self, child: Child, check: Callable[[], None]) -> None:
        deadline = time.monotonic() + _READY_TIMEOUT_SECONDS
        while not child.command.ready():
            check()
            if time.monotonic() > deadline:
                raise child.failure(f"was not ready after {_READY_TIMEOUT_SECONDS} seconds")
            time.sleep(0.1)
        check()

    def _exit_on_signals(self) -> None:
        """Lets SIGTERM and SIGHUP unwind the stack as Ctrl-C does, unless they are handled."""
        if threading.current_thread() is threading.main_thread():
            for number in (signal.SIGTERM, signal.SIGHUP):
                if signal.getsignal(number) is signal.SIG_DFL:
                    signal.signal(number, _exit)
                    self._cleanup.callback(_restore_default, number)


def _exit(number: int, _: FrameType | None) -> NoReturn:
    raise SystemExit(128 + number)


def _restore_default(number: int) -> None:
    if threading.current_thread() is threading.main_thread() and signal.getsignal(number) is _exit:
        signal.signal(number, signal.SIG_DFL)
