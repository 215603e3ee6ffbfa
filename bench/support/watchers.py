"""A watcher light enough to run by the thousand: it keeps a checksum of each part of a cluster."""

import asyncio
import time
import zlib
from array import array
from contextlib import suppress
from functools import lru_cache
from typing import NamedTuple

import grpc

from bench.support.served import OWN_CONNECTION, WATCH
from rackfit_proto.rackfit.v1.service_pb2 import WatchRequest, WatchResponse

# With a fixed window, a reader that stalls soon blocks the server's writes.
OPTIONS = [*OWN_CONNECTION, ("grpc.http2.bdp_probe", 0)]


class Parts(NamedTuple):
    """Checksums by node number and by reservation id. Zero is for one that is gone."""

    nodes: dict[int, int]
    reservations: dict[str, int]

    @classmethod
    def of(cls, nodes, reservations, removed_nodes=(), removed_reservations=()):
        def number(name):
            return int(name.removeprefix("node-"))

        def checksum(message):
            return zlib.crc32(message.SerializeToString(deterministic=True))

        return cls(
            dict.fromkeys(map(number, removed_nodes), 0)
            | {number(node.name): checksum(node) for node in nodes},
            dict.fromkeys(removed_reservations, 0)
            | {each.reservation_id: checksum(each) for each in reservations},
        )


class Digest:
    def __init__(self, nodes):
        self.nodes, self.reservations = array("I", [0]) * nodes, {}

    def apply(self, parts):
        for number, checksum in parts.nodes.items():
            self.nodes[number] = checksum
        if parts.reservations:
            merged = self.reservations | parts.reservations
            self.reservations = {key: checksum for key, checksum in merged.items() if checksum}

    def __eq__(self, other):
        return vars(self) == vars(other)


@lru_cache(maxsize=32)
def read(data):
    """Most watchers get the same bytes, which are then decoded once."""
    event = WatchResponse.FromString(data)
    if event.HasField("chunk"):
        return event, Parts.of(event.chunk.cluster.nodes, event.chunk.reservations)
    delta = event.delta
    return event, Parts.of(
        delta.nodes, delta.reservations, delta.removed_nodes, delta.removed_reservations
    )


class Watcher:
    def __init__(self, nodes, counts):
        self.digest, self.epoch, self.revision = Digest(nodes), "", 0
        self._nodes, self._counts, self._arriving = nodes, counts, None

    async def follow(self, address, over, stay=None, stall=None):
        """Until `over`, after each `stay()` seconds it stalls for `stall()` or reconnects."""
        while True:
            async with grpc.aio.insecure_channel(address, OPTIONS) as channel:
                request = WatchRequest(
                    epoch=self.epoch, revision=self.revision, heartbeat={"seconds": 30}
                )
                stream = channel.unary_stream(WATCH)(request.SerializeToString())
                while True:
                    until = time.monotonic() + stay() if stay else float("inf")
                    while time.monotonic() < until or over.is_set():
                        self._take(*read(await stream.read()))
                    if not stall:
                        break
                    self._counts["stalls"] += 1
                    with suppress(TimeoutError):
                        await asyncio.wait_for(over.wait(), stall())
            self._counts["reconnections"] += 1

    def _take(self, event, parts):
        kind = event.WhichOneof("event")
        self._counts[kind] += 1
        if kind == "reset":
            self._arriving = Digest(self._nodes)
        elif kind == "chunk":
            self._arriving.apply(parts)
            if event.chunk.last:
                self.digest, self._arriving = self._arriving, None
                self.epoch, self.revision = event.header.epoch, event.header.revision
        elif kind == "delta":
            self._counts["gaps"] += event.delta.base_revision != self.revision
            self.digest.apply(parts)
            self.revision = event.header.revision
