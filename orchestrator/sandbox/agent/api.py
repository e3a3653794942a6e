"""The agent's client of the API server, whose requests outlast outages."""

import logging
from dataclasses import dataclass
from pathlib import Path

from tenacity import before_sleep_log, retry, retry_if_exception, wait_exponential

from orchestrator.sandbox.agent.objects import Json
from scheduler.kube.client import KubeClient, Params
from scheduler.kube.errors import ApiError

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class _TokenConfiguration:
    """What `KubeClient` reads of a kubeconfig, without the slow import of `kubernetes`."""

    host: str
    token: str
    ssl_ca_cert: Path
    verify_ssl = True
    cert_file = proxy = tls_server_name = None

    async def get_api_key_with_prefix(self, _: str) -> str:
        return f"Bearer {self.token}"


class AgentClient(KubeClient):
    """Sends each request until the API server answers, so an `ApiError` is a refusal."""

    def __init__(self, url: str, token: str, ca_file: Path) -> None:
        super().__init__(_TokenConfiguration(url, token, ca_file), None)

    @retry(
        retry=retry_if_exception(lambda error: isinstance(error, ApiError) and error.transient),
        wait=wait_exponential(multiplier=0.1, max=1),
        before_sleep=before_sleep_log(log, logging.INFO),
    )
    async def request(
        self,
        method: str,
        path: str,
        body: Json | None = None,
        params: Params | None = None,
        media: str = "application/json",
    ) -> Json:
        return await super().request(method, path, body, params, media)

    async def apply(self, path: str, body: Json) -> Json:
        params = {"fieldManager": "muster-sandbox-agent", "force": "true"}
        return await self.request("PATCH", path, body, params, "application/apply-patch+yaml")
