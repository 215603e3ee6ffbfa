"""What makes the scheduler give up on a pod altogether, though some node could take it.

An error on any node that it tries ends the attempt. Which nodes and devices it tries depends on
their order and on other pods, so that is certain only in simple cases.
"""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from rackfit_proto.rackfit.v1.fit_pb2 import REASON_CODE_RESOURCE_CLAIM
from rackfit_server.kubernetes.cel.selectors import Failure
from rackfit_server.kubernetes.devices import is_incomplete
from rackfit_server.kubernetes.requests import pod_requests
from rackfit_server.manifests import node_rules
from rackfit_server.manifests.context import Context
from rackfit_server.manifests.drafts import Draft
from rackfit_server.manifests.resource_claims.survey import Findings, Sighting, Survey
from rackfit_server.model.parts import Tie

MOST_DEVICES = 32
"""That one claim can hold."""


class Hazard(NamedTuple):
    cause: str
    place: int
    certain: bool
    """Whether the scheduler meets it if it tries this request on this node."""


def failure_on(device: Sighting, failure: Failure) -> str:
    return f"a selector fails on {device.part.id} ({failure.cause})"


def hazards(found: Findings, count: int, ties: Sequence[Tie], survey: Survey) -> Iterator[Hazard]:
    """`ties` are those that bind the request."""
    matcher = found.matcher
    every = matcher.wants_all or matcher.admin
    usable = Counter(e.place for e in found.matched if every or e.is_free) if found.failed else {}
    for each, failure in found.failed:
        if every or each.is_free:
            certain = matcher.wants_all or usable.get(each.place, 0) < count
            yield Hazard(failure_on(each, failure), each.place, certain)
    if not matcher.wants_all:
        return
    for (common, _), alike in survey.models.items():
        for each in alike if is_incomplete(common) else ():
            pool = each.part.id.rpartition("/")[0]
            yield Hazard(f"it asks for all, and the pool {pool} is incomplete", each.place, True)
    on_node = defaultdict(list)
    for each in found.matched:
        on_node[each.place].append(each)
    for place, some in on_node.items():
        if len(some) > MOST_DEVICES:
            cause = f"it matches {len(some)} devices of a node, and a claim holds {MOST_DEVICES}"
            yield Hazard(cause, place, True)
        for tie in ties if any(each.is_free for each in some) or matcher.admin else ():
            values = {tie.value(each.part.kind) for each in some}
            shared = len(tie.choices) > 1
            if shared or None in values or len(values) != (1 if tie.same else len(some)):
                certain = not shared and all(each.is_free for each in some)
                yield Hazard("it asks for all, and they may break its constraint", place, certain)


def misread_on(first: Findings, count: int, later: Findings, one_pod: bool) -> set[int]:
    """The nodes where an alternative of all devices may fail before release 1.36.

    Once it has one of them, such a scheduler goes back to the first alternative for the rest of
    that one's `count`.
    """
    spare = Counter(each.place for each in first.matched if each.is_free)
    ids = {(each.place, each.part.id) for each in first.matched}
    # A device that both match may be the one that it has already.
    both = {each.place for each in later.matched if (each.place, each.part.id) in ids}
    places = {each.place for each in later.matched} - {
        e.place for e in later.matched if not e.is_free
    }
    if first.matcher.wants_all:
        return places
    return {
        n for n in places if count > 1 and not (one_pod and spare[n] + (n not in both) >= count)
    }


class Attempts:
    """Where the scheduler looks for a pod's devices, and what a hazard there means."""

    def __init__(self, context: Context, sole: bool) -> None:
        """`sole` says that the workload's pods are all alike."""
        self._context, self._sole = context, sole

    def candidates(self, draft: Draft) -> set[int]:
        """The nodes that the scheduler may come to look for the draft's devices on."""
        spec, context = draft.template.spec, self._context
        taints = node_rules.tolerating(draft.template, context)
        rules = [*node_rules.selecting(spec), *node_rules.opening(spec, taints, context)]
        return set(context.cluster.select(rules))

    def warn(self, draft: Draft, what: str, found: Sequence[Hazard], first: bool) -> None:
        """`first` says that the scheduler tries the request before any other of the pod's."""
        places = self.candidates(draft) if found else set()
        found = [each for each in found if each.place in places]
        sure = (each for each in found if each.certain and self._is_tried(draft, each.place))
        if first and (hazard := next(sure, None)):
            self.give_up(draft, what, hazard.cause)
        elif found:
            message = f"the scheduler may give up on {what}: {found[0].cause}"
            self._context.unknown_rule(message, (draft.unit,))

    def give_up(self, draft: Draft, what: str, cause: str) -> None:
        message = f"the scheduler gives up on {what}: {cause}"
        self._context.refuse(REASON_CODE_RESOURCE_CLAIM, message, (draft.unit,))

    def _is_tried(self, draft: Draft, place: int) -> bool:
        """Whether every attempt surely gets as far as this node's devices."""
        spec, cluster = draft.template.spec, self._context.cluster
        node, affinity = cluster.nodes[place], spec.affinity
        ports = (port for each in spec.all_containers for port in each.ports)
        other_filters = (
            *(affinity.pod_affinity.required, affinity.pod_anti_affinity.required),
            *(spec.topology_spread_constraints, draft.named_claims, draft.own_claims),
            *(spec.host_network, any(port.host_port for port in ports), node.nominated),
            *(len(spec.resource_claims) > 1, list(cluster.repelled_keys())),
        )
        needs = {**pod_requests(spec), "pods": 1}
        # In a larger cluster the scheduler stops once it has found enough nodes.
        simple = self._sole and len(cluster.nodes) <= 100 and not any(other_filters)
        return simple and all(node.free_of(name) >= n for name, n in needs.items() if n)
