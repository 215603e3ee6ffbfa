"""All the advice for one group, with the time shared between its parts."""

from collections.abc import Sequence

from rackfit_proto.rackfit.v1.advice_pb2 import Count, GroupAdvice, NodePool
from rackfit_proto.rackfit.v1.fit_pb2 import VERDICT_FITS, VERDICT_UNDECIDED
from rackfit_server.advice.copies import copies
from rackfit_server.advice.growth import grow
from rackfit_server.advice.headroom import headroom
from rackfit_server.advice.suggestions import suggestions
from rackfit_server.advice.trials import Most, Trials
from rackfit_server.fit.engine import Decision
from rackfit_server.fit.group import Group
from rackfit_server.fit.supply import Supply

_IF_IDLE = ", if the nodes are idle"


def advise(
    advice: GroupAdvice,
    supply: Supply,
    group: Group,
    decision: Decision,
    pools: Sequence[NodePool],
    deadline: float,
) -> None:
    """Fill in all but `advice.fit` by a `time.monotonic` deadline. The pools must be checked."""
    trials, unsure = Trials(supply, deadline), supply.terms.usage_unknown
    fits = None if decision.verdict == VERDICT_UNDECIDED else decision.verdict == VERDICT_FITS
    if fits is False:
        advice.suggestions.extend(suggestions(trials.share(0.4 if pools else 0.7), group))
        if pools:
            grow(advice.growth, trials.share(0.7), group, pools)

    if unsure and fits:
        found, whole = [Most(0, False)] * len(group.units), Most(0, False)
    else:
        parts = len(group.units) + bool(fits)
        found = [
            headroom(trials.share(1 / (parts - index)), group, index, fits)
            for index in range(len(group.units))
        ]
        whole = copies(trials, group) if fits else Most(0, fits is False)
    for unit, most in zip(group.units, found, strict=True):
        services = group.services.get(unit.id, ())
        advice.headroom.add(unit_id=unit.id, services=services, replicas=_count(most, unsure))
    advice.copies.CopyFrom(_count(whole, unsure))
    if unsure:
        _hedge(advice)


def _count(most: Most, usage_unknown: bool) -> Count:
    if usage_unknown and most.number:
        return Count(most=0, proven=False)
    return Count(most=most.number, proven=most.proven)


def _hedge(advice: GroupAdvice) -> None:
    """A refusal holds whatever is in use, but a fit does not."""
    for suggestion in advice.suggestions:
        suggestion.message += _IF_IDLE
        suggestion.proven = False
    if advice.growth.add:
        advice.growth.message += _IF_IDLE
        advice.growth.proven = False
