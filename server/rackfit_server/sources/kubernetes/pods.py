"""What is kept of a pod: the room that it holds, and what a plan needs to place it."""

import math
import re
import sys
from collections.abc import Callable
from contextlib import suppress
from typing import NamedTuple

from rackfit_common.errors import InvalidRequestError
from rackfit_common.quantities import MAX_AMOUNT
from rackfit_proto.rackfit.v1.cluster_pb2 import Allocation, Claim
from rackfit_server.kubernetes import residents
from rackfit_server.kubernetes.allocations import allocation
from rackfit_server.kubernetes.amounts import amount
from rackfit_server.kubernetes.landing import claim_requests, claimed_unit
from rackfit_server.kubernetes.objects import Pod
from rackfit_server.kubernetes.requests import pod_requests
from rackfit_server.sources.kubernetes import hami

Resource = str | hami.Share

_DRA_DRIVER = re.compile(r"\bdra-|resource-driver")


class PodUsage(NamedTuple):
    """What a pod has of its node."""

    node: str
    requests: dict[Resource, int] | None
    """None while it is only nominated."""
    claim: bytes | None
    """A Claim, encoded as the Allocation is."""
    allocation: bytes
    resource_claims: tuple[str, ...] = ()
    """Their keys. An empty one is a claim that the pod does not name yet."""


class PodDigest(NamedTuple):
    usage: PodUsage | None
    rules: residents.Rules | None
    pending: str
    """The JSON of its PendingPod, if it is one."""
    shows_dra: bool
    """Whether it has resource claims, or is a DRA driver's."""


def pod_digest(pod: Pod, count_memory_volumes: bool) -> PodDigest | None:
    usage = _usage(pod, count_memory_volumes)
    waits = not (pod.spec.node_name or pod.metadata.deletion_timestamp or pod.finished)
    rules, pending = None, ""
    try:
        if waits or (usage and pod.spec.node_name):
            rules = residents.rules_of(pod)
        if waits and rules:
            pending = residents.pending_json(pod, rules)
    except InvalidRequestError:
        # It is too large to keep, but still holds its room.
        rules = None
    if usage:
        usage = usage._replace(allocation=usage.allocation + residents.plan_fields(pod, rules))
    owner = pod.controller
    is_driver = owner and owner.kind == "DaemonSet" and _DRA_DRIVER.search(owner.name)
    shows_dra = bool(is_driver or pod.spec.resource_claims or (usage and usage.resource_claims))
    return PodDigest(usage, rules, pending, shows_dra) if usage or pending else None


def settled(digest: PodDigest, made_with_node: Callable[[bool | None], bool | None]) -> PodDigest:
    """With what is known from elsewhere of whether its controller names its node."""
    usage, rules, pending, _ = digest
    if pending or not (usage and rules):
        return digest
    if (known := made_with_node(rules.made_with_node)) == rules.made_with_node:
        return digest
    rules = residents.with_made_with_node(rules, known)
    # Of a field that is encoded twice, the last counts.
    allocation = usage.allocation + Allocation(rules=rules.name).SerializeToString()
    return digest._replace(usage=usage._replace(allocation=allocation), rules=rules)


def _usage(pod: Pod, count_memory_volumes: bool) -> PodUsage | None:
    """None for a pod that holds nothing, because it has no node or has finished."""
    spec = pod.spec
    node = sys.intern(spec.node_name or pod.status.nominated_node_name)
    if not node or pod.finished:
        return None
    named = pod_requests(spec, pod.status)
    for volume in spec.volumes if count_memory_volumes else ():
        if volume.empty_dir and volume.empty_dir.medium.lower() == "memory":
            size = math.ceil(amount("sizeLimit", volume.empty_dir.size_limit))
            named["memory"] = named.get("memory", 0) + size
    named = {name: min(value, MAX_AMOUNT) for name, value in named.items()}
    grants, shares = hami.pod_shares(pod)
    described = allocation(pod, named)
    described.shares.extend(each.message() for each in grants)
    encoded = described.SerializeToString(deterministic=True)
    if not spec.node_name:
        return PodUsage(node, None, None, encoded)
    requests: dict[Resource, int] = {}
    requests.update(named.items())
    requests.update(shares.items())
    return PodUsage(node, requests, _claim(pod, named), encoded, _resource_claims(pod))


def filling(node: str, key: str) -> PodUsage:
    """For a pod whose requests cannot be read: it takes every pod slot."""
    namespace, _, name = key.partition("/")
    named = Allocation(namespace=namespace, name=name).SerializeToString()
    return PodUsage(node, {"pods": MAX_AMOUNT}, None, named)


def _resource_claims(pod: Pod) -> tuple[str, ...]:
    status = pod.status
    made = {each.name: each.resource_claim_name for each in status.resource_claim_statuses}
    names = [c.resource_claim_name or made.get(c.name, "") for c in pod.spec.resource_claims]
    if status.extended_resource_claim_status:
        names.append(status.extended_resource_claim_status.resource_claim_name)
    return tuple(name and f"{pod.metadata.namespace}/{name}" for name in names)


def _claim(pod: Pod, requests: dict[str, int]) -> bytes | None:
    if not (claimed := claimed_unit(pod.metadata)):
        return None
    claim = Claim(
        reservation_id=claimed[0],
        unit_id=claimed[1],
        pod=pod.metadata.uid or pod.key,
        requests=claim_requests(pod, requests),
        namespace=pod.metadata.namespace,
        name=pod.metadata.name,
    )
    # A pod that is created with its node may never get the condition.
    scheduled = pod.condition("PodScheduled")
    bound = scheduled.last_transition_time if scheduled and scheduled.status == "True" else ""
    with suppress(ValueError):
        claim.bind_time.FromJsonString(bound or pod.metadata.creation_timestamp)
    return claim.SerializeToString(deterministic=True)
