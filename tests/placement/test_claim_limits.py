"""Resource claims under caps, shares and quotas, and the limits on what a claim may ask."""

import subprocess
import sys
from random import Random
from types import SimpleNamespace

import pytest

from activities.devices.checks import check_resource_claims
from muster.errors import InvalidJob
from muster.models.job import Job
from orchestrator.backend.advice.snapshot import _object
from scheduler.protocol import Mode
from tests.core.builders import Core, Outcome, queue, quota
from tests.placement import builders as build
from tests.placement import dra
from tests.placement.dra import GPU, OWN, QUOTA, first_available, request, template, wanting
from tests.placement.test_claims import cluster, given, job
from tests.support import batch

BEST = [dra.device_class("best", f"{OWN}.model == 'b'"), template("best", request(kind="best"))]


def capped(**capability):
    return queue("default", capability=capability)


def test_a_cap_holds_against_a_narrower_class():
    core = Core(*cluster(n1="bbb"), *BEST, capped(**{GPU: "1"}), job("x", "best"))
    core.add(job("y", "best", at=1), job("z", at=2))
    assert list(core.grants(2)) == ["x"]
    for name in "yz":
        assert f"It needs 1 {GPU}, and queue default has 0 left" in core.why(name).message


def test_a_wider_class_gets_only_the_devices_that_a_cap_leaves():
    limit = capped(cpu="50", **{"deviceclass/best": "1"})
    core = Core(*cluster(n1="bbbaa"), *BEST, limit, job("x", replicas=3), job("y", "b", at=1))
    assert list(core.grants(1)) == ["x"]
    assert sorted(given(core, "x")) == [["n1/gpu-0"], ["n1/gpu-3"], ["n1/gpu-4"]]
    assert core.why("y").reason == "QueueCapabilityExceeded"


def test_one_pod_mixes_capped_and_other_devices():
    limit, three = capped(**{"deviceclass/best": "1"}), template("three", request(3))
    core = Core(*cluster(n1="bbbaa"), *BEST, three, limit, job("x", "three"))
    assert core.grants() and given(core, "x")[0][1:] == ["n1/gpu-3", "n1/gpu-4"]


@pytest.mark.parametrize(
    "limit", [capped(**{"nvidia.com/gpu": "1"}), quota({"requests.nvidia.com/gpu": "1"})]
)
def test_a_limit_on_gpus_holds_whichever_class_asks_for_them(limit):
    core = Core(*cluster(n1="bbb"), dra.device_class("gpu.nvidia.com"), limit)
    core.add(dra.claim("ours", request()), job("x", dra.sharing("ours"), 3), job("y", at=1))
    assert list(core.grants(1)) == ["x"]
    assert "It needs 1 nvidia.com/gpu" in core.why("y").message


def test_a_new_class_counts_the_devices_that_jobs_have_already():
    core = Core(*cluster(n1="bb"), capped(**{"deviceclass/best": "1"}), job("x"))
    assert core.grants()
    core.add(*BEST, job("y", "best"))
    assert core.grants(1) == {}


@pytest.mark.parametrize(("early", "late"), [("best", "one"), ("one", "best")])
def test_a_share_is_reclaimed_from_another_class(early, late):
    first = [job(f"a{n}", early, queue="a") for n in range(4)]
    objects = [*cluster(n1="bbbb"), *BEST, queue("a"), queue("b")]
    outcome = Outcome(*objects, *first, job("late", late, 2, queue="b", at=10))
    assert sum(outcome.evicted.values()) == 2 and outcome.running["late"] == 2


def test_no_mix_of_classes_passes_a_cap():
    random, limit = Random(1), capped(**{GPU: "6", "deviceclass/best": "2"})
    either = template("either", first_available(wanting(2, kind="best"), wanting()))
    core, peak = Core(*cluster(n1="bbba", n2="abab", n3="aa"), *BEST, either, limit), (0, 0)
    best = {("n1", f"gpu-{n}") for n in range(3)} | {("n2", "gpu-1"), ("n2", "gpu-3")}
    for now in range(80):
        claims = random.choice(["one", "b", "best", "either"])
        core.add(job(f"j{now}", claims, random.randint(1, 2), at=now))
        core.schedule(now)
        places = [at for name in core.gangs for at in build.places(core, name)]
        had = [(at.node, use.device) for at in places for use in at.devices]
        peak = max(peak[0], len(had)), max(peak[1], len(best.intersection(had)))
        for name in [name for name in core.gangs if random.random() < 0.2]:
            core.remove_job(core.gangs.pop(name).key)
    assert peak == (6, 2)


def test_a_claim_that_tasks_share_counts_once():
    tasks = [build.task(name, resourceClaims=dra.sharing("ours")) for name in "ab"]
    limits = [capped(**{GPU: "2"}), quota({QUOTA: "2"})]
    core = Core(*cluster(n1="aaa"), *limits, dra.claim("ours", request()), build.gang("x", *tasks))
    core.add(job("y", at=1), job("z", at=2))
    assert list(core.grants(2)) == ["x", "y"]


def test_a_quota_lets_many_pods_share_the_claim_that_fills_it():
    ours = [dra.claim("ours", request()), job("x", dra.sharing("ours"), 3)]
    assert Core(*cluster(n1="aa"), quota({QUOTA: "1"}), *ours).grants() == {"x": ["n1"] * 3}


def made_for(uid):
    claim = dra.claim(f"of-{uid}", request())
    claim["metadata"]["ownerReferences"] = [{"kind": "Pod", "name": "pod", "uid": uid}]
    return claim


@pytest.mark.parametrize("key", [QUOTA, "count/resourceclaims.resource.k8s.io"])
@pytest.mark.parametrize("copy", [lambda obj: obj, lambda obj: _object(obj, 0)])
def test_a_quota_counts_others_claims_and_musters_own_once(key, copy):
    pod = build.resident("theirs", "n1", resourceClaims=dra.from_template("one"))
    pod["metadata"]["uid"] = "theirs"
    idle = dra.claim("idle", request())
    others = map(copy, [idle, made_for("theirs"), pod, made_for("musters")])
    core = Core(*cluster(n1="aaaa"), quota({key: "3"}), *others, job("x"), job("y", at=1))
    assert list(core.grants(1)) == ["x"] and f"It needs 1 {key}" in core.why("y").message
    core.delete(idle)
    assert list(core.grants(2)) == ["y"]


def test_a_quota_counts_every_alternative_as_kubernetes_does():
    either = template("either", first_available(wanting(1), wanting(2)))
    core = Core(*cluster(n1="aaaa"), either, quota({QUOTA: "3"}), job("x", "either"))
    core.add(job("y", "either", at=1))
    assert list(core.grants(1)) == ["x"]


MANY = str(list(range(90)))
DOUBLING = "".join(f"cel.bind(s{n + 1}, s{n} + s{n}, " for n in range(20))


@pytest.mark.parametrize(
    "selectors",
    [
        [f"{MANY}.all(a, {MANY}.all(b, quantity('1Gi').sign() == 1))"],
        [f"{MANY}.all(a, device.driver.matches('(.{{1,30}}){{1,30}}x'))"],
        [f"cel.bind(s0, device.driver, {DOUBLING}s20 != ''{')' * 21}"],
        ["device.driver" + ".replace('', device.driver)" * 5 + " != ''"],
        [f"{OWN}.numa != {n}" for n in range(1, 33)],
        ["device.driver.matches('.{' + string(999) + '}')"],
        [r"device.driver.matches(r'\pL{20}')"],
    ],
    ids=["loops", "patterns", "doubling", "replacing", "many", "computed", "unicode"],
)
def test_a_selector_that_would_stall_the_pass_is_not_run(selectors):
    costly = template("t", request(cel=selectors))
    core = Core(*cluster(n1="aa"), costly, job("x", "t"), job("y"))
    assert list(core.grants()) == ["y"] and "steps for each device" in core.why("x").message


@pytest.mark.parametrize("broken", ["'" + "\\" * 200, "x.matches(", "))(", "b''.sign() == 0"])
def test_a_broken_selector_stops_only_its_own_job(broken):
    core = Core(*cluster(n1="aa"), template("t", request(cel=[broken])), job("x", "t"), job("y"))
    assert list(core.grants()) == ["y"] and "selector" in core.why("x").message


def test_the_limit_on_selectors_is_for_the_whole_pod():
    own = [template(f"t{n}", request(cel=[f"{OWN}.numa != -{n}"])) for n in range(30)]
    core = Core(*cluster(n1="a"), *own, job("x", dra.from_template(*(f"t{n}" for n in range(30)))))
    assert core.grants() == {} and "over all its claims" in core.why("x").message


def test_selectors_as_people_write_them_are_within_the_limit():
    selectors = [
        f"{OWN}.model.lowerAscii().matches('^.*a[0-9]{{0,3}}.*$')",
        f"['h100', 'h200', 'a'].exists(name, {OWN}.model.contains(name))",
        f"{OWN}.model.split('-')[0].replace('x', '') == 'a'",
        f"cel.bind(own, {OWN}, own.numa + 1 > 0 && own.firmware.isLessThan(semver('2.0.0')))",
        "device.attributes.exists(domain, 'numa' in device.attributes[domain])",
    ]
    for some in (selectors[:3], selectors[3:]):
        assert Core(*cluster(n1="a"), template("t", request(cel=some)), job("x", "t")).grants()


async def check(claim, mode, replicas=1, privileged=False):
    async def get(*_):
        return claim

    tenancy = SimpleNamespace(policy=lambda _: SimpleNamespace(privileged=privileged))
    task = batch.task(replicas=replicas, spec={"resourceClaims": dra.sharing("ours")})
    context = SimpleNamespace(kube=SimpleNamespace(get=get), tenancy=tenancy)
    await check_resource_claims(context, Job.model_validate(batch.job("a", task)), mode)


@pytest.mark.parametrize("mode", [Mode.NATIVE, Mode.VOLCANO])
async def test_admin_access_is_a_privilege_under_other_schedulers(mode):
    admin = dra.claim("ours", request(adminAccess=True))
    with pytest.raises(InvalidJob, match=r"adminAccess.*privileged"):
        await check(admin, mode)
    await check(admin, mode, privileged=True)
    await check(dra.claim("ours", request(allocationMode="All")), mode)


async def test_more_pods_than_a_claim_can_list_are_refused():
    await check(dra.claim("ours", request()), Mode.MUSTER, 256)
    with pytest.raises(InvalidJob, match="at most 256 pods share ResourceClaim"):
        await check(dra.claim("ours", request()), Mode.MUSTER, 257)


def test_without_the_extra_only_jobs_with_claims_wait_and_say_why():
    code = """if True:
        import sys
        sys.modules["cel_expr_python"] = sys.modules["semver"] = None
        from tests.placement.test_claims import Core, build, cluster, job
        core = Core(*cluster(n1="a"), job("x"), build.job("plain"))
        print(list(core.grants()), len(core.nodes()), core.why("x").message)
    """
    said = subprocess.check_output([sys.executable, "-c", code], text=True)
    assert said.startswith("['plain'] 1") and "muster-scheduler[dra]" in said
