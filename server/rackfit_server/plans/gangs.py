"""Gangs: which pods of one run, and how many more must have a place for any to start."""

from collections.abc import Collection, Hashable, Iterator, Sequence

from rackfit_server.fit.supply.supply import Supply
from rackfit_server.kubernetes.objects.evictions import PendingPod
from rackfit_server.model import traits
from rackfit_server.model.labels import Pods, equals
from rackfit_server.model.nodes import Allocation

Members = Sequence[PendingPod]


def running_members(supply: Supply, namespace: str, gang: str) -> list[tuple[int, Allocation]]:
    """Each with its node's place."""
    found = supply.pods(Pods((equals(traits.GANG, gang),), frozenset([namespace])))
    return [(place, pod) for place, pod in found if not pod.terminating]


def still_needed(pod: PendingPod, pending: int, running: int) -> int | None:
    """How many pending pods of its gang must start together, if that is known."""
    if pod.gang_minimum is None:
        return None
    if pod.gang_policy == "only-waiting":
        return pod.gang_minimum
    if pod.gang_policy == "once-satisfied" and running:
        return 0
    lacking = pod.gang_minimum - running
    return min(lacking, pending) if pod.gang_policy == "whole" else lacking


def teams_of(pods: Members, told_by: Collection[str] | None = None) -> list[list[PendingPod]]:
    """Those that are alike, in all their labels or in the keys that rules tell pods apart by."""
    found: dict[Hashable, list[PendingPod]] = {}
    for pod in pods:
        labels = frozenset(p for p in pod.pod_labels.items() if told_by is None or p[0] in told_by)
        alike = pod.rules, labels, pod.claims, pod.gang, pod.gang_minimum, pod.nominated_node
        found.setdefault((pod.metadata.namespace, *alike), []).append(pod)
    return list(found.values())


def quorums(teams: Sequence[Members], pod: PendingPod, size: int) -> Iterator[Members]:
    """Each different way to pick so many of the teams' pods, with one that is like `pod`."""
    own, *others = sorted(teams, key=lambda team: id(pod) not in map(id, team))
    stack = [([own[0]], [own[1:], *others])]
    while stack:
        picked, rest = stack.pop()
        if not (lacking := size - len(picked)):
            yield picked
            continue
        team, *later = rest
        counts = range(max(lacking - sum(map(len, later)), 0), min(lacking, len(team)) + 1)
        stack += (([*picked, *team[:count]], later) for count in counts)
