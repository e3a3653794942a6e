"""Everything that an operator can set, read from the environment."""

from pathlib import Path
from typing import Annotated, Literal

from platformdirs import user_state_path
from pydantic import Field, SecretStr, ValidationError, ValidationInfo, field_validator
from pydantic_settings import BaseSettings, NoDecode, SettingsConfigDict

from muster.errors import MusterError
from muster.manifests.readers.short import DEFAULT_IMAGE
from muster.values.duration import Duration
from muster.values.quantity import check_unit, parse_quantity
from scheduler.protocol import Mode


class Settings(BaseSettings):
    """The settings of one replica."""

    model_config = SettingsConfigDict(env_prefix="MUSTER_", env_ignore_empty=True)

    enable_volcano_scheduler: bool = Field(
        default=True, validation_alias="ENABLE_VOLCANO_SCHEDULER"
    )
    temporal_host: str = Field(default="localhost:7233", validation_alias="TEMPORAL_HOST")
    temporal_namespace: str = Field(default="default", validation_alias="TEMPORAL_NAMESPACE")
    kubeconfig: str | None = Field(default=None, validation_alias="KUBECONFIG")

    temporal_tls: bool | None = None
    temporal_ca_file: Path | None = None
    temporal_cert_file: Path | None = None
    temporal_key_file: Path | None = None
    temporal_server_name: str | None = None
    temporal_api_key: SecretStr | None = None
    payload_codec: str | None = None

    # The agent hub's own names, so that its deployment's values carry over.
    hub_namespace: str = Field(default="soma-agent-hub", validation_alias="VOLCANO_NAMESPACE")
    hub_queue: str = Field(default="interactive", validation_alias="VOLCANO_DEFAULT_QUEUE")
    hub_image: str = Field(default="python:3.11-slim", validation_alias="VOLCANO_SESSION_IMAGE")
    hub_cpu: str = Field(default="500m", validation_alias="VOLCANO_SESSION_CPU")
    hub_memory: str = Field(default="512Mi", validation_alias="VOLCANO_SESSION_MEMORY")
    hub_timeout_seconds: int = Field(
        default=300, ge=0, validation_alias="VOLCANO_JOB_TIMEOUT_SECONDS"
    )

    listen: str = "127.0.0.1:8080"
    tls_cert_file: Path | None = None
    tls_key_file: Path | None = None
    plain_http: bool = False
    task_queue: str = "muster"
    system_namespace: str = "muster-system"
    gang_scheduler: Literal["muster", "volcano"] = "muster"
    scheduler_names: Annotated[list[str], NoDecode] = Field(default_factory=lambda: ["muster"])
    volcano_installed: bool | None = None
    lease_seconds: int = Field(default=15, ge=2)
    default_ttl: Duration = 86400
    max_finished_objects: int = Field(default=20_000, ge=0)
    state_dir: Path = Field(
        default_factory=lambda: user_state_path("muster") / "archive",
        validation_alias="MUSTER_STATE_DIR",
    )
    database_url: SecretStr | None = None
    store_url: str | None = None
    history_retention: Duration = 400 * 86400
    log_retention: Duration = 30 * 86400
    max_log_size: int = Field(default=2**30, ge=1024)
    max_job_log_size: int = Field(default=20 * 2**30, ge=1024)
    file_retention: Duration = 30 * 86400
    max_upload_size: int = Field(default=2 * 2**30, ge=0)
    max_artifact_size: int = Field(default=20 * 2**30, ge=0)
    max_namespace_files_size: int = Field(default=500 * 2**30, ge=0)
    files_url: Annotated[str, Field(pattern=r"^https?://[^\s?#]+$")] | None = None
    files_image: str = DEFAULT_IMAGE
    files_cpu: str = "0"
    files_memory: str = "32Mi"
    log_streams: int = Field(default=256, ge=0)
    force_delete_after: Duration | None = None
    max_set_aside: float = Field(default=0.25, ge=0, le=0.5)
    set_aside_for: Duration = Field(default=1800, gt=0)
    reserve_after: Duration = 600
    autoscaler: Literal["provisioning-request", "placeholder-pods"] | None = None
    score: str | None = None
    order: str | None = None
    topology_levels: Annotated[list[str], NoDecode] = Field(default_factory=list)
    plugins: Annotated[list[str], NoDecode] = Field(default_factory=list)
    tenancy_file: Path | None = None
    read_rate_limit: float = Field(default=500, ge=0, allow_inf_nan=False)
    write_rate_limit: float = Field(default=100, ge=0, allow_inf_nan=False)
    notify_url: str | None = None
    log_level: Literal["DEBUG", "INFO", "WARNING", "ERROR"] = "INFO"
    log_format: Literal["json", "text"] = "json"
    temporal_ui_url: Annotated[str, Field(pattern=r"^https?://[^\s?#]+$")] | None = None

    @field_validator("listen")
    @classmethod
    def _host_and_port(cls, value: str) -> str:
        _, colon, port = value.rpartition(":")
        if not (colon and port.isdecimal() and int(port) < 65536):
            raise ValueError("must be host:port, such as 127.0.0.1:8080")
        return value

    @field_validator("hub_cpu", "hub_memory", "files_cpu", "files_memory")
    @classmethod
    def _quantity(cls, value: str, field: ValidationInfo) -> str:
        return check_unit(str(field.field_name).partition("_")[2], value)

    @field_validator(
        "max_log_size",
        "max_job_log_size",
        "max_upload_size",
        "max_artifact_size",
        "max_namespace_files_size",
        mode="before",
    )
    @classmethod
    def _bytes(cls, value: str) -> int:
        return int(parse_quantity(value))

    @field_validator("scheduler_names", "topology_levels", "plugins", mode="before")
    @classmethod
    def _comma_separated(cls, value: object) -> object:
        if isinstance(value, str):
            return [name.strip() for name in value.split(",") if name.strip()]
        return value

    @property
    def address(self) -> tuple[str, int]:
        host, _, port = self.listen.rpartition(":")
        return host.strip("[]") or "0.0.0.0", int(port)

    @property
    def mode(self) -> Mode:
        """The mode of jobs that are queued from now on."""
        return Mode(self.gang_scheduler) if self.enable_volcano_scheduler else Mode.NATIVE


def replica_url(host: str, port: int, *, tls: bool) -> str:
    """Where a program on the same machine finds a replica that listens on this address."""
    host = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(host, host)
    return f"{'https' if tls else 'http'}://{f'[{host}]' if ':' in host else host}:{port}"


def load_settings() -> Settings:
    try:
        return Settings()
    except ValidationError as error:
        problems = []
        for problem in error.errors():
            name = str(problem["loc"][0])
            variable = name if name.isupper() else f"MUSTER_{name.upper()}"
            problems.append(f"{variable}: {problem['msg'].removeprefix('Value error, ')}")
        raise MusterError("; ".join(problems)) from error
