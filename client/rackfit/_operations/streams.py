"""The `watch` and `mirror` methods, for either kind of I/O."""

from collections.abc import Callable
from functools import wraps
from typing import Concatenate, ParamSpec, TypeVar

from rackfit._calls import BaseClient
from rackfit._mirror import OnChange
from rackfit._resume import DEFAULT_HEARTBEAT_SECONDS, OnLost, Restart, Resume
from rackfit_common.requests import Seconds
from rackfit_proto.rackfit.v1.cluster_pb2 import Header
from rackfit_proto.rackfit.v1.service_pb2 import WatchClustersRequest, WatchRequest

P = ParamSpec("P")
R = TypeVar("R")
T = TypeVar("T")


def then(
    prepare: Callable[Concatenate[BaseClient, P], T], start: Callable[[T], R]
) -> Callable[Concatenate[BaseClient, P], R]:
    """A method with the arguments of `prepare` and the result of `start`."""

    @wraps(prepare)
    def method(client: BaseClient, /, *args: P.args, **kwargs: P.kwargs) -> R:
        return start(prepare(client, *args, **kwargs))

    return method


def watch(
    client: BaseClient,
    cluster_name: str | None = None,
    *,
    since: Header | None = None,
    full: bool = False,
    heartbeat: Seconds = DEFAULT_HEARTBEAT_SECONDS,
    wait: Seconds = 0,
    on_lost: OnLost | None = None,
) -> Resume:
    """Iterate over a cluster's events: a snapshot, or what changed `since` a header, then deltas.

    It reconnects and resumes for as long as it takes, calling `on_lost` at each failure. Only at
    the start does it give up, if no server has answered within `wait` seconds. With `full`, the
    events have nodes' labels and pods too, and the cluster's objects.
    """
    request = WatchRequest(cluster_name=cluster_name or client.cluster_name, full=full)
    if since is not None:
        request.cluster_name = cluster_name or since.cluster_name
        request.epoch, request.revision = since.epoch, since.revision
    return Resume(client, request, heartbeat, wait, on_lost)


def watch_clusters(
    client: BaseClient,
    *,
    heartbeat: Seconds = DEFAULT_HEARTBEAT_SECONDS,
    wait: Seconds = 0,
    on_lost: OnLost | None = None,
) -> Restart:
    """Iterate over every cluster's totals: all of them, then those that change.

    It reconnects as `watch` does. The next event then has `reset` set, and all are sent again.
    """
    return Restart(client, WatchClustersRequest(), heartbeat, wait, on_lost)


def mirror(
    client: BaseClient,
    cluster_name: str | None = None,
    *,
    full: bool = True,
    heartbeat: Seconds = DEFAULT_HEARTBEAT_SECONDS,
    wait: Seconds = 0,
    on_change: OnChange | None = None,
    on_lost: OnLost | None = None,
) -> tuple[Resume, OnChange | None]:
    """A live copy of a cluster, to use in a `with` block. It reconnects as `watch` does.

    `on_change` runs after each change, the first snapshot included, and holds up the next.
    `full=False` leaves out labels, pods and objects, which makes each change far smaller.
    """
    resume = watch(client, cluster_name, full=full, heartbeat=heartbeat, wait=wait, on_lost=on_lost)
    resume.request.reservation_changes = True
    return resume, on_change
