"""A live copy of a cluster, kept by a thread or by a task."""

import asyncio
import contextlib
import logging
import threading
from collections.abc import Callable, Iterable, Iterator
from typing import Any, Self

from rackfit._resume import Resume
from rackfit._watch import Watch, follow
from rackfit_common.errors import DeadlineExceededError, RackfitError
from rackfit_common.replay import Change, Replay
from rackfit_common.requests import names
from rackfit_common.snapshot import Snapshot
from rackfit_proto.rackfit.v1.cluster_pb2 import Header
from rackfit_proto.rackfit.v1.service_pb2 import WatchResponse

OnChange = Callable[[Change], object]
Goal = Header | Callable[[], object]

_log = logging.getLogger("rackfit")


class _BaseMirror:
    def __init__(self, following: tuple[Resume, OnChange | None]) -> None:
        self._resume, self._on_change = following
        self._on_lost, self._resume.on_lost = self._resume.on_lost, self._lose
        self._timeout = self._resume.timeout
        self._replay = Replay()
        self._lock = threading.Lock()
        self._connected = False
        self._error: RackfitError | None = None
        self._ended = False

    @property
    def connected(self) -> bool:
        """True while the copy is current. Otherwise it is the last that was known."""
        return self._connected

    @property
    def error(self) -> RackfitError | None:
        """Why it is not connected."""
        return self._error

    @property
    def header(self) -> Header:
        """The revision that it holds."""
        return Header.FromString(self._replay.held.header)

    def snapshot(self, nodes: str | Iterable[str] | None = None) -> Snapshot:
        """A copy of one whole revision. Name some nodes to leave out, and not pay for, the rest."""
        with self._lock:
            if not self._replay.held.header:
                raise RackfitError("the mirror holds nothing yet: use it in a `with` block")
            held = self._replay.held.select(None if nodes is None else names(nodes))
        return held.snapshot()

    def _take(self, event: WatchResponse) -> None:
        with self._lock:
            change = self._replay.apply(event)
        if change or event.HasField("heartbeat"):
            self._connected, self._error = True, None
            if change:
                _tell(self._on_change, change)
            self._wake()

    def _lose(self, error: RackfitError) -> None:
        self._connected, self._error = False, error
        _tell(self._on_lost, error)
        self._wake()

    @contextlib.contextmanager
    def _following(self) -> Iterator[None]:
        """Around the reading of events. What ends that is kept, for `wait` to raise."""
        error = RackfitError("the mirror is closed")
        try:
            yield
        except RackfitError as final:
            error = final
        finally:
            self._connected, self._error, self._ended = False, error, True
            self._wake()

    def _reached(self, goal: Goal) -> bool:
        """Raises once the goal can no longer be reached."""
        if isinstance(goal, Header):
            held = self.header
            reached = held.epoch == goal.epoch and held.revision >= goal.revision
        else:
            reached = bool(goal())
        if not reached and self._ended and self._error:
            raise self._error
        return reached

    def _holds_a_snapshot(self) -> bool:
        return bool(self._replay.held.header)

    def _too_late(self) -> RackfitError:
        why = f": {self._error}" if self._error else ""
        return DeadlineExceededError(f"the mirror did not get there in time{why}")

    def _wake(self) -> None:
        raise NotImplementedError


def _tell(callback: Callable[[Any], object] | None, news: object) -> None:
    try:
        if callback:
            callback(news)
    except Exception:
        _log.exception("a mirror's callback failed")


class Mirror(_BaseMirror):
    """A cluster kept current by a thread. Entering it waits for the first snapshot."""

    def __enter__(self) -> Self:
        self._changed = threading.Condition()
        self._watch = Watch(self._resume)
        self._thread = threading.Thread(target=self._run, name="rackfit-mirror", daemon=True)
        self._thread.start()
        with contextlib.ExitStack() as on_failure:
            on_failure.push(self)
            self.wait(self._holds_a_snapshot, timeout=threading.TIMEOUT_MAX)
            on_failure.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        self._watch.close()
        self._thread.join()

    def wait(self, until: Goal, *, timeout: float | None = None) -> None:
        """Wait for a header's revision, or for a test to pass. It is tried after every event."""
        with self._changed:
            limit = min(self._timeout if timeout is None else timeout, threading.TIMEOUT_MAX)
            if not self._changed.wait_for(lambda: self._reached(until), limit):
                raise self._too_late()

    def _run(self) -> None:
        with self._following():
            for event in self._watch:
                self._take(event)

    def _wake(self) -> None:
        with self._changed:
            self._changed.notify_all()


class AsyncMirror(_BaseMirror):
    """A cluster kept current by a task. Entering it waits for the first snapshot."""

    async def __aenter__(self) -> Self:
        self._changed = asyncio.Event()
        self._task = asyncio.create_task(self._run(), name="rackfit-mirror")
        async with contextlib.AsyncExitStack() as on_failure:
            on_failure.push_async_exit(self)
            await self.wait(self._holds_a_snapshot, timeout=threading.TIMEOUT_MAX)
            on_failure.pop_all()
        return self

    async def __aexit__(self, *_: object) -> None:
        self._task.cancel()
        await asyncio.wait([self._task])

    async def wait(self, until: Goal, *, timeout: float | None = None) -> None:
        """Wait for a header's revision, or for a test to pass. It is tried after every event."""
        limit = asyncio.timeout(self._timeout if timeout is None else timeout)
        try:
            async with limit:
                while not self._reached(until):
                    await self._changed.wait()
        except TimeoutError:
            if limit.expired():
                raise self._too_late() from None
            raise

    async def _run(self) -> None:
        with self._following():
            async with contextlib.aclosing(follow(self._resume)) as events:
                async for event in events:
                    self._take(event)

    def _wake(self) -> None:
        self._changed.set()
        self._changed.clear()
