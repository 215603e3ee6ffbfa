"""A call, as every transport hands it to the router and the servicers."""

from collections.abc import Awaitable, Iterator
from contextlib import contextmanager
from typing import Protocol

from google.protobuf.message import Message

from rackfit_common import limits
from rackfit_common.errors import LimitError
from rackfit_server.access.policy import Credentials
from rackfit_server.state.clusters import Clusters


class Call(Credentials, Protocol):
    """Replies cross it as protobuf's bytes. A transport cancels the task of a call that ends."""

    def deadline(self) -> float | None:
        """When the caller stops waiting, by `time.monotonic`."""

    def receive(self) -> Awaitable[bytes | Message]:
        """The request. It is asked for once, and only when the caller has the method's role."""


class StreamCall(Call, Protocol):
    """Reflection also needs `receive_each`, which only gRPC has."""

    def open(self) -> Awaitable[object]:
        """Tell the caller that its stream has begun. Nothing is sent before this."""

    def send(self, reply: bytes) -> Awaitable[object]:
        """Wait while the caller is behind. Raises CallerGoneError."""


class CallerGoneError(Exception):
    """There is no one left to read from or to write to."""


@contextmanager
def watching(clusters: Clusters) -> Iterator[None]:
    """Count an open stream."""
    if clusters.watchers >= limits.WATCHERS:
        raise LimitError(f"this server has its limit of {limits.WATCHERS:,} open streams")
    clusters.watchers += 1
    try:
        yield
    finally:
        clusters.watchers -= 1
