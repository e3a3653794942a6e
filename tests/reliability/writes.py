"""Names the side effect that a request is, in the protocol's words, and the job that it is for."""

import json
import re

# Jobs in these tests have no hyphen in their names, so an object's name starts with its job's.
_PATH = re.compile(r"/namespaces/[^/]+/(?P<plural>\w+)(/(?P<name>[^/]+))?(/(?P<sub>\w+))?$")
_KINDS = {"podgroups": "PodGroup", "pods": "pod", "services": "Service", "secrets": "Secret"}
_KINDS |= {"resourceclaims": "claim"}
DECISIONS = ("offer", "hold", "evict")


def side_effect(call):
    """Such as ("train", "bind pod main-0"), or (None, None) if it changes no job."""
    match = _PATH.search(call.path)
    if not (call.writes and match and match["plural"] in _KINDS):
        return None, None
    job, _, member = (match["name"] or call.body["metadata"]["name"]).partition("-")
    if call.method == "PATCH" and match["plural"] == "podgroups":
        return job, _record_change(call.body["metadata"].get("annotations", {}))
    if match["plural"] == "resourceclaims":  # Named after its pod, with a random ending.
        return (
            job,
            f"{'allocate' if match['sub'] else 'mark'} claim {'-'.join(member.split('-')[:2])}",
        )
    verb = {"POST": "create", "PATCH": "ungate", "DELETE": "delete"}[call.method]
    return job, f"{'bind' if match['sub'] else verb} {_KINDS[match['plural']]} {member}".strip()


def _record_change(annotations):
    status, allocation = (
        json.loads(annotations.get(f"muster.sh/{name}", "{}")) for name in ("status", "allocation")
    )
    if allocation and not annotations.keys() - {"muster.sh/allocation"}:
        for field, name in (("offered", "offer"), ("hold", "hold")):
            if allocation.get(field):
                return name
        if allocation.get("order") and allocation.get("draining"):
            return "evict"
    parts = [status.get("phase"), allocation and "allocation"]
    return f"store {' and '.join(filter(None, parts)) or 'request'}"


def decisions(calls):
    return [call for call in calls if side_effect(call)[1] in DECISIONS]
