"""Seeded random clusters and pods, as manifests that the API server accepts."""

from tests.core.builders import manifest
from tests.placement import builders as build
from tests.placement.builders import HOST, PREFERRED, REQUIRED

ZONE = "topology.kubernetes.io/zone"
KEYS = (HOST, ZONE, "rack")
APPS = ("web", "db", "cache")
NAMESPACES = {"red": "x", "blue": "y"}
"""With each one's `team` label."""
NAMESPACE = "red"
TAINTS = [("gpu", "NoSchedule"), ("old", "NoExecute"), ("slow", "PreferNoSchedule")]


def some(random, chance, make, most=2):
    return (
        [make(random) for _ in range(random.randint(1, most))] if random.random() < chance else []
    )


def some_node(random, name):
    labels = {HOST: name, "cores": str(random.choice([2, 8, 16]))}
    for key, values in (
        (ZONE, ["z1", "z2", "z3"]),
        ("rack", ["r1", "r2"]),
        ("disk", ["ssd", "hdd"]),
    ):
        if random.random() < 0.85:
            labels[key] = random.choice(values)
    taints = [{"key": k, "value": "yes", "effect": e} for k, e in TAINTS if random.random() < 0.12]
    sizes = {
        "cpu": random.choice(["1", "2", "4"]),
        "memory": random.choice(["2Gi", "8Gi"]),
        "pods": random.choice(["3", "110", "110"]),
        "example.com/fpga": random.choice(["0", "2"]),
    }
    return {
        "apiVersion": "v1",
        "kind": "Node",
        "metadata": {"name": name, "labels": labels},
        "spec": {"taints": taints, "unschedulable": random.random() < 0.06},
        "status": {"capacity": sizes, "conditions": [{"type": "Ready", "status": "True"}]},
    }


def some_expression(random, key, values):
    operator = random.choice(["In", "In", "In", "NotIn", "Exists", "DoesNotExist"])
    listed = random.sample(values, random.randint(1, 2)) if operator.endswith("In") else None
    return {"key": key, "operator": operator, "values": listed}


def some_node_term(random):
    kind = random.randrange(4)
    if kind == 0:
        rule = {"key": "cores", "operator": random.choice(["Gt", "Lt"]), "values": ["8"]}
        return {"matchExpressions": [rule]}
    if kind == 1:
        operator, name = random.choice(["In", "NotIn"]), f"n{random.randrange(4)}"
        return {"matchFields": [{"key": "metadata.name", "operator": operator, "values": [name]}]}
    rules = [some_expression(random, ZONE, ["z1", "z2", "z3"])]
    return {
        "matchExpressions": rules + [some_expression(random, "disk", ["ssd", "hdd"])] * (kind - 2)
    }


def some_selector(random):
    draw = random.random()
    if draw < 0.1:
        return random.choice([None, {}])
    if draw < 0.65:
        return {"matchLabels": {"app": random.choice(APPS)}}
    return {"matchExpressions": [some_expression(random, "app", APPS)]}


def some_pod_term(random):
    term = {"topologyKey": random.choice(KEYS), "labelSelector": some_selector(random)}
    if term["labelSelector"] is not None and random.random() < 0.15:
        term[random.choice(["matchLabelKeys", "mismatchLabelKeys"])] = ["version"]
    if random.random() < 0.15:
        term["namespaces"] = [random.choice(list(NAMESPACES))]
    if random.random() < 0.2:
        term["namespaceSelector"] = random.choice([{}, {"matchLabels": {"team": "y"}}])
    return term


def some_spread(random, key):
    spread = {"topologyKey": key, "labelSelector": some_selector(random)}
    spread["maxSkew"] = random.choice([1, 1, 1, 2])
    spread["whenUnsatisfiable"] = random.choice(["DoNotSchedule"] * 4 + ["ScheduleAnyway"])
    if spread["whenUnsatisfiable"] == "DoNotSchedule" and random.random() < 0.25:
        spread["minDomains"] = random.randint(2, 4)
    if spread["labelSelector"] is not None and random.random() < 0.15:
        spread["matchLabelKeys"] = ["version"]
    for policy in ("nodeAffinityPolicy", "nodeTaintsPolicy"):
        if random.random() < 0.4:
            spread[policy] = random.choice(["Honor", "Ignore"])
    return spread


def some_toleration(random):
    key, effect = random.choice([*TAINTS, ("node.kubernetes.io/unschedulable", "NoSchedule")])
    return random.choice(
        [
            {"operator": "Exists"},
            {"key": key, "operator": "Exists"},
            {"key": key, "value": random.choice(["yes", "no"]), "effect": effect},
        ]
    )


def some_container(random, name, sizes):
    requests = {"cpu": random.choice(sizes), "memory": random.choice(["64Mi", "64Mi", "1500Mi"])}
    resources = {"requests": requests}
    if random.random() < 0.08:
        resources["limits"] = {"example.com/fpga": "1"}
    container = {"name": name, "image": "busybox", "resources": resources}
    if random.random() < 0.3:
        port = {"containerPort": 80, "hostPort": 80 + len(name)}
        port["protocol"] = random.choice(["TCP", "TCP", "UDP"])
        port["hostIP"] = random.choice(["", "0.0.0.0", "127.0.0.1", "127.0.0.2"])
        container["ports"] = [port]
    return container


def some_pod(random, name, sizes=("100m", "100m", "500m", "1500m")):
    def weighted(random):
        return {"weight": random.randint(1, 100), "podAffinityTerm": some_pod_term(random)}

    affinity = {
        kind: {
            REQUIRED: some(random, chance, some_pod_term),
            PREFERRED: some(random, 0.1, weighted),
        }
        for kind, chance in (("podAffinity", 0.22), ("podAntiAffinity", 0.25))
    }
    if terms := some(random, 0.25, some_node_term):
        affinity["nodeAffinity"] = {REQUIRED: {"nodeSelectorTerms": terms}}
    keys = random.sample(KEYS, random.choice([0, 0, 0, 1, 1, 2]))
    spec = {
        "containers": [some_container(random, "main", sizes)],
        "affinity": affinity,
        "tolerations": some(random, 0.35, some_toleration),
        "topologySpreadConstraints": [some_spread(random, key) for key in keys],
        "nodeSelector": {"disk": "ssd"} if random.random() < 0.1 else {},
    }
    if random.random() < 0.15:
        init = some_container(random, random.choice(["init", "setup"]), sizes)
        spec["initContainers"] = [init | random.choice([{}, {"restartPolicy": "Always"}])]
    labels = {"app": random.choice(APPS), "version": random.choice("12")}
    metadata = {"name": name, "namespace": random.choice(["red", "red", "blue"]), "labels": labels}
    return {"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec}


def some_storage(random, pod, node_names):
    """Mounts a claim in the pod, and returns it with its class and volumes."""
    name, namespace = pod["metadata"]["name"], pod["metadata"]["namespace"]
    pod["spec"]["volumes"] = build.mounts(name)

    def volume(number):
        on, key = random.choice([(random.choice(node_names), HOST), ("z1", ZONE), (None, None)])
        size = random.choice(["1Gi", "5Gi", "5Gi"])
        return build.volume(f"{name}-{number}", name, on, size, key=key)

    kind = random.choice(["bound", "bound", "static", "static", "provisioned", "stuck"])
    claim = build.claim(name, name, namespace, size="2Gi")
    if kind == "bound":
        disk = volume(0)
        disk["metadata"]["labels"] = random.choice([{}, {ZONE: "z2"}, {ZONE: "z1__z3"}])
        claim["spec"]["volumeName"] = disk["metadata"]["name"]
        claim["metadata"]["annotations"] = {"pv.kubernetes.io/bind-completed": "yes"}
        return [disk, claim]
    if kind == "static":
        return [build.storage_class(name), *map(volume, range(random.randint(1, 2))), claim]
    if kind == "provisioned":
        zones = [{"matchLabelExpressions": [{"key": ZONE, "values": ["z1", "z2"]}]}]
        if random.random() < 0.3:
            selected = {"volume.kubernetes.io/selected-node": random.choice(node_names)}
            claim["metadata"]["annotations"] = selected
        return [build.storage_class(name, "example.com", allowedTopologies=zones), claim]
    return random.choice([[], [build.storage_class(name, volumeBindingMode="Immediate"), claim]])


def plain_pod(name, **spec):
    containers = [{"name": "main", "image": "none"}]
    return manifest("v1", "Pod", name, NAMESPACE, spec={"containers": containers, **spec})


def some_csi_cluster(random):
    """Returns the nodes' names, the objects, and pods with claims of one CSI driver."""
    names, driver = [f"n{number}" for number in range(3)], "example.com"
    objects = [build.node(name) for name in names]
    objects += [build.storage_class("csi", driver), build.csi_driver(driver)]
    claims = [f"data-{number}" for number in range(10)]
    for name in claims[:6]:
        bound = build.claim(name, "csi", NAMESPACE, volumeName=name)
        bound["metadata"]["annotations"] = {"pv.kubernetes.io/bind-completed": "yes"}
        objects += [build.volume(name, "csi"), bound]
    sizes = ["1Gi", "5Gi", "20Gi"]
    objects += [build.claim(n, "csi", NAMESPACE, size=random.choice(sizes)) for n in claims[6:]]
    for name in names:
        objects.append(build.csi_node(name, driver, random.choice([1, 2, 3, 4, None])))
        if random.random() < 0.8:
            objects.append(build.storage_capacity(name, "csi", random.choice(sizes), NAMESPACE))
        for number in range(random.randint(0, 2)):
            volumes = build.mounts(*random.sample(claims[:6], random.randint(1, 2)))
            objects.append(plain_pod(f"{name}-{number}", nodeName=name, volumes=volumes))
    wanted = [build.mounts(*random.sample(claims, random.randint(1, 3))) for _ in range(30)]
    return names, objects, [plain_pod(f"pod-{n}", volumes=each) for n, each in enumerate(wanted)]
