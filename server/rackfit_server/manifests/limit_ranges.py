"""LimitRanges: the figures that they fill in, and those that they reject."""

from collections.abc import Iterator, Mapping, Sequence

from msgspec.structs import replace

from rackfit_proto.rackfit.v1 import fit_pb2 as code
from rackfit_server.kubernetes.amounts import Exact, amount, amounts
from rackfit_server.kubernetes.objects import LimitRange
from rackfit_server.kubernetes.objects.pods import Container, PodSpec, Requirements
from rackfit_server.kubernetes.objects.policies import Limit
from rackfit_server.kubernetes.requests import containers_total, pod_limits, pod_requests
from rackfit_server.manifests.context import Context, Units

_Figures = Mapping[str, Exact]


def apply_ranges(
    spec: PodSpec, ranges: Sequence[LimitRange], context: Context, units: Units
) -> PodSpec:
    filled = _filled(spec, ranges)
    for first in range(1, len(ranges)):
        # The API server takes them in no set order.
        if _filled(spec, [*ranges[first:], *ranges[:first]]) != filled:
            message = "its namespace has LimitRanges whose defaults differ, and any may be used"
            context.unknown_rule(message, units)
            return spec
    for each in ranges:
        for limit in each.spec.limits:
            for who, requests, most in _judged(filled, limit.type):
                for breach in _breaches(limit, requests, most):
                    message = f"LimitRange {each.metadata.name} rejects {who}: {breach}"
                    context.refuse(code.REASON_CODE_NOT_ADMITTED, message, units)
                    return filled
    return filled


def _judged(spec: PodSpec, kind: str) -> Iterator[tuple[str, _Figures, _Figures]]:
    """What a limit of this kind applies to, with its requests and its limits."""
    for each in spec.all_containers if kind == "Container" else ():
        own = each.resources
        yield f"container {each.name}", amounts(own.requests), amounts(own.limits)
    if kind == "Pod":
        bare = replace(spec, overhead={})
        zeros = {name: 0 for each in spec.all_containers for name in each.resources.requests}
        yield "the pod", zeros | pod_requests(bare), pod_limits(bare)


def claim_breaches(size: int, ranges: Sequence[LimitRange]) -> Iterator[str]:
    for each in ranges:
        for limit in each.spec.limits:
            if limit.type == "PersistentVolumeClaim":
                for breach in _breaches(limit, {"storage": size}, {"storage": size}):
                    yield f"LimitRange {each.metadata.name} rejects its size: {breach}"


def _filled(spec: PodSpec, ranges: Sequence[LimitRange]) -> PodSpec:
    requests: dict[str, str] = {}
    most: dict[str, str] = {}
    for each in reversed(ranges):
        for limit in each.spec.limits:
            if limit.type == "Container":
                most |= limit.max | limit.default
                requests |= limit.min | limit.max | limit.default | limit.default_request

    def filled(container: Container) -> Container:
        own = container.resources
        resources = Requirements(requests | own.asked, most | own.limits)
        return replace(container, resources=resources)

    return replace(spec.with_containers(filled), resources=_pod_level(spec))


def _pod_level(spec: PodSpec) -> Requirements:
    """The pod's own missing requests are settled before a LimitRange is looked at."""
    own = spec.resources
    if not own.limits:
        return own
    summed = {
        name: f"{-(-value // 1)}{'m' * (name == 'cpu')}"
        for name, value in containers_total(spec).items()
        if name in ("cpu", "memory")
    }
    return Requirements(own.limits | summed | own.requests, own.limits)


def _breaches(limit: Limit, requests: _Figures, most: _Figures) -> Iterator[str]:
    for name, text in limit.min.items():
        least = amount(name, text)
        if name not in requests or min(requests[name], most.get(name, least)) < least:
            yield f"it must request at least {text} of {name}"
    for name, text in limit.max.items():
        if name not in most or max(most[name], requests.get(name, 0)) > amount(name, text):
            yield f"it must have a limit of at most {text} of {name}"
    for name, text in limit.max_limit_request_ratio.items():
        request = requests.get(name, 0)
        if not (request and 0 < most.get(name, 0) <= request * amount("ratio", text)):
            yield f"it must have a limit of {name} that is at most {text} times its request"
