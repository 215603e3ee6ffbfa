"""The most copies of a group that fit at once.

Copies are separate deployments. Each picks its own SKUs and RDMA networks and leases its own IPs,
and its labels keep only its own replicas apart.
"""

from rackfit_server import limits
from rackfit_server.advice.trials import Most, Trials
from rackfit_server.fit.check import draws, rows_of
from rackfit_server.fit.engine import Decision, short_pools
from rackfit_server.fit.group import Group, Unit
from rackfit_server.fit.kernel import layout as at
from rackfit_server.fit.supply import Supply
from rackfit_server.hardware.skus import Sku


def copies(trials: Trials, group: Group) -> Most:
    """For a group that fits once."""
    limit = limits.REPLICAS // max(unit.replicas for unit in group.units)
    if not any(_has_choices(trials.supply, unit) for unit in group.units):
        number, proven = trials.most(lambda number: _multiplied(group, number), 1, limit)
        return Most(number, proven and number < limit)

    low = max(_in_batches(trials.share(0.5), group, limit), 1)
    if low == limit:
        return Most(low, False)
    if _ruled_out(trials.share(0.5), group, low + 1):
        return Most(low, True)
    networks = len({unit.label for unit in group.units if unit.selector.rdma})
    spelt_out = min(limits.UNITS // len(group.units), limits.RDMA_GROUPS // (networks or 1))
    number, proven = trials.most(lambda number: _side_by_side(group, number), low, spelt_out)
    return Most(number, proven and number < spelt_out)


def _has_choices(supply: Supply, unit: Unit) -> bool:
    """Whether copies of it can do what more replicas of it cannot."""
    skus = [value for value in supply.traits.values if isinstance(value, Sku)]
    return unit.selector.rdma or (unit.gpus > 0 and sum(map(unit.selector.accepts, skus)) > 1)


def _multiplied(group: Group, number: int) -> Group:
    """Copies that all make the same choices."""
    units = [unit._replace(replicas=unit.replicas * number) for unit in group.units]
    return group._replace(units=units, leased_ips=group.leased_ips * number)


def _side_by_side(group: Group, number: int) -> Group:
    units = [unit._replace(copy=copy) for unit in group.units for copy in range(number)]
    return group._replace(units=units, leased_ips=group.leased_ips * number)


def _in_batches(trials: Trials, group: Group, limit: int) -> int:
    """Place as many like copies as fit, then more on what they leave."""
    trials, total = trials.on(trials.supply.copy()), 0
    while True:
        batch = trials.share(0.5).most(lambda n: _multiplied(group, n), 0, limit - total).number
        if not batch:
            return total
        total += batch
        decision = trials.decide(_multiplied(group, batch))
        if not decision.placed:
            return total
        _occupy(trials.supply, decision)


def _occupy(supply: Supply, decision: Decision) -> None:
    """Take a placement out of a scratch supply's columns and pools."""
    needs = [unit.on_node() for unit in decision.group.units]
    for unit, node, slot, replicas in rows_of(decision.placed):
        column = supply.columns[:, node]
        for field, size, _ in draws(column.tolist(), slot, needs[unit]):
            column[field] -= size * replicas
    supply.terms = supply.terms.less(decision.group.in_pools())


def _ruled_out(trials: Trials, group: Group, number: int) -> bool:
    """Whether something that this many copies would need is proven not to fit."""
    terms, every = trials.supply.terms, _multiplied(group, number)
    if short_pools(terms, every.committed(terms.levels)):
        return True
    if any(_too_few_alone(trials, group, unit, number) for unit in group.units if unit.gpus):
        return True
    without_gpus = [
        unit._replace(gpus=0, label="", selector=unit.selector._replace(rdma=False))
        for unit in every.units
    ]
    return trials.quick().fits(every._replace(units=without_gpus)) is False


def _too_few_alone(trials: Trials, group: Group, unit: Unit, number: int) -> bool:
    """Count the unit's copies on each SKU and network, as if each had the cluster to itself."""
    trials = trials.on(trials.supply.copy())
    columns = trials.supply.columns
    option = at.SKU_ON_NETWORK if unit.selector.rdma else at.SKU
    alone = group._replace(units=[unit._replace(label="")], leased_ips=0)
    while number > 0:
        # One copy with its label shows an option that is usable at all.
        first = trials.decide(alone._replace(units=[unit]))
        if not first.placed:
            return trials.fits(alone._replace(units=[unit])) is False
        chosen = columns[first.placed[at.SLOT] + option, first.placed[at.NODE]]
        free = columns[at.FIRST_SLOT + at.FREE :: at.SLOT_WIDTH]
        on_option = columns[at.FIRST_SLOT + option :: at.SLOT_WIDTH] == chosen
        elsewhere = free * ~on_option
        free *= on_option
        found = trials.most(lambda n: _multiplied(alone, n), 1, number)
        if not found.proven:
            return False
        number -= found.number
        free[:] = elsewhere
    return False
