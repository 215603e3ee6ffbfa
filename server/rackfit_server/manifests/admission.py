"""What the API server does to a pod as it is created."""

from msgspec.structs import replace

from rackfit_proto.rackfit.v1.fit_pb2 import REASON_CODE_NOT_ADMITTED
from rackfit_server.kubernetes.objects import (
    LimitRange,
    Namespace,
    PriorityClass,
    ResourceQuota,
    RuntimeClass,
)
from rackfit_server.kubernetes.objects.pods import PodSpec, Toleration
from rackfit_server.manifests.checks.resources import is_extended, resource_faults
from rackfit_server.manifests.context import Context, Units
from rackfit_server.manifests.kinds.core import WAITED_OUT
from rackfit_server.manifests.limit_ranges import apply_ranges
from rackfit_server.model.terms import PUBLIC_NAMESPACE

_TOP_PRIORITY = 2**31 - 1

_BUILT_IN_CLASSES = {
    "system-cluster-critical": 2_000_000_000,
    "system-node-critical": 2_000_001_000,
}
_POLICIES = (ResourceQuota, LimitRange)


def check_namespace(name: str, context: Context, units: Units) -> None:
    """That it takes pods, and that its policies can be seen."""
    found = context.existing(Namespace).get(name)
    if (
        Namespace in context.withheld
        and name != PUBLIC_NAMESPACE
        and context.hides(Namespace, name)
    ):
        context.unseen(Namespace, "which namespaces exist", units)
    if found and found.metadata.deletion_timestamp:
        context.refuse(REASON_CODE_NOT_ADMITTED, f"its namespace {name} is being deleted", units)
    elif is_new_namespace(name, context):
        if name not in context.applied(Namespace):
            context.missing(Namespace, name, REASON_CODE_NOT_ADMITTED, units)
        return
    unlisted = []
    for kind in _POLICIES:
        if context.hides(kind, name):
            context.unseen(kind, f"the {kind.__name__}s of its namespace", units)
        elif kind.__name__ not in context.known.listed:
            unlisted.append(f"{kind.__name__}s")
    if unlisted:
        note = f"the cluster's {' and '.join(unlisted)} were not checked: the inventory gives none"
        context.notes[note] = None


def is_new_namespace(name: str, context: Context) -> bool:
    return (
        name != PUBLIC_NAMESPACE
        and context.is_listed(Namespace)
        and name not in context.existing(Namespace)
    )


def admit(spec: PodSpec, namespace: str, context: Context, units: Units, checked: bool) -> PodSpec:
    """The pod as it would be stored. `checked` says that its own figures are known to be valid."""
    if ranges := list(context.within(LimitRange, namespace)):
        spec = apply_ranges(spec, ranges, context, units)
    for path, cause in resource_faults(spec) if ranges or not checked else ():
        after = "with the defaults of its namespace's LimitRange, " * bool(ranges)
        context.refuse(REASON_CODE_NOT_ADMITTED, f"{after}spec{path} is invalid: {cause}", units)
        break
    tolerations = spec.tolerations + tuple(
        usual
        for usual in WAITED_OUT
        if not any(
            t.key in ("", usual.key) and t.effect in ("", "NoExecute") for t in spec.tolerations
        )
    )
    if context.known.tolerates_extended_resources:
        tolerations += tuple(
            Toleration(name, "Exists", "", "NoSchedule")
            for container in spec.all_containers
            for name in container.resources.limits
            if is_extended(name)
        )
    name, priority = _priority(spec, context, units)
    spec = replace(spec, tolerations=tolerations, priority_class_name=name, priority=priority)
    return _with_runtime(spec, context, units) if spec.runtime_class_name else spec


def _priority(spec: PodSpec, context: Context, units: Units) -> tuple[str, int]:
    name = spec.priority_class_name
    if not name:
        defaults = [
            (c.value, c.metadata.name) for c in context.all(PriorityClass) if c.global_default
        ]
        value, name = min(defaults, default=(0, ""))
        return name, value
    if found := context.get(PriorityClass, name):
        return name, found.value
    if name not in _BUILT_IN_CLASSES:
        context.missing(PriorityClass, name, REASON_CODE_NOT_ADMITTED, units)
    return name, _BUILT_IN_CLASSES.get(name, _TOP_PRIORITY)


def _with_runtime(spec: PodSpec, context: Context, units: Units) -> PodSpec:
    name = spec.runtime_class_name
    runtime = context.get(RuntimeClass, name)
    if runtime is None:
        context.missing(RuntimeClass, name, REASON_CODE_NOT_ADMITTED, units)
        # It may tolerate anything, and a refusal must stand either way.
        return replace(spec, tolerations=(Toleration(operator="Exists"),))
    nodes = runtime.scheduling
    for key, value in nodes.node_selector.items():
        if spec.node_selector.get(key, value) != value:
            message = f"its nodeSelector on {key} conflicts with that of RuntimeClass {name}"
            context.refuse(REASON_CODE_NOT_ADMITTED, message, units)
    return replace(
        spec,
        overhead=runtime.overhead.pod_fixed,
        node_selector=spec.node_selector | nodes.node_selector,
        tolerations=spec.tolerations + nodes.tolerations,
    )
