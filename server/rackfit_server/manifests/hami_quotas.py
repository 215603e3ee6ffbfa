"""The limits on GPU memory and cores that HAMi reads from a namespace's ResourceQuotas."""

import math
from collections import Counter
from collections.abc import Callable, Sequence

from rackfit_common.free import shares
from rackfit_proto.rackfit.v1.fit_pb2 import REASON_CODE_QUOTA
from rackfit_server.kubernetes.amounts import amount
from rackfit_server.kubernetes.objects import ResourceQuota
from rackfit_server.manifests.context import Context
from rackfit_server.manifests.drafts import Draft
from rackfit_server.manifests.hami import CORES, MEMORY, MIB, Asked, asked_by
from rackfit_server.model import traits
from rackfit_server.model.labels import Pods


def check_share_quotas(namespace: str, drafts: Sequence[Draft], context: Context) -> None:
    """`drafts` are those of the namespace. A percentage is of whichever card it gets."""
    limits = [
        (quota, name, math.floor(amount(name, text)))
        for quota in context.within(ResourceQuota, namespace)
        for name in (MEMORY, CORES)
        if (text := (quota.spec.hard or quota.status.hard).get(f"limits.{name}"))
    ]
    asking = [(d, asked) for d in drafts if limits and (asked := list(asked_by(d.template.spec)))]
    if not asking:
        return
    units = tuple(sorted({draft.unit for draft, _ in asking}))

    def total(size: Callable[[Asked], int]) -> int:
        return context.peak((d.unit, d.pods * _heaviest_stage(asked, size)) for d, asked in asking)

    def memory(card: int) -> int:
        return total(lambda each: each.mib or card * each.percent // 100)

    cards = [
        int(n) for text in context.cluster.values(traits.SHARED_BY_MEMORY) for n in text.split()
    ]
    cores, used = total(lambda each: each.cores), _used(namespace, context)
    needs = {MEMORY: (memory(min(cards)), memory(max(cards))), CORES: (cores, cores)}
    for quota, name, hard in limits:
        (least, most), left = needs[name], max(hard - used[name], 0)
        has = f"of limits.{name}, and ResourceQuota {quota.key} has {left:,} of {hard:,} left"
        if least > left:
            context.refuse(REASON_CODE_QUOTA, f"needs {least:,} {has}", units)
        elif most > left:
            message = f"by the cards that it gets, it needs {least:,} to {most:,} {has}"
            context.unknown_rule(message, units)


def _heaviest_stage(asked: Sequence[Asked], size: Callable[[Asked], int]) -> int:
    stages = Counter[int]()
    for each in asked:
        stages[each.stage] += each.cards * size(each)
    return max(stages.values())


def _used(namespace: str, context: Context) -> dict[str, int]:
    """By running pods and by holds, in MiB and percent."""
    used = Counter[str]()
    for place, pod in context.cluster.pods(Pods((), frozenset([namespace]))):
        for load in shares.load_of(each for each in pod.grants if each.card).values():
            used.update(load)
        meters = [card.meter for card in context.cluster.nodes[place].gpus.cards if card.meter]
        if pod.gpus and meters:
            whole = pod.gpus.each * pod.gpus.replicas
            used[shares.MEMORY] += whole * max(meter.memory for meter in meters)
            used[shares.CORES] += whole * 100
    return {MEMORY: used[shares.MEMORY] // MIB, CORES: used[shares.CORES]}
