"""Asks a cluster's autoscaler for the nodes that waiting jobs lack."""

from orchestrator.controllers.autoscaler.requester import NodeRequester

__all__ = ["NodeRequester"]
