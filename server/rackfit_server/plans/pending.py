"""Why pods are pending."""

import time
from collections.abc import Hashable, Mapping
from itertools import chain
from typing import NamedTuple

from rackfit_common.errors import NotFoundError
from rackfit_proto.rackfit.v1 import fit_pb2 as code
from rackfit_proto.rackfit.v1.fit_pb2 import GroupFit
from rackfit_proto.rackfit.v1.plan_pb2 import PendingCause
from rackfit_server.fit.engine import decide
from rackfit_server.fit.explain.reasons import add_reason
from rackfit_server.fit.explain.report import report, report_out_of_time
from rackfit_server.fit.supply.supply import Supply
from rackfit_server.kubernetes.landing import RESERVATION_LABEL
from rackfit_server.kubernetes.objects.evictions import PendingPod, PodRules
from rackfit_server.manifests import Manifest
from rackfit_server.manifests.context import Context
from rackfit_server.manifests.drafts import named_labels
from rackfit_server.manifests.stored import stored_template, ungated
from rackfit_server.model.groups import Group
from rackfit_server.model.labels import Pods
from rackfit_server.plans.gangs import Members, quorums, running_members, still_needed, teams_of
from rackfit_server.words import listed, plural
from rackfit_server.work.deadlines import in_shares

_MOST_NAMED = 1000
_NO_MINIMUM = "its pods do not say how many must start together: see its PodGroup or its job"
_FITS_NOW = "It would fit now. The scheduler may be about to try it again, or a queue may hold it."

_Kinds = tuple[list[list[PendingPod]], bool]
"""A gang's pods that no rule tells apart, and whether fewer of them always fit where more do."""


class Diagnosis(NamedTuple):
    fit: GroupFit
    supply: Supply
    group: Group | None
    """What would have to fit that supply, where the lack is of room."""


class Waiting:
    def __init__(self, supply: Supply, unreserved: Mapping[str, Supply | None]) -> None:
        """`unreserved` has the supply without each live reservation that a pending pod claims."""
        self._supply, self._unreserved, self._context = supply, unreserved, Context(supply, {})
        self._pods = self._context.existing(PendingPod)
        self._gangs: dict[tuple[str, str], list[PendingPod]] = {}
        self._judged: dict[frozenset[str], Diagnosis] = {}
        self._kinds: dict[str, _Kinds] = {}
        for pod in self._pods.values():
            if pod.gang:
                self._gangs.setdefault((pod.metadata.namespace, pod.gang), []).append(pod)

    def diagnose(self, key: str, deadline: float) -> Diagnosis:
        """Raises NotFoundError for a pod that is not in the cluster."""
        if (pod := self._pods.get(key)) is None:
            return self._bound(key)
        found = self._judge(key, [pod], deadline)
        if pod.gang and found.fit.verdict == code.VERDICT_FITS:
            found = self._stopped_by_gang(pod, deadline) or found
        fit = found.fit
        rules = self._context.existing(PodRules).get(pod.rules)
        if gates := [gate.name for gate in rules.spec.scheduling_gates] if rules else []:
            gated = GroupFit(name=key, verdict=code.VERDICT_NO_FIT, notes=fit.notes)
            message = f"the scheduler will not look at it until {listed(gates)} is removed"
            add_reason(gated, code.REASON_CODE_GATED, f"it has a scheduling gate: {message}")
            gated.reasons.extend(fit.reasons)
            if fit.verdict == code.VERDICT_FITS:
                gated.notes.append("Without the gate it would fit now.")
            return found._replace(fit=gated)
        if fit.verdict == code.VERDICT_FITS:
            fit.notes.append(_FITS_NOW)
        if pod.nominated_node:
            fit.notes.append(f"The scheduler is making room for it on {pod.nominated_node}.")
        return found

    def causes(self, deadline: float) -> list[PendingCause]:
        """The commonest first."""
        found: dict[Hashable, PendingCause] = {}
        teams = teams_of(sorted(self._pods.values(), key=lambda pod: pod.key))
        for team, until in in_shares(teams, deadline):
            late = time.monotonic() >= deadline
            fit = (self._out_of_time("") if late else self.diagnose(team[0].key, until)).fit
            cause = _cause_of(fit)
            cause = found.setdefault((cause.verdict, cause.code, cause.resource), cause)
            cause.count += len(team)
            cause.pods.extend(pod.key for pod in team[: _MOST_NAMED - len(cause.pods)])
        return sorted(found.values(), key=lambda each: -each.count)

    def _stopped_by_gang(self, pod: PendingPod, deadline: float) -> Diagnosis | None:
        """For a pod that fits alone."""
        gang = self._gangs[pod.metadata.namespace, pod.gang]
        running = len(running_members(self._supply, pod.metadata.namespace, pod.gang))
        needed = still_needed(pod, len(gang), running)
        fit = GroupFit(name=pod.key, verdict=code.VERDICT_NO_FIT)
        if needed and needed > len(gang):
            message = (
                f"its gang {pod.gang} needs {plural(needed, 'more pod')} to start together, "
                f"but has only {len(gang):,} pending"
            )
            add_reason(fit, code.REASON_CODE_GANG, message)
            return Diagnosis(fit, self._supply, None)
        size = len(gang) if needed is None else needed
        if size < 2 or not (found := self._best_quorum(pod, gang, size, deadline)):
            return None
        others = f"the {plural(len(gang) - 1, 'other pending pod')} of its gang {pod.gang}"
        if size < len(gang):
            others = f"any {size - 1:,} of {others}, whose minimum is {pod.gang_minimum:,}"
        message = f"it fits alone, but not with {others}"
        if found.fit.verdict != code.VERDICT_NO_FIT:
            fit.verdict = code.VERDICT_UNDECIDED
        elif needed is None:
            fit.verdict, found = code.VERDICT_UNDECIDED, found._replace(group=None)
            add_reason(fit, code.REASON_CODE_FACT_UNKNOWN, f"{message}, and {_NO_MINIMUM}")
        else:
            add_reason(fit, code.REASON_CODE_GANG, message)
        fit.reasons.extend(found.fit.reasons)
        return found._replace(fit=fit)

    def _best_quorum(
        self, pod: PendingPod, gang: Members, size: int, deadline: float
    ) -> Diagnosis | None:
        """None if it fits among so many of its gang. A refusal holds whichever they are."""
        teams, monotone = self._kinds_in(gang) if size < len(gang) else ([list(gang)], True)
        sizes = range(size, (size if monotone else len(gang)) + 1)
        best = None
        for members in chain.from_iterable(quorums(teams, pod, each) for each in sizes):
            if best and time.monotonic() >= deadline:
                return self._out_of_time(pod.key)
            if (keys := frozenset(each.key for each in members)) not in self._judged:
                self._judged[keys] = self._judge(pod.key, members, deadline)
            found = self._judged[keys]
            if found.fit.verdict == code.VERDICT_FITS:
                return None
            best = found if best is None or found.fit.verdict == code.VERDICT_UNDECIDED else best
        return best

    def _kinds_in(self, gang: Members) -> _Kinds:
        if gang[0].key not in self._kinds:
            whole = self._group("", gang)
            named = named_labels(dict(enumerate(whole.templates)))
            teams = teams_of(gang, named.keys() | self._supply.repelled_keys())
            self._kinds[gang[0].key] = teams, whole.workload(self._supply).monotone
        return self._kinds[gang[0].key]

    def _judge(self, name: str, pods: Members, deadline: float) -> Diagnosis:
        supply = self._unreserved.get(pods[0].pod_labels.get(RESERVATION_LABEL, ""), self._supply)
        if supply is None:
            return self._out_of_time(name)
        supply, group = _less_nominations(supply, pods), self._group(name, pods)
        report(fit := GroupFit(), decide(supply, group.workload(supply), deadline))
        return Diagnosis(fit, supply, group if fit.verdict == code.VERDICT_NO_FIT else None)

    def _group(self, name: str, pods: Members) -> Manifest:
        rules, gang = self._context.existing(PodRules), pods[0].gang if len(pods) > 1 else ""
        templates = []
        for pod, *alike in teams_of(pods):
            made = stored_template(pod.key, pod.pod_labels, rules.get(pod.rules), pod.claims, gang)
            templates.append(ungated(made)._replace(size=1 + len(alike)))
        return Manifest(name, templates)

    def _out_of_time(self, name: str) -> Diagnosis:
        report_out_of_time(fit := GroupFit(), name)
        return Diagnosis(fit, self._supply, None)

    def _bound(self, key: str) -> Diagnosis:
        namespace, _, name = key.partition("/")
        for place, pod in self._supply.pods(Pods((), frozenset([namespace]))):
            node = self._supply.nodes[place]
            if pod.name == name and pod in node.pods:
                fit = GroupFit(name=key, verdict=code.VERDICT_FITS)
                fit.notes.append(f"It does not wait for a node: it is bound to {node.name}.")
                fit.placements.add(unit_id=1, node=node.name, replicas=1, services=[key])
                return Diagnosis(fit, self._supply, None)
        raise NotFoundError(f"no pod {key[:320]!r} is pending or running")


def _less_nominations(supply: Supply, pods: Members) -> Supply:
    """The room that is kept for a pod is not in its way."""
    names = {(pod.metadata.namespace, pod.metadata.name) for pod in pods}
    places = {supply.index[p.nominated_node] for p in pods if p.nominated_node in supply.index}
    supply = supply.copy() if places else supply
    for node in [supply.nodes[place] for place in places]:
        others = tuple(each for each in node.nominated if (each.namespace, each.name) not in names)
        supply.put(node._replace(nominated=others))
    return supply


def _cause_of(fit: GroupFit) -> PendingCause:
    if not fit.reasons:
        return PendingCause(verdict=fit.verdict, message=_FITS_NOW)
    first = fit.reasons[0]
    cause = PendingCause(verdict=fit.verdict, code=first.code, message=first.message)
    if first.code == code.REASON_CODE_INSUFFICIENT_RESOURCE:
        cause.resource = next((e.resource for e in first.exclusions if e.code == first.code), "")
    return cause
