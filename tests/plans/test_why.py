"""Pending pods, and what is kept of pods for plans."""

import json
import random
from itertools import combinations
from unittest.mock import Mock

import msgspec
import pytest

from rackfit import InvalidRequestError, NotFoundError
from rackfit_proto.rackfit.v1.fit_pb2 import ReasonCode
from rackfit_proto.rackfit.v1.service_pb2 import AdviseRequest, ExplainPodRequest
from rackfit_server.kubernetes.objects import Pod
from rackfit_server.plans import pending
from rackfit_server.sources.kubernetes.settings import KubernetesSettings
from rackfit_server.sources.kubernetes.view import ClusterView
from tests.manifests.helpers import HOST, app, inventory, near
from tests.plans.clusters import AMPLE, ask, gpu_node, moved, owned
from tests.support.ask import codes, verdict
from tests.support.seeds import seeds

BUSY = [gpu_node("a"), gpu_node("b"), owned("one", "a", 1), owned("three", "b", 3)]
GANG = {"scheduling.k8s.io/group-name": "g"}


def why(*pods, name="p", cluster=BUSY, **known):
    request = ExplainPodRequest(pod=f"default/{name}", **AMPLE)
    return ask([*cluster, *pods], request, **known).groups[0]


def test_reasons_holders_and_what_would_fit():
    found = why(owned("p", None, 8))
    assert (verdict(found.fit), found.fit.name) == ("NO_FIT", "default/p")
    assert [(each.pod, each.node, each.message) for each in found.in_the_way] == [
        ("default/one", "a", "holds 1 nvidia.com/gpu"),
        ("default/three", "b", "holds 3 nvidia.com/gpu"),
    ]
    assert moved(found.plan.moves) in ({"one": "b"}, {"three": "a"})
    assert "ask for 7 nvidia.com/gpu" in found.suggestions[0].message


def test_a_pod_that_a_rule_keeps_out():
    apart = {"affinity": near("podAntiAffinity", HOST, labelSelector=app("one"))}
    found = why(owned("p", None, 6, spec=apart))
    assert (found.in_the_way[0].pod, "anti-affinity" in found.in_the_way[0].message) == (
        "default/one",
        True,
    )


def test_one_that_would_fit_or_has_a_node():
    fit = why(owned("p", None, 7)).fit
    assert (verdict(fit), fit.placements[0].node, "would fit now" in fit.notes[0]) == (
        "FITS",
        "a",
        True,
    )
    assert "bound to b" in why(name="three").fit.notes[0]
    with pytest.raises(NotFoundError):
        why()
    with pytest.raises(InvalidRequestError, match="NAMESPACE/NAME"):
        why(name="a/b")
    assert verdict(why(cluster=BUSY[:2], idle=False).fit) == "UNDECIDED"


def test_the_room_kept_for_a_pod_is_its_own():
    nominated = owned("p", None, 7, status={"nominatedNodeName": "a"})
    assert verdict(why(nominated).fit) == "FITS"
    assert verdict(why(nominated, owned("q", None, 7), name="q").fit) == "NO_FIT"


def koordinator(minimum, policy=""):
    given = {"name": "g", "min-available": str(minimum), "match-policy": policy}
    return {"annotations": {f"gang.scheduling.koordinator.sh/{k}": v for k, v in given.items()}}


def coscheduling(minimum, **labels):
    given = {"name": "g", "min-available": str(minimum)}
    return {"labels": labels | {f"pod-group.scheduling.sigs.k8s.io/{k}": given[k] for k in given}}


def kueue(total):
    notes = {"kueue.x-k8s.io/pod-group-total-count": str(total)}
    return {"labels": {"kueue.x-k8s.io/pod-group-name": "g"}, "annotations": notes}


def leader_and_workers(size):
    notes = {"leaderworkerset.sigs.k8s.io/size": str(size)}
    return {"labels": {"leaderworkerset.sigs.k8s.io/group-key": "g"}, "annotations": notes}


@pytest.mark.parametrize(
    ("marks", "waiting", "running", "expected", "said"),
    [
        (koordinator(2), 3, 0, "FITS", ""),
        (koordinator(3), 3, 0, "NO_FIT", "not with the 2 other pending pods of its gang g"),
        (koordinator(3), 4, 0, "NO_FIT", "any 2 of the 3 other pending pods"),
        (koordinator(2), 1, 0, "NO_FIT", "needs 2 more pods to start together, but has only 1"),
        (koordinator(4), 3, 1, "FITS", ""),
        (koordinator(4, "waiting-and-running"), 3, 1, "NO_FIT", "not with"),
        (koordinator(3, "only-waiting"), 3, 1, "NO_FIT", "not with"),
        (coscheduling(0), 3, 0, "FITS", ""),
        (coscheduling(3), 3, 1, "FITS", ""),
        (coscheduling(4), 3, 1, "NO_FIT", "not with"),
        (coscheduling("many"), 3, 0, "UNDECIDED", "do not say how many"),
        (kueue(4), 3, 1, "NO_FIT", "not with"),
        (kueue(9), 2, 1, "FITS", ""),
        (leader_and_workers(3), 3, 0, "NO_FIT", "not with"),
        (leader_and_workers(3), 1, 0, "FITS", ""),
        ({"annotations": GANG}, 2, 0, "FITS", ""),
        ({"annotations": GANG}, 3, 0, "UNDECIDED", "do not say how many"),
        (coscheduling(2) | {"annotations": GANG}, 3, 0, "UNDECIDED", "do not say how many"),
    ],
)
def test_a_gang_needs_room_for_its_minimum(marks, waiting, running, expected, said):
    """There is room for two."""
    gang = [owned(name, None, 5, owner="g", **marks) for name in "pqrs"[:waiting]]
    fit = why(*gang, *[owned("runs", "a", owner="g", **marks)] * running).fit
    first = {"FITS": [], "NO_FIT": ["GANG"], "UNDECIDED": ["FACT_UNKNOWN"]}[expected]
    assert (verdict(fit), codes(fit)[:1]) == (expected, first)
    assert not said or said in fit.reasons[0].message


@pytest.mark.parametrize("seed", seeds(10, 60))
def test_any_of_a_gang_of_unequal_pods_may_make_up_its_minimum(seed):
    rng = random.Random(seed)
    sizes, minimum = [rng.choice([1, 3, 4, 5]) for _ in range(6)], rng.randint(2, 5)
    gang = [
        owned(f"p{n}", None, gpus, owner="g", **coscheduling(minimum, index=str(n)))
        for n, gpus in enumerate(sizes)
    ]
    least = [sizes[0], *sorted(sizes[1:])[: minimum - 1]]
    on_a = (sum(part) for n in range(minimum + 1) for part in combinations(least, n))
    fits = any(gpus <= 7 and sum(least) - gpus <= 5 for gpus in on_a)
    whole = ask([*BUSY, *gang], ExplainPodRequest(**AMPLE)).causes
    (cause,) = (each for each in whole if "default/p0" in each.pods)
    assert verdict(cause) == ("FITS" if fits else "NO_FIT")


def test_pods_that_differ_only_in_their_index_are_tried_once(monkeypatch):
    monkeypatch.setattr(pending, "teams_of", grouping := Mock(wraps=pending.teams_of))
    gang = [owned(f"p{n}", None, 1, owner="g", **coscheduling(20, index=str(n))) for n in range(40)]
    causes = ask([*BUSY, *gang], ExplainPodRequest(**AMPLE)).causes
    assert [(ReasonCode.Name(each.code), each.count) for each in causes] == [
        ("REASON_CODE_GANG", 40)
    ]
    assert sum(len(call.args[0]) for call in grouping.call_args_list) < 10 * len(gang)


def test_labels_that_rules_name_tell_the_pods_of_a_gang_apart():
    def beside(name, other):
        spec = {"affinity": near("podAffinity", HOST, labelSelector=app(other))}
        return owned(name, None, spec=spec, **coscheduling(2))

    large = [owned(name, None, 7, **coscheduling(2)) for name in "pq"]
    assert codes(why(*large, beside("r", "q")).fit)[0] == "GANG"
    assert verdict(why(*large, beside("r", "p")).fit) == "FITS"


def test_a_gate():
    fit = why(owned("p", None, 1, spec={"schedulingGates": [{"name": "queue"}]})).fit
    assert (codes(fit), list(fit.notes)) == (["GATED"], ["Without the gate it would fit now."])


def test_all_pending_pods_by_cause():
    pods = [owned(f"far-{n}", None, spec={"nodeSelector": {"k": f"v{n % 2}"}}) for n in range(3)]
    pods += [
        owned("fits", None, 1),
        *(owned(f"fat-{n}", None, cpu=64, owner="fat") for n in (1, 2)),
    ]
    causes = ask([*BUSY, *pods], ExplainPodRequest(**AMPLE)).causes
    assert [(ReasonCode.Name(each.code)[12:], each.count) for each in causes] == [
        ("NODE_SELECTOR", 3),
        ("FRAGMENTED", 2),
        ("UNSPECIFIED", 1),
    ]
    assert list(causes[1].pods) == ["default/fat-1", "default/fat-2"]
    assert not ask(BUSY, ExplainPodRequest()).causes


def member(index, on="a"):
    """As a StatefulSet and the API server would make it, with a size of its own."""
    token = {"name": f"kube-api-access-{index}", "projected": {}}
    data = {"name": "data", "persistentVolumeClaim": {"claimName": f"data-db-{index}"}}
    secret = {"name": "s", "secret": {"secretName": "hunter2"}}
    spec = {"volumes": [token, data, secret], "hostname": f"db-{index}", "nodeSelector": {"k": "v"}}
    notes = {"password": "hunter2"}
    pod = owned(
        f"db-{index}", on, 1, kind="StatefulSet", cpu=index + 1, spec=spec, annotations=notes
    )
    pod["spec"]["containers"][0] |= {
        "env": [{"name": "TOKEN", "value": "hunter2"}],
        "command": ["hunter2"],
        "volumeMounts": [{"name": token["name"]}],
    }
    return pod


def test_pods_of_one_controller_share_their_rules_and_no_secret_is_kept():
    kept = inventory([*BUSY[:2], *map(member, range(5)), member(9, None)])
    assert sorted(each.kind for each in kept.objects) == ["PendingPod", "PodRules", "PodRules"]
    assert len({pod.rules for pod in kept.details[0].allocations}) == 1
    assert not any(
        b"hunter2" in each.SerializeToString() for each in (*kept.objects, *kept.details)
    )


def test_rules_and_pending_pods_last_as_long_as_their_pods():
    view = ClusterView(KubernetesSettings())

    def put(name, pod):
        digest = pod and view.digest(msgspec.json.decode(json.dumps(pod), type=Pod))
        view.put(Pod, f"default/{name}", digest)
        update = view.changes()
        return update and [
            [each.kind for each in part] for part in (update.objects, update.remove_objects)
        ]

    view.inventory()
    assert put("db-0", member(0, "")) == [["PendingPod", "PodRules"], []]
    assert put("db-0", member(0)) == [["PodRules"], ["PendingPod", "PodRules"]]
    assert (put("db-1", member(1)), put("db-0", None)) == (None, None)
    assert put("db-1", None) == [[], ["PodRules"]]


def test_nobody_is_in_the_way_on_a_node_that_is_too_small_even_when_empty():
    cluster = [
        gpu_node("small", 4),
        gpu_node("large"),
        owned("p", "small", 1),
        owned("q", "large", 7),
    ]
    request = AdviseRequest(fit={"demand": {"units": [{"gpu": 5}]}, **AMPLE})
    (advice,) = ask(cluster, request).groups
    assert [each.pod for each in advice.in_the_way] == ["default/q"]
