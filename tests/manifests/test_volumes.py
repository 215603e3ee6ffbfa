"""Claims, node by node."""

import pytest

from tests.manifests.helpers import HOST, ZONE, deployment, node, outcome, thing, why
from tests.support.kubernetes import pod, storage_capacity, storage_class, volume

A, B, C = node("a", "east"), node("b", "east"), node("c", "west")
WAITS = {"volumeBindingMode": "WaitForFirstConsumer"}
DRIVER = "csi.example.com"
STATIC = storage_class("disk", "kubernetes.io/no-provisioner", **WAITS)
MADE = storage_class("disk", **WAITS)
WEST = {"allowedTopologies": [{"matchLabelExpressions": [{"key": ZONE, "values": ["west"]}]}]}
NO, UNKNOWN = "NO_FIT: VOLUME", "UNDECIDED: FACT_UNKNOWN"
ALL_CPU = {"cpu": 8}


def claim(name="data", size="10Gi", mode="ReadWriteOnce", *, fields=None, **spec):
    usual = {"storageClassName": "disk", "accessModes": [mode]}
    usual["resources"] = {"requests": {"storage": size}}
    return thing("PersistentVolumeClaim", name, usual | spec, **(fields or {}))


def disk(name, value, size="10Gi", key=HOST, **spec):
    made = volume(name, "disk", size)
    terms = [{"matchExpressions": [{"key": key, "operator": "In", "values": [value]}]}]
    made["spec"] |= {"nodeAffinity": {"required": {"nodeSelectorTerms": terms}}, **spec}
    return made | {"status": {"phase": "Available"}}


def bound(name, value, mode="ReadWriteOnce", key=HOST, **spec):
    owner = {"namespace": "default", "name": name}
    used = disk(f"pv-{name}", value, key=key, claimRef=owner, **spec) | {
        "status": {"phase": "Bound"}
    }
    return [used, claim(name, mode=mode, volumeName=f"pv-{name}")]


def mounts(*names):
    return [{"name": name, "persistentVolumeClaim": {"claimName": name}} for name in names]


def user(replicas=1, requests=None, **spec):
    return deployment(replicas, requests, volumes=mounts("data"), **spec)


def stateful(replicas, *sizes, name="db", requests=None):
    claims = [claim(f"c{n}", size) for n, size in enumerate(sizes or ["10Gi"])]
    more = {"volumeClaimTemplates": claims}
    return deployment(replicas, requests, name=name, kind="StatefulSet", more=more)


def csi_node(name, **driver):
    return thing("CSINode", name, {"drivers": [{"name": DRIVER, **driver}]})


@pytest.mark.parametrize(
    "objects",
    [
        [],
        [claim(fields={"metadata": {"deletionTimestamp": "2027-01-01T00:00:00Z"}}), MADE],
        [claim(fields={"status": {"phase": "Lost"}}), MADE],
        [claim(), storage_class("disk")],
        [claim(volumeName="gone")],
    ],
)
def test_a_claim_that_no_node_can_mount(objects):
    assert outcome(user(), [A, *objects]) == NO


def test_what_is_not_given_is_undecided_and_says_how_to_give_it():
    assert "kubectl get persistentvolumeclaims -A" in why(user(), [A], listed=None)
    assert "kubectl get storageclasses" in why([user(), claim()], [A], listed=None)
    assert "kubectl get persistentvolumes" in why([user(), claim()], [A, STATIC], listed=None)
    assert outcome([user(), claim(), MADE], [A], listed=None) == ["a"]
    for kind in ("PersistentVolumeClaim", "CSIDriver", "CSINode"):
        assert f"watch on {kind.lower()}s" in why(stateful(1), [A, MADE], forbidden=[kind])


def test_a_bound_volume_confines_its_pods():
    assert outcome(user(2), [A, B, *bound("data", "b")]) == ["b", "b"]
    assert outcome([user(), claim()], [A, B, *bound("data", "b")]) == ["b"]
    zoned = volume("pv", "disk", "10Gi")
    zoned["metadata"]["labels"] = {"failure-domain.beta.kubernetes.io/zone": "north__west"}
    cluster = [A, C, node("bare"), zoned, claim(volumeName="pv")]
    assert outcome(user(2, ALL_CPU), cluster) == ["bare", "c"]
    assert outcome(user(3, ALL_CPU), cluster).startswith("NO_FIT")


def test_read_write_once_pod():
    cluster = [A, B, *bound("data", "east", "ReadWriteOncePod", ZONE)]
    assert len(outcome(user(), cluster)) == 1
    assert outcome(user(2), cluster) == NO
    assert outcome(user(), [*cluster, pod("p", "a", spec={"volumes": mounts("data")})]) == NO


def test_capacity_is_compared_with_each_claim_and_never_summed():
    driver = thing("CSIDriver", DRIVER, {"storageCapacity": True})
    reports = [
        storage_capacity(n, "disk", size, **{HOST: n}) for n, size in (("a", "5Gi"), ("b", "10Gi"))
    ]
    assert outcome(stateful(3), [A, B, C, MADE, driver, *reports]) == ["b"] * 3
    reports[1]["maximumVolumeSize"] = "9Gi"
    assert outcome(stateful(1), [A, B, MADE, driver, *reports]) == NO
    assert outcome(stateful(1), [A, B, MADE, driver, *reports, disk("pv", "a")]) == ["a"]
    assert outcome(stateful(1), [A, MADE, *reports]) == ["a"]
    assert outcome(stateful(2), [A, C, MADE | WEST]) == ["c", "c"]


def test_static_volumes_serve_once_each_and_by_size():
    cluster = [A, B, STATIC, disk("small", "a"), disk("large", "b", "50Gi"), disk("more", "b")]
    assert outcome(stateful(3), cluster) == ["a", "b", "b"]
    assert outcome(stateful(4), cluster) == NO
    assert outcome(stateful(1, "10Gi", "20Gi"), cluster) == ["b"]
    assert outcome([stateful(2), stateful(1, "20Gi", name="big")], cluster) == ["a", "b", "b"]
    assert outcome([stateful(1, "20Gi"), stateful(1, "30Gi", name="big")], cluster).startswith(
        "NO_FIT"
    )
    mixed = [*cluster, disk("zonal", "east", key=ZONE)]
    assert outcome(stateful(3), mixed) == ["a", "b", "b"]
    assert outcome(stateful(4), mixed) == "UNDECIDED: RULE_UNKNOWN"
    assert outcome(stateful(5), mixed) == NO


def test_static_volumes_add_to_where_a_class_makes_its_own():
    cluster = [A, C, MADE | WEST, disk("pv", "a")]
    assert outcome(stateful(3, requests={"cpu": 4}), cluster) == ["a", "c", "c"]
    assert outcome(stateful(4, requests={"cpu": 4}), cluster).startswith("NO_FIT")


def test_a_stateful_set_reuses_its_claims():
    aside = disk("aside", "a", claimRef={"namespace": "default", "name": "c0-db-2"})
    cluster = [A, B, C, STATIC, *bound("c0-db-0", "c"), disk("free", "b"), aside]
    assert outcome(stateful(3), cluster) == ["a", "b", "c"]
    assert outcome(stateful(4), cluster).startswith("NO_FIT")


def test_ephemeral_volumes_and_the_default_class():
    source = {"volumeClaimTemplate": {"spec": claim(storageClassName=None)["spec"]}}
    manifest = deployment(2, volumes=[{"name": "scratch", "ephemeral": source}])

    def default(made, year):
        annotations = {"storageclass.kubernetes.io/is-default-class": "true"}
        created = {"annotations": annotations, "creationTimestamp": f"{year}-01-01T00:00:00Z"}
        return made | {"metadata": made["metadata"] | created}

    old = default(storage_class("old", "kubernetes.io/no-provisioner", **WAITS), 2020)
    assert outcome(manifest, [A, C, old, default(MADE | WEST, 2021)]) == ["c", "c"]
    assert outcome(manifest, [A, C, old, default(MADE | WEST, 2019)]) == NO
    assert outcome(manifest, [A, C, MADE]) == NO


def test_local_path_takes_the_nodes_disk():
    local = storage_class("disk", "rancher.io/local-path", **WAITS)
    assert outcome(stateful(2, "60Gi"), [A, B, local]) == ["a", "b"]
    assert outcome(stateful(3, "60Gi"), [A, B, local]).startswith("NO_FIT")
    assert outcome([user(3), claim(size="60Gi")], [A, local]) == ["a"] * 3
    assert outcome(stateful(1, "90Gi"), [A, local, *bound("old", "a")]) == ["a"]
    assert outcome(stateful(1, "91Gi"), [A, local, *bound("old", "a")]).startswith("NO_FIT")
    assert outcome([user(2, ALL_CPU), claim()], [A, B, local]).startswith("NO_FIT")
    assert outcome(stateful(1), [A, local], forbidden=["PersistentVolume"]).startswith("UNDECIDED")


def test_a_new_claim_that_pods_share():
    apart = user(2, ALL_CPU)
    assert len(set(outcome([user(2), claim()], [A, B, MADE]))) == 1
    assert outcome([apart, claim()], [A, B, MADE]) == UNKNOWN
    assert outcome([apart, claim(mode="ReadWriteMany")], [A, C, MADE]) == ["a", "c"]
    zonal = [MADE, csi_node("a", topologyKeys=[ZONE])]
    assert outcome([apart, claim()], [A, B, *zonal]) == UNKNOWN
    assert outcome([apart, claim(mode="ReadWriteMany")], [A, B, *zonal]) == ["a", "b"]
    assert outcome([apart, claim(mode="ReadWriteMany")], [A, C, *zonal]) == UNKNOWN
    static = [A, B, STATIC, disk("one", "a"), disk("two", "b")]
    assert outcome([apart, claim()], static).startswith("NO_FIT")
    assert sorted(set(outcome([user(3), claim(), stateful(1)], static))) == ["a", "b"]


def test_a_new_claim_that_is_bound_at_once():
    manifest, at_once = [user(), claim()], storage_class("disk")
    assert outcome(manifest, [A, C, at_once]) == UNKNOWN
    assert len(outcome(manifest, [A, C, at_once, csi_node("a")])) == 1
    assert outcome(manifest, [A, C, at_once | WEST]) == ["c"]
    assert outcome([*manifest, disk("pv", "c"), disk("large", "a", "1Ti")], [A, C]) == ["c"]
    assert outcome(manifest, [A, C, disk("one", "a"), disk("two", "c")]) == UNKNOWN
    assert outcome(manifest, [A]) == NO


def test_a_claim_that_is_being_provisioned_stays_with_its_node():
    chosen = claim(
        fields={"metadata": {"annotations": {"volume.kubernetes.io/selected-node": "b"}}}
    )
    assert outcome(user(), [A, B, MADE, chosen]) == ["b"]


def test_attach_limits_count_each_volume_once():
    used = bound("data", "east", key=ZONE, csi={"driver": DRIVER})
    limits = [csi_node(name, allocatable={"count": 2}) for name in "ab"]
    cluster = [A, B, MADE, *limits, *used, pod("p", "a", spec={"volumes": mounts("data")})]
    assert outcome(stateful(3), cluster) == ["a", "b", "b"]
    assert outcome(stateful(4), cluster) == NO
    cluster[3:5] = [
        csi_node("a", allocatable={"count": 1}),
        csi_node("b", allocatable={"count": 0}),
    ]
    assert outcome(user(5), cluster) == ["a"] * 5


def test_a_pod_that_names_its_node_cannot_wait_for_the_scheduler():
    assert outcome([user(nodeName="a"), claim()], [A, MADE]) == NO


def test_a_controllers_claim_may_share_a_name_with_a_volume():
    scratch = {"name": "data", "ephemeral": {"volumeClaimTemplate": {"spec": claim()["spec"]}}}
    task = {"replicas": 1, "template": deployment(volumes=[scratch])["spec"]["template"]}
    job = thing("Job", spec={"tasks": [task], "volumes": [{"volumeClaimName": "data"}]})
    job["apiVersion"] = "batch.volcano.sh/v1alpha1"
    assert "PersistentVolumeClaim default/data, which does not exist" in why(job, [A, MADE])
