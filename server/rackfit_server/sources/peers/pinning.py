"""TLS to a peer that is known by its certificate alone.

gRPC's own TLS cannot do this. It insists on a matching name, and it refuses a certificate whose
key usage leaves out signatures, as the ones that Akash's tools make do. So Python makes the TLS
connection, and gRPC reaches it through a socket in a private folder.
"""

import asyncio
import re
import ssl
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from tempfile import TemporaryDirectory

from rackfit._errors import InvalidRequestError, UnavailableError
from rackfit_server.sources.peers.settings import PeerSettings

_CONNECT_SECONDS = 20
_CERTIFICATE = re.compile(r"-----BEGIN CERTIFICATE-----[^-]+-----END CERTIFICATE-----")


class Pin:
    """The certificates in a PEM file, any of which the peer may present."""

    def __init__(self, pem: str, settings: PeerSettings) -> None:
        self._settings = settings
        try:
            self._certificates = set(map(ssl.PEM_cert_to_DER_cert, _CERTIFICATE.findall(pem)))
        except ValueError:
            self._certificates = set()
        if not self._certificates:
            raise InvalidRequestError.at(str(settings.pin_file), "holds no certificate in PEM form")
        self._context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        # The handshake still proves that the peer holds the key. `tunnel` checks whose it is.
        self._context.check_hostname = False
        self._context.verify_mode = ssl.CERT_NONE
        self._context.set_alpn_protocols(["h2"])
        if settings.cert_file:
            try:
                self._context.load_cert_chain(settings.cert_file, settings.key_file, password="")
            except OSError as error:
                cause = f"cannot be used with key_file: {error.strerror}"
                raise InvalidRequestError.at(str(settings.cert_file), cause) from error

    @asynccontextmanager
    async def tunnel(self) -> AsyncIterator[str]:
        """Connect and check the peer, then give a gRPC target that leads to it, once."""
        far_reader, far_writer = await self._connect()
        async with AsyncExitStack() as stack:
            stack.callback(far_writer.transport.abort)
            presented = far_writer.get_extra_info("ssl_object").getpeercert(binary_form=True)
            if presented not in self._certificates:
                raise UnavailableError("the peer's certificate is not the pinned one")
            copies: list[asyncio.Task[None]] = []

            def accept(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
                listener.close()
                folder.cleanup()
                stack.callback(writer.close)
                for ends in ((reader, far_writer), (far_reader, writer)):
                    copies.append(asyncio.create_task(_copy(*ends)))
                    stack.callback(copies[-1].cancel)

            folder = TemporaryDirectory(prefix="rackfit-")
            stack.callback(folder.cleanup)
            listener = await asyncio.start_unix_server(accept, f"{folder.name}/peer")
            stack.callback(listener.close)
            yield f"unix:{folder.name}/peer"

    async def _connect(self) -> tuple[asyncio.StreamReader, asyncio.StreamWriter]:
        host, _, port = self._settings.target.rpartition(":")
        host = host.strip("[]")
        name = self._settings.server_name or host
        try:
            async with asyncio.timeout(_CONNECT_SECONDS):
                return await asyncio.open_connection(
                    host, int(port), ssl=self._context, server_hostname=name
                )
        except (OSError, UnicodeError) as error:
            cause = str(error) or type(error).__name__
            raise UnavailableError(f"cannot connect with TLS: {cause}") from error


async def _copy(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
    # uvloop raises RuntimeError for a write to a socket that has just closed.
    with suppress(OSError, RuntimeError):
        while data := await reader.read(2**18):
            writer.write(data)
            await writer.drain()
    writer.close()
