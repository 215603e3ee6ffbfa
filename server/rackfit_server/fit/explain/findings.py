"""The kernel's census of one pod set, and the main cause that it shows."""

from rackfit_proto.rackfit.v1 import fit_pb2 as code
from rackfit_server.fit.kernel import census
from rackfit_server.fit.kernel.census import Lack, Sums, take_census
from rackfit_server.fit.problem import Problem
from rackfit_server.fit.supply.masks import FIRST_RULE, NO_SUCH_GPU
from rackfit_server.fit.supply.table import Allocatable
from rackfit_server.model.records import Record
from rackfit_server.model.resources import (
    CPU,
    DISK,
    GPU_RESOURCE,
    GPUS,
    MEMORY,
    PODS,
    RDMA,
    RDMA_AT,
    VOLUMES,
    is_extended,
)
from rackfit_server.model.rules import Labelled
from rackfit_server.model.workloads import PodSet
from rackfit_server.words import listed

_IN_ORDER = (census.UNREPORTED, NO_SUCH_GPU, census.FILTERED, *range(NO_SUCH_GPU + 1, 256))
_CAUSE_WIDTH = 1 + census.EXAMPLES
_LACKS = {
    CPU: code.REASON_CODE_INSUFFICIENT_CPU,
    MEMORY: code.REASON_CODE_INSUFFICIENT_MEMORY,
    DISK: code.REASON_CODE_INSUFFICIENT_STORAGE,
    RDMA: code.REASON_CODE_INSUFFICIENT_RDMA,
    PODS: code.REASON_CODE_POD_LIMIT,
    GPUS: code.REASON_CODE_GPUS_BUSY,
}


def lack_code(resource: str) -> int:
    if resource in _LACKS:
        return _LACKS[resource]
    if resource.startswith(RDMA_AT):
        return _LACKS[RDMA]
    if resource.startswith(VOLUMES):
        return code.REASON_CODE_VOLUME
    gpus = GPU_RESOURCE.fullmatch(resource)
    return code.REASON_CODE_GPUS_BUSY if gpus else code.REASON_CODE_INSUFFICIENT_RESOURCE


class RuledOut(Record, frozen=True):
    code: int
    subject: str
    nodes: int
    examples: list[int]
    by_pods: bool = False


class Shortfall(Record, frozen=True):
    """One resource that a replica needs, and how the suitable nodes stand with it."""

    resource: str
    requested: int
    found: Lack


class Cards(Record, frozen=True):
    """A pod set's GPUs, however it asks for them."""

    shortfall: Shortfall
    installed: int
    closed: int
    kind_free: int
    kind_room: int


class Findings(Record, frozen=True):
    pod_set: PodSet
    sums: Sums
    ruled_out: list[RuledOut]
    """In the order that they are tested."""
    unreported: RuledOut | None
    shortfalls: list[Shortfall]
    """None where no node is suitable."""
    cards: Cards | None

    def main_cause(self) -> tuple[int, Shortfall | None]:
        """Where amounts, or the lack of any suitable node, are at fault."""
        wanted = self.pod_set.replicas
        if not self.sums.suitable:
            causes = [each.code for each in self.ruled_out] or [code.REASON_CODE_NO_NODES]
            filtered = code.REASON_CODE_GPUS_FILTERED
            # The last cause is the nearest miss.
            return filtered if filtered in causes else causes[-1], None
        for each in self.shortfalls:
            if not each.found.reported:
                return code.REASON_CODE_NOT_REPORTED, each
        if self.cards and (cause := self._gpu_cause(self.cards)):
            return cause, None
        others = [each for each in self.shortfalls if each.resource != GPUS]
        for each in others:
            if self.cards and each.resource in (CPU, MEMORY, DISK):
                continue
            if (each.found.room if self.cards else each.found.free // each.requested) < wanted:
                return lack_code(each.resource), each
        # Each of these limits only some nodes, so none of them shows as short by itself.
        scaled = [each for each in others if each.resource.startswith(RDMA_AT)]
        if scaled and all(each.found.room >= wanted for each in others):
            return code.REASON_CODE_INSUFFICIENT_RDMA, scaled[0]
        return code.REASON_CODE_GPUS_STRANDED if self.cards else code.REASON_CODE_FRAGMENTED, None

    def _gpu_cause(self, cards: Cards) -> int:
        wanted = self.pod_set.replicas
        needed = cards.shortfall.requested * wanted
        if cards.installed + cards.closed < needed:
            return code.REASON_CODE_TOO_FEW_GPUS
        if cards.installed < needed:
            causes = [each.code for each in self.ruled_out]
            out = code.REASON_CODE_OUT_OF_SERVICE
            return out if out in causes else causes[-1]
        if cards.shortfall.found.free < needed:
            return code.REASON_CODE_GPUS_BUSY
        if cards.kind_free < needed:
            return code.REASON_CODE_GPUS_MIXED
        return code.REASON_CODE_FRAGMENTED if cards.kind_room < wanted else 0


def examine(problem: Problem, which: int) -> Findings | None:
    """None if the pod set fits alone, by its local links."""
    table, pod_set, bars = problem.table, problem.pod_sets[which], problem.ties[which].bars
    causes = min(FIRST_RULE + len(pod_set.rules) + len(bars), 256)
    numbers = take_census(table.arrays, problem.asked, len(table.nodes), which, causes).tolist()
    if not numbers:
        return None
    sums, start, shortfalls = Sums(*numbers[: census.SUMS_WIDTH]), census.SUMS_WIDTH, []
    if sums.suitable:
        gpus = pod_set.gpus.each if pod_set.gpus else 0
        for resource, amount in (*pod_set.requests.items(), (GPUS, gpus)):
            if amount:
                lack = Lack(*numbers[start : (start := start + census.LACK_WIDTH)])
                shortfalls.append(Shortfall(resource, amount, lack))
    counted, ruled_out, unreported = numbers[-(causes + 2) * _CAUSE_WIDTH :], [], None
    for cause in _IN_ORDER[: causes + 1]:
        first = cause % (causes + 2) * _CAUSE_WIDTH
        if nodes := counted[first]:
            examples = counted[first + 1 : first + min(1 + nodes, _CAUSE_WIDTH)]
            if cause == census.UNREPORTED:
                unreported = RuledOut(code.REASON_CODE_NOT_REPORTED, "", nodes, examples)
            elif (bar := cause - FIRST_RULE - len(pod_set.rules)) >= 0:
                ruled_out.append(RuledOut(bars[bar].code, bars[bar].subject, nodes, examples, True))
            else:
                ruled_out.append(RuledOut(*_named(pod_set, cause), nodes, examples))
    cards = _cards(problem, which, sums, shortfalls) if shortfalls else None
    return Findings(pod_set, sums, ruled_out, unreported, shortfalls, cards)


def _named(pod_set: PodSet, cause: int) -> tuple[int, str]:
    if cause >= FIRST_RULE:
        rule = pod_set.rules[cause - FIRST_RULE]
        return rule.code, rule.subject if isinstance(rule, Labelled) else ""
    if cause == census.FILTERED:
        return code.REASON_CODE_GPUS_FILTERED, ""
    if cause == NO_SUCH_GPU:
        return code.REASON_CODE_NO_SUCH_GPU, "such a GPU"
    extended = [name for name, amount in pod_set.requests.items() if amount and is_extended(name)]
    return code.REASON_CODE_NO_SUCH_RESOURCE, listed(extended)


def _cards(problem: Problem, which: int, sums: Sums, shortfalls: list[Shortfall]) -> Cards | None:
    if problem.pod_sets[which].gpus:
        return Cards(
            shortfalls[-1], sums.installed, sums.closed_gpus, sums.kind_free, sums.kind_room
        )
    for each in shortfalls:
        if "/" in each.resource and GPU_RESOURCE.fullmatch(each.resource):
            row, installed = problem.row(which), problem.table.figures(Allocatable(each.resource))
            causes = problem.table.barred[row.mask, : len(installed)]
            serving, closed = (
                int(installed.sum(where=nodes, dtype=float))
                for nodes in (causes == 0, causes >= row.closed)
            )
            return Cards(each, serving, closed, each.found.free, each.found.room)
    return None
