"""The gRPC health service: one status, for the server and for each of its services."""

import asyncio
from collections.abc import AsyncIterator, Iterable
from typing import Any

from grpc_health.v1 import health_pb2

from rackfit_common.errors import NotFoundError

SERVICE = health_pb2.DESCRIPTOR.services_by_name["Health"]

LIVENESS = "liveness"
"""A service name that is SERVING whenever the event loop runs, for probes that restart."""

_Reply = health_pb2.HealthCheckResponse


class Health:
    """grpcio's own servicer cannot hand its stream to the router, which must end it on stopping."""

    def __init__(self) -> None:
        self.serving = False
        self._names = {""}
        self._changed = asyncio.Event()

    def cover(self, services: Iterable[str]) -> None:
        self._names.update(services)

    def set(self, serving: bool) -> None:
        if serving != self.serving:
            self.serving = serving
            self._changed.set()
            self._changed.clear()

    async def Check(self, request: Any, call: object) -> Any:
        status = self._status(request.service)
        if status == _Reply.SERVICE_UNKNOWN:
            raise NotFoundError('no such service: ask for "" to check the whole server')
        return _Reply(status=status)

    async def List(self, request: Any, call: object) -> Any:
        statuses = {name: _Reply(status=self._status(name)) for name in (*self._names, LIVENESS)}
        return health_pb2.HealthListResponse(statuses=statuses)

    async def Watch(self, request: Any, call: object) -> AsyncIterator[Any]:
        sent = None
        while True:
            if (status := self._status(request.service)) != sent:
                yield _Reply(status=status)
                sent = status
            else:
                await self._changed.wait()

    def _status(self, name: str) -> Any:
        if name in self._names:
            return _Reply.SERVING if self.serving else _Reply.NOT_SERVING
        return _Reply.SERVING if name == LIVENESS else _Reply.SERVICE_UNKNOWN
