"""All the advice for one group, with the time shared between its parts."""

from collections.abc import Sequence

from rackfit_common import limits
from rackfit_proto.rackfit.v1.advice_pb2 import Count, GroupAdvice, Growth, NodePool, Suggestion
from rackfit_proto.rackfit.v1.fit_pb2 import VERDICT_FITS, VERDICT_UNDECIDED
from rackfit_server.advice.copies import copies
from rackfit_server.advice.growth import grow
from rackfit_server.advice.suggestions import suggestions
from rackfit_server.advice.trials import Most, Trials
from rackfit_server.fit.supply.supply import Supply
from rackfit_server.model.groups import REPLICAS, Amount, Group


def advise(
    advice: GroupAdvice,
    supply: Supply,
    group: Group,
    verdict: int,
    pools: Sequence[NodePool],
    deadline: float,
) -> None:
    """Fill in all but `advice.fit` by a `time.monotonic` deadline. The pools must be checked."""
    trials, workload = Trials(supply, deadline), group.workload(supply)
    condition = ", if the nodes are idle" * supply.terms.usage_unknown
    if lasting := [doubt for doubt in workload.doubts if not doubt.avoidable]:
        condition += f" (but {lasting[0].message})"
    fits = None if verdict == VERDICT_UNDECIDED else verdict == VERDICT_FITS
    growing = fits is False and bool(pools)
    if fits is False:
        part = trials.share(0.3 if pools else 0.7)
        advice.suggestions.extend(suggestions(part, group))
        advice.out_of_time |= part.expired() or bool(part.left_open and not advice.suggestions)

    units = [amount for amount in group.amounts() if amount.resource == REPLICAS]
    if condition and fits is not False:
        found, whole = [Most(0, False)] * len(units), Most(0, False)
    else:
        parts, counting = len(units) + bool(fits), trials.share(0.25 if growing else 1)
        found = [
            _headroom(counting.share(1 / (parts - index)), group, unit, fits)
            for index, unit in enumerate(units)
        ]
        whole = copies(trials, group, units) if fits else Most(0, fits is False)
    # It comes last, since it has a use for all the time that is left.
    if growing:
        grow(advice.growth, trials, group, pools)

    def count(most: Most) -> Count:
        if condition and most.number:
            return Count(most=0, proven=False)
        return Count(most=most.number, proven=most.proven and workload.monotone)

    for unit, most in zip(units, found, strict=True):
        services = workload.names.get(unit.unit, ())
        advice.headroom.add(unit_id=unit.unit, services=services, replicas=count(most))
    advice.copies.CopyFrom(count(whole))
    # A refusal holds whatever is unknown, but a fit does not.
    options: list[Suggestion | Growth] = [*advice.suggestions]
    for option in [*options, advice.growth] if advice.growth.add else options:
        option.message += condition
        option.proven &= not condition and workload.monotone


def _headroom(trials: Trials, group: Group, replicas: Amount, fits: bool | None) -> Most:
    """The most replicas of one unit beside the rest. `fits` is the verdict on them as they are."""
    step = replicas.step
    asked, limit = replicas.asked // step, limits.REPLICAS // step
    high = asked - 1 if fits is False else limit
    number, proven = trials.most(
        lambda number: group.workload(trials.supply, {replicas.unit: number * step}),
        asked if fits else 0,
        high,
    )
    return Most(number * step, proven and number < limit)
