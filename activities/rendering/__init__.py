"""Turns a job into the Kubernetes objects that run it. No I/O."""

from activities.rendering.companions import build_companions
from activities.rendering.pods import build_hook_pod, build_pod

__all__ = ["build_companions", "build_hook_pod", "build_pod"]
