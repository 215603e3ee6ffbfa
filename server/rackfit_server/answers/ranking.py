"""Choosing among the clusters of a screen: which to judge, and the best of them in order."""

import time
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

from rackfit_common import limits
from rackfit_common.errors import InvalidRequestError
from rackfit_proto.rackfit.v1 import fit_pb2 as pb
from rackfit_proto.rackfit.v1.service_pb2 import ScreenRequest
from rackfit_server.access.callers import CALLER
from rackfit_server.adapters.units import UnitGroup
from rackfit_server.advice.copies import copies
from rackfit_server.advice.trials import Trials
from rackfit_server.answers.bidding import check_bid
from rackfit_server.fit.engine import decide
from rackfit_server.fit.explain.report import report, report_stale
from rackfit_server.fit.supply.supply import Supply
from rackfit_server.model.groups import REPLICAS, Group, unwrapped
from rackfit_server.model.resources import CPU, GPUS
from rackfit_server.model.terms import Requirements, Terms
from rackfit_server.state.cluster import ClusterState
from rackfit_server.work.deadlines import in_shares, share_of

_USUAL_TOP = 10
_NEAREST_FIRST = (
    "undecided",
    "fragmented",
    "full",
    "requirements_unmet",
    "wrong_hardware",
    "stale",
)


def wanted_top(request: ScreenRequest) -> int:
    if request.top > limits.CANDIDATES:
        raise InvalidRequestError.at("top", f"give at most {limits.CANDIDATES:,}")
    if request.rank and request.rank not in pb.Rank.values():
        raise InvalidRequestError.at("rank", "give RANK_MOST_COPIES or RANK_TIGHTEST")
    return request.top or (_USUAL_TOP if request.rank else 0)


def selection(request: ScreenRequest) -> Callable[[ClusterState], bool] | None:
    """Whether a cluster is to be judged. None if all are."""
    caller = CALLER.get()
    if not (request.clusters or request.attributes or caller.clusters is not None):
        return None
    if len(request.clusters) > limits.CLUSTERS:
        raise InvalidRequestError.at("clusters", f"name at most {limits.CLUSTERS:,}")
    if len(request.attributes) > limits.LIST_ITEMS:
        raise InvalidRequestError.at("attributes", f"give at most {limits.LIST_ITEMS}")
    if any(each.ByteSize() > limits.TEXT_LENGTH for each in request.attributes):
        raise InvalidRequestError.at("attributes", f"give at most {limits.TEXT_LENGTH} characters")
    names = set(request.clusters)
    required = Requirements(tuple((each.key, each.value) for each in request.attributes))

    def is_chosen(state: ClusterState) -> bool:
        if (names and state.name not in names) or not caller.may_use(state.name):
            return False
        provider = state.supply.terms.provider
        return not required.attributes or (provider is not None and provider.meets(required))

    return is_chosen


def note_unchecked(
    screen: pb.GroupScreen, group: Group, listed: Mapping[str, ClusterState]
) -> None:
    if not (required := requirements_of(group)):
        return
    by_silence: dict[tuple[bool, ...], list[tuple[str, str]]] = {}
    names = []
    for name in screen.fitting:
        terms = listed[name].supply.terms if name in listed else Terms()
        silent = terms.provider is None, terms.notice is None, terms.knows_audits
        if silent not in by_silence:
            by_silence[silent] = terms.unchecked(required)
        if by_silence[silent]:
            names.append(name)
    screen.unchecked.extend(names)
    for key, value in dict.fromkeys(pair for pairs in by_silence.values() for pair in pairs):
        screen.unchecked_requirements.add(key=key, value=value)


def requirements_of(group: Group) -> Requirements | None:
    group = unwrapped(group)
    return group.asked.requirements if isinstance(group, UnitGroup) else None


def shortlist(
    screen: pb.GroupScreen, request: ScreenRequest
) -> list[tuple[str, pb.Verdict.ValueType]]:
    """The clusters that could be among the best."""
    top, unchecked = wanted_top(request), set(screen.unchecked)
    found = [(name, pb.VERDICT_FITS) for name in sorted(screen.fitting, key=unchecked.__contains__)]
    if request.rank and len(found) >= top:
        return found
    for field in _NEAREST_FIRST:
        verdict = pb.VERDICT_UNDECIDED if field in ("undecided", "stale") else pb.VERDICT_NO_FIT
        found += [(name, verdict) for name in getattr(screen, field)[:top]]
    return found[:top]


class Entrant(NamedTuple):
    """A cluster as a worker may have it."""

    candidate: pb.Candidate
    supply: Supply
    order: Sequence[str]
    why_stale: str

    @classmethod
    def of(
        cls, state: ClusterState, supply: Supply, group: Group, verdict: pb.Verdict.ValueType
    ) -> "Entrant":
        provider = state.info.terms.provider
        candidate = pb.Candidate(
            cluster_name=state.name,
            address=provider.host_uri or state.info.source.origin,
            attributes=provider.attributes,
            verdict=verdict,
        )
        required = requirements_of(group)
        for key, value in supply.terms.unchecked(required) if required else ():
            candidate.unchecked_requirements.add(key=key, value=value)
        why_stale = state.why_stale() if state.stale else ""
        return cls(candidate, supply.copy(), list(state.nodes), why_stale)


def best(
    entrants: Sequence[Entrant], group: Group, request: ScreenRequest, stop: float
) -> list[pb.Candidate]:
    """The entrants come in the order of the shortlist."""
    fitting = [each for each in entrants if each.candidate.verdict == pb.VERDICT_FITS]
    if request.rank:
        _count_copies(fitting, group, share_of(stop, 2))

    def standing(entrant: Entrant) -> tuple[int, ...]:
        candidate, table = entrant.candidate, entrant.supply.table
        unsure = bool(candidate.unchecked_requirements), not candidate.copies
        if request.rank != pb.RANK_TIGHTEST:
            return *unsure, -candidate.copies
        free = (sum(table.figures(name).clip(0).tolist()) for name in (GPUS, CPU))
        return *unsure, candidate.copies, *free

    chosen = [*sorted(fitting, key=standing), *entrants[len(fitting) :]][: wanted_top(request)]
    for entrant, until in in_shares(chosen, stop):
        if request.check_bid or entrant.candidate.verdict != pb.VERDICT_FITS:
            _explain(entrant, group, request.check_bid, until, stop)
    return [each.candidate for each in chosen]


def _count_copies(entrants: Sequence[Entrant], group: Group, stop: float) -> None:
    units = [amount for amount in group.amounts() if amount.resource == REPLICAS]
    for index, (candidate, supply, _, _) in enumerate(entrants):
        if time.monotonic() > stop:
            return
        # Few clusters use their share, so each may take that of several.
        until = share_of(stop, (len(entrants) - index) // 8 + 2)
        candidate.copies = copies(Trials(supply, until).quick(), group, units).number


def _explain(entrant: Entrant, group: Group, bid: bool, until: float, stop: float) -> None:
    candidate, supply, order, why_stale = entrant
    fit = pb.GroupFit(verdict=candidate.verdict)
    if why_stale:
        report_stale(fit, group.name, why_stale)
    elif time.monotonic() > stop:
        return
    elif candidate.verdict != pb.VERDICT_FITS:
        report(fit, decide(supply, group.workload(supply), until))
    if fit.reasons:
        candidate.reason.CopyFrom(fit.reasons[0])
    if bid:
        candidate.bid.CopyFrom(check_bid(supply, order, group, fit, stop))
