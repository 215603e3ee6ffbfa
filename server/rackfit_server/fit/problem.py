"""A workload on a supply, compiled to the kernel's numbers."""

import struct
from collections.abc import Collection, Sequence
from typing import TypeVar, cast

import numpy as np

from rackfit_server.fit.constraints import counters_of
from rackfit_server.fit.counters import Counters, Slices, Ties
from rackfit_server.fit.kernel import layout as at
from rackfit_server.fit.kernel.bounds import candidates
from rackfit_server.fit.kernel.layout import Floats, Ints, Link, QuestionArrays, SetRow
from rackfit_server.fit.supply.masks import FIRST_RULE
from rackfit_server.fit.supply.supply import Supply
from rackfit_server.fit.supply.table import USUAL, Table
from rackfit_server.model.records import Record
from rackfit_server.model.resources import CPU, is_extended
from rackfit_server.model.workloads import PodSet

Places = TypeVar("Places", int, Ints)

_NO_DOMAINS, _NO_COUNTS = np.zeros((0, 0), np.int64), np.zeros(0, np.int64)
NO_ROWS: Ints = np.zeros((0, at.OPTION), np.int64)
_NONE: tuple[str, ...] = ()
_UNTIED = Ties()


class Problem(Record, frozen=True):
    """It holds only until the table's next question, which may reuse its masks."""

    table: Table
    pod_sets: Sequence[PodSet]
    asked: QuestionArrays
    counters: Counters | None

    @property
    def entangled(self) -> bool:
        return self.counters is not None and self.counters.entangled

    @property
    def ties(self) -> Sequence[Ties]:
        return self.counters.ties if self.counters else [_UNTIED] * len(self.pod_sets)

    @property
    def slices(self) -> Collection[Slices]:
        return self.counters.slices.values() if self.counters else ()

    @property
    def counts(self) -> Ints:
        """Every counter's cells, as they start."""
        return self.asked[2]

    @property
    def replicas(self) -> Ints:
        return np.array([each.replicas for each in self.pod_sets], np.int64)

    def row(self, which: int) -> SetRow:
        question = at.named_question.py_func(self.asked, 1, True)  # type: ignore[attr-defined]
        return SetRow(*question.sets[which].tolist())

    def needs(self) -> dict[str, Ints]:
        """For each resource that is asked for, what a replica of each pod set takes."""
        requests = [each.requests for each in self.pod_sets]
        names = dict.fromkeys(name for each in requests for name in each if each[name])
        return {name: np.array([each.get(name, 0) for each in requests]) for name in names}

    def linked(self, entangled: bool | None = None) -> dict[int, dict[int, Link]]:
        """Each counter's links, by its start and then by pod set: all, or those of one sort."""
        linked: dict[int, dict[int, Link]] = {}
        for which, ties in enumerate(self.ties):
            for link in ties.links:
                if entangled in (None, link.start in ties.entangled):
                    linked.setdefault(link.start, {})[which] = link
        return linked

    def domains(self, key: int, nodes: Places) -> Places:
        """Of one node, or of each. -1 is none."""
        return nodes if key < 0 else cast(Places, self.asked[1][key].take(nodes))

    def candidates(self, cut: bool) -> Ints:
        """See `shortlist`. Without `cut`, every node that has room for a pod set alone."""
        return candidates(self.table.arrays, self.asked, len(self.table.nodes), cut)


def problem_of(supply: Supply, pod_sets: Sequence[PodSet]) -> Problem:
    return compile_problem(supply.table, pod_sets, counters_of(supply, pod_sets))


def compile_problem(table: Table, pod_sets: Sequence[PodSet], counters: Counters | None) -> Problem:
    """`counters` may be None only where no pod set has constraints, and no pod bears on them."""
    table.trim()
    sets: list[int] = []
    needs: list[int] = []
    links: list[int] = []
    domains, end_need, end_local, end_link, option_key = 1, 0, 0, 0, -1
    for index, pod_set in enumerate(pod_sets):
        first_need, first_link, gpus, extended = end_need, end_link, pod_set.gpus, _NONE
        for resource, amount in pod_set.requests.items():
            if not amount:
                continue
            if resource in USUAL:
                needs += USUAL[resource], amount
            else:
                needs += table.row(resource), amount
                extended += (resource,) * is_extended(resource)
            end_need += 1
        mask = table.mask(pod_set.rules, gpus, extended)
        if counters:
            ties = counters.ties[index]
            if ties.bars:
                bars = [bar.nodes for bar in ties.bars]
                mask = table.narrower(mask, FIRST_RULE + len(pod_set.rules), bars)
            for link in ties.links:
                links += link.__dict__.values()
            end_local = first_link + len(ties.local)
            end_link = end_local + len(ties.entangled)
            option_key, domains = ties.option_key, max(domains, ties.option_domains)
        # In the order of SetRow, which would take longer to build than the kernel does to answer.
        sets += (
            pod_set.replicas,
            mask[0],
            mask[1],
            gpus.each if gpus else 0,
            not (gpus and gpus.mixed),
            gpus is not None or "/" in "".join(extended) or pod_set.wants is not None,
            option_key,
            first_need,
            end_need,
            first_link,
            end_local,
            end_link,
        )
    numbers = len(pod_sets), end_need, end_link, domains, *sets, *needs, *links
    packed = struct.pack(f"{len(numbers)}q", *numbers)
    if counters:
        return Problem(table, pod_sets, (packed, *counters.arrays()), counters)
    return Problem(table, pod_sets, (packed, _NO_DOMAINS, _NO_COUNTS), None)


def as_floats(free: Ints) -> Floats:
    return np.where(free == at.UNLIMITED, np.inf, free)


def rows_of(placed: Sequence[int]) -> Ints:
    return np.array(placed, np.int64).reshape(-1, at.OPTION)


def hardest_first(pod_sets: Sequence[PodSet]) -> Sequence[PodSet]:
    return pod_sets if len(pod_sets) == 1 else sorted(pod_sets, key=_hardness, reverse=True)


def _hardness(pod_set: PodSet) -> tuple[bool, int, int]:
    resource, scarcest = next(iter(pod_set.requests.items()))
    devices = pod_set.gpus.each if pod_set.gpus else scarcest * ("/" in resource)
    devices += len(pod_set.wants.each) if pod_set.wants else 0
    return bool(pod_set.constraints), devices, pod_set.requests.get(CPU, 0)
