"""A cluster's holdings, indexed by id and by node, and what has changed in them."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field

from rackfit_proto.rackfit.v1.reservation_pb2 import Reservation
from rackfit_server.fit.supply.supply import Supply
from rackfit_server.model.nodes import Node
from rackfit_server.model.terms import Terms
from rackfit_server.state.edits import NodeEntry
from rackfit_server.state.holds import volumes
from rackfit_server.state.holds.cards import Cards
from rackfit_server.state.holds.census import Census
from rackfit_server.state.holds.holding import Breakage, Holding, rise_step
from rackfit_server.state.holds.node_holds import HoldId, Moves, NodeHolds, hold_ids_of
from rackfit_server.state.holds.rehearsal import Rehearsal
from rackfit_server.state.holds.totals import Totals

Part = tuple[str, int | str]
"""A reservation's id, and a hold's index or the step of a pod that has ended."""


@dataclass
class Effects:
    nodes: set[str] = field(default_factory=set)
    """Those on which what is held has changed, but for the next."""
    rehearsed: set[str] = field(default_factory=set)
    """Those for which a rehearsal has done all the work."""
    whole: set[str] = field(default_factory=set)
    parts: set[Part] = field(default_factory=set)


class HoldIndex:
    def __init__(self) -> None:
        self.holdings: dict[str, Holding] = {}
        self.by_node: dict[str, NodeHolds] = {}
        self.totals = Totals()
        self.cards = Cards()
        self.census = Census(self.holdings)
        self.effects = Effects()
        self.nodes: Mapping[str, NodeEntry] = {}
        self.rehearsal: Rehearsal | None = None
        self._twins: dict[HoldId, str] = {}
        """The second node that a hold counts on, since its cards are there."""
        self._unjudged: set[str] = set()
        """The nodes that have changed, or whose holds have."""

    def add(self, reservation: Reservation, supply: Supply) -> Holding:
        rehearsed = self.rehearsal and self.rehearsal.making(reservation)
        holding = self.holdings[reservation.reservation_id] = rehearsed or Holding(reservation)
        for index in range(len(holding.replica_of), len(reservation.holds)):
            holding.read_hold(index)
        for hold_id in self._count(holding, 1):
            self._put_on(hold_id, reservation.holds[hold_id.index].node)
        self.cards.track(holding, held=True)
        moved = self.rehearsal and self.rehearsal.cards_version != self.cards.version
        for hold_id in hold_ids_of(holding) if moved else self.unrehearsed(holding):
            self._find_twin(hold_id)
        self.census.track(holding, supply)
        return holding

    def remove(self, key: str) -> None:
        holding = self.holdings.pop(key)
        self.census.forget(holding)
        for hold_id in self._count(holding, -1):
            self._take_off(hold_id, holding.stored.holds[hold_id.index].node)
        self.cards.track(holding, held=False)
        for hold_id in [each for each in self._twins if each.key == key]:
            self._take_off(hold_id, self._twins.pop(hold_id))

    def nodes_of(self, key: str) -> set[str]:
        holding = self.holdings[key]
        twins = (self._twins[hold_id] for hold_id in hold_ids_of(holding) if hold_id in self._twins)
        return {*(hold.node for hold in holding.stored.holds), *twins}

    def note_nodes(
        self,
        before: Mapping[str, NodeEntry | None],
        nodes: Mapping[str, NodeEntry],
        terms: Terms,
        old_supply: Supply,
    ) -> None:
        self.nodes = self.census.nodes = nodes
        if volumes.may_differ(self.census.terms, terms):
            self._unjudged.update(name for name, held in self.by_node.items() if held.attaching)
        for holding in self.census.take_terms(terms, old_supply):
            for hold_id in hold_ids_of(holding, holding.broken):
                self._rejudge(hold_id)
        for name in before.keys() & self.by_node.keys():
            self._unjudged.add(name)
            if self.census.is_relabelled(name, before[name]):
                for hold_id in self.by_node[name].holds:
                    self.census.seat(self.holdings[hold_id.key], hold_id.index)
        for hold_id in self.cards.note(before, self.nodes):
            self._find_twin(hold_id)

    def unrehearsed(self, holding: Holding) -> Iterable[HoldId]:
        """Of one that has just been added."""
        rehearsed = self.rehearsal and self.rehearsal.holding is holding
        return self.rehearsal.rest if self.rehearsal and rehearsed else hold_ids_of(holding)

    def note_confirmed(self, hold_id: HoldId) -> str:
        """Gives its node."""
        name = self.holdings[hold_id.key].stored.holds[hold_id.index].node
        self.by_node[name].gauged.add(hold_id)
        return name

    @contextmanager
    def changing(self, holding: Holding, index: int) -> Iterator[None]:
        """Around a step."""
        self.totals.count_shared(holding, -1)
        self.totals.count_hold(holding, index, -1)
        yield
        name, hold_id = holding.show(index).node, HoldId(holding.made, holding.key, index)
        self.totals.count_hold(holding, index, 1)
        self.totals.count_shared(holding, 1)
        self.census.seat(holding, index)
        for each in filter(None, (name, self._twins.get(hold_id))):
            self._put_on(hold_id, each)
        if rise_step(index) in holding.steps:
            self.by_node[name].gauged.add(hold_id)
        self.effects.parts.add((holding.key, index))

    def judge(self) -> None:
        """Work out which holds are broken, wherever that may have changed."""
        for replica, index in self.census.judge():
            self._rejudge(HoldId(replica.made, replica.key, index))
        unjudged, self._unjudged = self._unjudged, set()
        for name in unjudged & self.by_node.keys():
            entry = self.nodes.get(name)
            node = entry.supply if entry else None
            faults = self.by_node[name].breakages(name, node, self.census.terms, self._barred)
            for hold_id, fault in faults:
                holding = self.holdings[hold_id.key]
                if self._twins.get(hold_id) != name and holding.set_broken(hold_id.index, fault):
                    self.effects.parts.add((hold_id.key, hold_id.index))
            self._show_moves(name, self.by_node[name].moves(node) if node else {})

    def barred(self, holding: Holding, index: int, node: Node) -> Breakage | None:
        replica, terms = holding.replica_of[index], self.census.terms
        return holding.barred(index, node, terms) or self.census.barred(replica, index, node)

    def _barred(self, hold_id: HoldId, node: Node) -> Breakage | None:
        return self.barred(self.holdings[hold_id.key], hold_id.index, node)

    def _show_moves(self, name: str, moves: Moves) -> None:
        on_node = self.by_node[name]
        shown, on_node.shown_moves = on_node.shown_moves, moves
        for hold_id in {*shown, *moves} & on_node.holds.keys() if moves != shown else ():
            holding, index = self.holdings[hold_id.key], hold_id.index
            if shown.get(hold_id) != moves.get(hold_id) and self._twins.get(hold_id) != name:
                self.totals.count_hold(holding, index, -1)
                holding.show_devices(index, moves.get(hold_id, ()))
                self.totals.count_hold(holding, index, 1)
                self.effects.parts.add((hold_id.key, index))

    def _rejudge(self, hold_id: HoldId) -> None:
        self._unjudged.add(name := self.holdings[hold_id.key].stored.holds[hold_id.index].node)
        self.by_node[name].rejudge(hold_id)

    def _count(self, holding: Holding, sign: int) -> Iterable[HoldId]:
        """Gives the holds that no rehearsal has seen to."""
        self.totals.count_shared(holding, sign)
        if self.rehearsal and self.rehearsal.is_of(holding, ending=sign < 0):
            self.effects.rehearsed = self.rehearsal.perform(self.totals, self.by_node, self.nodes)
            return self.rehearsal.rest
        for index in range(len(holding.stored.holds)):
            self.totals.count_hold(holding, index, sign)
        return hold_ids_of(holding)

    def _find_twin(self, hold_id: HoldId) -> None:
        twin = self.cards.twin(self.holdings[hold_id.key].stored.holds[hold_id.index], self.nodes)
        if twin != (old := self._twins.get(hold_id, "")):
            if old:
                self._take_off(hold_id, self._twins.pop(hold_id))
            if twin:
                self._twins[hold_id] = twin
                self._put_on(hold_id, twin)

    def _put_on(self, hold_id: HoldId, name: str) -> None:
        if name not in self.by_node:
            self.by_node[name] = NodeHolds()
        self.by_node[name].put(hold_id, self.holdings[hold_id.key].as_placed(hold_id.index))
        self._changed(name)

    def _take_off(self, hold_id: HoldId, name: str) -> None:
        self.by_node[name].remove(hold_id)
        if not self.by_node[name].holds:
            del self.by_node[name]
        self._changed(name)

    def _changed(self, name: str) -> None:
        self.effects.nodes.add(name)
        self._unjudged.add(name)
