"""When to call Watch again and where to resume, free of I/O."""

import time
from collections.abc import Callable
from typing import Any, Generic, TypeVar

from google.protobuf.message import Message

from rackfit._calls import BaseClient, one_error
from rackfit_common.backoff import Backoff
from rackfit_common.errors import NotFoundError, RackfitError, UnavailableError
from rackfit_common.requests import Seconds, seconds, set_duration
from rackfit_proto.rackfit.v1.cluster_pb2 import SOURCE_KIND_AGENTS
from rackfit_proto.rackfit.v1.service_pb2 import WatchClustersResponse, WatchRequest, WatchResponse

DEFAULT_HEARTBEAT_SECONDS = 5.0
OnLost = Callable[[RackfitError], object]
E = TypeVar("E", bound=Message)

_MISSED_HEARTBEATS = 3
# A proxy that drops a stream reports INTERNAL or UNKNOWN.
_PASSING = {"UNAVAILABLE", "DEADLINE_EXCEEDED", "RESOURCE_EXHAUSTED", "INTERNAL", "UNKNOWN"}


class Redial(Generic[E]):
    """Follows one stream across its connections."""

    method: str

    def __init__(
        self,
        client: BaseClient,
        request: Any,
        heartbeat: Seconds,
        wait: Seconds,
        on_lost: OnLost | None,
    ) -> None:
        set_duration(request.heartbeat, heartbeat)
        self.request, self.metadata = request, client._metadata or None
        self.replicas, self.timeout, self.on_lost = client._replicas, client.timeout, on_lost
        self._silence = _MISSED_HEARTBEATS * seconds(heartbeat)
        self._give_up_at: float | None = time.monotonic() + seconds(wait)
        self._failures: list[RackfitError] = []
        self._backoff = Backoff(first=0.1, longest=3)
        self._fed_by_agents = False
        self._heard = False
        self._whole = False

    @property
    def patience(self) -> float:
        """How long to wait for the next event. A connection or a snapshot may take longer."""
        if self._heard and self._whole:
            return self._silence
        return max(self._silence, self.timeout / len(self.replicas.addresses) / 2)

    def silence(self, address: str) -> RackfitError:
        return UnavailableError(f"{address} sent nothing for {self.patience:.3g} s")

    def ended(self, address: str) -> RackfitError:
        return UnavailableError(f"{address} ended the stream")

    def note(self, event: E) -> None:
        self._heard, self._give_up_at = True, None

    def _caught_up(self) -> None:
        self._failures, self._whole = [], True
        self._backoff.reset()

    def pause_after(self, error: RackfitError) -> float:
        """How long to wait before calling again. Raises if there is no point."""
        # A server that has just restarted knows no such cluster until an agent next reports.
        awaited = isinstance(error, NotFoundError) and self._fed_by_agents and not self._heard
        self._heard = False
        if error.code not in _PASSING and not awaited:
            raise error
        self._failures.append(error)
        tried_all = len(self._failures) >= len(self.replicas.addresses)
        if tried_all and self._give_up_at is not None and time.monotonic() >= self._give_up_at:
            raise one_error(self._failures)
        if self.on_lost and self._give_up_at is None:
            self.on_lost(error)
        if not tried_all:
            return 0.0
        self._failures = []
        return self._backoff.pause()


class Resume(Redial[WatchResponse]):
    """One cluster's events, which go on from the last revision."""

    method = "Watch"
    request: WatchRequest

    def note(self, event: WatchResponse) -> None:
        """Move the point to resume from. Raises if the event does not follow the last."""
        request, header, kind = self.request, event.header, event.WhichOneof("event")
        super().note(event)
        request.cluster_name = header.cluster_name or request.cluster_name
        if kind == "delta" and (
            event.delta.base_revision != request.revision or header.epoch != request.epoch
        ):
            request.epoch, request.revision, self._whole = "", 0, False
            raise UnavailableError("the stream skipped a revision")
        if kind == "chunk" and event.chunk.HasField("info"):
            self._fed_by_agents = event.chunk.info.source.kind == SOURCE_KIND_AGENTS
        if kind == "reset":
            # The reader may have dropped its state, so only a whole snapshot will do from here.
            request.epoch, request.revision, self._whole = "", 0, False
        elif kind in ("delta", "heartbeat") or event.chunk.last:
            request.epoch, request.revision = header.epoch, header.revision
            self._caught_up()


class Restart(Redial[WatchClustersResponse]):
    """Every cluster's totals, which each connection sends afresh."""

    method = "WatchClusters"

    def note(self, event: WatchClustersResponse) -> None:
        super().note(event)
        self._whole = False
        if event.whole:
            self._caught_up()
