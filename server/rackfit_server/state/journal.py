"""Edits on their way to and from the store. Large ones are encoded and read off the event loop."""

import asyncio
from typing import NamedTuple

from rackfit_proto.rackfit.store.v1.records_pb2 import ClusterRecord
from rackfit_server.state import records
from rackfit_server.state.cluster import ClusterState
from rackfit_server.state.edits import Edit, Nodes
from rackfit_server.state.holds import rehearsal
from rackfit_server.store.contract import Commit, Store
from rackfit_server.work.turns import next_turn

_RECORDS_ON_LOOP = 256


class _ReadAhead(NamedTuple):
    commit: Commit
    reservations: records.Reservations
    before: Nodes | None
    contents: Edit
    """It is right for a cluster that has the nodes `before`."""


class Journal:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._writing: dict[str, tuple[Commit, Edit]] = {}
        self._read_ahead: dict[str, _ReadAhead] = {}

    async def write(self, state: ClusterState, planned: Edit | Commit, version: int) -> bool:
        if isinstance(planned, Commit):
            return await self._store.commit(planned, version)
        if len(planned.nodes) + len(planned.objects) <= _RECORDS_ON_LOOP:
            commit = records.commit_of(state, planned)
        else:
            commit = await asyncio.to_thread(records.commit_of, state, planned)
        state.rehearsed = await state.reservations.rehearse(planned.reservations, state.supply)
        # When the store hands this commit back, its nodes need not be read a second time.
        if planned.nodes or planned.removed or planned.objects or state.rehearsed:
            self._writing[state.name] = commit, planned
        try:
            return await self._store.commit(commit, version)
        finally:
            self._writing.pop(state.name, None)
            state.rehearsed = None

    async def read_ahead(self, state: ClusterState | None, commit: Commit) -> None:
        """Do the slow part of a large commit that is about to be delivered."""
        if self._own(commit):
            return
        ahead = _ReadAhead(commit, records.reservations_of(commit), None, Edit())
        if state and not commit.whole:
            if any(
                each and len(each.holds) >= rehearsal.WIDE_HOLDS
                for each in ahead.reservations.values()
            ):
                await next_turn()
            state.rehearsed = await state.reservations.rehearse(ahead.reservations, state.supply)
        if len(commit.values) > _RECORDS_ON_LOOP and (record := records.cluster_record(commit)):
            before = state.nodes.copy() if state and record.epoch == state.epoch else {}
            contents = await asyncio.to_thread(records.contents_of, before, commit)
            if state and before:
                await state.hold_ahead(contents)
            ahead = ahead._replace(before=before, contents=contents)
        self._read_ahead[commit.cluster] = ahead

    def edit_of(self, state: ClusterState, commit: Commit, record: ClusterRecord | None) -> Edit:
        """What a delivered commit changes. With no record, only reservations are read."""
        ahead = self._read_ahead.pop(commit.cluster, None)
        if own := self._own(commit):
            return own
        if not ahead or ahead.commit is not commit:
            ahead = _ReadAhead(commit, records.reservations_of(commit), None, Edit())
        edit = ahead.contents if record else Edit()
        if record and ahead.before != state.nodes:
            edit = records.contents_of(state.nodes, commit)
        return records.completed(edit, state, commit, record, ahead.reservations)

    def _own(self, commit: Commit) -> Edit | None:
        written, edit = self._writing.get(commit.cluster, (None, None))
        return edit if written == commit else None
