"""Signs a submission's origin, because any Temporal client can start a workflow with any memo."""

import base64
import hmac
import math
import secrets
import time
from datetime import UTC, datetime

import orjson
from pydantic import ValidationError
from temporalio import activity
from temporalio.client import WorkflowExecution

from activities.context import Context, not_yet
from activities.payloads import VOUCHER_MEMO, QueueInput
from activities.podgroups.owners import RPC_TIMEOUT
from activities.validation.validator import spec_hash
from muster.models.job import Job
from muster.values.base import Json, Model
from scheduler.kube import kinds
from scheduler.kube.errors import ApiError
from scheduler.protocol import Owner
from scheduler.records.origin import Origin, digest, temporal_submitter
from scheduler.records.record import TTL, JobRecord

_SECRET = "muster-voucher-key"
_KEY_LIFE_SECONDS = 60.0
_VALID_SECONDS = 1800.0
"""From signing to the workflow's start. Temporal remembers a closed workflow for longer."""
_PROMPT_SECONDS = 0.25
"""Another replica's start this soon is the first, for a second must wait until that has closed."""
_TRIES_UNTIL_LISTED = 10


class Voucher(Model):
    """An origin, signed for one start of one workflow with one spec."""

    origin: Origin
    issued_at: float
    signature: str = ""
    standing_for: str | None = None
    """Makes it good at any time, under any job name, for workflow ids that begin with this."""
    accepted: bool = False
    """It is for a job that has been accepted, and so for that workflow's first run and any spec."""


def read_voucher(memo_value: object) -> Voucher | None:
    """It proves nothing until `Vouchers.verify` has passed it."""
    try:
        return Voucher.model_validate(memo_value)
    except ValidationError:
        return None


async def voucher_of(run: WorkflowExecution) -> Voucher | None:
    return read_voucher(await run.memo_value(VOUCHER_MEMO, None))


class Vouchers:
    """Issues and verifies vouchers, with a key that the replicas share in a Secret."""

    def __init__(self, context: Context) -> None:
        self._context = context
        self._key = b""
        self._read_at = -math.inf

    async def issue(self, origin: Origin, workflow_id: str, spec_hash: str) -> Json:
        voucher = Voucher(origin=origin, issued_at=time.time())
        voucher.signature = await self._sign(voucher, workflow_id, spec_hash)
        return voucher.to_json()

    async def issue_standing(self, origin: Origin, id_prefix: str, job: Job) -> Json:
        """For starts that Temporal makes later: a schedule's runs, and a flow's steps."""
        voucher = Voucher(origin=origin, issued_at=time.time(), standing_for=id_prefix)
        voucher.signature = await self._sign(voucher, id_prefix, _hash_without_name(job))
        return voucher.to_json()

    async def issue_accepted(self, record: JobRecord, owner: Owner) -> Json | None:
        """None for a start through Temporal, which needs none."""
        if record.submitter == temporal_submitter(owner.namespace):
            return None
        request = record.receipts.items[-1] if record.receipts.items else None
        origin = Origin(
            submitter=record.submitter,
            request_id=request.id if request else record.uid,
            caller=request.caller if request else None,
            least_ttl=int(record.annotations[TTL]),
        )
        voucher = Voucher(origin=origin, issued_at=time.time(), accepted=True)
        voucher.signature = await self._sign(voucher, owner.workflow_id, owner.first_run_id)
        return voucher.to_json()

    async def verify(self, queued: QueueInput, job: Job) -> Origin | None:
        voucher, owner = read_voucher(queued.voucher), queued.owner
        if voucher is None:
            return None
        if voucher.accepted:
            genuine = await self._is_genuine(voucher, owner.workflow_id, owner.first_run_id)
            return voucher.origin if genuine and queued.again else None
        if (prefix := voucher.standing_for) is not None:
            genuine = await self._is_genuine(voucher, prefix, _hash_without_name(job))
            # Each start is a request of its own.
            request = {"request_id": digest(voucher.origin.request_id, owner.first_run_id)}
            valid = genuine and owner.workflow_id.startswith(prefix)
            return voucher.origin.model_copy(update=request) if valid else None
        age = abs(queued.request.submitted_at - voucher.issued_at)
        genuine = await self._is_genuine(voucher, owner.workflow_id, spec_hash(job))
        if not (genuine and age < _VALID_SECONDS):
            return None
        if started := await self._context.own_starts.run_of(voucher.signature):
            copied = started != owner.first_run_id
        else:
            copied = age > _PROMPT_SECONDS and await self._was_used(voucher, owner)
        return None if copied else voucher.origin

    async def _is_genuine(self, voucher: Voucher, workflow_id: str, subject: str) -> bool:
        genuine = await self._sign(voucher, workflow_id, subject)
        return hmac.compare_digest(genuine.encode(), voucher.signature.encode(errors="replace"))

    async def _was_used(self, voucher: Voucher, owner: Owner) -> bool:
        since = datetime.fromtimestamp(voucher.issued_at - _VALID_SECONDS, UTC)
        query = f"WorkflowId = '{owner.workflow_id}' AND StartTime >= '{since:%FT%TZ}'"
        bearers = [
            run
            async for run in self._context.temporal.list_workflows(query, rpc_timeout=RPC_TIMEOUT)
            if await voucher_of(run) == voucher
        ]
        # Temporal's list lags. Once it shows this run, it shows those that closed before it began.
        if not bearers and activity.info().attempt < _TRIES_UNTIL_LISTED:
            raise not_yet(f"Temporal does not list workflow {owner.workflow_id} yet")
        first = min(bearers, key=lambda run: run.start_time, default=None)
        return first is not None and first.run_id != owner.first_run_id

    async def load_key(self) -> None:
        """Creates it if there is none."""
        if time.monotonic() > self._read_at + _KEY_LIFE_SECONDS:
            self._key, self._read_at = await self._shared_key(), time.monotonic()

    async def _sign(self, voucher: Voucher, workflow_id: str, subject: str) -> str:
        """`subject` is a spec's hash, or the first run's id."""
        await self.load_key()
        # Defaults are left out, so that a later release's new fields spoil no signature.
        claims = voucher.model_dump(mode="json", exclude_defaults=True, exclude={"signature"})
        facts = [self._context.temporal.namespace, workflow_id, subject, claims]
        return hmac.new(self._key, orjson.dumps(facts), "sha256").hexdigest()

    async def _shared_key(self) -> bytes:
        kube, namespace = self._context.kube, self._context.system_namespace
        while not (secret := await kube.get(kinds.SECRET, namespace, _SECRET)):
            fresh = {
                "metadata": {"name": _SECRET, "namespace": namespace},
                "immutable": True,
                "data": {"key": base64.b64encode(secrets.token_bytes(32)).decode()},
            }
            try:
                await kube.create(kinds.SECRET, fresh)
            except ApiError as error:
                if error.reason != "AlreadyExists":
                    raise
        return base64.b64decode(secret["data"]["key"])


def _hash_without_name(job: Job) -> str:
    return spec_hash(job.model_copy(update={"name": ""}))
