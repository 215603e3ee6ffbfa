"""The holds on one node."""

import copy
from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from itertools import repeat
from typing import NamedTuple

from rackfit_common.free.shares import Grant
from rackfit_proto.rackfit.v1 import reservation_pb2 as pb
from rackfit_proto.rackfit.v1.reservation_pb2 import Hold
from rackfit_server.adapters.holds import read_hold
from rackfit_server.hardware.skus import Sku
from rackfit_server.model.devices import Device
from rackfit_server.model.nodes import Allocation, Node
from rackfit_server.model.resources import GPUS, RDMA, VOLUMES
from rackfit_server.model.terms import Terms
from rackfit_server.state.holds import volumes
from rackfit_server.state.holds.holding import Breakage, Holding, short_of
from rackfit_server.state.holds.shares import moved, overdrawn
from rackfit_server.state.holds.sizes import each_of, is_of_shares


class HoldId(NamedTuple):
    """A hold. They sort oldest first."""

    made: int
    key: str
    index: int  # type: ignore[assignment]


Moves = Mapping[HoldId, tuple[Grant, ...]]
"""The grants of the holds that have equal devices in place of their own."""
Barred = Callable[[HoldId, Node], Breakage | None]
"""What keeps the hold's replicas off the node, whatever room it has."""


def hold_ids_of(holding: Holding, only: Iterable[int] | None = None) -> Iterator[HoldId]:
    indexes = range(len(holding.stored.holds)) if only is None else only
    return (HoldId(holding.made, holding.key, index) for index in indexes)


class NodeHolds:
    """Totals are kept, so one more hold costs the same however many the node has."""

    def __init__(self) -> None:
        self.holds: dict[HoldId, Hold] = {}
        self.gauged: set[HoldId] = set()
        """Those that watch the node's use: confirmed ones, and those with a rise discounted."""
        self.version = 0
        self.shown_moves: Moves = {}
        """Those that their reservations now show."""
        self._any_broken = False
        self._unjudged: set[HoldId] = set()
        self._judged_by: object = ()
        """The node's labels, taints and pods, when the other holds were last judged."""
        self._beside: tuple[Node, Node] | None = None
        self._moved: tuple[Node, Moves] | None = None
        """The last node that was asked about, with what is left of it and with its `moves`."""
        self._unread: set[HoldId] = set()
        self._allocations: dict[HoldId, Allocation] = {}
        self._cards: dict[HoldId, Allocation] = {}
        """Those that hold devices, less the requests that are in the totals."""
        self.attaching: dict[HoldId, Allocation] = {}
        """Those whose volumes a CSI driver attaches."""
        self._totals: Counter[Hashable] = Counter()
        self._skus: tuple[Sku, ...] = ()
        self._resource_names: Mapping[Sku | str, str] = {}
        self._node_cards: Sequence[Device] = ()
        """These three are the node's, as the holds were read."""

    def put(self, hold_id: HoldId, hold: Hold) -> None:
        self._forget(hold_id)
        self.holds[hold_id] = hold
        self._unread.add(hold_id)
        self._unjudged.add(hold_id)

    def remove(self, hold_id: HoldId) -> None:
        self._forget(hold_id)
        del self.holds[hold_id]
        self.gauged.discard(hold_id)

    def rejudge(self, hold_id: HoldId) -> None:
        self.version += 1
        self._unjudged.add(hold_id)

    def beside(self, node: Node) -> Node:
        """What the holds leave of the node. It is the same object until either changes."""
        if not self._beside or self._beside[0] is not node:
            self._beside = node, self._left_of(node)
        return self._beside[1]

    def copy(self) -> "NodeHolds":
        twin = copy.copy(self)
        twin.holds, twin.gauged, twin._unread = self.holds.copy(), set(), self._unread.copy()
        twin._allocations, twin._cards = self._allocations.copy(), self._cards.copy()
        twin._totals, twin._unjudged = self._totals.copy(), self._unjudged.copy()
        twin.attaching = self.attaching.copy()
        return twin

    def _left_of(self, node: Node) -> Node:
        self._read(node)
        if not self._allocations:
            return node
        totals = {name: n for name, n in self._totals.items() if isinstance(name, str)}
        moves = self.moves(node)
        left = node.holding([Allocation(totals), *_after(moves, self._cards).values()])
        return left._replace(held=tuple(_after(moves, self._allocations).values()))

    def without(self, node: Node, key: str) -> Node:
        self._read(node)
        held = _after(self.moves(node), self._allocations)
        return node.holding([each for hold_id, each in held.items() if hold_id.key != key])

    def breakages(
        self, name: str, node: Node | None, terms: Terms, barred: Barred
    ) -> Iterator[tuple[HoldId, Breakage | None]]:
        """The holds whose standing may have changed since this was last asked."""
        judged_by = node and (node.labels, node.taints, node.pods)
        due = self._unjudged if judged_by == self._judged_by else self.holds
        self._unjudged, self._judged_by = set(), judged_by
        changed = [hold_id for hold_id in due if self.holds[hold_id].replicas]
        if node is None:
            self._any_broken = True
            gone = pb.BROKEN_CAUSE_NODE_GONE, f"node {name} has left the cluster"
            yield from zip(changed, repeat(gone))
            return
        self._read(node)
        room = {what: _room(node, what) for what in self._totals}
        cards = _after(self.moves(node), self._cards)
        shares = sorted(each for each in cards.items() if each[1].grants)
        short = {key: f"room on {card}" for key, card in overdrawn(node, shares)} if shares else {}
        if self.attaching:
            for key, driver in volumes.unattachable(node, sorted(self.attaching.items()), terms):
                short[key] = f"room to attach volumes of {driver}"
        if not (
            short
            or self._any_broken
            or any(barred(hold_id, node) for hold_id in changed)
            or any(self._totals[what] > free for what, free in room.items())
        ):
            return
        self._any_broken, taken = False, Counter[Hashable]()
        for hold_id, allocation in sorted(self._allocations.items()):
            taken.update(_takes(allocation, node.gpus.skus))
            lacking = [w for w in _needs(self.holds[hold_id], node) if taken[w] > room[w]]
            lacking += [short[hold_id]] if hold_id in short else []
            breakage = barred(hold_id, node)
            if lacking and not breakage:
                breakage = short_of(GPUS if isinstance(lacking[0], Sku) else lacking[0], name)
            self._any_broken |= bool(breakage)
            yield hold_id, breakage

    def moves(self, node: Node) -> Moves:
        if not self._moved or self._moved[0] is not node:
            self._read(node)
            sharing = any(each.grants for each in self._cards.values())
            self._moved = node, moved(node, dict(sorted(self._cards.items()))) if sharing else {}
        return self._moved[1]

    def _read(self, node: Node) -> None:
        if (self._skus, self._resource_names) != (node.gpus.skus, node.resource_names):
            self._skus, self._resource_names = node.gpus.skus, node.resource_names
            self._allocations, self._cards, self._totals = {}, {}, Counter()
            self._unread = set(self.holds)
        if self._cards and self._node_cards != node.gpus.cards:
            # Which replicas' shares are still held turns on the cards' use.
            for hold_id in [each for each in self._cards if self.holds[each].handed_over]:
                self._drop_reading(hold_id)
                self._unread.add(hold_id)
        self._node_cards = node.gpus.cards
        for hold_id in sorted(self._unread):
            if self.holds[hold_id].replicas:
                allocation = read_hold(self.holds[hold_id], node)._replace(name=hold_id.key)
                self._allocations[hold_id] = allocation
                self._totals.update(_takes(allocation, self._skus))
                if volumes.attaches(allocation):
                    self.attaching[hold_id] = allocation
                if allocation.gpus or allocation.grants:
                    self._cards[hold_id] = allocation._replace(requests={}, rails={})
        self._unread.clear()

    def _forget(self, hold_id: HoldId) -> None:
        self.version, self._beside, self._moved = self.version + 1, None, None
        self._unread.discard(hold_id)
        self._unjudged.discard(hold_id)
        self._drop_reading(hold_id)

    def _drop_reading(self, hold_id: HoldId) -> None:
        self._cards.pop(hold_id, None)
        self.attaching.pop(hold_id, None)
        if allocation := self._allocations.pop(hold_id, None):
            self._totals -= Counter(_takes(allocation, self._skus))


def _after(moves: Moves, allocations: dict[HoldId, Allocation]) -> dict[HoldId, Allocation]:
    changed = {
        hold_id: allocations[hold_id]._replace(grants=grants) for hold_id, grants in moves.items()
    }
    return allocations | changed if changed else allocations


def _takes(allocation: Allocation, skus: tuple[Sku, ...]) -> dict[Hashable, int]:
    takes: dict[Hashable, int] = {
        name: size * allocation.replicas for name, size in allocation.requests.items() if size
    }
    takes.update(allocation.rails.items())
    if (cards := allocation.gpus) and not cards.renamed:
        # Cards of a SKU that the node does not list could be any of its own.
        kinds = [cards.sku] if cards.sku in skus else skus
        takes |= dict.fromkeys([GPUS, *kinds], cards.each * cards.replicas)
    return takes


def _needs(hold: Hold, node: Node) -> list[Hashable]:
    """What a hold was placed by: its GPUs by their resource's name, else by SKU, else as any."""
    each, sku = each_of(hold), Sku.of(hold.gpu)
    needs: list[Hashable] = [name for name in each if name != GPUS and not is_of_shares(name)]
    if GPUS in each and node.gpu_resources.isdisjoint(each):
        needs.insert(0, sku if sku in node.gpus.skus else GPUS)
    if node.resource_names.get(RDMA) in each and RDMA in each:
        needs.remove(RDMA)
    return needs


def _room(node: Node, what: Hashable) -> float:
    gpus = node.gpus
    if what == GPUS or isinstance(what, Sku):
        if len(gpus.skus) <= 1:
            return node.free_of(GPUS)
        return gpus.offer((what,) if isinstance(what, Sku) else gpus.skus, None).free
    # A pod's volumes are made before it is bound, so their use may be the workload's own.
    return float("inf") if str(what).startswith(VOLUMES) else node.free.get(str(what), 0)
