"""Narrowing a refusal down to the constraints or pod sets that it needs, by quick proofs."""

from collections.abc import Collection, Sequence

from rackfit_proto.rackfit.v1 import fit_pb2 as code
from rackfit_server.fit.engine import decide
from rackfit_server.fit.explain import wording
from rackfit_server.fit.explain.findings import Findings, examine
from rackfit_server.fit.problem import compile_problem
from rackfit_server.fit.supply.supply import Supply
from rackfit_server.model.constraints import Constraint, Sliced
from rackfit_server.model.resources import CPU, GPUS, MEMORY, is_extended
from rackfit_server.model.workloads import Obstacle, PodSet, Workload
from rackfit_server.words import listed

# Roughly, looks at one node: a few milliseconds.
_WORK = 4_000_000
_NOMINATED = "the room kept for nominated pods"


class Blame:
    def __init__(self, supply: Supply, workload: Workload) -> None:
        self._supply, self._workload = supply, workload

    def other_pods(self, findings: Findings) -> Obstacle | None:
        """For a pod set that does not fit alone, if it would but for where other pods are."""
        pod_set, table = findings.pod_set, self._supply.table
        bars = [(each.code, each.subject) for each in findings.ruled_out if each.by_pods]
        linked = findings.sums.room < findings.sums.bare_room
        if findings.sums.bare_room < pod_set.replicas and (
            not bars or examine(compile_problem(table, [pod_set], None), 0)
        ):
            return None
        causes = bars if findings.sums.bare_room < pod_set.replicas else []
        if linked:
            needed = [(each.code, each.subject) for each in self._needed([pod_set])]
            causes = causes + needed or [(code.REASON_CODE_INSUFFICIENT_RESOURCE, _NOMINATED)]
        subjects = list(dict.fromkeys(subject for _, subject in causes))
        message = wording.too_little_room(subjects, findings.sums.room, pod_set.replicas)
        return Obstacle(causes[0][0], message)

    def conflict(self) -> Obstacle:
        """For pod sets that each fit alone, by their local links."""
        sets = self._workload.pod_sets
        needed = self._needed(sets)
        if not needed or self._workload.monotone:
            sets = self._fewest(_keeping(sets, needed))
        if needed and not is_refused(self._supply, *_keeping(sets, ())):
            owners = [each for each in sets if not set(needed).isdisjoint(each.constraints)]
            subjects = list(dict.fromkeys(each.subject for each in needed))
            room = self._most(sets[0]) if len(sets) == 1 else None
            replicas = sum(each.replicas for each in owners)
            message = wording.too_little_room(subjects, room, replicas)
            if len(sets) > len(owners):
                message += " beside the rest"
            return Obstacle(needed[0].code, message, tuple(each.unit for each in owners))
        message = "each fits alone, but they compete for the same nodes and do not fit together"
        if len({each.unit for each in sets}) == 1:
            message = "its replicas compete for the same nodes, and do not all fit"
        if totals := _totals(sets):
            message += f" (they need {listed(totals)} in all)"
        return Obstacle(code.REASON_CODE_UNITS_CONFLICT, message, tuple(s.unit for s in sets))

    def _needed(self, sets: Sequence[PodSet]) -> list[Constraint]:
        needed = list(dict.fromkeys(each for pod_set in sets for each in pod_set.constraints))
        for constraint in needed[::-1][: self._tries(sets)]:
            rest = [each for each in needed if each is not constraint]
            if is_refused(self._supply, *_keeping(sets, rest)):
                needed = rest
        return needed

    def _fewest(self, sets: Sequence[PodSet]) -> Sequence[PodSet]:
        for pod_set in sets[::-1][: self._tries(sets)]:
            rest = [other for other in sets if other is not pod_set]
            if rest and is_refused(self._supply, *rest):
                sets = rest
        return sets

    def _most(self, pod_set: PodSet) -> int | None:
        """How many replicas fit, or None if quick proofs cannot tell."""
        step = max((c.size for c in pod_set.constraints if isinstance(c, Sliced)), default=1)
        low, high = 0, pod_set.replicas // step - 1
        while low < high:
            middle = (low + high + 1) // 2
            verdict = quick_verdict(self._supply, pod_set._replace(replicas=middle * step))
            if verdict == code.VERDICT_UNDECIDED:
                return None
            low, high = (middle, high) if verdict == code.VERDICT_FITS else (low, middle - 1)
        return low * step

    def _tries(self, sets: Sequence[PodSet]) -> int:
        return _WORK // (len(sets) * (len(self._supply.nodes) + 2000))


def quick_verdict(supply: Supply, *sets: PodSet) -> int:
    """By nodes alone."""
    return decide(supply, Workload("", [each._replace(pools={}) for each in sets])).verdict


def is_refused(supply: Supply, *sets: PodSet) -> bool:
    return quick_verdict(supply, *sets) == code.VERDICT_NO_FIT


def _keeping(sets: Sequence[PodSet], kept: Collection[Constraint]) -> list[PodSet]:
    return [s._replace(constraints=tuple(c for c in s.constraints if c in kept)) for s in sets]


def _totals(sets: Sequence[PodSet]) -> list[str]:
    extended = dict.fromkeys(name for each in sets for name in each.requests if is_extended(name))
    totals = {GPUS: sum(each.gpus.each * each.replicas for each in sets if each.gpus)}
    for resource in *extended, CPU, MEMORY:
        totals[resource] = sum(each.requests.get(resource, 0) * each.replicas for each in sets)
    return [wording.amount(resource, total) for resource, total in totals.items() if total]
