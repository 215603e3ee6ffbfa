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
_LEAST_WAIT_SECONDS = 0.015
_NICENESS = 10


class Workers:
    def __init__(self, count: int) -> None:
        self._pool = ThreadPoolExecutor(count, "search", _yield_to_the_loop)
        self._most, self._jobs = count + limits.WAITING_SEARCHES, 0

    async def run(self, job: Callable[[], T], deadline: float | None, stop: float) -> T | None:
        """The job's result, or None if it is not back in time. It must own the data it uses.

        `stop` is when it should end its search, and `deadline` is the caller's, if any.
        """
        if self._jobs >= self._most:
            raise LimitError(f"{self._most} searches are running or waiting: try again shortly")
        now = time.monotonic()
        give_up = stop + _OVERRUN_SECONDS
        if deadline is not None:
            give_up = min(give_up, (stop + deadline) / 2)
        self._jobs += 1
        try:
            async with asyncio.timeout(max(give_up - now, _LEAST_WAIT_SECONDS)):
                return await asyncio.wrap_future(self._pool.submit(job))
        except TimeoutError:
            return None
        finally:
            self._jobs -= 1

    def close(self) -> None:
        self._pool.shutdown(wait=False, cancel_futures=True)


def _yield_to_the_loop() -> None:
    # Only Linux gives a thread a priority of its own.
    if sys.platform == "linux":
        with contextlib.suppress(PermissionError):
            os.setpriority(os.PRIO_PROCESS, threading.get_native_id(), _NICENESS)
