"""Real Temporal and real Kubernetes on loopback, with pods run as local processes."""

from typing import TYPE_CHECKING, Any

from orchestrator.sandbox.errors import SandboxError
from orchestrator.sandbox.nodes import NodeSpec

if TYPE_CHECKING:
    from orchestrator.sandbox.stack import Sandbox

__all__ = ["NodeSpec", "Sandbox", "SandboxError"]


def __getattr__(name: str) -> Any:
    # Loaded on first use, so that importing `discovery` stays cheap for client commands.
    if name == "Sandbox":
        from orchestrator.sandbox.stack import Sandbox

        return Sandbox
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
