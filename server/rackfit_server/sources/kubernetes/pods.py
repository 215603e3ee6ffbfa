"""What a pod takes of its node, counted as kube-scheduler counts it."""

import math
import sys
from collections.abc import Mapping
from typing import NamedTuple

from rackfit_server.sources.kubernetes import hami
from rackfit_server.sources.kubernetes.objects import (
    Container,
    ContainerStatus,
    Exact,
    Pod,
    amount,
    amounts,
)

RESERVATION_LABEL = "rackfit/reservation"
UNIT_LABEL = "rackfit/unit"

Resource = str | hami.Share
_Requests = dict[Resource, Exact]


class PodUsage(NamedTuple):
    """All that is kept of a pod."""

    node: str
    requests: dict[Resource, int]
    claim: tuple[str, int, str] | None
    """A reservation's id, a unit's id and the pod's own."""


def pod_usage(pod: Pod, count_memory_volumes: bool) -> PodUsage | None:
    """None for a pod that holds nothing, because it is unbound or finished."""
    spec = pod.spec
    if not spec.node_name or pod.status.phase.lower() in ("succeeded", "failed"):
        return None
    requests = _containers_requests(pod)
    for name, value in amounts(spec.resources.limits).items():
        requests.setdefault(name, value)
    requests.update(amounts(spec.resources.requests).items())
    _add(requests, amounts(spec.overhead))
    for volume in spec.volumes if count_memory_volumes else ():
        if volume.empty_dir and volume.empty_dir.medium.lower() == "memory":
            _add(requests, {"memory": amount("sizeLimit", volume.empty_dir.size_limit)})
    whole: dict[Resource, int] = {
        sys.intern(name) if isinstance(name, str) else name: math.ceil(value)
        for name, value in requests.items()
        if value
    }
    return PodUsage(sys.intern(spec.node_name), whole, _claim(pod))


def _containers_requests(pod: Pod) -> _Requests:
    """The larger of what runs together, and each init container with the sidecars before it."""
    status = pod.status
    statuses = {
        each.name: each for each in (*status.container_statuses, *status.init_container_statuses)
    }
    infeasible = status.resize.lower() == "infeasible" or any(
        each.type.lower() == "podresizepending" and each.reason.lower() == "infeasible"
        for each in status.conditions
    )
    running: _Requests = {}
    starting: _Requests = {}
    containers = (*pod.spec.init_containers, *pod.spec.containers)
    for index, (container, shares) in enumerate(zip(containers, _shares(pod), strict=True)):
        lasts = (
            index >= len(pod.spec.init_containers) or container.restart_policy.lower() == "always"
        )
        requests = _requests(container, statuses.get(container.name) if lasts else None, infeasible)
        _add(requests, shares)
        if lasts:
            _add(running, requests)
        else:
            _add(requests, running)
            _raise_to(starting, requests)
    _raise_to(running, starting)
    return running


def _requests(container: Container, status: ContainerStatus | None, infeasible: bool) -> _Requests:
    requests: _Requests = {}
    resizable = status and status.resources
    if not (resizable and infeasible):
        # The API server does the same with a limit that has no request; a typed file may not.
        requests.update(amounts(container.resources.limits | container.resources.requests).items())
    if status and status.resources:
        _raise_to(requests, amounts(status.resources.requests))
        _raise_to(requests, amounts(status.allocated_resources))
    return requests


def _shares(pod: Pod) -> list[dict[hami.Share, int]]:
    """HAMi's shares, one entry for each init container and then each other container."""
    count = len(pod.spec.init_containers) + len(pod.spec.containers)
    annotation = pod.metadata.annotations.get(hami.POD_ANNOTATION)
    shares = hami.read_shares(annotation)[:count] if annotation else []
    # Older releases leave init containers out.
    return [{}] * (count - len(shares)) + shares


def _claim(pod: Pod) -> tuple[str, int, str] | None:
    labels = pod.metadata.labels
    reservation, unit = labels.get(RESERVATION_LABEL), labels.get(UNIT_LABEL, "")
    if reservation and unit.isdecimal() and len(unit) <= 10 and int(unit) < 2**32:
        return reservation, int(unit), pod.metadata.uid or pod.key
    return None


_More = Mapping[str, Exact] | Mapping[hami.Share, Exact] | Mapping[Resource, Exact]


def _add(total: _Requests, more: _More) -> None:
    for name, value in more.items():
        total[name] = total.get(name, 0) + value


def _raise_to(total: _Requests, more: _More) -> None:
    for name, value in more.items():
        total[name] = max(total.get(name, 0), value)
