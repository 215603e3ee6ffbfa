"""A channel to a peer, with its TLS, token and keepalive."""

import ssl
from functools import cache, lru_cache
from pathlib import Path
from typing import Any, NamedTuple

import grpc

from rackfit._errors import InvalidRequestError
from rackfit._settings import Metadata, Tls, channel_options, credentials, header, is_local
from rackfit_server import limits
from rackfit_server.formats.documents import read_text
from rackfit_server.sources.peers.settings import PeerSettings

_CREDENTIAL_BYTES = 4 * 2**20
_PING_TIMEOUT_SECONDS = 20

# Peers that trust the same roots share one parsed copy of them.
_credentials = lru_cache(maxsize=16)(credentials)


class Dial(NamedTuple):
    """Everything that a connection needs, with its files read."""

    target: str
    credentials: grpc.ChannelCredentials | None
    options: list[tuple[str, Any]]
    metadata: Metadata

    def channel(self) -> grpc.aio.Channel:
        if self.credentials:
            return grpc.aio.secure_channel(self.target, self.credentials, self.options)
        return grpc.aio.insecure_channel(self.target, self.options)


def prepare(settings: PeerSettings) -> Dial:
    """Read the files that the settings name. Raises InvalidRequestError for a bad one."""
    tls = _tls(settings) if settings.uses_tls else None
    ping_timeout_ms = int(min(settings.keepalive_seconds, _PING_TIMEOUT_SECONDS) * 1000)
    options = dict(channel_options(settings.target, tls)) | {
        "grpc.max_receive_message_length": limits.MESSAGE_BYTES,
        "grpc.keepalive_time_ms": int(settings.keepalive_seconds * 1000),
        "grpc.keepalive_timeout_ms": ping_timeout_ms,
        "grpc.http2.ping_timeout_ms": ping_timeout_ms,
    }
    metadata = header("rackfit-cluster", settings.cluster, "a peer's cluster") + _bearer(settings)
    return Dial(
        # Without the scheme, a host called `unix` would be read as one.
        f"dns:///{settings.target}",
        _credentials(tls) if tls else None,
        list(options.items()),
        metadata,
    )


def _tls(settings: PeerSettings) -> Tls:
    trusted = _pem(settings.pin_file or settings.ca_file)
    name = settings.server_name
    if settings.pin_file and trusted and not name:
        name = _name_in(trusted, settings.pin_file)
    return Tls(trusted or _system_roots(), _pem(settings.cert_file), _pem(settings.key_file), name)


def _bearer(settings: PeerSettings) -> Metadata:
    if not settings.token_file:
        return ()
    if not settings.uses_tls and not is_local(settings.target):
        raise InvalidRequestError.at("token_file", "needs TLS, unless the peer is on loopback")
    token = read_text(settings.token_file, _CREDENTIAL_BYTES).strip()
    if not token:
        raise InvalidRequestError.at(str(settings.token_file), "holds no token")
    return header("authorization", token, f"the token in {settings.token_file}", "Bearer ")


def _pem(path: Path | None) -> bytes | None:
    if path is None:
        return None
    text = read_text(path, _CREDENTIAL_BYTES)
    if "-----BEGIN " not in text:
        raise InvalidRequestError.at(str(path), "not a PEM file")
    return text.encode()


@cache
def _system_roots() -> bytes | None:
    """None, where the system has no bundle, leaves gRPC to use its own."""
    bundle = ssl.get_default_verify_paths().cafile
    return Path(bundle).read_bytes() if bundle else None


def _name_in(pem: bytes, path: Path) -> str:
    """A name that the certificate is good for, since gRPC cannot be told to check none."""
    from cryptography import x509  # Slow to load, and only pins need it.

    try:
        certificate = x509.load_pem_x509_certificate(pem)
        names = [
            str(name.value)
            for extension in certificate.extensions
            if isinstance(extension.value, x509.SubjectAlternativeName)
            for name in extension.value
            if isinstance(name, x509.DNSName | x509.IPAddress)
        ]
        common = certificate.subject.get_attributes_for_oid(x509.NameOID.COMMON_NAME)
    except (ValueError, x509.DuplicateExtension):
        raise InvalidRequestError.at(str(path), "not a certificate") from None
    names += [str(attribute.value) for attribute in common]
    if not names:
        raise InvalidRequestError.at(str(path), "gRPC cannot verify a certificate with no name")
    return names[0].replace("*", "pinned")
