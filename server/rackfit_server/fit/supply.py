"""A cluster's free amounts as int64 columns, kept current node by node."""

import copy
from collections.abc import Iterable
from itertools import zip_longest

import numpy as np

from rackfit_proto.rackfit.v1.cluster_pb2 import ClusterInfo
from rackfit_server.fit.filters import Filter
from rackfit_server.fit.kernel.layout import FIRST_SLOT, SLOT_WIDTH, Ints, widened
from rackfit_server.fit.nodes import NodeSupply, column, read_node
from rackfit_server.fit.terms import Terms, read_terms
from rackfit_server.fit.traits import Traits
from rackfit_server.inventory.model import Inventory


class Supply:
    """One thread owns a Supply, since the kernel scribbles on it. Give others a `copy`."""

    def __init__(
        self, nodes: Iterable[NodeSupply], terms: Terms, devices: Filter | None = None
    ) -> None:
        self.nodes = list(nodes)
        self.terms = terms
        self.devices = devices
        self.index = {node.name: index for index, node in enumerate(self.nodes)}
        self._build()

    @classmethod
    def of(cls, inventory: Inventory) -> "Supply":
        """The supply of a checked inventory."""
        details = {detail.node: detail for detail in inventory.details}
        info = ClusterInfo(terms=inventory.terms, usage_unknown=inventory.usage_unknown)
        nodes = (read_node(node, details.get(node.name)) for node in inventory.cluster.nodes)
        return cls(nodes, read_terms(inventory.cluster.storage, info))

    def _build(self) -> None:
        self.traits = Traits()
        columns = [column(node, self.traits, self.devices) for node in self.nodes]
        rows = list(zip_longest(*columns, [0] * (FIRST_SLOT + SLOT_WIDTH), fillvalue=0))
        self.columns: Ints = np.array(rows, np.int64)
        self.span: Ints = np.array([[0, len(self.nodes), 0]], np.int64)
        self._traits_at_build = len(self.traits.values)

    def put(self, node: NodeSupply) -> None:
        index = self.index.setdefault(node.name, len(self.nodes))
        self.nodes[index : index + 1] = [node]
        numbers = column(node, self.traits, self.devices)
        self.columns = widened(self.columns, len(numbers), len(self.nodes))
        self.columns[:, index] = numbers + [0] * (len(self.columns) - len(numbers))
        self.span[0, 1] = len(self.nodes)
        # Numbers are never taken back, so start again once most may be unused.
        if len(self.traits.values) > 2 * self._traits_at_build + len(self.nodes) // 8 + 64:
            self._build()

    def remove(self, name: str) -> None:
        index, last = self.index.pop(name), self.nodes.pop()
        if last.name != name:
            self.nodes[index], self.index[last.name] = last, index
            self.columns[:, index] = self.columns[:, len(self.nodes)]
        self.span[0, 1] = len(self.nodes)

    def restrict(self, devices: Filter) -> None:
        """Offer only the GPUs that pass the filter."""
        self.devices = devices
        self._build()

    def copy(self) -> "Supply":
        twin = copy.copy(self)
        twin.nodes, twin.index, twin.traits = (
            self.nodes.copy(),
            self.index.copy(),
            self.traits.copy(),
        )
        twin.columns, twin.span = self.columns.copy(), self.span.copy()
        return twin
