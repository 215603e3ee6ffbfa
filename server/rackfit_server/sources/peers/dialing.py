"""A channel to a peer, with its TLS, token and keepalive."""

import ssl
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, nullcontext
from functools import cache, lru_cache
from pathlib import Path

import grpc

from rackfit._errors import InvalidRequestError
from rackfit._settings import Metadata, Tls, channel_options, credentials, header, is_local
from rackfit_server import limits
from rackfit_server.formats.documents import read_text
from rackfit_server.sources.peers.pinning import Pin
from rackfit_server.sources.peers.settings import PeerSettings

_CREDENTIAL_BYTES = 4 * 2**20
_PING_TIMEOUT_SECONDS = 20


class Dial:
    """Everything that one connection needs, with its files read."""

    def __init__(self, settings: PeerSettings) -> None:
        """Raises InvalidRequestError if a file that the settings name is bad."""
        self._settings = settings
        cluster = header("rackfit-cluster", settings.cluster, "a peer's cluster")
        self.metadata = cluster + _bearer(settings)
        self._pin = self._tls = self._credentials = None
        if settings.pin_file:
            self._pin = Pin(read_text(settings.pin_file, _CREDENTIAL_BYTES), settings)
        elif settings.uses_tls:
            ca = settings.ca_file or _system_roots()
            self._tls = Tls(ca, settings.cert_file, settings.key_file, settings.server_name)
            shared = not (settings.ca_file or settings.cert_file)
            self._credentials = _shared_credentials(Tls(ca)) if shared else credentials(self._tls)

    @asynccontextmanager
    async def channel(self) -> AsyncIterator[grpc.aio.Channel]:
        # Without the scheme, a host called `unix` would be read as one.
        direct = nullcontext(f"dns:///{self._settings.target}")
        async with self._pin.tunnel() if self._pin else direct as target:
            if self._credentials:
                channel = grpc.aio.secure_channel(target, self._credentials, self._options())
            else:
                channel = grpc.aio.insecure_channel(target, self._options())
            async with channel:
                yield channel

    def _options(self) -> list[tuple[str, str | int]]:
        settings = self._settings
        ping_timeout_ms = int(min(settings.keepalive_seconds, _PING_TIMEOUT_SECONDS) * 1000)
        options = dict(channel_options(settings.target, self._tls)) | {
            "grpc.max_receive_message_length": limits.MESSAGE_BYTES,
            "grpc.keepalive_time_ms": int(settings.keepalive_seconds * 1000),
            "grpc.keepalive_timeout_ms": ping_timeout_ms,
            "grpc.http2.ping_timeout_ms": ping_timeout_ms,
        }
        if self._pin:
            options["grpc.default_authority"] = settings.server_name or settings.target
        return list(options.items())


def _bearer(settings: PeerSettings) -> Metadata:
    if not settings.token_file:
        return ()
    if not settings.uses_tls and not is_local(settings.target):
        raise InvalidRequestError.at("token_file", "needs TLS, unless the peer is on loopback")
    token = read_text(settings.token_file, _CREDENTIAL_BYTES).strip()
    if not token:
        raise InvalidRequestError.at(str(settings.token_file), "holds no token")
    return header("authorization", token, f"the token in {settings.token_file}", "Bearer ")


@cache
def _system_roots() -> bytes | None:
    """None, where the system has no bundle, leaves gRPC to use its own."""
    bundle = ssl.get_default_verify_paths().cafile
    return Path(bundle).read_bytes() if bundle else None


@lru_cache(maxsize=1)
def _shared_credentials(tls: Tls) -> grpc.ChannelCredentials:
    """One parsed copy of the system's roots serves every peer."""
    return credentials(tls)
