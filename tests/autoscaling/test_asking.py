"""Which jobs ask for nodes, who gets them, and how a refusal is waited out."""

import json

import pytest

from muster.models.advice import Verdict
from muster.models.reports import NodeExclusion
from scheduler.core import gang_of
from scheduler.core.autoscaling.answers import PATIENCE
from scheduler.core.autoscaling.requests import MOST_REQUESTS
from scheduler.core.model.scale_up import AutoscalerAnswer, ScaleUpOutcome
from scheduler.core.model.selectors import matches
from scheduler.core.policy.exclusions import NodeExclusions
from scheduler.core.whatif.dry_run import dry_run
from scheduler.core.whatif.shadow import ShadowScheduler
from tests.core.builders import Core, job, manifest, node, queue, quota, reservation, task

YES = AutoscalerAnswer(ScaleUpOutcome.ACCEPTED)
NO = AutoscalerAnswer(ScaleUpOutcome.REFUSED, "out of stock")
EXPIRED = AutoscalerAnswer(ScaleUpOutcome.EXPIRED, "the booking has expired")
POOLS = "muster.sh/pools"


class Growing(Core):
    def __init__(self, *items):
        super().__init__(*items, autoscaling=True)

    def asks(self, now=1, **answers):
        """After a pass: how many pods each job asks for."""
        self.schedule(now)
        answers = {self.gangs[name].key: answer for name, answer in answers.items()}
        self.plans = {p.job.partition("/")[2]: p for p in self.scale_ups(now, answers)}
        for name, plan in self.plans.items():
            self.change(name, scale_up=plan.scale_up)
        wanted = {name: sum(w.pods for w in plan.wanted) for name, plan in self.plans.items()}
        return {name: pods for name, pods in wanted.items() if pods}

    def boot(self, name, now, **fields):
        new = node(name, **fields)
        new["metadata"]["creationTimestamp"] = now
        self.add(new)
        return self.grants(now)


def gang(name, replicas=2, **fields):
    return job(name, replicas, cpu=4, **fields)


def capped(cpus, **fields):
    return queue("q", capability={"cpu": str(cpus)}, **fields)


def test_a_gang_asks_once_and_starts_when_its_last_node_comes():
    core = Growing(gang("a", 3))
    assert core.asks(1) == {"a": 3}
    first = core.plans["a"].scale_up
    assert core.boot("n1", 2) == core.boot("n2", 3) == {}
    assert core.asks(3) == {"a": 3} and core.plans["a"].scale_up == first
    assert core.why("a", 3).reason == "WaitingForNodes"
    assert core.boot("n3", 4) == {"a": ["n1", "n2", "n3"]}
    assert core.asks(4) == {} and core.plans["a"].scale_up is None


def test_with_the_setting_off_nothing_changes():
    core = Core(gang("a"))
    core.schedule(1)
    assert core.scale_ups(1, {}) == [] and core.why("a").reason == "NeverFits"


@pytest.mark.parametrize(
    ("limit", "reason"),
    [
        ([capped(4)], "QueueCapabilityExceeded"),
        (
            [queue("top", capability={"cpu": "4"}), queue("q", parent="top")],
            "QueueCapabilityExceeded",
        ),
        ([queue("q"), quota({"requests.cpu": "4"})], "QuotaExceeded"),
        ([queue("q", {"muster.sh/user-capability": '{"cpu": "4"}'})], "UserCapabilityExceeded"),
        ([queue("q", {"muster.sh/max-running-jobs": "0"})], "TooManyRunningJobs"),
        ([], "QueueNotFound"),
    ],
)
def test_a_job_that_a_limit_blocks_asks_for_nothing_and_says_why(limit, reason):
    core = Growing(*limit, gang("a", queue="q"))
    assert core.asks() == {} and core.why("a").reason == reason


@pytest.mark.parametrize("standing", [{"eligible": False}, {"pods_exist": True}])
def test_neither_a_held_job_nor_an_adopted_gang_asks(standing):
    core = Growing(gang("a"))
    assert core.asks() == {"a": 2}
    core.change("a", **standing)
    assert core.asks() == {} and core.plans["a"].scale_up is None


@pytest.mark.parametrize(
    "fields",
    [
        {"candidateNodes": ["n9"]},
        {"spec": {"nodeSelector": {"kubernetes.io/hostname": "n9"}}},
        {"spec": {"volumes": [{"name": "v", "persistentVolumeClaim": {"claimName": "absent"}}]}},
    ],
)
def test_a_job_that_no_new_node_could_help_asks_for_nothing(fields):
    core = Growing(gang("a", **fields))
    assert core.asks() == {} and core.why("a").reason == "NeverFits"
    assert "The autoscaler is not asked, as the job could use no new" in core.why("a").message


def reserved(**nodes):
    return reservation("r", start="1970-01-01T00:00:00Z", end="1970-01-02T00:00:00Z", **nodes)


@pytest.mark.parametrize(
    ("closing", "padding"),
    [
        (
            NodeExclusions(
                items=[NodeExclusion(node="n1", state="SetAside", reason="pods failed")], limit=1
            ).as_object(),
            4,
        ),
        (reserved(nodes=["n1", "gone"]), 4),
        (job("alone", exclusive=True, at=-1), 3),
    ],
)
def test_free_room_that_is_closed_to_a_job_is_named_and_padded_once(closing, padding):
    core = Growing(node("n1"), closing, job("a", 2), job("b", 2))
    assert core.asks(1) == core.asks(2, b=YES) == {"a": 2, "b": 2}
    wanted = [core.plans[name].wanted[0] for name in "ab"]
    assert [(each.closed_nodes, each.padding) for each in wanted] == [
        (("n1",), padding),
        (("n1",), 0),
    ]


def test_no_node_is_asked_for_that_a_reservation_would_take():
    inside = gang("inside", spec={"nodeSelector": {"pool": "big"}})
    core = Growing(reserved(nodeSelector={"matchLabels": {"pool": "big"}}), inside, gang("a"))
    assert core.asks() == {"a": 2}
    assert core.plans["a"].wanted[0].node_terms == ((("pool", "NotIn", ("big",)),),)


def test_adopted_pods_lack_only_nodes_if_together_they_are_within_their_cap():
    elastic = job("e", queue="q", minAvailable=1, tasks=[task("main", 8, minimum=1, cpu=2)])
    others = gang("held"), gang("free"), gang("free2"), gang("lost", queue="absent")
    core = Core(capped(20), *(gang(name, queue="q") for name in "abc"), elastic, *others)
    for name in core.gangs:
        core.change(name, pods_exist=True, eligible=name != "held")

    def lacking(now):
        return {key.partition("/")[2]: n for key, n in core.pods_lacking_only_nodes(now).items()}

    assert lacking(1) == {"a": 2, "b": 2, "e": 2, "free": 2, "free2": 2}
    assert lacking(3 * PATIENCE) == lacking(1) | {"e": 8}, "a and b may be beyond any autoscaler"


def test_a_job_that_fits_or_can_preempt_asks_for_nothing():
    core = Growing(node("n1"), gang("low", 1))
    assert core.scale_ups(0, {}) == [] and core.asks() == {}
    core.add(gang("high", 1, priority=9))
    assert core.scale_ups(1, {}) == [] and core.asks() == {}
    assert core.why("high").reason == "WaitingForVictims"


def test_jobs_that_together_pass_a_cap_ask_for_no_more_than_it():
    core = Growing(capped(20), *(gang(name, queue="q") for name in "abc"), gang("d", 1, queue="q"))
    assert core.asks(1) == core.asks(2) == {"a": 2, "b": 2, "d": 1}
    why = core.why("c", 2)
    assert why.reason == "QueueCapabilityExceeded" and "wait for new nodes" in why.message
    core.remove_job("default/a")
    assert core.asks(3) == {"b": 2, "c": 2, "d": 1}
    core.add(capped(8))
    assert core.asks(4) == {"b": 2}


def test_shares_and_guarantees_of_an_empty_cluster_stop_nobody():
    strict = {"muster.sh/borrowing": "preemptable"}
    protected = gang("a", queue="q", preemption={"preemptable": False})
    queues = queue("q", strict), queue("other", guarantee={"cpu": "4"})
    assert Growing(*queues, protected, gang("b", queue="other")).asks() == {"a": 2, "b": 2}
    assert Growing(queue("q", strict, deserved={"cpu": "4"}), protected).asks() == {}


def test_the_cap_of_a_pool_without_nodes_counts():
    pools = [{"name": "big", "nodeSelector": {"pool": "big"}, "capability": {"cpu": "8"}}]
    inside = {"queue": "q", "spec": {"nodeSelector": {"pool": "big"}}}
    jobs = gang("a", **inside), gang("b", **inside), gang("c", queue="q")
    core = Growing(queue("q", {POOLS: json.dumps(pools)}), *jobs)
    assert core.asks() == {"a": 2, "c": 2}
    assert core.why("b").reason == "PoolCapabilityExceeded"
    [term] = core.plans["c"].wanted[0].node_terms
    assert matches(term, {"pool": "small"}) and not matches(term, {"pool": "big"})


def test_new_nodes_must_be_within_reach_of_the_jobs_volume():
    zone = {"matchExpressions": [{"key": "zone", "operator": "In", "values": ["b"]}]}
    spec = {
        "capacity": {"storage": "1Gi"},
        "nodeAffinity": {"required": {"nodeSelectorTerms": [zone]}},
    }
    volume = manifest("v1", "PersistentVolume", "pv", spec=spec)
    bound = {"spec": {"volumeName": "pv"}, "status": {"phase": "Bound"}}
    claim = manifest("v1", "PersistentVolumeClaim", "data", "default", **bound)
    mounts = {"volumes": [{"name": "v", "persistentVolumeClaim": {"claimName": "data"}}]}
    core = Growing(volume, claim, gang("a", spec=mounts))
    assert core.asks() == {"a": 2}
    assert core.plans["a"].wanted[0].node_terms == ((("zone", "In", ("b",)),),)


def test_nodes_that_come_one_by_one_are_kept_from_every_other_job():
    core = Growing(gang("a", 3))
    core.asks(1)
    core.add(job("urgent", priority=9), job("older", at=-5))
    assert core.boot("n1", 2) == {}
    assert core.asks(2) == {"a": 3, "urgent": 1, "older": 1}
    assert "in reserve for a job that asked" in core.why("urgent", 2).message
    assert core.boot("n2", 3) == {}
    core.asks(3, a=YES, urgent=YES, older=YES)
    assert core.boot("n3", 4) == {"a": ["n1", "n2", "n3"]}
    assert not core.standing("default/a").leaving, "its own node is on its way"
    assert core.boot("n4", 5) == {"urgent": ["n4"], "older": ["n4"]}


@pytest.mark.parametrize("end", ["refused", "cancelled", "lapsed"])
def test_kept_nodes_go_to_others_when_the_request_ends(end):
    core = Growing(gang("a", 3))
    core.asks(1)
    core.add(job("small"))
    assert core.boot("n1", 2) == {}
    if end == "refused":
        core.asks(3, a=NO)
    elif end == "cancelled":
        core.remove_job("default/a")
    assert core.grants(1 + PATIENCE if end == "lapsed" else 3) == {"small": ["n1"]}


def test_free_room_is_kept_only_once_the_autoscaler_counts_on_it():
    core = Growing(node("old1"), node("old2"), node("old3"), gang("a", 4))
    core.asks(1)
    core.add(gang("before", 1))
    assert list(core.grants(2)) == ["before"]
    core.asks(3, a=YES)
    core.add(gang("after", 1), gang("urgent", 1, priority=9))
    assert list(core.grants(4)) == ["urgent"]


def test_a_cap_is_kept_for_the_job_that_asked():
    core = Growing(capped(8), node("old", cpu=1), gang("a", queue="q"))
    core.asks(1)
    core.add(job("small", queue="q"))
    assert core.grants(2) == {} and core.why("small", 2).reason == "QueueCapabilityExceeded"
    core.add(job("urgent", queue="q", priority=9))
    assert core.grants(3) == {"urgent": ["old"]} and core.asks(3) == {"small": 1}


def test_a_refusal_backs_off_for_longer_each_time_and_identical_jobs_with_it():
    core, now = Growing(gang("a")), 1
    for pause in (60, 120, 240, 480, 960, 1800, 1800):
        assert core.asks(now) == {"a": 2}
        assert core.asks(now, a=NO) == core.asks(now + pause - 1) == {}
        now += pause
    core.add(gang("twin"), gang("other", 3))
    assert core.asks(now - 30) == {"other": 3}
    for name in ("a", "twin"):
        why = core.why(name, now - 30)
        assert why.reason == "NodesUnavailable"
        assert "2 pods: out of stock. Muster asks again in 30s." in why.message


def test_a_refused_job_leaves_its_part_of_a_cap_to_the_next():
    core = Growing(capped(12), gang("a", 3, queue="q"), gang("b", queue="q"))
    assert core.asks(1) == {"a": 3} and core.asks(2, a=NO) == {"b": 2}


def test_silence_and_nodes_that_never_come_end_in_a_back_off():
    core = Growing(gang("a"))
    core.asks(1)
    assert (
        core.asks(1 + PATIENCE) == {} and "did not agree within 15m" in core.why("a", 902).message
    )
    core = Growing(gang("a"))
    core.asks(1)
    core.asks(2, a=YES)
    core.boot("n1", 3)
    core.add(job("small"))
    assert core.asks(600, a=EXPIRED) == {"a": 2, "small": 1}
    assert core.plans["a"].scale_up.asked_at == 600 and core.grants(601) == {}
    assert core.asks(1200, a=EXPIRED) == {"small": 1}


def test_an_elastic_job_asks_for_what_its_cap_allows_and_then_only_for_the_rest():
    elastic = job("a", queue="q", minAvailable=2, tasks=[task("main", 8, minimum=2, cpu=4)])
    core = Growing(capped(16), elastic)
    assert core.asks(1) == {"a": 4}
    core.boot("n1", 2)
    assert core.boot("n2", 3) == {"a": ["n1", "n2"]}
    assert core.asks(3) == {"a": 2} and core.plans["a"].scale_up.asked_at == 1
    core.boot("n3", 4), core.boot("n4", 5)
    assert core.asks(5) == {} and len(core.standing("default/a").members) == 4


def test_a_refused_sweep_asks_for_its_minimum_at_once_and_then_grows_by_halves():
    slots = task("main", 9, minimum=0, cpu=4)
    core = Growing(job("a", tasks=[slots], minAvailable=1, sweep={"count": 100}))
    assert core.asks(1) == {"a": 9}
    assert core.asks(2, a=NO) == {} and core.asks(2) == {"a": 1}
    core.boot("n1", 3)
    assert core.asks(3) == {} and core.asks(4) == {"a": 8}
    assert core.asks(5, a=NO) == core.asks(64) == {} and core.asks(65) == {"a": 4}


def test_one_queue_cannot_take_every_request():
    flood = [job(f"a{n}", queue="q") for n in range(2 * MOST_REQUESTS)]
    core = Growing(queue("q"), queue("other"), *flood, job("late", at=1, queue="other"))
    asked = core.asks(2)
    assert len(asked) == MOST_REQUESTS and "late" in asked and core.asks(3) == asked


def test_a_dry_run_knows_that_the_cluster_can_grow():
    snapshot = Growing(capped(8)).snapshot(1)
    shadow = ShadowScheduler(snapshot.config)
    fitting, beyond = (dry_run(shadow, snapshot, gang_of(gang("a", n, queue="q"))) for n in (2, 3))
    assert (fitting.verdict, fitting.reason) == (Verdict.BUSY, "WaitingForNodes")
    assert (beyond.verdict, beyond.reason) == (Verdict.NEVER_FITS, "QueueCapabilityExceeded")
