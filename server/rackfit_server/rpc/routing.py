"""From servicers to routes, which any transport can call.

One wrapper checks access, holds the call's memory, parses, hides bugs and counts the call.
"""

import asyncio
import logging
import traceback
from collections.abc import Awaitable, Callable, Sequence
from contextlib import aclosing, closing, suppress
from functools import cache
from time import perf_counter
from typing import Any, NamedTuple

from google.protobuf.descriptor import MethodDescriptor, ServiceDescriptor
from google.protobuf.message import Message

from rackfit_common.errors import RackfitError, UnavailableError
from rackfit_server.access.callers import Caller
from rackfit_server.access.gate import Gate
from rackfit_server.access.policy import Access
from rackfit_server.rpc.calls import Call, CallerGoneError, StreamCall
from rackfit_server.rpc.requests import parser
from rackfit_server.work.memory_budget import CALL_MEMORY, SLIGHT_BYTES, CallMemory, Memory, parties

log = logging.getLogger(__name__)

Services = Sequence[tuple[ServiceDescriptor, object]]

Recorder = Callable[[str, float], None]
"""Takes the name of the status, and the seconds, of each call to one method."""
Meter = Callable[[MethodDescriptor], Recorder]
_Answer = Callable[[Any], Awaitable[Any]]


class Route(NamedTuple):
    method: MethodDescriptor
    answer: _Answer
    """Takes a `Call` and gives the reply's bytes, or takes a `StreamCall` and sends them to it.

    It raises only a RackfitError or CallerGoneError. Run it in a task of its own: it sets `CALLER`
    and `CALL_MEMORY`, and a large reply counts against the caller until that task ends.
    """


class InternalError(RackfitError):
    code = "INTERNAL"


# Called too early, these would load the kernel on the event loop and stall every other call.
NEED_KERNEL = {
    "Advise",
    "BidScreening",
    "ExplainPod",
    "Fit",
    "FitBatch",
    "MakeRoom",
    "PlanDrain",
    "Reserve",
    "Screen",
    "StreamFit",
}
# Our encoding of a reply, and the transport's copy of it.
_COPIES_OF_A_REPLY = 2
STOPPING = "the server is stopping: call again, or call another replica"
_ACCESS_CHANGED = "what these credentials allow has changed: call again"
# Gates hold no state, and a program's tests may open thousands of local clients.
_gate_of = cache(Gate)


class Router:
    """Builds routes, and knows the calls that are in them."""

    def __init__(self, access: Access, meter: Meter | None = None) -> None:
        self.unary_calls = 0
        self.memory_of_reads, self.memory_of_writes = Memory(), Memory()
        """Apart, so that no reader can keep out a write."""
        self._memory_of_grpc = Memory()
        """Anyone may check health, and an idle stream of reflection looks like an upload."""
        self._access = access
        self._meter = meter
        self._streams: dict[asyncio.Timeout, Callable[[], bool]] = {}
        """Each open stream, and whether its credentials still allow what they did."""
        self._warm = False
        self._stopping = False
        self._warm_or_stopping = asyncio.Event()

    def routes(self, services: Services) -> dict[str, Route]:
        """A route for each method, by its path: /PACKAGE.SERVICE/METHOD."""
        return {
            f"/{service.full_name}/{method.name}": self._route(
                method, getattr(servicer, method.name)
            )
            for service, servicer in services
            for method in service.methods
        }

    def kernel_is_warm(self) -> None:
        """Let through the calls that need the kernel. Until now they have waited."""
        self._warm = True
        self._warm_or_stopping.set()

    def stop(self) -> None:
        """End streams, and calls that wait for the kernel, with UNAVAILABLE."""
        self._stopping = True
        self._warm_or_stopping.set()
        for stream in self._streams:
            _end(stream)

    def access_changed(self) -> None:
        """End the streams whose callers have lost or changed their rights."""
        for stream, unchanged in self._streams.items():
            if not unchanged():
                _end(stream)

    def _route(self, method: MethodDescriptor, serve: Any) -> Route:
        inner = (self._stream if method.server_streaming else self._unary)(method, serve)
        record = self._meter(method) if self._meter else None

        async def answer(call: Call) -> Any:
            started = perf_counter()
            code = "CANCELLED"
            try:
                reply = await inner(call)
                code = "OK"
                return reply
            except CallerGoneError:
                raise
            except RackfitError as error:
                code = error.code
                log.debug("call refused", extra={"method": method.name, "code": code})
                raise
            except Exception as error:
                code = InternalError.code
                raise bug(method.full_name, error) from None
            finally:
                if record:
                    record(code, perf_counter() - started)

        return Route(method, answer)

    async def _until_warm(self) -> None:
        await self._warm_or_stopping.wait()
        if not self._warm:
            raise UnavailableError(STOPPING)

    def _memory_for(self, method: MethodDescriptor) -> Memory:
        if method.full_name.startswith("grpc."):
            return self._memory_of_grpc
        return self.memory_of_writes if _gate_of(method).writes else self.memory_of_reads

    def _unary(self, method: MethodDescriptor, serve: Any) -> _Answer:
        parse, gate = parser(method.input_type), _gate_of(method)
        memory, needs_kernel = self._memory_for(method), method.name in NEED_KERNEL

        async def answer(call: Call) -> bytes:
            callers = gate.callers(self._access.policy, call)
            call_memory, task = _open_call_memory(memory, callers, call), None
            try:
                reply = await reply_to(await call.receive(), call, callers)
                if len(reply) > SLIGHT_BYTES:
                    call_memory.go_back_to({})
                    await call_memory.hold_reply(_COPIES_OF_A_REPLY * len(reply))
                    task = asyncio.current_task()
                return reply
            finally:
                if task:
                    task.add_done_callback(lambda _: call_memory.close())
                else:
                    call_memory.close()

        async def reply_to(data: bytes | Message, call: Call, callers: Sequence[Caller]) -> bytes:
            self.unary_calls += 1
            try:
                request = await parse(data)
                if needs_kernel and not self._warm:
                    await self._until_warm()
                caller = gate.enter(callers, call, request)
                return _encode(await gate.leave(caller, call, request, serve(request, call)))
            finally:
                self.unary_calls -= 1

        return answer

    def _stream(self, method: MethodDescriptor, serve: Any) -> _Answer:
        parse, gate = parser(method.input_type), _gate_of(method)

        async def send(call: Any, callers: Sequence[Caller]) -> None:
            with closing(_open_call_memory(self._memory_for(method), callers, call)) as call_memory:
                if method.client_streaming:
                    request = (await parse(each) async for each in call.receive_each())
                else:
                    request = await parse(await call.receive())
                if method.name in NEED_KERNEL:
                    await self._until_warm()
                gate.enter(callers, call, request)
                async with aclosing(serve(request, call)) as replies:
                    async for reply in replies:
                        if len(data := _encode(reply)) > SLIGHT_BYTES:
                            await call_memory.hold_reply(_COPIES_OF_A_REPLY * len(data))
                        await call.send(data)
                        call_memory.release("reply")

        async def until_stopped(call: StreamCall) -> None:
            def callers() -> Sequence[Caller]:
                return gate.callers(self._access.policy, call)

            def unchanged() -> bool:
                with suppress(RackfitError):
                    return callers() == admitted
                return False

            policy, admitted = self._access.policy, callers()
            # If stopping cancelled the write that carries the headers, no status could follow.
            await call.open()
            if self._stopping:
                raise UnavailableError(STOPPING)
            if policy is not self._access.policy:
                admitted = callers()
            stream = asyncio.timeout(None)
            try:
                async with stream:
                    self._streams[stream] = unchanged
                    await send(call, admitted)
            except TimeoutError:
                if stream.expired():
                    raise UnavailableError(
                        STOPPING if self._stopping else _ACCESS_CHANGED
                    ) from None
                raise
            finally:
                self._streams.pop(stream, None)

        return until_stopped


def _open_call_memory(memory: Memory, callers: Sequence[Caller], call: Call) -> CallMemory:
    CALL_MEMORY.set(opened := CallMemory(memory, lambda: parties(callers[0].name, call.peer())))
    return opened


def _end(stream: asyncio.Timeout) -> None:
    if not stream.expired():
        stream.reschedule(0)


def _encode(reply: Any) -> bytes:
    return reply if isinstance(reply, bytes) else reply.SerializeToString()


def bug(method: str, error: Exception) -> InternalError:
    # An exception's own text may quote the request, which can hold a tenant's secrets.
    log.error(
        "a call failed",
        extra={
            "method": method,
            "error": type(error).__name__,
            "stack": "".join(traceback.format_tb(error.__traceback__)),
        },
    )
    return InternalError("rackfit has a bug: the server's log says where")
