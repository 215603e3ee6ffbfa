"""What is kept of a pod so that it can be placed again. Pods that are scheduled alike share it."""

import hashlib
import re
from collections.abc import Iterable
from functools import lru_cache
from typing import NamedTuple

import msgspec
from msgspec.structs import replace

from rackfit_proto.rackfit.v1 import cluster_pb2 as pb
from rackfit_server.kubernetes import annotations
from rackfit_server.kubernetes.allocations import volume_claims
from rackfit_server.kubernetes.cluster_objects import kept_json
from rackfit_server.kubernetes.objects.evictions import GANG_POLICIES, PendingPod, PodRules
from rackfit_server.kubernetes.objects.meta import Metadata, Owner
from rackfit_server.kubernetes.objects.pods import (
    Container,
    Pod,
    PodSpec,
    Requirements,
    Volume,
    Writer,
)
from rackfit_server.kubernetes.pruning import prune_templates

SIZES = ("cpu", "memory", "ephemeral-storage")
"""A bound pod's rules leave these to its allocation, since they differ where nothing else does."""
STAYING = ("DaemonSet", "Node")
"""The controllers whose pods belong to one node."""
BUILT_IN_CONTROLLERS = {
    "replicaset": "apps",
    "statefulset": "apps",
    "job": "batch",
    "replicationcontroller": "",
}
"""With their API groups. Each has one template, and gives its pods a generateName."""

_MIRROR = "kubernetes.io/config.mirror"
# Each with the value that lifts it.
_PINS = {
    "cluster-autoscaler.kubernetes.io/safe-to-evict": "true",
    "karpenter.sh/do-not-disrupt": "false",
    "karpenter.sh/do-not-evict": "false",
    "descheduler.alpha.kubernetes.io/prefer-no-eviction": None,
}
_MIN_AVAILABLE = (
    "pod-group.scheduling.sigs.k8s.io/min-available",
    "gang.scheduling.koordinator.sh/min-available",
)
_MATCH_POLICY = (
    "gang.scheduling.koordinator.sh/match-policy",
    "pod-group.scheduling.sigs.k8s.io/match-policy",
)
# Labels or annotations that name a gang. A pod group comes before the job that it is for.
_GANGS = (
    *("scheduling.k8s.io/group-name", "scheduling.volcano.sh/group-name", "pod-group-name"),
    *("scheduling.x-k8s.io/pod-group", "pod-group.scheduling.sigs.k8s.io/name"),
    *("kueue.x-k8s.io/pod-group-name", "gang.scheduling.koordinator.sh/name"),
    *("leaderworkerset.sigs.k8s.io/group-key", "jobset.sigs.k8s.io/jobset-name"),
    *("training.kubeflow.org/job-name", "volcano.sh/job-name"),
)
# Where their pods give a minimum, and its usual policy. The others keep it in a PodGroup or a job.
_MINIMUMS = {
    "pod-group.scheduling.sigs.k8s.io/name": (_MIN_AVAILABLE, "waiting-and-running"),
    "gang.scheduling.koordinator.sh/name": (_MIN_AVAILABLE, "once-satisfied"),
    "kueue.x-k8s.io/pod-group-name": (("kueue.x-k8s.io/pod-group-total-count",), "whole"),
    "leaderworkerset.sigs.k8s.io/group-key": (("leaderworkerset.sigs.k8s.io/size",), "whole"),
}
_CACHED_BYTES = 8192


class Rules(NamedTuple):
    name: str
    json: str
    made_with_node: bool | None


def rules_of(pod: Pod) -> Rules | None:
    """None for a bound pod whose owner says all that a plan needs: it is never made elsewhere."""
    metadata, bound = pod.metadata, bool(pod.spec.node_name)
    notes = metadata.annotations
    owner = pod.controller
    if bound and owner and owner.kind in STAYING:
        return None
    pins = (key for key, off in _PINS.items() if key in notes and notes[key].lower() != off)
    rules = PodRules(
        Metadata(annotations={key: notes[key] for key in notes.keys() & annotations.KEPT}),
        _shared_part(pod.spec, bound),
        next(pins, ""),
        _MIRROR in notes,
        _made_with_node(pod, owner) if owner and bound else False,
    )
    return _kept(rules)


def with_made_with_node(rules: Rules, made_with_node: bool | None) -> Rules:
    decoded = msgspec.json.decode(rules.json, type=PodRules)
    return _kept(replace(decoded, made_with_node=made_with_node))


def plan_fields(pod: Pod, rules: Rules | None) -> bytes:
    """The fields of its Allocation that only plans read, encoded."""
    readiness = pb.READINESS_UNSPECIFIED
    if rules and pod.status.phase == "Pending":
        readiness = pb.READINESS_STARTING
    elif rules and (ready := pod.condition("Ready")) and ready.status != "True":
        readiness = pb.READINESS_UNREADY
    name, gang = rules.name if rules else "", _marked(pod, _GANGS)
    return pb.Allocation(rules=name, gang=gang, readiness=readiness).SerializeToString()


def pending_json(pod: Pod, rules: Rules) -> str:
    metadata = pod.metadata
    pending = PendingPod(
        Metadata(name=metadata.name, namespace=metadata.namespace),
        rules.name,
        metadata.labels,
        tuple(volume_claims(pod.spec, metadata.name)),
        _marked(pod, _GANGS),
        nominated_node=pod.status.nominated_node_name,
    )
    named_by = next((key for key in _GANGS if _marked(pod, [key])), "")
    keys, usual = _MINIMUMS.get(named_by, ((), ""))
    if re.fullmatch(r"\+?[0-9]{1,9}", minimum := _marked(pod, keys)):
        chosen = _marked(pod, _MATCH_POLICY)
        policy = chosen if chosen in GANG_POLICIES else usual
        pending = replace(pending, gang_minimum=int(minimum), gang_policy=policy)
    return kept_json(pending)


def _made_with_node(pod: Pod, owner: Owner) -> bool | None:
    metadata, status = pod.metadata, pod.status
    if metadata.managed_fields:
        return any(map(_named_the_node, metadata.managed_fields))
    # A pod that was written by hand says all that there is to know.
    made = metadata.generate_name or owner.kind.lower() not in BUILT_IN_CONTROLLERS
    if not (metadata.uid and (made or status.start_time)):
        return False
    # Binding a pod gives it this condition, but so does its kubelet.
    untouched = status.phase == "Pending" and not status.start_time
    return pod.condition("PodScheduled") is None if untouched else None


def _named_the_node(writer: Writer) -> bool:
    # This manager stands for everything that was there before the first server-side apply.
    created = writer.operation == "Update" and writer.manager != "before-first-apply"
    return created and writer.fields_v1.spec.node_name is not None


def _marked(pod: Pod, keys: Iterable[str]) -> str:
    """The value of the first of these that it has as a label or an annotation."""
    labels, notes = pod.metadata.labels, pod.metadata.annotations
    return next(filter(None, (labels.get(key) or notes.get(key) for key in keys)), "")[:253]


def _kept(rules: PodRules) -> Rules:
    encoded = msgspec.json.encode(rules)
    return (_named if len(encoded) <= _CACHED_BYTES else _named.__wrapped__)(encoded)


@lru_cache(maxsize=4096)
def _named(encoded: bytes) -> Rules:
    rules = msgspec.json.decode(encoded, type=PodRules)
    rules = replace(rules, spec=prune_templates(rules.spec))

    def called(name: str) -> str:
        return kept_json(replace(rules, metadata=replace(rules.metadata, name=name)))

    name = hashlib.sha256(called("unnamed").encode()).hexdigest()[:24]
    return Rules(name, called(name), rules.made_with_node)


def _shared_part(spec: PodSpec, bound: bool) -> PodSpec:
    """A pending pod's ephemeral volumes have their claims already. A replacement gets new ones."""

    def sized(given: Requirements) -> Requirements:
        if not bound:
            return given
        return Requirements(_less_sizes(given.requests), _less_sizes(given.limits))

    def bare(each: Container) -> Container:
        ports = tuple(port for port in each.ports if port.host_port or spec.host_network)
        return replace(each, resources=sized(each.resources), ports=ports, volume_mounts=())

    return replace(
        spec.with_containers(bare),
        node_name="",
        resources=sized(spec.resources),
        overhead=_less_sizes(spec.overhead) if bound else spec.overhead,
        volumes=tuple(
            each
            for each in spec.volumes
            if not each.persistent_volume_claim
            and (bound or not each.ephemeral)
            and each != Volume(each.name)
        ),
    )


def _less_sizes(amounts: dict[str, str]) -> dict[str, str]:
    return {name: text for name, text in amounts.items() if name not in SIZES}
