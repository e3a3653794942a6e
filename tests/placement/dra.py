"""Builders for dynamic resource allocation, and random clusters that use it."""

from tests.core.builders import manifest
from tests.placement import builders as build
from tests.placement import cases

API = "resource.k8s.io/v1"
DRIVER = "gpu.example.com"
GPU = f"deviceclass/{DRIVER}"
QUOTA = f"{DRIVER}.deviceclass.resource.k8s.io/devices"
OWN = f"device.attributes['{DRIVER}']"


def selectors(*expressions):
    return [{"cel": {"expression": each}} for each in expressions]


def device_class(name=DRIVER, *expressions, **spec):
    spec["selectors"] = selectors(f"device.driver == '{DRIVER}'", *expressions)
    return manifest(API, "DeviceClass", name, spec=spec)


def device(name, model="a", numa=0, memory="40Gi", version="1.2.3", **fields):
    attributes = {
        "model": {"string": model},
        "numa": {"int": numa},
        "firmware": {"version": version},
    }
    return {
        "name": name,
        "attributes": attributes,
        "capacity": {"memory": {"value": memory}},
    } | fields


def devices(name, listed, pool=None, generation=1, driver=DRIVER, **where):
    pool = {"name": pool or name, "generation": generation, "resourceSliceCount": 1}
    spec = {"driver": driver, "pool": pool, "devices": listed, **where}
    return manifest(API, "ResourceSlice", name, spec=spec)


def gpus(node, *models):
    """gpu-0, gpu-1 and so on, two to each NUMA node."""
    listed = [device(f"gpu-{n}", model, n // 2) for n, model in enumerate(models)]
    return devices(node, listed, nodeName=node)


def wanting(count=1, model=None, kind=DRIVER, cel=(), **fields):
    chosen = [*cel, *([f"{OWN}.model == '{model}'"] if model else [])]
    return {"deviceClassName": kind, "count": count, "selectors": selectors(*chosen), **fields}


def request(*arguments, name="gpu", **fields):
    return {"name": name, "exactly": wanting(*arguments, **fields)}


def first_available(*alternatives, name="gpu"):
    listed = [each | {"name": f"try-{n}"} for n, each in enumerate(alternatives)]
    return {"name": name, "firstAvailable": listed}


def claim(name, *requests, namespace="default", has=(), **fields):
    """`has` lists the pools and names of devices that it has been given."""
    spec = {"devices": {"requests": list(requests), **fields}}
    made = manifest(API, "ResourceClaim", name, namespace, spec=spec)
    if has:
        common = {"request": requests[0]["name"], "driver": DRIVER}
        results = [common | {"pool": pool, "device": each} for pool, each in has]
        term = {"matchFields": [{"key": "metadata.name", "operator": "In", "values": [has[0][0]]}]}
        allocation = {
            "devices": {"results": results},
            "nodeSelector": {"nodeSelectorTerms": [term]},
        }
        # kube-scheduler would take the devices back from a claim that nothing uses.
        user = {"apiGroup": "example.com", "resource": "users", "name": "someone", "uid": "1"}
        made["status"] = {"allocation": allocation, "reservedFor": [user]}
    return made


def template(name, *requests, namespace="default", **fields):
    spec = {"spec": claim(name, *requests, **fields)["spec"]}
    return manifest(API, "ResourceClaimTemplate", name, namespace, spec=spec)


def from_template(*names):
    return [{"name": name, "resourceClaimTemplateName": name} for name in names]


def sharing(*names):
    return [{"name": name, "resourceClaimName": name} for name in names]


def devices_of(stored):
    results = stored.get("status", {}).get("allocation", {}).get("devices", {}).get("results", ())
    return [(each["pool"], each["device"]) for each in results]


_EXPRESSIONS = (
    f"{OWN}.model == 'a'",
    f"{OWN}.model in ['b', 'c']",
    f"{OWN}.model.upperAscii().matches('^[AB]')",
    f"{OWN}.numa > 0",
    f"device.capacity['{DRIVER}'].memory.compareTo(quantity('40Gi')) >= 0",
    f"device.capacity['{DRIVER}'].memory == quantity('16384Mi')",
    f"device.capacity['{DRIVER}'].memory.sub(quantity('20Gi')).isLessThan(quantity('30G'))",
    f"{OWN}.firmware.isGreaterThan(semver('1.10.0-rc.1'))",
    f"{OWN}.firmware.major() == 1",
    f"cel.bind(own, {OWN}, own.model != 'c' && own.numa < 2)",
    "has(device.attributes['example.com'].link)",
    "'example.com' in device.attributes",
    "device.attributes['example.com'].?link.orValue(0) != 1",
)
_CLASSES = {DRIVER: (), "big": (_EXPRESSIONS[4],), "old": (_EXPRESSIONS[8],)}


def some_cluster(random):
    """Returns the nodes' names, the objects, and 50 pods with claims of their own."""
    names = [f"n{number}" for number in range(random.randint(3, 5))]
    objects = [build.node(name, rack=random.choice("ab")) for name in names]
    objects += [device_class(name, *own) for name, own in _CLASSES.items()]
    busy = []
    for name in names:
        listed = _some_devices(random, random.choice([0, 2, 4, 6, 8]))
        objects.append(devices(name, listed, generation=2, nodeName=name))
        if random.random() < 0.3:
            objects.append(devices(f"{name}-old", _some_devices(random, 8), name, nodeName=name))
        for each in listed:
            if random.random() < 0.2:
                busy.append(f"busy-{name}-{each['name']}")
                has = [(name, each["name"])]
                objects.append(claim(busy[-1], request(), namespace=cases.NAMESPACE, has=has))
    rack = {"matchExpressions": [{"key": "rack", "operator": "In", "values": ["a"]}]}
    where = random.choice([{"allNodes": True}, {"nodeSelector": {"nodeSelectorTerms": [rack]}}])
    objects.append(devices("fabric", _some_devices(random, random.randint(0, 2)), **where))
    pods = []
    for number in range(50):
        own = [f"claim-{number}-{n}" for n in range(random.choice([1, 1, 1, 2]))]
        objects += [_some_claim(random, name) for name in own]
        own += [random.choice(busy)] if busy and random.random() < 0.1 else []
        pods.append(cases.plain_pod(f"pod-{number}", resourceClaims=sharing(*own)))
    return names, objects, pods


def _some_devices(random, count):
    sizes, versions = ["16Gi", "40Gi", "80Gi"], ["1.2.3", "1.10.0", "2.0.0"]
    listed = []
    for n in range(count):
        facts = random.choice("aabc"), random.randrange(3), *map(random.choice, (sizes, versions))
        listed.append(device(f"gpu-{n}", *facts))
        if random.random() < 0.6:
            listed[-1]["attributes"]["example.com/link"] = {"int": random.randrange(2)}
    return listed


def _some_claim(random, name):
    def some():
        cel = random.sample(_EXPRESSIONS, random.choice([0, 1, 1, 2]))
        return wanting(
            random.choice([1, 1, 1, 2, 3]), kind=random.choice([DRIVER, *_CLASSES]), cel=cel
        )

    requests, names = [], []
    for own in ("x", "y", "z")[: random.choice([1, 1, 2, 2, 3])]:
        if random.random() < 0.35:
            requests.append(first_available(some(), some(), name=own))
            names.append(random.choice([own, f"{own}/try-0", f"{own}/try-1"]))
        else:
            requests.append({"name": own, "exactly": some()})
            names.append(own)
    constraints = [
        {"matchAttribute": each, "requests": random.sample(names, random.randint(0, len(names)))}
        for each in (f"{DRIVER}/numa", f"{DRIVER}/model", "example.com/link")
        if random.random() < 0.2
    ]
    return claim(name, *requests, namespace=cases.NAMESPACE, constraints=constraints)
