"""The objects that are derived from pods: their rules, and those that are pending."""

import re
from collections import Counter
from collections.abc import Callable
from typing import NamedTuple

from rackfit_common.errors import InvalidRequestError
from rackfit_proto.rackfit.v1.cluster_pb2 import Allocation
from rackfit_server.kubernetes.objects import Kind, Pod
from rackfit_server.kubernetes.objects.evictions import PendingPod, PodRules
from rackfit_server.kubernetes.residents import (
    Rules,
    pending_json,
    plan_fields,
    rules_of,
    with_made_with_node,
)
from rackfit_server.sources.kubernetes.pods import PodUsage

Name = tuple[Kind, str]

_DRA_DRIVER = re.compile(r"\bdra-|resource-driver")


class PodDigest(NamedTuple):
    usage: PodUsage | None
    rules: Rules | None
    pending: str
    """The JSON of its PendingPod, if it is one."""
    shows_dra: bool
    """Whether it has resource claims, or is a DRA driver's."""


def pod_digest(pod: Pod, usage: PodUsage | None) -> PodDigest | None:
    waits = not (pod.spec.node_name or pod.metadata.deletion_timestamp or pod.finished)
    rules, pending = None, ""
    try:
        if waits or (usage and pod.spec.node_name):
            rules = rules_of(pod)
        if waits and rules:
            pending = pending_json(pod, rules)
    except InvalidRequestError:
        # It is too large to keep, but still holds its room.
        rules = None
    if usage:
        usage = usage._replace(allocation=usage.allocation + plan_fields(pod, rules))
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
    rules = with_made_with_node(rules, known)
    # Of a field that is encoded twice, the last counts.
    allocation = usage.allocation + Allocation(rules=rules.name).SerializeToString()
    return digest._replace(usage=usage._replace(allocation=allocation), rules=rules)


class Derived:
    """A PodRules lasts for as long as some pod has it."""

    def __init__(self) -> None:
        self.json: dict[Name, str] = {}
        self._users: Counter[str] = Counter()

    def change(self, key: str, old: object, new: object) -> list[Name]:
        """Follow one pod from one digest to the next. Gives the objects that changed."""
        wanted: dict[Name, str] = {}
        for digest, more in (old, -1), (new, 1):
            if isinstance(digest, PodDigest):
                if digest.pending:
                    wanted[PendingPod, key] = digest.pending if more > 0 else ""
                if rules := digest.rules:
                    self._users[rules.name] += more
                    wanted[PodRules, rules.name] = rules.json if self._users[rules.name] else ""
                    if not self._users[rules.name]:
                        del self._users[rules.name]
        changed = [name for name, json in wanted.items() if self.json.get(name, "") != json]
        for name in changed:
            if wanted[name]:
                self.json[name] = wanted[name]
            else:
                del self.json[name]
        return changed
