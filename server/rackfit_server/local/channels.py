"""A local service in the shape of a gRPC channel, as far as the SDK uses one.

A call's time starts once the kernel is loaded, since the first compile outlasts any usual deadline.
"""

import asyncio
import logging
from collections.abc import Callable
from concurrent.futures import Future
from functools import partial
from typing import Any

from rackfit_server.fit import warmup
from rackfit_server.local.calls import LocalCall, LocalStream, awaited
from rackfit_server.local.service import Service
from rackfit_server.rpc.routing import NEED_KERNEL, Route

_log = logging.getLogger(__name__)


class Channel:
    def __init__(self, service: Service) -> None:
        self._service = service

    def unary_unary(self, path: str, **_: object) -> Callable[..., Any]:
        return partial(self._call, self._route(path))

    def unary_stream(self, path: str, **_: object) -> Callable[..., Any]:
        return partial(LocalStream, self._service, self._route(path))

    def _route(self, path: str) -> Route:
        return self._service.routes[path]

    def _call(self, route: Route, request: Any, **options: Any) -> Any:
        if _lacks_kernel(route):
            warmup.warm_up(_say_compiling)
        return LocalCall(self._service, route, request, **options).reply()


class AsyncChannel(Channel):
    """Its calls wait until the service is `filled`, and fail as that did."""

    def __init__(self, service: Service, filled: Future[None]) -> None:
        super().__init__(service)
        self.channel_ready = partial(awaited, filled)

    def _route(self, path: str) -> Route:
        route = super()._route(path)

        async def answer(call: Any) -> Any:
            await self.channel_ready()
            return await route.answer(call)

        return route._replace(answer=answer)

    async def _call(self, route: Route, request: Any, **options: Any) -> Any:
        if _lacks_kernel(route):
            await asyncio.to_thread(warmup.warm_up, _say_compiling)
        return await LocalCall(self._service, route, request, **options).async_reply()


def _lacks_kernel(route: Route) -> bool:
    return not warmup.loaded.is_set() and route.method.name in NEED_KERNEL


def _say_compiling() -> None:
    _log.warning("Compiling the fit kernel. This happens once.")
