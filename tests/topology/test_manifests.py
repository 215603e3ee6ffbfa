"""The annotations and fields of Kueue, KAI, Volcano, JobSet and LeaderWorkerSet."""

import json

import pytest

from rackfit import InvalidRequestError
from tests.manifests import helpers
from tests.manifests.helpers import GPU, HOST, REQUIRED, cluster_of, read, thing
from tests.support.kubernetes import pod
from tests.topology.helpers import (
    BLOCK,
    KUEUE,
    RACK,
    advise,
    fit,
    job,
    job_set,
    leader_set,
    pods,
    racks,
    topology,
    used,
)

REFUSED = "NO_FIT: TOPOLOGY"
IN_RACK = {f"{KUEUE}required-topology": RACK}
GROUPED = IN_RACK | {f"{KUEUE}group-name": "g"}
JOB_ALONE = {"alpha.jobset.sigs.k8s.io/exclusive-topology": RACK}
GROUP_ALONE = {"leaderworkerset.sigs.k8s.io/exclusive-topology": RACK}
OWN = ("block", "rack")


def slices(size, level=RACK):
    return {f"{KUEUE}slice-required-topology": level, f"{KUEUE}slice-size": size}


def counts(answer):
    return sorted(used(answer).values())


def test_kueue_required_preferred_and_unconstrained():
    cluster = racks(3, 5, 4)
    answer = fit(cluster, job(4, IN_RACK))
    assert used(answer) == {"b-2": 4}
    assert "default scheduler" not in " ".join(answer.notes)
    assert used(fit(cluster, job(6, IN_RACK))) == REFUSED
    assert counts(fit(cluster, job(6, {f"{KUEUE}preferred-topology": RACK}))) == [1, 5]
    assert counts(fit(cluster, job(12, {f"{KUEUE}unconstrained-topology": "true"}))) == [3, 4, 5]


def test_kueue_takes_a_deployment_pod_by_pod_and_a_pod_group_whole():
    deployment = thing("Deployment", "web", {"replicas": 4, "template": pods(IN_RACK)})
    assert counts(fit(racks(2, 2), deployment)) == [2, 2]
    member = pods(IN_RACK, labels={"kueue.x-k8s.io/pod-group-name": "g"})
    group = [thing("Pod", f"p{n}", member["spec"], metadata=member["metadata"]) for n in range(3)]
    assert used(fit(racks(2, 2), group)) == REFUSED
    assert used(fit(racks(2, 3), group)) == {"b-1": 3}


def test_an_annotation_in_the_wrong_place_is_pointed_out():
    answer = fit(racks(2, 2), job(4, outer=IN_RACK))
    assert counts(answer) == [2, 2]
    assert "it belongs on the pod template" in answer.notes[0]


def test_a_topology_gives_paths_and_needs_every_level():
    cluster = [each for b in "ab" for each in racks(2, block=b, keys=OWN, prefix="")]
    ask = job(3, {f"{KUEUE}required-topology": "rack"})
    assert sum(counts(fit(cluster, ask))) == 3
    assert used(fit([*cluster, topology(*OWN)], ask)) == REFUSED
    assert used(fit(cluster, [ask, topology(*OWN)])) == REFUSED
    assert "not a level" in fit([*cluster, topology("block")], ask).reasons[0].message
    both = [*cluster, topology(*OWN), topology("rack", name="flat")]
    assert used(fit(both, ask)) == "UNDECIDED: FACT_UNKNOWN"
    assert "topologies.kueue.x-k8s.io" in helpers.why(ask, cluster, forbidden=["Topology"])
    small = job(1, {f"{KUEUE}required-topology": "block"})
    assert used(fit([*cluster, topology(*OWN, "shelf")], small)) == REFUSED


def test_slices_at_several_levels():
    layers = json.dumps([{"topology": BLOCK, "size": 4}, {"topology": RACK, "size": 2}])
    ask = job(8, {f"{KUEUE}slice-required-topology-constraints": layers})
    assert used(fit(racks(3, 3, 3, block="a") + racks(3, 1, 1), ask)) == REFUSED
    assert counts(fit(racks(3, 3, 3, block="a") + racks(5), ask)) == [2, 2, 4]


def test_a_job_set_is_one_pod_set_and_advice_keeps_whole_slices():
    shape = pods({f"{KUEUE}required-topology": BLOCK} | slices(2))
    cluster = racks(3, 3, 1, block="a") + racks(3, 5)
    assert used(fit(cluster, job_set((3, 2, shape)))) == {"b-0": 2, "b-1": 4}
    advice = advise(cluster, job(12, slices(4)))
    assert {each.message for each in advice.suggestions} >= {
        "Job/train: ask for 4 replicas instead of 12",
        f"Job/train: ask for one {BLOCK} instead of one {RACK}",
    }


def test_hundreds_of_groups_with_leaders_are_two_pod_sets():
    cluster = racks(*[3, 5, 7] * 60)

    def groups(number):
        return leader_set(number, 3, pods(GROUPED), pods(GROUPED, cpu=2))

    assert len(read(groups(240)).workload(cluster_of(cluster)).pod_sets) == 2
    assert set(counts(fit(cluster, groups(240), budget=0))) == {3, 6}
    assert used(fit(cluster, groups(241), budget=0)) == REFUSED


def test_leaders_that_take_half_a_node_need_no_search_either():
    def groups(number):
        return leader_set(number, 4, pods(GROUPED), pods(GROUPED, gpus=4))

    cluster = racks(*[18, 13] * 5)
    assert sum(counts(fit(cluster, groups(40), budget=0))) == 160
    assert used(fit(cluster, groups(41), budget=0)) == REFUSED


def test_exclusive_jobs_keep_off_each_other_and_running_ones_of_their_priority():
    def running(priority):
        prefix = "jobset.sigs.k8s.io/"
        labels = {f"{prefix}job-key": "old", f"{prefix}priority": priority}
        others = [{"key": f"{prefix}job-key", "operator": "NotIn", "values": ["old"]}]
        selector = {"matchExpressions": others, "matchLabels": {f"{prefix}priority": priority}}
        term = {"topologyKey": RACK, "labelSelector": selector, "namespaceSelector": {}}
        made = pod(
            "p", "b-0-0", labels=labels, spec={"affinity": {"podAntiAffinity": {REQUIRED: [term]}}}
        )
        made["metadata"]["namespace"] = "other"
        return made

    ask = job_set((2, 2, pods()), outer=JOB_ALONE)
    assert used(fit(racks(8, 1), ask)) == REFUSED
    assert used(fit([*racks(8, 2), running("5")], ask)) == {"b-0": 2, "b-1": 2}
    assert used(fit([*racks(8, 2), running("0")], ask)).startswith("NO_FIT")
    cluster = [*racks(*[2] * 301), running("0")]
    assert len(used(fit(cluster, job_set((300, 2, pods()), outer=JOB_ALONE), budget=0))) == 300
    two = job_set((150, 2, pods()), (152, 1, pods()), outer=JOB_ALONE)
    assert used(fit(cluster, two, budget=0)) == REFUSED


def test_exclusive_groups_and_subgroups():
    ask = leader_set(2, 3, pods(), pods(gpus=0), GROUP_ALONE)
    assert used(fit(racks(9, 1), ask)) == REFUSED
    assert used(fit(racks(9, 1, 2), ask)) == {"b-0": 3, "b-2": 3}
    outer = {"leaderworkerset.sigs.k8s.io/subgroup-exclusive-topology": RACK}
    ask = leader_set(1, 5, pods(), outer=outer, subGroupPolicy={"subGroupSize": 2})
    assert counts(fit(racks(3, 9), ask)) == [2, 3]
    assert used(fit(racks(2, 2, 2), ask)) == REFUSED
    policy = {"subGroupSize": 2, "subGroupPolicyType": "LeaderExcluded"}
    ask = leader_set(1, 5, pods(), outer=outer, subGroupPolicy=policy)
    assert counts(fit(racks(2, 2, 2), ask)) == [1, 2, 2]


def test_kai_places_the_whole_workload_and_lets_the_last_segment_be_short():
    named = {"kai.scheduler/topology": "net"}
    segments = {
        "kai.scheduler/segment-size": 3,
        "kai.scheduler/segment-topology-required-placement": "rack",
    }
    roles = {"Master": {"template": pods()}, "Worker": {"replicas": 5, "template": pods(segments)}}
    outer = named | {"kai.scheduler/topology-required-placement": "block"}
    ask = thing("PyTorchJob", "t", {"pytorchReplicaSpecs": roles}, metadata={"annotations": outer})
    net = topology(*OWN, name="net", version="kai.scheduler/v1alpha1")
    short = racks(2, 2, 2, block="a", keys=OWN, prefix="")
    assert used(fit([*short, *racks(3, 2, keys=OWN, prefix=""), net], ask)) == REFUSED
    assert counts(fit([*short, *racks(3, 2, 1, keys=OWN, prefix=""), net], ask)) == [1, 2, 3]
    other = topology(*OWN, version="kai.scheduler/v1alpha1")
    assert "does not exist" in fit([*short, other], ask).reasons[0].message


def test_copies_are_cut_as_the_first_is():
    segments = {
        "kai.scheduler/segment-size": 3,
        "kai.scheduler/segment-topology-required-placement": RACK,
    }
    assert advise(racks(3, 3, 3, 1), job(5, segments)).copies.most == 1
    assert advise(racks(3, 3, 2, 2), job(5, segments)).copies.most == 2


def hyper_nodes(**in_s2):
    def one(name, tier, kind, *selectors):
        members = [{"type": kind, "selector": each} for each in selectors]
        spec = {"tier": tier, "tierName": f"t{tier}", "members": members}
        return thing("HyperNode", name, spec) | {"apiVersion": "topology.volcano.sh/v1alpha1"}

    return [
        one("s0", 1, "Node", *({"exactMatch": {"name": f"b-0-{n}"}} for n in range(3))),
        one(
            "s1", 1, "Node", {"regexMatch": {"pattern": "("}}, {"regexMatch": {"pattern": "^b-1-"}}
        ),
        one("s2", 1, "Node", {"labelMatch": {"matchLabels": {"rack": "br2"}, **in_s2}}),
        one("top", 2, "HyperNode", *({"exactMatch": {"name": n}} for n in ("s0", "s1"))),
    ]


def volcano(replicas, asked=None, **task):
    spec = {"tasks": [{"name": "w", "replicas": replicas, "template": pods(), **task}]}
    spec |= {"networkTopology": asked} if asked else {}
    return thing("Job", "v", spec) | {"apiVersion": "batch.volcano.sh/v1alpha1"}


def test_volcano_tiers_and_partitions():
    nodes = racks(3, 5, 4, keys=OWN)
    cluster = nodes + hyper_nodes()
    assert used(fit(cluster, volcano(4, {"highestTierAllowed": 1}))) == {"b-2": 4}
    assert used(fit(cluster, volcano(8, {"highestTierName": "t2"}))) == {"b-0": 3, "b-1": 5}
    assert used(fit(cluster, volcano(9, {"highestTierAllowed": 2}))) == REFUSED
    assert sum(counts(fit(cluster, volcano(9, {"highestTierAllowed": 3})))) == 9
    assert sum(counts(fit(cluster, volcano(9, {"mode": "soft", "highestTierAllowed": 1})))) == 9
    assert used(fit(cluster, volcano(2, {"highestTierName": "t9"}))) == REFUSED
    looped = hyper_nodes()
    looped[0]["spec"]["members"] += looped[-1]["spec"]["members"]
    assert used(fit(nodes + looped, volcano(4, {"highestTierAllowed": 1}))) == {"b-2": 4}
    narrowed = hyper_nodes(matchExpressions=[{"key": "absent", "operator": "Exists"}])
    assert used(fit(nodes + narrowed, volcano(4, {"highestTierAllowed": 1}))) == {"b-1": 4}
    refusal = fit(cluster, volcano(6, {"highestTierAllowed": 1})).reasons[0]
    assert "it fits with HyperNode tier 2 in place of" in refusal.message
    policy = {"partitionSize": 2, "networkTopology": {"highestTierAllowed": 1}}
    assert counts(fit(cluster, volcano(10, partitionPolicy=policy))) == [2, 4, 4]
    assert used(fit(cluster, volcano(12, partitionPolicy=policy))) == REFUSED
    assert used(fit(cluster, job(6, {"volcano.sh/network-topology-highest-tier": 1}))) == REFUSED
    assert used(fit(nodes, volcano(4, {"highestTierAllowed": 1}))) == "UNDECIDED: FACT_UNKNOWN"


def test_a_train_job_takes_its_runtimes_annotations():
    shape = job_set((1, 1, pods()))["spec"]
    shape["replicatedJobs"][0]["template"] |= {
        "metadata": {"labels": {"trainer.kubeflow.org/trainjob-ancestor-step": "trainer"}}
    }
    runtime = {"mlPolicy": {}, "template": {"metadata": {"annotations": JOB_ALONE}, "spec": shape}}
    ask = thing("TrainJob", "t", {"runtimeRef": {"name": "r"}, "trainer": {"numNodes": 3}})
    assert used(fit([*racks(2, 2), thing("ClusterTrainingRuntime", "r", runtime)], ask)) == REFUSED


def test_slices_beside_a_rule_that_tells_jobs_apart():
    term = {"topologyKey": HOST, "labelSelector": {}, "mismatchLabelKeys": ["job-name"]}
    shape = pods(slices(2), gpus=1, affinity={"podAntiAffinity": {REQUIRED: [term]}})
    assert counts(fit(racks(1, 2, **{GPU: 4}), job_set((3, 2, shape)))) == [2, 4]
    assert used(fit(racks(1, 1, **{GPU: 4}), job_set((3, 2, shape)))).startswith("NO_FIT")


@pytest.mark.parametrize(
    ("manifest", "cause"),
    [
        (job(2, IN_RACK | {f"{KUEUE}preferred-topology": RACK}), "cannot go with"),
        (job(2, {f"{KUEUE}required-topology": "a b"}), "a node label's key"),
        (job(2, {f"{KUEUE}slice-size": 2}), "give both"),
        (job(2, slices(0)), "1 or more"),
        (job(3, slices(2)), "do not divide its 3 pods"),
        (job(2, {f"{KUEUE}slice-required-topology-constraints": "[1]"}), "JSON list"),
        (job(2, GROUPED), "exactly two pod sets"),
        (job(2, GROUPED | slices(1)), "cannot go with slices"),
        (volcano(3, partitionPolicy={"partitionSize": 2, "networkTopology": {}}), "must divide"),
    ],
)
def test_what_the_platforms_reject(manifest, cause):
    with pytest.raises(InvalidRequestError, match=cause):
        read(manifest)
