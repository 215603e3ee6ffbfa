"""What advice may change in a template, and the template after such a change."""

import math
from collections.abc import Iterator

from msgspec.structs import replace

from rackfit_common.quantities import format_bytes, format_cpu
from rackfit_server.kubernetes.amounts import amount, amounts
from rackfit_server.kubernetes.objects.meta import Expression, NodeSelector, NodeTerm
from rackfit_server.kubernetes.objects.pods import (
    Container,
    NodeAffinity,
    PodSpec,
    Requirements,
    Toleration,
)
from rackfit_server.manifests.templates import Template
from rackfit_server.manifests.topology.bonds import KUEUE, VOLCANO
from rackfit_server.model.groups import (
    REPLICAS,
    Amount,
    Edit,
    OtherLabel,
    OtherLevel,
    Resize,
    Tolerate,
)
from rackfit_server.model.resources import CPU, is_bytes

EDITS = (Resize, OtherLabel, OtherLevel, Tolerate)


def amounts_of(unit: int, template: Template) -> Iterator[Amount]:
    spec = template.spec
    if template.scales and template.pods:
        # Only KAI lets the last slice be short.
        sizes = [t.size for t in template.bonds if t.size and t.source in (KUEUE, VOLCANO)]
        yield Amount(unit, REPLICAS, template.pods, step=math.lcm(*sizes))
    added = template.added_containers
    own = [c for c in (*spec.containers, *spec.init_containers) if c.name not in added]
    for part, given in [(None, spec.resources), *((c.name, c.resources) for c in own)]:
        for name, value in amounts(given.asked).items():
            if value and template.pods:
                yield Amount(unit, name, math.ceil(value), part=part)


def unit_of(edit: Edit) -> int:
    assert isinstance(edit, EDITS)
    return edit.amount.unit if isinstance(edit, Resize) else edit.unit


def edited(template: Template, edit: Edit) -> Template:
    spec = template.spec
    match edit:
        case Resize(Amount(resource=name), value) if name == REPLICAS:
            return template.scaled(value)
        case Resize(Amount(resource=name, part=None), value):
            spec = replace(spec, resources=_resized(spec.resources, name, value))
        case Resize(Amount(resource=name, part=part), value):

            def resized(container: Container) -> Container:
                if container.name != part:
                    return container
                return replace(container, resources=_resized(container.resources, name, value))

            spec = spec.with_containers(resized)
        case OtherLabel(_, key, label):
            spec = _relabelled(spec, key, label)
        case OtherLevel(_, old, new):
            bonds = (
                t._replace(level=new) if t.level == old and t.hard else t for t in template.bonds
            )
            return template._replace(bonds=tuple(bond for bond in bonds if bond.level))
        case Tolerate(_, taints):
            more = (Toleration(each.key, "Equal", each.value, each.effect) for each in taints)
            spec = replace(spec, tolerations=(*spec.tolerations, *more))
    return template._replace(spec=spec)


def _resized(given: Requirements, name: str, value: int) -> Requirements:
    """A limit that was the request, or stood for it, follows it."""
    text = (
        format_cpu(value) if name == CPU else format_bytes(value) if is_bytes(name) else str(value)
    )
    request, limit = given.requests.get(name), given.limits.get(name)
    follows = limit is not None and amount(name, request or limit) == amount(name, limit)
    return Requirements(
        given.requests if request is None else given.requests | {name: text},
        given.limits | {name: text} if follows else given.limits,
    )


def _relabelled(spec: PodSpec, key: str, label: str | None) -> PodSpec:
    selector = {k: v for k, v in spec.node_selector.items() if k != key}
    if label is not None and key in spec.node_selector:
        selector[key] = label
    required = spec.affinity.node_affinity.required
    if required:
        terms = []
        for term in required.node_selector_terms:
            kept = tuple(each for each in term.match_expressions if each.key != key)
            named = len(kept) < len(term.match_expressions)
            if named and label is not None:
                kept += (Expression(key, "In", (label,)),)
            terms.append(NodeTerm(kept, term.match_fields))
            if named and not kept and not term.match_fields:
                # The term now asks for nothing, so neither does the affinity.
                terms = []
                break
        required = NodeSelector(tuple(terms)) if terms else None
    affinity = replace(spec.affinity, node_affinity=NodeAffinity(required))
    return replace(spec, node_selector=selector, affinity=affinity)
