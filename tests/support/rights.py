"""Service accounts that have exactly the chart's rules."""

import yaml

from orchestrator import rbac

RBAC = "rbac.authorization.k8s.io/v1"


def grant(kube, account, account_namespace, rules, suffix, namespace=None):
    """Gives the account the rules in one namespace, or else in all."""
    kind = "Role" if namespace else "ClusterRole"
    name = f"{account_namespace}-{account}-{suffix}"
    common = {"apiVersion": RBAC, "metadata": {"name": name}}
    kube.apply({**common, "kind": kind, "rules": rules}, namespace)
    binding = {
        "subjects": [{"kind": "ServiceAccount", "name": account, "namespace": account_namespace}],
        "roleRef": {"apiGroup": RBAC.split("/")[0], "kind": kind, "name": name},
    }
    kube.apply({**common, "kind": f"{kind}Binding", **binding}, namespace)


def kubeconfig_of(sandbox, kube, account, namespace):
    path = kube.path("ServiceAccount", account, namespace, "token")
    token = kube.request("POST", path, json={"spec": {"expirationSeconds": 86400}})["status"]
    config = yaml.safe_load(sandbox.kubeconfig.read_text())
    config["users"][0]["user"] = {"token": token["token"]}
    file = sandbox.directory / f"{namespace}-{account}.kubeconfig"
    file.touch(0o600)
    file.write_text(yaml.safe_dump(config))
    return str(file)


def replica_kubeconfig(sandbox, kube, account="muster", namespace="muster-system", managed=None):
    """`managed` lists namespaces. By default it is all, as with `rbac.allNamespaces`."""
    metadata = {"name": account}
    kube.apply({"apiVersion": "v1", "kind": "ServiceAccount", "metadata": metadata}, namespace)
    grant(kube, account, namespace, rbac.rules("cluster"), "cluster")
    grant(kube, account, namespace, rbac.rules("system"), "system", namespace)
    for each in [None] if managed is None else managed:
        grant(kube, account, namespace, rbac.rules("managed"), "managed", each)
    return kubeconfig_of(sandbox, kube, account, namespace)


def may(*verbs, resource="podgroups", group="scheduling.volcano.sh"):
    return {"apiGroups": [group], "resources": [resource], "verbs": list(verbs)}
