"""What one machine of a pool can do for a workload, or why it can do nothing."""

from typing import NamedTuple

from rackfit_proto.rackfit.v1.advice_pb2 import NodePool
from rackfit_server.advice.trials import Most, Trials
from rackfit_server.fit.explain.findings import examine
from rackfit_server.fit.explain.wording import amount, machine_ruled_out, names_of
from rackfit_server.fit.problem import compile_problem
from rackfit_server.fit.supply.supply import Supply
from rackfit_server.model.constraints import AtMost, Same
from rackfit_server.model.nodes import Node
from rackfit_server.model.workloads import PodSet, Workload
from rackfit_server.words import listed


class Candidate(NamedTuple):
    pool: NodePool
    machine: Node
    room: int | None
    """How many more the pool may have, or None for no bound."""
    holds: list[int]
    """For each pod set, the most of its replicas that one machine could take."""
    alone: Supply
    """The cluster, were it this one machine."""

    def ample(self, workload: Workload) -> int:
        """Enough machines to give every pod set that can use them its own. More cannot help."""
        return sum(
            each.replicas if each != _unrelated(each) else -(-each.replicas // holds)
            for each, holds in zip(workload.pod_sets, self.holds, strict=True)
            if holds
        )


def candidate(
    trials: Trials, workload: Workload, pool: NodePool, machine: Node, room: int | None
) -> Candidate | None:
    """None if time ran out."""
    alone = Supply([machine], trials.supply.terms, trials.supply.allowed)
    found = [replicas_alone(trials.on(alone), each) for each in workload.pod_sets]
    if not all(most.proven for most in found):
        return None
    return Candidate(pool, machine, room, [most.number for most in found], alone)


def replicas_alone(trials: Trials, pod_set: PodSet) -> Most:
    """How many of its replicas fit with no other there, whatever it asks of other pods."""
    pod_set = _unrelated(pod_set)
    if trials.fits(Workload("", [pod_set])):
        return Most(pod_set.replicas, True)
    return trials.most(
        lambda replicas: Workload("", [pod_set._replace(replicas=replicas)]), 0, pod_set.replicas
    )


def objection(candidate: Candidate, workload: Workload, pod_set: PodSet) -> str:
    """Why a machine cannot take even one replica of the pod set."""
    table, causes = candidate.alone.table, ["it is not in a domain that the replica can use"]
    if found := examine(compile_problem(table, [pod_set._replace(replicas=1)], None), 0):
        causes = [machine_ruled_out(candidate.machine, pod_set, each) for each in found.ruled_out]
        causes += ["its `storage` is not given"] if found.unreported else []
        lacking = [amount(s.resource, s.found.lacking) for s in found.shortfalls if s.found.nodes]
        causes += [f"it lacks {listed(lacking)}"] if lacking else []
    unit = names_of(workload, [pod_set.unit])
    return f"a machine cannot take one replica of {unit}: {listed(causes)}"


def _unrelated(pod_set: PodSet) -> PodSet:
    kept = tuple(each for each in pod_set.constraints if isinstance(each, Same | AtMost))
    return pod_set._replace(constraints=kept)
