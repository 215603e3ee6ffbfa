"""Random storage classes, volumes and claims."""

from tests.support.scheduling.drawing import HOST, ZONE, made, requirement
from tests.support.scheduling.objects import name_of, namespace_of
from tests.support.scheduling.volumes import SELECTED_NODE

API = "storage.k8s.io/v1"
LVM, DISK = "lvm.example.com", "disk.example.com"
_BARE = {"name": "c", "image": "c"}
_BOUND = {"annotations": {"pv.kubernetes.io/bind-completed": "yes"}}


def _class(name, provisioner, mode="WaitForFirstConsumer", **more):
    return made(
        "StorageClass", name, api=API, provisioner=provisioner, volumeBindingMode=mode, **more
    )


def _near(key, value):
    terms = [{"matchExpressions": [requirement(key, "In", value)]}]
    return {"nodeAffinity": {"required": {"nodeSelectorTerms": terms}}}


def _volume(name, class_name, size, labels, phase, **spec):
    spec = {"storageClassName": class_name, "capacity": {"storage": f"{size}Gi"}} | spec
    spec.setdefault("accessModes", ["ReadWriteOnce"])
    spec["csi"] = {"driver": DISK if class_name == "zonal" else LVM, "volumeHandle": name}
    return made(
        "PersistentVolume", name, metadata={"labels": labels}, spec=spec, status={"phase": phase}
    )


def _claim_spec(class_name, size, mode="ReadWriteOnce"):
    spec = {"accessModes": [mode], "resources": {"requests": {"storage": f"{size}Gi"}}}
    return spec | ({"storageClassName": class_name} if class_name else {})


def any_storage(dice, nodes, namespace):
    """One class for each way of getting a volume, and claims that are already there."""
    zones = [{"key": ZONE, "values": dice.sample("abc", 2)}]
    default = {"annotations": {"storageclass.kubernetes.io/is-default-class": "true"}}
    yield _class("static", "kubernetes.io/no-provisioner")
    yield _class("lvm", LVM, metadata=default)
    yield _class("zonal", DISK, allowedTopologies=[{"matchLabelExpressions": zones}])
    yield _class("any", DISK)
    yield _class("at-once", "kubernetes.io/no-provisioner", "Immediate")
    yield made("CSIDriver", LVM, api=API, spec={"storageCapacity": dice.odds(0.85)})
    yield made("CSIDriver", DISK, api=API, spec={})
    for name in nodes:
        driver = {"name": DISK, "nodeID": name} | dice.some(0.5, allocatable={"count": 1})
        yield made("CSINode", name, api=API, spec={"drivers": [driver]})
        if name == nodes[0] or dice.odds(0.8):
            room = {"capacity": dice.one("0", "15Gi", "25Gi", "100Gi")}
            room |= dice.some(0.3, maximumVolumeSize=dice.one("5Gi", "15Gi"))
            room |= {"storageClassName": "lvm", "nodeTopology": {"matchLabels": {HOST: name}}}
            yield made("CSIStorageCapacity", name, "default", api=API, **room)
    # No two are of one size, since the scheduler chooses between equals by chance.
    for size in dice.sample(range(8, 36), dice.randint(2, 5)):
        where = dice.one(
            *[_near(HOST, dice.choice(nodes))] * 3, _near(ZONE, dice.one("a", "b")), {}
        )
        where |= dice.some(0.1, volumeMode="Block", accessModes=["ReadOnlyMany"])
        labels, class_name = dice.some(0.5, speed="fast"), dice.one(*["static"] * 7, "lvm")
        yield _volume(f"free-{size}", class_name, size, labels, "Available", **where)
    # The last is a StatefulSet's from an earlier run.
    modes = {"kept": "ReadWriteOnce", "alone": "ReadWriteOncePod", "data-alpha-1": "ReadWriteOnce"}
    for name, mode in list(modes.items())[: dice.randint(2, 3)]:
        where = dice.one(_near(HOST, dice.choice(nodes)), _near(ZONE, dice.one("a", "b")), {}, {})
        labels = {} if where else dice.some(0.7, **{ZONE: dice.one("a", "b", "a__c")})
        where |= {"accessModes": [mode], "claimRef": {"namespace": namespace, "name": name}}
        yield _volume(name, "zonal", 10, labels, "Bound", **where)
        spec = _claim_spec("zonal", 10, mode) | {"volumeName": name}
        bound = {"metadata": _BOUND, "spec": spec, "status": {"phase": "Bound"}}
        yield made("PersistentVolumeClaim", name, namespace, **bound)
    chosen = {"annotations": {SELECTED_NODE: dice.choice(nodes)}}
    yield made(
        "PersistentVolumeClaim", "chosen", namespace, metadata=chosen, spec=_claim_spec("any", 5)
    )
    yield made("PersistentVolumeClaim", "stuck", namespace, spec=_claim_spec("at-once", 5))


def bind(cluster, taken):
    """Records what claims have got, as Kubernetes would."""
    for item in cluster:
        key = namespace_of(item), name_of(item)
        if item["kind"] == "PersistentVolume" and ("volume", key[1]) in taken.values():
            item["status"] = {"phase": "Bound"}
        elif item["kind"] == "PersistentVolumeClaim" and key in taken:
            if taken[key][0] == "volume":
                item["spec"]["volumeName"] = taken[key][1]
            else:
                item["metadata"]["annotations"] = {SELECTED_NODE: taken[key][1]}


def contest(dice):
    """A cluster and a file. Volumes and claims differ in every way that matches them."""

    def fussy(spec):
        spec |= dice.some(0.25, volumeMode="Block", accessModes=["ReadWriteMany"])
        return spec | dice.some(0.25, selector={"matchLabels": {"speed": "fast"}})

    def workload(name):
        spec = {"containers": [_BARE]}
        pods = {"metadata": {"labels": {"app": name}}, "spec": spec}
        more = {"replicas": dice.one(1, 1, 2), "selector": {"matchLabels": {"app": name}}}
        if dice.odds(0.5):
            spec["volumes"] = [claim_volume(dice.one("waiting", "another"))]
        else:
            claim = fussy(_claim_spec("static", dice.one(10, 15)))
            more["volumeClaimTemplates"] = [{"metadata": {"name": "data"}, "spec": claim}]
        spec |= dice.some(0.5, nodeSelector={HOST: dice.one("a", "b")})
        return made("StatefulSet", name, api="apps/v1", spec=more | {"template": pods})

    room = {"allocatable": {"cpu": "4", "memory": "4Gi", "pods": "9"}}
    cluster = [made("Node", n, metadata={"labels": {HOST: n}}, spec={}, status=room) for n in "ab"]
    cluster.append(_class("static", "kubernetes.io/no-provisioner"))
    cluster.append(made("Pod", "dns", "kube-system", spec={"nodeName": "a", "containers": [_BARE]}))
    for size in dice.sample(range(9, 24), dice.randint(3, 6)):
        spec = _near(HOST, dice.one("a", "b")) | dice.some(0.25, volumeMode="Block")
        spec |= dice.some(0.5, accessModes=["ReadWriteOnce", "ReadWriteMany"])
        labels = dice.some(0.5, speed="fast")
        cluster.append(_volume(f"free-{size}", "static", size, labels, "Available", **spec))
    for name in "waiting", "another":
        spec = fussy(_claim_spec("static", 10))
        cluster.append(made("PersistentVolumeClaim", name, "default", spec=spec))
    return cluster, [workload("alpha"), workload("beta")]


def claim_volume(name):
    return {"name": name, "persistentVolumeClaim": {"claimName": name}}


def _any_claim_spec(dice, size=None):
    class_name = dice.one("static", "static", "lvm", "zonal", "any", None)
    selector = dice.some(
        0.2 * (class_name == "static"), selector={"matchLabels": {"speed": "fast"}}
    )
    return _claim_spec(class_name, size or dice.one(10, 10, 20)) | selector


def add_volume(dice, workload, spec):
    """Gives a workload one volume, and returns any object that the file then needs."""
    name = f"{workload['metadata']['name']}-data"
    if workload["kind"] == "StatefulSet" and dice.odds(0.8):
        specs = {"data": _any_claim_spec(dice)} | dice.some(0.25, logs=_any_claim_spec(dice, 9))
        templates = [{"metadata": {"name": key}, "spec": each} for key, each in specs.items()]
        workload["spec"]["volumeClaimTemplates"] = templates
    elif dice.odds(0.3):
        source = {"volumeClaimTemplate": {"spec": _any_claim_spec(dice)}}
        spec["volumes"] = [{"name": "scratch", "ephemeral": source}]
    elif dice.odds(0.5):
        spec["volumes"] = [claim_volume(name)]
        namespace = workload["metadata"].get("namespace")
        return [made("PersistentVolumeClaim", name, namespace, spec=_any_claim_spec(dice))]
    else:
        name = dice.one(*["kept", "alone", "chosen"] * 4, "stuck", "missing")
        spec["volumes"] = [claim_volume(name)]
    return []
