"""Whether nodes can be drained: what `kubectl drain` would refuse, and a place for each pod."""

import time
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from functools import partial

from rackfit_proto.rackfit.v1 import fit_pb2 as code
from rackfit_proto.rackfit.v1.fit_pb2 import GroupFit
from rackfit_proto.rackfit.v1.service_pb2 import PlanDrainRequest, PlanDrainResponse
from rackfit_server.fit.engine import Decision, decide
from rackfit_server.fit.explain.luck import may_be_missed
from rackfit_server.fit.explain.reasons import add_reason
from rackfit_server.fit.explain.report import report, report_out_of_time
from rackfit_server.fit.supply.supply import Supply
from rackfit_server.manifests.displacing import Displacing
from rackfit_server.model import traits
from rackfit_server.model.groups import Group, rewrapped
from rackfit_server.plans.baseline import COMES_BACK, Baseline, Moves, Spot, owner_kind
from rackfit_server.plans.budgets import Budgets
from rackfit_server.plans.commands import Script, notes_on_steering
from rackfit_server.plans.steps import Steps, arrivals, moves_in, steps_of
from rackfit_server.words import listed
from rackfit_server.work.deadlines import in_shares

# Kinds of pod in one question. A larger drain is placed in batches.
_BATCH = 256
_BEST_FIRST = (code.VERDICT_FITS, code.VERDICT_UNDECIDED, code.VERDICT_NO_FIT)
_UNSTEERED = (
    "The default scheduler places one pod at a time, and could leave some pending. The commands "
    "steer them."
)
_NO_CONTROLLER = "no controller would make it again; --force deletes it for good"
_LOCAL_DATA = "its emptyDir volumes would be lost; --delete-emptydir-data allows it"
_PINNED = "annotated not to be evicted, which kubectl drain ignores"
_UNLISTED = "what runs on the drained nodes is not listed, so no place was sought for it"


class Drains:
    def __init__(self, baseline: Baseline, request: PlanDrainRequest) -> None:
        self._baseline, self._request, self._budgets = baseline, request, Budgets(baseline)

    def plan(self, places: Collection[int], deadline: float) -> PlanDrainResponse:
        baseline, fit, evicted = self._baseline, GroupFit(), evicted_from(self._baseline, places)
        moves, decision = self._judge(fit, places, evicted, deadline)
        notes = [*fit.notes, *self._notes(evicted), *notes_on_steering(baseline, moves)]
        response = PlanDrainResponse(verdict=fit.verdict, reasons=fit.reasons, notes=notes)
        response.nodes.extend(sorted(baseline.nodes[place].name for place in places))
        if fit.verdict == code.VERDICT_FITS:
            script = Script(baseline)
            script.cordon(places)
            if moves and (decision is None or may_be_missed(decision)):
                response.notes.append(_UNSTEERED)
                steps = Steps(moves, {})
                if decision:
                    steps = steps_of(baseline, decision, moves, (), places, deadline)
                moves = steps.moves
                script.carry_out(steps, (), ())
            flags = {
                "--force": any(not baseline.pod(spot).owner for spot in evicted),
                "--delete-emptydir-data": any(map(baseline.has_local_data, evicted)),
            }
            script.drain(places, [flag for flag, needed in flags.items() if needed])
            response.commands.extend(script.lines())
            lost = (spot for spot in evicted if not baseline.pod(spot).owner)
            response.evictions.extend(baseline.move(spot, None) for spot in lost)
        response.moves.extend(baseline.move(*move) for move in moves.items())
        return response

    def plan_each(self, domains: Mapping[str, Sequence[int]], deadline: float) -> PlanDrainResponse:
        """Quick questions come first, so that one hard domain leaves the others their answers."""
        fits = {name: GroupFit() for name in sorted(domains)}
        evicted = {name: evicted_from(self._baseline, places) for name, places in domains.items()}
        for patient in False, True:
            waiting = [name for name, fit in fits.items() if _may_settle(fit)]
            for name, until in in_shares(waiting, deadline):
                if time.monotonic() < deadline:
                    fits[name] = fit = GroupFit()
                    self._judge(fit, domains[name], evicted[name], until if patient else None)
        every = [spot for each in evicted.values() for spot in each]
        response = PlanDrainResponse(notes=self._budgets.notes(every))
        for name, fit in fits.items():
            if not fit.verdict:
                report_out_of_time(fit, "")
            response.losses.add(
                name=name,
                nodes=len(domains[name]),
                verdict=fit.verdict,
                pods=len(replaced(self._baseline, evicted[name])),
                reasons=fit.reasons,
            )
        response.verdict = max((fit.verdict for fit in fits.values()), key=_BEST_FIRST.index)
        return response

    def _judge(
        self, fit: GroupFit, places: Collection[int], evicted: list[Spot], deadline: float | None
    ) -> tuple[Moves, Decision | None]:
        """The moves are given if there is room, whatever else blocks."""
        baseline, room = self._baseline, GroupFit()
        self._add_blocks(fit, places, evicted)
        moves, decision = self._place(room, places, evicted, deadline)
        doubts = [*self._budgets.doubts(evicted), *baseline.unlisted(places)]
        if fit.reasons:
            fit.verdict = code.VERDICT_NO_FIT
        elif doubts and room.verdict == code.VERDICT_FITS:
            fit.verdict = code.VERDICT_UNDECIDED
        else:
            fit.verdict = room.verdict
        if room.verdict == fit.verdict:
            fit.reasons.extend(room.reasons)
        if fit.verdict == code.VERDICT_UNDECIDED:
            for doubt in doubts:
                add_reason(fit, doubt.code, doubt.message)
        for reason in fit.reasons:
            reason.ClearField("unit_ids")
        fit.notes.extend(room.notes)
        return moves, decision

    def _add_blocks(self, fit: GroupFit, places: Collection[int], evicted: list[Spot]) -> None:
        baseline, found = self._baseline, dict[tuple[int, str], list[str]]()
        for spot in evicted:
            for block in self._blocks(spot):
                found.setdefault(block, []).append(baseline.key(spot))
        for (reason, message), pods in found.items():
            add_reason(fit, reason, f"{listed(pods)}: {message}").services.extend(pods)
        for node in (baseline.nodes[place] for place in sorted(places)):
            if ids := sorted({hold.name for hold in node.held}):
                message = f"{node.name}: room there is reserved for {listed(ids)}"
                add_reason(fit, code.REASON_CODE_RESERVED, message)

    def _blocks(self, spot: Spot) -> Iterator[tuple[int, str]]:
        baseline, consent = self._baseline, self._request
        if refusal := self._budgets.refusal(spot):
            yield code.REASON_CODE_DISRUPTION_BUDGET, refusal
        if not (baseline.pod(spot).owner or consent.force):
            yield code.REASON_CODE_NO_CONTROLLER, _NO_CONTROLLER
        if baseline.rules(spot).made_with_node:
            yield code.REASON_CODE_NODE_SELECTOR, COMES_BACK
        if baseline.has_local_data(spot) and not consent.delete_emptydir_data:
            yield code.REASON_CODE_LOCAL_DATA, _LOCAL_DATA

    def _place(
        self, fit: GroupFit, places: Collection[int], evicted: list[Spot], deadline: float | None
    ) -> tuple[Moves, Decision | None]:
        """There is a decision where one question placed them all."""
        baseline, fit.verdict = self._baseline, code.VERDICT_FITS
        if not (teams := baseline.teams(replaced(baseline, evicted))):
            return {}, None
        # The largest go first, while there is most room.
        teams.sort(key=lambda team: _size(baseline, team[0]), reverse=True)
        scratch, moves, notes = baseline.lifted(evicted, places), Moves(), dict[str, None]()
        in_batches = len(teams) > _BATCH
        for start in range(0, len(teams), _BATCH):
            batch = teams[start : start + _BATCH]
            workload = baseline.displacing(batch).workload(scratch)
            decision = decide(scratch, workload, deadline)
            baseline.learn(scratch)
            if decision.verdict != code.VERDICT_FITS:
                if in_batches and decision.verdict == code.VERDICT_NO_FIT:
                    decision = self._refusal(batch, baseline.lifted(evicted, places), deadline)
                report(fit, decision)
                return {}, None
            notes |= dict.fromkeys(workload.notes)
            moves |= moves_in(decision, batch)
            if in_batches:
                for place, pods in arrivals(decision).items():
                    scratch.put(scratch.nodes[place].holding(pods))
        fit.notes.extend(notes)
        return moves, None if in_batches else decision

    def _refusal(
        self, batch: list[list[Spot]], scratch: Supply, deadline: float | None
    ) -> Decision:
        """One batch's refusal proves nothing, unless it stands whatever the others do."""
        workload = self._baseline.displacing(batch).workload(scratch)
        decision = decide(scratch, workload.loosened(), deadline)
        if decision.verdict == code.VERDICT_NO_FIT:
            return decision
        return Decision(code.VERDICT_UNDECIDED, scratch, workload)

    def _notes(self, evicted: list[Spot]) -> list[str]:
        baseline = self._baseline
        notes = self._budgets.notes(evicted)
        going = [spot for spot in evicted if not self._budgets.refusal(spot)]
        notes += [
            f"{each}, so the drain waits for each replacement to be ready"
            for each in self._budgets.exceeded(going)
        ]
        if names := [baseline.key(s) for s in evicted if baseline.rules(s).pinned_by]:
            notes.append(f"{listed(names)}: {_PINNED}")
        if names := [baseline.key(s) for s in evicted if traits.GANG in baseline.pod(s).labels]:
            notes.append(f"{listed(names)}: in a gang, whose other pods may stop or restart")
        return notes


def evicted_from(baseline: Baseline, places: Iterable[int]) -> list[Spot]:
    return [spot for spot in baseline.spots(sorted(places)) if not baseline.stays(spot)]


def replaced(baseline: Baseline, evicted: Iterable[Spot]) -> list[Spot]:
    """Only a StatefulSet waits until a pod has gone before it makes the next."""
    pods = (
        (spot, baseline.pod(spot)) for spot in evicted if not baseline.rules(spot).made_with_node
    )
    return [s for s, p in pods if p.owner and (not p.terminating or owner_kind(p) == "StatefulSet")]


def beside_a_drain(
    supply: Supply, nodes: Iterable[str], groups: Sequence[Group], sees_pods: bool
) -> tuple[Supply, Sequence[Group]]:
    """A private supply with these nodes drained, and groups that must fit beside their pods."""
    baseline, places = Baseline(supply), {supply.index[name] for name in nodes}
    evicted = evicted_from(baseline, places)
    pods = baseline.displacing(baseline.teams(replaced(baseline, evicted)))
    notes = [_UNLISTED] if baseline.unlisted(places) else []
    if pods.templates or notes:
        names = pods.names if sees_pods else ()
        beside = partial(Displacing, templates=pods.templates, names=names, notes=notes)
        groups = [rewrapped(group, beside) for group in groups]
    return baseline.lifted(evicted, places), groups


def _size(baseline: Baseline, spot: Spot) -> tuple[int, int]:
    requests = baseline.pod(spot).requests
    return sum(n for name, n in requests.items() if "/" in name), requests.get("cpu", 0)


def _may_settle(fit: GroupFit) -> bool:
    return not fit.verdict or any(r.code == code.REASON_CODE_OUT_OF_TIME for r in fit.reasons)
