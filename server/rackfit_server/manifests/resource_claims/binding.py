"""Finding each pod's claims, and tying together the pods that share one."""

from collections import defaultdict
from collections.abc import Sequence

from rackfit_proto.rackfit.v1.fit_pb2 import (
    REASON_CODE_NOT_ADMITTED,
    REASON_CODE_RESOURCE_CLAIM,
)
from rackfit_server.kubernetes.objects import (
    Namespace,
    ResourceClaim,
    ResourceClaimTemplate,
    ResourceSlice,
)
from rackfit_server.kubernetes.objects.devices import DeviceClaim
from rackfit_server.kubernetes.selectors import terms_of
from rackfit_server.manifests.context import Context, Units
from rackfit_server.manifests.drafts import Draft
from rackfit_server.manifests.resource_claims.charges import charge_of
from rackfit_server.manifests.resource_claims.extended import may_be_served, serve_extended
from rackfit_server.manifests.resource_claims.matching import Matcher
from rackfit_server.manifests.resource_claims.requests import Allocator
from rackfit_server.model import traits
from rackfit_server.model.constraints import Same
from rackfit_server.model.labels import EXISTS, Requirement, equals
from rackfit_server.model.rules import Labelled

# A held pod carries this trait, so its spelling is part of the store's format.
_ALLOCATES = "allocates claim "
"""Followed by a claim of its namespace. Of the pods that share that, it has the devices."""
_ADMIN_LABEL = "resource.kubernetes.io/admin-access"
_MOST_USERS = 256

_Users = dict[Draft, str]
"""Each with what its spec calls the claim."""


def choose_allocators(drafts: list[Draft], context: Context) -> None:
    """Set one pod apart for each shared claim. It comes before anything is added to a draft."""
    for key in _shared(drafts):
        claim = context.existing(ResourceClaim).get(key)
        if not (claim and claim.status.allocation) and _held_at(key, context) is None:
            # A pod that names its node cannot be the one.
            users = _shared(drafts)[key]
            first = min(users, key=lambda d: (bool(d.template.spec.node_name), d.pods > 1))
            if first.pods > 1:
                drafts.insert(drafts.index(first), first := first.take_one())
            first.labels[_trait(key)] = ""


def add_resource_claims(drafts: Sequence[Draft], context: Context) -> None:
    extended = may_be_served(context)
    if not (extended or any(draft.template.spec.resource_claims for draft in drafts)):
        return
    allocator = Allocator(context, len({draft.unit for draft in drafts}) == 1)
    for key, users in _shared(drafts).items():
        _share(key, users, allocator)
    for draft in drafts:
        namespace, units = draft.template.namespace, (draft.unit,)
        for each in draft.template.spec.resource_claims:
            if each.resource_claim_template_name:
                key = f"{namespace}/{each.resource_claim_template_name}"
                if found := context.get(ResourceClaimTemplate, key):
                    _admit(draft, each.name, found.spec.spec.devices, context)
                    allocator.add(draft, each.name, found.spec.spec.devices)
                else:
                    context.missing(ResourceClaimTemplate, key, REASON_CODE_RESOURCE_CLAIM, units)
        if extended:
            serve_extended(draft, allocator)
        _doubt_admin(draft, context)
    allocator.ledger.close()


def _shared(drafts: Sequence[Draft]) -> dict[str, _Users]:
    found: dict[str, _Users] = defaultdict(dict)
    for draft in drafts:
        for each in draft.template.spec.resource_claims:
            if each.resource_claim_name:
                key = f"{draft.template.namespace}/{each.resource_claim_name}"
                found[key].setdefault(draft, each.name)
    return found


def _share(key: str, users: _Users, allocator: Allocator) -> None:
    context, units = allocator.context, tuple(sorted({draft.unit for draft in users}))
    # A claim's spec cannot be changed, so a file's own does not replace one that exists.
    stored = context.existing(ResourceClaim).get(key)
    claim = stored or context.applied(ResourceClaim).get(key)
    if claim is None or context.is_forbidden(ResourceClaim):
        context.missing(ResourceClaim, key, REASON_CODE_RESOURCE_CLAIM, units)
        return
    if claim.metadata.deletion_timestamp:
        context.refuse(REASON_CODE_RESOURCE_CLAIM, f"ResourceClaim {key} is being deleted", units)
    at_once = context.peak((draft.unit, draft.pods) for draft in users)
    if at_once + len(stored.status.reserved_for if stored else ()) > _MOST_USERS:
        message = f"at most {_MOST_USERS} pods can share ResourceClaim {key}"
        context.refuse(REASON_CODE_RESOURCE_CLAIM, message, units)
    first = next((draft for draft in users if _trait(key) in draft.labels), None)
    if first is None:
        _follow(key, users, units, context)
        return
    if not stored:
        _admit(first, users[first], claim.spec.devices, context)
    rules, same_node = allocator.add(first, users[first], claim.spec.devices)
    together = Same(REASON_CODE_RESOURCE_CLAIM, f"sharing ResourceClaim {key}", traits.NAME, key)
    if len({phase.intersection(units) for phase in context.phases} - {frozenset()}) > 1:
        message = f"pods that share ResourceClaim {key} run at different times"
        context.unknown_rule(message, units)
    elif same_node is None and at_once > 1:
        message = f"it turns on which of several pools ResourceClaim {key} is allocated from"
        context.unknown_rule(message, units, together)
    for draft in users if at_once > 1 else ():
        draft.rules += rules if draft is not first else ()
        draft.constraints += [together] if same_node else []


def _follow(key: str, users: _Users, units: Units, context: Context) -> None:
    """The claim has its devices already, or a reservation holds them."""
    claim = context.existing(ResourceClaim).get(key)
    access = f"access to the devices of ResourceClaim {key}"
    given = claim.status.allocation if claim else None
    if not (claim and given):
        node = context.cluster.nodes[_held_at(key, context) or 0].name
        rule = Labelled(REASON_CODE_RESOURCE_CLAIM, access, ((equals(traits.NAME, node),),))
    elif given.node_selector:
        rule = Labelled(REASON_CODE_RESOURCE_CLAIM, access, terms_of(given.node_selector))
        if not claim.status.reserved_for:
            message = f"no pod uses ResourceClaim {key}, so the scheduler may allocate it anew"
            context.unknown_rule(message, units, rule)
            elsewhere = () if _has_pools(context) else (Requirement(traits.CLAIMABLE, EXISTS),)
            rule = rule._replace(terms=(*rule.terms, elsewhere))
    else:
        return
    for draft in users:
        draft.rules.append(rule)


def _has_pools(context: Context) -> bool:
    return bool(context.existing(ResourceSlice)) or not context.is_listed(ResourceSlice)


def _admit(draft: Draft, name: str, claim: DeviceClaim, context: Context) -> None:
    """What the API server does as a claim is created."""
    draft.charges.update(charge_of(claim))
    namespace, units = draft.template.namespace, (draft.unit,)
    if any(wish.admin_access for each in claim.requests for wish in each.wishes.values()):
        found = context.get(Namespace, namespace)
        if not (found or context.is_listed(Namespace)):
            context.unseen(Namespace, f"whether namespace {namespace} allows admin access", units)
        elif not found or found.metadata.labels.get(_ADMIN_LABEL) != "true":
            message = (
                f"its claim {name} asks for admin access, "
                f"so namespace {namespace} needs the label {_ADMIN_LABEL}=true"
            )
            context.refuse(REASON_CODE_NOT_ADMITTED, message, units)


def _doubt_admin(draft: Draft, context: Context) -> None:
    """The scheduler keeps a pod's requests off each other's devices, by rules of their order."""
    matchers = [c.selector for want in draft.wants for c in want.choices]
    if len(draft.wants) > 1 and any(isinstance(each, Matcher) and each.admin for each in matchers):
        message = "rackfit cannot evaluate admin access beside a pod's other requests for devices"
        context.unknown_rule(message, (draft.unit,))


def _trait(key: str) -> str:
    return _ALLOCATES + key.partition("/")[2]


def _held_at(key: str, context: Context) -> int | None:
    namespace, trait = key.partition("/")[0], _trait(key)
    for place, pod in context.cluster.held():
        if pod.namespace == namespace and trait in pod.labels and pod.grants:
            return place
    return None
