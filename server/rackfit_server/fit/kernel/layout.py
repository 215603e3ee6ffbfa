"""The arrays that the kernel reads and writes."""

from typing import cast

import numpy as np
from numpy.typing import NDArray

Ints = NDArray[np.int64]
Table = NDArray[np.uint8]

UNLIMITED = 2**63 - 1
# Pass this in place of 0, for which numba would compile the callee a second time.
ZERO = cast(int, np.int64(0))

# `columns[field, node]` and `units[unit, field]` both start with the amounts: free and needed.
# A node's GPUS is only an upper bound on one replica's; its slots hold the real figures.
CPU, MEMORY, DISK, RDMA, PODS, GPUS = range(6)

# The rest of `columns`. MARKS has the SPREAD bit of each label that is on the node just now.
HOST, NETWORK, FLAGS, MARKS, CPU_TIER, GPU_TIER, FIRST_SLOT = range(6, 13)
TIERS = 10
# A replica takes one share of a card at most, so all but k of its GPUs are off the k emptiest
# cards. Field BEYOND + k - 1 is one more than the shares open off those, or 0 if none is shared.
SKU, SKU_ON_NETWORK, FREE, PER_REPLICA, INSTALLED, BEYOND = range(6)
SKIPS = 7
SLOT_WIDTH = BEYOND + SKIPS

# FLAGS has bit `1 << amount` for each amount that is not reported, and these.
OVER_ALLOCATED, IN_SERVICE = 1 << 8, 1 << 9

# The rest of `units`. Units with one NETWORK_GROUP above 0 share a network. SPREAD is one bit for
# each label.
COUNT, SELECTOR, NETWORK_GROUP, SPREAD, UNIT_WIDTH = range(6, 11)

# `spans[cluster]`: its range of nodes, and which variant of the units applies to it.
START, END, VARIANT = range(3)

# A placement has the first four of these fields. A candidate has them all, with the most replicas
# that it has room for. A slot is the row of its first field in `columns`, or 0 for no GPUs.
UNIT, NODE, SLOT, REPLICAS, OPTION, RANK, CANDIDATE_WIDTH = range(7)

# Outcomes. Refusals rise in severity, and are told apart only on request.
FITS, OPEN, FRAGMENTED, FULL, WRONG_HARDWARE = range(5)

# The stage that gave the outcome.
GREEDY, BOUNDS, SEARCH, SOLVER = range(4)


def widened(columns: Ints, fields: int, nodes: int) -> Ints:
    """The same array if it is large enough, else a copy with room to grow."""
    more_fields, more_nodes = fields - columns.shape[0], nodes - columns.shape[1]
    if more_fields <= 0 and more_nodes <= 0:
        return columns
    more_nodes = more_nodes + nodes // 4 if more_nodes > 0 else 0
    return np.pad(columns, [(0, max(more_fields, 0)), (0, more_nodes)])
