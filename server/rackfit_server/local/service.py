"""State and routes, on an event loop that has a thread of its own."""

import asyncio
import os
import threading
import weakref
from collections.abc import Callable, Coroutine
from concurrent.futures import Future, InvalidStateError
from contextlib import closing, suppress
from functools import partial
from typing import Any, TypeVar

import uvloop

from rackfit_common.errors import UnavailableError
from rackfit_proto.rackfit.v1.cluster_pb2 import SOURCE_KIND_AGENTS
from rackfit_proto.rackfit.v1.cluster_pb2 import Source as Described
from rackfit_server.access.callers import Role
from rackfit_server.access.policy import Access
from rackfit_server.answers.answerer import Answerer
from rackfit_server.app.supervision import Supervisor
from rackfit_server.inventory.feed import Source
from rackfit_server.inventory.model import Inventory
from rackfit_server.rpc.routing import Router
from rackfit_server.rpc.servicers import servicers
from rackfit_server.sources.agents import AgentHub
from rackfit_server.state.clusters import Clusters
from rackfit_server.store.memory import MemoryStore

T = TypeVar("T")

_STALE_SECONDS = 30.0


class Service:
    """Any thread may use it. It keeps nothing on disk, and stops when closed or collected."""

    def __init__(self) -> None:
        # asyncio's own loop would open a pair of sockets to wake itself with.
        self._loop = uvloop.new_event_loop()
        self._clusters = clusters = Clusters(MemoryStore(), _STALE_SECONDS)
        self._supervisor = Supervisor()
        answerer = Answerer(clusters, searches=os.cpu_count() or 1)
        open_feed = partial(clusters.feed, kind=SOURCE_KIND_AGENTS, origin="report_node")
        agents = AgentHub(open_feed, {}, _STALE_SECONDS)
        router = Router(Access(Role.WRITE))
        # Channels load the kernel before they make a call that needs it.
        router.kernel_is_warm()
        self.routes = router.routes(servicers(clusters, answerer, agents.report, operator=False))

        stopping = asyncio.Event()
        self._stop = weakref.finalize(self, self._loop.call_soon_threadsafe, stopping.set)
        self._stop.atexit = False
        self._lock = threading.RLock()
        self._thread = threading.Thread(
            target=_run, args=(self._loop, answerer, stopping), name="rackfit-local", daemon=True
        )
        self._thread.start()
        self.submit(clusters.open).result()
        self.soon(partial(self._supervisor.start, "housekeeping", clusters.run))
        self.soon(partial(self._supervisor.start, "agents", agents.run))

    def submit(self, work: Callable[[], Coroutine[Any, Any, T]]) -> Future[T]:
        """Start work on the loop. Cancelling the future, or closing the service, ends it."""
        if not self._thread.is_alive() and self._stop.alive:
            raise UnavailableError("a local client does not survive a fork: make one after it")
        # `run_coroutine_threadsafe` logs an error if a cancel meets the closing of the loop.
        future: Future[T] = Future()

        def start() -> None:
            task = self._loop.create_task(work())
            task.add_done_callback(partial(_hand_over, future))
            future.add_done_callback(lambda _: future.cancelled() and self.soon(task.cancel))

        if not self.soon(start):
            future.cancel()
        return future

    def soon(self, callback: Callable[[], object]) -> bool:
        """Call it on the loop, unless the service is closed."""
        with self._lock:
            if alive := self._stop.alive:
                self._loop.call_soon_threadsafe(callback)
            return alive

    def put(self, name: str, inventory: Inventory) -> None:
        """Add a cluster that takes writes."""
        self.submit(partial(self._clusters.push, name, inventory)).result()

    def show(self, name: str, inventory: Inventory, source: Described) -> None:
        """Add a cluster as its source gave it. Nothing is encoded for a store, so it is quicker."""

        async def feed() -> None:
            await self._clusters.feed(name, source.kind, source.origin).replace(inventory)

        self.submit(feed).result()

    def follow(self, name: str, source: Source, described: Described) -> None:
        """Add a cluster that is kept current. Failing to make first contact is an error."""

        async def start() -> None:
            feed = self._clusters.feed(name, described.kind, described.origin)
            self._supervisor.start(f"source of {name}", partial(source.run, feed), feed.lost)
            await feed.answered.wait()
            if (state := self._clusters.get(name)).stale:
                raise UnavailableError(f"{described.origin}: {state.info.source.last_error}")

        self.submit(start).result()

    def close(self) -> None:
        with self._lock:
            self._stop()
        self._thread.join()


def _hand_over(future: Future[T], task: asyncio.Task[T]) -> None:
    with suppress(InvalidStateError):
        if task.cancelled():
            future.cancel()
        elif error := task.exception():
            future.set_exception(error)
        else:
            future.set_result(task.result())


def _run(loop: asyncio.AbstractEventLoop, answerer: Answerer, stopping: asyncio.Event) -> None:
    """The runner cancels every call and job as it closes."""
    with asyncio.Runner(loop_factory=lambda: loop) as runner, closing(answerer):
        runner.run(stopping.wait())
