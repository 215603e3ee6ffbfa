"""The most replicas of one unit that fit beside the rest of its group."""

from rackfit_server import limits
from rackfit_server.advice.trials import Most, Trials
from rackfit_server.fit.group import Group


def headroom(trials: Trials, group: Group, index: int, fits: bool | None) -> Most:
    """`fits` is the verdict on the group as it is."""
    units = group.units
    unit = units[index]

    def with_replicas(replicas: int) -> Group:
        changed = unit._replace(replicas=replicas)
        return group._replace(units=[*units[:index], changed, *units[index + 1 :]])

    high = unit.replicas - 1 if fits is False else limits.REPLICAS
    number, proven = trials.most(with_replicas, unit.replicas if fits else 0, high)
    return Most(number, proven and number < limits.REPLICAS)
