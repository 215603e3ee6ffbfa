"""What one machine of a pool can do for a group, or why it can do nothing."""

from typing import NamedTuple

from rackfit_proto.rackfit.v1 import fit_pb2 as code
from rackfit_proto.rackfit.v1.advice_pb2 import NodePool
from rackfit_proto.rackfit.v1.fit_pb2 import GroupFit
from rackfit_server.advice.trials import Most, Trials
from rackfit_server.fit.engine import decide
from rackfit_server.fit.group import Group, Unit
from rackfit_server.fit.kernel import diagnosis
from rackfit_server.fit.nodes import NodeSupply
from rackfit_server.fit.reasons import add_reasons
from rackfit_server.fit.supply import Supply
from rackfit_server.fit.wording import amount, listed, names_of


class Candidate(NamedTuple):
    pool: NodePool
    machine: NodeSupply
    room: int | None
    """How many more the pool may have, or None for no bound."""
    holds: list[int]
    """For each unit, the most of its replicas that one machine takes."""
    alone: Supply
    """The cluster, were it this one machine."""

    def ample(self, group: Group) -> int:
        """Enough machines to give every unit that can use them its own. More cannot help."""
        pairs = zip(group.units, self.holds, strict=True)
        return sum(-(-unit.replicas // holds) for unit, holds in pairs if holds)


def candidate(
    trials: Trials, group: Group, pool: NodePool, machine: NodeSupply, room: int | None
) -> Candidate | None:
    """None if time ran out."""
    alone = Supply([machine], trials.supply.terms)
    if trials.supply.devices:
        alone.restrict(trials.supply.devices)
    found = [replicas_alone(trials.on(alone), group, unit) for unit in group.units]
    if not all(most.proven for most in found):
        return None
    return Candidate(pool, machine, room, [most.number for most in found], alone)


def replicas_alone(trials: Trials, group: Group, unit: Unit) -> Most:
    """How many of the unit's replicas fit with no other unit there."""
    if trials.fits(group._replace(units=[unit])):
        return Most(unit.replicas, True)
    return trials.most(
        lambda replicas: group._replace(units=[unit._replace(replicas=replicas)]), 0, unit.replicas
    )


def objection(candidate: Candidate, group: Group, unit: Unit) -> str:
    """Why a machine cannot take even one replica of the unit."""
    fit = GroupFit()
    lone = group._replace(units=[unit._replace(replicas=1)])
    add_reasons(fit, candidate.alone, decide(candidate.alone, lone))
    exclusions = [exclusion for reason in fit.reasons for exclusion in reason.exclusions]
    lacking = [amount(e.code - diagnosis.LACKS, e.lacking) for e in exclusions if e.lacking]
    causes = [_cause(candidate.machine, e.code) for e in exclusions if not e.lacking]
    causes += [f"it lacks {listed(lacking)}"] if lacking else []
    return f"a machine cannot take one replica of {names_of(group, [unit])}: {listed(causes)}"


def _cause(machine: NodeSupply, cause: int) -> str:
    host = machine.host
    match cause:
        case code.REASON_CODE_NO_SUCH_GPU if not host.skus:
            return "it has no GPUs"
        case code.REASON_CODE_NO_SUCH_GPU if not any(sku.model for sku in host.skus):
            return "its GPU model is unknown"
        case code.REASON_CODE_NO_SUCH_GPU:
            return f"its GPUs are {listed(list(map(str, host.skus)))}"
        case code.REASON_CODE_GPUS_FILTERED:
            return "the device filter rules out its GPUs"
        case code.REASON_CODE_NO_SUCH_CPU:
            return "it has another CPU"
        case code.REASON_CODE_NO_NODE_WITH_CLASS:
            return "it does not list the storage class"
        case code.REASON_CODE_NO_RDMA:
            return "it has no RDMA"
        case code.REASON_CODE_WRONG_FABRIC:
            return "it is on another fabric"
        case code.REASON_CODE_FABRIC_UNKNOWN:
            return "its fabric is unknown"
        case code.REASON_CODE_TAINTED:
            return f"it is tainted with {listed([taint.key for taint in host.taints])}"
    return "its `storage` is not given"
