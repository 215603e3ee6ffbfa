"""What a pod takes of its node, counted as kube-scheduler counts it."""

import math
import sys
from collections.abc import Iterable, Mapping
from typing import TypeVar

from rackfit_server.kubernetes.amounts import Exact, amounts
from rackfit_server.kubernetes.objects.pods import Container, ContainerStatus, PodSpec, PodStatus

K = TypeVar("K")

_NEW = PodStatus()


def pod_requests(spec: PodSpec, status: PodStatus = _NEW) -> dict[str, int]:
    """In millicores, bytes and devices, rounded up, less those that are 0."""
    requests = over_containers(spec, _containers_requests(spec, status))
    for name, value in amounts(spec.resources.limits).items():
        if name not in requests or name.startswith("hugepages-"):
            requests[name] = value
    requests.update(amounts(spec.resources.requests))
    add(requests, amounts(spec.overhead))
    return {sys.intern(name): math.ceil(value) for name, value in requests.items() if value}


def pod_limits(spec: PodSpec) -> dict[str, int]:
    """The sum of the limits that are stated. Overhead adds only to those."""
    most = over_containers(spec, [amounts(each.resources.limits) for each in spec.all_containers])
    most.update(amounts(spec.resources.limits))
    add(most, {name: value for name, value in amounts(spec.overhead).items() if most.get(name)})
    return {name: math.ceil(value) for name, value in most.items()}


def containers_total(spec: PodSpec) -> dict[str, Exact]:
    """What the containers of a new pod request together."""
    return over_containers(spec, [amounts(each.resources.asked) for each in spec.all_containers])


def over_containers(spec: PodSpec, each: Iterable[Mapping[K, Exact]]) -> dict[K, Exact]:
    """The larger of what runs together, and each init container with the sidecars before it.

    `each` has an entry for each init container, and then for each other container.
    """
    running: dict[K, Exact] = {}
    starting: dict[K, Exact] = {}
    inits = spec.init_containers
    for index, own in enumerate(each):
        if index >= len(inits) or is_sidecar(inits[index]):
            add(running, own)
        else:
            _raise_to(starting, {name: value + running.get(name, 0) for name, value in own.items()})
    _raise_to(running, starting)
    return running


def is_sidecar(init_container: Container) -> bool:
    return init_container.restart_policy == "Always"


def add(total: dict[K, Exact], more: Mapping[K, Exact]) -> None:
    for name, value in more.items():
        total[name] = total.get(name, 0) + value


def _containers_requests(spec: PodSpec, status: PodStatus) -> list[dict[str, Exact]]:
    statuses = {
        each.name: each for each in (*status.container_statuses, *status.init_container_statuses)
    }
    infeasible = status.resize == "Infeasible" or any(
        each.type == "PodResizePending" and each.reason.lower() == "infeasible"
        for each in status.conditions
    )
    # Other init containers have ended by the time that a pod can be resized.
    inits = [statuses.get(each.name) if is_sidecar(each) else None for each in spec.init_containers]
    own = [*inits, *(statuses.get(each.name) for each in spec.containers)]
    return [_requests(*pair, infeasible) for pair in zip(spec.all_containers, own, strict=True)]


def _requests(
    container: Container, status: ContainerStatus | None, infeasible: bool
) -> dict[str, Exact]:
    if not (status and status.resources):
        return amounts(container.resources.asked)
    requests = {} if infeasible else amounts(container.resources.asked)
    _raise_to(requests, amounts(status.resources.requests))
    _raise_to(requests, amounts(status.allocated_resources))
    return requests


def _raise_to(total: dict[K, Exact], more: Mapping[K, Exact]) -> None:
    for name, value in more.items():
        total[name] = max(total.get(name, 0), value)
