"""The threads that run long searches."""

import asyncio
import contextlib
import os
import sys
import threading
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

from rackfit._errors import LimitError
from rackfit_server import limits

T = TypeVar("T")

# A search stops itself on time, but its last step can be long, and it must then be explained.
_OVERRUN_SECONDS = 0.3
_NICENESS = 10
_PREPARERS = 4


class Workers:
    """A job must own the data that it uses. Its result is None if it is not back in time.

    `deadline` is the caller's, if any. Jobs of bounded length have threads of their own, so that
    they never wait behind searches.
    """

    def __init__(self, searches: int) -> None:
        self._preparing = _Lane(ThreadPoolExecutor(_PREPARERS, "prepare"), _PREPARERS)
        self._searching = _Lane(
            ThreadPoolExecutor(searches, "search", _yield_to_the_loop), searches
        )

    async def prepare(self, job: Callable[[], T], deadline: float | None) -> T | None:
        return await self._preparing.run(job, None if deadline is None else in_time_for(deadline))

    async def search(self, job: Callable[[], T], deadline: float | None, stop: float) -> T | None:
        """`stop` is when the job ends its search."""
        if stop <= time.monotonic():
            return None
        give_up = stop + _OVERRUN_SECONDS
        if deadline is not None:
            give_up = min(give_up, (stop + deadline) / 2)
        return await self._searching.run(job, give_up)

    def close(self) -> None:
        for lane in (self._preparing, self._searching):
            lane.pool.shutdown(wait=False, cancel_futures=True)


class _Lane:
    def __init__(self, pool: ThreadPoolExecutor, threads: int) -> None:
        self.pool, self._most, self._jobs = pool, threads + limits.WAITING_SEARCHES, 0

    async def run(self, job: Callable[[], T], give_up: float | None) -> T | None:
        wait = None if give_up is None else give_up - time.monotonic()
        if wait is not None and wait <= 0:
            return None
        if self._jobs >= self._most:
            raise LimitError(f"{self._most} searches are running or waiting: try again shortly")
        self._jobs += 1
        try:
            async with asyncio.timeout(wait):
                return await asyncio.wrap_future(self.pool.submit(job))
        except TimeoutError:
            return None
        finally:
            self._jobs -= 1


def in_time_for(deadline: float) -> float:
    """When to stop work, so that the answer reaches the caller before its deadline."""
    return deadline - min(0.02 + max(deadline - time.monotonic(), 0) / 5, 0.3)


def share_of(stop: float, searches: int) -> float:
    """When the next of several searches must end, to leave the others as much time."""
    now = time.monotonic()
    return now + (stop - now) / searches


def _yield_to_the_loop() -> None:
    # Only Linux gives a thread a priority of its own.
    if sys.platform == "linux":
        with contextlib.suppress(PermissionError):
            os.setpriority(os.PRIO_PROCESS, threading.get_native_id(), _NICENESS)
