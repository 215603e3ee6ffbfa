"""One peer's stream of snapshots."""

import asyncio
import logging
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace

import grpc
from google.protobuf.message import DecodeError
from grpc_health.v1.health_pb2 import HealthCheckRequest

from rackfit_common.backoff import Backoff
from rackfit_common.errors import RackfitError
from rackfit_proto.akash.inventory.v1.inventory_pb2 import Cluster
from rackfit_proto.akash.provider.v1.status_pb2 import Status
from rackfit_proto.rackfit.v1.service_pb2 import WatchRequest, WatchResponse
from rackfit_server.inventory.feed import Feed
from rackfit_server.inventory.model import Inventory
from rackfit_server.inventory.wire import decode
from rackfit_server.sources.peers.dialing import Dial
from rackfit_server.sources.peers.relay import Relay
from rackfit_server.sources.peers.settings import PeerSettings

_log = logging.getLogger(__name__)

_STEADY_SECONDS = 30.0
FIRST_SNAPSHOT_SECONDS = 10.0


def _from_cluster(data: bytes) -> Inventory:
    return Inventory(decode(Cluster, data))


def _from_status(data: bytes) -> Inventory:
    status = decode(Status, data)
    if not status.cluster.inventory.HasField("cluster"):
        raise RackfitError("the status holds no inventory")
    return Inventory.from_status(status)


_WATCH = "/rackfit.v1.InventoryService/Watch"
_STREAMS: dict[str, tuple[str, Callable[[bytes], Inventory]]] = {
    "provider": ("/akash.provider.v1.ProviderRPC/StreamStatus", _from_status),
    "operator": ("/akash.inventory.v1.ClusterRPC/StreamCluster", _from_cluster),
}


async def _is_rackfit(channel: grpc.aio.Channel) -> bool:
    """Such a peer makes reservations of its own, and would not know of ours."""
    check: grpc.aio.UnaryUnaryMultiCallable[bytes, bytes]
    check = channel.unary_unary("/grpc.health.v1.Health/Check")
    request = HealthCheckRequest(service="rackfit.v1.InventoryService")
    try:
        await check(request.SerializeToString(), timeout=FIRST_SNAPSHOT_SECONDS)
    except grpc.aio.AioRpcError as error:
        if error.code() == grpc.StatusCode.DEADLINE_EXCEEDED:
            raise
        return False
    return True


class PeerSource:
    """Follows one peer on its own connection, so that no peer waits for another."""

    def __init__(self, settings: PeerSettings) -> None:
        """Raises InvalidRequestError if a file that the settings name is bad."""
        Dial(settings)
        self.origin = settings.target
        self._settings = settings
        self._error = ""

    async def run(self, feed: Feed) -> None:
        backoff = Backoff(first=0.25, longest=15)
        while True:
            started = time.monotonic()
            try:
                # Read each time, so that a new token or certificate needs no restart.
                await self._follow(Dial(self._settings), feed)
                self._lose(feed, "the peer ended the stream")
            except grpc.aio.AioRpcError as error:
                unnamed = error.code() == grpc.StatusCode.NOT_FOUND and not self._settings.cluster
                hint = "end the address with ?cluster=NAME. " * unnamed
                self._lose(feed, f"{hint}{error.code().name}: {error.details()}")
            except (RackfitError, OSError) as error:
                self._lose(feed, str(error))
            if time.monotonic() - started > _STEADY_SECONDS:
                backoff.reset()
            await asyncio.sleep(backoff.pause())

    async def _follow(self, dial: Dial, feed: Feed) -> None:
        named = self._settings.service
        # Each of these says more than the next.
        services = ("rackfit", "provider", "operator") if named == "auto" else (named,)
        async with dial.channel() as channel:
            for service in services:
                try:
                    if service == "rackfit":
                        await self._watch(channel, dial, feed)
                    else:
                        await self._stream(channel, dial, service, feed)
                    return
                except grpc.aio.AioRpcError as error:
                    if error.code() != grpc.StatusCode.UNIMPLEMENTED or service == services[-1]:
                        raise

    async def _watch(self, channel: grpc.aio.Channel, dial: Dial, feed: Feed) -> None:
        relay, request = Relay(feed), WatchRequest(cluster_name=self._settings.cluster, full=True)
        call: grpc.aio.UnaryStreamMultiCallable[bytes, bytes] = channel.unary_stream(_WATCH)
        with self._awaiting(feed) as silence:
            async for data in call(request.SerializeToString(), metadata=dial.metadata):
                try:
                    trouble = await relay.take(WatchResponse.FromString(data))
                except (DecodeError, RackfitError) as error:
                    # Later deltas would build on what was lost, so the stream starts again.
                    raise RackfitError(f"the peer sent a bad snapshot: {error}") from None
                if trouble is None:
                    continue
                silence.cancel()
                if trouble:
                    self._lose(feed, trouble)
                else:
                    self._regain()

    @contextmanager
    def _awaiting(self, feed: Feed) -> Iterator[asyncio.TimerHandle]:
        """The stream stays open: a rackfit's Akash services are silent while its source is lost."""
        silence = asyncio.get_running_loop().call_later(
            FIRST_SNAPSHOT_SECONDS, self._lose, feed, "the peer has sent no inventory"
        )
        try:
            yield silence
        finally:
            silence.cancel()

    async def _stream(
        self, channel: grpc.aio.Channel, dial: Dial, service: str, feed: Feed
    ) -> None:
        method, read = _STREAMS[service]
        call: grpc.aio.UnaryStreamMultiCallable[bytes, bytes] = channel.unary_stream(method)
        is_rackfit = None
        with self._awaiting(feed) as silence:
            async for data in call(b"", metadata=dial.metadata):
                silence.cancel()
                if is_rackfit is None:
                    is_rackfit = await _is_rackfit(channel)
                try:
                    await feed.replace(replace(read(data), reserved_at_source=is_rackfit))
                    self._regain()
                except (DecodeError, RackfitError) as error:
                    # Unlike a file, the peer has moved on, so what is held must be left to age.
                    self._lose(feed, f"the peer sent a bad snapshot: {error}")

    def _lose(self, feed: Feed, error: str) -> None:
        # A peer chooses the words of its errors, and they end up in terminals.
        error = "".join(char if char.isprintable() else " " for char in error[:500])
        if not self._error:
            _log.warning("peer lost", extra={"peer": self.origin, "error": error})
        self._error = error
        feed.lost(error)

    def _regain(self) -> None:
        if self._error:
            _log.info("peer is back", extra={"peer": self.origin})
        self._error = ""
