"""Deciding whether a workload fits a supply."""

from collections.abc import Iterator, Sequence
from functools import partial

from rackfit_proto.rackfit.v1.fit_pb2 import (
    REASON_CODE_RULE_UNKNOWN,
    VERDICT_FITS,
    VERDICT_NO_FIT,
    VERDICT_UNDECIDED,
    Verdict,
)
from rackfit_server.fit import mixing
from rackfit_server.fit.kernel import layout as at
from rackfit_server.fit.kernel.binding import charge
from rackfit_server.fit.parts.placing import place_wants
from rackfit_server.fit.problem import Problem, hardest_first, problem_of, rows_of
from rackfit_server.fit.stages import attempt, part_of
from rackfit_server.fit.supply.supply import Supply
from rackfit_server.fit.verify import Binding, Surroundings, is_valid
from rackfit_server.model import traits
from rackfit_server.model.parts import NO_GRANTS, Grant, Granted
from rackfit_server.model.records import Record
from rackfit_server.model.workloads import Doubt, PodSet, Workload

# How many more nodes a fit looks at for a tidier placement, once it has one.
_PATIENCE = 256

_VERDICTS = (VERDICT_FITS, VERDICT_UNDECIDED, VERDICT_NO_FIT, VERDICT_NO_FIT)


class Decision(Record, frozen=True):
    verdict: Verdict.ValueType
    """About capacity and requirements. It takes unknown usage to be none."""
    supply: Supply
    workload: Workload
    pod_sets: Sequence[PodSet] = ()
    """The workload's, in the order that `placed` refers to."""
    placed: Sequence[int] = ()
    """Pod set, node, slot and replicas, for one row after another."""
    stage: int = at.BOUNDS
    doubts: Sequence[Doubt] = ()
    """Why it is undecided. With none, more time may decide it."""
    problem: Problem | None = None
    granted: Granted = NO_GRANTS
    """The devices on each node where some pod set has wants."""

    @property
    def settled(self) -> bool:
        return self.verdict != VERDICT_UNDECIDED or bool(self.doubts)

    def rows(self) -> Iterator[tuple[int, int, int, int]]:
        fields = iter(self.placed)
        return zip(fields, fields, fields, fields, strict=True)

    def nodes_down(self) -> list[str]:
        """Those of its placement that are not ready. Only Kubernetes lets a pod onto one."""
        if self.supply.terms.kubernetes is None or not self.supply.has_label(traits.DOWN):
            return []
        used = (self.supply.nodes[place] for _, place, _, _ in self.rows())
        return sorted({node.name for node in used if traits.DOWN in node.labels})

    def bindings(self) -> list[Binding]:
        table, sets = self.supply.table, self.pod_sets
        return [
            Binding(
                which,
                table.nodes[node],
                table.kinds[table.gpus[0, slot, node]] if sets[which].gpus else (),
                replicas,
            )
            for which, node, slot, replicas in self.rows()
        ]


def decide(
    supply: Supply, workload: Workload, deadline: float | None = None, tidy: bool = False
) -> Decision:
    """Decide by a `time.monotonic` deadline. With none, try only what is quick.

    `tidy` looks at every node for the best placement, which never changes the verdict.
    """
    if workload.doubts:
        return _despite_doubts(supply, workload, deadline, tidy)
    if workload.phases:
        return _phase_by_phase(supply, workload, deadline, tidy)
    terms, pools = supply.terms, workload.in_pools()
    if (
        workload.obstacles
        or (pools and terms.short_of(pools))
        or (workload.requirements and not terms.meet(workload.requirements))
    ):
        return Decision(VERDICT_NO_FIT, supply, workload)
    pod_sets, mixes, wanting = hardest_first(workload.pod_sets), False, False
    if not pod_sets:
        return Decision(VERDICT_FITS, supply, workload)
    given = supply
    for each in pod_sets:
        if each.wants:
            wanting = True
        if each.gpus and each.gpus.mixed and not mixes:
            supply, mixes = mixing.as_seen_by(supply, pod_sets), True
    patience = len(supply.nodes) if tidy else _PATIENCE
    if wanting:
        outcome, placed, granted = place_wants(
            supply, pod_sets, deadline, partial(attempt, supply, patience)
        )
        stage, problem = at.SEARCH, None
    else:
        problem, granted = problem_of(supply, pod_sets), NO_GRANTS
        outcome, stage, placed = attempt(supply, patience, problem, deadline, None)
    decision = Decision(
        _VERDICTS[outcome], supply, workload, pod_sets, placed, stage, (), problem, granted
    )
    if stage >= at.SEARCH and outcome == at.FITS and not _is_valid(decision, supply):
        return decision._replace(verdict=VERDICT_UNDECIDED, placed=())
    if mixes and outcome > at.OPEN and mixing.could_split(supply):
        return _across_kinds(given, workload, deadline, tidy)
    return decision


def _across_kinds(
    supply: Supply, workload: Workload, deadline: float | None, tidy: bool
) -> Decision:
    """For pod sets that do not fit while each keeps to one kind of GPU on a node."""
    by_card = decide(supply, mixing.card_by_card(supply, workload), deadline, tidy)
    if by_card.verdict != VERDICT_NO_FIT:
        return by_card
    # It is explained as it was asked: card by card, a pod set may seem not to fit even alone.
    refusal = Decision(VERDICT_NO_FIT, supply, workload)
    if not mixing.hides_busy_cards(supply):
        return refusal
    if counted := mixing.by_unions(supply, workload):
        decision = decide(supply, counted, deadline, tidy)
        if decision.verdict == VERDICT_NO_FIT:
            return refusal
        if not any(mixing.names_mixed_cards(each.node) for each in decision.bindings()):
            return decision
    return Decision(VERDICT_UNDECIDED, supply, workload, doubts=[mixing.BUSY_UNKNOWN])


def recheck(decision: Decision, now: Supply) -> Decision | None:
    """A placement from a private copy, on its nodes as they are now, or None if it fails there."""
    supply = decision.supply
    mixes = any(each.gpus and each.gpus.mixed for each in decision.pod_sets)
    for then in {place: supply.nodes[place] for _, place, _, _ in decision.rows()}.values():
        node = now.nodes[now.index[then.name]] if then.name in now.index else None
        if node is None or node.gpus.skus != then.gpus.skus:
            return None
        # Limits by unions of kinds were worked out from the node as it was.
        if mixes and len(node.gpus.skus) > 1 and node.gpus != then.gpus:
            return None
        if node is not then:
            supply.put(node)
            decision = decision._replace(problem=None)
    return decision if _is_valid(decision, now) else None


def _is_valid(decision: Decision, now: Supply) -> bool:
    view, bindings, workload = decision.supply.table.view, decision.bindings(), decision.workload
    repelling = {
        place
        for each in decision.pod_sets
        for _, places in now.pod_index.repelling(each.labels)
        for place in places
    }
    around = Surroundings(now.nodes, now.terms, view, [now.nodes[place] for place in repelling])
    return is_valid(
        around, workload._replace(pod_sets=decision.pod_sets), bindings, decision.granted
    )


def occupy(decision: Decision) -> None:
    """Take a placement just made out of a scratch supply's arrays and pools, but not its nodes."""
    supply, problem = decision.supply, decision.problem
    assert problem
    charge(supply.table.arrays, problem.asked, rows_of(decision.placed))
    supply.terms = supply.terms.less(decision.workload.in_pools())


def _despite_doubts(
    supply: Supply, workload: Workload, deadline: float | None, tidy: bool
) -> Decision:
    doubts, hopeful = workload.doubts, workload._replace(doubts=())
    sure = None
    if all(doubt.avoidable for doubt in doubts):
        cautious = hopeful._replace(pod_sets=[_cautious(s, doubts) for s in workload.pod_sets])
        sure = decide(supply, cautious, deadline and part_of(deadline, 1 / 2), tidy)
        if sure.verdict == VERDICT_FITS:
            return sure
    if spared := {unit for doubt in doubts if doubt.more_gpus for unit in doubt.units}:
        pod_sets = [each.less_gpus() if each.unit in spared else each for each in hopeful.pod_sets]
        hopeful = hopeful._replace(pod_sets=pod_sets)
    decision = decide(supply, hopeful, deadline)
    if decision.verdict == VERDICT_NO_FIT:
        return decision
    if deadline is None and not (decision.settled and (sure is None or sure.settled)):
        doubts = ()
    return Decision(VERDICT_UNDECIDED, supply, workload, doubts=doubts)


def _cautious(pod_set: PodSet, doubts: Sequence[Doubt]) -> PodSet:
    for doubt in doubts:
        if gpus := dict(doubt.gpus).get(pod_set.unit):
            pod_set = pod_set._replace(gpus=gpus)
        if pod_set.unit in doubt.units or not doubt.units:
            pod_set = pod_set._replace(
                rules=(*pod_set.rules, *doubt.rules),
                constraints=(*pod_set.constraints, *doubt.constraints),
            )
    return pod_set


def _phase_by_phase(
    supply: Supply, workload: Workload, deadline: float | None, tidy: bool
) -> Decision:
    """All at once if they fit so. A unit that is in several phases must stay where it is."""
    phases, whole = workload.phases, workload._replace(phases=())
    together = decide(supply, whole, deadline and part_of(deadline, 1 / 2), tidy)
    if together.verdict == VERDICT_FITS:
        return together
    pod_sets: list[PodSet] = []
    placed: list[int] = []
    granted: dict[tuple[int, str], Sequence[Grant]] = {}
    for decision in (decide(supply, whole.only(units), deadline, tidy) for units in phases):
        if decision.verdict != VERDICT_FITS:
            return decision
        for which, *rest in decision.rows():
            placed += (len(pod_sets) + which, *rest)
        granted |= {(len(pod_sets) + n, node): each for (n, node), each in decision.granted.items()}
        pod_sets += decision.pod_sets
    if len(pod_sets) == len(workload.pod_sets):
        return Decision(VERDICT_FITS, supply, workload, pod_sets, placed, granted=granted)
    message = "each stage of it fits, but some of its pods must stay put from one to the next"
    doubts = [Doubt(REASON_CODE_RULE_UNKNOWN, message)] * (together.settled or bool(deadline))
    return Decision(VERDICT_UNDECIDED, supply, workload, doubts=doubts)
