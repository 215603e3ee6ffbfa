"""Deadlines and failover, free of I/O.

An operation is a generator, a `Plan`, that yields each `Attempt` that it wants made and is sent the
reply or thrown the error. The sync and async clients differ only in how they make an attempt.
"""

import time
from collections.abc import Generator, Mapping, Sequence
from typing import Any, Generic, NamedTuple, Self, TypeVar

import grpc
from google.protobuf.message import Message

from rackfit._local import Inventory, open_local
from rackfit._replicas import Replicas
from rackfit_common import connections
from rackfit_common.connections import Metadata, Tls
from rackfit_common.errors import (
    DeadlineExceededError,
    InvalidRequestError,
    RackfitError,
    UnavailableError,
)

DEFAULT_TIMEOUT_SECONDS = 10.0
TRY_ELSEWHERE = (UnavailableError, DeadlineExceededError)


class Attempt(NamedTuple):
    """One call to one server. The reply to a Watch is its first Snapshot."""

    address: str
    method: str
    request: Message
    timeout: float
    metadata: Metadata | None


C = TypeVar("C")
R = TypeVar("R")
Plan = Generator[Attempt, Any, R]


class BaseClient:
    """What an operation sees of a client."""

    cluster_name: str
    timeout: float
    _replicas: Replicas
    _metadata: Metadata

    def _call(
        self,
        method: str,
        request: Message,
        timeout: float | None,
        work: float = 0.0,
        metadata: Metadata = (),
    ) -> Plan[Any]:
        """Try each server in turn until one answers. Every call is safe to send again.

        They share the time, so one that hangs leaves some for the rest. `work` is how long a
        healthy server may need: the default deadline grows by it, and no share is cut below it.
        """
        addresses = self._replicas.addresses
        left = self.timeout + work * len(addresses) if timeout is None else timeout
        deadline = time.monotonic() + left
        metadata = self._metadata + metadata
        failures: list[RackfitError] = []
        for address in addresses:
            share = max(left / (len(addresses) - len(failures)), min(left, work))
            try:
                return (yield Attempt(address, method, request, share, metadata or None))
            except TRY_ELSEWHERE as error:
                failures.append(error)
            if (left := deadline - time.monotonic()) <= 0:
                break
        self._replicas.check_open()
        raise one_error(failures)


class Connected(BaseClient, Generic[C]):
    """The constructors of both clients."""

    _transport: Any
    _local_channel: Any = None

    def __init__(
        self,
        addresses: str | Sequence[str] = connections.DEFAULT_ADDRESS,
        *,
        cluster_name: str = "",
        timeout: float = DEFAULT_TIMEOUT_SECONDS,
        tls: Tls | bool = False,
        token: str | None = None,
        plaintext_token: bool = False,
        channel: C | None = None,
    ) -> None:
        """Nothing connects until the first call.

        `addresses` is HOST:PORT, or those of several replicas. `cluster_name` is for calls that
        name none. `timeout` is each call's deadline in seconds, to which a search adds its budget.
        A `token` goes unencrypted only to this machine, unless `plaintext_token` is set. A
        `channel` of your own takes the place of `addresses` and `tls`, and is yours to close.
        """
        targets = ["the server"] if channel else connections.split_addresses(addresses)
        settings = Tls() if tls is True else tls or None
        secure = connections.credentials(settings) if settings else None
        if token and not (secure or channel or plaintext_token):
            for address in targets:
                if not connections.is_local(address):
                    raise InvalidRequestError.at(
                        address,
                        "the token would cross the network unencrypted; turn on TLS, or allow it "
                        "with plaintext_token=True (--plaintext-token)",
                    )

        def connect(address: str) -> object:
            if channel:
                return channel
            options = connections.channel_options(address, settings)
            if secure:
                return self._transport.secure_channel(address, secure, options)
            return self._transport.insecure_channel(address, options)

        self.cluster_name = cluster_name
        self.timeout = timeout
        self._replicas = Replicas(targets, connect, owned=not channel)
        self._metadata = connections.header(
            "authorization", token and token.strip(), "the token", "Bearer "
        )

    @classmethod
    def local(
        cls,
        inventory: Inventory | None = None,
        *,
        clusters: Mapping[str, Inventory] | None = None,
        cluster_name: str = "",
        assume_empty: bool = False,
        timeout: float = DEFAULT_TIMEOUT_SECONDS,
    ) -> Self:
        """A client with a server's state and answers inside this process, until it is closed.

        `inventory` is read now, as the cluster `cluster_name` or else `default`, and `clusters`
        gives more by name. All take writes, which never reach a file. `assume_empty` reads a
        Kubernetes dump with no pods as idle nodes. An `AsyncClient` reads in the background,
        and `async with` waits for that.
        """
        name, awaited = cluster_name or "default", cls._transport is grpc.aio
        channel, stop = open_local(name, inventory, clusters, assume_empty, awaited)
        client = cls(channel=channel, cluster_name=cluster_name, timeout=timeout)
        client._replicas.on_close, client._local_channel = stop, channel
        return client


def one_error(failures: Sequence[RackfitError]) -> RackfitError:
    """The last failure's kind, with what each server said."""
    last = failures[-1]
    if len(failures) == 1:
        return last
    error = type(last)("\n".join(map(str, failures)))
    error.__cause__ = last.__cause__
    return error
