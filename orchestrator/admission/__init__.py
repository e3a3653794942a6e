"""The admission policies: only Muster writes a job's record, and no pod is created late."""

from importlib.resources import files

import yaml

from muster.values.base import Json
from scheduler.kube.client import KubeClient
from scheduler.kube.kinds import Kind

RECORDS, DEADLINES = "records.muster.sh", "deadlines.muster.sh"
"""Not the names of the chart's copies: Helm refuses to install an object that exists."""

_VERSION = "admissionregistration.k8s.io/v1"
POLICY = Kind(_VERSION, "ValidatingAdmissionPolicy", "validatingadmissionpolicies")
BINDING = Kind(_VERSION, "ValidatingAdmissionPolicyBinding", "validatingadmissionpolicybindings")


def _spec(name: str) -> Json:
    file = files(__name__).joinpath(f"{name.partition('.')[0]}.yaml")
    spec: Json = yaml.safe_load(file.read_text())
    return spec


async def policy_in_force(kube: KubeClient, name: str) -> str | None:
    """The name of a policy that has that one's rules and is bound to deny, whoever made it."""
    denying = {
        binding["spec"]["policyName"]
        for binding in (await kube.list(BINDING))[0]
        if "Deny" in binding["spec"]["validationActions"]
    }
    wanted = _spec(name)
    for policy in (await kube.list(POLICY))[0]:
        found, spec = policy["metadata"]["name"], policy["spec"]
        same = all(spec.get(part) == wanted.get(part) for part in ("variables", "validations"))
        if found in denying and same:
            return str(found)
    return None


async def install_policy(kube: KubeClient, name: str) -> str:
    """Returns a line that says what it did. An earlier release's copy is brought up to date."""
    if found := await policy_in_force(kube, name):
        return f"{POLICY.name} {found}: there already"
    binding = {"policyName": name, "validationActions": ["Deny"]}
    for kind, spec in ((POLICY, _spec(name)), (BINDING, binding)):
        obj = {"apiVersion": _VERSION, "kind": kind.name, "metadata": {"name": name}, "spec": spec}
        options = {"fieldManager": "muster", "force": "true"}
        media = "application/apply-patch+yaml"
        await kube.request("PATCH", kind.path(None, name), obj, options, media)
    return f"{POLICY.name} {name}: created"
