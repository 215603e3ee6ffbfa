"""Where to connect and how: addresses, TLS, tokens and channel options."""

import ipaddress
import re
from collections.abc import Sequence
from dataclasses import dataclass
from os import PathLike
from pathlib import Path

import grpc

from rackfit_common.errors import InvalidRequestError

DEFAULT_ADDRESS = "127.0.0.1:8081"

Metadata = tuple[tuple[str, str], ...]
Pem = bytes | str | PathLike[str]

_OPTIONS = (
    # Akash's RPCs send a whole cluster as one message.
    ("grpc.max_receive_message_length", 256 * 2**20),
    # Servers hang up on pings under 30 s apart, or sent with no call open.
    ("grpc.keepalive_time_ms", 40_000),
    ("grpc.keepalive_timeout_ms", 20_000),
    ("grpc.keepalive_permit_without_calls", 0),
    ("grpc.http2.max_pings_without_data", 0),
    ("grpc.initial_reconnect_backoff_ms", 100),
    ("grpc.max_reconnect_backoff_ms", 2000),
    # Otherwise a new channel would pick up the dead connection that it is meant to replace.
    ("grpc.use_local_subchannel_pool", 1),
    # An error that lists many faults travels in the trailers.
    ("grpc.max_metadata_size", 2**20),
)


@dataclass(frozen=True, repr=False)
class Tls:
    """TLS settings. Each PEM is its bytes, or the path of a file that holds them."""

    ca: Pem | None = None
    """Who may vouch for the server. Unset is the usual public authorities."""
    certificate: Pem | None = None
    """The client's own certificate, for mutual TLS."""
    key: Pem | None = None
    server_name: str | None = None
    """The name to expect in the server's certificate, if it is not the one in the address."""


def credentials(tls: Tls) -> grpc.ChannelCredentials:
    if (tls.certificate is None) != (tls.key is None):
        raise InvalidRequestError("mutual TLS needs both a client certificate and its key")
    key = read_pem(tls.key, "PRIVATE KEY")
    return grpc.ssl_channel_credentials(read_pem(tls.ca), key, read_pem(tls.certificate))


def read_pem(pem: Pem | None, kind: str = "CERTIFICATE") -> bytes | None:
    if pem is None:
        return None
    if isinstance(pem, str) and "-----BEGIN" in pem:
        pem = pem.encode()
    place = "tls" if isinstance(pem, bytes) else str(pem)
    try:
        data = pem if isinstance(pem, bytes) else Path(pem).read_bytes()
    except OSError as error:
        raise InvalidRequestError.at(place, error.strerror or "cannot be read") from error
    if f"{kind}-----".encode() not in data:
        raise InvalidRequestError.at(place, f"holds no {kind.lower()} in PEM form")
    return data


def channel_options(address: str, tls: Tls | None) -> list[tuple[str, str | int]]:
    options: list[tuple[str, str | int]] = list(_OPTIONS)
    if is_local(address):
        options.append(("grpc.enable_http_proxy", 0))
    if tls and tls.server_name:
        options.append(("grpc.ssl_target_name_override", tls.server_name))
    return options


def split_addresses(addresses: str | Sequence[str]) -> list[str]:
    """Each address once, from a list or from text with commas."""
    text = addresses if isinstance(addresses, str) else ",".join(addresses)
    found = list(dict.fromkeys(filter(None, map(str.strip, text.split(",")))))
    if not found:
        raise InvalidRequestError("no server address was given")
    for address in found:
        if re.match(r"(https?|grpcs?)://|\d+$", address, re.IGNORECASE):
            raise InvalidRequestError.at(address, f"write HOST:PORT, such as {DEFAULT_ADDRESS}")
    return found


def is_local(address: str) -> bool:
    host = re.sub(r":\d+$", "", address).strip("[]")
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost" or address.startswith(("unix:", "unix-abstract:"))


def header(key: str, value: str | None, what: str, prefix: str = "") -> Metadata:
    """One entry of metadata, or none. gRPC's own complaint would print the value."""
    if not value:
        return ()
    if not re.fullmatch(r"[!-~]+", value):
        raise InvalidRequestError(f"{what} must be printable ASCII with no space")
    return ((key, prefix + value),)
