"""The work of making or ending a wide reservation, done beforehand on copies and in turns.

A change is made visible in one step, which then only puts the copies in place. A copy whose
original has changed meanwhile is dropped, and that part is done again the usual way.
"""

import asyncio
from collections import defaultdict
from collections.abc import Callable, Mapping
from itertools import chain
from typing import NamedTuple

from rackfit_proto.rackfit.v1.reservation_pb2 import Reservation
from rackfit_server.fit.supply.supply import Supply
from rackfit_server.model.nodes import Node, differing
from rackfit_server.state.edits import NodeEntry
from rackfit_server.state.holds.cards import Cards
from rackfit_server.state.holds.holding import Breakage, Holding
from rackfit_server.state.holds.node_holds import HoldId, NodeHolds, hold_ids_of
from rackfit_server.state.holds.totals import Totals
from rackfit_server.work.turns import TURN_SECONDS, in_turns

WIDE_HOLDS = 100
_FREED_AT_ONCE = 500
_Barred = Callable[[Holding, int, Node], Breakage | None]


class _Copy(NamedTuple):
    entry: NodeEntry
    original: NodeHolds | None
    version: int
    after: NodeHolds


class Rehearsal:
    def __init__(self, holding: Holding, ending: bool, supply: Supply, barred: _Barred) -> None:
        self._barred_by = barred
        self.holding, self._version, self._ending = holding, holding.version, ending
        self.rest: list[HoldId] = []
        """The holds that `perform` has not seen to."""
        self.cards_version = 0
        self._totals = Totals()
        self._on_node = defaultdict[str, list[HoldId]](list)
        self._copies: dict[str, _Copy] = {}
        self._performed: set[str] = set()
        self._nodes_before, self.supply = list(supply.nodes), supply.copy()

    async def run(
        self,
        by_node: Mapping[str, NodeHolds],
        nodes: Mapping[str, NodeEntry],
        cards: Cards,
        takes_a_step: Callable[[Holding, int], object],
    ) -> None:
        def is_plain(hold_id: HoldId) -> bool:
            twin = cards.twin(holding.stored.holds[hold_id.index], nodes)
            return not (twin or takes_a_step(holding, hold_id.index))

        holding, self.cards_version = self.holding, cards.version
        async for hold_id in in_turns(hold_ids_of(holding)):
            hold = holding.stored.holds[hold_id.index]
            self._totals.count_hold(holding, hold_id.index, -1 if self._ending else 1)
            self._on_node[hold.node].append(hold_id)
            if not self._ending:
                holding.read_hold(hold_id.index)
        async for name, own in in_turns(self._on_node.items()):
            plain = self._ending or all(map(is_plain, own))
            if plain and (entry := nodes.get(name)) and name in self.supply.index:
                self._rehearse(entry, by_node.get(name), own)

    def making(self, reservation: Reservation) -> Holding | None:
        return self.holding if reservation is self.holding.stored and not self._ending else None

    def is_of(self, holding: Holding, ending: bool) -> bool:
        return (holding, ending, holding.version) == (self.holding, self._ending, self._version)

    def perform(
        self, totals: Totals, by_node: dict[str, NodeHolds], nodes: Mapping[str, NodeEntry]
    ) -> set[str]:
        """Count all its holds. Gives the nodes on which they are also seated, or unseated."""
        totals.add(self._totals)
        done = self._performed
        for name, (entry, original, version, after) in self._copies.items():
            if nodes.get(name) is not entry or by_node.get(name) is not original:
                continue
            if original:
                if original.version != version:
                    continue
                if original.gauged and after.holds:
                    after.gauged = original.gauged & after.holds.keys()
            if after.holds:
                by_node[name] = after
            else:
                del by_node[name]
            done.add(name)
        self.rest = sorted(h for name in self._on_node.keys() - done for h in self._on_node[name])
        return done.copy()

    def outdated(self, live: Supply) -> list[str]:
        """The nodes that may be wrong in its `supply`."""
        overtaken = chain(*differing(self._nodes_before, live.nodes))
        return [*(node.name for node in overtaken), *(self._copies.keys() - self._performed)]

    def free(self) -> None:
        """It has the last references to what was replaced, which is too much to free at once."""
        del self._nodes_before[-_FREED_AT_ONCE:]
        for kept in (self._copies, self._on_node):
            for _ in range(min(len(kept), _FREED_AT_ONCE)):
                kept.popitem()
        if self._nodes_before or self._on_node:
            asyncio.get_running_loop().call_later(TURN_SECONDS, self.free)

    def _rehearse(self, entry: NodeEntry, original: NodeHolds | None, own: list[HoldId]) -> None:
        node, after = entry.supply, original.copy() if original else NodeHolds()
        for hold_id in own:
            if not self._ending:
                after.put(hold_id, self.holding.stored.holds[hold_id.index])
            elif hold_id in after.holds:
                after.remove(hold_id)
        moving = after.shown_moves or after.moves(node)
        if not (moving or any(after.breakages(node.name, node, self.supply.terms, self._barred))):
            self._copies[node.name] = _Copy(
                entry, original, original.version if original else 0, after
            )
            self.supply.put(after.beside(node))

    def _barred(self, hold_id: HoldId, node: Node) -> Breakage | None:
        """Other holds are asked about only once something is broken, and the copy is dropped."""
        own = hold_id.key == self.holding.key
        return self._barred_by(self.holding, hold_id.index, node) if own else None
