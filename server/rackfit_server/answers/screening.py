"""Screen: one question about every cluster."""

import time
from collections.abc import Iterable, Mapping, Sequence
from functools import partial

import numpy as np

from rackfit_common import limits
from rackfit_common.errors import InvalidRequestError
from rackfit_proto.rackfit.v1 import fit_pb2
from rackfit_proto.rackfit.v1.fit_pb2 import GroupFit, GroupScreen
from rackfit_proto.rackfit.v1.service_pb2 import ScreenRequest, ScreenResponse
from rackfit_server.answers.asks import Ask, read_ask
from rackfit_server.answers.current_fleet import CurrentFleet
from rackfit_server.answers.fitting import Fitting
from rackfit_server.answers.ranking import (
    Entrant,
    best,
    note_unchecked,
    requirements_of,
    selection,
    shortlist,
    wanted_top,
)
from rackfit_server.answers.workers import Workers
from rackfit_server.fit import fleet as outcome
from rackfit_server.fit.engine import Decision, decide
from rackfit_server.fit.explain.report import report
from rackfit_server.fit.fleet import Fleet
from rackfit_server.fit.kernel import layout
from rackfit_server.fit.kernel.layout import Ints
from rackfit_server.fit.roster import Roster
from rackfit_server.fit.supply.supply import Supply
from rackfit_server.model.filters import Filter
from rackfit_server.model.groups import Group
from rackfit_server.state.clusters import Clusters
from rackfit_server.state.encoding import embed
from rackfit_server.work.deadlines import in_shares, share_of
from rackfit_server.work.memory_budget import need
from rackfit_server.work.turns import in_turns

_LISTS = {
    layout.FITS: GroupScreen.FITTING_FIELD_NUMBER,
    layout.FULL: GroupScreen.FULL_FIELD_NUMBER,
    layout.FRAGMENTED: GroupScreen.FRAGMENTED_FIELD_NUMBER,
    layout.WRONG_HARDWARE: GroupScreen.WRONG_HARDWARE_FIELD_NUMBER,
    outcome.REQUIREMENTS_UNMET: GroupScreen.REQUIREMENTS_UNMET_FIELD_NUMBER,
    outcome.STALE: GroupScreen.STALE_FIELD_NUMBER,
    layout.OPEN: GroupScreen.UNDECIDED_FIELD_NUMBER,
    outcome.UNKNOWN: GroupScreen.UNDECIDED_FIELD_NUMBER,
}
_LENGTH_DELIMITED = 2
_TAGS = np.zeros(outcome.VACANT + 1, np.uint8)
_TAGS[list(_LISTS)] = [field << 3 | _LENGTH_DELIMITED for field in _LISTS.values()]
_REFUSALS = {
    fit_pb2.ReasonCode.Value(f"REASON_CODE_{name}"): refusal
    for refusal, names in {
        layout.FRAGMENTED: "FRAGMENTED GPUS_MIXED GPUS_STRANDED TOO_FEW_RDMA_NODES UNITS_CONFLICT "
        "TOPOLOGY",
        layout.WRONG_HARDWARE: "NO_SUCH_GPU TOO_FEW_GPUS GPUS_FILTERED NO_SUCH_CPU NO_SUCH_POOL "
        "NO_NODE_WITH_CLASS NO_RDMA WRONG_FABRIC FABRIC_UNKNOWN NO_LEASED_IPS NODE_SELECTOR "
        "NO_SUCH_RESOURCE",
        outcome.REQUIREMENTS_UNMET: "ATTRIBUTE_MISSING SIGNATURE_MISSING RECLAMATION_WINDOW "
        "NOT_ADMITTED",
    }.items()
    for name in names.split()
}
"""Any other code means that the cluster is full."""
# Frozen, a worker's own, and joined in one table.
_COPIES_OF_A_FLEET, _BYTES_A_SUPPLY = 3, 4096
_LEAST_RANKING_SECONDS = 0.05

_Pass = tuple[Roster, list[Ints], Mapping[str, Supply] | None]
"""The names, each group's outcomes, and any private supplies, or None if out of time."""


class Screening:
    def __init__(self, clusters: Clusters, workers: Workers, fitting: Fitting) -> None:
        self._clusters, self._workers, self._fitting = clusters, workers, fitting
        self._fleet = CurrentFleet(clusters)

    async def screen(
        self, request: ScreenRequest, deadline: float | None
    ) -> ScreenResponse | bytes:
        """Where the lists are all of the answer, it stays encoded."""
        ask = await read_ask(request, self._workers)
        self._clusters.check_in_contact()
        if len(request.explain) > limits.EXPLAINED_CLUSTERS:
            raise InvalidRequestError.at("explain", f"name at most {limits.EXPLAINED_CLUSTERS}")
        explained = {name: self._clusters.get(name) for name in request.explain}
        is_chosen, top, listed = selection(request), wanted_top(request), self._clusters.listed
        stop = ask.stop_time(deadline)
        roster, outcomes, supplies = await (
            self._pass_with_filter(ask, ask.devices, deadline)
            if ask.devices
            else self._pass(ask, deadline)
        )
        if is_chosen:
            others = [not (name in listed and is_chosen(listed[name])) for name in roster.by_place]
            for found in outcomes:
                found[np.array(others, np.bool_)] = outcome.VACANT
        # An outcome is below 256, and a search of bytes is far quicker than numpy's `in`.
        if supplies is not None and layout.OPEN in b"".join(map(np.ndarray.tobytes, outcomes)):
            until = share_of(stop, 2) if top else stop
            await self._settle_open(ask, roster.by_place, outcomes, supplies, deadline, until)
        parts = [ScreenResponse(warnings=ask.warnings).SerializeToString()] if ask.warnings else []
        for group, found in zip(ask.groups, outcomes, strict=True):
            name = embed(GroupScreen.NAME_FIELD_NUMBER, group.name.encode())
            lists = roster.in_lists(found, _TAGS)
            parts.append(embed(ScreenResponse.GROUPS_FIELD_NUMBER, name + lists))
        encoded = b"".join(parts)
        if not (is_chosen or top or explained or any(map(requirements_of, ask.groups))):
            return encoded
        response = ScreenResponse.FromString(encoded)
        for group, screen in zip(ask.groups, response.groups, strict=True):
            note_unchecked(screen, group, listed)
        for index, screen in enumerate(response.groups if top else ()):
            until = share_of(stop, len(ask.groups) - index + bool(explained))
            await self._rank(screen, ask.groups[index], request, supplies or {}, deadline, until)
        async for state in in_turns(explained.values()):
            fits = [screen.explained[state.name] for screen in response.groups]
            rest = ask._replace(budget=max(stop - time.monotonic(), 0))
            supply = None if supplies is None else supplies.get(state.name) or state.supply
            await self._fitting.judge(state, supply, rest, deadline, fits)
        return response

    async def _rank(
        self,
        screen: GroupScreen,
        group: Group,
        request: ScreenRequest,
        supplies: Mapping[str, Supply],
        deadline: float | None,
        stop: float,
    ) -> None:
        entrants, size = [], 0
        async for name, verdict in in_turns(shortlist(screen, request)):
            if state := self._clusters.listed.get(name):
                supply = supplies.get(name) or state.supply
                entrants.append(Entrant.of(state, supply, group, verdict))
                need("entrants", size := size + entrants[-1].supply.size)
        # With the budget spent, the candidates still go out, with what is quick to find.
        stop = max(stop, time.monotonic() + _LEAST_RANKING_SECONDS)
        job = partial(best, entrants, group, request, stop)
        screen.candidates.extend(await self._workers.search(job, deadline, stop) or ())

    async def _pass(self, ask: Ask, deadline: float | None) -> _Pass:
        fleet = await self._fleet.get()
        if quick := fleet.quickly(ask.groups):
            return *quick, {}
        twin = fleet.copy()
        late = [twin.unjudged() for _ in ask.groups]
        judged = await self._workers.prepare(lambda: list(map(twin.screen, ask.groups)), deadline)
        return twin.roster(), judged or late, {} if judged else None

    async def _pass_with_filter(self, ask: Ask, allowed: Filter, deadline: float | None) -> _Pass:
        """A filter changes what every node offers, so it needs a fleet of its own."""
        frozen = await self._frozen(list(self._clusters.listed))
        supplies: dict[str, Supply] = {}

        def judge() -> list[Ints]:
            for name, (supply, _) in frozen.items():
                supplies[name] = supply.copy()
                supplies[name].restrict(allowed)
            return list(map(Fleet.of(frozen, allowed).screen, ask.groups))

        late = [outcome.STALE if stale else layout.OPEN for _, stale in frozen.values()]
        if judged := await self._workers.prepare(judge, deadline):
            return Roster(list(frozen)), judged, supplies
        return Roster(list(frozen)), [np.array(late, np.int64) for _ in ask.groups], None

    async def _settle_open(
        self,
        ask: Ask,
        names: Sequence[str],
        outcomes: list[Ints],
        supplies: Mapping[str, Supply],
        deadline: float | None,
        stop: float,
    ) -> None:
        """Search the clusters that the pass left open, writing each outcome as it is found."""
        asked = [
            (group, found, place)
            for group, found in zip(ask.groups, outcomes, strict=True)
            for place in np.flatnonzero(found == layout.OPEN).tolist()
        ]
        frozen = await self._frozen({names[place] for *_, place in asked} - supplies.keys())
        given = {name: supply for name, (supply, _) in frozen.items()} | dict(supplies)
        cases = [(*case, given[name]) for case in asked if (name := names[case[2]]) in given]

        def search() -> None:
            # Quickly first, then twice, so that time which easy clusters leave goes to hard ones.
            for patient in False, True, True:
                left = [case for case in cases if case[1][case[2]] == layout.OPEN]
                for (group, found, place, shared), until in in_shares(left, stop):
                    if time.monotonic() > stop:
                        return
                    workload = group.workload(supply := shared.copy())
                    found[place] = _outcome(decide(supply, workload, until if patient else None))

        await self._workers.search(search, deadline, stop)

    async def _frozen(self, names: Iterable[str]) -> dict[str, tuple[Supply, bool]]:
        """The supply of each cluster that is still there, and whether it is stale."""
        found, size = {}, 0
        async for name in in_turns(names):
            if state := self._clusters.listed.get(name):
                found[name] = state.supply.frozen(), state.stale
                size += state.supply.size + _BYTES_A_SUPPLY
                need("fleet", _COPIES_OF_A_FLEET * size)
        return found


def _outcome(decision: Decision) -> int:
    if not decision.settled:
        return layout.OPEN
    if decision.verdict != fit_pb2.VERDICT_NO_FIT:
        unknown = decision.doubts or decision.supply.terms.usage_unknown
        return outcome.UNKNOWN if unknown else layout.FITS
    fit = GroupFit()
    report(fit, decision)
    codes = {reason.code for reason in fit.reasons}
    worst = max(_REFUSALS.get(code, layout.FULL) for code in codes)
    undeclared = fit_pb2.REASON_CODE_CAPABILITY_MISSING in codes and worst != layout.WRONG_HARDWARE
    return outcome.REQUIREMENTS_UNMET if undeclared else worst
