"""Each claim's way to a volume: it has one, it gets one at once, or it waits for its first pod."""

from collections.abc import Sequence

from rackfit_common.quantities import approximate_bytes
from rackfit_proto.rackfit.v1 import fit_pb2 as code
from rackfit_server.kubernetes.objects import (
    LimitRange,
    PersistentVolume,
    PersistentVolumeClaim,
    StorageClass,
)
from rackfit_server.kubernetes.storage import LOCAL_PATH, allowed, provisions
from rackfit_server.manifests.context import Context
from rackfit_server.manifests.drafts import Draft
from rackfit_server.manifests.limit_ranges import claim_breaches
from rackfit_server.manifests.volumes.claims import Claim, NewClaim, claims_of, held_claims
from rackfit_server.manifests.volumes.free import FreeVolumes
from rackfit_server.manifests.volumes.provisioning import may_confine
from rackfit_server.manifests.volumes.static import Static
from rackfit_server.manifests.volumes.waiting import bind_with_pods
from rackfit_server.model import traits
from rackfit_server.model.constraints import Apart, Same
from rackfit_server.model.labels import EXISTS, Pods, PodTerm, Requirement

_MOST_SURE_RULES = 8


def add_volumes(drafts: list[Draft], context: Context) -> list[NewClaim]:
    """Gives the claims that would be created. It may split a draft."""
    # It needs numpy, which a command that only reads the file should not wait for.
    from rackfit_server.manifests.volumes.attaching import limit_attachments

    claims = claims_of(drafts, context)
    free_volumes = FreeVolumes(claims, context)
    if _split_off_takers(claims, drafts, free_volumes, context):
        claims = claims_of(drafts, context)
    waiting: dict[str, list[Claim]] = {}
    for claim in claims:
        _mark(claim, context)
        if _waits(claim, free_volumes, context):
            waiting.setdefault(claim.storage_class or "", []).append(claim)
    for name, some in waiting.items():
        storage_class = context.get(StorageClass, name)
        assert storage_class
        bind_with_pods(some, storage_class, free_volumes, context)
    limit_attachments(claims, context)
    new = [claim for claim in claims if not claim.exists]
    _mind_reserved_pools(new, free_volumes, context)
    return [claim.created() for claim in new]


def _mind_reserved_pools(new: Sequence[Claim], free_volumes: FreeVolumes, context: Context) -> None:
    """The scheduler never sums claims against a pool, but what is reserved there must be left."""
    terms = context.cluster.terms
    for name in sorted(terms.reserved & terms.pools.keys()):
        found = context.get(StorageClass, name)
        # Static volumes and a node's disk are held in their own ways.
        if not (found and provisions(found)) or found.provisioner == LOCAL_PATH:
            continue
        own = [c for c in new if c.storage_class == name and not c.given.spec.volume_name]
        # A claim that a reservation will make is charged already.
        again = _held_bytes(name, context) - _held_bytes(name, context, [c.key for c in own])
        need, free = sum(each.size * each.copies for each in own) - again, terms.pools[name]
        if need > free:
            units = tuple(sorted({unit for each in own for unit in each.units}))
            left, needed = approximate_bytes(free), approximate_bytes(need)
            message = f"its claims need {needed} of pool {name}, where reservations leave {left}"
            if free_volumes.free(name):
                context.unknown_fact(message, units)
            else:
                context.refuse(code.REASON_CODE_POOL_FULL, message, units)


def _held_bytes(storage_class: str, context: Context, asked: Sequence[str] = ()) -> int:
    claims = (each for _, each in held_claims(context, asked))
    return sum(each.size * each.copies for each in claims if each.storage_class == storage_class)


def _split_off_takers(
    claims: Sequence[Claim], drafts: list[Draft], free_volumes: FreeVolumes, context: Context
) -> bool:
    """What a shared claim takes once, of a disk or a few volumes, is charged to one pod."""
    split = set()
    for claim in claims:
        found = context.get(StorageClass, claim.storage_class or "")
        if found and claim.is_shared and not claim.given.spec.volume_name:
            rivals = len(claims) > 1 and free_volumes.free(found.metadata.name)
            taker, counted = claim.takers[0], found.provisioner == LOCAL_PATH or rivals
            if counted and taker.pods > 1 and taker not in split:
                split.add(taker)
                drafts.insert(drafts.index(taker), taker.take_one())
    return bool(split)


def _mark(claim: Claim, context: Context) -> None:
    """What holds of a claim, however it comes by its volume."""
    ranges = [] if claim.exists else list(context.within(LimitRange, claim.namespace))
    for breach in claim_breaches(claim.size, ranges):
        message = f"its claim {claim.name} cannot be made: {breach}"
        context.refuse(code.REASON_CODE_NOT_ADMITTED, message, claim.units)
    trait = traits.mounts(claim.name)
    users = Pods((Requirement(trait, EXISTS),), frozenset([claim.namespace]))
    for draft in () if claim.each_pod else claim.drafts:
        draft.labels[trait] = ""
        if "ReadWriteOncePod" in claim.given.spec.access_modes:
            subject = f"the ReadWriteOncePod claim {claim.name}"
            alone = Apart(code.REASON_CODE_VOLUME, subject, PodTerm(traits.CLUSTER, users))
            draft.constraints.append(alone)


def _waits(claim: Claim, free_volumes: FreeVolumes, context: Context) -> bool:
    """Settles any claim that does not wait for its first pod."""
    given, name = claim.given, claim.storage_class
    found = context.get(StorageClass, name or "")
    has_name = not claim.each_pod or claim.drafts[0].template.pod_name is not None
    if has_name and context.is_forbidden(PersistentVolumeClaim):
        context.unseen(PersistentVolumeClaim, f"whether claim {claim.name} exists", claim.units)
    elif given.metadata.deletion_timestamp and claim.exists:
        claim.refuse("is being deleted", context)
    elif given.status.phase == "Lost" and claim.exists:
        claim.refuse("has lost its volume", context)
    elif given.spec.volume_name:
        _bound(claim, free_volumes, context)
    elif name is None:
        context.unseen(StorageClass, "the default StorageClass", claim.units)
    elif name and not found and not context.is_listed(StorageClass):
        context.unseen(StorageClass, f"StorageClass {name}", claim.units)
    elif found and found.volume_binding_mode == "WaitForFirstConsumer":
        if not all(draft.template.spec.node_name for draft in claim.drafts):
            return True
        claim.refuse("waits for the scheduler, which never sees a pod with a nodeName", context)
    elif claim.exists:
        claim.refuse("is not bound, and its class does not wait for a pod", context)
    else:
        _immediate(claim, found, free_volumes, context)
    return False


def _bound(claim: Claim, free_volumes: FreeVolumes, context: Context) -> None:
    spec, name = claim.given.spec, claim.given.spec.volume_name
    volume = context.existing(PersistentVolume).get(name) or context.get(PersistentVolume, name)
    if volume is None:
        context.missing(PersistentVolume, name, code.REASON_CODE_VOLUME, claim.units)
        return
    static, owner = Static.of(volume), volume.spec.claim_ref
    if claim.exists:
        if claim.given.status.phase == "Pending":
            claim.refuse(f"is not yet bound to its volume {name}", context)
    elif claim.copies > 1 or (owner and f"{owner.namespace}/{owner.name}" != claim.key):
        claim.refuse(f"names the volume {name}, which belongs to another claim", context)
    elif volume.status.phase in ("Released", "Failed"):
        claim.refuse(f"names the volume {name}, which is {volume.status.phase}", context)
    elif not owner and free_volumes.is_held(static):
        claim.refuse(f"names the volume {name}, which a reservation holds", context)
    elif not owner and claim.storage_class is None:
        context.unseen(StorageClass, "the default StorageClass", claim.units)
    elif not owner and not (
        static.storage_class == claim.storage_class
        and static.holds(spec, claim.size)
        and set(spec.access_modes) <= set(volume.spec.access_modes)
    ):
        claim.refuse(f"names the volume {name}, which is of another class, size or mode", context)
    _use(claim, static)
    if claim.is_shared and spec.access_modes == ("ReadWriteOnce",) and volume.spec.csi:
        note = (
            f"claim {claim.name} is ReadWriteOnce: pods that land on a second node will not start"
        )
        if any(draft.template.stored for draft in claim.drafts):
            # They run together now, so a plan that parts them would break one.
            subject = f"sharing claim {claim.name}"
            together = Same(code.REASON_CODE_VOLUME, subject, traits.NAME, f"volume {claim.key}")
            context.doubt(code.REASON_CODE_VOLUME, note, claim.units, together)
        context.notes[note] = None


def _use(claim: Claim, static: Static) -> None:
    claim.driver = static.volume.spec.csi.driver if static.volume.spec.csi else ""
    for terms in static.once_bound():
        claim.confine(terms)


def _immediate(
    claim: Claim, storage_class: StorageClass | None, free_volumes: FreeVolumes, context: Context
) -> None:
    """A new claim takes the smallest volume that suits it, with no regard for its pods."""
    taken, likely = free_volumes.take(claim)
    lacking = len(taken) < claim.copies
    if context.is_forbidden(PersistentVolume):
        context.unseen(PersistentVolume, f"the volumes that suit claim {claim.name}", claim.units)
        return
    message = f"its claim {claim.name} is bound at once, perhaps where its pods cannot run"
    places = {static.once_bound() for static in likely}
    if len(places) == 1 and not lacking:
        _use(claim, taken[0])
    elif rules := {claim.rule(terms) for each in places for terms in each}:
        sure = rules if len(rules) <= _MOST_SURE_RULES else ()
        context.unknown_fact(message, claim.units, *sure)
    if not lacking:
        return
    if storage_class and provisions(storage_class):
        claim.driver = storage_class.provisioner
        nodes = allowed(storage_class)
        if may_confine(claim, storage_class, context):
            context.unknown_fact(message, claim.units)
        elif taken:
            context.unknown_fact(message, claim.units, claim.rule(nodes))
        if not taken:
            claim.confine(nodes)
    elif not context.is_listed(PersistentVolume) and (storage_class or not claim.storage_class):
        context.unseen(PersistentVolume, f"the volumes that suit claim {claim.name}", claim.units)
    elif storage_class:
        claim.refuse(f"finds no free volume, and class {claim.storage_class} makes none", context)
    elif claim.storage_class:
        context.missing(StorageClass, claim.storage_class, code.REASON_CODE_VOLUME, claim.units)
    else:
        claim.refuse("finds no free volume, and has no class to make one", context)
