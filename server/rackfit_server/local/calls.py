"""Calls to a local service, which a thread or a task can wait for. They raise the SDK's errors."""

import asyncio
import threading
import time
from collections.abc import Sequence
from concurrent.futures import CancelledError, Future, InvalidStateError
from contextlib import suppress
from functools import partial
from typing import Any, Self, TypeVar

from google.protobuf.message import Message
from google.protobuf.message_factory import GetMessageClass

from rackfit_common.errors import DeadlineExceededError, UnavailableError
from rackfit_server.local.service import Service
from rackfit_server.rpc.routing import InternalError, Route

T = TypeVar("T")


class LocalCall:
    """Implements rpc.calls.Call. It starts as it is made."""

    def __init__(
        self,
        service: Service,
        route: Route,
        request: Message,
        timeout: float | None = None,
        metadata: Sequence[tuple[str, str]] | None = None,
    ) -> None:
        self._service, self._route = service, route
        self._data, self._metadata = request.SerializeToString(), metadata or ()
        self._deadline = None if timeout is None else time.monotonic() + timeout
        self._decode = GetMessageClass(route.method.output_type).FromString
        self._whole = service.submit(self._answer)

    def header(self, key: str) -> str:
        return dict(self._metadata).get(key, "")

    def certificate_names(self) -> Sequence[str]:
        return ()

    def peer(self) -> str:
        return "this process"

    def deadline(self) -> float | None:
        return self._deadline

    async def receive(self) -> bytes:
        return self._data

    def reply(self) -> Any:
        return self._decode(self._wait(self._whole))

    async def async_reply(self) -> Any:
        return self._decode(await self._async_wait(self._whole))

    async def _answer(self) -> Any:
        try:
            return await self._route.answer(self)
        except InternalError as error:
            # No stranger reads this, so there is nothing to hide.
            raise InternalError("rackfit has a bug") from error.__context__

    def _time_left(self) -> float | None:
        if self._deadline is None:
            return None
        return min(self._deadline - time.monotonic(), threading.TIMEOUT_MAX)

    def _wait(self, future: Future[T]) -> T:
        try:
            with suppress(CancelledError, TimeoutError):
                future.exception(self._time_left())
            return _outcome(future)
        finally:
            future.cancel()

    async def _async_wait(self, future: Future[T]) -> T:
        try:
            with suppress(TimeoutError):
                async with asyncio.timeout(self._time_left()):
                    await awaited(future)
            return _outcome(future)
        finally:
            future.cancel()


class LocalStream(LocalCall):
    """Implements rpc.calls.StreamCall. A reply is sent only once the reader asks for it."""

    def __init__(self, *call: Any, **options: Any) -> None:
        self._readers: asyncio.Queue[Future[bytes | None]] = asyncio.Queue()
        self._reader: Future[bytes | None] = Future()
        super().__init__(*call, **options)
        self._whole.add_done_callback(lambda _: _settle(self._reader, None))

    async def open(self) -> None:
        pass

    async def send(self, reply: bytes) -> None:
        _settle(await self._readers.get(), reply)

    def __iter__(self) -> Self:
        return self

    def __aiter__(self) -> Self:
        return self

    def __next__(self) -> Any:
        if (reply := self._decoded(self._wait(self._ask()))) is None:
            raise StopIteration
        return reply

    async def __anext__(self) -> Any:
        if (reply := await self.read()) is None:
            raise StopAsyncIteration
        return reply

    async def read(self) -> Any:
        return self._decoded(await self._async_wait(self._ask()))

    def is_active(self) -> bool:
        return not self._whole.done()

    def cancel(self) -> None:
        self._whole.cancel()

    def _ask(self) -> Future[bytes | None]:
        """The next reply, or None once the stream has ended."""
        reader = self._reader = Future()
        if self._whole.done():
            _settle(reader, None)
        else:
            self._service.soon(partial(self._readers.put_nowait, reader))
        return reader

    def _decoded(self, data: bytes | None) -> Any:
        return _outcome(self._whole) if data is None else self._decode(data)


async def awaited(future: Future[T]) -> T:
    """`wrap_future` would pass the service's cancelling off as this task's own."""
    if not future.done():
        loop, done = asyncio.get_running_loop(), asyncio.Event()
        future.add_done_callback(lambda _: loop.is_closed() or loop.call_soon_threadsafe(done.set))
        await done.wait()
    return _outcome(future)


def _outcome(future: Future[T]) -> T:
    """Of a future that was waited for until the deadline."""
    if not future.done():
        raise DeadlineExceededError("the local service did not answer in time")
    if future.cancelled():
        raise UnavailableError("the local service has stopped")
    return future.result()


def _settle(reader: Future[bytes | None], reply: bytes | None) -> None:
    with suppress(InvalidStateError):
        reader.set_result(reply)
