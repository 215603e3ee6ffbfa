"""From the TLS and access settings to what the server enforces."""

import logging
import os
import ssl
from collections.abc import Iterator
from functools import cache
from pathlib import Path
from typing import Any

import grpc

from rackfit_common.connections import read_pem
from rackfit_common.errors import InvalidRequestError
from rackfit_common.reading.text_files import is_pipe, read_text, tokens_in
from rackfit_server.access.callers import Caller, Role
from rackfit_server.access.policy import Access, Policy, certified
from rackfit_server.app.addresses import Address
from rackfit_server.app.settings import AccessSettings, CallerSettings, TlsSettings

log = logging.getLogger(__name__)

_TOKEN_FILE_BYTES = 16 * 2**20


def load_access(
    settings: AccessSettings,
    tls: TlsSettings,
    address: Address,
    *,
    setting: str = "--listen",
    operator: bool = False,
    revoking: bool = False,
) -> Access:
    """Only a loopback server with no access setting at all lets anyone write.

    `address` is the most exposed of the server's, and `setting` gave it. `operator` says that the
    server stands in for Akash's, whose readers are strangers. A file with no token is taken for a
    mistake, unless a running server is `revoking` the last one.
    """
    tokens = list(_callers_by_token(settings, revoking))
    certificates = [(name, certified(name, Role.WRITE)) for name in settings.writers]
    for name, each in settings.callers.items():
        certificates += [(certificate, _caller(name, each)) for certificate in each.certificates]
    if certificates and not tls.client_ca:
        raise InvalidRequestError.at(
            "--writer" if settings.writers else "access.callers",
            "names a client certificate, so it needs --tls-client-ca",
        )
    if settings.public_reads:
        role = Role.READ
    elif tokens or settings.token_files() or tls.client_ca:
        role = Role.NONE
    elif address.loopback:
        role = Role.WRITE
    else:
        raise InvalidRequestError.at(
            setting,
            f"{address} is open to other machines. Give credentials (--write-token-file, "
            "--read-token-file or --tls-client-ca), or let anyone read with --public-reads",
        )
    if tokens and not (tls.cert or address.loopback):
        log.warning("tokens cross the network in clear: give --tls-cert and --tls-key")
    anyone = Caller("", role, sees_pods=role is Role.WRITE and not operator)
    return Access(Policy(anyone, tokens, certificates, mutual_tls=bool(tls.client_ca)))


class _LatestContext(ssl.SSLContext):
    """A port keeps one context, and a context cannot forget an authority or a session."""

    latest: ssl.SSLContext

    def wrap_bio(self, *args: Any, **kwargs: Any) -> ssl.SSLObject:
        return self.latest.wrap_bio(*args, **kwargs)


class Tls:
    """The server's side of TLS. Each new connection gets what was last loaded."""

    def __init__(self, settings: TlsSettings) -> None:
        self.context = _LatestContext(ssl.PROTOCOL_TLS_SERVER)
        self.load(settings)
        self._taken = self._latest
        self.credentials = grpc.dynamic_ssl_server_credentials(
            self._latest,
            self._take_latest,  # type: ignore[arg-type]
            require_client_authentication=bool(settings.client_ca),
        )

    def load(self, settings: TlsSettings) -> None:
        cert, key, client_ca = settings.cert, settings.key, settings.client_ca
        if not (cert and key):
            raise InvalidRequestError.at("tls", "needs both --tls-cert and --tls-key")
        pair: Any = read_pem(key, "PRIVATE KEY"), read_pem(cert)
        authorities = read_pem(client_ca)
        # This comes first, since gRPC reports a bad file only as a port that will not bind.
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        try:
            context.load_cert_chain(cert, key, password="")
        except OSError:
            raise InvalidRequestError.at(
                f"{cert}, {key}", "not a PEM certificate and its own unencrypted key"
            ) from None
        if client_ca:
            try:
                context.load_verify_locations(client_ca)
            except OSError:
                raise InvalidRequestError.at(str(client_ca), "holds no PEM certificate") from None
            context.verify_mode = ssl.CERT_REQUIRED
        context.set_alpn_protocols(["http/1.1"])
        self.context.latest = context
        self._latest = grpc.ssl_server_certificate_configuration([pair], authorities)

    def _take_latest(self) -> grpc.ServerCertificateConfiguration | None:
        """gRPC asks at each handshake, on a thread of its own. None keeps what it has."""
        before, self._taken = self._taken, self._latest
        return None if before is self._taken else self._taken


def load_tls(settings: TlsSettings) -> Tls | None:
    return Tls(settings) if settings.cert or settings.key or settings.client_ca else None


def _caller(name: str, settings: CallerSettings) -> Caller:
    clusters, namespaces = (
        None if names is None else frozenset(names)
        for names in (settings.clusters, settings.namespaces)
    )
    role = Role[settings.role.upper()]
    return Caller(name, role, clusters, namespaces, namespaces is None, settings.max_gpus)


def _callers_by_token(settings: AccessSettings, revoking: bool) -> Iterator[tuple[str, Caller]]:
    """A token with no name of its own is called by its place."""
    places: dict[str, str] = {}
    for role, file, variable in (
        (Role.READ, settings.read_token_file, "RACKFIT_READ_TOKEN"),
        (Role.WRITE, settings.write_token_file, "RACKFIT_WRITE_TOKEN"),
        (Role.REPORT, None, "RACKFIT_REPORT_TOKEN"),
    ):
        texts = [(file.name, _in_file(file, revoking))] if file else []
        if variable in os.environ:
            texts.append((variable, _tokens(os.environ[variable], variable, revoking=False)))
        for place, tokens in texts:
            for line, token in tokens.items():
                places[token] = f"{place}:{line}"
                yield token, Caller(places[token], role)
    for name, each in settings.callers.items():
        caller = _caller(name, each)
        for line, token in (_in_file(each.token_file, revoking) if each.token_file else {}).items():
            # It would have two owners, or escape this caller's limits.
            if (other := places.setdefault(token, name)) != name:
                raise InvalidRequestError.at(
                    f"{each.token_file}:{line}", f"{name} and {other} have the same token"
                )
            yield token, caller


def _in_file(file: Path, revoking: bool) -> dict[int, str]:
    text = _read_once(file) if is_pipe(file) else read_text(file, _TOKEN_FILE_BYTES)
    return _tokens(text, str(file), revoking)


@cache
def _read_once(file: Path) -> str:
    return read_text(file, _TOKEN_FILE_BYTES)


def _tokens(text: str, place: str, revoking: bool) -> dict[int, str]:
    """By line."""
    found = tokens_in(text, place)
    if not (found or revoking):
        raise InvalidRequestError.at(place, "holds no token")
    return found
