"""The events of a Watch."""

import asyncio
import weakref
from collections.abc import AsyncIterator, Iterable
from contextlib import suppress
from itertools import chain
from operator import attrgetter
from typing import TypeAlias

from rackfit_common import limits
from rackfit_common.errors import NotFoundError, UnavailableError
from rackfit_common.snapshot import as_object_name
from rackfit_proto.rackfit.v1 import service_pb2 as pb
from rackfit_server.inventory.checks import check_name
from rackfit_server.inventory.model import DEFAULT_CLUSTER
from rackfit_server.state.cluster import ClusterState
from rackfit_server.state.clusters import Clusters
from rackfit_server.state.details import Sight, visible
from rackfit_server.state.edits import Edit
from rackfit_server.state.encoding import embed, unembed
from rackfit_server.state.history import ChangedNames
from rackfit_server.views.privacy import seen_info, seen_reservation
from rackfit_server.views.reservation_changes import reservation_changes
from rackfit_server.views.snapshots import Snapshot

# A delta of more could seldom be under its limit on size, and would be slow to find so.
_MOST_IN_A_DELTA = 10_000

_Bridge: TypeAlias = "list[bytes] | pb.ResetCause.ValueType"
"""The one event that brings a reader up to date, or why that takes a snapshot."""


async def watch(
    clusters: Clusters, request: pb.WatchRequest, heartbeat: float, *, sees_pods: bool
) -> AsyncIterator[bytes]:
    """Each event is made when the reader is ready for it, so a slow one has nothing queued."""
    _check_store(clusters)
    if request.epoch:
        await _catch_up_with_reader(clusters, request)
    state = clusters.get(request.cluster_name)
    reader = Sight(request.full, sees_pods), request.reservation_changes
    events = state.view(_events_by_reader).setdefault(reader, Events(state, *reader))
    if _has_seen(state, request):
        batch = events.since(request.revision)
    elif request.epoch or request.revision:
        batch = events.snapshot(pb.RESET_CAUSE_UNKNOWN_HISTORY)
    else:
        batch = events.snapshot(pb.RESET_CAUSE_NEW_WATCH)
    while True:
        revision = state.revision
        for event in batch:
            yield event
        del batch, event
        if revision == state.revision and not state.deleted:
            with suppress(TimeoutError):
                async with asyncio.timeout(heartbeat):
                    await state.changed.wait()
        if state.deleted:
            raise NotFoundError(f"cluster {state.name} has been deleted")
        _check_store(clusters)
        batch = events.since(revision)


def _has_seen(state: ClusterState, request: pb.WatchRequest) -> bool:
    return request.epoch == state.epoch and request.revision <= state.revision


def _check_store(clusters: Clusters) -> None:
    """A replica that is cut off cannot say that nothing has changed."""
    if error := clusters.store.error:
        raise UnavailableError(f"this server may be missing changes, so watch another: {error}")


async def _catch_up_with_reader(clusters: Clusters, request: pb.WatchRequest) -> None:
    """A reader may come from a replica that is ahead, and must not be taken back in time."""
    name = request.cluster_name or DEFAULT_CLUSTER
    with suppress(NotFoundError):
        state = clusters.get(request.cluster_name)
        if _has_seen(state, request):
            return
        name = state.name

    async def no_change(_: ClusterState) -> Edit:
        return Edit()

    await clusters.write(check_name(name, "cluster_name"), no_change)


def _events_by_reader(_: ClusterState) -> "dict[tuple[Sight, bool], Events]":
    return {}


class Events:
    """For readers of one kind. It keeps only the events that lead to the current revision."""

    def __init__(self, state: ClusterState, sight: Sight, takes_parts: bool) -> None:
        self._takes_parts = takes_parts
        self._state, self._sight, self._revision = state, sight, -1
        self._snapshot: Snapshot | None = None
        self._shared = weakref.WeakSet[Snapshot]()
        """The latest snapshot, for as long as it is current or anyone reads it."""
        self._since: dict[int, _Bridge] = {}

    def since(self, revision: int) -> Iterable[bytes]:
        """What brings a reader from that revision to this one."""
        self._catch_up()
        if revision not in self._since:
            if len(self._since) >= 32:
                self._since.clear()
            self._since[revision] = self._bridge(revision)
        bridge = self._since[revision]
        return bridge if isinstance(bridge, list) else self.snapshot(bridge)

    def snapshot(self, cause: pb.ResetCause.ValueType) -> Iterable[bytes]:
        self._catch_up()
        if not self._snapshot:
            while self._shared:
                self._shared.pop().stop_sharing()
            self._snapshot = Snapshot(self._state, self._sight)
            self._shared.add(self._snapshot)
        reset = pb.Reset(cause=cause).SerializeToString()
        return chain([self._event(pb.WatchResponse.RESET_FIELD_NUMBER, reset)], self._snapshot)

    def _catch_up(self) -> None:
        if self._revision != self._state.revision:
            self._revision, self._snapshot, self._since = self._state.revision, None, {}

    def _bridge(self, revision: int) -> _Bridge:
        if revision == self._revision:
            return [self._event(pb.WatchResponse.HEARTBEAT_FIELD_NUMBER, b"")]
        change = self._state.history.last(self._revision - revision)
        if change is None:
            return pb.RESET_CAUSE_TOO_OLD
        sight = self._sight
        if not (sight.full and sight.pods):
            change = change._replace(objects=())
        if change.parts and not self._takes_parts:
            whole = {*change.reservations, *(key for key, _ in change.parts)}
            change = change._replace(reservations=whole, parts=())
        if (
            change.large
            or change.objects is None
            or len(change.nodes) + len(change.reservations) + len(change.objects) > _MOST_IN_A_DELTA
            or len(delta := _delta(self._state, revision, change, sight)) > 2 * limits.PAGE_BYTES
        ):
            return pb.RESET_CAUSE_LARGE_CHANGE
        return [self._event(pb.WatchResponse.DELTA_FIELD_NUMBER, delta)]

    def _event(self, field: int, encoded: bytes) -> bytes:
        header = pb.WatchResponse(header=self._state.header())
        return header.SerializeToString() + embed(field, encoded)


def _delta(state: ClusterState, base: int, change: ChangedNames, sight: Sight) -> bytes:
    reservations, info = state.reservations.current, seen_info(state.info, sight)
    objects = sorted(change.objects or ())
    rest = pb.Delta(
        base_revision=base,
        removed_nodes=sorted(change.removed),
        info=info if change.info else None,
        source=info.source if change.source and not change.info else None,
        reservations=[
            seen_reservation(reservations[key], sight.pods)
            for key in change.reservations
            if key in reservations
        ],
        removed_reservations=[key for key in change.reservations if key not in reservations],
        reservation_changes=reservation_changes(state.reservations, change, sight.pods),
        removed_objects=[as_object_name(name) for name in objects if name not in state.objects],
    )
    parts = [rest.SerializeToString()]
    entries = [state.nodes[name] for name in change.nodes if name in state.nodes]
    for entry in sorted(entries, key=attrgetter("position")):
        parts.append(embed(pb.Delta.NODES_FIELD_NUMBER, unembed(entry.framed)))
        if detail := visible(entry.detail, entry.cuts, sight):
            parts.append(embed(pb.Delta.DETAILS_FIELD_NUMBER, detail))
    for kept in filter(None, map(state.objects.get, objects)):
        parts.append(embed(pb.Delta.OBJECTS_FIELD_NUMBER, kept.encoded))
    if change.shared:
        parts.append(embed(pb.Delta.SHARED_FIELD_NUMBER, state.shared))
    return b"".join(parts)
