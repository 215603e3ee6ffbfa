"""Ordinary requests, such as nvidia.com/gpu, that a DeviceClass serves where no plugin does."""

from collections.abc import Mapping

from rackfit_server.kubernetes.cel.selectors import Unknown
from rackfit_server.kubernetes.objects import DeviceClass, ResourceSlice
from rackfit_server.kubernetes.requests import pod_requests
from rackfit_server.manifests import hami
from rackfit_server.manifests.context import Context
from rackfit_server.manifests.drafts import Draft
from rackfit_server.manifests.resource_claims.hazards import MOST_DEVICES, hazards
from rackfit_server.manifests.resource_claims.matching import Matcher, Test, tests_of
from rackfit_server.manifests.resource_claims.requests import POOLED, Allocator
from rackfit_server.model import traits
from rackfit_server.model.cards import Counted
from rackfit_server.model.parts import Choice, Want
from rackfit_server.model.resources import GPU_RESOURCE
from rackfit_server.model.rules import Tolerating

_IMPLICIT = "deviceclass.resource.kubernetes.io/"


def may_be_served(context: Context) -> bool:
    return context.is_kubernetes and (
        context.cluster.has_label(traits.CLAIMABLE) or bool(context.existing(ResourceSlice))
    )


def serve_extended(draft: Draft, allocator: Allocator) -> None:
    spec, context = draft.template.spec, allocator.context
    asked = {name: n for name, n in pod_requests(spec).items() if "/" in name and n}
    # HAMi, not the scheduler, places a pod that asks for a share.
    if spec.node_name or any(name.startswith((hami.MEMORY, hami.CORES)) for name in asked):
        return
    classes = _by_resource(context)
    for name, count in asked.items():
        if count <= MOST_DEVICES and (tests := _tests(draft, name, classes, context)) is not None:
            matcher = Matcher(tests, Tolerating(()), unless_advertised=name)
            _serve(draft, name, count, matcher, allocator)


def _by_resource(context: Context) -> dict[str, DeviceClass]:
    """Of several for one resource the newest counts, and then the first by name."""
    by_name = sorted(context.all(DeviceClass), key=lambda each: each.key, reverse=True)
    by_age = sorted(by_name, key=lambda each: each.metadata.creation_timestamp or "~")
    return {c.spec.extended_resource_name: c for c in by_age if c.spec.extended_resource_name}


def _tests(
    draft: Draft, name: str, classes: Mapping[str, DeviceClass], context: Context
) -> tuple[Test, ...] | None:
    found = classes.get(name)
    if name.startswith(_IMPLICIT) and (found := context.get(DeviceClass, name[len(_IMPLICIT) :])):
        message = f"it turns on whether this release of the scheduler serves {name}"
        context.unknown_fact(message, (draft.unit,))
    if found:
        return tests_of(found.spec.selectors)
    unseen = context.is_forbidden(DeviceClass) or not (
        context.is_listed(DeviceClass) or context.existing(DeviceClass)
    )
    if unseen and (GPU_RESOURCE.fullmatch(name) or name.startswith(_IMPLICIT)):
        return (Unknown(f"a DeviceClass may serve it, and {context.remedy(DeviceClass)}"),)
    return None


def _serve(draft: Draft, name: str, count: int, matcher: Matcher, allocator: Allocator) -> None:
    context, survey, cluster = allocator.context, allocator.survey, allocator.context.cluster
    found, spec = survey.findings(matcher), draft.template.spec
    what = f"its request for {name}"
    if not (found.matched or found.unknown or found.pooled):
        return
    draft.served.add(name)
    plugins = [n for n in cluster.nodes if n.allocatable.get(name)] if cluster.lists(name) else []
    if found.pooled or any(name not in node.gpu_resources for node in plugins):
        mixed = "device plugins offer it on some nodes, and claims on others"
        allocator.doubt(draft, what, POOLED if found.pooled else mixed)
        return
    draft.wants_gpus |= found.has_cards
    if not allocator.sees_devices(draft, what):
        return
    allocator.attempts.warn(draft, what, list(hazards(found, count, [], survey)), first=False)
    unsure = {each.place: unknown.cause for each, unknown in found.unknown if each.is_free}
    # Releases differ on whether an init container has devices of its own.
    if any(name in each.resources.limits for each in spec.init_containers):
        unsure |= {each.place: "an init container asks for it" for each in found.matched}
    if unsure:
        allocator.doubt(draft, what, max(unsure.values()), context.avoiding(unsure))
    subject = f"{count} of {name}"
    if plugins:
        # A node has only one of the two. A plugin may give several slots of one card.
        for title in (f"{name} {number + 1}" for number in range(count)):
            choices = Choice(title, Counted(name)), Choice(f"{title} by claim", found.matcher)
            draft.wants.append(Want(subject, choices))
    else:
        draft.wants.append(Want(subject, (Choice(name, found.matcher, count),)))
