"""The admission policy that lets only Muster write a job's record."""

from importlib.resources import files

import yaml

from muster.values.base import Json
from scheduler.kube.client import KubeClient
from scheduler.kube.kinds import Kind

NAME = "records.muster.sh"
"""Not the name of the chart's copy: Helm refuses to install an object that exists."""

_VERSION = "admissionregistration.k8s.io/v1"
POLICY = Kind(_VERSION, "ValidatingAdmissionPolicy", "validatingadmissionpolicies")
BINDING = Kind(_VERSION, "ValidatingAdmissionPolicyBinding", "validatingadmissionpolicybindings")


def _spec() -> Json:
    spec: Json = yaml.safe_load(files(__name__).joinpath("records.yaml").read_text())
    return spec


async def policy_in_force(kube: KubeClient) -> str | None:
    """The name of a policy that has this release's rules and is bound to deny, whoever made it."""
    denying = {
        binding["spec"]["policyName"]
        for binding in (await kube.list(BINDING))[0]
        if "Deny" in binding["spec"]["validationActions"]
    }
    wanted = _spec()
    for policy in (await kube.list(POLICY))[0]:
        name, spec = policy["metadata"]["name"], policy["spec"]
        if name in denying and all(spec.get(p) == wanted[p] for p in ("variables", "validations")):
            return str(name)
    return None


async def install_policy(kube: KubeClient) -> str:
    """Returns a line that says what it did. An earlier release's copy is brought up to date."""
    if name := await policy_in_force(kube):
        return f"{POLICY.name} {name}: there already"
    binding = {"policyName": NAME, "validationActions": ["Deny"]}
    for kind, spec in ((POLICY, _spec()), (BINDING, binding)):
        obj = {"apiVersion": _VERSION, "kind": kind.name, "metadata": {"name": NAME}, "spec": spec}
        options = {"fieldManager": "muster", "force": "true"}
        media = "application/apply-patch+yaml"
        await kube.request("PATCH", kind.path(None, NAME), obj, options, media)
    return f"{POLICY.name} {NAME}: created"
