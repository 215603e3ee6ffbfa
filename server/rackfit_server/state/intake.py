"""What a source or a push says, as an Edit."""

import asyncio
from dataclasses import dataclass, field, replace
from functools import partial

from rackfit._copies import clone
from rackfit_proto.rackfit.v1.cluster_pb2 import ClusterInfo, Source
from rackfit_server.inventory.model import Inventory, NodeUpdate
from rackfit_server.state.cluster import ClusterState
from rackfit_server.state.edits import Edit, NodeEntry, replacing, updating

# More nodes than this are read in a thread, so that streams and fits go on.
_NODES_ON_LOOP = 24


@dataclass
class Reading:
    """Nodes as they were last read, so that a write which lost a race need not read them again."""

    against: tuple[dict[str, NodeEntry], bytes] | None = None
    edit: Edit = field(default_factory=Edit)

    async def of(self, state: ClusterState, given: Inventory | NodeUpdate) -> Edit:
        if isinstance(given, Inventory):
            count, work = len(given.cluster.nodes), partial(replacing, inventory=given)
        else:
            count, work = len(given.nodes), partial(updating, update=given)
        if count <= _NODES_ON_LOOP:
            return work(state.nodes, state.shared)
        if self.against != (state.nodes, state.shared):
            against = state.nodes.copy(), state.shared
            self.edit, self.against = await asyncio.to_thread(work, *against), against
        return replace(self.edit, nodes=self.edit.nodes.copy())


async def read(
    state: ClusterState,
    given: Inventory | NodeUpdate,
    source: Source,
    earlier: Reading | None = None,
) -> Edit:
    """The edit that makes the state agree with its source, which is now in contact and well."""
    confirmed = tuple(state.book.confirmed)
    edit = await (earlier or Reading()).of(state, given)
    if isinstance(given, Inventory):
        info = ClusterInfo(terms=given.terms, usage_unknown=given.usage_unknown, notes=given.notes)
        status = given.status.SerializeToString(deterministic=True) if given.status else b""
        edit.status = status if status != state.status else None
    else:
        info = clone(state.info)
        if given.notes is not None:
            info.notes[:] = given.notes
    before = state.info.source
    info.source.CopyFrom(source)
    if before.HasField("update_time"):
        info.source.update_time.CopyFrom(before.update_time)
    if edit or info != state.info:
        info.source.update_time.GetCurrentTime()
        edit.info = info
    edit.reservations = state.book.settled_by(edit, state.nodes, confirmed)
    return edit
