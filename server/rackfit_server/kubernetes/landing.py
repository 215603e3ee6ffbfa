"""What a pod carries so that it lands where a reservation holds room for it."""

import re
from collections.abc import Collection, Mapping, Sequence
from typing import Any, NamedTuple, Protocol

from rackfit_server.kubernetes.objects import Pod
from rackfit_server.kubernetes.objects.meta import Metadata

RESERVATION_LABEL = "rackfit/reservation"
UNIT_LABEL = "rackfit/unit"
RESOURCE_CLAIMS = "resourceclaims"
"""Among a claiming pod's requests, how many resource claims it has."""
GATE = "rackfit/reservation"
REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"
LABEL_VALUE = re.compile(r"[A-Za-z0-9]([\w.-]{0,61}[A-Za-z0-9])?", re.ASCII)

Term = Mapping[str, Any]
"""A term of a node affinity, as in JSON."""


class GatedPod(NamedTuple):
    key: str
    """NAMESPACE/NAME."""
    uid: str
    reservation_id: str
    unit_id: int
    requests: Mapping[str, int]
    labels: Mapping[str, str]
    """With the traits of the claims that it mounts."""


class Pods(Protocol):
    async def gone(self, pods: Mapping[str, str]) -> Collection[str]:
        """Of these uids, each with its pod's key, those that will surely never be bound."""


def claimed_unit(metadata: Metadata) -> tuple[str, int] | None:
    """The reservation and the unit that a pod's labels name."""
    reservation, unit = metadata.labels.get(RESERVATION_LABEL), metadata.labels.get(UNIT_LABEL, "")
    if reservation and unit.isdecimal() and len(unit) <= 10 and int(unit) < 2**32:
        return reservation, int(unit)
    return None


def claim_requests(pod: Pod, requests: Mapping[str, int]) -> dict[str, int]:
    """Never empty, which would stand for a whole replica."""
    claims = len(pod.spec.resource_claims)
    return {**requests, "pods": 1} | ({RESOURCE_CLAIMS: claims} if claims else {})


def named_node(name: str) -> Term:
    """Kubernetes takes only one name in a term."""
    return {"matchFields": [{"key": "metadata.name", "operator": "In", "values": [name]}]}


def narrowed(terms: Sequence[Term], ours: Sequence[Term]) -> list[Term]:
    """Terms that match a node if one of `terms`, should there be any, and one of `ours` do."""
    return [
        {**term, **{key: [*(term.get(key) or ()), *more] for key, more in our.items()}}
        for term in terms or [{}]
        # An empty term matches no node, and must go on doing so.
        for our in (ours if not terms or any(term.values()) else [{}])
    ]
