"""A cluster's reservations: what they hold now, when they end, and what the store is owed."""

import heapq
import time
from collections.abc import Collection, Mapping

from rackfit_common import limits
from rackfit_proto.rackfit.store.v1.records_pb2 import Progress
from rackfit_proto.rackfit.v1 import reservation_pb2 as pb
from rackfit_proto.rackfit.v1.reservation_pb2 import Hold, Reservation
from rackfit_server.fit.supply.supply import Supply
from rackfit_server.model.nodes import Node
from rackfit_server.model.terms import Terms
from rackfit_server.state.clock import SECOND, Clock
from rackfit_server.state.edits import Edit, NodeEntry
from rackfit_server.state.holds import rehearsal
from rackfit_server.state.holds.holding import Holding, pod_step
from rackfit_server.state.holds.index import Effects, HoldIndex
from rackfit_server.state.holds.node_holds import hold_ids_of
from rackfit_server.state.holds.rehearsal import Rehearsal
from rackfit_server.state.holds.sizes import use_before
from rackfit_server.state.holds.steps import Steps
from rackfit_server.work.turns import in_turns


class ClusterReservations:
    def __init__(self, clock: Clock, shared_store: bool) -> None:
        self.stored: dict[str, Reservation] = {}
        """As made, renewed and confirmed."""
        self.current: dict[str, Reservation] = {}
        """As they stand. They change in place, so copy one to keep it."""
        self.broken: set[str] = set()
        self.handed_over: set[str] = set()
        self.clock, self._shared_store = clock, shared_store
        self._hold_index = HoldIndex()
        self._steps = Steps(self._hold_index)
        self._finished: set[str] = set()
        """Confirmed ones that hold nothing more."""
        self._expiries: list[tuple[int, str]] = []
        self._read_at_once: set[str] = set()
        """Those that came confirmed, until the store has the steps that this server then took.

        The server that confirmed one may have been cut short. Its watchers can resume here at the
        same revision with fewer of those steps, so each revision names it whole.
        """
        self.holdings, self.totals = self._hold_index.holdings, self._hold_index.totals
        self.saved_steps = self._steps.ledger.all_saved

    @property
    def confirming(self) -> Collection[str]:
        """Confirmed ones that need more revisions, for their nodes to be read or shown."""
        return self._steps.confirming or self._read_at_once

    def holds_on(self, node: str) -> list[Hold]:
        on_node = self._hold_index.by_node.get(node)
        return [hold for hold in on_node.holds.values() if hold.replicas] if on_node else []

    def reserved_nodes(self) -> Collection[str]:
        return self._hold_index.by_node

    def beside(self, node: Node) -> Node:
        """What reservations leave of a node."""
        on_node = self._hold_index.by_node.get(node.name)
        return on_node.beside(node) if on_node else node

    def without(self, key: str) -> list[Node]:
        """The nodes that a reservation counts on, as they would be if it ended."""
        nodes = self._hold_index.nodes
        return [
            self._hold_index.by_node[name].without(nodes[name].supply, key)
            for name in self._hold_index.nodes_of(key) & nodes.keys()
        ]

    async def note_surroundings(self, new: Reservation) -> None:
        """Write into a new reservation what was there before it."""
        async for hold in in_turns(new.holds):
            if entry := self._hold_index.nodes.get(hold.node):
                hold.used_before.CopyFrom(use_before(entry, hold))
                hold.shared_ids = self._hold_index.cards.are_shared(hold, self._hold_index.nodes)
        seen = self._steps.claims.get(new.reservation_id, {}).values()
        new.earlier_pods[:] = sorted({claim.pod for claim, _ in seen})

    async def rehearse(
        self, changes: Mapping[str, Reservation | None], supply: Supply
    ) -> Rehearsal | None:
        """For the first wide reservation that these make or end, if any."""
        for key, new in changes.items():
            old = self.holdings.get(key)
            holding = (None if old else Holding(new)) if new else old
            if holding and len(holding.stored.holds) >= rehearsal.WIDE_HOLDS:
                hold_index = self._hold_index
                found = Rehearsal(holding, not new, supply, hold_index.barred)
                await found.run(
                    hold_index.by_node, hold_index.nodes, hold_index.cards, self._steps.on_meeting
                )
                return found
        return None

    def apply(
        self,
        edit: Edit,
        before: Mapping[str, NodeEntry | None],
        nodes: Mapping[str, NodeEntry],
        terms: Terms,
        old_supply: Supply,
        pushed: bool,
        rehearsed: Rehearsal | None,
    ) -> Effects:
        """`before` has what each node that the edit changed used to be."""
        hold_index, steps = self._hold_index, self._steps
        steps.others_may_lag = self._shared_store and not pushed
        hold_index.effects = effects = Effects(whole={*edit.reservations, *self._read_at_once})
        hold_index.note_nodes(before, nodes, terms, old_supply)
        seen = steps.note_claims(before, edit.nodes)
        hold_index.rehearsal = rehearsed
        new_keys = {
            key for key, each in edit.reservations.items() if self._store(key, each, old_supply)
        }
        for key in new_keys if steps.others_may_lag else ():
            steps.meet(self.holdings[key])
        hold_index.rehearsal = None
        hold_index.census.note(before)
        for (key, name), stored in sorted(edit.progress.items()):
            if key in self.holdings:
                steps.take_stored(self.holdings[key], name, stored)
        if self.holdings:
            steps.hand_over(
                [*seen, *(c for k in new_keys for c in steps.claims.get(k, {}).values())]
            )
            for name in effects.nodes | (before.keys() & hold_index.by_node.keys()):
                steps.gauge(name, before.get(name))
            steps.take_confirmations()
        self._read_at_once.update(k for k in new_keys if pushed and self.holdings[k].confirmed)
        if self._read_at_once:
            self._read_at_once &= {key for key, _ in steps.ledger.due()}
        hold_index.judge()
        for key in effects.whole | {key for key, _ in effects.parts}:
            self._sum_up(key, effects)
        return effects

    def leave_out_known(self, edit: Edit) -> None:
        """Leave out of an edit from the store the steps that this server has taken itself."""
        edit.progress = {
            step: stored
            for step, stored in edit.progress.items()
            if self._steps.acknowledge(*step, stored) or step[0] in edit.reservations
        }

    def is_live(self, key: str) -> bool:
        return key in self.current and self.holdings[key].deadline > time.monotonic_ns()

    def expired(self) -> list[str]:
        """The earliest, as many as can end in one short step, with one wide one at most.

        They stay due until they are removed, since removing one can fail.
        """
        due, now, holds = set(), time.monotonic_ns(), 0
        while self._expiries and self._expiries[0][0] <= now and holds < rehearsal.WIDE_HOLDS:
            if self._still_due(entry := heapq.heappop(self._expiries)):
                due.add(entry)
                holds += max(len(self.stored[entry[1]].holds), 1)
        for entry in due:
            heapq.heappush(self._expiries, entry)
        return [key for _, key in due]

    def owed(self) -> Edit:
        """What this server has worked out, and the store should now be told."""
        ledger, edit = self._steps.ledger, Edit()
        edit.progress = {(key, name): self.holdings[key].steps[name] for key, name in ledger.due()}
        for key in self._finished:
            if not any(ledger.defers((key, name)) for name in self.holdings[key].steps):
                edit.reservations[key] = None
        return edit

    def as_stored(self) -> Edit:
        """What a new one needs to be as this one would be after a restart."""
        steps = {
            (key, name): self.holdings[key].steps
            for key, name in self.saved_steps()
            if key in self.holdings
        }
        progress = {step: known.get(step[1]) for step, known in steps.items()}
        return Edit(reservations=dict(self.stored), progress=progress)

    def complete(self, edit: Edit) -> list[str]:
        """Add to a write what is owed, and remove the steps of the reservations that it ends.

        Gives those of them that have expired.
        """
        owed = self.owed()
        edit.reservations = owed.reservations | edit.reservations
        ended = {key for key, each in edit.reservations.items() if not self._restates(key, each)}
        steps = owed.progress | edit.progress
        edit.progress = {step: each for step, each in steps.items() if step[0] not in ended}
        edit.progress |= {(k, name): None for k in ended for name in self._steps.ledger.saved(k)}
        return [key for key in ended if key in self.current and not self.is_live(key)]

    def _restates(self, key: str, reservation: Reservation | None) -> bool:
        holding = self.holdings.get(key)
        return bool(holding and reservation and holding.is_restated_by(reservation))

    def _store(self, key: str, reservation: Reservation | None, supply: Supply) -> bool:
        """True if the reservation is a new one."""
        holding, restates = self.holdings.get(key), self._restates(key, reservation)
        if holding and not restates:
            for name in holding.steps:
                self._steps.ledger.settle((key, name))
            self._steps.confirming.pop(key, None)
            self._hold_index.remove(key)
            del self.stored[key]
        if reservation is None:
            return False
        if holding and restates:
            holding.restate(reservation)
        else:
            holding = self._hold_index.add(reservation, supply)
        self.stored[key] = reservation
        if holding.confirmed and restates:
            self._steps.confirming[key] = hold_ids_of(holding)
        elif holding.confirmed:
            for hold_id in hold_ids_of(holding):
                self._hold_index.effects.nodes.add(self._hold_index.note_confirmed(hold_id))
        # The first release kept these in the reservation itself.
        for claim in reservation.ended_claims:
            step = Progress(create_time=reservation.create_time, claim=claim, ended=True)
            self._steps.take_stored(holding, pod_step(claim.unit_id, claim.pod), step)
        self._schedule(holding)
        return not restates

    def _schedule(self, holding: Holding) -> None:
        longest = round(limits.TTL_SECONDS * SECOND)
        stored, latest = holding.stored, self.clock.now() + longest
        if stored.HasField("expire_time"):
            latest = min(latest, stored.expire_time.ToNanoseconds())
        elif stored.HasField("confirm_time"):
            latest = min(latest, stored.confirm_time.ToNanoseconds() + longest)
        holding.deadline = self.clock.deadline(latest)
        heapq.heappush(self._expiries, (holding.deadline, holding.key))
        if len(self._expiries) > 2 * len(self.stored) + 64:
            self._expiries = sorted(set(filter(self._still_due, self._expiries)))

    def _still_due(self, entry: tuple[int, str]) -> bool:
        return entry[1] in self.holdings and self.holdings[entry[1]].deadline == entry[0]

    def _sum_up(self, key: str, effects: Effects) -> None:
        for keys in (self.broken, self.handed_over, self._finished):
            keys.discard(key)
        if holding := self.holdings.get(key):
            holding.sum_up()
            if holding.confirmed and not holding.waiting:
                self._finished.add(key)
        # Where another replica may still need it, its id must not look free.
        if not holding or (key in self._finished and not self._steps.others_may_lag):
            self.current.pop(key, None)
            effects.whole.add(key)
            return
        self.current[key] = holding.current
        if holding.broken:
            self.broken.add(key)
        elif holding.current.state == pb.RESERVATION_STATE_HANDED_OVER:
            self.handed_over.add(key)
