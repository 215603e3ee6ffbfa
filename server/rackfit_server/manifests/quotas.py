"""ResourceQuotas: whether a namespace has enough left for the pods and claims of a file."""

import json
import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from rackfit_common.quantities import format_bytes, format_cpu
from rackfit_proto.rackfit.v1.fit_pb2 import REASON_CODE_QUOTA
from rackfit_server.kubernetes.amounts import Exact, amount, amounts
from rackfit_server.kubernetes.objects import PersistentVolumeClaim, ResourceClaim, ResourceQuota
from rackfit_server.kubernetes.objects.pods import PodSpec
from rackfit_server.kubernetes.requests import pod_limits, pod_requests
from rackfit_server.kubernetes.storage import class_of, size_of
from rackfit_server.manifests import hami
from rackfit_server.manifests.admission import is_new_namespace
from rackfit_server.manifests.checks.resources import HUGEPAGES, OVERCOMMITTED, is_extended
from rackfit_server.manifests.companions import COMPANIONS
from rackfit_server.manifests.context import Context, Units
from rackfit_server.manifests.drafts import Draft
from rackfit_server.manifests.hami_quotas import check_share_quotas
from rackfit_server.manifests.resource_claims.charges import charge_of, is_of_claims
from rackfit_server.manifests.volumes.claims import NewClaim, held_claims
from rackfit_server.model.labels import Labels, Pods, Requirement, Term, matches
from rackfit_server.model.nodes import Allocation

# A held pod's scopes, requests and limits, as JSON. This is part of the store's format.
_CHARGE = "quota charge"
# Likewise, its template's name and the objects that the whole template counts for.
_OBJECTS = "quota objects"
_STATED = {
    f"{figure}{name}": (figure == "limits.", name)
    for name in ("cpu", "memory")
    for figure in ("", "requests.", "limits.")
}
_CLASS = ".storageclass.storage.k8s.io/"
# A quota may also name these without "count/".
_BARE = ("configmaps", "secrets", "services", "replicationcontrollers")
# Kubernetes puts one of each in every namespace.
_IN_EVERY_NAMESPACE = ("configmaps", "serviceaccounts")


class _Charge(NamedTuple):
    """What some pods, claims or other objects count for."""

    scopes: Labels | None
    """None is in no scope at all, not even one that asks for an absence."""
    amounts: Mapping[str, int]
    times: int = 1
    units: Units = ()
    spec: PodSpec | None = None


def check_quotas(
    namespace: str, drafts: Sequence[Draft], claims: Sequence[NewClaim], context: Context
) -> None:
    """`drafts` and `claims` are those of the namespace."""
    quotas = list(context.within(ResourceQuota, namespace))
    if not quotas:
        return
    if context.withheld:
        # What is left of the file's own quota would tell what the namespace uses.
        units = tuple(sorted({draft.unit for draft in drafts}))
        context.unseen(ResourceQuota, "the ResourceQuotas of its namespace", units)
        return
    if hami.is_installed(context):
        check_share_quotas(namespace, drafts, context)
    charges = [_claim_charge(claim) for claim in claims]
    objects, seen = {}, set[str]()
    for unit, template in {draft.unit: draft.template for draft in drafts}.items():
        objects[unit] = own = dict(template.creates)
        # The file's companions count once, however many templates use them.
        for resource in sorted(template.companions.keys() - seen):
            own[resource] = own.get(resource, 0) + template.companions[resource]
            seen.add(resource)
        charges.append(_object_charge(objects[unit], (unit,)))
    for draft in drafts:
        spec = draft.template.spec
        scopes, figures = _scopes(spec), (pod_requests(spec), pod_limits(spec))
        kept = (scopes, *figures, draft.charges)
        draft.labels[_CHARGE] = json.dumps(kept, separators=(",", ":"))
        if creates := objects[draft.unit]:
            draft.labels[_OBJECTS] = json.dumps((draft.template.name, creates))
        counted = _pod_amounts(*figures) | draft.charges
        charges.append(_Charge(scopes, counted, draft.pods, (draft.unit,), spec))
    holds = [pod for _, pod in context.cluster.held() if pod.namespace == namespace]
    held = list(map(_held, holds))
    templates = {(pod.name, pod.labels[_OBJECTS]) for pod in holds if _OBJECTS in pod.labels}
    held += (_object_charge(json.loads(each)[1]) for _, each in templates)
    asked = [f"{namespace}/{name}" for draft in drafts for name in draft.named_claims]
    later = [each for _, each in held_claims(context, asked) if each.namespace == namespace]
    held += map(_claim_charge, later)
    for quota in quotas:
        scope = _scope(quota)
        mine, others = ([c for c in some if _covers(scope, c)] for some in (charges, held))
        _check(quota, mine, others, drafts, context)


def _check(
    quota: ResourceQuota,
    charges: Sequence[_Charge],
    held: Sequence[_Charge],
    drafts: Sequence[Draft],
    context: Context,
) -> None:
    title = f"ResourceQuota {quota.key}"
    for key, text in (quota.spec.hard or quota.status.hard).items():
        for charge in charges if key in _STATED else ():
            if who := _silent(charge.spec, *_STATED[key]):
                message = f"{title} limits {key}, so container {who} must state that figure"
                context.refuse(REASON_CODE_QUOTA, message, charge.units)
        needing = [each for each in charges if each.amounts.get(key)]
        if not needing or (is_of_claims(key) and _scope(quota)):
            continue
        units = tuple(sorted({unit for each in needing for unit in each.units}))
        # Only a pod's own charge ends with the pod.
        need = _total(key, [c for c in needing if c.spec is None])
        need += context.peak((c.units[0], _total(key, [c])) for c in needing if c.spec)
        hard, (used, sure) = math.floor(_amount(key, text)), _used(quota, key, context)
        left = max(hard - used - _total(key, held), 0)
        if need <= left:
            if not sure:
                message = f"it turns on how much of {key} is in use, which {title} does not say yet"
                context.unknown_fact(message, units)
            continue
        has = f"of {key}, and {title} has {_shown(key, left)} of {_shown(key, hard)} left"
        resource = key.removeprefix("count/")
        waits = [
            (d.unit, name) for d in drafts for r, name in d.template.waits_for if r == resource
        ]
        if resource not in COMPANIONS:
            context.refuse(REASON_CODE_QUOTA, f"needs {_shown(key, need)} {has}", units)
        # At best, all that are in use are the file's own.
        elif sure and (least := len({name for _, name in waits})) > max(hard, used):
            waiting = tuple(sorted({unit for unit, _ in waits}))
            context.refuse(REASON_CODE_QUOTA, f"needs {least:,} {has}", waiting)
        else:
            context.unknown_fact(f"by what exists already, it needs up to {need:,} {has}", units)


def _used(quota: ResourceQuota, key: str, context: Context) -> tuple[int, bool]:
    """The least that is in use, and whether that is surely all."""
    stored, namespace = context.existing(ResourceQuota).get(quota.key), quota.metadata.namespace
    if stored and key in stored.status.used and _scope(stored) == _scope(quota):
        return math.ceil(_amount(key, stored.status.used[key])), True
    if is_new_namespace(namespace, context):
        return int(key.removeprefix("count/") in _IN_EVERY_NAMESPACE), True
    scoped = bool(_scope(quota))
    if _CLASS in key or key.endswith(("requests.storage", "persistentvolumeclaims")):
        claims = [
            _claim_charge(NewClaim(namespace, class_of(each) or "", size_of(each)))
            for each in context.existing(PersistentVolumeClaim).values()
            if each.metadata.namespace == namespace and not scoped
        ]
        return _total(key, claims), not scoped and not context.is_forbidden(PersistentVolumeClaim)
    if is_of_claims(key):
        found = context.existing(ResourceClaim).values()
        own = (each.spec.devices for each in found if each.metadata.namespace == namespace)
        return sum(charge_of(each)[key] for each in own), not context.is_forbidden(ResourceClaim)
    if key in _BARE or (key.startswith("count/") and key != "count/pods"):
        return 0, False
    running = context.cluster.pods(Pods((), frozenset([namespace])))
    pods = [_Charge(None, _pod_amounts(pod.requests, {})) for _, pod in running if pod.name]
    known = not scoped and not key.startswith("limits.")
    return (_total(key, pods) if known else 0), known or not pods


def _pod_amounts(requests: Mapping[str, int], most: Mapping[str, int]) -> dict[str, int]:
    found = {"pods": 1, "count/pods": 1}
    for name, value in requests.items():
        if name in OVERCOMMITTED or name.startswith(HUGEPAGES):
            found[name] = found[f"requests.{name}"] = value
        elif is_extended(name):
            found[f"requests.{name}"] = value
    return found | {f"limits.{name}": most[name] for name in OVERCOMMITTED if name in most}


def _object_charge(creates: Mapping[str, int], units: Units = ()) -> _Charge:
    found = {f"count/{name}": count for name, count in creates.items()}
    return _Charge(None, found | {name: creates.get(name, 0) for name in _BARE}, units=units)


def _claim_charge(claim: NewClaim) -> _Charge:
    found = {"requests.storage": claim.size, "persistentvolumeclaims": 1}
    found |= {f"{claim.storage_class}{_CLASS}{key}": value for key, value in found.items()}
    attributes = claim.spec.volume_attributes_class_name
    scopes = {"VolumeAttributesClass": attributes} if attributes else {}
    return _Charge(scopes, found | {"count/persistentvolumeclaims": 1}, claim.copies, claim.units)


def _held(pod: Allocation) -> _Charge:
    if _CHARGE in pod.labels:
        scopes, requests, most, of_claims = json.loads(pod.labels[_CHARGE])
        return _Charge(scopes, _pod_amounts(requests, most) | of_claims, pod.replicas)
    scopes = {"NotTerminating": "", "NotBestEffort": ""}
    return _Charge(scopes, _pod_amounts(pod.requests, pod.requests), pod.replicas)


def _scopes(spec: PodSpec) -> dict[str, str]:
    """The scopes that a pod is in, as labels for a quota's to select."""
    figures = [spec.resources]
    if not (spec.resources.requests or spec.resources.limits):
        figures = [each.resources for each in spec.all_containers]
    asks = any(
        amounts(given).get(name)
        for each in figures
        for given in (each.requests, each.limits)
        for name in ("cpu", "memory")
    )
    ends = spec.active_deadline_seconds is not None
    found = {
        "Terminating" if ends else "NotTerminating": "",
        "NotBestEffort" if asks else "BestEffort": "",
    }
    if spec.priority_class_name:
        found["PriorityClass"] = spec.priority_class_name
    both = spec.affinity.pod_affinity, spec.affinity.pod_anti_affinity
    terms = (t for a in both for t in (*a.required, *(p.pod_affinity_term for p in a.preferred)))
    if any(term.namespaces or term.namespace_selector is not None for term in terms):
        found["CrossNamespacePodAffinity"] = ""
    return found


def _scope(quota: ResourceQuota) -> Term:
    return (
        *(Requirement(name, "Exists") for name in quota.spec.scopes),
        *(
            Requirement(each.scope_name, each.operator, frozenset(each.values))
            for each in quota.spec.scope_selector.match_expressions
        ),
    )


def _covers(scope: Term, charge: _Charge) -> bool:
    if not scope or charge.scopes is None:
        return not scope
    # Each scope is of pods or of claims, and never holds the other.
    of_claims = "persistentvolumeclaims" in charge.amounts
    return matches(scope, charge.scopes) and all(
        (each.key == "VolumeAttributesClass") == of_claims for each in scope
    )


def _silent(spec: PodSpec | None, is_limit: bool, name: str) -> str:
    """The first container that does not state a figure, where the pod as a whole states none."""
    if spec is None or spec.resources.requests or spec.resources.limits:
        return ""
    for each in spec.all_containers:
        if name not in each.resources.limits and (is_limit or name not in each.resources.requests):
            return each.name or "1"
    return ""


def _total(key: str, charges: Sequence[_Charge]) -> int:
    return sum(each.amounts.get(key, 0) * each.times for each in charges)


def _amount(key: str, text: str) -> Exact:
    return amount(_STATED[key][1] if key in _STATED else key, text)


def _shown(key: str, value: int) -> str:
    if key in _STATED and _STATED[key][1] == "cpu":
        return format_cpu(value)
    in_bytes = key.endswith(("memory", "storage")) or HUGEPAGES in key
    return format_bytes(value) if in_bytes else f"{value:,}"
