"""The scheduler's filters other than volumes, and the rules that cannot be evaluated."""

import gzip
import json

import pytest

from rackfit_common.reading.documents import parse_documents
from rackfit_proto.rackfit.v1.service_pb2 import AdviseRequest, FitRequest
from rackfit_server.formats.snapshots import read_snapshots
from tests.manifests.helpers import (
    GPU,
    HOST,
    REQUIRED,
    ZONE,
    app,
    deployment,
    fit,
    inventory,
    near,
    node,
    outcome,
    template,
    text_of,
    thing,
    why,
)
from tests.manifests.test_kinds import runtime_job
from tests.support.ask import ask_locally, codes, verdict
from tests.support.kubernetes import pod
from tests.support.outside import ROOT, corpus

A, B, C = node("a", "east"), node("b", "east"), node("c", "west")
ALL_CPU = {"cpu": 8}


def tainted(name, key, effect="NoSchedule", **resources):
    return node(name, spec={"taints": [{"key": key, "effect": effect}]}, **resources)


def test_the_corpus_gets_the_schedulers_verdicts():
    wrong = []
    with gzip.open(corpus("kubernetes/cases.jsonl.gz")) as lines:
        cases = list(map(json.loads, lines))
    for number, case in enumerate(cases):
        clusters = {"default": inventory(case["cluster"]["items"], listed=None, idle=False)}
        request = FitRequest(kubernetes=text_of(case["workload"]))
        found = verdict(ask_locally(clusters, request).groups[0])
        right = "FITS" if case["fits"] else "NO_FIT"
        if found != right and (case["family"], found) != ("claims", "UNDECIDED"):
            wrong.append((number, case["family"], found))
    assert len(cases) > 600
    assert not wrong


def test_selectors_and_resources_are_named_as_written():
    assert outcome(deployment(nodeSelector={ZONE: "west"}), [A, C]) == ["c"]
    message = why(deployment(nodeSelector={ZONE: "north"}), [A, C])
    assert "Deployment/web" in message
    assert f"{ZONE}=north" in message
    terms = [{}, {"matchFields": [{"key": "metadata.name", "operator": "NotIn", "values": ["a"]}]}]
    affinity = {"nodeAffinity": {REQUIRED: {"nodeSelectorTerms": terms}}}
    assert outcome(deployment(affinity=affinity), [A, C]) == ["c"]
    huge = {"limits": {"hugepages-2Mi": "4Mi", "cpu": 1}}
    manifest = deployment(containers=[{"name": "c", "resources": huge}])
    assert outcome(manifest, [A, node("h", **{"hugepages-2Mi": "4Mi"})]) == ["h"]
    assert "hugepages-2Mi" in why(manifest, [A])


def test_readiness_acts_only_through_taints_and_a_cordon_can_be_tolerated():
    assert outcome(deployment(), [node("a", ready="False")]) == ["a"]
    assert outcome(deployment(), [tainted("a", "node.kubernetes.io/not-ready", "NoExecute")]) == [
        "a"
    ]
    assert (
        outcome(deployment(), [tainted("a", "node.kubernetes.io/not-ready")]) == "NO_FIT: TAINTED"
    )
    cordoned = [node("a", spec={"unschedulable": True})]
    assert outcome(deployment(), cordoned) == "NO_FIT: OUT_OF_SERVICE"
    assert outcome(deployment(tolerations=[{"operator": "Exists"}]), cordoned) == ["a"]


def test_a_gpu_taint_is_tolerated_only_where_the_plugin_is_on():
    cluster, manifest = [tainted("g", GPU, **{GPU: 1})], deployment(1, {GPU: 1})
    assert outcome(manifest, cluster) == "NO_FIT: TAINTED"
    assert outcome(manifest, cluster, tolerates=True) == ["g"]


def test_a_pod_that_names_its_node_meets_only_the_kubelet():
    repelling = pod("p", "a", spec={"affinity": near("podAntiAffinity", labelSelector={})})
    shut = node("a", spec={"unschedulable": True, "taints": [{"key": "k", "effect": "NoSchedule"}]})
    assert outcome(deployment(2, nodeName="a"), [shut, B, repelling]) == ["a", "a"]
    assert (
        outcome(deployment(nodeName="a"), [tainted("a", "k", "NoExecute"), B]) == "NO_FIT: TAINTED"
    )
    assert outcome(deployment(2, ALL_CPU, nodeName="a"), [A, B]).startswith("NO_FIT")


def test_a_pod_that_names_its_node_is_there_before_the_rest_of_its_file():
    nodes = [node("a", "x"), node("b", "x"), node("c", "y"), node("d")]

    def beside(name="web", on="a", **term):
        shy = near("podAntiAffinity", ZONE, labelSelector=app(name), **term)
        return deployment(2, name="named", nodeName=on, affinity=shy)

    assert outcome([beside(), deployment()], nodes[:3]) == ["a", "a", "c"]
    assert outcome([beside(), deployment()], nodes[:2]) == "NO_FIT: POD_ANTI_AFFINITY"
    for harmless in beside("other"), beside("named"), beside(namespaces=["other"]):
        assert outcome([harmless, deployment()], nodes[:1]) == ["a"] * 3
    assert outcome([beside(on="d"), deployment()], nodes[3:]) == ["d"] * 3
    assert outcome([beside(), deployment(nodeName="b")], nodes) == ["a", "a", "b"]
    teams = [beside(namespaceSelector={"matchLabels": {"team": "a"}}), deployment()]
    assert outcome(teams, nodes[:2], listed=None) == "UNDECIDED: FACT_UNKNOWN"
    assert outcome(teams, nodes[:3], listed=None) == ["a", "a", "c"]
    shy = deployment(affinity=near("podAntiAffinity", ZONE, labelSelector=app("named")))
    assert outcome([shy, beside("other")], nodes[:2]) == "NO_FIT: POD_ANTI_AFFINITY"


def ported(replicas, name="web", **port):
    ports = [{"containerPort": 80, "hostPort": 80, **port}]
    return deployment(replicas, name=name, containers=[{"name": "c", "ports": ports}])


def test_host_ports():
    assert outcome(ported(2), [A, B]) == ["a", "b"]
    assert outcome(ported(3), [A, B]) == "NO_FIT: HOST_PORT"
    assert outcome([ported(1), ported(1, "udp", protocol="UDP")], [A]) == ["a", "a"]
    one, two = ported(1, hostIP="10.0.0.1"), ported(1, "two", hostIP="10.0.0.2")
    assert outcome([one, two], [A]) == ["a", "a"]
    assert outcome([one, ported(1, "any")], [A]).startswith("NO_FIT")
    running = pod(
        "p", "a", spec={"hostNetwork": True, "containers": [{"ports": [{"containerPort": 80}]}]}
    )
    assert outcome(one, [A, B, running]) == ["b"]


def test_a_daemon_set_needs_room_on_every_eligible_node():
    def daemons(**spec):
        return thing("DaemonSet", spec={"template": template({"cpu": 1}, **spec)})

    cordoned = node("d", spec={"unschedulable": True})
    assert outcome(daemons(), [A, C, cordoned, tainted("t", "k")]) == ["a", "c", "d"]
    full = [A, C, pod("p", "a", cpu=8)]
    assert outcome(daemons(), full).startswith("NO_FIT")
    assert outcome(daemons(nodeSelector={ZONE: "west"}), full) == ["c"]
    assert "no eligible node" in " ".join(fit(daemons(nodeSelector={"a": "b"}), full).notes)


def test_groups_are_told_apart_by_their_own_labels():
    def job_set(replicas, size, kind, **term):
        selector = {"matchLabels": {"jobset.sigs.k8s.io/jobset-name": "x"}}
        pods = template({"cpu": 4}, affinity=near(kind, ZONE, labelSelector=selector, **term))
        job = {"spec": {"parallelism": size, "template": pods}}
        return thing(
            "JobSet",
            spec={"replicatedJobs": [{"name": "j", "replicas": replicas, "template": job}]},
        )

    keys = ["jobset.sigs.k8s.io/job-index"]
    assert len(outcome(job_set(3, 2, "podAffinity", matchLabelKeys=keys), [A, B, C])) == 6
    assert outcome(job_set(2, 3, "podAffinity", matchLabelKeys=keys), [A, B, C]).startswith(
        "NO_FIT"
    )
    assert outcome(job_set(2, 2, "podAntiAffinity", mismatchLabelKeys=keys), [A, C]) == [*"aacc"]
    assert outcome(job_set(3, 1, "podAntiAffinity", mismatchLabelKeys=keys), [A, C]).startswith(
        "NO_FIT"
    )
    many = job_set(2000, 1, "podAffinity", matchLabelKeys=keys)
    assert outcome(many, [node("big", "east", cpu=9000, pods=9000)]) == "UNDECIDED: RULE_UNKNOWN"
    assert outcome(many, [A]).startswith("NO_FIT")


def test_a_running_pod_may_repel_one_replica():
    first = {"matchLabels": {"apps.kubernetes.io/pod-index": "0"}}
    cluster = [A, pod("p", "a", spec={"affinity": near("podAntiAffinity", labelSelector=first)})]
    assert outcome(deployment(2, kind="StatefulSet"), cluster) == "NO_FIT: POD_ANTI_AFFINITY"
    later = deployment(2, kind="StatefulSet", more={"ordinals": {"start": 1}})
    assert outcome(later, cluster) == ["a", "a"]


def test_a_new_revision_is_spread_apart_from_the_old():
    spread = {"topologyKey": ZONE, "maxSkew": 1, "whenUnsatisfiable": "DoNotSchedule"}
    spread["labelSelector"] = app("web")
    old = [pod(name, "a", labels={"app": "web", "pod-template-hash": "old"}) for name in "pq"]
    assert outcome(deployment(2, topologySpreadConstraints=[spread]), [A, C, *old]) == ["c", "c"]
    spread["matchLabelKeys"] = ["pod-template-hash"]
    assert outcome(deployment(2, topologySpreadConstraints=[spread]), [A, C, *old]) == ["a", "c"]


def test_an_empty_spread_selector_counts_only_nominated_pods():
    spread = {"topologyKey": HOST, "maxSkew": 1, "whenUnsatisfiable": "DoNotSchedule"}
    manifest = deployment(3, topologySpreadConstraints=[spread | {"labelSelector": {}}])
    nominated = pod("p", None, status={"nominatedNodeName": "a"})
    assert outcome(manifest, [A, B, nominated]) == ["b"] * 3


def test_namespace_selectors():
    team = {"matchLabels": {"team": "ml"}}
    manifest = deployment(
        affinity=near("podAntiAffinity", labelSelector=app("db"), namespaceSelector=team)
    )
    running = pod("p", "a", labels={"app": "db"})
    running["metadata"]["namespace"] = "other"
    labelled = thing("Namespace", "other", metadata={"labels": {"team": "ml"}})
    plain = thing("Namespace", "other")
    assert outcome(manifest, [A, running, plain]) == ["a"]
    assert outcome(manifest, [A, running, labelled]).startswith("NO_FIT")
    assert outcome([manifest, labelled], [A, running, plain]).startswith("NO_FIT")
    assert "kubectl get namespaces" in why(manifest, [A, running], listed=None)
    assert outcome(manifest, [A, B, running], listed=None) == ["b"]


def test_affinity_is_undecided_where_the_pods_are_not_known():
    manifest = deployment(affinity=near("podAffinity", labelSelector=app("db")))
    assert outcome(manifest, [A]) == "NO_FIT: POD_AFFINITY"
    assert outcome(manifest, [A], idle=False) == "UNDECIDED: USAGE_UNKNOWN"
    for each in (manifest, deployment()):
        assert outcome(each, [A], forbidden=["Pod"]) == "UNDECIDED: FACT_UNKNOWN"


@pytest.mark.parametrize(
    ("manifest", "named"),
    [
        (deployment(schedulingGates=[{"name": "example.com/wait"}]), "example.com/wait"),
        (deployment(1, {"nvidia.com/gpumem": 1024}), "nvidia.com/gpumem"),
        (deployment(1, {"example.com/share": 1}, schedulerName="other"), "example.com/share"),
        (deployment(volumes=[{"name": "disk", "rbd": {"image": "i"}}]), "volume disk"),
        (
            deployment()
            | {
                "metadata": {
                    "name": "x",
                    "annotations": {"alpha.jobset.sigs.k8s.io/node-selector": "true"},
                }
            },
            "node-selector",
        ),
    ],
)
def test_a_rule_that_cannot_be_evaluated_is_named_and_a_refusal_stands(manifest, named):
    answer = fit(manifest, [A])
    assert (verdict(answer), codes(answer)) == ("UNDECIDED", ["RULE_UNKNOWN"])
    assert named in answer.reasons[0].message
    assert outcome(manifest, [tainted("a", "k")]) == "NO_FIT: TAINTED"


def test_jobs_that_wait_for_others_to_end_never_overlap():
    def steps(status, cpu=8):
        jobs = [
            {"name": name, "template": {"spec": {"template": template({"cpu": cpu})}}}
            for name in "ab"
        ]
        jobs[1]["dependsOn"] = [{"name": "a", "status": status}]
        return thing("JobSet", spec={"replicatedJobs": jobs})

    assert verdict(fit(steps("Complete"), [A])) == "FITS"
    assert verdict(fit(steps("Ready"), [A])) == "NO_FIT"
    assert verdict(fit(steps("Complete", 9), [A])) == "NO_FIT"
    assert verdict(fit([steps("Complete"), deployment(1, {"cpu": 1})], [A])) == "NO_FIT"


def test_a_train_jobs_runtime_may_be_the_clusters():
    jobs = {
        "replicatedJobs": [
            runtime_job("data", "dataset-initializer"),
            runtime_job("node", "trainer"),
        ]
    }
    runtime = thing("ClusterTrainingRuntime", "r", {"mlPolicy": {}, "template": {"spec": jobs}})
    sized = {"numNodes": 2, "resourcesPerNode": {"requests": ALL_CPU}}
    job = thing("TrainJob", spec={"runtimeRef": {"name": "r"}, "trainer": sized})
    for manifest, cluster in ((job, [A, B, runtime]), ([job, runtime], [A, B])):
        assert sorted(p.unit_id for p in fit(manifest, cluster).placements) == [1, 1, 2]
    assert outcome(job, [A, runtime]).startswith("NO_FIT")
    assert outcome(job, [A, B]) == "NO_FIT: NOT_ADMITTED"
    assert "kubectl get clustertrainingruntimes" in why(job, [A, B], listed=None)
    assert "grant" in why(job, [A, B], forbidden=["ClusterTrainingRuntime"])


def test_a_cluster_that_is_not_kubernetes():
    documents = parse_documents((ROOT / "examples/cluster.yaml").read_text(), "cluster")
    clusters = {"default": read_snapshots(documents, "cluster")}

    def ask(manifest):
        return ask_locally(clusters, FitRequest(kubernetes=text_of(manifest))).groups[0]

    job = (ROOT / "examples/job.yaml").read_text()
    assert [p.node for p in ask(job).placements] == ["h100-1", "h100-2"]
    assert verdict(ask(job.replace(": 2", ": 3"))) == "NO_FIT"
    for manifest in (deployment(nodeSelector={ZONE: "east"}), job.replace(HOST, ZONE)):
        answer = ask(manifest)
        assert verdict(answer) == "UNDECIDED"
        assert "gives none" in answer.reasons[0].message


def advice(manifest, cluster):
    request = AdviseRequest(fit=FitRequest(kubernetes=text_of(manifest)))
    found = ask_locally({"default": inventory(cluster)}, request).groups[0]
    return " | ".join(each.message for each in found.suggestions)


def test_advice_speaks_of_the_files_own_names():
    said = advice(deployment(3, {GPU: 4}), [node("g", **{GPU: 8})])
    assert all(words in said for words in ("Deployment/web", "2 replicas", "app", GPU))
    assert f"{ZONE}=west" in advice(deployment(nodeSelector={ZONE: "north"}), [C])
    assert "dedicated" in advice(deployment(), [tainted("a", "dedicated")])


def test_a_fit_says_that_kueue_may_still_hold_the_workload_back():
    queued = deployment()
    assert not fit(queued, [node("a")]).notes
    queued["metadata"]["labels"] = {"kueue.x-k8s.io/queue-name": "team-a"}
    assert fit(queued, [node("a")]).notes == ["the quota of Kueue's queue team-a was not checked"]


def test_a_fit_uses_a_node_that_is_not_ready_last_and_says_so():
    nodes = [node("dead", ready="False"), node("b")]
    for replicas, used in (1, ["b"]), (2, ["b", "dead"]):
        request = FitRequest(kubernetes=text_of(deployment(replicas, {"cpu": 8})))
        (answer,) = ask_locally({"default": inventory(nodes)}, request).groups
        assert sorted(each.node for each in answer.placements) == used
        assert [note.rpartition(": ")[2] for note in answer.notes] == used[1:]
