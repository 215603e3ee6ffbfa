"""Keeping other sites' pages out.

A browser says in Origin whose page sent a request. A site that points its own name at this server
(DNS rebinding) passes that test, but cannot hide the name in Host.
"""

import ipaddress
import re
from collections.abc import Iterable, Mapping

from rackfit_common.errors import InvalidRequestError, PermissionDeniedError
from rackfit_server.access.policy import Access

_AUTHORITY = re.compile(r"(?:\[(?P<v6>[0-9a-f:.]+)\]|(?P<name>[\w.-]+?)\.?)(?::[0-9]*)?", re.ASCII)
# Nobody can register these. No top-level domain has a hyphen either, but for xn--.
_UNREGISTERED = re.compile(r"[^.]+|.+\.(svc|local|internal|(?!xn--)[^.]*-[^.]*)")


class Sites:
    """`names` are those that the operator says are this server's."""

    def __init__(self, names: Iterable[str], access: Access, *, loopback: bool, tls: bool) -> None:
        self._names = set(map(_given_name, names))
        self._access, self._loopback, self._tls = access, loopback, tls

    def check(self, method: str, headers: Mapping[str, str]) -> None:
        host, origin = headers.get("Host", ""), headers.get("Origin")
        if self._could_be_rebound(method, origin) and not self._is_ours(name := _host_name(host)):
            raise PermissionDeniedError(
                f"this server does not answer to the name {name or host[:80]!r}: "
                "use its address, or start it with --http-host and that name"
            )
        if origin is None:
            foreign = headers.get("Sec-Fetch-Site") in ("cross-site", "same-site")
            foreign = foreign and headers.get("Sec-Fetch-Dest") != "document"
        else:
            authority = origin.partition("://")[2].lower()
            foreign = not authority or (
                authority != host.lower() and _host_name(authority) not in self._names
            )
        if foreign:
            raise PermissionDeniedError(
                "a page of another site may not call this server: "
                "behind a proxy that changes Host, give the page's name with --http-host"
            )

    def _could_be_rebound(self, method: str, origin: str | None) -> bool:
        """Whether a site could have done so, and would gain by it."""
        if self._tls:
            return False
        # A browser sends Origin with every POST.
        from_a_page = method != "POST" or origin is not None
        return self._loopback or (from_a_page and bool(self._access.policy.anyone.role))

    def _is_ours(self, name: str) -> bool:
        if name in self._names or _needs_no_dns(name):
            return True
        return not self._loopback and bool(_UNREGISTERED.fullmatch(name))


def _given_name(text: str) -> str:
    if not (name := _host_name(text)):
        raise InvalidRequestError.at(
            "--http-host", f"{text[:80]!r} is not one whole name, such as gpus.example.com"
        )
    return name


def _host_name(authority: str) -> str:
    """The host of HOST or HOST:PORT, or "" if it is neither."""
    found = _AUTHORITY.fullmatch(authority.lower()) if len(authority) < 300 else None
    return (found["v6"] or found["name"]) if found else ""


def _needs_no_dns(name: str) -> bool:
    try:
        ipaddress.ip_address(name)
    except ValueError:
        return name.rpartition(".")[2] == "localhost"
    return True
