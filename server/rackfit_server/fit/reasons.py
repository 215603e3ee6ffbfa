"""Why a group does not fit, in codes and in sentences."""

from collections.abc import Sequence

from rackfit._quantities import approximate_bytes
from rackfit_proto.rackfit.v1 import fit_pb2 as code
from rackfit_proto.rackfit.v1.fit_pb2 import GroupFit, Reason, ReasonCode
from rackfit_server.fit import wording
from rackfit_server.fit.engine import Decision, decide, short_pools, unit_rows
from rackfit_server.fit.group import Group, Unit
from rackfit_server.fit.kernel import diagnosis, layout
from rackfit_server.fit.kernel.diagnosis import take_census
from rackfit_server.fit.supply import Supply
from rackfit_server.fit.terms import LEASED_IPS
from rackfit_server.fit.wording import Census, amount, listed, plural

# Roughly, looks at one node: a few milliseconds spent on narrowing down a conflict.
_BLAME_WORK = 4_000_000


def add_reasons(fit: GroupFit, supply: Supply, decision: Decision) -> None:
    """Add every obstacle that stands by itself. If none does, the units conflict."""
    group = decision.group
    _requirements(fit, supply, group)
    missing = _pools(fit, supply, group)
    fields = unit_rows(group.units, supply.traits)
    for index, unit in sorted(enumerate(group.units), key=lambda entry: entry[1].id):
        cause, rows = take_census(
            supply.columns, len(supply.nodes), supply.traits.table, fields, index
        )
        repeats_pool = (
            cause == code.REASON_CODE_NO_NODE_WITH_CLASS and unit.selector.classes & missing
        )
        if cause and not repeats_pool:
            _unit(fit, supply, group, unit, cause, Census(rows.tolist()))
    if not fit.reasons:
        _conflict(fit, supply, group)


def add_reason(
    fit: GroupFit, cause: int, message: str, group: Group | None = None, units: Sequence[Unit] = ()
) -> Reason:
    reason = fit.reasons.add(code=ReasonCode.ValueType(cause))
    if group and units:
        for unit_id in sorted(unit.id for unit in units):
            reason.unit_ids.append(unit_id)
            reason.services.extend(group.services.get(unit_id, ()))
        message = f"{wording.names_of(group, units)}: {message}"
    reason.message = message
    return reason


def _requirements(fit: GroupFit, supply: Supply, group: Group) -> None:
    provider, required = supply.terms.provider, group.requirements
    if provider is None or required is None:
        return
    if undeclared := list(provider.undeclared(required)):
        pairs = listed([f"{key}={value}" for key, value in undeclared])
        add_reason(
            fit, code.REASON_CODE_ATTRIBUTE_MISSING, f"the provider does not declare {pairs}"
        )
    for auditors in provider.unsigned(required):
        message = f"the required attributes are not signed by {listed(auditors, 'or')}"
        add_reason(fit, code.REASON_CODE_SIGNATURE_MISSING, message)


def _pools(fit: GroupFit, supply: Supply, group: Group) -> set[str]:
    """Gives the classes that have no pool."""
    terms, missing = supply.terms, set()
    for name, need in short_pools(terms, group).items():
        free = terms.pools.get(name)
        if name == LEASED_IPS:
            wanted = f"the group needs {plural(need, 'leased IP')}"
            if free is None:
                add_reason(
                    fit, code.REASON_CODE_NO_LEASED_IPS, f"{wanted}; the cluster leases none"
                )
            elif name in terms.unreported:
                add_reason(
                    fit, code.REASON_CODE_NOT_REPORTED, f"{wanted}; their number is not reported"
                )
            else:
                add_reason(fit, code.REASON_CODE_LEASED_IPS_BUSY, f"{wanted}, with {free} free")
            continue
        classes = f"the cluster's pools: {listed(sorted(filter(None, terms.pools)))}"
        if free is None:
            missing.add(name)
            cause, message = (
                code.REASON_CODE_NO_SUCH_POOL,
                f"there is no storage pool of class {name}",
            )
        elif name in terms.unreported:
            cause, message = (
                code.REASON_CODE_NOT_REPORTED,
                f"the size of pool {name} is not reported",
            )
        else:
            cause = code.REASON_CODE_POOL_FULL
            needed, left, lack = map(approximate_bytes, (need, free, need - free))
            message = f"pool {name} has {left} free and the volumes need {needed}: it lacks {lack}"
        users = [unit for unit in group.units if name in unit.selector.classes]
        add_reason(fit, cause, f"{message} ({classes})", group, users)
    return missing


def _unit(
    fit: GroupFit, supply: Supply, group: Group, unit: Unit, cause: int, census: Census
) -> None:
    reason = add_reason(fit, cause, wording.headline(supply, unit, cause, census), group, [unit])
    parts = []
    for each in range(diagnosis.FREE_ROW):
        row = census.rows[each]
        if nodes := row[diagnosis.NODES]:
            nearest, lacking = supply.nodes[row[diagnosis.EXAMPLES]].name, row[diagnosis.LACKING]
            reason.exclusions.add(
                code=ReasonCode.ValueType(each), nodes=nodes, nearest_node=nearest, lacking=lacking
            )
            parts.append(wording.exclusion(supply, each, row))
    if parts:
        reason.message += f". Of {plural(len(supply.nodes), 'node')}: {'; '.join(parts)}"


def _conflict(fit: GroupFit, supply: Supply, group: Group) -> None:
    """Blame only units that the refusal needs, as far as quick proofs can tell."""

    def verdict(units: Sequence[Unit]) -> int:
        return decide(supply, group._replace(units=units)).verdict

    blamed = list(group.units)
    tries = _BLAME_WORK // (len(blamed) * (len(supply.nodes) + 2000))
    for unit in group.units[::-1][:tries]:
        rest = [other for other in blamed if other is not unit]
        if len(rest) > 1 and verdict(rest) == code.VERDICT_NO_FIT:
            blamed = rest
    peers = [unit for unit in blamed if unit.selector.rdma]
    apart = [
        unit._replace(label="", selector=unit.selector._replace(rdma=False)) for unit in blamed
    ]
    if len(peers) > 1 and verdict(apart) == code.VERDICT_FITS:
        replicas = sum(unit.replicas for unit in peers)
        where = "distinct nodes of one RDMA network" if peers[0].label else "one RDMA network"
        message = f"each fits alone, but their {replicas} replicas do not fit together on {where}"
        add_reason(fit, code.REASON_CODE_TOO_FEW_RDMA_NODES, message, group, peers)
        return
    totals = [
        amount(index, total)
        for index in (layout.GPUS, layout.CPU, layout.MEMORY)
        if (total := sum(unit.on_node()[index] * unit.replicas for unit in blamed))
    ]
    message = "each fits alone, but they compete for the same nodes and do not fit together"
    if totals:
        message += f" (they need {listed(totals)} in all)"
    add_reason(fit, code.REASON_CODE_UNITS_CONFLICT, message, group, blamed)
