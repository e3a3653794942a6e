"""A typed client for Muster's HTTP API, blocking or asynchronous."""

from muster.client.clients import AsyncClient, Client
from muster.client.operations import WaitTimeout

__all__ = ["AsyncClient", "Client", "WaitTimeout"]
