"""The events of a Watch."""

import asyncio
from bisect import bisect_right
from collections.abc import AsyncIterator, Iterator, Sequence
from itertools import accumulate
from operator import add, attrgetter

from rackfit._errors import NotFoundError
from rackfit_proto.rackfit.v1 import service_pb2 as pb
from rackfit_server import limits
from rackfit_server.state.cluster import ClusterState
from rackfit_server.state.edits import NodeEntry
from rackfit_server.state.encoding import embed, unembed
from rackfit_server.state.history import Change

_FRAMED, _DETAIL = attrgetter("framed"), attrgetter("detail")


async def watch(
    state: ClusterState, epoch: str, revision: int, heartbeat: float
) -> AsyncIterator[bytes]:
    """Each event is made when the reader is ready for it, so a slow one has nothing queued."""
    events = state.view(Events)
    if epoch != state.epoch or revision > state.revision:
        cause = pb.RESET_CAUSE_UNKNOWN_HISTORY if epoch or revision else pb.RESET_CAUSE_NEW_WATCH
        batch = events.snapshot(cause)
    else:
        batch = events.since(revision)
    while True:
        revision = state.revision
        for event in batch:
            yield event
        del batch, event
        if revision == state.revision and not state.deleted:
            try:
                async with asyncio.timeout(heartbeat):
                    await state.changed.wait()
            except TimeoutError:
                pass
        if state.deleted:
            raise NotFoundError(f"cluster {state.name} has been deleted")
        batch = events.since(revision)


class Events:
    """A view. It keeps the events that lead to the current revision, and no others."""

    def __init__(self, state: ClusterState) -> None:
        self._state, self._revision = state, -1
        self._chunks: list[bytes] = []
        self._since: dict[int, Sequence[bytes]] = {}

    def since(self, revision: int) -> Sequence[bytes]:
        """What brings a reader from that revision to this one."""
        self._catch_up()
        if revision not in self._since:
            if len(self._since) >= 32:
                self._since.clear()
            self._since[revision] = self._bridge(revision)
        return self._since[revision]

    def snapshot(self, cause: pb.ResetCause.ValueType) -> Sequence[bytes]:
        self._catch_up()
        if not self._chunks:
            self._chunks = [
                self._event(pb.WatchResponse.CHUNK_FIELD_NUMBER, c) for c in _chunks(self._state)
            ]
        reset = pb.Reset(cause=cause).SerializeToString()
        return [self._event(pb.WatchResponse.RESET_FIELD_NUMBER, reset), *self._chunks]

    def _catch_up(self) -> None:
        if self._revision != self._state.revision:
            self._revision, self._chunks, self._since = self._state.revision, [], {}

    def _bridge(self, revision: int) -> Sequence[bytes]:
        if revision == self._revision:
            return [self._event(pb.WatchResponse.HEARTBEAT_FIELD_NUMBER, b"")]
        change = self._state.history.last(self._revision - revision)
        if change is None:
            return self.snapshot(pb.RESET_CAUSE_TOO_OLD)
        if (
            change.large
            or len(delta := _delta(self._state, revision, change)) > 2 * limits.PAGE_BYTES
        ):
            return self.snapshot(pb.RESET_CAUSE_LARGE_CHANGE)
        return [self._event(pb.WatchResponse.DELTA_FIELD_NUMBER, delta)]

    def _event(self, field: int, encoded: bytes) -> bytes:
        return pb.WatchResponse(header=self._state.header()).SerializeToString() + embed(
            field, encoded
        )


def page_ends(entries: Sequence[NodeEntry]) -> Iterator[int]:
    """Where to cut nodes into messages of about a page."""
    sizes = map(add, map(len, map(_FRAMED, entries)), map(len, map(_DETAIL, entries)))
    totals, end = [0, *accumulate(sizes)], 0
    while end < len(entries):
        end = max(bisect_right(totals, totals[end] + limits.PAGE_BYTES) - 1, end + 1)
        yield end


def encode_nodes(entries: Sequence[NodeEntry], shared: bytes, cluster: int, details: int) -> bytes:
    """Nodes as a Cluster and their details, under those field numbers."""
    described = (embed(details, detail) for detail in filter(None, map(_DETAIL, entries)))
    return embed(cluster, b"".join([*map(_FRAMED, entries), shared])) + b"".join(described)


def _chunks(state: ClusterState) -> list[bytes]:
    fields = pb.SnapshotChunk.CLUSTER_FIELD_NUMBER, pb.SnapshotChunk.DETAILS_FIELD_NUMBER
    entries, start, chunks = list(state.nodes.values()), 0, list[bytes]()
    for end in list(page_ends(entries)) or [0]:
        chunks.append(encode_nodes(entries[start:end], b"" if start else state.shared, *fields))
        start = end
    chunks[0] += pb.SnapshotChunk(info=state.info).SerializeToString()
    parts, size = [[chunk] for chunk in chunks], len(chunks[-1])
    for reservation in state.book.current.values():
        encoded = embed(pb.SnapshotChunk.RESERVATIONS_FIELD_NUMBER, reservation.SerializeToString())
        if size > limits.PAGE_BYTES:
            parts.append([])
            size = 0
        parts[-1].append(encoded)
        size += len(encoded)
    parts[-1].append(pb.SnapshotChunk(last=True).SerializeToString())
    return [b"".join(part) for part in parts]


def _delta(state: ClusterState, base: int, change: Change) -> bytes:
    reservations = state.book.current
    rest = pb.Delta(
        base_revision=base,
        removed_nodes=sorted(change.removed),
        info=state.info if change.info else None,
        source=state.info.source if change.source and not change.info else None,
        reservations=[reservations[key] for key in change.reservations if key in reservations],
        removed_reservations=[key for key in change.reservations if key not in reservations],
    )
    parts = [rest.SerializeToString()]
    entries = [state.nodes[name] for name in change.nodes if name in state.nodes]
    for entry in sorted(entries, key=attrgetter("position")):
        parts.append(embed(pb.Delta.NODES_FIELD_NUMBER, unembed(entry.framed)))
        if entry.detail:
            parts.append(embed(pb.Delta.DETAILS_FIELD_NUMBER, entry.detail))
    if change.shared:
        parts.append(embed(pb.Delta.SHARED_FIELD_NUMBER, state.shared))
    return b"".join(parts)
