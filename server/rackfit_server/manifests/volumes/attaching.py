"""How many more volumes each node can attach, where its CSI driver states a limit."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from itertools import compress, count
from operator import is_not

import numpy as np
from numpy.typing import NDArray

from rackfit_proto.rackfit.v1 import fit_pb2 as code
from rackfit_server.kubernetes import attachments
from rackfit_server.kubernetes.attachments import NO_MOUNTS, Mounts
from rackfit_server.kubernetes.objects import CSINode, PersistentVolume
from rackfit_server.manifests.context import Context
from rackfit_server.manifests.drafts import Draft
from rackfit_server.manifests.volumes.claims import Claim
from rackfit_server.model import traits
from rackfit_server.model.constraints import AtMost
from rackfit_server.model.labels import EXISTS, IN, NOT_IN, Pods, Requirement
from rackfit_server.model.nodes import Node
from rackfit_server.model.rules import Labelled

_Room = NDArray[np.int64]
"""By the place of each node."""

_NO_LIMIT = 2**40


class _Driver:
    """Its limits, and the room that was last worked out. Only nodes that changed are seen again."""

    def __init__(self, name: str) -> None:
        self.name = name
        self.limits: dict[str, int] = {}
        self._last: tuple[Sequence[Node], Mounts, _Room] = [], NO_MOUNTS, np.zeros(0, np.int64)

    def room(self, nodes: Sequence[Node], mounts: Mounts) -> _Room:
        seen, seen_mounts, room = self._last
        changed: Iterable[int] = range(len(nodes))
        if len(seen) == len(nodes) and seen_mounts is mounts:
            changed, room = compress(count(), map(is_not, seen, nodes)), room.copy()
        else:
            room = np.zeros(len(nodes), np.int64)
        for place in changed:
            node = nodes[place]
            taken = attachments.attached(node.allocations, mounts)
            for held in node.held:
                taken |= attachments.intended(held, self.name)
            room[place] = max(self.limits.get(node.name, _NO_LIMIT) - len(taken), 0)
        self._last = list(nodes), mounts, room
        return room


def limit_attachments(claims: Sequence[Claim], context: Context) -> None:
    by_driver: dict[str, list[Claim]] = {}
    for claim in claims:
        by_driver.setdefault(claim.driver, []).append(claim)
    by_driver.pop("", None)
    for name, some in by_driver.items():
        _mark(name, some)
        units = tuple(dict.fromkeys(unit for claim in some for unit in claim.units))
        if context.is_forbidden(CSINode):
            context.unseen(CSINode, f"how many volumes of {name} a node can attach", units)
        elif driver := context.index(CSINode, _drivers).get(name):
            mounts = context.index(PersistentVolume, attachments.mounts_by_driver).get(
                name, NO_MOUNTS
            )
            room = driver.room(context.cluster.nodes, mounts)
            total = sum(claim.copies for claim in some)
            if (room < total).any():
                _limit(name, some, np.minimum(room, total), context)


def _mark(driver: str, claims: Sequence[Claim]) -> None:
    """So that a reservation of these pods keeps their room."""
    mounted = defaultdict[Draft, list[Claim]](list)
    for claim in claims:
        for draft in claim.drafts:
            mounted[draft].append(claim)
    for draft, some in mounted.items():
        named = [claim.name for claim in some if not claim.each_pod]
        draft.labels |= attachments.intention(driver, len(some) - len(named), named)


def _limit(driver: str, claims: Sequence[Claim], room: _Room, context: Context) -> None:
    """A volume that several pods mount counts once on a node, and not at all if it is there."""
    nodes, subject = context.cluster.nodes, f"the limit on attached volumes of {driver}"
    there = {claim: _places(claim, context) for claim in claims}
    shared = [claim for claim in claims if claim.is_shared or there[claim]]
    own = Counter(draft for claim in set(claims).difference(shared) for draft in claim.drafts)

    def left_beside(some: Iterable[Claim]) -> _Room:
        left = room.copy()
        for claim in some:
            left -= 1
            left[there[claim]] += 1
        return left

    def having(enough: NDArray[np.bool_]) -> Labelled:
        most = bool(enough.mean() > 0.5)
        names = frozenset(nodes[place].name for place in np.flatnonzero(enough != most).tolist())
        named = Requirement(traits.NAME, NOT_IN if most else IN, names)
        return Labelled(code.REASON_CODE_VOLUME, f"room to attach volumes of {driver}", ((named,),))

    def at_most(left: _Room, takes: int, group: str) -> AtMost:
        left = np.maximum(left, 0)
        usual = int(np.bincount(left).argmax())
        others = tuple(
            (nodes[n].name, int(left[n])) for n in np.flatnonzero(left != usual).tolist()
        )
        return AtMost(code.REASON_CODE_VOLUME, subject, traits.NAME, group, usual, takes, others)

    drafts: dict[Draft, list[Claim]] = {draft: [] for claim in claims for draft in claim.drafts}
    for claim in shared:
        for draft in claim.drafts:
            drafts[draft].append(claim)
    beside_all = left_beside(shared)
    alike = all(some == shared for some in drafts.values())
    counted = at_most(beside_all if alike else room, 1, driver)
    for draft, some in drafts.items():
        draft.rules.append(having(left_beside(some) >= own[draft]))
        if own[draft]:
            draft.constraints.append(counted._replace(takes=own[draft]))
    for unit in () if alike else {draft.unit for draft in drafts}:
        takes = max(own[draft] for draft in drafts if draft.unit == unit)
        surely = [at_most(beside_all, takes, f"{driver}, surely")] if takes else []
        message = f"it turns on which of its pods share a node, and so {subject}"
        context.unknown_rule(message, (unit,), having(beside_all >= 0), *surely)


def _places(claim: Claim, context: Context) -> list[int]:
    """Those of the nodes where it is attached already, or held to be."""
    mounting = Pods((Requirement(traits.mounts(claim.name), EXISTS),), frozenset([claim.namespace]))
    return [] if claim.each_pod else sorted({place for place, _ in context.cluster.pods(mounting)})


def _drivers(nodes: Mapping[str, CSINode]) -> Mapping[str, _Driver]:
    found: dict[str, _Driver] = {}
    for name, node in nodes.items():
        for driver, limit in attachments.limits_of(node).items():
            if driver not in found:
                found[driver] = _Driver(driver)
            found[driver].limits[name] = limit
    return found
