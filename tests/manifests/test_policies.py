"""Admission and quotas, and what reservations count for. The real API server has its own test."""

import pytest

import rackfit
from rackfit_common.errors import InvalidRequestError, PermissionDeniedError
from rackfit_proto.rackfit.v1.demand_pb2 import DeviceFilter, Toleration
from rackfit_proto.rackfit.v1.fit_pb2 import GroupFit
from rackfit_proto.rackfit.v1.service_pb2 import FitRequest
from rackfit_server.access.callers import CALLER, Caller, Role
from rackfit_server.adapters.holds import hold_of, read_hold
from rackfit_server.answers.answerer import Answerer
from rackfit_server.fit.engine import decide
from rackfit_server.fit.explain.report import report
from rackfit_server.fit.supply.supply import Supply
from rackfit_server.state.clusters import Clusters
from rackfit_server.store.memory import MemoryStore
from tests.manifests.helpers import (
    GPU,
    HOST,
    cluster_of,
    deployment,
    fit,
    inventory,
    judge,
    node,
    outcome,
    read,
    template,
    text_of,
    thing,
    why,
)
from tests.manifests.test_volumes import (
    DRIVER,
    MADE,
    STATIC,
    bound,
    claim,
    csi_node,
    disk,
    mounts,
    stateful,
    user,
)
from tests.support.ask import ask_locally, codes, verdict
from tests.support.kubernetes import pod, storage_capacity

A = node("a", **{GPU: 8})
OVER, REJECTED = "NO_FIT: QUOTA", "NO_FIT: NOT_ADMITTED"


def quota(hard, used=None, **spec):
    status = {"hard": hard, "used": dict.fromkeys(hard, 0) | (used or {})}
    return thing("ResourceQuota", "team", {"hard": hard, **spec}, status=status)


def limit_range(name="x", **limit):
    return thing("LimitRange", name, {"limits": [{"type": "Container", **limit}]})


def test_a_quota_counts_every_replica_beside_what_is_used():
    cluster = [A, quota({f"requests.{GPU}": 6}, {f"requests.{GPU}": 2})]
    assert outcome(deployment(2, {GPU: 2}), cluster) == ["a", "a"]
    message = why(deployment(3, {GPU: 2}), cluster)
    assert f"needs 6 of requests.{GPU}, and ResourceQuota default/team has 4 of 6 left" in message
    elsewhere = [*cluster, thing("Namespace", "ml")]
    assert len(outcome(deployment(3, {GPU: 2}), elsewhere, namespace="ml")) == 3
    assert "container app must state" in why(deployment(), [A, quota({"limits.cpu": 9})])


@pytest.mark.parametrize(
    ("key", "enough", "too_little"),
    [
        ("requests.storage", "20Gi", "19Gi"),
        ("persistentvolumeclaims", 2, 1),
        ("disk.storageclass.storage.k8s.io/requests.storage", "20Gi", "19Gi"),
        ("count/statefulsets.apps", 1, 0),
        ("count/controllerrevisions.apps", 1, 0),
        ("pods", 2, 1),
    ],
)
def test_quotas_of_claims_and_objects(key, enough, too_little):
    assert outcome(stateful(2), [A, MADE, quota({key: enough})]) == ["a", "a"]
    assert outcome(stateful(2), [A, MADE, quota({key: too_little})]) == OVER
    assert outcome(stateful(2), [A, MADE, quota({key: 0}, scopes=["Terminating"])]) == ["a", "a"]


def using(mounted=True, **fields):
    mounts = [{"name": "v"}] * mounted
    own = {key: fields.pop(key) for key in ("env", "envFrom") if key in fields}
    return deployment(containers=[{"name": "c", "volumeMounts": mounts, **own}], **fields)


def from_volume(**source):
    return {"volumes": [{"name": "v", **source}]}


CONFIG = from_volume(configMap={"name": "x"})
UNKNOWN = "UNDECIDED: FACT_UNKNOWN"


@pytest.mark.parametrize(
    ("kind", "key", "reference"),
    [
        ("ConfigMap", "configmaps", CONFIG),
        ("ConfigMap", "count/configmaps", {"envFrom": [{"configMapRef": {"name": "x"}}]}),
        ("Secret", "secrets", from_volume(secret={"secretName": "x", "optional": False})),
        ("Secret", "secrets", from_volume(projected={"sources": [{"secret": {"name": "x"}}]})),
        ("Secret", "count/secrets", {"env": [{"valueFrom": {"secretKeyRef": {"name": "x"}}}]}),
        ("ServiceAccount", "count/serviceaccounts", {"serviceAccountName": "x"}),
    ],
)
def test_a_quota_of_objects_that_pods_wait_for(kind, key, reference):
    manifest = [thing(kind), using(**reference)]
    assert outcome(manifest, [A, quota({key: 3}, {key: 2})]) == ["a"]
    assert outcome(manifest, [A, quota({key: 0})]) == OVER
    # One of those in use may be the file's own, which can be applied again.
    assert outcome(manifest, [A, quota({key: 2}, {key: 2})]) == UNKNOWN
    assert outcome(manifest, [A, quota({key: 0}, {key: 1})]) == UNKNOWN


def test_other_objects_count_only_where_they_can_stop_a_pod():
    none = [A, quota({"configmaps": 0, "secrets": 0, "services": 0})]
    config, elsewhere = thing("ConfigMap"), thing("ConfigMap", metadata={"namespace": "other"})
    optional = from_volume(configMap={"name": "x", "optional": True})
    assert outcome([config, thing("Service"), deployment()], none) == ["a"]
    assert outcome([config, using(**optional)], none) == ["a"]
    assert outcome([config, using(mounted=False, **CONFIG)], none) == ["a"]
    assert outcome([elsewhere, using(**CONFIG)], none) == ["a"]
    assert outcome([thing("Secret"), using(imagePullSecrets=[{"name": "x"}])], none) == UNKNOWN
    one = [A, quota({"configmaps": 1})]
    assert outcome([config, using(**CONFIG), using(name="b", **CONFIG)], one) == ["a", "a"]
    assert "needs up to 2 of configmaps" in why(
        [thing("ConfigMap", "first"), config, using(**CONFIG)], one
    )
    assert verdict(judge([config, using(**CONFIG)], holding([config, using(**CONFIG)], one))) == (
        "UNDECIDED"
    )


def test_objects_that_a_controller_makes_before_any_pod():
    pods = {"template": template()}
    for manifest in (
        thing("JobSet", spec={"replicatedJobs": [{"name": "j", "template": {"spec": pods}}]}),
        thing("RayCluster", spec={"headGroupSpec": pods}),
        thing("MPIJob", spec={"mpiReplicaSpecs": {"Launcher": pods}})
        | {"apiVersion": "kubeflow.org/v2beta1"},
    ):
        assert outcome(manifest, [A, quota({"services": 1})]) == ["a"]
        assert outcome([manifest, thing("Service")], [A, quota({"services": 1})]) == UNKNOWN
    copies = thing("ReplicationController", spec=pods)
    assert outcome(copies, [A, quota({"replicationcontrollers": 0})]) == OVER


def test_a_role_cannot_be_named_like_a_path():
    roles = {name: {"template": template()} for name in ("a", "a[0]")}
    with pytest.raises(InvalidRequestError, match="is not a role"):
        read([thing("Secret"), thing("TFJob", spec={"tfReplicaSpecs": roles})])


def test_a_quota_in_the_file_counts_the_pods_that_run():
    cluster = [A, pod("p", "a", cpu=2)]

    def with_quota(hard, **requests):
        containers = [{"name": "c", "resources": {"limits": requests}}]
        return [deployment(containers=containers), thing("ResourceQuota", spec={"hard": hard})]

    assert outcome(with_quota({"cpu": 3}, cpu=1), cluster) == ["a"]
    assert outcome(with_quota({"cpu": 3}, cpu=2), cluster) == OVER
    assert outcome(with_quota({"limits.cpu": 3}, cpu=1), cluster) == "UNDECIDED: FACT_UNKNOWN"


def test_jobs_that_never_overlap_share_a_quota():
    jobs = [{"name": name, "template": {"spec": {"template": template()}}} for name in "ab"]
    manifest, cluster = thing("JobSet", spec={"replicatedJobs": jobs}), [A, quota({"pods": 1})]
    assert outcome(manifest, cluster) == OVER
    jobs[1]["dependsOn"] = [{"name": "a", "status": "Complete"}]
    assert verdict(fit(manifest, cluster)) == "FITS"


def test_limit_ranges():
    large = limit_range(default={"cpu": 5})
    assert outcome(deployment(2), [A, large]) == "NO_FIT: INSUFFICIENT_CPU"
    assert outcome([deployment(2), limit_range(default={"cpu": 4})], [A, large]) == ["a", "a"]
    assert "6 is above the limit of 5" in why(deployment(1, {"cpu": 6}), [A, large])
    other = limit_range("y", default={"cpu": 1})
    assert outcome(deployment(2), [A, large, other]) == "UNDECIDED: RULE_UNKNOWN"
    small = limit_range(type="PersistentVolumeClaim", max={"storage": "1Gi"})
    assert outcome(stateful(1), [A, MADE, small]) == REJECTED


def test_priority_says_which_nominated_pods_count():
    status = {"nominatedNodeName": "a"}
    cluster = [A, pod("p", None, spec={"priority": 5}, status=status, cpu=8)]
    assert verdict(fit(deployment(1, {"cpu": 1}), cluster)) == "NO_FIT"
    urgent = deployment(1, {"cpu": 1}, priorityClassName="urgent")
    assert outcome([urgent, thing("PriorityClass", "urgent", value=6)], cluster) == ["a"]
    assert outcome(urgent, cluster) == REJECTED
    assert "kubectl get priorityclasses" in why(urgent, cluster, listed=None)


def test_what_is_not_listed_or_is_forbidden():
    assert outcome(deployment(), [A], namespace="ml") == REJECTED
    assert outcome([deployment(), thing("Namespace", "ml")], [A], namespace="ml") == ["a"]
    answer = fit(deployment(), [A], namespace="ml", listed=None)
    assert verdict(answer) == "FITS"
    assert "ResourceQuotas and LimitRanges were not checked" in answer.notes[0]
    assert "list and watch on resourcequotas" in why(deployment(), [A], forbidden=["ResourceQuota"])
    assert verdict(fit(deployment(1, {GPU: 9}), [A], forbidden=["ResourceQuota"])) == "NO_FIT"
    assert outcome(deployment(), [A], forbidden=["PersistentVolume", "RuntimeClass"]) == ["a"]
    shut = node("a", spec={"taints": [{"key": "sandbox", "effect": "NoSchedule"}]})
    assert (
        outcome(deployment(runtimeClassName="r"), [shut], listed=None) == "UNDECIDED: FACT_UNKNOWN"
    )


def holding(manifest, objects):
    """The cluster, once the manifest is reserved on it."""
    supply = cluster_of(objects)
    pod_sets = {each.unit: each for each in read(manifest).workload(supply).pod_sets}
    nodes = {each.name: each for each in supply.nodes}
    for placement in judge(manifest, supply).placements:
        taken = nodes[placement.node]
        hold = hold_of(pod_sets[placement.unit_id], taken, placement.replicas, placement)
        nodes[taken.name] = taken.holding([read_hold(hold, taken)])
    return Supply(list(nodes.values()), supply.terms)


def test_reservations_count_against_quotas():
    def limited(cpu):
        resources = {"requests": {"cpu": 0}, "limits": {"cpu": cpu}}
        return deployment(2, containers=[{"name": "c", "resources": resources}])

    held = holding(limited(2), [A, quota({"limits.cpu": 6}, scopes=["NotBestEffort"])])
    assert verdict(judge(limited(1), held)) == "FITS"
    assert codes(judge(limited(2), held)) == ["QUOTA"]
    held = holding([user(2), claim()], [A, MADE, quota({"requests.storage": "20Gi"})])
    assert verdict(judge(stateful(1), held)) == "FITS"
    assert verdict(judge([user(), claim(), stateful(1)], held)) == "FITS"
    assert codes(judge(stateful(2), held)) == ["QUOTA"]


def test_reservations_count_against_quotas_of_objects():
    objects = [*(node(name, cpu=1) for name in "abcd"), quota({"count/deployments.apps": 2})]
    held = holding(deployment(2, {"cpu": 1}), objects)
    assert verdict(judge(deployment(name="b"), held)) == "FITS"
    assert codes(judge([deployment(name="b"), deployment(name="c")], held)) == ["QUOTA"]


def test_reservations_keep_their_static_volumes():
    held = holding(stateful(2), [A, STATIC, *(disk(name, "a") for name in "xyz")])
    assert verdict(judge(stateful(1, name="more"), held)) == "FITS"
    assert codes(judge(stateful(2, name="more"), held)) == ["VOLUME"]


def test_a_held_volume_is_not_given_to_a_claim_that_names_it():
    def named(name):
        return [user(name="other"), claim(volumeName=name)]

    objects = [A, STATIC, disk("x", "a"), disk("y", "a"), disk("z", "a", "20Gi")]
    assert verdict(judge(named("x"), holding(stateful(1), objects))) == "FITS"
    assert codes(judge(named("x"), holding(stateful(2), objects))) == ["VOLUME"]
    held = holding([deployment(volumes=mounts("own")), claim("own", volumeName="z")], objects)
    assert codes(judge(named("z"), held)) == codes(judge(stateful(1, "15Gi"), held)) == ["VOLUME"]


def test_a_held_claim_with_a_volume_set_aside_takes_no_other():
    own = disk("x", "a", claimRef={"namespace": "default", "name": "data"})
    held = holding([user(), claim()], [A, STATIC, own, disk("y", "a")])
    assert verdict(judge(stateful(1), held)) == "FITS"


def test_a_claim_that_a_held_pod_mounts_is_sure_only_on_that_pod_s_node():
    held = holding(user(nodeSelector={HOST: "a"}), [A, node("b"), MADE, claim()])
    found = [verdict(judge(user(name="more", nodeSelector={HOST: on}), held)) for on in "ab"]
    assert found == ["FITS", "UNDECIDED"]


def test_a_held_claim_counts_in_the_quota_of_its_attributes():
    gold = {"scopeName": "VolumeAttributesClass", "operator": "In", "values": ["gold"]}
    limit = quota({"persistentvolumeclaims": 1}, scopeSelector={"matchExpressions": [gold]})
    first, second = (
        [deployment(name=name, volumes=mounts(name)), claim(name, volumeAttributesClassName="gold")]
        for name in "xy"
    )
    assert codes(judge(second, holding(first, [A, MADE, limit]))) == ["QUOTA"]


def test_what_goes_with_a_request():
    clusters = {
        "default": inventory([node("a", spec={"taints": [{"key": "k", "effect": "NoSchedule"}]})])
    }
    text = text_of(deployment())
    request = FitRequest(kubernetes=text, tolerations=[Toleration(key="k")])
    assert verdict(ask_locally(clusters, request).groups[0]) == "FITS"
    with pytest.raises(InvalidRequestError, match="devices: a manifest"):
        ask_locally(clusters, FitRequest(kubernetes=text, devices=DeviceFilter(allow_ids="GPU-0")))


async def test_a_file_cannot_name_a_namespace_that_its_caller_may_not_use():
    elsewhere = thing("Pod", spec=template()["spec"], metadata={"namespace": "other"})
    request = FitRequest(kubernetes=text_of([deployment(), elsewhere]), namespace="ml", cluster={})
    answerer = Answerer(Clusters(MemoryStore()), searches=1)
    before = CALLER.set(Caller("team", Role.READ, namespaces=frozenset(["ml"])))
    try:
        with pytest.raises(PermissionDeniedError, match="namespace 'other'"):
            await answerer.fit(request, None)
    finally:
        CALLER.reset(before)


def test_attach_limits_follow_a_node_that_changes():
    used = bound("data", "a", csi={"driver": DRIVER})
    objects = [A, MADE, csi_node("a", allocatable={"count": 1}), *used]
    held = holding(user(), objects)
    idle = Supply(list(cluster_of(objects).nodes), held.terms)
    found = [verdict(judge(stateful(1), supply)) for supply in (idle, held, idle)]
    assert found == ["FITS", "NO_FIT", "FITS"]


def anonymously(manifest, objects):
    supply, answer = cluster_of(objects), GroupFit()
    report(answer, decide(supply, read(manifest)._replace(anonymous=True).workload(supply)))
    return answer


@pytest.mark.parametrize(
    ("manifest", "one", "other"),
    [
        (deployment(2), [quota({"pods": 1})], [quota({"pods": 9})]),
        ([deployment(), quota({"pods": 1})], [], [pod("p", "a")]),
        (user(), [], bound("data", "a")),
        ([user(), claim()], [], bound("data", "elsewhere")),
        (stateful(1), [], bound("c0-db-0", "elsewhere")),
        (deployment(), *([limit_range(defaultRequest={"cpu": n})] for n in (1, 99))),
    ],
)
def test_an_anonymous_answer_does_not_turn_on_what_a_namespace_holds(manifest, one, other):
    clusters = [A, MADE, *one], [A, MADE, *other]
    assert {verdict(fit(manifest, each)) for each in clusters} == {"FITS", "NO_FIT"}
    first, second = (anonymously(manifest, each) for each in clusters)
    assert first == second
    assert "credentials" in first.reasons[0].message


def test_an_anonymous_answer_that_needs_no_such_object_is_decided():
    assert verdict(anonymously(deployment(), [A])) == "FITS"
    assert verdict(anonymously(deployment(1, {"cpu": 99}), [A, quota({"pods": 9})])) == "NO_FIT"


def test_a_claim_of_the_file_may_exist_where_claims_cannot_be_listed():
    for manifest in [user(), claim()], stateful(1):
        found = outcome(manifest, [A, MADE], forbidden=["PersistentVolumeClaim"])
        assert found == "UNDECIDED: FACT_UNKNOWN"


def test_reservations_of_manifests_and_of_units_share_a_pool():
    driver = thing("CSIDriver", DRIVER, {"storageCapacity": True})
    objects = [A, pod("p", "a"), MADE, driver, storage_capacity("c", "disk", "50Gi")]
    with rackfit.Client.local({"kind": "List", "items": objects}) as client:

        def room_for(size):
            fits = client.fit(volumes={"disk": size}), client.fit(stateful(1, size, name="next"))
            return [verdict(each.groups[0]) for each in fits]

        shared = [user(2), claim()]
        for key, manifest in {"own": stateful(2), "shared": shared}.items():
            assert verdict(client.reserve(key, manifest).fit) == "FITS"
        client.reserve("plain", volumes={"disk": "15Gi"})
        assert (room_for("5Gi"), room_for("6Gi")) == (["FITS"] * 2, ["NO_FIT"] * 2)
        assert verdict(client.fit(shared).groups[0]) == "FITS"
