"""The client for asyncio."""

import asyncio
from collections.abc import Callable, Coroutine
from contextlib import AsyncExitStack
from functools import wraps
from typing import Any, Concatenate, ParamSpec, Self, TypeVar

import grpc

from rackfit._calls import TRY_ELSEWHERE, Attempt, BaseClient, Connected, Plan
from rackfit._mirror import AsyncMirror
from rackfit._operations import inventory, maps, plans, questions, reservations, streams
from rackfit._status import translate
from rackfit._watch import follow, task_is_cancelled
from rackfit_common.errors import RackfitError, UnavailableError
from rackfit_common.replay import Replay
from rackfit_common.snapshot import Snapshot

P = ParamSpec("P")
R = TypeVar("R")


def _awaitable(
    operation: Callable[Concatenate[BaseClient, P], Plan[R]],
) -> Callable[Concatenate["AsyncClient", P], Coroutine[Any, Any, R]]:
    @wraps(operation)
    async def method(client: "AsyncClient", /, *args: P.args, **kwargs: P.kwargs) -> R:
        plan = operation(client, *args, **kwargs)
        try:
            attempt = next(plan)
            while True:
                try:
                    reply = await client._make(attempt)
                except RackfitError as error:
                    attempt = plan.throw(error)
                else:
                    attempt = plan.send(reply)
        except StopIteration as done:
            result: R = done.value
            return result

    return method


class AsyncClient(Connected[grpc.aio.Channel]):
    """The methods of `Client`, to await. It belongs to the event loop of its first call."""

    _transport = grpc.aio

    put_cluster = _awaitable(inventory.put_cluster)
    update_nodes = _awaitable(inventory.update_nodes)
    delete_cluster = _awaitable(inventory.delete_cluster)
    report_node = _awaitable(inventory.report_node)
    get_cluster = _awaitable(inventory.get_cluster)
    list_clusters = _awaitable(inventory.list_clusters)
    query_cluster = _awaitable(inventory.query_cluster)
    query_node = _awaitable(inventory.query_node)
    get_status = _awaitable(inventory.get_status)
    fit = _awaitable(questions.fit)
    fit_batch = _awaitable(questions.fit_batch)
    screen = _awaitable(questions.screen)
    advise = _awaitable(questions.advise)
    explain_pod = _awaitable(plans.explain_pod)
    plan_drain = _awaitable(plans.plan_drain)
    make_room = _awaitable(plans.make_room)
    get_usage = _awaitable(plans.get_usage)
    get_map = _awaitable(maps.get_map)
    get_node = _awaitable(maps.get_node)
    compile_sdl = _awaitable(questions.compile_sdl)
    reserve = _awaitable(reservations.reserve)
    renew = _awaitable(reservations.renew)
    confirm = _awaitable(reservations.confirm)
    release = _awaitable(reservations.release)
    get_reservation = _awaitable(reservations.get_reservation)
    list_reservations = _awaitable(reservations.list_reservations)
    watch = streams.then(streams.watch, follow)
    watch_clusters = streams.then(streams.watch_clusters, follow)
    mirror = streams.then(streams.mirror, AsyncMirror)

    async def __aenter__(self) -> Self:
        if self._local_channel:
            async with AsyncExitStack() as on_failure:
                on_failure.push_async_exit(self)
                await self._local_channel.channel_ready()
                on_failure.pop_all()
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    async def close(self) -> None:
        """Close the connections, ending any call or watch still open."""
        for channel in self._replicas.close():
            await channel.close()

    async def _make(self, attempt: Attempt) -> Any:
        address, method, request, timeout, metadata = attempt
        link, failed = self._replicas.borrow(address), False
        try:
            call = link.methods[method](request, timeout=timeout, metadata=metadata)
            return await (_first_snapshot(call) if method == "Watch" else call)
        except grpc.RpcError as failure:
            error = translate(failure, address)
            failed = isinstance(error, TRY_ELSEWHERE)
            raise error from failure
        except asyncio.CancelledError:
            if not task_is_cancelled():
                self._replicas.check_open()
            raise
        finally:
            for channel in self._replicas.give_back(link, failed=failed):
                await channel.close()


async def _first_snapshot(call: Any) -> Snapshot:
    replay = Replay()
    try:
        async for event in call:
            if replay.apply(event):
                return replay.held.snapshot()
    finally:
        call.cancel()
    raise UnavailableError("the stream ended early")
