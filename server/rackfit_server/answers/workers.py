"""The threads that run long work, and whose turn it is."""

import asyncio
import contextlib
import os
import sys
import threading
import time
from collections.abc import Callable
from concurrent.futures import Executor, ThreadPoolExecutor
from functools import partial
from typing import TypeVar

from rackfit_common import limits
from rackfit_common.errors import DeadlineExceededError, LimitError
from rackfit_server.work.memory_budget import CALL_MEMORY, Parties, Shared
from rackfit_server.work.stopping import briefly, in_thread

T = TypeVar("T")

# A search ends itself on time, but its last step can be long, and it must then be explained.
_OVERRUN_SECONDS = 0.3
_NICENESS = 10
# These run Python, so more of them would only keep the event loop waiting for the GIL.
_PREPARERS = 2


class Workers:
    """A job must own the data that it uses. If it is not back in time, it is stopped and its result
    is None. It is stopped too when its call is cancelled.

    `deadline` is the caller's, if any. Jobs that do not search have threads of their own, so that
    they never wait behind searches.
    """

    def __init__(self, searches: int) -> None:
        self._preparing = _Lane(_PREPARERS)
        self._searching = _Lane(searches)
        self._usual = ThreadPoolExecutor(2 * (_PREPARERS + searches), "work")
        self._humble = ThreadPoolExecutor(2 * searches, "search", _yield_to_the_loop)

    @property
    def busy(self) -> int:
        """How many threads are at work."""
        return self._preparing.running.total + self._searching.running.total

    async def read(self, job: Callable[[], T], small: bool) -> T:
        """Read a request: on the event loop if that proves quick, and otherwise in a thread."""
        found = (briefly(job) if small else None) or await self.prepare(job, None)
        if found is None:
            raise DeadlineExceededError("the request took too long to read: send a smaller one")
        return found

    async def prepare(self, job: Callable[[], T], deadline: float | None) -> T | None:
        give_up = stop_time(limits.PREPARE_SECONDS, deadline)
        return await self._preparing.run(job, self._usual, give_up)

    async def search(
        self, job: Callable[[], T], deadline: float | None, stop: float, compiled: bool = False
    ) -> T | None:
        """`stop` is when the job ends its search. One that is mostly `compiled` has low priority.

        Any other would hold the GIL while it waited for a processor, and so hold up the event loop.
        """
        if stop <= time.monotonic():
            return None
        give_up = stop + _OVERRUN_SECONDS
        if deadline is not None:
            give_up = min(give_up, (stop + deadline) / 2)
        return await self._searching.run(job, self._humble if compiled else self._usual, give_up)

    def close(self) -> None:
        for pool in (self._usual, self._humble):
            pool.shutdown(wait=False, cancel_futures=True)


class _Lane:
    """Anyone may use its threads. As many again are kept for connections that have none."""

    def __init__(self, threads: int) -> None:
        self._threads = threads
        self.running, self._waiting = Shared(), Shared()
        self._queue: dict[asyncio.Future[None], Parties] = {}

    async def run(self, job: Callable[[], T], pool: Executor, give_up: float) -> T | None:
        if (wait := give_up - time.monotonic()) <= 0:
            return None
        memory = CALL_MEMORY.get()
        whose, held = memory.parties, memory.held()
        try:
            async with asyncio.timeout(wait):
                await self._take_thread(whose)
                return await in_thread(job, pool, partial(self._free_thread, whose))
        except TimeoutError:
            # What a stopped job had made ends with it, though its call may go on.
            memory.go_back_to(held)
            return None

    async def _take_thread(self, whose: Parties) -> None:
        if self._may_start(whose):
            self.running.add(whose, 1)
            return
        if full := self._waiting.full(whose, 1, limits.WAITING_SEARCHES):
            raise LimitError(f"{full} has its limit of questions waiting: try again shortly")
        called = asyncio.get_running_loop().create_future()
        self._queue[called] = whose
        self._waiting.add(whose, 1)
        try:
            await called
        except asyncio.CancelledError:
            if not called.cancelled():
                self._free_thread(whose)
            raise
        finally:
            del self._queue[called]
            self._waiting.add(whose, -1)

    def _free_thread(self, whose: Parties) -> None:
        """It goes to the caller with the fewest, and to its connection with the fewest."""
        self.running.add(whose, -1)
        firsts = {
            each: called for called, each in reversed(self._queue.items()) if not called.done()
        }
        if able := list(filter(self._may_start, firsts)):
            places = {called: place for place, called in enumerate(self._queue)}
            chosen = min(able, key=lambda each: (self.running.of(each)[::-1], places[firsts[each]]))
            self.running.add(chosen, 1)
            firsts[chosen].set_result(None)

    def _may_start(self, whose: Parties) -> bool:
        if self.running.total < self._threads:
            return True
        return not (self.running.of(whose)[0] or self.running.full(whose, 1, self._threads))


def stop_time(seconds: float, deadline: float | None) -> float:
    """When work that starts now and may take so long must end."""
    stop = time.monotonic() + seconds
    return stop if deadline is None else min(stop, in_time_for(deadline))


def in_time_for(deadline: float) -> float:
    """When to stop work, so that the answer reaches the caller before its deadline."""
    return deadline - min(0.02 + max(deadline - time.monotonic(), 0) / 5, 0.3)


def _yield_to_the_loop() -> None:
    # Only Linux gives a thread a priority of its own.
    if sys.platform == "linux":
        with contextlib.suppress(PermissionError):
            os.setpriority(os.PRIO_PROCESS, threading.get_native_id(), _NICENESS)
