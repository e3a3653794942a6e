"""Charges the GPUs of a claim that pods share once, for as long as any of those pods runs."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import replace

from cachetools import LRUCache

from activities.archive.usage import PodUse
from scheduler.core.model.plan import DeviceUse


def is_gpu(use: DeviceUse) -> bool:
    """Vendors name their DRA drivers so."""
    return use.pool.startswith("gpu.")


class SharedGpus:
    """One pod pays for a claim until it ends, and then the next takes over from that moment."""

    def __init__(self) -> None:
        self._payers = LRUCache[str, tuple[str | None, float]](100_000)
        """By claim: the pod that pays and since when, or None and when the last one ended."""

    def charged(self, use: PodUse, devices: Iterable[DeviceUse]) -> PodUse:
        paid = []
        for claim, gpus in Counter(d.claim for d in devices if d.shared and is_gpu(d)).items():
            payer, since = self._payers.get(claim, (None, use.started))
            if payer in (None, use.identity.uid):
                since = max(since, use.started)
                paid.append((since, gpus))
                self._payers[claim] = (
                    (None, max(since, use.until)) if use.ended else (use.identity.uid, since)
                )
        return replace(use, shared_gpus=tuple(paid))
