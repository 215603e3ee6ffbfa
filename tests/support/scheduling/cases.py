"""Small random clusters, and files of several unequal workloads whose rules refer to each other."""

import json
from copy import deepcopy
from dataclasses import dataclass, replace
from functools import cached_property

from tests.support.scheduling.admission import charged
from tests.support.scheduling.drawing import (
    GPU,
    HOST,
    NAMESPACES,
    RACK,
    Dice,
    any_labels,
    any_new_spec,
    any_node,
    any_spec,
    made,
    requirement,
)
from tests.support.scheduling.objects import Objects, dig, name_of, terms_of
from tests.support.scheduling.orders import Orders
from tests.support.scheduling.storage import add_volume, any_storage, bind, claim_volume, contest

MOST_PODS = 6
PRIORITIES = {"low": 0, "middle": 10, "high": 20}


@dataclass(frozen=True)
class Case:
    cluster: list
    file: list
    namespace: str

    @cached_property
    def orders(self):
        return Orders(self.cluster, self.file, self.namespace)

    @cached_property
    def fits(self):
        return self.orders.any_order() is not None

    def after(self, order, file):
        """The cluster with an order's pods running on it, and another file."""
        stored, running = Objects(self.orders.stored), []
        for pod, node in order:
            item = stored.one("Pod", pod.name)
            running.append(item | {"spec": item["spec"] | {"nodeName": node}})
        made = self.orders.stored
        cluster = [charged(i, made) if i["kind"] == "ResourceQuota" else i for i in self.cluster]
        cluster = deepcopy(cluster + stored.all("PersistentVolumeClaim"))
        bind(cluster, self.orders.volumes_after(order))
        return Case(cluster + running, file, self.namespace)

    def __str__(self):
        return json.dumps({"cluster": self.cluster, "file": self.file, "namespace": self.namespace})


def edge_cases(seed, themes=None, without=()):
    """A drawn case, grown a pod at a time: the last size that fits, and the first that does not."""
    dice = Dice(seed, themes, without)
    namespace = dice.one("default", "default", "team")
    last, case = None, Case(list(_cluster(dice, namespace)), list(_file(dice)), namespace)
    while case.fits:
        last, file = case, deepcopy(case.file)
        counts = [(item["spec"], key) for item in file for key in ("replicas", "parallelism")]
        counts = [(spec, key) for spec, key in counts if spec.get(key, MOST_PODS) < MOST_PODS]
        if not counts or len(case.orders.pods) >= MOST_PODS:
            return [last]
        spec, key = dice.choice(counts)
        spec[key] += 1
        case = replace(case, file=file)
    return [last, case] if last else [case]


def volume_contest(seed):
    """Two workloads, whose claims want the same few static volumes."""
    return Case(*contest(Dice(seed)), "default")


def filled_case(seed, nodes, replicas):
    """Too large for a search, but known to fit: it has the pods that one random order bound.

    The cluster is copies of a few nodes, some of them in racks of their own.
    """
    dice = Dice(seed, without={"volumes", "quotas", "ranges", "ordinals"})
    cluster = list(_cluster(dice, "default"))
    originals = [item for item in cluster if item["kind"] == "Node"]
    for index in range(len(originals), nodes):
        cluster.append(copy := deepcopy(dice.choice(originals)))
        copy["metadata"]["name"] = f"n{index}"
        copy["metadata"]["labels"] |= {HOST: f"n{index}"} | dice.some(0.3, rack=f"r{index % 7}")
        if dice.odds(0.1):
            cluster.append(_running(dice, f"on-n{index}", f"n{index}", "default"))
    file = [item for item in _file(dice) if item["kind"] in ("Deployment", "StatefulSet")]
    for item in file:
        item["spec"]["replicas"] = dice.randint(2, replicas)
    order = Orders(cluster, file).random_order(dice)
    for item in file:
        item["spec"]["replicas"] = sum(pod.workload == name_of(item) for pod, _ in order)
    return Case(cluster, [item for item in file if item["spec"]["replicas"]], "default")


def _file(dice):
    for index in range(dice.one(1, 2, 2, 3, 3)):
        kinds = ["Deployment", "Deployment", "Deployment", "StatefulSet", "Job"]
        kinds += ["Pod", "DaemonSet"] * (index > 0) + ["StatefulSet"] * 2 * bool(
            {"volumes", "ordinals"} & dice.themes
        )
        name, kind = ("alpha", "beta", "gamma")[index], dice.choice(kinds)
        namespace = dice.choice(NAMESPACES) if dice.odds(0.4, "namespaces") else None
        labels = any_labels(dice) | {"set": name}
        spec = any_new_spec(dice, labels)
        workload = _workload(dice, kind, name, namespace, labels, spec)
        if dice.odds(0.75, "volumes"):
            yield from add_volume(dice, workload, spec)
        yield workload


def _workload(dice, kind, name, namespace, labels, spec):
    if kind == "Pod":
        return made(kind, name, namespace, metadata={"labels": labels}, spec=spec)
    outer = {"template": {"metadata": {"labels": labels}, "spec": spec}}
    if kind == "Job":
        spec |= {"restartPolicy": "Never"} | dice.some(0.3, activeDeadlineSeconds=3600)
        outer |= {"parallelism": 1} | dice.some(0.3, completions=2)
        return made(kind, name, namespace, api="batch/v1", spec=outer)
    outer["selector"] = {"matchLabels": {"set": name}}
    outer |= {"replicas": 1} if kind != "DaemonSet" else {}
    outer |= {"podManagementPolicy": "Parallel"} if kind == "StatefulSet" else {}
    return made(kind, name, namespace, api="apps/v1", spec=outer)


def _cluster(dice, namespace):
    nodes = [f"n{index}" for index in range(dice.one(2, 3, 3, 4, 4))]
    for name in NAMESPACES:
        labels = {"kubernetes.io/metadata.name": name} | (
            {"kind": "team"} if name == "team" else {}
        )
        yield made("Namespace", name, metadata={"labels": labels})
    yield from (any_node(dice, name) for name in nodes)
    if "nominated" in dice.themes:
        # A fit is without preemption, so no class may preempt.
        for name, value in PRIORITIES.items():
            fields = {"value": value, "preemptionPolicy": "Never"}
            fields["globalDefault"] = name == "middle" and dice.odds(0.3)
            yield made("PriorityClass", name, api="scheduling.k8s.io/v1", **fields)
    if "containers" in dice.themes:
        fields = {"handler": "sandbox", "overhead": {"podFixed": {"cpu": "600m"}}}
        fields |= dice.some(0.4, scheduling={"nodeSelector": {RACK: "r1"}})
        yield made("RuntimeClass", "sandbox", api="node.k8s.io/v1", **fields)
    if "volumes" in dice.themes:
        yield from any_storage(dice, nodes, namespace)
    for index in range(dice.randint(1, 4)):
        yield _running(dice, f"running-{index}", dice.choice(nodes), namespace)
    if "nominated" in dice.themes:
        for index in range(dice.randint(1, 2)):
            yield _nominated(dice, f"nominated-{index}", dice.choice(nodes), namespace)
    if "ranges" in dice.themes:
        yield _limit_range(dice, namespace)
    if "quotas" in dice.themes:
        yield from (_quota(dice, f"quota-{i}", namespace) for i in range(dice.randint(1, 2)))


def _stored_pod(dice, name, namespace):
    """With the defaults that bear on other pods, as the API server would list it."""
    labels = any_labels(dice)
    spec = any_spec(dice, labels)
    if "resources" in spec:
        spec["resources"] = {"requests": {"cpu": "3"}}
    for container in spec["containers"] + spec.get("initContainers", []):
        given = container["resources"]
        given["requests"] = given.get("limits", {}) | given.get("requests", {})
        for port in container.get("ports", []) if spec.get("hostNetwork") else []:
            port["hostPort"] = port["containerPort"]
    for term in terms_of(spec, "podAntiAffinity"):
        term.pop("matchLabelKeys", None)
        term.pop("mismatchLabelKeys", None)
    if dice.odds(0.5, "namespaces") or dice.odds(0.1):
        namespace = dice.choice(NAMESPACES)
    return made("Pod", name, namespace, metadata={"labels": labels}, spec=spec)


def _running(dice, name, node, namespace):
    pod = _stored_pod(dice, name, namespace)
    pod["spec"]["nodeName"] = node
    pod["status"] = {"phase": dice.one(*["Running"] * 8, "Pending", "Succeeded")}
    if dice.odds(0.3, "spread") or dice.odds(0.1):
        pod["metadata"]["deletionTimestamp"] = "2026-01-01T00:00:00Z"
        pod["status"]["phase"] = "Running"  # A finished pod would be gone at once.
    if dice.odds(0.3, "volumes") and pod["metadata"]["namespace"] == namespace:
        pod["spec"]["volumes"] = [claim_volume(dice.one("kept", "alone"))]
    return pod


def _nominated(dice, name, node, namespace):
    """It selects no node, so that a real scheduler leaves it waiting."""
    pod, level = _stored_pod(dice, name, namespace), dice.choice(list(PRIORITIES))
    pod["spec"] |= {"priorityClassName": level, "priority": PRIORITIES[level]}
    pod["spec"]["nodeSelector"] = {"waits": "true"}
    return pod | {"status": {"phase": "Pending", "nominatedNodeName": node}}


def _limit_range(dice, namespace):
    each = dice.some(0.25, min={"cpu": "500m"}, max={"cpu": "2"}, maxLimitRequestRatio={"cpu": "3"})
    each |= dice.some(0.5, default={"cpu": dice.one("1500m", "2"), "memory": "3G"})
    each |= dice.some(0.4, defaultRequest={"cpu": dice.one("750m", "1500m")})
    # The API server fills these in before it stores them.
    each["default"] = each.get("max", {}) | each.get("default", {})
    each["defaultRequest"] = each.get("min", {}) | each["default"] | each.get("defaultRequest", {})
    limits = [{"type": "Container"} | each]
    if dice.odds(0.2):
        limits.append({"type": "Pod"} | dice.one({"max": {"cpu": "2"}}, {"min": {"cpu": "1"}}))
    if dice.odds(0.5, "volumes"):
        limits.append({"type": "PersistentVolumeClaim", "max": {"storage": "15Gi"}})
    return made("LimitRange", "limits", namespace, spec={"limits": limits})


def _quota(dice, name, namespace):
    figures = {
        "pods": (dice.randint(3, 6), 1),
        dice.one("cpu", "requests.cpu"): (dice.randint(3, 7), "500m"),
        dice.one("requests.memory", "limits.memory"): ("10Gi", "1Gi"),
        "limits.cpu": (10, 2),
    }
    spec = dice.one(
        *[{}] * 6,
        {"scopes": [dice.one("BestEffort", "NotBestEffort", "Terminating", "NotTerminating")]},
        {"scopes": [dice.one("Terminating", "CrossNamespacePodAffinity")]},
        {"scopeSelector": {"matchExpressions": [_priority_scope(dice)]}},
    )
    if dig(spec, "scopes") == ["BestEffort"]:
        figures = {"pods": (1, 0)}
    elif not spec:
        figures |= {"count/pods": (5, 2), "count/deployments.apps": (2, 1)}
        if "resources" in dice.themes:
            figures |= {
                f"requests.{GPU}": (3, dice.one(1, 4)),
                "requests.ephemeral-storage": ("30Gi", 0),
            }
        if "volumes" in dice.themes:
            figures |= {"requests.storage": ("60Gi", "30Gi"), "persistentvolumeclaims": (6, 4)}
            figures["lvm.storageclass.storage.k8s.io/requests.storage"] = ("20Gi", "5Gi")
    keys = dice.sample(list(figures), min(len(figures), dice.randint(1, 2)))
    hard, used = ({key: str(figures[key][side]) for key in keys} for side in (0, 1))
    status = {"hard": hard, "used": used}
    return made("ResourceQuota", name, namespace, spec=spec | {"hard": hard}, status=status)


def _priority_scope(dice):
    scope = dice.one(
        *[requirement("", dice.one("In", "NotIn"), "middle")] * 3, requirement("", "Exists")
    )
    return {"scopeName": "PriorityClass"} | {key: scope[key] for key in scope if key != "key"}
