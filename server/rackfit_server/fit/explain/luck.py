"""Whether a scheduler that places one pod at a time, anywhere allowed, could get stuck."""

import numpy as np

from rackfit_server.fit.engine import Decision
from rackfit_server.fit.kernel import layout as at
from rackfit_server.fit.kernel.layout import Ints
from rackfit_server.fit.problem import problem_of

MAY_BE_MISSED = (
    "The default scheduler places one pod at a time and may miss this placement, leaving some "
    "pods pending. Steer the pods to these nodes to be sure of it."
)


def may_be_missed(fit: Decision) -> bool:
    """False only where no order, and no choice of nodes, can strand a pod."""
    supply, sets = fit.supply, fit.pod_sets
    total = sum(each.replicas for each in sets)
    if total > 1 and any(each.wants for each in sets):
        # Equal pods that each take one device use up a node's room in any order.
        return (
            total != sum(map(len, fit.granted.values()))
            or len(sets) > 1
            or bool(sets[0].constraints)
        )
    if total <= 1 or (len(sets) == 1 and not sets[0].constraints):
        return False
    # The queue takes high priority first, which may use room that only it could have left alone.
    lowest, highest = min(each.priority for each in sets), max(each.priority for each in sets)
    used = {place for _, place, _, _ in fit.rows()}
    if any(lowest <= pod.priority < highest and place in used for place, pod in supply.nominated()):
        return True
    problem = fit.problem or problem_of(supply, sets)
    if problem.slices:
        return True
    wide = [
        link.test
        for ties in problem.ties
        for link in ties.links
        if link.start in ties.entangled or link.test == at.SAME
    ]
    if len(sets) == 1:
        return wide not in ([], [at.AT_MOST], [at.SPREAD])
    if wide or not len(found := problem.candidates(cut=True)):
        return True
    own = np.split(found[:, at.NODE], np.searchsorted(found[:, at.SET], range(1, len(sets))))
    needs = [{name: amount for name, amount in each.requests.items() if amount} for each in sets]
    table, counters = supply.table, [ties.local.keys() for ties in problem.ties]
    masks = [problem.row(which).mask for which in range(len(sets))]

    def is_safe(which: int) -> bool:
        """Whether it takes more pods to fill all its nodes than could get there first."""
        nodes = own[which]
        if len(nodes) >= total:
            return True
        free = {resource: table.figures(resource)[nodes] for resource in needs[which]}
        rivals = [which]

        def fillers(free: dict[str, Ints], rivals: list[int]) -> int:
            """Summed over the nodes, the fewest of these sets' pods that leave no room."""
            fewest = np.full(len(nodes), 1 if counters[which] else total)
            for resource, amount in needs[which].items():
                largest = max(needs[rival].get(resource, 0) for rival in rivals)
                fewest = np.minimum(fewest, (free[resource] - amount) // largest + 1)
            return int(np.maximum(fewest, 0).sum())

        for other, mask in enumerate(masks):
            there = table.barred[mask, nodes] == 0
            if other == which or not there.any():
                continue
            # A set that would not matter even if it all went to each node is no rival.
            taken = {r: min(needs[other].get(r, 0) * sets[other].replicas, 2**62) for r in free}
            left = {r: np.maximum(free[r] - there * taken[r], 0) for r in free}
            enough = min(fillers(free, [which]), sets[which].replicas)
            if counters[which] & counters[other] or fillers(left, [which]) < enough:
                rivals.append(other)
            else:
                free = left
        return fillers(free, rivals) >= sum(sets[rival].replicas for rival in rivals)

    return not all(map(is_safe, range(len(sets))))
