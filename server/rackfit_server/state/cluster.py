"""One cluster at one revision."""

import asyncio
import secrets
from collections.abc import Callable, Iterable
from typing import Any, TypeVar, cast

from rackfit_common.copies import clone
from rackfit_common.free.amounts import held_in_pools, held_ips
from rackfit_proto.akash.inventory.v1.inventory_pb2 import Cluster
from rackfit_proto.rackfit.v1.cluster_pb2 import SOURCE_KIND_PUSHED, ClusterInfo, Header
from rackfit_server.adapters.terms import read_terms
from rackfit_server.fit.supply.supply import Supply
from rackfit_server.inventory.notes import public_part
from rackfit_server.kubernetes.cluster_objects import Kept, with_changes
from rackfit_server.model.terms import LEASED_IPS, Terms
from rackfit_server.state.clock import Clock
from rackfit_server.state.edits import Edit, Nodes, change_nodes
from rackfit_server.state.history import ChangedNames, History
from rackfit_server.state.holds.rehearsal import Rehearsal
from rackfit_server.state.reservations import ClusterReservations
from rackfit_server.work.turns import in_turns

T = TypeVar("T")

_NODES_ONE_BY_ONE = 8


def new_epoch() -> str:
    return secrets.token_hex(8)


class ClusterState:
    """It has no source, and is not listed, while it only keeps stored reservations."""

    def __init__(self, name: str, clock: Clock, shared_store: bool) -> None:
        self.name = name
        self.epoch = new_epoch()
        self.revision = 0
        self.nodes: Nodes = {}
        self.objects: dict[str, Kept] = {}
        """By KIND/KEY."""
        self.shared = b""
        self.info = ClusterInfo()
        self.status = b""
        self.reservations = ClusterReservations(clock, shared_store)
        self.supply = Supply((), Terms())
        self.history = History()
        self.deleted = False
        self.changed = asyncio.Event()
        """Set for a moment at each change."""
        self.rehearsed: Rehearsal | None = None
        """For the next change of reservations."""
        self._terms = Terms()
        self._views: dict[Callable[[ClusterState], Any], Any] = {}

    @property
    def pushed(self) -> bool:
        return self.info.source.kind == SOURCE_KIND_PUSHED

    @property
    def stale(self) -> bool:
        return self.info.source.stale

    def header(self) -> Header:
        return Header(cluster_name=self.name, epoch=self.epoch, revision=self.revision)

    def view(self, kind: Callable[["ClusterState"], T]) -> T:
        """The one instance of some derived form of this cluster, which keeps itself current."""
        if kind not in self._views:
            self._views[kind] = kind(self)
        return cast(T, self._views[kind])

    def why_stale(self) -> str:
        source = self.info.source
        error = public_part(source.last_error)
        if not source.HasField("update_time"):
            return f"cluster {self.name} is stale: its source has yet to answer ({error})"
        since = source.lost_time.ToDatetime().isoformat(timespec="seconds")
        return f"cluster {self.name} is stale: its source was lost at {since}Z ({error})"

    async def hold_ahead(self, edit: Edit) -> None:
        """Take what is held off a large edit's new supply in turns, so `apply` finds it done."""
        if edit.ahead and (supply := edit.ahead.supply):
            async for name in in_turns(list(self.reservations.reserved_nodes())):
                if entry := edit.ahead.nodes.get(name):
                    supply.put(self.reservations.beside(entry.supply))

    def apply(self, edit: Edit, revision: int) -> None:
        self.nodes, before, reordered, ahead = edit.ahead or change_nodes(self.nodes, edit)
        info_changed = edit.info is not None and _less_source(edit.info) != _less_source(self.info)
        if edit.info is not None:
            self.info = edit.info
        if edit.shared is not None:
            self.shared = edit.shared
        if edit.status is not None:
            self.status = edit.status
        if info_changed or edit.shared is not None:
            terms = read_terms(Cluster.FromString(self.shared).storage, self.info)
            self._terms = terms._replace(objects=self._terms.objects)
        if edit.objects:
            self._apply_objects(edit)
        rehearsed = None
        if edit.reservations:
            rehearsed, self.rehearsed = self.rehearsed, None
        held = self.reservations.apply(
            edit, before, self.nodes, self._terms, self.supply, self.pushed, rehearsed
        )
        supply, changed = self.supply, [*before, *held.nodes]
        if ahead:
            held_then = (ahead.nodes[place].name for place in ahead.pod_index.held_on)
            supply, changed = ahead, [*self.reservations.reserved_nodes(), *held_then]
        elif rehearsed:
            supply, changed = rehearsed.supply, [*changed, *rehearsed.outdated(self.supply)]
        self._update_supply(supply, changed)
        if rehearsed:
            rehearsed.free()

        if revision == self.revision + 1:
            self.history.add(
                ChangedNames(
                    # Those that were removed come first.
                    list(before)[len(edit.removed) :],
                    edit.removed,
                    (held.nodes | held.rehearsed) or (),
                    held.whole or (),
                    shared=edit.shared is not None,
                    source=edit.info is not None,
                    info=info_changed,
                    large=reordered,
                    objects=list(edit.objects),
                    parts=[part for part in held.parts if part[0] not in held.whole],
                )
            )
        else:
            self.history.clear()
        self.revision = revision
        self._wake()

    def supply_without(self, key: str) -> Supply:
        """The supply as it would be if a reservation ended. It is a copy if there is one."""
        if not (reservation := self.reservations.current.get(key)):
            return self.supply
        supply, own = self.supply.copy(), held_in_pools(reservation)
        own[LEASED_IPS] = held_ips(reservation)
        supply.terms = self._terms.less(self.reservations.totals.in_pools - own)
        for node in self.reservations.without(key):
            supply.put(node)
        return supply

    def delete(self) -> None:
        self.deleted = True
        # They refer back to it, and would keep all its nodes until a full collection.
        self._views.clear()
        self._wake()

    def _wake(self) -> None:
        self.changed.set()
        self.changed.clear()

    def _apply_objects(self, edit: Edit) -> None:
        for name, kept in edit.objects.items():
            if kept:
                self.objects[name] = kept
            else:
                self.objects.pop(name, None)
        decoded = with_changes(self._terms.objects, edit.objects.items())
        self._terms = self._terms._replace(objects=decoded)

    def _update_supply(self, supply: Supply, changed: Iterable[str]) -> None:
        """Take up the live supply, or one that was made ahead. It is right but for these nodes."""
        beside, names = self.reservations.beside, dict.fromkeys(changed)
        nodes = (beside(self.nodes[name].supply) for name in names if name in self.nodes)
        new = [node for node in nodes if not supply.has(node)]
        if len(new) > len(self.nodes) // 2 + _NODES_ONE_BY_ONE:
            supply = Supply((beside(entry.supply) for entry in self.nodes.values()), Terms())
        else:
            for name in names:
                if name not in self.nodes and name in supply.index:
                    supply.remove(name)
            for node in new:
                supply.put(node)
        self.supply = supply
        held = self.reservations.totals.in_pools
        self.supply.terms = self._terms.less(held) if held else self._terms


def _less_source(info: ClusterInfo) -> ClusterInfo:
    rest = clone(info)
    rest.ClearField("source")
    return rest
