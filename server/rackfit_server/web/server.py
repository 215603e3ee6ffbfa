"""The HTTP server: its port, its paths, its connections and its graceful stop."""

import asyncio
import logging
import ssl
import time
from contextlib import suppress
from pathlib import Path
from typing import Any

from aiohttp import web
from msgspec import json

from rackfit_common.errors import RackfitError, UnavailableError
from rackfit_common.reading.keys import resembling
from rackfit_server.rpc.calls import CallerGoneError
from rackfit_server.rpc.health import Health
from rackfit_server.rpc.routing import STOPPING, Router, Services, bug
from rackfit_server.rpc.server import FLUSH_SECONDS, STOP_SECONDS
from rackfit_server.web import limits
from rackfit_server.web.codecs import Codecs
from rackfit_server.web.connect import JSON, serve_route
from rackfit_server.web.errors import UnservedError, error_document, status_and_headers
from rackfit_server.web.exchange import Exchange
from rackfit_server.web.operator import operator_paths
from rackfit_server.web.page_files import page_paths
from rackfit_server.web.sites import Sites

# aiohttp logs each malformed request, and quotes its headers, which may hold a token.
_SILENT = logging.Logger("aiohttp", logging.CRITICAL + 1)


class HttpListener:
    """Make it on the event loop."""

    def __init__(self, router: Router, services: Services, health: Health, sites: Sites) -> None:
        self._router, self._sites, self._codecs = router, sites, Codecs()
        self._routes = router.routes(services)
        self._documents = page_paths() | operator_paths(self._routes, self._codecs, health)
        self._by_method = {route.method.name: path for path, route in self._routes.items()}
        self._unary_calls, self._stopping = 0, False
        self._connections = _Connections(
            self._handle,
            handler_cancellation=True,
            auto_decompress=False,
            keepalive_timeout=limits.IDLE_SECONDS,
            access_log=None,
            logger=_SILENT,
        )

    async def start(self, host: str, port: int, tls: ssl.SSLContext | None) -> int:
        """Gives the port that it took."""
        self._port = await asyncio.get_running_loop().create_server(
            self._connections,
            host,
            port,
            ssl=tls,
            ssl_handshake_timeout=limits.STALL_SECONDS if tls else None,
            backlog=limits.CONNECTIONS,
        )
        return int(self._port.sockets[0].getsockname()[1])

    async def stop(self) -> None:
        """Take no new calls, end the streams, and let unary calls finish."""
        self._port.close()
        self._stopping = True
        self._router.stop()
        give_up = time.monotonic() + STOP_SECONDS
        try:
            while self._unary_calls and time.monotonic() < give_up:  # noqa: ASYNC110
                await asyncio.sleep(0.05)
            with suppress(TimeoutError):
                await asyncio.wait_for(self._connections.drain(), FLUSH_SECONDS)
        finally:
            self._connections.cut_off()
            self._codecs.close()

    async def _handle(self, request: web.BaseRequest) -> web.StreamResponse:
        if request.transport is None:
            return web.Response()
        exchange = Exchange(request, request.transport)
        with suppress(CallerGoneError):
            try:
                await self._serve(exchange)
            except CallerGoneError:
                raise
            except RackfitError as error:
                _drop_tracebacks(error)
                await _refuse(exchange, error)
            except Exception as error:
                await _refuse(exchange, bug(request.path[:200], error))
        return exchange.response if exchange.response is not None else web.Response()

    async def _serve(self, exchange: Exchange) -> None:
        request = exchange.request
        self._sites.check(request.method, request.headers)
        if self._stopping:
            raise UnavailableError(STOPPING)
        if route := self._routes.get(request.path):
            unary = not route.method.server_streaming
            self._unary_calls += unary
            try:
                await serve_route(route, self._codecs, exchange)
            finally:
                self._unary_calls -= unary
        elif not (document := self._documents.get(request.path)):
            meant = self._by_method.get(resembling(Path(request.path).name, self._by_method) or "")
            raise UnservedError(404, "no such path" + (f": did you mean {meant}?" if meant else ""))
        elif request.method in ("GET", "HEAD"):
            await document(exchange)
        else:
            raise UnservedError(405, "read this path with GET", {"Allow": "GET, HEAD"})


def _drop_tracebacks(error: BaseException | None) -> None:
    """An error from a thread is in a cycle, which would keep a large body until a collection."""
    while error:
        error = error.with_traceback(None).__context__


async def _refuse(exchange: Exchange, error: RackfitError) -> None:
    if exchange.response is None:
        await exchange.reply(json.encode(error_document(error)), JSON, *status_and_headers(error))
    else:
        exchange.cut_off()


class _Connections(web.Server):
    def connection_made(self, handler: Any, transport: asyncio.Transport) -> None:
        super().connection_made(handler, transport)
        # A write is then not done until the system has it, so none outlasts its time limit.
        transport.set_write_buffer_limits(1, 0)
        if len(self._connections) > limits.CONNECTIONS:
            transport.abort()

    async def drain(self) -> None:
        """Close each connection once its call has ended."""
        self.pre_shutdown()
        await self.shutdown()

    def cut_off(self) -> None:
        for transport in list(self._connections.values()):
            transport.abort()
