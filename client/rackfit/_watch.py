"""The I/O of a watch: on a thread that blocks, and on an event loop."""

import asyncio
import threading
import time
from collections.abc import AsyncGenerator, Generator
from typing import Any, Generic, Self

import grpc
from google.protobuf.message import Message

from rackfit._replicas import Link
from rackfit._resume import E, Redial
from rackfit._status import translate
from rackfit_common.errors import RackfitError
from rackfit_proto.rackfit.v1.service_pb2 import WatchClustersResponse, WatchResponse


class _Stream(Generic[E]):
    def __init__(self, resume: Redial[E]) -> None:
        self._resume = resume
        self._closed = threading.Event()
        self._call: Any = None
        self._events, self._reading = self._follow(), threading.Lock()

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> E:
        with self._reading:
            return next(self._events)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
        with self._reading:
            self._events.close()

    def close(self) -> None:
        """End the iteration."""
        self._closed.set()
        if self._call is not None:
            self._call.cancel()

    def _follow(self) -> Generator[E, None, None]:
        replicas = self._resume.replicas
        while not self._closed.is_set():
            link, error = replicas.borrow(replicas.addresses[0]), None
            try:
                yield from self._read(link)
            except RackfitError as lost:
                error = lost
            finally:
                failed = error is not None and not self._closed.is_set()
                for channel in replicas.give_back(link, failed=failed):
                    channel.close()
            if error and not self._closed.is_set():
                replicas.check_open()
                self._closed.wait(self._resume.pause_after(error))

    def _read(self, link: Link) -> Generator[E, None, None]:
        resume = self._resume
        call = self._call = link.methods[resume.method](resume.request, metadata=resume.metadata)
        alarm = _Alarm(call, resume.patience)
        try:
            while not self._closed.is_set():
                alarm.set(resume.patience)
                if (event := next(call, None)) is None:
                    raise resume.ended(link.address)
                # Time that the reader spends on an event is not the server's silence.
                alarm.set(None)
                resume.note(event)
                yield event
        except grpc.RpcError as failure:
            if alarm.rang:
                raise resume.silence(link.address) from None
            raise translate(failure, link.address) from failure
        finally:
            alarm.stop()
            call.cancel()


class Watch(_Stream[WatchResponse]):
    """The events of a cluster, across reconnections. Any thread may close it."""


class FleetWatch(_Stream[WatchClustersResponse]):
    """Every cluster's totals, across reconnections. Any thread may close it."""


class _Alarm:
    """Cancels a call that stays silent, since a blocking read takes no timeout."""

    def __init__(self, call: Any, patience: float) -> None:
        self.rang = False
        self._call = call
        self._due: float | None = None
        self._tick = min(patience / 10, 0.25)
        self._stopped = threading.Event()
        threading.Thread(target=self._run, name="rackfit-heartbeat", daemon=True).start()

    def set(self, after: float | None) -> None:
        self._due = None if after is None else time.monotonic() + after

    def stop(self) -> None:
        self._stopped.set()

    def _run(self) -> None:
        while not self._stopped.wait(max(self._tick, 0.01)) and self._call.is_active():
            if (due := self._due) is not None and time.monotonic() > due:
                self.rang = True
                self._call.cancel()


async def follow(resume: Redial[E]) -> AsyncGenerator[E, None]:
    """The events of a stream, across reconnections."""
    replicas = resume.replicas
    while True:
        link, error = replicas.borrow(replicas.addresses[0]), None
        call = link.methods[resume.method](resume.request, metadata=resume.metadata)
        try:
            while True:
                yield await _next_event(call, link.address, resume)
        except RackfitError as lost:
            error = lost
        finally:
            call.cancel()
            for channel in replicas.give_back(link, failed=error is not None):
                await channel.close()
        replicas.check_open()
        await asyncio.sleep(resume.pause_after(error))


async def _next_event(call: Any, address: str, resume: Redial[E]) -> E:
    try:
        async with asyncio.timeout(resume.patience):
            event: E = await call.read()
    except TimeoutError:
        raise resume.silence(address) from None
    except grpc.RpcError as failure:
        raise translate(failure, address) from failure
    except asyncio.CancelledError:
        # Closing a channel cancels its calls in a way that looks like the task's own cancelling.
        if not task_is_cancelled():
            resume.replicas.check_open()
        raise
    if not isinstance(event, Message):
        raise resume.ended(address)
    resume.note(event)
    return event


def task_is_cancelled() -> bool:
    task = asyncio.current_task()
    return bool(task and task.cancelling())
