"""From routes to gRPC handlers.

grpc.aio's interceptors would add more time to each call than a fit takes.
"""

import time
from collections.abc import AsyncIterator, Sequence
from typing import Any

import grpc

from rackfit_common.errors import InvalidRequestError, RackfitError
from rackfit_server.rpc.calls import CallerGoneError
from rackfit_server.rpc.routing import Route
from rackfit_server.rpc.statuses import refusal
from rackfit_server.rpc.uploads import Uploading


def handler(route: Route) -> Any:
    method, answer = route

    async def handle(_: object, context: Any) -> Any:
        call = GrpcCall(context)
        try:
            return await answer(call)
        except CallerGoneError:
            return None
        except RackfitError as error:
            refused = refusal(error)
        return await (call.aborting or context.abort(*refused))

    # Told that there is one request, gRPC would take it in before it is allowed or counted.
    if method.server_streaming:
        return grpc.stream_stream_rpc_method_handler(handle)
    return grpc.stream_unary_rpc_method_handler(handle)


class GrpcCall(Uploading):
    """Implements calls.StreamCall."""

    __slots__ = ()

    def header(self, key: str) -> str:
        return next((str(v) for k, v in self._context.invocation_metadata() or () if k == key), "")

    def certificate_names(self) -> Sequence[str]:
        peer = self._context.auth_context()
        if not peer.get("x509_pem_cert"):
            return ()
        common = peer.get("x509_common_name") or [b""]
        names = (*common, *peer.get("x509_subject_alternative_name", ()))
        return [name.decode(errors="backslashreplace") for name in names]

    def peer(self) -> str:
        return str(self._context.peer())

    def deadline(self) -> float | None:
        left: float | None = self._context.time_remaining()
        return None if left is None else time.monotonic() + left

    async def receive(self) -> bytes:
        if (data := await self._read()) is None:
            raise InvalidRequestError.at("request", "the call has no message")
        return data

    async def receive_each(self) -> AsyncIterator[bytes]:
        while (data := await self._read()) is not None:
            yield data

    async def open(self) -> None:
        try:
            await self._context.send_initial_metadata(())
        except grpc.aio.InternalError:
            raise CallerGoneError from None

    async def send(self, reply: bytes) -> None:
        try:
            await self._context.write(reply)
        except grpc.aio.InternalError:
            raise CallerGoneError from None
